use std::ffi::OsString;
use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::fs::FallocateFlags;
use rustix::io::retry_on_intr;

use crate::{File, FileSystem, Lock, Metadata, Open};

pub(crate) struct Os;

impl FileSystem for Os {
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>> {
        let mut options = OpenOptions::new();
        match how {
            Open::Read => options.read(true),
            Open::Write => options.read(true).write(true).create(true),
            Open::CreateNew => options.read(true).write(true).create_new(true),
            // Opening these by name fails for a socket, such as the journal's, or another user's pipe.
            Open::Append if path == "/dev/stdout" => return duplicate(io::stdout()),
            Open::Append if path == "/dev/stderr" => return duplicate(io::stderr()),
            Open::Append => options.append(true).create(true),
        };
        Ok(Arc::new(options.open(path)?))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        fs::metadata(path).map(describe)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn create_private_dir(&self, path: &Path) -> io::Result<()> {
        fs::DirBuilder::new().mode(0o700).create(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        match fs::File::open(path)?.sync_all() {
            // Some network and read-only file systems have no such operation.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            outcome => outcome,
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        let file = OpenOptions::new().append(true).create(true).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl File for fs::File {
    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut buffer = Vec::with_capacity(len);
        while buffer.len() < len {
            let at = offset + buffer.len() as u64;
            if retry_on_intr(|| rustix::io::pread(self, spare_capacity(&mut buffer), at))? == 0 {
                break;
            }
        }
        buffer.truncate(len);
        Ok(buffer)
    }

    fn write_at(&self, offset: u64, parts: &[&[u8]]) -> io::Result<()> {
        write_all(parts, |rest, done| rustix::io::pwritev(self, rest, offset + done))
    }

    fn append(&self, parts: &[&[u8]]) -> io::Result<()> {
        write_all(parts, |rest, _| rustix::io::writev(self, rest))
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        fs::File::set_len(self, len)
    }

    fn metadata(&self) -> io::Result<Metadata> {
        fs::File::metadata(self).map(describe)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn drop_cache(&self) -> io::Result<()> {
        Ok(rustix::fs::fadvise(self, 0, None, rustix::fs::Advice::DontNeed)?)
    }

    fn punch_hole(&self, offset: u64, len: u64) -> io::Result<()> {
        let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(rustix::fs::fallocate(self, mode, offset, len)?)
    }
}

fn duplicate(stream: impl AsFd) -> io::Result<Arc<dyn File>> {
    Ok(Arc::new(fs::File::from(stream.as_fd().try_clone_to_owned()?)))
}

/// Calls `write` with the unwritten parts and the bytes done so far, until none is left.
fn write_all(
    parts: &[&[u8]],
    write: impl Fn(&[IoSlice], u64) -> rustix::io::Result<usize>,
) -> io::Result<()> {
    let mut slices: Vec<_> =
        parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
    let (mut rest, mut done) = (slices.as_mut_slice(), 0);
    while !rest.is_empty() {
        let written = retry_on_intr(|| write(rest, done))?;
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        IoSlice::advance_slices(&mut rest, written);
        done += written as u64;
    }
    Ok(())
}

fn describe(found: fs::Metadata) -> Metadata {
    Metadata {
        len: found.len(),
        device: found.dev(),
        inode: found.ino(),
        is_dir: found.is_dir(),
        is_file: found.is_file(),
    }
}
