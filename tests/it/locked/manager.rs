//! The real uv, Poetry and PDM, as a project's developer runs them.

use std::env;
use std::path::PathBuf;

use crate::support::tools::{self, Missing};
use crate::support::{Call, Project};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Manager {
    Uv,
    Poetry,
    Pdm,
}

/// A project that one of the tools manages.
pub struct Managed {
    pub project: Project,
    pub manager: Manager,
    program: PathBuf,
}

impl std::ops::Deref for Managed {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Managed {
    pub fn new(manager: Manager) -> Result<Self, Missing> {
        let program = match manager {
            Manager::Uv => tools::uv()?,
            Manager::Poetry => tools::locker("poetry")?,
            Manager::Pdm => tools::locker("pdm")?,
        };
        let project = Project::runnable()?;
        project.manifest("matrix.requires = ['locked', 'latest']");
        let managed = Self {
            project,
            manager,
            program,
        };
        let create = managed.call(&tools::uv()?, "venv ../venv --no-project --python");
        create.arg(&tools::python()?.executable).assert_success();
        Ok(managed)
    }

    /// Makes the index at `url` the only one that Poetry or PDM uses.
    pub fn use_index(&self, url: &str) -> &Self {
        let table = match self.manager {
            Manager::Uv => return self,
            Manager::Poetry => "[[tool.poetry.source]]\nname = 'our-own'",
            Manager::Pdm => "[[tool.pdm.source]]\nname = 'pypi'",
        };
        self.append("pyproject.toml", &format!("{table}\nurl = '{url}'"));
        self
    }

    /// Returns the Python of the environment that the tool installs into.
    pub fn python(&self) -> PathBuf {
        self.outside(if cfg!(windows) {
            "venv/Scripts/python.exe"
        } else {
            "venv/bin/python"
        })
    }

    /// Prepares a call of the tool.
    pub fn tool(&self, arguments: &str) -> Call {
        self.call(&self.program, arguments)
            .env("VIRTUAL_ENV", self.outside("venv"))
            .env("UV_PROJECT_ENVIRONMENT", self.outside("venv"))
            .env("UV_PYTHON", self.python())
            .env("PDM_PYTHON", self.python())
            .env("PDM_CHECK_UPDATE", "false")
            .env("POETRY_KEYRING_ENABLED", "false")
    }

    /// Prepares a call of envgrid on a machine that has the tool.
    pub fn with_tool(&self, arguments: &str) -> Call {
        let path = env::var_os("PATH").unwrap();
        let directories = self.program.parent().map(PathBuf::from).into_iter();
        let path = env::join_paths(directories.chain(env::split_paths(&path))).unwrap();
        self.envgrid(arguments).env("PATH", path)
    }

    pub fn lock_file(&self) -> &'static str {
        match self.manager {
            Manager::Uv => "uv.lock",
            Manager::Poetry => "poetry.lock",
            Manager::Pdm => "pdm.lock",
        }
    }

    /// Replaces `old` with `new` in a file that has it.
    #[track_caller]
    pub fn replace(&self, file: &str, old: &str, new: &str) {
        let text = self.read(file);
        assert!(text.contains(old), "no `{old}` in:\n{text}");
        self.write_bytes(file, text.replace(old, new));
    }
}
