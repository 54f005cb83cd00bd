//! Runs the scripts and the actions of one job, and carries its state from step to step.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use super::directory::JobDirectory;
use super::protocol::{SHIM_VARIABLE, ShimEvent};
use super::state::{self, JobState};
use super::workspace::{self, Sources};
use crate::base::diagnostic::{Error, Result};
use crate::base::event::{Note, Reporter};
use crate::base::host::Vars;
use crate::base::process::{self, Survivors, Termination};
use crate::base::{files, paths, text};
use crate::cell::environment::pip;
use crate::cell::script;
use crate::cell::variables::TemplateValues;
use crate::deps::pyproject::PyProject;
use crate::job::actions::{self, Effect};
use crate::job::coercion::{is_truthy, to_number, to_text};
use crate::job::scope::{Scope, Unresolved};
use crate::job::{Job, JobStep, RunAs, StepKind, TextMap};
use crate::manifest::one_or_many::OneOrMany;
use crate::manifest::step::Step;
use crate::manifest::template::Template;
use crate::python::{PythonRequest, venv};
use crate::run::supervisor;
use crate::tools::interpreter::Interpreter;
use crate::tools::provision;
use crate::tools::uv::{self, Uv};

const SUCCESS: Termination = Termination::Exited(0);

/// One job while it runs.
pub struct Session<'a> {
    pub values: &'a TemplateValues<'a>,
    pub job: &'a Job,
    pub report: &'a Reporter,
    pub directory: JobDirectory,
    /// The checkout's files, unless the job runs in the checkout.
    pub sources: Option<Sources<'a>>,
    pub base_vars: Vars,
    pub contexts: Json,
    pub state: JobState,
    /// The directories with artifacts. The job uploads to the first.
    pub artifact_stores: Vec<PathBuf>,
    pub notes: Vec<String>,
    pub survivors: Survivors,
    pub uv: Uv<'a>,
    /// The other Pythons that the job has set up, which must stay in the cache.
    pub interpreters: Vec<Interpreter>,
}

/// What all the commands of one recorded step share.
pub struct StepContext<'a> {
    /// The variables that make Python processes report on this step.
    pub supervision: Vars,
    pub deadline: Option<Instant>,
    pub on_lines: &'a dyn Fn(&str),
}

/// The contexts that a composite action replaces for its own steps.
#[derive(Clone, Default)]
pub struct Frame {
    pub overrides: serde_json::Map<String, Json>,
    pub env: TextMap,
    pub has_failed: bool,
}

/// Points an expression's error to the step that has it.
pub fn locate<T>(result: Result<T, Unresolved>, step: &JobStep) -> Result<T> {
    result.map_err(|error| step.span.error(error))
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        process::kill_marked(SHIM_VARIABLE, &paths::text(&self.directory.get_shims()));
    }
}

impl Session<'_> {
    pub fn add_note(&mut self, message: String) {
        self.report.note(Note::new("job", &message));
        self.notes.push(message);
    }

    /// Empties the job's directory, and provides what a runner has before the first step.
    pub fn start(&mut self) -> Result<()> {
        let cell = self.values.cell;
        self.directory.reset()?;
        let program = uv::locate(cell.context, &cell.report)?;
        self.directory.link_program("uv", &program)?;
        self.state
            .paths
            .push(self.directory.get_home().join(".local/bin"));
        if cfg!(windows) {
            self.state.paths.push(cell.python.prefix.clone());
        }
        self.state.paths.push(self.directory.get_programs());
        self.create_environment(&cell.python, &self.directory.get_environment())?;
        self.state.runner_paths = std::mem::take(&mut self.state.paths);
        if let Some(sources) = &self.sources
            && !self.job.uses_action("actions/checkout")
        {
            sources.copy_to(&self.directory.workspace, &[], &self.directory)?;
        }
        for (name, text) in &self.job.env {
            let value = self.create_scope(&Frame::default()).expand_variable(text);
            let value = value.map_err(|error| Error::usage(error).context(name))?;
            self.state.variables.insert(name.clone(), value);
        }
        Ok(())
    }

    /// Creates an environment like a runner's installation of `python`, and puts it on `PATH`.
    fn create_environment(&mut self, python: &Interpreter, environment: &Path) -> Result<()> {
        if !venv::python(environment).exists() {
            self.uv
                .create_environment(environment, &python.executable)?;
            pip::install_shim(environment, python)?;
            supervisor::install_loader(&venv::site_packages(environment))?;
            self.directory.link_python(python)?;
            // Before Python 3.12, an installation comes with setuptools.
            let bundled = python.bundled_pip.iter();
            for wheel in bundled.flat_map(|pip| files::list(&pip.with_file_name(""))) {
                if paths::file_name(&wheel).starts_with("setuptools-") && python.target.minor() < 12
                {
                    self.uv.install_wheel(environment, &wheel)?;
                }
            }
        }
        self.state.paths.push(venv::scripts_dir(environment));
        Ok(())
    }

    pub fn create_scope(&self, frame: &Frame) -> Scope {
        let mut contexts = self.contexts.clone();
        let mut variables = self.contexts["env"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        let own = self.state.variables.iter().chain(&frame.env);
        variables.extend(own.map(|(name, value)| (name.clone(), json!(value))));
        contexts["env"] = variables.into();
        contexts["steps"] = self.state.steps.clone().into();
        contexts["job"]["status"] = json!(if frame.has_failed {
            "failure"
        } else {
            "success"
        });
        for (name, value) in &frame.overrides {
            contexts[name] = value.clone();
        }
        Scope {
            has_failed: frame.has_failed,
            workspace: Some(self.directory.workspace.clone()),
            ..Scope::new(self.job.run_as, contexts)
        }
    }

    /// Returns `frame` with the step's own variables, or `None` if the step's condition is false.
    pub fn enter_step(&self, step: &JobStep, frame: &Frame) -> Result<Option<Frame>> {
        let (scope, mut frame) = (self.create_scope(frame), frame.clone());
        let mut error = None;
        for (name, text) in &step.env {
            match scope.expand_variable(text) {
                Ok(value) => drop(frame.env.insert(name.clone(), value)),
                Err(unresolved) => error = Some(step.span.error(unresolved)),
            }
        }
        let condition = (self.create_scope(&frame)).evaluate_condition(step.condition.as_deref());
        match locate(condition, step)? {
            true => error.map_or(Ok(Some(frame)), Err),
            false => Ok(None),
        }
    }

    pub fn allows_failure(&self, step: &JobStep, frame: &Frame) -> Result<bool> {
        let text = step.continue_on_error.as_deref().unwrap_or_default();
        let value = locate(self.create_scope(frame).interpolate_value(text), step)?;
        Ok(is_truthy(&value) && !to_text(&value).eq_ignore_ascii_case("false"))
    }

    pub fn get_timeout(&self, step: &JobStep, frame: &Frame) -> Result<Option<Duration>> {
        let text = step.timeout_minutes.as_deref().unwrap_or_default();
        let minutes = to_number(&locate(
            self.create_scope(frame).interpolate_value(text),
            step,
        )?);
        let timeout = Duration::try_from_secs_f64(minutes * 60.0).ok();
        Ok(timeout.filter(|timeout| !timeout.is_zero()))
    }

    /// Returns the step's working directory.
    pub fn get_cwd(&self, step: &JobStep, frame: &Frame) -> Result<PathBuf> {
        let text = step.cwd.as_deref().unwrap_or_default();
        let cwd = locate(self.create_scope(frame).interpolate(text), step)?;
        Ok(paths::normalize(&self.directory.workspace.join(cwd)))
    }

    /// Returns an action's effects, or an error if envgrid does not provide the action.
    pub fn translate_action(&self, step: &JobStep, frame: &Frame) -> Result<Vec<Effect>> {
        let refuse = |reason: &str| {
            let error = step
                .span
                .error(format!("{reason}, and it could change the verdict"));
            Err(error.hint(
                "--tests-only leaves out the steps after the tests, and --config \
                 can name a changed copy of the file",
            ))
        };
        let (uses, inputs) = match &step.kind {
            StepKind::Action { uses, inputs } => (uses, inputs),
            StepKind::Unsupported(reason) => return refuse(reason),
            StepKind::Script { .. } | StepKind::Composite { .. } => return Ok(Vec::new()),
        };
        let inputs = self.interpolate_all(inputs, step, frame)?;
        let repository = to_text(&self.contexts["github"]["repository"]);
        match actions::translate_action(uses, &inputs, &repository) {
            Some(effects) => Ok(effects),
            None if frame.has_failed => Ok(vec![Effect::Note("is skipped, because it is unknown")]),
            None => refuse(&format!("envgrid does not provide the action `{uses}`")),
        }
    }

    fn interpolate_all(&self, texts: &TextMap, step: &JobStep, frame: &Frame) -> Result<TextMap> {
        let scope = self.create_scope(frame);
        let interpolate = |(name, text): (&String, &String)| {
            Ok((name.clone(), locate(scope.interpolate(text), step)?))
        };
        texts.iter().map(interpolate).collect()
    }

    /// Runs a step whose condition is true, and returns its outputs.
    pub fn run_step(
        &mut self,
        step: &JobStep,
        frame: &Frame,
        context: &StepContext<'_>,
    ) -> Result<(Termination, TextMap)> {
        let mut outputs = TextMap::new();
        let termination = match &step.kind {
            StepKind::Script { text, shell } => {
                let scope = self.create_scope(frame);
                let text = locate(scope.interpolate(text), step)?;
                let shell = shell.as_ref().map(|shell| scope.interpolate(shell));
                let shell = locate(shell.transpose(), step)?;
                let platform = self.values.cell.context.host.platform;
                let shell = shell.as_deref();
                let shell = shell.unwrap_or(self.job.run_as.get_default_shell(platform));
                let run = OneOrMany::One(Template::literal(&text));
                let cwd = self.get_cwd(step, frame)?;
                self.run_script((&run, shell, &cwd), frame, context, &mut outputs)?
            }
            StepKind::Composite { .. } => self.run_composite(step, frame, context, &mut outputs)?,
            StepKind::Action { .. } | StepKind::Unsupported(_) => {
                for effect in self.translate_action(step, frame)? {
                    let termination = self.apply(effect, step, frame, context, &mut outputs)?;
                    if !termination.success() {
                        return Ok((termination, outputs));
                    }
                }
                SUCCESS
            }
        };
        Ok((termination, outputs))
    }

    /// Runs a step of the manifest.
    pub fn run_manifest_step(
        &mut self,
        step: &Step,
        context: &StepContext<'_>,
    ) -> Result<Termination> {
        let (values, mut frame) = (self.values, Frame::default());
        let mut activation = values.cell.activation();
        activation.vars = self.create_variables(&frame, context)?;
        values.apply(&step.env, &mut activation)?;
        for name in step.env.keys() {
            let value = activation.vars.get(name).unwrap_or_default();
            frame.env.insert(name.clone(), value.to_owned());
        }
        let cwd = step
            .cwd
            .as_ref()
            .map(|cwd| values.render(cwd))
            .transpose()?;
        let cwd = self.directory.workspace.join(cwd.unwrap_or_default());
        let default = (self.job.run_as).get_default_shell(values.cell.context.host.platform);
        let shell = step.shell.as_ref().map_or(default, |shell| shell.as_str());
        self.run_script(
            (&step.run, shell, &cwd),
            &frame,
            context,
            &mut TextMap::new(),
        )
    }

    /// Stores a step's result in `steps`, which is the context of that name.
    pub fn store_result(
        steps: &mut serde_json::Map<String, Json>,
        step: &JobStep,
        (outcome, allows_failure): (&str, bool),
        outputs: TextMap,
    ) {
        let conclusion = if outcome == "failure" && allows_failure {
            "success"
        } else {
            outcome
        };
        let result = json!({ "outcome": outcome, "conclusion": conclusion, "outputs": outputs });
        steps.extend(step.id.clone().map(|id| (id, result)));
    }

    fn run_composite(
        &mut self,
        outer: &JobStep,
        outer_frame: &Frame,
        context: &StepContext<'_>,
        outputs: &mut TextMap,
    ) -> Result<Termination> {
        let StepKind::Composite {
            directory,
            inputs,
            steps,
            outputs: declared_outputs,
        } = &outer.kind
        else {
            return Ok(SUCCESS);
        };
        let (mut frame, mut results) = (outer_frame.clone(), serde_json::Map::new());
        let action_path = paths::text(&self.directory.workspace.join(directory));
        let mut github = self.contexts["github"].clone();
        github["action_path"] = json!(action_path);
        let inputs = json!(self.interpolate_all(inputs, outer, outer_frame)?);
        frame.env.insert("GITHUB_ACTION_PATH".into(), action_path);
        frame
            .overrides
            .extend([("inputs".into(), inputs), ("github".into(), github)]);
        frame.overrides.insert("steps".into(), json!({}));
        frame.has_failed = false;
        let mut first_failure = None;
        for step in steps.iter() {
            let (mut result, mut step_outputs) = (("skipped", false), TextMap::new());
            if let Some(inner) = self.enter_step(step, &frame)? {
                let termination;
                (termination, step_outputs) = self.run_step(step, &inner, context)?;
                result = match termination {
                    Termination::Interrupted | Termination::TimedOut => return Ok(termination),
                    SUCCESS => ("success", false),
                    _ => ("failure", self.allows_failure(step, &inner)?),
                };
                if result == ("failure", false) {
                    first_failure.get_or_insert(termination);
                    frame.has_failed = true;
                }
            }
            Self::store_result(&mut results, step, result, step_outputs);
            frame.overrides["steps"] = results.clone().into();
        }
        *outputs = self.interpolate_all(declared_outputs, outer, &frame)?;
        Ok(first_failure.unwrap_or(SUCCESS))
    }

    fn apply(
        &mut self,
        effect: Effect,
        step: &JobStep,
        frame: &Frame,
        context: &StepContext<'_>,
        outputs: &mut TextMap,
    ) -> Result<Termination> {
        let workspace = self.directory.workspace.clone();
        let fail = |message: String| {
            (context.on_lines)(&message);
            Ok(Termination::Exited(1))
        };
        match effect {
            Effect::Checkout { path, sparse } => {
                let target = workspace::resolve_path(&path, &self.directory)?;
                if let Some(sources) = &self.sources {
                    sources.copy_to(&target, &sparse, &self.directory)?;
                }
            }
            Effect::Python(versions) => self.set_up_pythons(&versions, outputs)?,
            Effect::PythonFile(file) => {
                self.set_up_pythons(&read_python_versions(&workspace, &file)?, outputs)?;
            }
            Effect::Variable(name, value) => drop(self.state.variables.insert(name, value)),
            Effect::Output(name, value) => drop(outputs.insert(name, value)),
            Effect::Run(text) => {
                let run = OneOrMany::One(Template::literal(&text));
                return self.run_script((&run, "bash", &workspace), frame, context, outputs);
            }
            Effect::Upload {
                name,
                patterns,
                is_required,
            } => {
                let store = &self.artifact_stores[0];
                if workspace::upload_artifact(&name, &patterns, &workspace, store)? == 0
                    && is_required
                {
                    return fail(format!("no file matches the path of the artifact `{name}`"));
                }
            }
            Effect::Download {
                pattern,
                path,
                is_merged,
            } => {
                let target = workspace::resolve_path(&path, &self.directory)?;
                let stores = &self.artifact_stores;
                let count = workspace::download_artifacts(&pattern, stores, (&target, is_merged))?;
                if count == 0 && !pattern.contains('*') {
                    return fail(format!(
                        "no needed job has uploaded the artifact `{pattern}`"
                    ));
                }
                outputs.insert("download-path".into(), paths::text(&target));
            }
            Effect::Note(message) => {
                let action = step.describe_command();
                self.add_note(format!("{} {message}", action.trim_prefix("uses ")));
            }
        }
        Ok(SUCCESS)
    }

    /// Puts an environment of each version on `PATH`.
    fn set_up_pythons(&mut self, versions: &[String], outputs: &mut TextMap) -> Result<()> {
        let cell = self.values.cell;
        for version in versions {
            let request: PythonRequest = version.parse().map_err(Error::usage)?;
            let mut environment = self.directory.get_environment();
            let mut python = cell.python.clone();
            // A runner has every patch release, and this machine is likely to have only one.
            let is_same_minor = version.starts_with(&format!("3.{}.", python.target.minor()));
            if request.check(&python.target).is_err() && !is_same_minor {
                python = provision::python(&request, cell.plan.root(), cell.context, self.report)?;
                environment = self
                    .directory
                    .path
                    .join("tools")
                    .join(python.fingerprint().short());
            }
            self.create_environment(&python, &environment)?;
            self.state
                .variables
                .insert("pythonLocation".into(), paths::text(&environment));
            outputs.insert("python-version".into(), python.target.version.to_string());
            outputs.insert(
                "python-path".into(),
                paths::text(&venv::python(&environment)),
            );
            self.interpreters.push(python);
        }
        Ok(())
    }

    pub fn create_variables(&self, frame: &Frame, context: &StepContext<'_>) -> Result<Vars> {
        let (mut vars, scope) = (self.base_vars.clone(), self.create_scope(frame));
        for (name, value) in scope.contexts["env"].as_object().into_iter().flatten() {
            let value = to_text(value);
            if self.job.run_as == RunAs::Azure && !frame.env.contains_key(name) {
                let name = name.to_uppercase().replace(['.', ' '], "_");
                vars.set(&name, scope.interpolate(&value).map_err(Error::usage)?);
            } else {
                vars.set(name, value);
            }
        }
        let shims = self.directory.get_shims();
        let mut existing = vars.paths("PATH");
        existing.retain(|path| *path != shims);
        // If a step has saved its `PATH`, as after activating an environment, that order stays.
        let runner_paths = self
            .state
            .runner_paths
            .iter()
            .rev()
            .filter(|path| !existing.contains(path));
        let directories = [&shims]
            .into_iter()
            .chain(self.state.paths.iter().rev())
            .chain(runner_paths);
        let directories = Vec::from_iter(directories.map(|directory| paths::text(directory)));
        let path = (directories.iter().flat_map(std::env::split_paths)).chain(existing);
        let path = std::env::join_paths(path).map_err(Error::setup)?;
        vars.set("ENVGRID_JOB_PATH", &path);
        vars.set("PATH", path);
        vars.set(SHIM_VARIABLE, shims);
        for (name, value) in context.supervision.iter() {
            if name != "PYTHONPATH" {
                vars.set(name, value);
            }
        }
        supervisor::add_to_python_path(&mut vars)?;
        Ok(vars)
    }

    fn run_script(
        &mut self,
        (run, shell, cwd): (&OneOrMany<Template>, &str, &Path),
        frame: &Frame,
        context: &StepContext<'_>,
        outputs: &mut TextMap,
    ) -> Result<Termination> {
        let (run_as, files) = (self.job.run_as, self.values.create_temporary_directory()?);
        let mut vars = self.create_variables(frame, context)?;
        vars.set("PWD", cwd);
        if run_as == RunAs::Github {
            state::create_command_files(files.path(), &mut vars)?;
        }
        let script_file = files.path().join("step");
        let mut command = script::command(run, Some(shell), self.values, &vars, &script_file)?;
        let now = Instant::now();
        let termination = command
            .cwd(cwd)
            .timeout((context.deadline).map(|deadline| deadline.saturating_duration_since(now)))
            .keep_survivors(&self.survivors)
            .stream(|lines| {
                if lines.contains("::") || lines.contains("##vso[") {
                    for line in lines.lines() {
                        self.state.apply_output_line(line, run_as, outputs);
                    }
                }
                (context.on_lines)(lines);
            })?;
        if run_as == RunAs::Github {
            outputs.extend(self.state.read_command_files(files.path())?);
        }
        Ok(termination)
    }

    /// Handles what the shims have seen since the last call, and returns it.
    pub fn receive_events(&mut self) -> Result<Vec<ShimEvent>> {
        let events = ShimEvent::receive_all(&self.directory)?;
        for event in events.iter().cloned() {
            match event {
                ShimEvent::Note(message) => self.add_note(message),
                ShimEvent::Skipped(command) => {
                    self.state.skipped_command.get_or_insert(command);
                }
                ShimEvent::Project(_) | ShimEvent::Requirements(_) => {
                    self.state.sources.push(event)
                }
                ShimEvent::Error(..) | ShimEvent::Installation | ShimEvent::ExternalState => {}
            }
        }
        Ok(events)
    }
}

/// Returns the versions in a `.python-version` file, or the range in a `pyproject.toml`.
fn read_python_versions(workspace: &Path, name: &str) -> Result<Vec<String>> {
    let path = workspace.join(name);
    if name.ends_with(".toml") {
        let pyproject = PyProject::read(&path.with_file_name(""), workspace)?;
        let range = pyproject.as_ref().and_then(PyProject::requires_python);
        return Ok(Vec::from_iter(range.map(ToString::to_string)));
    }
    let file = text::read(&path, name)?;
    let lines = file
        .text
        .lines()
        .map(|line| line.trim().trim_prefix("python "));
    let mut versions = lines.filter(|line| line.parse::<PythonRequest>().is_ok());
    Ok(Vec::from_iter(versions.next().map(str::to_owned)))
}
