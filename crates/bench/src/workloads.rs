//! The workloads that are measured by how fast a fixed input goes through.

use std::net::SocketAddr;
use std::path::Path;

use crate::input::Content;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    Tcp,
    /// A file source, by its settings.
    Files(&'static str),
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub reader: Reader,
    pub channel: &'static str,
    /// Whether a regex on the status code picks one of three outputs.
    pub routed: bool,
    /// Whether the events cross an Avro hop, to a second process that writes them.
    pub hops: bool,
    pub content: Content,
    pub files: u64,
    /// The input's length, in times `--lines`.
    pub length: u64,
}

/// A workload that peers run too, and by how much flowctl is to beat them.
pub struct Contest {
    pub workload: Workload,
    /// `None` if rsyslog cannot run it.
    pub rsyslog: Option<Margin>,
    pub flume: Option<Margin>,
}

#[derive(Clone, Copy)]
pub struct Margin {
    pub times_faster: f64,
    pub times_less_cpu: Option<f64>,
}

const fn faster(times_faster: f64) -> Option<Margin> {
    Some(Margin { times_faster, times_less_cpu: None })
}

const fn faster_and_cheaper(times_faster: f64, times_less_cpu: f64) -> Option<Margin> {
    Some(Margin { times_faster, times_less_cpu: Some(times_less_cpu) })
}

pub const TAIL: Reader = Reader::Files("type: taildir, paths: [../in/*.log]");

pub const W1: Workload = Workload {
    name: "w1",
    title: "W1 tail → file",
    reader: TAIL,
    channel: "memory",
    routed: false,
    hops: false,
    content: Content::Access,
    files: 1,
    length: 1,
};
const W2: Workload = Workload { name: "w2", title: "W2 TCP → file", reader: Reader::Tcp, ..W1 };
const W3: Workload =
    Workload { name: "w3", title: "W3 TCP → disk → file", channel: "file", ..W2 };
const W4: Workload =
    Workload { name: "w4", title: "W4 tail → regex → 3 files", routed: true, ..W1 };
const HOP: Workload =
    Workload { name: "hop", title: "Tail → Avro hop → file", hops: true, ..W1 };
const HTTP: Workload =
    Workload { name: "http", title: "HTTP, JSON → file", content: Content::Posts, ..W2 };
const SYSLOG: Workload =
    Workload { name: "syslog", title: "Syslog, parsed → file", content: Content::Syslog, ..W2 };

pub const CONTESTS: [Contest; 7] = [
    Contest { workload: W1, rsyslog: faster_and_cheaper(13.0, 8.0), flume: faster(3.6) },
    Contest { workload: W2, rsyslog: faster_and_cheaper(5.6, 4.0), flume: faster(5.9) },
    Contest { workload: W3, rsyslog: faster_and_cheaper(15.0, 8.0), flume: faster(49.0) },
    Contest { workload: W4, rsyslog: faster_and_cheaper(11.0, 8.0), flume: faster(4.9) },
    Contest { workload: HOP, rsyslog: None, flume: faster(5.0) },
    Contest { workload: HTTP, rsyslog: None, flume: faster(5.0) },
    Contest { workload: SYSLOG, rsyslog: faster(3.0), flume: None },
];

/// Harder inputs, each to reach a third of W1's bytes a second.
pub const FILE_INPUTS: [Workload; 4] = [
    Workload { name: "busy-files", title: "1,000 files with unread lines", files: 1000, ..W1 },
    Workload {
        name: "multiline",
        title: "Stack traces joined by `multiline`",
        reader: Reader::Files(
            r"type: taildir, paths: [../in/*.log], multiline: {start: '^\d{4}-'}",
        ),
        content: Content::Traces,
        ..W1
    },
    Workload {
        name: "gbk",
        title: "Chinese text in GBK",
        reader: Reader::Files("type: taildir, paths: [../in/*.log], encoding: gbk"),
        content: Content::Gbk,
        ..W1
    },
    Workload {
        name: "spool",
        title: "A spool of 100,000 small files",
        reader: Reader::Files("type: spooldir, directory: ../in"),
        files: 100_000,
        ..W1
    },
];

pub const LARGE_FILE: Workload = Workload {
    name: "large-file",
    title: "One large untidy file, `file` channel",
    channel: "file",
    content: Content::Untidy,
    length: 5,
    ..W1
};

impl Workload {
    /// The outputs are `out/0.log` and, if routed, `out/1.log` and `out/2.log`.
    pub fn outputs(&self) -> usize {
        if self.routed { 3 } else { 1 }
    }

    /// The far end of a hop, which writes to `output`.
    pub fn collector(&self, address: SocketAddr, output: &Path) -> String {
        let (channel, output) = (self.channel, output.display());
        format!(
            "
            sources:
              in: {{type: avro, listen: '{address}', channels: [c0]}}
            channels:
              c0: {{type: {channel}}}
            sinks:
              s0: {{type: file, channel: c0, path: '{output}'}}
            "
        )
    }

    /// `address` is where it listens or, with a hop, where it sends.
    pub fn pipeline(&self, address: SocketAddr) -> String {
        let listener = match self.content {
            Content::Posts => "http",
            Content::Syslog => "syslog",
            _ => "netcat",
        };
        let source = match self.reader {
            Reader::Tcp => &format!("type: {listener}, listen: '{address}'"),
            Reader::Files(settings) => settings,
        };
        let routing = if self.routed {
            r#"interceptors: [{type: regex_extractor, regex: '" (?<class>[0-9])[0-9]{2} '}],
               selector: {type: multiplexing, header: class,
                          mapping: {'2': [c0], '3': [c1]}, default: [c2]}"#
        } else {
            "channels: [c0]"
        };
        let (mut channels, mut sinks) = (String::new(), String::new());
        for n in 0..self.outputs() {
            channels += &format!("  c{n}: {{type: {}}}\n", self.channel);
            let sink = if self.hops {
                format!("type: avro, address: '{address}'")
            } else {
                format!("type: file, path: ../out/{n}.log")
            };
            sinks += &format!("  s{n}: {{channel: c{n}, {sink}}}\n");
        }
        format!("sources:\n  in: {{{source}, {routing}}}\nchannels:\n{channels}sinks:\n{sinks}")
    }
}
