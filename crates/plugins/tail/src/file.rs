//! Opening, measuring and reading files that others may change at any moment.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

/// A time of the file system's clock, in nanoseconds since 1970.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct FileTime(pub u64);

impl FileTime {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// How long after `earlier` this is, or zero.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// The distance from now, so that a time far in the future is not recent for ever.
    pub fn age(self) -> Duration {
        Duration::from_nanos(self.0.abs_diff(Self::now().0))
    }
}

impl From<SystemTime> for FileTime {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64))
    }
}

/// Tells a file from all others that exist, and from earlier ones where birth times are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inode {
    /// Not stored, since it can change with each mount.
    #[serde(skip)]
    pub device: u64,
    pub number: u64,
    pub born: FileTime,
}

/// Changes when a file is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub len: u64,
    pub modified: FileTime,
}

#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub inode: Inode,
    pub stamp: Stamp,
    /// When it was last written, renamed or given other attributes. No program can set this.
    pub changed: FileTime,
    pub is_deleted: bool,
}

impl Stat {
    /// Fails for anything but a regular file, or a link to one.
    pub fn at(path: &Path) -> io::Result<Self> {
        std::fs::metadata(path)?.try_into()
    }

    pub fn of(file: &File) -> io::Result<Self> {
        file.metadata()?.try_into()
    }
}

impl TryFrom<Metadata> for Stat {
    type Error = io::Error;

    fn try_from(found: Metadata) -> io::Result<Self> {
        if found.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        } else if !found.is_file() {
            return Err(io::Error::other("it is a FIFO, socket or device, not a regular file"));
        }
        let born = found.created().map(FileTime::from).unwrap_or_default();
        let changed = Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32);
        Ok(Self {
            inode: Inode { device: found.dev(), number: found.ino(), born },
            stamp: Stamp { len: found.len(), modified: found.modified()?.into() },
            changed: FileTime(changed.as_nanos() as u64),
            is_deleted: found.nlink() == 0,
        })
    }
}

/// Opens the file that was seen at `path`. If another has taken its place, it is not found.
pub fn open(path: &Path, inode: Inode) -> io::Result<(File, Stat)> {
    // Opening a FIFO that has just been put there would block.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let stat = Stat::of(&file)?;
    if stat.inode == inode { Ok((file, stat)) } else { Err(io::ErrorKind::NotFound.into()) }
}

/// Reads `len` bytes into a buffer of that size, or fewer at the end of the file.
pub fn read_at(file: &File, start: u64, len: usize) -> io::Result<Vec<u8>> {
    let mut buffer = Vec::new();
    append_at(file, start, len, &mut buffer)?;
    Ok(buffer)
}

/// Appends up to `len` bytes without zeroing their place first, and returns how many.
pub fn append_at(file: &File, start: u64, len: usize, buffer: &mut Vec<u8>) -> io::Result<usize> {
    let before = buffer.len();
    buffer.reserve_exact(len);
    while buffer.len() < before + len {
        let offset = start + (buffer.len() - before) as u64;
        let read = || rustix::io::pread(file, spare_capacity(buffer), offset);
        if rustix::io::retry_on_intr(read)? == 0 {
            break;
        }
    }
    buffer.truncate(before + len);
    Ok(buffer.len() - before)
}

/// The offset of the first byte from `offset` on that is not zero.
pub fn skip_zeros(file: &File, mut offset: u64) -> io::Result<Option<u64>> {
    loop {
        offset = match rustix::fs::seek(file, rustix::fs::SeekFrom::Data(offset)) {
            Err(rustix::io::Errno::NXIO) => return Ok(None),
            after_hole => after_hole?,
        };
        let block = read_at(file, offset, 16 << 10)?;
        match block.iter().position(|&byte| byte != 0) {
            Some(index) => return Ok(Some(offset + index as u64)),
            None if block.is_empty() => return Ok(None),
            None => offset += block.len() as u64,
        }
    }
}

pub fn trim_zeros(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}
