//! Makes the files that an editable build wrote into its copy of the sources importable, through the
//! import hook in `overlay.py`.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::stale_extensions;
use crate::base::walk::Walk;
use crate::base::{files, paths};
use crate::cell::build::{BuildTree, Outputs};
use crate::cell::checkout;
use crate::python::Name;
use crate::python::venv::Distribution;

const HOOK_MODULE: &str = include_str!("overlay.py");
/// The extensions of the intermediate files of compilers, which no program needs once it is built.
const INTERMEDIATE_EXTENSIONS: [&str; 7] = ["c", "cc", "cpp", "cxx", "o", "d", "pyc"];

/// The outputs of a build that the installed project may use, by their paths in the checkout.
pub struct Overlay<'a> {
    tree: &'a BuildTree<'a>,
    pub files: Vec<PathBuf>,
    /// The new directories that are not packages, such as `build`.
    pub directories: Vec<PathBuf>,
    /// The user's own compiled versions of Python modules, which may be older than their sources.
    compiled_modules: Vec<PathBuf>,
}

impl<'a> Overlay<'a> {
    pub fn new(tree: &'a BuildTree<'a>, outputs: &Outputs) -> Self {
        let mut overlay = Self {
            tree,
            files: Vec::new(),
            directories: Vec::new(),
            compiled_modules: stale_extensions::list(tree, outputs),
        };
        overlay
            .compiled_modules
            .retain(|path| checkout::to_module_source(path).exists());
        for path in outputs.paths() {
            let copy = tree.to_copy(path);
            if checkout::belongs_to_tool(&copy) {
                continue;
            }
            if !copy.is_dir() {
                overlay.files.push(path.to_owned());
            } else if overlay.is_in_package(path) || may_have_modules(&copy) {
                let files = checkout::all_files(&copy).files();
                overlay.files.extend(
                    files.map(|file| paths::normalize(&path.join(paths::relative(&file, &copy)))),
                );
            } else if Walk::new(&copy).files().next().is_some() {
                overlay.directories.push(path.to_owned());
            }
        }
        overlay.files.retain(|path| {
            !INTERMEDIATE_EXTENSIONS.contains(&checkout::extension(path).as_str())
                && !path.ends_with("Cargo.lock")
        });
        overlay
    }

    fn is_in_package(&self, path: &Path) -> bool {
        let parents = path.ancestors().skip(1);
        parents
            .take_while(|parent| parent.starts_with(self.tree.root()))
            .any(|parent| self.tree.to_copy(parent).join("__init__.py").exists())
    }

    /// Installs an import hook as a part of `distribution`, for each of `roots` below which the build
    /// wrote something to import. The hooks keep their links in `directory`.
    ///
    /// A root is a directory of the checkout, with the directory from which the cell imports its files.
    /// An output belongs to the first root that contains it.
    pub fn install(
        &self,
        name: &Name,
        distribution: &Distribution,
        roots: &[(PathBuf, PathBuf)],
        directory: &Path,
    ) -> io::Result<()> {
        files::remove(directory)?;
        for (index, root) in roots.iter().enumerate() {
            let is_below_root = |path: &&PathBuf| {
                roots
                    .iter()
                    .position(|(source, _)| path.starts_with(source))
                    == Some(index)
            };
            let outputs = self
                .files
                .iter()
                .chain(&self.directories)
                .filter(is_below_root);
            let outputs =
                Vec::from_iter(outputs.filter_map(|path| path.strip_prefix(&root.0).ok()));
            if !outputs.is_empty()
                || self
                    .compiled_modules
                    .iter()
                    .any(|path| is_below_root(&path))
            {
                let identifier = name.as_str().replace('-', "_");
                let settings =
                    self.link_outputs(&outputs, root, &directory.join(index.to_string()))?;
                let names = self.list_top_level_names(&identifier, distribution, &outputs);
                // JSON without booleans and nulls is also a Python literal.
                let code = format!("{HOOK_MODULE}\n\ninstall({settings}, {})\n", json!(names));
                let module = format!("_envgrid_overlay_{identifier}_{index}");
                distribution.write_file(&format!("{module}.py"), code.as_bytes())?;
                distribution.write_file(
                    &format!("{module}.pth"),
                    format!("import {module}\n").as_bytes(),
                )?;
            }
        }
        Ok(())
    }

    /// Links the `outputs` below one root into `directory`, and returns the settings of the hook.
    fn link_outputs(
        &self,
        outputs: &[&Path],
        (source, live_source): &(PathBuf, PathBuf),
        directory: &Path,
    ) -> io::Result<Value> {
        fs_err::create_dir_all(directory)?;
        for path in outputs {
            link_output(
                &self.tree.to_copy(&source.join(path)),
                &directory.join("built").join(path),
            )?;
        }
        let directory = files::real_path(directory);
        Ok(json!({
            "source": paths::text(live_source),
            "copy": paths::text(&self.tree.to_copy(source)),
            "built": paths::text(&directory.join("built")),
            "view": paths::text(&directory.join("view")),
            "has_data": u8::from(self.files.iter().any(|path| !is_module(path) && self.is_in_package(path))),
            "outputs": Vec::from_iter(outputs.iter().map(|path| paths::text(path))),
        }))
    }

    /// Returns every name under which the project may be imported. The hook ignores other imports.
    fn list_top_level_names(
        &self,
        identifier: &str,
        distribution: &Distribution,
        outputs: &[&Path],
    ) -> BTreeSet<String> {
        let declared = std::fs::read_to_string(distribution.dist_info.join("top_level.txt"));
        let declared = declared.unwrap_or_default();
        let compiled = self
            .compiled_modules
            .iter()
            .filter_map(|path| path.strip_prefix(self.tree.root()).ok());
        let parts = outputs.iter().copied().chain(compiled).flat_map(Path::iter);
        let stems = parts.filter_map(|part| part.to_str()?.split('.').next());
        let names = stems.chain(declared.lines()).chain([identifier]);
        names.map(str::to_owned).collect()
    }
}

/// Returns whether a new directory outside any package may itself be a package, or hold one.
fn may_have_modules(directory: &Path) -> bool {
    let is_build_directory = checkout::is_output_directory(directory)
        || ["CMakeCache.txt", "build.ninja"]
            .iter()
            .any(|name| directory.join(name).exists());
    let is_importable = |file: &PathBuf| is_module(file) || checkout::is_extension_module(file);
    !is_build_directory
        && !paths::file_name(directory).contains('.')
        && checkout::all_files(directory)
            .files()
            .any(|file| is_importable(&file))
}

/// Returns whether a file is certainly a Python module, a stub or an extension module.
fn is_module(path: &Path) -> bool {
    let name = paths::file_name(path);
    let has_abi_tag = [".cpython-", ".abi3", ".pypy", ".graalpy"]
        .iter()
        .any(|tag| name.contains(tag));
    has_abi_tag || ["py", "pyi", "pyd"].contains(&checkout::extension(path).as_str())
}

/// Makes the file or directory `output` available at `link`.
pub fn link_output(output: &Path, link: &Path) -> io::Result<()> {
    fs_err::create_dir_all(link.with_file_name(""))?;
    match output.is_dir() {
        true => files::link_directory(output, link),
        false => files::link(output, link).or_else(|_| fs_err::copy(output, link).map(drop)),
    }
}
