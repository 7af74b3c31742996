//! The files that a sink appends to. All here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, mem};

use bytes::Bytes;
use flowctl_disk::{Disk, File, Metadata, Open};
use flowctl_plugin::{Feed, Mark, Reporter, SinkContext};
use flowctl_rolling::{Chunks, take_bytes};

use super::Job;
use super::committer::{Committer, Recorded};
use super::tail::{self, Finder, Tail};
use crate::local::{self, Context, FileError, FileId, Turn, id_of};

/// How much goes into one system call.
const WRITE_BYTES: usize = 4 << 20;

/// How long an unused file stays in the commit record, which spares its next write a commit.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

/// A regular file that is in the commit record.
struct Tracked {
    id: FileId,
    /// The length after our last write. Any other means that someone else was here.
    len: u64,
    /// The committer keeps a file open until it is synced, so an idle sink holds no descriptor.
    open: Option<Weak<dyn File>>,
    has_durable_name: bool,
    used: Instant,
}

impl Tracked {
    fn new(id: FileId, len: u64) -> Self {
        Self { id, len, open: None, has_durable_name: false, used: Instant::now() }
    }
}

pub(super) struct Files {
    disk: Disk,
    reporter: Reporter,
    feed: Arc<dyn Feed>,
    committer: Arc<Committer>,
    tracked: BTreeMap<PathBuf, Tracked>,
    /// Pipes and devices. They stay open, since closing a pipe ends its reader.
    streams: BTreeMap<PathBuf, (FileId, Arc<dyn File>)>,
    open: Vec<Weak<dyn File>>,
    max_open: usize,
    /// The paths written in this round.
    written: BTreeSet<PathBuf>,
    /// In recovery: the files that hold bytes beyond the cursor.
    tails: BTreeMap<PathBuf, Tail>,
    /// In recovery: the files that are gone or were cut, so that nothing can be compared.
    lost: BTreeSet<PathBuf>,
    /// In recovery: for how many more bytes a file may hold our events already.
    doubtful: BTreeMap<PathBuf, u64>,
}

impl Files {
    pub fn new(
        context: SinkContext,
        feed: Arc<dyn Feed>,
        committer: Arc<Committer>,
        max_open: NonZeroU32,
    ) -> Self {
        let SinkContext { disk, reporter, .. } = context;
        let (tracked, streams, open, written, tails, lost, doubtful) = Default::default();
        let max_open = max_open.get() as usize;
        Self {
            disk,
            reporter,
            feed,
            committer,
            tracked,
            streams,
            open,
            max_open,
            written,
            tails,
            lost,
            doubtful,
        }
    }

    /// Returns the jobs that need a commit first: to record their file, or to close others.
    pub fn write(&mut self, jobs: Vec<Job>) -> Result<Vec<Job>, FileError> {
        let known = self.tracked.len();
        let mut put_off = Vec::new();
        for mut job in jobs {
            if !self.try_write(&mut job)? {
                put_off.push(job);
            }
        }
        if self.tracked.len() > known {
            self.forget_unused(&put_off);
        }
        Ok(put_off)
    }

    /// Says that every event up to `mark` is in its file.
    pub fn end_round(&mut self, mark: Mark) {
        self.lost.clear();
        self.committer.advance(mark, |progress| {
            for path in mem::take(&mut self.written) {
                let Some(file) = self.tracked.get_mut(&path) else { continue };
                if !mem::replace(&mut file.has_durable_name, true) {
                    progress.sync_name(&path);
                }
                progress.record(Recorded { path, inode: file.id.1, len: file.len });
            }
        });
    }

    fn try_write(&mut self, job: &mut Job) -> Result<bool, FileError> {
        let path = job.path.clone();
        if self.tails.contains_key(&path) {
            if !self.has_room_to_open() {
                return Ok(false);
            }
            if self.skip_what_is_there(job).during("recover", &path)? {
                return Ok(true);
            }
        }
        let Some(file) = self.open(&path).during("open", &path)? else { return Ok(false) };
        self.append(&path, &file, &mut job.chunks).during("write to", &path)
    }

    /// The file that is at `path` now, unless too many are open.
    fn open(&mut self, path: &Path) -> io::Result<Option<Arc<dyn File>>> {
        let tracked = self.tracked.get(path);
        let open = tracked.and_then(|file| Some((file.id, file.open.as_ref()?.upgrade()?)));
        if let Some((id, file)) = open.or_else(|| self.streams.get(path).cloned())
            && self.disk.metadata(path).is_ok_and(|found| id_of(&found) == id)
        {
            return Ok(Some(file));
        }
        self.streams.remove(path);
        if !self.has_room_to_open() {
            return Ok(None);
        }
        let file = local::open_in_folders(&self.disk, path, Open::Append)?;
        let found = file.metadata()?;
        if is_stream(path, &found) {
            self.streams.insert(path.to_owned(), (id_of(&found), file.clone()));
        } else {
            self.open.push(Arc::downgrade(&file));
        }
        Ok(Some(file))
    }

    fn has_room_to_open(&mut self) -> bool {
        self.open.retain(|file| file.strong_count() > 0);
        self.open.len() < self.max_open
    }

    /// Returns `false`, having taken no chunk, if the file must be recorded first.
    fn append(
        &mut self,
        path: &Path,
        file: &Arc<dyn File>,
        chunks: &mut Chunks,
    ) -> io::Result<bool> {
        let _turn = Turn::take(&**file, Some(&*self.feed))?;
        let found = file.metadata()?;
        if is_stream(path, &found) {
            return append_all(&**file, chunks, |_| {}).map(|_| true);
        }
        let id = id_of(&found);
        let is_same = |known: &Tracked| known.id == id && known.len <= found.len;
        let expected = self.tracked.get(path).filter(|known| is_same(known)).map(|known| known.len);
        let mut len = found.len;
        if expected != Some(len) {
            len += tail::end_torn_line(&self.disk, path, &**file, len)?;
        }
        if expected.is_none() {
            self.tracked.insert(path.to_owned(), Tracked::new(id, len));
            let recorded = Recorded { path: path.to_owned(), inode: found.inode, len };
            self.committer.progress.lock().record(recorded);
            return Ok(false);
        }
        let end = len + append_all(&**file, chunks, |chunk| self.count_repeats(path, chunk))?;
        self.note_write(path, file, end);
        Ok(true)
    }

    fn note_write(&mut self, path: &Path, file: &Arc<dyn File>, len: u64) {
        let Some(tracked) = self.tracked.get_mut(path) else { return };
        (tracked.len, tracked.used) = (len, Instant::now());
        tracked.open = Some(Arc::downgrade(file));
        self.committer.progress.lock().sync_file(tracked.id, path, file);
        self.written.insert(path.to_owned());
    }

    fn forget_unused(&mut self, put_off: &[Job]) {
        let waiting: BTreeSet<_> = put_off.iter().map(|job| &job.path).collect();
        let unused = self.tracked.extract_if(.., |path, file| {
            let is_needed = waiting.contains(path)
                || self.written.contains(path)
                || self.tails.contains_key(path);
            !is_needed && file.used.elapsed() > REMEMBERED_FOR
        });
        let mut progress = self.committer.progress.lock();
        unused.for_each(|(path, _)| progress.forget(&path));
    }
}

/// Recovery.
impl Files {
    /// Looks at what an interrupted run left in its files.
    pub fn resume(&mut self, files: Vec<Recorded>) -> Result<(), FileError> {
        let mut finder = Finder::new(&self.disk, &*self.feed);
        for file in files {
            match finder.find(&file).during("recover", &file.path)? {
                Some((tail, found)) if found.len > file.len => {
                    self.tracked.insert(file.path.clone(), Tracked::new(id_of(&found), file.len));
                    self.tails.insert(file.path, tail);
                }
                Some((_, found)) if found.len == file.len => {}
                _ => drop(self.lost.insert(file.path)),
            }
        }
        Ok(())
    }

    pub fn is_catching_up(&self) -> bool {
        !(self.tails.is_empty() && self.lost.is_empty())
    }

    /// Ends the lines that no event will complete, as after a crash with a memory channel.
    pub fn abandon_tails(&mut self) -> Result<(), FileError> {
        mem::take(&mut self.tails).into_values().try_for_each(|Tail { location }| {
            let end_line = || {
                let file = self.disk.open(&location, Open::Append)?;
                let _turn = Turn::take(&*file, Some(&*self.feed))?;
                tail::end_torn_line(&self.disk, &location, &*file, file.metadata()?.len).map(drop)
            };
            end_line().during("recover", &location)
        })
    }

    /// Passes over the part of a job that the file holds already, and completes it there. Returns
    /// `false`, leaving the rest in the job, if the file holds something else.
    fn skip_what_is_there(&mut self, job: &mut Job) -> io::Result<bool> {
        let path = &job.path;
        let (Some(tail), Some(tracked)) = (self.tails.remove(path), self.tracked.get(path)) else {
            return Ok(false);
        };
        let mut len = tracked.len;
        let file = self.disk.open(&tail.location, Open::Append)?;
        self.open.push(Arc::downgrade(&file));
        let _turn = Turn::take(&*file, Some(&*self.feed))?;
        let end = file.metadata()?.len;
        let is_ours = tail.skip(&self.disk, &mut len, end, &mut job.chunks)?;
        if !is_ours {
            self.reporter.warn(format_args!(
                "{} does not end as it was left, so some events may be in it twice",
                tail.location.display()
            ));
            self.doubtful.insert(path.clone(), end.saturating_sub(len));
        } else if len < end {
            self.tails.insert(path.clone(), tail);
        } else {
            len += append_all(&*file, &mut job.chunks, |_| {})?;
        }
        self.note_write(path, &file, len);
        Ok(is_ours)
    }

    fn count_repeats(&mut self, path: &Path, chunk: &[u8]) {
        let doubtful = match self.doubtful.get_mut(path) {
            _ if self.lost.contains(path) => chunk,
            Some(left) => {
                let len = chunk.len().min(*left as usize);
                *left -= len as u64;
                &chunk[..len]
            }
            None => return,
        };
        let lines = doubtful.split_inclusive(|&byte| byte == b'\n').count();
        self.reporter.count(Reporter::POSSIBLY_REPEATED, lines as u64);
    }
}

/// Standard output stays a stream even if the shell has pointed it at a file.
fn is_stream(path: &Path, found: &Metadata) -> bool {
    let aliases = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];
    !found.is_file || aliases.iter().any(|alias| path.starts_with(alias))
}

/// Returns how many bytes it appended.
fn append_all(
    file: &dyn File,
    chunks: &mut Chunks,
    mut inspect: impl FnMut(&[u8]),
) -> io::Result<u64> {
    let mut total = 0;
    loop {
        let (taken, has_more) = take_bytes(chunks, WRITE_BYTES);
        let parts: Vec<&[u8]> = taken.iter().map(Bytes::as_ref).collect();
        parts.iter().for_each(|part| inspect(part));
        file.append(&parts)?;
        total += parts.iter().map(|part| part.len() as u64).sum::<u64>();
        if !has_more {
            return Ok(total);
        }
    }
}
