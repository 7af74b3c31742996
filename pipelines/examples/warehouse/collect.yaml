# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# The first half of a warehouse feed: tails JSON lines and passes on those that are valid.
# load.yaml is the second half.
#
#   flowctl run pipelines/examples/warehouse
#   mkdir -p pipelines/examples/warehouse/in
#   echo '{"table":"orders","ts":1700006399}' >> pipelines/examples/warehouse/in/shop.json

sources:
  logs:
    type: taildir
    paths: ['${IN_DIR:-in}/*.json']
    interceptors:
      - {type: json_extractor, on_invalid: dead_letter}
    channels: [valid]

channels:
  valid: {}

# A file stands in for the Kafka topic between the two halves.
sinks:
  topic: {type: file, channel: valid, path: '${OUT_DIR:-out}/topic.json'}

tests:
  - name: valid JSON passes unchanged
    event: {body: '{"table":"orders","ts":1700006399}'}
    expect: {channels: [valid], body: '{"table":"orders","ts":1700006399}'}
  - name: a torn line is a dead letter
    event: {body: '{"table":"ord'}
    expect: {dead_letter: json_extractor}
