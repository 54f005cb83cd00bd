//! Builds cell ids, which are safe to use as directory and artifact names on every platform.

use std::fmt;
use std::str::FromStr;

use super::Value;
use super::error::MatrixError;
use crate::base::digest::Digest;
use crate::base::paths::is_windows_device_name;
use crate::base::serde_text::serde_as_text;
use crate::base::text;

const MAX_LENGTH: usize = 100;

/// The id of a cell, such as `py3.10-minimal`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CellId(String);
serde_as_text!(CellId);

impl CellId {
    /// Turns a name into a safe id. Each run of unsafe characters becomes one `_`. An id that would
    /// be empty or too long gets a digest of the name.
    pub fn from_name(name: &str) -> Self {
        let words = name.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.+".contains(c));
        let id = text::join(words.filter(|word| !word.is_empty()), "_");
        let id = id.trim_start_matches(['.', '-', '_']).trim_end_matches('.');
        let digest = || Digest::of_bytes(name.as_bytes()).short()[..8].to_owned();
        let id = match id {
            "" => format!("cell-{}", digest()),
            id if is_windows_device_name(id) => format!("cell-{id}"),
            id => id.to_owned(),
        };
        Self(if id.len() > MAX_LENGTH {
            format!("{}-{}", &id[..MAX_LENGTH - 9], digest())
        } else {
            id
        })
    }

    /// Builds an id by joining a cell's values with `-`. A cell without values is `default`.
    pub fn from_values<'a>(values: impl IntoIterator<Item = (&'a str, &'a Value)>) -> Self {
        let mut words = Vec::new();
        for (key, value) in values {
            push_words(key, value, &mut words);
        }
        Self::from_name(&if words.is_empty() {
            "default".to_owned()
        } else {
            words.join("-")
        })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Adds the words that stand for one value in an id. A number or boolean gets its key as a prefix,
/// as in `torch1.9`, and a Python version gets `py`.
fn push_words(key: &str, value: &Value, words: &mut Vec<String>) {
    match value {
        Value::List(items) => items.iter().for_each(|item| push_words(key, item, words)),
        Value::Table(table) => table
            .iter()
            .for_each(|(key, value)| push_words(key, value, words)),
        scalar => {
            let spellings = [
                (">=", "ge"),
                ("<=", "le"),
                ("!=", "ne"),
                (">", "gt"),
                ("<", "lt"),
                ("*", "x"),
            ];
            let text = spellings
                .iter()
                .fold(scalar.to_string(), |text, (sign, word)| {
                    text.replace(sign, word)
                });
            let starts_with_digit = text.starts_with(|c: char| c.is_ascii_digit());
            let is_number = starts_with_digit && !text.contains(['-', '_', ' ']);
            match key {
                _ if text.is_empty() => {}
                "python" if starts_with_digit => words.push(format!("py{text}")),
                _ if is_number || !matches!(scalar, Value::Text(_)) => {
                    words.push(format!("{key}{text}"))
                }
                _ => words.push(text),
            }
        }
    }
}

impl FromStr for CellId {
    type Err = MatrixError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = Self::from_name(text);
        if id.0 == text {
            Ok(id)
        } else {
            Err(MatrixError::InvalidId(text.to_owned()))
        }
    }
}

impl fmt::Display for CellId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn numbers_and_booleans_are_prefixed_with_their_key() {
        let text = |text: &str| Value::Text(text.into());
        let values = [
            ("os", text("macOS-14")),
            ("python", text("3.13t")),
            ("torch", text("1.9")),
            ("ml", Value::Boolean(true)),
        ];
        let id = CellId::from_values(values.iter().map(|(key, value)| (*key, value)));
        assert_eq!(id.as_str(), "macOS-14-py3.13t-torch1.9-mltrue");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_name_gives_a_safe_id_that_round_trips(name in "(?s).{0,20}|[a./ -]{0,150}|(nul|COM1)(\\.a{0,120})?") {
            let id = CellId::from_name(&name);
            prop_assert!(id.0.starts_with(|c: char| c.is_ascii_alphanumeric()) && !id.0.ends_with('.'));
            prop_assert!(id.0.len() <= MAX_LENGTH && !is_windows_device_name(&id.0));
            prop_assert!(!id.0.contains(|c: char| !c.is_ascii_graphic() || r#""*/:<>?\|,"#.contains(c)));
            prop_assert_eq!(id.0.parse(), Ok(id));
        }
    }
}
