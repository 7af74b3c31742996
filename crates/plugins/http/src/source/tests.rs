use flowctl_codec::Compression;
use flowctl_plugin::event::{Batch, BatchBuilder};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const LIMIT: usize = 20_000;

/// Each event as `name=value ... | body`.
fn show(batch: &Batch) -> Vec<String> {
    let event = |row| {
        let header = |(name, value): (&str, &[u8])| format!("{name}={} ", value.escape_ascii());
        let mut headers: Vec<_> = batch.headers_of(row).map(header).collect();
        headers.sort();
        format!("{}| {}", headers.concat(), batch.body(row).escape_ascii())
    };
    (0..batch.len()).map(event).collect()
}

/// Feeds `bytes` in pieces of `step`, as the runtime does. Returns the statuses and the events.
fn serve(format: Format, bytes: &[u8], step: usize) -> (Vec<u16>, Vec<String>) {
    let server = Server { format, token: None, max_size: LIMIT };
    let (mut input, mut state) = (BytesMut::new(), ConnectionState::default());
    let (mut statuses, mut events, reporter) = (Vec::new(), Vec::new(), Reporter::new("test"));
    let pieces = bytes.chunks(step).map(|piece| (piece, Stream::Open));
    for (piece, stream) in pieces.chain([(&[][..], Stream::Closed)]) {
        input.extend_from_slice(piece);
        let mut before = usize::MAX;
        while std::mem::replace(&mut before, input.len()) > input.len() {
            let decoded = server.decode(&mut input, stream, &mut state, &reporter).unwrap();
            let status = decoded.reply.get(9..12).map(|it| str::from_utf8(it).unwrap());
            statuses.extend(status.map(|status| status.parse::<u16>().unwrap()));
            events.extend(decoded.batch.iter().flat_map(show));
            if decoded.close {
                return (statuses, events);
            }
        }
    }
    (statuses, events)
}

fn post(headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("POST / HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

fn chunked(body: &[u8], size: usize) -> Vec<u8> {
    let mut bytes = b"POST / HTTP/1.1\r\ntransfer-encoding: Chunked\r\n\r\n".to_vec();
    for chunk in body.chunks(size) {
        bytes.extend([format!("{:x};a=b\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    [&bytes[..], b"0\r\nSum: 1\r\n\r\n"].concat()
}

fn one(format: Format, headers: &str, body: &[u8]) -> (u16, Vec<String>) {
    let (statuses, events) = serve(format, &post(headers, body), 1 << 20);
    (statuses[0], events)
}

#[test]
fn flumes_array_is_read_with_numbers_as_written() {
    let body = br#"[{"headers":{"a":1.10,"b":true,"c":null},"body":"x\ty","id":1},{},{"body":7}]"#;
    assert_eq!(one(Format::Json, "", body).1, ["a=1.10 b=true | x\\ty", "| ", "| 7"]);
    let escaped = br#"[{"body":"\"a\\\/\nb"},{"body":"\"\u0041\r"}]"#;
    assert_eq!(one(Format::Json, "", escaped).1, show(&Batch::from_bodies(["\"a\\/\nb", "\"A\r"])));
    for bad in ["", "{}", "[1]", r#"[{"body":"a"},{"msg":"b"}]"#, r#"[{"body":{}}]"#, "[] x"] {
        assert_eq!(one(Format::Json, "", bad.as_bytes()), (400, vec![]), "{bad}");
    }
}

#[test]
fn every_charset_gives_the_same_event() {
    let text = r#"[{"body":"日志"}]"#;
    let marked = format!("\u{feff}{text}");
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    let utf32 = |text: &str, order: fn(u32) -> [u8; 4]| {
        text.chars().flat_map(|it| order(it.into())).collect()
    };
    let bodies: [(&str, Vec<u8>); 7] = [
        ("UTF-8", marked.clone().into()),
        ("UTF-16", utf16(text, u16::to_be_bytes)),
        ("UTF-16", utf16(&marked, u16::to_be_bytes)),
        ("\"utf-16\"", utf16(&marked, u16::to_le_bytes)),
        ("UTF-32", utf32(text, u32::to_be_bytes)),
        ("UTF-32", utf32(&marked, u32::to_le_bytes)),
        ("gbk", encoding_rs::GBK.encode(text).0.into()),
    ];
    let expected = (200, show(&Batch::from_bodies(["日志"])));
    assert_eq!(one(Format::Json, "Content-Type: text/plain\r\n", text.as_bytes()), expected);
    for (charset, body) in bodies {
        let header = format!("Content-Type: application/json; charset={charset}\r\n");
        assert_eq!(one(Format::Json, &header, &body), expected, "{charset}");
    }
    assert_eq!(one(Format::Json, "Content-Type: a/b; charset=x\r\n", b"[]").0, 415);
    assert_eq!(one(Format::Json, "", b"[{\"body\":\"\xff\"}]").0, 400);
}

#[test]
fn a_json_line_is_unwrapped_only_if_nothing_would_be_lost() {
    let body = b"{\"headers\":{\"a\":\"b\"},\"body\":\"c\"}\r\n\n{\"body\":\"d\",\"n\":1}\n[1]";
    let expected = ["a=b | c", r#"| {\"body\":\"d\",\"n\":1}"#, "| [1]"];
    assert_eq!(one(Format::JsonLines, "", body).1, expected);
    assert_eq!(one(Format::JsonLines, "", b"1\n{oops\n"), (400, vec![]));
}

#[test]
fn ambiguous_or_oversized_requests_are_refused_before_their_body() {
    let chunks = "Transfer-Encoding: chunked\r\n\r\n";
    for (rest, status) in [
        ("Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        ("Content-Length: +1\r\n\r\n", 400),
        (&format!("Content-Length: 1\r\n{chunks}"), 400),
        ("Transfer-Encoding: gzip, chunked\r\n\r\n", 400),
        ("Expect: 100-continue\r\nContent-Length: 99999999999999999999999\r\n\r\n", 413),
        (&format!("{chunks}ffffffffffffffff\r\n"), 413),
        (&format!("{chunks}1\r\nab\r\n0\r\n\r\n"), 400),
        (&format!("{chunks}\r\n\r\n"), 400),
        ("Content-Encoding: br\r\n\r\n", 415),
        (&format!("Long: {}", "x".repeat(20_000)), 431),
    ] {
        let bytes = [format!("POST / HTTP/1.1\r\n{rest}").into(), post("", b"next")].concat();
        assert_eq!(serve(Format::Raw, &bytes, 1000), (vec![status], vec![]), "{rest:.80}");
    }
}

#[test]
fn what_would_swell_in_memory_is_refused() {
    let gzip = |size| Compression::Gzip.member(vec![vec![b'x'; size].into()]).unwrap().concat();
    let status = |body: &[u8]| one(Format::Raw, "Content-Encoding: gzip\r\n", body).0;
    assert_eq!([status(&gzip(LIMIT)), status(&gzip(LIMIT + 1))], [200, 413]);
    assert_eq!(status(&gzip(LIMIT)[..30]), 400);

    let names: Vec<_> = (0..300).map(|name| format!(r#"{{"headers":{{"{name}":1}}}}"#)).collect();
    assert_eq!(one(Format::Json, "", format!("[{}]", names.join(",")).as_bytes()), (413, vec![]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn pipelined_requests_give_their_events_however_they_are_cut(
        requests in prop::collection::vec(
            (any::<(Vec<u8>, String, Vec<u8>)>(), prop::option::of(1..50usize)),
            1..4,
        ),
        step in 1..300usize,
    ) {
        let (mut sent, mut expected) = (Vec::new(), Vec::new());
        for ((body, name, value), chunk_size) in &requests {
            let mut events = BatchBuilder::default();
            events.push(body).header(name, value).push(name.as_bytes());
            let batch = events.finish();
            expected.extend(show(&batch));
            let lines: Vec<u8> = flowctl_codec::Format::Json.encode(batch).flatten().collect();
            sent.extend(chunk_size.map_or_else(|| post("", &lines), |size| chunked(&lines, size)));
        }
        prop_assert_eq!(serve(Format::JsonLines, &sent, step), (vec![200; requests.len()], expected));
    }

    #[test]
    fn a_damaged_request_is_taken_whole_or_not_at_all(
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
        step in 1..40usize,
    ) {
        let body = br#"[{"headers":{"a":"b"},"body":"c"},{"body":"d"}]"#;
        let mut bytes = [chunked(body, 20), post("", body)].concat();
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        let (statuses, events) = serve(Format::Json, &bytes, step);
        prop_assert_eq!(events.len(), 2 * statuses.iter().filter(|&&it| it == 200).count());
        prop_assert_eq!((statuses, events), serve(Format::Json, &bytes, 1000));
    }
}
