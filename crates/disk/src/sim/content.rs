//! One file's bytes: what the page cache shows, and what the disk holds.

use std::collections::BTreeSet;
use std::mem;
use std::ops::Range;

use fastrand::Rng;

/// Far smaller than a real page, so that even short records tear.
const PAGE: usize = 64;

#[derive(Default)]
pub(super) struct Content {
    pub cached: Vec<u8>,
    pub durable: Vec<u8>,
    /// The shortest that the file was cut to since its last sync.
    cut_to: Option<usize>,
    dirty: BTreeSet<usize>,
    /// Pages that a failed sync marked clean without writing them.
    abandoned: BTreeSet<usize>,
}

impl Content {
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let end = offset + bytes.len();
        self.cached.resize(end.max(self.cached.len()), 0);
        self.cached[offset..end].copy_from_slice(bytes);
        for page in offset / PAGE..end.div_ceil(PAGE) {
            self.abandoned.remove(&page);
            self.dirty.insert(page);
        }
    }

    pub fn set_len(&mut self, len: usize) {
        if len < self.cached.len() {
            self.cut_to = Some(self.cut_to.map_or(len, |earlier| earlier.min(len)));
        }
        self.cached.resize(len, 0);
    }

    pub fn sync(&mut self) {
        self.store_len(self.cached.len());
        for page in mem::take(&mut self.dirty) {
            self.store_page(page);
        }
    }

    /// As on Linux, the pages that were not written stay readable and are never tried again.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        self.abandoned.extend(self.dirty.extract_if(.., |_| rng.u8(..4) != 0));
    }

    pub fn drop_cache(&mut self) {
        let stored = self.durable.len().min(self.cut_to.unwrap_or(usize::MAX));
        for page in mem::take(&mut self.abandoned) {
            for at in bytes_of(page, self.cached.len()) {
                self.cached[at] = if at < stored { self.durable[at] } else { 0 };
            }
        }
    }

    /// Keeps none, all or any of the unsynced pages, under any length that the file passed through.
    pub fn lose_power(&mut self, rng: &mut Rng) {
        if rng.u8(..4) != 0 {
            let shortest = self.durable.len().min(self.cut_to.unwrap_or(usize::MAX));
            let len = self.cached.len();
            self.store_len(if rng.bool() { len } else { rng.usize(shortest.min(len)..=len) });
        }
        let share_kept = [0.0, 0.5, 0.9, 1.0][rng.usize(..4)];
        for page in mem::take(&mut self.dirty) {
            if rng.f64() < share_kept {
                self.store_page(page);
            }
        }
        let durable = mem::take(&mut self.durable);
        *self = Self { cached: durable.clone(), durable, ..Self::default() };
    }

    fn store_len(&mut self, len: usize) {
        self.durable.truncate(self.cut_to.take().unwrap_or(usize::MAX));
        self.durable.resize(len, 0);
    }

    fn store_page(&mut self, page: usize) {
        let range = bytes_of(page, self.cached.len().min(self.durable.len()));
        self.durable[range.clone()].copy_from_slice(&self.cached[range]);
    }
}

fn bytes_of(page: usize, len: usize) -> Range<usize> {
    (page * PAGE).min(len)..((page + 1) * PAGE).min(len)
}
