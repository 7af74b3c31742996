//! A model of some pipelines, and random edits of it.
//!
//! A lane is a port and the way from it to files. Each new destination is the next numbered file,
//! so a lane's files, end to end, must be what its sender sent.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use fastrand::Rng;
use flowctl_testkit::free_address;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Working,
    Failing,
    Hung,
}

#[derive(Clone, Debug)]
pub struct Lane {
    pub address: SocketAddr,
    pub pipeline: String,
    pub source: String,
    max_line_kib: u32,
    tag: Option<u32>,
    multiplexing: bool,
    pub channel: String,
    pub in_memory: bool,
    pub max_mib: u64,
    directory: Option<u32>,
    pub sink: String,
    pub health: Health,
    pub file: u32,
    /// The number of a second branch, which gets a copy of the events for as long as it exists.
    pub copy: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Graph {
    pub lanes: Vec<Lane>,
    /// Gives each new name and file its number.
    serial: u32,
}

/// Which of a lane's components an edit has to start anew.
#[derive(Clone, Copy, Debug, Default)]
pub struct Restarts {
    pub source: bool,
    pub sink: bool,
}

impl Graph {
    pub fn random(rng: &mut Rng, lanes: usize) -> Self {
        let lane = |index| Lane {
            address: free_address(),
            pipeline: format!("p{}", rng.u32(..2)),
            source: format!("in{index}"),
            max_line_kib: 4,
            tag: None,
            multiplexing: rng.bool(),
            channel: format!("queue{index}"),
            in_memory: rng.bool(),
            max_mib: 2,
            directory: None,
            sink: format!("out{index}"),
            health: Health::Working,
            file: 0,
            copy: None,
        };
        Self { lanes: (0..lanes).map(lane).collect(), serial: 100 }
    }

    /// Makes one edit of one lane, and says what it was.
    pub fn edit(
        &mut self,
        rng: &mut Rng,
        index: usize,
        may_hang: bool,
    ) -> (&'static str, Restarts) {
        self.serial += 1;
        let serial = self.serial;
        let lane = &mut self.lanes[index];
        let (nothing, source, sink) = (
            Restarts::default(),
            Restarts { source: true, sink: false },
            Restarts { source: false, sink: true },
        );
        match rng.u32(..18) {
            0 => {
                lane.max_line_kib += 1;
                ("source setting", source)
            }
            1 => {
                lane.source = format!("in{serial}");
                ("source renamed", nothing)
            }
            2 => {
                lane.tag = rng.bool().then_some(serial);
                ("interceptor", nothing)
            }
            3 => {
                lane.multiplexing ^= true;
                ("selector", nothing)
            }
            4 => {
                lane.channel = format!("queue{serial}");
                ("channel renamed", nothing)
            }
            5 => {
                lane.in_memory ^= true;
                ("channel retyped", nothing)
            }
            6 => {
                lane.max_mib = rng.u64(1..4);
                ("channel resized", nothing)
            }
            7 => {
                lane.directory = rng.bool().then_some(serial);
                ("channel moved", nothing)
            }
            8 => {
                lane.sink = format!("out{serial}");
                ("sink renamed", nothing)
            }
            9 => {
                lane.copy = lane.copy.is_none().then_some(serial);
                ("branch added or removed", nothing)
            }
            10 => {
                let old = lane.pipeline.clone();
                for lane in self.lanes.iter_mut().filter(|lane| lane.pipeline == old) {
                    lane.pipeline = format!("p{serial}");
                }
                ("pipeline renamed", nothing)
            }
            // What a removed sink cannot take is left for the operator, so these need one that works.
            11 if lane.health == Health::Working => {
                (lane.channel, lane.sink, lane.file) =
                    (format!("queue{serial}"), format!("out{serial}"), serial);
                ("channel and sink removed and added", sink)
            }
            12 if lane.health == Health::Working => {
                let to = format!("p{}", rng.u32(..2));
                (lane.pipeline, lane.file, lane.copy, lane.directory) = (to, serial, None, None);
                (lane.source, lane.channel, lane.sink) =
                    (format!("in{serial}"), format!("queue{serial}"), format!("out{serial}"));
                lane.max_line_kib += 1;
                ("lane moved to a file", Restarts { source: true, sink: true })
            }
            13 => {
                lane.health = if may_hang && rng.bool() { Health::Hung } else { Health::Failing };
                lane.file = serial;
                ("sink broken", sink)
            }
            _ => {
                self.repair(index);
                ("sink redirected", sink)
            }
        }
    }

    pub fn repair(&mut self, index: usize) {
        self.serial += 1;
        (self.lanes[index].health, self.lanes[index].file) = (Health::Working, self.serial);
    }

    /// Each pipeline's text, by its name.
    pub fn files(&self) -> BTreeMap<String, String> {
        let names: BTreeSet<_> = self.lanes.iter().map(|lane| &lane.pipeline).collect();
        let text = |name: &String| {
            let lanes = self.lanes.iter().enumerate().filter(|(_, lane)| lane.pipeline == *name);
            let sections: Vec<_> = lanes.map(|(index, lane)| lane.sections(index)).collect();
            let section =
                |part: usize| sections.iter().map(|lane| &*lane[part]).collect::<String>();
            format!("sources:\n{}channels:\n{}sinks:\n{}", section(0), section(1), section(2))
        };
        names.into_iter().map(|name| (name.clone(), text(name))).collect()
    }
}

impl Lane {
    /// Under `out/`.
    pub fn path(&self, index: usize) -> String {
        let folder = match self.health {
            Health::Working => format!("lane{index}"),
            Health::Failing => "not-a-folder".to_owned(),
            Health::Hung => "pipes".to_owned(),
        };
        format!("{folder}/{:08}", self.file)
    }

    /// Its entries under `sources`, `channels` and `sinks`.
    fn sections(&self, index: usize) -> [String; 3] {
        let Self { address, source, max_line_kib, channel, max_mib, sink, .. } = self;
        let targets = self.copy.map_or(channel.clone(), |copy| format!("{channel}, copy{copy}"));
        let route = match self.multiplexing {
            true => format!(
                "selector: {{type: multiplexing, header: tag, mapping: {{'1': [{targets}]}}, default: [{targets}]}}"
            ),
            false => format!("channels: [{targets}]"),
        };
        let interceptor = self
            .tag
            .map_or(String::new(), |tag| format!("{{type: static, headers: {{tag: '{tag}'}}}}"));
        let storage = match self.directory {
            _ if self.in_memory => "type: memory".to_owned(),
            Some(directory) => format!("directory: ../channels/{directory}"),
            None => "type: file".to_owned(),
        };
        let mut sections = [
            format!(
                "  {source}: {{type: netcat, listen: '{address}', max_line_size: {max_line_kib}KiB, interceptors: [{interceptor}], {route}}}\n"
            ),
            format!("  {channel}: {{{storage}, max_size: {max_mib}MiB}}\n"),
            format!(
                "  {sink}: {{type: file, channel: {channel}, path: ../out/{}}}\n",
                self.path(index)
            ),
        ];
        if let Some(copy) = self.copy {
            sections[1] += &format!("  copy{copy}: {{}}\n");
            sections[2] += &format!(
                "  copier{copy}: {{type: file, channel: copy{copy}, path: ../out/copies/{copy}}}\n"
            );
        }
        sections
    }
}
