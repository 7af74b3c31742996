//! Finds and reads pipeline files.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{fs, path};

use crate::document::Syntax;
use crate::{Diagnostic, PipelineFile, Place, names};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The pipeline files under some paths, as they are now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// By pipeline name. An error is a file that is there but cannot be used: unreadable, too
    /// large, a dangling link, or one of two with a stem.
    pub files: BTreeMap<String, Result<PipelineFile, Diagnostic>>,
    /// Paths that could not be listed, so that nothing is known of the pipelines under them.
    pub unreadable: Vec<(PathBuf, Diagnostic)>,
}

impl Listing {
    pub fn read(paths: &[PathBuf]) -> Self {
        let mut unreadable = Vec::new();
        let mut by_name = BTreeMap::<String, Vec<PathBuf>>::new();
        for given in paths {
            let path = path::absolute(given).unwrap_or_else(|_| given.clone());
            match pipeline_paths(&path) {
                Ok(found) => found.into_iter().for_each(|file| {
                    let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
                    by_name.entry(name).or_default().push(file);
                }),
                Err(error) => {
                    let diagnostic = cannot_read(&path, &error);
                    unreadable.push((path, diagnostic));
                }
            }
        }
        let files = by_name.into_iter().map(|(name, mut paths)| {
            paths.sort();
            paths.dedup();
            let file = load(&name, &paths);
            (name, file)
        });
        Self { files: files.collect(), unreadable }
    }
}

/// Whether a file of this name in a folder is a pipeline. Backup and swap files either are hidden
/// or have another ending.
pub fn is_pipeline_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    !name.starts_with(['.', '#', '~']) && Syntax::of(path).is_some()
}

fn pipeline_paths(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !fs::metadata(path)?.is_dir() {
        return match Syntax::of(path) {
            Some(_) => Ok(vec![path.to_owned()]),
            None => Err(io::Error::other("a pipeline file's name ends in .yaml, .yml or .toml")),
        };
    }
    let mut found = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        if !is_folder && is_pipeline_file(&entry.path()) {
            found.push(entry.path());
        }
    }
    Ok(found)
}

fn load(name: &str, paths: &[PathBuf]) -> Result<PipelineFile, Diagnostic> {
    let path = &paths[0];
    if let Some(other) = paths.get(1) {
        return Err(Diagnostic::in_file(path, format!("two files define the pipeline `{name}`"))
            .related(Place::file(other))
            .help("a pipeline is named after its file, so rename or remove one of them"));
    }
    if !names::is_valid(name) {
        let message = format!("`{name}` cannot be the name of a pipeline");
        let help = format!("rename the file: {}", names::NAME_RULE);
        return Err(Diagnostic::in_file(path, message).help(help));
    }
    let text = read_text(path)?;
    Ok(PipelineFile { name: name.to_owned(), path: path.clone(), text, includes: BTreeMap::new() })
}

fn cannot_read(path: &Path, error: &io::Error) -> Diagnostic {
    Diagnostic::in_file(path, format!("cannot read {}: {error}", Place::file(path)))
}

/// Reads a file that a person or a tool wrote, unless it could block or fill the memory.
pub fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::with_capacity(metadata.len().min(MAX_FILE_BYTES) as usize + 1);
    fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(bytes)
}

/// Reads UTF-8, or what a byte order mark announces, and ends every line with LF.
pub fn read_text(path: &Path) -> Result<String, Diagnostic> {
    let bytes = read_small(path).map_err(|error| cannot_read(path, &error))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        let intact = text.split([char::REPLACEMENT_CHARACTER, '\0']).next().unwrap_or_default();
        let place = Place::line(path, intact.matches('\n').count() + 1);
        return Err(Diagnostic::new(place, "this line is not UTF-8 text")
            .help("save the file with the encoding UTF-8"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
