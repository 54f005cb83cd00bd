//! The cache that all projects on a machine share.
//!
//! The name of each bucket includes the version of its format. An entry is either complete or
//! absent. To create one, a process takes its lock, checks again that it is missing, builds it in a
//! temporary place, and renames it.

mod cells;
pub mod prune;
mod writers;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::digest::Digest;
use crate::base::event::Reporter;
use crate::base::file_lock::FileLock;
use crate::base::host::Host;
use crate::base::{files, paths};

/// The content of `CACHEDIR.TAG`, which tells backup tools to skip the directory.
const CACHE_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n# envgrid's cache; see https://bford.info/cachedir/\n";

/// The number of locks that protect temporary directories.
///
/// Each process takes a shared lock on one slot, and puts the slot's number in the names of its
/// temporary directories. If a slot is not locked, its directories belong to processes that have exited.
/// Unlike a process id, this also works when containers share the cache.
const TEMP_SLOTS: u32 = 256;

/// A top-level directory of the cache, which holds one kind of entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bucket {
    /// The results of probing interpreters and tools, such as their versions.
    Probes,
    /// The wheels and sdists of local projects.
    Archives,
    /// Downloaded assets, named by their digest. Entries with shorter names record the last
    /// download from each source.
    Assets,
    /// The compiled bytecode of each package release.
    Bytecode,
    /// The environments of cells, which the checkouts link to.
    Cells,
    /// Prefixes with conda-forge packages, and micromamba's downloads for them.
    Conda,
    /// For each image, the cache and the home directory of its containers.
    Containers,
    /// Downloads that are in progress, or that can be resumed.
    Downloads,
    /// Finished environments, which cells are copied from.
    Environments,
    /// Unpacked assets, as steps see them. They can be created again from `Assets`.
    Trees,
    /// Dynamic project metadata, as build backends reported it.
    Metadata,
    /// Small HTTP responses, such as index pages, kept for when the network is unavailable.
    Pages,
    /// The installed files of pure Python projects.
    Projects,
    Resolutions,
    /// The inputs and results of tests, for `run --affected`.
    Results,
    /// Directories of stubs, which keep steps from running the Python tools on the caller's `PATH`.
    Stubs,
    /// Programs that envgrid downloaded.
    Tools,
    /// Wheels built from source, named by their digest. Entries with shorter names record which
    /// wheel each build produced.
    Wheels,
}

impl Bucket {
    const ALL: [Self; 18] = [
        Self::Probes,
        Self::Archives,
        Self::Assets,
        Self::Bytecode,
        Self::Cells,
        Self::Conda,
        Self::Containers,
        Self::Downloads,
        Self::Environments,
        Self::Trees,
        Self::Metadata,
        Self::Pages,
        Self::Projects,
        Self::Resolutions,
        Self::Results,
        Self::Stubs,
        Self::Tools,
        Self::Wheels,
    ];

    /// Returns the name of the bucket's directory.
    pub fn name(self) -> &'static str {
        match self {
            Self::Probes => "answers-v1",
            Self::Archives => "archives-v1",
            Self::Assets => "assets-v1",
            Self::Bytecode => "bytecode-v1",
            Self::Cells => "cells-v1",
            Self::Conda => "conda-v1",
            Self::Containers => "containers-v1",
            Self::Downloads => "downloads-v1",
            Self::Environments => "environments-v2",
            Self::Trees => "trees-v2",
            Self::Metadata => "metadata-v3",
            Self::Pages => "pages-v1",
            Self::Projects => "projects-v3",
            Self::Resolutions => "resolutions-v2",
            Self::Results => "results-v1",
            Self::Stubs => "stubs-v1",
            Self::Tools => "tools-v1",
            Self::Wheels => "wheels-v1",
        }
    }
}

/// The local cache.
#[derive(Debug, Clone)]
pub struct Store {
    root: PathBuf,
    temp_slot_lock: Arc<OnceLock<Result<FileLock>>>,
    may_have_grown: Arc<AtomicBool>,
}

impl Store {
    /// Finds the cache in `ENVGRID_CACHE_DIR` or in the user's cache directory, without creating it.
    pub fn locate(host: &Host) -> Result<Self> {
        let default_root = || Some(directories::BaseDirs::new()?.cache_dir().join("envgrid"));
        let root = host
            .vars
            .path("ENVGRID_CACHE_DIR")
            .or_else(default_root)
            .ok_or_else(|| {
                Error::setup("there is no home directory to keep the cache in")
                    .hint("set ENVGRID_CACHE_DIR")
            })?;
        Ok(Self::at(paths::normalize(&host.cwd.join(root))))
    }

    fn at(root: PathBuf) -> Self {
        Self {
            root,
            temp_slot_lock: Arc::default(),
            may_have_grown: Arc::default(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn bucket(&self, bucket: Bucket) -> PathBuf {
        self.root.join(bucket.name())
    }

    pub fn path(&self, bucket: Bucket, key: &Digest) -> PathBuf {
        self.bucket(bucket).join(key.short())
    }

    /// Reads a JSON entry. Returns `None` if it is missing or damaged.
    pub fn read<T: DeserializeOwned>(&self, bucket: Bucket, key: &Digest) -> Option<T> {
        serde_json::from_slice(&self.read_bytes(bucket, key)?).ok()
    }

    /// Reads an entry, and marks it as recently used.
    pub fn read_bytes(&self, bucket: Bucket, key: &Digest) -> Option<Vec<u8>> {
        let path = self.path(bucket, key);
        let value = std::fs::read(&path).ok()?;
        // The modification time records the last use. Errors are ignored, because the cache may be
        // read-only.
        let file = std::fs::File::options().write(true).open(&path);
        file.and_then(|file| file.set_modified(std::time::SystemTime::now()))
            .ok();
        Some(value)
    }

    /// Returns whether this process may have added to the cache.
    pub fn may_have_grown(&self) -> bool {
        self.may_have_grown.load(Ordering::Relaxed)
    }

    /// Moves a finished file or directory into place atomically, so that nobody sees it incomplete.
    pub fn publish(&self, temporary: &Path, entry: &Path) -> Result<()> {
        fs_err::create_dir_all(entry.with_file_name(""))
            .and_then(|()| files::rename(temporary, entry))
            .map_err(|error| self.write_error(&error))
    }

    /// Publishes a file as a blob. The caller must have checked that its digest is `content`.
    pub fn publish_blob(&self, temporary: &Path, bucket: Bucket, content: &Digest) -> Result<()> {
        self.publish(temporary, &self.blob(bucket, content))
    }

    /// Returns the entry that `find` finds, or calls `create` if there is none. The entry is
    /// created only once, even if many threads and processes ask for it. Use this for every entry
    /// that is expensive to create.
    ///
    /// `create` must make the entry visible in its last step. It can call [`Self::publish`] or
    /// [`Self::write`]. For a directory that contains its own path, it can write a stamp file into the
    /// directory.
    pub fn get_or_create<T, E: From<Error>>(
        &self,
        key: &Digest,
        resource: &str,
        report: &Reporter,
        find: impl Fn() -> Result<Option<T>>,
        create: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        if let Some(found) = find()? {
            return Ok(found);
        }
        let _lock = self.lock(key, resource, report)?;
        find()?.map_or_else(create, Ok)
    }

    /// Writes a JSON entry atomically.
    pub fn write(&self, bucket: Bucket, key: &Digest, value: &impl Serialize) -> Result<()> {
        self.write_bytes(
            bucket,
            key,
            &serde_json::to_vec(value).map_err(Error::setup)?,
        )
    }

    pub fn write_bytes(&self, bucket: Bucket, key: &Digest, bytes: &[u8]) -> Result<()> {
        self.ensure_root()?;
        files::write(&self.path(bucket, key), bytes).map_err(|error| self.write_error(&error))
    }

    /// Returns the directory for uv's cache, which is used unless the user has configured another.
    ///
    /// It is not called `uv`, because that is the user's own if the root is `~/.cache`.
    pub fn uv_cache(&self) -> PathBuf {
        self.root.join("uv-v1")
    }

    /// Takes the exclusive lock that is needed to create the entry for `key`.
    pub fn lock(&self, key: &Digest, resource: &str, report: &Reporter) -> Result<FileLock> {
        self.ensure_root()?;
        self.may_have_grown.store(true, Ordering::Relaxed);
        FileLock::exclusive(
            &self.root.join("locks-v1").join(key.short()),
            resource,
            report,
        )
        .map_err(|error| self.lock_error(error))
    }

    /// Takes a shared lock that prevents an entry from being removed or replaced while it is in
    /// use.
    pub fn lock_shared(&self, entry: &Path, resource: &str, report: &Reporter) -> Result<FileLock> {
        self.ensure_root()?;
        FileLock::shared(&self.use_lock_path(entry), resource, report)
            .map_err(|error| self.lock_error(error))
    }

    /// Takes the exclusive lock that is needed to remove or replace an entry. Returns `None` if the
    /// entry is in use.
    pub fn try_lock_unused(&self, entry: &Path) -> Result<Option<FileLock>> {
        FileLock::try_exclusive(&self.use_lock_path(entry)).map_err(|error| self.lock_error(error))
    }

    /// Returns the path of the file that is locked while an entry is in use. Its modification time
    /// is the time of the entry's last use.
    fn use_lock_path(&self, entry: &Path) -> PathBuf {
        self.root
            .join("locks-v1")
            .join(Digest::of(&paths::relative(entry, &self.root)).short())
    }

    /// Returns the path of a blob, which is an entry named by the full digest of its content.
    pub fn blob(&self, bucket: Bucket, content: &Digest) -> PathBuf {
        self.bucket(bucket).join(content.to_string())
    }

    /// Returns the path of a directory entry. If the entry is missing, `fill` builds it in a temporary
    /// directory, which is then published.
    pub fn get_or_create_directory<E: From<Error> + From<std::io::Error>>(
        &self,
        bucket: Bucket,
        key: &Digest,
        resource: &str,
        report: &Reporter,
        fill: impl FnOnce(&Path) -> Result<(), E>,
    ) -> Result<PathBuf, E> {
        let path = self.path(bucket, key);
        let find = || Ok(path.is_dir().then_some(()));
        self.get_or_create(key, resource, report, find, || {
            let temporary = self.temp_dir()?;
            fill(temporary.path())?;
            Ok::<_, E>(self.publish(temporary.path(), &path)?)
        })?;
        Ok(path)
    }

    /// Creates a temporary directory on the cache's file system. It is removed when it is dropped.
    pub fn temp_dir(&self) -> Result<TempDir> {
        self.ensure_root()?;
        self.may_have_grown.store(true, Ordering::Relaxed);
        let directory = self.root.join("tmp");
        let slot = std::process::id() % TEMP_SLOTS;
        let lock = self
            .temp_slot_lock
            .get_or_init(|| FileLock::shared_silently(&self.temp_lock_path(slot)));
        lock.as_ref()
            .map_err(|error| self.lock_error(error.clone()))?;
        fs_err::create_dir_all(&directory)
            .and_then(|()| {
                tempfile::Builder::new()
                    .prefix(&format!("job{slot}-"))
                    .tempdir_in(&directory)
            })
            .map_err(|error| self.write_error(&error))
    }

    fn temp_lock_path(&self, slot: u32) -> PathBuf {
        self.root.join("locks-v1").join(format!("job{slot}"))
    }

    /// Creates the cache directory with its `CACHEDIR.TAG`. A directory that already has files gets
    /// no tag, because backup tools would then skip the user's files in it.
    fn ensure_root(&self) -> Result<()> {
        let tag = self.root.join("CACHEDIR.TAG");
        let has_files = || {
            self.root
                .read_dir()
                .is_ok_and(|mut entries| entries.next().is_some())
        };
        if tag.exists() || has_files() {
            return Ok(());
        }
        files::write(&tag, CACHE_TAG).map_err(|error| self.write_error(&error))
    }

    fn lock_error(&self, error: Error) -> Error {
        if error.exit() == Exit::Interrupted {
            error
        } else {
            self.write_error(&error.message())
        }
    }

    fn write_error(&self, error: &dyn std::fmt::Display) -> Error {
        Error::setup(format!(
            "cannot write to the cache in {}: {error}",
            self.root.display()
        ))
        .hint(
            "free some space there, or set ENVGRID_CACHE_DIR to a directory that you can write to",
        )
    }
}
