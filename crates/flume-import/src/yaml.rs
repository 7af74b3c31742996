//! Writes YAML with comments, which no library does.

use std::time::Duration;

use flowctl_codec::{Printable, is_hazard};

use crate::text::Text;

const WIDTH: usize = 100;
const KEYWORDS: [&str; 9] = ["true", "false", "yes", "no", "on", "off", "null", "y", "n"];

#[derive(Clone, Debug)]
pub enum Node {
    /// Already quoted.
    Scalar(String),
    List(Vec<Node>),
    Map(Map),
}

#[derive(Clone, Debug, Default)]
pub struct Map {
    /// Paragraphs that go above the map's key.
    pub comments: Vec<String>,
    pub entries: Vec<(String, Node)>,
}

impl Node {
    /// For the settings in which flowctl substitutes nothing.
    pub fn verbatim(text: &str) -> Self {
        Self::Scalar(quote(text))
    }

    /// Rounded up to a whole number of MiB.
    pub fn size(bytes: u64) -> Self {
        Self::Scalar(match bytes.div_ceil(1 << 20) {
            mib if mib % 1024 == 0 => format!("{}GiB", mib / 1024),
            mib => format!("{mib}MiB"),
        })
    }

    /// The node on one line, if it is simple enough.
    fn inline(&self) -> Option<String> {
        let scalar = |node: &Self| match node {
            Self::Scalar(text) => Some(text.clone()),
            _ => None,
        };
        match self {
            Self::List(items) => {
                let items = items.iter().map(scalar).collect::<Option<Vec<_>>>()?.join(", ");
                (items.len() < WIDTH - 20).then(|| format!("[{items}]"))
            }
            Self::Map(map) => map.entries.is_empty().then(|| "{}".to_owned()),
            Self::Scalar(_) => scalar(self),
        }
    }

    fn write_comments(&self, indent: &str, out: &mut String) {
        if let Self::Map(map) = self {
            map.comments.iter().for_each(|paragraph| write_comment(paragraph, indent, out));
        }
    }

    /// Goes on from a key's `:` or an item's `-`, which is at `indent`.
    fn write(&self, indent: &str, is_item: bool, out: &mut String) {
        let indent = format!("{indent}  ");
        match (self.inline(), self) {
            (None, Self::List(items)) => {
                out.push('\n');
                for item in items {
                    item.write_comments(&indent, out);
                    *out += &format!("{indent}-");
                    item.write(&indent, true, out);
                }
            }
            (None, Self::Map(map)) => {
                out.push(if is_item { ' ' } else { '\n' });
                for (index, (key, value)) in map.entries.iter().enumerate() {
                    if !is_item || index > 0 {
                        value.write_comments(&indent, out);
                        *out += &indent;
                    }
                    *out += &format!("{}:", quote(key));
                    value.write(&indent, false, out);
                }
            }
            (line, _) => *out += &format!(" {}\n", line.unwrap_or_default()),
        }
    }
}

impl Map {
    pub fn with(mut self, key: &str, value: impl Into<Node>) -> Self {
        self.set(key, value);
        self
    }

    pub fn set(&mut self, key: &str, value: impl Into<Node>) {
        self.entries.push((key.to_owned(), value.into()));
    }

    /// A whole file, with a blank line before each section.
    pub fn document(&self) -> String {
        let mut out = String::new();
        self.comments.iter().for_each(|paragraph| write_comment(paragraph, "", &mut out));
        for (key, value) in &self.entries {
            out += &format!("\n{key}:");
            value.write("", false, &mut out);
        }
        out
    }
}

fn write_comment(paragraph: &str, indent: &str, out: &mut String) {
    let paragraph = Printable(paragraph.as_bytes()).to_string().replace(is_unprintable, "?");
    let mut line = format!("{indent}#");
    for word in paragraph.split(' ') {
        if line.len() + word.len() >= WIDTH && line.len() > indent.len() + 3 {
            *out += &(line + "\n");
            line = format!("{indent}#  ");
        }
        line += &format!(" {word}");
    }
    *out += &(line + "\n");
}

fn is_unprintable(character: char) -> bool {
    is_hazard(character) || matches!(character, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn quote(text: &str) -> String {
    let is_plain = text.starts_with(|it: char| it.is_alphanumeric() || it == '/')
        && text.chars().all(|it| it.is_alphanumeric() || "_-./:".contains(it))
        && !text.ends_with(':')
        && !KEYWORDS.contains(&text.to_ascii_lowercase().as_str())
        && !["0x", "0o", "0b"].iter().any(|radix| text.starts_with(radix))
        && text.parse::<f64>().is_err();
    if is_plain {
        text.to_owned()
    } else if !text.contains(is_unprintable) {
        format!("'{}'", text.replace('\'', "''"))
    } else {
        let escape = |character: char| match character {
            '"' | '\\' | '\n' | '\t' => character.escape_default().to_string(),
            _ if is_unprintable(character) => format!("\\u{:04x}", u32::from(character)),
            _ => character.to_string(),
        };
        format!("\"{}\"", text.chars().map(escape).collect::<String>())
    }
}

impl From<Text> for Node {
    fn from(text: Text) -> Self {
        Self::verbatim(&text.spelt())
    }
}

impl From<&str> for Node {
    fn from(text: &str) -> Self {
        Text::from(text).into()
    }
}

impl From<String> for Node {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<bool> for Node {
    fn from(value: bool) -> Self {
        Self::Scalar(value.to_string())
    }
}

impl From<u64> for Node {
    fn from(value: u64) -> Self {
        Self::Scalar(value.to_string())
    }
}

impl From<Duration> for Node {
    fn from(duration: Duration) -> Self {
        let millis = duration.as_millis();
        let units = [(3_600_000, "h"), (60_000, "m"), (1000, "s")];
        let whole = units.into_iter().find(|&(length, _)| millis.is_multiple_of(length));
        let (length, unit) = whole.unwrap_or((1, "ms"));
        Self::Scalar(format!("{}{unit}", millis / length))
    }
}

impl From<Map> for Node {
    fn from(map: Map) -> Self {
        Self::Map(map)
    }
}

impl<T: Into<Self>> From<Vec<T>> for Node {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_stays_text_as_a_key_a_value_an_item_and_a_comment() {
        let alphabet = [
            "a", "1", "0x", ".", "e", "no", "null", "~", " ", ":", "#", "-", "'", "\"", "\\", "\n",
            "\r", "\0", "\u{85}", "\u{2028}", "\u{feff}", "\u{ffff}", "[", "{", ",", "*", "&",
            "中",
        ];
        for seed in 0..3000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let text: String =
                (0..rng.u8(..5)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
            let mut map = Map::default().with(&text, text.as_str());
            map.comments.push(text.clone());
            let file = Map::default().with("maps", vec![map]).with("list", vec![text.as_str()]);
            let read: serde_yaml::Value = serde_yaml::from_str(&file.document()).unwrap();
            assert_eq!(read["maps"][0][&text].as_str(), Some(&*text), "seed {seed}");
            assert_eq!(read["list"][0].as_str(), Some(&*text), "seed {seed}");
        }
    }
}
