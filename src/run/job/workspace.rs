//! Copies the checkout to a job's workspace, and artifacts to and from it.

use std::path::{Path, PathBuf};

use ignore::gitignore::GitignoreBuilder;

use super::directory::JobDirectory;
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::glob::{self, PathGlob};
use crate::base::host::Vars;
use crate::base::walk::Walk;
use crate::base::{files, paths};
use crate::cell::checkout::mirror::{EntryKind, Mirror, Selection};
use crate::cell::checkout::stamp::ChangeStamp;
use crate::cell::checkout::{copy, git};
use crate::manifest::matrix::CellId;

/// The files of the checkout that a job gets.
pub struct Sources<'a> {
    root: &'a Path,
    vars: &'a Vars,
    selection: Selection,
}

impl<'a> Sources<'a> {
    pub fn select(root: &'a Path, vars: &'a Vars) -> Self {
        let selection = copy::select_sources(root, vars);
        Self {
            root,
            vars,
            selection,
        }
    }

    /// Returns a digest that changes with any file or commit. Returns `None` if a file was written so
    /// recently that another write might not change it.
    pub fn compute_digest(&self) -> Option<Digest> {
        let mut stamps = Vec::new();
        for (path, kind) in &self.selection {
            let stamp = match kind {
                EntryKind::Directory => None,
                _ => ChangeStamp::of_link(&self.root.join(path)),
            };
            if stamp.is_some_and(|stamp| !stamp.is_settled()) {
                return None;
            }
            stamps.push((paths::text(path), stamp));
        }
        Some(Digest::of(&(
            stamps,
            git::read_repository_stamps(self.root),
        )))
    }

    /// Copies the files to `target`. With `sparse` patterns, only those that match are copied.
    pub fn copy_to(
        &self,
        target: &Path,
        sparse: &[String],
        directory: &JobDirectory,
    ) -> Result<()> {
        let mut selection = self.selection.clone();
        if !sparse.is_empty() {
            let to_error = |error: ignore::Error| Error::usage(error.to_string());
            let mut builder = GitignoreBuilder::new("");
            for pattern in sparse {
                builder.add_line(None, pattern).map_err(to_error)?;
            }
            let rules = builder.build().map_err(to_error)?;
            selection.retain(|path, kind| {
                *kind != EntryKind::Directory
                    && rules.matched_path_or_any_parents(path, false).is_ignore()
            });
            let parents = selection.keys().flat_map(|path| path.ancestors().skip(1));
            let parents = parents.filter(|parent| !parent.is_empty());
            let parents = parents.map(|parent| (parent.to_owned(), EntryKind::Directory));
            selection.extend(Vec::from_iter(parents));
        }
        let index = directory.get_shims().join("copied.json");
        files::remove(&index)?;
        Mirror::open(files::real_path(self.root), target.to_owned(), index).update(&selection)?;
        Ok(git::copy_repository(self.root, target, self.vars)?)
    }
}

/// Returns the absolute form of an action's `path`, which must be inside the job's directory.
pub fn resolve_path(path: &str, directory: &JobDirectory) -> Result<PathBuf> {
    let resolved = match path.strip_prefix("~/") {
        Some(inner) => directory.get_home().join(inner),
        None => directory.workspace.join(path),
    };
    let resolved = paths::normalize(&resolved);
    let is_temporary =
        [Path::new("/tmp"), &std::env::temp_dir()].map(|tmp| resolved.starts_with(tmp));
    if resolved.starts_with(&directory.path) || is_temporary.contains(&true) {
        return Ok(resolved);
    }
    Err(Error::usage(format!(
        "the path `{path}` is outside the job's directories"
    )))
}

/// Copies the files that match `patterns` to the artifact `name` in `artifacts`, and returns their
/// number. Their paths are relative to the deepest directory that contains every pattern.
pub fn upload_artifact(
    name: &str,
    patterns: &[String],
    workspace: &Path,
    artifacts: &Path,
) -> Result<usize> {
    let (mut found, mut common) = (Vec::new(), None::<PathBuf>);
    for pattern in patterns {
        let (is_exclusion, pattern) = (pattern.starts_with('!'), pattern.trim_prefix("!"));
        let mut parts = Path::new(pattern).iter().peekable();
        let mut base = workspace.to_owned();
        while let Some(part) = parts.next_if(|part| !glob::has_wildcard(&part.to_string_lossy())) {
            base.push(part);
        }
        let base = paths::normalize(&base);
        let rest = paths::text(&PathBuf::from_iter(parts)).replace('\\', "/");
        let glob = PathGlob::new(if rest.is_empty() { "*" } else { &rest });
        let glob = glob.map_err(Error::usage)?;
        let is_match = |path: &PathBuf| {
            (path.strip_prefix(&base)).is_ok_and(|inner| {
                inner.is_empty()
                    || inner
                        .ancestors()
                        .any(|part| !part.is_empty() && glob.matches(part))
            })
        };
        if is_exclusion {
            found.retain(|path| !is_match(path));
            continue;
        }
        let mut directory = base.clone();
        if base.is_file() {
            found.push(base.clone());
            directory.pop();
        } else {
            found.extend(Walk::new(&base).files().filter(is_match));
        }
        let common = common.get_or_insert_with(|| directory.clone());
        while !directory.starts_with(&*common) && common.pop() {}
    }
    let (target, common) = (
        artifacts.join(to_directory_name(name)),
        common.unwrap_or_default(),
    );
    for file in &found {
        copy_file(file, &target.join(paths::relative(file, &common)))?;
    }
    Ok(found.len())
}

/// Copies the artifacts that match `pattern` from the `stores` to `target`, and returns their number.
pub fn download_artifacts(
    pattern: &str,
    stores: &[PathBuf],
    (target, is_merged): (&Path, bool),
) -> Result<usize> {
    let pattern = match glob::has_wildcard(pattern) {
        true => pattern.to_owned(),
        false => to_directory_name(pattern),
    };
    let mut artifacts = Vec::from_iter(stores.iter().flat_map(|store| files::list(store)));
    artifacts.retain(|artifact| glob::matches_name(&pattern, &paths::file_name(artifact)));
    for artifact in &artifacts {
        let base = match is_merged {
            true => artifact.clone(),
            false => artifact.with_file_name(""),
        };
        for file in Walk::new(artifact).files() {
            copy_file(&file, &target.join(paths::relative(&file, &base)))?;
        }
    }
    Ok(artifacts.len())
}

fn to_directory_name(artifact_name: &str) -> String {
    CellId::from_name(artifact_name).to_string()
}

fn copy_file(source: &Path, target: &Path) -> Result<()> {
    fs_err::create_dir_all(target.with_file_name(""))?;
    Ok(fs_err::copy(source, target).map(drop)?)
}
