use std::sync::Arc;
use std::time::Duration;

use flowctl_config::{GroupPolicy, SinkSpec};
use tokio::sync::watch;

use crate::component::Component;

/// One version of a sink. An edit that changes the sink makes a new one, and no other edit does.
pub struct RunningSink {
    pub component: Arc<Component>,
    pub spec: SinkSpec,
}

/// A sink group. It lasts through edits, which it follows through `settings`.
pub struct Group {
    pub component: Arc<Component>,
    pub settings: watch::Sender<GroupSettings>,
}

#[derive(Clone)]
pub struct GroupSettings {
    pub policy: GroupPolicy,
    pub timeout: Duration,
    pub members: Vec<Arc<RunningSink>>,
}

/// What reads a channel. Equal by identity.
#[derive(Clone)]
pub enum Consumer {
    Sink(Arc<RunningSink>),
    Group(Arc<Group>),
}

impl Consumer {
    pub fn component(&self) -> &Arc<Component> {
        match self {
            Self::Sink(sink) => &sink.component,
            Self::Group(group) => &group.component,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Sink(sink) => sink.spec.kind,
            Self::Group(group) => match group.settings.borrow().policy {
                GroupPolicy::Failover => "failover",
                GroupPolicy::RoundRobin | GroupPolicy::Random => "load_balance",
            },
        }
    }
}

impl PartialEq for Consumer {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Sink(a), Self::Sink(b)) => Arc::ptr_eq(a, b),
            (Self::Group(a), Self::Group(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}
