//! Shared code for importers that translate each cell separately, and then merge the results.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::draft::{Row, Scoped};
use super::yaml::Node;
use crate::manifest::matrix::Value;

/// Returns whether a shell reads `text` as one literal word, so that it needs no quotes.
pub fn is_word(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-+/=:,@%".contains(c))
}

/// Sets a key of the row to a text value.
pub fn set(row: &mut Row, key: &str, text: &str) {
    row.insert(key.to_owned(), Value::Text(text.to_owned()));
}

/// Returns `name`, with a number added if it is already taken, and marks the result as taken.
pub fn make_unique(name: &str, taken: &mut HashSet<String>) -> String {
    let numbered = (2..).map(|number| format!("{name}-{number}"));
    let mut candidates = std::iter::once(name.to_owned()).chain(numbered);
    candidates
        .find(|name| taken.insert(name.to_lowercase()))
        .unwrap_or_default()
}

/// Returns a unique name for a job's step, from its `title` without expressions, or else from the start
/// of its `command`.
pub fn name_step(title: Option<&str>, command: &str, taken: &mut HashSet<String>) -> String {
    const MAX_COMMAND_WORDS: usize = 3;
    let list_words = |text: &str| {
        let mut parts = text.split("${{");
        let literals = parts
            .next()
            .into_iter()
            .chain(parts.filter_map(|part| Some(part.split_once("}}")?.1)));
        Vec::from_iter(literals.flat_map(str::split_whitespace).map(str::to_owned))
    };
    let mut words = list_words(title.unwrap_or_default());
    if words.is_empty() {
        let line = command
            .lines()
            .find(|line| !line.trim().is_empty() && !line.trim().starts_with('#'));
        words = list_words(
            line.unwrap_or_default()
                .split('@')
                .next()
                .unwrap_or_default(),
        );
        words.truncate(
            words
                .iter()
                .take(MAX_COMMAND_WORDS)
                .take_while(|word| is_word(word))
                .count(),
        );
    }
    make_unique(
        &if words.is_empty() {
            "step".to_owned()
        } else {
            words.join(" ")
        },
        taken,
    )
}

/// Merges one list for each cell into a single list. Equal items are shared between cells, and each
/// cell keeps the order of its own items.
pub fn gather<T: PartialEq>(lists: Vec<Vec<T>>) -> Vec<Scoped<T>> {
    let count = lists.len();
    let mut merged: Vec<Scoped<T>> = Vec::new();
    for (cell, list) in lists.into_iter().enumerate() {
        // New items are inserted before the cell's next shared item, or else at the end.
        let (mut next, mut pending) = (0, Vec::new());
        for item in list {
            if let Some(ahead) = merged[next..].iter().position(|known| known.item == item) {
                let position = next + ahead;
                merged[position].cells[cell] = true;
                next = position + pending.len() + 1;
                merged.splice(position..position, pending.drain(..));
            } else {
                pending.push(Scoped {
                    item,
                    cells: (0..count).map(|index| index == cell).collect(),
                });
            }
        }
        merged.append(&mut pending);
    }
    merged
}

/// The warnings of an import, in order. Each is kept once, even if it applies to many cells.
#[derive(Default)]
pub struct Warnings(IndexSet<String>);

impl Warnings {
    pub fn add(&mut self, text: impl Into<String>) {
        self.0.insert(text.into());
    }

    /// Adds a warning that starts with the file and line of `node`.
    pub fn at(&mut self, node: &Node, text: impl AsRef<str>) {
        self.add(format!("{}: {}", node.span, text.as_ref()));
    }

    /// Warns about each key of a map that is not in `handled`.
    pub fn other_keys(&mut self, node: &Node, handled: &[&str]) {
        for (key, value) in node.map().into_iter().flatten() {
            if !handled.contains(&key.as_str()) {
                self.at(value, format!("`{key}` is not translated"));
            }
        }
    }

    pub fn into_list(self) -> Vec<String> {
        self.0.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::gather;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn each_cell_gets_its_own_list_back(lists in prop::collection::vec(prop::collection::vec(0..4u8, 0..6), 0..5)) {
            let merged = gather(lists.clone());
            for (cell, list) in lists.iter().enumerate() {
                let own: Vec<u8> = merged.iter().filter(|scoped| scoped.cells[cell]).map(|scoped| scoped.item).collect();
                prop_assert_eq!(&own, list);
            }
        }
    }
}
