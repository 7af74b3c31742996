//! The control socket: one request and its answer on each connection, as lines of JSON.

mod client;
mod server;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

pub use client::Client;
use flowctl_config::PipelineFile;
use serde::{Deserialize, Serialize};
pub use server::Server;

const SOCKET_NAME: &str = "control.sock";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered with frames; see [`admin::call`](crate::admin::call).
    Admin(crate::admin::Command),
    /// Answered with a [`Status`](crate::status::Status).
    Status,
    /// Answered with a [`Reloaded`](crate::Reloaded).
    Reload {
        atomic: bool,
    },
    /// Answered with a [`Plan`](crate::plan::Plan).
    Plan {
        proposal: Option<Proposal>,
    },
    SetPaused {
        target: String,
        paused: bool,
    },
}

/// Files to plan for, as if they were copied to where the runner reads its own.
#[derive(Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub files: Vec<PipelineFile>,
    /// They are all the files, so pipelines that are not among them would be removed.
    pub complete: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer<T> {
    Done(T),
    Failed(String),
}

/// Calls `open` with a name for the socket that fits the 108 bytes of a socket address, however
/// deep the data directory is.
fn with_socket_path<T>(
    data_dir: &Path,
    open: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let folder = File::open(data_dir)?;
    open(Path::new(&format!("/proc/self/fd/{}/{SOCKET_NAME}", folder.as_raw_fd())))
}
