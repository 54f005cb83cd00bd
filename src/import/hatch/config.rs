//! Reads the environments of `hatch.toml` or `[tool.hatch]`, and resolves their inheritance.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use toml::de::{DeTable, DeValue};

use super::options::{Kind, Options, Text, Value};
use super::overrides::{self, Override};
use crate::base::diagnostic::{Error, Result, Source, Span};
use crate::base::text;
use crate::import::check_cells;
use crate::manifest::toml_tree::{Node, Reader};

/// The environment that `hatch run` uses if none is named.
pub const DEFAULT: &str = "default";
/// The environment that `hatch test` uses.
pub const HATCH_TEST: &str = "hatch-test";

/// The environments behind hatch's other commands. Their scripts depend on files that hatch writes.
const INTERNAL: [&str; 6] = [
    "hatch-build",
    "hatch-check-code",
    "hatch-check-fmt",
    "hatch-check-types",
    "hatch-static-analysis",
    "hatch-uv",
];

/// The options that `hatch-test` starts with. The ranges cover those of every release of hatch, so
/// that they can be met on an older Python and on an earlier date.
const HATCH_TEST_DEFAULTS: &str = r#"
template = "hatch-test"
dependencies = [
    "coverage-enable-subprocess==1.0",
    "coverage[toml]~=7.4",
    "pytest>=8.1,<10",
    "pytest-mock~=3.12",
    "pytest-randomly~=3.15",
    "pytest-rerunfailures~=14.0",
    "pytest-xdist[psutil]~=3.5",
]
scripts.run = "pytest{env:HATCH_TEST_ARGS:} {args}"
scripts.run-cov = "coverage run -m pytest{env:HATCH_TEST_ARGS:} {args}"
scripts.cov-combine = "coverage combine"
scripts.cov-report = "coverage report"
matrix = [{ python = ["3.15", "3.15t", "3.14", "3.14t", "3.13", "3.12", "3.11", "3.10"] }]
"#;

/// One table of `matrix`, which lists the values of each variable.
pub type Matrix = IndexMap<String, Vec<Text>>;

/// One table of `envs`.
#[derive(Debug, Clone, Default)]
pub struct Definition {
    pub options: Options,
    pub matrices: Option<Vec<Matrix>>,
    pub overrides: Option<Vec<Override>>,
    /// What may change the environment, but cannot be carried over.
    pub unsupported: Vec<String>,
}

/// A project's hatch environments. Each already has what it inherits.
#[derive(Debug, Default)]
pub struct Config {
    pub definitions: IndexMap<String, Definition>,
    /// Whether the project installs plugins, which may read options that hatch itself ignores.
    pub has_plugins: bool,
    pub warnings: Vec<String>,
}

/// A file, with the table in it that configures hatch.
struct File<'i> {
    reader: Reader<'i>,
    table: DeTable<'i>,
}

impl<'i> File<'i> {
    fn parse(source: &'i Arc<Source>) -> Result<Self> {
        let reader = Reader(source);
        let mut table = reader.parse()?;
        if source.path.ends_with("pyproject.toml") || table.contains_key("tool") {
            let tool = table.get("tool");
            let hatch = tool.and_then(|tool| tool.get_ref().get("hatch")?.get_ref().as_table());
            table = hatch.cloned().unwrap_or_default();
        }
        Ok(Self { reader, table })
    }
}

/// Returns those of `hatch.toml` and `pyproject.toml` that exist. A key of the first hides the same
/// key of the second.
fn sources(root: &Path) -> Result<Vec<Arc<Source>>> {
    let names = ["hatch.toml", "pyproject.toml"].into_iter();
    names
        .filter(|name| root.join(name).is_file())
        .map(|name| text::read(&root.join(name), name))
        .collect()
}

/// Returns the file that defines the project's environments. A project that only builds with
/// hatchling has none.
pub fn find(root: &Path) -> Result<Option<Arc<Source>>> {
    for source in sources(root)? {
        let file = File::parse(&source)?;
        if let Some(envs) = file.table.get("envs") {
            let mut names = file.reader.table(envs, "`envs`")?.keys();
            let has_own = names.any(|name| !INTERNAL.contains(&name.get_ref().as_ref()));
            return Ok(has_own.then(|| Arc::clone(&source)));
        }
    }
    Ok(None)
}

/// Returns whether a file that the user names has hatch environments.
pub fn is_configured_by(source: &Source) -> bool {
    let has_envs = || {
        let document: toml::Table = source.text.parse().ok()?;
        Some(document.get("tool")?.get("hatch")?.get("envs")?.is_table())
    };
    source.path.ends_with("hatch.toml") || has_envs() == Some(true)
}

impl Config {
    /// Reads the environments in `source`. The other file in `root` may add settings for them.
    pub fn read(source: &Arc<Source>, root: &Path) -> Result<Self> {
        let mut sources = sources(root)?;
        if !sources.iter().any(|other| other.path == source.path) {
            sources.insert(0, Arc::clone(source));
        }
        let files: Vec<File> = sources.iter().map(File::parse).collect::<Result<_>>()?;
        let get = |key: &str| {
            let mut files = files.iter();
            files.find_map(|file| Some((file.reader, file.table.get(key)?)))
        };
        let mut config = Self::default();
        config.definitions.entry(DEFAULT.to_owned()).or_default();
        if let Some((reader, envs)) = get("envs") {
            for (name, node) in reader.table(envs, "`envs`")? {
                config.add(reader, name.get_ref(), node)?;
            }
        }
        if let Some((reader, node)) = get("sources") {
            let message = format!("{}: `sources` is not supported", reader.span(node));
            config.definitions[DEFAULT].unsupported.push(message);
        }
        if let Some((reader, node)) = get("env") {
            config.read_shared_settings(reader, reader.table(node, "`env`")?)?;
        }
        check_cells(config.definitions.len(), source)?;
        config.inherit()?;
        config
            .definitions
            .retain(|name, _| !INTERNAL.contains(&name.as_str()));
        Ok(config)
    }

    fn add<'i>(&mut self, reader: Reader<'i>, name: &str, node: &Node<'i>) -> Result<()> {
        let definition = self.definitions.entry(name.to_owned()).or_default();
        if name == HATCH_TEST {
            definition.read_test_defaults()?;
        }
        let table = reader.table(node, &format!("the environment `{name}`"))?;
        definition.read(reader, table)
    }

    /// Reads the table `env`, which has the plugins and the settings for all environments.
    fn read_shared_settings<'i>(&mut self, reader: Reader<'i>, table: &DeTable<'i>) -> Result<()> {
        if let Some(node) = table.get("requires") {
            self.has_plugins = !reader.list(node, "`requires`")?.is_empty();
        }
        if let Some(node) = table.get("lock-envs")
            && let flag @ Value::Flag(true) = Value::read(reader, "locked", node)?
        {
            for Definition { options, .. } in self.definitions.values_mut() {
                let locked = options.0.entry("locked".to_owned());
                locked.or_insert((flag.clone(), reader.span(node)));
            }
        }
        let Some(collectors) = table.get("collectors") else {
            return Ok(());
        };
        for (collector, settings) in reader.table(collectors, "`collectors`")? {
            if collector.get_ref() == DEFAULT {
                continue;
            }
            // A collector with a table for each environment changes only those environments.
            let settings = reader.table(settings, "a collector")?;
            let is_for_some =
                !settings.is_empty() && settings.values().all(|node| node.get_ref().is_table());
            let span = reader.span(collector);
            let message = format!("{span}: the environment collector `{collector}` is a plugin");
            for (name, definition) in &mut self.definitions {
                if !is_for_some || settings.contains_key(name.as_str()) {
                    definition.unsupported.push(message.clone());
                }
            }
            let is_listed = |name: &&str| self.definitions.contains_key(*name);
            let names = settings.keys().map(|name| name.get_ref().as_ref());
            for name in names.filter(|name| is_for_some && !is_listed(name)) {
                self.warnings
                    .push(format!("{message}, so `{name}` is left out"));
            }
        }
        Ok(())
    }

    /// Gives each environment the options of its template, and of that template's template.
    fn inherit(&mut self) -> Result<()> {
        for (name, Definition { options, .. }) in &mut self.definitions {
            if let Some((flag @ Value::Flag(true), span)) = options.0.shift_remove("detached") {
                let template = Value::Text(Text {
                    text: name.clone(),
                    span: span.clone(),
                });
                options
                    .0
                    .insert("template".into(), (template, span.clone()));
                options.0.insert("skip-install".into(), (flag, span));
            }
        }
        let written = self.definitions.clone();
        for (name, definition) in &mut self.definitions {
            let mut chain = vec![name.as_str()];
            let mut template = written[name].options.text("template");
            loop {
                let name = template.map_or(DEFAULT, |template| &template.text);
                if chain.last() == Some(&name) {
                    break;
                }
                let parent = match written.get(name) {
                    Some(parent) if !chain.contains(&name) => parent,
                    parent => {
                        let mut named = chain.iter().rev();
                        let named = named.find_map(|name| written[*name].options.text("template"));
                        let span = named.map(|template| &template.span);
                        return Err(bad_template(name, parent.is_some(), span, &written));
                    }
                };
                definition.inherit(parent);
                chain.push(name);
                template = parent.options.text("template");
            }
        }
        Ok(())
    }
}

/// Returns the error for a template that does not exist, or that `exists` but is part of a circle.
fn bad_template(
    name: &str,
    exists: bool,
    span: Option<&Span>,
    known: &IndexMap<String, Definition>,
) -> Error {
    let error = if exists {
        Error::usage(format!("the environment `{name}` inherits from itself"))
            .hint("set `template` to the environment's own name in one of them")
    } else {
        Error::usage(format!("there is no environment `{name}`")).suggest(name, known.keys())
    };
    span.into_iter().fold(error, Error::at)
}

impl Definition {
    fn read_test_defaults(&mut self) -> Result<()> {
        let source = Source::new(HATCH_TEST, "", HATCH_TEST_DEFAULTS.to_owned());
        let reader = Reader(&source);
        self.read(reader, &reader.parse()?)
    }

    fn read<'i>(&mut self, reader: Reader<'i>, table: &DeTable<'i>) -> Result<()> {
        for (key, node) in table {
            match key.get_ref().as_ref() {
                "matrix" => {
                    let tables = reader.list(node, "`matrix`")?.iter();
                    let matrices = tables.map(|table| read_matrix(reader, table));
                    self.matrices = Some(matrices.collect::<Result<_>>()?);
                }
                "overrides" => self.overrides = Some(overrides::read(reader, node)?),
                // An empty table of this kind changes nothing.
                option
                    if Kind::of(option) == Kind::Unsupported
                        && matches!(node.get_ref(), DeValue::Table(table) if table.is_empty()) => {}
                option => {
                    let value = (Value::read(reader, option, node)?, reader.span(key));
                    self.options.0.insert(option.to_owned(), value);
                }
            }
        }
        Ok(())
    }

    /// Takes over everything but the matrix.
    fn inherit(&mut self, template: &Self) {
        self.options.inherit(&template.options);
        self.unsupported.extend(template.unsupported.clone());
        if self.overrides.is_none() {
            self.overrides.clone_from(&template.overrides);
        }
    }
}

/// Reads one table of `matrix`. The variable for Python comes first, as it does in the names.
fn read_matrix<'i>(reader: Reader<'i>, node: &Node<'i>) -> Result<Matrix> {
    let mut matrix = Matrix::new();
    for (variable, values) in reader.table(node, "an entry of `matrix`")? {
        let list = Text::read_list(reader, values, variable.get_ref())?;
        if list.is_empty() {
            let message = format!("the matrix variable `{variable}` has no values");
            return Err(reader.span(values).error(message));
        }
        matrix.insert(variable.to_string(), list);
    }
    let problem = match (matrix.get_index_of("python"), matrix.get_index_of("py")) {
        (Some(_), Some(_)) => "a matrix cannot have both `py` and `python`",
        _ if matrix.is_empty() => "a matrix needs at least one variable",
        (python, py) => {
            matrix.move_index(python.or(py).unwrap_or(0), 0);
            return Ok(matrix);
        }
    };
    Err(reader.span(node).error(problem))
}
