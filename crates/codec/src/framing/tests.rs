use std::collections::BTreeMap;

use bytes::BytesMut;
use flowctl_plugin::Reporter;
use flowctl_plugin::settings::{Duration, Size};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn framing(max_size: u64, encoding: &str, start: Option<&str>) -> Framing {
    let multiline = start.map(|start| Multiline {
        start: start.parse().unwrap(),
        timeout: Duration::secs(1),
        max_lines: 3,
    });
    Framing::new(MaxLineSize(Size(max_size)), encoding.parse().unwrap(), multiline).unwrap()
}

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    bodies: Vec<Vec<u8>>,
    offsets: Vec<u64>,
    lines: usize,
    counters: BTreeMap<String, u64>,
}

impl Outcome {
    fn texts(&self) -> Vec<&str> {
        self.bodies.iter().map(|body| str::from_utf8(body).unwrap()).collect()
    }
}

fn frame<'a>(mut framer: Framer, chunks: impl IntoIterator<Item = &'a [u8]>) -> Outcome {
    let (mut input, mut outcome) = (BytesMut::new(), Outcome::default());
    let reporter = Reporter::new("test");
    let open = chunks.into_iter().map(|chunk| (chunk, Flush::Nothing));
    for (chunk, flush) in open.chain([(&[][..], Flush::Everything)]) {
        input.extend_from_slice(chunk);
        if let Some(Framed { batch, offsets, lines }) = framer.take(&mut input, flush, &reporter) {
            outcome.bodies.extend(batch.bodies().map(<[u8]>::to_vec));
            outcome.offsets.extend(offsets);
            outcome.lines += lines;
        }
    }
    assert!(input.is_empty());
    Outcome { counters: reporter.counters(), ..outcome }
}

fn whole(framing: &Framing, input: &[u8]) -> Outcome {
    frame(Framer::new(framing), [input])
}

fn encode(encoding: &str, text: &str) -> Vec<u8> {
    match encoding {
        "utf-16le" => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        "utf-16be" => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => encoding.parse::<Encoding>().unwrap().0.encode(text).0.into_owned(),
    }
}

#[test]
fn plain_lines_are_not_copied_and_any_bytes_pass() {
    let mut input = BytesMut::from(&b"\xff\xfeone\n\ntwo\nrest"[..]);
    let address = input.as_ptr();
    let mut framer = Framer::new(&framing(64, "utf-8", None));
    let framed = framer.take(&mut input, Flush::Nothing, &Reporter::new("test")).unwrap();
    assert_eq!(framed.batch.as_lines(), Some(&b"\xff\xfeone\n\ntwo\n"[..]));
    assert_eq!(framed.batch.data().as_ptr(), address);
    assert_eq!((framed.offsets, framer.offset(), &input[..]), (vec![0, 6, 7], 11, &b"rest"[..]));
}

#[test]
fn the_mark_and_a_cr_before_lf_are_stripped() {
    let outcome = whole(&framing(64, "utf-8", None), "\u{FEFF}a\r\nb\rc\n\u{FEFF}d".as_bytes());
    assert_eq!(outcome.texts(), ["a", "b\rc", "\u{FEFF}d"]);
    assert_eq!(outcome.offsets, [3, 6, 10]);
}

#[test]
fn the_mark_decides_the_byte_order_also_on_resuming() {
    // Both characters have the byte of LF in them.
    let (framing, raw) = (framing(64, "utf-16", None), encode("utf-16be", "\u{FEFF}上\r\nਊ\n"));
    assert_eq!(whole(&framing, &raw).texts(), ["上", "ਊ"]);
    assert_eq!(frame(Framer::resume(&framing, 8, &raw), [&raw[8..]]).texts(), ["ਊ"]);
}

#[test]
fn a_bad_byte_costs_only_itself() {
    let outcome = whole(&framing(64, "gbk", None), b"a\xffb\xd6\xd0\x81\n\x81 c\n");
    assert_eq!(outcome.texts(), ["a\u{FFFD}b中\u{FFFD}", "\u{FFFD} c"]);
    assert_eq!(outcome.counters[UNDECODABLE_BYTES], 3);
}

#[test]
fn an_overlong_line_is_split_between_characters_and_counted() {
    let outcome =
        whole(&framing(16, "utf-8", None), "0123456789abcdef\r\n中中中中中中\n".as_bytes());
    assert_eq!(outcome.texts(), ["0123456789abcdef", "中中中中中", "中"]);
    assert_eq!((outcome.lines, outcome.counters[LINES_SPLIT]), (2, 1));
}

#[test]
fn records_are_joined_and_capped_by_lines_and_by_bytes() {
    let input = b" x\nA\r\n 1\r\nB\n 1\n 2\n 3\nC\n 0123456789abcde\n";
    let outcome = whole(&framing(16, "utf-8", Some(r"^\S")), input);
    assert_eq!(outcome.texts(), [" x", "A\n 1", "B\n 1\n 2", " 3", "C", " 0123456789abcde"]);
    assert_eq!((outcome.lines, outcome.counters[RECORDS_SPLIT]), (9, 2));
}

#[test]
fn a_pending_record_stays_raw_until_it_times_out() {
    let mut framer = Framer::new(&framing(64, "utf-8", Some("^A")));
    let (mut input, reporter) = (BytesMut::from("A\n 1\n 2"), Reporter::new("test"));
    assert!(framer.take(&mut input, Flush::Nothing, &reporter).is_none());
    assert_eq!((framer.offset(), input.len(), framer.timeout().is_some()), (0, 7, true));
    let framed = framer.take(&mut input, Flush::Record, &reporter).unwrap();
    assert_eq!(framed.batch.body(0), b"A\n 1");
    assert_eq!((framer.offset(), &input[..], framer.timeout()), (5, &b" 2"[..], None));
}

#[test]
fn new_settings_take_over_what_was_pending() {
    let mut framer = Framer::new(&framing(64, "utf-8", Some("^A")));
    let (mut input, reporter) = (BytesMut::from("A\n 1\n"), Reporter::new("test"));
    assert!(framer.take(&mut input, Flush::Nothing, &reporter).is_none());
    framer.follow(&framing(64, "utf-8", None));
    assert_eq!(framer.take(&mut input, Flush::Nothing, &reporter).unwrap().batch.len(), 2);
}

#[test]
fn a_flush_inside_a_utf16_unit_costs_only_that_character() {
    let (raw, reporter) = (encode("utf-16le", "abc\nd\n"), Reporter::new("test"));
    let mut framer = Framer::new(&framing(64, "utf-16le", None));
    framer.take(&mut BytesMut::from(&raw[..3]), Flush::Everything, &reporter).unwrap();
    assert_eq!(frame(framer, [&raw[3..]]).texts(), ["c", "d"]);
}

/// Searching the whole line again for each piece would take hours.
#[test]
fn a_long_line_in_small_pieces_is_searched_once() {
    let line = vec![b'x'; 16 << 20];
    let outcome = frame(Framer::new(&framing(32 << 20, "utf-8", None)), line.chunks(64));
    assert!(outcome.bodies == [line]);
}

const ENCODINGS: &[&str] = &["utf-8", "gb18030", "utf-16le", "utf-16be"];

proptest! {
    #![proptest_config(Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_chunking_of_any_bytes_gives_the_same_events(
        input in prop::collection::vec(select(&b"\n\r\0\0AA 0\x1b$B\x81\xbb\xbf\xd8\xdc\xef\xfe\xff"[..]), 0..200),
        encoding in select([ENCODINGS, &["shift_jis", "iso-2022-jp", "euc-jp", "big5"]].concat()),
        start in select(&[None, Some("^A")][..]),
        (max_size, chunk) in (16..24_u64, 1..9_usize),
    ) {
        let framing = framing(max_size, encoding, start);
        prop_assert_eq!(frame(Framer::new(&framing), input.chunks(chunk)), whole(&framing, &input));
    }

    #[test]
    fn text_survives_and_reading_can_resume_at_any_event(
        lines in prop::collection::vec("[A 中上ਊé😀]{0,12}", 1..12),
        encoding in select(ENCODINGS),
        start in select(&[None, Some("^A")][..]),
        (max_size, newline) in (16..40_u64, select(&["\n", "\r\n"][..])),
    ) {
        let framing = framing(max_size, encoding, start);
        let raw = encode(encoding, &(lines.join(newline) + newline));
        let outcome = whole(&framing, &raw);
        prop_assert_eq!(outcome.texts().concat().replace('\n', ""), lines.concat());
        prop_assert_eq!(outcome.lines, lines.len());
        for (row, &offset) in outcome.offsets.iter().enumerate() {
            let rest = frame(Framer::resume(&framing, offset, &raw), [&raw[offset as usize..]]);
            prop_assert_eq!(&rest.bodies[..], &outcome.bodies[row..]);
        }
    }
}
