//! Keeps credentials out of everything that envgrid prints or stores.
//!
//! Code that reads a secret registers it here. Free text, such as a step's output or an error
//! message, goes through [`mask`] before it is escaped or shortened. Everything else that leaves
//! envgrid goes through [`mask_data`], which does not damage an id, a path, a version or a key that
//! happens to look like a password.

mod escapes;
mod file;
mod fragments;
mod json;
mod names;
mod urls;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use self::escapes::Unescaped;
pub use self::file::write_private_file;
use self::fragments::FragmentIndex;
pub use self::json::{keep_whole_json, mask_json, mask_json_text};
use self::urls::credential_ranges;
pub use self::urls::{split_url, without_credentials};

const MASK: &str = "****";
/// The minimum length of a secret. Masking shorter values would damage ordinary output.
const MIN_SECRET_LENGTH: usize = 6;
/// A secret of up to this many letters counts as an ordinary word.
const MAX_WORD_LENGTH: usize = 10;
/// The minimum length of a secret that a machine generated.
const MIN_TOKEN_LENGTH: usize = 16;

/// The kind of text that is masked.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    FreeText,
    Data,
}

/// What a secret looks like, which says how likely it is to appear by chance.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shape {
    /// A short line of a secret that has several lines.
    ShortLine,
    /// A word, a number or a version, such as `postgres` or `123456`.
    Word,
    /// Something that a person made up, such as `test-password`.
    Phrase,
    /// A long run of letters and digits, which never appears by chance.
    Token,
}

impl Shape {
    fn of(secret: &str) -> Self {
        let is_word = secret.len() <= MAX_WORD_LENGTH && secret.chars().all(char::is_alphabetic);
        let is_number = secret.chars().all(|c| c.is_ascii_digit() || c == '.');
        let is_mixed = secret.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
        if is_word || is_number && secret.len() < MIN_TOKEN_LENGTH {
            Self::Word
        } else if is_mixed && secret.len() >= MIN_TOKEN_LENGTH {
            Self::Token
        } else {
            Self::Phrase
        }
    }

    /// Returns whether a secret of this shape is masked when it stands between `before` and `after`.
    fn is_masked(self, before: &str, after: &str, content: Content) -> bool {
        let touches =
            |is_part: fn(char) -> bool| before.ends_with(is_part) || after.starts_with(is_part);
        match (self, content) {
            (Self::Token, _) | (Self::Phrase, Content::FreeText) => true,
            (Self::Phrase, Content::Data) => !touches(char::is_alphanumeric),
            // The password `postgres` is not masked in `postgresql`.
            (Self::Word, Content::FreeText) => !touches(char::is_alphabetic),
            (Self::ShortLine, Content::FreeText) => {
                let blank = [' ', '\t', '\r'];
                let previous = before.trim_end_matches(blank).chars().next_back();
                let next = after.trim_start_matches(blank).chars().next();
                previous.into_iter().chain(next).all(|c| c == '\n')
            }
            (Self::Word | Self::ShortLine, Content::Data) => false,
        }
    }
}

struct Registry {
    secrets: BTreeSet<(String, Shape)>,
    fragments: FragmentIndex,
    /// The ids and paths that are never masked.
    names: BTreeSet<String>,
}

static REGISTRY: RwLock<Registry> = RwLock::new(Registry {
    secrets: BTreeSet::new(),
    fragments: FragmentIndex::new(),
    names: BTreeSet::new(),
});

impl Registry {
    fn read() -> RwLockReadGuard<'static, Self> {
        REGISTRY.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write() -> RwLockWriteGuard<'static, Self> {
        REGISTRY.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the parts of `text` that must be masked, in the order in which they start.
    fn find(&self, text: &str, content: Content) -> Vec<Range<usize>> {
        let mut ranges = credential_ranges(text);
        ranges.extend(self.occurrences(text, content));
        if !self.secrets.is_empty()
            && let Some(unescaped) = Unescaped::of(text)
        {
            let found = self.occurrences(&unescaped.text, content);
            ranges.extend(found.map(|range| unescaped.original_range(range)));
        }
        ranges.retain(|range| !self.is_in_a_name(text, range, content));
        ranges.sort_by_key(|range| range.start);
        ranges
    }

    fn occurrences(&self, text: &str, content: Content) -> impl Iterator<Item = Range<usize>> {
        let fragments = match content {
            Content::FreeText => self.fragments.find(text),
            Content::Data => Vec::new(),
        };
        let whole = self.secrets.iter().flat_map(move |(secret, shape)| {
            memchr::memmem::find_iter(text.as_bytes(), secret.as_str())
                .map(|start| start..start + secret.len())
                .filter(move |range| {
                    shape.is_masked(&text[..range.start], &text[range.end..], content)
                })
        });
        whole.chain(fragments)
    }

    /// Returns whether the range lies in one of the names. In free text, a name that is nothing but
    /// the secret cannot be told from the secret, so it does not count.
    fn is_in_a_name(&self, text: &str, range: &Range<usize>, content: Content) -> bool {
        let found = &text[range.clone()];
        let covers = |name: &String| {
            name.match_indices(found).any(|(offset, _)| {
                let start = range.start.checked_sub(offset);
                start
                    .and_then(|start| text.get(start..))
                    .is_some_and(|rest| rest.starts_with(name))
            })
        };
        self.names
            .iter()
            .filter(|name| name.len() > found.len() || content == Content::Data && *name == found)
            .any(covers)
    }
}

/// Registers a secret to be masked. Each of its lines is also masked on its own, because output
/// arrives line by line.
pub fn register(secret: &str) {
    let secret = secret.trim();
    if secret.len() < MIN_SECRET_LENGTH {
        return;
    }
    let Registry {
        secrets, fragments, ..
    } = &mut *Registry::write();
    for part in secret.lines().map(str::trim).chain([secret]) {
        if part.len() < MIN_SECRET_LENGTH {
            if part.contains(char::is_alphanumeric) {
                secrets.insert((part.to_owned(), Shape::ShortLine));
            }
            continue;
        }
        // A form writes a space as `+`, and a secret may be used with its own escapes resolved.
        let spellings = [part.to_owned(), part.replace(' ', "+")]
            .into_iter()
            .chain(Unescaped::of(part).map(|unescaped| unescaped.text))
            .filter(|spelling| spelling.len() >= MIN_SECRET_LENGTH);
        for spelling in spellings {
            let shape = Shape::of(&spelling);
            if secrets.insert((spelling.clone(), shape)) {
                fragments.insert(spelling);
            }
        }
    }
}

/// Registers the password or token of each URL in `text`.
pub fn register_urls(text: &str) {
    for range in credential_ranges(text) {
        let userinfo = &text[range];
        register(
            userinfo
                .split_once(':')
                .map_or(userinfo, |(_, password)| password),
        );
    }
}

/// Registers a variable's value if its name suggests a secret. Also registers the secrets inside the
/// value: the credentials of a URL, and the secret fields of a connection string or a JSON object.
pub fn register_variable(name: &str, value: &str) {
    if names::is_secret(name, value) {
        register(value);
    }
    register_urls(value);
    if let Ok(fields) = serde_json::from_str::<serde_json::Map<_, _>>(value) {
        for (key, field) in &fields {
            register_variable(key, field.as_str().unwrap_or_default());
        }
        return;
    }
    let fields = value
        .split([';', '&', '?', ' '])
        .filter_map(|field| field.split_once('='));
    for (_, field) in fields.filter(|(key, field)| names::is_secret(key, field)) {
        register(field);
    }
}

/// Registers an id or a path that programs read back, so that no part of it is masked.
pub fn keep_whole(name: &str) {
    if name.len() >= MIN_SECRET_LENGTH && !Registry::read().names.contains(name) {
        Registry::write().names.insert(name.to_owned());
    }
}

/// Does the same as [`keep_whole`] for a name that a step made up, such as the id of a test. A name
/// that holds a generated token is still masked, because the token is not there by chance.
pub fn keep_whole_unless_leaked(name: &str) {
    let has_token = || {
        let is_leaked =
            |(secret, shape): &(String, Shape)| *shape == Shape::Token && name.contains(secret);
        Registry::read().secrets.iter().any(is_leaked)
    };
    if mask_data(name) != name && !has_token() {
        keep_whole(name);
    }
}

/// Returns free text with every registered secret and the credentials of every URL masked.
pub fn mask(text: &str) -> Cow<'_, str> {
    mask_as(text, Content::FreeText)
}

/// Masks free text in place.
pub fn mask_in_place(text: &mut String) {
    if let Cow::Owned(masked) = mask(text) {
        *text = masked;
    }
}

/// Masks text that is made of ids, paths, versions, URLs, and free text that is already masked. It
/// leaves a secret alone that is an ordinary word or number, or that is only a part of a word.
pub fn mask_data(text: &str) -> Cow<'_, str> {
    mask_as(text, Content::Data)
}

fn mask_as(text: &str, content: Content) -> Cow<'_, str> {
    let ranges = Registry::read().find(text, content);
    if ranges.is_empty() {
        return Cow::Borrowed(text);
    }
    let (mut masked, mut end) = (String::new(), 0);
    for range in ranges {
        if range.start >= end {
            masked.extend([&text[end..range.start], MASK]);
        }
        end = end.max(range.end);
    }
    Cow::Owned(masked + &text[end..])
}

/// Returns a position near the end of an unfinished line at which it can be split without cutting a
/// secret in two, whatever follows.
pub fn split_point(text: &str) -> usize {
    /// The room for a URL, or for a secret of which the text has only the start.
    const MARGIN: usize = 64 << 10;
    let point = text.floor_char_boundary(text.len().saturating_sub(MARGIN));
    let secrets = Registry::read().find(text, Content::FreeText);
    let words = credential_ranges(text).into_iter().map(|userinfo| {
        // Credentials are only recognised between `://` and `@`.
        userinfo.start - "://".len()..userinfo.end + "@".len()
    });
    let mut ranges: Vec<_> = secrets.into_iter().chain(words).collect();
    ranges.sort_by_key(|range| range.start);
    ranges.iter().fold(point, |point, range| {
        if range.start < point {
            point.max(range.end)
        } else {
            point
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_masked_and_the_rest_is_kept() {
        assert_eq!(
            mask("at https://me:p@ss@host/x@y now"),
            "at https://****@host/x@y now"
        );
        for plain in ["git+ssh://git@host/repo@v1", "https://u:${TOKEN}@host/"] {
            assert_eq!(mask(plain), plain);
        }
        assert_eq!(
            split_url("https://t0ken@host/"),
            ("https://host/".into(), Some("t0ken"))
        );
    }

    #[test]
    fn a_password_that_is_a_word_leaves_longer_words_and_data_alone() {
        register_variable("DB_PASSWORD", "postgres");
        assert_eq!(
            mask("pytest-postgresql -p postgres"),
            "pytest-postgresql -p ****"
        );
        assert_eq!(mask_data("psycopg[postgres]"), "psycopg[postgres]");
    }

    #[test]
    fn variables_are_secret_by_name() {
        register_variable("GH_TOKEN", "quite-private");
        register_variable("PGPASSWORD", "also-private");
        register_variable("TOKENIZERS_PARALLELISM", "quite-public");
        assert_eq!(
            mask("quite-private also-private quite-public"),
            "**** **** quite-public"
        );
    }

    #[test]
    fn the_secret_fields_of_a_value_are_masked() {
        register_variable("DB", "Server=far-away;Pwd=walnut-7;AccountKey=c2VjcmV0Cg==");
        register_variable(
            "ACCOUNT",
            r#"{"region": "far-away", "private_key": "pecan-8"}"#,
        );
        assert_eq!(
            mask("far-away walnut-7 c2VjcmV0Cg== pecan-8"),
            "far-away **** **** ****"
        );
    }

    #[test]
    fn a_secret_is_found_however_it_is_escaped() {
        register(r#"pâ ss/"w\nord'"#);
        for written in [
            r#"pâ ss/"w\nord'"#,
            r#"p\u00e2 ss/\"w\\nord'"#,
            r#"pâ ss/"w\\nord\'"#,
            r#"p\xc3\xa2 ss/"w\\nord\'"#,
            "p%C3%A2%20ss/%22w%5Cnord%27",
            "p%c3%a2+ss%2f%22w%5cnord%27",
            "pâ \x1b[1;31mss/\x1b[0m\"w\\nord'",
        ] {
            assert_eq!(
                mask(&format!("é <{written}> 5%")),
                "é <****> 5%",
                "{written}"
            );
        }
    }

    #[test]
    fn every_line_of_a_secret_is_masked() {
        register("first-of-three\r\nsecond-of-three\nZq==\n");
        for text in [
            "second-of-three",
            "Zq==",
            r"first-of-three\r\nsecond-of-three\nZq==",
        ] {
            assert_eq!(mask(text), "****");
        }
        assert_eq!(mask("if Zq==1"), "if Zq==1");
    }

    #[test]
    fn overlapping_secrets_leave_nothing_behind() {
        register("left-middle");
        register("middle-right");
        assert_eq!(mask("left-middle-right!"), "****!");
    }

    #[test]
    fn names_stay_whole_unless_they_hold_a_token() {
        register("test_login");
        register("0a1b2c3d4e5f6a7b");
        let names = ["a.py::test_login_fails", "a.py::test_get[http://u:p@host]"];
        for name in names {
            keep_whole_unless_leaked(name);
            assert_eq!(mask_data(name), name);
        }
        assert_eq!(
            mask("a.py::test_login_fails: test_login"),
            "a.py::test_login_fails: ****"
        );
        keep_whole_unless_leaked("test[0a1b2c3d4e5f6a7b]");
        assert_eq!(mask_data("test[0a1b2c3d4e5f6a7b]"), "test[****]");
    }

    #[test]
    fn a_line_is_never_split_inside_a_secret() {
        register("do-not-split");
        for shift in 0..40 {
            let text = format!(
                "do-not-split https://me:pw@host/ {}",
                "x".repeat((64 << 10) - shift)
            );
            let (head, tail) = text.split_at(split_point(&text));
            assert!(
                mask(head) + mask(tail) == mask(&text),
                "split after `{head}`"
            );
        }
    }
}
