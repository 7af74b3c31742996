# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# Shares lines between two collectors. While one is down or hangs, the other gets them all.
#
#   flowctl run pipelines/examples/load-balance
#   nc 127.0.0.1 5555

sources:
  lines:
    type: netcat
    listen: ${LISTEN:-127.0.0.1:5555}
    channels: [outbox]

channels:
  outbox: {}

sinks:
  first: {type: avro, address: '${FIRST:-127.0.0.1:4141}'}
  second: {type: avro, address: '${SECOND:-127.0.0.1:4142}'}

sink_groups:
  collectors:
    type: load_balance
    channel: outbox
    sinks: [first, second]
    strategy: ${STRATEGY:-round_robin} # or random
