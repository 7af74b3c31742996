//! Getting a command to whoever holds the lock, and its replies back.
//!
//! On the control socket each reply is a frame: its length, and then its postcard encoding.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flowctl_channel::Store;
use flowctl_disk::Disk;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::{Admin, Command, Replies, Reply, finish_interrupted};
use crate::Error;
use crate::control::{Client, Request};

/// How long to wait for a runner that has the lock but is not yet, or no longer, listening.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// No frame begins with this, and the JSON refusal of a runner that knows no such command does.
const REFUSAL_START: [u8; 4] = *b"{\"fa";

#[derive(Serialize, Deserialize)]
enum Frame {
    Reply(Reply),
    End(Result<(), String>),
}

/// Runs a command, and hands each reply to `listen`. An error from that stops the command cleanly.
pub fn call<E: From<Error>>(
    data_dir: &Path,
    command: Command,
    mut listen: impl FnMut(Reply) -> Result<(), E>,
) -> Result<(), E> {
    let failed = |action| move |source| Error::Io { action, path: data_dir.to_owned(), source };
    let give_up_at = Instant::now() + LOCK_PATIENCE;
    loop {
        match Client::connect(data_dir) {
            Err(Error::NoRunner(_)) => {}
            client => {
                let failed = failed("get an answer from the runner in");
                let mut stream = client?.send(&Request::Admin(command)).map_err(failed)?;
                loop {
                    match read_frame(&mut stream).map_err(failed)? {
                        Frame::Reply(reply) => listen(reply)?,
                        Frame::End(outcome) => return Ok(outcome.map_err(Error::Refused)?),
                    }
                }
            }
        }
        check_owner(data_dir)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        let runtime = runtime.map_err(failed("open"))?;
        match runtime.block_on(Store::open(Disk::os(), data_dir)) {
            Err(flowctl_channel::Error::Locked(_)) if Instant::now() < give_up_at => {
                std::thread::sleep(LOCK_RETRY_INTERVAL);
            }
            store => {
                let store = store.map_err(Error::from)?;
                let outcome = runtime.block_on(run_alone(&store, command, listen));
                let closed = runtime.block_on(store.close()).map_err(Error::from);
                return outcome.and(closed.map_err(E::from));
            }
        }
    }
}

/// Files that another user made in the directory would lock its runner out.
fn check_owner(data_dir: &Path) -> Result<(), Error> {
    let found = data_dir.metadata().ok().filter(|_| Store::exists(&Disk::os(), data_dir));
    let found = found.ok_or_else(|| Error::NoDataDir(data_dir.to_owned()))?;
    if found.uid() == rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    Err(Error::OtherOwner { path: data_dir.to_owned(), uid: found.uid(), gid: found.gid() })
}

async fn run_alone<E: From<Error>>(
    store: &Store,
    command: Command,
    mut listen: impl FnMut(Reply) -> Result<(), E>,
) -> Result<(), E> {
    finish_interrupted(store).await?;
    let (mut replies, task) = start(Admin::new(store.clone(), None), command);
    let mut heard = Ok(());
    while heard.is_ok()
        && let Some(reply) = replies.recv().await
    {
        heard = listen(reply);
    }
    drop(replies);
    heard.and(finish(task).await.map_err(E::from))
}

/// The runner's side. When the client goes away, the command stops at its next clean point.
pub async fn serve(admin: Arc<Admin>, command: Command, mut stream: UnixStream) -> io::Result<()> {
    let (mut replies, task) = start(admin, command);
    while let Some(reply) = replies.recv().await {
        write_frame(&mut stream, Frame::Reply(reply)).await?;
    }
    let outcome = finish(task).await.map_err(|error| error.to_string());
    write_frame(&mut stream, Frame::End(outcome)).await
}

type Task = JoinHandle<Result<(), Error>>;

fn start(admin: Arc<Admin>, command: Command) -> (mpsc::Receiver<Reply>, Task) {
    let (sender, receiver) = mpsc::channel(1);
    (receiver, tokio::spawn(async move { admin.execute(command, Replies(Some(sender))).await }))
}

async fn finish(task: Task) -> Result<(), Error> {
    task.await.unwrap_or(Err(Error::Interrupted))
}

async fn write_frame(stream: &mut UnixStream, frame: Frame) -> io::Result<()> {
    let mut bytes = postcard::to_extend(&frame, vec![0; 4]).map_err(io::Error::other)?;
    drop(frame);
    let len = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&len.to_le_bytes());
    stream.write_all(&bytes).await
}

fn read_frame(stream: &mut impl Read) -> io::Result<Frame> {
    let stopped = |error: io::Error| io::Error::new(error.kind(), "it stopped");
    let mut len = [0; 4];
    stream.read_exact(&mut len).map_err(stopped)?;
    if len == REFUSAL_START {
        return Err(io::Error::other("it is another version of flowctl"));
    }
    let mut bytes = vec![0; u32::from_le_bytes(len) as usize];
    stream.read_exact(&mut bytes).map_err(stopped)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}
