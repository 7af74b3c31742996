use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::{Answer, Request, with_socket_path};
use crate::Error;

/// A connection to the runner of a data directory, good for one request.
pub struct Client {
    stream: BufReader<UnixStream>,
    data_dir: PathBuf,
}

impl Client {
    pub fn connect(data_dir: &Path) -> Result<Self, Error> {
        let path = data_dir.to_owned();
        match with_socket_path(data_dir, |socket| UnixStream::connect(socket)) {
            Ok(stream) => Ok(Self { stream: BufReader::new(stream), data_dir: path }),
            Err(source) => Err(match source.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => Error::NoRunner(path),
                io::ErrorKind::PermissionDenied => Error::Forbidden(path),
                _ => Error::Io { action: "reach the runner in", path, source },
            }),
        }
    }

    pub fn call<T: DeserializeOwned>(self, request: &Request) -> Result<T, Error> {
        let path = self.data_dir.clone();
        match self.exchange(request) {
            Ok(Answer::Done(value)) => Ok(value),
            Ok(Answer::Failed(reason)) => Err(Error::Refused(reason)),
            Err(source) => {
                Err(Error::Io { action: "get an answer from the runner in", path, source })
            }
        }
    }

    /// Returns the stream that the answer will come on.
    pub(crate) fn send(mut self, request: &Request) -> io::Result<BufReader<UnixStream>> {
        let line = serde_json::to_string(request)? + "\n";
        self.stream.get_mut().write_all(line.as_bytes()).map(|()| self.stream)
    }

    fn exchange<T: DeserializeOwned>(self, request: &Request) -> io::Result<Answer<T>> {
        let mut line = String::new();
        if self.send(request)?.read_line(&mut line)? == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it stopped"));
        }
        Ok(serde_json::from_str(&line)?)
    }
}
