//! Works out a cell's settings from the base settings, the cell's own table and the overrides.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexSet;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::matrix::{Cell, CellId, Selector, expand};
use super::settings::Settings;
use super::toml_tree::{self, Located, Node, Reader};
use super::validate;
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Vars;

/// Returns whether a step, asset or override with these `when` and `unless` keys applies to a cell.
pub fn applies(
    when: &Option<Located<Selector>>,
    unless: &Option<Located<Selector>>,
    cell: &Cell,
    vars: &Vars,
) -> bool {
    let matches = |selector: &Located<Selector>| selector.matches(cell, vars);
    when.as_ref().is_none_or(matches) && !unless.as_ref().is_some_and(matches)
}

/// An `[[override]]`, whose settings are still a TOML tree.
struct Override<'i> {
    when: Option<Located<Selector>>,
    unless: Option<Located<Selector>>,
    patch: DeTable<'i>,
}

/// A `[cell.NAME]`, whose settings are still a TOML tree.
struct NamedCell<'i> {
    id: CellId,
    steps: Option<Vec<Located<String>>>,
    patch: DeTable<'i>,
}

/// The layers of settings in a manifest, which are merged for each cell.
pub struct Layers<'i> {
    reader: Reader<'i>,
    base: DeTable<'i>,
    overrides: Vec<Override<'i>>,
    named: Vec<NamedCell<'i>>,
    /// The settings that were already merged, so that cells with the same layers share them. The
    /// key is the index of the named cell, and the indexes of the matching overrides.
    merged: HashMap<(Option<usize>, Vec<usize>), Arc<Settings>>,
}

impl<'i> Layers<'i> {
    /// Reads and checks every layer, including overrides that match no cell.
    pub fn read(reader: Reader<'i>, root: &DeTable<'i>, cells: &[Cell]) -> Result<Self> {
        let optional = |table: &DeTable<'i>, key: &str| table.get(key).cloned();
        let base = settings_of(root);
        if let Some(node) = base.get("step").filter(|node| !node.get_ref().is_array()) {
            return Err(reader
                .span(node)
                .error("`step` must be a list")
                .hint("start each step with [[step]]"));
        }
        let mut layers = Self {
            reader,
            base,
            overrides: vec![],
            named: vec![],
            merged: HashMap::new(),
        };
        let entries = root
            .get("override")
            .map(|node| reader.list(node, "`override`, written [[override]],"));
        let entries = entries.transpose()?.unwrap_or_default();
        expand::check_copies(entries.len(), "overrides", reader.0.text.len())
            .map_err(Error::usage)?;
        for node in entries {
            let table = reader.table(node, "an override")?;
            reader.check_keys(
                table,
                &[&["when", "unless", "step"], Settings::KEYS].concat(),
            )?;
            let selector = |key| {
                optional(table, key)
                    .map(|node| reader.deserialize(node))
                    .transpose()
            };
            let (when, unless) = (selector("when")?, selector("unless")?);
            layers.overrides.push(Override {
                when,
                unless,
                patch: settings_of(table),
            });
        }
        for (name, table) in super::cells::named(reader, root)? {
            let steps = optional(table, "steps")
                .map(|node| reader.deserialize(node))
                .transpose()?;
            let id = CellId::from_name(&name.value.to_string());
            layers.named.push(NamedCell {
                id,
                steps,
                patch: settings_of(table),
            });
        }
        layers.check(cells)?;
        Ok(layers)
    }

    /// Checks the selectors and step names, and that each override gives valid settings when it is
    /// applied alone.
    fn check(&self, cells: &[Cell]) -> Result<()> {
        let span = |range: &Range<usize>| self.reader.0.span(range.clone());
        let check_selectors = |selectors: [&Option<Located<Selector>>; 2]| {
            let check = |selector: &Located<Selector>| {
                selector
                    .check(cells.iter())
                    .map_err(|error| error.at(&span(&selector.range)))
            };
            selectors.into_iter().flatten().try_for_each(check)
        };
        let base = self.merge(self.base.clone(), [])?;
        let mut names = IndexSet::new();
        for step in &base.steps {
            check_selectors([&step.when, &step.unless])?;
            if !names.insert(step.name.as_str()) {
                return Err(
                    span(&step.name.range).error(format!("two steps are named `{}`", *step.name))
                );
            }
        }
        base.assets
            .values()
            .try_for_each(|asset| check_selectors([&asset.when, &asset.unless]))?;
        let mut named_steps = self
            .named
            .iter()
            .flat_map(|cell| cell.steps.iter().flatten());
        if let Some(name) = named_steps.find(|name| !names.contains(&name.as_str())) {
            return Err(span(&name.range)
                .error(format!("there is no step `{}`", **name))
                .suggest(name, names));
        }
        for layer in &self.overrides {
            check_selectors([&layer.when, &layer.unless])?;
            self.merge(self.base.clone(), [&layer.patch])?;
        }
        let patches = self.overrides.iter().map(|layer| &layer.patch);
        for patch in patches.chain(self.named.iter().map(|cell| &cell.patch)) {
            for selector in self.selectors_in(patch) {
                check_selectors([&Some(selector), &None])?;
            }
        }
        Ok(())
    }

    /// Returns each `when` and `unless` that a patch sets on a step or an asset. One that cannot be
    /// parsed is skipped, because merging the patch reports it.
    fn selectors_in(&self, patch: &DeTable<'i>) -> Vec<Located<Selector>> {
        ["step", "asset"]
            .into_iter()
            .filter_map(|kind| patch.get(kind)?.get_ref().as_table())
            .flat_map(|by_name| by_name.values())
            .flat_map(|table| ["when", "unless"].map(|key| table.get_ref().get(key)))
            .filter_map(|node| self.reader.deserialize(node?.clone()).ok())
            .collect()
    }

    /// Returns a cell's settings. The layers are the base settings, then the cell's own table if it
    /// is a named cell, and then each override that matches.
    pub fn settings(&mut self, cell: &Cell, vars: &Vars) -> Result<Arc<Settings>> {
        let named_index = (self.named.iter()).position(|named| named.id == *cell.declared_id());
        let matching: Vec<usize> = (0..self.overrides.len())
            .filter(|&index| {
                let Override { when, unless, .. } = &self.overrides[index];
                applies(when, unless, cell, vars)
            })
            .collect();
        let key = (named_index, matching.clone());
        if let Some(settings) = self.merged.get(&key) {
            return Ok(Arc::clone(settings));
        }
        let named_cell = named_index.map(|index| &self.named[index]);
        let mut base = self.base.clone();
        let mut patches = Vec::new();
        if let Some(named_cell) = named_cell {
            // A named cell does not inherit `[deps]`.
            base.remove("deps");
            patches.push(&named_cell.patch);
        }
        patches.extend(matching.iter().map(|&index| &self.overrides[index].patch));
        let mut settings = self.merge(base, patches)?;
        let position =
            |list: &[Located<String>], name: &str| list.iter().position(|other| **other == name);
        if let Some(names) = named_cell.and_then(|named| named.steps.as_ref()) {
            settings
                .steps
                .retain(|step| position(names, &step.name).is_some());
            settings
                .steps
                .sort_by_key(|step| position(names, &step.name));
        } else {
            // A step that a named cell lists runs only in the cells that list it.
            let reserved = self.named.iter().filter_map(|named| named.steps.as_ref());
            settings.steps.retain(|step| {
                reserved
                    .clone()
                    .all(|names| position(names, &step.name).is_none())
            });
        }
        Ok(Arc::clone(
            self.merged.entry(key).or_insert(Arc::new(settings)),
        ))
    }

    /// Applies `patches` to `tree` in order, and then deserializes and validates the result.
    fn merge<'p>(
        &self,
        mut tree: DeTable<'i>,
        patches: impl IntoIterator<Item = &'p DeTable<'i>>,
    ) -> Result<Settings>
    where
        'i: 'p,
    {
        for patch in patches {
            let mut patch = patch.clone();
            if let Some(steps) = patch.remove("step") {
                self.patch_steps(&mut tree, &steps)?;
            }
            toml_tree::merge(&mut tree, &patch);
        }
        let settings: Settings = self
            .reader
            .deserialize(Spanned::new(0..0, DeValue::Table(tree)))?;
        validate::settings(&settings, self.reader.0)?;
        Ok(settings)
    }

    /// Applies a patch's changes to steps. They need their own merge, because `step` is a table of
    /// step names in a patch, but a list in the base settings.
    fn patch_steps(&self, tree: &mut DeTable<'i>, patches: &Node<'i>) -> Result<()> {
        let mut steps: Vec<(String, &mut DeTable<'i>)> = Vec::new();
        if let Some(DeValue::Array(nodes)) = tree.get_mut("step").map(Spanned::get_mut) {
            for node in nodes.iter_mut() {
                let name = node
                    .get_ref()
                    .get("name")
                    .and_then(|name| name.get_ref().as_str())
                    .map(str::to_owned);
                if let (Some(name), DeValue::Table(table)) = (name, node.get_mut()) {
                    steps.push((name, table));
                }
            }
        }
        for (name, patch) in self
            .reader
            .table(patches, "`step`, written `step.NAME.KEY` here,")?
        {
            let Some((_, step)) = steps
                .iter_mut()
                .find(|(step_name, _)| step_name == name.get_ref())
            else {
                let error = self
                    .reader
                    .span(name)
                    .error(format!("there is no step `{name}`"));
                return Err(
                    error.suggest(name.get_ref(), steps.iter().map(|(step_name, _)| step_name))
                );
            };
            toml_tree::merge(step, self.reader.table(patch, &format!("`step.{name}`"))?);
        }
        Ok(())
    }
}

/// Returns a copy of `table` with only the keys that are settings.
fn settings_of<'i>(table: &DeTable<'i>) -> DeTable<'i> {
    let is_setting = |key: &str| key == "step" || Settings::KEYS.contains(&key);
    let settings = table.iter().filter(|(key, _)| is_setting(key.get_ref()));
    settings
        .map(|(key, node)| (key.clone(), node.clone()))
        .collect()
}
