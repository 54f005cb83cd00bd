//! A project with one cell, `default`, that has the real pytest installed.

use std::ops::Deref;

use serde_json::Value;

use super::Project;
use super::tools::{
    Missing, {self},
};

const WHEELS: &str =
    "colorama coverage exceptiongroup execnet iniconfig packaging pluggy pygments pytest
    pytest_cov pytest_xdist tomli typing_extensions";

/// Python code that writes `test_name:attempt` to the file `trace` when each test starts.
const CONFTEST: &str = "
    import os

    def pytest_runtest_call(item):
        with open('trace', 'a') as trace:
            trace.write('%s:%s\\n' % (item.name, os.environ['ENVGRID_ATTEMPT']))
";

pub struct Pytest {
    project: Project,
    cell: String,
}

impl Pytest {
    /// Creates a project with `plugins` as extra tools. Its step is a suite with default settings.
    pub fn with(plugins: &[&str]) -> Result<Self, Missing> {
        let project = Self::available()?;
        let tools = Value::from_iter(plugins.iter().copied().chain(["pytest"]));
        Ok(Self::on(
            project,
            &tools::python()?.version,
            &tools.to_string(),
        ))
    }

    /// Creates an empty project whose index has pytest and its plugins.
    pub fn available() -> Result<Project, Missing> {
        let project = Project::runnable()?;
        for name in WHEELS.split_whitespace() {
            project.index.upload(&tools::wheel(name)?);
        }
        Ok(project)
    }

    pub fn new() -> Result<Self, Missing> {
        Self::with(&[])
    }

    /// Creates a project with these tools. `tools` is a TOML array.
    pub fn on(project: Project, python: &str, tools: &str) -> Self {
        project
            .write("conftest.py", CONFTEST)
            .write("pytest.ini", "[pytest]\nmarkers = gpu");
        let this = Self {
            project,
            cell: format!("cell.default = {{ python = '{python}', deps.tools = {tools} }}"),
        };
        this.suite("");
        this
    }

    /// Rewrites the manifest with extra keys for the suite, such as `retries = 1, serial = ['x']`.
    pub fn suite(&self, keys: &str) -> &Self {
        self.step("run = 'pytest -q {{ args }}'", keys)
    }

    /// Rewrites the manifest as `suite` does, and also sets the keys of the step itself.
    pub fn step(&self, step: &str, keys: &str) -> &Self {
        let comma = if keys.is_empty() { "" } else { ", " };
        let suite = format!("suite = {{ runner = 'pytest'{comma}{keys} }}");
        self.manifest(&format!(
            "{}\nstep = [{{ name = 'tests', {step}, {suite} }}]",
            self.cell
        ));
        self
    }

    /// Writes a test module that can use `os`, `pytest` and the attempt number `ATTEMPT`.
    pub fn module(&self, path: &str, tests: &str) -> &Self {
        self.write(
            path,
            "import os, pytest\nATTEMPT = int(os.environ.get('ENVGRID_ATTEMPT', 0))",
        )
        .append(path, tests);
        self
    }

    /// Returns the tests of the last run as sorted `name=outcome` entries, without module names.
    pub fn outcomes(&self) -> String {
        let word = |test: &Value| {
            let [name, outcome] = ["name", "outcome"].map(|key| test[key].as_str().unwrap());
            format!(
                "{}={outcome}",
                name.split_once("::").map_or(name, |(_, test)| test)
            )
        };
        let mut words: Vec<_> = self.record("default")["results"]
            .as_array()
            .unwrap()
            .iter()
            .map(word)
            .collect();
        words.sort();
        words.join(" ")
    }

    /// Returns the tests that started since the last call, in order, as `name:attempt`.
    pub fn ran(&self) -> String {
        self.take_trace().join(" ")
    }

    pub fn junit(&self) -> String {
        self.read(".envgrid/default/junit.xml")
    }
}

impl Deref for Pytest {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}
