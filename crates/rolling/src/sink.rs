//! A rolling sink and its recovery, as the runtime sees them.

use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use flowctl_plugin::{
    CommittingSink, Feed, Recovery, Result, SettingError, SinkContext, async_trait,
};

use crate::draft::Recorded;
use crate::roller::Roller;
use crate::settings::Plan;
use crate::{Destination, RollingSettings, state};

/// Writes events into files that appear only when they are complete.
pub struct RollingSink<D> {
    plan: Plan,
    destination: D,
}

impl<D: Destination> RollingSink<D> {
    pub fn new(settings: RollingSettings, destination: D) -> Result<Self, SettingError> {
        Ok(Self { plan: settings.check()?, destination })
    }
}

#[async_trait]
impl<D: Destination> CommittingSink for RollingSink<D> {
    async fn run(&self, context: SinkContext, feed: Arc<dyn Feed>) -> Result<()> {
        Roller::new(&self.plan, &self.destination, context, feed)?.run().await
    }
}

/// Publishes what was confirmed of the files that a [`RollingSink`] left in progress.
pub struct RollingRecovery<D>(PhantomData<D>);

impl<D> Default for RollingRecovery<D> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

#[async_trait]
impl<D: Destination> Recovery for RollingRecovery<D> {
    async fn finish(
        &self,
        state: Bytes,
        context: SinkContext,
        feed: Option<Arc<dyn Feed>>,
    ) -> Result<()> {
        let (destination, files): (D, Vec<Recorded>) = state::decode(&state)?;
        if let Some(feed) = &feed {
            // After a failed commit, the disk may hold other lengths than those to be cut to.
            feed.commit(None, Some(state)).await?;
        }
        let store = destination.store(&context, feed.clone());
        for file in files {
            store.recover(&file.hidden, file.len).await?;
            if file.len > 0 {
                file.publish(&*store, &context.reporter).await?;
            }
        }
        match feed {
            Some(feed) => feed.commit(None, None).await,
            None => Ok(()),
        }
    }
}
