//! Turns one hatch environment into the packages, variables and steps of its cells.

use std::fmt::Display;
use std::path::Path;

use indexmap::IndexMap;

use super::command::{has_several_commands, is_for_cmd, plain_words};
use super::config::HATCH_TEST;
use super::format::{Formatter, Usage};
use super::hatch_test;
use super::matrix::Instance;
use super::options::{Kind, Text, Value as OptionValue};
use super::scripts::{Scripts, split_prefix};
use super::variables;
use crate::base::diagnostic::Span;
use crate::base::host::{Host, Platform};
use crate::base::shell;
use crate::deps::pyproject::PyProject;
use crate::import::draft::{Row, Setting, Step, literal};
use crate::import::environment::Environment;
use crate::import::packages::install_args;
use crate::manifest::matrix::{Cell, Value};
use crate::python::{Name, PythonRequest, Requirement};

/// What all environments of a project share.
pub struct Project<'a> {
    pub root: &'a Path,
    pub pyproject: Option<&'a PyProject>,
    pub host: &'a Host,
    pub has_plugins: bool,
}

/// One hatch environment, from which a cell is made for each script.
pub struct Translation<'a> {
    pub instance: &'a Instance,
    pub scripts: Scripts,
    pub warnings: Vec<String>,
    /// What all of its cells have in common.
    pub base: Environment,
    formatter: Formatter<'a>,
    project: &'a Project<'a>,
}

impl<'a> Translation<'a> {
    pub fn new(instance: &'a Instance, project: &'a Project<'a>) -> Self {
        let mut this = Self {
            instance,
            scripts: Scripts::of(&instance.options),
            warnings: Vec::new(),
            base: Environment {
                unsupported: instance.unsupported.clone(),
                ..Environment::default()
            },
            formatter: Formatter {
                environment: &instance.name,
                matrix: &instance.variables,
                platform: project.host.platform,
                variables: IndexMap::new(),
                include: Vec::new(),
                exclude: Vec::new(),
                default_args: None,
            },
            project,
        };
        this.check_options();
        this.set_keys();
        this.set_variables();
        this.add_packages();
        this
    }

    fn refuse(&mut self, span: &Span, problem: impl Display) {
        self.base.unsupported.push(format!("{span}: {problem}"));
    }

    fn template(&mut self, text: &Text, usage: Usage) -> Option<String> {
        let template = self.formatter.template(&text.text, usage);
        template.map_err(|why| self.refuse(&text.span, why)).ok()
    }

    fn check_options(&mut self) {
        for (option, (value, span)) in &self.instance.options.0 {
            match (option.as_str(), value, Kind::of(option)) {
                ("type", OptionValue::Text(Text { text, .. }), _) if text != "virtual" => {
                    self.refuse(span, format!("the environment type `{text}` is a plugin"));
                }
                ("builder" | "locked" | "system-packages", OptionValue::Flag(true), _)
                | (.., Kind::Unsupported) => {
                    self.refuse(span, format!("`{option}` is not supported"));
                }
                (.., Kind::Unknown) if self.project.has_plugins => {
                    self.refuse(span, format!("`{option}` may be an option of a plugin"));
                }
                (.., Kind::Unknown) => self.warnings.push(format!(
                    "{span}: hatch has no option `{option}`, so it is ignored"
                )),
                _ => {}
            }
        }
    }

    /// Sets the interpreter, the platform and the place in the matrix.
    fn set_keys(&mut self) {
        let instance = self.instance;
        if let Some(python) = instance.options.text("python") {
            let version = python_version(&python.text);
            match version.parse::<PythonRequest>() {
                Ok(_) => drop(self.base.keys.insert("python".into(), Value::Text(version))),
                Err(why) => self.refuse(&python.span, why),
            }
        }
        let mut platforms = Vec::new();
        for platform in instance.options.list("platforms") {
            platforms.extend(platform.text.parse::<Platform>());
        }
        match (&platforms[..], instance.options.list("platforms")) {
            ([], [first, ..]) => self.refuse(&first.span, "none of the platforms is supported"),
            ([first, others @ ..], _)
                if others.is_empty() || !platforms.contains(&self.project.host.platform) =>
            {
                let platform = Value::Text(first.to_string());
                self.base.keys.insert("platform".into(), platform);
            }
            _ => {}
        }
        if !instance.variables.is_empty() {
            let others = instance.variables.iter();
            let others = others.filter(|(name, _)| *name != "python");
            let axes = others.map(|(name, value)| (axis(name), Value::Text(value.clone())));
            self.base.axes = Some(axes.collect::<Row>());
            // hatch leaves out the environments of a matrix whose Python it cannot get.
            let skip = Setting::new("skip-missing-python", Value::Boolean(true));
            self.base.settings.push(skip);
        }
    }

    fn set_variables(&mut self) {
        let options = &self.instance.options;
        for (name, texts) in options.table("env-vars") {
            let Some(text) = texts.first() else { continue };
            let Some(value) = self.template(text, Usage::Variable) else {
                continue;
            };
            let in_line = self.template(text, Usage::Requirement).unwrap_or_default();
            if let Err(why) = variables::configure_installer(name, &in_line, &mut self.base) {
                self.refuse(&text.span, why);
            }
            if variables::affects_build(name, self.project.root) {
                self.base.settings.push(Setting {
                    path: vec!["project".into(), "build-env".into(), name.clone()],
                    value: Value::Text(value.clone()),
                });
            }
            self.base.env.insert(name.clone(), value);
        }
        let (include, exclude) = (options.words("env-include"), options.words("env-exclude"));
        let mut patterns = include.clone();
        if include.is_empty() && !exclude.is_empty() {
            patterns.push("*".to_owned());
        }
        patterns.extend(exclude.iter().map(|pattern| format!("!{pattern}")));
        if !patterns.is_empty() {
            self.base
                .settings
                .push(Setting::list("pass-env", &patterns));
        }
        let formatter = &mut self.formatter;
        formatter.variables = self.base.env.clone();
        let active = literal(&self.instance.name);
        formatter.variables.insert(ACTIVE.into(), active);
        if self.instance.definition == HATCH_TEST {
            let args = hatch_test::arguments(options);
            formatter.variables.insert("HATCH_TEST_ARGS".into(), args);
        }
        (formatter.include, formatter.exclude) = (include, exclude);
    }

    fn add_packages(&mut self) {
        let options = &self.instance.options;
        let pyproject = self.project.pyproject;
        let is_installed = !options.flag("skip-install").unwrap_or(pyproject.is_none());
        let editable = options.flag("dev-mode").unwrap_or(true);
        let mut extras = options.words("features");
        let mut lines = Vec::new();
        for option in ["dependencies", "extra-dependencies"] {
            for dependency in options.list(option) {
                let line = self.template(dependency, Usage::Requirement);
                match line.as_deref().and_then(|line| self.own_extras(line)) {
                    Some(own) if is_installed => extras.extend(own.iter().map(Name::to_string)),
                    _ => lines.extend(line),
                }
            }
        }
        if is_installed {
            self.base.packages.add_project(".", &extras, editable);
        } else {
            for feature in options.list("features") {
                self.add_feature_alone(feature);
            }
        }
        for group in options.words("dependency-groups") {
            lines.push(literal(&format!("--group {}", shell::quote([group]))));
        }
        for line in lines {
            self.base.packages.add_line(&line);
        }
        if is_installed {
            self.add_install_commands();
        }
    }

    /// Returns the extras of a requirement that does nothing but name the project itself.
    fn own_extras(&self, line: &str) -> Option<Vec<Name>> {
        let requirement: Requirement = line.parse().ok()?;
        let is_own = requirement.name.as_ref()? == self.project.pyproject?.name()?;
        (is_own && requirement.marker.is_none()).then_some(requirement.extras)
    }

    /// Adds the requirements of one of the project's extras, without the project.
    fn add_feature_alone(&mut self, feature: &Text) {
        let metadata = self.project.pyproject.and_then(|file| file.metadata(true));
        let (Some(metadata), Ok(name)) = (metadata, feature.text.parse::<Name>()) else {
            let problem = "with `skip-install`, a feature must be listed in pyproject.toml";
            return self.refuse(&feature.span, problem);
        };
        if !metadata.extras.contains(&name) {
            return self.refuse(&feature.span, format!("there is no extra `{name}`"));
        }
        let mut extras = vec![name];
        let mut next = 0;
        while let Some(extra) = extras.get(next).cloned() {
            next += 1;
            let all = metadata.dependencies.iter();
            for dependency in all.filter(|one| one.extra.as_ref() == Some(&extra)) {
                let line = dependency.requirement.to_string();
                let Some(mut own) = self.own_extras(&line) else {
                    self.base.packages.add_line(&literal(&line));
                    continue;
                };
                own.retain(|extra| !extras.contains(extra));
                extras.extend(own);
            }
        }
    }

    /// Carries over the commands that hatch runs before and after it installs the project.
    fn add_install_commands(&mut self) {
        let mut base = std::mem::take(&mut self.base);
        for option in ["pre-install-commands", "post-install-commands"] {
            let mut steps = Vec::new();
            for command in self.commands(self.instance.options.list(option), &mut base) {
                let words = self.formatter.template(&command.text, Usage::Requirement);
                let words = words.ok().as_deref().and_then(plain_words);
                match words.as_deref().and_then(install_args) {
                    Some(args) => {
                        let problem = base.packages.add_install(args, ".").err();
                        let problem = problem.map(|why| format!("{}: {why}", command.span));
                        base.unsupported.extend(problem);
                    }
                    None => steps.extend(self.step("post-install", &command, &mut base)),
                }
            }
            if option == "post-install-commands" {
                base.steps = steps;
            } else if !steps.is_empty() {
                // hatch runs them in the checkout, and not in the copy that the project is built in.
                let scripts = steps.into_iter().map(|step| {
                    let script = match step.allow_failure {
                        true => format!("({}\n) || true", step.run),
                        false => step.run,
                    };
                    ["cd {{ project.dir }}", &script].join("\n")
                });
                base.settings
                    .push(Setting::list("project.before-build", scripts));
            }
        }
        self.base = base;
    }

    /// Returns the cell that runs `commands`, and is selected by `script`.
    pub fn cell(&mut self, script: &str, commands: &[Text]) -> Environment {
        let options = &self.instance.options;
        let is_test = self.instance.definition == HATCH_TEST && matches!(script, "run" | "run-cov");
        let default_args = match options.0.contains_key("default-args") {
            true => literal(&shell::quote(options.words("default-args"))),
            false => "tests".to_owned(),
        };
        self.formatter.default_args = Some(default_args).filter(|args| is_test && !args.is_empty());
        let mut cell = self.base.clone();
        for command in self.commands(commands, &mut cell) {
            let step = self.step(script, &command, &mut cell);
            cell.steps.extend(step);
        }
        cell.lower_tools_if_minimal();
        cell
    }

    /// Expands the scripts that `commands` call. A problem makes `cell` refuse to run.
    fn commands(&self, commands: &[Text], cell: &mut Environment) -> Vec<Text> {
        self.scripts.expand(commands).unwrap_or_else(|why| {
            let first = commands.first();
            cell.unsupported
                .extend(first.map(|first| format!("{}: {why}", first.span)));
            Vec::new()
        })
    }

    /// Returns the step for one command, and adds to `cell` what that command needs.
    fn step(&self, name: &str, command: &Text, cell: &mut Environment) -> Option<Step> {
        let (allow_failure, line) = split_prefix(command.text.trim());
        let mut refuse = |why: &dyn Display| {
            cell.unsupported.push(format!("{}: {why}", command.span));
        };
        let run = self.formatter.template(line, Usage::Command);
        let mut run = run.map_err(|why| refuse(&why)).ok()?.trim().to_owned();
        let words: Vec<&str> = line.split_whitespace().collect();
        if let ["hatch", verb @ ("run" | "test" | "env"), ..] = words[..] {
            refuse(&format!("`hatch {verb}` would run outside of the cell"));
        }
        // hatch's environments have pip, unless uv creates them.
        if words.contains(&"pip") && !words.contains(&"uv") {
            cell.packages.add_line("pip");
        }
        if run.contains(ACTIVE) {
            let active = literal(&self.instance.name);
            cell.env.insert(ACTIVE.to_owned(), active);
        }
        let is_for_cmd = self.project.host.platform == Platform::Windows && is_for_cmd(line);
        // hatch's shell goes on after a failed command, and the last command decides.
        if !is_for_cmd && has_several_commands(line) {
            run.insert_str(0, "set +e; ");
        }
        (!run.is_empty()).then(|| Step {
            name: name.to_owned(),
            run,
            shell: is_for_cmd.then(|| "cmd".to_owned()),
            allow_failure,
            ..Step::default()
        })
    }
}

/// The variable in which hatch tells a command the name of its environment.
const ACTIVE: &str = "HATCH_ENV_ACTIVE";

/// Writes hatch's short form of a version, such as `310`, with a dot.
fn python_version(written: &str) -> String {
    let digits = written.strip_prefix("py").unwrap_or(written);
    match digits.split_at_checked(1) {
        Some((major @ ("2" | "3"), minor)) if minor.trim_end_matches('t').parse::<u8>().is_ok() => {
            format!("{major}.{minor}")
        }
        _ => written.to_owned(),
    }
}

/// Returns the axis for a matrix variable. It gets a prefix if its name means something else in a
/// manifest.
fn axis(variable: &str) -> String {
    let reserved = "os timeout allow-failure include exclude default environment script";
    let is_reserved = reserved.split(' ').any(|key| key == variable)
        || Cell::IMPLIED.contains(&variable)
        || Cell::misspelled_key(variable).is_some();
    format!("{}{variable}", if is_reserved { "hatch-" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_python_version_gets_its_dot() {
        let written = ["310", "py39", "313t", "3", "3.12", "pypy3"];
        let expected = ["3.10", "3.9", "3.13t", "3", "3.12", "pypy3"];
        assert_eq!(written.map(python_version), expected);
    }
}
