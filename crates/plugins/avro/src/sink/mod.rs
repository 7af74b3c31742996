//! The `avro` sink.

mod call;
mod call_size;
mod client;

use std::num::NonZeroU32;
use std::time::Instant;

use flowctl_codec::Printable;
use flowctl_plugin::event::Batch;
use flowctl_plugin::net::{ClientTls, Connection, Endpoint, HostPort};
use flowctl_plugin::settings::Duration;
use flowctl_plugin::{
    BuildContext, Output, Plugin, Rejection, Reporter, Result, Rows, SettingError, Sink,
    async_trait,
};
use schemars::JsonSchema;
use serde::Deserialize;

use self::call::Call;
use self::call_size::CallSize;
use self::client::Client;
use crate::Compression;
use crate::rpc::Answer;

/// A peer refuses a call that is too large at once. When it is full it first waits for room:
/// for 3 s, by default.
const WAIT_FOR_ROOM: std::time::Duration = std::time::Duration::from_secs(2);

/// Sends events, in order, to Flume's `avro` source or to another runner's.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AvroSink {
    /// The peer's host and port, such as `collector:4141`. Each connection looks it up.
    address: HostPort,
    /// Must be as the peer has it.
    #[serde(default)]
    compression: Compression,
    /// How long the peer may take to answer a call. Its events are then sent again.
    #[serde(default = "default_timeout")]
    timeout: Duration,
    /// The most events in one call. Left out, the sink finds how many the peer takes.
    batch_size: Option<NonZeroU32>,
    /// Connects with TLS. `{}` verifies the peer against the system's authorities.
    tls: Option<ClientTls>,
}

fn default_timeout() -> Duration {
    Duration::secs(30)
}

impl Plugin for AvroSink {
    const TYPE: &'static str = "avro";
    type Built = Output;

    fn build(self, context: &mut BuildContext) -> Result<Output, SettingError> {
        let Self { address, compression, timeout: Duration(timeout), batch_size, tls } = self;
        if timeout.is_zero() {
            return Err(SettingError::new("timeout", "must be more than zero"));
        }
        let endpoint = Endpoint::new(address, tls, context)?;
        Ok(Output::plain(move |reporter| Sender {
            endpoint: endpoint.clone(),
            compression,
            timeout,
            size: CallSize::new(batch_size.map(|size| size.get() as usize)),
            client: None,
            reporter,
        }))
    }
}

struct Sender {
    endpoint: Endpoint,
    compression: Compression,
    timeout: std::time::Duration,
    size: CallSize,
    client: Option<Client>,
    reporter: Reporter,
}

impl Sender {
    async fn connect(&mut self) -> Result<Client> {
        self.client.take_if(Client::is_closed);
        if let Some(client) = self.client.take() {
            return Ok(client);
        }
        let (connection, compression) = self.open().await?;
        let greeted = in_time(self.timeout, Client::greet(connection, compression)).await;
        greeted.map_err(|cause| format!("no handshake with {}: {cause}", self.endpoint).into())
    }

    /// A connection, and the compression to use on it. With both deflate and TLS, Flume 1.11
    /// hangs up unless the TLS comes inside the zlib stream, so that is tried second.
    async fn open(&self) -> Result<(Connection, Compression)> {
        let error = match self.endpoint.connect().await {
            Ok(connection) => return Ok((connection, self.compression)),
            Err(error) => error,
        };
        let (Compression::Deflate, Some(other)) = (self.compression, self.endpoint.inside_zlib())
        else {
            return Err(error);
        };
        match other.connect().await {
            Ok(connection) => Ok((connection, Compression::None)),
            Err(second) if second.to_string() == error.to_string() => Err(error),
            Err(second) => Err(format!("{error}; and in the way of Flume 1.11, {second}").into()),
        }
    }

    /// Delivers one call's worth of events, and returns how many.
    async fn send(&mut self, waiting: &[Rows<'_>]) -> Result<usize> {
        loop {
            let mut client = self.connect().await?;
            let call = Call::new(waiting, self.size.limit());
            let (events, start) = (call.events, Instant::now());
            let answer = in_time(self.timeout, client.call(call)).await.map_err(|cause| {
                self.reporter.count(Reporter::POSSIBLY_REPEATED, events as u64);
                format!("a call to {} failed: {cause}", self.endpoint)
            })?;
            self.client = Some(client);
            let (now, peer) = (Instant::now(), &self.endpoint);
            match answer {
                Answer::Ok => {
                    self.size.taken(events, now);
                    return Ok(events);
                }
                _ if now - start < WAIT_FOR_ROOM && self.size.refused(events, now) => {}
                Answer::Failed => {
                    return Err(format!("{peer} takes no events: its channel is full").into());
                }
                Answer::Error(cause) => {
                    let cause = Printable(cause.as_bytes()).to_string();
                    return Err(format!("{peer} refused a call: {cause:.300}").into());
                }
            }
        }
    }
}

#[async_trait]
impl Sink for Sender {
    async fn write_some(&mut self, waiting: &[Rows<'_>]) -> Result<Option<usize>> {
        self.send(waiting).await.map(Some)
    }

    async fn write(&mut self, batch: &Batch) -> Result<Vec<Rejection>> {
        let mut rest = [Rows::all(batch)];
        while !rest[0].range.is_empty() {
            rest[0].range.start += self.send(&rest).await?;
        }
        Ok(Vec::new())
    }

    async fn check(&mut self) -> Result<()> {
        self.connect().await.map(drop)
    }
}

async fn in_time<T>(
    limit: std::time::Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.unwrap_or_else(|_| Err(format!("no answer within {limit:?}").into()))
}
