# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# Collects all other lines.

sources:
  senders:
    type: avro
    listen: ${OTHER_COLLECTOR:-127.0.0.1:4143}
    channels: [events]

channels:
  events: {}

sinks:
  disk: {type: file, channel: events, path: '${OUT_DIR:-out}/other.log'}
