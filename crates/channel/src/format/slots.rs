//! A small value that is replaced often: two copies in one file of fixed size.
//!
//! A save overwrites one copy and syncs it, then overwrites the other without a sync. The next save
//! starts with that other copy, so one is always durable and a crash leaves the old value or the
//! new. This takes one sync and no new space, and damage to either copy loses nothing.

use std::io;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use flowctl_disk::{Disk, File, Open, parent_of};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{VERSION, seal, unseal};
use crate::error::IoResult;
use crate::{Error, Result};

const MAGIC: [u8; 8] = *b"flowctlV";
const HEADER_LEN: usize = 37;
const PAGE: u64 = 4096;

pub enum Loaded<T> {
    Value(T),
    Missing,
    Damaged,
}

pub struct SlotFile {
    path: PathBuf,
    /// The size of each slot, or zero if the file must be made anew.
    capacity: u64,
    generation: u64,
    /// The slot whose copy is known to be durable.
    durable: u8,
    /// The buffer of the last value that was encoded, if it was given back.
    spare: Vec<u8>,
}

/// One slot's content.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Header {
    generation: u64,
    /// The slot that this generation was synced in.
    durable: u8,
    len: u64,
    checksum: u32,
}

impl SlotFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, capacity: 0, generation: 0, durable: 0, spare: Vec::new() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads the value, and makes sure that no later power loss brings back an older one.
    pub fn load<T: DeserializeOwned>(&mut self, disk: &Disk) -> Result<Loaded<T>> {
        let opened = disk.open(&self.path, Open::Read).if_found().doing("open", &self.path)?;
        let Some(file) = opened else { return Ok(Loaded::Missing) };
        let capacity = file.metadata().doing("read", &self.path)?.len / 2;
        let mut headers = self.read_headers(&*file, capacity)?;
        // The second copy is written only once the first, and the file's name, are durable.
        let agreed = headers[0].filter(|_| headers[0] == headers[1]);
        if agreed.is_none() {
            let settle = || file.sync().and_then(|()| file.drop_cache());
            settle()
                .and_then(|()| disk.sync_dir(parent_of(&self.path)))
                .doing("sync", &self.path)?;
            headers = self.read_headers(&*file, capacity)?;
        }
        let generation = |slot: u8| headers[usize::from(slot)].map(|header| header.generation);
        let best = agreed.map_or(u8::from(generation(1) > generation(0)), |header| header.durable);
        self.generation = generation(best).unwrap_or(0);
        for slot in [best, 1 - best] {
            let Some(header) = headers[usize::from(slot)] else { continue };
            let offset = u64::from(slot) * capacity + HEADER_LEN as u64;
            let bytes = file.read_at(offset, header.len as usize).doing("read", &self.path)?;
            if crc32fast::hash(&bytes) == header.checksum
                && let Ok(value) = postcard::from_bytes(&bytes)
            {
                self.capacity = if capacity.is_multiple_of(PAGE) { capacity } else { 0 };
                self.durable = slot;
                return Ok(Loaded::Value(value));
            }
        }
        Ok(Loaded::Damaged)
    }

    fn read_headers(&self, file: &dyn File, capacity: u64) -> Result<[Option<Header>; 2]> {
        let read = |offset| file.read_at(offset, HEADER_LEN).doing("read", &self.path);
        let slots = [read(0)?, read(capacity)?];
        let headers = slots.each_ref().map(|bytes| Header::decode(bytes));
        // A later version may lay its header out otherwise, so its checksum cannot be asked for.
        let mut versions =
            slots.iter().filter_map(|bytes| bytes.strip_prefix(&MAGIC)?.try_get_u32_le().ok());
        match versions.find(|&version| version > VERSION) {
            Some(version) if headers == [None, None] => {
                Err(Error::NewerFormat { path: self.path.clone(), version })
            }
            _ => Ok(headers),
        }
    }

    pub fn encode(&mut self, value: &impl Serialize) -> Result<Vec<u8>> {
        let buffer = std::mem::take(&mut self.spare);
        postcard::to_extend(value, buffer).map_err(io::Error::other).doing("write", &self.path)
    }

    /// Keeps an encoded value's buffer for the next. Saves run on any thread, and the allocator
    /// would hold on to a large freed buffer for each.
    pub fn recycle(&mut self, mut buffer: Vec<u8>) {
        buffer.clear();
        self.spare = buffer;
    }

    /// After an error the file holds the old value or this one, and a crash may show either.
    pub fn save(&mut self, disk: &Disk, value: &[u8]) -> Result<()> {
        let needed = (HEADER_LEN + value.len()) as u64;
        self.generation += 1;
        // Growing early leaves slack for when the disk is full.
        if needed > self.capacity / 4 * 3 {
            let grown = self.replace(disk, value, (needed * 2).next_multiple_of(PAGE));
            if grown.is_ok() || needed > self.capacity {
                return grown.doing("write", &self.path);
            }
        }
        self.overwrite(disk, value).doing("write", &self.path)
    }

    fn overwrite(&mut self, disk: &Disk, value: &[u8]) -> io::Result<()> {
        let file = disk.open(&self.path, Open::Write).inspect_err(|_| self.capacity = 0)?;
        let slot = 1 - self.durable;
        let header = self.header(slot, value);
        file.write_at(u64::from(slot) * self.capacity, &[&header, value])?;
        file.sync()?;
        self.mirror(&*file, slot, &[&header, value]);
        Ok(())
    }

    fn replace(&mut self, disk: &Disk, value: &[u8], capacity: u64) -> io::Result<()> {
        if self.capacity == 0 {
            make_folder(disk, parent_of(&self.path))?;
        }
        let draft = self.path.with_added_extension("new");
        let header = self.header(0, value);
        let padding = vec![0; 2 * capacity as usize - HEADER_LEN - value.len()];
        let file = disk.open(&draft, Open::Write)?;
        let written = file.set_len(0).and_then(|()| file.write_at(0, &[&header, value, &padding]));
        written.and_then(|()| file.sync()).inspect_err(|_| drop(disk.remove_file(&draft)))?;
        self.capacity = 0;
        disk.rename(&draft, &self.path)?;
        disk.sync_dir(parent_of(&self.path))?;
        self.capacity = capacity;
        self.mirror(&*file, 0, &[&header, value]);
        Ok(())
    }

    fn mirror(&mut self, file: &dyn File, durable: u8, copy: &[&[u8]]) {
        self.durable = durable;
        // The value is saved already; this copy only guards against damage.
        let _ = file.write_at(u64::from(1 - durable) * self.capacity, copy);
    }

    fn header(&self, durable: u8, value: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(HEADER_LEN);
        out.put_slice(&MAGIC);
        out.put_u32_le(VERSION);
        out.put_u64_le(self.generation);
        out.put_u8(durable);
        out.put_u64_le(value.len() as u64);
        out.put_u32_le(crc32fast::hash(value));
        seal(&mut out, 0);
        out
    }

    pub fn remove(&mut self, disk: &Disk) -> Result<()> {
        self.capacity = 0;
        for path in [&self.path.with_added_extension("new"), &self.path] {
            disk.remove_file(path).if_found().doing("remove", path)?;
        }
        Ok(())
    }
}

impl Header {
    fn decode(bytes: &[u8]) -> Option<Self> {
        let fields = unseal(bytes, HEADER_LEN)?.strip_prefix(&MAGIC)?;
        let mut fields = fields.strip_prefix(&VERSION.to_le_bytes())?;
        Some(Self {
            generation: fields.get_u64_le(),
            durable: fields.get_u8() & 1,
            len: fields.get_u64_le(),
            checksum: fields.get_u32_le(),
        })
    }
}

/// Makes a private folder, and syncs its name even if it was there: whoever made it may have died
/// before doing so.
pub fn make_folder(disk: &Disk, folder: &Path) -> io::Result<()> {
    let parent = parent_of(folder);
    disk.create_dirs(parent)?;
    match disk.create_private_dir(folder) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => disk.sync_dir(parent),
    }
}
