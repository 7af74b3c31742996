# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# Sends lines that start with `java`, lines that start with `hadoop` and all others to three
# collectors.
#
#   flowctl run pipelines/examples/multiplex
#   echo 'java heap space' | nc -q1 127.0.0.1 5555

sources:
  lines:
    type: netcat
    listen: ${LISTEN:-127.0.0.1:5555}
    interceptors:
      - type: match
        rules:
          - {when: {starts_with: java}, set: {kind: java}}
          - {when: {starts_with: hadoop}, set: {kind: hadoop}}
    selector:
      type: multiplexing
      header: kind
      mapping: {java: [java], hadoop: [hadoop]}
      default: [other]

channels:
  java: {}
  hadoop: {}
  other: {}

sinks:
  java: {type: avro, channel: java, address: '${JAVA_COLLECTOR:-127.0.0.1:4141}'}
  hadoop: {type: avro, channel: hadoop, address: '${HADOOP_COLLECTOR:-127.0.0.1:4142}'}
  other: {type: avro, channel: other, address: '${OTHER_COLLECTOR:-127.0.0.1:4143}'}

tests:
  - name: a java line goes to its own channel
    event: {body: java heap space}
    expect: {channels: [java], headers: {kind: java}, body: java heap space}
  - name: a hadoop line goes to its own channel
    event: {body: hadoop job done}
    expect: {channels: [hadoop], headers: {kind: hadoop}}
  - name: only the start of a line counts
    event: {body: written in java}
    expect: {channels: [other], without_headers: [kind]}
