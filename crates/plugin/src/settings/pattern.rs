use std::ops::Deref;
use std::str::FromStr;

use regex::bytes::Regex;

use super::HELP;

/// A regular expression over bytes. Matching takes linear time.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

crate::text_setting!(Pattern, "regular-expression");

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Regex::new(text).map(Self).map_err(|error| {
            // The library draws the pattern above its last line, which holds the cause.
            let drawn = error.to_string();
            let cause = drawn.lines().last().unwrap_or_default().trim_start_matches("error: ");
            let help = if cause.contains("look-around") || cause.contains("backreferences") {
                "these cannot be matched in linear time; capture the part that you need in a \
                 named group, or combine conditions with `all` and `not` in a `match` interceptor"
            } else {
                "put a backslash before a character that should match itself, inside single quotes"
            };
            format!("invalid regular expression: {cause}{HELP}{help}")
        })
    }
}

impl Deref for Pattern {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        &self.0
    }
}
