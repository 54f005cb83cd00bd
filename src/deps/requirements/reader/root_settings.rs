//! Reads the settings that apply to a whole cell. They come from the root of the project's workspace.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use toml::Spanned;
use toml::de::DeValue;

use super::{Owner, Reader, Scope, parse_requirement};
use crate::base::diagnostic::{Result, Source, Span};
use crate::base::event::Note;
use crate::base::{paths, text};
use crate::deps::exclude_newer::ExcludeNewer;
use crate::deps::pyproject::uv::{BuildRequirement, MaybeScoped, UvTable};
use crate::deps::pyproject::{Locator, Manager, PyProject};
use crate::deps::requirements::{Conditions, DeclaredRequirement, Role};
use crate::deps::settings_reference::{self, Position};
use crate::manifest::toml_tree;
use crate::python::requirement::has_scheme;
use crate::python::{Name, Requirement};

/// Returns a requirement of the settings, which only constrains a package.
fn constraint(requirement: &Requirement, origin: Span) -> DeclaredRequirement {
    DeclaredRequirement {
        requirement: requirement.clone(),
        unexpanded: None,
        editable: false,
        constraint: true,
        role: Role::Runtime,
        is_promoted: false,
        local: false,
        conditions: Conditions::default().and(requirement.marker.as_ref(), None),
        hashes: Vec::new(),
        origin,
    }
}

fn named(name: &Name) -> Requirement {
    Requirement {
        name: Some(name.clone()),
        extras: Vec::new(),
        specifier: Default::default(),
        url: None,
        marker: None,
    }
}

impl Reader<'_> {
    /// Returns the root of the workspace of the manifest's project.
    pub(super) fn settings_root(&mut self) -> Result<Option<Rc<PyProject>>> {
        let home = self.home.clone();
        home.map(|home| Ok(Rc::clone(&self.workspace(&home)?.root)))
            .transpose()
    }

    pub(super) fn ignores_sources_of(&mut self, name: &Name) -> Result<bool> {
        let root = self.settings_root()?;
        let options = self
            .uv_file
            .as_ref()
            .map(|file| &file.1)
            .or_else(|| root.as_ref()?.uv());
        Ok(options.is_some_and(|uv| uv.no_sources || uv.no_sources_package.contains(name)))
    }

    /// Chooses the manifest's project, and reads the settings that change how requirements are read.
    ///
    /// That project is the one in the manifest's directory. If the directory has no project and no uv
    /// settings, it is the first local project in `[deps]`.
    pub(super) fn read_root_settings(&mut self) -> Result<()> {
        let files_of_entries = self.inputs.files.len();
        // A file that nothing refers to may be invalid, unless it has settings for the cell.
        let has_settings = || {
            text::read(&self.root.join("pyproject.toml"), "")
                .is_ok_and(|file| file.text.contains("[tool.uv"))
        };
        let own = PyProject::read(self.root, self.root)
            .or_else(|error| if has_settings() { Err(error) } else { Ok(None) })?;
        if own.is_some_and(|own| own.is_project() || own.uv().is_some() || own.pdm().is_some()) {
            self.home = self.pyproject(self.root)?;
        } else if self.root.join("uv.toml").is_file() {
            self.home = None;
        }
        let root = self.settings_root()?;
        // The files are part of the CI cache key, so one without settings is left out.
        if root
            .as_ref()
            .is_some_and(|root| root.uv().is_none() && root.manager() == Manager::Uv)
        {
            self.inputs.files.truncate(files_of_entries);
        }
        let directory = root.as_ref().map_or(self.root, |root| &root.directory);
        self.inputs.tool.directory = directory.to_owned();
        let path = directory.join("uv.toml");
        if path.is_file() {
            let source = text::read(&path, &paths::relative(&path, self.root))?;
            let reader = toml_tree::Reader(&source);
            let table = reader.deserialize(Spanned::new(0..0, DeValue::Table(reader.parse()?)))?;
            self.inputs
                .notes
                .extend(settings_reference::notes_on_uv_file(&source));
            self.uv_file = Some(Rc::new((source, table)));
        }
        if let Some(root) = &root {
            self.inputs.tool.manager = Some(root.manager());
            if let Some(uv) = root.uv() {
                self.read_uv_lists(&root.source, uv, Some(root))?;
            }
            if root.manager() == Manager::Pdm {
                self.read_pdm_resolution(root)?;
            }
        }
        // As in uv, the options of `uv.toml` replace those of `[tool.uv]`.
        if let Some(file) = self.uv_file.clone() {
            self.read_uv_lists(&file.0, &file.1, root.as_ref())?;
            self.read_uv_options(&file.0, &file.1, root.as_ref())?;
        } else if let Some((root, uv)) = root.as_ref().and_then(|root| Some((root, root.uv()?))) {
            self.read_uv_options(&root.source, uv, Some(root))?;
        }
        if let Some(backend) = self.vars.non_empty("UV_TORCH_BACKEND") {
            self.inputs
                .tool
                .uv_config
                .insert("torch-backend".into(), backend.into());
        }
        let pinned: BTreeSet<_> = self
            .inputs
            .pins
            .iter()
            .map(DeclaredRequirement::name)
            .collect();
        self.inputs
            .tool
            .overrides
            .retain(|line| !pinned.contains(&line.name()));
        Ok(())
    }

    /// Returns `requirement` with its variables expanded, and with a path relative to the manifest.
    fn locate_requirement(&mut self, requirement: &Requirement) -> Requirement {
        let mut requirement = Locator {
            directory: &self.inputs.tool.directory,
            root: self.root,
        }
        .resolve(requirement.clone());
        requirement.url = requirement
            .url
            .map(|url| self.inputs.variables.expand(&url, self.vars));
        requirement
    }

    /// Reads the constraints, overrides and exclusions.
    fn read_uv_lists(
        &mut self,
        file: &Arc<Source>,
        uv: &UvTable,
        root: Option<&Rc<PyProject>>,
    ) -> Result<()> {
        for line in &uv.constraint_dependencies {
            let declared = constraint(
                &self.locate_requirement(line),
                file.span(line.range.clone()),
            );
            self.pending.push_back((declared, root.map(Owner::new)));
        }
        for entry in &uv.override_dependencies {
            match &**entry {
                MaybeScoped::Global(line) => {
                    let declared = constraint(
                        &self.locate_requirement(line),
                        file.span(entry.range.clone()),
                    );
                    self.inputs.tool.overrides.push(declared);
                }
                MaybeScoped::Scoped(scoped) => {
                    self.inputs.tool.scoped_overrides.push(scoped.clone())
                }
            }
        }
        for entry in &uv.exclude_dependencies {
            match entry {
                MaybeScoped::Global(name) => self.inputs.tool.excludes.extend([name.clone()]),
                MaybeScoped::Scoped(scoped) => {
                    self.inputs.tool.scoped_excludes.push(scoped.clone())
                }
            }
        }
        for line in &uv.build_constraint_dependencies {
            let origin = file.span(line.range.clone());
            if matches!(&**line, BuildRequirement::Table { hashes, .. } if !hashes.is_empty()) {
                let message =
                    format!("{origin}: the `hashes` of a build constraint are not checked");
                self.inputs.notes.push(Note::new("ignored", message));
            }
            let requirement = self.locate_requirement(line.requirement());
            self.inputs.tool.builds.constraints.push(requirement);
            self.add_build_source(line.requirement(), origin, root)?;
        }
        Ok(())
    }

    fn read_uv_options(
        &mut self,
        file: &Arc<Source>,
        uv: &UvTable,
        root: Option<&Rc<PyProject>>,
    ) -> Result<()> {
        let (tool, options) = (&mut self.inputs.tool, &mut self.inputs.options);
        if uv.exclude_newer.is_some() || !uv.exclude_newer_package.is_empty() {
            tool.exclude_newer = ExcludeNewer {
                all: uv.exclude_newer.unwrap_or_default(),
                packages: uv.exclude_newer_package.clone(),
            };
        }
        let passed_on = [
            ("prerelease", uv.prerelease.clone().map(toml::Value::from)),
            (
                "prerelease-package",
                uv.prerelease_package.clone().map(Into::into),
            ),
            (
                "torch-backend",
                uv.pip
                    .torch_backend
                    .clone()
                    .or(uv.torch_backend.clone())
                    .map(Into::into),
            ),
            (
                "dependency-metadata",
                (!uv.dependency_metadata.is_empty()).then(|| uv.dependency_metadata.clone().into()),
            ),
        ];
        tool.uv_config.extend(
            passed_on
                .into_iter()
                .filter_map(|(key, value)| Some((key.to_owned(), value?))),
        );

        let packages = |all: bool, names: &[Name]| -> Vec<String> {
            all.then(|| ":all:".to_owned())
                .into_iter()
                .chain(names.iter().map(Name::to_string))
                .collect()
        };
        options
            .no_binary
            .extend(packages(uv.no_binary, &uv.no_binary_package));
        options
            .only_binary
            .extend(packages(uv.no_build, &uv.no_build_package));
        let for_packages = uv
            .config_settings_package
            .iter()
            .map(|(name, table)| (name.as_str(), table));
        for (package, table) in [("", &uv.config_settings)].into_iter().chain(for_packages) {
            for (key, value) in table {
                let values = value
                    .as_array()
                    .map_or(std::slice::from_ref(value), Vec::as_slice);
                options.config_settings.extend(
                    values
                        .iter()
                        .filter_map(toml::Value::as_str)
                        .map(|value| format!("{package}:{key}={value}")),
                );
            }
        }

        let builds = &mut tool.builds;
        builds.all_without_isolation = uv.no_build_isolation;
        for name in &uv.no_build_isolation_package {
            builds
                .packages
                .entry(name.clone())
                .or_default()
                .without_isolation = true;
        }
        for (name, variables) in &uv.extra_build_variables {
            builds
                .packages
                .entry(name.clone())
                .or_default()
                .variables
                .clone_from(variables);
        }
        for (name, lines) in &uv.extra_build_dependencies {
            for line in lines {
                let requirement = self.locate_requirement(line.requirement());
                let build = self
                    .inputs
                    .tool
                    .builds
                    .packages
                    .entry(name.clone())
                    .or_default();
                if let BuildRequirement::Table {
                    match_runtime: true,
                    ..
                } = **line
                {
                    build.match_runtime.extend(requirement.name);
                } else {
                    build.requirements.push(requirement);
                }
                self.add_build_source(line.requirement(), file.span(line.range.clone()), root)?;
            }
        }
        Ok(())
    }

    fn read_pdm_resolution(&mut self, root: &PyProject) -> Result<()> {
        let Some(table) = root.pdm().and_then(|pdm| pdm.resolution.as_ref()) else {
            return Ok(());
        };
        for (name, value) in &table.overrides {
            let separator = match value.as_str() {
                url if has_scheme(url) => " @ ",
                version if version.starts_with(|c: char| c.is_ascii_digit()) => "==",
                _ => "",
            };
            let line = format!(
                "{name}{separator}{}",
                if value.as_str() == "*" { "" } else { value }
            );
            let parsed = parse_requirement(&line, &root.span(value), &Scope::new(Role::Runtime))?;
            let declared = constraint(&self.locate_requirement(&parsed.requirement), parsed.origin);
            self.inputs.tool.overrides.push(declared);
        }
        let (tool, options) = (&mut self.inputs.tool, &mut self.inputs.options);
        tool.excludes.extend(table.excludes.iter().cloned());
        tool.exclude_newer = ExcludeNewer {
            all: table.exclude_newer.map(|limit| limit.0).unwrap_or_default(),
            packages: table
                .exclude_newer_override
                .iter()
                .map(|(name, limit)| (name.clone(), limit.0))
                .collect(),
        };
        options.pre |= table.allow_prereleases;
        options
            .no_binary
            .extend(table.no_binary.iter().flat_map(|list| list.names()));
        options
            .only_binary
            .extend(table.only_binary.iter().flat_map(|list| list.names()));
        Ok(())
    }

    /// Makes a build requirement come from the source that `project` gives it, if there is one.
    fn add_build_source(
        &mut self,
        requirement: &Requirement,
        origin: Span,
        project: Option<&Rc<PyProject>>,
    ) -> Result<()> {
        let (Some(name), Some(project)) = (&requirement.name, project) else {
            return Ok(());
        };
        // A build environment has none of the cell's packages, whatever `[deps]` says about them.
        let located = std::mem::take(&mut self.located_by_entry);
        let assigned = self.inputs.tool.indexes.assigned.len();
        let sourced =
            self.apply_sources(constraint(&named(name), origin), Some(Owner::new(project)))?;
        self.located_by_entry = located;
        let tool = &mut self.inputs.tool;
        if tool.indexes.assigned.len() > assigned {
            tool.builds.from_own_index.insert(name.clone());
        }
        for DeclaredRequirement {
            requirement,
            conditions,
            ..
        } in sourced.into_iter().map(|sourced| sourced.declared)
        {
            let marker = conditions.0.into_iter().next().map(|(marker, _)| marker);
            let requirement = Requirement {
                marker,
                ..requirement
            };
            if requirement.url.is_some()
                && project.name() != Some(name)
                && !tool.builds.constraints.contains(&requirement)
            {
                tool.builds.constraints.push(requirement);
            }
        }
        Ok(())
    }

    /// Reads the settings that depend on which requirements and projects the cell has.
    pub(super) fn finish_root_settings(&mut self) -> Result<()> {
        let root = self.settings_root()?;
        let mut files: Vec<Rc<PyProject>> = self.pyprojects.values().flatten().cloned().collect();
        files.extend(
            root.clone()
                .filter(|root| files.iter().all(|file| file.directory != root.directory)),
        );
        for file in &files {
            let position = match &root {
                Some(root) if root.directory != file.directory => Position::Member,
                _ if self.uv_file.is_some() => Position::BesideUvFile,
                _ => Position::Root,
            };
            self.inputs
                .notes
                .extend(settings_reference::notes_on_pyproject(
                    &file.source,
                    position,
                    file.manager(),
                ));
            self.refuse_conflicts(file);
            for line in file
                .build_system()
                .iter()
                .flat_map(|system| &system.requires)
                .filter_map(|line| line.parse().ok())
            {
                self.add_build_source(&line, file.source.span(0..0), Some(file))?;
            }
        }
        if let Some(root) = &root {
            let direct = self
                .inputs
                .requirements
                .iter()
                .filter(|declared| !declared.constraint);
            let direct: Vec<Name> = direct
                .filter_map(DeclaredRequirement::name)
                .cloned()
                .collect();
            match root.manager() {
                Manager::Poetry => self.read_poetry_sources(root)?,
                Manager::Pdm => self.read_pdm_sources(root, &direct)?,
                Manager::Uv => {}
            }
            for line in std::mem::take(&mut self.inputs.tool.overrides) {
                let sourced = self.apply_sources(line, Some(Owner::new(root)))?;
                self.inputs
                    .tool
                    .overrides
                    .extend(sourced.into_iter().map(|sourced| sourced.declared));
            }
            self.locate_indirect_packages(root, &direct)?;
        }
        let options = &self.inputs.options;
        let has_options = [
            &options.no_binary,
            &options.only_binary,
            &options.config_settings,
        ]
        .iter()
        .any(|list| !list.is_empty());
        let has_effect = has_options || self.inputs.tool.digest(String::clone).is_some();
        if let Some(file) = self.uv_file.clone().filter(|_| has_effect) {
            self.record_file(&file.0);
        }
        Ok(())
    }

    /// Finds the packages that the workspace has a source for, but that the cell does not require
    /// directly. If another package needs one of them, it must not come from the default index.
    fn locate_indirect_packages(&mut self, root: &Rc<PyProject>, direct: &[Name]) -> Result<()> {
        let workspace = self.workspace(root)?;
        self.inputs.tool.members.extend(
            workspace
                .members
                .keys()
                .filter(|_| workspace.is_declared())
                .cloned(),
        );
        let projects = || workspace.members.values().chain([root]);
        let with_source = projects()
            .filter_map(|project| project.uv())
            .flat_map(|uv| uv.sources.keys());
        let members = workspace
            .members
            .iter()
            .filter(|(_, member)| workspace.is_declared() && member.is_package());
        let names: BTreeSet<&Name> = with_source.chain(members.map(|(name, _)| name)).collect();
        for name in names.into_iter().filter(|name| !direct.contains(name)) {
            let user = projects().find(|project| project.mentions(name));
            let Some(owner) = user.or(workspace.members.contains_key(name).then_some(root)) else {
                continue;
            };
            let declared = constraint(&named(name), owner.source.span(0..0));
            let sourced = self.apply_sources(declared, Some(Owner::new(owner)))?;
            let located = sourced
                .into_iter()
                .map(|sourced| sourced.declared)
                .filter(|declared| declared.requirement.url.is_some());
            self.inputs.tool.locations.extend(located);
        }
        Ok(())
    }
}
