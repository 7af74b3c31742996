//! Sends or writes numbered lines in the background.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::{connect, count_lines, numbered_line};

const LINES_PER_WRITE: u64 = 1000;

/// Which lines to send, and how fast.
#[derive(Clone, Debug)]
pub struct Traffic {
    numbers: Range<u64>,
    rate: Option<u64>,
    width: usize,
}

impl Traffic {
    /// These lines, as fast as they are taken.
    pub fn numbered(numbers: Range<u64>) -> Self {
        Self { numbers, rate: None, width: 0 }
    }

    /// Lines from 0 on at this rate, until stopped, or for ten minutes.
    pub fn per_second(rate: u64) -> Self {
        Self::numbered(0..rate * 600).rate(rate)
    }

    pub fn rate(self, lines_per_second: u64) -> Self {
        Self { rate: Some(lines_per_second), ..self }
    }

    /// Pads each line with dots to this many bytes.
    pub fn width(self, width: usize) -> Self {
        Self { width, ..self }
    }

    /// Sends over one TCP connection, which is open on return, and counts the replies. At the
    /// end it closes its own side and waits for the other to close.
    #[track_caller]
    pub fn send_to(self, address: SocketAddr) -> Flow {
        let stream = connect(address);
        Flow::spawn(move |progress| {
            thread::scope(|scope| {
                let replies = scope.spawn(|| count_replies(&stream, &progress.acknowledged));
                let sent = self.pump(progress, |lines| (&stream).write_all(lines));
                let closed = stream.shutdown(Shutdown::Write);
                sent.and(replies.join().expect("counting replies does not panic")).and(closed)
            })
        })
    }

    /// Appends to a file, which is opened for each write and so follows a rotation.
    pub fn append_to(self, path: impl Into<PathBuf>) -> Flow {
        let path = path.into();
        let open = move || File::options().create(true).append(true).open(&path);
        Flow::spawn(move |progress| self.pump(progress, |lines| open()?.write_all(lines)))
    }

    /// Writes to anything, such as a file that stays open through a rotation.
    pub fn write_to(self, mut writer: impl Write + Send + 'static) -> Flow {
        Flow::spawn(move |progress| self.pump(progress, |lines| writer.write_all(lines)))
    }

    fn pump(
        &self,
        progress: &Progress,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let (start, Range { start: first, end }) = (Instant::now(), self.numbers.clone());
        let (mut next, mut lines) = (first, Vec::new());
        while next < end && !progress.stop.load(Relaxed) {
            let due = |rate| first + 1 + (start.elapsed().as_secs_f64() * rate as f64) as u64;
            let upto = self.rate.map_or(end, due).min(end).min(next + LINES_PER_WRITE);
            lines.clear();
            for number in next..upto {
                let line = numbered_line(number);
                lines.extend_from_slice(line.as_bytes());
                lines.resize(lines.len() + self.width.saturating_sub(line.len()), b'.');
                lines.push(b'\n');
            }
            if upto > next {
                write(&lines)?;
                progress.sent.store(upto - first, Relaxed);
            }
            if upto - next < LINES_PER_WRITE {
                thread::sleep(Duration::from_millis(1));
            }
            next = upto;
        }
        Ok(())
    }
}

fn count_replies(mut stream: impl Read, count: &AtomicU64) -> io::Result<()> {
    let mut buffer = [0; 16 << 10];
    loop {
        match stream.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => drop(count.fetch_add(count_lines(&buffer[..length]), Relaxed)),
            // The read timed out: without `ack`, a connection is silent however long it lasts.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

#[derive(Default)]
struct Progress {
    sent: AtomicU64,
    acknowledged: AtomicU64,
    stop: AtomicBool,
}

/// Traffic under way. Dropping it stops it.
pub struct Flow {
    progress: Arc<Progress>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

/// How some traffic ended.
#[derive(Debug)]
pub struct Sent {
    /// Lines of which every byte was written. After an error, a write's worth more may have been.
    pub count: u64,
    /// Reply lines, such as `OK`.
    pub acknowledged: u64,
    /// A reset, or whatever else cut it short.
    pub error: Option<io::Error>,
}

impl Flow {
    fn spawn(work: impl FnOnce(&Progress) -> io::Result<()> + Send + 'static) -> Self {
        let progress = Arc::new(Progress::default());
        let shared = progress.clone();
        Self { progress, thread: Some(thread::spawn(move || work(&shared))) }
    }

    /// Lines written so far.
    pub fn sent(&self) -> u64 {
        self.progress.sent.load(Relaxed)
    }

    /// Reply lines so far.
    pub fn acknowledged(&self) -> u64 {
        self.progress.acknowledged.load(Relaxed)
    }

    /// Waits until all lines are sent, which must go without error.
    #[track_caller]
    pub fn finish(self) -> Sent {
        self.join().assert_unbroken()
    }

    /// Stops after a whole line. There must have been no error.
    #[track_caller]
    pub fn stop(self) -> Sent {
        self.abandon().assert_unbroken()
    }

    /// Stops, whether or not there was an error, as after the runner was killed.
    pub fn abandon(self) -> Sent {
        self.progress.stop.store(true, Relaxed);
        self.join()
    }

    fn join(mut self) -> Sent {
        let outcome = self.thread.take().map(|it| it.join().expect("sending does not panic"));
        let error = outcome.and_then(Result::err);
        Sent { count: self.sent(), acknowledged: self.acknowledged(), error }
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        self.progress.stop.store(true, Relaxed);
    }
}

impl Sent {
    #[track_caller]
    fn assert_unbroken(self) -> Self {
        assert!(self.error.is_none(), "the traffic was cut short: {self:?}");
        self
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;
    use crate::{assert_exactly_once, free_address, wait_until};

    #[test]
    fn a_sender_reports_what_arrived_and_the_replies() {
        let address = free_address();
        let listener = TcpListener::bind(address).unwrap();
        let flow = Traffic::per_second(20_000).width(40).send_to(address);
        let server = thread::spawn(move || {
            let (mut stream, mut received) = (listener.accept().unwrap().0, Vec::new());
            stream.read_to_end(&mut received).unwrap();
            stream.write_all(b"OK\nOK\n").unwrap();
            received
        });
        wait_until("some lines", || flow.sent() > 100);
        let sent = flow.stop();
        assert_exactly_once(&server.join().unwrap(), 0..sent.count);
        assert_eq!(sent.acknowledged, 2);
    }

    #[test]
    fn a_sender_reports_a_reset() {
        let address = free_address();
        let listener = TcpListener::bind(address).unwrap();
        let flow = Traffic::per_second(20_000).send_to(address);
        wait_until("some lines", || flow.sent() > 0);
        drop(listener.accept());
        assert!(flow.join().error.is_some());
    }
}
