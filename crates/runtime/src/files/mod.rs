//! From the operator's files to the pipelines that should run.

mod last_good;
mod loader;
mod snapshot;
mod wanted;
mod watcher;

pub use last_good::LastGood;
pub use loader::{Compiled, Loader};
pub use snapshot::{Files, Snapshot};
pub use wanted::Wanted;
pub use watcher::Watcher;
