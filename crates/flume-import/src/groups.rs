//! Gives each channel its one consumer: a sink, a sink group, or a new group of its sinks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use crate::agent::{Channels, Listed};
use crate::names::Names;
use crate::part::{Part, short_name};
use crate::report::{Topic, list};

/// Returns the groups, and the channels that have a consumer.
pub fn wire<'a>(
    top: &mut Part<'a>,
    declared: Vec<Listed<'a>>,
    sinks: &mut [Listed],
    known: &Channels,
    names: &mut Names,
) -> (Vec<Listed<'a>>, HashSet<String>) {
    let channels: Vec<_> = sinks.iter_mut().map(|it| channel_of(&mut it.part, known)).collect();
    let mut ungrouped: HashMap<_, _> =
        sinks.iter().map(|it| it.flume_name.clone()).zip(0..).collect();
    let mut groups = Vec::new();
    let mut consumed = HashSet::new();
    let mut claim = |consumer: &mut Part, channel: &String| {
        consumer.set("channel", channel.as_str());
        if !consumed.insert(channel.clone()) {
            consumer.gap(format!(
                "a group drains `{channel}` already, and a channel has one consumer; put all of \
                 its sinks into one group"
            ));
        }
    };

    for mut group in declared {
        let part = &mut group.part;
        let mut members = Vec::new();
        for member in part.words("sinks") {
            match ungrouped.remove(&member) {
                Some(index) => members.push(index),
                None => part.gap(format!("`{member}` is not a sink, or is in another group")),
            }
        }
        processor(part, &mut members, sinks);
        part.set("sinks", Vec::from_iter(members.iter().map(|&it| sinks[it].name.as_str())));
        let mut drained = members.iter().filter_map(|&it| channels[it].as_ref());
        match drained.next() {
            Some(first) if drained.all(|it| it == first) => claim(part, first),
            Some(_) => part.gap("its sinks drain different channels; make a group for each"),
            None => part.gap("it has no sink with a channel"),
        }
        groups.push(group);
    }

    let mut competing = BTreeMap::<_, Vec<usize>>::new();
    for (index, channel) in channels.iter().enumerate() {
        if let Some(channel) =
            channel.as_ref().filter(|_| ungrouped.contains_key(&sinks[index].flume_name))
        {
            competing.entry(channel).or_default().push(index);
        }
    }
    for (channel, members) in competing {
        if let [only] = members[..] {
            claim(&mut sinks[only].part, channel);
            continue;
        }
        let name = names.claim(&format!("{channel}-sinks"));
        let members: Vec<_> = members.iter().map(|&it| sinks[it].name.as_str()).collect();
        let mut part = top.child("", format!("group {name}"), &name);
        part.becomes("load_balance");
        part.differs(format!(
            "{} competed for the events of `{channel}`, so this new group shares them out; for a \
             copy in each sink, give each its own channel",
            list(&members)
        ));
        part.set("sinks", members);
        claim(&mut part, channel);
        groups.push(Listed { flume_name: name.clone(), name, part });
    }
    (groups, channels.iter().flatten().cloned().collect())
}

fn channel_of(sink: &mut Part, known: &Channels) -> Option<String> {
    let channel = sink.word("channel").and_then(|channel| known.get(&channel).cloned());
    if channel.is_none() {
        sink.gap("`channel` names none of the agent's channels, and Flume needs one too");
    }
    channel
}

/// Converts `processor.*`, and puts the members in order.
fn processor(group: &mut Part, members: &mut [usize], sinks: &[Listed]) {
    const BACKOFF: &str = "a sink that fails is always rested, and tried again after a pause";
    let Some(written) = group.word("processor.type") else {
        return group
            .give_up("`processor.type` is missing; choose `failover` or `load_balance`".into());
    };
    group.was(&written);
    match short_name(&written).as_str() {
        "failover" | "sink.failoversinkprocessor" | "default" | "sink.defaultsinkprocessor" => {
            group.becomes("failover");
            let mut priorities = HashMap::new();
            for &member in &*members {
                let key = format!("processor.priority.{}", sinks[member].flume_name);
                let priority = group.word(&key).map_or(Ok(-1), |word| word.parse::<i64>());
                let priority = priority.map_err(|_| group.refuse(&key, "is not a whole number"));
                priorities.insert(member, priority.unwrap_or(-1));
            }
            members.sort_by_key(|member| Reverse(priorities[member]));
            if members.windows(2).any(|pair| priorities[&pair[0]] == priorities[&pair[1]]) {
                group.differs("sinks of equal or no priority are tried in the order of `sinks`");
            }
            group.dismiss(Topic::Ignored, &["processor.priority.*"], "it names no member");
            group.unneeded(&["processor.maxpenalty"], BACKOFF);
        }
        "load_balance" | "sink.loadbalancingsinkprocessor" => {
            group.becomes("load_balance");
            match group.choice("processor.selector", "round_robin").as_str() {
                "round_robin" => {}
                "random" => group.set("strategy", "random"),
                _ => {
                    group.refuse("processor.selector", "is a class; use `round_robin` or `random`")
                }
            }
            group.unneeded(&["processor.backoff", "processor.selector.maxTimeOut"], BACKOFF);
        }
        _ => group.give_up(format!(
            "`{written}` is not one of Flume's sink processors; `failover` or `load_balance` \
             usually replaces such a class"
        )),
    }
}
