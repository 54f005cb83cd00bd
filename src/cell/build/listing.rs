//! Decides whether a file that was added to a directory, or removed from it, can change a build.
//!
//! Nearly every backend lists the project's directory, and tests write their reports into it. If every
//! new file counted, the project would be built again after each run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::paths;
use crate::cell::checkout;

const LICENSE_PREFIXES: [&str; 6] = [
    "licen",
    "copying",
    "copyright",
    "notice",
    "authors",
    "readme",
];

/// Which added or removed entries of a directory count as a change. Each variant includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Counted {
    /// Sources of native code, build files and licenses.
    NativeSources,
    /// Also Python modules, except for tests.
    Modules,
    /// Also everything else that git does not ignore.
    NotIgnored,
    /// Everything. This is for the directories whose files went into the wheel, or may do so.
    All,
}

/// The entries that a directory had when the project was built.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub counted: Counted,
    pub names: BTreeSet<String>,
}

impl Listing {
    pub fn read(directory: &Path, counted: Counted) -> Self {
        let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
        let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
        Self {
            counted,
            names: names.collect(),
        }
    }

    /// Returns the entries that count, and that have been added to `directory` or removed from it.
    /// An entry also counts if `is_named` is true for its name.
    pub fn changes(&self, directory: &Path, is_named: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let now = Self::read(directory, self.counted);
        let changed = self.names.symmetric_difference(&now.names);
        changed
            .map(|name| (name, directory.join(name)))
            .filter(|(name, path)| {
                // A package may ship its JavaScript dependencies.
                let is_shipped = self.counted == Counted::All && *name == "node_modules";
                is_shipped
                    || !checkout::belongs_to_tool(path) && (is_named(name) || self.counts(path))
            })
            .map(|(_, path)| path)
            .collect()
    }

    fn counts(&self, path: &Path) -> bool {
        let is_visible =
            || !paths::file_name(path).starts_with('.') && checkout::is_not_ignored(path);
        let holds_a_source = || {
            let mut files = checkout::all_files(path).without_hidden().files();
            !checkout::is_output_directory(path) && files.any(|file| self.is_source(&file))
        };
        match self.counted {
            Counted::All => true,
            _ if self.is_source(path) => true,
            Counted::NotIgnored => is_visible(),
            Counted::Modules | Counted::NativeSources => {
                path.is_dir() && is_visible() && holds_a_source()
            }
        }
    }

    fn is_source(&self, path: &Path) -> bool {
        let name = paths::file_name(path).to_lowercase();
        let is_test =
            name.starts_with("test_") || name.ends_with("_test.py") || name == "conftest.py";
        checkout::is_native(path)
            || checkout::is_extension_module(path) && checkout::to_module_source(path).exists()
            || is_license_or_readme(path)
            || [".gitignore", ".cargo", "py.typed"].contains(&name.as_str())
            || self.counted >= Counted::Modules && is_python(path) && !is_test
    }
}

pub fn is_python(path: &Path) -> bool {
    ["py", "pyi", "pth"].contains(&checkout::extension(path).as_str())
}

/// Returns whether backends put the file into a wheel's metadata because of its name alone.
pub fn is_license_or_readme(path: &Path) -> bool {
    let name = paths::file_name(path).to_lowercase();
    LICENSE_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
}
