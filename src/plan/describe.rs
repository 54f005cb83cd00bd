//! Describes a plan for `envgrid plan`, including its JSON output.

use std::collections::HashSet;
use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Plan, PlannedAsset, known_value};
use crate::base::{shell, text};
use crate::deps::requirements::{DeclaredRequirement, DependencyInputs, Role};
use crate::manifest::one_or_many::OneOrMany;
use crate::manifest::step::Step;
use crate::manifest::template::{Template, Variable};
use crate::python::Name;
use crate::python::requirement::Parts;

/// A requirement as `envgrid plan` shows it.
#[derive(Serialize)]
pub struct RequirementView<'a> {
    pub name: Option<&'a Name>,
    pub specifier: String,
    pub extras: &'a [Name],
    pub marker: Option<String>,
    pub url: Option<String>,
    pub editable: bool,
    pub constraint: bool,
    pub role: Role,
    pub file: &'a str,
    pub line: usize,
}

impl<'a> RequirementView<'a> {
    fn new(
        declared: &'a DeclaredRequirement,
        inputs: &DependencyInputs,
        runtime: &HashSet<&Name>,
    ) -> Self {
        let requirement = &declared.requirement;
        let mut specifier = requirement.specifier.to_string();
        let mut url = requirement.url.clone();
        // Show the text from before variables were expanded, because their values may be secret.
        if let Some(typed) = &declared.unexpanded {
            match Parts::split(typed) {
                Ok(parts) if parts.name != Some("") && parts.url.is_some() == url.is_some() => {
                    specifier = parts.specifier.replace(' ', "");
                    url = parts.url.map(str::to_owned);
                }
                _ => url = url.map(|url| inputs.variables.conceal(&url)),
            }
        }
        let marker = match declared.conditions.0.as_slice() {
            [] => None,
            [(only, _)] => Some(only.to_string()),
            all => Some(text::join(
                all.iter().map(|(marker, _)| format!("({marker})")),
                " and ",
            )),
        };
        let is_runtime = declared.name().is_some_and(|name| runtime.contains(name));
        Self {
            name: declared.name(),
            specifier,
            extras: &requirement.extras,
            marker,
            url,
            editable: declared.editable,
            constraint: declared.constraint,
            role: if is_runtime {
                Role::Runtime
            } else {
                declared.role
            },
            file: &declared.origin.source.name,
            line: declared.origin.line(),
        }
    }
}

impl fmt::Display for RequirementView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extras = if self.extras.is_empty() {
            String::new()
        } else {
            format!("[{}]", text::join(self.extras, ","))
        };
        let editable = if self.editable { "-e " } else { "" };
        match (&self.url, self.name) {
            (Some(url), _) => write!(f, "{editable}{url}{extras}")?,
            (None, name) => write!(
                f,
                "{}{extras}{}",
                name.map_or("", Name::as_str),
                self.specifier
            )?,
        }
        self.marker
            .as_ref()
            .map_or(Ok(()), |marker| write!(f, "; {marker}"))
    }
}

impl Plan {
    /// Returns the cell's requirements and constraints. A package that is both a runtime
    /// requirement and a tool is shown as a runtime requirement.
    pub fn requirements(&self) -> impl Iterator<Item = RequirementView<'_>> {
        let all = self.inputs.requirements.iter();
        let runtime = all
            .clone()
            .filter(|declared| declared.role == Role::Runtime && !declared.constraint)
            .filter_map(DeclaredRequirement::name);
        let runtime = runtime.collect();
        all.map(move |declared| RequirementView::new(declared, &self.inputs, &runtime))
    }

    /// Returns the entries of `deps.pin`.
    pub fn forced_pins(&self) -> impl Iterator<Item = &str> {
        self.entries.pins.iter().map(|(line, _)| line.as_str())
    }

    /// Fills in the values that depend only on the cell's keys, and leaves the template's other
    /// placeholders in place.
    pub fn preview(&self, template: &Template) -> String {
        let value = |variable: &Variable| {
            let known = known_value(variable, &self.cell)?;
            Ok(known.unwrap_or_else(|| variable.show_with(|default| self.preview(default))))
        };
        template
            .render(value)
            .unwrap_or_else(|_| template.to_string())
    }

    /// Returns a step's command for display, filled in as by [`Self::preview`].
    pub fn preview_command(&self, step: &Step) -> String {
        match &*step.run {
            OneOrMany::One(script) => self.preview(script).trim().to_owned(),
            OneOrMany::Many(words) => shell::quote(words.iter().map(|word| self.preview(word))),
        }
    }

    /// Returns the plan as `plan --json` prints it.
    pub fn describe(&self, project_lock: Option<String>) -> Value {
        let steps = self.steps.iter().map(|step| {
            let run = match &*step.run {
                OneOrMany::One(script) => json!(self.preview(script)),
                OneOrMany::Many(words) => words.iter().map(|word| self.preview(word)).collect(),
            };
            json!({
                "name": step.name,
                "run": run,
                "shell": step.shell,
                "cwd": step.cwd,
                "env": step.env,
                "timeout": step.timeout,
                "allow_failure": step.allow_failure,
                "default_args": step.default_args,
                "on": step.on,
                "suite": step.suite,
                "unchanged": step.unchanged,
                "artifacts": step.artifacts,
            })
        });
        json!({
            "id": self.cell.id,
            "platform": self.cell.platform,
            "arch": self.cell.arch,
            "matrix": self.cell.values,
            "python": self.python(),
            "requires": self.cell.requires,
            "project_lock": project_lock,
            "release": self.cell.release,
            "allow_failure": self.cell.allow_failure,
            "timeout": self.cell.timeout,
            "snapshot": self.snapshot,
            "dynamic": !self.inputs.missing.is_empty(),
            "requirements": self.requirements().collect::<Vec<_>>(),
            "prune": self.settings.deps.prune,
            "pruned": self.inputs.pruned,
            "pins": self.forced_pins().collect::<Vec<_>>(),
            "indexes": self.index_urls,
            "system": {
                "conda": self.settings.system.conda,
                "apt": self.settings.system.apt,
                "brew": self.settings.system.brew,
                "choco": self.settings.system.choco,
                "python_library_path": self.settings.system.python_library_path,
                "outside_tools": self.settings.system.outside_tools,
            },
            "project": self.settings.project,
            "packages": self.settings.deps.package,
            "run_as": self.settings.run_as,
            "pass_env": self.settings.pass_env,
            "env": self.settings.env,
            "assets": self.assets.iter().map(PlannedAsset::describe).collect::<Vec<_>>(),
            "services": self.services,
            "image": self.image,
            "steps": steps.collect::<Vec<_>>(),
        })
    }
}
