//! Reads what a finished run left on the disk, and compares it with what was sent.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use flowctl_channel::Store;
use flowctl_disk::Disk;
use flowctl_runtime::dead_letter::COMPONENT_HEADER;

use crate::events::{Event, Origin, Senders};
use crate::pipeline::{CHANNELS, ROUTINGS, UNROUTED};
use crate::{DATA_DIR, Verdict, ensure};

pub struct Audit {
    /// With a memory channel, a crash may repeat events and tear the line being written from it.
    is_exact: bool,
    /// For each event, the channels through which it was delivered or became a dead letter.
    found: BTreeMap<Event, Vec<&'static str>>,
}

impl Audit {
    pub async fn check(disk: Disk, senders: &Senders, is_exact: bool) -> Verdict {
        let mut audit = Self { is_exact, found: BTreeMap::new() };
        for channel in CHANNELS {
            for path in files(&disk, &Path::new("/out").join(channel)) {
                let outcome = audit.read_file(&disk, &path, channel);
                outcome.map_err(|fault| format!("{}: {fault}", path.display()))?;
            }
        }
        audit.read_dead_letters(disk).await?;
        (0..senders.logged)
            .try_for_each(|number| audit.expect(Event(Origin::Log, number), true))?;
        (0..senders.wire_sent).try_for_each(|number| {
            audit.expect(Event(Origin::Wire, number), senders.confirmed.contains(&number))
        })
    }

    fn read_file(&mut self, disk: &Disk, path: &Path, channel: &'static str) -> Verdict {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        ensure!(!name.starts_with('.'), "a hidden file was left behind");
        let stored = disk.read(path)?;
        let mut text = String::new();
        match path.extension().and_then(|it| it.to_str()) {
            Some("gz") => flate2::read::MultiGzDecoder::new(&stored[..]).read_to_string(&mut text),
            Some("zst") => zstd::Decoder::new(&stored[..])?.read_to_string(&mut text),
            _ => (&stored[..]).read_to_string(&mut text),
        }?;
        let may_be_torn = !self.is_exact && channel == "c" && !name.starts_with("events.");
        let mut latest = BTreeMap::new();
        for line in text.split_inclusive('\n') {
            let Some(event) = event_of(line) else {
                ensure!(may_be_torn, "torn line {line:?}");
                continue;
            };
            let before = latest.insert(event.0, event);
            ensure!(!self.is_exact || before < Some(event), "{event:?} comes after {before:?}");
            self.found.entry(event).or_default().push(channel);
        }
        Ok(())
    }

    async fn read_dead_letters(&mut self, disk: Disk) -> Verdict {
        let store = Store::open(disk, Path::new(DATA_DIR)).await?;
        for channel in store.channels() {
            let mut browser = channel.browse();
            while let parcels @ [_, ..] = &browser.next().await?[..] {
                for batch in parcels.iter().map(|parcel| &parcel.batch) {
                    let components = batch.header(COMPONENT_HEADER);
                    let components = components.ok_or("a drained channel holds events again")?;
                    for (row, body) in batch.bodies().enumerate() {
                        let event =
                            Event::from_body(str::from_utf8(body)?).ok_or("a torn dead letter")?;
                        let sink = components.get(row).and_then(|it| it.strip_prefix(b"sinks."));
                        let channel = CHANNELS.into_iter().find(|it| Some(it.as_bytes()) == sink);
                        ensure!(
                            channel.is_none() || event.name().is_none(),
                            "{event:?} was rejected"
                        );
                        self.found.entry(event).or_default().push(channel.unwrap_or(UNROUTED));
                    }
                }
            }
        }
        Ok(())
    }

    /// An event must have gone wherever one version of the routing sends it, or, if nobody was
    /// promised anything, nowhere.
    fn expect(&mut self, event: Event, is_promised: bool) -> Verdict {
        let mut found = self.found.remove(&event).unwrap_or_default();
        found.sort_unstable();
        let mut wanted = ROUTINGS.iter().map(|routing| routing[event.lane()]);
        let is_right = if self.is_exact {
            wanted.any(|to| to == found) || (!is_promised && found.is_empty())
        } else {
            wanted.any(|to| to.iter().all(|channel| found.contains(channel))) || !is_promised
        };
        ensure!(is_right, "{event:?} of lane {} went to {found:?}", event.lane());
        Ok(())
    }
}

fn event_of(line: &str) -> Option<Event> {
    let line = line.strip_suffix('\n')?;
    if line.starts_with('{') {
        return Event::from_body(
            serde_json::from_str::<serde_json::Value>(line).ok()?["body"].as_str()?,
        );
    }
    Event::from_body(line)
}

fn files(disk: &Disk, path: &Path) -> Vec<PathBuf> {
    match disk.metadata(path) {
        Ok(found) if found.is_file => vec![path.to_owned()],
        _ => disk
            .list(path)
            .into_iter()
            .flatten()
            .flat_map(|name| files(disk, &path.join(name)))
            .collect(),
    }
}
