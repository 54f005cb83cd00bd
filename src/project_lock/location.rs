//! Finds a project's own lock.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::contents;
use super::selection::Choice;
use crate::base::diagnostic::Error;
use crate::base::{glob, paths};
use crate::deps::pyproject::BUILD_FILES;
use crate::deps::requirements::DepsEntries;
use crate::deps::settings_file;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Uv,
    Poetry,
    Pdm,
    Pylock,
}

impl Format {
    /// All formats. If a project has several locks, the first one is used.
    pub const ALL: [Self; 4] = [Self::Uv, Self::Poetry, Self::Pdm, Self::Pylock];

    pub fn file_name(self) -> &'static str {
        match self {
            Self::Uv => "uv.lock",
            Self::Poetry => "poetry.lock",
            Self::Pdm => "pdm.lock",
            Self::Pylock => "pylock.toml",
        }
    }

    /// Returns a hint that says how to create or update such a lock.
    pub fn how_to_lock(self) -> &'static str {
        match self {
            Self::Uv => "run `uv lock`",
            Self::Poetry => "run `poetry lock`",
            Self::Pdm => "run `pdm lock --update-reuse`",
            Self::Pylock => {
                "write it again, for example with `uv export -o pylock.toml` or `pip lock`"
            }
        }
    }

    /// Returns a hint that says where the lock's indexes and their logins are set.
    pub fn how_to_log_in(self) -> String {
        let (key, variables) = match self {
            Self::Uv | Self::Pylock => ("tool.uv.index", "UV_INDEX_<NAME>"),
            Self::Poetry => ("tool.poetry.source", "POETRY_HTTP_BASIC_<NAME>"),
            Self::Pdm => {
                return "set `username` and `password` for the `tool.pdm.source` in \
                        pyproject.toml, for example with `pdm config pypi.<NAME>.password`"
                    .into();
            }
        };
        format!(
            "for an index from `{key}` in pyproject.toml, set {variables}_USERNAME and \
             {variables}_PASSWORD"
        )
    }

    /// Returns the key that holds the format's version, and the newest version that envgrid knows.
    pub(super) fn version_key(self) -> (&'static [&'static str], [u64; 2]) {
        match self {
            Self::Uv => (&["version"], [1, 0]),
            Self::Poetry => (&["metadata", "lock-version"], [2, 1]),
            Self::Pdm => (&["metadata", "lock_version"], [4, 6]),
            Self::Pylock => (&["lock-version"], [1, 0]),
        }
    }
}

/// The place of a project's lock.
#[derive(Debug, Clone)]
pub struct Location {
    pub format: Format,
    pub path: PathBuf,
    /// The path relative to the manifest, for messages.
    pub name: String,
    /// The project's directory. It is not the lock's directory if the project is a member of a workspace.
    pub project: PathBuf,
    /// The names of the project's other locks.
    pub ignored: Vec<String>,
}

impl Location {
    /// Finds the lock of the project in `root`, or else that of the first project in `deps.runtime`
    /// that has one. If there is none, the error holds the place where the lock is expected.
    pub fn find(root: &Path, entries: &DepsEntries) -> Result<Self, Box<Self>> {
        let named = entries.runtime.iter().flatten();
        let named = named.filter_map(|(line, _)| Some(Choice::parse(line, root)?.directory));
        let projects: Vec<PathBuf> = std::iter::once(root.to_owned()).chain(named).collect();
        if let Some(found) = projects
            .iter()
            .find_map(|project| Self::of_project(project, root))
        {
            return Ok(found);
        }
        let has_pyproject = |directory: &&PathBuf| directory.join("pyproject.toml").is_file();
        let project = projects
            .iter()
            .find(has_pyproject)
            .map_or(root, PathBuf::as_path);
        let pyproject = settings_file::read_settings(&project.join("pyproject.toml"));
        let uses = |tool| settings_file::lookup(&pyproject, &["tool", tool]).is_some();
        let tools = [
            ("uv", Format::Uv),
            ("poetry", Format::Poetry),
            ("pdm", Format::Pdm),
        ];
        let used = tools.into_iter().find(|(tool, _)| uses(tool));
        let format = used.map_or(Format::Uv, |(_, format)| format);
        Err(Box::new(Self::new(format, project, root)))
    }

    /// Finds the lock of the project in the directory `project`.
    pub fn of_project(project: &Path, root: &Path) -> Option<Self> {
        let candidates = Format::ALL.map(|format| Self::new(format, project, root));
        let mut found = candidates.into_iter().filter(|lock| lock.path.is_file());
        let first = found.next()?;
        let ignored = found.map(|other| other.name).collect();
        Some(Self { ignored, ..first })
    }

    fn new(format: Format, project: &Path, root: &Path) -> Self {
        let is_workspace = |directory: &&Path| {
            format == Format::Uv && members(directory).iter().any(|member| member == project)
        };
        let directory = project
            .ancestors()
            .skip(1)
            .find(is_workspace)
            .unwrap_or(project);
        let path = directory.join(format.file_name());
        Self {
            format,
            name: paths::relative(&path, root),
            path,
            project: project.to_owned(),
            ignored: Vec::new(),
        }
    }

    /// Returns the error for a project that has no lock, where `self` is the expected one.
    pub fn missing(&self) -> Error {
        let message = format!(
            "{} is missing, and a cell with `requires = \"locked\"` needs the project's lock",
            self.name
        );
        Error::setup(message)
            .hint(self.format.how_to_lock())
            .hint("envgrid looks for uv.lock, poetry.lock, pdm.lock and pylock.toml")
    }

    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.project)
    }

    /// Returns the directories of the projects that the lock was made for.
    pub fn projects(&self) -> BTreeSet<PathBuf> {
        let mut directories = BTreeSet::from([self.directory().to_owned()]);
        if self.format == Format::Uv {
            directories.extend(members(self.directory()));
        }
        directories
    }

    /// Returns the lock, and the files that decide whether it is up to date. They may not exist.
    pub fn files(&self) -> BTreeSet<PathBuf> {
        let settings =
            ["uv.toml", "poetry.toml", "pdm.toml"].map(|name| self.directory().join(name));
        let projects = self.projects().into_iter();
        projects
            .flat_map(|directory| BUILD_FILES.map(|name| directory.join(name)))
            .chain(settings)
            .chain([self.path.clone()])
            .collect()
    }
}

/// Returns the members of the uv workspace whose root is `directory`.
fn members(directory: &Path) -> Vec<PathBuf> {
    let pyproject = settings_file::read_settings(&directory.join("pyproject.toml"));
    let matching = |key| -> Vec<PathBuf> {
        let globs = contents::list(&pyproject, &["tool", "uv", "workspace", key]);
        let globs = globs.iter().filter_map(toml::Value::as_str);
        // A `**` is read as up to three levels of directories.
        globs
            .flat_map(|glob| ["*", "*/*", "*/*/*"].map(|levels| glob.replace("**", levels)))
            .collect::<BTreeSet<_>>()
            .iter()
            .flat_map(|glob| glob::find_paths(directory, glob))
            .map(|path| paths::normalize(&path))
            .collect()
    };
    let (mut members, excluded) = (matching("members"), matching("exclude"));
    members.retain(|member| !excluded.contains(member) && member.join("pyproject.toml").is_file());
    members
}
