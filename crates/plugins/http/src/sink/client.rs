//! One request at a time, over a connection that is kept open.

use std::time::Duration;

use bytes::Bytes;
use flowctl_codec::Printable;
use flowctl_plugin::net::Endpoint;
use flowctl_plugin::{Error, Result, settings};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{CONTENT_LENGTH, HeaderMap, RETRY_AFTER};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use tokio::time::timeout;

/// An answer's body is read only to keep the connection, and for the reason of a refusal.
const MAX_ANSWER_BYTES: usize = 1 << 20;
const ANSWER_DEADLINE: Duration = Duration::from_secs(1);
const MAX_REASON_CHARACTERS: usize = 200;

pub struct Target {
    pub endpoint: Endpoint,
    pub path: String,
    pub headers: HeaderMap,
    pub secrets: Vec<String>,
    pub timeout: settings::Duration,
}

pub struct Answer {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    body: Bytes,
}

impl Answer {
    /// The status, and the beginning of what the server said.
    pub fn reason(&self, target: &Target) -> String {
        let said = String::from_utf8_lossy(&self.body).into_owned();
        let said = target.secrets.iter().fold(said, |said, secret| said.replace(secret, "***"));
        let said: String = said.trim().chars().take(MAX_REASON_CHARACTERS).collect();
        let separator = if said.is_empty() { "" } else { ": " };
        format!("the server answered {}{separator}{}", self.status, Printable(said.as_bytes()))
    }
}

pub struct Unanswered {
    pub error: Error,
    pub may_have_arrived: bool,
}

#[derive(Default)]
pub struct Client(Option<SendRequest<Full<Bytes>>>);

impl Client {
    pub async fn send(
        &mut self,
        target: &Target,
        method: Method,
        body: Bytes,
    ) -> Result<Answer, Unanswered> {
        let unsent = |error| Unanswered { error, may_have_arrived: false };
        let request = request(target, method, body).map_err(unsent)?;
        let mut connection = self.connection(target).await.map_err(unsent)?;
        let response = match timeout(target.timeout.0, connection.send_request(request)).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) => Err(match std::error::Error::source(&error) {
                Some(cause) => format!("the request failed: {error}: {cause}"),
                None => format!("the request failed: {error}"),
            }),
            Err(_) => Err(format!("the server did not answer within {}", target.timeout)),
        };
        let (head, body) = response
            .map_err(|cause| Unanswered { error: cause.into(), may_have_arrived: true })?
            .into_parts();
        let body = timeout(ANSWER_DEADLINE, Limited::new(body, MAX_ANSWER_BYTES).collect()).await;
        let body = body.ok().and_then(|read| read.ok()).map(|read| read.to_bytes());
        self.0 = body.is_some().then_some(connection);
        let retry_after = head.headers.get(RETRY_AFTER).and_then(|it| delay(it.to_str().ok()?));
        Ok(Answer { status: head.status, retry_after, body: body.unwrap_or_default() })
    }

    async fn connection(&mut self, target: &Target) -> Result<SendRequest<Full<Bytes>>> {
        if let Some(mut kept) = self.0.take()
            && let Ok(Ok(())) = timeout(ANSWER_DEADLINE, kept.ready()).await
        {
            return Ok(kept);
        }
        let (connection, io) =
            http1::handshake(TokioIo::new(target.endpoint.connect().await?)).await?;
        // It ends once `connection` and any request under way are dropped.
        tokio::spawn(io);
        Ok(connection)
    }
}

fn request(target: &Target, method: Method, body: Bytes) -> Result<Request<Full<Bytes>>> {
    let mut headers = target.headers.clone();
    // hyper leaves this out for an empty body, which some servers then refuse.
    headers.insert(CONTENT_LENGTH, body.len().into());
    let mut request = Request::builder().method(method).uri(&target.path).body(Full::new(body))?;
    *request.headers_mut() = headers;
    Ok(request)
}

/// Reads a `Retry-After`, which holds seconds or a date.
fn delay(value: &str) -> Option<Duration> {
    value.parse().map(Duration::from_secs).ok().or_else(|| {
        let until = DateTimeParser::new().parse_timestamp(value).ok()?;
        until.duration_since(Timestamp::now()).try_into().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(delay("120"), Some(Duration::from_secs(120)));
        assert!(delay("Tue, 31 Dec 2999 23:59:59 GMT").is_some());
        assert_eq!(["Sun, 06 Nov 1994 08:49:37 GMT", "-1", "soon"].map(delay), [None; 3]);
    }
}
