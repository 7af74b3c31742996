# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# Collects the lines that start with `hadoop`.

sources:
  senders:
    type: avro
    listen: ${HADOOP_COLLECTOR:-127.0.0.1:4142}
    channels: [events]

channels:
  events: {}

sinks:
  disk: {type: file, channel: events, path: '${OUT_DIR:-out}/hadoop.log'}
