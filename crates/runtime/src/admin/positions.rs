//! Showing and setting how far sources have read.

use flowctl_channel::Intake;
use flowctl_plugin::{Position, PositionChange};

use super::{Admin, Replies, Reply, StoredInput};
use crate::Error;

impl Admin {
    /// The intakes that belong to sources, and are `of` a pipeline or a `PIPELINE/SOURCE`.
    fn sources(&self, of: Option<&str>) -> Result<Vec<Intake>, Error> {
        let mut all = self.store.intakes();
        all.retain(|intake| !intake.label().pipeline.is_empty());
        all.sort_by_cached_key(Intake::label);
        let Some(of) = of else { return Ok(all) };
        let (found, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|intake| {
            let label = intake.label();
            label.pipeline == of || label.to_string() == of
        });
        if found.is_empty() {
            let known = others.iter().map(|intake| intake.label().to_string());
            return Err(Error::not_found("source with positions", of, known));
        }
        Ok(found)
    }

    pub(super) async fn positions(
        &self,
        of: Option<String>,
        replies: &Replies,
    ) -> Result<(), Error> {
        for intake in self.sources(of.as_deref())? {
            let mut positions: Vec<_> = intake.positions().into_iter().collect();
            // A position with no name is its source's own bookkeeping.
            positions.retain(|(_, position)| !position.name.is_empty());
            positions.sort_by(|(_, one), (_, other)| one.name.cmp(&other.name));
            for (key, Position { name: input, offset, .. }) in positions {
                let (source, kind) = (intake.label().to_string(), intake.kind());
                replies
                    .send(Reply::Input(StoredInput { source, kind, input, key, offset }))
                    .await?;
            }
        }
        Ok(())
    }

    pub(super) async fn set_position(
        &self,
        source: &str,
        key: String,
        offset: u64,
    ) -> Result<(), Error> {
        let missing = || Error::not_found("input", &key, [""; 0]);
        let mut intakes = self.sources(Some(source))?.into_iter();
        let intake =
            intakes.find(|intake| intake.positions().contains_key(&key)).ok_or_else(missing)?;
        // The source starts again, from the new position, when the hold is dropped.
        let _hold = match &self.graph {
            Some(graph) => {
                let stopping = graph.lock().await.hold_source(&intake);
                Some(stopping.await)
            }
            None => None,
        };
        let position = Position { offset, ..intake.positions().remove(&key).ok_or_else(missing)? };
        Ok(intake.checkpoint(vec![PositionChange::set(key, position)]).await?)
    }
}
