use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Instant;

use flowctl_config::{Diagnostic, Environment, Listing};
use xxhash_rust::xxh3::xxh3_128;

/// No script, certificate or secret is larger.
const HASHED_BYTES: u64 = 16 << 20;

/// Where a runner's configuration is.
#[derive(Clone, Debug, Default)]
pub struct Files {
    /// Pipeline files and folders, absolute.
    pub paths: Vec<PathBuf>,
    pub env_file: Option<PathBuf>,
}

/// The configuration's content at one moment.
#[derive(Clone)]
pub struct Snapshot {
    pub read_at: Instant,
    pub listing: Listing,
    pub environment: Result<Environment, Vec<Diagnostic>>,
    /// A hash of each file that a pipeline refers to, or `None` if it cannot be read.
    pub referred: BTreeMap<PathBuf, Option<u128>>,
}

impl Snapshot {
    pub fn has_content_of(&self, other: &Self) -> bool {
        self.listing == other.listing
            && self.environment == other.environment
            && self.referred == other.referred
    }
}

impl Files {
    /// Blocks while it reads.
    pub fn read(&self, referred: BTreeSet<PathBuf>) -> Snapshot {
        Snapshot {
            read_at: Instant::now(),
            listing: Listing::read(&self.paths),
            environment: Environment::load(self.env_file.as_deref()),
            referred: referred.into_iter().map(|path| (path.clone(), hash(&path))).collect(),
        }
    }
}

fn hash(path: &Path) -> Option<u128> {
    path.metadata().ok().filter(|found| found.is_file() && found.len() <= HASHED_BYTES)?;
    std::fs::read(path).ok().map(|content| xxh3_128(&content))
}
