use std::sync::Arc;

use flowctl::plugin::event::Batch;
use flowctl::plugin::*;

/// Turns away events whose body is too long.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MaxLength {
    /// The longest body that passes.
    bytes: usize,
    /// What becomes of a longer one.
    #[serde(default)]
    on_invalid: OnInvalid,
}

impl Plugin for MaxLength {
    const TYPE: &'static str = "max_length";
    type Built = Arc<dyn Interceptor>;

    fn build(self, _: &mut BuildContext) -> Result<Self::Built, SettingError> {
        Ok(Arc::new(self))
    }
}

impl Interceptor for MaxLength {
    fn intercept(&self, input: &Batch) -> Intercepted {
        let long = (0..input.len()).filter(|&row| input.body(row).len() > self.bytes);
        let long = long.map(|row| Rejection::new(row, "the body is too long"));
        self.on_invalid.settle(input.clone(), long.collect())
    }
}
