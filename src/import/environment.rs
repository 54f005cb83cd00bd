//! What tox, nox and hatch have in common: named environments, each with packages and commands.

use indexmap::{IndexMap, IndexSet};

use super::cellwise::gather;
use super::draft::{Draft, Row, Scoped, Setting, Step};
use super::packages::Packages;
use crate::job::RunAs;
use crate::manifest::matrix::Value;

/// What the command line asks of a project's setup. Some tools make environments on demand.
#[derive(Debug, Clone, Copy, Default)]
pub struct Request<'a> {
    /// The names that the command line selects. A name that the tool does not know is ignored here,
    /// and reported when the cells are selected.
    pub names: &'a [String],
    /// The values of the command line's conditions on `job` and on `python`.
    pub jobs: &'a [String],
    pub pythons: &'a [String],
    /// The arguments after `--`. It is `None` if the manifest must serve any arguments, as for
    /// `envgrid import`.
    pub args: Option<&'a [String]>,
}

/// Everything that a project's tox, nox or hatch configuration defines.
#[derive(Debug, Default)]
pub struct Setup {
    /// The default environments come in the order in which the tool runs them.
    pub environments: Vec<Environment>,
    /// What was not carried over, although it cannot change a verdict. Each message starts with a
    /// file and a line.
    pub warnings: Vec<String>,
}

/// One thing that the tool can run: a tox environment, a nox session or a hatch script.
#[derive(Debug, Clone, Default)]
pub struct Environment {
    /// The tool's own name for it, which becomes the cell's id.
    pub name: String,
    /// Other names that select it, usually together with other environments.
    pub labels: Vec<String>,
    /// Whether the tool runs it when no environment is named.
    pub is_default: bool,
    /// The cell's keys that have a meaning to envgrid, such as `python` and `allow-failure`.
    pub keys: Row,
    /// Its other coordinates in the tool's matrix, such as `django = "django52"`. This is `None` if
    /// it stands alone, and so is written as a `[cell.NAME]`.
    pub axes: Option<Row>,
    pub packages: Packages,
    /// The variables of all its steps. The values are templates.
    pub env: IndexMap<String, String>,
    /// Any other settings of the manifest, such as `project.via-sdist`.
    pub settings: Vec<Setting>,
    pub steps: Vec<Step>,
    /// What was not carried over, and could change its verdict. The cell refuses to run if there is
    /// any. Each message starts with a file and a line.
    pub unsupported: Vec<String>,
}

impl Draft {
    /// Returns a draft with the packages, settings and steps of `environments`, and without cells.
    pub fn from_environments(environments: &[Environment]) -> Self {
        fn collect<T: PartialEq>(
            environments: &[Environment],
            list: fn(&Environment) -> Vec<T>,
        ) -> Vec<Scoped<T>> {
            gather(environments.iter().map(list).collect())
        }
        Self {
            runtime: Some(collect(environments, |environment| {
                environment.packages.runtime.clone()
            })),
            tools: collect(environments, |environment| {
                environment.packages.tools.clone()
            }),
            env: collect(environments, |environment| {
                environment.env.clone().into_iter().collect()
            }),
            settings: collect(environments, Environment::list_settings),
            steps: collect(environments, |environment| environment.steps.clone()),
            ..Self::default()
        }
    }
}

impl Environment {
    /// Returns an environment without steps, for a job that runs in a copy of the checkout.
    pub fn for_job(name: &str, run_as: RunAs) -> Self {
        let mut environment = Self {
            name: name.to_owned(),
            ..Self::default()
        };
        environment.add_run_as(run_as, true);
        environment
    }

    pub fn add_run_as(&mut self, run_as: RunAs, needs_copy: bool) {
        let name = format!("{run_as:?}").to_lowercase();
        self.settings
            .push(Setting::new("run-as", Value::Text(name)));
        if needs_copy {
            self.settings.push(Setting::new(
                "project.workdir",
                Value::Text("copy".to_owned()),
            ));
        }
    }

    /// Returns the settings of the cell, other than its requirements, variables and steps.
    pub fn list_settings(&self) -> Vec<Setting> {
        let mut settings = Vec::new();
        if !self.is_default {
            settings.push(Setting::new("default", Value::Boolean(false)));
        }
        for (path, entries) in [
            ("unsupported", &self.unsupported),
            ("labels", &self.labels),
            ("deps.pin", &self.packages.pins),
        ] {
            let entries: IndexSet<&String> = entries.iter().collect();
            settings.extend(
                entries
                    .into_iter()
                    .map(|entry| Setting::list(path, [entry])),
            );
        }
        settings.extend(self.settings.iter().cloned());
        settings
    }

    /// Lowers the tools too if the tool's own settings ask for uv's lowest versions.
    pub fn lower_tools_if_minimal(&mut self) {
        if self
            .keys
            .get("requires")
            .is_some_and(|value| value.to_string() == "minimal")
        {
            self.packages.lower_tools();
        }
    }
}
