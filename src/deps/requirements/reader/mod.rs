//! Reads the entries of `deps`, and follows them into requirements files, dependency groups and
//! local projects.

mod defaults;
mod indexes;
mod local_projects;
mod refusals;
mod root_settings;
mod sources;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::{Conditions, DeclaredRequirement, DependencyInputs, FetchedInputs, MissingInput, Role};
use crate::base::diagnostic::{Error, Result, Source, Span};
use crate::base::event::Note;
use crate::base::host::Vars;
use crate::base::{paths, text};
use crate::deps::pip_file::{self, Flag};
use crate::deps::pyproject::uv::UvTable;
use crate::deps::pyproject::{GroupEntry, ProjectMetadata, PyProject};
use crate::deps::workspace::Workspace;
use crate::python::requirement::has_scheme;
use crate::python::{Name, NamePattern, Requirement};

/// The limit on how deeply files and groups, or extras and projects, may be nested.
const MAX_DEPTH: usize = 50;
/// The limit on the length of a line, in bytes. Even a line with the hashes of hundreds of wheels
/// needs only a tenth of this.
const MAX_LINE_LENGTH: usize = 256 << 10;
const MAX_LINES: usize = 100_000;
/// The limit on the total size of all requirements files, in bytes. A file counts each time that it
/// is included.
const MAX_TOTAL_SIZE: usize = 64 << 20;

/// A cell's `deps` lists, with their templates filled in.
#[derive(Debug, Clone, Default)]
pub struct DepsEntries {
    /// The entries of `deps.runtime`. `None` selects the default, which is the project in the
    /// manifest's directory if there is one.
    pub runtime: Option<Vec<(String, Span)>>,
    /// The entries of `deps.tools`. If this and `runtime` are `None`, the tools are the project's
    /// default groups.
    pub tools: Option<Vec<(String, Span)>>,
    pub pins: Vec<(String, Span)>,
    pub prune: Vec<NamePattern>,
}

/// Reads everything that `entries` refer to, without using the network or running a program.
///
/// Remote files and dynamic metadata are taken from `fetched`. Those that it does not have yet are
/// listed in the result as a [`MissingInput`].
pub fn read(
    entries: &DepsEntries,
    root: &Path,
    vars: &Vars,
    fetched: &FetchedInputs,
) -> Result<DependencyInputs> {
    let mut reader = Reader {
        root,
        vars,
        fetched,
        entries,
        inputs: DependencyInputs::default(),
        pyprojects: BTreeMap::new(),
        workspaces: BTreeMap::new(),
        home: None,
        uv_file: None,
        pending: VecDeque::new(),
        projects: Vec::new(),
        located_by_entry: BTreeSet::new(),
        selected: Vec::new(),
        expanded: Vec::new(),
        include_stack: Vec::new(),
        lines: 0,
        size: 0,
        depth: 0,
    };
    if entries.runtime.is_none() {
        reader.read_defaults(entries.tools.is_none())?;
    }
    for (role, lines) in [
        (Role::Runtime, &entries.runtime),
        (Role::Tools, &entries.tools),
    ] {
        let scope = Scope::new(role);
        for (line, origin) in lines.iter().flatten() {
            reader.read_line(pip_file::without_comment(line.trim()), origin, &scope)?;
        }
    }
    for (line, origin) in &entries.pins {
        reader.read_pin(line, origin)?;
    }
    reader.finish(&entries.prune)
}

/// The settings that a line inherits from the entries and files that included it.
#[derive(Clone)]
struct Scope {
    role: Role,
    is_promoted: bool,
    constraint: bool,
    conditions: Conditions,
    /// The path or URL of the requirements file that has the line, or `None` for the manifest.
    file: Option<String>,
    owner: Option<Owner>,
}

impl Scope {
    fn new(role: Role) -> Self {
        Self {
            role,
            is_promoted: false,
            constraint: false,
            conditions: Conditions::default(),
            file: None,
            owner: None,
        }
    }
}

/// The project that declares a requirement, and the extra or the groups that have it. These decide
/// which sources apply.
#[derive(Clone)]
struct Owner {
    pyproject: Rc<PyProject>,
    extra: Option<Name>,
    groups: Vec<Name>,
}

impl Owner {
    fn new(pyproject: &Rc<PyProject>) -> Self {
        Self {
            pyproject: Rc::clone(pyproject),
            extra: None,
            groups: Vec::new(),
        }
    }
}

/// A local project whose metadata is known.
#[derive(Clone)]
struct KnownProject {
    metadata: Arc<ProjectMetadata>,
    pyproject: Option<Rc<PyProject>>,
    conditions: Conditions,
}

/// An extra, a group or a whole project that the cell installs.
struct Selected {
    project: Option<Name>,
    extra: Option<Name>,
    group: Option<Name>,
    conditions: Conditions,
}

struct Reader<'a> {
    root: &'a Path,
    vars: &'a Vars,
    fetched: &'a FetchedInputs,
    entries: &'a DepsEntries,
    inputs: DependencyInputs,
    pyprojects: BTreeMap<PathBuf, Option<Rc<PyProject>>>,
    /// The workspace of each project, by the project's directory.
    workspaces: BTreeMap<PathBuf, Rc<Workspace>>,
    /// The project that the manifest is about. The settings of its workspace apply to the cell.
    home: Option<Rc<PyProject>>,
    /// The `uv.toml` beside the workspace's root, if there is one.
    uv_file: Option<Rc<(Arc<Source>, UvTable)>>,
    /// The requirements to which the overrides and sources have not been applied yet.
    pending: VecDeque<(DeclaredRequirement, Option<Owner>)>,
    projects: Vec<KnownProject>,
    /// The packages to which `[deps]` gives a path or a URL. That takes precedence over a source.
    located_by_entry: BTreeSet<Name>,
    selected: Vec<Selected>,
    /// The projects and extras whose dependencies have been added.
    expanded: Vec<(Name, Option<Name>, Role, Conditions)>,
    /// The files and groups that are being read, with the outermost first.
    include_stack: Vec<String>,
    lines: usize,
    size: usize,
    /// The number of nested extras and projects that are being expanded.
    depth: usize,
}

impl Reader<'_> {
    fn count_line(&mut self, origin: &Span) -> Result<()> {
        self.lines += 1;
        if self.lines > MAX_LINES {
            return Err(origin.error(format!("the requirements have more than {MAX_LINES} lines")));
        }
        Ok(())
    }

    fn read_line(&mut self, typed: &str, origin: &Span, scope: &Scope) -> Result<()> {
        self.count_line(origin)?;
        if typed.len() > MAX_LINE_LENGTH {
            return Err(Error::usage(format!(
                "{origin}: the line is longer than {} KiB",
                MAX_LINE_LENGTH >> 10
            )));
        }
        let line = self.inputs.variables.expand(typed, self.vars);
        let parsed = pip_file::parse(&line).map_err(|why| origin.error(why))?;
        let mut declared = parsed
            .requirement
            .map(|line| parse_requirement(&line, origin, scope))
            .transpose()?;
        for (flag, value) in parsed.options {
            self.read_option(flag, value, declared.as_mut(), origin, scope)?;
        }
        let Some(declared) = declared else {
            return Ok(());
        };
        let typed = (line != typed)
            .then(|| pip_file::parse(typed).ok()?.requirement)
            .flatten();
        self.add(
            DeclaredRequirement {
                editable: parsed.editable,
                unexpanded: typed,
                ..declared
            },
            scope.owner.clone(),
        )
    }

    /// Applies one pip option. `requirement` is the requirement on the same line, if there is one.
    fn read_option(
        &mut self,
        flag: Flag,
        value: String,
        requirement: Option<&mut DeclaredRequirement>,
        origin: &Span,
        scope: &Scope,
    ) -> Result<()> {
        let location = self.locate(&value, scope);
        if matches!(flag, Flag::IndexUrl | Flag::ExtraIndexUrl | Flag::FindLinks) {
            let place = format!("the option at {origin}");
            self.inputs.declarations.add(&location, place);
        }
        let options = &mut self.inputs.options;
        let list = || value.split(',').map(|name| name.trim().to_owned());
        match flag {
            Flag::Requirement | Flag::Constraint => {
                let constraint = flag == Flag::Constraint;
                return self.read_file(
                    &location,
                    origin,
                    &Scope {
                        constraint,
                        file: Some(location.clone()),
                        ..scope.clone()
                    },
                );
            }
            Flag::Group => {
                let (file, name) = value.rsplit_once(':').unwrap_or(("pyproject.toml", &value));
                let directory = paths::normalize(&self.root.join(file).with_file_name(""));
                return self.read_group(
                    &directory,
                    &name.parse().map_err(|why| origin.error(why))?,
                    origin,
                    scope,
                );
            }
            Flag::IndexUrl => options.index_url = Some(location),
            Flag::ExtraIndexUrl => options.extra_index_urls.push(location),
            Flag::FindLinks if has_scheme(&location) || Path::new(&location).exists() => {
                options.find_links.push(location)
            }
            Flag::FindLinks => options.find_links.push(paths::text(&self.root.join(value))),
            Flag::NoIndex => options.no_index = true,
            Flag::TrustedHost => options.trusted_hosts.push(value),
            Flag::Pre => options.pre = true,
            Flag::NoBinary => options.no_binary.extend(list()),
            Flag::OnlyBinary => options.only_binary.extend(list()),
            Flag::Hash => {
                if let Some(declared) = requirement {
                    declared.hashes.push(value.to_lowercase());
                }
            }
            Flag::ConfigSettings => {
                let package = requirement
                    .and_then(|declared| declared.name())
                    .map(|name| format!("{name}:"));
                options
                    .config_settings
                    .push(package.unwrap_or(":".into()) + &value);
            }
            Flag::Unsupported(name) => {
                self.inputs.notes.push(Note::new(
                    "ignored",
                    format!("{origin}: {name} is ignored, because uv does not support it"),
                ));
            }
            Flag::Editable | Flag::NoEffect => {}
        }
        Ok(())
    }

    /// Returns the URL or absolute path of `target`, which is relative to the file that is being
    /// read.
    fn locate(&self, target: &str, scope: &Scope) -> String {
        let relative_to = |file: &str| match url::Url::parse(file) {
            Ok(base) if has_scheme(file) => base
                .join(target)
                .map_or_else(|_| target.to_owned(), String::from),
            _ => paths::text(&paths::normalize(
                &Path::new(file).with_file_name("").join(target),
            )),
        };
        match &scope.file {
            _ if has_scheme(target) => paths::from_file_url(target)
                .map_or_else(|| target.to_owned(), |path| paths::text(&path)),
            Some(file) => relative_to(file),
            None => paths::text(&paths::normalize(&self.root.join(target))),
        }
    }

    fn read_file(&mut self, location: &str, origin: &Span, scope: &Scope) -> Result<()> {
        let source = match self.fetched.remote.get(location) {
            Some(source) => Arc::clone(source),
            None if has_scheme(location) => {
                self.inputs
                    .missing
                    .push((MissingInput::Remote(location.to_owned()), origin.clone()));
                return Ok(());
            }
            None => {
                let path = Path::new(location);
                text::read(path, &paths::relative(path, self.root))
                    .map_err(|error| error.at(origin))?
            }
        };
        self.size += source.text.len();
        if self.size > MAX_TOTAL_SIZE {
            return Err(origin.error(format!(
                "the requirements files contain more than {} MiB",
                MAX_TOTAL_SIZE >> 20
            )));
        }
        self.record_file(&source);
        self.nested(source.name.clone(), origin, |reader| {
            for line in pip_file::lines(&source.text) {
                reader.read_line(&line.text, &source.span(line.range), scope)?;
            }
            Ok(())
        })
    }

    fn read_group(
        &mut self,
        directory: &Path,
        name: &Name,
        origin: &Span,
        scope: &Scope,
    ) -> Result<()> {
        let missing = || origin.error(format!("there is no dependency group `{name}`"));
        let pyproject = self
            .pyproject(directory)?
            .ok_or_else(|| missing().hint("groups are read from pyproject.toml"))?;
        let known = pyproject.groups().keys().map(Name::as_str);
        let entries = pyproject
            .groups()
            .get(name)
            .ok_or_else(|| missing().suggest(name.as_str(), known))?;
        self.select_group(&pyproject, name, &scope.conditions)?;
        let mut owner = Owner::new(&pyproject);
        owner
            .groups
            .extend(scope.owner.iter().flat_map(|outer| outer.groups.clone()));
        owner.groups.push(name.clone());
        let scope = &Scope {
            owner: Some(owner),
            ..scope.clone()
        };
        self.nested(
            format!("group `{name}` of {}", pyproject.source.name),
            origin,
            |reader| {
                entries.iter().try_for_each(|(entry, origin)| match entry {
                    GroupEntry::Requirement(line) => reader.read_line(line, origin, scope),
                    GroupEntry::Dependency(dependency) => {
                        reader.add_dependency(dependency, None, scope)
                    }
                    GroupEntry::Include(inner) => {
                        reader.read_group(directory, inner, origin, scope)
                    }
                })
            },
        )
    }

    /// Calls `read` for an included file or group, after checking for cycles and for deep nesting.
    fn nested(
        &mut self,
        label: String,
        origin: &Span,
        read: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if self.include_stack.contains(&label) {
            return Err(origin.error(format!(
                "{label} includes itself: {} -> {label}",
                self.include_stack.join(" -> ")
            )));
        }
        if self.include_stack.len() == MAX_DEPTH {
            return Err(origin.error(format!("requirements nest deeper than {MAX_DEPTH}")));
        }
        self.include_stack.push(label);
        read(self)?;
        self.include_stack.pop();
        Ok(())
    }

    fn read_pin(&mut self, line: &str, origin: &Span) -> Result<()> {
        let scope = Scope {
            constraint: true,
            ..Scope::new(Role::Runtime)
        };
        let pin = parse_requirement(
            &self.inputs.variables.expand(line, self.vars),
            origin,
            &scope,
        )?;
        if pin.name().is_none()
            || (pin.requirement.specifier.is_empty() && pin.requirement.url.is_none())
        {
            return Err(origin
                .error("a pin needs a name and a version")
                .hint("write it like \"protobuf==3.20.2\""));
        }
        self.inputs.pins.push(DeclaredRequirement {
            unexpanded: Some(line.to_owned()),
            ..pin
        });
        Ok(())
    }

    /// Returns the `pyproject.toml` in `directory`, if there is one. Each file is read only once.
    fn pyproject(&mut self, directory: &Path) -> Result<Option<Rc<PyProject>>> {
        if !self.pyprojects.contains_key(directory) {
            let found = PyProject::read(directory, self.root)?.map(Rc::new);
            if let Some(pyproject) = &found {
                self.record_file(&pyproject.source);
            }
            self.pyprojects.insert(directory.to_owned(), found);
        }
        Ok(self.pyprojects[directory].clone())
    }

    fn record_file(&mut self, source: &Arc<Source>) {
        if !self
            .inputs
            .files
            .iter()
            .any(|known| known.name == source.name)
        {
            self.inputs.files.push(Arc::clone(source));
        }
    }

    /// Applies the settings of the project's tool, links requirements to the local projects that they
    /// name, and applies `deps.prune`.
    fn finish(mut self, prune: &[NamePattern]) -> Result<DependencyInputs> {
        self.read_root_settings()?;
        // Both steps can add requirements.
        for next in 0.. {
            while let Some((declared, owner)) = self.pending.pop_front() {
                self.place(declared, owner)?;
            }
            if next >= self.inputs.requirements.len() {
                break;
            }
            self.link_to_project(next)?;
        }
        self.finish_root_settings()?;

        let DependencyInputs {
            requirements,
            local_projects: locals,
            pruned,
            ..
        } = &mut self.inputs;
        let is_pruned = |name: &Name| prune.iter().any(|pattern| pattern.matches(name));
        let direct = requirements.iter().filter(|declared| !declared.constraint);
        pruned.extend(
            direct
                .filter_map(DeclaredRequirement::name)
                .filter(|name| is_pruned(name))
                .cloned(),
        );
        requirements.retain(|declared| !declared.name().is_some_and(is_pruned));
        locals.retain(|local| {
            !local
                .metadata
                .as_ref()
                .is_some_and(|metadata| is_pruned(&metadata.name))
        });

        Ok(self.inputs)
    }
}

fn parse_requirement(line: &str, origin: &Span, scope: &Scope) -> Result<DeclaredRequirement> {
    let mut requirement: Requirement = line
        .parse()
        .map_err(|why| origin.error(why).context("invalid requirement"))?;
    // pip and uv read `file:.` as a relative path, although as a URL it means the root directory.
    if let Some(url) = &mut requirement.url
        && let Some(path) = url
            .strip_prefix("file:")
            .filter(|path| !path.starts_with(['/', '\\']) && !path.contains(':'))
    {
        *url = if path.starts_with('.') {
            path.to_owned()
        } else {
            format!("./{path}")
        };
    }
    Ok(DeclaredRequirement {
        conditions: scope.conditions.and(requirement.marker.as_ref(), None),
        requirement,
        unexpanded: None,
        editable: false,
        constraint: scope.constraint,
        role: scope.role,
        is_promoted: scope.is_promoted,
        local: false,
        hashes: Vec::new(),
        origin: origin.clone(),
    })
}
