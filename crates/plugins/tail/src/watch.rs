//! Tells sources that something changed in their folders.
//!
//! The whole process shares one inotify instance and one thread. Events are only hints: a source
//! looks at the files themselves, and polls in case no event comes.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use flowctl_plugin::Reporter;
use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use tokio::sync::Notify;
use tokio::time::timeout_at;

use crate::file::FileTime;

/// Beyond this many paths, looking at everything is cheaper than keeping the list.
const MOST_HINTS: usize = 16_384;
/// The pause after a burst of events, in which the kernel merges those that follow.
const PAUSE: Duration = Duration::from_millis(1);
/// A folder changed this recently may change again and keep its time, on a coarse clock.
const CLOCK_TICK: Duration = Duration::from_secs(2);
/// File systems that other machines write to, unseen: NFS, SMB, CIFS, SMB2, FUSE, 9P, Ceph, Lustre.
const REMOTE: [u32; 8] =
    [0x6969, 0x517B, 0xFF53_4D42, 0xFE53_4D42, 0x6573_5546, 0x0102_1997, 0x00C3_6400, 0x0BD0_0BD0];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Written,
    /// Created, renamed, deleted or given other attributes.
    Entry,
}

/// What the last event says about a program that has the file open for writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    /// The file was created, or only linked.
    Creating,
    Writing,
    Gone,
}

#[derive(Clone, Copy, Debug)]
pub struct Hint {
    pub change: Change,
    pub writer: Option<Writer>,
}

impl From<ReadFlags> for Hint {
    fn from(flags: ReadFlags) -> Self {
        let (change, writer) = match flags {
            ReadFlags::MODIFY => (Change::Written, Some(Writer::Writing)),
            ReadFlags::CLOSE_WRITE => (Change::Written, Some(Writer::Gone)),
            ReadFlags::CREATE => (Change::Entry, Some(Writer::Creating)),
            _ if flags.contains(ReadFlags::ATTRIB) => (Change::Entry, None),
            _ => (Change::Entry, Some(Writer::Gone)),
        };
        Self { change, writer }
    }
}

#[derive(Debug, Default)]
pub struct Hints {
    pub paths: HashMap<PathBuf, Hint>,
    /// Anything may have changed.
    pub incomplete: bool,
}

#[derive(Default)]
pub struct Inbox {
    hints: Mutex<Hints>,
    arrived: Notify,
}

impl Inbox {
    /// Waits until there may be something to take, or until `deadline`. Cancel-safe.
    pub async fn wait(&self, deadline: Option<Instant>) {
        match deadline {
            Some(deadline) if deadline <= Instant::now() => {}
            Some(deadline) => drop(timeout_at(deadline.into(), self.arrived.notified()).await),
            None => self.arrived.notified().await,
        }
    }

    pub fn take(&self) -> Hints {
        std::mem::take(&mut self.hints.lock())
    }

    fn put(&self, hint: Option<(PathBuf, Hint)>) {
        let mut hints = self.hints.lock();
        match hint.filter(|_| hints.paths.len() < MOST_HINTS) {
            Some((path, Hint { change, writer })) => {
                let known = hints.paths.entry(path).or_insert(Hint { change, writer });
                *known = Hint { change: change.max(known.change), writer: writer.or(known.writer) };
            }
            None => hints.incomplete = true,
        }
        self.arrived.notify_one();
    }
}

/// A source that watches a folder, and its name for that folder.
type Subscriber = (Arc<Inbox>, PathBuf);

struct Hub {
    inotify: OwnedFd,
    subscribers: Mutex<HashMap<i32, Vec<Subscriber>>>,
}

static HUB: LazyLock<Result<Arc<Hub>, Errno>> = LazyLock::new(|| {
    let inotify = inotify::init(CreateFlags::CLOEXEC)?;
    let hub = Arc::new(Hub { inotify, subscribers: Mutex::default() });
    let (thread, shared) = (std::thread::Builder::new().name("file-events".into()), hub.clone());
    thread.spawn(move || shared.dispatch()).map_err(|_| Errno::AGAIN)?;
    Ok(hub)
});

impl Hub {
    fn dispatch(&self) {
        let mut buffer = vec![MaybeUninit::uninit(); 256 << 10];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        loop {
            if let Ok(event) = events.next() {
                self.deliver(&event);
            }
            if events.is_buffer_empty() {
                std::thread::sleep(PAUSE);
            }
        }
    }

    fn deliver(&self, event: &inotify::Event) {
        let subscribers = self.subscribers.lock();
        if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
            subscribers.values().flatten().for_each(|(inbox, _)| inbox.put(None));
        }

        let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
        for (inbox, folder) in subscribers.get(&event.wd()).into_iter().flatten() {
            inbox.put(name.map(|name| (folder.join(name), event.events().into())));
        }
    }
}

/// The folders that one source watches.
pub struct Watch {
    pub inbox: Arc<Inbox>,
    /// `None` if no events are wanted.
    reporter: Option<Reporter>,
    subscriptions: HashSet<(i32, PathBuf)>,
    /// Subscriptions that the walk under way has not asked for yet.
    stale: HashSet<(i32, PathBuf)>,
    /// Each folder's modification time when it was listed, if that can be relied on.
    listed: Vec<(PathBuf, Option<FileTime>)>,
    misses_events: bool,
    has_warned: bool,
}

impl Watch {
    pub fn new(reporter: &Reporter) -> Self {
        let mut watch = Self::off();
        watch.reporter = Some(reporter.clone());
        watch
    }

    pub fn off() -> Self {
        Self {
            inbox: Arc::default(),
            reporter: None,
            subscriptions: HashSet::new(),
            stale: HashSet::new(),
            listed: Vec::new(),
            misses_events: false,
            has_warned: false,
        }
    }

    /// From now on, watches just the folders that `walk` adds.
    pub fn renew<T>(&mut self, walk: impl FnOnce(&mut Self) -> T) -> T {
        self.stale = std::mem::take(&mut self.subscriptions);
        self.listed.clear();
        self.misses_events = false;
        let found = walk(self);
        for (id, folder) in self.stale.drain() {
            let Ok(hub) = &*HUB else { break };
            let mut subscribers = hub.subscribers.lock();
            let list = subscribers.entry(id).or_default();
            list.retain(|(inbox, name)| !(Arc::ptr_eq(inbox, &self.inbox) && *name == folder));
            if list.is_empty() {
                subscribers.remove(&id);
                // This fails if the folder is gone, and the watch with it.
                let _ = inotify::remove_watch(&hub.inotify, id);
            }
        }
        found
    }

    /// Watches a folder or, while it is missing, the nearest one above it.
    pub fn add(&mut self, folder: &Path) {
        let Some(reporter) = self.reporter.clone() else { return };
        let Some(nearest) = folder.ancestors().find(|path| path.is_dir()) else { return };
        let subscribed = self.subscribe(nearest);
        let kind = rustix::fs::statfs(nearest).map(|found| found.f_type as u32);
        self.misses_events |= subscribed.is_err() || kind.is_ok_and(|kind| REMOTE.contains(&kind));
        let settled = modified(nearest).filter(|time| time.age() > CLOCK_TICK);
        self.listed.push((nearest.to_owned(), settled));
        let limit = match subscribed {
            Err(Errno::NOSPC) => "max_user_watches",
            Err(Errno::MFILE) => "max_user_instances",
            _ => return,
        };
        if !std::mem::replace(&mut self.has_warned, true) {
            reporter.warn(format_args!(
                "cannot watch {}, so it is polled; raise the sysctl fs.inotify.{limit}",
                nearest.display()
            ));
        }
    }

    fn subscribe(&mut self, folder: &Path) -> Result<(), Errno> {
        let hub = HUB.as_ref().map_err(|&error| error)?;
        let entries = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
        let flags = entries | writes | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
        // Held across the call, so that no other source removes this watch in between.
        let mut subscribers = hub.subscribers.lock();
        let key = (inotify::add_watch(&hub.inotify, folder, flags)?, folder.to_owned());
        if !self.stale.remove(&key) && !self.subscriptions.contains(&key) {
            subscribers.entry(key.0).or_default().push((self.inbox.clone(), key.1.clone()));
        }
        self.subscriptions.insert(key);
        Ok(())
    }

    /// Whether a file may have come, gone or been renamed since the folders were listed.
    pub fn folders_changed(&self) -> bool {
        self.listed.iter().any(|(folder, time)| time.is_none() || modified(folder) != *time)
    }

    /// When to poll again, after a poll that took `cost`.
    pub fn poll_interval(&self, cost: Duration) -> Duration {
        if self.misses_events {
            Duration::from_millis(250).max(cost * 20)
        } else {
            Duration::from_secs(5).max(cost * 150)
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.renew(|_| ());
    }
}

fn modified(folder: &Path) -> Option<FileTime> {
    folder.metadata().and_then(|found| found.modified()).ok().map(FileTime::from)
}
