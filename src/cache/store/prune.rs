//! Measures, checks and prunes the cache. This is safe while other processes use the cache.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{Bucket, Store, TEMP_SLOTS};
use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::file_lock::FileLock;
use crate::base::process::interrupt;
use crate::base::size::Size;
use crate::base::walk::{self, Walk};
use crate::base::{files, paths};

/// A file or directory in the cache that is removed as a whole.
pub struct Entry {
    pub path: PathBuf,
    /// The entry's bucket, or `None` for uv's cache.
    bucket: Option<Bucket>,
    pub size: u64,
    last_used: SystemTime,
}

impl Entry {
    /// Returns the name of the entry's bucket, without its version.
    pub fn kind(&self) -> &'static str {
        self.bucket
            .and_then(|bucket| bucket.name().split('-').next())
            .unwrap_or("uv")
    }

    /// Returns whether the entry is a blob that does not match its digest, or a document that is
    /// not valid JSON.
    pub fn is_damaged(&self) -> bool {
        let name = paths::file_name(&self.path);
        match (self.bucket, name.parse::<Digest>()) {
            (
                None
                | Some(
                    Bucket::Conda
                    | Bucket::Containers
                    | Bucket::Downloads
                    | Bucket::Trees
                    | Bucket::Stubs
                    | Bucket::Tools,
                ),
                _,
            ) => false,
            // These entries are checked whenever they are used, and are replaced if they are
            // damaged.
            (
                Some(Bucket::Bytecode | Bucket::Cells | Bucket::Environments | Bucket::Results),
                _,
            ) => false,
            (_, Ok(digest)) => {
                digest
                    .matches_file(&self.path)
                    .is_ok_and(|matches| !matches)
                    && self.path.exists()
            }
            _ => {
                files::read_json::<serde::de::IgnoredAny>(&self.path).is_none()
                    && self.path.exists()
            }
        }
    }
}

/// The rules for which entries to remove. The temporary directories of processes that have exited, the
/// environments of deleted checkouts and the entries in obsolete formats are always removed.
#[derive(Default)]
pub struct Policy {
    pub all: bool,
    pub unused_since: Option<SystemTime>,
    pub max_size: Option<Size>,
    /// Entries that were used since this time are not removed to meet `max_size`. This does not
    /// protect uv's cache.
    pub keep_used_since: Option<SystemTime>,
}

/// The result of pruning the cache. Sizes are in bytes.
#[derive(Default, serde::Serialize)]
pub struct Pruned {
    pub removed: usize,
    pub freed: u64,
    /// The number of entries that were kept only because they are in use.
    pub in_use: usize,
    pub size: u64,
}

impl Pruned {
    /// Removes a directory that is not a cache entry, and counts it.
    pub fn remove(&mut self, directory: &Path) -> std::io::Result<()> {
        self.freed += disk_usage(directory);
        self.removed += 1;
        force_remove(directory)
    }
}

impl Store {
    /// Returns every entry, starting with the least recently used.
    pub fn entries(&self) -> Vec<Entry> {
        let of_bucket = |bucket: Bucket| {
            list_entries(&self.bucket(bucket))
                .filter(move |path| bucket != Bucket::Cells || Self::is_orphan(path))
                .map(move |path| (Some(bucket), path))
        };
        let uv =
            Some(self.uv_cache()).filter(|path| path.exists() && self.use_lock_path(path).exists());
        let all = Bucket::ALL
            .into_iter()
            .flat_map(of_bucket)
            .chain(uv.map(|path| (None, path)));
        let entry = |(bucket, path): (_, PathBuf)| Entry {
            bucket,
            size: disk_usage(&path),
            last_used: self.last_use(&path),
            path,
        };
        let mut entries: Vec<Entry> = all.map(entry).collect();
        entries.sort_by_key(|entry| entry.last_used);
        entries
    }

    pub(super) fn last_use(&self, entry: &Path) -> SystemTime {
        let modified = |path: &Path| {
            path.symlink_metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
        };
        modified(&self.use_lock_path(entry))
            .max(modified(entry))
            .unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// Removes the entries that `policy` selects, starting with the least recently used.
    pub fn prune(&self, policy: &Policy) -> Result<Pruned> {
        let mut pruned = Pruned::default();
        self.remove_abandoned_temp_dirs(&mut pruned)?;
        self.remove_obsolete_buckets(&mut pruned)?;
        let entries = self.entries();
        pruned.size = entries.iter().map(|entry| entry.size).sum();
        for entry in entries {
            interrupt::check()?;
            let is_old = policy
                .unused_since
                .is_some_and(|since| entry.last_used < since);
            let is_protected = entry.bucket.is_some()
                && policy
                    .keep_used_since
                    .is_some_and(|since| entry.last_used >= since);
            let is_excess =
                policy.max_size.is_some_and(|limit| pruned.size > limit.0) && !is_protected;
            let is_orphan = entry.bucket == Some(Bucket::Cells);
            if !(policy.all || is_old || is_excess || is_orphan) {
                continue;
            }
            if self.evict(&entry.path)? {
                pruned.removed += 1;
                pruned.freed += entry.size;
                pruned.size -= entry.size;
            } else {
                pruned.in_use += 1;
            }
        }
        Ok(pruned)
    }

    /// Removes the entries of one bucket that have not been used since `time`.
    pub fn evict_unused(&self, bucket: Bucket, time: SystemTime) -> Result<()> {
        list_entries(&self.bucket(bucket))
            .filter(|entry| self.last_use(entry) < time)
            .try_for_each(|entry| self.evict(&entry).map(drop))
    }

    /// Removes an entry atomically, unless it is in use. Returns whether it was removed.
    pub fn evict(&self, entry: &Path) -> Result<bool> {
        // A process that runs uv locks uv's cache, and that lock also protects the uv program.
        let is_tool = entry.starts_with(self.bucket(Bucket::Tools));
        let lock_target = if is_tool { &self.uv_cache() } else { entry };
        let Some(use_lock) = self.try_lock_unused(lock_target)? else {
            return Ok(false);
        };
        let creation_lock =
            FileLock::try_exclusive(&self.root.join("locks-v1").join(paths::file_name(entry)))?;
        let Some(_creation_lock) = creation_lock else {
            return Ok(false);
        };
        if !entry
            .symlink_metadata()
            .is_ok_and(|metadata| metadata.is_dir())
        {
            return Ok(files::remove(entry).map(|()| true)?);
        }
        // A uv process that envgrid did not start holds only uv's own lock.
        let uv_lock = entry.join(".lock");
        if entry == self.uv_cache()
            && uv_lock.exists()
            && FileLock::try_exclusive(&uv_lock)?.is_none()
        {
            return Ok(false);
        }
        let trash = self.temp_dir()?;
        make_writable(entry);
        files::rename(entry, &trash.path().join("entry"))?;
        drop(use_lock);
        force_remove(trash.path())?;
        Ok(true)
    }

    /// Removes the entries of the buckets that have a lower format version than the current ones.
    fn remove_obsolete_buckets(&self, pruned: &mut Pruned) -> Result<()> {
        for bucket in Bucket::ALL {
            let (stem, version) = bucket.name().rsplit_once("-v").unwrap_or_default();
            for version in 1..version.parse().unwrap_or(0_u32) {
                let directory = self.root.join(format!("{stem}-v{version}"));
                for entry in list_entries(&directory) {
                    interrupt::check()?;
                    let size = disk_usage(&entry);
                    if self.evict(&entry)? {
                        pruned.removed += 1;
                        pruned.freed += size;
                    }
                }
                // This fails if the directory has other files, or an entry that is in use.
                std::fs::remove_dir(directory).ok();
            }
        }
        Ok(())
    }

    /// Removes the temporary directories of processes that have exited.
    fn remove_abandoned_temp_dirs(&self, pruned: &mut Pruned) -> Result<()> {
        for directory in files::list(&self.root.join("tmp")) {
            let name = paths::file_name(&directory);
            let slot = name
                .strip_prefix("job")
                .and_then(|rest| rest.split_once('-')?.0.parse().ok());
            let Some(slot) = slot.filter(|slot| *slot < TEMP_SLOTS) else {
                continue;
            };
            if let Some(_slot_lock) = FileLock::try_exclusive(&self.temp_lock_path(slot))? {
                pruned.remove(&directory)?;
            }
        }
        Ok(())
    }
}

/// Returns the paths in a bucket's `directory` that are named by a digest, as envgrid's entries are.
fn list_entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    files::list(directory).into_iter().filter(|path| {
        let name = paths::file_name(path);
        name.bytes().take_while(u8::is_ascii_hexdigit).count() >= 32
    })
}

fn disk_usage(path: &Path) -> u64 {
    // A file's size is divided among its hard links, because a cached environment shares its files
    // with uv's cache.
    let size_per_link = |file: std::fs::Metadata| file.len() / files::link_count(&file);
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => Walk::new(path)
            .entries()
            .filter_map(|entry| entry.metadata().ok())
            .filter(|metadata| metadata.is_file())
            .map(size_per_link)
            .sum(),
        result => result.map_or(0, |metadata| metadata.len()),
    }
}

/// Removes a directory, even if it contains read-only directories.
fn force_remove(directory: &Path) -> std::io::Result<()> {
    files::remove(directory).or_else(|_| {
        make_writable(directory);
        let directories = Walk::new(directory).entries().filter(walk::is_directory);
        directories.for_each(|inner| make_writable(inner.path()));
        files::remove(directory)
    })
}

/// Makes a directory writable. An error is ignored, because the next operation on the directory then
/// fails and reports the reason.
fn make_writable(directory: &Path) {
    files::make_executable(directory).ok();
}
