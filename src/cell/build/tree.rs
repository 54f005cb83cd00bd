//! The copy of the sources in which a cell builds one project.
//!
//! The copy has the layout of the repository, so a project in a subdirectory finds `../README.md` and
//! its git tags. Its path stays the same from build to build. Before a build it equals the selected
//! files of the checkout, so every difference afterwards is an output of the build.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::layout::Layout;
use super::selection::{Selector, SourceFiles};
use super::trace::Trace;
use crate::base::digest::Digest;
use crate::base::walk::{self, Walk};
use crate::base::{files, paths};
use crate::cell::checkout::git;
use crate::cell::checkout::mirror::{CopiedEntry, EntryKind, Mirror};
use crate::cell::checkout::stamp::ChangeStamp;
use crate::cell::inputs::CellInputs;
use crate::tools::uv::Failure;

const INDEX_FILE: &str = "copied-v2.json";
/// Lists the deferred entries that the last successful build needed.
const REQUIRED_FILE: &str = "required-v1.json";

pub struct BuildTree<'a> {
    pub(super) cell: &'a CellInputs<'a>,
    /// The directory that holds the copy and its index.
    directory: PathBuf,
    mirror: Mirror,
    layout: Layout,
    /// The deferred entries that are copied after all.
    pub(super) required: BTreeSet<PathBuf>,
    pub(super) sources: SourceFiles,
    /// Whether the previous build ran at another path.
    pub has_moved: bool,
    /// The time just before the files were copied.
    pub(super) started: SystemTime,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum OutputKind {
    /// A new file or directory, or a new version of a file that git ignores.
    Generated,
    RewrittenSource,
}

/// What a build wrote, by the paths that it would have in the checkout. A new directory stands for
/// everything in it.
#[derive(Debug, Default)]
pub struct Outputs(BTreeMap<PathBuf, OutputKind>);

impl Outputs {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(PathBuf::as_path)
    }

    pub fn contains(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.0.contains_key(path))
    }

    /// Returns whether the build's version of `path` owes nothing to a file of that name in the checkout.
    pub fn is_generated(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|path| self.0.get(path) == Some(&OutputKind::Generated))
    }

    pub(super) fn list_rewritten_sources(&self) -> impl Iterator<Item = &Path> {
        self.paths().filter(|path| !self.is_generated(path))
    }
}

impl<'a> BuildTree<'a> {
    /// Opens the copy in `directory` for the project in `project`, and copies nothing yet.
    pub fn open(
        cell: &'a CellInputs<'a>,
        project: &Path,
        directory: &Path,
    ) -> Result<Self, Failure> {
        fs_err::create_dir_all(directory)?;
        let (layout, directory) = (
            Layout::new(cell.plan, project)?,
            files::real_path(directory),
        );
        let top_copy = directory.join("tree").join(paths::file_name(&layout.top));
        let (layout_file, identity) = (
            directory.join("layout-v1.json"),
            [&layout.top, &top_copy].map(|path| paths::text(path)),
        );
        let previous = files::read_json::<[String; 2]>(&layout_file);
        if previous.as_ref() != Some(&identity) {
            files::list(&directory)
                .iter()
                .try_for_each(|path| files::remove(path))?;
            // hatchling would otherwise find the `.gitignore` of `.envgrid`, if the copy is in there.
            files::write(&directory.join(".gitignore"), "")?;
            files::write_json(&layout_file, &identity)?;
        }
        Ok(Self {
            cell,
            mirror: Mirror::open(layout.top.clone(), top_copy, directory.join(INDEX_FILE)),
            required: files::read_json(&directory.join(REQUIRED_FILE)).unwrap_or_default(),
            directory,
            layout,
            sources: SourceFiles::default(),
            has_moved: previous.is_some_and(|previous| previous != identity),
            started: SystemTime::now(),
        })
    }

    /// Returns the lowest directory that contains all copied files. Like every path here, it has no
    /// symbolic links.
    pub fn root(&self) -> &Path {
        &self.layout.root
    }

    /// Returns the project's directory in the checkout.
    pub fn project(&self) -> &Path {
        &self.layout.project
    }

    /// Returns the highest directory that has a counterpart in the copy.
    pub fn top(&self) -> &Path {
        &self.layout.top
    }

    /// Maps a path of the checkout to the same path in the copy.
    pub fn to_copy(&self, path: &Path) -> PathBuf {
        self.mirror.to_copy(path)
    }

    /// Returns the project's directory in the copy.
    pub fn project_copy(&self) -> PathBuf {
        self.to_copy(self.project())
    }

    /// Gives a trace of a build in the copy the paths of the checkout.
    pub fn translate(&self, trace: &mut Trace) {
        trace.move_from_copy(&self.mirror.target, self.top());
    }

    pub(super) fn save_required_entries(&self) -> io::Result<()> {
        files::write_json(&self.directory.join(REQUIRED_FILE), &self.required)
    }

    /// Makes the copy equal to the selected files of the checkout.
    pub(super) fn reset(&mut self) -> io::Result<()> {
        for path in self.list_new_entries() {
            files::remove(&self.to_copy(&path))?;
        }
        self.update()
    }

    /// Copies what has changed in the checkout, and keeps the new files in the copy.
    pub fn update(&mut self) -> io::Result<()> {
        let vars = &self.cell.context.host.vars;
        self.started = SystemTime::now();
        self.sources = Selector::select(&self.layout, &self.required, vars);
        self.mirror.update(&self.sources.selection)?;
        for worktree in &self.sources.repositories {
            let copy = self.to_copy(worktree);
            git::copy_repository(worktree, &copy, vars)?;
            // `git diff-index` takes a file with another inode for a changed one until this has run.
            if self.layout.is_in_scope(worktree) && copy.join(".git/index").exists() {
                git::run_git(&copy, &["update-index", "-q", "--refresh"], vars);
            }
        }
        Ok(())
    }

    /// Returns the topmost entries of the copy that were not copied, by their paths in the checkout.
    fn list_new_entries(&self) -> Vec<PathBuf> {
        let (mut new_entries, mut pending) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(directory) = pending.pop() {
            for entry in Walk::new(&self.mirror.target.join(&directory))
                .max_depth(1)
                .entries()
            {
                let name = directory.join(entry.file_name());
                let was_directory = self
                    .mirror
                    .get(&name)
                    .map(|copied| copied.kind == EntryKind::Directory);
                if was_directory != Some(walk::is_directory(&entry)) {
                    new_entries.push(self.top().join(name));
                } else if walk::is_directory(&entry) {
                    pending.push(name);
                }
            }
        }
        new_entries
    }

    pub(super) fn find_outputs(&self) -> Outputs {
        let mut outputs = BTreeMap::new();
        for path in self.list_new_entries() {
            if !path.ends_with(".git") {
                outputs.insert(path, OutputKind::Generated);
            }
        }
        for name in self.sources.selection.keys() {
            let (original, copy) = (self.top().join(name), self.mirror.target.join(name));
            let Some((entry, before)) = self
                .mirror
                .get(name)
                .and_then(|entry| Some((entry, entry.copy?)))
            else {
                continue;
            };
            let Some(after) = ChangeStamp::of_link(&copy).filter(|after| *after != before) else {
                continue;
            };
            let is_ignored = entry.kind == EntryKind::IgnoredFile;
            // A new hard link or new permissions change the stamp too.
            let is_written = is_ignored && after.size_and_time != before.size_and_time
                || Digest::of_file(&copy).ok() != Digest::of_file(&original).ok();
            match (is_written, is_ignored) {
                (true, true) => outputs.insert(original, OutputKind::Generated),
                (true, false) => outputs.insert(original, OutputKind::RewrittenSource),
                (false, _) => None,
            };
        }
        Outputs(outputs)
    }

    /// Returns the copied files that may come from the user's own builds.
    pub fn list_ignored_files(&self) -> Vec<PathBuf> {
        let entries = self.sources.selection.iter();
        let ignored = entries.filter(|(_, kind)| **kind == EntryKind::IgnoredFile);
        ignored.map(|(name, _)| self.top().join(name)).collect()
    }

    fn find_copied_entry(&self, path: &Path) -> Option<&CopiedEntry> {
        let entry = self.mirror.get(path.strip_prefix(self.top()).ok()?)?;
        (entry.kind != EntryKind::Link).then_some(entry)
    }

    /// Returns whether the build had a copy of `path`, a path in the checkout.
    pub(super) fn has_copy(&self, path: &Path) -> bool {
        self.find_copied_entry(path).is_some()
    }

    /// Returns the names of the entries of `directory` that the build had a copy of.
    pub(super) fn list_copied_names(&self, directory: &Path) -> Vec<String> {
        let copies = files::list(&self.to_copy(directory)).into_iter();
        let mut names: Vec<_> = copies.map(|path| paths::file_name(&path)).collect();
        names.retain(|name| self.has_copy(&directory.join(name)));
        names
    }

    /// Returns whether `path` was saved, added or removed in the checkout since the files were copied.
    pub(super) fn has_original_changed(&self, path: &Path) -> bool {
        match self.find_copied_entry(path) {
            Some(entry) if entry.kind == EntryKind::Directory => !path.is_dir(),
            Some(entry) => entry.original != ChangeStamp::of_link(path),
            // A directory's time changes with its entries, so it says nothing about a directory that
            // was not meant to be copied.
            None if path.is_dir() && !self.would_copy(path) => false,
            None => ChangeStamp::of_file(path).is_some_and(|stamp| stamp.changed >= self.started),
        }
    }

    /// Returns whether a new directory at `path` would be copied.
    fn would_copy(&self, path: &Path) -> bool {
        let mut ancestors = path.ancestors();
        path != self.top()
            && self.layout.is_in_scope(path)
            && !ancestors.any(|path| self.sources.deferred.contains_key(path))
    }
}
