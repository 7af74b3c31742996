# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# Copies log files to a local file and to a collector. Each copy has a channel of its own, so one
# goes on while the other's destination is down, until that channel is full.
#
#   flowctl run pipelines/examples/replicate
#   mkdir -p pipelines/examples/replicate/in && echo hello >> pipelines/examples/replicate/in/app.log

sources:
  logs:
    type: taildir
    paths: ['${IN_DIR:-in}/*.log']
    channels: [local, remote]

channels:
  local: {}
  remote: {max_size: '${REMOTE_BACKLOG:-1GiB}'}

sinks:
  disk: {type: file, channel: local, path: '${OUT_DIR:-out}/local.log'}
  collector: {type: avro, channel: remote, address: '${COLLECTOR:-127.0.0.1:4141}'}
