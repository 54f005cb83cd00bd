//! Arranges the environments of tox, nox or hatch as the cells of a draft.

use indexmap::IndexSet;

use super::cellwise::set;
use super::draft::{Draft, Row, Scoped, Setting, literal};
use super::environment::{Environment, Setup};
use crate::manifest::matrix::{CellId, Value, fill_in_name};
use crate::manifest::template::{Template, Variable};
use crate::python::PythonRequest;

/// The most templates for the cells' names that are compared.
const MAX_TEMPLATES: usize = 16;

/// Returns the draft in which each environment is a cell with the environment's name.
pub fn draft(setup: Setup) -> Draft {
    let mut environments = setup.environments;
    let defaults = environments.iter().filter(|env| env.is_default);
    let reported = defaults.map(|env| Row::from([("env".to_owned(), text(&env.name))]));
    let reported = reported.collect();
    let defaults = environments.iter().filter(|env| env.is_default);
    let running_order = Vec::from_iter(defaults.map(id));
    if environments.iter().filter(|env| env.axes.is_some()).count() == 1 {
        environments.iter_mut().for_each(|env| env.axes = None);
    }
    environments.sort_by_key(|env| env.axes.is_none());
    let in_matrix = environments.partition_point(|env| env.axes.is_some());

    let mut cells: Vec<Row> = environments.iter().map(row).collect();
    let template = name_template(&cells[..in_matrix]);
    for cell in &mut cells[..in_matrix] {
        if template.as_ref().is_some_and(|name| gives_name(name, cell)) {
            cell.shift_remove("name");
        }
    }
    let mut draft = Draft::from_environments(&environments);
    // A cell with `run-as` has no `[deps]`.
    let is_job = |setting: &Scoped<Setting>| setting.item.path == ["run-as"];
    draft.runtime.take_if(|_| draft.settings.iter().any(is_job));
    Draft {
        reported,
        cells,
        named_count: environments.len() - in_matrix,
        name_template: template.map(|template| template.to_string()),
        order: order(&running_order, &environments),
        warnings: setup.warnings,
        ..draft
    }
}

fn text(text: &str) -> Value {
    Value::Text(text.to_owned())
}

fn id(environment: &Environment) -> CellId {
    CellId::from_name(&environment.name)
}

fn row(environment: &Environment) -> Row {
    let mut row = environment.keys.clone();
    row.extend(environment.axes.clone().unwrap_or_default());
    set(&mut row, "name", id(environment).as_str());
    row
}

/// Returns the manifest's `order`, which is empty if the cells are written in their running order.
fn order(running: &[CellId], written: &[Environment]) -> Vec<String> {
    let written: IndexSet<CellId> = written.iter().map(id).collect();
    let is_as_written = |ids: &[CellId]| ids.is_sorted_by_key(|id| written.get_index_of(id));
    if is_as_written(running) {
        return Vec::new();
    }
    // `*` stands for the longest stretch that is already in order.
    let mut stretches: Vec<&[CellId]> = running
        .chunk_by(|a, b| written.get_index_of(a) < written.get_index_of(b))
        .collect();
    let longest = (0..stretches.len()).max_by_key(|&index| stretches[index].len());
    let after = stretches.split_off(longest.unwrap_or_default());
    let names =
        |stretches: &[&[CellId]]| Vec::from_iter(stretches.concat().iter().map(CellId::to_string));
    [names(&stretches), vec!["*".to_owned()], names(&after[1..])].concat()
}

/// Returns the template that gives the most rows their `name`.
fn name_template(rows: &[Row]) -> Option<Template> {
    let mut candidates = Vec::from_iter(rows.iter().map(template_of).collect::<IndexSet<_>>());
    candidates.sort_by_key(|template| std::cmp::Reverse(template.matches("{{").count()));
    let templates = candidates.iter().take(MAX_TEMPLATES).rev();
    templates
        .filter_map(|template| template.parse::<Template>().ok())
        .filter(|template| template.variables().next().is_some())
        .max_by_key(|template| rows.iter().filter(|row| gives_name(template, row)).count())
}

fn gives_name(template: &Template, row: &Row) -> bool {
    let value = |key: &str| row.get(key).map(Value::to_string);
    fill_in_name(template, value)
        .is_ok_and(|name| Some(CellId::from_name(&name).to_string()) == value("name"))
}

/// Returns the row's `name` with a placeholder in the place of each value that it contains.
fn template_of(row: &Row) -> String {
    let mut values = Vec::new();
    for (key, value) in row.iter().filter(|(key, _)| *key != "name") {
        let value = value.to_string();
        if let ("python", Ok(python)) = (key.as_str(), value.parse::<PythonRequest>()) {
            values.push((python.tag(), Variable::PythonTag));
        }
        values.push((value, Variable::Matrix(key.clone())));
    }
    values.retain(|(value, _)| !value.is_empty());
    values.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
    let name = row.get("name").map(Value::to_string).unwrap_or_default();
    let (mut template, mut rest) = (String::new(), name.as_str());
    while let Some(first) = rest.chars().next() {
        let found = values.iter().position(|(value, _)| rest.starts_with(value));
        let (length, text) = match found.map(|index| values.remove(index)) {
            Some((value, variable)) => (value.len(), variable.to_string()),
            None => (first.len_utf8(), literal(&first.to_string())),
        };
        template += &text;
        rest = &rest[length..];
    }
    template
}
