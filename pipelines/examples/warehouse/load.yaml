# yaml-language-server: $schema=../../../schema/pipeline.schema.json
#
# The second half of a warehouse feed: files each event under its table and the day on which it
# happened, however late it arrives. collect.yaml is the first half.

sources:
  topic:
    type: taildir
    paths: ['${OUT_DIR:-out}/topic.json']
    interceptors:
      - {type: json_extractor, fields: {table: table, ts: ts}}
      - {type: parse_time, header: ts, format: unix_seconds}
    channels: [dated]

channels:
  dated: {}

# Local files stand in for HDFS. Each gets its final name when it rolls, or when flowctl stops.
sinks:
  tables:
    type: file_roll
    channel: dated
    directory: ${OUT_DIR:-out}/tables/%{table}/%Y-%m-%d
    time_zone: ${TIME_ZONE:-UTC}
    suffix: .json
    compression: gzip

tests:
  - name: the table and the time come from the event
    event: {body: '{"table":"orders","ts":1700006399}'} # 2023-11-14 23:59:59 UTC
    expect: {channels: [dated], headers: {table: orders, timestamp: 1700006399000}}
  - name: an event without a time is a dead letter
    event: {body: '{"table":"orders"}'}
    expect: {dead_letter: parse_time}
