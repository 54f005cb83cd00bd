//! The two kinds of glob: one for paths, and one for the names of cells, packages and tests.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};

use crate::base::diagnostic::Diagnostic;
use crate::base::files;

/// The error for text that is not a valid [`PathGlob`].
#[derive(Debug, thiserror::Error)]
#[error("`{text}` is not a glob: {reason}")]
pub struct InvalidGlob {
    text: String,
    reason: globset::ErrorKind,
}

impl Diagnostic for InvalidGlob {}

/// A glob over paths, in which `*` stays within one directory and `**` crosses directories.
///
/// It also matches its own text, so a file whose name has brackets needs no escaping.
pub struct PathGlob(GlobSet);

impl PathGlob {
    pub fn new(text: &str) -> Result<Self, InvalidGlob> {
        let trimmed = text.trim_start_matches("./").trim_end_matches('/');
        let build = |glob: &str| {
            GlobBuilder::new(glob)
                .literal_separator(true)
                .backslash_escape(false)
                .build()
        };
        let set = || GlobSet::new([build(trimmed)?, build(&globset::escape(trimmed))?]);
        set().map(Self).map_err(|error| InvalidGlob {
            text: text.to_owned(),
            reason: error.kind().clone(),
        })
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.0.is_match(path)
    }
}

/// Returns the existing paths that `glob` matches, starting from `base`.
///
/// Only the directories along the glob are read. Each component of the glob therefore matches exactly
/// one level, and the glob may be absolute or contain `..`.
pub fn find_paths(base: &Path, glob: &str) -> Vec<PathBuf> {
    let mut found = vec![base.to_owned()];
    for part in Path::new(glob).components() {
        let text = part.as_os_str().to_string_lossy();
        let part_glob = has_wildcard(&text)
            .then(|| PathGlob::new(&text).ok())
            .flatten();
        found = match part_glob {
            Some(part_glob) => found
                .iter()
                .flat_map(|directory| files::list(directory))
                .filter(|path| {
                    path.file_name()
                        .is_some_and(|name| part_glob.matches(name.as_ref()))
                })
                .collect(),
            None => found.iter().map(|directory| directory.join(part)).collect(),
        };
    }
    found.retain(|path| path.exists());
    found
}

/// Returns whether `text` matches a pattern in which `*` matches any number of characters and `?`
/// matches exactly one.
pub fn matches_name(pattern: &str, text: &str) -> bool {
    if !has_wildcard(pattern) {
        return pattern == text;
    }
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    // After a mismatch, the search returns to the last `*` and lets it match one more character.
    let mut after_star = None;
    loop {
        let mut rest = text.clone();
        match (pattern.next(), rest.next()) {
            (None, None) => return true,
            (Some('*'), _) => after_star = Some((pattern.clone(), text.clone())),
            (Some(expected), Some(found)) if expected == '?' || expected == found => text = rest,
            _ => {
                let Some((star_pattern, star_text)) = &mut after_star else {
                    return false;
                };
                if star_text.next().is_none() {
                    return false;
                }
                (pattern, text) = (star_pattern.clone(), star_text.clone());
            }
        }
    }
}

pub fn has_wildcard(pattern: &str) -> bool {
    pattern.contains(['*', '?'])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn reference_match(glob: &[char], name: &[char]) -> bool {
        match glob.split_first() {
            None => name.is_empty(),
            Some(('*', rest)) => (0..=name.len()).any(|skip| reference_match(rest, &name[skip..])),
            Some((&expected, rest)) => name.split_first().is_some_and(|(&c, name)| {
                (expected == '?' || expected == c) && reference_match(rest, name)
            }),
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn name_globs_agree_with_the_reference_implementation(glob in "[abé*?]{0,7}", name in "[abé]{0,8}") {
            let chars = |text: &str| text.chars().collect::<Vec<_>>();
            prop_assert_eq!(matches_name(&glob, &name), reference_match(&chars(&glob), &chars(&name)));
        }
    }
}
