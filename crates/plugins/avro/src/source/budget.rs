//! Bounds the memory that requests grow by. The listener bounds only what it has read, and
//! inflating that, or making columns of its headers, can multiply it by a thousand.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// How many requests of the largest size the budget is worth.
pub const LARGEST_REQUESTS: usize = 8;
/// What any connection may hold, however much the others do.
const SMALL_BYTES: usize = 64 << 10;

/// One connection's part of what all those of a source hold.
pub struct Share {
    all: Arc<AtomicUsize>,
    own: usize,
}

impl Share {
    pub fn of(all: &Arc<AtomicUsize>) -> Self {
        Self { all: all.clone(), own: 0 }
    }

    /// Notes that the connection now holds `bytes`, and returns whether it may.
    pub fn hold(&mut self, bytes: usize, max_request_bytes: usize) -> bool {
        let before = std::mem::replace(&mut self.own, bytes);
        self.all.fetch_add(bytes, Relaxed);
        let others = self.all.fetch_sub(before, Relaxed) - before - bytes;
        bytes <= before.max(SMALL_BYTES)
            || others + bytes <= max_request_bytes.saturating_mul(LARGEST_REQUESTS)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.all.fetch_sub(self.own, Relaxed);
    }
}
