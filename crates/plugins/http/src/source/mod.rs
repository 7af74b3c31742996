//! The http source. It does no I/O, so that the runtime can keep connections open through edits.

mod content;
mod json;
mod reply;
mod request;
#[cfg(test)]
mod tests;

use bytes::BytesMut;
use flowctl_plugin::net::STALL_LIMIT;
use flowctl_plugin::settings::Size;
use flowctl_plugin::{
    BuildContext, ConnectionState, Decoded, Input, Plugin, Protocol, Reporter, Result,
    SettingError, Stream, listener_settings,
};
use hyper::StatusCode;

use self::content::Format;
use self::reply::{Persistence, Refusal};
use self::request::{Head, Request};

const LARGEST_LIMIT: Size = Size::mib(64);

listener_settings! {
    /// Takes events from HTTP requests to any path. A request is taken whole or not at all: the
    /// answer is 200 once its events are committed, and 503 if the channel is full.
    pub struct HttpSource {
        /// What a request's body holds.
        #[serde(default)]
        format: Format,
        /// With this, a request needs the header `Authorization: Bearer <token>`.
        token: Option<String>,
        /// A larger body, as sent or once decompressed, is refused with 413.
        #[serde(default = "max_request_size")]
        max_request_size: Size,
    }
}

fn max_request_size() -> Size {
    Size::mib(8)
}

impl Plugin for HttpSource {
    const TYPE: &'static str = "http";
    type Built = Input;

    fn build(self, context: &mut BuildContext) -> Result<Input, SettingError> {
        if !(Size(1)..=LARGEST_LIMIT).contains(&self.max_request_size) {
            let message = format!("`max_request_size` must be from 1B to {LARGEST_LIMIT}");
            return Err(SettingError::new("max_request_size", message));
        }
        let token = self.token.as_deref().map(|token| token.trim().to_owned());
        if token.as_ref().is_some_and(|it| it.is_empty() || it.contains(char::is_control)) {
            return Err(SettingError::new("token", "the token must be one line, and not empty"));
        }
        let max_size = self.max_request_size.0 as usize;
        self.listen_tcp(context, Server { format: self.format, token, max_size })
    }
}

struct Server {
    format: Format,
    token: Option<String>,
    max_size: usize,
}

impl Protocol for Server {
    fn decode(
        &self,
        input: &mut BytesMut,
        stream: Stream,
        state: &mut ConnectionState,
        reporter: &Reporter,
    ) -> Result<Decoded> {
        // After a mistake in the framing, nothing says where the next request begins.
        Ok(self
            .advance(input, stream, state.get(), reporter)
            .unwrap_or_else(|refusal| refuse(&refusal, Persistence::Close, reporter)))
    }

    fn needs_whole_requests(&self) -> bool {
        true
    }
}

impl Server {
    fn advance(
        &self,
        input: &mut BytesMut,
        stream: Stream,
        pending: &mut Option<Request>,
        reporter: &Reporter,
    ) -> Result<Decoded, Refusal> {
        let mut waiting = Decoded { wake_after: Some(STALL_LIMIT), ..Decoded::default() };
        if pending.is_none() {
            request::skip_empty_lines(input);
            if input.is_empty() {
                return Ok(Decoded::default());
            }
            *pending = Request::begin(input, self.token.as_deref())?;
            if pending.as_ref().is_some_and(|request| request.head.expects_continue) {
                waiting.reply = reply::CONTINUE;
            }
        }
        if let Some(request) = pending
            && let Some(body) = request.take_body(input, self.max_size)?
        {
            let answer = self.answer(&request.head, body, reporter);
            *pending = None;
            return Ok(answer);
        }
        match stream {
            Stream::Open => Ok(waiting),
            // No status, since the runner may be stopping, and the sender should then try again.
            Stream::Closed => {
                reporter.incident("requests_refused", "a request was cut short");
                Ok(Decoded { close: true, ..Decoded::default() })
            }
            Stream::Quiet | Stream::Crowded => {
                Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the request has stalled"))
            }
        }
    }

    fn answer(&self, head: &Head, body: BytesMut, reporter: &Reporter) -> Decoded {
        let persistence = head.persistence;
        // Load balancers ask so whether the listener is up.
        let read = match head.is_probe && body.is_empty() {
            true => Ok(None),
            false => content::read(self.format, head, body, self.max_size, reporter).map(Some),
        };
        match read {
            Ok(batch) => Decoded {
                batch,
                reply: reply::committed(persistence),
                reply_if_full: Some(reply::full(persistence)),
                close: persistence == Persistence::Close,
                ..Decoded::default()
            },
            Err(refusal) => refuse(&refusal, persistence, reporter),
        }
    }
}

fn refuse(refusal: &Refusal, persistence: Persistence, reporter: &Reporter) -> Decoded {
    reporter.incident("requests_refused", format_args!("refused a request with {refusal}"));
    let close = persistence == Persistence::Close;
    Decoded { reply: refusal.reply(persistence), close, ..Decoded::default() }
}
