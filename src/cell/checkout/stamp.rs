//! Notices that a file has changed, without reading it.

use std::fs::Metadata;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_tuple::{Deserialize_tuple, Serialize_tuple};

use crate::base::files;

/// A file's size and modification time, and the time of its last status change. Unlike the
/// modification time, that one cannot be set back, and it shows a new executable bit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize_tuple, Deserialize_tuple)]
pub struct ChangeStamp {
    pub size_and_time: files::Stamp,
    pub changed: SystemTime,
}

impl ChangeStamp {
    pub fn new(metadata: &Metadata) -> Self {
        Self {
            size_and_time: files::stamp(metadata),
            changed: files::last_change(metadata),
        }
    }

    /// Returns the stamp of `path` after following links, or `None` if it does not exist.
    pub fn of_file(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::new)
    }

    /// Returns the stamp of `path` without following a link, or `None` if it does not exist.
    pub fn of_link(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::new)
    }

    /// Returns whether another write would give the file another stamp. File systems round times to
    /// a tick of the clock, and some round them to two seconds.
    pub fn is_settled(&self) -> bool {
        let since_epoch = self.changed.duration_since(SystemTime::UNIX_EPOCH);
        let tick = match since_epoch.unwrap_or_default().subsec_nanos() {
            0 => Duration::from_secs(2),
            _ => Duration::from_millis(20),
        };
        self.changed.elapsed().is_ok_and(|age| age > tick)
    }
}
