//! Reads the output of a program in blocks of whole lines, so that much output costs few calls.

use std::io::{ErrorKind, Read};

use encoding_rs::{Decoder, UTF_8};

use crate::base::{secret, text};

/// The length in bytes at which a line is split.
pub const MAX_LENGTH: usize = 1 << 20;
/// The number of bytes that a pipe holds on most systems.
const READ_SIZE: usize = 64 << 10;

/// An iterator over the lines that have arrived so far. Each item has one or more lines, which are
/// separated by `\n`. It has no line break at its end.
pub struct Lines<R> {
    reader: R,
    /// This is `None` once the output has ended.
    decoder: Option<Decoder>,
    bytes: Vec<u8>,
    /// The start of a line whose end has not arrived yet.
    unfinished: String,
}

impl<R: Read> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader,
            decoder: Some(UTF_8.new_decoder_without_bom_handling()),
            bytes: vec![0; READ_SIZE],
            unfinished: String::new(),
        }
    }

    /// Returns the text before `end`, and keeps the text from `resume` on.
    fn take(&mut self, end: usize, resume: usize) -> String {
        let rest = self.unfinished.split_off(resume);
        let mut lines = std::mem::replace(&mut self.unfinished, rest);
        lines.truncate(end);
        if memchr::memchr(b'\r', lines.as_bytes()).is_none() {
            return lines;
        }
        let lines = lines.split('\n');
        text::join(lines.map(|line| line.trim_end_matches('\r')), "\n")
    }
}

impl<R: Read> Iterator for Lines<R> {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        while let Some(decoder) = &mut self.decoder {
            let size = match self.reader.read(&mut self.bytes) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result.unwrap_or_default(),
            };
            let known = self.unfinished.len();
            self.unfinished
                .reserve(decoder.max_utf8_buffer_length(size)?);
            // With that much room, the decoder takes all the bytes.
            let _ = decoder.decode_to_string(&self.bytes[..size], &mut self.unfinished, size == 0);
            if size == 0 {
                self.decoder = None;
            } else if let Some(end) = self.unfinished[known..].rfind('\n') {
                return Some(self.take(known + end, known + end + 1));
            } else if self.unfinished.len() >= MAX_LENGTH {
                // Each item is masked by itself, so a secret must not be cut in two.
                let end = secret::split_point(&self.unfinished);
                return Some(self.take(end, end));
            }
        }
        let end = self.unfinished.len();
        (end > 0).then(|| self.take(end, end))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_lines_do_not_depend_on_where_the_reads_end(
            parts in prop::collection::vec(prop::sample::select(vec![&b"a"[..], b"\n", b"\r", "é".as_bytes(), b"\xff"]), 0..12),
            cut in any::<prop::sample::Index>(),
        ) {
            let bytes = parts.concat();
            let (first, second) = bytes.split_at(cut.index(bytes.len() + 1));
            let whole = String::from_utf8_lossy(&bytes);
            let expected = whole.split_inclusive('\n').map(|line| line.trim_end_matches(['\n', '\r']));
            prop_assert_eq!(text::join(Lines::new(first.chain(second)), "\n"), text::join(expected, "\n"));
        }
    }
}
