//! The names that rotation gives to files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A number before the extension needs this many digits: `app-20260131.log` is a rotated file,
/// while `worker-2.log` is a log of its own.
const DATE_DIGITS: usize = 8;

/// The path that an archive had before it was compressed.
pub fn uncompressed(path: &Path) -> Option<PathBuf> {
    let extension = path.extension()?;
    (extension == "gz" || extension == "zst").then(|| path.with_extension(""))
}

/// The path that a file had before it was rotated, if its name looks rotated.
pub fn original(path: &Path) -> Option<PathBuf> {
    let plain = uncompressed(path);
    // Where the writer is quicker to create the new file, logrotate sets that aside under this name.
    let set_aside =
        path.extension().is_some_and(|it| it == "backup").then(|| path.with_extension(""));
    let numbered = plain.as_deref().or(set_aside.as_deref()).unwrap_or(path);
    let name = match without_number(numbered.file_name()?, 1) {
        Some(name) => name.to_owned(),
        None => {
            let undated = numbered.file_stem().and_then(|stem| without_number(stem, DATE_DIGITS));
            let (Some(stem), Some(extension)) = (undated, numbered.extension()) else {
                return plain;
            };
            [stem, extension].join(OsStr::new("."))
        }
    };
    Some(path.with_file_name(name))
}

/// The path that a file and all its rotated forms have in common.
pub fn family(path: &Path) -> PathBuf {
    original(path).unwrap_or_else(|| path.to_owned())
}

/// `name` without a trailing number or date, which a `.`, `-` or `_` sets off.
fn without_number(name: &OsStr, least_digits: usize) -> Option<&OsStr> {
    let name = name.as_bytes();
    let is_numeric = |byte: &&u8| byte.is_ascii_digit() || b".-_:T".contains(byte);
    let run = name.len() - name.iter().rev().take_while(is_numeric).count();
    let start = (run.max(1)..name.len().saturating_sub(1))
        .find(|&index| b".-_".contains(&name[index]) && name[index + 1].is_ascii_digit())?;
    let digits = name[start..].iter().filter(|byte| byte.is_ascii_digit()).count();
    (digits >= least_digits).then(|| OsStr::from_bytes(&name[..start]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotated_names_lead_back_to_the_original() {
        for rotated in [
            "app.log.1",
            "app.log.12.gz",
            "app.log.zst",
            "app.log-20260131",
            "app.log-2026013110.backup",
            "app.log.2026-01-31T10:00:00.gz",
            "app-2026-01-31.log",
            "app.2026-01-31.3.log.gz",
        ] {
            assert_eq!(original(Path::new(rotated)), Some("app.log".into()), "{rotated}");
        }
        assert_eq!(original(Path::new("/pod/0.log.20260131-101500")), Some("/pod/0.log".into()));
        for live in ["app.log", "worker-2.log", "log4", "20260131.log", ".1", "app.log.backup"] {
            assert_eq!(original(Path::new(live)), None, "{live}");
        }
    }
}
