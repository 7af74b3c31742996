//! Shares a channel's events among the members of a sink group.

use std::sync::Arc;

use flowctl_plugin::{Result, SinkContext};

use super::Group;
use super::feed::ChannelFeed;

/// Delivers until the feed ends.
pub async fn deliver(group: &Group, _context: SinkContext, _feed: Arc<ChannelFeed>) -> Result<()> {
    let GroupSettings { timeout, members, .. } = &*group.settings.borrow();
    Err(format!("groups are not built yet ({timeout:?}, {})", members.len()).into())
}
use super::GroupSettings;
