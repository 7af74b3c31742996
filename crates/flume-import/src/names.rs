//! Flume takes nearly any name. Pipelines, components and variables do not.

use std::collections::HashMap;

/// Leaves room for a suffix within the 100 bytes that a name may have.
const MAX_BYTES: usize = 80;

/// The names given out in one namespace, each with the last number that was put after it.
#[derive(Default)]
pub struct Names(HashMap<String, usize>);

impl Names {
    /// A valid name that is as near to `wanted` as possible, and not yet taken.
    pub fn claim(&mut self, wanted: &str) -> String {
        let tidy = |it: char| if it.is_alphanumeric() || it == '-' { it } else { '_' };
        let mut stem: String = wanted.chars().map(tidy).collect();
        stem.truncate(stem.floor_char_boundary(MAX_BYTES));
        if stem.is_empty() {
            stem.push('_');
        }
        let mut name = stem.clone();
        while self.0.contains_key(&name) {
            let number = self.0.entry(stem.clone()).or_default();
            *number += 1;
            name = format!("{stem}_{number}");
        }
        self.0.insert(name.clone(), 1);
        name
    }
}

/// `a1 hub-one ca` as `A1_HUB_ONE_CA`.
pub fn variable(words: &str) -> String {
    let spell = |it: char| match it {
        _ if it.is_ascii_alphanumeric() => it.to_ascii_uppercase().to_string(),
        _ if it.is_ascii() => "_".to_owned(),
        _ => format!("U{:X}", u32::from(it)),
    };
    let name: String = words.chars().map(spell).collect();
    if is_variable(&name) { name } else { format!("_{name}") }
}

pub fn is_variable(name: &str) -> bool {
    name.starts_with(|it: char| !it.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}
