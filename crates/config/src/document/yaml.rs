//! YAML into the tree.
//!
//! `serde_yaml` tells no positions, but it lends out most strings as slices of the input, and a
//! slice's address is its position. It lends a number or a boolean only when asked for a string,
//! so the text is read twice: once to learn which nodes those are, and once to take them as
//! written.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, Visitor};
use serde_json::{Number, Value};

use super::{Complaint, Content, MAX_DEPTH, Node, Span};

const MAX_NODES: usize = 500_000;
const MAX_TEXT_BYTES: usize = 8 << 20;
/// The parser takes time quadratic in the nesting of brackets before it reports any depth.
const MAX_OPEN_BRACKETS: usize = 1_000;

pub fn parse(text: &str, complaints: &mut Vec<Complaint>) -> Option<Node> {
    if let Some(offset) = runaway_bracket(text) {
        complaints.push(Complaint::too_deep(Some(offset..offset + 1)));
        return None;
    }
    let mut pass = Pass::new(text, HashMap::new());
    let mut root = pass.run();
    if root.is_ok() && !pass.typed.is_empty() {
        pass = Pass::new(text, pass.typed);
        root = pass.run();
    }
    complaints.append(&mut pass.complaints);
    root.map_err(|error| complaints.push(pass.explain(&error))).ok()
}

fn runaway_bracket(text: &str) -> Option<usize> {
    let mut open = 0_usize;
    text.bytes().position(|byte| {
        match byte {
            b'[' | b'{' => open += 1,
            b']' | b'}' => open = open.saturating_sub(1),
            _ => {}
        }
        open > MAX_OPEN_BRACKETS
    })
}

struct Pass<'a> {
    text: &'a str,
    /// The numbers and booleans, by their node's turn in the reading.
    typed: HashMap<usize, Option<Value>>,
    nodes: usize,
    text_bytes: usize,
    depth: usize,
    complaints: Vec<Complaint>,
    /// Why this pass gave up, if it was not the parser that did.
    refusal: Option<Complaint>,
}

impl<'a> Pass<'a> {
    fn new(text: &'a str, typed: HashMap<usize, Option<Value>>) -> Self {
        let complaints = Vec::new();
        Self { text, typed, nodes: 0, text_bytes: 0, depth: 0, complaints, refusal: None }
    }

    fn run(&mut self) -> serde_yaml::Result<Node> {
        let mut root = Node::default();
        for document in serde_yaml::Deserializer::from_str(self.text) {
            let node = self.deserialize(document)?;
            match (&root.content, &node.content) {
                (_, Content::Nothing) => {}
                (Content::Nothing, _) => root = node,
                _ => {
                    return self.refuse(Complaint {
                        help: Some("one file is one pipeline; give each document its own file"),
                        ..Complaint::new(node.span, "a second YAML document starts here")
                    });
                }
            }
        }
        Ok(root)
    }

    fn refuse<T, E: de::Error>(&mut self, complaint: Complaint) -> Result<T, E> {
        self.refusal = Some(complaint);
        Err(E::custom("refused"))
    }

    fn explain(&mut self, error: &serde_yaml::Error) -> Complaint {
        let offset = error.location().map(|location| location.index());
        let span = offset.map(|offset| offset..offset + 1);
        if let Some(refusal) = self.refusal.take() {
            return Complaint { span: refusal.span.or(span), ..refusal };
        }
        let cause = error.to_string();
        if cause.starts_with("repetition limit") {
            return too_large();
        }
        let offset = self.text.floor_char_boundary(offset.unwrap_or(0));
        let (before, after) = self.text.split_at(offset);
        let line_so_far = before.rsplit('\n').next().unwrap_or_default();
        let help = if after.starts_with('\t') || line_so_far.starts_with('\t') {
            "indent with spaces; YAML does not allow tabs"
        } else if before.ends_with(['$', '%']) || after.starts_with(['%', '@', '*', '`']) {
            "put the value in single quotes"
        } else if cause.contains("unknown escape") {
            "use single quotes, in which a backslash is an ordinary character"
        } else {
            "check the indentation, quotes and brackets here and on the lines above"
        };
        Complaint { help: Some(help), ..Complaint::new(span, format!("invalid YAML: {cause}")) }
    }

    fn span_of(&self, lent: &str) -> Span {
        let start = lent.as_ptr().addr().checked_sub(self.text.as_ptr().addr())?;
        (start + lent.len() <= self.text.len()).then(|| start..start + lent.len())
    }

    /// Notes a scalar for the second pass to take as written.
    fn note<E>(&mut self, typed: Option<Value>) -> Result<Node, E> {
        self.typed.insert(self.nodes, typed);
        Ok(Content::Scalar { text: String::new(), typed: None }.into())
    }

    fn insert(&mut self, entries: &mut BTreeMap<String, Node>, key: String, node: Node) {
        match entries.entry(key) {
            Entry::Vacant(slot) => drop(slot.insert(node)),
            Entry::Occupied(first) => self.complaints.push(Complaint {
                help: Some("remove or rename one of the two"),
                related: first.get().key_span.clone(),
                ..Complaint::new(node.key_span, format!("duplicate key `{}`", first.key()))
            }),
        }
    }

    /// Applies `<<`: a map's own keys win, and then those of the earlier sources.
    fn merge(&mut self, entries: &mut BTreeMap<String, Node>) {
        let Some(Node { content, key_span, .. }) = entries.remove("<<") else { return };
        let sources = match content {
            Content::List(items) => items,
            single => vec![single.into()],
        };
        for source in sources {
            let Content::Map(inherited) = source.content else {
                let message = "`<<` takes a map or a list of maps, such as `*defaults`";
                return self.complaints.push(Complaint::new(key_span, message));
            };
            for (key, node) in inherited {
                entries.entry(key).or_insert(node);
            }
        }
    }
}

fn too_large() -> Complaint {
    let mebibytes = MAX_TEXT_BYTES >> 20;
    let message = format!(
        "aliases expand the file too far: the limits are {MAX_NODES} values, {mebibytes} MiB of \
         text and 100 uses of an alias for each value written"
    );
    Complaint::new(None, message)
}

impl<'de> DeserializeSeed<'de> for &mut Pass<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Node, D::Error> {
        self.nodes += 1;
        if self.nodes > MAX_NODES || self.text_bytes > MAX_TEXT_BYTES {
            return self.refuse(too_large());
        }
        if self.depth > MAX_DEPTH {
            return self.refuse(Complaint::too_deep(None));
        }
        if self.typed.contains_key(&self.nodes) {
            return input.deserialize_str(self);
        }
        self.depth += 1;
        let node = input.deserialize_any(&mut *self);
        self.depth -= 1;
        node
    }
}

/// Reads a key, which is always text as written.
struct Key<'a, 'b>(&'a mut Pass<'b>);

impl<'de> DeserializeSeed<'de> for Key<'_, '_> {
    type Value = (String, Span);

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        match input.deserialize_str(self.0)? {
            Node { content: Content::Scalar { text, .. }, span, .. } => Ok((text, span)),
            _ => Err(de::Error::custom("expected a key")),
        }
    }
}

impl<'de> Visitor<'de> for &mut Pass<'_> {
    type Value = Node;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("text")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::default())
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::default())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Node, E> {
        self.note(Some(flag.into()))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Node, E> {
        self.visit_i128(number.into())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Node, E> {
        self.visit_i128(number.into())
    }

    fn visit_i128<E>(self, number: i128) -> Result<Node, E> {
        self.note(Number::from_i128(number).map(Value::Number))
    }

    fn visit_u128<E>(self, _: u128) -> Result<Node, E> {
        self.note(None)
    }

    fn visit_f64<E>(self, number: f64) -> Result<Node, E> {
        self.note(Number::from_f64(number).map(Value::Number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        self.text_bytes += text.len();
        let typed = self.typed.get(&self.nodes).cloned().flatten();
        let content = Content::Scalar { text: text.to_owned(), typed };
        Ok(Node { content, span: self.span_of(text), key_span: None })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = input.next_element_seed(&mut *self)? {
            items.push(item);
        }
        Ok(Content::List(items).into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Node, A::Error> {
        let mut entries = BTreeMap::new();
        while let Some((key, key_span)) = input.next_key_seed(Key(self))? {
            let node = Node { key_span, ..input.next_value_seed(&mut *self)? };
            self.insert(&mut entries, key, node);
        }
        // A map in a list has no key of its own, so its first key stands for it.
        let keys = entries.values().filter_map(|entry| entry.key_span.clone());
        let span = keys.min_by_key(|span| span.start);
        self.merge(&mut entries);
        Ok(Node { content: Content::Map(entries), span, key_span: None })
    }

    fn visit_enum<A: EnumAccess<'de>>(self, _: A) -> Result<Node, A::Error> {
        self.refuse(Complaint {
            help: Some("put text that starts with `!` in single quotes"),
            ..Complaint::new(None, "YAML tags are not supported")
        })
    }
}
