//! Finds messages in a TCP stream. Each may use either framing of RFC 6587.

use std::ops::Range;

use flowctl_plugin::settings::Size;

const MAX_LENGTH_DIGITS: usize = 10;

/// How much of a message a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Whole,
    First,
    Later,
}

pub struct Frame {
    pub text: Range<usize>,
    /// With the length before the text, or the line end after it.
    pub length: usize,
    pub part: Part,
}

/// Where a connection stands. Between calls its buffer may only grow at the end.
#[derive(Default)]
pub struct Frames {
    /// What is left of a message whose beginning was handed out.
    rest: Option<Rest>,
    /// The unfinished line has no newline before this index.
    searched: usize,
}

#[derive(Clone, Copy)]
enum Rest {
    Line,
    Bytes(usize),
}

impl Frames {
    pub fn is_inside_a_message(&self) -> bool {
        self.rest.is_some()
    }

    /// The frame at the front of `input`. With `flush`, an unfinished one is handed out too.
    #[inline]
    pub fn next(
        &mut self,
        input: &[u8],
        max_size: usize,
        flush: bool,
    ) -> Result<Option<Frame>, String> {
        Ok(match self.rest {
            _ if input.is_empty() => None,
            Some(Rest::Line) => self.line(input, max_size, flush),
            Some(Rest::Bytes(length)) => self.counted(input, 0, length, flush),
            None => match declared_length(input) {
                None => self.line(input, max_size, flush),
                Some((start, length)) if length <= max_size => {
                    self.counted(input, start, length, flush)
                }
                Some((_, length)) => {
                    let limit = Size(max_size as u64);
                    return Err(format!(
                        "a message declares {length} bytes, and `max_line_size` is {limit}"
                    ));
                }
            },
        })
    }

    fn counted(&mut self, input: &[u8], start: usize, length: usize, flush: bool) -> Option<Frame> {
        let end = start + length;
        match input.get(start..end) {
            Some(text) => Some(self.frame(start..start + without_trailer(text).len(), end, None)),
            None if flush => {
                let rest = Rest::Bytes(end - input.len());
                Some(self.frame(start..input.len(), input.len(), Some(rest)))
            }
            None => None,
        }
    }

    #[inline]
    fn line(&mut self, input: &[u8], max_size: usize, flush: bool) -> Option<Frame> {
        // The line end does not count towards the limit.
        let window = &input[..input.len().min(max_size + 2)];
        let from = self.searched.min(window.len());
        let newline = memchr::memchr(b'\n', &window[from..]).map(|found| from + found);
        let end = newline.map(|at| at - usize::from(input[..at].ends_with(b"\r")));
        match newline.zip(end) {
            Some((newline, end)) if end <= max_size => Some(self.frame(0..end, newline + 1, None)),
            None if window.len() < max_size + 2 && !flush => {
                self.searched = window.len();
                None
            }
            _ => {
                let end = input.len().min(max_size);
                Some(self.frame(0..end, end, Some(Rest::Line)))
            }
        }
    }

    #[inline]
    fn frame(&mut self, text: Range<usize>, length: usize, rest: Option<Rest>) -> Frame {
        let part = match (self.rest, rest) {
            (None, None) => Part::Whole,
            (None, Some(_)) => Part::First,
            (Some(_), _) => Part::Later,
        };
        (self.rest, self.searched) = (rest, 0);
        Frame { text, length, part }
    }
}

/// Where the message starts and how long it is, if `input` begins like `73 <`. Asking for the `<`
/// keeps a plain line that begins with a number from being taken for a length.
#[inline]
fn declared_length(input: &[u8]) -> Option<(usize, usize)> {
    let digits = input.iter().take(MAX_LENGTH_DIGITS).take_while(|it| it.is_ascii_digit()).count();
    if digits == 0 || input[0] == b'0' || !input[digits..].starts_with(b" <") {
        return None;
    }
    Some((digits + 1, str::from_utf8(&input[..digits]).ok()?.parse().ok()?))
}

/// Senders end a message with a line end or a zero byte even where the framing needs none.
pub fn without_trailer(text: &[u8]) -> &[u8] {
    [&b"\0"[..], b"\n", b"\r"]
        .iter()
        .fold(text, |text, end| text.strip_suffix(*end).unwrap_or(text))
}
