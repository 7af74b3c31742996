//! The schema of a whole file, for editors.
//!
//! It is put together from the schemas that files are validated against. Those see values after
//! substitution; this one sees them as written, so it also allows a reference in place of any
//! value, and a bare number or boolean in place of text.

use schemars::transform::transform_subschemas;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::{Form, Grammar, Kind, forbid_null, generator};

fn link(definition: &str) -> Value {
    json!({"$ref": format!("#/definitions/{definition}")})
}

impl Grammar {
    pub fn publish(&self) -> Value {
        let mut book = Book { generator: generator(), definitions: Map::new() };
        let mut source_wiring = book.properties(&self.source_wiring);
        source_wiring.extend([
            ("interceptors".into(), json!({
                "description": "Steps that change or drop events, in order.",
                "type": ["array", "null"],
                "items": link("interceptor"),
            })),
            ("selector".into(), json!({
                "description": "Chooses each event's channels. A source has this or `channels`.",
                "allOf": [link("selector")],
            })),
        ]);
        book.add(&self.sources, source_wiring);
        book.add(&self.interceptors, Map::new());
        book.add(&self.selectors, Map::new());
        let channel_wiring = book.properties(&self.channel_wiring);
        book.add(&self.channels, channel_wiring);
        let consumer_wiring = book.properties(&self.consumer_wiring);
        book.add(&self.sinks, consumer_wiring.clone());
        book.add(&self.groups, consumer_wiring);

        let sections = [
            ("sources", "source", "Where events come from, by name."),
            ("channels", "channel", "Where events wait, by name."),
            ("sinks", "sink", "Where events go, by name."),
            ("sink_groups", "group", "Sinks that share one channel, by the group's name."),
        ];
        let section = |(key, noun, description): (&str, &str, &str)| {
            let schema = json!({
                "description": description,
                "type": ["object", "null"],
                "additionalProperties": link(noun),
            });
            (key.to_owned(), schema)
        };
        let mut properties: Map<_, _> = sections.into_iter().map(section).collect();
        properties.insert("dead_letters".into(), book.schema(&self.dead_letters));
        properties.extend(book.properties(&self.top_level));
        json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "title": "flowctl pipeline",
            "type": "object",
            "properties": properties,
            "patternProperties": {"^x-": {"description": "Ignored; a place for YAML anchors."}},
            "additionalProperties": false,
            "required": ["sources", "channels", "sinks"],
            "definitions": book.finish(),
        })
    }
}

struct Book {
    generator: SchemaGenerator,
    definitions: Map<String, Value>,
}

impl Book {
    fn schema<Built>(&mut self, form: &Form<Built>) -> Value {
        let mut schema = (form.entry.schema)(&mut self.generator);
        forbid_null(&mut schema);
        transform_subschemas(&mut allow_as_written, &mut schema);
        schema.to_value()
    }

    fn properties<Built>(&mut self, form: &Form<Built>) -> Map<String, Value> {
        self.schema(form)["properties"].as_object().cloned().unwrap_or_default()
    }

    /// Defines `noun` as a choice by `type`, and `noun.type` for each type. `if` and `then` make
    /// editors report the mistake in the chosen type, where `oneOf` would list every other type.
    fn add<Built>(&mut self, kind: &Kind<Built>, wiring: Map<String, Value>) {
        let mut choices = Vec::new();
        for (&name, form) in &kind.forms {
            let mut schema = self.schema(form);
            for shared in ["type"].into_iter().chain(wiring.keys().map(String::as_str)) {
                schema["properties"][shared] = json!(true);
            }
            let mut condition = json!({"type": "object", "properties": {"type": {"const": name}}});
            if kind.default_type != Some(name) {
                condition["required"] = json!(["type"]);
            }
            let definition = format!("{}.{name}", kind.noun);
            choices.push(json!({"if": condition, "then": link(&definition)}));
            self.definitions.insert(definition, schema);
        }
        let types: Vec<_> = kind.forms.keys().collect();
        let mut schema = json!({"type": "object", "properties": {}, "allOf": choices});
        schema["properties"]["type"] = json!({
            "description": format!("The kind of {}.", kind.noun),
            "anyOf": [{"enum": types}, link("reference")],
        });
        wiring.into_iter().for_each(|(key, setting)| schema["properties"][key] = setting);
        match kind.default_type {
            Some(name) => {
                schema["type"] = json!(["object", "null"]);
                schema["properties"]["type"]["default"] = json!(name);
            }
            None => schema["required"] = json!(["type"]),
        }
        self.definitions.insert(kind.noun.into(), schema);
    }

    fn finish(mut self) -> Map<String, Value> {
        for (name, mut definition) in self.generator.take_definitions(true) {
            if let Ok(schema) = <&mut Schema>::try_from(&mut definition) {
                forbid_null(schema);
                allow_as_written(schema);
            }
            self.definitions.insert(name, definition);
        }
        let reference = json!({"type": "string", "pattern": r"\$\{.+\}"});
        self.definitions.insert("reference".into(), reference);
        self.definitions.sort_keys();
        self.definitions
    }
}

fn allow_as_written(schema: &mut Schema) {
    // The branches of a `oneOf` stop being exclusive once each allows a reference.
    if let Some(branches) = schema.remove("oneOf") {
        schema.insert("anyOf".into(), branches);
    }
    transform_subschemas(&mut allow_as_written, schema);
    // Draft 7 ignores whatever stands beside `$ref`.
    if schema.as_object().is_some_and(|keywords| keywords.len() > 1)
        && let Some(target) = schema.remove("$ref")
    {
        schema.insert("allOf".into(), json!([{"$ref": target}]));
    }
    let mut types = match schema.get("type") {
        Some(Value::Array(types)) => types.clone(),
        Some(single) => vec![single.clone()],
        None => return,
    };
    let has = |name: &str| types.iter().any(|listed| listed == name);
    let is_restricted = ["enum", "const", "pattern"].iter().any(|key| schema.get(*key).is_some());
    if has("string") && !is_restricted {
        let bare = ["number", "boolean"].into_iter().filter(|name| !has(name));
        types.extend(bare.map(Value::from).collect::<Vec<_>>());
        schema.insert("type".into(), types.into());
        return;
    }
    if has("object") {
        types.push("null".into());
        schema.insert("type".into(), types.into());
    }
    let mut outer = Schema::default();
    for annotation in ["description", "default"] {
        if let Some(value) = schema.remove(annotation) {
            outer.insert(annotation.into(), value);
        }
    }
    outer.insert("anyOf".into(), json!([schema, link("reference")]));
    *schema = outer;
}
