//! Decides whether and where each member is unpacked. It checks that the member's name is safe, and
//! then applies `strip` and `members`.

use std::path::{Component, Path, PathBuf};

use indexmap::IndexSet;

use super::{Options, escape_error, is_os_metadata, quoted};
use crate::base::diagnostic::{Error, Result};
use crate::base::glob::PathGlob;
use crate::base::{paths, text};

/// The largest number of paths that an error lists.
pub const MAX_LISTED: usize = 10;

/// Applies `strip` and `members` to one archive, and remembers whether they matched anything.
pub struct Selection<'a> {
    options: &'a Options<'a>,
    /// Each glob in `members`, and whether it has matched a member.
    patterns: Vec<(PathGlob, bool)>,
    /// Whether any file was left after `strip` was applied.
    survived_strip: bool,
    /// The archive's first few files, which are listed in an error.
    samples: IndexSet<PathBuf>,
}

impl<'a> Selection<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let patterns = options
            .members
            .iter()
            .map(|text| Ok((PathGlob::new(text).map_err(Error::setup)?, false)));
        let patterns = patterns.collect::<Result<_>>()?;
        Ok(Self {
            options,
            patterns,
            survived_strip: false,
            samples: IndexSet::new(),
        })
    }

    /// Returns the member's path within the destination directory, or `None` if it is not selected.
    pub fn select(&mut self, name: &Path, is_directory: bool) -> Result<Option<PathBuf>> {
        let full_path = confine(name)?;
        if !self.options.keeps_os_metadata && is_os_metadata(&full_path) {
            return Ok(None);
        }
        if !is_directory && self.samples.len() <= MAX_LISTED {
            self.samples.insert(full_path.clone());
        }
        let Some(path) = self.strip(&full_path) else {
            return Ok(None);
        };
        self.survived_strip |= !is_directory;

        let mut is_selected = self.patterns.is_empty();
        for (pattern, matched) in &mut self.patterns {
            let mut path_and_parents = path.ancestors().chain(full_path.ancestors());
            if path_and_parents.any(|path| !path.as_os_str().is_empty() && pattern.matches(path)) {
                is_selected = true;
                *matched = true;
            }
        }
        let is_invalid_on_windows =
            |part: &str| paths::is_windows_device_name(part) || part.ends_with(['.', ' ']);
        if is_selected
            && cfg!(windows)
            && path
                .iter()
                .any(|part| is_invalid_on_windows(&part.to_string_lossy()))
        {
            return Err(Error::setup(format!(
                "the archive's member {} has a name that Windows cannot store",
                quoted(&full_path)
            ))
            .hint("leave it out with `members`"));
        }
        Ok(is_selected.then_some(path))
    }

    /// Removes the leading directories from a path, or returns `None` if nothing is left.
    pub fn strip(&self, full_path: &Path) -> Option<PathBuf> {
        let path: PathBuf = full_path.iter().skip(self.options.strip).collect();
        (!path.as_os_str().is_empty()).then_some(path)
    }

    /// Fails if `strip` left no file, or if a glob in `members` matched nothing.
    pub fn finish(&self) -> Result<()> {
        let Options { strip, members, .. } = *self.options;
        let unmatched = members
            .iter()
            .zip(&self.patterns)
            .filter(|(_, (_, matched))| !matched);
        let unmatched = text::join(unmatched.map(|(text, _)| format!("`{text}`")), ", ");
        let error = if strip > 0 && !self.survived_strip {
            Error::setup(format!("`strip = {strip}` leaves no file of the archive"))
                .hint("lower `strip`")
        } else if !unmatched.is_empty() {
            Error::setup(format!(
                "the archive has no member that matches {unmatched}"
            ))
            .hint("in `members`, `*` matches within one directory, and `**/` matches any number of directories")
        } else {
            return Ok(());
        };
        Err(error.detail(listing(
            "the archive holds",
            self.samples.iter().map(|path| quoted(path)),
        )))
    }
}

/// Returns a member's name without its `.` components. Fails if the name could lead outside the
/// destination directory on any platform.
pub fn confine(name: &Path) -> Result<PathBuf> {
    let has_drive = matches!(
        name.as_os_str().as_encoded_bytes(),
        [b'A'..=b'Z' | b'a'..=b'z', b':', b'/', ..]
    );
    let parts = name
        .components()
        .filter(|part| *part != Component::CurDir)
        .map(|part| match part {
            // On Windows, a colon names a drive or an alternate data stream of another file.
            Component::Normal(part) if cfg!(windows) && part.as_encoded_bytes().contains(&b':') => {
                None
            }
            Component::Normal(part) if !has_drive => Some(part),
            _ => None,
        });
    parts
        .collect::<Option<_>>()
        .ok_or_else(|| escape_error(quoted(name)))
}

/// Formats the first few `lines` as an indented list under `heading`.
pub fn listing(heading: &str, lines: impl IntoIterator<Item = String>) -> String {
    let mut lines: Vec<String> = lines.into_iter().take(MAX_LISTED + 1).collect();
    if let Some(last) = lines.get_mut(MAX_LISTED) {
        *last = "...".into();
    }
    if lines.is_empty() {
        format!("{heading} no file")
    } else {
        format!("{heading}:\n  {}", lines.join("\n  "))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_name_is_refused_or_stays_inside(name in r"(a|\.|\.\.|/|/){0,8}") {
            let escapes = name.starts_with('/') || name.split('/').any(|part| part == "..");
            let confined = confine(Path::new(&name));
            prop_assert_eq!(confined.is_err(), escapes);
            if let Ok(path) = confined {
                prop_assert!(path.components().all(|part| matches!(part, Component::Normal(_))));
            }
        }
    }
}
