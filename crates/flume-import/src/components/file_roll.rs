//! The `file_roll` sink.

use std::time::Duration;

use super::Role::Sink;
use super::{BATCHES, Kind};
use crate::part::Part;
use crate::text::Text;
use crate::yaml::Map;

pub const KINDS: &[Kind] = &[(Sink, &["file_roll", "sink.RollingFileSink"], file_roll)];

fn file_roll(part: &mut Part) {
    // Flume reads no escapes here, and our settings are templates.
    let literally = |text: Text| text.escaped(|text| text.replace('%', "%%"));
    part.require(&["sink.directory"]);
    let directory = part.value("sink.directory").map(|path| literally(part.anchor(path)));
    let prefix = part.text("sink.pathManager.prefix").map(literally);
    let suffix = part.text("sink.pathManager.extension").map(|it| Text::from(".").join(it));
    match part.number("sink.rollInterval").unwrap_or(30) {
        // A file of `file_roll` that never rolled would never be seen.
        0 => {
            part.becomes("file");
            let name = prefix.unwrap_or_else(|| "events".into());
            let name = name.join(suffix.map_or_else(|| ".log".into(), literally));
            part.set_if("path", directory.map(|directory| directory.and("/").join(name)));
            part.differs("it never rolled, so it appends to one file, also after a restart");
        }
        seconds => {
            part.becomes("file_roll");
            part.set_if("directory", directory);
            part.set_if("prefix", prefix);
            part.set_if("suffix", suffix);
            part.set("roll", Map::default().with("interval", Duration::from_secs(seconds)));
            part.differs(
                "a file is hidden until it rolls, which it also does at 128MiB; it is named \
                 `<prefix>.<number><suffix>`, and none is empty",
            );
        }
    }
    let is_known = matches!(
        part.choice("sink.pathManager", "default").as_str(),
        "default" | "rolltime" | "formatter.output.defaultpathmanager$builder"
    );
    if !is_known {
        part.refuse("sink.pathManager", "is a class; `directory` and `prefix` take templates");
    }
    let serializer = part.choice("sink.serializer", "text");
    if !["text", "serialization.bodytexteventserializer$builder"].contains(&serializer.as_str()) {
        part.refuse("sink.serializer", "is not `text`; `format: json` keeps the headers");
    }
    if !part.flag("sink.serializer.appendNewline", true) {
        part.refuse("sink.serializer.appendNewline", "is false, but each event ends in an LF here");
    }
    part.unneeded(&["sink.batchSize", "batchSize"], BATCHES);
    part.loses("files are never synced, so a power loss takes events that have left the channel");
}
