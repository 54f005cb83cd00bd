//! Predicts which code setuptools finds in a project that does not list its packages.

use std::path::{Path, PathBuf};

use crate::base::{files, paths};

/// The top-level directories and modules that setuptools does not take for a project's code.
const NOT_CODE: &str = "bench benchmark benchmarks bin build ci conftest changelog debian dist doc docs \
    documentation env example examples exercise exercises fabfile htmlcov manage manpages news \
    newsfragments noxfile python requirements scripts setup tasks test tests tools unit_test \
    unit_tests util utils venv";

#[derive(Debug, PartialEq, Eq)]
pub enum Layout {
    /// A `src` directory, or a single package.
    Package,
    /// A single module, which may as well be a script.
    Module(String),
    Empty,
    /// Several packages or modules, among which setuptools refuses to choose.
    Ambiguous,
}

impl Layout {
    pub fn of(directory: &Path) -> Self {
        if directory.join("src").is_dir() {
            return Self::Package;
        }
        let is_code = |name: &String| {
            !name.starts_with('_')
                && name.chars().all(|c| c.is_alphanumeric() || c == '_')
                && !NOT_CODE.split(' ').any(|other| other == name)
        };
        let (directories, others): (Vec<_>, Vec<_>) = files::list(directory)
            .into_iter()
            .partition(|path| path.is_dir());
        let packages = directories
            .iter()
            .filter(|path| is_code(&paths::file_name(path)));
        let modules = others
            .iter()
            .filter_map(|path| Some(paths::file_name(path).strip_suffix(".py")?.to_owned()));
        // setuptools counts any directory as a package, even one that has only data.
        let has_python = |path: &&PathBuf| {
            files::list(path)
                .iter()
                .any(|file| paths::file_name(file).ends_with(".py"))
        };
        let total = packages.clone().count();
        match (
            packages.filter(has_python).count(),
            modules.filter(is_code).collect::<Vec<_>>().as_slice(),
        ) {
            (1, _) if total == 1 => Self::Package,
            (0, [only]) if total == 0 => Self::Module(only.clone()),
            (0, []) if total <= 1 => Self::Empty,
            _ => Self::Ambiguous,
        }
    }
}
