//! Rolling, publishing and committing files on any file store.
//!
//! A connector implements [`FileStore`] and gets templates, rolling, caps and exactly-once
//! delivery from [`RollingSink`]. A file goes through these steps, and after a crash
//! [`RollingRecovery`] repeats the last two:
//!
//! 1. It is named in the commit record, then created under a hidden name.
//! 2. It is appended to and synced. Each commit records its length with the channel's cursor.
//! 3. It is cut back to the recorded length, if a crash left more.
//! 4. It is renamed, and taken out of the commit record.

mod draft;
mod paths;
mod roller;
mod settings;
mod sink;
pub mod state;
mod store;

pub use draft::{Chunks, take_bytes};
pub use paths::{Obstacles, PathRules, Sorter};
pub use settings::{MAX_NEW_FILES_PER_HOUR, MAX_OPEN_FILES, Roll, RollingSettings};
pub use sink::{RollingRecovery, RollingSink};
pub use store::{Destination, FileStore, FileWriter};
