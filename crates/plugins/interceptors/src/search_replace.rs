use std::sync::Arc;
use std::time::Duration;

use flowctl_event::{Batch, Column, Span};
use flowctl_plugin::settings::{Pattern, Size};
use flowctl_plugin::{
    BuildContext, Intercepted, Interceptor, OnInvalid, Plugin, Rejection, SettingError,
    thread_cpu_time,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::field::{Header, Texts};
use crate::search::{Search, Searcher};

/// How much longer one event may become, and all of a batch together.
const MAX_EVENT_GROWTH: Size = Size::mib(16);
const MAX_BATCH_SIZE: Size = Size::mib(1024);

/// Each search is linear, but one that reads far past its match makes their sum quadratic. So an
/// event with many matches gets processor time in proportion to its length.
const MATCHES_PER_TIME_CHECK: u32 = 64;
const TIME_PER_EVENT: Duration = Duration::from_millis(10);
const TIME_PER_BYTE: Duration = Duration::from_micros(if cfg!(debug_assertions) { 5 } else { 1 });

/// Replaces every match in the body.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchReplace {
    /// The regular expression to look for.
    regex: Pattern,
    /// What each match becomes. `$1`, `${1}` and `${name}` are groups, and `$$` is a dollar sign.
    #[serde(default)]
    replacement: String,
    /// Rewrites this header in place of the body.
    header: Option<Header>,
}

impl Plugin for SearchReplace {
    const TYPE: &'static str = "search_replace";
    type Built = Arc<dyn Interceptor>;

    fn build(self, _: &mut BuildContext) -> Result<Self::Built, SettingError> {
        let search = Search::new("regex", &self.regex)?;
        let pieces = parse_replacement(&self.replacement, &search).ok_or_else(|| {
            SettingError::new("replacement", "a `$` names no group of the regular expression")
                .help("write `$1` or `${name}` for a group, and `$$` for a dollar sign")
        })?;
        Ok(Arc::new(Replacer { search, pieces, header: self.header }))
    }
}

enum Piece {
    Text(String),
    Group(usize),
}

fn parse_replacement(mut rest: &str, search: &Search) -> Option<Vec<Piece>> {
    let mut pieces = Vec::new();
    while let Some((text, after)) = rest.split_once('$') {
        pieces.push(Piece::Text(text.to_owned()));
        if let Some(after) = after.strip_prefix('$') {
            pieces.push(Piece::Text("$".to_owned()));
            rest = after;
            continue;
        }
        let end_of = |part: fn(char) -> bool| after.find(|c| !part(c)).unwrap_or(after.len());
        let (name, after) = match after.chars().next()? {
            '{' => after[1..].split_once('}')?,
            '0'..='9' => after.split_at(end_of(|c| c.is_ascii_digit())),
            _ => after.split_at(end_of(|c| c.is_alphanumeric() || c == '_')),
        };
        let mut groups = search.group_names().enumerate();
        let (index, _) =
            groups.find(|&(index, known)| known == Some(name) || name.parse() == Ok(index))?;
        pieces.push(Piece::Group(index));
        rest = after;
    }
    pieces.push(Piece::Text(rest.to_owned()));
    pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
    Some(pieces)
}

struct Replacer {
    search: Search,
    pieces: Vec<Piece>,
    header: Option<Header>,
}

impl Interceptor for Replacer {
    fn intercept(&self, input: &Batch) -> Intercepted {
        let texts = Texts::of(input, self.header.as_ref());
        let mut searcher = self.search.searcher();
        let mut data = Vec::with_capacity(self.header.as_ref().map_or(input.data().len(), |_| 0));
        let mut invalid = Vec::new();
        let rewrite = |row| {
            let Some(text) = texts.get(row) else { return Column::ABSENT };
            let start = data.len();
            if let Err(reason) = self.replace(&mut searcher, text, &mut data) {
                invalid.push(Rejection::new(row, reason));
                data.truncate(start);
            }
            let span = Span::new(start, data.len());
            // Bodies that lie as lines are written out in one piece.
            data.push(b'\n');
            span
        };
        let spans: Vec<Span> = (0..input.len()).map(rewrite).collect();
        data.shrink_to_fit();

        let mut batch = input.clone();
        match &self.header {
            None => batch = batch.with_bodies(data.into(), spans),
            Some(Header(name)) => {
                let column = Column::PerRow { data: data.into(), spans: Arc::new(spans) };
                batch.set_header(name.clone(), column);
            }
        }
        // Never kept: the replacement may be there to hide a secret.
        OnInvalid::DeadLetter.settle(batch, invalid)
    }
}

impl Replacer {
    fn replace(
        &self,
        searcher: &mut Searcher,
        text: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let stand_in = searcher.stand_in(text);
        let searched = stand_in.as_deref().unwrap_or(text);
        let limit =
            (out.len() + MAX_EVENT_GROWTH.0 as usize).min(MAX_BATCH_SIZE.0 as usize) + text.len();
        let (mut copied, mut next, mut matches, mut deadline) = (0, 0, 0u32, None);
        while next <= text.len() && searcher.find_from(searched, next) {
            matches += 1;
            if matches.is_multiple_of(MATCHES_PER_TIME_CHECK) {
                let now = thread_cpu_time();
                let allowed = TIME_PER_EVENT + TIME_PER_BYTE * text.len() as u32;
                if now > *deadline.get_or_insert(now + allowed) {
                    return Err(
                        "the regular expression takes too long on this event, as it reads \
                                far past each of many matches"
                            .to_owned(),
                    );
                }
            }
            let Some(found) = searcher.group(0) else { break };
            next = found.end + usize::from(found.is_empty());
            // An empty match counts only between characters, and not right after another match.
            let within_character = searched.get(found.end).is_some_and(|byte| byte & 0xc0 == 0x80);
            if found.is_empty() && (within_character || (matches > 1 && found.start == copied)) {
                continue;
            }
            out.extend_from_slice(&text[copied..found.start]);
            copied = found.end;
            for piece in &self.pieces {
                out.extend_from_slice(match piece {
                    Piece::Text(text) => text.as_bytes(),
                    Piece::Group(index) => &text[searcher.group(*index).unwrap_or_default()],
                });
            }
            if out.len() > limit {
                return Err(format!("the replacements add over {MAX_EVENT_GROWTH} to the event"));
            }
        }
        out.extend_from_slice(&text[copied..]);
        Ok(())
    }
}
