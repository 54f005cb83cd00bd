//! Reads the requirements of a local Python project from its `pyproject.toml` or its built
//! metadata.

mod layout;
mod location;
mod metadata;
pub mod pdm;
pub mod poetry;
pub mod poetry_range;
pub mod uv;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Spanned;
use toml::de::DeValue;

use self::layout::Layout;
pub use self::location::Locator;
pub use self::metadata::{Dependency, DependencyOptions, GroupEntry, ProjectMetadata};
use self::pdm::PdmTable;
use self::poetry::PoetryTable;
use self::uv::{DefaultGroups, UvTable};
use crate::base::diagnostic::{Result, Source, Span};
use crate::base::{paths, text};
use crate::deps::pip_file;
use crate::manifest::toml_tree::{Located, Node, Reader};
use crate::python::{Name, Requirement, Specifier};

/// The files that make a directory a Python project and say how it is built.
pub const BUILD_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];

/// The parts of `pyproject.toml` that say what to install.
#[derive(Debug)]
pub struct PyProject {
    pub source: Arc<Source>,
    /// The directory that has the file.
    pub directory: PathBuf,
    tables: Tables,
    /// The requirements that are written in the file, including those of the extras.
    dependencies: Vec<Dependency>,
    groups: IndexMap<Name, Vec<(GroupEntry, Span)>>,
}

/// The tool that manages a project's dependencies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manager {
    /// uv, or no tool in particular.
    Uv,
    Poetry,
    Pdm,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Tables {
    project: Option<ProjectTable>,
    build_system: Option<BuildSystem>,
    tool: Tools,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct ProjectTable {
    name: Option<Name>,
    version: Option<String>,
    requires_python: Option<Specifier>,
    dependencies: Vec<Located<Requirement>>,
    optional_dependencies: IndexMap<Name, Vec<Located<Requirement>>>,
    dynamic: Vec<String>,
}

/// The `[build-system]` table.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct BuildSystem {
    pub requires: Vec<String>,
    pub build_backend: Option<String>,
    pub backend_path: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Tools {
    uv: Option<UvTable>,
    poetry: Option<PoetryTable>,
    pdm: Option<PdmTable>,
    setuptools: Option<IgnoredAny>,
}

impl PyProject {
    /// Reads the `pyproject.toml` in `directory`, if there is one. Messages show its path relative to
    /// `root`.
    pub fn read(directory: &Path, root: &Path) -> Result<Option<Self>> {
        let path = directory.join("pyproject.toml");
        if !path.is_file() {
            return Ok(None);
        }
        let source = text::read(&path, &paths::relative(&path, root))?;
        let reader = Reader(&source);
        let document = reader.parse()?;
        let mut groups = IndexMap::new();
        if let Some(node) = document.get("dependency-groups") {
            for (name, entries) in reader.table(node, "`dependency-groups`")? {
                let entries = reader.list(entries, "a dependency group")?;
                let entries = entries
                    .iter()
                    .map(|node| Ok((group_entry(reader, node)?, reader.span(node))));
                let name = name
                    .get_ref()
                    .parse()
                    .map_err(|why| reader.span(name).error(why))?;
                groups.insert(name, entries.collect::<Result<_>>()?);
            }
        }
        let tables = reader.deserialize(Spanned::new(0..0, DeValue::Table(document)))?;
        let mut pyproject = Self {
            source: Arc::clone(&source),
            directory: directory.to_owned(),
            tables,
            dependencies: Vec::new(),
            groups,
        };
        let locator = Locator { directory, root };
        pyproject.read_dependencies(locator)?;
        pyproject.read_tool_groups(locator)?;
        Ok(Some(pyproject))
    }

    /// Reads the requirements in `[project]` and `[tool.poetry]`.
    fn read_dependencies(&mut self, locator: Locator<'_>) -> Result<()> {
        if let Some(project) = &self.tables.project {
            let required = project.dependencies.iter().map(|line| (None, line));
            let optional = project.optional_dependencies.iter();
            let optional =
                optional.flat_map(|(extra, list)| list.iter().map(move |line| (Some(extra), line)));
            let dependencies = required.chain(optional).map(|(extra, line)| Dependency {
                requirement: locator.resolve(Requirement::clone(line)),
                extra: extra.cloned(),
                origin: self.span(line),
                options: DependencyOptions::default(),
            });
            self.dependencies = dependencies.collect();
        }
        if let Some(poetry) = self.poetry_metadata() {
            let is_dynamic =
                self.is_dynamic("dependencies") || self.is_dynamic("optional-dependencies");
            self.dependencies =
                poetry.merge_into(&self.dependencies, is_dynamic, &self.source, locator)?;
            self.tables.build_system.get_or_insert_with(|| BuildSystem {
                requires: vec!["poetry-core".into()],
                build_backend: Some("poetry.core.masonry.api".into()),
                backend_path: Vec::new(),
            });
        }
        Ok(())
    }

    /// Adds the groups of uv, Poetry and PDM to the standard ones.
    fn read_tool_groups(&mut self, locator: Locator<'_>) -> Result<()> {
        let Tools {
            uv, poetry, pdm, ..
        } = &self.tables.tool;
        let of_uv = uv
            .iter()
            .flat_map(|uv| &uv.dev_dependencies)
            .map(|line| (Name::dev(), line));
        let mut lines: Vec<_> = of_uv.collect();
        for (name, list) in pdm.iter().flat_map(|pdm| &pdm.dev_dependencies) {
            self.groups.entry(name.clone()).or_default();
            lines.extend(list.iter().map(|line| (name.clone(), line)));
        }
        for (name, line) in lines {
            let entry = (
                GroupEntry::Requirement(line.to_string()),
                self.source.span(line.range.clone()),
            );
            self.groups.entry(name).or_default().push(entry);
        }
        for (entry, origin) in self.groups.values_mut().flatten() {
            if let GroupEntry::Requirement(line) = entry
                && let Some(dependency) = relocated(line, origin, locator)
            {
                *entry = GroupEntry::Dependency(Box::new(dependency));
            }
        }
        match poetry {
            Some(poetry) => poetry.add_groups(&mut self.groups, &self.source, locator),
            None => Ok(()),
        }
    }

    /// Returns the place in the file where `value` is written.
    pub fn span<T>(&self, value: &Located<T>) -> Span {
        self.source.span(value.range.clone())
    }

    pub fn uv(&self) -> Option<&UvTable> {
        self.tables.tool.uv.as_ref()
    }

    pub fn poetry(&self) -> Option<&PoetryTable> {
        self.tables.tool.poetry.as_ref()
    }

    pub fn pdm(&self) -> Option<&PdmTable> {
        self.tables.tool.pdm.as_ref()
    }

    fn backend(&self) -> Option<&str> {
        self.build_system()?.build_backend.as_deref()
    }

    fn is_dynamic(&self, field: &str) -> bool {
        self.tables
            .project
            .as_ref()
            .is_some_and(|project| project.dynamic.iter().any(|dynamic| dynamic == field))
    }

    /// Returns `[tool.poetry]` if it gives the project's requirements. It does not if another
    /// tool manages the project, or if another backend computes them.
    fn poetry_metadata(&self) -> Option<&PoetryTable> {
        self.poetry().filter(|poetry| match self.backend() {
            _ if poetry.package_mode == Some(false) => true,
            Some(backend) if backend.starts_with("poetry") => true,
            _ => {
                self.manager() == Manager::Poetry
                    && !poetry.dependencies.is_empty()
                    && !self.directory.join("setup.py").is_file()
                    && !self.is_dynamic("dependencies")
            }
        })
    }

    /// Returns the tool that manages the project. A lock decides first, and then the tables.
    pub fn manager(&self) -> Manager {
        let has = |file| self.directory.join(file).is_file();
        let has_poetry_backend = self
            .backend()
            .is_some_and(|backend| backend.starts_with("poetry"));
        [
            (has("uv.lock"), Manager::Uv),
            (has("poetry.lock"), Manager::Poetry),
            (has("pdm.lock"), Manager::Pdm),
            (
                self.poetry().is_some_and(PoetryTable::manages_dependencies),
                Manager::Poetry,
            ),
            (
                self.pdm().is_some_and(PdmTable::manages_dependencies),
                Manager::Pdm,
            ),
            (self.uv().is_none() && has_poetry_backend, Manager::Poetry),
        ]
        .into_iter()
        .find_map(|(applies, manager)| applies.then_some(manager))
        .unwrap_or(Manager::Uv)
    }

    /// Returns the groups that the project's own tool installs unless it is told otherwise.
    /// `settings` is the project in which the tool runs, which may be the root of the workspace.
    pub fn default_groups(&self, settings: &Self) -> Vec<(Name, Span)> {
        let listed = settings.uv().and_then(|uv| uv.default_groups.as_ref());
        let is_default = |name: &&Name| match self.manager() {
            Manager::Uv => listed.is_some() || **name == Name::dev(),
            Manager::Poetry => !self.poetry().is_some_and(|poetry| poetry.is_optional(name)),
            Manager::Pdm => true,
        };
        match listed.map(|listed| (&**listed, settings.span(listed))) {
            Some((DefaultGroups::Listed(names), span)) if self.manager() == Manager::Uv => names
                .iter()
                .map(|name| (name.clone(), span.clone()))
                .collect(),
            _ => self
                .groups
                .keys()
                .filter(is_default)
                .map(|name| (name.clone(), self.source.span(0..0)))
                .collect(),
        }
    }

    pub fn name(&self) -> Option<&Name> {
        let standard = self
            .tables
            .project
            .as_ref()
            .and_then(|project| project.name.as_ref());
        standard.or_else(|| self.poetry()?.name.as_ref())
    }

    /// Returns whether the file requires `name` anywhere, even in an extra or a group.
    pub fn mentions(&self, name: &Name) -> bool {
        let in_group = |(entry, _): &(GroupEntry, Span)| entry.package().as_ref() == Some(name);
        self.dependencies
            .iter()
            .any(|dependency| dependency.requirement.name.as_ref() == Some(name))
            || self.groups.values().flatten().any(in_group)
    }

    /// Returns whether the file describes a project, and does not only configure tools.
    pub fn is_project(&self) -> bool {
        self.tables.project.is_some()
            || self.tables.build_system.is_some()
            || self.tables.tool.poetry.is_some()
    }

    /// Returns `false` for an application that lists dependencies but is not installed itself.
    pub fn is_package(&self) -> bool {
        self.uv().is_none_or(|uv| uv.package != Some(false))
            && self
                .poetry()
                .is_none_or(|poetry| poetry.package_mode != Some(false))
            && self.pdm().is_none_or(PdmTable::is_distribution)
    }

    /// Returns the code that setuptools would find by itself, if that is the only way to build the
    /// project.
    fn discovered_code(&self) -> Option<Layout> {
        let is_configured = self.build_system().is_some()
            || self.tables.project.is_none()
            || self.directory.join("setup.py").is_file()
            || self.uv().is_some_and(|uv| uv.package.is_some());
        let has_settings =
            self.tables.tool.setuptools.is_some() || configures_setuptools(&self.directory);
        (!is_configured).then(|| {
            if has_settings {
                Layout::Package
            } else {
                Layout::of(&self.directory)
            }
        })
    }

    /// Returns `false` if the project names no build system, and setuptools would refuse it.
    pub fn can_be_built(&self) -> bool {
        self.discovered_code() != Some(Layout::Ambiguous)
    }

    /// Returns whether the project is installed when nobody has asked for that.
    ///
    /// uv does not install a project that names no build system. pip does, so such a project is
    /// installed if it shows no sign of uv and looks like a library.
    pub fn is_installed_by_default(&self) -> bool {
        let is_for_uv = self.uv().is_some() || self.directory.join("uv.lock").is_file();
        self.is_package()
            && match self.discovered_code() {
                None => true,
                Some(Layout::Package) => !is_for_uv,
                Some(Layout::Module(module)) => {
                    !is_for_uv && module.parse().ok().as_ref() == self.name()
                }
                Some(Layout::Empty | Layout::Ambiguous) => false,
            }
    }

    pub fn build_system(&self) -> Option<&BuildSystem> {
        self.tables.build_system.as_ref()
    }

    pub fn requires_python(&self) -> Option<&Specifier> {
        let standard = self
            .tables
            .project
            .as_ref()
            .and_then(|project| project.requires_python.as_ref());
        standard.or_else(|| self.poetry_metadata()?.dependencies.python.as_ref())
    }

    /// Returns the requirements that are written in the file. A build backend may add others.
    pub fn written_dependencies(&self) -> &[Dependency] {
        &self.dependencies
    }

    pub fn groups(&self) -> &IndexMap<Name, Vec<(GroupEntry, Span)>> {
        &self.groups
    }

    /// Returns the metadata that is written in the file. Returns `None` if the build backend has to
    /// be asked, for example because the dependencies are dynamic. Dynamic extras matter only if
    /// `with_extras` is true.
    pub fn metadata(&self, with_extras: bool) -> Option<ProjectMetadata> {
        let project = self.tables.project.as_ref();
        let mut extras: Vec<Name> = project
            .iter()
            .flat_map(|project| project.optional_dependencies.keys())
            .cloned()
            .collect();
        let mut version = project.and_then(|project| project.version.clone());
        let mut name = self.name().cloned();
        if let Some(poetry) = self.poetry_metadata() {
            if extras.is_empty() {
                extras.extend(poetry.extras.keys().cloned());
            }
            // A backend that wraps Poetry's own replaces the version that is written in the file.
            if self
                .backend()
                .is_some_and(|backend| backend.starts_with("poetry."))
            {
                version = version.or_else(|| poetry.version.clone());
            }
            if !self.is_package() {
                name = name.or_else(|| "non-package-mode".parse().ok());
            }
        } else {
            let has_placeholder = |dependency: &Dependency| {
                dependency
                    .requirement
                    .url
                    .as_deref()
                    .is_some_and(|url| url.contains('{'))
            };
            if project.is_none()
                || self.is_dynamic("dependencies")
                || with_extras && self.is_dynamic("optional-dependencies")
                || self.backend() == Some("hatchling.build")
                    && self.dependencies.iter().any(has_placeholder)
            {
                return None;
            }
        }
        Some(ProjectMetadata {
            name: name?,
            version,
            requires_python: self.requires_python().cloned(),
            dependencies: self.dependencies.clone(),
            extras,
        })
    }
}

/// Parses a line of a group, if it names a location that is relative to the project's directory.
fn relocated(line: &str, origin: &Span, locator: Locator<'_>) -> Option<Dependency> {
    let parsed = pip_file::parse(line)
        .ok()
        .filter(|parsed| parsed.options.is_empty())?;
    let written: Requirement = parsed.requirement?.parse().ok()?;
    let requirement = locator.resolve(written.clone());
    (requirement != written).then(|| Dependency {
        requirement,
        extra: None,
        origin: origin.clone(),
        options: DependencyOptions {
            editable: parsed.editable,
            ..DependencyOptions::default()
        },
    })
}

fn group_entry<'i>(reader: Reader<'i>, node: &Node<'i>) -> Result<GroupEntry> {
    match (node.get_ref().as_str(), node.get_ref().get("include-group")) {
        (Some(line), _) => Ok(GroupEntry::Requirement(line.to_owned())),
        (_, Some(name)) => reader.deserialize(name.clone()).map(GroupEntry::Include),
        _ => Err(reader
            .span(node)
            .error("expected a requirement, or { include-group = \"NAME\" }")),
    }
}

/// Returns whether `directory` is a Python project. `pyproject` is the file in that directory, if any.
pub fn is_project(directory: &Path, pyproject: Option<&PyProject>) -> bool {
    pyproject.is_some_and(|file| file.is_project() || configures_setuptools(directory))
        || directory.join("setup.py").is_file()
}

fn configures_setuptools(directory: &Path) -> bool {
    text::read(&directory.join("setup.cfg"), "").is_ok_and(|file| file.text.contains("[metadata]"))
}
