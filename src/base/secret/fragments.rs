//! Finds the parts of secrets that remain after a program has shortened them.
//!
//! pytest and `reprlib` print `start...end`, unittest prints `start[20 chars]end`, and a diff omits
//! a common prefix without any marker.

use std::collections::BTreeMap;
use std::ops::Range;

/// The length of the substrings by which secrets are indexed, and so of the shortest fragment that
/// is found without a marker.
const WINDOW_LENGTH: usize = 8;
/// The length from which a fragment is masked even if it looks like ordinary text.
const LONG_FRAGMENT_LENGTH: usize = 12;
/// The minimum length of a secret's prefix or suffix next to a marker.
const MIN_AFFIX_LENGTH: usize = 4;
const FILTER_LENGTH: usize = 1 << 16;

type Window = [u8; WINDOW_LENGTH];

pub struct FragmentIndex {
    secrets: Vec<String>,
    /// For each window, the index of each secret that has it, and its offset in that secret.
    windows: BTreeMap<Window, Vec<(usize, usize)>>,
    /// Whether any window has a given hash. It spares the lookup at most offsets of a text.
    filter: Vec<bool>,
}

impl FragmentIndex {
    pub const fn new() -> Self {
        Self {
            secrets: Vec::new(),
            windows: BTreeMap::new(),
            filter: Vec::new(),
        }
    }

    pub fn insert(&mut self, secret: String) {
        if secret.len() >= LONG_FRAGMENT_LENGTH {
            self.filter.resize(FILTER_LENGTH, false);
            for (offset, window) in secret.as_bytes().array_windows().enumerate() {
                self.filter[hash_window(window)] = true;
                self.windows
                    .entry(*window)
                    .or_default()
                    .push((self.secrets.len(), offset));
            }
        }
        self.secrets.push(secret);
    }

    /// Returns the byte range of each fragment in `text`. The ranges can overlap.
    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        if self.secrets.is_empty() {
            return Vec::new();
        }
        let mut ranges = self.find_substrings(text);
        for marker in find_markers(text) {
            for secret in &self.secrets {
                let prefix = measure_prefix(secret, &text[..marker.start]);
                ranges.extend(prefix.map(|length| marker.start - length..marker.start));
                let suffix = measure_suffix(secret, &text[marker.end..]);
                ranges.extend(suffix.map(|length| marker.end..marker.end + length));
            }
        }
        ranges
    }

    /// Returns the maximal substrings that `text` shares with a secret, and not by chance.
    fn find_substrings(&self, text: &str) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        if self.windows.is_empty() {
            return ranges;
        }
        let bytes = text.as_bytes();
        for (start, window) in bytes.array_windows().enumerate() {
            if !self.filter[hash_window(window)] {
                continue;
            }
            for &(index, offset) in self.windows.get(window).into_iter().flatten() {
                let secret = self.secrets[index].as_bytes();
                // An earlier window has already found this match.
                if start > 0 && offset > 0 && bytes[start - 1] == secret[offset - 1] {
                    continue;
                }
                let pairs = bytes[start..].iter().zip(&secret[offset..]);
                let length = pairs.take_while(|(a, b)| a == b).count();
                let range =
                    text.ceil_char_boundary(start)..text.floor_char_boundary(start + length);
                if is_distinctive(&text[range.clone()]) {
                    ranges.push(range);
                }
            }
        }
        ranges
    }
}

fn hash_window(window: &Window) -> usize {
    let product = u64::from_le_bytes(*window).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    usize::from((product >> 48) as u16)
}

/// Returns whether `fragment` is long, or alternates between letters and digits or between cases as
/// generated text does. The start of a URL is neither.
fn is_distinctive(fragment: &str) -> bool {
    let is_transition = |[a, b]: &&[u8; 2]| {
        a.is_ascii_alphanumeric()
            && b.is_ascii_alphanumeric()
            && (a.is_ascii_digit() != b.is_ascii_digit()
                || a.is_ascii_lowercase() && b.is_ascii_uppercase())
    };
    fragment.len() >= LONG_FRAGMENT_LENGTH && !fragment.contains("://")
        || fragment
            .as_bytes()
            .array_windows()
            .filter(is_transition)
            .count()
            >= 2
}

/// Returns the byte range of each marker for omitted text, such as `...` and `[20 chars]`.
fn find_markers(text: &str) -> Vec<Range<usize>> {
    let bytes = text.as_bytes();
    let mut markers: Vec<Range<usize>> = Vec::new();
    for ellipsis in ["...", "…"] {
        let mut end = 0;
        for start in memchr::memmem::find_iter(bytes, ellipsis) {
            if start >= end {
                end = text.len() - text[start + ellipsis.len()..].trim_start_matches('.').len();
                markers.push(start..end);
            }
        }
    }
    for start in memchr::memchr_iter(b'[', bytes) {
        let rest = text[start + 1..].trim_start_matches(|c: char| c.is_ascii_digit());
        if let Some(rest) = rest.strip_prefix(" chars]") {
            markers.push(start..text.len() - rest.len());
        } else if let Some(before) = text[..start].strip_suffix(' ')
            && let Some(rest) = rest.strip_prefix("truncated]")
        {
            markers.push(before.len()..text.len() - rest.len());
        }
    }
    markers
}

/// Returns the length of the longest prefix of `secret` that ends `text` and starts a word there.
fn measure_prefix(secret: &str, text: &str) -> Option<usize> {
    (MIN_AFFIX_LENGTH..secret.len().min(text.len() + 1)).rfind(|&length| {
        let rest = secret
            .get(..length)
            .and_then(|prefix| text.strip_suffix(prefix));
        rest.is_some_and(|rest| !rest.ends_with(char::is_alphanumeric))
    })
}

/// Returns the length of the longest suffix of `secret` that starts `text` and ends a word there.
fn measure_suffix(secret: &str, text: &str) -> Option<usize> {
    (MIN_AFFIX_LENGTH..secret.len().min(text.len() + 1)).rfind(|&length| {
        let rest = secret
            .get(secret.len() - length..)
            .and_then(|suffix| text.strip_prefix(suffix));
        rest.is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn find_fragments(secret: &str, text: &str) -> Vec<Range<usize>> {
        let mut index = FragmentIndex::new();
        index.insert(secret.to_owned());
        index.find(text)
    }

    #[test]
    fn ordinary_text_that_a_secret_contains_is_not_a_fragment() {
        for (secret, text) in [
            ("MySecretPassword123", "Password is wrong"),
            (
                "https://chat.example/hooks/T0aB1cD2",
                "see https://chat.example/help",
            ),
            ("test-password", "the latest... test_a.py ...."),
        ] {
            assert!(find_fragments(secret, text).is_empty(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn both_ends_of_a_shortened_secret_are_found(
            prefix in "[a-zA-Z0-9é]{4,14}",
            middle in "[a-z0-9]{1,20}",
            suffix in "[a-zA-Z0-9é]{4,14}",
            marker in r"\.\.\.|…|\[17 chars\]",
        ) {
            let text = format!("'{prefix}{marker}{suffix}'");
            let ranges = find_fragments(&format!("{prefix}{middle}{suffix}"), &text);
            prop_assert!(ranges.contains(&(1..1 + prefix.len())));
            prop_assert!(ranges.contains(&(text.len() - 1 - suffix.len()..text.len() - 1)));
        }

        #[test]
        fn a_long_substring_is_found_without_a_marker(secret in "[a-zA-Z0-9]{32}", start in 0..20_usize) {
            let ranges = find_fragments(&secret, &format!("- {}!", &secret[start..start + 12]));
            prop_assert!(ranges.contains(&(2..14)));
        }

        #[test]
        fn every_range_is_at_character_boundaries(secret in "[éèa1.]{6,20}", text in r"([éèa1.…\[]| chars\]){0,40}") {
            for range in find_fragments(&secret, &text) {
                prop_assert!(text.get(range).is_some_and(|fragment| !fragment.is_empty()));
            }
        }
    }
}
