//! Reads the cells from the `[matrix]` and `[cell.NAME]` tables.

use std::collections::HashMap;

use toml::de::{DeTable, DeValue};

use super::matrix::expand::{self, Matrix};
use super::matrix::{Cell, Entries, Entry, Value};
use super::settings::Settings;
use super::toml_tree::{Node, Reader};
use crate::base::diagnostic::{Error, Result, Span};
use crate::base::host::Host;

const NAMED_CELL_KEYS: [&str; 8] = [
    "os",
    "platform",
    "arch",
    "python",
    "requires",
    "release",
    "allow-failure",
    "timeout",
];

/// Returns the cells of the matrix, followed by the named cells. A manifest that defines no cell
/// gets one default cell.
pub fn read<'i>(reader: Reader<'i>, root: &DeTable<'i>, host: &Host) -> Result<Vec<Cell>> {
    let mut cells = CellList {
        all: Vec::new(),
        spans_by_id: HashMap::new(),
        host,
    };
    if let Some(node) = root.get("matrix") {
        let (matrix, defaults) = read_matrix(reader, reader.table(node, "`matrix`")?)?;
        let axes: Vec<&str> = matrix.axes.keys().map(String::as_str).collect();
        let size_check = matrix
            .size()
            .and_then(|size| expand::check_copies(size, "cells", reader.0.text.len()));
        let expanded = size_check.and_then(|()| matrix.expand(|a, b| a.value == b.value));
        let mut expanded = expanded.map_err(|error| reader.span(node).error(error))?;
        if axes.is_empty() && matrix.include.is_empty() {
            expanded.push(Entries::new());
        } else if expanded.is_empty() {
            return Err(reader
                .span(node)
                .error("the matrix has no cells: `exclude` removes them all"));
        }
        for mut entries in expanded {
            for (key, entry) in &defaults {
                entries.entry(key.clone()).or_insert_with(|| entry.clone());
            }
            cells.add(entries, &axes)?;
        }
    }
    for (name, table) in named(reader, root)? {
        reader.check_keys(
            table,
            &[&NAMED_CELL_KEYS, Settings::KEYS, &["steps", "step"]].concat(),
        )?;
        let mut entries = Entries::from([("name".to_owned(), name)]);
        for (key, node) in table
            .iter()
            .filter(|(key, _)| NAMED_CELL_KEYS.contains(&key.get_ref().as_ref()))
        {
            entries.insert(key.to_string(), reader.entry(node)?);
        }
        cells.add(entries, &[])?;
    }
    if cells.all.is_empty() {
        cells.add(Entries::new(), &[])?;
    }
    Ok(cells.all)
}

/// Returns the name and the table of each `[cell.NAME]`.
pub fn named<'n, 'i>(
    reader: Reader<'i>,
    root: &'n DeTable<'i>,
) -> Result<Vec<(Entry, &'n DeTable<'i>)>> {
    let Some(node) = root.get("cell") else {
        return Ok(Vec::new());
    };
    let cells = reader.table(node, "`cell`")?;
    expand::check_copies(cells.len(), "cells", reader.0.text.len()).map_err(Error::usage)?;
    let cells = cells.iter().map(|(name, node)| {
        let table = reader.table(node, &format!("`cell.{name}`"))?;
        Ok((
            Entry {
                value: Value::Text(name.to_string()),
                span: reader.span(name),
            },
            table,
        ))
    });
    cells.collect()
}

/// Collects cells, and checks that their ids are unique.
struct CellList<'a> {
    all: Vec<Cell>,
    /// The position at which each id was defined. The ids are in lower case, because macOS and
    /// Windows ignore case in directory names.
    spans_by_id: HashMap<String, Option<Span>>,
    host: &'a Host,
}

impl CellList<'_> {
    fn add(&mut self, entries: Entries, axes: &[&str]) -> Result<()> {
        let span = entries
            .get("name")
            .or(entries.values().next_back())
            .map(|entry| entry.span.clone());
        let cell = Cell::new(entries, axes, self.host)?;
        if let Some(earlier) = self
            .spans_by_id
            .insert(cell.id.as_str().to_ascii_lowercase(), span.clone())
        {
            let error = Error::usage(format!("two cells have the id `{}`", cell.id))
                .hint("give each of them its own `name`");
            let mut spans: Vec<Span> = earlier.into_iter().chain(span).collect();
            spans.dedup_by_key(|span| span.range.clone());
            return Err(spans.iter().fold(error, |error, span| error.at(span)));
        }
        self.all.push(cell);
        Ok(())
    }
}

/// Reads `[matrix]`, and returns the matrix and its `defaults`.
fn read_matrix<'i>(reader: Reader<'i>, table: &DeTable<'i>) -> Result<(Matrix<Entry>, Entries)> {
    let entries = |node: &Node<'i>, what: &str| -> Result<Entries> {
        let table = reader.table(node, what)?;
        table
            .iter()
            .map(|(key, node)| Ok((key.to_string(), reader.entry(node)?)))
            .collect()
    };
    let entry_list = |node: &Node<'i>, key: &str| -> Result<Vec<Entries>> {
        let read = |item: &Node<'i>| {
            let values = entries(item, &format!("an entry of `{key}`"))?;
            if values.is_empty() {
                return Err(reader
                    .span(item)
                    .error(format!("this entry of `{key}` is empty")));
            }
            Ok(values)
        };
        reader
            .list(node, &format!("`{key}`"))?
            .iter()
            .map(read)
            .collect()
    };
    let (mut matrix, mut defaults) = (Matrix::default(), Entries::new());
    for (key, node) in table {
        match (key.get_ref().as_ref(), node.get_ref()) {
            ("include", _) => matrix.include = entry_list(node, "include")?,
            ("exclude", _) => matrix.exclude = entry_list(node, "exclude")?,
            ("defaults", _) => defaults = entries(node, "`defaults`")?,
            (axis, DeValue::Array(values)) if values.is_empty() => {
                return Err(reader
                    .span(node)
                    .error(format!("the axis `{axis}` has no values")));
            }
            (axis, DeValue::Array(values)) => {
                if let Some(intended) = Cell::misspelled_key(axis) {
                    let error = reader
                        .span(key)
                        .error(format!("the axis `{axis}` looks like a misspelled key"));
                    return Err(error.suggest(axis, [intended]));
                }
                let values = values
                    .iter()
                    .map(|value| reader.entry(value))
                    .collect::<Result<_>>()?;
                matrix.axes.insert(axis.to_owned(), values);
            }
            (axis, _) => {
                let span = reader.entry(node)?.span;
                let error = span.error(format!("the axis `{axis}` must be a list"));
                return Err(error.hint(format!("write `{axis} = [{}]`", span.text())));
            }
        }
    }
    if let Some((key, entry)) = matrix
        .exclude
        .iter()
        .flatten()
        .find(|(key, _)| !matrix.axes.contains_key(*key))
    {
        let error = entry
            .span
            .error(format!("`exclude` names `{key}`, which is not an axis"));
        return Err(error.suggest(key, matrix.axes.keys()));
    }
    Ok((matrix, defaults))
}
