//! Records the state of a set of files, so that envgrid can later tell which of them changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::compare::{self, Change};
use crate::base::digest::{Digest, Hasher};
use crate::base::walk::{self, Entry, Walk};
use crate::base::{files, paths, schedule};

const ENTRIES_PER_THREAD: usize = 512;

/// A map from names to digests. The digest is `None` for a file that cannot be read, or whose
/// content does not matter.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint(BTreeMap<String, Option<Digest>>);

/// The timestamps that are used to detect a change to a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Times {
    /// Only the modification time is used.
    Modified,
    /// The status change time is used too, because no program can set it back. Adding a hard link
    /// updates that time, so this suits only files that are never linked.
    ModifiedAndChanged,
}

impl Fingerprint {
    /// Hashes the content of each file, under its path relative to `base`.
    pub fn of_contents(base: &Path, files: impl IntoIterator<Item = PathBuf>) -> Self {
        Self::of_some_contents(base, files, |_| true)
    }

    /// Records that each file exists, and hashes those for which `should_hash` is true.
    pub fn of_some_contents(
        base: &Path,
        files: impl IntoIterator<Item = PathBuf>,
        should_hash: impl Fn(&Path) -> bool,
    ) -> Self {
        let entry = |file: PathBuf| {
            let digest = should_hash(&file).then(|| Digest::of_file(&file).ok());
            (paths::relative(&file, base), digest.flatten())
        };
        files.into_iter().map(entry).collect()
    }

    /// Hashes names, sizes and times, without reading any file. Each top-level entry of the walk
    /// gets one digest, which covers everything below it.
    pub fn of_metadata(walk: &Walk, times: Times) -> Self {
        let entries: Vec<Entry> = walk.entries().collect();
        let batches: Vec<&[Entry]> = entries.chunks(ENTRIES_PER_THREAD).collect();
        let encode_batch = |batch: &&[Entry]| -> Vec<_> {
            batch
                .iter()
                .map(|entry| encode_metadata(entry, times))
                .collect()
        };
        let encoded = schedule::parallel(&batches, encode_batch)
            .into_iter()
            .flatten();

        let mut hashers: Vec<(String, Hasher)> = Vec::new();
        for (entry, bytes) in entries.iter().zip(encoded) {
            if entry.depth() == 1 {
                hashers.push((
                    paths::relative(entry.path(), walk.root()),
                    Hasher::default(),
                ));
            }
            if let Some((_, hasher)) = hashers.last_mut() {
                hasher.update(&bytes);
            }
        }
        hashers
            .into_iter()
            .map(|(name, hasher)| (name, Some(hasher.finish())))
            .collect()
    }

    /// Adds something that is not a file, such as a group of settings.
    pub fn insert(&mut self, name: &str, digest: Digest) {
        self.0.insert(name.to_owned(), Some(digest));
    }

    /// Returns the same digests under the names that `rename` gives.
    pub fn renamed(self, rename: impl Fn(&str) -> String) -> Self {
        self.into_iter()
            .map(|(name, digest)| (rename(&name), digest))
            .collect()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self)
    }

    /// Returns each name that differs in `later`, in order, with `added`, `removed` or `changed`.
    pub fn changes<'a>(&'a self, later: &'a Self) -> impl Iterator<Item = (&'a str, &'static str)> {
        compare::changes(&self.0, &later.0).map(|(name, change)| {
            let verb = match change {
                Change::Added(_) => "added",
                Change::Removed(_) => "removed",
                Change::Replaced(..) => "changed",
            };
            (name.as_str(), verb)
        })
    }
}

impl FromIterator<(String, Option<Digest>)> for Fingerprint {
    fn from_iter<I: IntoIterator<Item = (String, Option<Digest>)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl IntoIterator for Fingerprint {
    type Item = (String, Option<Digest>);
    type IntoIter = std::collections::btree_map::IntoIter<String, Option<Digest>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// Returns the bytes to hash for one entry. Stored fingerprints depend on this layout.
fn encode_metadata(entry: &Entry, times: Times) -> Vec<u8> {
    let mut bytes = entry.file_name().as_encoded_bytes().to_vec();
    if !walk::is_directory(entry)
        && let Ok(metadata) = entry.metadata()
    {
        let (size, modified) = files::stamp(&metadata);
        bytes.extend(size.to_le_bytes());
        bytes.extend(modified.to_le_bytes());
        if times == Times::ModifiedAndChanged {
            let changed = files::last_change(&metadata).duration_since(std::time::UNIX_EPOCH);
            bytes.extend(changed.unwrap_or_default().as_nanos().to_le_bytes());
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_named_by_its_file_or_by_the_top_directory_that_holds_it() {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| files::write(&root.path().join(name), text).unwrap();
        let read = || {
            let walk = Walk::new(root.path()).without_ignored(root.path());
            let contents = Fingerprint::of_contents(root.path(), walk.files());
            [contents, Fingerprint::of_metadata(&walk, Times::Modified)]
        };
        for name in ["a/deep/file", "b/file", "gone", "ignored"] {
            write(name, "1");
        }
        write(".gitignore", "ignored");
        let before = read();
        for name in ["a/deep/file", "ignored", "new"] {
            write(name, "22");
        }
        files::remove(&root.path().join("gone")).unwrap();

        for ((before, after), changed) in before.iter().zip(read()).zip(["a/deep/file", "a"]) {
            let expected = [(changed, "changed"), ("gone", "removed"), ("new", "added")];
            assert_eq!(before.changes(&after).collect::<Vec<_>>(), expected);
        }
    }
}
