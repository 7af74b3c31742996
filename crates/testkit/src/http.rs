//! Just enough HTTP/1.1 to stand on the other side of a source or a sink.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::{OrPanic, free_address};

/// A request or a response.
#[derive(Clone, Debug)]
pub struct Message {
    pub first_line: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Message {
    /// Reads a message whose body, if any, has a `Content-Length`.
    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut next_line = || input.lines().next().ok_or(io::ErrorKind::UnexpectedEof)?;
        let (first_line, mut headers) = (next_line()?, BTreeMap::new());
        while let Some((name, value)) = next_line()?.split_once(':') {
            headers.insert(name.to_ascii_lowercase(), value.trim().to_owned());
        }
        let length = headers.get("content-length").and_then(|length| length.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        input.read_exact(&mut body)?;
        Ok(Self { first_line, headers, body })
    }

    pub fn status(&self) -> u16 {
        self.first_line.split(' ').nth(1).unwrap_or_default().parse().or_panic("read a status")
    }
}

/// A whole request. Each of `headers` ends with CRLF.
pub fn post(headers: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head =
        format!("POST / HTTP/1.1\r\nHost: test\r\n{headers}Content-Length: {length}\r\n\r\n");
    [head.as_bytes(), body].concat()
}

#[derive(Default)]
pub struct Reply {
    pub status: u16,
    /// Each ends with CRLF.
    pub headers: String,
    pub body: String,
}

impl From<u16> for Reply {
    fn from(status: u16) -> Self {
        Self { status, ..Self::default() }
    }
}

/// Answers as it is told, and remembers each request with its status. It lasts as long as the test.
pub struct Server {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    answer: Box<dyn Fn(&Message) -> Reply + Send + Sync>,
    seen: Mutex<Vec<(Message, u16)>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Message) -> Reply + Send + Sync + 'static) -> Self {
        Self::start_with(None, answer)
    }

    pub fn start_with(
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(&Message) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let address = free_address();
        let listener = TcpListener::bind(address).or_panic("listen");
        let shared = Arc::new(Shared { answer: Box::new(answer), seen: Mutex::default() });
        let server = Self { address, shared: shared.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (shared, tls) = (shared.clone(), tls.clone());
                std::thread::spawn(move || match tls.map(ServerConnection::new) {
                    Some(session) => {
                        shared.serve(StreamOwned::new(session.or_panic("use TLS"), stream))
                    }
                    None => shared.serve(stream),
                });
            }
        });
        server
    }

    pub fn seen(&self) -> MutexGuard<'_, Vec<(Message, u16)>> {
        self.shared.seen.lock().or_panic("list the requests")
    }

    /// The bodies of the requests that got 200, end to end.
    pub fn accepted(&self) -> Vec<u8> {
        let seen = self.seen();
        let accepted = seen.iter().filter(|(_, status)| *status == 200);
        accepted.map(|(request, _)| &request.body[..]).collect::<Vec<_>>().concat()
    }

    pub fn accepted_lines(&self) -> Vec<Vec<u8>> {
        self.accepted()
            .as_slice()
            .split_inclusive(|&byte| byte == b'\n')
            .map(|line| line[..line.len() - 1].to_vec())
            .collect()
    }
}

impl Shared {
    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let request = Message::read(&mut stream)?;
            let Reply { status, headers, body } = (self.answer)(&request);
            self.seen.lock().or_panic("record a request").push((request, status));
            let length = body.len();
            let reply =
                format!("HTTP/1.1 {status} -\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
            stream.get_mut().write_all(reply.as_bytes())?;
        }
    }
}
