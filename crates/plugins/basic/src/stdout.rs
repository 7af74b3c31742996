//! Standard output, which may block for ever.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use tokio::sync::{OnceCell, mpsc, oneshot};

type Job = (Vec<u8>, oneshot::Sender<io::Result<()>>);

/// Writes `text` in one piece, whichever loggers write at the same time.
pub async fn write(text: Vec<u8>) -> io::Result<()> {
    static WRITER: OnceCell<mpsc::Sender<Job>> = OnceCell::const_new();
    let writer = WRITER.get_or_try_init(async || start_writer()).await?;
    let (done, outcome) = oneshot::channel();
    writer.send((text, done)).await.map_err(io::Error::other)?;
    outcome.await.map_err(io::Error::other)?
}

/// A reader that has stalled holds up this one thread, which nothing waits for at exit. It has a
/// descriptor of its own so as not to hold the standard library's lock.
fn start_writer() -> io::Result<mpsc::Sender<Job>> {
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let (writer, mut jobs) = mpsc::channel::<Job>(1);
    std::thread::Builder::new().name("stdout".into()).spawn(move || {
        while let Some((text, done)) = jobs.blocking_recv() {
            // A cancelled sink's events will come again.
            if !done.is_closed() {
                let _ = done.send(stdout.write_all(&text));
            }
        }
    })?;
    Ok(writer)
}
