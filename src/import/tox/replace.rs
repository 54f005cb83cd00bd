//! Evaluates a value of tox's TOML, in which tables such as `{ replace = "posargs" }` stand for
//! other values.

use super::condition::{self, truth};
use super::config::normalize;
use super::env::{Env, Stage, Value};
use crate::base::diagnostic::Result;
use crate::import::template_text::TemplateText;

impl Env<'_> {
    /// Returns a value with its replacements and substitutions made.
    pub(super) fn replace(&mut self, value: &toml::Value, depth: usize) -> Result<Value> {
        Ok(match value {
            toml::Value::String(text) => Value::Text(self.substitute(text, depth)?),
            toml::Value::Array(items) => {
                let mut list = Vec::new();
                for item in items {
                    let extends = item.get("extend").and_then(toml::Value::as_bool) == Some(true);
                    match self.replace(item, depth)? {
                        Value::List(items) if extends => list.extend(items),
                        Value::Text(text) if extends && text.is_empty() => {}
                        other => list.push(other),
                    }
                }
                Value::List(list)
            }
            toml::Value::Table(table) => match table.get("replace").and_then(toml::Value::as_str) {
                Some(kind) => {
                    self.count(kind, depth)?;
                    self.replacement(kind, value, depth + 1)?
                        .unwrap_or_else(|| {
                            self.refuse(kind, format!("`{value}` is not supported"));
                            Value::List(Vec::new())
                        })
                }
                None => {
                    let entries = table.iter();
                    let entries =
                        entries.map(|(key, v)| Ok((key.clone(), self.replace(v, depth)?)));
                    Value::Table(entries.collect::<Result<_>>()?)
                }
            },
            other => Value::Text(other.to_string().as_str().into()),
        })
    }

    /// Returns the value that a table with `replace` stands for, if it is understood.
    fn replacement(
        &mut self,
        kind: &str,
        table: &toml::Value,
        depth: usize,
    ) -> Result<Option<Value>> {
        let text = |key| table.get(key).and_then(toml::Value::as_str);
        let value_of = |env: &mut Self, key| match table.get(key) {
            Some(value) => env.replace(value, depth),
            None => Ok(Value::Text(TemplateText::default())),
        };
        if table.get("marker").is_some() {
            return Ok(None);
        }
        Ok(Some(match (kind, text("name"), text("condition")) {
            ("posargs", ..) if self.stage != Stage::Running => value_of(self, "default")?,
            ("posargs", ..) => {
                let words = match value_of(self, "default")? {
                    Value::List(words) => {
                        words.iter().map(|word| word.to_text().quoted()).collect()
                    }
                    other => vec![other.to_text()],
                };
                Value::List(vec![Value::Text(
                    self.arguments(TemplateText::join(words, " ")),
                )])
            }
            ("env", Some(name), _) => {
                let default = value_of(self, "default")?.to_text();
                Value::Text(self.variable(name, default, depth)?)
            }
            ("if", _, Some(condition)) => match self.holds(condition) {
                Some(holds) => value_of(self, if holds { "then" } else { "else" })?,
                None => return Ok(None),
            },
            ("ref", ..) => {
                let Some(target) = self.target(table) else {
                    return Ok(None);
                };
                self.replace(&target, depth)?
            }
            _ => return Ok(None),
        }))
    }

    pub(super) fn holds(&self, condition: &str) -> Option<bool> {
        condition::evaluate(condition, &|name| match name.split_once('.') {
            Some(("env", name)) => Some(self.host.vars.get(name).unwrap_or_default().to_owned()),
            Some(("factor", factor)) => Some(truth(self.has_factor(factor))),
            _ => (name == "env_name").then(|| self.name.to_owned()),
        })
    }

    /// Returns the value that `{ replace = "ref" }` points to, as it is written.
    pub(super) fn target(&self, table: &toml::Value) -> Option<toml::Value> {
        if let Some(path) = table.get("of").and_then(toml::Value::as_array) {
            let mut keys = path.iter().map(toml::Value::as_str);
            let first = self.config.document.get(keys.next()??)?;
            return keys.try_fold(first, |value, key| value.get(key?)).cloned();
        }
        let other = Env::new(table.get("env")?.as_str()?, self.config, self.host).ok()?;
        match other.entry(&normalize(table.get("key")?.as_str()?)) {
            Some(entry) => entry.value.as_toml().cloned(),
            None => Some(toml::Value::Array(Vec::new())),
        }
    }
}
