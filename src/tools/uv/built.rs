//! Finds the wheel that uv built for a package. uv does not report its path, and its cache may hold
//! several builds of one release.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::base::digest::Digest;
use crate::base::walk::Walk;
use crate::base::{glob, paths};
use crate::python::{Name, venv, wheel};

/// The uv cache that an installation used. A temporary cache is deleted when this value is dropped.
pub struct Cache {
    pub(super) path: PathBuf,
    pub(super) _directory: Option<TempDir>,
}

impl Cache {
    /// Returns the built wheel of `package` whose files match those installed in `env`.
    pub fn wheel_of(&self, package: &Name, env: &Path) -> Option<PathBuf> {
        let is_candidate = |path: &PathBuf| {
            let name = paths::file_name(path);
            name.ends_with(".whl") && wheel::version_of(&name, package).is_some()
        };
        // uv keeps the unpacked sources in a `src` directory next to each build.
        let walk = |bucket: PathBuf| {
            Walk::new(&bucket)
                .without(|entry| entry.file_name() == "src")
                .files()
        };
        let buckets = glob::find_paths(&self.path, "sdists-v*").into_iter();
        let mut wheels: Vec<PathBuf> = buckets.flat_map(walk).filter(is_candidate).collect();
        wheels.sort_by_cached_key(|path| {
            path.metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
        });
        let site = venv::site_packages(env);
        let recorded = venv::installed(env).get(package)?.files();
        wheels
            .into_iter()
            .rev()
            .find(|wheel| is_installed(wheel, &site, &recorded) == Some(true))
    }
}

/// Checks that the wheel's files are listed in `recorded` and have the same content in `site`.
/// Returns `None` if a file cannot be read.
fn is_installed(wheel: &Path, site: &Path, recorded: &[String]) -> Option<bool> {
    let mut archive = zip::ZipArchive::new(std::fs::File::open(wheel).ok()?).ok()?;
    for index in 0..archive.len() {
        let member = archive.by_index(index).ok()?;
        let name = paths::relative(&member.enclosed_name()?, Path::new(""));
        let path = match name.split_once('/') {
            _ if member.is_dir() => continue,
            Some((top, "RECORD")) if top.ends_with(".dist-info") => continue,
            Some((top, rest)) if top.ends_with(".data") => match rest.split_once('/') {
                Some(("purelib" | "platlib", path)) => path.to_owned(),
                // Scripts are rewritten when they are installed, and data files are installed
                // outside site-packages.
                _ => continue,
            },
            _ => name,
        };
        if !recorded.contains(&path)
            || Digest::of_stream(member).ok()? != Digest::of_file(&site.join(path)).ok()?
        {
            return Some(false);
        }
    }
    Some(true)
}
