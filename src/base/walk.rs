//! Lists the files in a tree of directories.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use ignore::DirEntry as Entry;
use ignore::WalkBuilder;

use super::gitignore::ParentRules;

type Filter = Arc<dyn Fn(&Entry) -> bool + Send + Sync>;

/// A walk over everything below a directory. It goes depth first in the order of the names, and lists
/// symbolic links without following them. It skips nothing unless one of its methods says so.
pub struct Walk {
    root: PathBuf,
    builder: WalkBuilder,
    exclusions: Vec<Filter>,
}

impl Walk {
    pub fn new(root: &Path) -> Self {
        let mut builder = WalkBuilder::new(root);
        builder.standard_filters(false).sort_by_file_name(Ord::cmp);
        Self {
            root: root.to_owned(),
            builder,
            exclusions: Vec::new(),
        }
    }

    /// Skips the entries that match the `.gitignore` and `.ignore` files in the tree, or the
    /// `.gitignore` files of the directories between `origin` and the root of its repository. `origin`
    /// is the tree's root, or the directory that the tree is a copy of.
    pub fn without_ignored(mut self, origin: &Path) -> Self {
        self.builder
            .ignore(true)
            .git_ignore(true)
            .git_exclude(true)
            .require_git(false);
        match ParentRules::read(&self.root, origin) {
            Some(rules) => {
                self.without(move |entry| rules.ignores(entry.path(), is_directory(entry)))
            }
            None => self,
        }
    }

    /// Skips the files and directories whose names start with a dot.
    pub fn without_hidden(mut self) -> Self {
        self.builder.hidden(true);
        self
    }

    /// Skips each entry for which `is_excluded` is true, and everything below it.
    pub fn without(mut self, is_excluded: impl Fn(&Entry) -> bool + Send + Sync + 'static) -> Self {
        self.exclusions.push(Arc::new(is_excluded));
        // The builder has room for only one filter.
        let all = self.exclusions.clone();
        self.builder.filter_entry(move |entry| {
            entry.depth() == 0 || !all.iter().any(|is_excluded| is_excluded(entry))
        });
        self
    }

    /// Skips the entries that are more than `levels` below the root.
    pub fn max_depth(mut self, levels: usize) -> Self {
        self.builder.max_depth(Some(levels));
        self
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns every entry but the root, and an error for each directory that cannot be read.
    pub fn try_entries(&self) -> impl Iterator<Item = io::Result<Entry>> + use<> {
        let entries = self
            .builder
            .build()
            .map(|entry| entry.map_err(io::Error::other));
        entries.filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.depth() == 0))
    }

    /// Returns every entry but the root. A directory that cannot be read counts as empty.
    pub fn entries(&self) -> impl Iterator<Item = Entry> + use<> {
        self.try_entries().flatten()
    }

    /// Returns the path of every entry that is not a directory.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> + use<> {
        self.entries()
            .filter(|entry| !is_directory(entry))
            .map(Entry::into_path)
    }
}

/// Returns whether an entry is a directory. A link to a directory is not one.
pub fn is_directory(entry: &Entry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_dir())
}
