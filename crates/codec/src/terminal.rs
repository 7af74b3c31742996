//! Shows untrusted bytes to a person.

use std::fmt;

/// Displays bytes as one line that cannot steer a terminal. Text in any script stays text.
/// Control characters, marks that reorder text and invalid UTF-8 become escapes.
#[derive(Clone, Copy, Debug)]
pub struct Printable<'a>(pub &'a [u8]);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            let mut text = chunk.valid();
            while let Some((at, hazard)) = text.char_indices().find(|&(_, c)| is_hazard(c)) {
                out.write_str(&text[..at])?;
                match u8::try_from(hazard) {
                    Ok(byte) if byte.is_ascii() => write!(out, "{}", byte.escape_ascii())?,
                    _ => write!(out, "{}", hazard.escape_unicode())?,
                }
                text = &text[at + hazard.len_utf8()..];
            }
            write!(out, "{text}{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

/// Whether a terminal would act on this character, where it should show it.
pub fn is_hazard(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_and_all_else_is_escaped() {
        let shown = |bytes: &[u8]| Printable(bytes).to_string();
        assert_eq!(shown(r#"你好 "é" C:\logs"#.as_bytes()), r#"你好 "é" C:\logs"#);
        assert_eq!(shown(b"\x1b[2J\r\n\t\0\x7f"), r"\x1b[2J\r\n\t\x00\x7f");
        assert_eq!(shown(b"a\xff\xe4\xbdb"), r"a\xff\xe4\xbdb");
        assert_eq!(shown("\u{9b}a\u{202e}".as_bytes()), r"\u{9b}a\u{202e}");
    }
}
