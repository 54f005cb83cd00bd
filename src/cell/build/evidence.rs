//! Everything that is known about a build when it has finished.

use std::path::{Path, PathBuf};

use super::trace::Trace;
use super::tree::{BuildTree, Outputs};
use crate::base::{files, paths};
use crate::cell::inputs::CellInputs;

/// What a build produced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Product {
    Metadata,
    /// An editable install, which imports the project's Python files from the checkout.
    Editable,
    Wheel,
}

pub struct Evidence<'a> {
    pub cell: &'a CellInputs<'a>,
    /// The project's directory in the checkout.
    pub directory: &'a Path,
    pub product: Product,
    /// The trace of the build, with the paths of the checkout.
    pub trace: Trace,
    /// The copy in which the build ran, and what the build wrote there.
    pub tree: &'a BuildTree<'a>,
    pub outputs: &'a Outputs,
    /// The files that the build's wheel installed.
    pub installed: Vec<PathBuf>,
}

impl Evidence<'_> {
    /// Spells a path without symbolic links like `self.directory`.
    pub(super) fn respell(&self, path: &Path) -> PathBuf {
        respell(path, self.directory, &files::real_path(self.directory))
    }

    /// Drops the traced paths that are not the user's, and spells the others like `self.directory`.
    /// The backend sees the directory with its symbolic links resolved.
    pub(super) fn resolve_trace(&mut self) {
        let CellInputs {
            context,
            plan,
            python,
            ..
        } = self.cell;
        let real = files::real_path(self.directory);
        let respell = |path: &PathBuf| respell(path, self.directory, &real);
        let repository = files::repository_root(self.directory).unwrap_or(plan.root());
        let is_near =
            |path: &PathBuf| path.starts_with(self.directory) || path.starts_with(repository);
        let not_the_users = [context.store.root(), &python.prefix].map(files::real_path);
        let system = ["/proc", "/sys", "/dev", "/etc", "/run"].map(Path::new);

        let trace = &mut self.trace;
        // Headers in the repository are compared by content. The others are part of the toolchain.
        let near_headers = trace.headers.extract_if(.., |path| is_near(&respell(path)));
        trace
            .read
            .extend(near_headers.filter(|path| !self.outputs.is_generated(path)));
        for (paths, keeps_distant) in [
            // A file such as `../../VERSION` counts wherever it is. But backends look for programs
            // and settings in many places, so a mere question counts only inside the repository.
            (&mut trace.read, true),
            (&mut trace.linked, false),
            (&mut trace.listed, false),
            (&mut trace.passed_over, false),
            (&mut trace.probed, false),
        ] {
            let is_users = |path: &&PathBuf| {
                let is_below =
                    |directory: &Path| path.starts_with(directory) && !real.starts_with(directory);
                !not_the_users
                    .iter()
                    .map(PathBuf::as_path)
                    .chain(system)
                    .any(is_below)
            };
            let keep = |original: &PathBuf| {
                let path = respell(original);
                if is_near(&path) {
                    Some(path)
                } else {
                    (keeps_distant && original.is_file()).then(|| original.clone())
                }
            };
            *paths = paths.iter().filter(is_users).filter_map(keep).collect();
        }
    }
}

/// Spells `path` like `directory`, whose symbolic links resolve to `real_directory`.
fn respell(path: &Path, directory: &Path, real_directory: &Path) -> PathBuf {
    match path.starts_with(directory) {
        true => path.to_owned(),
        false => paths::normalize(&directory.join(paths::relative(path, real_directory))),
    }
}
