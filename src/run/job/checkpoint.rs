//! Lets an unchanged job continue from the point at which its environment was complete.
//!
//! A checkpoint lists the job's files at that point. It is used only if all of them are still as they
//! were, and the files that later steps have added are removed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::directory::{JobDirectory, STATE_DIRECTORIES};
use super::state::JobState;
use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::walk::{self, Walk};
use crate::base::{files, paths, secret};

const FILE_NAME: &str = "checkpoint-v1.json";
/// The entries that their tools validate themselves.
const CACHES: [&str; 5] = [
    "__pycache__",
    ".mypy_cache",
    ".ruff_cache",
    ".git/index",
    "Library/Caches",
];

/// The stamp of each file by its path. A directory has none.
pub type Listing = BTreeMap<String, Option<files::Stamp>>;

#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    /// A digest of everything that the steps may have read.
    pub key: Digest,
    /// The names of the steps that have run.
    pub steps: Vec<String>,
    pub state: JobState,
    pub notes: Vec<String>,
    pub listing: Listing,
}

pub fn list_files(directory: &JobDirectory) -> Listing {
    let mut listing = Listing::new();
    for name in STATE_DIRECTORIES {
        let walk = Walk::new(&directory.path.join(name))
            .without(|entry| CACHES.iter().any(|cache| entry.path().ends_with(cache)));
        for entry in walk.entries() {
            let stamp = match walk::is_directory(&entry) {
                true => None,
                false => files::symlink_stamp(entry.path()),
            };
            listing.insert(paths::text(entry.path()), stamp);
        }
    }
    listing
}

impl Checkpoint {
    fn get_path(directory: &JobDirectory) -> PathBuf {
        directory.path.join(FILE_NAME)
    }

    pub fn remove(directory: &JobDirectory) -> Result<()> {
        Ok(files::remove(&Self::get_path(directory))?)
    }

    /// Saves the checkpoint, unless a step has passed a secret on.
    pub fn save(&self, directory: &JobDirectory) -> Result<()> {
        let state = serde_json::json!(self.state).to_string();
        if secret::mask_data(&state) == state {
            files::write_json(&Self::get_path(directory), self)?;
        }
        Ok(())
    }

    /// Returns the directory to its checkpoint, if that has this `key` and `steps` start with its
    /// steps.
    pub fn restore(directory: &JobDirectory, key: Digest, steps: &[String]) -> Option<Self> {
        let checkpoint: Self = files::read_json(&Self::get_path(directory))?;
        if checkpoint.key != key || !steps.starts_with(&checkpoint.steps) {
            return None;
        }
        let mut added = list_files(directory);
        let mut listed = checkpoint.listing.iter();
        if !listed.all(|(path, stamp)| added.remove(path) == Some(*stamp)) {
            return None;
        }
        // A local project was installed later. uv would take that build from its cache, and so would
        // not write the build's files to the workspace again.
        if added.keys().any(|path| path.ends_with("direct_url.json")) {
            return None;
        }
        (added
            .keys()
            .try_for_each(|path| files::remove(Path::new(path))))
        .ok()?;
        Some(checkpoint)
    }
}
