//! Lists the files in the user's checkout, and manages the copies of it.

pub mod copy;
pub mod git;
pub mod mirror;
pub mod revision;
pub mod stamp;

use std::path::{Path, PathBuf};

use crate::base::diagnostic::Result;
use crate::base::glob::PathGlob;
use crate::base::paths;
use crate::base::walk::{Entry, Walk, is_directory};
use crate::manifest::toml_tree::Located;
use crate::plan::{Plan, STATE_DIRECTORY};

/// The extensions of files that a compiler or its build system reads, separated by spaces.
const NATIVE_EXTENSIONS: &str =
    "c cc cpp cxx h hh hpp hxx inl ipp tpp cu cuh m mm f f90 rs pyx pxd pxi i proto cmake";
const NATIVE_NAMES: &str =
    "CMakeLists.txt meson.build meson.options meson_options.txt Cargo.toml Cargo.lock";

/// The end of the name of a coverage file that belongs to one of several cells that run at once.
pub const COVERAGE_SUFFIX: &str = ".envgrid-cell";

/// The end of the name of an environment in the directory that `project.env-dir` names.
pub const ENVIRONMENT_SUFFIX: &str = ".envgrid";

/// Returns a path's extension in lower case, or an empty string if it has none.
pub fn extension(path: &Path) -> String {
    path.extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
}

/// Returns whether `word` is one of the space-separated `words`.
pub fn is_one_of(word: &str, words: &str) -> bool {
    words.split(' ').any(|other| other == word)
}

/// Returns whether a compiler or its build system reads the file.
pub fn is_native(path: &Path) -> bool {
    is_one_of(&extension(path), NATIVE_EXTENSIONS)
        || is_one_of(&paths::file_name(path), NATIVE_NAMES)
}

/// Returns whether Python may import the file as an extension module.
pub fn is_extension_module(path: &Path) -> bool {
    ["so", "pyd"].contains(&extension(path).as_str())
}

/// Returns `a/b.py` for an extension module such as `a/b.abi3.so`.
pub fn to_module_source(path: &Path) -> PathBuf {
    let name = paths::file_name(path);
    path.with_file_name(format!("{}.py", name.split('.').next().unwrap_or_default()))
}

/// Returns whether the path belongs to a tool and not to the project, as a cache or a virtual
/// environment does.
pub fn belongs_to_tool(path: &Path) -> bool {
    let markers = ["pyvenv.cfg", "CACHEDIR.TAG"];
    has_name_of_tool(path) || markers.iter().any(|name| path.join(name).exists())
}

/// Does the same as [`belongs_to_tool`], by the name alone.
pub fn has_name_of_tool(path: &Path) -> bool {
    let name = paths::file_name(path);
    is_one_of(
        &name,
        ".git .hg .tox .nox .hypothesis .pdm-build __pycache__ node_modules",
    ) || name == STATE_DIRECTORY
        || name.starts_with('.') && name.ends_with("_cache")
        || name.ends_with(".egg-info")
        || name.ends_with(ENVIRONMENT_SUFFIX) && path.is_dir()
        || name.contains(COVERAGE_SUFFIX)
}

/// Does the same as [`belongs_to_tool`], without asking the disk about every file.
fn entry_belongs_to_tool(entry: &Entry) -> bool {
    if is_directory(entry) {
        belongs_to_tool(entry.path())
    } else {
        has_name_of_tool(entry.path())
    }
}

/// Returns whether the path has the name of a directory that build tools write their output to.
pub fn is_output_directory(path: &Path) -> bool {
    is_one_of(&paths::file_name(path), "build dist target _skbuild")
}

/// Walks all of the project's own files below `directory`, whether or not git ignores them.
pub fn all_files(directory: &Path) -> Walk {
    Walk::new(directory).without(entry_belongs_to_tool)
}

/// Walks the project's own files below `directory`, except for the usual output directories.
pub fn without_output(directory: &Path) -> Walk {
    Walk::new(directory).without(|entry| {
        entry_belongs_to_tool(entry)
            || is_directory(entry) && entry.depth() == 1 && is_output_directory(entry.path())
    })
}

/// Walks the files below `directory` that git does not ignore, except for the usual output directories.
pub fn sources(directory: &Path) -> Walk {
    without_output(directory).without_ignored(&origin(directory))
}

/// Returns whether `path` exists, and git does not ignore it.
pub fn is_not_ignored(path: &Path) -> bool {
    path.parent().is_some_and(|directory| {
        let walk = Walk::new(directory)
            .without_ignored(&origin(directory))
            .max_depth(1);
        walk.entries().any(|entry| entry.path() == path)
    })
}

/// Maps a directory in a cell's copy of the sources to the checkout, and returns any other unchanged.
fn origin(directory: &Path) -> PathBuf {
    let in_checkout = |copy: &Path| {
        let state = copy
            .ancestors()
            .skip(2)
            .find(|parent| parent.ends_with(STATE_DIRECTORY))?;
        let inner = directory.strip_prefix(copy).ok()?;
        Some(paths::normalize(&state.parent()?.join(inner)))
    };
    let is_copy =
        |copy: &&Path| copy.ends_with("src") && copy.with_file_name(copy::INDEX_FILE).exists();
    let copy = directory.ancestors().find(is_copy);
    copy.and_then(in_checkout)
        .unwrap_or_else(|| directory.to_owned())
}

/// A list of globs from the manifest. A glob without a slash matches at any depth, and a glob that
/// matches a directory also matches everything in it.
pub struct Globs(Vec<PathGlob>);

impl Globs {
    pub fn new(globs: &[Located<String>], plan: &Plan) -> Result<Self> {
        let mut patterns = Vec::new();
        for glob in globs {
            let at_root = if **glob == "." { "**" } else { glob.as_str() };
            let anywhere = (!glob.contains('/')).then(|| format!("**/{}", **glob));
            for text in std::iter::once(at_root).chain(anywhere.as_deref()) {
                patterns.push(
                    PathGlob::new(text).map_err(|error| plan.span(&glob.range).error(error))?,
                );
            }
        }
        Ok(Self(patterns))
    }

    pub fn matches(&self, relative: &Path) -> bool {
        relative
            .ancestors()
            .any(|path| self.0.iter().any(|pattern| pattern.matches(path)))
    }

    /// Returns the matching files below `root`, whether or not git ignores them.
    pub fn files(&self, root: &Path) -> Vec<PathBuf> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let files = all_files(root).files();
        files
            .filter(|file| {
                file.strip_prefix(root)
                    .is_ok_and(|relative| self.matches(relative))
            })
            .collect()
    }
}
