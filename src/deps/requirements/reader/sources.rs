//! Applies a project's overrides, exclusions and `[tool.uv.sources]` to the direct requirements.

use std::path::Path;
use std::rc::Rc;

use super::{Owner, Reader};
use crate::base::diagnostic::{Error, Result, Span};
use crate::base::event::Note;
use crate::base::{paths, secret};
use crate::deps::pyproject::uv::{PackageSource, Parent, Sources};
use crate::deps::pyproject::{self, Locator, PyProject};
use crate::deps::requirements::DeclaredRequirement;
use crate::deps::workspace::Workspace;
use crate::manifest::toml_tree::Located;
use crate::python::requirement::has_scheme;
use crate::python::{Name, Requirement, Specifier};

/// A requirement after its source was applied.
pub(super) struct Sourced {
    pub declared: DeclaredRequirement,
    /// Whether a project at that location is installed itself, if the source says so.
    is_package: Option<bool>,
}

/// One entry of `[tool.uv.sources]`, with the file that has it.
struct SourceEntry<'a> {
    name: &'a Name,
    source: &'a PackageSource,
    file: &'a Rc<PyProject>,
    span: Span,
}

impl SourceEntry<'_> {
    fn error(&self, problem: &str) -> Error {
        self.span
            .error(format!("`tool.uv.sources.{}` {problem}", self.name))
    }
}

fn sources_in<'a>(
    file: &'a Rc<PyProject>,
    name: &Name,
) -> Option<(&'a Rc<PyProject>, &'a Located<Sources>)> {
    Some((file, file.uv()?.sources.get(name)?))
}

impl Reader<'_> {
    /// Returns the workspace of `project`. Each one is read only once.
    pub(super) fn workspace(&mut self, project: &Rc<PyProject>) -> Result<Rc<Workspace>> {
        if let Some(known) = self.workspaces.get(&project.directory) {
            return Ok(Rc::clone(known));
        }
        let root = Workspace::find_root(project, self.root)?;
        let workspace = Rc::new(Workspace::read(root, self.root)?);
        for member in workspace.members.values().chain([&workspace.root, project]) {
            self.record_file(&member.source);
            self.workspaces
                .insert(member.directory.clone(), Rc::clone(&workspace));
        }
        Ok(workspace)
    }

    /// Moves a pending requirement to the cell's requirements, in the form that the settings give it.
    pub(super) fn place(
        &mut self,
        declared: DeclaredRequirement,
        owner: Option<Owner>,
    ) -> Result<()> {
        if declared.local || declared.name().is_none() {
            self.inputs.requirements.push(declared);
            return Ok(());
        }
        for (original, owner) in self.apply_overrides(declared, owner)? {
            for Sourced {
                declared,
                is_package,
            } in self.apply_sources(original.clone(), owner)?
            {
                if declared.requirement.url != original.requirement.url {
                    self.inputs.replaced_by_sources.push(DeclaredRequirement {
                        conditions: declared.conditions.clone(),
                        ..original.clone()
                    });
                }
                if self.add_if_project(declared.clone(), is_package)?.is_none() {
                    self.inputs.requirements.push(declared);
                }
            }
        }
        Ok(())
    }

    /// Returns the requirements that take the place of `declared`. An excluded package has none.
    fn apply_overrides(
        &mut self,
        declared: DeclaredRequirement,
        owner: Option<Owner>,
    ) -> Result<Vec<(DeclaredRequirement, Option<Owner>)>> {
        let (Some(name), false) = (declared.name(), declared.constraint) else {
            return Ok(vec![(declared, owner)]);
        };
        let root = self.settings_root()?;
        let tool = &self.inputs.tool;
        let project = owner.as_ref().map(|owner| &owner.pyproject);
        let is_owner = |parent: &Parent| {
            let version = || project?.metadata(false)?.version?.parse().ok();
            project.and_then(|project| project.name()) == Some(&parent.name)
                && (parent.version.is_none() || parent.version == version())
        };
        let mut scoped_excludes = tool
            .scoped_excludes
            .iter()
            .filter(|scoped| is_owner(&scoped.package));
        if tool.excludes.contains(name)
            || scoped_excludes.any(|scoped| scoped.dependencies.contains(name))
        {
            return Ok(Vec::new());
        }
        let is_in_group = owner.as_ref().is_some_and(|owner| !owner.groups.is_empty());
        let scoped = tool
            .scoped_overrides
            .iter()
            .filter(|scoped| !is_in_group && is_owner(&scoped.package));
        let scoped = scoped
            .flat_map(|scoped| &scoped.dependencies)
            .filter(|line| line.name.as_ref() == Some(name));
        let mut overrides: Vec<(Requirement, Span)> = scoped
            .map(|line| (line.clone(), declared.origin.clone()))
            .collect();
        if overrides.is_empty() {
            let global = tool
                .overrides
                .iter()
                .filter(|line| line.name() == Some(name));
            overrides.extend(global.map(|line| (line.requirement.clone(), line.origin.clone())));
        }
        if overrides.is_empty() {
            return Ok(vec![(declared, owner)]);
        }

        // uv's overrides replace a project's marker too. PDM's replace only the version.
        let is_of_pdm = root
            .as_ref()
            .is_some_and(|root| root.manager() == pyproject::Manager::Pdm);
        let mut inherited = declared.conditions.clone();
        if declared.requirement.marker.is_some() && owner.is_some() && !is_of_pdm {
            inherited.0.pop();
        }
        let mut replacements = Vec::new();
        for (mut requirement, origin) in overrides {
            if is_of_pdm {
                requirement
                    .extras
                    .extend(declared.requirement.extras.iter().cloned());
            }
            let message = format!(
                "{origin}: the override {requirement} replaces the requirement in {}",
                declared.origin
            );
            let note = Note::new("override", secret::without_credentials(&message));
            if requirement != declared.requirement && !self.inputs.notes.contains(&note) {
                self.inputs.notes.push(note);
            }
            let conditions = inherited.and(requirement.marker.as_ref(), None);
            let replacement = DeclaredRequirement {
                requirement,
                origin,
                conditions,
                unexpanded: None,
                hashes: Vec::new(),
                ..declared.clone()
            };
            replacements.push((replacement, root.as_ref().map(Owner::new)));
        }
        Ok(replacements)
    }

    /// Returns a requirement for each source of `declared`, and one for the targets that have none.
    ///
    /// An entry of `[deps]` has no `owner`. It gets the sources of the manifest's project.
    pub(super) fn apply_sources(
        &mut self,
        declared: DeclaredRequirement,
        owner: Option<Owner>,
    ) -> Result<Vec<Sourced>> {
        let plain = |declared| Sourced {
            declared,
            is_package: None,
        };
        let home = self
            .home
            .as_ref()
            .filter(|home| home.name() != declared.name() && declared.requirement.url.is_none());
        let (Some(name), Some(owner)) = (declared.name(), owner.or_else(|| home.map(Owner::new)))
        else {
            return Ok(vec![plain(declared)]);
        };
        if self.located_by_entry.contains(name) || self.ignores_sources_of(name)? {
            return Ok(vec![plain(declared)]);
        }
        let workspace = self.workspace(&owner.pyproject)?;
        let applies = |source: &&PackageSource| {
            (source.extra.is_none() || source.extra == owner.extra)
                && source
                    .group
                    .as_ref()
                    .is_none_or(|group| owner.groups.contains(group))
        };
        let mut sourced = Vec::new();
        let mut rest = declared.clone();
        if let Some((file, sources)) =
            sources_in(&owner.pyproject, name).or_else(|| sources_in(&workspace.root, name))
        {
            for source in sources.0.iter().filter(applies) {
                let entry = SourceEntry {
                    name,
                    source,
                    file,
                    span: file.span(sources),
                };
                let conditions = declared
                    .conditions
                    .and(source.marker.as_ref(), owner.extra.as_ref());
                sourced.push(self.apply_source(
                    DeclaredRequirement {
                        conditions,
                        ..declared.clone()
                    },
                    &entry,
                    &workspace,
                )?);
                let Some(marker) = &source.marker else {
                    return Ok(sourced);
                };
                rest.conditions = rest
                    .conditions
                    .and(Some(&marker.negated()), owner.extra.as_ref());
            }
        }
        // A member is never taken from an index, where a stranger may have published its name.
        if let Some(member) = workspace.members.get(name)
            && workspace.is_declared()
            && rest.requirement.url.is_none()
            && sourced.is_empty()
        {
            rest = DeclaredRequirement {
                editable: true,
                ..at(rest, self.location_of(member))
            };
        }
        sourced.push(plain(rest));
        Ok(sourced)
    }

    fn apply_source(
        &mut self,
        declared: DeclaredRequirement,
        entry: &SourceEntry<'_>,
        workspace: &Rc<Workspace>,
    ) -> Result<Sourced> {
        let SourceEntry {
            name,
            source,
            file,
            span,
        } = entry;
        if let Some(key) = source.unknown.keys().next() {
            return Err(entry.error(&format!("has the key `{key}`, which envgrid does not know")));
        }
        if let Some(index) = &source.index {
            let setting = self
                .uv_index(index, &[file, &workspace.root])
                .ok_or_else(|| {
                    entry
                        .error(&format!("names the index `{index}`, which is not defined"))
                        .hint("add it to [[tool.uv.index]]")
                })?;
            self.inputs.tool.indexes.assigned.push((
                (*name).clone(),
                setting,
                declared.conditions.clone(),
            ));
            return Ok(Sourced {
                declared,
                is_package: None,
            });
        }
        let location = match source.location(Locator {
            directory: &file.directory,
            root: self.root,
        }) {
            Some(location) => location,
            None => self.member_location(entry, workspace)?,
        };
        let location = self.inputs.variables.expand(&location, self.vars);
        if !has_scheme(&location) {
            self.check_source_path(&self.root.join(&location), entry)?;
        }
        let editable = source.editable.unwrap_or(source.workspace.is_some());
        let declared = DeclaredRequirement {
            editable,
            origin: span.clone(),
            ..at(declared, location)
        };
        Ok(Sourced {
            declared,
            is_package: source.package,
        })
    }

    /// Returns the location of the member that a `workspace` source names.
    fn member_location(&mut self, entry: &SourceEntry<'_>, own: &Rc<Workspace>) -> Result<String> {
        let workspace = match &entry.source.workspace {
            Some(toml::Value::Boolean(true)) => Rc::clone(own),
            Some(toml::Value::String(path)) => {
                let root = self.pyproject(&paths::normalize(&entry.file.directory.join(path)))?;
                self.workspace(&root.ok_or_else(|| {
                    entry.error(&format!("points to `{path}`, which has no pyproject.toml"))
                })?)?
            }
            _ => {
                return Err(
                    entry.error("needs `workspace = true`, `path`, `git`, `url` or `index`")
                );
            }
        };
        let member = workspace.members.get(entry.name).ok_or_else(|| {
            let error = entry.error(&format!(
                "names a member that the workspace in {} does not have",
                workspace.root.source.name
            ));
            error.suggest(
                entry.name.as_str(),
                workspace.members.keys().map(Name::as_str),
            )
        })?;
        Ok(self.location_of(member))
    }

    /// Fails unless `path` is an archive, or a project with the name of the entry.
    fn check_source_path(&mut self, path: &Path, entry: &SourceEntry<'_>) -> Result<()> {
        let path = paths::normalize(path);
        let pyproject = self.pyproject(&path)?;
        let problem = match pyproject.as_ref().and_then(|pyproject| pyproject.name()) {
            _ if path.is_file() => return Ok(()),
            _ if !path.exists() => "does not exist".to_owned(),
            _ if !pyproject::is_project(&path, pyproject.as_deref()) => {
                "is not a Python project".to_owned()
            }
            Some(other) if other != entry.name => format!("is the project {other}"),
            _ => return Ok(()),
        };
        Err(entry.error(&format!(
            "points to `{}`, which {problem}",
            paths::relative(&path, &entry.file.directory)
        )))
    }

    pub(super) fn location_of(&self, project: &PyProject) -> String {
        Locator {
            directory: &project.directory,
            root: self.root,
        }
        .path(".", None)
    }
}

/// Returns `declared` with a location in place of its range.
fn at(mut declared: DeclaredRequirement, location: String) -> DeclaredRequirement {
    declared.requirement.url = Some(location);
    declared.requirement.specifier = Specifier::default();
    declared.unexpanded = None;
    declared.hashes.clear();
    declared
}
