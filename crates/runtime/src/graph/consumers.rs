//! Makes a pipeline's sinks and groups, keeping each that the plan keeps.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowctl_config::Pipeline;
use tokio::sync::watch;

use crate::component::Component;
use crate::delivery::{Consumer, Group, GroupSettings, RunningSink};
use crate::plan::{Action, Kind, PipelineChange};

pub fn build(
    spec: &Pipeline,
    plan: Option<&PipelineChange>,
    mut old: BTreeMap<String, Consumer>,
) -> BTreeMap<String, Consumer> {
    let mut predecessor = |kind, name: &str| {
        let change = plan?.of(kind, name).filter(|change| change.action != Action::Added)?;
        Some((old.remove(change.old_name())?, change.action))
    };

    let mut sinks = BTreeMap::new();
    for (name, sink) in &spec.sinks {
        let running = match predecessor(Kind::Sink, name) {
            Some((Consumer::Sink(kept), Action::Kept)) => kept,
            other => {
                let component =
                    other.map_or_else(Component::new, |(old, _)| old.component().clone());
                component.count_start();
                Arc::new(RunningSink { component, spec: sink.clone() })
            }
        };
        sinks.insert(name.clone(), running);
    }

    let mut consumers = BTreeMap::new();
    for (name, group) in &spec.groups {
        let members =
            group.members.iter().filter_map(|member| sinks.get(member).cloned()).collect();
        let settings = GroupSettings { policy: group.policy, timeout: group.timeout, members };
        let running = match predecessor(Kind::SinkGroup, name) {
            Some((Consumer::Group(kept), _)) => {
                kept.settings.send_replace(settings);
                kept
            }
            _ => {
                let component = Component::new();
                component.count_start();
                Arc::new(Group { component, settings: watch::Sender::new(settings) })
            }
        };
        consumers.insert(name.clone(), Consumer::Group(running));
    }

    consumers.extend(sinks.into_iter().map(|(name, sink)| (name, Consumer::Sink(sink))));
    for (name, consumer) in &consumers {
        consumer.component().identify(spec, name);
    }
    consumers
}
