//! The `TAILDIR` and `spooldir` sources.

use super::Role::Source;
use super::{BATCHES, Kind, POLLING, encoding, line_limit, only_utf8};
use crate::globs::{self, Globs};
use crate::part::{Fork, Part};
use crate::report::Topic;
use crate::text::Text;
use crate::yaml::{Map, Node};

pub const KINDS: &[Kind] = &[
    (Source, &["taildir", "source.taildir.TaildirSource"], taildir),
    (Source, &["spooldir", "source.SpoolDirectorySource"], spooldir),
];

fn taildir(part: &mut Part) {
    part.becomes("taildir");
    part.require(&["filegroups"]);
    let mut groups = Vec::new();
    for group in part.words("filegroups") {
        let paths = paths(part, &format!("filegroups.{group}")).unwrap_or_default();
        let prefix = format!("headers.{group}.");
        let mut headers = Map::default();
        for key in part.settings.keys_under(&prefix) {
            if let Some(value) = super::interceptors::header_value(part, &key, &key) {
                headers.set(&key[prefix.len()..], value);
            }
        }
        groups.push((group, paths, headers));
    }
    if groups.iter().all(|(.., headers)| headers.entries.is_empty()) {
        part.set("paths", Vec::from_iter(groups.into_iter().flat_map(|(_, paths, _)| paths)));
    } else {
        part.extras.forks.extend(groups.into_iter().map(|(suffix, paths, headers)| Fork {
            suffix,
            settings: Map::default().with("paths", paths),
            headers,
        }));
    }
    part.dismiss(Topic::Ignored, &["filegroups.*", "headers.*"], "`filegroups` does not list it");

    let positions = match part.text("positionFile") {
        Some(path) => part.anchor(path),
        None => (part.shared_variable("FLUME_USER_HOME", "the home folder of Flume's user"))
            .and("/.flume/taildir_position.json"),
    };
    part.set("flume_positions", positions);
    part.differs(
        "it goes on where Flume stopped; remove `flume_positions` if Flume never ran here",
    );
    let skips = part.flag("skipToEnd", false);
    part.set_if("start_at", skips.then_some("end"));
    header(part, "fileHeader", "file", "file_header");
    let has_offsets = part.flag("byteOffsetHeader", false);
    part.set_if("offset_header", has_offsets.then_some("byteoffset"));
    part.unneeded(&["batchSize", "maxBatchCount"], BATCHES);
    part.unneeded(&["writePosInterval"], "a position is committed with its events");
    let timers =
        ["idleTimeout", "cachePatternMatching", "backoffSleepIncrement", "maxBackoffSleep"];
    part.unneeded(&timers, POLLING);
    part.differs("a renamed file is not read again, and a wildcard matches no leading dot");
    part.loses(
        "the end of a file that is rotated to a name that does not match is lost at a restart",
    );
}

/// The folder is literal, and the file's name a regular expression.
fn paths(part: &mut Part, key: &str) -> Option<Vec<Text>> {
    part.require(&[key]);
    let Some((folder, regex)) = part.value(key)?.split_file_name() else {
        part.refuse(key, "has a variable in the file's name; write it as a glob under `paths`");
        return None;
    };
    let folder = part.anchor(folder).escaped(globs::escape);
    let regex = part.translate_regex(key, &regex, &[])?;
    Some(including(part, key, &regex).iter().map(|name| folder.clone().and(name)).collect())
}

fn including(part: &mut Part, key: &str, regex: &str) -> Vec<String> {
    let Globs { patterns, is_exact } = Globs::of(regex);
    if !is_exact {
        part.gap(format!(
            "no glob equals `{regex}` of `{key}`, and the nearest matches more names; narrow it, \
             or add `exclude`"
        ));
    }
    patterns
}

/// A header that Flume turns on with `switch`, and names with `<switch>Key`.
fn header(part: &mut Part, switch: &str, default: &str, to: &str) {
    let key = format!("{switch}Key");
    if part.flag(switch, false) {
        let name = part.text(&key).unwrap_or_else(|| default.into());
        part.set(to, name);
    }
    part.dismiss(Topic::Ignored, &[&key], &format!("`{switch}` is off"));
}

fn spooldir(part: &mut Part) {
    part.becomes("spooldir");
    part.require(&["spoolDir"]);
    let directory = part.value("spoolDir").map(|path| part.anchor(path));
    part.set_if("directory", directory);
    part.copy_flag(("recursiveDirectorySearch", false), ("recursive", false));
    let include =
        part.regex("includePattern", &[]).map(|it| including(part, "includePattern", &it));
    part.set_if("include", include);
    match part.regex("ignorePattern", &[]).map(|regex| Globs::of(&regex)) {
        Some(Globs { is_exact: false, .. }) => {
            part.refuse(
                "ignorePattern",
                "equals no glob; write the names to leave under `exclude`",
            );
        }
        Some(Globs { patterns, .. }) if !patterns.is_empty() => part.set("exclude", patterns),
        _ => {}
    }
    let deletes = part.choice("deletePolicy", "never");
    match deletes.as_str() {
        "never" => {}
        "immediate" => part.set("when_done", "delete"),
        _ => part.refuse("deletePolicy", "is neither `never` nor `immediate`"),
    }
    if part.choice("trackingPolicy", "rename") != "rename" && deletes == "never" {
        part.refuse("trackingPolicy", "leaves files as they are, which only `taildir` does here");
    }
    part.copy("fileSuffix", "done_suffix");
    header(part, "fileHeader", "file", "file_header");
    header(part, "basenameHeader", "basename", "name_header");
    deserializer(part);
    if part.choice("consumeOrder", "oldest") != "oldest" {
        part.differs("the oldest file is always read first");
    }
    part.dismiss(
        Topic::Differs,
        &["decodeErrorPolicy"],
        "bytes that cannot be decoded stop nothing",
    );
    part.unneeded(&["trackerDir"], "positions are in the data directory");
    part.unneeded(&["batchSize", "bufferMaxLines"], BATCHES);
    part.unneeded(&["pollDelay", "maxBackoff"], POLLING);
    part.differs(
        "a file that Flume has half read is read from its start; a CR before the LF is removed, \
         and gzip and zstd files are decompressed",
    );
}

fn deserializer(part: &mut Part) {
    match part.choice("deserializer", "line").as_str() {
        "line" | "serialization.linedeserializer$builder" => {
            encoding(part, "inputCharset");
            only_utf8(part, "deserializer.outputCharset");
            let key = part.either(&["deserializer.maxLineLength", "bufferMaxLineLength"]);
            line_limit(part, key);
        }
        "sink.solr.morphline.blobdeserializer$builder" => {
            part.set("read_as", "file");
            let limit = part.number("deserializer.maxBlobLength").unwrap_or(100_000_000);
            part.set("max_file_size", Node::size(limit));
            part.unneeded(&["inputCharset"], "a whole file's bytes pass unchanged");
        }
        _ => part.refuse(
            "deserializer",
            "reads neither lines nor whole files; `multiline` or `read_as: file` usually \
             replaces it",
        ),
    }
}
