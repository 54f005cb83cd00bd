//! Reads the user's text files, and formats counts and lists for messages.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use crate::base::diagnostic::{Error, Result, Source};
use crate::base::encoding::{Encoding, decode};

/// The size limit for a text file. Real manifests, requirements files and CI files are far smaller.
pub const MAX_FILE_SIZE: u64 = 16 << 20;

/// Reads one of the user's text files. `name` is how errors and plans refer to it.
pub fn read(path: &Path, name: &str) -> Result<Arc<Source>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::usage(format!("cannot read {name}: {error}")))?;
    source(&bytes, path, name)
}

/// Returns the encoding in which to save an edit of `source`. Fails if the file has changed since
/// it was read.
pub fn encoding_for_edit(source: &Source) -> Result<Encoding> {
    let bytes = fs_err::read(&source.path)?;
    if decode(&bytes).as_ref() != Some(&source.text) {
        return Err(
            Error::setup(format!("{} has changed since it was read", source.name))
                .hint("nothing was written; run the command again"),
        );
    }
    Ok(Encoding::of(&bytes))
}

/// Fails if `content` has more than `limit` bytes. The limit must be a whole number of MiB.
pub fn check_size(content: &[u8], name: &str, limit: u64) -> Result<()> {
    if content.len() as u64 > limit {
        return Err(Error::usage(format!(
            "{name} is larger than {} MiB",
            limit >> 20
        )));
    }
    Ok(())
}

/// Checks the size of a file's content, and decodes it as text.
pub fn source(bytes: &[u8], path: &Path, name: &str) -> Result<Arc<Source>> {
    check_size(bytes, name, MAX_FILE_SIZE)?;
    let text = decode(bytes).ok_or_else(|| {
        let valid_length =
            std::str::from_utf8(bytes).map_or_else(|error| error.valid_up_to(), |_| 0);
        let line = bytes[..valid_length]
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count()
            + 1;
        Error::usage(format!(
            "{name}:{line}: the file is not UTF-8 text, or UTF-16 text with a byte order mark"
        ))
        .hint("save the file as UTF-8")
    })?;
    Ok(Source::new(name, path, text))
}

/// Returns the last `count` lines of `text`.
pub fn tail(text: &str, count: usize) -> &str {
    let text = text.trim_end();
    text.rmatch_indices('\n')
        .nth(count - 1)
        .map_or(text, |(index, _)| &text[index + 1..])
}

/// Removes colour codes and other control characters, apart from white space.
pub fn without_colours(text: &str) -> Cow<'_, str> {
    let is_control = |byte: u8| byte < b' ' && byte != b'\n' && byte != b'\t' || byte == 0x7f;
    // A loop that does not stop early can check many bytes at once.
    if text.bytes().fold(false, |any, byte| any | is_control(byte)) {
        Cow::Owned(anstream::adapter::strip_str(text).collect())
    } else {
        Cow::Borrowed(text)
    }
}

/// Formats a number with its noun, such as `1 cell` or `2 cells`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// Formats each item, and joins the results with `separator`.
pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}
