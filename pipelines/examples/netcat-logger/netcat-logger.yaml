# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# Prints each line that is typed into `nc 127.0.0.1 44444`, and answers it with OK.
#
#   flowctl run pipelines/examples/netcat-logger

sources:
  terminal:
    type: netcat
    listen: ${LISTEN:-127.0.0.1:44444}
    ack: true
    channels: [lines]

channels:
  lines: {type: memory}

sinks:
  console: {type: logger, channel: lines}
