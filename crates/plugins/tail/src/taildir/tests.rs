//! Rotates real files at random, one system call at a time, and between any two of them lets the
//! source look, read or be killed.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::Write;
use std::time::{Instant, SystemTime};

use flate2::write::GzEncoder;
use flowctl_plugin::{Positions, Reporter};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Create,
    CopyTruncate,
}

struct World {
    random: fastrand::Rng,
    folder: tempfile::TempDir,
    settings: Arc<Settings>,
    /// File times advance by a second a write, and all lie in the past.
    clock: SystemTime,
    banner: String,
    writer: File,
    next_line: u64,
    generations: usize,
    banners: usize,
    tailer: Option<Box<Tailer>>,
    /// Read, but lost if the source is killed now.
    in_flight: VecDeque<Parcel>,
    positions: Positions,
    delivered: BTreeMap<String, usize>,
    /// Lines between a copy and the truncation, which no file holds afterwards.
    doomed: Vec<u64>,
}

impl World {
    fn new(seed: u64, style: Style) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let pattern = ["app.log", "app.log*"][random.usize(..2)].to_owned();
        let framing = Framing::new(MaxLineSize::default(), Encoding::default(), None).unwrap();
        let settings = Settings {
            globs: Globs::new(Patterns::new(folder.path(), &[pattern], &[]), "paths").unwrap(),
            start_at: StartAt::Beginning,
            flume_positions: None,
            framing,
            headers: FileHeaders { path: None, name: None, offset: None },
            max_deleted_size: None,
            forget_after: Duration::from_secs(3600),
        };
        let banner_lines = if style == Style::Create { [0, 1, 300][random.usize(..3)] } else { 0 };
        let mut world = Self {
            writer: File::options()
                .create(true)
                .append(true)
                .open(folder.path().join("app.log"))
                .unwrap(),
            random,
            folder,
            settings: Arc::new(settings),
            clock: SystemTime::now() - Duration::from_secs(86_400),
            banner: "banner\n".repeat(banner_lines),
            next_line: 0,
            generations: 0,
            banners: 0,
            tailer: None,
            in_flight: VecDeque::new(),
            positions: Positions::new(),
            delivered: BTreeMap::new(),
            doomed: Vec::new(),
        };
        world.start(false);
        world.write_banner();
        world
    }

    fn path(&self, suffix: impl std::fmt::Display) -> PathBuf {
        self.folder.path().join(format!("app.log{suffix}"))
    }

    fn start(&mut self, once: bool) {
        self.in_flight.clear();
        let context = SourceContext {
            is_new: self.positions.is_empty(),
            positions: self.positions.clone(),
            adoptable: Vec::new(),
            once,
            data_dir_id: 0,
            reporter: Reporter::new("test"),
        };
        let (mut tailer, patterns) = Tailer::start(self.settings.clone(), context).unwrap();
        let changes = tailer.logs.changes().into_iter().chain(patterns);
        changes.for_each(|change| change.apply(&mut self.positions));
        self.tailer = Some(tailer);
    }

    fn commit(&mut self, count: usize) {
        for (batch, changes) in self.in_flight.drain(..count) {
            changes.into_iter().for_each(|change| change.apply(&mut self.positions));
            for body in batch.bodies() {
                *self.delivered.entry(String::from_utf8_lossy(body).into_owned()).or_default() += 1;
            }
        }
    }

    /// Lets the source do anything, or nothing.
    fn interleave(&mut self) {
        while self.random.bool() {
            match (&mut self.tailer, self.random.u8(..10)) {
                (None, 0..3) => self.start(false),
                (None, _) => {}
                (Some(_), 0) => self.tailer = None,
                (Some(tailer), 1..4) => tailer.survey(None),
                (Some(tailer), 4..8) => {
                    let ids: Vec<_> = tailer.logs.iter().map(|log| log.id).collect();
                    ids.into_iter().for_each(|id| tailer.logs.turns.queue(id));
                    self.in_flight.extend(tailer.step(true));
                }
                (Some(_), _) => {
                    let count = self.random.usize(..=self.in_flight.len());
                    self.commit(count);
                }
            }
        }
    }

    fn append(&mut self, text: &[u8]) {
        self.writer.write_all(text).unwrap();
        self.clock += Duration::from_secs(1);
        self.writer.set_modified(self.clock).unwrap();
        self.interleave();
    }

    fn write_banner(&mut self) {
        self.banners += 1;
        self.append(self.banner.clone().as_bytes());
    }

    fn write_lines(&mut self) {
        let first = self.next_line;
        self.next_line += [1, 2, 30, 400][self.random.usize(..4)];
        let text: String = (first..self.next_line).map(|line| format!("line {line}\n")).collect();
        let (start, rest) = text.as_bytes().split_at(self.random.usize(..text.len()));
        self.append(start);
        self.append(rest);
    }

    /// Writes a file in two steps, and gives it the time of the last line written.
    fn write_slowly(&mut self, path: PathBuf, content: &[u8], time: SystemTime) {
        let mut file = File::create(path).unwrap();
        let (start, rest) = content.split_at(self.random.usize(..=content.len()));
        for part in [start, rest] {
            self.interleave();
            file.write_all(part).unwrap();
            file.set_modified(time).unwrap();
        }
        self.interleave();
    }

    fn rotate(&mut self, style: Style) {
        for number in (1..=self.generations).rev() {
            let extension = if self.path(format!(".{number}")).exists() { "" } else { ".gz" };
            let [from, to] = [number, number + 1].map(|n| self.path(format!(".{n}{extension}")));
            fs::rename(from, to).unwrap();
            self.interleave();
        }
        self.generations += 1;
        let (live, rotated) = (self.path(""), self.path(".1"));
        if style == Style::Create {
            fs::rename(&live, &rotated).unwrap();
            self.interleave();
            let reopened = File::options().create(true).append(true).open(live).unwrap();
            self.interleave();
            if self.random.bool() {
                self.write_lines();
            }
            self.writer = reopened;
            self.write_banner();
        } else {
            self.write_slowly(rotated.clone(), &fs::read(live).unwrap(), self.clock);
            let copied = self.next_line;
            if self.random.bool() {
                self.write_lines();
            }
            self.doomed.extend(copied..self.next_line);
            self.writer.set_len(0).unwrap();
            self.interleave();
        }
        if self.random.bool() {
            let mut archive = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            archive.write_all(&fs::read(&rotated).unwrap()).unwrap();
            let time = rotated.metadata().unwrap().modified().unwrap();
            self.write_slowly(self.path(".1.gz"), &archive.finish().unwrap(), time);
            fs::remove_file(rotated).unwrap();
            self.interleave();
        }
    }

    fn read_to_the_end(&mut self) {
        self.start(true);
        let mut tailer = self.tailer.take().unwrap();
        while !tailer.is_finished() {
            if let Some(deadline) = tailer.deadline().filter(|_| !tailer.has_output()) {
                std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
            }
            self.in_flight.extend(tailer.step(true));
        }
        self.commit(self.in_flight.len());
    }
}

fn rotate_at_random(style: Style) {
    let seeds = if std::env::var_os("FLOWCTL_TEST_FULL").is_some() { 3000 } else { 300 };
    for seed in 0..seeds {
        let mut world = World::new(seed, style);
        for _ in 0..5 {
            world.write_lines();
            world.rotate(style);
        }
        world.write_lines();
        world.read_to_the_end();

        let banners = world.delivered.remove("banner").unwrap_or(0);
        assert_eq!(banners, world.banners * world.banner.lines().count(), "banners, seed {seed}");
        for line in 0..world.next_line {
            let times = world.delivered.remove(&format!("line {line}")).unwrap_or(0);
            let is_right = times == 1 || (times == 0 && world.doomed.contains(&line));
            assert!(is_right, "line {line} arrived {times} times with seed {seed}");
        }
        assert_eq!(world.delivered, BTreeMap::new(), "torn lines with seed {seed}");
    }
}

#[test]
fn each_line_arrives_once_through_renames_archives_and_kills() {
    rotate_at_random(Style::Create);
}

#[test]
fn each_line_arrives_once_through_copies_archives_and_kills() {
    rotate_at_random(Style::CopyTruncate);
}
