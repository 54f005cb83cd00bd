//! Reads tox's configuration, in INI or in TOML.

mod commands;
mod condition;
mod config;
mod env;
mod factors;
mod install;
mod keys;
mod lists;
mod names;
mod products;
mod replace;
mod substitute;
mod translate;
mod variables;

use std::path::Path;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use self::config::Config;
use self::env::Env;
use self::translate::Translator;
use super::cellwise::set;
use super::draft::Row;
use super::environment::{Request, Setup};
use crate::base::diagnostic::{Error, Result, Source};
use crate::base::host::Host;
use crate::base::{paths, text};

/// The largest number of environments that may fail to translate before the whole file is refused.
/// Each may have used up the limits on substitutions, so this bounds the time.
const MAX_UNREADABLE: usize = 20;

/// The files that can configure tox, in the order in which tox looks for them.
const FILES: [&str; 4] = ["tox.ini", "setup.cfg", "pyproject.toml", "tox.toml"];
/// The most factors outside the env list that become an axis, so that a manifest has their cells.
const MAX_OPTIONAL_FACTORS: usize = 3;

/// Returns tox's file in `root`. A `tox.ini` that holds only other tools' settings does not count.
pub fn find(root: &Path) -> Result<Option<Arc<Source>>> {
    for name in FILES.into_iter().filter(|name| root.join(name).is_file()) {
        let source = text::read(&root.join(name), name)?;
        if is_configured_by(&source) {
            return Ok(Some(source));
        }
    }
    Ok(None)
}

/// Returns whether a file holds settings of tox.
pub fn is_configured_by(source: &Source) -> bool {
    let starts: &[&str] = match paths::file_name(&source.path).to_lowercase().as_str() {
        "tox.toml" => return true,
        "pyproject.toml" => &["[tool.tox]", "[tool.tox."],
        "setup.cfg" => &["[tox:tox]"],
        _ if config::is_toml(source) => &["[tool.tox", "[env_run_base]", "env_list"],
        _ => &["[tox]", "[tox:", "[testenv"],
    };
    let mut lines = source.text.lines();
    lines.any(|line| starts.iter().any(|start| line.starts_with(start)))
}

/// Reads every environment that the file defines, and those that `request` makes up from factors.
pub fn read(source: &Arc<Source>, request: Request<'_>, host: &Host) -> Result<Setup> {
    let config = Config::parse(source, request.args)?;
    let mut core = Env::core(&config, host);
    let in_file = |error: Error| error.context(&source.name);
    let mut defaults = lists::env_list(&mut core).map_err(in_file)?;
    super::check_cells(defaults.len(), source)?;
    let labels = lists::labels(&mut core).map_err(in_file)?;
    let conditions = names::conditions(&config);

    let sections = config.env_sections.keys();
    let sections = sections.filter(|name| !name.starts_with('.'));
    let mut declared = defaults.clone();
    declared.extend(sections.chain(labels.values().flatten()).cloned());
    let in_matrix = matrix(&defaults, &declared, &conditions);
    let mut all: IndexSet<String> = declared.iter().chain(in_matrix.keys()).cloned().collect();
    let chosen = host
        .vars
        .non_empty("TOXENV")
        .filter(|_| request.args.is_some());
    if let Some(chosen) = chosen.and_then(|list| factors::expand(list).ok()) {
        defaults = chosen.into_iter().collect();
    }
    let known: IndexSet<&str> = (declared.iter().chain(&conditions))
        .flat_map(|name| names::factors_of(name))
        .collect();
    let is_known = |factor: &str| known.contains(factor) || names::is_interpreter(factor);
    // `py3.12` would miss the conditions on `py312`, so it gets a suggestion instead of a cell.
    let is_misspelled =
        |name: &str| name.contains('.') && declared.contains(&name.replace('.', ""));
    let can_make = |name: &&String| {
        !labels.contains_key(*name) && !is_misspelled(name) && name.split('-').all(is_known)
    };
    all.extend(
        request
            .names
            .iter()
            .filter(can_make)
            .chain(&defaults)
            .cloned(),
    );
    super::check_cells(all.len(), source)?;

    let mut translator = Translator::new(core).map_err(in_file)?;
    let (mut environments, mut unreadable) = (Vec::new(), 0);
    for name in in_running_order(&all, &defaults, &in_matrix) {
        let in_environment =
            |error: Error| error.context(format!("{}, environment `{name}`", source.name));
        let mut environment = match translator.translate(name) {
            Ok(environment) => environment,
            Err(error) => {
                unreadable += 1;
                if unreadable == all.len() || unreadable > MAX_UNREADABLE {
                    return Err(in_environment(error));
                }
                (translator.refusing(name, &error)).map_err(in_environment)?
            }
        };
        environment.is_default = defaults.contains(name);
        environment.axes = in_matrix.get(name).cloned();
        let own_labels = labels.iter().filter(|(_, names)| names.contains(name));
        environment
            .labels
            .extend(own_labels.map(|(label, _)| label.clone()));
        environments.push(environment);
    }
    Ok(Setup {
        environments,
        warnings: translator.into_warnings(),
    })
}

/// Returns all names. The default ones keep their order, and each is followed by its variants.
fn in_running_order<'a>(
    all: &'a IndexSet<String>,
    defaults: &'a IndexSet<String>,
    in_matrix: &'a IndexMap<String, Row>,
) -> IndexSet<&'a String> {
    let mut ordered = IndexSet::new();
    for name in defaults {
        ordered.insert(name);
        let next = in_matrix.get_index_of(name).map_or(usize::MAX, |at| at + 1);
        let following = in_matrix.keys().skip(next);
        ordered.extend(following.take_while(|name| !defaults.contains(*name)));
    }
    ordered.extend(all);
    ordered
}

/// Returns the environments that form a matrix, with their values. These are the default ones that
/// name an interpreter, and their variants with a factor that only conditions use, such as
/// `coverage`.
fn matrix(
    defaults: &IndexSet<String>,
    declared: &IndexSet<String>,
    conditions: &IndexSet<String>,
) -> IndexMap<String, Row> {
    let used: IndexSet<&str> = declared.iter().flat_map(|name| name.split('-')).collect();
    let is_optional = |factor: &&str| {
        !factor.contains(['-', '!'])
            && !used.contains(factor)
            && !names::is_interpreter(factor)
            && !names::HOST_FACTORS.contains(factor)
    };
    let mut optional = Vec::from_iter(conditions.iter().map(String::as_str).filter(is_optional));
    let regular = defaults.iter().map(String::as_str);
    let regular = Vec::from_iter(regular.filter(|name| factors::split_python(name).0.is_some()));
    if optional.len() > MAX_OPTIONAL_FACTORS || regular.len() * 4 > super::MAX_CELLS {
        optional.clear();
    }
    let mut cells = IndexMap::new();
    for (name, row) in regular.iter().zip(names::axes(&regular)) {
        for factor in [""].iter().chain(&optional) {
            let mut row = row.clone();
            if !optional.is_empty() {
                set(&mut row, "variant", factor);
            }
            let name = format!("{name}-{factor}");
            cells.insert(name.trim_end_matches('-').to_owned(), row);
        }
    }
    cells
}
