//! `confirm: exit`.

use std::sync::Arc;

use flowctl_event::Batch;
use flowctl_plugin::{Rejection, Reporter, Result, Sink, async_trait};
use tokio::time::timeout;

use super::{Target, input_pipe};
use crate::child::{Child, Stdout};

/// `EX_DATAERR` of `sysexits.h`.
const BAD_DATA: i32 = 65;

pub struct RunPerBatch {
    pub(super) target: Arc<Target>,
    pub(super) reporter: Reporter,
}

#[async_trait]
impl Sink for RunPerBatch {
    async fn write(&mut self, batch: &Batch) -> Result<Vec<Rejection>> {
        let Self { target, reporter } = &*self;
        let program = &target.program;
        // A small batch fits in the pipe whether or not it is read. Keeping the reading end shows
        // what the child left there.
        let (leftovers, stdin) = input_pipe()?;
        // It stays open until all is written or the child is gone, lest a part pass for the whole.
        let mut stdin = Some(stdin);
        let mut child = Child::spawn(program, leftovers.try_clone()?, Stdout::Logged, reporter)?;
        let run = async {
            let feed = async {
                if let Some(pipe) = &mut stdin
                    && target.feed(pipe, batch).await.is_ok()
                {
                    stdin = None;
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = feed => {}
                () = child.exited() => {}
            }
        };
        let in_time = timeout(target.timeout, run).await.is_ok();
        let ending = child.end().await;
        if !in_time {
            return Err(format!("{program} did not finish in {}", target.shown_timeout()).into());
        }
        match ending.code() {
            Some(0) if stdin.is_none() && rustix::io::ioctl_fionread(&leftovers)? == 0 => {
                Ok(vec![])
            }
            Some(0) => Err(format!("{program} left some of its input unread and {ending}").into()),
            Some(BAD_DATA) => {
                let reason: Arc<str> = format!("{program} {ending}").into();
                Ok((0..batch.len()).map(|row| Rejection::new(row, reason.clone())).collect())
            }
            _ => Err(format!("{program} {ending}").into()),
        }
    }
}
