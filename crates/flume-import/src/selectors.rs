//! A source's `channels` and `selector.*`.

use std::collections::HashSet;

use crate::agent::Channels;
use crate::part::Part;
use crate::report::{Note, Topic, list};
use crate::settings::distinct;
use crate::yaml::Map;

/// Returns the source's `channels` or `selector`, and adds the channels that it uses to `fed`.
pub fn convert(
    source: &mut Part,
    mut selector: Part,
    known: &Channels,
    fed: &mut HashSet<String>,
    report: &mut Vec<Note>,
) -> Map {
    let listed = source.words("channels");
    let (listed, unknown): (Vec<_>, Vec<_>) =
        listed.into_iter().partition(|it| known.contains_key(it));
    if listed.is_empty() {
        source.gap("`channels` names none of the agent's channels, and Flume needs one too");
    } else if !unknown.is_empty() {
        source.note(Topic::Ignored, format!("{}: there is no such channel", list(&unknown)));
    }
    let all: Vec<_> = listed.iter().map(|it| known[it].clone()).collect();
    let own: Channels = listed.into_iter().zip(all.clone()).collect();

    let written = selector.word("type");
    written.iter().for_each(|written| selector.was(written));
    let written = written.unwrap_or_else(|| "replicating".into());
    let mut is_plain = false;
    let used = match crate::part::short_name(&written).as_str() {
        "replicating" | "channel.replicatingchannelselector" => {
            let optional = channels(&mut selector, "optional", &own);
            selector.becomes("replicating");
            selector.set("channels", all.clone());
            is_plain = optional.is_empty();
            set_optional(&mut selector, optional);
            all
        }
        "multiplexing" | "channel.multiplexingchannelselector" => multiplexing(&mut selector, &own),
        "load_balancing" | "channel.loadbalancingchannelselector" => {
            selector.becomes("load_balance");
            selector.set("channels", all.clone());
            selector.dismiss(Topic::Differs, &["policy"], "the channels always take turns");
            all
        }
        _ => {
            selector.give_up(format!(
                "`{written}` is not one of Flume's selectors; a `match` interceptor that sets a \
                 header, and a `multiplexing` selector, usually replace such a class"
            ));
            all
        }
    };
    fed.extend(used.iter().cloned());
    let selector = selector.finish(report);
    match is_plain && selector.comments.is_empty() {
        true => Map::default().with("channels", used),
        false => Map::default().with("selector", selector),
    }
}

fn channels(selector: &mut Part, key: &str, own: &Channels) -> Vec<String> {
    let named = selector.words(key);
    if let Some(stranger) = named.iter().find(|it| !own.contains_key(*it)) {
        selector.refuse(key, &format!("names `{stranger}`, which is not a channel of the source"));
    }
    named.iter().filter_map(|it| own.get(it).cloned()).collect()
}

fn set_optional(selector: &mut Part, optional: Vec<String>) {
    if !optional.is_empty() {
        selector.loses("a full optional channel drops events; it still does, but they are counted");
        selector.set("optional", optional);
    }
}

fn multiplexing(selector: &mut Part, own: &Channels) -> Vec<String> {
    selector.becomes("multiplexing");
    let header = selector.text("header").unwrap_or_else(|| "flume.selector.header".into());
    selector.set("header", header);
    let keys =
        ["mapping.", "optional."].map(|prefix| selector.settings.keys_under(prefix)).concat();
    let values = distinct(keys.iter().filter_map(|key| Some(key.split_once('.')?.1)));
    let default = channels(selector, "default", own);
    let (mut mapping, mut required, mut optional) = (Map::default(), default.clone(), Vec::new());
    for value in &values {
        let mapped = channels(selector, &format!("mapping.{value}"), own);
        let mapped = if mapped.is_empty() { default.clone() } else { mapped };
        let extra = channels(selector, &format!("optional.{value}"), own);
        mapping.set(value, distinct(mapped.iter().chain(&extra).map(String::as_str)));
        required.extend(mapped);
        optional.extend(extra);
    }
    selector.set("mapping", mapping);
    if default.is_empty() {
        selector.loses(format!(
            "with no `default`, an event is confirmed and dropped unless its header is one of {}",
            list(&values)
        ));
        selector.differs("an event that no mapping names is a dead letter; `default: []` drops it");
    } else {
        selector.set("default", default);
    }
    let required: HashSet<_> = required.into_iter().collect();
    let (both, optional): (Vec<_>, Vec<_>) = distinct(optional.iter().map(String::as_str))
        .into_iter()
        .partition(|it| required.contains(it));
    if !both.is_empty() {
        selector
            .differs(format!("{}: optional for some values only, so now for none", list(&both)));
    }
    set_optional(selector, optional.clone());
    required.into_iter().chain(optional).collect()
}
