//! A batch's rows as Flume's events.

use flowctl_event::{Batch, Column};

use super::{put_bytes, put_long};

/// A batch, with the headers that all its events share encoded once.
///
/// Values are written as they are, UTF-8 or not. Avro's readers do not check them.
pub struct EventEncoder<'a> {
    batch: &'a Batch,
    shared: Vec<u8>,
    shared_count: usize,
    varied: Vec<(&'a str, &'a Column)>,
}

impl<'a> EventEncoder<'a> {
    pub fn new(batch: &'a Batch) -> Self {
        let (mut shared, mut varied) = (Vec::new(), Vec::new());
        for (name, column) in batch.headers() {
            match column {
                Column::Constant(value) => put_entry(name, value, &mut shared),
                Column::PerRow { .. } => varied.push((&**name, column)),
            }
        }
        Self { batch, shared, shared_count: batch.headers().len() - varied.len(), varied }
    }

    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        let own = || self.varied.iter().filter_map(|(name, column)| Some((name, column.get(row)?)));
        let count = self.shared_count + own().count();
        if count > 0 {
            put_long(count as i64, out);
            out.extend_from_slice(&self.shared);
            own().for_each(|(name, value)| put_entry(name, value, out));
        }
        put_long(0, out);
        put_bytes(self.batch.body(row), out);
    }
}

fn put_entry(name: &str, value: &[u8], out: &mut Vec<u8>) {
    put_bytes(name.as_bytes(), out);
    put_bytes(value, out);
}
