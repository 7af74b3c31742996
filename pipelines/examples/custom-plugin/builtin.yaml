# yaml-language-server: $schema=../../../schema/pipeline.schema.json
# Prints `{author=...} ::: <prefix><uuid>` each second, with built-in parts alone.
# The folder `plugin` does the same with a source, an interceptor and a sink written in Rust.
sources:
  ticks:
    type: generator
    body: '${PREFIX:-tick-}%{uuid}'
    rate: 1
    interceptors:
      - {type: static, headers: {author: '${AUTHOR:-operator}'}}
    channels: [queue]

channels:
  queue: {type: memory}

sinks:
  screen: {type: logger, channel: queue, format: '%{headers} ::: %{body}'}
