//! Opening a data directory, however it was left.
//!
//! Everything is read before anything is written. What is written then follows from the logs
//! alone, which recovery never changes, so a crash part-way leads to the same decisions again.

mod log;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use flowctl_disk::{Disk, Lock};
use flowctl_plugin::Positions;
use serde::{Deserialize, Serialize};

use self::log::Log;
use crate::channel::Barrier;
use crate::context::{Context, Paths};
use crate::error::IoResult;
use crate::format::record::Moved;
use crate::format::slots::{Loaded, SlotFile};
use crate::intake::{PositionFile, apply};
use crate::{Channel, Error, Intake, Result};

/// Runs that kept nothing on disk are unknown once the identity is lost, and must not come again.
const RUNS_SKIPPED_AFTER_DAMAGE: u32 = 1 << 10;

pub struct Recovered {
    pub lock: Lock,
    pub context: Arc<Context>,
    pub channels: BTreeMap<u64, Channel>,
    pub intakes: BTreeMap<u64, Intake>,
}

#[derive(Serialize, Deserialize)]
struct Identity {
    id: [u8; 16],
    run: u32,
}

struct Source {
    file: SlotFile,
    /// `None` if the file is destroyed.
    content: Option<PositionFile<Positions>>,
    has_moved: bool,
}

pub fn recover(disk: &Disk, paths: Paths) -> Result<Recovered> {
    disk.create_dirs(&paths.0).doing("create", &paths.0)?;
    let lock = disk.try_lock(&paths.lock()).doing("lock", &paths.lock())?;
    let lock = lock.ok_or_else(|| Error::Locked(paths.0.to_path_buf()))?;

    let mut identity_file = SlotFile::new(paths.identity());
    let identity = identity_file.load::<Identity>(disk)?;
    let mut sources = BTreeMap::new();
    for id in ids_in(disk, &paths.intakes())? {
        sources.insert(id, Source::load(disk, SlotFile::new(paths.intake(id)))?);
    }
    let mut logs = BTreeMap::new();
    for id in ids_in(disk, &paths.channels())? {
        logs.extend(Log::load(disk, id, &paths.channel(id))?.map(|log| (id, log)));
    }

    let runs = (logs.values().map(Log::last_run))
        .chain(sources.values().filter_map(|source| Some(source.content.as_ref()?.covers.0)))
        .chain(logs.keys().chain(sources.keys()).map(|id| (id >> 32) as u32));
    let identity = next_identity(&paths, identity, runs.max());
    let context = Context::new(disk.clone(), paths, u128::from_be_bytes(identity.id), identity.run);
    let context = Arc::new(context);
    let bytes = identity_file.encode(&identity)?;
    context.save(&mut identity_file, &bytes)?;

    let ends = logs.iter().map(|(&id, log)| (id, log.proven_end())).collect();
    let mut moves = Vec::new();
    let channels: BTreeMap<_, _> =
        logs.into_iter().map(|(id, log)| (id, log.decide(&context, &ends, &mut moves))).collect();
    moves.sort_by_key(|(run, moved)| (*run, moved.ticket));
    for (run, moved) in moves {
        let file = SlotFile::new(context.paths.intake(moved.intake));
        let unsaved = Source { file, content: None, has_moved: false };
        sources.entry(moved.intake).or_insert(unsaved).replay(run, moved);
    }

    // Positions first: once a channel is saved, its records are not read for them again.
    let mut intakes = BTreeMap::new();
    for (id, source) in sources {
        intakes.extend(source.finish(&context, id)?.map(|intake| (id, intake)));
    }
    for Channel(core) in channels.values() {
        core.save()?;
        core.find_oldest();
    }
    Ok(Recovered { lock, context, channels, intakes })
}

fn next_identity(paths: &Paths, loaded: Loaded<Identity>, last_run: Option<u32>) -> Identity {
    if let Loaded::Value(Identity { id, run }) = loaded {
        return Identity { id, run: run.max(last_run.unwrap_or(0)) + 1 };
    }
    if last_run.is_some() {
        tracing::error!("{} is damaged or missing, and is made anew", paths.identity().display());
    }
    let run = last_run.map_or(1, |run| run + RUNS_SKIPPED_AFTER_DAMAGE);
    Identity { id: uuid::Uuid::new_v4().into_bytes(), run }
}

/// The ids that name the entries of `folder`.
fn ids_in(disk: &Disk, folder: &Path) -> Result<Vec<u64>> {
    let names = disk.list(folder).if_found().doing("list", folder)?.unwrap_or_default();
    let names = names.iter().filter_map(|name| name.to_str()).filter(|name| name.len() == 16);
    let mut ids: Vec<_> = names.filter_map(|name| u64::from_str_radix(name, 16).ok()).collect();
    ids.sort_unstable();
    Ok(ids)
}

impl Source {
    fn load(disk: &Disk, mut file: SlotFile) -> Result<Self> {
        let content = match file.load(disk)? {
            Loaded::Value(content) => Some(content),
            Loaded::Missing | Loaded::Damaged => {
                let path = file.path().display();
                tracing::error!("{path} is damaged: its source may read its input again");
                None
            }
        };
        Ok(Self { file, content, has_moved: false })
    }

    fn replay(&mut self, run: u32, Moved { ticket, label, kind, changes, .. }: Moved) {
        let content = self.content.get_or_insert_with(|| PositionFile::new(label, kind));
        if (run, ticket) > content.covers {
            apply(changes, &mut content.positions);
            content.description.is_new = false;
            self.has_moved = true;
        }
    }

    fn finish(mut self, context: &Arc<Context>, id: u64) -> Result<Option<Intake>> {
        let Some(content) = self.content else {
            return self.file.remove(&context.disk).map(|()| None);
        };
        let intake = Intake::new(context.clone(), id, self.file, content);
        let mut state = intake.0.state.lock();
        (state.has_file, state.is_stale) = (true, self.has_moved);
        state.barrier = state.description.is_removed.then(Barrier::default);
        drop(state);
        intake.0.save().map(|()| Some(intake))
    }
}
