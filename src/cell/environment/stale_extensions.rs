//! Finds the extension modules that the user's own builds left in the checkout.

use std::io;
use std::path::{Path, PathBuf};

use crate::base::digest::Digest;
use crate::base::files;
use crate::cell::build::{BuildTree, Outputs};
use crate::cell::checkout;
use crate::python::venv::Distribution;

/// Returns the untracked extension modules in the checkout that the build did not replace.
pub fn list(tree: &BuildTree<'_>, outputs: &Outputs) -> Vec<PathBuf> {
    let mut untracked = tree.list_ignored_files();
    untracked.retain(|path| checkout::is_extension_module(path) && !outputs.contains(path));
    untracked
}

/// Uninstalls each of the `stale` extensions that the backend packed beside another build of the same
/// module. Python would choose between the two by their suffixes.
pub fn remove_shadowing(stale: &[PathBuf], distribution: &Distribution) -> io::Result<()> {
    let mut extensions = distribution.files();
    extensions.retain(|name| checkout::is_extension_module(Path::new(name)));
    let is_stale = |name: &String| {
        let installed = distribution.dist_info.with_file_name(name);
        let mut namesakes = stale
            .iter()
            .filter(|path| path.file_name() == installed.file_name());
        namesakes.any(|path| Digest::of_file(path).ok() == Digest::of_file(&installed).ok())
    };
    let (packed, built): (Vec<_>, Vec<_>) = extensions.into_iter().partition(is_stale);
    for name in packed {
        let source = checkout::to_module_source(Path::new(&name));
        if built
            .iter()
            .any(|other| checkout::to_module_source(Path::new(other)) == source)
        {
            files::remove(&distribution.dist_info.with_file_name(&name))?;
            distribution.update_record(&name, None)?;
        }
    }
    Ok(())
}
