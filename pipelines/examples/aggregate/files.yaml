# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# Sends log files to collector.yaml.

sources:
  logs:
    type: taildir
    paths: ['${IN_DIR:-in}/*.log']
    interceptors:
      - {type: static, headers: {sender: files}}
    channels: [outbox]

channels:
  outbox: {}

sinks:
  collector: {type: avro, channel: outbox, address: '${COLLECTOR:-127.0.0.1:4141}'}
