//! A connection to an Avro source.
//!
//! It makes one call at a time, because Flume runs calls that overlap in any order.

use std::io::Write;
use std::pin::pin;
use std::task::{Context, Waker};

use bytes::{Bytes, BytesMut};
use flate2::write::ZlibEncoder;
use flowctl_codec::avro::Reader;
use flowctl_plugin::Result;
use flowctl_plugin::net::Connection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::call::{self, Call};
use crate::incoming::Incoming;
use crate::rpc::{self, Answer};
use crate::{Compression, frame};

const LARGEST_REPLY: usize = 1 << 20;
/// Level 1 does without Huffman tables of its own, and gives a third more bytes.
const DEFLATE_LEVEL: u32 = 2;
/// How much is compressed at a time, while the peer inflates what came before.
const DEFLATE_STEP: usize = 128 << 10;

pub struct Client {
    connection: Connection,
    deflater: Option<ZlibEncoder<Vec<u8>>>,
    incoming: Incoming,
    input: BytesMut,
    serial: u32,
}

impl Client {
    /// Shakes hands, without sending an event.
    pub async fn greet(connection: Connection, compression: Compression) -> Result<Self> {
        let deflater = (compression == Compression::Deflate)
            .then(|| ZlibEncoder::new(Vec::new(), flate2::Compression::new(DEFLATE_LEVEL)));
        let incoming = Incoming::new(compression);
        let mut client = Self { connection, deflater, incoming, input: BytesMut::new(), serial: 0 };
        let reply = client.exchange(&call::greeting(client.serial)).await.map_err(|error| {
            let hint = "do both ends agree on `compression` and `tls`, and is this host allowed?";
            if error.is::<frame::Error>() { error } else { format!("{error}; {hint}").into() }
        })?;
        let mut reader = Reader::new(&reply);
        match rpc::read_greeting(&mut reader).and_then(|()| Answer::read(&mut reader)) {
            Ok(Answer::Ok | Answer::Failed) => Ok(client),
            _ => Err("it speaks Avro RPC, but not Flume's protocol".into()),
        }
    }

    pub async fn call(&mut self, mut call: Call) -> Result<Answer> {
        self.serial = self.serial.wrapping_add(1);
        let reply = self.exchange(call.frame(self.serial)).await?;
        Ok(Answer::read(&mut Reader::new(&reply)).map_err(|_| frame::Error::NotAvro)?)
    }

    /// Whether the peer closed the connection while it was idle, as it does when it restarts.
    pub fn is_closed(&mut self) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        let read = pin!(self.connection.read_buf(&mut self.input)).poll(&mut context);
        matches!(read, std::task::Poll::Ready(Ok(0) | Err(_)))
    }

    async fn exchange(&mut self, frame: &[u8]) -> Result<Bytes> {
        self.send(frame).await?;
        loop {
            match self.incoming.next(&mut self.input, LARGEST_REPLY)? {
                Some(reply) if reply.serial == self.serial => return Ok(reply.message),
                Some(_) => return Err(frame::Error::NotAvro.into()),
                None if self.connection.read_buf(&mut self.input).await? == 0 => {
                    return Err("the peer closed the connection".into());
                }
                None => {}
            }
        }
    }

    async fn send(&mut self, frame: &[u8]) -> std::io::Result<()> {
        match &mut self.deflater {
            None => self.connection.write_all(frame).await?,
            Some(deflater) => {
                let mut parts = frame.chunks(DEFLATE_STEP).peekable();
                while let Some(part) = parts.next() {
                    deflater.write_all(part)?;
                    if parts.peek().is_none() {
                        deflater.flush()?;
                    }
                    self.connection.write_all(&std::mem::take(deflater.get_mut())).await?;
                    tokio::task::yield_now().await;
                }
            }
        }
        self.connection.flush().await
    }
}
