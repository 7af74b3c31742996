use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::time::Clock;

/// Each event as `name=value ... | body`.
fn show(batch: &Batch) -> Vec<String> {
    let event = |row| {
        let header = |(name, value): (&str, &[u8])| format!("{name}={} ", value.escape_ascii());
        let headers: String = batch.headers_of(row).map(header).collect();
        format!("{headers}| {}", batch.body(row).escape_ascii())
    };
    (0..batch.len()).map(event).collect()
}

/// Feeds `bytes` in pieces of `step`, as the runtime does, and then closes.
fn receive(bytes: &[u8], step: usize, max_size: usize) -> (Vec<String>, Option<String>) {
    let decoder = Decoder { max_size, keep_fields: false, zone: TimeZone::UTC };
    let (mut input, mut state, mut events) = (BytesMut::new(), Default::default(), Vec::new());
    let reporter = Reporter::new("test");
    let pieces = bytes.chunks(step).map(|piece| (piece, Stream::Open));
    for (piece, stream) in pieces.chain([(&[][..], Stream::Closed)]) {
        input.extend_from_slice(piece);
        let mut before = usize::MAX;
        while std::mem::replace(&mut before, input.len()) > input.len() {
            match Protocol::decode(&decoder, &mut input, stream, &mut state, &reporter) {
                Ok(decoded) => events.extend(decoded.batch.iter().flat_map(show)),
                Err(error) => return (events, Some(error.to_string())),
            }
        }
    }
    assert!(input.is_empty());
    (events, None)
}

fn events(text: &str) -> Vec<String> {
    receive(text.as_bytes(), 1 << 20, 200).0
}

#[test]
fn the_fields_of_both_formats_become_headers() {
    assert_eq!(
        events(
            "<165>1 2003-10-11T22:14:15.003999-07:00 box app 87 ID4 [a b=\"c\"] hi\r\n\
             <0>1 - - - - - -\n\n\
             <34>2003-10-11T22:14:15Z box su[7]: failed\n\
             <34>2003-10-11T22:14:15Z su: no host\n"
        ),
        [
            "Facility=20 Severity=5 priority=165 timestamp=1065935655003 version=1 host=box \
             app_name=app proc_id=87 msg_id=ID4 | app 87 ID4 [a b=\\\"c\\\"] hi",
            "Facility=0 Severity=0 priority=0 version=1 | - - - -",
            "Facility=4 Severity=2 priority=34 timestamp=1065910455000 host=box app_name=su \
             proc_id=7 | su[7]: failed",
            "Facility=4 Severity=2 priority=34 timestamp=1065910455000 app_name=su | su: no host",
        ]
    );
}

#[test]
fn what_does_not_parse_is_whole_and_marked() {
    for line in ["plain", "<192>1 - - - - - -", "<>x", "404 not found", "<1x>Oct 11 22:14:15 a b"] {
        assert_eq!(events(&format!("{line}\n")), [format!("flume.syslog.status=Invalid | {line}")]);
    }
    for rest in ["no time", "Feb 30 10:00:00 a b", "1 2003-13-11T22:14:15Z a b c d - e", "1 - a"] {
        let headers = "Facility=1 Severity=5 priority=13 flume.syslog.status=Invalid";
        assert_eq!(events(&format!("<13>{rest}\n")), [format!("{headers} | <13>{rest}")]);
    }
}

#[test]
fn a_time_without_a_year_is_the_nearest_one_in_the_senders_zone() {
    let zone = TimeZone::fixed(Offset::from_hours(8).unwrap());
    for (now, text, expected) in [
        ("2026-01-01T00:00:00Z", "Dec 31 23:59:59", "2025-12-31T15:59:59Z"),
        ("2026-12-31T10:00:00Z", "Jan  1 08:00:00", "2027-01-01T00:00:00Z"),
        ("2026-06-01T00:00:00Z", "Jun 2 08:00:00.25", "2026-06-02T00:00:00.25Z"),
        ("2029-01-05T00:00:00Z", "Feb 29 08:00:00", "2028-02-29T00:00:00Z"),
    ] {
        let (millis, _) = Clock::new(&zone, now.parse().unwrap()).rfc3164(text.as_bytes()).unwrap();
        assert_eq!(millis, expected.parse::<Timestamp>().unwrap().as_millisecond(), "{text}");
    }
}

#[test]
fn long_and_cut_messages_are_marked_and_a_huge_length_is_refused() {
    let marked = |body| format!("flume.syslog.status=Incomplete | {body}");
    let (found, error) = receive(b"0123456789abcdef<1>x\n9 <a", 3, 16);
    assert_eq!((found, error), (["0123456789abcdef", "<1>x", "<a"].map(marked).to_vec(), None));

    let (found, error) = receive(b"good\n4000000000 <1>x", 100, 16);
    assert_eq!(found, ["flume.syslog.status=Invalid | good"]);
    assert!(error.unwrap().contains("declares 4000000000 bytes"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn messages_in_any_mix_of_framings_come_out_as_sent(
        messages in prop::collection::vec(
            (0..=191u8, 0..4_000_000_000_000i64, -12..=14i8, "[ab]{1,2}", "[a-z<0-9 ]{0,20}", any::<bool>()),
            1..8,
        ),
        step in 1..400usize,
    ) {
        let (mut sent, mut expected) = (String::new(), Vec::new());
        for (priority, millis, hours, host, text, is_counted) in messages {
            let time = Timestamp::from_millisecond(millis).unwrap();
            let time = time.display_with_offset(Offset::from_hours(hours).unwrap());
            let message = format!("<{priority}>1 {time} {host} - - - - {text}");
            sent += &match is_counted {
                true => format!("{} {message}", message.len()),
                false => format!("{message}\n"),
            };
            expected.push(format!(
                "Facility={} Severity={} priority={priority} timestamp={millis} version=1 \
                 host={host} | - - - - {text}",
                priority / 8,
                priority % 8
            ));
        }
        prop_assert_eq!(receive(sent.as_bytes(), step, 200), (expected, None));
    }

    #[test]
    fn damaged_input_gives_the_same_events_however_it_is_cut(
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..6),
        step in 1..40usize,
        max_size in 16..80usize,
    ) {
        let mut bytes = b"<34>Oct 11 22:14:15 box su[1]: a\r\n16 <0>1 - - - - - -\
            <165>1 2003-10-11T22:14:15.003+01:00 box app 1 2 - b\n".to_vec();
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        prop_assert_eq!(receive(&bytes, step, max_size), receive(&bytes, 1000, max_size));
    }
}
