//! Selects the files of the checkout that are copied for a build.
//!
//! Every tracked file is copied. So are the untracked and ignored files, which a build may read, with
//! two exceptions: the directories of tools are left out, and the user's own build directories and
//! large data are deferred. A deferred entry is copied once a build turns out to need it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::layout::Layout;
use crate::base::host::Vars;
use crate::base::walk::{self, Entry, Walk};
use crate::base::{files, paths};
use crate::cell::checkout::mirror::{EntryKind, Selection};
use crate::cell::checkout::{self, git};
use crate::deps::pyproject::BUILD_FILES;

/// How much untracked data is copied from one tracked directory before the rest is deferred.
const DATA_LIMIT: Size = Size {
    file_count: 1000,
    byte_count: 16 << 20,
};

/// A directory above the repository that has more entries, such as `/tmp`, gets no links.
const MAX_LINK_COUNT: usize = 500;

/// The files that mark a directory as the build directory of CMake, Ninja or Meson.
const BUILD_STATE: [&str; 6] = [
    "CMakeCache.txt",
    "CMakeFiles",
    "build.ninja",
    ".ninja_deps",
    ".ninja_log",
    "meson-private",
];

/// Why an entry is not copied until a build needs it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deferral {
    BuildDirectory,
    Large,
}

#[derive(Clone, Copy)]
struct Size {
    file_count: usize,
    byte_count: u64,
}

#[derive(Default)]
pub struct SourceFiles {
    /// The entries to copy, relative to [`Layout::top`].
    pub selection: Selection,
    pub deferred: BTreeMap<PathBuf, Deferral>,
    /// The worktrees of git repositories, including those of submodules.
    pub repositories: Vec<PathBuf>,
    /// The files that git tracks, and their parent directories.
    pub tracked: BTreeSet<PathBuf>,
}

pub struct Selector<'a> {
    layout: &'a Layout,
    /// The entries that are never deferred.
    required: &'a BTreeSet<PathBuf>,
    not_ignored: BTreeSet<PathBuf>,
    result: SourceFiles,
}

/// What holds for all entries of a directory.
#[derive(Clone, Copy, Default)]
struct Parent {
    /// Only the tracked entries are copied.
    is_left_out: bool,
    /// Every entry is copied whatever its size, as in a package.
    is_unlimited: bool,
}

impl<'a> Selector<'a> {
    pub fn select(layout: &'a Layout, required: &'a BTreeSet<PathBuf>, vars: &Vars) -> SourceFiles {
        let mut selector = Self {
            layout,
            required,
            not_ignored: layout.scopes.iter().cloned().collect(),
            result: SourceFiles::default(),
        };
        for scope in layout.scopes.iter().filter(|scope| scope.is_dir()) {
            let tracked = git::list_tracked(scope, vars).into_iter();
            selector
                .result
                .tracked
                .extend(tracked.map(|path| scope.join(path)));
            let not_ignored = checkout::all_files(scope).without_ignored(scope).entries();
            selector
                .not_ignored
                .extend(not_ignored.map(Entry::into_path));
        }
        selector.visit_directory(&layout.top, Parent::default());
        selector.result
    }

    fn add(&mut self, path: &Path, kind: EntryKind) {
        let name = path.strip_prefix(&self.layout.top).unwrap_or(path);
        self.result.selection.insert(name.to_owned(), kind);
    }

    fn visit_directory(&mut self, directory: &Path, parent: Parent) {
        let layout = self.layout;
        let is_outside =
            !directory.starts_with(&layout.repository) && !layout.is_in_scope(directory);
        let entries = Vec::from_iter(Walk::new(directory).max_depth(1).entries());
        // A directory above the repository may be unreadable.
        if let Some(child) = layout
            .project
            .ancestors()
            .find(|path| path.parent() == Some(directory))
        {
            self.add(child, EntryKind::Directory);
            self.visit_directory(child, Parent::default());
        }
        let mut remaining = DATA_LIMIT;
        for entry in &entries {
            let (path, is_directory) = (entry.path(), walk::is_directory(entry));
            if entry.file_name() == ".git" {
                self.result
                    .repositories
                    .extend((!is_outside).then(|| directory.to_owned()));
                continue;
            }
            if layout.project.starts_with(path) {
                continue;
            }
            if !layout.is_in_scope(path) {
                if is_outside && entries.len() <= MAX_LINK_COUNT {
                    self.add(path, EntryKind::Link);
                } else if entry.file_name() == ".gitignore" {
                    // Backends read the ignore rules of the parent directories.
                    self.add(path, EntryKind::File);
                }
                continue;
            }
            let is_tracked = self.result.tracked.contains(path);
            let is_ignored = !is_tracked && !self.not_ignored.contains(path);
            let mut inner = parent;
            inner.is_unlimited |= is_directory && self.is_package(path);
            if parent.is_left_out || self.is_left_out(path, is_directory) {
                inner.is_left_out = true;
            } else if self.required.contains(path) {
                inner.is_unlimited = true;
            } else if !parent.is_unlimited && is_build_directory(path, is_directory) {
                inner.is_left_out = true;
                self.result
                    .deferred
                    .insert(path.to_owned(), Deferral::BuildDirectory);
            } else if !is_tracked && !inner.is_unlimited && self.may_be_data(entry, is_ignored) {
                if let Some(size) = subtract_size(remaining, entry) {
                    remaining = size;
                    inner.is_unlimited = true;
                } else {
                    // The trace shows whether a build lists the empty directory.
                    if is_directory {
                        self.add(path, EntryKind::Directory);
                    }
                    self.result
                        .deferred
                        .insert(path.to_owned(), Deferral::Large);
                    continue;
                }
            }
            if inner.is_left_out && !is_tracked {
                continue;
            }
            let kind = match (
                is_directory,
                is_ignored || !is_tracked && may_be_compiled(path),
            ) {
                (true, _) => EntryKind::Directory,
                (false, true) => EntryKind::IgnoredFile,
                (false, false) => EntryKind::File,
            };
            self.add(path, kind);
            if is_directory {
                self.visit_directory(path, inner);
            }
        }
    }

    /// Returns whether an entry is never copied unless git tracks it.
    fn is_left_out(&self, path: &Path, is_directory: bool) -> bool {
        let name = paths::file_name(path);
        if name == "node_modules" || name == ".hg" {
            return false;
        }
        // An unpacked sdist lists its files in its own `.egg-info` directory.
        if name.ends_with(".egg-info") && self.layout.project.join("PKG-INFO").exists() {
            return false;
        }
        // setuptools packs whatever it finds in these directories.
        let is_staging_directory = is_directory
            && path
                .parent()
                .is_some_and(|parent| is_build_directory(parent, true))
            && ["lib", "temp", "bdist"].contains(&name.split('.').next().unwrap_or_default());
        let belongs_to_tool = match is_directory {
            true => checkout::belongs_to_tool(path),
            false => checkout::has_name_of_tool(path),
        };
        // `project.env-dir` holds nothing but environments.
        let has_only_environments = || {
            let entries = files::list(path);
            let is_environment =
                |entry: &PathBuf| paths::text(entry).ends_with(checkout::ENVIRONMENT_SUFFIX);
            !entries.is_empty() && entries.iter().all(is_environment)
        };
        belongs_to_tool
            || is_staging_directory
            || BUILD_STATE.contains(&name.as_str())
            || name == ".coverage"
            || name.starts_with(".coverage.")
            || is_directory && !self.result.tracked.contains(path) && has_only_environments()
    }

    /// Returns whether a backend may pack everything in `directory` without being told to.
    fn is_package(&self, directory: &Path) -> bool {
        let name = paths::file_name(directory);
        // Mercurial has to answer in the copy as it does in the checkout.
        name == ".hg"
            || directory.parent() == Some(&self.layout.project) && name == "src"
            || directory.starts_with(&self.layout.project)
                && !["test", "tests", "doc", "docs"].contains(&name.as_str())
                && directory.join("__init__.py").exists()
    }

    /// Returns whether an untracked entry counts towards [`DATA_LIMIT`]. Source code does not.
    fn may_be_data(&self, entry: &Entry, is_ignored: bool) -> bool {
        let is_code =
            |path: &PathBuf| checkout::is_native(path) || checkout::extension(path) == "py";
        if !walk::is_directory(entry) {
            return is_ignored && !is_code(&entry.path().to_owned());
        }
        let below = self.not_ignored.range(entry.path().to_owned()..);
        is_ignored
            || !below
                .take_while(|path| path.starts_with(entry.path()))
                .any(is_code)
    }
}

/// Returns whether `path` is a directory that one of the user's own builds writes to, or a link to one.
fn is_build_directory(path: &Path, is_directory: bool) -> bool {
    let has_usual_name = ["build", "_build", "_skbuild"].contains(&paths::file_name(path).as_str())
        && BUILD_FILES
            .iter()
            .any(|name| path.with_file_name(name).exists());
    let has_state = || BUILD_STATE.iter().any(|name| path.join(name).exists());
    // A build inside the source tree leaves its state beside the sources.
    let has_sources = || {
        ["CMakeLists.txt", "meson.build"]
            .iter()
            .any(|name| path.join(name).exists())
    };
    match is_directory {
        true => has_usual_name || has_state() && !has_sources(),
        false => has_usual_name && path.is_dir(),
    }
}

/// Returns whether a file may be the output of a compiler or of Cython, even if git does not ignore it.
fn may_be_compiled(path: &Path) -> bool {
    match checkout::extension(path).as_str() {
        "c" | "cpp" => path.with_extension("pyx").exists(),
        "o" => true,
        _ => checkout::is_extension_module(path),
    }
}

/// Subtracts the size of a file or directory from `limit`. Returns `None` if it is larger.
fn subtract_size(limit: Size, entry: &Entry) -> Option<Size> {
    let below = walk::is_directory(entry).then(|| checkout::all_files(entry.path()).entries());
    let mut entries = std::iter::once(entry.clone()).chain(below.into_iter().flatten());
    entries.try_fold(limit, |remaining, entry| {
        let byte_count = entry.metadata().map_or(0, |metadata| metadata.len());
        Some(Size {
            file_count: remaining.file_count.checked_sub(1)?,
            byte_count: remaining.byte_count.checked_sub(byte_count)?,
        })
    })
}
