use std::sync::Arc;

use flowctl_event::Batch;
use flowctl_plugin::settings::Pattern;
use flowctl_plugin::{BuildContext, Intercepted, Interceptor, Plugin, SettingError};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::field::{Header, Texts};
use crate::search::Search;

/// Keeps only the events that have a match, or only those that have none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegexFilter {
    /// The regular expression to look for, anywhere in the body.
    regex: Pattern,
    /// Drops the events that have a match, and keeps the rest.
    #[serde(default)]
    exclude: bool,
    /// Reads this header in place of the body. An event that lacks it has no match.
    header: Option<Header>,
}

impl Plugin for RegexFilter {
    const TYPE: &'static str = "regex_filter";
    type Built = Arc<dyn Interceptor>;

    fn build(self, _: &mut BuildContext) -> Result<Self::Built, SettingError> {
        let Self { regex, exclude, header } = self;
        Ok(Arc::new(Filter { search: Search::new("regex", &regex)?, exclude, header }))
    }
}

struct Filter {
    search: Search,
    exclude: bool,
    header: Option<Header>,
}

impl Interceptor for Filter {
    fn intercept(&self, input: &Batch) -> Intercepted {
        let texts = Texts::of(input, self.header.as_ref());
        let mut searcher = self.search.searcher();
        let mut matches = |row| texts.get(row).is_some_and(|text| searcher.is_match(text));
        input.filter(|row| matches(row) != self.exclude).into()
    }
}
