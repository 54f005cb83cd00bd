//! Reads conda's `environment.yml`. It has no commands, so its one cell runs the tests that `init`
//! finds.

mod spec;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use self::spec::{Origin, Spec};
use super::draft::{Setting, literal};
use super::environment::{Environment, Setup};
use super::init::Tests;
use super::yaml::{self, Node};
use crate::base::diagnostic::{Result, Source};
use crate::base::host::{Host, Platform};
use crate::base::{paths, text};
use crate::deps::pyproject::{self, PyProject};
use crate::manifest::matrix::Value;
use crate::manifest::system::CondaSpec;
use crate::python::{PythonRequest, Requirement};

/// The channels whose packages conda-forge has too.
const MAIN_CHANNELS: [&str; 5] = ["conda-forge", "defaults", "nodefaults", "anaconda", "main"];

/// Returns the environment file in `root`, if there is one.
pub fn find(root: &Path) -> Result<Option<Arc<Source>>> {
    let mut names = ["environment.yml", "environment.yaml"].into_iter();
    let Some(name) = names.find(|name| root.join(name).is_file()) else {
        return Ok(None);
    };
    let source = text::read(&root.join(name), name)?;
    Ok(is_configured_by(&source).then_some(source))
}

/// Returns whether a file is a conda environment. Other programs have files of the same name.
pub fn is_configured_by(source: &Source) -> bool {
    let mut lines = source.text.lines();
    paths::file_name(&source.path).contains("env")
        && lines.any(|line| line.starts_with("dependencies:"))
}

/// Reads the environment in `source`, which [`find`] returned.
pub fn read(source: &Arc<Source>, host: &Host) -> Result<Setup> {
    let root = source.path.parent().unwrap_or(Path::new("."));
    let (mut cell, warnings) = read_packages(source, host.platform)?;
    let tests = Tests::guess(root);
    tests.add_to(&mut cell);
    // Without a project to say otherwise, all but the tests' tools are what the code needs to run.
    if !pyproject::is_project(root, PyProject::read(root, root)?.as_ref()) {
        let listed = std::mem::take(&mut cell.packages.tools).into_iter();
        let (tools, runtime): (Vec<_>, Vec<_>) = listed.partition(|line| is_tool(line));
        cell.packages.tools = tools;
        cell.packages.runtime.extend(runtime);
    }
    Ok(Setup {
        environments: vec![cell],
        warnings,
    })
}

/// Reads only what the file itself lists. Returns an environment without steps, and the warnings.
pub fn read_packages(
    source: &Arc<Source>,
    platform: Platform,
) -> Result<(Environment, Vec<String>)> {
    let document = yaml::parse(source)?;
    let name = document.get("name").filter(|name| !name.is_null());
    let mut reader = Reader::new(name.and_then(Node::text).unwrap_or("tests"), platform);
    for channel in document.get("channels").map_or(&[][..], Node::items) {
        reader.check_channel(channel.text().unwrap_or_default(), &channel.span);
    }
    let Some(dependencies) = document.get("dependencies") else {
        return Err(document.span.error("the file has no `dependencies`"));
    };
    for entry in dependencies.items() {
        reader.add(entry);
    }
    let variables = document.get("variables").and_then(Node::map);
    for (name, value) in variables.into_iter().flatten() {
        let not_text = || value.span.error("a variable must have a single value");
        let value = literal(value.text().ok_or_else(not_text)?);
        reader.cell.env.insert(name.clone(), value);
    }
    Ok(reader.finish(&dependencies.span))
}

/// Returns whether a line of a requirements file is for testing, checking or packaging.
fn is_tool(line: &str) -> bool {
    let name = line.parse::<Requirement>().ok().and_then(|line| line.name);
    let name = name.as_ref().map_or(line, |name| name.as_str());
    let tools = "black build coverage flake8 freezegun hypothesis isort mock mypy pip pre-commit \
        pylint ruff setuptools sphinx twine wheel";
    name.contains("test") || name.contains("dev") || tools.split_whitespace().any(|t| t == name)
}

struct Reader {
    cell: Environment,
    platform: Platform,
    /// The entries of `system.conda`.
    system: Vec<String>,
    /// The names of the conda packages that come from the package index.
    from_index: Vec<String>,
    warnings: Vec<String>,
}

impl Reader {
    fn new(name: &str, platform: Platform) -> Self {
        Self {
            cell: Environment {
                name: name.to_owned(),
                is_default: true,
                ..Environment::default()
            },
            platform,
            system: Vec::new(),
            from_index: Vec::new(),
            warnings: Vec::new(),
        }
    }

    fn finish(mut self, place: &dyn Display) -> (Environment, Vec<String>) {
        if !self.system.is_empty() {
            let system = Setting::list("system.conda", self.system);
            self.cell.settings.push(system);
        }
        if !self.from_index.is_empty() {
            self.warnings.push(format!(
                "{place}: these Python packages come from the package index, and not from conda: {}",
                self.from_index.join(", ")
            ));
        }
        (self.cell, self.warnings)
    }

    fn refuse(&mut self, place: &dyn Display, problem: &str) {
        self.cell.unsupported.push(format!("{place}: {problem}"));
    }

    fn check_channel(&mut self, channel: &str, place: &dyn Display) {
        if !MAIN_CHANNELS.contains(&channel) {
            // The name is left out of the message, because it may be a URL with a token.
            let problem = "conda-forge is the only channel that envgrid uses";
            self.refuse(place, problem);
        }
    }

    /// Adds one entry of `dependencies`.
    fn add(&mut self, entry: &Node) {
        if let Some(text) = entry.text() {
            return self.add_package(text, &entry.span);
        }
        let Some(map) = entry.map() else {
            return self.refuse(&entry.span, "expected a package, or `pip:` with a list");
        };
        for (key, value) in map {
            let applies = match key.as_str() {
                "pip" => {
                    value.items().iter().for_each(|line| self.add_pip(line));
                    continue;
                }
                "sel(unix)" => self.platform != Platform::Windows,
                "sel(linux)" => self.platform == Platform::Linux,
                "sel(osx)" => self.platform == Platform::Macos,
                "sel(win)" => self.platform == Platform::Windows,
                _ => return self.refuse(&value.span, &format!("`{key}` is not supported")),
            };
            self.warnings.push(format!(
                "{}: `{key}` was decided by this machine's platform",
                value.span
            ));
            if applies {
                self.add(value);
            }
        }
    }

    fn add_pip(&mut self, line: &Node) {
        match line.text() {
            // conda's own documentation writes `-r file:requirements.txt`.
            Some(text) if text.starts_with("-r file:") && !text.contains("://") => {
                let line = literal(&text.replacen("file:", "", 1));
                self.cell.packages.add_line(&line);
            }
            Some(text) => self.cell.packages.add_line(&literal(text)),
            None => self.refuse(&line.span, "expected a line of a requirements file"),
        }
    }

    fn add_package(&mut self, text: &str, place: &dyn Display) {
        let unsupported = "this way to name a package or its version is not supported";
        let Some(spec) = Spec::parse(text) else {
            return self.refuse(place, unsupported);
        };
        if let Some(channel) = spec.channel {
            self.check_channel(channel, place);
        }
        let range = spec.range.as_str();
        let is_valid = match spec.origin() {
            Origin::Nowhere => true,
            Origin::Interpreter if range.is_empty() => true,
            Origin::Interpreter => {
                let exact = range.strip_prefix("==").filter(|_| !range.contains(','));
                let python = exact.map_or(range, |version| version.trim_end_matches(".*"));
                let value = Value::Text(python.to_owned());
                self.cell.keys.insert("python".to_owned(), value);
                python.parse::<PythonRequest>().is_ok()
            }
            Origin::CondaForge => {
                let entry = format!("{}{}", spec.name, range.replace("==", "="));
                let is_valid = CondaSpec::try_from(entry.clone()).is_ok();
                self.system.extend(is_valid.then_some(entry));
                is_valid
            }
            // conda needs pip only to install the `pip` section.
            Origin::Index("pip") => true,
            Origin::Index(name) => {
                let line = format!("{name}{range}");
                let is_valid = line.parse::<Requirement>().is_ok();
                if is_valid {
                    self.cell.packages.add_line(&line);
                    self.from_index.push(name.to_owned());
                }
                is_valid
            }
        };
        if !is_valid {
            self.cell.keys.retain(|_, _| spec.name != "python");
            self.refuse(place, unsupported);
        }
    }
}
