use std::fmt;

use bytes::Bytes;
use flowctl_plugin::settings::Size;
use hyper::StatusCode;

pub const CONTINUE: Bytes = Bytes::from_static(b"HTTP/1.1 100 Continue\r\n\r\n");

/// What becomes of the connection after the reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Persistence {
    KeepAlive,
    Close,
}

/// A reply with no body. HTTP/1.0 clients need to be told that the connection stays open.
macro_rules! bare {
    ($persistence:expr, $head:literal) => {
        Bytes::from(match $persistence {
            Persistence::KeepAlive => {
                concat!($head, "\r\nContent-Length: 0\r\nConnection: keep-alive\r\n\r\n")
            }
            Persistence::Close => {
                concat!($head, "\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            }
        })
    };
}

pub fn committed(persistence: Persistence) -> Bytes {
    bare!(persistence, "HTTP/1.1 200 OK")
}

pub fn full(persistence: Persistence) -> Bytes {
    bare!(persistence, "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1")
}

/// Why a request is not taken. The cause goes to the sender and the log, and quotes no input.
pub struct Refusal {
    status: StatusCode,
    cause: String,
}

impl Refusal {
    pub fn new(status: StatusCode, cause: impl fmt::Display) -> Self {
        Self { status, cause: cause.to_string() }
    }

    pub fn bad(cause: impl fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn too_large(max_size: usize) -> Self {
        let cause = format!("the body exceeds `max_request_size`, {}", Size(max_size as u64));
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, cause)
    }

    pub fn reply(&self, persistence: Persistence) -> Bytes {
        let Self { status, cause } = self;
        let advice = match *status {
            StatusCode::UNAUTHORIZED => "WWW-Authenticate: Bearer\r\n",
            StatusCode::METHOD_NOT_ALLOWED => "Allow: POST, GET, HEAD\r\n",
            _ => "",
        };
        let connection = if persistence == Persistence::Close { "close" } else { "keep-alive" };
        Bytes::from(format!(
            "HTTP/1.1 {status}\r\n{advice}Content-Type: text/plain; charset=utf-8\r\n\
             Content-Length: {}\r\nConnection: {connection}\r\n\r\n{cause}\n",
            cause.len() + 1
        ))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.status, self.cause)
    }
}
