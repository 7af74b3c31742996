# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# Collects the lines that start with `java`.

sources:
  senders:
    type: avro
    listen: ${JAVA_COLLECTOR:-127.0.0.1:4141}
    channels: [events]

channels:
  events: {}

sinks:
  disk: {type: file, channel: events, path: '${OUT_DIR:-out}/java.log'}
