//! Fetches Flume with Maven, once for all tests and checkouts of a user.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::{Finished, OrPanic};

const POM: &str = include_str!("pom.xml");

/// The folder that holds Flume's jars.
pub fn folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(fetch);
    &FOLDER
}

fn fetch() -> PathBuf {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let home = cache.expect("neither XDG_CACHE_HOME nor HOME is set").join("flowctl/flume");
    fs::create_dir_all(&home).or_panic(format_args!("create {}", home.display()));
    let lock = File::create(home.join("lock")).or_panic("create Flume's lock");
    lock.lock().or_panic("lock Flume's folder");

    // The copy of the pom is written last, so it says what the folder holds in full.
    let (jars, fetched) = (home.join("lib"), home.join("fetched.xml"));
    if fs::read_to_string(&fetched).is_ok_and(|pom| pom == POM) {
        return jars;
    }
    let _ = (fs::remove_file(&fetched), fs::remove_dir_all(&jars));
    fs::write(home.join("pom.xml"), POM).or_panic("write Flume's pom");
    let mut maven = Command::new("mvn");
    maven.args(["--batch-mode", "--quiet", "dependency:copy-dependencies"]);
    maven.args(["-DincludeScope=runtime", "-DoutputDirectory=lib"]);
    Finished::of(maven.current_dir(&home).stdin(Stdio::null())).assert_success();
    fs::rename(home.join("pom.xml"), fetched).or_panic("note that Flume is fetched");
    jars
}
