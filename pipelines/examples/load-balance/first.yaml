# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# One of the two collectors that edge.yaml shares its lines between.

sources:
  senders:
    type: avro
    listen: ${FIRST:-127.0.0.1:4141}
    channels: [events]

channels:
  events: {}

sinks:
  disk: {type: file, channel: events, path: '${OUT_DIR:-out}/first.log'}
