//! Converts one job to a draft, for `envgrid import`.
//!
//! Expressions that the cell decides are evaluated. The steps stay as they are, and run as the job's
//! would, unless all that they do can be declared exactly.

use std::path::Path;

use indexmap::IndexMap;
use serde_json::json;

use super::static_steps::{create_scope, find_platform, interpolate_known};
use super::{JobFile, exact, keys};
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Platform;
use crate::base::text;
use crate::import::cellwise::{gather, is_word};
use crate::import::draft::{Draft, Row, Step, literal};
use crate::import::environment::Environment;
use crate::import::job_matrix::{JobMatrix, JobRow, ReadOptions};
use crate::job::actions::{self, Effect};
use crate::job::coercion::{is_truthy, to_number, to_text};
use crate::job::scope::{Piece, Scope};
use crate::job::{JobStep, RunAs, StepKind};
use crate::manifest::step::On;

/// These characters enclose a placeholder's name inside the value of an expression.
const PLACEHOLDER_START: char = '\u{e000}';
const PLACEHOLDER_END: char = '\u{e001}';
/// Parts of expressions whose values exist only while a job runs.
const DYNAMIC_PARTS: [&str; 6] = [
    "steps.",
    "needs.",
    "hashfiles(",
    "job.status",
    "github.sha",
    "dependencies.",
];

pub fn convert(
    file: &JobFile,
    requested: Option<&str>,
    root: &Path,
    platform: Platform,
) -> Result<Draft> {
    let options = ReadOptions {
        root,
        platform,
        run_job: None,
    };
    let declared = requested.map(|name| {
        name.split('/')
            .next()
            .filter(|_| file.run_as == RunAs::Github)
            .unwrap_or(name)
    });
    let matrices = file.read_job(&choose_job(file.list_jobs()?, declared)?, options)?;
    let names = matrices
        .iter()
        .map(|matrix| (matrix.name.clone(), matrix.written.is_some()));
    let name = choose_job(names.collect(), requested.filter(|_| requested != declared))?;
    let matrix = matrices.into_iter().find(|matrix| matrix.name == name);
    let matrix = matrix.ok_or_else(|| Error::usage("the file has no jobs"))?;
    if matrix.is_pending {
        let error = matrix
            .span
            .error("this matrix is computed at run time, so it cannot be imported");
        return Err(error.hint(
            "run the job with --config, or replace the expression with \
             its values in a copy of the file",
        ));
    }
    let (cells, renames, key_warnings) = keys::assign_keys(&matrix, &[]);
    let converter = |(row, cell)| Converter::new(row, cell, &renames).convert();
    let mut environments = Vec::from_iter(matrix.rows.iter().zip(&cells).map(converter));
    let chooses_versions =
        |cell: &Row| cell.contains_key("requires") || cell.contains_key("release");
    let are_plain = environments
        .iter()
        .all(|environment| exact::are_plain(&environment.steps));
    let declared =
        (environments.iter()).map(|environment| exact::declare_packages(environment, root));
    let declared = (are_plain && !cells.iter().any(chooses_versions))
        .then(|| declared.collect::<Option<Vec<_>>>())
        .flatten();
    let is_declarative = declared.is_some();
    match declared {
        Some(declared) => environments = declared,
        None => environments
            .iter_mut()
            .for_each(|environment| environment.add_run_as(file.run_as, !are_plain)),
    }
    let mut draft = Draft::from_environments(&environments);
    draft.runtime = draft.runtime.filter(|_| is_declarative);
    draft.warnings = [key_warnings, list_warnings(file, &matrix, &environments)].concat();
    draft.reported = Vec::from_iter(matrix.rows.into_iter().map(|row| row.values));
    draft.written = matrix
        .written
        .map(|written| keys::rename_matrix(written, &renames));
    draft.cells = cells;
    Ok(draft)
}

fn list_warnings(file: &JobFile, matrix: &JobMatrix, environments: &[Environment]) -> Vec<String> {
    let mut warnings = matrix.warnings.clone();
    warnings.extend(
        (file.title.iter())
            .map(|title| format!("the first line, `{title}`, is not YAML and was skipped")),
    );
    let reasons = environments
        .iter()
        .flat_map(|environment| &environment.unsupported);
    warnings.extend(
        reasons.map(|reason| format!("{reason}; the cells that this affects refuse to run")),
    );
    if environments
        .iter()
        .all(|environment| environment.steps.is_empty() && environment.unsupported.is_empty())
    {
        warnings.push("the job has no script, so the manifest has no step".to_owned());
    }
    Vec::from_iter(
        gather(vec![warnings])
            .into_iter()
            .map(|warning| warning.item),
    )
}

/// Returns the job that `--job` names, or else the only job with a matrix, or else the only job.
fn choose_job(mut jobs: Vec<(String, bool)>, requested: Option<&str>) -> Result<String> {
    let names = text::join(jobs.iter().map(|(name, _)| name), ", ");
    let any_has_matrix = jobs.iter().any(|(_, has_matrix)| *has_matrix);
    let has_exact_match = jobs
        .iter()
        .any(|(name, _)| Some(name.as_str()) == requested);
    jobs.retain(|(name, has_matrix)| match requested {
        Some(requested) => {
            name == requested || !has_exact_match && name.eq_ignore_ascii_case(requested)
        }
        None => *has_matrix || !any_has_matrix,
    });
    match (jobs.pop(), requested) {
        (Some((name, _)), _) if jobs.is_empty() => Ok(name),
        _ if names.is_empty() => Err(Error::usage("the file has no jobs")),
        (None, Some(requested)) => Err(Error::usage(format!("there is no job `{requested}`"))
            .hint(format!("the jobs are: {names}"))),
        _ => Err(
            Error::usage("the file has more than one job that could be imported")
                .hint(format!("choose one with --job: {names}")),
        ),
    }
}

/// Converts the job of one row. Each error says why a part of it cannot be converted.
struct Converter<'a> {
    row: &'a JobRow,
    cell: &'a Row,
    renames: &'a IndexMap<String, String>,
    /// The text of the job's scripts that set variables for later steps.
    variable_writers: String,
    environment: Environment,
}

fn mark_placeholder(name: &str) -> String {
    format!("{PLACEHOLDER_START}{name}{PLACEHOLDER_END}")
}

impl<'a> Converter<'a> {
    fn new(row: &'a JobRow, cell: &'a Row, renames: &'a IndexMap<String, String>) -> Self {
        let scripts = row.job.steps.iter().map(JobStep::describe_command);
        let writers = scripts
            .filter(|script| script.contains("GITHUB_ENV") || script.contains("task.setvariable"));
        Self {
            row,
            cell,
            renames,
            variable_writers: text::join(writers, "\n").to_lowercase(),
            environment: Environment {
                is_default: true,
                settings: row.settings.clone(),
                ..Environment::default()
            },
        }
    }

    fn convert(mut self) -> Environment {
        let job = &self.row.job;
        let mut scope = create_scope(self.row);
        scope.workspace = Some(Default::default());
        let workspace = json!(mark_placeholder("project.dir"));
        scope.contexts["github"]["workspace"] = workspace.clone();
        scope.contexts["runner"]["temp"] = json!(mark_placeholder("cell.tmp"));
        for name in [
            "build.sourcesdirectory",
            "system.defaultworkingdirectory",
            "CI_PROJECT_DIR",
        ] {
            scope.contexts["env"][name] = workspace.clone();
        }
        let services = scope.contexts["job"]["services"].as_object_mut();
        for (name, service) in services.into_iter().flatten() {
            let ports = service["ports"].as_object_mut().into_iter().flatten();
            ports.for_each(|(_, port)| {
                *port = json!(mark_placeholder(&format!("service.{name}.port")))
            });
        }
        for (name, text) in &job.env {
            let value = scope.expand_variable(text).unwrap_or_default();
            let template = match job.run_as {
                RunAs::Github => self.to_template(text, &scope),
                _ => Ok(self
                    .find_matrix_placeholder(name, &value)
                    .unwrap_or_else(|| to_template(&value))),
            };
            scope.contexts["env"][name] = json!(value);
            let name = match job.run_as {
                RunAs::Azure => name.to_uppercase().replace(['.', ' '], "_"),
                _ => name.clone(),
            };
            match template {
                Ok(template) => drop(self.environment.env.insert(name, template)),
                Err(reason) => self
                    .environment
                    .unsupported
                    .push(format!("the variable {name}: {reason}")),
            }
        }
        self.add_steps(&job.steps, &scope, &Step::default());
        self.environment
    }

    fn add_steps(&mut self, steps: &[JobStep], scope: &Scope, outer: &Step) {
        for step in steps {
            if let Err(reason) = self.add_step(step, scope, outer) {
                self.environment
                    .unsupported
                    .push(format!("{}: {reason}", step.span));
            }
        }
    }

    fn check_static(&self, expression: &str) -> Result<(), String> {
        let lowercase = expression.to_lowercase();
        let variables = lowercase
            .split("env.")
            .skip(1)
            .chain(lowercase.split("variables").skip(1));
        let mut names = variables.filter_map(|rest| {
            rest.split(|c: char| !c.is_alphanumeric() && c != '_')
                .find(|name| !name.is_empty())
        });
        if DYNAMIC_PARTS.iter().any(|part| lowercase.contains(part))
            || names.any(|name| self.variable_writers.contains(name))
        {
            return Err(format!(
                "the value of `{}` is known only while the job runs",
                expression.trim()
            ));
        }
        Ok(())
    }

    /// Returns `{{ matrix.KEY }}` if the provider's `key` has this `value` in the cell, and it is one word.
    fn find_matrix_placeholder(&self, key: &str, value: &str) -> Option<String> {
        let (_, renamed) = self
            .renames
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(key))?;
        let is_cell_value = self.cell.get(renamed)?.to_string() == value;
        (is_cell_value && is_word(value) && is_word(renamed))
            .then(|| format!("{{{{ matrix.{renamed} }}}}"))
    }

    fn to_template(&self, text: &str, scope: &Scope) -> Result<String, String> {
        let mut template = String::new();
        for piece in scope.split(text) {
            match piece {
                Piece::Text(text) => template += &literal(text),
                Piece::Expression(expression) => {
                    self.check_static(expression)?;
                    let value = to_text(
                        &scope
                            .evaluate(expression)
                            .map_err(|error| error.to_string())?,
                    );
                    let placeholder =
                        self.find_matrix_placeholder(expression.trim_prefix("matrix."), &value);
                    let placeholder = placeholder.filter(|_| !template.ends_with(['$', '{']));
                    template += &placeholder.unwrap_or_else(|| to_template(&value));
                }
            }
        }
        Ok(template)
    }

    fn add_step(&mut self, step: &JobStep, scope: &Scope, outer: &Step) -> Result<(), String> {
        let effects = match &step.kind {
            StepKind::Action { uses, inputs } => {
                actions::translate_action(uses, &interpolate_known(inputs, scope), "")
            }
            _ => None,
        };
        let is_needless = |effect: &Effect| match effect {
            Effect::Checkout { path, sparse } => path == "." && sparse.is_empty(),
            Effect::Python(versions) => self
                .cell
                .get("python")
                .is_some_and(|own| *versions == [own.to_string()]),
            other => matches!(
                other,
                Effect::Note(_) | Effect::Output(..) | Effect::Upload { .. }
            ),
        };
        let effects = effects.map(|effects| {
            Vec::from_iter(effects.into_iter().filter(|effect| !is_needless(effect)))
        });
        if effects.as_ref().is_some_and(Vec::is_empty) {
            return Ok(());
        }
        let mut scope = scope.clone();
        let mut runs_after = |has_failed| {
            scope.has_failed = has_failed;
            scope
                .evaluate_condition(step.condition.as_deref())
                .map_err(|error| error.to_string())
        };
        self.check_static(step.condition.as_deref().unwrap_or_default())?;
        let mut converted = Step {
            name: step.name.clone(),
            on: match (runs_after(false)?, runs_after(true)?) {
                (true, false) => outer.on,
                (true, true) => On::Always,
                (false, true) => On::Failure,
                (false, false) => return Ok(()),
            },
            ..outer.clone()
        };
        for (name, text) in &step.env {
            converted
                .env
                .insert(name.clone(), self.to_template(text, &scope)?);
        }
        scope.contexts["env"]
            .as_object_mut()
            .into_iter()
            .for_each(|env| {
                env.extend(
                    step.env
                        .iter()
                        .filter(|(_, text)| !text.contains("${{"))
                        .map(|(name, text)| (name.clone(), json!(text))),
                );
            });
        let evaluate = |text: &Option<String>| {
            (scope.interpolate_value(text.as_deref().unwrap_or_default()))
                .map_err(|error| error.to_string())
        };
        let allows_failure = evaluate(&step.continue_on_error)?;
        converted.allow_failure |=
            is_truthy(&allows_failure) && !to_text(&allows_failure).eq_ignore_ascii_case("false");
        let minutes = to_number(&evaluate(&step.timeout_minutes)?);
        converted.timeout = (minutes > 0.0).then(|| format!("{}m", minutes.ceil()));
        converted.cwd = step
            .cwd
            .as_ref()
            .map(|cwd| self.to_template(cwd, &scope))
            .transpose()?;
        match &step.kind {
            StepKind::Script { text, shell } => {
                converted.run = self.to_template(text, &scope)?;
                converted.shell = shell
                    .as_ref()
                    .map(|shell| scope.interpolate(shell).unwrap_or_default());
                let is_windows = find_platform(self.row)
                    .is_some_and(|(platform, _)| platform == Platform::Windows);
                if shell.is_none()
                    && is_windows
                    && !exact::are_plain(std::slice::from_ref(&converted))
                {
                    converted.shell =
                        Some(scope.run_as.get_default_shell(Platform::Windows).to_owned());
                }
                self.environment
                    .steps
                    .extend((!converted.run.trim().is_empty()).then_some(converted));
            }
            StepKind::Composite {
                inputs,
                steps,
                directory,
                ..
            } => {
                inputs
                    .values()
                    .try_for_each(|text| self.to_template(text, &scope).map(drop))?;
                scope.contexts["inputs"] = json!(interpolate_known(inputs, &scope));
                scope.contexts["github"]["action_path"] =
                    json!(format!("{}/{directory}", mark_placeholder("project.dir")));
                self.add_steps(steps, &scope, &converted);
            }
            StepKind::Action { uses, inputs } => {
                let effects = match effects {
                    None if converted.on == On::Failure => return Ok(()),
                    effects => {
                        effects.ok_or(format!("envgrid does not provide the action `{uses}`"))?
                    }
                };
                for effect in effects {
                    match effect {
                        Effect::Variable(name, value) => {
                            let value = self
                                .find_matrix_placeholder_of_python(&value)
                                .unwrap_or_else(|| to_template(&value));
                            self.environment.env.insert(name, value);
                        }
                        Effect::Run(script) => {
                            inputs
                                .values()
                                .try_for_each(|text| self.to_template(text, &scope).map(drop))?;
                            self.environment.steps.push(Step {
                                run: to_template(&script),
                                shell: Some("bash".to_owned()),
                                ..converted.clone()
                            });
                        }
                        _ => return Err(format!("a manifest cannot express this use of `{uses}`")),
                    }
                }
            }
            StepKind::Unsupported(reason) => return Err(reason.clone()),
        }
        Ok(())
    }

    fn find_matrix_placeholder_of_python(&self, value: &str) -> Option<String> {
        (self.cell.get("python")?.to_string() == value).then(|| "{{ matrix.python }}".to_owned())
    }
}

/// Returns the template for a value that may contain marked placeholders.
fn to_template(value: &str) -> String {
    literal(value)
        .replace(PLACEHOLDER_START, "{{ ")
        .replace(PLACEHOLDER_END, " }}")
}
