//! Reads `set_env`, whose variables can refer to each other and to the caller's.

use indexmap::IndexMap;

use super::condition;
use super::config::{Entry, Written, normalize};
use super::env::{Env, Stage, sys_platform};
use crate::base::diagnostic::Result;
use crate::base::{secret, text};
use crate::import::template_text::TemplateText;

/// The variables of `set_env`, each with its value before substitution.
type Assignments = IndexMap<String, toml::Value>;

impl Env<'_> {
    /// Returns the variables of `set_env`, after substitution.
    pub fn variables(&mut self, stage: Stage) -> Result<IndexMap<String, TemplateText>> {
        self.stage = stage;
        let mut variables = IndexMap::new();
        for (name, value) in self.assignments(0)? {
            let value = self.expand(&name, &value, 0)?;
            variables.insert(name, value);
        }
        Ok(variables)
    }

    /// Returns the value that `set_env` gives a variable, except inside that value itself.
    pub(super) fn assigned(&mut self, name: &str, depth: usize) -> Result<Option<TemplateText>> {
        if self.expanding.iter().any(|other| other == name) {
            return Ok(None);
        }
        let line = self.line;
        let value = self.assignments(depth)?.shift_remove(name);
        let value = value.map(|value| self.expand(name, &value, depth));
        self.line = line;
        value.transpose()
    }

    fn expand(&mut self, name: &str, value: &toml::Value, depth: usize) -> Result<TemplateText> {
        self.expanding.push(name.to_owned());
        let value = self.replace(value, depth + 1);
        self.expanding.pop();
        Ok(value?.to_text().trim())
    }

    fn assignments(&mut self, depth: usize) -> Result<Assignments> {
        let mut assignments = Assignments::new();
        if let Some(entry) = self.entry("setenv") {
            self.line = entry.line;
            self.add_entry(entry, &mut assignments, depth)?;
        }
        Ok(assignments)
    }

    fn add_entry(&mut self, entry: &Entry, all: &mut Assignments, depth: usize) -> Result<()> {
        match &entry.value {
            Written::Ini(text) => self.add_lines(&self.applicable(text), all, depth),
            Written::Toml(value) => self.add_toml(value, all, depth),
        }
    }

    fn add_lines(&mut self, lines: &str, all: &mut Assignments, depth: usize) -> Result<()> {
        for line in lines.lines().filter(|line| !line.is_empty()) {
            let reference = line
                .strip_prefix("{[")
                .and_then(|rest| rest.strip_suffix('}'));
            let included = reference.and_then(|reference| {
                let (title, key) = reference.split_once(']')?;
                let inherited = || {
                    let other = Env::new(title.strip_prefix("testenv:")?, self.config, self.host);
                    other.ok()?.entry(&normalize(key))
                };
                Some((self.config.get(title, key).or_else(inherited), key))
            });
            match (included, line.strip_prefix("file|"), line.split_once('=')) {
                (Some((Some(entry), _)), ..) => {
                    self.count(line, depth)?;
                    self.add_entry(entry, all, depth + 1)?;
                }
                (Some((None, key)), ..) if normalize(key) == "setenv" => {}
                (_, Some(path), _) => self.add_file(path, all, depth)?,
                (None, _, Some((name, value))) if !name.contains('{') => {
                    let (value, marker) = split_marker(value.trim());
                    self.add(name.trim(), value.into(), marker, all);
                }
                // A whole assignment, such as `{tty:COLOR = 1}`, may depend on a substitution.
                (None, ..) if line.starts_with("{tty:") || line.starts_with("{env:") => {
                    let lines = self.text_now(line, depth + 1)?;
                    self.add_lines(lines.trim(), all, depth + 1)?;
                }
                _ => self.refuse(line, format!("`{line}` in `set_env` is not understood")),
            }
        }
        Ok(())
    }

    fn add_toml(&mut self, value: &toml::Value, all: &mut Assignments, depth: usize) -> Result<()> {
        self.count("set_env", depth)?;
        let condition = value.get("condition").and_then(toml::Value::as_str);
        let replaced = match condition.and_then(|condition| self.holds(condition)) {
            Some(holds) => (value.get(if holds { "then" } else { "else" }).cloned())
                .or(Some(toml::Value::Array(Vec::new()))),
            None => self.target(value),
        };
        match (value, replaced) {
            (_, Some(replaced)) if value.get("replace").is_some() => {
                self.add_toml(&replaced, all, depth + 1)?;
            }
            (toml::Value::Array(items), _) => {
                for item in items {
                    self.add_toml(item, all, depth + 1)?;
                }
            }
            (toml::Value::Table(table), _) if !table.contains_key("replace") => {
                for (name, value) in table {
                    let marker = value.get("marker").and_then(toml::Value::as_str);
                    match (name.as_str(), value.get("value").unwrap_or(value)) {
                        ("file", toml::Value::String(path)) => self.add_file(path, all, depth)?,
                        (_, value) => self.add(name, value.clone(), marker, all),
                    }
                }
            }
            (toml::Value::String(lines), _) => self.add_lines(lines, all, depth + 1)?,
            _ => self.refuse(
                "set_env",
                format!("`{value}` in `set_env` is not understood"),
            ),
        }
        Ok(())
    }

    /// Adds a variable, unless it has a marker that does not hold.
    fn add(&mut self, name: &str, value: toml::Value, marker: Option<&str>, all: &mut Assignments) {
        match marker.map_or(Some(true), |marker| self.marker_holds(marker)) {
            Some(true) => drop(all.insert(name.to_owned(), value)),
            Some(false) => {}
            None => self.refuse(name, format!("the marker on `{name}` is not supported")),
        }
    }

    /// Evaluates a marker that asks only about the platform.
    fn marker_holds(&self, marker: &str) -> Option<bool> {
        let (system, os) = match sys_platform(self.host.platform) {
            "win32" => ("Windows", "nt"),
            "darwin" => ("Darwin", "posix"),
            _ => ("Linux", "posix"),
        };
        condition::evaluate(marker, &|name| match name {
            "sys_platform" => Some(sys_platform(self.host.platform).to_owned()),
            "platform_system" => Some(system.to_owned()),
            "os_name" => Some(os.to_owned()),
            _ => None,
        })
    }

    /// Adds the variables of a file such as `.env`.
    fn add_file(&mut self, path: &str, all: &mut Assignments, depth: usize) -> Result<()> {
        let name = self.text_now(path, depth + 1)?;
        let file = text::read(
            &self.config.source.path.with_file_name("").join(&name),
            &name,
        );
        match file {
            // Such a file often holds secrets, which must not be copied into a manifest.
            Ok(_) if self.config.is_for_keeping => {
                self.refuse(path, format!("the variables in {name} are not copied"));
            }
            Ok(file) => {
                let lines = file.text.lines().map(str::trim);
                let lines = lines.filter(|line| !line.starts_with('#'));
                for (name, value) in lines.filter_map(|line| line.split_once('=')) {
                    let name = name.trim_prefix("export ").trim();
                    secret::register_variable(name, value.trim());
                    all.insert(name.to_owned(), value.trim().into());
                }
            }
            Err(error) => self.refuse(path, error.message()),
        }
        Ok(())
    }
}

/// Splits `value; sys_platform == "linux"` into the value and its marker.
fn split_marker(text: &str) -> (&str, Option<&str>) {
    let starts = [
        "sys_platform",
        "platform_",
        "os_name",
        "python_",
        "implementation_",
    ];
    let is_marker = |marker: &str| {
        starts.iter().any(|start| marker.trim().starts_with(start)) && marker.contains(['"', '\''])
    };
    match text.split_once(';') {
        Some((value, marker)) if is_marker(marker) => (value.trim(), Some(marker)),
        _ => (text, None),
    }
}
