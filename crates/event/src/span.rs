use std::ops::Range;

/// A range of a batch's buffer. Buffers are far below 4 GiB, so 32 bits address them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    #[inline]
    pub fn new(start: usize, end: usize) -> Self {
        debug_assert!(start <= end && end < u32::MAX as usize);
        Self { start: start as u32, end: end as u32 }
    }

    /// Appends `bytes` to `buffer` and returns where they went.
    #[inline]
    pub fn append(buffer: &mut Vec<u8>, bytes: &[u8]) -> Self {
        let start = buffer.len();
        buffer.extend_from_slice(bytes);
        Self::new(start, buffer.len())
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub fn len(self) -> usize {
        (self.end - self.start) as usize
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }
}

/// The items at `rows`, in that order.
pub(crate) fn pick<T: Copy>(items: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|&row| items[row as usize]).collect()
}
