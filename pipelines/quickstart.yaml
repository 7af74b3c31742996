# yaml-language-server: $schema=../schema/pipeline.schema.json
#
# Edit this file while flowctl runs, and save it. Change the greeting, raise the rate, or
# misspell a key and see the running pipeline carry on.

sources:
  ticks:
    type: generator
    body: 'event %{counter} at %H:%M:%S'
    rate: 2
    interceptors:
      - type: static
        headers: {greeting: hello}
    channels: [buffer]

channels:
  buffer: {type: memory}

sinks:
  terminal: {type: logger, channel: buffer}
