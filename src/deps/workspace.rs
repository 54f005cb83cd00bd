//! Finds the uv or PDM workspace that a project belongs to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::pyproject::PyProject;
use super::pyproject::uv::WorkspaceTable;
use crate::base::diagnostic::Result;
use crate::base::glob::PathGlob;
use crate::base::{glob, paths, text};
use crate::python::Name;

/// A root project, whose settings apply to all, and the projects that it lists as members.
#[derive(Debug)]
pub struct Workspace {
    pub root: Rc<PyProject>,
    /// The members by name. The root is one of them if it is a project.
    pub members: BTreeMap<Name, Rc<PyProject>>,
}

fn table_of(pyproject: &PyProject) -> Option<&WorkspaceTable> {
    let of_uv = pyproject.uv().and_then(|uv| uv.workspace.as_ref());
    of_uv.or_else(|| pyproject.pdm()?.workspace.as_ref())
}

fn is_managed(pyproject: &PyProject) -> bool {
    pyproject.uv().is_none_or(|uv| uv.managed != Some(false))
}

/// Returns the directories that the globs of `root` select.
fn member_directories(root: &PyProject) -> Vec<PathBuf> {
    let Some(table) = table_of(root) else {
        return Vec::new();
    };
    let find = |pattern: &String| -> Vec<PathBuf> {
        if !pattern.contains("**") {
            return glob::find_paths(&root.directory, pattern);
        }
        let depths = (0..=MAX_GLOB_DEPTH)
            .map(|depth| pattern.replacen("**", &vec!["*"; depth].join("/"), 1));
        depths
            .flat_map(|pattern| glob::find_paths(&root.directory, pattern.trim_start_matches('/')))
            .collect()
    };
    let is_excluded = |directory: &Path| {
        let relative = paths::relative(directory, &root.directory);
        table.exclude.iter().any(|pattern| {
            let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
            glob::matches_name(pattern, &relative)
                || PathGlob::new(pattern).is_ok_and(|glob| glob.matches(Path::new(&relative)))
        })
    };
    let directories = table
        .members
        .iter()
        .flat_map(find)
        .map(|directory| paths::normalize(&directory));
    directories
        .filter(|directory| directory.join("pyproject.toml").is_file() && !is_excluded(directory))
        .collect()
}

/// The number of directories that `**` can stand for in the glob of a member.
const MAX_GLOB_DEPTH: usize = 4;

impl Workspace {
    /// Returns the root of the workspace that has `project`. A project that is in no workspace is its
    /// own root. Messages show paths relative to `base`.
    pub fn find_root(project: &Rc<PyProject>, base: &Path) -> Result<Rc<PyProject>> {
        if table_of(project).is_some() || !is_managed(project) {
            return Ok(Rc::clone(project));
        }
        // A file above the project that cannot be a workspace is not parsed, so it may be invalid.
        let may_be_root = |directory: &&Path| {
            text::read(&directory.join("pyproject.toml"), "")
                .is_ok_and(|file| file.text.contains("workspace"))
        };
        for directory in project.directory.ancestors().skip(1).filter(may_be_root) {
            if let Some(root) = PyProject::read(directory, base)?
                && member_directories(&root).contains(&project.directory)
            {
                return Ok(Rc::new(root));
            }
        }
        Ok(Rc::clone(project))
    }

    /// Reads the members of the workspace whose root is `root`.
    pub fn read(root: Rc<PyProject>, base: &Path) -> Result<Self> {
        let mut projects = vec![Rc::clone(&root)];
        for directory in member_directories(&root) {
            projects.extend(
                PyProject::read(&directory, base)?
                    .filter(is_managed)
                    .map(Rc::new),
            );
        }
        let named = projects
            .into_iter()
            .filter_map(|project| Some((project.name()?.clone(), project)));
        Ok(Self {
            root,
            members: named.collect(),
        })
    }

    /// Returns whether the root has a `workspace` table, and is not only a single project.
    pub fn is_declared(&self) -> bool {
        table_of(&self.root).is_some()
    }
}
