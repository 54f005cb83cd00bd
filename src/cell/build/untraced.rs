//! Lists the files that a build may have read without leaving a trace.
//!
//! Only Python programs can be traced. A compiler, CMake or cargo may read any file, so this module
//! leaves out only those that are very unlikely to matter.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::evidence::{Evidence, Product};
use super::listing::{self, Counted};
use crate::base::{files, paths, walk};
use crate::cell::checkout;
use crate::deps::pyproject::BUILD_FILES;

#[derive(Default)]
pub struct PossibleInputs {
    pub files: BTreeSet<PathBuf>,
    pub directories: Vec<(PathBuf, Counted)>,
}

impl PossibleInputs {
    pub fn find(evidence: &Evidence<'_>) -> Self {
        let Evidence {
            cell,
            directory,
            product,
            trace,
            ..
        } = evidence;
        let mut inputs = Self::default();
        // With `rebuild-on`, the manifest says which files an editable build reads.
        let is_declared =
            *product != Product::Wheel && cell.plan.settings.project.rebuild_on.is_some();
        if is_declared || !trace.is_incomplete {
            return inputs;
        }
        inputs.add_project(evidence);
        let arguments = trace.arguments.iter();
        let named = arguments.map(|word| paths::normalize(&directory.join(word)));
        inputs.files.extend(named.filter(|path| {
            (path.starts_with(directory) || evidence.tree.has_copy(path)) && path.is_file()
        }));
        let build_files = inputs.read_build_files(directory);
        inputs.add_named_files(&build_files, *product);
        let repository = files::repository_root(directory).unwrap_or(cell.plan.root());
        if repository != *directory && build_files.iter().any(refers_to_parent) {
            inputs.add_native_sources(repository);
        }
        inputs
    }

    fn add_project(&mut self, evidence: &Evidence<'_>) {
        let Evidence {
            directory, product, ..
        } = evidence;
        let counted = match product {
            Product::Wheel => Counted::NotIgnored,
            _ => Counted::NativeSources,
        };
        for entry in checkout::sources(directory).without_hidden().entries() {
            if walk::is_directory(&entry) {
                self.directories.push((entry.into_path(), counted));
            } else if may_be_read(entry.path(), evidence) {
                self.files.insert(entry.into_path());
            }
        }
        self.directories
            .push((directory.to_path_buf(), Counted::Modules));
        self.files.extend(files::list(&directory.join(".cargo")));
        // These count even if git ignores them, because a script may have generated them.
        let all = checkout::without_output(directory).without_hidden().files();
        self.files
            .extend(all.filter(|file| checkout::is_native(file)));
    }

    /// Returns the path and the text of each file that can tell a build to read another one.
    fn read_build_files(&self, directory: &Path) -> Vec<(PathBuf, String)> {
        let is_build_file = |path: &&PathBuf| {
            checkout::is_one_of(
                &paths::file_name(path),
                "CMakeLists.txt Makefile Cargo.toml meson.build",
            ) || checkout::is_one_of(&checkout::extension(path), "cmake rs")
        };
        let native = self.files.iter().filter(is_build_file).cloned();
        native
            .chain(BUILD_FILES.map(|name| directory.join(name)))
            .filter_map(|path| Some((path.clone(), std::fs::read_to_string(path).ok()?)))
            .collect()
    }

    /// Adds each file whose path is a word in a build file, wherever that file is.
    fn add_named_files(&mut self, build_files: &[(PathBuf, String)], product: Product) {
        for (path, text) in build_files {
            // Meson is traced, and Python's own files name modules that an editable install imports.
            let names_inputs_only = checkout::is_native(path) && !path.ends_with("meson.build");
            let words: BTreeSet<&str> = match checkout::extension(path).as_str() {
                "rs" => text
                    .split("include_")
                    .skip(1)
                    .filter_map(|call| call.split('"').nth(1))
                    .collect(),
                _ => text
                    .split(|c: char| c.is_whitespace() || "\"'(),=[]".contains(c))
                    .collect(),
            };
            // CMake writes `${CMAKE_CURRENT_SOURCE_DIR}/name`.
            let named = words
                .into_iter()
                .map(|word| word.rsplit_once("}/").map_or(word, |(_, rest)| rest));
            let named = named.filter(|name| Path::new(name).is_relative());
            let named = named.map(|name| paths::normalize(&path.with_file_name("").join(name)));
            self.files.extend(named.filter(|file| {
                (product == Product::Wheel || names_inputs_only || !listing::is_python(file))
                    && file.is_file()
            }));
        }
    }

    fn add_native_sources(&mut self, repository: &Path) {
        let sources = checkout::sources(repository).without_hidden().files();
        for file in sources.filter(|file| checkout::is_native(file)) {
            self.directories.extend(
                file.parent()
                    .map(|directory| (directory.to_owned(), Counted::NativeSources)),
            );
            self.files.insert(file);
        }
    }
}

/// Returns whether a file of the project may have mattered to a program that is not traced.
fn may_be_read(path: &Path, evidence: &Evidence<'_>) -> bool {
    let name = paths::relative(path, evidence.directory);
    let file_name = paths::file_name(path);
    if file_name == "envgrid.toml" || file_name.starts_with("pylock.") {
        return false;
    }
    let top = name.split_once('/').map_or("", |(top, _)| top);
    let is_for_people_or_tests = checkout::is_one_of(top, "doc docs test tests")
        || checkout::is_one_of(&checkout::extension(path), "md rst");
    // Python programs are traced, and an editable install imports the other Python files directly.
    evidence.product == Product::Wheel
        || name == file_name && listing::is_license_or_readme(path)
        || !listing::is_python(path) && !is_for_people_or_tests
}

/// Returns whether a build file may use sources outside the project's directory, as the Python bindings
/// of a larger C++ or Rust project do.
fn refers_to_parent((path, text): &(PathBuf, String)) -> bool {
    checkout::extension(path) != "rs"
        && ["..", "workspace", ".parent"]
            .iter()
            .any(|sign| text.contains(sign))
}
