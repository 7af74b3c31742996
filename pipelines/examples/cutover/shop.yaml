# yaml-language-server: $schema=../../../schema/pipeline.schema.json
# Imported from the Flume agent `shop`.

sources:
  # Note: it goes on where Flume stopped; remove `flume_positions` if Flume never ran here.
  # Note: a renamed file is not read again, and a wildcard matches no leading dot.
  logs:
    type: taildir
    paths: ['${LOG_DIR:-/var/log/shop}/*.log']
    flume_positions: '${FLUME_DIR:-/var/lib/flume}/positions.json'
    channels: [disk]

channels:
  # Note: `max_size` is 1000000 events of 1KiB, and at least 32MiB.
  # Note: it starts empty, so let Flume drain its own channel first.
  # Note: `dataDirs`: the channel is in the data directory; `directory` puts it in another, empty
  #   folder.
  disk:
    type: file
    max_size: 977MiB

sinks:
  # Note: a file is hidden until it rolls, which it also does at 128MiB; it is named
  #   `<prefix>.<number><suffix>`, and none is empty.
  archive:
    type: file_roll
    directory: '${OUT_DIR:-/srv/archive}'
    roll:
      interval: 10m
    channel: disk
