# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# Keeps the second copy that edge.yaml sends.

sources:
  senders:
    type: avro
    listen: ${COLLECTOR:-127.0.0.1:4141}
    channels: [events]

channels:
  events: {}

sinks:
  disk: {type: file, channel: events, path: '${OUT_DIR:-out}/remote.log'}
