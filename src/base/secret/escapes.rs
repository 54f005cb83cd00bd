//! Resolves the escapes with which programs print a secret, so that it can still be found.

use std::ops::Range;

/// Text without its percent-encoding, its backslash escapes and its colour codes.
pub struct Unescaped {
    pub text: String,
    /// For each escape, its range in `text` and its range in the original text.
    escapes: Vec<(Range<usize>, Range<usize>)>,
}

impl Unescaped {
    /// Returns `None` if `original` has no escape.
    pub fn of(original: &str) -> Option<Self> {
        let (mut text, mut escapes, mut copied) = (String::new(), Vec::new(), 0);
        for start in memchr::memchr3_iter(b'%', b'\\', 0x1b, original.as_bytes()) {
            let rest = &original[start..];
            let colour = colour_code(rest).map(|length| (None, length));
            let found = colour.or_else(|| escape(rest).map(|(c, length)| (Some(c), length)));
            if let Some((character, length)) = found.filter(|_| start >= copied) {
                text += &original[copied..start];
                let before = text.len();
                text.extend(character);
                copied = start + length;
                escapes.push((before..text.len(), start..copied));
            }
        }
        (copied > 0).then(|| Self {
            text: text + &original[copied..],
            escapes,
        })
    }

    /// Maps a range of [`Self::text`] that is not empty to the original text.
    pub fn original_range(&self, range: Range<usize>) -> Range<usize> {
        self.origin(range.start).start..self.origin(range.end - 1).end
    }

    /// Returns the part of the original text that one byte of [`Self::text`] came from.
    fn origin(&self, index: usize) -> Range<usize> {
        let earlier = self.escapes.partition_point(|(own, _)| own.start <= index);
        let start = match self.escapes[..earlier].last() {
            Some((own, original)) if own.contains(&index) => return original.clone(),
            Some((own, original)) => original.end + index - own.end,
            None => index,
        };
        start..start + 1
    }
}

/// Returns the length of the colour code at the start of `text`.
fn colour_code(text: &str) -> Option<usize> {
    let parameters = text.strip_prefix("\x1b[")?;
    let rest = parameters
        .trim_start_matches(|c: char| c.is_ascii_digit() || c == ';')
        .strip_prefix(['m', 'K'])?;
    Some(text.len() - rest.len())
}

/// Returns the character that the escape at the start of `text` stands for, and the escape's length.
fn escape(text: &str) -> Option<(char, usize)> {
    let Some(escaped) = text.strip_prefix('\\') else {
        return utf8(text, "%");
    };
    match escaped.chars().next()? {
        'n' => Some(('\n', 2)),
        'r' => Some(('\r', 2)),
        't' => Some(('\t', 2)),
        'u' => {
            let units = numbers(text, "\\u", 4);
            let character = char::decode_utf16(units).next()?.ok()?;
            Some((character, character.len_utf16() * 6))
        }
        // Python writes bytes as UTF-8 in this way, and the characters of Latin-1 too.
        'x' => utf8(text, "\\x")
            .or_else(|| Some((char::from_u32(numbers(text, "\\x", 2).next()?.into())?, 4))),
        quoted => quoted.is_ascii_punctuation().then_some((quoted, 2)),
    }
}

/// Decodes one character whose UTF-8 bytes are each written as `prefix` and two hexadecimal digits.
fn utf8(text: &str, prefix: &str) -> Option<(char, usize)> {
    let bytes: Vec<u8> = numbers(text, prefix, 2)
        .take(4)
        .flat_map(u8::try_from)
        .collect();
    let character = bytes.utf8_chunks().next()?.valid().chars().next()?;
    Some((character, character.len_utf8() * (prefix.len() + 2)))
}

/// Reads the numbers at the start of `text` that are each written as `prefix` and this many
/// hexadecimal digits.
fn numbers(mut text: &str, prefix: &str, digits: usize) -> impl Iterator<Item = u16> {
    std::iter::from_fn(move || {
        let (number, rest) = text.strip_prefix(prefix)?.split_at_checked(digits)?;
        text = rest;
        u16::from_str_radix(number, 16).ok()
    })
}
