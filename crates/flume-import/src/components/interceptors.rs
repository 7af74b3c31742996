//! Flume's own interceptors.

use super::Role::Interceptor;
use super::{Kind, only_utf8};
use crate::java;
use crate::part::Part;
use crate::text::{Text, names_a_secret};
use crate::yaml::{Map, Node};

pub const KINDS: &[Kind] = &[
    (Interceptor, &["timestamp", "interceptor.TimestampInterceptor$Builder"], timestamp),
    (Interceptor, &["host", "interceptor.HostInterceptor$Builder"], host),
    (Interceptor, &["static", "interceptor.StaticInterceptor$Builder"], fixed),
    (Interceptor, &["remove_header", "interceptor.RemoveHeaderInterceptor$Builder"], remove_header),
    (Interceptor, &["sink.solr.morphline.UUIDInterceptor$Builder"], uuid),
    (Interceptor, &["search_replace", "interceptor.SearchAndReplaceInterceptor$Builder"], replace),
    (Interceptor, &["regex_filter", "interceptor.RegexFilteringInterceptor$Builder"], filter),
    (Interceptor, &["regex_extractor", "interceptor.RegexExtractorInterceptor$Builder"], extract),
];

fn timestamp(part: &mut Part) {
    part.becomes("timestamp");
    let key = part.either(&["headerName", "header"]);
    part.copy(key, "header");
    part.copy_flag(("preserveExisting", false), ("keep_existing", false));
}

fn host(part: &mut Part) {
    part.becomes("host");
    part.copy("hostHeader", "header");
    if part.flag("useIP", true) {
        part.set("value", "address");
        part.differs("the address is the first network interface's, not that of the host's name");
    } else {
        part.differs("the name is what `hostname` prints, which may lack the domain");
    }
    part.copy_flag(("preserveExisting", false), ("keep_existing", false));
}

fn fixed(part: &mut Part) {
    part.becomes("static");
    let name = part.verbatim("key").unwrap_or_else(|| "key".into());
    let value = header_value(part, "value", &name).unwrap_or_else(|| "value".into());
    part.set("headers", Map::default().with(&name, value));
    part.copy_flag(("preserveExisting", true), ("keep_existing", false));
}

/// The value in `key`, or a reference if `header` says that it is a secret.
pub fn header_value(part: &mut Part, key: &str, header: &str) -> Option<Text> {
    let value = part.text(key)?;
    Some(match names_a_secret(header) && value.literal().is_some() {
        true => part.variable(header, &format!("the secret in `{key}`")),
        false => part.hide_secrets(key, value),
    })
}

fn remove_header(part: &mut Part) {
    part.becomes("remove_header");
    let mut names = Vec::from_iter(part.verbatim("withName"));
    let separator = part.regex("fromListSeparator", &[]).unwrap_or_else(|| r"\s*,\s*".into());
    match (part.verbatim("fromList"), regex::Regex::new(&separator)) {
        (Some(list), Ok(separator)) => {
            names.extend(separator.split(&list).filter(|it| !it.is_empty()).map(str::to_owned));
        }
        (_, Err(_)) => part.refuse("fromListSeparator", "is too large"),
        (None, _) => {}
    }
    part.set_if("headers", (!names.is_empty()).then_some(names));
    let whole_name = part.regex("matching", &[]).map(|regex| format!("^(?:{regex})$"));
    part.set_if("regex", whole_name.as_deref().map(Node::verbatim));
}

fn uuid(part: &mut Part) {
    part.becomes("uuid");
    part.copy("headerName", "header");
    part.copy("prefix", "prefix");
    part.copy_flag(("preserveExisting", true), ("keep_existing", true));
    part.differs("an event that is read again after a crash gets the same id");
}

fn replace(part: &mut Part) {
    part.becomes("search_replace");
    part.require(&["searchPattern"]);
    let regex = part.regex("searchPattern", &[]);
    part.set_if("regex", regex.as_deref().map(Node::verbatim));
    let parsed = regex.and_then(|regex| regex_syntax::parse(&regex).ok());
    let groups = parsed.map_or(9, |it| it.properties().explicit_captures_len());
    match part.verbatim("replaceString").map(|it| java::replacement(&it, groups)) {
        Some(Some(replacement)) => part.set("replacement", Node::verbatim(&replacement)),
        Some(None) => part.refuse("replaceString", "has a `$` that names no group"),
        None => {}
    }
    only_utf8(part, "charset");
}

fn filter(part: &mut Part) {
    part.becomes("regex_filter");
    let regex = part.regex("regex", &[]).unwrap_or_else(|| ".*".into());
    part.set("regex", Node::verbatim(&regex));
    part.copy_flag(("excludeEvents", false), ("exclude", false));
}

fn extract(part: &mut Part) {
    part.becomes("regex_extractor");
    part.require(&["regex", "serializers"]);
    let mut headers = Vec::new();
    for serializer in part.words("serializers") {
        let key = |name| format!("serializers.{serializer}.{name}");
        part.require(&[&key("name")]);
        let header = part.word(&key("name")).unwrap_or_else(|| serializer.clone());
        match part.choice(&key("type"), "default").as_str() {
            "default" | "interceptor.regexextractorinterceptorpassthroughserializer" => {}
            "interceptor.regexextractorinterceptormillisserializer" => {
                parse_time(part, &key("pattern"), &header);
            }
            _ => part.refuse(&key("type"), "is a class; a `script` usually replaces it"),
        }
        headers.push(header);
    }
    let regex = part.regex("regex", &headers);
    part.set_if("regex", regex.as_deref().map(Node::verbatim));
}

fn parse_time(part: &mut Part, key: &str, header: &str) {
    part.require(&[key]);
    let Some(pattern) = part.word(key) else { return };
    let Some(format) = java::date_pattern(&pattern) else {
        return part.refuse(key, "has no equal in strftime; add a `parse_time` interceptor");
    };
    part.differs(format!("a time that cannot be read stays in `{header}` as text"));
    let step = Map::default().with("type", "parse_time").with("header", header);
    let step = step.with("target", header).with("format", format).with("time_zone", "local");
    part.extras.followers.push(step.with("on_invalid", "keep"));
}
