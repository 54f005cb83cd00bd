//! Reads a project's hatch environments. Each script of each environment becomes a cell, which is
//! named by what follows `hatch run`.

mod command;
mod config;
mod defaults;
mod format;
mod hatch_test;
mod matrix;
mod options;
mod overrides;
mod scripts;
mod translate;
mod variables;

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;

use self::config::{Config, DEFAULT, HATCH_TEST};
pub use self::config::{find, is_configured_by};
use self::matrix::Instance;
use self::options::Text;
use self::translate::{Project, Translation};
use super::check_cells;
use super::environment::{Environment, Request, Setup};
use super::init::Tests;
use crate::base::diagnostic::{Result, Source};
use crate::cache::context::Context;
use crate::deps::pyproject::PyProject;
use crate::manifest::matrix::{CellId, Value};
use crate::python::{PythonRequest, Requirement};

/// The programs that can follow `hatch run` although no dependency has their name.
const COMMON_PROGRAMS: [&str; 5] = ["python", "pytest", "coverage", "mypy", "ruff"];

/// Reads the environments in `source`, which [`find`] returned.
pub fn read(source: &Arc<Source>, request: Request<'_>, context: &Context) -> Result<Setup> {
    let root = source.path.parent().unwrap_or(Path::new("."));
    let config = Config::read(source, root)?;
    let pyproject = PyProject::read(root, root)?;
    let project = Project {
        root,
        pyproject: pyproject.as_ref(),
        host: &context.host,
        has_plugins: config.has_plugins,
    };
    let counts = config.definitions.values().map(matrix::count);
    check_cells(counts.fold(0, usize::saturating_add), source)?;
    let definitions = config.definitions.iter();
    let instances: Vec<Instance> = definitions
        .flat_map(|(name, definition)| matrix::expand(name, definition, &context.host))
        .collect();
    let mut translations: Vec<Translation> = instances
        .iter()
        .map(|instance| Translation::new(instance, &project))
        .collect();
    let counts = translations.iter().map(|one| one.scripts.0.len());
    check_cells(counts.sum(), source)?;

    let mut warnings: IndexSet<String> = config.warnings.iter().cloned().collect();
    if request.args.is_none() {
        warnings.extend(host_warnings(&config));
    }
    let test_script = defaults::test_script(&translations);
    let guess = test_script.is_none().then(|| Tests::guess(root));
    let (test_definition, test_script) = test_script.unwrap_or_else(|| {
        let definition = defaults::test_environment(|name| config.definitions.contains_key(name));
        (definition.to_owned(), GUESSED_SCRIPT.to_owned())
    });
    let in_matrix = translations.iter().filter(|one| one.base.axes.is_some());
    let matrix_scripts: IndexSet<String> = in_matrix
        .flat_map(|one| one.scripts.0.keys().cloned())
        .collect();
    let mut environments = Vec::new();
    for translation in &mut translations {
        let instance = translation.instance;
        let has_tests = instance.definition == test_definition;
        let mut cells = Vec::new();
        for (script, commands) in runnable(translation, request, source) {
            cells.push((translation.cell(&script, &commands), script));
        }
        if let Some(guess) = guess.as_ref().filter(|_| has_tests) {
            let mut cell = translation.base.clone();
            guess.add_to(&mut cell);
            cells.retain(|(_, script)| script != GUESSED_SCRIPT);
            cells.push((cell, GUESSED_SCRIPT.to_owned()));
        }
        for (mut cell, script) in cells {
            cell.name = qualified(&instance.name, &script);
            cell.is_default = has_tests && script == test_script;
            // In the matrix, one selector can cover all the cells of a script.
            if matrix_scripts.contains(&script) {
                cell.axes.get_or_insert_default();
            }
            if let Some(axes) = &mut cell.axes {
                axes.insert(
                    "environment".into(),
                    Value::Text(instance.definition.clone()),
                );
                axes.insert("script".into(), Value::Text(script.clone()));
            }
            // hatch leaves such an environment out when it runs a whole matrix.
            if !instance.variables.is_empty() && !is_python_allowed(&cell, pyproject.as_ref()) {
                cell.is_default = false;
            } else {
                cell.labels = labels(instance, &script, cell.is_default, request);
            }
            environments.push(cell);
        }
        warnings.extend(translation.warnings.drain(..));
    }
    separate_ids(&mut environments, &mut warnings, &source.name);
    if test_definition == HATCH_TEST {
        keep_one_default(&mut environments, context);
    }
    Ok(Setup {
        environments,
        warnings: warnings.into_iter().collect(),
    })
}

/// The name of the script that is added if none of the project's own runs its tests.
const GUESSED_SCRIPT: &str = "guessed-tests";

/// Returns what follows `hatch run` for a script of an environment.
fn qualified(environment: &str, script: &str) -> String {
    match environment {
        DEFAULT => script.to_owned(),
        _ => format!("{environment}:{script}"),
    }
}

/// Returns the other names that select a script of `instance`.
fn labels(
    instance: &Instance,
    script: &str,
    runs_tests: bool,
    request: Request<'_>,
) -> Vec<String> {
    let definition = instance.definition.as_str();
    let mut labels = Vec::new();
    if !instance.variables.is_empty() {
        labels.push(qualified(definition, script));
    }
    // This longer form is rare, so it is left out of a manifest unless it is asked for.
    let in_default = format!("{DEFAULT}:{script}");
    if definition == DEFAULT && request.names.contains(&in_default) {
        labels.push(in_default);
    }
    if definition == HATCH_TEST && runs_tests {
        labels.push(HATCH_TEST.to_owned());
    }
    labels
}

/// Returns the scripts of an environment that become cells, with their commands. A script whose name
/// starts with `_` does so only if it is asked for, and so does a program such as `pytest`.
fn runnable(
    translation: &Translation<'_>,
    request: Request<'_>,
    source: &Arc<Source>,
) -> Vec<(String, Vec<Text>)> {
    let instance = translation.instance;
    let is_requested = |script: &str| {
        let names = [&instance.name, &instance.definition];
        let ids = names.map(|name| CellId::from_name(&qualified(name, script)));
        let mut requested = request.names.iter();
        requested.any(|name| ids.contains(&CellId::from_name(name)))
    };
    let mut scripts = translation.scripts.0.clone();
    scripts.retain(|name, _| !name.starts_with('_') || is_requested(name));
    let lines = translation.base.packages.tools.iter();
    let installed = lines.filter_map(|line| line.parse::<Requirement>().ok()?.name);
    let programs = installed.map(|name| name.to_string());
    for program in programs.chain(COMMON_PROGRAMS.map(str::to_owned)) {
        if is_requested(&program) {
            let command = Text {
                text: format!("{program} {{args}}"),
                span: source.span(0..0),
            };
            scripts.entry(program).or_insert(vec![command]);
        }
    }
    scripts.into_iter().collect()
}

/// Renames each cell whose id is taken, as that of the script `docs_build` is by `docs:build`.
fn separate_ids(environments: &mut [Environment], warnings: &mut IndexSet<String>, file: &str) {
    let id = |name: &str| CellId::from_name(&name.to_lowercase());
    let labels = environments.iter().flat_map(|cell| &cell.labels);
    let labels = labels.filter(|label| label.contains(':'));
    let mut taken: IndexSet<CellId> = labels.map(|label| id(label)).collect();
    // The default environment comes first, so going backwards renames its scripts and no others.
    for cell in environments.iter_mut().rev() {
        let (name, mut number) = (cell.name.clone(), 1);
        while !taken.insert(id(&cell.name)) {
            number += 1;
            cell.name = format!("{name}-{number}");
        }
        if number > 1 {
            warnings.insert(format!(
                "{file}: `{name}` would have the id of another script, so it is called `{}`",
                cell.name
            ));
        }
    }
}

fn python_of(cell: &Environment) -> Option<PythonRequest> {
    cell.keys.get("python")?.to_string().parse().ok()
}

/// Returns whether the project's `requires-python` allows the cell's Python.
fn is_python_allowed(cell: &Environment, pyproject: Option<&PyProject>) -> bool {
    let latest_patch = || {
        let python = python_of(cell)?;
        python.latest_patch(*python.version()?.release().get(1)?)
    };
    match (
        pyproject.and_then(PyProject::requires_python),
        latest_patch(),
    ) {
        (Some(range), Some(version)) => {
            cell.packages.runtime.is_empty() || range.contains(&version)
        }
        _ => true,
    }
}

/// Leaves only the cell that `hatch test` would run as a default cell.
fn keep_one_default(environments: &mut [Environment], context: &Context) {
    let platform = Value::Text(context.host.platform.to_string());
    let mut candidates = Vec::new();
    for cell in environments.iter_mut().filter(|cell| cell.is_default) {
        cell.is_default = false;
        if cell.keys.get("platform").is_none_or(|own| *own == platform) {
            candidates.push(cell);
        }
    }
    let pythons: Vec<_> = candidates.iter().map(|cell| python_of(cell)).collect();
    if let Some(cell) = candidates.get_mut(hatch_test::choose(&pythons, context)) {
        cell.is_default = true;
    }
}

/// Names what a written manifest has only in the form that it takes on this machine.
fn host_warnings(config: &Config) -> Vec<String> {
    let mut warnings = Vec::new();
    for definition in config.definitions.values() {
        let overrides = definition.overrides.iter().flatten();
        for change in overrides.filter(|change| change.depends_on_host()) {
            warnings.push(format!(
                "{}: this override was decided by this machine's platform and variables",
                change.span
            ));
        }
    }
    warnings
}
