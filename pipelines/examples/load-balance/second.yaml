# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# One of the two collectors that edge.yaml shares its lines between.

sources:
  senders:
    type: avro
    listen: ${SECOND:-127.0.0.1:4142}
    channels: [events]

channels:
  events: {}

sinks:
  disk: {type: file, channel: events, path: '${OUT_DIR:-out}/second.log'}
