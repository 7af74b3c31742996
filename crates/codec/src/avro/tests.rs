use std::collections::BTreeMap;

use bytes::Bytes;
use flowctl_event::{Batch, Column};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

type Event = (Vec<(String, Vec<u8>)>, Vec<u8>);

fn decode(data: impl Into<Bytes>) -> Result<Batch, Error> {
    let data = data.into();
    let (mut reader, mut decoder) = (Reader::new(&data), EventDecoder::default());
    while !reader.rest().is_empty() {
        decoder.read(&mut reader)?;
    }
    decoder.finish(data.clone())
}

fn encode(batch: &Batch) -> Vec<u8> {
    let (encoder, mut out) = (EventEncoder::new(batch), Vec::new());
    (0..batch.len()).for_each(|row| encoder.write(row, &mut out));
    out
}

/// The other form that Avro allows: a block for each header, with its size.
fn encode_in_sized_blocks(events: &[Event]) -> Vec<u8> {
    let mut out = Vec::new();
    for (headers, body) in events {
        for (name, value) in headers {
            let mut block = Vec::new();
            put_bytes(name.as_bytes(), &mut block);
            put_bytes(value, &mut block);
            put_long(-1, &mut out);
            put_bytes(&block, &mut out);
        }
        put_long(0, &mut out);
        put_bytes(body, &mut out);
    }
    out
}

/// With the headers in the order of their names.
fn events_of(batch: &Batch) -> Vec<Event> {
    let headers = |row| batch.headers_of(row).map(|(name, value)| (name.into(), value.into()));
    (0..batch.len()).map(|row| (sorted(headers(row)), batch.body(row).into())).collect()
}

/// Of a name that is repeated, the last value stays.
fn sorted(headers: impl IntoIterator<Item = (String, Vec<u8>)>) -> Vec<(String, Vec<u8>)> {
    let mut map = BTreeMap::new();
    map.extend(headers);
    map.into_iter().collect()
}

/// Few names and values, so that runs, constants, gaps and repeated names all occur.
fn events() -> impl Strategy<Value = Vec<Event>> {
    let header = ("[ab日]?", prop::sample::select(vec![vec![], vec![b'x'], vec![0xff, 0]]));
    let event = (prop::collection::vec(header, 0..4), any::<Vec<u8>>(), 1..4usize);
    prop::collection::vec(event, 0..8).prop_map(|runs| {
        runs.into_iter().flat_map(|(headers, body, count)| vec![(headers, body); count]).collect()
    })
}

#[test]
fn an_event_has_the_bytes_that_flume_gives_it() {
    let mut batch = Batch::from_bodies(["hi"]);
    batch.set_header("k", Column::constant("v"));
    assert_eq!(encode(&batch), b"\x02\x02k\x02v\x00\x04hi");
}

#[test]
fn bodies_are_not_copied_and_a_shared_header_is_stored_once() {
    let event = |id: u8| (vec![("host".into(), "a".into()), ("id".into(), vec![id])], vec![id]);
    let data = Bytes::from(encode_in_sized_blocks(&[event(1), event(2)]));
    let batch = decode(data.clone()).unwrap();
    assert_eq!(batch.data().as_ptr(), data.as_ptr());
    assert!(matches!(batch.header("host"), Some(Column::Constant(_))));
    assert_eq!(batch.header("id").unwrap().get(1), Some(&[2][..]));
}

#[test]
fn what_would_take_too_much_memory_is_refused() {
    let named = |number: usize| (vec![(number.to_string(), vec![])], vec![]);
    let events: Vec<Event> = (0..=MAX_HEADER_NAMES).map(named).collect();
    let most = encode_in_sized_blocks(&events[1..]);
    assert_eq!(decode(most.clone()).unwrap().headers().len(), MAX_HEADER_NAMES);
    assert_eq!(decode(encode_in_sized_blocks(&events)).unwrap_err(), Error::TooManyNames);
    assert_eq!(decode([most, vec![0; 4000]].concat()).unwrap_err(), Error::TooManyEvents);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn numbers_come_back(number in any::<i64>(), shift in 0..64) {
        let mut out = Vec::new();
        put_long(number >> shift, &mut out);
        prop_assert_eq!(Reader::new(&out).long(), Ok(number >> shift));
    }

    #[test]
    fn events_come_back_from_either_form(events in events()) {
        let batch = decode(encode_in_sized_blocks(&events)).unwrap();
        let as_maps = |(headers, body): Event| (sorted(headers), body);
        let expected: Vec<_> = events.into_iter().map(as_maps).collect();
        prop_assert_eq!(&events_of(&batch), &expected);
        prop_assert_eq!(&events_of(&decode(encode(&batch)).unwrap()), &expected);
    }

    #[test]
    fn damaged_data_is_refused_or_gives_a_sound_batch(
        events in events(),
        flips in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut data = [encode_in_sized_blocks(&events), vec![0, 0]].concat();
        flips.iter().for_each(|(index, byte)| *index.get_mut(&mut data) = *byte);
        if let Ok(batch) = decode(data) {
            prop_assert_eq!(events_of(&decode(encode(&batch)).unwrap()), events_of(&batch));
        }
    }
}
