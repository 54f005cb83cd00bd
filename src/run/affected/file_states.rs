//! Computes the digests of files and directories. A file is read only if its stamp has changed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::base::digest::Digest;
use crate::base::{files, paths};
use crate::cell::checkout::{self, stamp::ChangeStamp};

/// The size in bytes above which a file is identified by its size and time instead of its content.
const MAX_HASHED_SIZE: u64 = 64 << 20;

type Digests = HashMap<String, (ChangeStamp, Digest)>;

pub struct FileStates {
    cache_file: PathBuf,
    stored: Digests,
    /// The entries that have been used. Only these are stored again.
    used: Digests,
    has_new_entry: bool,
}

impl FileStates {
    pub fn load(cache_file: &Path) -> Self {
        Self {
            cache_file: cache_file.to_owned(),
            stored: files::read_json(cache_file).unwrap_or_default(),
            used: Digests::new(),
            has_new_entry: false,
        }
    }

    /// Stores the digests for the next run. An error is ignored, because they can be computed again.
    pub fn save(&mut self) {
        if std::mem::take(&mut self.has_new_entry) {
            files::write_json(&self.cache_file, &self.used).ok();
        }
    }

    /// Returns the digest of the content of `path`, or of its type if it is not a regular file.
    pub fn hash_content(&mut self, path: &Path) -> Digest {
        let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file()) else {
            return hash_type(path);
        };
        let (key, stamp) = (paths::text(path), ChangeStamp::new(&metadata));
        let known = self.used.get(&key).or(self.stored.get(&key));
        let digest = match known {
            Some((known_stamp, digest)) if *known_stamp == stamp => *digest,
            _ if metadata.len() > MAX_HASHED_SIZE => return Digest::of(&stamp),
            _ => {
                let is_settled = stamp.is_settled();
                let digest = Digest::of_file(path).unwrap_or_else(|_| Digest::of(&"unreadable"));
                if !is_settled {
                    return digest;
                }
                self.has_new_entry = true;
                digest
            }
        };
        self.used.insert(key, (stamp, digest));
        digest
    }
}

/// Returns a digest that tells a file from a directory, and both from a path that does not exist.
pub fn hash_type(path: &Path) -> Digest {
    let metadata = path.metadata().ok();
    Digest::of(&metadata.map(|metadata| (metadata.is_file(), metadata.is_dir())))
}

/// Returns the digest of the names in `directory`, without the caches and the data of tools.
pub fn hash_listing(directory: &Path) -> Digest {
    let mut entries = files::list(directory);
    entries.retain(|entry| !checkout::has_name_of_tool(entry) && !is_coverage_data(entry));
    Digest::of(&Vec::from_iter(
        entries.iter().map(|entry| paths::file_name(entry)),
    ))
}

/// Returns whether `path` is a data file of coverage.py, which SQLite writes unobserved.
pub fn is_coverage_data(path: &Path) -> bool {
    let name = paths::file_name(path);
    let suffix = name.strip_prefix(".coverage");
    suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with(['.', '-']))
}
