# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# Prints what edge.yaml, or a Flume agent, sends.

sources:
  senders:
    type: avro
    listen: ${COLLECTOR:-127.0.0.1:4141}
    channels: [events]

channels:
  events: {}

sinks:
  console: {type: logger, channel: events}
