//! Tells a cell whether anything else may have written to shared files while its steps ran.

use std::path::PathBuf;

use super::Store;
use crate::base::diagnostic::Result;
use crate::base::event::Reporter;
use crate::base::file_lock::FileLock;
use crate::base::files::{self, Stamp};

/// A period in which this process may write to installed files, which lasts until it is dropped.
///
/// Every such period holds a shared lock on one file, and updates the file's time when it starts.
pub struct Writing {
    path: PathBuf,
    /// The file's stamp at the start, if nothing else held the lock then.
    alone_since: Option<Stamp>,
    _lock: Option<FileLock>,
}

impl Writing {
    /// Returns whether no other period has overlapped with this one, in any process.
    pub fn is_alone(&self) -> bool {
        self.alone_since.is_some() && self.alone_since == files::stamp_of(&self.path)
    }
}

impl Store {
    /// Starts a period. If the cache cannot be locked, the period never counts as alone.
    pub fn begin_writing(&self) -> Writing {
        let path = self.root.join("locks-v1").join("writers");
        let start = || -> Result<_> {
            let silent = Reporter::silent();
            let _one_at_a_time = FileLock::exclusive(&path.with_extension("start"), "", &silent)?;
            let is_alone = FileLock::try_exclusive(&path)?.is_some();
            let lock = FileLock::shared(&path, "", &silent)?;
            Ok((files::stamp_of(&path).filter(|_| is_alone), Some(lock)))
        };
        let (alone_since, _lock) = start().unwrap_or_default();
        Writing {
            path,
            alone_since,
            _lock,
        }
    }
}

#[test]
fn a_period_is_alone_unless_another_overlaps_it() {
    let root = tempfile::tempdir().unwrap();
    let store = Store::at(root.path().to_owned());
    let first = store.begin_writing();
    assert!(first.is_alone());
    assert!(!store.begin_writing().is_alone());
    assert!(!first.is_alone());
    drop(first);
    assert!(store.begin_writing().is_alone());
}
