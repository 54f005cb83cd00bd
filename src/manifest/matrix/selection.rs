//! Selects the cells that the command line asks for.

use super::{Cell, CellId, Condition};
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Vars;
use crate::base::{glob, text};

/// A selection of cells on the command line. A cell must satisfy all the conditions. If there are
/// any names, it must also match one of them.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    conditions: Vec<Condition>,
    /// The ids, labels and globs, as they were typed.
    names: Vec<String>,
    /// Whether globs and conditions also select the cells with `default = false`.
    pub includes_all: bool,
}

impl Selection {
    /// Parses command-line arguments. An argument with an operator is a condition, and any other is
    /// a comma-separated list of ids, labels or globs.
    pub fn parse(words: &[String]) -> Result<Self> {
        let mut selection = Self::default();
        for word in words {
            // nox puts a session's parameters in its name, as in `tests(django='5', db='pg')`.
            if (word.split_once('(')).is_some_and(|(name, _)| Condition::from_word(name).is_none())
            {
                selection.names.push(word.clone());
                continue;
            }
            match Condition::from_word(word) {
                Some(condition) => selection.conditions.push(condition.map_err(Error::usage)?),
                None => selection.names.extend(word.split(',').map(str::to_owned)),
            }
        }
        Ok(selection)
    }

    /// Returns the names, each as the manifest would declare it. For a derived minimal cell, that
    /// is the name of the cell that it copies.
    pub fn declared_names(&self) -> Vec<String> {
        let names = self.names.iter().map(String::as_str);
        let originals = names.clone();
        let originals = originals.filter_map(|name| name.strip_suffix(Cell::MINIMAL_SUFFIX));
        names.chain(originals).map(str::to_owned).collect()
    }

    /// Returns the values or globs that the conditions on `key` accept.
    pub fn list_values(&self, key: &str) -> Vec<String> {
        let conditions = self.conditions.iter();
        let values = conditions.flat_map(|condition| condition.list_values(key));
        values.map(str::to_owned).collect()
    }

    /// Returns whether the selection asks for minimal cells, which may have to be derived.
    pub fn asks_for_minimal(&self) -> bool {
        self.conditions.iter().any(Condition::asks_for_minimal)
            || (self.names.iter()).any(|name| name.ends_with(Cell::MINIMAL_SUFFIX))
    }

    /// Returns whether the selection says nothing except that the cells are minimal.
    pub fn is_only_minimal(&self) -> bool {
        self.names.is_empty() && self.conditions.iter().all(Condition::asks_for_minimal)
    }

    /// Returns whether the cell was selected by its exact id, and not by a glob or a condition.
    pub fn has_exact_id(&self, cell: &Cell) -> bool {
        self.names.iter().any(|name| is_name(name, &cell.id))
    }

    /// Returns the selected cells, in the manifest's order. Fails if a name matches no cell, if no
    /// cell has a condition's key, or if no cell is selected.
    pub fn apply<'a>(&self, cells: &'a [Cell], vars: &Vars) -> Result<Vec<&'a Cell>> {
        let mut is_named: Vec<bool> = (cells.iter())
            .map(|cell| self.names.is_empty() && (cell.is_default || self.includes_all))
            .collect();
        for name in &self.names {
            for index in self.cells_named(name, cells)? {
                is_named[index] = true;
            }
        }
        for condition in &self.conditions {
            condition.check(cells.iter())?;
        }
        let holds = |cell: &Cell| {
            let mut conditions = self.conditions.iter();
            conditions.all(|condition| condition.holds(cell, vars))
        };
        let named = cells.iter().zip(is_named).filter(|(_, named)| *named);
        let selected: Vec<&Cell> = named.map(|(cell, _)| cell).filter(|c| holds(c)).collect();
        if !selected.is_empty() {
            return Ok(selected);
        }
        let parts = self.conditions.iter().map(Condition::to_string);
        let error = match text::join(parts.chain(self.names.iter().cloned()), " and ") {
            nothing if nothing.is_empty() => Error::usage("no cell runs by default"),
            parts => Error::usage(format!("no cell matches {parts}")),
        };
        if self.names.is_empty() && cells.iter().any(holds) {
            return Err(error.hint(by_name_hint()));
        }
        let conditions = self.conditions.iter();
        let hints = conditions.filter_map(|condition| condition.values_hint(cells.iter()));
        Err(hints.fold(error, Error::hint))
    }

    /// Returns the indexes of the cells that one name selects. An id comes before a label.
    fn cells_named(&self, name: &str, cells: &[Cell]) -> Result<Vec<usize>> {
        // A derived minimal cell answers to its original's names only if minimal cells are wanted.
        let wants_copies = self.conditions.iter().any(Condition::asks_for_minimal);
        let is_wanted = |cell: &Cell| cell.copy_of.is_none() || wants_copies;
        let by_id = |cell: &Cell| {
            is_name(name, &cell.id) || is_wanted(cell) && is_name(name, cell.declared_id())
        };
        let by_label = |cell: &Cell| {
            let is_label = |label: &String| is_name(name, &CellId::from_name(label));
            is_wanted(cell) && cell.labels.iter().any(is_label)
        };
        let matches_glob = |cell: &Cell| glob::matches_name(name, cell.id.as_str());
        let by_glob = |cell: &Cell| (cell.is_default || self.includes_all) && matches_glob(cell);
        let tests: [&dyn Fn(&Cell) -> bool; 3] = [&by_id, &by_label, &by_glob];
        let mut matches = tests
            .iter()
            .map(|test| Vec::from_iter((0..cells.len()).filter(|&index| test(&cells[index]))));
        matches.find(|found| !found.is_empty()).ok_or_else(|| {
            let error = Error::usage(format!("no cell has the id `{name}`"));
            if cells.iter().any(matches_glob) {
                return error.hint(by_name_hint());
            }
            let labels = cells.iter().flat_map(|cell| &cell.labels);
            let ids = cells.iter().map(|cell| cell.id.as_str());
            let all_default = cells.iter().all(|cell| cell.is_default);
            error
                .suggest(name, ids.chain(labels.map(String::as_str)))
                .hint(format!(
                    "`{}` shows the cells; a command's own arguments go after `--`",
                    CommandLine::new("list").flag("--all", !all_default)
                ))
        })
    }
}

/// Returns whether `name` stands for the id. It may have characters that an id cannot, as hatch's
/// `test:cov` does.
fn is_name(name: &str, id: &CellId) -> bool {
    name == id.as_str()
        || name.contains([':', '(', ' '])
            && !glob::has_wildcard(name)
            && CellId::from_name(name) == *id
}

fn by_name_hint() -> String {
    format!(
        "a cell with `default = false` is selected only by its id or a label; `{}` shows them",
        CommandLine::new("list").flag("--all", true)
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::diagnostic::Source;
    use crate::base::host::Host;
    use crate::manifest::matrix::{Entry, Value};

    fn select(words: &str) -> Result<String> {
        let span = Source::new("", "", String::new()).span(0..0);
        let cells = [
            ("3.9", "oldest"),
            ("3.10", "latest"),
            ("cp313-cp313t", "latest"),
        ]
        .map(|(python, requires)| {
            let entry = |text: &str| Entry {
                value: Value::Text(text.into()),
                span: span.clone(),
            };
            let entries = [
                ("python".into(), entry(python)),
                ("requires".into(), entry(requires)),
            ];
            Cell::new(entries.into(), &["python"], &Host::example()).unwrap()
        });
        let words: Vec<String> = words.split(' ').map(str::to_owned).collect();
        let selected =
            Selection::parse(&words)?.apply(&cells, &[("CI", "true")].into_iter().collect())?;
        Ok(text::join(selected.iter().map(|cell| &cell.id), " "))
    }

    #[test]
    fn all_keys_must_match_and_any_value_may() {
        for (words, expected) in [
            ("python=3.9,3.10 requires=latest", "py3.10"),
            ("python>=3.10", "py3.10 cp313-cp313t"),
            ("python=>=3.9,<3.10", "py3.9"),
            (
                "requires=minimal release=stable platform=Linux env.CI=true",
                "py3.9",
            ),
            ("requires!=minimal py*", "py3.10"),
        ] {
            assert_eq!(select(words).unwrap(), expected, "{words}");
        }
    }

    #[test]
    fn a_version_is_not_a_prefix() {
        assert!(
            select("python=3.1")
                .unwrap_err()
                .to_string()
                .contains("one of: 3.9, 3.10")
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn another_condition_only_narrows(first in "python[<>=!]=?3\\.(9|10|1\\*)", second in "(python|requires)[=<>!~,*a-z3.é]{0,6}") {
            if let Ok(both) = select(&format!("{first} {second}")) {
                let wider = select(&first).unwrap();
                prop_assert!(both.split(' ').all(|id| wider.split(' ').any(|other| other == id)));
            }
        }
    }
}
