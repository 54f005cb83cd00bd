//! Checks an unpacked directory against its asset's `expect` table.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::quoted;
use super::select::{confine, listing};
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::glob::PathGlob;
use crate::base::process::interrupt;
use crate::base::walk::Walk;
use crate::manifest::asset::Expected;

/// Fails unless each path or glob in `expect` exists below `root` and matches its description.
pub fn check(root: &Path, expect: &IndexMap<String, Expected>) -> Result<()> {
    let (mut problems, mut missing) = (vec![], vec![]);
    for (text, expected) in expect {
        let found = find(root, text, expected)?;
        if found.is_empty() {
            problems.push(format!("`{text}` is missing"));
            missing.push(text.as_str());
        }
        for path in found {
            interrupt::check()?;
            if let Some(mismatch) = describe_mismatch(&root.join(&path), expected)? {
                problems.push(format!("{} {mismatch}", quoted(&path)));
            }
        }
    }

    let error = match problems.as_slice() {
        [] => return Ok(()),
        [only] => Error::setup(only),
        [first, others @ ..] => Error::setup(first).detail(listing("also", others.iter().cloned())),
    };
    let Some(first_missing) = missing.first() else {
        return Err(error);
    };
    let files = walk(root).filter(|path| !root.join(path).is_dir());
    let contents = listing("the directory holds", files.map(|path| quoted(&path)));
    Err(error
        .detail(contents)
        .hint(hint_for_missing(root, first_missing)?))
}

/// Returns the paths below `root` that match one key of `expect`, which is a path or a glob.
fn find(root: &Path, text: &str, expected: &Expected) -> Result<Vec<PathBuf>> {
    let path = confine(Path::new(text)).map_err(|_| {
        Error::setup(format!(
            "`{text}` in `expect` is not a path within the asset"
        ))
    })?;
    if root.join(&path).exists() {
        return Ok(vec![path]);
    }
    let pattern = PathGlob::new(text).map_err(Error::setup)?;
    let is_right_kind = |path: PathBuf| {
        if expects_file(expected) {
            path.is_file()
        } else {
            path.exists()
        }
    };
    Ok(walk(root)
        .filter(|path| pattern.matches(path) && is_right_kind(root.join(path)))
        .collect())
}

fn expects_file(expected: &Expected) -> bool {
    expected.size.is_some() || expected.multiple_of.is_some() || expected.sha256.is_some()
}

/// Describes how a file differs from what is expected. The text follows the file's name in an
/// error.
fn describe_mismatch(path: &Path, expected: &Expected) -> Result<Option<String>> {
    let metadata = fs_err::metadata(path)?;
    let size = metadata.len();
    Ok(if metadata.is_dir() {
        expects_file(expected).then(|| "is a directory; expected a file".into())
    } else if let Some(expected_size) = expected.size.filter(|&bytes| bytes != size) {
        Some(format!("has {size} bytes; expected {expected_size}"))
    } else if let Some(record) = expected.multiple_of.filter(|&record| size % record != 0) {
        Some(format!("has {size} bytes; expected a multiple of {record}"))
    } else if let Some(sha256) = expected.sha256 {
        let digest = Digest::of_large_file(path)?;
        (digest != sha256).then(|| format!("has the sha256 {digest}; expected {sha256}"))
    } else {
        None
    })
}

/// Returns a hint for a missing path. The usual cause is that the archive has one top-level directory
/// more, or one fewer, than the user thought.
fn hint_for_missing(root: &Path, missing: &str) -> Result<String> {
    let pattern = PathGlob::new(missing).map_err(Error::setup)?;
    let deeper = walk(root).find_map(|path| {
        let matches_when_stripped =
            |depth: &usize| pattern.matches(&path.iter().skip(*depth).collect::<PathBuf>());
        Some(((1..path.iter().count()).find(matches_when_stripped)?, path))
    });
    Ok(match deeper {
        Some((depth, path)) => format!("there is {}: raise `strip` by {depth}", quoted(&path)),
        None => {
            "write the paths in `expect` as they are after `strip` and `members` are applied".into()
        }
    })
}

/// Returns every path below `root`, in order and relative to `root`.
fn walk(root: &Path) -> impl Iterator<Item = PathBuf> {
    Walk::new(root)
        .entries()
        .filter_map(move |entry| Some(entry.path().strip_prefix(root).ok()?.to_owned()))
}
