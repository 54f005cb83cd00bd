//! The options of a hatch environment, and the type that each of them has.

use indexmap::IndexMap;

use crate::base::diagnostic::{Result, Span};
use crate::manifest::toml_tree::{Node, Reader};

/// A string of the configuration, with its position.
#[derive(Debug, Clone)]
pub struct Text {
    pub text: String,
    pub span: Span,
}

impl Text {
    pub fn read<'i>(reader: Reader<'i>, node: &Node<'i>) -> Result<Self> {
        Ok(Self {
            text: reader.deserialize(node.clone())?,
            span: reader.span(node),
        })
    }

    /// Reads a list of strings.
    pub fn read_list<'i>(reader: Reader<'i>, node: &Node<'i>, key: &str) -> Result<Vec<Self>> {
        let items = reader.list(node, &format!("`{key}`"))?.iter();
        items.map(|item| Self::read(reader, item)).collect()
    }
}

/// The type of an option.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Flag,
    Number,
    List,
    Table,
    /// An option that hatch has, but that cannot be carried over.
    Unsupported,
    /// An option that only a plugin can give a meaning.
    Unknown,
}

impl Kind {
    pub fn of(option: &str) -> Self {
        match option {
            "description" | "installer" | "lock-filename" | "locker" | "matrix-name-format"
            | "path" | "python" | "template" | "type" | "uv-path" => Self::Text,
            "builder" | "detached" | "dev-mode" | "locked" | "parallel" | "randomize"
            | "skip-install" | "system-packages" => Self::Flag,
            "retries" | "retry-delay" => Self::Number,
            "default-args"
            | "dependencies"
            | "dependency-groups"
            | "env-exclude"
            | "env-include"
            | "extra-args"
            | "extra-dependencies"
            | "features"
            | "platforms"
            | "post-install-commands"
            | "pre-install-commands"
            | "python-sources" => Self::List,
            "env-vars" | "extra-scripts" | "scripts" => Self::Table,
            "sources" | "workspace" => Self::Unsupported,
            _ => Self::Unknown,
        }
    }
}

/// The variables or the scripts of an environment. Only a script can have several strings.
pub type Table = IndexMap<String, Vec<Text>>;

/// The value of an option. A number is kept as text, because it only ever becomes an argument.
#[derive(Debug, Clone)]
pub enum Value {
    Text(Text),
    Flag(bool),
    List(Vec<Text>),
    Table(Table),
    /// The value of an option that is not read.
    Other,
}

impl Value {
    pub fn read<'i>(reader: Reader<'i>, option: &str, node: &Node<'i>) -> Result<Self> {
        Ok(match Kind::of(option) {
            Kind::Text => Self::Text(Text::read(reader, node)?),
            Kind::Flag => Self::Flag(reader.deserialize(node.clone())?),
            Kind::Number => Self::Text(Text {
                text: reader.deserialize::<f64>(node.clone())?.to_string(),
                span: reader.span(node),
            }),
            Kind::List => Self::List(Text::read_list(reader, node, option)?),
            Kind::Table => {
                let mut table = Table::new();
                for (key, node) in reader.table(node, &format!("`{option}`"))? {
                    let texts = if node.get_ref().is_array() && option != "env-vars" {
                        Text::read_list(reader, node, option)?
                    } else {
                        vec![Text::read(reader, node)?]
                    };
                    table.insert(key.to_string(), texts);
                }
                Self::Table(table)
            }
            Kind::Unsupported | Kind::Unknown => Self::Other,
        })
    }
}

/// The options of one environment by name, each with the position at which it was set.
#[derive(Debug, Clone, Default)]
pub struct Options(pub IndexMap<String, (Value, Span)>);

impl Options {
    fn get(&self, option: &str) -> Option<&Value> {
        self.0.get(option).map(|(value, _)| value)
    }

    pub fn text(&self, option: &str) -> Option<&Text> {
        match self.get(option)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn flag(&self, option: &str) -> Option<bool> {
        match self.get(option)? {
            Value::Flag(flag) => Some(*flag),
            _ => None,
        }
    }

    pub fn list(&self, option: &str) -> &[Text] {
        match self.get(option) {
            Some(Value::List(items)) => items,
            _ => &[],
        }
    }

    /// Returns the strings of a list, without their positions.
    pub fn words(&self, option: &str) -> Vec<String> {
        let items = self.list(option).iter();
        items.map(|item| item.text.clone()).collect()
    }

    pub fn table(&self, option: &str) -> impl Iterator<Item = (&String, &Vec<Text>)> {
        let table = match self.get(option) {
            Some(Value::Table(table)) => Some(table),
            _ => None,
        };
        table.into_iter().flatten()
    }

    /// Takes over the options of `template` that are not set here. Only `scripts` is merged.
    pub fn inherit(&mut self, template: &Self) {
        for (option, inherited) in &template.0 {
            match (self.0.get_mut(option), &inherited.0) {
                (Some((Value::Table(own), _)), Value::Table(scripts)) if option == "scripts" => {
                    for (name, commands) in scripts {
                        own.entry(name.clone()).or_insert_with(|| commands.clone());
                    }
                }
                (Some(_), _) => {}
                (None, _) => drop(self.0.insert(option.clone(), inherited.clone())),
            }
        }
    }
}
