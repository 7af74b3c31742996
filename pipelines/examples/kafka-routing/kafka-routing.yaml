# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# Chooses a topic and a partition for each web address by what it contains.
#
#   flowctl run pipelines/examples/kafka-routing
#   echo 'https://www.baidu.com/' | nc -q1 127.0.0.1 5555

sources:
  addresses:
    type: netcat
    listen: ${LISTEN:-127.0.0.1:5555}
    interceptors:
      - type: match
        rules:
          - {when: {contains: baidu}, set: {topic: website, partition: 0}}
          - {when: {contains: iqiyi}, set: {topic: website, partition: 1}}
          - {set: {topic: other}}
    channels: [queue]

channels:
  queue: {}

# A file for each topic and partition stands in for Kafka.
sinks:
  topics:
    type: file
    channel: queue
    path: ${OUT_DIR:-out}/%{topic}/%{partition:-any}.log

tests:
  - name: baidu goes to partition 0
    event: {body: 'https://www.baidu.com/'}
    expect: {channels: [queue], headers: {topic: website, partition: 0}}
  - name: iqiyi goes to partition 1
    event: {body: 'https://www.iqiyi.com/'}
    expect: {channels: [queue], headers: {topic: website, partition: 1}}
  - name: the first rule that matches wins
    event: {body: 'https://www.iqiyi.com/?from=baidu'}
    expect: {headers: {partition: 0}}
  - name: the rest go to any partition of another topic
    event: {body: 'https://example.org/'}
    expect: {headers: {topic: other}, without_headers: [partition]}
