# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# Sends lines from a TCP port to collector.yaml.

sources:
  lines:
    type: netcat
    listen: ${LISTEN:-127.0.0.1:5555}
    interceptors:
      - {type: static, headers: {sender: lines}}
    channels: [outbox]

channels:
  outbox: {}

sinks:
  collector: {type: avro, channel: outbox, address: '${COLLECTOR:-127.0.0.1:4141}'}
