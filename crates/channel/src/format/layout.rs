//! A batch as bytes: a table of lengths and spans, then its buffers as they are.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use flowctl_event::{Batch, Column, Span};

const SPAN_LEN: usize = 8;
const CONSTANT: u8 = 0;
const PER_ROW: u8 = 1;

/// An equal batch without the unused bytes that would cost more to write than to leave out.
pub fn trim(batch: Batch) -> Batch {
    let used = batch.body_bytes() + batch.len();
    let mut batch =
        if batch.data().len() > used + used / 8 { batch.compact_below(1) } else { batch };
    for (name, column) in batch.headers().to_vec() {
        if let Column::PerRow { data, spans } = &column
            && data.len() > 2 * spans.iter().map(|span| span.len()).sum::<usize>()
        {
            batch.set_header(name, column.compact());
        }
    }
    batch
}

/// The length of the table and the buffers together.
pub fn len(batch: &Batch) -> usize {
    let spans = batch.len() * SPAN_LEN;
    let columns = batch.headers().iter().map(|(name, column)| {
        9 + name.len() + if let Column::PerRow { .. } = column { spans } else { 0 }
    });
    8 + spans + columns.sum::<usize>() + buffers(batch).map(Bytes::len).sum::<usize>()
}

pub fn put_table(batch: &Batch, out: &mut Vec<u8>) {
    out.put_u32_le(batch.data().len() as u32);
    out.put_u32_le(batch.headers().len() as u32);
    put_spans(batch.spans(), out);
    for (name, column) in batch.headers() {
        out.put_u32_le(name.len() as u32);
        out.put_slice(name.as_bytes());
        out.put_u32_le(buffer_of(column).len() as u32);
        match column {
            Column::Constant(_) => out.put_u8(CONSTANT),
            Column::PerRow { spans, .. } => {
                out.put_u8(PER_ROW);
                put_spans(spans, out);
            }
        }
    }
}

/// What follows the table.
pub fn buffers(batch: &Batch) -> impl Iterator<Item = &Bytes> {
    std::iter::once(batch.data()).chain(batch.headers().iter().map(|(_, column)| buffer_of(column)))
}

/// The batch that `bytes` hold, sharing them. `None` unless every length and span is in bounds.
pub fn decode(mut bytes: Bytes, rows: usize) -> Option<Batch> {
    let data_len = bytes.try_get_u32_le().ok()?;
    let column_count = bytes.try_get_u32_le().ok()?;
    let spans = get_spans(&mut bytes, rows)?;
    if rows == 0 || !spans.iter().all(|span| fits(span, data_len)) {
        return None;
    }
    let mut columns = Vec::new();
    for _ in 0..column_count {
        let name_len = bytes.try_get_u32_le().ok()?;
        let name = Arc::<str>::from(str::from_utf8(&take(&mut bytes, name_len as usize)?).ok()?);
        let len = bytes.try_get_u32_le().ok()?;
        let spans = match bytes.try_get_u8().ok()? {
            CONSTANT => None,
            PER_ROW => Some(get_spans(&mut bytes, rows)?),
            _ => return None,
        };
        if !spans.iter().flatten().all(|span| *span == Column::ABSENT || fits(span, len)) {
            return None;
        }
        columns.push((name, len, spans));
    }
    let mut batch = Batch::new(take(&mut bytes, data_len as usize)?, spans);
    for (name, len, spans) in columns {
        let data = take(&mut bytes, len as usize)?;
        let column = match spans {
            None => Column::Constant(data),
            Some(spans) => Column::PerRow { data, spans: Arc::new(spans) },
        };
        batch.set_header(name, column);
    }
    bytes.is_empty().then_some(batch)
}

fn buffer_of(column: &Column) -> &Bytes {
    let (Column::Constant(data) | Column::PerRow { data, .. }) = column;
    data
}

fn fits(span: &Span, len: u32) -> bool {
    span.start <= span.end && span.end <= len
}

fn take(bytes: &mut Bytes, len: usize) -> Option<Bytes> {
    (len <= bytes.len()).then(|| bytes.split_to(len))
}

fn put_spans(spans: &[Span], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + spans.len() * SPAN_LEN, 0);
    for (slot, span) in out[start..].as_chunks_mut().0.iter_mut().zip(spans) {
        *slot = (u64::from(span.end) << 32 | u64::from(span.start)).to_le_bytes();
    }
}

fn get_spans(bytes: &mut Bytes, rows: usize) -> Option<Vec<Span>> {
    let table = take(bytes, rows.checked_mul(SPAN_LEN)?)?;
    let pairs = table.as_chunks().0.iter().map(|pair| u64::from_le_bytes(*pair));
    Some(pairs.map(|pair| Span { start: pair as u32, end: (pair >> 32) as u32 }).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn encode(batch: &Batch) -> Vec<u8> {
        let mut bytes = Vec::new();
        put_table(batch, &mut bytes);
        buffers(batch).for_each(|buffer| bytes.extend(buffer));
        bytes
    }

    type Event<'a> = (&'a [u8], Vec<(&'a str, &'a [u8])>);

    fn events(batch: &Batch) -> Vec<Event<'_>> {
        (0..batch.len()).map(|row| (batch.body(row), batch.headers_of(row).collect())).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_batch_comes_back_equal_and_a_changed_byte_never_panics(
            rows in prop::collection::vec(any::<(Vec<u8>, Option<Vec<u8>>, bool)>(), 1..8),
            flip in any::<(prop::sample::Index, u8)>(),
        ) {
            let mut batch = Batch::from_bodies(rows.iter().map(|row| &row.0));
            batch.set_header("each", rows.iter().map(|row| row.1.as_ref()).collect());
            batch.set_header("all", Column::constant("x"));
            let batch = batch.filter(|row| row == 0 || rows[row].2);
            let trimmed = trim(batch.clone());
            let mut bytes = encode(&trimmed);
            prop_assert_eq!(bytes.len(), len(&trimmed));

            let decoded = decode(bytes.clone().into(), batch.len()).unwrap();
            prop_assert_eq!(events(&decoded), events(&batch));
            prop_assert!(batch.as_lines().is_none() || decoded.as_lines() == batch.as_lines());

            *flip.0.get_mut(&mut bytes) = flip.1;
            if let Some(changed) = decode(bytes.into(), batch.len()) {
                prop_assert_eq!(events(&changed).len(), batch.len());
            }
        }
    }
}
