//! Reads the fields at the front of a message.

use crate::time::Clock;

pub const MAX_PRIORITY: u8 = 191;

/// A field that the message leaves out is empty.
#[derive(Default)]
pub struct Fields<'a> {
    pub version: &'a [u8],
    pub millis: Option<i64>,
    pub host: &'a [u8],
    pub app_name: &'a [u8],
    pub proc_id: &'a [u8],
    pub msg_id: &'a [u8],
    /// All that follows the host.
    pub content: &'a [u8],
}

/// The number in `<34>`, and what follows it.
#[inline]
pub fn priority(message: &[u8]) -> Option<(u8, &[u8])> {
    let rest = message.strip_prefix(b"<")?;
    let length = rest.iter().take(4).position(|&byte| byte == b'>').filter(|&it| it > 0)?;
    let value = u8::try_from(crate::time::number(&rest[..length])?).ok()?;
    (value <= MAX_PRIORITY).then_some((value, &rest[length + 1..]))
}

/// Reads what follows the priority.
#[inline]
pub fn fields<'a>(text: &'a [u8], clock: &mut Clock) -> Option<Fields<'a>> {
    match text {
        [b'1'..=b'9', b' ', rest @ ..] => rfc5424(&text[..1], rest, clock),
        _ => rfc3164(text.strip_prefix(b" ").unwrap_or(text), clock),
    }
}

#[inline]
fn rfc5424<'a>(version: &'a [u8], text: &'a [u8], clock: &mut Clock) -> Option<Fields<'a>> {
    let (millis, rest) = match text {
        [b'-', rest @ ..] => (None, rest),
        _ => clock.rfc3339(text).map(|(millis, rest)| (Some(millis), rest))?,
    };
    let (host, content) = field(rest.strip_prefix(b" ")?)?;
    let (app_name, rest) = field(content)?;
    let (proc_id, rest) = field(rest)?;
    let (msg_id, _) = field(rest)?;
    Some(Fields { version, millis, host, app_name, proc_id, msg_id, content })
}

#[inline]
fn rfc3164<'a>(text: &'a [u8], clock: &mut Clock) -> Option<Fields<'a>> {
    // rsyslog's forwarding format has a modern time in the old layout.
    let (millis, rest) = clock.rfc3164(text).or_else(|| clock.rfc3339(text))?;
    let rest = rest.strip_prefix(b" ")?;
    // A sender on the same machine leaves the host out, and goes straight to its tag.
    let (host, content) = match field(rest)? {
        ([.., b':' | b']'], _) => (&[][..], rest),
        found => found,
    };
    let (app_name, proc_id) = tag(content).unwrap_or_default();
    Some(Fields { millis: Some(millis), host, app_name, proc_id, content, ..Fields::default() })
}

/// The name and the process in `sshd[42]:` or `sshd:`.
#[inline]
fn tag(content: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = content.iter().position(|byte| matches!(byte, b':' | b'[' | b' '))?;
    match content.split_at(end) {
        (name, [b':', ..]) => Some((name, &[])),
        (name, [b'[', rest @ ..]) => {
            let end = rest.iter().position(|byte| matches!(byte, b']' | b' '))?;
            (rest[end] == b']').then_some((name, &rest[..end]))
        }
        _ => None,
    }
}

/// The next word, which is empty for `-`, and what follows its space.
#[inline]
fn field(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = text.iter().position(|&byte| byte == b' ').unwrap_or(text.len());
    let rest = text.get(end + 1..).unwrap_or_default();
    match &text[..end] {
        [] => None,
        b"-" => Some((&[], rest)),
        word => Some((word, rest)),
    }
}
