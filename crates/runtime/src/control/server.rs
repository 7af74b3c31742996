use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flowctl_disk::parent_of;
use flowctl_plugin::Backoff;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::{Answer, Proposal, Request, SOCKET_NAME, with_socket_path};
use crate::files::Snapshot;
use crate::{Error, Service, admin};

/// Room for a proposal of thousands of files.
const REQUEST_LIMIT_BYTES: u64 = 256 << 20;

pub struct Server {
    listener: UnixListener,
    path: PathBuf,
}

impl Server {
    /// The caller holds the data directory's lock, so any socket that is there is a dead runner's.
    pub fn bind(data_dir: &Path) -> Result<Self, Error> {
        let path = data_dir.join(SOCKET_NAME);
        let _ = fs::remove_file(&path);
        let bound = with_socket_path(data_dir, |socket| {
            let listener = UnixListener::bind(socket)?;
            fs::set_permissions(socket, fs::Permissions::from_mode(0o600)).map(|()| listener)
        });
        match bound {
            Ok(listener) => Ok(Self { listener, path }),
            Err(source) => Err(Error::Io { action: "create", path, source }),
        }
    }

    pub async fn serve(self, service: Service) {
        let mut backoff = Backoff::default();
        loop {
            match self.listener.accept().await {
                // A client that goes away takes nothing with it: its request still runs to the end.
                Ok((stream, _)) => drop(tokio::spawn(answer(stream, service.clone()))),
                Err(_) => backoff.wait().await,
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

async fn answer(mut stream: UnixStream, service: Service) -> io::Result<()> {
    let mut line = String::new();
    BufReader::new((&mut stream).take(REQUEST_LIMIT_BYTES)).read_line(&mut line).await?;
    let runner = &service.runner;
    let answer = match serde_json::from_str(&line) {
        Ok(Request::Admin(command)) => return admin::serve(runner.admin(), command, stream).await,
        Ok(Request::Status) => encode(Ok(runner.status(Some(service.snapshot().await)).await)),
        Ok(Request::Reload { atomic }) => {
            encode(runner.reload(service.snapshot().await, atomic).await)
        }
        Ok(Request::SetPaused { target, paused }) => {
            encode(runner.set_paused(&target, paused).await)
        }
        Ok(Request::Plan { proposal }) => {
            let mut snapshot = service.snapshot().await;
            if let Some(proposal) = proposal {
                propose(&mut snapshot, proposal, &service.files.paths);
            }
            encode(Ok(runner.plan(snapshot).await))
        }
        Err(error) => encode::<()>(Err(Error::Refused(format!(
            "the runner does not understand this request, and may be another version: {error}"
        )))),
    };
    stream.write_all(&answer?).await
}

fn encode<T: Serialize>(result: Result<T, Error>) -> io::Result<Vec<u8>> {
    let answer = result.map_or_else(|error| Answer::Failed(error.to_string()), Answer::Done);
    let mut line = serde_json::to_vec(&answer)?;
    line.push(b'\n');
    Ok(line)
}

/// Puts each proposed file where it would be deployed, since relative paths start there.
fn propose(snapshot: &mut Snapshot, proposal: Proposal, roots: &[PathBuf]) {
    let listing = &mut snapshot.listing.files;
    let live = if proposal.complete { std::mem::take(listing) } else { listing.clone() };
    for mut file in proposal.files {
        let same_name =
            live.get(&file.name).and_then(|live| Some(parent_of(&live.as_ref().ok()?.path)));
        let folder =
            same_name.or_else(|| roots.iter().find(|root| root.is_dir()).map(PathBuf::as_path));
        if let Some((folder, name)) = folder.zip(file.path.file_name()) {
            file.path = folder.join(name);
        }
        listing.insert(file.name.clone(), Ok(file));
    }
}
