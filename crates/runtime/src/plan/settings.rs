//! Which settings differ between two versions of a component.

use flowctl_config::Settings;
use serde_json::Value;

use super::SettingChange;

/// Empty exactly when the two behave alike.
pub fn changes(prefix: &str, old: Option<&Settings>, new: Option<&Settings>) -> Vec<SettingChange> {
    let mut changes = Vec::new();
    if old.map(|old| old.fingerprint) != new.map(|new| new.fingerprint) {
        compare(prefix, old.map(|old| &old.shown), new.map(|new| &new.shown), &mut changes);
        if changes.is_empty() {
            changes.push(SettingChange { key: prefix.to_owned(), old: None, new: None });
        }
    }
    changes
}

fn compare(key: &str, old: Option<&Value>, new: Option<&Value>, changes: &mut Vec<SettingChange>) {
    match (old, new) {
        _ if old == new => {}
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for name in new.keys().chain(old.keys().filter(|name| !new.contains_key(*name))) {
                let key = if key.is_empty() { name.clone() } else { format!("{key}.{name}") };
                compare(&key, old.get(name), new.get(name), changes);
            }
        }
        // A list of names reads best whole, and a list of rules item by item.
        (Some(Value::Array(old)), Some(Value::Array(new))) if new.iter().any(Value::is_object) => {
            for index in 0..old.len().max(new.len()) {
                compare(&format!("{key}[{index}]"), old.get(index), new.get(index), changes);
            }
        }
        _ => changes.push(SettingChange {
            key: key.to_owned(),
            old: old.cloned(),
            new: new.cloned(),
        }),
    }
}
