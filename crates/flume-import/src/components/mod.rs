//! The converters: one module for each family of components.
//!
//! To add one, write a module with a `KINDS` table, list it in [`TABLES`], and remove its row from
//! `missing`. A converter says what it `becomes`, takes each key that it knows, and spells out
//! each default of Flume's that differs from ours.

mod avro;
mod basic;
mod channels;
mod exec;
mod file_roll;
mod files;
mod http;
mod interceptors;
mod lines;
mod missing;
mod network;

use crate::part::{Part, short_name};
use crate::yaml::Node;

const TABLES: &[&[Kind]] = &[
    avro::KINDS,
    basic::KINDS,
    channels::KINDS,
    exec::KINDS,
    file_roll::KINDS,
    files::KINDS,
    http::KINDS,
    interceptors::KINDS,
    lines::KINDS,
];

const BATCHES: &str = "a batch is as large as what is waiting";
const POLLING: &str = "sources wake when there is something to read";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Source,
    Interceptor,
    Channel,
    Sink,
}

/// A type of Flume's: its role, its alias and class names less `org.apache.flume.`, its converter.
type Kind = (Role, &'static [&'static str], fn(&mut Part));

pub fn convert(role: Role, part: &mut Part) {
    let Some(written) = part.word("type") else {
        return part.give_up("it has no `type` that can be read, so Flume does not run it".into());
    };
    part.was(&written);
    let name = short_name(&written);
    let is_named = |names: &[&str]| names.iter().any(|it| it.eq_ignore_ascii_case(&name));
    match TABLES.iter().copied().flatten().find(|kind| kind.0 == role && is_named(kind.1)) {
        Some((.., converter)) => converter(part),
        None => part.give_up(missing::explain(role, &written, is_named)),
    }
}

/// Carries the name of a character set over.
fn encoding(part: &mut Part, key: &str) {
    let Some(name) = part.word(key) else { return };
    match encoding_rs::Encoding::for_label(name.as_bytes()) {
        Some(encoding) if encoding == encoding_rs::UTF_8 => {}
        Some(_) => part.set("encoding", name.to_ascii_lowercase()),
        None => part.refuse(key, "is not an encoding that flowctl knows"),
    }
}

/// For the character sets that can only be UTF-8 here.
fn only_utf8(part: &mut Part, key: &str) {
    if !["utf-8", "utf8"].contains(&part.choice(key, "utf-8").as_str()) {
        part.refuse(key, "can only be UTF-8 here");
    }
}

/// Our limit is far above Flume's defaults, and is only ever raised.
fn line_limit(part: &mut Part, key: &str) {
    const OURS: u64 = 1 << 20;
    // Flume counts characters, and one of those takes up to three bytes.
    let Some(bytes) = part.number(key).map(|length| length.saturating_mul(3)) else { return };
    if bytes > OURS {
        part.set("max_line_size", Node::size(bytes));
    } else {
        part.differs(format!("lines longer than `{key}` stay whole, up to 1MiB"));
    }
}
