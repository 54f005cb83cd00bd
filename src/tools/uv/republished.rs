//! Keeps uv's cache right when an index publishes a file again under its old name.
//!
//! uv finds a cached file and its metadata by the file's name. envgrid lets it keep them without
//! asking the index again, so envgrid has to notice when they are out of date.

use std::collections::BTreeSet;
use std::path::Path;

use toml::{Table, Value};

use super::Uv;
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::process::Command;
use crate::base::time;
use crate::cache::store::Bucket;
use crate::deps::pylock::{File, ResolvedPackages};
use crate::python::Name;

/// Without this, an index that sends no cache headers makes uv download and build a file again for
/// every cell. It must not say `immutable`, because uv never refreshes such an entry.
const KEEP_FILES: &str = "max-age=365000000";

/// Lets uv keep the files of the index that `entry` describes, unless the user decided otherwise.
pub(super) fn keep_files(entry: &mut Table) {
    let control = entry.entry("cache-control").or_insert(Table::new().into());
    if let Some(control) = control.as_table_mut() {
        control.entry("files").or_insert(KEEP_FILES.into());
    }
}

impl Uv<'_> {
    /// Returns whether the user asked for everything to be fetched again.
    pub(super) fn is_refreshing(&self) -> bool {
        self.context.refresh && !self.context.offline
    }

    /// Makes `command` check the cached files of `names` against their indexes. Its new
    /// configuration is written to `directory`.
    pub(super) fn refresh_packages(
        &self,
        command: &mut Command,
        names: &BTreeSet<Name>,
        directory: &Path,
    ) -> Result<()> {
        let current = command.vars().path("UV_CONFIG_FILE").unwrap_or_default();
        let config = fs_err::read_to_string(current)?.parse::<Table>();
        let mut config = config.map_err(|error| Error::setup(error.message()))?;
        // uv ignores a refresh for an index that has `cache-control`.
        let indexes = config.get_mut("index").and_then(Value::as_array_mut);
        for index in indexes
            .into_iter()
            .flatten()
            .filter_map(Value::as_table_mut)
        {
            index.remove("cache-control");
        }
        let path = directory.join("refresh.toml");
        fs_err::write(&path, config.to_string())?;
        command
            .env("UV_CONFIG_FILE", path)
            .args(names.iter().map(|name| format!("--refresh-package={name}")));
        Ok(())
    }

    /// Returns the packages in `lock` for which uv may have read the metadata of an older file.
    pub(super) fn republished(&self, lock: &ResolvedPackages) -> BTreeSet<Name> {
        let store = &self.context.store;
        let has_changed = |file: &File| {
            self.file_state(file).is_some_and(|(key, state)| {
                let seen = store.read::<Digest>(Bucket::Pages, &key);
                seen.is_some_and(|seen| seen != state)
            })
        };
        let packages = lock.packages.iter();
        packages
            .filter(|package| {
                package
                    .index_files()
                    .chain(&package.archive)
                    .any(has_changed)
            })
            .map(|package| package.name.clone())
            .collect()
    }

    /// Records that uv's cache is up to date for the files in `lock`.
    pub(super) fn remember_files(&self, lock: &ResolvedPackages) -> Result<()> {
        let store = &self.context.store;
        let packages = lock.packages.iter();
        let files = packages.flat_map(|package| package.index_files().chain(&package.archive));
        for (key, state) in files.filter_map(|file| self.file_state(file)) {
            if store.read::<Digest>(Bucket::Pages, &key).as_ref() != Some(&state) {
                store.write(Bucket::Pages, &key, &state)?;
            }
        }
        Ok(())
    }

    /// Returns the cache key of a remote file, and a digest that changes when the file may have.
    fn file_state(&self, file: &File) -> Option<(Digest, Digest)> {
        let url = file.url.as_ref().filter(|_| !self.context.offline)?;
        // A source without upload times may list no hashes either. uv then hashes its cached copy,
        // which reveals no change, so such a file is checked once a day.
        let time = file.upload_time.map_or_else(
            || time::date(self.context.host.now).to_string(),
            |time| time.to_string(),
        );
        let state = (&file.hashes, file.other.get("size"), time);
        Some((
            Digest::of_kind("package file", url),
            Digest::of_kind("package file state", &state),
        ))
    }
}
