use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use crate::span::pick;

/// Where a batch's rows were read, so that an event read twice can be given one identity.
///
/// An origin serves interceptors only: channels do not store it.
#[derive(Clone, Debug)]
pub struct Origin {
    id: u128,
    offsets: Option<Arc<Vec<u64>>>,
}

impl Origin {
    /// A stream that can be read again, with each row's offset in it.
    pub fn new(id: u128, offsets: Vec<u64>) -> Self {
        Self { id, offsets: Some(Arc::new(offsets)) }
    }

    /// An origin that no other batch has, for input that is read once.
    pub fn unique() -> Self {
        static BASE: LazyLock<u128> = LazyLock::new(|| uuid::Uuid::new_v4().as_u128());
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        let id = BASE.wrapping_add(ISSUED.fetch_add(1, Ordering::Relaxed).into());
        Self { id, offsets: None }
    }

    pub fn id(&self) -> u128 {
        self.id
    }

    #[inline]
    pub fn offset(&self, row: usize) -> u64 {
        self.offsets.as_ref().map_or(row as u64, |offsets| offsets[row])
    }

    pub(crate) fn select(&self, rows: &[u32]) -> Self {
        let offsets = self.offsets.as_ref().map(|offsets| Arc::new(pick(offsets, rows)));
        Self { id: self.id, offsets }
    }

    pub(crate) fn weight(&self) -> usize {
        self.offsets.as_ref().map_or(0, |offsets| size_of_val(offsets.as_slice()))
    }
}
