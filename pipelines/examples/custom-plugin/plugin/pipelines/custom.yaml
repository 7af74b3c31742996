# Runs in this crate's binary: `cargo run -- run`.
sources:
  ticks:
    type: ticker
    prefix: '${PREFIX:-tick-}'
    author: '${AUTHOR:-operator}'
    interceptors:
      - {type: max_length, bytes: 100}
    channels: [queue]

channels:
  queue: {type: memory}

sinks:
  screen: {type: printer, channel: queue}
