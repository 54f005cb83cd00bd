//! Writes a draft as the text of a manifest.

mod inline;
mod settings;
mod steps;

use std::collections::HashSet;

use self::inline::{inline, key, list, string};
use super::cellwise::make_unique;
use super::draft::{Draft, Row};
use super::shape;
use crate::base::diagnostic::{Error, Result, Source};
use crate::base::host::Host;
use crate::manifest::matrix::expand::Matrix;
use crate::manifest::matrix::{Cell, CellId, Value};
use crate::manifest::template::{Template, Variable};
use crate::manifest::{self, Manifest};

/// Returns the manifest for a draft. The caller checks it by parsing it.
pub fn manifest(draft: &Draft, host: &Host) -> Result<String> {
    let (in_matrix, named) = draft.cells.split_at(draft.cells.len() - draft.named_count);
    let named_tables: Vec<String> = named.iter().map(named_table).collect();
    let (matrix, cells) = matrix(draft, in_matrix, &named_tables.concat(), host)?;
    let settings = settings::Layers::new(draft, &cells);
    let steps = steps::Steps::new(draft, &cells);

    let mut text = settings.top_level_keys();
    if !draft.order.is_empty() {
        text += &list("order", draft.order.iter().map(|id| string(id)));
    }
    if !matrix.is_empty() {
        text += &format!("\n{matrix}");
    }
    text += &format!("{}{}", settings.tables(), steps.shared());
    for (table, cell) in named_tables.iter().zip(in_matrix.len()..) {
        text += &format!("{table}{}{}", settings.of_named(cell), steps.of_named(cell));
    }
    Ok(text.trim_start().to_owned())
}

/// Writes the start of a `[cell.NAME]`.
fn named_table(row: &Row) -> String {
    let name = row.get("name").map(Value::to_string).unwrap_or_default();
    let keys = row.iter().filter(|(name, _)| *name != "name");
    let lines = keys.map(|(name, value)| format!("{} = {}\n", key(name), inline(value)));
    format!("\n[cell.{}]\n{}", key(&name), lines.collect::<String>())
}

/// Returns the `[matrix]` for `cells`, and all the cells as envgrid reads them back. `named` is the
/// text of the named cells.
fn matrix(draft: &Draft, cells: &[Row], named: &str, host: &Host) -> Result<(String, Vec<Cell>)> {
    let parse = |text: &str| {
        let source = Source::new(manifest::FILE_NAME, "", format!("{text}{named}"));
        Manifest::parse(&source, host)
    };
    if cells.is_empty() {
        return Ok((String::new(), parse("")?.cells));
    }
    // A value goes into `defaults` if every cell has it, and the written matrix lacks its key.
    let is_constant = |(key, value): &(String, Value)| {
        let is_written = draft.written.as_ref().is_some_and(|matrix| {
            matrix.axes.contains_key(key) || matrix.include.iter().any(|row| row.contains_key(key))
        });
        !is_written && key != "name" && cells.iter().all(|cell| cell.get(key) == Some(value))
    };
    let constants: Row = cells[0].clone().into_iter().filter(is_constant).collect();
    let rows: Vec<Row> = cells
        .iter()
        .map(|cell| {
            cell.clone()
                .into_iter()
                .filter(|(key, _)| !constants.contains_key(key))
                .collect()
        })
        .collect();
    let unnamed_rows: Vec<Row> = rows
        .iter()
        .map(|row| {
            row.clone()
                .into_iter()
                .filter(|(key, _)| key != "name")
                .collect()
        })
        .collect();
    let include_only = |include| {
        Some(Matrix {
            include,
            ..Matrix::default()
        })
    };
    // These are the ways to write the matrix, best first. The first that parses is used.
    let shapes: [&dyn Fn() -> Option<Matrix<Value>>; 5] = [
        &|| {
            draft
                .written
                .clone()
                .filter(|matrix| matrix.expand(Value::eq).is_ok_and(|cells| cells == rows))
        },
        &|| {
            let mut matrix = shape::factor(&rows)?;
            // With a template for the names, the order of the axes does not change any id.
            if draft.name_template.is_some() {
                (matrix.axes).sort_by_cached_key(|_, values| values.len() == 1);
            }
            Some(matrix)
        },
        &|| (rows.len() == 1 && unnamed_rows[0].is_empty()).then(Matrix::default),
        &|| include_only(rows.clone()),
        &|| include_only(with_unique_names(&rows)),
    ];
    let mut defaults = constants.clone();
    defaults.extend(empty_defaults(draft));
    if let Some(template) = &draft.name_template {
        defaults.insert("name".to_owned(), Value::Text(template.clone()));
    }
    let mut texts = shapes
        .into_iter()
        .filter_map(|shape| shape())
        .map(|matrix| matrix_table(&matrix, &defaults));
    let mut last_error = Error::usage("the matrix has no cells");
    let found = texts.find_map(|text| {
        parse(&text)
            .map_err(|error| last_error = error)
            .ok()
            .map(|manifest| (text, manifest.cells))
    });
    found.ok_or_else(|| last_error.context("cannot write this matrix as a manifest"))
}

/// Returns an empty default for each key that a template uses and some cell lacks. Providers treat
/// a missing key as empty, but in a template it is an error.
fn empty_defaults(draft: &Draft) -> Row {
    let steps = draft.steps.iter().map(|step| &step.item);
    let texts = steps.flat_map(|step| {
        let others = step.cwd.iter().chain(step.env.values());
        others.chain(&step.default_args).chain([&step.run])
    });
    let texts = texts.chain(draft.env.iter().map(|variable| &variable.item.1));
    let templates: Vec<Template> = texts.filter_map(|text| text.parse().ok()).collect();
    let keys =
        templates
            .iter()
            .flat_map(Template::variables)
            .filter_map(|variable| match variable {
                Variable::Matrix(key) => Some(key),
                _ => None,
            });
    let is_missing = |key: &&String| {
        let has = |cell: &Row| {
            cell.contains_key(*key)
                || key
                    .split_once('.')
                    .is_some_and(|(outer, _)| cell.contains_key(outer))
        };
        !Cell::IMPLIED.contains(&key.as_str())
            && !matches!(key.as_str(), "python" | "os")
            && !draft.cells.iter().all(has)
    };
    keys.filter(is_missing)
        .map(|key| (key.clone(), Value::Text(String::new())))
        .collect()
}

/// Returns the rows with a unique `name` in each.
fn with_unique_names(rows: &[Row]) -> Vec<Row> {
    let mut taken = HashSet::new();
    let name = |row: &Row| {
        let values = row.iter().map(|(key, value)| (key.as_str(), value));
        let id = row.get("name").map_or_else(
            || CellId::from_values(values),
            |name| CellId::from_name(&name.to_string()),
        );
        let name = make_unique(&id.as_str()[..id.as_str().len().min(90)], &mut taken);
        row.clone()
            .into_iter()
            .chain([("name".to_owned(), Value::Text(name))])
            .collect()
    };
    rows.iter().map(name).collect()
}

fn matrix_table(matrix: &Matrix<Value>, defaults: &Row) -> String {
    let mut text = "[matrix]\n".to_owned();
    for (name, values) in &matrix.axes {
        text += &list(name, values.iter().map(inline));
    }
    for (name, rows) in [("exclude", &matrix.exclude), ("include", &matrix.include)] {
        if !rows.is_empty() {
            text += &list(
                name,
                rows.iter().map(|row| inline(&Value::Table(row.clone()))),
            );
        }
    }
    if !defaults.is_empty() {
        text += &format!("defaults = {}\n", inline(&Value::Table(defaults.clone())));
    }
    text
}
