//! Lists the directories where installers and version managers put interpreters.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use crate::base::host::{Platform, Vars};
use crate::base::{encoding, files, glob, paths};

/// The places to search for interpreters. The method for each installer returns the prefixes of its
/// installations, with the preferred one first. The prefixes may not exist.
#[derive(Clone, Copy)]
pub struct SearchPaths<'a> {
    pub platform: Platform,
    pub vars: &'a Vars,
    /// The root of the file system.
    pub root: &'a Path,
}

impl SearchPaths<'_> {
    /// Returns the directories on `PATH`. pyenv's shims are slow and most of them refuse to run, so
    /// they are replaced by the versions that pyenv has selected. `WindowsApps` is skipped, because
    /// its aliases open the Microsoft Store.
    pub fn path(self) -> Vec<PathBuf> {
        let shims = self.pyenv_root().map(|root| root.join("shims"));
        let directories = self
            .vars
            .paths("PATH")
            .into_iter()
            .filter(|directory| directory.is_absolute());
        let mut searched = Vec::new();
        for directory in directories {
            if shims.as_ref() == Some(&directory) {
                searched.extend(self.pyenv_selected());
            } else if !directory.ends_with("WindowsApps") {
                searched.push(directory);
            }
        }
        searched
    }

    pub fn pyenv(self) -> Vec<PathBuf> {
        self.pyenv_root()
            .iter()
            .flat_map(|root| installations(&root.join("versions")))
            .collect()
    }

    fn pyenv_root(self) -> Option<PathBuf> {
        let default = if self.platform == Platform::Windows {
            ".pyenv/pyenv-win"
        } else {
            ".pyenv"
        };
        self.vars
            .path("PYENV_ROOT")
            .or_else(|| self.in_home(default))
    }

    /// Returns the program directories of the versions that `pyenv shell` or `pyenv global` selected.
    fn pyenv_selected(self) -> Vec<PathBuf> {
        let Some(root) = self.pyenv_root() else {
            return Vec::new();
        };
        let global = || read_or_empty(&root.join("version"));
        let names = self
            .vars
            .non_empty("PYENV_VERSION")
            .map_or_else(global, |names| names.replace(':', " "));
        let programs = if self.platform == Platform::Windows {
            ""
        } else {
            "bin"
        };
        names
            .split_whitespace()
            .map(|name| root.join("versions").join(name).join(programs))
            .collect()
    }

    pub fn uv(self) -> Vec<PathBuf> {
        let data = match self.platform {
            Platform::Windows => self.vars.path("APPDATA"),
            _ => self
                .vars
                .path("XDG_DATA_HOME")
                .or_else(|| self.in_home(".local/share")),
        };
        let directory = self
            .vars
            .path("UV_PYTHON_INSTALL_DIR")
            .or(data.map(|data| data.join("uv/python")));
        directory
            .iter()
            .flat_map(|directory| installations(directory))
            .collect()
    }

    pub fn manylinux(self) -> Vec<PathBuf> {
        let mut found = installations(&self.root.join("opt/python"));
        found.retain(|_| self.platform == Platform::Linux);
        found
    }

    /// Returns the installations in the tool caches of GitHub Actions and Azure Pipelines. A directory
    /// such as `Python/3.12.1/x64` is complete if `x64.complete` is next to it.
    pub fn tool_caches(self) -> Vec<PathBuf> {
        let caches = self.paths_from_variables(&["RUNNER_TOOL_CACHE", "AGENT_TOOLSDIRECTORY"]);
        let tools =
            caches.flat_map(|cache| ["Python", "PyPy", "GraalPy"].map(|tool| cache.join(tool)));
        let builds = tools
            .flat_map(|tool| installations(&tool))
            .flat_map(|version| files::list(&version));
        builds
            .filter(|build| build.with_added_extension("complete").exists())
            .collect()
    }

    /// Returns the macOS framework builds, with the user's before the system's.
    pub fn frameworks(self) -> Vec<PathBuf> {
        let bases = self.vars.home().into_iter().chain([self.root.to_owned()]);
        let versions = |base: PathBuf| {
            ["Python", "PythonT"]
                .map(|name| base.join(format!("Library/Frameworks/{name}.framework/Versions")))
        };
        let directories = bases
            .filter(|_| self.platform == Platform::Macos)
            .flat_map(versions);
        directories
            .flat_map(|directory| installations(&directory))
            .collect()
    }

    /// Returns Homebrew's Python formulae, whether or not they are linked into `PATH`.
    pub fn homebrew(self) -> Vec<PathBuf> {
        let default: &[&str] = match self.platform {
            Platform::Macos => &["opt/homebrew", "usr/local"],
            Platform::Linux => &["home/linuxbrew/.linuxbrew"],
            Platform::Windows => &[],
        };
        let is_python = |formula: &PathBuf| {
            let name = paths::file_name(formula);
            ["python@*", "python-freethreading*", "pypy*"]
                .iter()
                .any(|pattern| glob::matches_name(pattern, &name))
        };
        let prefixes = self
            .paths_from_variables(&["HOMEBREW_PREFIX"])
            .chain(default.iter().map(|directory| self.root.join(directory)));
        prefixes
            .flat_map(|prefix| installations(&prefix.join("opt")))
            .filter(is_python)
            .collect()
    }

    /// Returns the active conda prefix, each conda installation with its environments, and the
    /// prefixes in `~/.conda/environments.txt`.
    pub fn conda(self) -> Vec<PathBuf> {
        const HOME_DIRECTORIES: [&str; 7] = [
            "miniforge3",
            "mambaforge",
            "miniconda3",
            "anaconda3",
            "micromamba",
            ".local/share/mamba",
            ".conda",
        ];
        let conda_exe_base = self
            .vars
            .path("CONDA_EXE")
            .and_then(|program| Some(program.parent()?.parent()?.to_owned()));
        let bases = self
            .paths_from_variables(&["MAMBA_ROOT_PREFIX", "CONDA"])
            .chain(conda_exe_base);
        let bases = bases.chain(
            HOME_DIRECTORIES
                .iter()
                .filter_map(|directory| self.in_home(directory)),
        );
        let bases = bases.chain([self.root.join("opt/conda")]);
        let in_bases =
            bases.flat_map(|base| [vec![base.clone()], files::list(&base.join("envs"))].concat());
        let in_envs_path = self
            .vars
            .paths("CONDA_ENVS_PATH")
            .into_iter()
            .flat_map(|directory| files::list(&directory));

        // A prefix in a cache, such as envgrid's, may be incomplete or may be deleted at any time.
        let is_cached = |prefix: &PathBuf| {
            prefix
                .ancestors()
                .any(|directory| directory.join("CACHEDIR.TAG").exists())
        };
        let environments_txt = self
            .in_home(".conda/environments.txt")
            .map(|path| read_or_empty(&path))
            .unwrap_or_default();
        let recorded = environments_txt
            .lines()
            .map(PathBuf::from)
            .filter(|prefix| prefix.is_absolute() && !is_cached(prefix));

        let all = self
            .paths_from_variables(&["CONDA_PREFIX"])
            .chain(in_bases)
            .chain(in_envs_path)
            .chain(recorded);
        all.filter(|prefix| prefix.join("conda-meta").is_dir())
            .collect()
    }

    fn in_home(self, relative: &str) -> Option<PathBuf> {
        Some(self.vars.home()?.join(relative))
    }

    fn paths_from_variables(self, variables: &[&str]) -> impl Iterator<Item = PathBuf> {
        variables
            .iter()
            .filter_map(move |name| self.vars.path(name))
    }
}

fn read_or_empty(path: &Path) -> String {
    std::fs::read(path)
        .ok()
        .and_then(|bytes| encoding::decode(&bytes))
        .unwrap_or_default()
}

/// Returns the installations in `directory`, with the newest version first.
pub fn installations(directory: &Path) -> Vec<PathBuf> {
    let mut prefixes = files::list(directory);
    prefixes.sort_by_cached_key(|prefix| newest_first(&paths::file_name(prefix)));
    prefixes
}

/// Returns a key that sorts names by the numbers in them, with the highest first.
pub fn newest_first(name: &str) -> Reverse<Vec<u64>> {
    Reverse(
        name.split(|c: char| !c.is_ascii_digit())
            .filter_map(|number| number.parse().ok())
            .collect(),
    )
}
