# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# Gathers what files.yaml and lines.yaml send, each in its order, into a file for each sender.
# The three are meant for three hosts, and can also share a runner:
#
#   flowctl run pipelines/examples/aggregate
#   echo hello | nc -q1 127.0.0.1 5555

sources:
  senders:
    type: avro
    listen: ${COLLECTOR:-127.0.0.1:4141}
    channels: [events]

channels:
  events: {}

sinks:
  disk: {type: file, channel: events, path: '${OUT_DIR:-out}/%{sender:-unknown}.log'}
