//! Decides what a cell installs if the manifest does not say: the same as the project's own tool.

use std::rc::Rc;
use std::sync::Arc;

use super::{Reader, Scope, parse_requirement};
use crate::base::diagnostic::{Result, Source};
use crate::base::text;
use crate::deps::pyproject::{self, Locator, Manager, PyProject};
use crate::deps::requirements::{DeclaredRequirement, Role};
use crate::deps::settings_reference;

impl Reader<'_> {
    /// Adds the project in the manifest's directory, if there is one. If `with_groups` is true, its
    /// default groups are added as tools.
    pub(super) fn read_defaults(&mut self, with_groups: bool) -> Result<()> {
        let Some(pyproject) = self.pyproject(self.root)? else {
            if pyproject::is_project(self.root, None) {
                let path = self.root.join("setup.py");
                let source = text::read(&path, "setup.py")
                    .unwrap_or_else(|_| Source::new("setup.py", &path, String::new()));
                self.add_default_project(".", &source, None)?;
            }
            return Ok(());
        };
        let is_project = pyproject::is_project(self.root, Some(&pyproject));
        let mut with_tools = vec![Rc::clone(&pyproject)];
        if is_project {
            let is_package = pyproject.is_installed_by_default();
            self.add_default_project(".", &pyproject.source, Some(is_package))?;
        }
        // uv installs all members if the root is no project itself. PDM always does.
        let workspace = self.workspace(&pyproject)?;
        if workspace.root.directory == self.root
            && (!is_project || pyproject.manager() == Manager::Pdm)
        {
            self.home = Some(Rc::clone(&pyproject));
            for member in workspace
                .members
                .values()
                .filter(|member| member.directory != pyproject.directory)
            {
                let path = Locator {
                    directory: &member.directory,
                    root: self.root,
                }
                .path(".", None);
                let is_package = member.is_installed_by_default();
                self.add_default_project(&path, &member.source, Some(is_package))?;
                with_tools.extend((!is_project).then(|| Rc::clone(member)));
            }
        }
        if with_groups {
            self.inputs
                .notes
                .extend(settings_reference::notes_on_defaults(&pyproject.source));
            for project in &with_tools {
                for (name, origin) in project.default_groups(&pyproject) {
                    // A group that the root lists has to exist in only one of the members.
                    let has_group = |project: &Rc<PyProject>| project.groups().contains_key(&name);
                    if has_group(project) || !with_tools.iter().any(has_group) {
                        self.read_group(
                            &project.directory,
                            &name,
                            &origin,
                            &Scope::new(Role::Tools),
                        )?;
                    }
                }
            }
        }
        Ok(())
    }

    fn add_default_project(
        &mut self,
        path: &str,
        source: &Arc<Source>,
        is_package: Option<bool>,
    ) -> Result<()> {
        let mut declared = parse_requirement(".", &source.span(0..0), &Scope::new(Role::Runtime))?;
        declared.requirement.url = Some(path.to_owned());
        let added = self.add_if_project(
            DeclaredRequirement {
                editable: true,
                ..declared
            },
            is_package,
        )?;
        // Another member may need this one as a package, even if it is not installed by default.
        let installed = added.filter(|_| is_package != Some(false));
        self.located_by_entry
            .extend(installed.and_then(|added| added.requirement.name));
        Ok(())
    }
}
