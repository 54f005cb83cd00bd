//! An environment's `overrides` table, which changes options by platform, by environment variable,
//! by matrix variable or by name.

use serde::Deserialize;

use super::options::{Kind, Options, Table, Text, Value};
use crate::base::diagnostic::{Result, Span};
use crate::base::host::Host;
use crate::manifest::toml_tree::{Node, Reader};

/// What an override depends on. Overrides are applied in this order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trigger {
    Platform,
    Env,
    Matrix,
    Name,
}

const TRIGGERS: [(&str, Trigger); 4] = [
    ("platform", Trigger::Platform),
    ("env", Trigger::Env),
    ("matrix", Trigger::Matrix),
    ("name", Trigger::Name),
];

/// A change to one option, such as `overrides.matrix.django.dependencies = [...]`.
#[derive(Debug, Clone)]
pub struct Override {
    pub trigger: Trigger,
    /// The platform, the name of the variable, or the regular expression for the name.
    pub subject: String,
    pub span: Span,
    option: String,
    /// Whether the option was written with `set-`, so that it is replaced and not extended.
    replaces: bool,
    entries: Vec<Entry>,
}

#[derive(Debug, Clone)]
struct Entry {
    /// The key to set, if the option is a table.
    key: String,
    /// A table's entry may have no value. It then gets the value that triggered the override.
    value: Option<Value>,
    condition: Condition,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "if")]
    values: Option<Vec<String>>,
    platform: Option<Vec<String>>,
    env: Vec<String>,
}

impl Condition {
    fn holds(&self, value: &str, host: &Host) -> bool {
        let allows = |list: &Option<Vec<String>>, item: &str| {
            list.as_ref()
                .is_none_or(|list| list.iter().any(|allowed| allowed == item))
        };
        let is_set = |entry: &String| match entry.split_once('=') {
            Some((name, value)) => host.vars.get(name) == Some(value),
            None => host.vars.get(entry).is_some(),
        };
        allows(&self.values, value)
            && allows(&self.platform, &host.platform.to_string())
            && self.env.iter().all(is_set)
    }
}

/// Reads an `overrides` table.
pub fn read<'i>(reader: Reader<'i>, node: &Node<'i>) -> Result<Vec<Override>> {
    let table = reader.table(node, "`overrides`")?;
    let mut overrides = Vec::new();
    for (name, trigger) in TRIGGERS {
        let Some(subjects) = table.get(name) else {
            continue;
        };
        for (subject, options) in reader.table(subjects, &format!("`overrides.{name}`"))? {
            for (key, node) in reader.table(options, &format!("`overrides.{name}.{subject}`"))? {
                let key: &str = key.get_ref();
                let option = key.strip_prefix("set-").unwrap_or(key);
                let items = node.get_ref().as_array();
                let items = items.map_or(std::slice::from_ref(node), |items| &items[..]);
                let entries = items.iter().map(|item| read_entry(reader, option, item));
                overrides.push(Override {
                    trigger,
                    subject: subject.to_string(),
                    span: reader.span(node),
                    option: option.to_owned(),
                    replaces: option != key,
                    entries: entries.collect::<Result<_>>()?,
                });
            }
        }
    }
    Ok(overrides)
}

fn read_entry<'i>(reader: Reader<'i>, option: &str, node: &Node<'i>) -> Result<Entry> {
    let kind = Kind::of(option);
    let is_table = node.get_ref().is_table();
    let field = |name: &str| {
        let missing = || format!("this override of `{option}` has no `{name}`");
        let found = node.get_ref().get(name);
        found.ok_or_else(|| reader.span(node).error(missing()))
    };
    let value = || if is_table { field("value") } else { Ok(node) };
    let (key, value) = match kind {
        Kind::Unsupported | Kind::Unknown => (String::new(), Some(Value::Other)),
        Kind::Table if is_table => {
            let value = value().ok().map(|value| Text::read(reader, value));
            let key = Text::read(reader, field("key")?)?.text;
            (key, value.transpose()?.map(Value::Text))
        }
        Kind::Table => {
            let Text { text, span } = Text::read(reader, node)?;
            match text.split_once('=') {
                Some((key, text)) => {
                    let text = text.to_owned();
                    (key.to_owned(), Some(Value::Text(Text { text, span })))
                }
                None => (text, None),
            }
        }
        Kind::List if !value()?.get_ref().is_array() => {
            let item = Text::read(reader, value()?)?;
            (String::new(), Some(Value::List(vec![item])))
        }
        _ => (String::new(), Some(Value::read(reader, option, value()?)?)),
    };
    Ok(Entry {
        key,
        value,
        condition: match is_table {
            true => reader.deserialize(node.clone())?,
            false => Condition::default(),
        },
    })
}

impl Override {
    /// Returns whether the result can differ from one machine to another.
    pub fn depends_on_host(&self) -> bool {
        let asks_host = |Entry { condition, .. }: &Entry| {
            condition.platform.is_some() || !condition.env.is_empty()
        };
        matches!(self.trigger, Trigger::Platform | Trigger::Env)
            || self.entries.iter().any(asks_host)
    }

    /// Changes `options`. `value` is the platform, the variable's value or the name that triggered
    /// the override.
    pub fn apply(&self, options: &mut Options, value: &str, host: &Host) {
        let mut entries = self.entries.iter();
        let mut entries =
            std::iter::from_fn(|| entries.find(|entry| entry.condition.holds(value, host)));
        let new = match Kind::of(&self.option) {
            Kind::List => {
                let mut list = options.list(&self.option).to_vec();
                // `hatch test` has options of its own, which an override always replaces.
                let is_for_test = self.option.ends_with("-args");
                let entries: Vec<&Entry> = entries.collect();
                if is_for_test && entries.is_empty() {
                    return;
                }
                if self.replaces || is_for_test {
                    list.clear();
                }
                for entry in entries {
                    if let Some(Value::List(items)) = &entry.value {
                        list.extend(items.iter().cloned());
                    }
                }
                Some(Value::List(list))
            }
            Kind::Table => {
                let old = options.table(&self.option).filter(|_| !self.replaces);
                let mut table: Table = old.map(|(key, old)| (key.clone(), old.clone())).collect();
                for entry in entries {
                    let text = match &entry.value {
                        Some(Value::Text(text)) => text.clone(),
                        _ => self.triggering_value(value),
                    };
                    table.insert(entry.key.clone(), vec![text]);
                }
                Some(Value::Table(table))
            }
            _ => entries.next().and_then(|entry| entry.value.clone()),
        };
        if let Some(new) = new {
            options
                .0
                .insert(self.option.clone(), (new, self.span.clone()));
        }
    }

    /// Returns the value of a table's entry that has none of its own. An environment variable may
    /// hold a secret, so it is referred to and not copied.
    fn triggering_value(&self, value: &str) -> Text {
        Text {
            text: match self.trigger {
                Trigger::Env => format!("{{env:{}}}", self.subject),
                _ => value.to_owned(),
            },
            span: self.span.clone(),
        }
    }
}
