//! The encoding of what a file sink keeps in its channel's commit record.

use bytes::Bytes;
use flowctl_plugin::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

const VERSION: u8 = 1;

/// One byte of version, then the state in postcard's encoding.
pub fn encode(state: &impl Serialize) -> Result<Bytes> {
    Ok(postcard::to_extend(state, vec![VERSION])?.into())
}

pub fn decode<T: DeserializeOwned>(state: &[u8]) -> Result<T> {
    let unreadable = |cause| format!("cannot read the record of unfinished files: {cause}").into();
    match state {
        [VERSION, rest @ ..] => postcard::from_bytes(rest).map_err(|e| unreadable(e.to_string())),
        [other, ..] => Err(unreadable(format!(
            "it has format version {other}, and this release reads version {VERSION}"
        ))),
        [] => Err(unreadable("it is empty".into())),
    }
}

/// For `#[serde(with)]`: a path as bytes, since it need not be UTF-8.
pub mod path {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_bytes(path.as_os_str().as_bytes())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<PathBuf, D::Error> {
        Ok(OsString::from_vec(Vec::deserialize(input)?).into())
    }
}
