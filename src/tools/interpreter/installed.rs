//! Tracks the interpreters that envgrid installed in its cache.
//!
//! An interpreter contains its own path, so each one is installed directly in its final directory. A
//! stamp file is written last, and marks the installation as complete.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Interpreter;
use crate::base::diagnostic::Result;
use crate::base::file_lock::FileLock;
use crate::base::{durable, files};
use crate::cache::context::Context;
use crate::cache::store::{Bucket, Store};
use crate::python::Version;

pub const BUCKET: Bucket = Bucket::Tools;
pub const SOURCE: &str = "envgrid";
const STAMP: &str = "python-v1.json";

#[derive(Serialize, Deserialize)]
struct Stamp {
    version: Version,
    executable: PathBuf,
}

impl Stamp {
    /// Reads the stamp in `entry`. A stamp from a cache that was moved or copied is ignored.
    fn read(entry: &Path) -> Option<Self> {
        files::read_json(&entry.join(STAMP))
            .filter(|stamp: &Self| stamp.executable.starts_with(entry))
    }
}

/// Writes the stamp that marks the installation in `entry` as complete.
pub fn mark_complete(entry: &Path, executable: PathBuf, version: Version) -> Result<()> {
    let stamp = Stamp {
        version,
        executable,
    };
    Ok(durable::write_stamp(entry, STAMP, &stamp)?)
}

/// Returns the interpreter in `entry`, if its installation is complete.
pub fn executable(entry: &Path) -> Option<PathBuf> {
    Stamp::read(entry).map(|stamp| stamp.executable)
}

/// Returns all the installed interpreters, with the newest version first.
pub fn executables(store: &Store) -> Vec<PathBuf> {
    let entries = files::list(&store.bucket(BUCKET));
    let mut stamps: Vec<Stamp> = entries
        .iter()
        .filter_map(|entry| Stamp::read(entry))
        .collect();
    stamps.sort_by(|a, b| b.version.cmp(&a.version));
    stamps.into_iter().map(|stamp| stamp.executable).collect()
}

/// If `path` is in envgrid's cache, locks it so that it is not pruned while `python` exists.
pub fn hold(mut python: Interpreter, path: &Path, context: &Context) -> Result<Interpreter> {
    let Context { store, report, .. } = context;
    let bucket = store.bucket(BUCKET);
    if let Some(entry) = path
        .ancestors()
        .find(|entry| entry.parent() == Some(&bucket))
    {
        // The lock on uv's cache protects every tool from pruning. The lock on the entry records
        // when it was last used.
        let holds = [&store.uv_cache(), entry]
            .map(|held| store.lock_shared(held, "an installed Python", report));
        python.locks = holds.into_iter().collect::<Result<Vec<FileLock>>>()?.into();
    }
    Ok(python)
}
