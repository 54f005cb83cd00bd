//! Reads a tox file into sections, whether it is written as INI or as TOML.

use std::sync::Arc;

use indexmap::IndexMap;
use toml::de::DeTable;

use super::{factors, products};
use crate::base::diagnostic::{Error, Result, Source};
use crate::base::ini;
use crate::manifest::matrix::expand::MAX_CELLS;
use crate::manifest::toml_tree::Reader;

/// The title of the section with tox's own settings.
pub const CORE: &str = "tox";
/// The title of the section that all environments inherit from.
pub const BASE: &str = "testenv";

/// A value as it is written, before its conditions and substitutions are applied.
pub enum Written {
    Ini(String),
    Toml(toml::Value),
}

impl Written {
    pub fn as_toml(&self) -> Option<&toml::Value> {
        match self {
            Self::Ini(_) => None,
            Self::Toml(value) => Some(value),
        }
    }
}

/// One key of a section.
pub struct Entry {
    pub key: String,
    pub value: Written,
    pub line: usize,
}

/// The sections of a tox file. Those of a TOML file get the titles that they would have in INI.
pub struct Config {
    pub source: Arc<Source>,
    /// The entries of each section, by their [`normalize`]d keys.
    pub sections: IndexMap<String, IndexMap<String, Entry>>,
    /// The titles of the sections that apply to each environment. One title can generate several
    /// names.
    pub env_sections: IndexMap<String, Vec<String>>,
    /// The whole of a TOML file, which references can point into.
    pub document: toml::Table,
    /// Whether the manifest will be saved, and so must hold nothing private to this machine.
    pub is_for_keeping: bool,
    /// Whether the command line has arguments for `{posargs}`.
    pub has_args: bool,
}

/// Returns a key without underscores, because tox accepts most keys with or without them.
pub fn normalize(key: &str) -> String {
    key.to_lowercase().replace('_', "")
}

pub fn is_toml(source: &Source) -> bool {
    source.name.to_lowercase().ends_with(".toml")
}

impl Config {
    pub fn parse(source: &Arc<Source>, args: Option<&[String]>) -> Result<Self> {
        let mut config = Self {
            is_for_keeping: args.is_none(),
            has_args: args.is_some_and(|args| !args.is_empty()),
            source: Arc::clone(source),
            sections: IndexMap::new(),
            env_sections: IndexMap::new(),
            document: toml::Table::new(),
        };
        if !is_toml(source) {
            config.add_ini(&source.text, 0)?;
            return Ok(config);
        }
        let reader = Reader(source);
        let document = reader.parse()?;
        config.document = source.text.parse().unwrap_or_default();
        let tool = document
            .get("tool")
            .and_then(|tool| tool.get_ref().get("tox"));
        let root = tool.map_or(Ok(&document), |tox| reader.table(tox, "`tool.tox`"))?;
        match root.get("legacy_tox_ini") {
            Some(node) => {
                let span = reader.span(node);
                let starts_on_next_line = span.text().lines().next().is_some_and(|s| s.len() <= 3);
                let offset = span.line() - usize::from(!starts_on_next_line);
                config.add_ini(&reader.deserialize::<String>(node.clone())?, offset)?;
            }
            None => config.add_toml(root, reader)?,
        }
        Ok(config)
    }

    /// Adds the sections of an INI text, which has `offset` lines of the file before it.
    fn add_ini(&mut self, text: &str, offset: usize) -> Result<()> {
        for (title, section) in ini::parse_with_lines(text) {
            let title = if title == "tox:tox" {
                CORE.into()
            } else {
                title
            };
            let entries = section.into_iter().map(|(key, (value, line))| {
                let (value, line) = (Written::Ini(value), line + offset);
                (normalize(&key), Entry { key, value, line })
            });
            self.sections.insert(title.clone(), entries.collect());
            let list = title.strip_prefix("testenv:").unwrap_or_default();
            let names = factors::expand(list).map_err(|error| {
                Error::usage(error).context(format!("{}: cannot read [{title}]", self.source.name))
            })?;
            self.add_names(names, &title)?;
        }
        Ok(())
    }

    fn add_toml<'i>(&mut self, root: &DeTable<'i>, reader: Reader<'i>) -> Result<()> {
        self.add_table(CORE, root, reader)?;
        for (key, title) in [("env_run_base", BASE), ("env_pkg_base", "pkgenv")] {
            if let Some(node) = root.get(key) {
                self.add_table(title, reader.table(node, &format!("`{key}`"))?, reader)?;
            }
        }
        for (key, prefix) in [("env", BASE), ("env_base", "env_base")] {
            let Some(node) = root.get(key) else { continue };
            for (name, node) in reader.table(node, &format!("`{key}`"))? {
                let title = format!("{prefix}:{name}");
                self.add_table(
                    &title,
                    reader.table(node, &format!("`{key}.{name}`"))?,
                    reader,
                )?;
                // A table in `env_base` is a template for one environment per combination.
                let names = match self.get(&title, "factors").map(|entry| &entry.value) {
                    Some(Written::Toml(groups)) if key == "env_base" => {
                        products::from_template(name.get_ref(), groups)
                            .map_err(|error| reader.span(node).error(error))?
                    }
                    _ => vec![name.to_string()],
                };
                self.add_names(names, &title)?;
            }
        }
        Ok(())
    }

    fn add_table<'i>(
        &mut self,
        title: &str,
        table: &DeTable<'i>,
        reader: Reader<'i>,
    ) -> Result<()> {
        let mut entries = IndexMap::new();
        for (key, node) in table {
            let entry = Entry {
                key: key.to_string(),
                value: Written::Toml(reader.deserialize(node.clone())?),
                line: reader.span(key).line(),
            };
            entries.insert(normalize(key.get_ref()), entry);
        }
        self.sections.insert(title.to_owned(), entries);
        Ok(())
    }

    fn add_names(&mut self, names: Vec<String>, title: &str) -> Result<()> {
        for name in names {
            self.env_sections
                .entry(name)
                .or_default()
                .push(title.to_owned());
        }
        if self.env_sections.len() > MAX_CELLS {
            return Err(Error::usage(format!(
                "{}: its sections name more than {MAX_CELLS} environments",
                self.source.name
            )));
        }
        Ok(())
    }

    /// Returns an entry. `title` may also be the dotted name of a TOML table.
    pub fn get(&self, title: &str, key: &str) -> Option<&Entry> {
        let as_ini = || {
            let title = match title.strip_prefix("tool.tox.").unwrap_or(title) {
                "tool.tox" | "tox:tox" => CORE.to_owned(),
                "env_run_base" => BASE.to_owned(),
                "env_pkg_base" => "pkgenv".to_owned(),
                other => format!("{BASE}:{}", other.strip_prefix("env.")?),
            };
            self.sections.get(&title)
        };
        let section = self.sections.get(title).or_else(as_ini)?;
        let key = normalize(key);
        section
            .get(&key)
            .or_else(|| self.sections.get("DEFAULT")?.get(&key))
    }

    /// Returns the file and line of an entry, as in `tox.ini:12`. If the entry has several lines,
    /// it is the first that contains `text`.
    pub fn locate(&self, line: usize, text: &str) -> String {
        let mut lines = self
            .source
            .text
            .lines()
            .zip(1..)
            .skip(line.saturating_sub(1));
        let found = lines.find(|(content, _)| content.contains(text));
        format!(
            "{}:{}",
            self.source.name,
            found.map_or(line, |(_, number)| number)
        )
    }
}
