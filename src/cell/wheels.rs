//! Caches the wheels that were built from source. They are stored outside uv's cache, so that
//! machines can share them.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_tuple::Serialize_tuple;

use super::inputs::CellInputs;
use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::file_lock::FileLock;
use crate::base::host::{Arch, Platform};
use crate::base::{paths, secret};
use crate::cache::remote::Remote;
use crate::cache::store::Bucket;
use crate::deps::pylock::{File, Package};
use crate::python::wheel::WheelName;
use crate::python::{Name, Version, wheel};
use crate::tools::uv::BuildSettings;

/// The file name and the digest of a wheel that a build produced.
#[derive(Serialize, Deserialize)]
pub struct BuiltWheel {
    file: String,
    pub sha256: Digest,
}

#[derive(Serialize_tuple)]
struct WheelKey<'a> {
    source: SourceKey<'a>,
    target: TargetKey<'a>,
    build: BuildKey<'a>,
}

#[derive(Serialize_tuple)]
struct SourceKey<'a> {
    name: &'a Name,
    version: &'a Version,
    hash_or_commit: &'a str,
    subdirectory: Option<&'a serde_json::Value>,
}

#[derive(Serialize_tuple)]
struct TargetKey<'a> {
    abi_tag: String,
    platform: Platform,
    system: Option<&'a (String, u64, u64)>,
    arch: &'a Arch,
}

#[derive(Serialize_tuple)]
struct BuildKey<'a> {
    variables: Option<&'a BTreeMap<String, String>>,
    built_with: Option<&'a Vec<(Name, Option<Version>)>>,
    config_settings: Vec<&'a String>,
}

/// The build of one package from source, for one cell.
pub struct WheelBuild<'a> {
    cell: &'a CellInputs<'a>,
    pub package: &'a Package,
    pub key: Digest,
}

impl<'a> WheelBuild<'a> {
    /// Returns `None` unless the package has to be built, and its source is fixed by a hash or a
    /// commit.
    pub fn new(
        cell: &'a CellInputs<'a>,
        package: &'a Package,
        builds: &BuildSettings,
    ) -> Option<Self> {
        let Package {
            name,
            sdist,
            archive,
            vcs,
            wheels,
            version,
            ..
        } = package;
        let file = sdist
            .as_ref()
            .or(archive.as_ref())
            .or(vcs.as_ref())
            .filter(|_| wheels.is_empty())?;
        if wheel::file_name(file.url.as_ref().or(file.path.as_ref())?).ends_with(".whl") {
            return None;
        }
        let commit = || file.other.get("commit-id")?.as_str();
        let source = file
            .hashes
            .get("sha256")
            .map(String::as_str)
            .or_else(commit)?;
        let applies = |setting: &&String| {
            setting
                .split(':')
                .next()
                .is_some_and(|scope| scope.is_empty() || scope.parse().as_ref() == Ok(name))
        };
        let settings: Vec<_> = cell
            .inputs
            .options
            .config_settings
            .iter()
            .filter(applies)
            .collect();
        let target = &cell.target;
        let mut inputs = serde_json::json!(WheelKey {
            source: SourceKey {
                name,
                version: version.as_ref()?,
                hash_or_commit: source,
                subdirectory: file.other.get("subdirectory")
            },
            target: TargetKey {
                abi_tag: target.abi_tag(),
                platform: target.platform,
                system: target.system.as_ref(),
                arch: &target.arch
            },
            build: BuildKey {
                variables: builds.variables.get(name),
                built_with: builds.extra_dependencies.get(name),
                config_settings: settings
            },
        });
        secret::mask_json(&mut inputs);
        Some(Self {
            cell,
            package,
            key: Digest::of(&inputs),
        })
    }

    /// Returns whether a cache entry has a plain file name that names a wheel of this package for
    /// the cell's target.
    fn is_compatible(&self, built: &BuiltWheel) -> bool {
        let is_match =
            |wheel: WheelName| wheel.name == self.package.name && self.cell.target.supports(&wheel);
        wheel::file_name(&built.file) == built.file
            && WheelName::parse(&built.file).is_some_and(is_match)
    }

    /// Keeps a cached wheel from being evicted for as long as the returned lock lives.
    fn lock_wheel(&self, content: &Digest) -> Result<FileLock> {
        let store = &self.cell.context.store;
        store.lock_shared(
            &store.blob(Bucket::Wheels, content),
            "a built wheel",
            &self.cell.report,
        )
    }

    /// Returns the wheel if the local cache has an intact copy. The wheel stays in the cache for as
    /// long as the returned lock lives.
    pub fn cached(&self) -> Result<Option<(BuiltWheel, FileLock)>> {
        let store = &self.cell.context.store;
        let Some(built) = store
            .read(Bucket::Wheels, &self.key)
            .filter(|built| self.is_compatible(built))
        else {
            return Ok(None);
        };
        let lock = self.lock_wheel(&built.sha256)?;
        let is_intact = built
            .sha256
            .matches_file(&store.blob(Bucket::Wheels, &built.sha256))?;
        Ok(is_intact.then_some((built, lock)))
    }

    /// Copies the wheel from the remote into the local cache. Returns `None` if the remote does not
    /// have it.
    pub fn pull(&self, remote: &Remote<'_>) -> Result<Option<(BuiltWheel, FileLock)>> {
        let Some(built) = remote
            .pull_document(Bucket::Wheels, &self.key)
            .filter(|built| self.is_compatible(built))
        else {
            return Ok(None);
        };
        let lock = self.lock_wheel(&built.sha256)?;
        if !remote.pull_blob(Bucket::Wheels, &built.sha256)? {
            return Ok(None);
        }
        self.cell
            .context
            .store
            .write(Bucket::Wheels, &self.key, &built)?;
        self.cell
            .report
            .info(format!("took {} from the remote cache", built.file));
        Ok(Some((built, lock)))
    }

    /// Looks for the wheel in the local cache and then in the remote. Returns the package with that
    /// wheel in place of its source.
    pub fn find(&self) -> Result<Option<(Package, FileLock)>> {
        let CellInputs {
            context,
            plan,
            report,
            ..
        } = self.cell;
        let found = match self.cached()? {
            None => plan
                .remote_cache(context, report)
                .map_or(Ok(None), |remote| self.pull(&remote))?,
            found => found,
        };
        Ok(found.map(|(built, lock)| (self.package_with_wheel(&built), lock)))
    }

    fn package_with_wheel(&self, built: &BuiltWheel) -> Package {
        let wheel = File {
            path: Some(paths::text(
                &self.cell.context.store.blob(Bucket::Wheels, &built.sha256),
            )),
            other: [("name".to_owned(), built.file.as_str().into())].into(),
            hashes: [("sha256".to_owned(), built.sha256.to_string())].into(),
            ..File::default()
        };
        Package {
            sdist: None,
            archive: None,
            vcs: None,
            wheels: vec![wheel],
            ..self.package.clone()
        }
    }

    /// Adds a newly built wheel to the local cache.
    pub fn save(&self, wheel: &Path) -> Result<()> {
        let store = &self.cell.context.store;
        let scratch = store.temp_dir()?;
        let draft = scratch.path().join("wheel");
        fs_err::copy(wheel, &draft)?;
        let built = BuiltWheel {
            file: paths::file_name(wheel),
            sha256: Digest::of_file(&draft)?,
        };
        let _lock = self.lock_wheel(&built.sha256)?;
        store.publish_blob(&draft, Bucket::Wheels, &built.sha256)?;
        store.write(Bucket::Wheels, &self.key, &built)
    }
}
