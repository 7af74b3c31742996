use std::io::Write;

use flate2::write::ZlibEncoder;
use flowctl_codec::avro::{Reader, put_bytes};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::incoming::Incoming;
use crate::rpc::{self, Answer};

const LIMIT: usize = 1 << 20;

/// One connection, driven as the listener drives it.
#[derive(Default)]
struct Peer {
    input: BytesMut,
    state: ConnectionState,
    bodies: Vec<Vec<u8>>,
    replies: BytesMut,
}

impl Peer {
    fn send(&mut self, server: &Server, bytes: &[u8]) -> Result<()> {
        self.input.extend_from_slice(bytes);
        loop {
            let (before, reporter) = (self.input.len(), Reporter::new("test"));
            let decoded =
                server.decode(&mut self.input, Stream::Open, &mut self.state, &reporter)?;
            self.bodies.extend(decoded.batch.iter().flat_map(|it| it.bodies().map(Vec::from)));
            self.replies.extend(decoded.reply);
            if !decoded.has_more && (self.input.len() == before || self.input.is_empty()) {
                return Ok(());
            }
        }
    }

    fn answers(&mut self, compression: Compression) -> Vec<(u32, Answer)> {
        let (mut incoming, mut answers) = (Incoming::new(compression), Vec::new());
        while let Some(frame) = incoming.next(&mut self.replies, LIMIT).unwrap() {
            let mut reader = Reader::new(&frame.message);
            if answers.is_empty() {
                rpc::read_greeting(&mut reader).unwrap();
            }
            answers.push((frame.serial, Answer::read(&mut reader).unwrap()));
        }
        answers
    }
}

fn call(is_first: bool, bodies: &[Vec<u8>]) -> Vec<u8> {
    let mut message = Vec::new();
    is_first.then(|| rpc::put_greeting(&mut message));
    rpc::put_call(bodies.len(), &mut message);
    for body in bodies {
        message.push(0);
        put_bytes(body, &mut message);
    }
    message.push(rpc::END_OF_EVENTS);
    message
}

/// An empty buffer, and then buffers of `size` bytes.
fn framed(serial: u32, message: &[u8], size: usize) -> Vec<u8> {
    let mut out = [serial, message.chunks(size).len() as u32 + 1, 0].map(u32::to_be_bytes).concat();
    for buffer in message.chunks(size) {
        out.extend((buffer.len() as u32).to_be_bytes());
        out.extend(buffer);
    }
    out
}

fn compressed(compression: Compression, plain: Vec<u8>) -> Vec<u8> {
    if compression == Compression::None {
        return plain;
    }
    let mut zlib = ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    zlib.write_all(&plain).and_then(|()| zlib.flush()).unwrap();
    zlib.get_ref().clone()
}

fn conversation(calls: &[Vec<Vec<u8>>], buffer_size: usize) -> Vec<u8> {
    let frame =
        |(serial, bodies): (u32, &Vec<_>)| framed(serial, &call(serial == 0, bodies), buffer_size);
    (0..).zip(calls).flat_map(frame).collect()
}

fn calls() -> impl Strategy<Value = Vec<Vec<Vec<u8>>>> {
    prop::collection::vec(prop::collection::vec(any::<Vec<u8>>(), 0..4), 1..5)
}

fn compressions() -> impl Strategy<Value = Compression> {
    prop::sample::select(vec![Compression::None, Compression::Deflate])
}

#[test]
fn a_bad_call_is_refused_whole_and_the_connection_goes_on() {
    let (server, mut peer) = (Server::new(Compression::None, LIMIT), Peer::default());
    let two = call(false, &["a".into(), "b".into()]);
    let messages: [&[u8]; 5] = [
        &call(true, &[]),
        &two[..two.len() - 2],
        &[&two[..], b"\x00\x02c"].concat(),
        b"\x00\x08ping",
        b"\x00\x0cappend\x02\x02k\x02v\x00\x04hi",
    ];
    for (serial, message) in (0..).zip(messages) {
        peer.send(&server, &framed(serial, message, 100)).unwrap();
    }
    assert_eq!(peer.bodies, [b"hi"]);
    let is_error = |(_, answer): &(_, _)| matches!(answer, Answer::Error(_));
    let errors: Vec<_> = peer.answers(Compression::None).iter().map(is_error).collect();
    assert_eq!(errors, [false, true, true, true, false]);
}

#[test]
fn silence_ends_a_connection_only_in_the_middle_of_a_call() {
    for compression in [Compression::None, Compression::Deflate] {
        let (server, whole) = (Server::new(compression, LIMIT), conversation(&[vec![]], 50));
        for (sent, is_stalled) in [(&whole[..], false), (&whole[..99], true)] {
            let mut peer = Peer::default();
            peer.send(&server, &compressed(compression, sent.to_vec())).unwrap();
            let reporter = Reporter::new("test");
            let mut decode =
                |stream| server.decode(&mut peer.input, stream, &mut peer.state, &reporter);
            assert_eq!(decode(Stream::Open).unwrap().wake_after.is_some(), is_stalled);
            assert_eq!(decode(Stream::Quiet).is_err(), is_stalled);
        }
    }
}

#[test]
fn what_requests_grow_by_is_bounded_for_all_connections_together() {
    let server = Server::new(Compression::Deflate, LIMIT);
    let most = [frame::prefix(0, LIMIT - 50), vec![0; LIMIT - 100]].concat();
    let most = compressed(Compression::Deflate, most);
    let hoard = || {
        let mut peer = Peer::default();
        peer.send(&server, &most).is_ok().then_some(peer)
    };
    let mut hoarders: Vec<_> = std::iter::from_fn(hoard).take(100).collect();
    assert_eq!(hoarders.len(), budget::LARGEST_REQUESTS);

    let (mut honest, calls) = (Peer::default(), [vec![vec![7; 10_000]]]);
    for byte in compressed(Compression::Deflate, conversation(&calls, 8192)) {
        honest.send(&server, &[byte]).unwrap();
    }
    assert_eq!(honest.bodies, calls[0]);
    let large = compressed(Compression::Deflate, conversation(&[vec![vec![7; 100_000]]], 8192));
    let mut refused = Peer::default();
    refused.send(&server, &large).unwrap();
    assert_eq!(refused.answers(Compression::Deflate), [(0, Answer::Failed)]);
    assert!(refused.bodies.is_empty());

    hoarders.pop();
    assert!(hoard().is_some());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn it_makes_no_difference_where_buffers_reads_and_edits_fall(
        calls in calls(),
        compression in compressions(),
        buffer_size in 1..300usize,
        read_size in 1..3000usize,
    ) {
        let mut peer = Peer::default();
        let mut server = Server::new(compression, LIMIT);
        for read in compressed(compression, conversation(&calls, buffer_size)).chunks(read_size) {
            peer.send(&server, read).unwrap();
            server = Server::new(Compression::None, LIMIT);
        }
        prop_assert_eq!(&peer.bodies, &calls.concat());
        let expected: Vec<_> = (0..calls.len() as u32).map(|serial| (serial, Answer::Ok)).collect();
        prop_assert_eq!(peer.answers(compression), expected);
    }

    #[test]
    fn a_conversation_that_is_cut_short_gives_whole_calls(
        calls in calls(),
        compression in compressions(),
        cut in any::<prop::sample::Index>(),
    ) {
        let (mut peer, wire) = (Peer::default(), compressed(compression, conversation(&calls, 50)));
        peer.send(&Server::new(compression, LIMIT), &wire[..cut.index(wire.len())]).unwrap();
        let confirmed = peer.answers(compression).len();
        prop_assert_eq!(peer.bodies, calls[..confirmed].concat());
    }

    #[test]
    fn damage_never_panics_or_takes_memory(
        calls in calls(),
        compression in compressions(),
        flips in prop::collection::vec(any::<(prop::sample::Index, u8, bool)>(), 1..5),
    ) {
        let damage = |mut bytes: Vec<u8>, on_the_wire: bool| {
            let flips = flips.iter().filter(|flip| flip.2 == on_the_wire);
            flips.for_each(|(index, byte, _)| *index.get_mut(&mut bytes) = *byte);
            bytes
        };
        let wire = damage(compressed(compression, damage(conversation(&calls, 50), false)), true);
        let mut peer = Peer::default();
        let _ = peer.send(&Server::new(compression, LIMIT), &wire);
        prop_assert!(peer.input.capacity() <= 2 * wire.len());
        let answers = peer.answers(compression);
        prop_assert!(peer.bodies.is_empty() || answers.iter().any(|(_, it)| *it == Answer::Ok));
    }
}
