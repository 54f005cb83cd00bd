//! Decides which directories around a project are copied for its build.

use std::path::{Path, PathBuf};

use super::patterns;
use crate::base::diagnostic::Result;
use crate::base::gitignore::ParentRules;
use crate::base::{files, paths};
use crate::deps::build_backend;
use crate::deps::pyproject::PyProject;
use crate::plan::Plan;

/// A relative path such as `../../shared` reaches this many levels above the repository.
const PARENT_LEVELS: usize = 3;

/// Directories of the user's, without symbolic links in their paths. Each contains the next.
pub struct Layout {
    /// The highest directory that has a counterpart in the copy.
    pub top: PathBuf,
    /// The lowest directory that contains all of [`Self::scopes`], and the repository.
    pub root: PathBuf,
    /// The root of the project's repository, or else the manifest's or the project's directory.
    pub repository: PathBuf,
    pub project: PathBuf,
    /// The files and directories that are copied. Other entries above the repository are linked.
    pub scopes: Vec<PathBuf>,
}

impl Layout {
    pub fn new(plan: &Plan, project: &Path) -> Result<Self> {
        let project = files::real_path(project);
        let repository = find_repository(&project, &files::real_path(plan.root()));
        let levels = repository.ancestors().take(PARENT_LEVELS + 1);
        let top = levels.take_while(|path| path.file_name().is_some()).last();
        let top = top.unwrap_or(&repository).to_owned();

        let is_self_contained = plan.settings.project.before_build.is_none()
            && PyProject::read(&project, plan.root())?
                .is_some_and(|pyproject| build_backend::is_declarative(&project, &pyproject));
        let (mut root, mut scopes) = (repository.clone(), vec![repository.clone()]);
        if is_self_contained {
            scopes = vec![project.clone()];
        } else if project == repository && patterns::refers_to_parent_directory(&project) {
            // A build may write beside the sources that it takes from a neighbouring directory.
            let names = patterns::list_named_files(&project);
            for parent in project
                .ancestors()
                .skip(1)
                .take_while(|parent| parent.starts_with(&top))
            {
                let mut named = files::list(parent);
                named.retain(|path| {
                    names.contains(&paths::file_name(path)) && !project.starts_with(path)
                });
                if !named.is_empty() {
                    scopes.extend(named);
                    root = parent.to_owned();
                    break;
                }
            }
        }
        Ok(Self {
            top,
            root,
            repository,
            project,
            scopes,
        })
    }

    pub fn is_in_scope(&self, path: &Path) -> bool {
        self.scopes.iter().any(|scope| path.starts_with(scope))
    }
}

fn find_repository(project: &Path, manifest_directory: &Path) -> PathBuf {
    let fallback = match project.starts_with(manifest_directory) {
        true => manifest_directory,
        false => project,
    };
    // A home directory under version control ignores the projects in it.
    let repository = files::repository_root(fallback)
        .filter(|root| *root == fallback || ParentRules::read(fallback, fallback).is_some());
    repository.unwrap_or(fallback).to_owned()
}
