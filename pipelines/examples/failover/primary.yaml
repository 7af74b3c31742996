# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# The collector that edge.yaml prefers.

sources:
  senders:
    type: avro
    listen: ${PRIMARY:-127.0.0.1:4141}
    channels: [events]

channels:
  events: {}

sinks:
  disk: {type: file, channel: events, path: '${OUT_DIR:-out}/primary.log'}
