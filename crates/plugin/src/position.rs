use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How far a source has read one of its inputs: a file, or a partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// What the operator calls the input, such as its path.
    pub name: String,
    /// Where reading goes on. `flowctl positions set` changes this field alone.
    pub offset: u64,
    /// Whatever else the source needs to know the input again. It is stored, so it should
    /// begin with a version.
    pub detail: Vec<u8>,
}

/// A source's positions, by a key that the source chooses.
pub type Positions = BTreeMap<String, Position>;

/// Sets one position, or forgets it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PositionChange {
    pub key: String,
    pub position: Option<Position>,
}

impl PositionChange {
    pub fn set(key: impl Into<String>, position: Position) -> Self {
        Self { key: key.into(), position: Some(position) }
    }

    pub fn forget(key: impl Into<String>) -> Self {
        Self { key: key.into(), position: None }
    }

    pub fn apply(self, positions: &mut Positions) {
        match self.position {
            Some(position) => positions.insert(self.key, position),
            None => positions.remove(&self.key),
        };
    }
}
