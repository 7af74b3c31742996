//! The bytes on disk. Nothing here knows of the running store.

pub mod layout;
pub mod record;
pub mod scanner;
pub mod segment;
pub mod slots;

/// The version of every format in a data directory.
pub const VERSION: u32 = 1;

/// Appends the checksum of `bytes[from..]`.
fn seal(bytes: &mut Vec<u8>, from: usize) {
    let checksum = crc32fast::hash(&bytes[from..]);
    bytes.extend(checksum.to_le_bytes());
}

/// The first `len` bytes less their closing checksum, if they are there and it matches.
fn unseal(bytes: &[u8], len: usize) -> Option<&[u8]> {
    let (content, checksum) = bytes.get(..len)?.split_last_chunk()?;
    (crc32fast::hash(content) == u32::from_le_bytes(*checksum)).then_some(content)
}
