//! Which data directory a command means.

use std::path::{Path, PathBuf};

use flowctl_plugin::Error;
use flowctl_runtime::Error as RuntimeError;
use flowctl_runtime::control::Client;

use crate::cli::Global;

/// That of a runner started by hand, relative to where it was started.
const LOCAL: &str = ".flowctl";
/// That of the system service.
const PACKAGED: &str = "/var/lib/flowctl";

impl Global {
    /// The directory for a new runner.
    pub fn data_dir_to_run_in(&self) -> PathBuf {
        // systemd lists the unit's state directories as it would a search path.
        let from_systemd = || std::env::split_paths(&std::env::var_os("STATE_DIRECTORY")?).next();
        self.data_dir.clone().or_else(from_systemd).unwrap_or_else(|| LOCAL.into())
    }

    /// The directory of an existing runner: one that is up, or else one that has been.
    pub fn data_dir_to_look_in(&self) -> Result<PathBuf, Error> {
        if let Some(named) = &self.data_dir {
            return Ok(named.clone());
        }
        let is_up = |dir: &Path| !matches!(Client::connect(dir), Err(RuntimeError::NoRunner(_)));
        for is_there in [is_up, Path::is_dir] {
            match [LOCAL, PACKAGED].map(|dir| is_there(dir.as_ref())) {
                [true, true] => {
                    let both = format!("both ./{LOCAL} and {PACKAGED} belong to a runner");
                    return Err(format!("{both}; choose one with --data-dir").into());
                }
                [true, false] => break,
                [false, true] => return Ok(PACKAGED.into()),
                [false, false] => {}
            }
        }
        Ok(LOCAL.into())
    }

    pub fn connect(&self) -> Result<Client, Error> {
        Ok(Client::connect(&self.data_dir_to_look_in()?)?)
    }
}
