//! Compression in members: pieces that are complete in themselves and may follow one another.

use std::io::{self, Write};

use bytes::Bytes;
use flate2::write::GzEncoder;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a file is compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    /// Not at all.
    #[default]
    None,
    /// For `zcat`, and nearly every other reader.
    Gzip,
    /// For `zstdcat`. Several times faster than gzip.
    Zstd,
}

impl Compression {
    /// What readers expect at the end of a file's name.
    pub fn extension(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
        }
    }

    /// Makes one member of `parts`. A file that is cut after any member is valid.
    pub fn member(self, parts: Vec<Bytes>) -> io::Result<Vec<Bytes>> {
        let member = match self {
            Self::None => return Ok(parts),
            Self::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
                parts.iter().try_for_each(|part| encoder.write_all(part))?;
                encoder.finish()?
            }
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL)?;
                // Knowing the size, it allocates no more than a small member needs.
                encoder
                    .set_pledged_src_size(Some(parts.iter().map(|part| part.len() as u64).sum()))?;
                encoder.include_checksum(true)?;
                parts.iter().try_for_each(|part| encoder.write_all(part))?;
                encoder.finish()?
            }
        };
        Ok(vec![member.into()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_in_a_row_read_as_one_file() {
        let file = |compression: Compression| {
            let members = [vec!["a\n".into(), "b\n".into()], vec!["c\n".into()]];
            members.map(|parts| compression.member(parts).unwrap().concat()).concat()
        };
        let gzip = file(Compression::Gzip);
        let unzipped = io::read_to_string(flate2::read::MultiGzDecoder::new(&gzip[..])).unwrap();
        assert_eq!(unzipped, "a\nb\nc\n");
        assert_eq!(zstd::decode_all(&file(Compression::Zstd)[..]).unwrap(), b"a\nb\nc\n");
        assert_eq!(file(Compression::None), b"a\nb\nc\n");
    }
}
