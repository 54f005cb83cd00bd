//! Writes the settings of a draft: at the top level if every cell has them, and otherwise in an
//! override or in a named cell's table.

use indexmap::IndexMap;

use super::inline::{dotted_list, inline, key};
use crate::base::text;
use crate::import::draft::Draft;
use crate::import::shape;
use crate::manifest::matrix::{Cell, Value};

/// Values by the keys that lead to them.
type Layer<'a> = IndexMap<Vec<&'a str>, Value>;

/// The settings of a draft, grouped by the place where they are written.
pub struct Layers<'a> {
    cells: &'a [Cell],
    top_level: Layer<'a>,
    /// The settings of some cells of the matrix. The key flags those cells among all cells.
    overrides: IndexMap<Vec<bool>, Layer<'a>>,
    /// The settings of each named cell, by its index among all cells.
    named: IndexMap<usize, Layer<'a>>,
}

impl<'a> Layers<'a> {
    pub fn new(draft: &'a Draft, cells: &'a [Cell]) -> Self {
        let named = cells.len() - draft.named_count..cells.len();
        let mut layers = Self {
            cells,
            top_level: Layer::new(),
            overrides: IndexMap::new(),
            named: named.map(|cell| (cell, Layer::new())).collect(),
        };
        let entry = |text: &String| Value::List(vec![Value::Text(text.clone())]);
        let (own_keys, tables): (Vec<_>, Vec<_>) =
            (draft.settings.iter()).partition(|setting| setting.item.path.len() == 1);
        let path = |keys: &'a [String]| keys.iter().map(String::as_str).collect::<Vec<_>>();
        for setting in own_keys {
            layers.add(
                &path(&setting.item.path),
                &setting.item.value,
                &setting.cells,
            );
        }
        if draft.runtime.is_some() {
            // Without an empty list, a cell would get the default, which installs the project.
            let everywhere = vec![true; cells.len()];
            layers.add(&["deps", "runtime"], &Value::List(Vec::new()), &everywhere);
        }
        for line in draft.runtime.iter().flatten() {
            layers.add(&["deps", "runtime"], &entry(&line.item), &line.cells);
        }
        for line in &draft.tools {
            layers.add(&["deps", "tools"], &entry(&line.item), &line.cells);
        }
        for setting in tables {
            layers.add(
                &path(&setting.item.path),
                &setting.item.value,
                &setting.cells,
            );
        }
        for variable in &draft.env {
            let (name, value) = &variable.item;
            layers.add(&["env", name], &Value::Text(value.clone()), &variable.cells);
        }
        layers
    }

    fn add(&mut self, path: &[&'a str], value: &Value, flags: &[bool]) {
        let insert = |layer: &mut Layer<'a>| match (layer.get_mut(path), value) {
            (Some(Value::List(items)), Value::List(more)) => items.extend(more.iter().cloned()),
            _ => drop(layer.insert(path.to_vec(), value.clone())),
        };
        // A named cell inherits everything from the top level, except for `[deps]`.
        let is_inherited = path[0] != "deps";
        if is_inherited && !flags.contains(&false) {
            return insert(&mut self.top_level);
        }
        let mut in_matrix = flags.to_vec();
        for (cell, layer) in &mut self.named {
            if std::mem::take(&mut in_matrix[*cell]) {
                insert(layer);
            }
        }
        let whole_matrix = !in_matrix[..flags.len() - self.named.len()].contains(&false);
        match in_matrix.contains(&true) {
            true if whole_matrix && !is_inherited => insert(&mut self.top_level),
            true => insert(self.overrides.entry(in_matrix).or_default()),
            false => {}
        }
    }

    /// Writes the settings that TOML needs before the first table.
    pub fn top_level_keys(&self) -> String {
        let keys = self.top_level.iter().filter(|(path, _)| path.len() == 1);
        keys.map(|(path, value)| line(path, value)).collect()
    }

    /// Writes the top-level tables and the overrides.
    pub fn tables(&self) -> String {
        let mut tables = IndexMap::<&str, String>::new();
        for (path, value) in self.top_level.iter().filter(|(path, _)| path.len() > 1) {
            *tables.entry(path[0]).or_default() += &line(&path[1..], value);
        }
        let tables = tables.iter();
        let mut text: String =
            (tables.map(|(name, lines)| format!("\n[{name}]\n{lines}"))).collect();
        for (flags, layer) in &self.overrides {
            text += "\n[[override]]\n";
            if let Some((keyword, table)) = shape::selector(self.cells, flags) {
                text += &format!("{keyword} = {}\n", inline(&table));
            }
            text += &lines(layer);
        }
        text
    }

    /// Writes the settings of a named cell.
    pub fn of_named(&self, cell: usize) -> String {
        self.named.get(&cell).map(lines).unwrap_or_default()
    }
}

fn lines(layer: &Layer<'_>) -> String {
    layer
        .iter()
        .map(|(path, value)| line(path, value))
        .collect()
}

fn line(path: &[&str], value: &Value) -> String {
    let keys = text::join(path.iter().map(|name| key(name)), ".");
    match value {
        Value::List(items) => dotted_list(&keys, items.iter().map(inline)),
        other => format!("{keys} = {}\n", inline(other)),
    }
}
