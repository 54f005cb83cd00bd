//! Writes the steps of a draft, each near the cells that run it.

use std::collections::HashSet;

use super::inline::{inline, list, string};
use crate::import::cellwise::make_unique;
use crate::import::draft::{Draft, Scoped, Step};
use crate::import::shape;
use crate::manifest::matrix::{Cell, Value};

/// The steps of a draft, with the names that they get in the manifest.
pub struct Steps<'a> {
    steps: Vec<(String, &'a Scoped<Step>)>,
    cells: &'a [Cell],
    /// Whether each cell lists its steps by name. A named cell does so, unless it shares a step
    /// with a cell that does not, because a listed step runs only where it is listed.
    lists_steps: Vec<bool>,
}

impl<'a> Steps<'a> {
    pub fn new(draft: &'a Draft, cells: &'a [Cell]) -> Self {
        let mut taken = HashSet::new();
        let used = draft.steps.iter().filter(|step| step.cells.contains(&true));
        let first_named = cells.len() - draft.named_count;
        let mut steps = Self {
            steps: (used.map(|step| (make_unique(&step.item.name, &mut taken), step))).collect(),
            cells,
            lists_steps: (0..cells.len()).map(|cell| cell >= first_named).collect(),
        };
        while let Some(cell) = (first_named..cells.len()).find(|&cell| steps.cannot_list(cell)) {
            steps.lists_steps[cell] = false;
        }
        steps
    }

    fn is_shared(&self, step: &Scoped<Step>) -> bool {
        let mut cells = step.cells.iter().zip(&self.lists_steps);
        cells.any(|(runs, lists_steps)| *runs && !lists_steps)
    }

    fn cannot_list(&self, cell: usize) -> bool {
        self.lists_steps[cell]
            && (self.steps.iter()).any(|(_, step)| step.cells[cell] && self.is_shared(step))
    }

    /// Writes the steps that no cell lists. Selectors say which cells run them.
    pub fn shared(&self) -> String {
        let unlisted = (0..self.cells.len()).filter(|&cell| !self.lists_steps[cell]);
        let cells: Vec<Cell> = (unlisted.clone())
            .map(|cell| self.cells[cell].clone())
            .collect();
        let shared = self.steps.iter().filter(|(_, step)| self.is_shared(step));
        let tables = shared.map(|(name, step)| {
            let flags: Vec<bool> = unlisted.clone().map(|cell| step.cells[cell]).collect();
            step_table(&step.item, name, shape::selector(&cells, &flags))
        });
        tables.collect()
    }

    /// Writes a named cell's `steps`, followed by the steps that no earlier cell lists.
    pub fn of_named(&self, cell: usize) -> String {
        if !self.lists_steps[cell] {
            return String::new();
        }
        let own = self.steps.iter().filter(|(_, step)| step.cells[cell]);
        let mut text = list("steps", own.clone().map(|(name, _)| string(name)));
        for (name, step) in own.filter(|(_, step)| !step.cells[..cell].contains(&true)) {
            text += &step_table(&step.item, name, None);
        }
        text
    }
}

fn step_table(step: &Step, name: &str, selector: Option<(&str, Value)>) -> String {
    let mut table = step.to_table(name);
    if let Some((keyword, selector)) = selector {
        table.shift_insert(1, keyword.to_owned(), selector);
    }
    let format_line = |(key, value): (&String, &Value)| match value {
        Value::Text(text) => format!("{key} = {}\n", string(text)),
        other => format!("{key} = {}\n", inline(other)),
    };
    format!(
        "\n[[step]]\n{}",
        table.iter().map(format_line).collect::<String>()
    )
}
