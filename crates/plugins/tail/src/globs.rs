//! Which files a source reads, and the walk that finds them.

use std::collections::HashSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use flowctl_plugin::SettingError;
use globset::{Glob, GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use crate::watch::Watch;

/// Absolute glob patterns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patterns {
    include: Vec<String>,
    exclude: Vec<String>,
}

impl Patterns {
    /// Relative patterns start at `base`. An excluding one without a `/` is for names anywhere.
    pub fn new(base: &Path, include: &[String], exclude: &[String]) -> Self {
        let excluding = |pattern: &String| match pattern.trim_end_matches('/') {
            name if !name.contains('/') => format!("**/{name}"),
            anywhere if anywhere.starts_with("**/") => anywhere.to_owned(),
            path => anchor(base, path),
        };
        Self {
            include: include.iter().map(|pattern| anchor(base, pattern)).collect(),
            exclude: exclude.iter().map(excluding).collect(),
        }
    }
}

/// Puts `base` before a relative pattern, as literal text.
fn anchor(base: &Path, pattern: &str) -> String {
    let (literal, rest) = split_at_wildcard(pattern);
    let literal = globset::escape(&without_dots(&base.join(literal)).to_string_lossy());
    let parts = Path::new(&literal).iter().chain(&rest);
    parts.collect::<PathBuf>().to_string_lossy().into_owned()
}

/// The leading components that have no wildcard, and the others.
fn split_at_wildcard(pattern: &str) -> (PathBuf, PathBuf) {
    let parts = || Path::new(pattern).iter();
    let is_literal = |part: &[u8]| !part.iter().any(|byte| b"*?[{\\".contains(byte));
    let literal = parts().take_while(|part| is_literal(part.as_bytes())).count();
    (parts().take(literal).collect(), parts().skip(literal).collect())
}

/// The same place without `..`, so that a file has one name however the setting spells it.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part != Component::ParentDir {
            plain.push(part);
            continue;
        }
        if plain.is_symlink() {
            plain = plain.canonicalize().unwrap_or(plain);
        }
        plain.pop();
    }
    plain
}

/// As in a shell, a name that starts with a dot matches only a pattern that spells the dot.
#[derive(Debug)]
struct Matcher {
    visible: GlobSet,
    hidden: GlobSet,
}

impl Matcher {
    fn new(globs: Vec<Glob>) -> Result<Self, globset::Error> {
        let hidden = GlobSet::new(globs.iter().filter(|glob| is_hidden(glob.glob().as_ref())))?;
        Ok(Self { visible: GlobSet::new(globs)?, hidden })
    }

    fn matches(&self, path: &Path) -> bool {
        if is_hidden(path) { &self.hidden } else { &self.visible }.is_match(path)
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"."))
}

#[derive(Debug)]
pub struct Globs {
    pub patterns: Patterns,
    roots: Vec<PathBuf>,
    files: Matcher,
    /// The folders below the roots that may lead to a matching file.
    folders: Matcher,
    exclude: GlobSet,
}

impl Globs {
    /// `include_key` is the setting that errors about the including patterns point to.
    pub fn new(patterns: Patterns, include_key: &str) -> Result<Self, SettingError> {
        let invalid = |key: &str, error: globset::Error| {
            SettingError::new(key, format_args!("invalid glob pattern: {}", error.kind())).help(
                "use `*`, `?`, `[a-z]` and `{a,b}` within one name, and `**` for any folders; \
                 write `[[]` for a bracket itself",
            )
        };
        let compile = |key: &str, index: usize, pattern: &str| {
            let glob = GlobBuilder::new(pattern).literal_separator(true).build();
            glob.map_err(|error| invalid(&format!("{key}.{index}"), error))
        };
        let (mut roots, mut files, mut folders) = (Vec::new(), Vec::new(), Vec::new());
        for (index, pattern) in patterns.include.iter().enumerate() {
            files.push(compile(include_key, index, pattern)?);
            let (mut root, rest) = split_at_wildcard(pattern);
            if rest.as_os_str().is_empty() {
                root.pop();
            }
            let parents = Path::new(pattern).ancestors().skip(usize::from(!rest.ends_with("**")));
            for parent in parents.take_while(|&parent| parent != root) {
                folders.push(compile(include_key, index, &parent.to_string_lossy())?);
            }
            roots.push(root);
        }
        let exclude = patterns.exclude.iter().enumerate();
        let exclude = exclude.map(|(index, pattern)| compile("exclude", index, pattern));
        let exclude = exclude.collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            roots,
            files: Matcher::new(files).map_err(|error| invalid(include_key, error))?,
            folders: Matcher::new(folders).map_err(|error| invalid(include_key, error))?,
            exclude: GlobSet::new(exclude).map_err(|error| invalid("exclude", error))?,
            patterns,
        })
    }

    pub fn matches(&self, file: &Path) -> bool {
        self.files.matches(file) && !self.excludes(file)
    }

    /// Whether the path, or a folder between it and its root, is excluded.
    pub fn excludes(&self, path: &Path) -> bool {
        let below_roots = |path: &&Path| !self.roots.iter().any(|root| root == path);
        !self.exclude.is_empty()
            && path.ancestors().take_while(below_roots).any(|path| self.exclude.is_match(path))
    }

    /// Whether a folder at `path` could hold matching files, at any depth.
    pub fn leads_on(&self, path: &Path) -> bool {
        self.descends_into(path) || self.roots.iter().any(|root| root.starts_with(path))
    }

    /// The patterns without a wildcard that lead to a folder, where a file is expected.
    pub fn named_folders(&self) -> impl Iterator<Item = &Path> {
        self.patterns.include.iter().map(Path::new).filter(|path| path.is_dir())
    }

    fn descends_into(&self, path: &Path) -> bool {
        self.folders.matches(path) && !self.exclude.is_match(path)
    }

    /// Lists every folder that may hold matching files.
    pub fn walk(&self, watch: &mut Watch) -> Listing {
        let mut listing = Listing::default();
        for root in &self.roots {
            listing.add(root, Some(self), watch, &mut Vec::new());
        }
        listing
    }
}

/// Anything in a folder that is not a folder.
pub struct Entry {
    pub path: PathBuf,
    pub inode_number: u64,
    pub is_link: bool,
}

#[derive(Default)]
pub struct Listing {
    pub entries: Vec<Entry>,
    /// Folders that could not be listed.
    pub failures: Vec<(PathBuf, io::Error)>,
    visited: HashSet<PathBuf>,
}

impl Listing {
    /// Adds one folder, without those in it.
    pub fn add_folder(&mut self, folder: &Path, watch: &mut Watch) {
        self.add(folder, None, watch, &mut Vec::new());
    }

    /// `above` holds the folders that led here, since a link may lead back to one of them.
    fn add(
        &mut self,
        folder: &Path,
        globs: Option<&Globs>,
        watch: &mut Watch,
        above: &mut Vec<(u64, u64)>,
    ) {
        if !self.visited.insert(folder.to_owned()) {
            return;
        }
        // Watching comes first, so that no change falls between the listing and the events.
        watch.add(folder);
        let listed = folder.metadata().and_then(|found| {
            let id = (found.dev(), found.ino());
            Ok((id, if above.contains(&id) { Vec::new() } else { self.read(folder, globs)? }))
        });
        match listed {
            Ok((id, subfolders)) => {
                above.push(id);
                subfolders.iter().for_each(|subfolder| self.add(subfolder, globs, watch, above));
                above.pop();
            }
            Err(error) => self.failures.push((folder.to_owned(), error)),
        }
    }

    /// Returns the subfolders to go on with.
    fn read(&mut self, folder: &Path, globs: Option<&Globs>) -> io::Result<Vec<PathBuf>> {
        let mut subfolders = Vec::new();
        for entry in folder.read_dir()? {
            let entry = entry?;
            let Ok(kind) = entry.file_type() else { continue };
            let (path, is_link) = (entry.path(), kind.is_symlink());
            if !(kind.is_dir() || is_link && path.is_dir()) {
                self.entries.push(Entry { path, inode_number: entry.ino(), is_link });
            } else if globs.is_some_and(|globs| globs.descends_into(&path)) {
                subfolders.push(path);
            }
        }
        Ok(subfolders)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_walk_finds_what_a_shell_would_and_survives_a_loop() {
        let temporary = tempfile::tempdir().unwrap();
        let base = temporary.path().join("odd [name]*");
        for file in
            ["a.log", ".b.log", "x/c.log", "x/y/d.log", "x/old/e.log", ".git/f.log", "g.txt"]
        {
            let path = base.join("in").join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        std::os::unix::fs::symlink("..", base.join("in/x/loop")).unwrap();
        let found = |include: &str, exclude: &str| {
            let patterns = Patterns::new(&base.join("conf"), &[include.into()], &[exclude.into()]);
            let globs = Globs::new(patterns, "paths").unwrap();
            let paths = globs.walk(&mut Watch::off()).entries.into_iter().map(|entry| entry.path);
            let mut names: Vec<_> = paths
                .filter(|path| globs.matches(path))
                .map(|path| path.strip_prefix(base.join("in")).unwrap().display().to_string())
                .collect();
            names.sort();
            names.join(" ")
        };
        assert_eq!(found("../in/*.log", "none"), "a.log");
        assert_eq!(found("../in/.*.log", "none"), ".b.log");
        assert_eq!(found("../in/g.txt", "none"), "g.txt");
        assert_eq!(found("../in/*/y/*", "none"), "x/y/d.log");
        assert_eq!(found("../in/**/*.log", "old"), "a.log x/c.log x/y/d.log");
        assert_eq!(found("../in/**", "../in/x/**"), "a.log g.txt");
    }
}
