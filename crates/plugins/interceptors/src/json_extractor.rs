use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use flowctl_event::{Batch, ColumnBuilder};
use flowctl_plugin::{
    BuildContext, Intercepted, Interceptor, OnInvalid, Plugin, Rejection, SettingError,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::field::{Header, KeepExisting, Texts};

const MAX_PATH_KEYS: usize = 64;

/// Copies fields of a JSON body into headers. With no `fields`, it only checks that the body is JSON.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JsonExtractor {
    /// For each header, the path of its field: `meta.time`, or `items.0.id` within an array.
    /// `\.` is a dot within a key. A field that is missing or `null` sets no header.
    #[serde(default)]
    fields: BTreeMap<Header, String>,
    /// Reads this header in place of the body. An event that lacks it passes unchanged.
    header: Option<Header>,
    /// What becomes of an event that is not valid JSON.
    #[serde(default)]
    on_invalid: OnInvalid,
    /// Leaves a header alone if the event already has it.
    #[serde(default)]
    keep_existing: KeepExisting,
    #[serde(skip)]
    root: Node,
}

/// One step along the wanted paths.
#[derive(Default)]
struct Node {
    key: String,
    /// The key as an array index.
    index: Option<usize>,
    /// Which of the fields end here.
    fields: Vec<usize>,
    children: Vec<Node>,
}

impl Plugin for JsonExtractor {
    const TYPE: &'static str = "json_extractor";
    type Built = Arc<dyn Interceptor>;

    fn build(mut self, _: &mut BuildContext) -> Result<Self::Built, SettingError> {
        for (field, (Header(header), path)) in self.fields.iter().enumerate() {
            let keys = split_path(path).map_err(|message| SettingError {
                key: vec!["fields".to_owned(), header.to_string()],
                message,
                help: Some("join the keys with dots, as in `meta.time` or `items.0.id`".to_owned()),
            })?;
            keys.into_iter().fold(&mut self.root, Node::child).fields.push(field);
        }
        Ok(Arc::new(self))
    }
}

fn split_path(path: &str) -> Result<Vec<String>, String> {
    let mut keys = Vec::new();
    let mut key = String::new();
    let mut characters = path.chars();
    while let Some(character) = characters.next() {
        match character {
            '.' => keys.push(std::mem::take(&mut key)),
            '\\' => key.extend(characters.next()),
            // Taken as part of a key, JSONPath's syntax would match nothing, in silence.
            '[' => return Err("a path has no brackets; `\\[` is one within a key".to_owned()),
            other => key.push(other),
        }
    }
    keys.push(key);
    if path.starts_with("$.") {
        Err("a path does not begin with `$.`".to_owned())
    } else if keys.iter().any(String::is_empty) {
        Err("the path has an empty key".to_owned())
    } else if keys.len() > MAX_PATH_KEYS {
        Err(format!("a path can have at most {MAX_PATH_KEYS} keys"))
    } else {
        Ok(keys)
    }
}

impl Node {
    fn child(&mut self, key: String) -> &mut Node {
        let known = self.children.iter().position(|child| child.key == key);
        let position = known.unwrap_or_else(|| {
            self.children.push(Node { index: key.parse().ok(), key, ..Node::default() });
            self.children.len() - 1
        });
        &mut self.children[position]
    }
}

impl Interceptor for JsonExtractor {
    fn intercept(&self, input: &Batch) -> Intercepted {
        let texts = Texts::of(input, self.header.as_ref());
        let mut columns: Vec<_> =
            self.fields.iter().map(|_| ColumnBuilder::with_capacity(input.len())).collect();
        let mut found = vec![None; self.fields.len()];
        let mut invalid = Vec::new();
        for row in 0..input.len() {
            let Some(text) = texts.get(row) else { continue };
            found.fill(None);
            let read = self.read(text, &mut found).and_then(|()| {
                columns.iter_mut().zip(&found).try_for_each(|(column, json)| {
                    column.resize(row);
                    push_value(column, *json).map_err(|error| error.to_string())
                })
            });
            if let Err(cause) = read {
                columns.iter_mut().for_each(|column| column.resize(row));
                invalid.push(Rejection::new(row, format!("invalid JSON: {cause}")));
            }
        }
        let columns = columns.into_iter().map(|mut column| {
            column.resize(input.len());
            column.finish()
        });
        let batch = self.keep_existing.set_all(input, self.fields.keys().zip(columns));
        self.on_invalid.settle(batch, invalid)
    }
}

impl JsonExtractor {
    /// Checks all of `text`, and notes the JSON of each wanted field.
    fn read<'a>(&self, text: &'a [u8], found: &mut [Option<&'a str>]) -> Result<(), String> {
        let text = str::from_utf8(text).map_err(|error| error.to_string())?;
        let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
        let walk = Walk { node: Some(&self.root).filter(|_| !found.is_empty()), found };
        walk.deserialize(&mut json).and_then(|()| json.end()).map_err(|error| error.to_string())
    }
}

/// A string loses its quotes and escapes. Anything else stays as written, so numbers stay exact.
fn push_value(column: &mut ColumnBuilder, json: Option<&str>) -> serde_json::Result<()> {
    match json.map(str::as_bytes) {
        None | Some(b"null") => column.push(None),
        Some([b'"', plain @ .., b'"']) if !plain.contains(&b'\\') => column.push(Some(plain)),
        Some(escaped @ [b'"', ..]) => {
            column.push(Some(serde_json::from_slice::<String>(escaped)?.as_bytes()));
        }
        other => column.push(other),
    }
    Ok(())
}

/// Reads one value, descending only along wanted paths and building nothing.
struct Walk<'a, 'de> {
    /// `None` off the wanted paths.
    node: Option<&'a Node>,
    found: &'a mut [Option<&'de str>],
}

impl<'de> DeserializeSeed<'de> for Walk<'_, 'de> {
    type Value = ();

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        let Some(node) = self.node else { return IgnoredAny::deserialize(input).map(drop) };
        let within = Within { children: &node.children, found: self.found };
        if node.fields.is_empty() {
            return input.deserialize_any(within);
        }
        let json = <&RawValue>::deserialize(input)?;
        node.fields.iter().for_each(|&field| within.found[field] = Some(json.get()));
        if node.children.is_empty() {
            return Ok(());
        }
        json.deserialize_any(within).map_err(serde::de::Error::custom)
    }
}

/// Looks for `children` in an object or array. Any other value has none.
struct Within<'a, 'de> {
    children: &'a [Node],
    found: &'a mut [Option<&'de str>],
}

macro_rules! pass_over {
    ($($visit:ident($($type:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $type)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for Within<'_, 'de> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(node) = map.next_key_seed(KeyAmong(self.children))? {
            map.next_value_seed(Walk { node, found: self.found })?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for index in 0.. {
            let node = self.children.iter().find(|child| child.index == Some(index));
            if items.next_element_seed(Walk { node, found: self.found })?.is_none() {
                break;
            }
        }
        Ok(())
    }

    pass_over!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );
}

/// Reads an object's key, and gives the node that has it.
struct KeyAmong<'a>(&'a [Node]);

impl<'de, 'a> DeserializeSeed<'de> for KeyAmong<'a> {
    type Value = Option<&'a Node>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_str(self)
    }
}

impl<'a> Visitor<'_> for KeyAmong<'a> {
    type Value = Option<&'a Node>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.0.iter().find(|node| node.key == key))
    }
}
