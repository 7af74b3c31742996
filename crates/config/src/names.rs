//! What may be a name, and what a misspelt one probably was.

const MAX_NAME_BYTES: usize = 100;
/// Bounds the work for one suggestion, and the length of a list of choices.
const MAX_COMPARED: usize = 500;
const MAX_LISTED: usize = 24;

pub const NAME_RULE: &str = "a name is made of letters, digits, `_` and `-`, in at most 100 bytes";

pub fn is_valid(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.chars().all(|letter| letter.is_alphanumeric() || matches!(letter, '_' | '-'))
}

/// The candidate that `wrong` most likely meant, if any is close.
pub fn closest<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if wrong.len() > MAX_NAME_BYTES {
        return None;
    }
    let wrong = wrong.to_lowercase();
    let scored = candidates.into_iter().take(MAX_COMPARED).filter_map(|candidate| {
        let distance = strsim::osa_distance(&wrong, &candidate.to_lowercase());
        let abbreviates = wrong.len() >= 3 && candidate.starts_with(&wrong);
        (abbreviates || distance <= wrong.chars().count().max(candidate.chars().count()) / 3)
            .then_some((distance, candidate))
    });
    scored.min().map(|(_, candidate)| candidate)
}

/// Offers the closest candidate, or else lists them as "the `plural` are ...".
pub fn suggest<'a>(
    wrong: &str,
    plural: &str,
    candidates: impl IntoIterator<Item = &'a str> + Clone,
) -> String {
    match closest(wrong, candidates.clone()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => choices(plural, candidates),
    }
}

pub fn choices<'a>(plural: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let mut candidates = candidates.into_iter();
    let listed: Vec<_> =
        candidates.by_ref().take(MAX_LISTED).map(|name| format!("`{name}`")).collect();
    let more = if candidates.next().is_some() { " and more" } else { "" };
    match listed.is_empty() {
        true => format!("there are no {plural}"),
        false => format!("the {plural} are {}{more}", listed.join(", ")),
    }
}
