//! Grouping a batch's rows by their rendering, without rendering each.

use std::collections::HashMap;
use std::hash::Hash;

use super::{Template, Unrenderable};
use crate::Batch;

/// The rows of a batch that have the same rendering, or lack one for the same reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub text: Result<Vec<u8>, Unrenderable>,
    /// In order. `None` is the whole batch.
    pub rows: Option<Vec<u32>>,
}

impl Template {
    /// Groups the rows of a batch that is not empty, in order of first appearance.
    pub fn group(&self, batch: &Batch) -> Vec<Group> {
        let mut renderer = self.renderer(batch);
        let mut classes = Classes { of_row: Vec::new(), first_rows: vec![0], rows: batch.len() };
        if batch.len() > 1 {
            for column in renderer.varying_columns() {
                classes.split(|row| Name(column.get(row).unwrap_or_default()), Name::digest);
            }
            if let Some(resolution) = self.resolution_millis().filter(|_| renderer.time_varies()) {
                let period = |row| renderer.millis(row).map_or(-1, |millis| millis / resolution);
                classes.split(period, |period| period as usize);
            }
        }

        // Classes that differ can still render alike, as two minutes of one day do.
        let mut groups = Vec::new();
        let mut known = HashMap::new();
        let group_of_class = classes.first_rows.iter().map(|&row| {
            let mut text = Vec::new();
            let text = renderer.render(row, &mut text).map(|()| text);
            *known.entry(text).or_insert_with_key(|text| {
                groups.push(Group { text: text.clone(), rows: None });
                groups.len() - 1
            })
        });
        let group_of_class: Vec<usize> = group_of_class.collect();
        if groups.len() > 1 {
            let mut rows = vec![Vec::new(); groups.len()];
            for (row, &class) in classes.of_row.iter().enumerate() {
                rows[group_of_class[class as usize]].push(row as u32);
            }
            groups.iter_mut().zip(rows).for_each(|(group, rows)| group.rows = Some(rows));
        }
        groups
    }
}

/// Rows that agree in every key seen so far.
struct Classes {
    /// Empty while there is one class.
    of_row: Vec<u32>,
    first_rows: Vec<usize>,
    rows: usize,
}

impl Classes {
    /// Separates rows whose keys differ. The cheap `digest` only picks a slot in a cache, so keys
    /// that collide cost one lookup each in a properly hashed map and no more.
    fn split<K: Copy + Eq + Hash>(
        &mut self,
        key: impl Fn(usize) -> K,
        digest: impl Fn(K) -> usize,
    ) {
        const SLOTS: usize = 256;
        let mut cache: [Option<((u32, K), u32)>; SLOTS] = [None; SLOTS];
        let mut known = HashMap::new();
        self.first_rows.clear();
        self.of_row.resize(self.rows, 0);
        for (row, class) in self.of_row.iter_mut().enumerate() {
            let key = (*class, key(row));
            let slot = &mut cache[digest(key.1).wrapping_add(*class as usize * 37) % SLOTS];
            *class = match *slot {
                Some((cached, class)) if cached == key => class,
                _ => {
                    let class = *known.entry(key).or_insert_with(|| {
                        self.first_rows.push(row);
                        self.first_rows.len() as u32 - 1
                    });
                    slot.insert((key, class)).1
                }
            };
        }
    }
}

/// A header's value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Name<'a>(&'a [u8]);

impl Name<'_> {
    /// Values such as `web-07` mostly differ at their ends.
    #[inline]
    fn digest(self) -> usize {
        match *self.0 {
            [] => 0,
            [only] => only.into(),
            [first, ..] => {
                let [tens, units] = [2, 1].map(|back| usize::from(self.0[self.0.len() - back]));
                units + tens * 10 + usize::from(first) * 101 + self.0.len() * 17
            }
        }
    }
}
