use encoding_rs::{DecoderResult, Encoding, UTF_8};

const REPLACEMENT: &[u8] = "\u{FFFD}".as_bytes();

/// No character of any encoding has more bytes.
const LONGEST_CHARACTER: usize = 4;

/// Decodes whole lines to UTF-8. Each is decoded on its own, so a bad byte never reaches the next.
pub(super) struct Decoder {
    encoding: &'static Encoding,
    text: Vec<u8>,
    pub undecodable: u64,
}

impl Decoder {
    pub fn new(encoding: &'static Encoding) -> Self {
        Self { encoding, text: Vec::new(), undecodable: 0 }
    }

    /// UTF-8 is passed on unchecked. Elsewhere, bytes that do not decode become U+FFFD.
    #[inline]
    pub fn decode<'a>(&'a mut self, raw: &'a [u8]) -> &'a [u8] {
        if self.encoding == UTF_8 { raw } else { self.convert(raw) }
    }

    fn convert(&mut self, mut raw: &[u8]) -> &[u8] {
        let mut decoder = self.encoding.new_decoder_without_bom_handling();
        // A byte yields at most three: a character of the basic plane, or the replacement.
        let room = 3 * (raw.len() + LONGEST_CHARACTER);
        if self.text.len() < room {
            self.text.resize(room, 0);
        }
        let mut len = 0;
        loop {
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(raw, &mut self.text[len..], true);
            (raw, len) = (&raw[read..], len + written);
            let DecoderResult::Malformed(bad, _) = result else { return &self.text[..len] };
            self.undecodable += u64::from(bad);
            self.text[len..len + REPLACEMENT.len()].copy_from_slice(REPLACEMENT);
            len += REPLACEMENT.len();
        }
    }
}

/// The length of `raw` without a last character that is incomplete.
pub(super) fn whole_characters(encoding: &'static Encoding, raw: &[u8]) -> usize {
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let (mut rest, mut discarded) = (raw, [0; 4096]);
    while !rest.is_empty() {
        rest = &rest[decoder.decode_to_utf8(rest, &mut discarded, false).1..];
    }
    match decoder.decode_to_utf8_without_replacement(&[], &mut discarded, true).0 {
        DecoderResult::Malformed(held, _) => raw.len() - usize::from(held),
        _ => raw.len(),
    }
}
