//! Stores the results of building a local project, for other cells and commands.
//!
//! An entry holds the inputs of its build, and is valid until one of them changes. It is one line of
//! JSON, followed by the bytes of an archive if the result is one.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::inputs::{BuildInputs, Checker};
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::file_lock::FileLock;
use crate::cache::store::Bucket;
use crate::cell::inputs::CellInputs;

/// The size in bytes of the largest result that is cached. Reading a larger one takes about as long as
/// building it.
pub const MAX_CACHED_SIZE: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum BuildKind {
    Metadata,
    Editable,
    /// A wheel or an sdist.
    Archive,
}

/// The result of a build. `T` describes it.
#[derive(Serialize, Deserialize)]
pub struct CachedBuild<T> {
    pub product: T,
    pub inputs: BuildInputs,
    #[serde(skip)]
    pub archive: Vec<u8>,
}

/// The cache entry for one build of the project in `directory`.
pub struct BuildCache<'a> {
    pub cell: &'a CellInputs<'a>,
    pub directory: &'a Path,
    pub kind: BuildKind,
    /// The digest of the inputs that are known before the build.
    pub key: Digest,
}

impl BuildCache<'_> {
    fn get_bucket(&self) -> Bucket {
        match self.kind {
            BuildKind::Metadata => Bucket::Metadata,
            BuildKind::Editable => Bucket::Projects,
            BuildKind::Archive => Bucket::Archives,
        }
    }

    pub fn exists(&self) -> bool {
        self.cell
            .context
            .store
            .path(self.get_bucket(), &self.key)
            .exists()
    }

    /// Waits for any other cell that is running this build, and makes later ones wait.
    pub fn lock(&self, description: &str) -> Result<FileLock> {
        self.cell
            .context
            .store
            .lock(&self.key, description, &self.cell.report)
    }

    /// Returns the cached build, unless one of its inputs has changed or the entry is corrupt.
    pub fn find<T: DeserializeOwned>(&self) -> Option<CachedBuild<T>> {
        let context = self.cell.context;
        if context.refresh {
            return None;
        }
        let mut header = context.store.read_bytes(self.get_bucket(), &self.key)?;
        let archive = header.split_off(memchr::memchr(b'\n', &header)? + 1);
        let (digest, build): (Digest, CachedBuild<T>) = serde_json::from_slice(&header).ok()?;
        let mut checker = Checker::new(self.cell, self.directory);
        if self.kind == BuildKind::Metadata {
            // Every command reads the metadata, so its check must be quick.
            checker = checker.without_running_git();
        }
        let is_valid =
            digest == Digest::of_bytes(&archive) && checker.first_change(&build.inputs).is_none();
        is_valid.then_some(CachedBuild { archive, ..build })
    }

    pub fn save<T: Serialize>(
        &self,
        product: &T,
        inputs: &BuildInputs,
        archive: &[u8],
    ) -> Result<()> {
        let build = serde_json::json!({ "product": product, "inputs": inputs });
        let mut bytes =
            serde_json::to_vec(&(Digest::of_bytes(archive), build)).map_err(Error::setup)?;
        bytes.push(b'\n');
        bytes.extend_from_slice(archive);
        self.cell
            .context
            .store
            .write_bytes(self.get_bucket(), &self.key, &bytes)
    }
}
