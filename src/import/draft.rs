//! A manifest before it is written: its cells, and what each of them does.
//!
//! An importer uses one flag for each cell to say where a step or setting applies. Shared code
//! later works out the axes, the selectors and the meaning of keys such as `python-version`.

use indexmap::IndexMap;

use crate::manifest::matrix::Value;
use crate::manifest::matrix::expand::{Combination, Matrix};
use crate::manifest::step::On;

/// The keys and values of one cell.
pub type Row = Combination<Value>;

/// An imported job, before it is written as a manifest.
#[derive(Debug, Default)]
pub struct Draft {
    /// The provider's cells, unchanged and in their original order. `import --json` prints them.
    pub reported: Vec<Row>,
    /// The same cells, as the manifest gets them. An importer may add `name`, `os`, `python`,
    /// `timeout` and `allow-failure` if the file sets them outside its matrix.
    pub cells: Vec<Row>,
    /// How many cells at the end of [`Self::cells`] are written as a `[cell.NAME]`. Each has a
    /// `name`.
    pub named_count: usize,
    /// The template that names the cells of the matrix that have no `name`.
    pub name_template: Option<String>,
    /// The manifest's `order`.
    pub order: Vec<String>,
    /// The matrix as it was written. The manifest keeps this form if it gives the same cells.
    pub written: Option<Matrix<Value>>,
    /// The runtime requirements. `None` leaves `deps.runtime` at its default.
    pub runtime: Option<Vec<Scoped<String>>>,
    pub tools: Vec<Scoped<String>>,
    pub env: Vec<Scoped<(String, String)>>,
    /// The settings of the manifest that have no field here.
    pub settings: Vec<Scoped<Setting>>,
    pub steps: Vec<Scoped<Step>>,
    /// Messages about everything that could not be translated.
    pub warnings: Vec<String>,
}

/// A step, variable or requirement that applies to some of the cells. Its strings are templates,
/// which may use `{{ matrix.KEY }}` with the keys of [`Draft::cells`]. Use [`literal`] to escape
/// plain text.
#[derive(Debug, Clone)]
pub struct Scoped<T> {
    pub item: T,
    /// Whether the item applies to each cell, in the order of [`Draft::cells`].
    pub cells: Vec<bool>,
}

/// A setting of the manifest. If a cell gets several lists for one path, they are joined.
#[derive(Debug, Clone, PartialEq)]
pub struct Setting {
    /// The keys that lead to the setting, such as `system` and `apt`.
    pub path: Vec<String>,
    pub value: Value,
}

impl Setting {
    /// Creates a setting from a dotted path, such as `project.via-sdist`.
    pub fn new(path: &str, value: Value) -> Self {
        Self {
            path: path.split('.').map(str::to_owned).collect(),
            value,
        }
    }

    /// Creates a setting whose value is a list of strings.
    pub fn list(path: &str, items: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let items = items.into_iter().map(|item| Value::Text(item.into()));
        Self::new(path, Value::List(items.collect()))
    }
}

/// An imported step. The fields match the keys of `[[step]]` in the manifest.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Step {
    /// The step's name. It does not have to be unique, because duplicates are numbered later.
    pub name: String,
    pub run: String,
    pub shell: Option<String>,
    pub cwd: Option<String>,
    pub env: IndexMap<String, String>,
    pub timeout: Option<String>,
    pub allow_failure: bool,
    pub default_args: Vec<String>,
    pub args_are_paths: bool,
    pub on: On,
}

impl Step {
    /// Returns the step's keys, as a manifest has them.
    pub fn to_table(&self, name: &str) -> Row {
        let to_text = |text: &String| Value::Text(text.clone());
        let variables = self
            .env
            .iter()
            .map(|(name, value)| (name.clone(), to_text(value)));
        let run = match self.run.trim().contains('\n') {
            true => format!("{}\n", self.run.trim_end()),
            false => self.run.trim().to_owned(),
        };
        let on = format!("{:?}", self.on).to_lowercase();
        let default_args = Value::List(self.default_args.iter().map(to_text).collect());
        let keys = [
            ("name", Some(Value::Text(name.to_owned()))),
            ("on", (self.on != On::Success).then_some(Value::Text(on))),
            ("shell", self.shell.as_ref().map(to_text)),
            ("cwd", self.cwd.as_ref().map(to_text)),
            (
                "env",
                (!self.env.is_empty()).then(|| Value::Table(variables.collect())),
            ),
            ("timeout", self.timeout.as_ref().map(to_text)),
            (
                "allow-failure",
                self.allow_failure.then_some(Value::Boolean(true)),
            ),
            (
                "default-args",
                (!self.default_args.is_empty()).then_some(default_args),
            ),
            (
                "args-are-paths",
                self.args_are_paths.then_some(Value::Boolean(true)),
            ),
            ("run", Some(Value::Text(run))),
        ];
        keys.into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect()
    }
}

/// Escapes plain text, so that it can be used in a template.
pub fn literal(text: &str) -> String {
    text.replace("{{", "{{ \"{{\" }}")
}

impl Draft {
    /// Returns the total number of requirements, variables and steps.
    pub fn parts(&self) -> usize {
        let requirements = self.runtime.iter().flatten().count() + self.tools.len();
        requirements + self.env.len() + self.settings.len() + self.steps.len()
    }
}
