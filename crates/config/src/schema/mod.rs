//! The JSON Schema of each part of a pipeline file.
//!
//! A file is validated part by part, against schemas that are compiled when first used, so that
//! starting costs nothing for the plugins that no file names.

mod explain;
mod published;
mod shape;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

pub use explain::Violation;
use flowctl_plugin::settings::from_value;
use flowctl_plugin::{Catalog, Entry, Input, Interceptor, Output, Plugin, Registry};
use jsonschema::Validator;
use schemars::generate::SchemaSettings;
use schemars::transform::transform_subschemas;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use shape::Shape;

use crate::document::Node;
use crate::spec::*;

/// Draft 7 is the newest that editors support in full.
fn generator() -> SchemaGenerator {
    SchemaSettings::draft07().into_generator()
}

/// A key without a value is a slip, also for an optional setting: `equals: null` must not pass for
/// no test at all, nor `default:` for either of its meanings.
fn forbid_null(schema: &mut Schema) {
    for keyword in ["type", "anyOf"] {
        if let Some(Value::Array(choices)) = schema.get_mut(keyword) {
            choices.retain(|choice| choice != "null" && choice["type"] != "null");
        }
    }
    if let Some(Value::Array(words)) = schema.get_mut("enum") {
        words.retain(|word| !word.is_null());
    }
    transform_subschemas(&mut forbid_null, schema);
}

/// One settings struct: its schema, and how to build from it.
pub struct Form<Built> {
    pub entry: Entry<Built>,
    compiled: OnceLock<(Value, Result<Validator, String>)>,
}

impl<Built> Form<Built> {
    fn new(entry: Entry<Built>) -> Self {
        Self { entry, compiled: OnceLock::new() }
    }

    fn compiled(&self) -> &(Value, Result<Validator, String>) {
        self.compiled.get_or_init(|| {
            let mut generator = generator();
            let mut schema = (self.entry.schema)(&mut generator);
            schema.insert("definitions".into(), generator.take_definitions(true).into());
            forbid_null(&mut schema);
            let schema = schema.to_value();
            let validator =
                jsonschema::draft7::options().should_validate_formats(false).build(&schema);
            (schema, validator.map_err(|error| error.to_string()))
        })
    }

    pub fn shape(&self) -> Shape<'_> {
        Shape::root(&self.compiled().0)
    }

    /// How `value`, which was resolved from `node`, breaks the schema. `beside` are the keys that
    /// may stand next to the form's own.
    pub fn violations(&self, value: &Value, node: &Node, beside: &[&str]) -> Vec<Violation> {
        match &self.compiled().1 {
            Ok(validator) => explain::all(validator.iter_errors(value), self.shape(), node, beside),
            Err(error) => {
                vec![Violation::at(&[], format!("the plugin's schema is invalid: {error}"))]
            }
        }
    }
}

impl<T: DeserializeOwned + JsonSchema> Form<T> {
    fn plain() -> Self {
        Self::new(Entry { schema: T::json_schema, build: |settings, _| from_value(settings) })
    }
}

/// The forms of one kind of component, by `type`.
pub struct Kind<Built> {
    pub noun: &'static str,
    pub default_type: Option<&'static str>,
    pub forms: BTreeMap<&'static str, Form<Built>>,
}

impl<Built> Kind<Built> {
    fn new(noun: &'static str, catalog: &Catalog<Built>) -> Self {
        let forms = catalog.iter().map(|(&name, entry)| (name, Form::new(Entry { ..*entry })));
        Self { noun, default_type: None, forms: forms.collect() }
    }

    fn with<P: Plugin<Built = Built>>(mut self) -> Self {
        self.forms.insert(P::TYPE, Form::new(Entry::of::<P>()));
        self
    }
}

/// Everything that a pipeline file can say.
pub struct Grammar {
    pub top_level: Form<TopLevel>,
    pub dead_letters: Form<u64>,
    pub sources: Kind<Input>,
    pub source_wiring: Form<SourceWiring>,
    pub interceptors: Kind<Arc<dyn Interceptor>>,
    pub selectors: Kind<Selector>,
    pub channels: Kind<Channel>,
    pub channel_wiring: Form<ChannelWiring>,
    pub sinks: Kind<Output>,
    pub groups: Kind<Group>,
    pub consumer_wiring: Form<ConsumerWiring>,
}

impl Grammar {
    pub fn new(registry: &Registry) -> Self {
        let channels =
            Kind::new("channel", &Catalog::new()).with::<FileChannel>().with::<MemoryChannel>();
        Self {
            top_level: Form::plain(),
            dead_letters: Form::new(Entry {
                schema: DeadLetters::json_schema,
                build: |settings, _| from_value::<DeadLetters>(settings)?.max_bytes(),
            }),
            sources: Kind::new("source", &registry.sources),
            source_wiring: Form::plain(),
            interceptors: Kind::new("interceptor", &registry.interceptors),
            selectors: Kind::new("selector", &Catalog::new())
                .with::<Replicating>()
                .with::<Multiplexing>()
                .with::<BalancingSelector>(),
            channels: Kind { default_type: Some(FileChannel::TYPE), ..channels },
            channel_wiring: Form::plain(),
            sinks: Kind::new("sink", &registry.sinks),
            groups: Kind::new("group", &Catalog::new()).with::<Failover>().with::<BalancingGroup>(),
            consumer_wiring: Form::plain(),
        }
    }
}
