//! Notices and undoes writes to installed files.
//!
//! Cells, cached environments and uv's cache share their files through hard links, so a write to one
//! changes them all. Each package's `RECORD` has the digests of its files. To keep the check cheap,
//! only the files whose times have changed since the last check are read.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{Metadata, Permissions};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::event::Note;
use crate::base::process::interrupt;
use crate::base::{files, interruptible, paths, schedule, text};
use crate::cache::store::{Bucket, Store};
use crate::cell::inputs::CellInputs;
use crate::python::{Name, venv};
use crate::tools::uv::Failure;

const FILES_PER_THREAD: usize = 256;
/// The size from which uv stores identical files once.
const MIN_DEDUPLICATED_SIZE: u64 = 1024;
/// A file's times can lag behind the system clock by one tick.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// The period in which an environment was last checked, and perhaps linked to.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Checked {
    /// A file that was modified after this time may have been missed.
    pub start: SystemTime,
    /// Making a link updates a file's status change time, so only a later change counts. That time
    /// shows a write even if the modification time was set back.
    end: SystemTime,
}

impl Checked {
    pub const NEVER: Self = Self::at(SystemTime::UNIX_EPOCH);
    const FILE_NAME: &str = "checked-v1.json";

    pub const fn at(time: SystemTime) -> Self {
        Self {
            start: time,
            end: time,
        }
    }

    /// Returns the period of a check that starts now.
    pub fn begin() -> Self {
        Self::at(SystemTime::now() - CLOCK_TICK)
    }

    /// Extends the period to now, after envgrid has made links.
    pub fn until_now(self) -> Self {
        let end = SystemTime::now();
        Self { end, ..self }
    }

    pub fn read(directory: &Path) -> Option<Self> {
        files::read_json(&directory.join(Self::FILE_NAME))
    }

    /// Stores the period. An error is ignored, because the next check then only reads more files.
    pub fn write(self, directory: &Path) {
        files::write_json(&directory.join(Self::FILE_NAME), &self).ok();
    }

    fn covers(self, file: &Metadata) -> bool {
        file.modified().is_ok_and(|time| time <= self.start)
            && (cfg!(windows) || files::last_change(file) <= self.end)
    }
}

/// The files of an environment for which a `RECORD` has a digest.
pub struct InstalledFiles {
    site: PathBuf,
    /// The owner and the digest for each path in site-packages. Two packages may ship the same path.
    files: BTreeMap<String, Vec<(Name, Digest)>>,
}

/// An installed file that something has written to.
pub struct ChangedFile {
    package: Name,
    /// The file's path, relative to site-packages.
    path: String,
    /// Whether its content is not the one that was installed.
    pub is_damaged: bool,
    /// Whether a new file has taken its place, so that the shared file has not changed.
    pub is_replaced: bool,
    /// The digest of its content, if it can be read.
    found: Option<Digest>,
}

impl InstalledFiles {
    pub fn read(env: &Path, is_selected: impl Fn(&Name) -> bool) -> Self {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for (name, distribution) in venv::installed(env) {
            for (path, digest) in distribution.digests() {
                // Python replaces the bytecode that a wheel ships.
                if !path.ends_with(".pyc") {
                    files.entry(path).or_default().push((name.clone(), digest));
                }
            }
        }
        files.retain(|_, owners| owners.iter().any(|(name, _)| is_selected(name)));
        let site = venv::site_packages(env);
        Self { site, files }
    }

    /// Returns whether a write to the file at `path` would be noticed, and can be undone.
    pub fn is_protected(&self, path: &Path) -> bool {
        match path.strip_prefix(&self.site).map(Path::to_str) {
            Ok(Some(inside)) => self.files.contains_key(inside),
            _ => self.files.contains_key(&paths::relative(path, &self.site)),
        }
    }

    /// Returns the permissions of each file that exists.
    pub fn read_permissions(&self) -> Vec<(&str, Permissions)> {
        let read = |path: &'_ String| Some(self.site.join(path).metadata().ok()?.permissions());
        let paths = self.files.keys();
        paths
            .filter_map(|path| Some((path.as_str(), read(path)?)))
            .collect()
    }

    /// Gives the shared files their `original` permissions back, and returns those that had others.
    pub fn restore_permissions<'p>(
        &self,
        original: &[(&'p str, Permissions)],
    ) -> std::io::Result<Vec<&'p str>> {
        let mut restored = Vec::new();
        for (path, permissions) in original {
            let full_path = self.site.join(path);
            if let Ok(metadata) = full_path.metadata()
                && files::link_count(&metadata) > 1
                && metadata.permissions() != *permissions
            {
                fs_err::set_permissions(full_path, permissions.clone())?;
                restored.push(*path);
            }
        }
        Ok(restored)
    }

    /// Gives a file its own inode if an earlier file has the same content.
    pub fn unshare_duplicates(&self) -> std::io::Result<()> {
        let mut digests = HashSet::new();
        for (path, owners) in &self.files {
            let is_unique = owners.iter().all(|(_, digest)| digests.insert(*digest));
            if !is_unique {
                unshare_file(&self.site.join(path), MIN_DEDUPLICATED_SIZE)?;
            }
        }
        Ok(())
    }

    /// Gives every file its own inode.
    pub fn unshare_all(&self) -> std::io::Result<()> {
        let paths = Vec::from_iter(self.files.keys());
        let batches = Vec::from_iter(paths.chunks(FILES_PER_THREAD));
        let unshare = |batch: &&[&String]| {
            (batch.iter()).try_for_each(|path| unshare_file(&self.site.join(path), 0))
        };
        schedule::parallel(&batches, unshare).into_iter().collect()
    }

    /// Returns the files that do not have their original content. A missing file is not among them.
    pub fn damaged(&self, since: Checked, store: &Store) -> Result<Vec<ChangedFile>> {
        let mut changed = self.changed(since, SystemTime::now(), store)?;
        changed.retain(|file| file.is_damaged);
        Ok(changed)
    }

    /// Returns the damaged files, and those that were written after `time` but are intact again.
    pub fn changed(
        &self,
        since: Checked,
        time: SystemTime,
        store: &Store,
    ) -> Result<Vec<ChangedFile>> {
        let check = |(path, owners): &(&String, &Vec<(Name, Digest)>)| {
            let full_path = self.site.join(path);
            let metadata = full_path.symlink_metadata().ok()?;
            // envgrid rewrites the scripts, and that gives each cell its own.
            let is_own_script = path.starts_with("..") && files::link_count(&metadata) == 1;
            if since.covers(&metadata) || is_own_script {
                return None;
            }
            let mut file = ChangedFile {
                package: owners.first()?.0.clone(),
                path: (*path).clone(),
                found: Digest::of_large_file(&full_path).ok(),
                is_damaged: false,
                is_replaced: metadata.created().is_ok_and(|created| created > time),
            };
            file.is_damaged = owners.iter().all(|(_, digest)| Some(*digest) != file.found)
                && store.read(Bucket::Resolutions, &file.key()) != Some(true);
            let is_written = metadata.modified().is_ok_and(|modified| modified > time);
            (file.is_damaged || is_written && !file.is_replaced).then_some(file)
        };
        let files = Vec::from_iter(&self.files);
        let batches = Vec::from_iter(files.chunks(FILES_PER_THREAD));
        let found = schedule::parallel(&batches, |batch| {
            Vec::from_iter(batch.iter().filter_map(check))
        });
        interrupt::check()?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Gives the `damaged` files their content back, in place, which repairs everything that shares
    /// them. `install` must install the named packages into an empty environment, without uv's cache.
    pub fn repair(
        &self,
        damaged: Vec<ChangedFile>,
        cell: &CellInputs<'_>,
        install: impl FnOnce(&Path, &BTreeSet<&Name>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if damaged.is_empty() {
            return Ok(());
        }
        let store = &cell.context.store;
        let directory = store.temp_dir()?;
        let env = directory.path().join("env");
        cell.uv()
            .create_environment(&env, &cell.python.executable)?;
        let packages = damaged.iter().map(|file| &file.package).collect();
        install(&env, &packages).inspect_err(|_| {
            let message = format!("{} has to be downloaded again", describe(&damaged));
            cell.report.note(Note::new("damaged", message));
        })?;
        // A cell that is running its steps sees the files change, and has to know that it did not
        // change them itself.
        let _writing = store.begin_writing();
        let (fresh, mut repaired) = (venv::site_packages(&env), Vec::new());
        for file in damaged {
            let original = paths::normalize(&fresh.join(&file.path));
            if file.found.is_some() && Digest::of_file(&original).ok() == file.found {
                store.write(Bucket::Resolutions, &file.key(), &true)?;
            } else if let Ok(metadata) = original.metadata() {
                let path = self.site.join(&file.path);
                fs_err::set_permissions(&path, metadata.permissions())?;
                std::io::copy(
                    &mut fs_err::File::open(original)?,
                    &mut fs_err::File::create(path)?,
                )?;
                repaired.push(file);
            }
        }
        if !repaired.is_empty() {
            let message = format!(
                "restored {}, in the cache and in every cell that shares it",
                describe(&repaired)
            );
            cell.report.note(Note::new("restored", message));
        }
        Ok(())
    }
}

/// Replaces a hard link with a copy that has the same modification time and permissions, unless the
/// file is smaller than `min_size`.
fn unshare_file(path: &Path, min_size: u64) -> std::io::Result<()> {
    interruptible::check()?;
    let is_shared = |metadata: &Metadata| {
        metadata.is_file() && files::link_count(metadata) > 1 && metadata.len() >= min_size
    };
    if !path.symlink_metadata().as_ref().is_ok_and(is_shared) {
        return Ok(());
    }
    let mut original = std::fs::File::open(path)?;
    files::write_with(path, |copy| {
        std::io::copy(&mut original, copy.file_mut())?;
        // The time is read last, so that a write during the copy shows in it.
        copy.set_modified(original.metadata()?.modified()?)
    })
}

impl ChangedFile {
    /// Returns the key of the cache entry which says that the package really ships this content,
    /// and that its `RECORD` is wrong.
    fn key(&self) -> Digest {
        Digest::of_kind("as shipped", &(&self.package, &self.path, self.found))
    }
}

/// Names the first file, and counts the others.
pub fn describe(changed: &[ChangedFile]) -> String {
    match changed {
        [] => String::new(),
        [only] => only.path.clone(),
        [first, others @ ..] => {
            format!(
                "{} and {}",
                first.path,
                text::count(others.len(), "other file")
            )
        }
    }
}
