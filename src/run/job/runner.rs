//! Runs a job from its first step to its last, under supervision, and records each step.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::checkpoint::{self, Checkpoint};
use super::directory::JobDirectory;
use super::protocol::{SHIM_VARIABLE, ShimEvent};
use super::session::{Frame, Session, StepContext, locate};
use super::verdict::Witness;
use super::workspace::Sources;
use super::{shims, variables};
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::digest::Digest;
use crate::base::event::{Event, Reporter};
use crate::base::file_lock::FileLock;
use crate::base::host::Vars;
use crate::base::process::{self, interrupt};
use crate::base::{files, paths, text};
use crate::cell::variables::{HASH_SEED, TemplateValues};
use crate::job::actions::Effect;
use crate::job::purpose::{self, Purpose};
use crate::job::scope::Scope;
use crate::job::{Job, JobStep, RunAs, StepKind, TextMap};
use crate::manifest::matrix::CellId;
use crate::manifest::project::Workdir;
use crate::plan;
use crate::record::{Outcome, StepRecord};
use crate::run::outside_tools::Stubs;
use crate::run::step_log::{StepDirectories, StepLog, limit_time};
use crate::run::step_result::StepResult;
use crate::run::suite::Request;
use crate::run::supervisor::{self, JobRequest, ProcessReport, Supervisor};

const ARTIFACT_DIRECTORY: &str = "artifacts";
/// The directory beside the cells' own that has one for each needed job.
const NEEDS_DIRECTORY: &str = ".needs";

/// How to run one job.
pub struct JobRunner<'a> {
    pub values: &'a TemplateValues<'a>,
    pub job: &'a Job,
    pub request: &'a Request,
    pub report: &'a Reporter,
    /// The directory for the job's logs and artifacts, and the path of the logs inside it.
    pub state_directory: &'a Path,
    pub logs: &'a str,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The job of the cell.
    Cell,
    /// The job of the cell, which ends when its first test runner starts.
    Probe,
    /// A job that the cell's job needs.
    Needed,
}

pub struct JobResult {
    pub records: Vec<StepRecord>,
    pub outputs: TextMap,
    /// The Python process that ran the tests, if any did.
    pub tested: Option<ProcessReport>,
    pub directory: JobDirectory,
    /// The variables at the end of the job, and what its installers have read.
    pub vars: Vars,
    pub sources: Vec<ShimEvent>,
}

/// The result of a needed job, which is used again until `key` changes.
#[derive(Serialize, Deserialize)]
struct NeededResult {
    key: Option<Digest>,
    outputs: TextMap,
}

/// Runs a job that another one needs, unless its result is up to date. Returns its outputs, and the
/// directory with its artifacts.
pub fn run_needed(
    values: &TemplateValues<'_>,
    job: &Job,
    report: &Reporter,
) -> Result<(TextMap, PathBuf)> {
    let (plan, context) = (values.cell.plan, values.cell.context);
    plan.state_directory()?;
    let name = CellId::from_name(&format!(
        "{}-{}",
        job.name,
        Digest::of(&job.context).short()
    ));
    let directory = plan::cells_directory(&plan.manifest, &context.host).join(NEEDS_DIRECTORY);
    let directory = directory.join(name.as_str());
    let _lock = FileLock::exclusive(&directory.join(".lock"), "the needed job", report)?;
    let sources = Sources::select(plan.root(), &context.host.vars).compute_digest();
    let key = sources.map(|sources| Digest::of(&(sources, job, plan.snapshot)));
    let (file, artifacts) = (
        directory.join("result-v1.json"),
        directory.join(ARTIFACT_DIRECTORY),
    );
    if let Some(result) = files::read_json::<NeededResult>(&file)
        && key.is_some_and(|key| result.key == Some(key) && !context.refresh)
    {
        return Ok((result.outputs, artifacts));
    }
    files::remove(&file)?;
    report.info(format!(
        "running the job `{}`, whose results are needed",
        job.name
    ));
    let runner = JobRunner {
        values,
        job,
        request: &Request::default(),
        report: &report.muted(),
        state_directory: &directory,
        logs: "logs",
        role: Role::Needed,
    };
    let JobResult {
        records, outputs, ..
    } = runner.run()?;
    check_success(&records, &directory)
        .map_err(|error| error.context(format!("the job `{}`", job.name)))?;
    let result = NeededResult { key, outputs };
    files::write_json(&file, &result)?;
    Ok((result.outputs, artifacts))
}

/// Returns an error if one of the steps failed. Their logs are in `directory`.
pub fn check_success(records: &[StepRecord], directory: &Path) -> Result<()> {
    interrupt::check()?;
    let Some(step) = records.iter().find(|step| step.fails_cell()) else {
        return Ok(());
    };
    let reason = step.reason.as_deref().unwrap_or_default();
    let exit = if step.is_bad_input {
        Exit::Usage
    } else {
        Exit::Setup
    };
    let mut error = Error::new(exit, format!("the step `{}` failed: {reason}", step.name));
    if let Some((diagnosis, log)) = step.diagnosis.as_ref().zip(step.log.as_ref()) {
        let hint = format!("the whole log is in {}", directory.join(log).display());
        error = error.detail(&diagnosis.output).hint(hint);
    }
    Err(error)
}

impl JobRunner<'_> {
    pub fn run(&self) -> Result<JobResult> {
        let Self { job, report, .. } = *self;
        let (cell, plan) = (self.values.cell, self.values.cell.plan);
        let is_copy = plan.settings.project.workdir == Workdir::Copy;
        let location = (plan.root(), is_copy);
        let (directory, _lock) =
            JobDirectory::open(self.state_directory, location, &cell.context.store, report)?;
        let values = &TemplateValues {
            project_directory: directory.workspace.clone(),
            ..self.values.clone()
        };
        let mut base_vars = variables::create_base_variables(values, job.run_as, &directory)?;
        if let Some(seed) = self.request.hash_seed {
            base_vars.set(HASH_SEED, seed.to_string());
        }
        let stubs = (job.run_as != RunAs::Nox)
            .then(|| Stubs::new(values))
            .transpose()?;
        if let Some(stubs) = &stubs {
            base_vars = stubs.add_to(&base_vars)?;
        }
        shims::install(values, job.run_as, &directory)?;
        let (mut contexts, predefined) = variables::create_contexts(values, job, &directory);
        for (name, value) in predefined {
            match job.run_as {
                RunAs::Github => base_vars.set(&name, value),
                _ => contexts["env"][name] = json!(value),
            }
        }
        let mut artifact_stores = vec![self.state_directory.join(ARTIFACT_DIRECTORY)];
        files::remove(&artifact_stores[0])?;
        for needed in &job.needs {
            let (outputs, artifacts) = run_needed(self.values, needed, report)?;
            let result = &mut contexts["needs"][needed.name.split('/').next().unwrap_or_default()];
            result["result"] = json!("success");
            for (name, value) in outputs {
                result["outputs"][name] = json!(value);
            }
            artifact_stores.push(artifacts);
        }
        let mut session = Session {
            values,
            job,
            report,
            sources: is_copy.then(|| Sources::select(plan.root(), &cell.context.host.vars)),
            directory,
            base_vars,
            contexts,
            state: Default::default(),
            artifact_stores,
            notes: Vec::new(),
            survivors: Default::default(),
            uv: cell.uv(),
            interpreters: Vec::new(),
        };
        self.run_steps(&mut session)
    }

    /// Returns a digest of everything that the job's first steps can read, if they can be reused.
    fn compute_key(&self, session: &Session<'_>) -> Option<Digest> {
        let cell = self.values.cell;
        if !cell.plan.services.is_empty() || cell.context.refresh || self.role == Role::Needed {
            return None;
        }
        let variables = session.base_vars.iter();
        let variables =
            BTreeMap::from_iter(variables.map(|(name, value)| (name, value.to_string_lossy())));
        let program = files::stamp_of(&std::env::current_exe().ok()?);
        let inputs = (
            session.sources.as_ref()?.compute_digest()?,
            cell.plan.snapshot,
            program,
        );
        let definition = (
            self.job,
            &session.contexts,
            variables,
            cell.python.fingerprint(),
        );
        Some(Digest::of(&(inputs, definition)))
    }

    /// Fails if a step that is certain to run cannot, so that no time is spent on the earlier ones.
    fn check_steps(&self, steps: &[&JobStep], session: &Session<'_>) -> Result<()> {
        let scope = Scope::new(self.job.run_as, session.contexts.clone());
        for step in steps {
            if scope.evaluate_condition(step.condition.as_deref()) == Ok(true)
                && let Err(error) = session.translate_action(step, &Frame::default())
                && !matches!(&step.kind, StepKind::Action { uses, .. } if !error.message().contains(uses))
            {
                return Err(error);
            }
        }
        Ok(())
    }

    fn run_steps(&self, session: &mut Session<'_>) -> Result<JobResult> {
        let (values, plan) = (session.values, self.values.cell.plan);
        let mut steps = Vec::from_iter(self.job.steps.iter());
        if self.role != Role::Needed {
            steps.retain(|step| {
                plan.steps
                    .iter()
                    .any(|selected| *selected.name == step.name)
            });
        }
        self.check_steps(&steps, session)?;
        let names = Vec::from_iter(steps.iter().map(|step| step.name.clone()));
        let key = self.compute_key(session);
        let mut records = Vec::new();
        match key.and_then(|key| Checkpoint::restore(&session.directory, key, &names)) {
            Some(checkpoint) => {
                let count = text::count(checkpoint.steps.len(), "step");
                (self.report).info(format!(
                    "reusing the first {count}: their inputs are unchanged"
                ));
                records.extend(checkpoint.steps.iter().map(|name| StepRecord {
                    reason: Some("reused from an earlier run".into()),
                    ..StepRecord::new(name, false)
                }));
                session.state = checkpoint.state;
                checkpoint
                    .notes
                    .into_iter()
                    .for_each(|note| session.add_note(note));
            }
            None => {
                Checkpoint::remove(&session.directory)?;
                session.start()?;
            }
        }
        self.report.emit(Event::Idle);

        let takes_args = plan.variables().any(|(variable, _)| variable.takes_args());
        let job_request = JobRequest {
            arguments: match self.role == Role::Needed || takes_args {
                true => Vec::new(),
                false => self.map_arguments(&session.directory),
            },
            is_probe: self.role == Role::Probe,
        };
        let has_arguments = !job_request.arguments.is_empty();
        let supervisor = Supervisor::for_job(values, self.request, job_request)?;
        let mut witness = Witness::new(values, self.role != Role::Needed);
        let (mut key, mut checkpoint) = (key, None);
        let started = Instant::now();
        for step in steps.into_iter().skip(records.len()) {
            let focus = self.request.focus.as_ref();
            // The tests of one step do not hide those of the next from a search.
            let has_failed = (records.iter())
                .any(|record| record.fails_cell() && !(focus.is_some() && record.reports_tests()));
            let mut record = StepRecord::new(&step.name, false);
            if interrupt::count() > 0 {
                record.outcome = Outcome::Interrupted;
            } else if focus.is_none_or(|focus| !focus.skipped_steps.contains(&step.name)) {
                let turn = Turn {
                    step,
                    index: records.len(),
                    has_failed,
                    started,
                };
                self.run_step(&turn, session, &supervisor, &mut witness, &mut record)?;
            }
            let events = session.receive_events()?;
            if let Some(ShimEvent::Error(message, details)) =
                (events.iter()).find(|event| matches!(event, ShimEvent::Error(..)))
                && record.fails_cell()
            {
                return Err(Error::setup(message).detail(details));
            }
            let purpose = purpose::classify_step(&step.name, &step.describe_command());
            if witness.has_runner()
                || purpose != Purpose::Other
                || record.outcome == Outcome::Failed
                || events.contains(&ShimEvent::ExternalState)
                || has_survivors(session)
                || session.artifact_stores[0].exists()
            {
                key = None;
            }
            records.push(record);
            if events.contains(&ShimEvent::Installation) {
                let listing = list_and_supervise(&session.directory)?;
                checkpoint = key
                    .map(|key| Checkpoint {
                        key,
                        steps: names[..records.len()].to_vec(),
                        state: session.state.clone(),
                        notes: session.notes.clone(),
                        listing,
                    })
                    .or(checkpoint);
            }
            if self.role == Role::Probe && witness.has_runner() {
                records.pop();
                break;
            }
        }
        // Without a runner, any step may be the test, and so none may be reused.
        if let Some(checkpoint) = checkpoint.filter(|_| witness.has_runner()) {
            checkpoint.save(&session.directory)?;
        }
        if self.role == Role::Cell {
            supervisor.judge_empty_runs(&mut records, self.report);
            witness.check_skipped_tests(&self.job.steps, &records, self.report)?;
            witness.judge_job(&mut records, &session.state, has_arguments, self.report)?;
        }
        let scope = session.create_scope(&Frame::default());
        let outputs =
            self.job.outputs.iter().map(|(name, text)| {
                Ok((name.clone(), scope.interpolate(text).map_err(Error::usage)?))
            });
        let context = StepContext {
            supervision: Vars::default(),
            deadline: None,
            on_lines: &|_| {},
        };
        Ok(JobResult {
            records,
            outputs: outputs.collect::<Result<_>>()?,
            tested: witness.into_tested(),
            directory: session.directory.clone(),
            vars: session.create_variables(&Frame::default(), &context)?,
            sources: session.state.sources.clone(),
        })
    }

    /// Returns the arguments after `--`. A path in the checkout becomes that path in the workspace.
    fn map_arguments(&self, directory: &JobDirectory) -> Vec<String> {
        let (cell, root) = (self.values.cell, self.values.cell.plan.root());
        let checkout_path = self.job.steps.iter().find_map(|step| match &step.kind {
            StepKind::Action { uses, inputs } if uses.starts_with("actions/checkout") => inputs
                .get("path")
                .filter(|_| !inputs.contains_key("repository")),
            _ => None,
        });
        let copy = directory
            .workspace
            .join(checkout_path.map_or("", String::as_str));
        let mut previous = "";
        let map = |argument: &'_ String, previous: &str| {
            let file = argument.split("::").next().unwrap_or_default();
            let path = paths::normalize(&cell.context.host.cwd.join(file));
            match path.strip_prefix(root) {
                Ok(inner)
                    if path.exists()
                        && !file.is_empty()
                        && !["-k", "-m", "-p"].contains(&previous) =>
                {
                    paths::text(&paths::normalize(&copy.join(inner))) + &argument[file.len()..]
                }
                _ => argument.clone(),
            }
        };
        let arguments = self.values.args.iter();
        Vec::from_iter(
            arguments.map(|argument| map(argument, std::mem::replace(&mut previous, argument))),
        )
    }

    /// Runs one step if its condition is true, and fills in its record.
    fn run_step<'s>(
        &self,
        turn: &Turn<'_>,
        session: &mut Session<'_>,
        supervisor: &'s Supervisor<'s>,
        witness: &mut Witness<'_>,
        record: &mut StepRecord,
    ) -> Result<()> {
        let (step, values, plan) = (turn.step, session.values, self.values.cell.plan);
        let frame = Frame {
            has_failed: turn.has_failed,
            ..Frame::default()
        };
        let Some(frame) = session.enter_step(step, &frame)? else {
            record.reason = Some(match turn.has_failed {
                true => "an earlier step failed".into(),
                false => "its condition is false".into(),
            });
            Session::store_result(
                &mut session.state.steps,
                step,
                ("skipped", false),
                TextMap::new(),
            );
            return Ok(());
        };
        record.allow_failure = session.allows_failure(step, &frame)?;
        let timeout = session.get_timeout(step, &frame)?;
        let limit = limit_time(plan, turn.started, turn.has_failed, timeout);
        let manifest_step = match plan.settings.job {
            None => plan.steps.iter().find(|other| *other.name == step.name),
            Some(_) => None,
        };
        let command = match (&step.kind, manifest_step) {
            (_, Some(step)) => values.show_command(step),
            (StepKind::Script { text, .. }, _) => {
                locate(session.create_scope(&frame).interpolate(text.trim()), step)?
            }
            _ => step.describe_command(),
        };
        let effects = session.translate_action(step, &frame)?;
        let may_fail = |effect: &Effect| {
            matches!(
                effect,
                Effect::Run(_)
                    | Effect::Download { .. }
                    | Effect::Upload {
                        is_required: true,
                        ..
                    }
            )
        };
        let mut context = StepContext {
            supervision: Vars::default(),
            deadline: limit.map(|limit| Instant::now() + limit),
            on_lines: &|_| {},
        };
        if matches!(step.kind, StepKind::Action { .. }) && !effects.iter().any(may_fail) {
            let (_, outputs) = session
                .run_step(step, &frame, &context)
                .map_err(|error| error.at(&step.span))?;
            Session::store_result(&mut session.state.steps, step, ("success", false), outputs);
            record.reason = Some("provided by envgrid".into());
            self.report.emit(Event::Idle);
            return Ok(());
        }

        let stem = format!(
            "{}/{}-{}",
            self.logs,
            turn.index + 1,
            CellId::from_name(&step.name)
        );
        let log = StepLog::start(
            &step.name,
            &command,
            (self.state_directory, &stem),
            self.report,
        );
        let on_lines = |lines: &str| log.write(lines);
        let observation = supervisor.observe(&step.name, None, &mut context.supervision)?;
        witness.add_pins(&mut context.supervision)?;
        let selector = (self.request)
            .create_selector(self.values, &step.name, None, &session.directory.workspace)?
            .map(|selector| selector.start(self.values, &mut context.supervision))
            .transpose()?;
        let context = StepContext {
            on_lines: &on_lines,
            ..context
        };
        let mut outputs = TextMap::new();
        let mut processes = Vec::new();
        let termination = match manifest_step {
            Some(step) => session.run_manifest_step(step, &context),
            None => session
                .run_step(step, &frame, &context)
                .map(|(termination, own)| {
                    outputs = own;
                    termination
                }),
        };
        let mut deviation = None;
        let result = termination.and_then(|termination| {
            let mut result = StepResult::from_termination(termination);
            processes = observation.collect_reports(&mut result)?;
            deviation =
                witness.add_step(step, &processes, &session.directory, &mut result.evidence);
            if let Some(selector) = selector.filter(|_| deviation.is_none()) {
                selector.finish(&mut result, None);
            }
            Ok(result)
        });
        let directories = StepDirectories {
            environment: (witness.get_tested()).map_or_else(
                || session.directory.get_environment(),
                |tested| tested.prefix.clone(),
            ),
            cwd: session.get_cwd(step, &frame)?,
            project: session.directory.workspace.clone(),
        };
        log.finish(record, result, deviation.as_ref(), &directories);
        if let Some(deviation) = deviation {
            return Err(Error::setup(deviation));
        }
        if self.job.run_as == RunAs::Nox && record.exit_code == Some(super::nox::SKIPPED_EXIT_CODE)
        {
            (record.outcome, record.diagnosis) = (Outcome::Skipped, None);
            record.reason = Some("nox skipped the session".into());
        }
        let outcome = if record.outcome == Outcome::Passed {
            "success"
        } else {
            "failure"
        };
        Session::store_result(
            &mut session.state.steps,
            step,
            (outcome, record.allow_failure),
            outputs,
        );
        Ok(())
    }
}

/// A step whose turn has come.
struct Turn<'a> {
    step: &'a JobStep,
    index: usize,
    has_failed: bool,
    /// When the job's first step started.
    started: Instant,
}

/// Returns whether a step has left a process running.
fn has_survivors(session: &Session<'_>) -> bool {
    let shims = paths::text(&session.directory.get_shims());
    !session.survivors.is_empty() || !process::list_marked(SHIM_VARIABLE, &shims).is_empty()
}

/// Makes each environment of the job load the supervisor, and returns the job's files.
fn list_and_supervise(directory: &JobDirectory) -> Result<checkpoint::Listing> {
    let mut listing = checkpoint::list_files(directory);
    let is_environment = |path: &&String| path.ends_with("site-packages");
    for path in Vec::from_iter(listing.keys().filter(is_environment).cloned()) {
        if Path::new(&path).is_dir() {
            let loader = supervisor::install_loader(Path::new(&path))?;
            listing.insert(paths::text(&loader), files::stamp_of(&loader));
        }
    }
    Ok(listing)
}
