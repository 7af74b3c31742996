use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::settings::from_value;
use crate::{BuildContext, Input, Interceptor, Output, Recovery, SettingError};

/// The settings of one `type` of source, interceptor or sink.
///
/// Derive `Deserialize` with `deny_unknown_fields`, and `JsonSchema`. The doc comments of the
/// struct and its fields are what editors and the reference page show.
pub trait Plugin: DeserializeOwned + JsonSchema + 'static {
    /// The value of `type` in a pipeline file.
    const TYPE: &'static str;

    /// [`Input`] for a source, `Arc<dyn Interceptor>`, or [`Output`] for a sink.
    type Built;

    /// Checks the settings and prepares the component. `validate` calls this too, so it must
    /// not create, bind, lock, start or connect to anything.
    fn build(self, context: &mut BuildContext) -> Result<Self::Built, SettingError>;
}

/// A registered plugin with its settings type erased.
pub struct Entry<Built> {
    /// The schema of the settings, without `type`.
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    /// Builds the component from its settings, without `type`.
    pub build: fn(Value, &mut BuildContext) -> Result<Built, SettingError>,
}

impl<Built> Entry<Built> {
    pub fn of<P: Plugin<Built = Built>>() -> Self {
        Self {
            schema: P::json_schema,
            build: |settings, context| from_value::<P>(settings)?.build(context),
        }
    }
}

/// The plugins of one kind, by `type`.
pub type Catalog<Built> = BTreeMap<&'static str, Entry<Built>>;

/// Every plugin that a binary knows.
#[derive(Default)]
pub struct Registry {
    pub sources: Catalog<Input>,
    pub interceptors: Catalog<Arc<dyn Interceptor>>,
    pub sinks: Catalog<Output>,
    /// How to finish the work that a committing sink of each `type` left behind.
    pub recoveries: BTreeMap<&'static str, Arc<dyn Recovery>>,
}

impl Registry {
    pub fn source<P: Plugin<Built = Input>>(&mut self) -> &mut Self {
        self.sources.insert(P::TYPE, Entry::of::<P>());
        self
    }

    pub fn interceptor<P: Plugin<Built = Arc<dyn Interceptor>>>(&mut self) -> &mut Self {
        self.interceptors.insert(P::TYPE, Entry::of::<P>());
        self
    }

    pub fn sink<P: Plugin<Built = Output>>(&mut self) -> &mut Self {
        self.sinks.insert(P::TYPE, Entry::of::<P>());
        self
    }

    /// Registers a sink that builds [`Output::Committing`].
    pub fn committing_sink<P: Plugin<Built = Output>>(
        &mut self,
        recovery: impl Recovery,
    ) -> &mut Self {
        self.recoveries.insert(P::TYPE, Arc::new(recovery));
        self.sink::<P>()
    }
}
