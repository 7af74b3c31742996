//! Channels, positions and the commit that ties them together.
//!
//! A source's [`Intake`] appends the parts of a batch to their [`Channel`]s, and commits the batch
//! once every part is synced. Each record names the records that it depends on, so recovery can
//! tell a whole batch from half of one by looking at where the other logs end. `docs/storage.md`
//! describes the protocol and the formats.
//!
//! Locks are taken in this order: a file, an intake's saved positions, an intake's progress, then
//! channels' queues by id. None is held across an `await`.

mod channel;
mod context;
mod error;
mod format;
mod intake;
mod janitor;
mod place;
mod recovery;
mod store;

pub use channel::{
    Browser, Channel, ChannelOptions, ChannelStats, Exit, Reader, Room, Verification,
};
pub use error::{Error, Result};
pub use intake::Intake;
pub use store::Store;

/// What the operator calls a channel or an intake. Identity on disk is an id, so a label can
/// change. The store does not look inside, nor require labels to be unique.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Label {
    pub pipeline: String,
    pub name: String,
}

impl std::fmt::Display for Label {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}/{}", self.pipeline, self.name)
    }
}
