//! Names paths in a way that is the same in every checkout and on every machine.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::base::{files, paths};
use crate::cache::store::Bucket;
use crate::cell::checkout::ENVIRONMENT_SUFFIX;

pub const ENVIRONMENT: &str = "<env>";
/// The directory around a cell's environment, with the outputs of its builds.
const BUILDS: &str = "<builds>";
pub const CELL: &str = "<cell>";
pub const CACHE: &str = "<cache>";
/// The label of the directory in which the steps run. Its files need no label.
const CHECKOUT: &str = ".";

/// The directories that differ between checkouts, each with its label.
#[derive(Clone, Default)]
pub struct Roots {
    /// Every spelling of each directory. The innermost directory comes first.
    prefixes: Vec<(&'static str, PathBuf)>,
    directories: BTreeMap<&'static str, PathBuf>,
}

impl Roots {
    pub fn new(checkout: &Path, cell: &Path, cache: &Path) -> Self {
        let roots = Self::default().with(CHECKOUT, checkout);
        roots.with(CELL, cell).with(CACHE, cache)
    }

    pub fn with_environment(&self, environment: &Path) -> Self {
        let roots = self.clone().with(ENVIRONMENT, environment);
        let parent = files::real_path(environment).with_file_name("");
        let is_own = paths::file_name(&parent).ends_with(ENVIRONMENT_SUFFIX)
            || self
                .to_name(&parent)
                .starts_with(&format!("{CACHE}/{}/", Bucket::Cells.name()));
        if is_own {
            roots.with(BUILDS, &paths::normalize(&parent))
        } else {
            roots
        }
    }

    /// Returns whether `path` is one of the directories, or contains one.
    pub fn is_ancestor(&self, path: &Path) -> bool {
        self.prefixes.iter().any(|(_, root)| root.starts_with(path))
    }

    /// Adds `directory`, both with and without its symbolic links.
    fn with(mut self, label: &'static str, directory: &Path) -> Self {
        let real = files::real_path(directory);
        self.prefixes.push((label, paths::normalize(directory)));
        self.prefixes.push((label, real.clone()));
        self.prefixes.dedup();
        (self.prefixes).sort_by_key(|(_, root)| Reverse(root.as_os_str().len()));
        self.directories.insert(label, real);
        self
    }

    pub fn to_name(&self, path: &Path) -> String {
        let path = paths::normalize(path);
        match self
            .prefixes
            .iter()
            .find(|(_, root)| path.starts_with(root))
        {
            Some((CHECKOUT, root)) => paths::relative(&path, root),
            Some((label, root)) => format!("{label}/{}", paths::relative(&path, root)),
            None => paths::text(&path),
        }
    }

    pub fn to_path(&self, name: &str) -> PathBuf {
        let (label, rest) = match name.split_once('/') {
            Some((label, rest)) if [ENVIRONMENT, BUILDS, CELL, CACHE].contains(&label) => {
                (label, rest)
            }
            _ => (CHECKOUT, name),
        };
        let root = self
            .directories
            .get(label)
            .map_or(Path::new(""), |root| root);
        paths::normalize(&root.join(rest))
    }

    /// Replaces each of the directories in `text` with its label.
    pub fn replace_in(&self, text: &str) -> String {
        let replace =
            |text: String, (label, root): &(&str, PathBuf)| text.replace(&paths::text(root), label);
        self.prefixes.iter().fold(text.to_owned(), replace)
    }
}

/// Returns whether `name` is that of a path in the checkout.
pub fn is_in_checkout(name: &str) -> bool {
    !name.starts_with('<') && !Path::new(name).has_root()
}
