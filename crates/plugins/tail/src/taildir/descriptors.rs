//! The share of the process's descriptors that followed files may keep open.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use rustix::process::{Resource, getrlimit};

/// The rest is left to sockets, channels and sinks.
static SHARE: LazyLock<u64> =
    LazyLock::new(|| getrlimit(Resource::Nofile).current.map_or(u64::MAX, |limit| limit / 4));

static OPEN: AtomicU64 = AtomicU64::new(0);

/// An open file that counts towards the share.
#[derive(Debug)]
pub struct Handle(pub Arc<File>);

impl Handle {
    pub fn new(file: File) -> Self {
        OPEN.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(file))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Whether an open file may stay open. Half of the share is kept for files with unread bytes,
/// which would be lost if they were deleted while closed.
pub fn may_keep(has_unread: bool) -> bool {
    OPEN.load(Ordering::Relaxed) <= if has_unread { *SHARE } else { *SHARE / 2 }
}
