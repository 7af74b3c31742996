# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# The collector that edge.yaml falls back on.

sources:
  senders:
    type: avro
    listen: ${STANDBY:-127.0.0.1:4142}
    channels: [events]

channels:
  events: {}

sinks:
  disk: {type: file, channel: events, path: '${OUT_DIR:-out}/standby.log'}
