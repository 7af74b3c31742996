use std::sync::Arc;

use flowctl_event::{Batch, ColumnBuilder};
use flowctl_plugin::settings::Pattern;
use flowctl_plugin::{BuildContext, Intercepted, Interceptor, Plugin, SettingError};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::field::{Header, KeepExisting, Texts};
use crate::search::Search;

/// Sets a header for each named group in the first match. An event with no match passes unchanged.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegexExtractor {
    /// A regular expression with named groups, such as `status=(?<status>[0-9]+)`.
    regex: Pattern,
    /// Reads this header in place of the body.
    header: Option<Header>,
    /// Leaves a header alone if the event already has it.
    #[serde(default)]
    keep_existing: KeepExisting,
}

impl Plugin for RegexExtractor {
    const TYPE: &'static str = "regex_extractor";
    type Built = Arc<dyn Interceptor>;

    fn build(self, _: &mut BuildContext) -> Result<Self::Built, SettingError> {
        let Self { regex, header, keep_existing } = self;
        let search = Search::new("regex", &regex)?;
        let names = search.group_names().enumerate();
        let groups: Vec<_> =
            names.filter_map(|(index, name)| Some((index, Header(name?.into())))).collect();
        if groups.is_empty() {
            return Err(SettingError::new("regex", "the regular expression has no named group")
                .help("write `(?<status>[0-9]+)` to set the header `status`"));
        }
        Ok(Arc::new(Extractor { search, groups, header, keep_existing }))
    }
}

struct Extractor {
    search: Search,
    groups: Vec<(usize, Header)>,
    header: Option<Header>,
    keep_existing: KeepExisting,
}

impl Interceptor for Extractor {
    fn intercept(&self, input: &Batch) -> Intercepted {
        let texts = Texts::of(input, self.header.as_ref());
        let mut searcher = self.search.searcher();
        let mut columns: Vec<_> =
            self.groups.iter().map(|_| ColumnBuilder::with_capacity(input.len())).collect();
        for row in 0..input.len() {
            let matched = texts.get(row).filter(|text| searcher.find(text));
            for (column, (index, _)) in columns.iter_mut().zip(&self.groups) {
                column.push(matched.and_then(|text| text.get(searcher.group(*index)?)));
            }
        }
        let headers = self.groups.iter().map(|(_, header)| header);
        let columns = headers.zip(columns.into_iter().map(ColumnBuilder::finish));
        self.keep_existing.set_all(input, columns).into()
    }
}
