//! Cells that a reader has defined from a project's own setup, without a manifest file.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use toml::Spanned;
use toml::de::{DeArray, DeTable, DeValue};

use super::matrix::{Cell, Entry, Value};
use super::settings::Settings;
use super::toml_tree::{Node, Reader};
use super::validate;
use crate::base::diagnostic::{Result, Source, Span};
use crate::base::host::Host;
use crate::job::Job;

/// One cell, with all its settings.
#[derive(Debug)]
pub struct CellDefinition {
    /// The cell's keys. `name` becomes its id.
    pub values: IndexMap<String, Value>,
    /// The settings, under the keys that a manifest has for them.
    pub settings: IndexMap<String, Value>,
    pub job: Option<Arc<Job>>,
    pub span: Span,
}

impl CellDefinition {
    pub(super) fn to_cell(&self, host: &Host) -> Result<Cell> {
        let entries = self.values.iter().map(|(key, value)| {
            let (value, span) = (value.clone(), self.span.clone());
            (key.clone(), Entry { value, span })
        });
        Cell::new(entries.collect(), &[], host)
    }
}

/// Converts the settings of definitions to their types, with ranges in the file that they came from.
pub(super) struct SettingsBuilder<'a> {
    source: &'a Arc<Source>,
    /// The range at which each requirement is written, if it is written literally.
    requirement_ranges: HashMap<&'a str, Option<Range<usize>>>,
}

impl<'a> SettingsBuilder<'a> {
    pub fn new(source: &'a Arc<Source>) -> Self {
        Self {
            source,
            requirement_ranges: HashMap::new(),
        }
    }

    pub fn build(&mut self, definition: &'a CellDefinition) -> Result<Settings> {
        let range = match Arc::ptr_eq(&definition.span.source, self.source) {
            true => definition.span.range.clone(),
            false => 0..0,
        };
        // toml has no constructor for an integer, so each one is parsed from its text.
        let mut integers = BTreeMap::new();
        for value in definition.settings.values() {
            collect_integers(value, &mut integers);
        }
        let mut tree = DeTable::new();
        for (key, value) in &definition.settings {
            let node = self.convert(value, key == "deps", &range, &integers);
            tree.insert(Spanned::new(range.clone(), key.into()), node);
        }
        let node = Spanned::new(range, DeValue::Table(tree));
        let mut settings: Settings = Reader(self.source).deserialize(node)?;
        settings.job.clone_from(&definition.job);
        validate::settings(&settings, self.source)?;
        Ok(settings)
    }

    fn convert<'n>(
        &mut self,
        value: &'a Value,
        is_requirement: bool,
        range: &Range<usize>,
        integers: &'n BTreeMap<i64, String>,
    ) -> Node<'n>
    where
        'a: 'n,
    {
        let converted = match value {
            Value::Text(text) if is_requirement => {
                let range = self.locate_requirement(text).unwrap_or(range.clone());
                return Spanned::new(range, DeValue::String(text.into()));
            }
            Value::Text(text) => DeValue::String(text.into()),
            Value::Boolean(flag) => DeValue::Boolean(*flag),
            Value::Integer(number) => DeValue::parse(&integers[number])
                .expect("an integer is valid TOML")
                .into_inner(),
            Value::List(items) => {
                let mut array = DeArray::new();
                for item in items {
                    array.push(self.convert(item, is_requirement, range, integers));
                }
                DeValue::Array(array)
            }
            Value::Table(entries) => {
                let mut table = DeTable::new();
                for (key, item) in entries {
                    let node = self.convert(item, is_requirement, range, integers);
                    table.insert(Spanned::new(range.clone(), key.into()), node);
                }
                DeValue::Table(table)
            }
        };
        Spanned::new(range.clone(), converted)
    }

    /// Returns the first range at which `line` is written as a whole value.
    fn locate_requirement(&mut self, line: &'a str) -> Option<Range<usize>> {
        let text = &self.source.text;
        let is_boundary = |c: char| c.is_whitespace() || "\"'=:,".contains(c);
        let find = || {
            let mut ranges = (text.match_indices(line)).map(|(start, _)| start..start + line.len());
            ranges.find(|range| {
                let mut after = text[range.end..].chars();
                text[..range.start].ends_with(is_boundary)
                    && after.next().is_none_or(|c| c != '=' && is_boundary(c))
            })
        };
        (self.requirement_ranges.entry(line).or_insert_with(find)).clone()
    }
}

fn collect_integers(value: &Value, integers: &mut BTreeMap<i64, String>) {
    match value {
        Value::Integer(number) => drop(integers.insert(*number, number.to_string())),
        Value::List(items) => items
            .iter()
            .for_each(|item| collect_integers(item, integers)),
        Value::Table(table) => (table.values()).for_each(|item| collect_integers(item, integers)),
        Value::Text(_) | Value::Boolean(_) => {}
    }
}
