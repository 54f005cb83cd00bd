//! Reads requirements that name the user's own projects. The dependencies of such a project, and of
//! its requested extras, count as direct requirements.

use std::sync::Arc;

use super::{KnownProject, MAX_DEPTH, Owner, Reader, Scope, Selected};
use crate::base::diagnostic::{Result, Span};
use crate::base::{glob, paths};
use crate::deps::pyproject::{self, Dependency, ProjectMetadata, PyProject};
use crate::deps::requirements::{
    Conditions, DeclaredRequirement, LocalProject, MissingInput, ProjectLocation, Role,
    is_tool_extra,
};
use crate::python::Name;
use crate::python::requirement::has_scheme;

/// The limit on how many extras are expanded in total. An extra counts once for each set of markers
/// that leads to it.
const MAX_EXPANSIONS: usize = 2_000;

impl Reader<'_> {
    /// Adds a requirement. If it points to a local project, this also adds the project and its
    /// dependencies.
    pub(super) fn add(
        &mut self,
        declared: DeclaredRequirement,
        owner: Option<Owner>,
    ) -> Result<()> {
        let is_entry = owner.is_none()
            && declared.requirement.url.is_some()
            && declared.conditions.0.is_empty();
        let mut name = declared.name().cloned();
        match self.add_if_project(declared.clone(), None)? {
            Some(project) => name = project.requirement.name,
            None => self.pending.push_back((declared, owner)),
        }
        self.located_by_entry.extend(name.filter(|_| is_entry));
        Ok(())
    }

    /// Adds the local project that `declared` points to, and returns the requirement with the
    /// project's name. Returns `None` if it points to none. `is_package` replaces what the project
    /// itself says about being installed.
    pub(super) fn add_if_project(
        &mut self,
        mut declared: DeclaredRequirement,
        is_package: Option<bool>,
    ) -> Result<Option<DeclaredRequirement>> {
        let place = declared
            .requirement
            .url
            .as_deref()
            .map(|url| self.project_location(url, &declared.origin))
            .transpose()?;
        let Some(place) = place.flatten().filter(|_| !declared.constraint) else {
            return Ok(None);
        };
        let pyproject = match &place {
            ProjectLocation::Directory(directory) => self.pyproject(directory)?,
            ProjectLocation::Wheel(_) => None,
        };
        let static_metadata = || {
            pyproject
                .as_ref()?
                .metadata(!declared.requirement.extras.is_empty())
                .map(Arc::new)
        };
        let metadata = self
            .fetched
            .metadata
            .get(&place)
            .cloned()
            .or_else(static_metadata);
        declared.local = true;
        if self.home.is_none() && !self.is_reading_sources() {
            self.home.clone_from(&pyproject);
        }
        let local = LocalProject {
            location: place.clone(),
            editable: declared.editable,
            metadata: metadata.clone(),
            requires_python: pyproject
                .as_ref()
                .and_then(|pyproject| pyproject.requires_python())
                .cloned(),
            conditions: declared.conditions.clone(),
            origin: declared.origin.clone(),
        };
        // An entry such as `.[test]` asks for the extras of the manifest's project. It does not turn an
        // application into a package.
        let is_application = |file: &PyProject| {
            let was_added_as_one = self
                .inputs
                .applications
                .iter()
                .any(|other| other.location == place);
            !file.is_package()
                || file.directory == self.root
                    && (!file.can_be_built() || was_added_as_one && !self.is_reading_sources())
        };
        if is_package.unwrap_or_else(|| !pyproject.as_deref().is_some_and(is_application)) {
            self.inputs.local_projects.push(local);
        } else {
            self.inputs.applications.push(local);
        }
        declared.requirement.name = metadata
            .as_ref()
            .map(|metadata| metadata.name.clone())
            .or(declared.requirement.name);
        self.pending.push_back((declared.clone(), None));
        match metadata {
            Some(metadata) => {
                let project = KnownProject {
                    metadata,
                    pyproject,
                    conditions: declared.conditions.clone(),
                };
                self.projects.push(project.clone());
                self.expand(&project, &declared)?;
            }
            None => self
                .inputs
                .missing
                .push((MissingInput::Metadata(place), declared.origin.clone())),
        }
        Ok(Some(declared))
    }

    /// Returns whether all entries of `[deps]` have been read, so that a new project comes from a source.
    fn is_reading_sources(&self) -> bool {
        !self.inputs.tool.directory.as_os_str().is_empty()
    }

    /// Makes the requirement at `position` stand for the local project of the same name, if there is
    /// one, and not for a release on an index.
    pub(super) fn link_to_project(&mut self, position: usize) -> Result<()> {
        let declared = self.inputs.requirements[position].clone();
        let is_named = |project: &&KnownProject| {
            Some(&project.metadata.name) == declared.name() && !declared.local
        };
        let projects: Vec<KnownProject> = self.projects.iter().filter(is_named).cloned().collect();
        for project in projects {
            let mut request = declared.clone();
            let is_certain = declared.conditions.0.starts_with(&project.conditions.0);
            if !is_certain {
                request.conditions = project.conditions.with(&declared.conditions);
            }
            if !declared.constraint {
                self.expand(&project, &request)?;
            }
            if is_certain {
                self.inputs.requirements[position].local = true;
                break;
            }
        }
        Ok(())
    }

    /// Returns the location of the local project at `url`. Returns `None` for a remote URL or an
    /// archive file, which the resolver handles.
    fn project_location(&mut self, url: &str, origin: &Span) -> Result<Option<ProjectLocation>> {
        let path = match paths::from_file_url(url) {
            Some(path) => path,
            None if has_scheme(url) => return Ok(None),
            None if glob::has_wildcard(url) && url.ends_with(".whl") => {
                return Ok(Some(ProjectLocation::Wheel(url.to_owned())));
            }
            None => paths::normalize(&self.root.join(url.split('#').next().unwrap_or(url))),
        };
        if path.is_file() {
            return Ok(None);
        }
        if !path.is_dir() {
            return Err(origin
                .error(format!("there is no file or directory `{url}`"))
                .hint("paths are relative to the manifest"));
        }
        if !pyproject::is_project(&path, self.pyproject(&path)?.as_deref()) {
            return Err(origin
                .error(format!("`{url}` is not a Python project"))
                .hint(
                    "it needs a setup.py, or a pyproject.toml with [project] or [build-system]",
                ));
        }
        Ok(Some(ProjectLocation::Directory(path)))
    }

    /// Returns the role of the dependencies in `extra`, and whether it is a promotion from
    /// `deps.tools`.
    ///
    /// The floors of a feature are the project's own claims, even if only a tool includes it, as in
    /// `test = ["shop[charts]"]`. Only an entry of `deps.tools` itself keeps a feature a tool.
    fn choose_role(
        &mut self,
        project: &ProjectMetadata,
        extra: Option<&Name>,
        request: &DeclaredRequirement,
    ) -> (Role, bool) {
        if request.role == Role::Runtime && !request.is_promoted {
            return (Role::Runtime, false);
        }
        let is_runtime = |extra: Option<&Name>| {
            self.expanded.iter().any(|(name, expanded_extra, role, _)| {
                *name == project.name && expanded_extra.as_ref() == extra && *role == Role::Runtime
            })
        };
        let Some(extra) = extra else {
            return (request.role, request.is_promoted);
        };
        if is_tool_extra(extra.as_str()) || !is_runtime(None) {
            return (Role::Tools, false);
        }
        let Span { source, range } = &request.origin;
        let mut entries = self.entries.tools.iter().flatten();
        if !entries.any(|(_, entry)| entry.source.path == source.path && entry.range == *range) {
            return (Role::Runtime, true);
        }
        let has_floor = project.dependencies.iter().any(|dependency| {
            dependency.extra.as_ref() == Some(extra)
                && dependency.requirement.specifier.floor().is_some()
        });
        if has_floor && !is_runtime(Some(extra)) {
            self.inputs
                .extras_in_tools
                .push((extra.clone(), request.origin.clone()));
        }
        (Role::Tools, false)
    }

    /// Adds the dependencies of `project`, and those of the extras that `request` asks for.
    fn expand(&mut self, known: &KnownProject, request: &DeclaredRequirement) -> Result<()> {
        let project = &*known.metadata;
        // `None` stands for the dependencies that belong to no extra.
        let extras = request.requirement.extras.iter().rev().map(Some);
        for extra in std::iter::once(None).chain(extras) {
            if let Some(extra) = extra.filter(|extra| !project.extras.contains(extra)) {
                let error = request
                    .origin
                    .error(format!("{} has no extra `{extra}`", project.name));
                return Err(error.suggest(extra.as_str(), project.extras.iter().map(Name::as_str)));
            }
            let (role, is_promoted) = self.choose_role(project, extra, request);
            let is_already_expanded = |(name, expanded_extra, expanded_role, conditions): &(
                Name,
                Option<Name>,
                Role,
                Conditions,
            )| {
                *name == project.name
                    && *expanded_role <= role
                    && expanded_extra.as_ref() == extra
                    && request.conditions.0.starts_with(&conditions.0)
            };
            if self.expanded.iter().any(is_already_expanded) {
                continue;
            }
            if self.expanded.len() == MAX_EXPANSIONS {
                return Err(request.origin.error(format!(
                    "the requirements lead to more than {MAX_EXPANSIONS} extras"
                )));
            }
            self.expanded.push((
                project.name.clone(),
                extra.cloned(),
                role,
                request.conditions.clone(),
            ));
            self.selected.push(Selected {
                project: Some(project.name.clone()),
                extra: extra.cloned(),
                group: None,
                conditions: request.conditions.clone(),
            });
            let scope = Scope {
                conditions: request.conditions.clone(),
                owner: known.pyproject.as_ref().map(|pyproject| Owner {
                    extra: extra.cloned(),
                    ..Owner::new(pyproject)
                }),
                is_promoted,
                ..Scope::new(role)
            };
            for dependency in project
                .dependencies
                .iter()
                .filter(|dependency| dependency.extra.as_ref() == extra)
            {
                // In Poetry, a dependency outside the extras can have a marker about the extras.
                let mentioned = dependency
                    .requirement
                    .marker
                    .iter()
                    .flat_map(|marker| marker.extras());
                let requested = mentioned
                    .into_iter()
                    .find(|extra| request.requirement.extras.contains(extra));
                let extra = extra.or(requested.as_ref());
                self.count_line(&dependency.origin)?;
                if self.depth == MAX_DEPTH {
                    return Err(dependency
                        .origin
                        .error(format!("extras and projects nest deeper than {MAX_DEPTH}")));
                }
                self.depth += 1;
                if dependency.requirement.name.as_ref() == Some(&project.name) {
                    self.expand(known, &declare(dependency, extra, &scope))?;
                } else {
                    self.add_dependency(dependency, extra, &scope)?;
                }
                self.depth -= 1;
            }
        }
        Ok(())
    }

    /// Adds a dependency of a project or of a group. Its marker is evaluated for `extra`.
    pub(super) fn add_dependency(
        &mut self,
        dependency: &Dependency,
        extra: Option<&Name>,
        scope: &Scope,
    ) -> Result<()> {
        let declared = declare(dependency, extra, scope);
        let options = &dependency.options;
        if let (Some(name), Some(owner)) = (declared.name(), &scope.owner) {
            if let Some(path) = declared
                .requirement
                .url
                .as_deref()
                .filter(|url| !has_scheme(url) && !url.contains(['#', '*']))
                && !self.root.join(path).exists()
            {
                let path = paths::relative(&self.root.join(path), &owner.pyproject.directory);
                return Err(declared.origin.error(format!(
                    "the dependency `{name}` points to `{path}`, which does not exist"
                )));
            }
            if let Some(index) = &options.index {
                self.assign_poetry_source(name, index, &declared, &owner.pyproject)?;
            }
            let tool = &mut self.inputs.tool;
            if !options.alternatives.is_empty() {
                tool.unions.push((
                    name.clone(),
                    options.alternatives.clone(),
                    declared.conditions.clone(),
                ));
            }
            tool.prereleases
                .extend(options.allows_prereleases.then(|| name.clone()));
        }
        self.add(declared, scope.owner.clone())
    }
}

fn declare(dependency: &Dependency, extra: Option<&Name>, scope: &Scope) -> DeclaredRequirement {
    DeclaredRequirement {
        requirement: dependency.requirement.clone(),
        unexpanded: None,
        editable: dependency.options.editable,
        constraint: scope.constraint,
        role: scope.role,
        is_promoted: scope.is_promoted,
        local: false,
        conditions: scope
            .conditions
            .and(dependency.requirement.marker.as_ref(), extra),
        hashes: Vec::new(),
        origin: dependency.origin.clone(),
    }
}
