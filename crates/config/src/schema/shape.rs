//! Answers what a schema wants at one place.

use serde_json::{Value, json};

/// Bounds the walk through schemas that refer to themselves.
const MAX_HOPS: usize = 16;

/// The schemas that apply to one value, with references and alternatives spread out.
#[derive(Clone)]
pub struct Shape<'a> {
    root: &'a Value,
    schemas: Vec<&'a Value>,
}

impl<'a> Shape<'a> {
    pub fn root(root: &'a Value) -> Self {
        Self::of(root, [root])
    }

    fn of(root: &'a Value, schemas: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut shape = Self { root, schemas: Vec::new() };
        schemas.into_iter().for_each(|schema| shape.spread(schema, MAX_HOPS));
        shape
    }

    fn spread(&mut self, schema: &'a Value, hops: usize) {
        self.schemas.push(schema);
        let Some(hops) = hops.checked_sub(1) else { return };
        let target =
            schema["$ref"].as_str().and_then(|to| self.root.pointer(to.strip_prefix('#')?));
        let branches = ["anyOf", "oneOf", "allOf"].map(|keyword| schema[keyword].as_array());
        for inner in target.into_iter().chain(branches.into_iter().flatten().flatten()) {
            self.spread(inner, hops);
        }
    }

    fn keyword(&self, name: &'a str) -> impl Iterator<Item = &'a Value> {
        self.schemas.iter().filter_map(move |schema| schema.get(name))
    }

    /// The values of a keyword that holds one or a list.
    fn listed(&self, name: &'a str) -> impl Iterator<Item = &'a Value> {
        self.keyword(name)
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
    }

    /// The shape of an entry of a map, or of an item of a list.
    pub fn child(&self, key: &str) -> Self {
        let children = self.schemas.iter().filter_map(|schema| {
            let named = schema["properties"].get(key);
            named.or(schema.get("additionalProperties")).or(schema.get("items"))
        });
        Self::of(self.root, children)
    }

    pub fn item(&self) -> Self {
        Self::of(self.root, self.listed("items"))
    }

    pub fn at(&self, key: &[String]) -> Self {
        key.iter().fold(self.clone(), |shape, part| shape.child(part))
    }

    pub fn types(&self) -> impl Iterator<Item = &'a str> {
        self.listed("type").filter_map(Value::as_str)
    }

    pub fn allows(&self, wanted: &str) -> bool {
        self.types().any(|name| name == wanted || (name, wanted) == ("number", "integer"))
    }

    /// The keys that the schema names.
    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        let maps = self.keyword("properties").filter_map(Value::as_object);
        maps.flat_map(|properties| properties.keys().map(String::as_str))
    }

    pub fn requires(&self, key: &str) -> bool {
        self.listed("required").any(|required| required == key)
    }

    /// The words that the value may be, if they are enumerated.
    pub fn words(&self) -> Vec<&'a str> {
        self.listed("enum").chain(self.keyword("const")).filter_map(Value::as_str).collect()
    }

    pub fn description(&self) -> Option<&'a str> {
        self.keyword("description").find_map(Value::as_str)
    }

    /// A value that is sure to be taken, if the schema tells of one.
    pub fn example(&self) -> Option<Value> {
        let by_format = self.keyword("format").find_map(|format| match format.as_str()? {
            "size" => Some("1MiB"),
            "time-span" => Some("1s"),
            "listen-address" | "host-port" => Some("127.0.0.1:1"),
            "address-range" => Some("127.0.0.1"),
            "http-url" => Some("https://127.0.0.1:1/"),
            "regular-expression" => Some("(?<x>x)"),
            _ => None,
        });
        let given = self.keyword("default").find(|default| !default.is_null()).cloned();
        given.or(by_format.or(self.words().first().copied()).map(Value::from))
    }

    /// Takes the place of a wrong or unknown value, so that the values around it can be checked.
    pub fn stand_in(&self) -> Value {
        self.stand_in_within(MAX_HOPS)
    }

    fn stand_in_within(&self, hops: usize) -> Value {
        let Some(hops) = hops.checked_sub(1) else { return Value::Null };
        self.example().unwrap_or_else(|| match self.types().next() {
            Some("boolean") => json!(false),
            Some("integer" | "number") => json!(1),
            Some("array") => json!([self.item().stand_in_within(hops)]),
            Some("object") => {
                let required = self.listed("required").filter_map(Value::as_str);
                required.map(|key| (key, self.child(key).stand_in_within(hops))).collect()
            }
            _ => json!("x"),
        })
    }
}
