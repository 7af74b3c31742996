# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# Sends lines to collector.yaml over Avro RPC. While that is down, they wait in the channel.
#
#   flowctl run pipelines/examples/avro-hop
#   echo hello | nc -q1 127.0.0.1 5555
#
# Or run the two apart, in either order:
#
#   flowctl run --data-dir edge pipelines/examples/avro-hop/edge.yaml
#   flowctl run --data-dir collector pipelines/examples/avro-hop/collector.yaml

sources:
  lines:
    type: netcat
    listen: ${LISTEN:-127.0.0.1:5555}
    channels: [outbox]

channels:
  outbox: {}

sinks:
  collector: {type: avro, channel: outbox, address: '${COLLECTOR:-127.0.0.1:4141}'}
