//! What flowctl has no counterpart for, and what usually stands in.

use super::Role::{self, Channel, Interceptor, Sink, Source};

const BY_AVRO: &str = "keep a Flume agent for it, and join the two with `avro`";

const MISSING: &[(Role, &[&str], &str)] = &[
    (Source, &["source.kafka.KafkaSource"], BY_AVRO),
    (Source, &["thrift", "source.ThriftSource"], "move its senders to `avro` or `http`"),
    (Source, &["jms", "source.jms.JMSSource"], BY_AVRO),
    (Source, &["source.scribe.ScribeSource", "source.twitter.TwitterSource"], BY_AVRO),
    (Source, &["source.avroLegacy.AvroLegacySource"], BY_AVRO),
    (Source, &["source.thriftLegacy.ThriftLegacySource"], BY_AVRO),
    (
        Interceptor,
        &["sink.solr.morphline.MorphlineInterceptor$Builder"],
        "`json_extractor`, `regex_extractor` or a `script` usually replaces it",
    ),
    (
        Channel,
        &["channel.kafka.KafkaChannel"],
        "use a `file` channel if Kafka is only a buffer, or else keep a Flume agent for it",
    ),
    (Sink, &["sink.kafka.KafkaSink"], BY_AVRO),
    (
        Sink,
        &["hdfs", "sink.hdfs.HDFSEventSink"],
        "`file_roll` writes such folders on a mounted file system; or else keep a Flume agent for \
         it, and join the two with `avro`",
    ),
    (Sink, &["hbase", "sink.hbase.HBaseSink", "hbase2", "sink.hbase2.HBase2Sink"], BY_AVRO),
    (Sink, &["asynchbase", "sink.hbase.AsyncHBaseSink"], BY_AVRO),
    (Sink, &["hive", "sink.hive.HiveSink"], BY_AVRO),
    (Sink, &["thrift", "sink.ThriftSink"], "move its receiver to `avro`"),
    (Sink, &["irc", "sink.irc.IRCSink"], "an `exec` sink usually replaces it"),
    (Sink, &["elasticsearch", "sink.elasticsearch.ElasticSearchSink"], BY_AVRO),
    (Sink, &["morphline_solr", "sink.solr.morphline.MorphlineSolrSink"], BY_AVRO),
    (Sink, &["sink.kite.DatasetSink", "sink.kudu.KuduSink"], BY_AVRO),
];

pub fn explain(role: Role, written: &str, is_named: impl Fn(&[&str]) -> bool) -> String {
    if let Some((.., advice)) = MISSING.iter().find(|row| row.0 == role && is_named(row.1)) {
        return format!("flowctl has no counterpart of `{written}`; {advice}");
    }
    let class = written.rsplit('.').next().unwrap_or(written).to_ascii_lowercase();
    let hints = |words: &[&str]| words.iter().any(|word| class.contains(word));
    let usual = match role {
        Source if hints(&["tail", "file", "dir"]) => "`taildir` or `spooldir`",
        Source => "`exec`, `generator` or a plugin",
        Interceptor if hints(&["time", "date"]) => {
            "`json_extractor` with `parse_time`, or a `script`,"
        }
        Interceptor if hints(&["json", "etl"]) => "`json_extractor` or a `script`",
        Interceptor => "`match`, which sets headers by what a body holds, or a `script`",
        Channel => "`file` or `memory`",
        Sink => "`exec`, `http` or a plugin",
    };
    format!(
        "`{written}` is not Flume's, so what it does is unknown; {usual} usually replaces \
         such a class"
    )
}
