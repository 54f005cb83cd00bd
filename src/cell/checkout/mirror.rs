//! Keeps a copy of selected files of the checkout up to date, and tells what was changed in it.
//!
//! The copy shares no inode with the checkout, and has no link that leads to a copied original. No
//! write in it can therefore reach one of the user's files.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::stamp::ChangeStamp;
use crate::base::{files, paths};

/// The modification time of the copy of an ignored file: 2 January 1980, which a zip file can store.
const IGNORED_FILE_TIME: Duration = Duration::from_secs(315_619_200);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EntryKind {
    Directory,
    /// A file or a symbolic link.
    File,
    /// A file that git ignores. It may come from one of the user's own builds, so its copy is older
    /// than every source file, and a tool that can generate it does so again.
    IgnoredFile,
    /// An entry outside the sources, which is linked instead of copied.
    Link,
}

/// The entries to copy, by their relative paths. It includes the parent directories of each.
pub type Selection = BTreeMap<PathBuf, EntryKind>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CopiedEntry {
    pub kind: EntryKind,
    /// The stamps of a file and of its copy at the time of copying.
    pub original: Option<ChangeStamp>,
    pub copy: Option<ChangeStamp>,
    /// Whether every later write to the original changes its stamp.
    is_settled: bool,
}

impl CopiedEntry {
    fn without_stamps(kind: EntryKind) -> Self {
        Self {
            kind,
            original: None,
            copy: None,
            is_settled: true,
        }
    }
}

pub struct Mirror {
    /// The directory that is copied, and its copy.
    pub source: PathBuf,
    pub target: PathBuf,
    index_file: PathBuf,
    index: BTreeMap<String, CopiedEntry>,
}

impl Mirror {
    pub fn open(source: PathBuf, target: PathBuf, index_file: PathBuf) -> Self {
        Self {
            source,
            target,
            index: files::read_json(&index_file).unwrap_or_default(),
            index_file,
        }
    }

    /// Returns what is known about the entry at the relative `path`, if it was copied.
    pub fn get(&self, path: &Path) -> Option<&CopiedEntry> {
        self.index.get(&*path.to_string_lossy())
    }

    /// Copies each selected entry whose original or copy has changed, and removes the copies of
    /// entries that are no longer selected. Other files in the copy stay.
    pub fn update(&mut self, selection: &Selection) -> io::Result<()> {
        for (name, entry) in self.index.iter().rev() {
            if !selection.contains_key(Path::new(name)) {
                self.remove_copy(Path::new(name), entry.kind)?;
            }
        }
        fs_err::create_dir_all(&self.target)?;
        let mut index = BTreeMap::new();
        for (path, kind) in selection {
            let entry = match kind {
                EntryKind::Directory => Some(self.create_directory(path)?),
                EntryKind::Link => self.create_link(path)?,
                _ => self.update_file(path, *kind, selection)?,
            };
            index.extend(entry.map(|entry| (paths::text(path), entry)));
        }
        if index != self.index || !self.index_file.exists() {
            files::write_json(&self.index_file, &index)?;
            self.index = index;
        }
        Ok(())
    }

    fn remove_copy(&self, path: &Path, kind: EntryKind) -> io::Result<()> {
        // A program may have replaced a directory of the copy with a link to anywhere.
        let mut parents = path.ancestors().skip(1);
        if parents.any(|parent| self.target.join(parent).is_symlink()) {
            return Ok(());
        }
        if kind == EntryKind::Directory {
            // The directory stays if a program has put files into it.
            std::fs::remove_dir(self.target.join(path)).ok();
            return Ok(());
        }
        files::remove(&self.target.join(path))
    }

    fn create_directory(&self, path: &Path) -> io::Result<CopiedEntry> {
        let copy = self.target.join(path);
        if !copy.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            files::remove(&copy)?;
            fs_err::create_dir(&copy)?;
        }
        Ok(CopiedEntry::without_stamps(EntryKind::Directory))
    }

    /// Returns `None` if there can be no link. A build that needs the entry then reports that itself.
    fn create_link(&self, path: &Path) -> io::Result<Option<CopiedEntry>> {
        const MAX_COPIED_SIZE: u64 = 1 << 20;
        let (from, to) = (self.source.join(path), self.target.join(path));
        files::remove(&to)?;
        let is_created = if from.is_dir() {
            files::link_directory(&from, &to).is_ok()
        } else if cfg!(windows) {
            let is_small = files::stamp_of(&from).is_some_and(|(size, _)| size <= MAX_COPIED_SIZE);
            is_small && std::fs::copy(&from, &to).is_ok()
        } else {
            files::link(&from, &to).is_ok()
        };
        Ok(is_created.then(|| CopiedEntry::without_stamps(EntryKind::Link)))
    }

    /// Returns `None` if the original is gone, unreadable, or neither a regular file nor a link.
    fn update_file(
        &self,
        path: &Path,
        kind: EntryKind,
        selection: &Selection,
    ) -> io::Result<Option<CopiedEntry>> {
        let (from, to) = (self.source.join(path), self.target.join(path));
        let Ok(metadata) = from.symlink_metadata() else {
            return files::remove(&to).map(|()| None);
        };
        let original = ChangeStamp::new(&metadata);
        let previous = self.get(path);
        let intact = previous.filter(|entry| entry.copy == ChangeStamp::of_link(&to));
        let is_same_original = intact.is_some_and(|entry| entry.original == Some(original));
        // Where a link has to point depends on the selection, so links are always created again.
        if is_same_original && intact.is_some_and(|entry| entry.is_settled) && metadata.is_file() {
            return Ok(intact.map(|entry| CopiedEntry {
                kind,
                ..entry.clone()
            }));
        }
        let is_settled = original.is_settled();
        files::remove(&to)?;
        if metadata.is_symlink() {
            self.copy_link(path, selection)?;
        } else if metadata.is_file() && std::fs::File::open(&from).is_ok() {
            // Incremental builds compare modification times, so new content never gets an old time.
            let modified = match (kind, previous) {
                (EntryKind::IgnoredFile, _) if intact.is_none() || is_same_original => {
                    SystemTime::UNIX_EPOCH + IGNORED_FILE_TIME
                }
                (_, Some(_)) => SystemTime::now(),
                (_, None) => original.changed,
            };
            copy_file(&from, &to, modified)?;
        } else {
            return Ok(None);
        }
        Ok(Some(CopiedEntry {
            kind,
            original: Some(original),
            copy: ChangeStamp::of_link(&to),
            is_settled,
        }))
    }

    /// Copies a symbolic link. It leads to the copy of its target if that is selected, and otherwise
    /// to the original target.
    fn copy_link(&self, path: &Path, selection: &Selection) -> io::Result<()> {
        let (from, to) = (self.source.join(path), self.target.join(path));
        let text = fs_err::read_link(&from)?;
        let original = paths::normalize(&from.with_file_name("").join(&text));
        let resolved = files::real_path(&from);
        let is_copied = |path: &Path| {
            path.strip_prefix(&self.source)
                .is_ok_and(|inner| selection.contains_key(inner) || path == self.source)
        };
        // A link to a missing file of the checkout may be waiting for a build to create it.
        let is_pending = original.starts_with(&self.source) && !from.exists();
        let target = if text.is_relative() && (is_copied(&original) || is_pending) {
            text
        } else if is_pending {
            self.to_copy(&original)
        } else if resolved != from && is_copied(&resolved) {
            self.to_copy(&resolved)
        } else {
            original
        };
        // Without the privilege to create symbolic links, `files::link` would create a hard link.
        if cfg!(windows) && from.is_file() {
            return fs_err::copy(&from, &to).map(drop);
        }
        files::link(&target, &to)
            .or_else(|_| files::link_directory(&to.with_file_name("").join(&target), &to))
    }

    /// Maps a path below [`Self::source`] to the same path in the copy.
    pub fn to_copy(&self, path: &Path) -> PathBuf {
        paths::normalize(&self.target.join(paths::relative(path, &self.source)))
    }
}

/// Copies a file, as a reflink where the file system has those, and sets its modification time.
fn copy_file(from: &Path, to: &Path, modified: SystemTime) -> io::Result<()> {
    fs_err::copy(from, to)?;
    set_modified(to, modified)
}

/// Sets the modification time of a file, even if it is read-only.
pub fn set_modified(path: &Path, time: SystemTime) -> io::Result<()> {
    let mut options = std::fs::File::options();
    options.read(true);
    #[cfg(windows)]
    {
        const FILE_WRITE_ATTRIBUTES: u32 = 0x100;
        std::os::windows::fs::OpenOptionsExt::access_mode(&mut options, FILE_WRITE_ATTRIBUTES);
    }
    options.open(path)?.set_modified(time)
}
