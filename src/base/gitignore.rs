//! Applies the ignore rules that a directory inherits from the repository around it.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

/// The rules from the parents of a tree, up to the root of its repository.
pub struct ParentRules {
    tree: PathBuf,
    /// The place in the repository that the tree stands for.
    origin: PathBuf,
    /// The rules of each file, starting with the one that takes precedence.
    files: Vec<Gitignore>,
}

impl ParentRules {
    /// Returns `None` if `origin` is not below the root of a repository. It also does so if the
    /// repository ignores `origin` itself, because the directory is then no part of it.
    pub fn read(tree: &Path, origin: &Path) -> Option<Self> {
        let repository = super::files::repository_root(origin).filter(|root| *root != origin)?;
        let parents = origin.ancestors().skip(1);
        let parents: Vec<&Path> = parents
            .take_while(|parent| parent.starts_with(repository))
            .collect();
        let files = parents
            .iter()
            .map(|directory| read(directory, ".gitignore"));
        let rules = Self {
            tree: tree.to_owned(),
            origin: origin.to_owned(),
            files: files
                .chain([read(repository, ".git/info/exclude")])
                .collect(),
        };
        let is_ignored = origin
            .ancestors()
            .take(parents.len())
            .any(|directory| rules.matches(directory, true));
        (!is_ignored).then_some(rules)
    }

    /// Returns whether the rules ignore a path in the tree that the tree's own files do not ignore.
    pub fn ignores(&self, path: &Path, is_directory: bool) -> bool {
        let Ok(relative) = path.strip_prefix(&self.tree) else {
            return false;
        };
        let is_included_again = || {
            let directories = path.ancestors().skip(1).take(relative.components().count());
            directories
                .flat_map(|directory| [".gitignore", ".ignore"].map(|name| read(directory, name)))
                .any(|file| file.matched(path, is_directory).is_whitelist())
        };
        self.matches(&self.origin.join(relative), is_directory) && !is_included_again()
    }

    fn matches(&self, path: &Path, is_directory: bool) -> bool {
        self.files
            .iter()
            .filter(|file| path != file.path() && path.starts_with(file.path()))
            .map(|file| file.matched(path, is_directory))
            .find(|found| !found.is_none())
            .is_some_and(|found| found.is_ignore())
    }
}

/// Reads a file of rules for `directory`. Like git, it passes over a missing file or an invalid line.
fn read(directory: &Path, name: &str) -> Gitignore {
    let mut builder = GitignoreBuilder::new(directory);
    builder.add(directory.join(name));
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
