//! The native interceptors.

mod condition;
mod field;
mod first_path;
mod host;
mod json_extractor;
mod matching;
mod parse_time;
mod regex_extractor;
mod regex_filter;
mod remove_header;
mod search;
mod search_replace;
mod static_headers;
mod timestamp;
mod unique_id;

use flowctl_plugin::Registry;

pub fn register(registry: &mut Registry) {
    registry
        .interceptor::<host::Host>()
        .interceptor::<json_extractor::JsonExtractor>()
        .interceptor::<matching::Match>()
        .interceptor::<parse_time::ParseTime>()
        .interceptor::<regex_extractor::RegexExtractor>()
        .interceptor::<regex_filter::RegexFilter>()
        .interceptor::<remove_header::RemoveHeader>()
        .interceptor::<search_replace::SearchReplace>()
        .interceptor::<static_headers::Static>()
        .interceptor::<timestamp::Timestamp>()
        .interceptor::<unique_id::UniqueId>();
}
