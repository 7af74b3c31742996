# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# Sends lines to the primary collector. While that is down or hangs, they go to the standby.
#
#   flowctl run pipelines/examples/failover
#   nc 127.0.0.1 5555

sources:
  lines:
    type: netcat
    listen: ${LISTEN:-127.0.0.1:5555}
    channels: [outbox]

channels:
  outbox: {}

sinks:
  primary: {type: avro, address: '${PRIMARY:-127.0.0.1:4141}'}
  standby: {type: avro, address: '${STANDBY:-127.0.0.1:4142}'}

sink_groups:
  collectors:
    type: failover
    channel: outbox
    sinks: [primary, standby]
    timeout: ${HANG_TIMEOUT:-10s} # how long a collector may be silent before the next takes over
