//! One file in progress.

use std::ffi::OsString;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};

use bytes::Bytes;
use flowctl_disk::Disk;
use flowctl_event::{Batch, now_millis};
use flowctl_plugin::{Reporter, Result};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::settings::Plan;
use crate::{FileStore, FileWriter, Roll, state};

/// What a hidden name holds beyond the prefix and the suffix.
pub(crate) const NAME_OVERHEAD: usize = "..1700000000000-01234567.0123456789abcdef.tmp".len();

/// How much is compressed and appended at a time.
const MEMBER_BYTES: usize = 1 << 20;

/// What the commit record says of a file.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Recorded {
    #[serde(with = "state::path")]
    pub hidden: PathBuf,
    #[serde(with = "state::path")]
    pub public: PathBuf,
    /// The length that holds exactly the file's events up to the cursor.
    pub len: u64,
}

impl Recorded {
    pub async fn publish(&self, store: &dyn FileStore, reporter: &Reporter) -> Result<()> {
        if !store.publish(&self.hidden, &self.public).await? {
            reporter.warn(format_args!(
                "{} is gone, with {} confirmed bytes; if it comes back, cut it to that length and \
                 rename it to {}",
                self.hidden.display(),
                self.len,
                self.public.display()
            ));
        }
        Ok(())
    }
}

pub(crate) struct Draft {
    pub recorded: Recorded,
    /// Events that belong in the file and are not written yet.
    waiting: Vec<Batch>,
    writer: Option<Box<dyn FileWriter>>,
    len: u64,
    synced_len: u64,
    events: u64,
    body_bytes: u64,
    began: Instant,
    pub last_event: Instant,
}

impl Draft {
    /// Names sort by age within a bucket. Their random part keeps them apart from those of other
    /// runners, and from our own after the clock was set back.
    pub fn new(bucket: &Path, suffix: &str, data_dir_id: u128) -> Self {
        static LATEST: AtomicI64 = AtomicI64::new(0);
        LATEST.fetch_max(now_millis(), Ordering::Relaxed);
        let number = LATEST.fetch_add(1, Ordering::Relaxed);
        let mut name = bucket.file_name().unwrap_or_default().to_owned();
        name.push(format!(".{number}-{:08x}{suffix}", uuid::Uuid::new_v4().as_fields().0));
        let mut hidden = OsString::from(".");
        hidden.push(&name);
        hidden.push(format!(".{:016x}.tmp", data_dir_id as u64));

        let [hidden, public] = [hidden, name].map(|name| bucket.with_file_name(name));
        let now = Instant::now();
        Self {
            recorded: Recorded { hidden, public, len: 0 },
            waiting: Vec::new(),
            writer: None,
            len: 0,
            synced_len: 0,
            events: 0,
            body_bytes: 0,
            began: now,
            last_event: now,
        }
    }

    /// Takes events of `batch` from `row` on, until the file is full. Returns the next row.
    pub fn fill(&mut self, batch: &Batch, row: usize, roll: &Roll) -> usize {
        let mut end = row;
        while end < batch.len() && !self.is_full(roll) {
            self.events += 1;
            self.body_bytes += batch.spans()[end].len() as u64 + 1;
            end += 1;
        }
        self.last_event = Instant::now();
        self.waiting.push(if end - row == batch.len() {
            batch.clone()
        } else {
            batch.select(&Vec::from_iter(row as u32..end as u32))
        });
        end
    }

    #[inline]
    pub fn is_full(&self, roll: &Roll) -> bool {
        self.body_bytes >= roll.size.0 || roll.count.is_some_and(|count| self.events >= count.get())
    }

    /// When the file is finished, unless it fills up first.
    pub fn deadline(&self, roll: &Roll) -> Instant {
        let aged = self.began + roll.interval.0;
        roll.idle.map_or(aged, |idle| aged.min(self.last_event + idle.0))
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn is_open(&self) -> bool {
        self.writer.is_some()
    }

    /// Writes the waiting events. The file must be in the commit record.
    pub async fn write(&mut self, plan: &Plan, store: &dyn FileStore, disk: &Disk) -> Result<()> {
        let Plan { format, compression, .. } = *plan;
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None if self.len == 0 => store.create(&self.recorded.hidden).await?,
            None => store.reopen(&self.recorded.hidden, self.len).await?,
        };
        let writer = self.writer.insert(writer);
        let batches = mem::take(&mut self.waiting).into_iter();
        let mut chunks: Option<Chunks> =
            Some(Box::new(batches.flat_map(move |b| format.encode(b))));
        while let Some(mut rest) = chunks.take() {
            let member;
            (member, chunks) = disk
                .run(move |_| {
                    let (parts, has_more) = take_bytes(&mut rest, MEMBER_BYTES);
                    let member =
                        if parts.is_empty() { Ok(parts) } else { compression.member(parts) };
                    (member, has_more.then_some(rest))
                })
                .await;
            let member = member?;
            self.len += member.iter().map(|part| part.len() as u64).sum::<u64>();
            writer.append(member).await?;
        }
        Ok(())
    }

    pub async fn sync(&mut self) -> Result<()> {
        if let Some(writer) = self.writer.as_mut().filter(|_| self.synced_len < self.len) {
            writer.sync().await?;
            self.synced_len = self.len;
        }
        Ok(())
    }

    pub async fn close(&mut self) -> Result<()> {
        self.sync().await?;
        match self.writer.take() {
            Some(writer) => writer.close().await,
            None => Ok(()),
        }
    }

    /// Notes that the cursor is about to pass all that is synced.
    pub fn confirm(&mut self) {
        self.recorded.len = self.synced_len;
    }
}

/// Encoded events on their way to one file. Each chunk ends with an event.
pub type Chunks = Box<dyn Iterator<Item = Bytes> + Send>;

/// Takes chunks until they hold `bytes`. Also says whether there may be more.
pub fn take_bytes(chunks: &mut Chunks, bytes: usize) -> (Vec<Bytes>, bool) {
    let (mut taken, mut total) = (Vec::new(), 0);
    while total < bytes
        && let Some(chunk) = chunks.next()
    {
        total += chunk.len();
        taken.push(chunk);
    }
    (taken, total >= bytes)
}
