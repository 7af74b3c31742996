//! Both ends of Flume's Avro RPC, written apart from the product's, for tests without Java.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::{OrPanic, connect};

/// The end of a reply: no metadata, no error, and the status.
pub const OK: &[u8] = &[0, 0, 0];
pub const FAILED: &[u8] = &[0, 0, 2];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    pub headers: Vec<(Vec<u8>, Vec<u8>)>,
    pub body: Vec<u8>,
}

impl Event {
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self { headers: Vec::new(), body: body.into() }
    }

    pub fn with(mut self, name: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }
}

/// A Java client's first words: two hashes that the server does not know, and no protocol text.
pub fn handshake() -> Vec<u8> {
    [&[7; 16][..], &[0], &[7; 16], &[2, 0]].concat()
}

/// A call of `appendBatch`, with a block for each event and header.
pub fn append_batch(events: &[Event]) -> Vec<u8> {
    let mut out = vec![0];
    put_bytes(b"appendBatch", &mut out);
    for Event { headers, body } in events {
        out.push(2);
        for (name, value) in headers {
            out.push(2);
            put_bytes(name, &mut out);
            put_bytes(value, &mut out);
        }
        out.push(0);
        put_bytes(body, &mut out);
    }
    out.push(0);
    out
}

/// A message in buffers of 8 KiB, as Flume cuts it.
pub fn frame(serial: u32, message: &[u8]) -> Vec<u8> {
    let mut out = [serial, message.chunks(8192).len() as u32].map(u32::to_be_bytes).concat();
    for buffer in message.chunks(8192) {
        out.extend((buffer.len() as u32).to_be_bytes());
        out.extend_from_slice(buffer);
    }
    out
}

/// The next serial number and message.
pub fn read_frame(stream: &mut impl Read) -> io::Result<(u32, Vec<u8>)> {
    fn word(stream: &mut impl Read) -> io::Result<u32> {
        let mut bytes = [0; 4];
        stream.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes))
    }
    let (serial, mut message) = (word(stream)?, Vec::new());
    for _ in 0..word(stream)? {
        let start = message.len();
        message.resize(start + word(stream)? as usize, 0);
        stream.read_exact(&mut message[start..])?;
    }
    Ok((serial, message))
}

/// A connection to an Avro source, with the handshake done.
pub struct Client(pub TcpStream);

impl Client {
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        let mut client = Self(connect(address));
        client.send(&[handshake(), append_batch(&[])].concat());
        assert!(client.reply().ends_with(OK));
        client
    }

    #[track_caller]
    pub fn send(&mut self, message: &[u8]) {
        self.0.write_all(&frame(1, message)).or_panic("send a call");
    }

    #[track_caller]
    pub fn reply(&mut self) -> Vec<u8> {
        read_frame(&mut self.0).or_panic("read a reply").1
    }

    #[track_caller]
    pub fn append(&mut self, events: &[Event]) -> Vec<u8> {
        self.send(&append_batch(events));
        self.reply()
    }
}

/// An Avro source that keeps what it takes. It listens until the process ends.
#[derive(Clone, Default)]
pub struct Collector(Arc<Mutex<Vec<Vec<Event>>>>);

impl Collector {
    /// `takes` is given each call that has events, and may take its time.
    #[track_caller]
    pub fn start(
        address: SocketAddr,
        takes: impl Fn(&Collector, &[Event]) -> bool + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).or_panic(format_args!("listen on {address}"));
        let (collector, takes) = (Self::default(), Arc::new(takes));
        let shared = collector.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (collector, takes) = (shared.clone(), takes.clone());
                thread::spawn(move || collector.serve(stream, &*takes));
            }
        });
        collector
    }

    /// How many events each call had that was taken.
    pub fn call_sizes(&self) -> Vec<usize> {
        self.0.lock().or_panic("read the calls").iter().map(Vec::len).collect()
    }

    pub fn events(&self) -> Vec<Event> {
        self.0.lock().or_panic("read the calls").concat()
    }

    /// The bodies, each with a line end.
    pub fn lines(&self) -> Vec<u8> {
        self.events().into_iter().flat_map(|event| event.body.into_iter().chain(*b"\n")).collect()
    }

    fn serve(
        &self,
        mut stream: TcpStream,
        takes: &impl Fn(&Self, &[Event]) -> bool,
    ) -> io::Result<()> {
        let mut greeting: &[u8] = &[0; 4];
        loop {
            let (serial, message) = read_frame(&mut stream)?;
            // Only the first call can hold a handshake, and flowctl's has no events.
            let events = if greeting.is_empty() { events_of(&message) } else { Vec::new() };
            let is_taken = events.is_empty() || takes(self, &events);
            if is_taken && !events.is_empty() {
                self.0.lock().or_panic("keep a call").push(events);
            }
            let reply = [std::mem::take(&mut greeting), if is_taken { OK } else { FAILED }];
            stream.write_all(&frame(serial, &reply.concat()))?;
        }
    }
}

fn events_of(call: &[u8]) -> Vec<Event> {
    let mut rest = call.strip_prefix(b"\x00\x16appendBatch").expect("a call of `appendBatch`");
    let events = take_blocks(&mut rest, |rest| Event {
        headers: take_blocks(rest, |rest| (take_bytes(rest), take_bytes(rest))),
        body: take_bytes(rest),
    });
    assert!(rest.is_empty());
    events
}

fn take_blocks<T>(rest: &mut &[u8], item: impl Fn(&mut &[u8]) -> T) -> Vec<T> {
    let mut items = Vec::new();
    while let count @ 1.. = take_length(rest) {
        items.extend((0..count).map(|_| item(rest)));
    }
    items
}

fn take_bytes(rest: &mut &[u8]) -> Vec<u8> {
    let length = take_length(rest);
    rest.split_off(..length).expect("the bytes are there").to_vec()
}

fn take_length(rest: &mut &[u8]) -> usize {
    let last = rest.iter().position(|byte| *byte < 0x80).expect("the number ends");
    let bytes = rest.split_off(..=last).unwrap_or_default();
    bytes.iter().rev().fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f)) / 2
}

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    let mut rest = bytes.len() * 2;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
    out.extend_from_slice(bytes);
}
