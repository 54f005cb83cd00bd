//! Everything that one build of a project depended on, and the check whether any of it has changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::git::GitStatus;
use super::listing::{Counted, Listing};
use super::patterns::Patterns;
use super::toolchain::Toolchain;
use crate::base::digest::Digest;
use crate::base::host::{Host, Vars};
use crate::base::{files, paths, secret};
use crate::cell::checkout::{self, stamp::ChangeStamp};
use crate::cell::inputs::CellInputs;

/// Paths are relative to the project's directory, so another checkout can be checked against them too.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BuildInputs {
    pub(super) files: BTreeMap<String, FileState>,
    pub(super) directories: BTreeMap<String, Listing>,
    /// The target of each symbolic link on the way to those files and directories.
    pub(super) links: BTreeMap<String, PathBuf>,
    pub(super) patterns: Patterns,
    /// A digest of each of the caller's variables that the build looked up, if it was set. A name that
    /// ends in `*` stands for all the variables that start with it.
    pub(super) variables: BTreeMap<String, Option<Digest>>,
    pub(super) git: Option<GitStatus>,
    pub toolchain: Toolchain,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum FileState {
    Absent,
    Directory,
    /// It is a file, and its content does not matter.
    Present,
    Content {
        digest: Digest,
        is_executable: bool,
        /// While this stays the same, the file does not have to be read.
        stamp: Option<ChangeStamp>,
    },
    /// It was saved during the build, so nobody knows which content the build saw.
    Unknown,
}

impl FileState {
    /// Returns whether the path exists, and whether it is a directory.
    pub(super) fn of_presence(path: &Path) -> Self {
        match path.metadata() {
            Ok(metadata) if metadata.is_dir() => Self::Directory,
            Ok(_) => Self::Present,
            Err(_) => Self::Absent,
        }
    }

    pub(super) fn of_content(path: &Path) -> Self {
        // Reading a pipe or a device could block, so only regular files are read.
        let metadata = path.metadata().ok().filter(std::fs::Metadata::is_file);
        let Some((metadata, digest)) =
            metadata.and_then(|metadata| Some((metadata, Digest::of_file(path).ok()?)))
        else {
            return Self::of_presence(path);
        };
        Self::Content {
            digest,
            is_executable: files::is_executable(&metadata),
            stamp: Some(ChangeStamp::new(&metadata)).filter(ChangeStamp::is_settled),
        }
    }

    fn matches(&self, path: &Path) -> bool {
        match self {
            Self::Unknown => false,
            Self::Absent | Self::Directory | Self::Present => *self == Self::of_presence(path),
            Self::Content {
                digest,
                is_executable,
                stamp,
            } => path.metadata().is_ok_and(|metadata| {
                *stamp == Some(ChangeStamp::new(&metadata))
                    || metadata.is_file()
                        && files::is_executable(&metadata) == *is_executable
                        && Digest::of_file(path).ok() == Some(*digest)
            }),
        }
    }
}

pub(super) fn variable_digest(name: &str, vars: &Vars) -> Option<Digest> {
    let Some(prefix) = name.strip_suffix('*') else {
        return vars
            .get(name)
            .map(|value| Digest::of(&secret::mask_data(value)));
    };
    let names = vars
        .iter()
        .map(|(name, _)| name)
        .filter(|name| name.starts_with(prefix));
    let digests: Vec<_> = names
        .map(|name| (name, vars.get(name).map(secret::mask_data)))
        .collect();
    (!digests.is_empty()).then(|| Digest::of(&digests))
}

impl BuildInputs {
    /// Returns the same inputs with the stamps of the files in `directory`, which must match them.
    pub fn stamped_for(&self, directory: &Path) -> Self {
        let mut inputs = self.clone();
        for (name, state) in &mut inputs.files {
            if let FileState::Content { digest, .. } = *state {
                *state = match FileState::of_content(&paths::normalize(&directory.join(name))) {
                    now @ FileState::Content { digest: same, .. } if same == digest => now,
                    _ => FileState::Unknown,
                };
            }
        }
        inputs
    }

    /// Returns whether a file has new content although its modification time is before `time`, as
    /// after `mv` or `cp -p`. Incremental build tools overlook such a change.
    pub fn has_backdated_change(&self, directory: &Path, time: SystemTime) -> bool {
        self.files.iter().any(|(name, state)| {
            let path = directory.join(name);
            let modified = path.metadata().and_then(|metadata| metadata.modified());
            modified.is_ok_and(|modified| modified <= time) && !state.matches(&path)
        })
    }
}

/// Compares recorded inputs with the present state of a project.
pub struct Checker<'a> {
    directory: &'a Path,
    host: &'a Host,
    /// Whether the manifest says which native sources count.
    has_rebuild_on: bool,
    runs_git: bool,
}

impl<'a> Checker<'a> {
    pub fn new(cell: &'a CellInputs<'a>, directory: &'a Path) -> Self {
        Self {
            directory,
            host: &cell.context.host,
            has_rebuild_on: cell.plan.settings.project.rebuild_on.is_some(),
            runs_git: true,
        }
    }

    /// Makes the check quicker. It still notices a new commit or tag, but not a change in whether
    /// there are uncommitted changes, or in which files git tracks.
    pub fn without_running_git(self) -> Self {
        Self {
            runs_git: false,
            ..self
        }
    }

    /// Describes the first input that has changed, or returns `None` if the build is up to date.
    pub fn first_change(&self, inputs: &BuildInputs) -> Option<String> {
        let resolve = |name: &String| paths::normalize(&self.directory.join(name));
        let changed_files = inputs.files.iter().filter_map(|(name, state)| {
            let path = resolve(name);
            (!state.matches(&path)).then_some((path, *state != FileState::Absent))
        });
        let changed_entries = inputs.directories.iter().flat_map(|(name, listing)| {
            let mut changed = listing.changes(&resolve(name), |entry| {
                inputs.patterns.matches(entry, name != ".")
            });
            if self.has_rebuild_on && listing.counted != Counted::All {
                changed.retain(|path| !checkout::is_native(path));
            }
            let changed = changed.into_iter();
            changed.map(|path| {
                let existed = listing.names.contains(&paths::file_name(&path));
                (path, existed)
            })
        });
        let changed_links = inputs.links.iter().filter_map(|(name, target)| {
            let path = resolve(name);
            (path.read_link().ok().as_ref() != Some(target)).then_some((path, true))
        });
        let mut changed = changed_links.chain(changed_files).chain(changed_entries);
        if let Some((path, existed)) = changed.next() {
            return Some(self.describe(&path, existed));
        }
        let mut variables = inputs.variables.iter();
        if let Some((name, _)) =
            variables.find(|(name, was)| variable_digest(name, &self.host.vars) != **was)
        {
            return Some(format!("the variable {name} changed"));
        }
        if let Some(change) = inputs.toolchain.find_change(&self.host.vars) {
            return Some(change);
        }
        let status = inputs.git.as_ref().filter(|_| self.runs_git)?;
        status.change(self.directory, self.host).map(str::to_owned)
    }

    fn describe(&self, path: &Path, existed: bool) -> String {
        let name = paths::relative(path, self.directory);
        if name.split('/').any(|part| part == ".git") {
            return "the git commit or the tags changed".to_owned();
        }
        match (existed, path.exists()) {
            (true, true) => format!("{name} changed"),
            (true, false) => format!("{name} was removed"),
            (false, _) => format!("{name} is new"),
        }
    }
}
