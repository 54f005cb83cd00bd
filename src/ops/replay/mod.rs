//! Turns a record into a plan that the ordinary runner can run.
//!
//! A record may come from anywhere, so it is not trusted. Its cell, steps and sources are looked up
//! in the manifest. Anything that the manifest does not declare is used only if the user agrees.

mod packages;
mod selection;
mod settings;
mod system;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use crate::base::command_line::CommandLine;
use crate::base::compare::{self, Change};
use crate::base::diagnostic::{Error, Result};
use crate::base::event::{Event, Note, Reporter};
use crate::base::{host, text};
use crate::cache::context::Context;
use crate::cell::checkout::revision::Revision;
use crate::cell::load;
use crate::manifest::Manifest;
use crate::manifest::matrix::Cell;
use crate::plan::{self, Plan, Planner, REPLAY_DIRECTORY};
use crate::python::PythonRequest;
use crate::record::invocation::{Invocation, ReplayInvocation};
use crate::record::{Python, Record, RecordedImage};
use crate::run::{self, RunResult, Runner, job};
use crate::tools::interpreter;

/// A plan that repeats a recorded cell in this checkout.
pub struct Replay {
    pub plan: Plan,
    /// The differences from the recorded run. They have already been shown to the user.
    pub differences: Vec<Note>,
    /// The arguments for the steps.
    args: Vec<String>,
}

/// Builds the plan of a replay, and collects the differences from the record.
struct ReplayPlanner<'a> {
    record: &'a Record,
    context: &'a Context,
    report: Reporter,
    /// Whether the record is from another platform or architecture.
    is_other_platform: bool,
    differences: Vec<Note>,
    /// The record's variables and package sources that the manifest does not declare.
    undeclared: Vec<String>,
}

/// Chooses the record to replay: the one with this `id`, the only one, or the only red one.
pub fn choose_record(mut records: Vec<Record>, id: Option<&str>) -> Result<Record> {
    if let Some(id) = id {
        if !records.iter().any(|record| record.id.as_str() == id) {
            let known = records.iter().map(|record| record.id.as_str());
            return Err(Error::usage(format!("there is no record of `{id}`"))
                .detail(list_outcomes(&records))
                .suggest(id, known));
        }
        records.retain(|record| record.id.as_str() == id);
    }
    if records.iter().filter(|record| record.is_red()).count() == 1 {
        records.retain(Record::is_red);
    }
    let [record] = records.try_into().map_err(|records: Vec<Record>| {
        Error::usage(format!(
            "a replay takes one record, and there are {}",
            records.len()
        ))
        .detail(list_outcomes(&records))
        .hint("add the cell's id, or name one record's file")
    })?;
    Ok(record)
}

fn list_outcomes(records: &[Record]) -> String {
    let line = |record: &Record| {
        let shard = record
            .shard
            .map(|shard| format!(" (shard {shard})"))
            .unwrap_or_default();
        format!("{}{shard}: {}", record.id, record.outcome)
    };
    text::join(records.iter().map(line), "\n")
}

impl Replay {
    /// Plans the replay, and reports every difference from the record.
    ///
    /// If the record needs anything that the manifest does not declare, `consent` is called with
    /// that list before any of it is used. It returns an error to refuse.
    pub fn new(
        record: &Record,
        manifest: &Arc<Manifest>,
        context: &Context,
        here: bool,
        trust: bool,
        consent: impl FnOnce(&[String]) -> Result<()>,
    ) -> Result<Self> {
        let mut planner = ReplayPlanner {
            record,
            context,
            report: context.report.for_cell(record.id.as_str()),
            is_other_platform: (record.host.platform, &record.host.arch)
                != (context.host.platform, &context.host.arch),
            differences: Vec::new(),
            undeclared: Vec::new(),
        };
        let plan = planner.plan(manifest, here);
        planner.report.emit(Event::Idle);
        let mut plan = plan?;
        let args = planner.select_steps(&mut plan, trust);
        if !planner.undeclared.is_empty() {
            consent(&planner.undeclared)?;
        }
        for item in std::mem::take(&mut planner.undeclared) {
            planner.add_difference(format!(
                "trusted, although it is not in the manifest: {item}"
            ));
        }
        if planner.differences.is_empty() {
            planner.report.info("nothing differs from the record");
        }
        Ok(Self {
            plan,
            differences: planner.differences,
            args,
        })
    }

    /// Runs the cell, and adds the differences to its new record. With `only_failed`, suites run
    /// only the tests that failed in `original`.
    pub fn run(
        &self,
        original: &Record,
        only_failed: bool,
        invocation: ReplayInvocation,
        context: &Context,
    ) -> Result<RunResult> {
        let plan = &self.plan;
        let options = run::Options {
            jobs: 1,
            args: self.args.clone(),
            suites: selection::request(original, only_failed),
            invocation: Invocation {
                steps: original.invocation().steps,
                tests_only: original.invocation().tests_only,
                last_failed: only_failed,
                replay: Some(invocation),
                ..Invocation::default()
            },
            ..run::Options::default()
        };
        let mut result =
            Runner::new(context, &options, plan.root()).run(std::slice::from_ref(plan));
        for record in &mut result.records {
            // The versions of the services are known only now.
            let changes = compare::changes(&original.services, &record.services);
            let changes =
                changes.map(|(name, change)| describe(format!("the service {name}"), change));
            for note in changes.map(|text| Note::new("replay", escape_controls(text))) {
                context
                    .report
                    .for_cell(record.id.as_str())
                    .note(note.clone());
                record.notes.push(note);
            }
            record.notes.splice(..0, self.differences.iter().cloned());
            record.write(&plan.dir)?;
        }
        Ok(result)
    }
}

impl ReplayPlanner<'_> {
    /// Reports a difference from the record, and saves it for the replay's own record.
    fn add_difference(&mut self, message: impl Display) {
        let note = Note::new("replay", escape_controls(message));
        self.report.note(note.clone());
        self.differences.push(note);
    }

    /// Adds an item to the list that needs the user's consent.
    fn add_undeclared(&mut self, item: impl Display) {
        self.undeclared.push(escape_controls(item));
    }

    /// Reports each name whose value, such as a version, is different in the replay.
    fn compare_values<K: Ord + Display, V: PartialEq + Display>(
        &mut self,
        recorded: &BTreeMap<K, V>,
        current: &BTreeMap<K, V>,
    ) {
        for (name, change) in compare::changes(recorded, current) {
            self.add_difference(describe(name, change));
        }
    }

    fn plan(&mut self, manifest: &Arc<Manifest>, here: bool) -> Result<Plan> {
        let (record, context) = (self.record, self.context);
        self.check_host(here)?;
        self.compare_checkout(&Revision::read(&manifest.root, &context.host));
        let mut plan =
            Planner::new(manifest, &context.host, None).plan(self.find_cell(manifest)?, true)?;
        plan.preselected.services = record.services.clone();
        plan.dir = plan::CellLayout::new(
            plan::cells_directory(manifest, &context.host)
                .join(REPLAY_DIRECTORY)
                .join(plan.cell.id.as_str()),
        );
        plan.cell.allow_failure = false;
        plan.snapshot = record.snapshot;
        plan.build_snapshot = record
            .snapshot
            .max(plan.settings.cache.period.start(record.started));
        if let Some(python) = &record.interpreter {
            plan.cell.python = Some(self.request_interpreter(python, &plan)?);
        }
        // The user has not agreed to anything yet. The cell that is loaded to look up the Python
        // packages therefore gets no conda packages if any of them is undeclared.
        let conda = self.choose_conda_packages(&plan)?;
        plan.preselected.conda = if self.undeclared.is_empty() {
            conda.clone()
        } else {
            Some(Vec::new())
        };
        let mut job_versions = None;
        if plan.is_job() && record.interpreter.is_some() {
            let (observed, recorded) =
                (job::observe(context, &plan)?, record.list_tested_versions());
            let differs = |(name, version)| {
                recorded
                    .get(name)
                    .is_some_and(|recorded| recorded != version)
            };
            if !record.lock.packages.is_empty() || observed.versions.iter().any(differs) {
                observed.apply_to(&mut plan, false, context)?;
                job_versions = record.lock.packages.is_empty().then_some(recorded);
            }
        }
        let cell = load::for_running(context, &plan, self.report.clone())?;
        if let Some(recorded) = &record.interpreter
            && *recorded != Python::from(&cell.target)
        {
            self.add_difference(format!(
                "the interpreter is {} ({}), and was {} {} ({})",
                cell.python.describe(),
                cell.target.abi_tag(),
                recorded.implementation.name(),
                recorded.version,
                recorded.abi
            ));
        }
        self.compare_native_packages(&cell);
        let resolution = match job_versions {
            Some(versions) => Some(job::resolve_versions(&cell, versions)?),
            None if plan.has_environment() => self.resolve_packages(&cell)?,
            None => None,
        };
        drop(cell);
        plan.preselected.conda = conda;
        plan.preselected.resolution = resolution;
        self.pin_assets(&mut plan)?;
        self.apply_variables(&mut plan)?;
        Ok(plan)
    }

    /// Compares this host with the recorded one. Another platform is an error without `here`.
    fn check_host(&mut self, here: bool) -> Result<()> {
        let (recorded, current) = (&self.record.host, &self.context.host);
        let old = format!("{} {}", recorded.platform, recorded.arch);
        let new = format!("{} {}", current.platform, current.arch);
        let release = host::os_release(&current.vars);
        if self.is_other_platform && !here {
            let message = format!("the record is from {old}, and this host is {new}");
            return Err(Error::setup(escape_controls(message))
                .hint("pass --here to replay it with the same versions, built for this host"));
        } else if self.is_other_platform {
            self.add_difference(format!("the platform is {new}, and was {old}"));
        } else if release != recorded.release {
            self.add_difference(format!(
                "the system is {release}, and was {}",
                recorded.release
            ));
        }
        match (&self.record.image, RecordedImage::current(current)) {
            (Some(old), None) => self.add_difference(format!(
                "the record is from the image {old}; pass --container to replay it there"
            )),
            (None, Some(new)) => self.add_difference(format!(
                "the image {new} stands in for the recorded machine, whose other programs and libraries it may lack"
            )),
            (Some(old), Some(new)) if *old != new => {
                self.add_difference(format!("the image is {new}, and was {old}"));
            }
            _ => {}
        }
        Ok(())
    }

    /// Reports another commit, uncommitted changes, and another version of envgrid.
    fn compare_checkout(&mut self, current: &Revision) {
        let record = self.record;
        if current.commit != record.commit {
            let new = current.commit.as_deref().unwrap_or("unknown");
            let old = record.commit.as_deref().unwrap_or("unknown");
            self.add_difference(format!("the commit is {new}, and was {old}"));
        }
        if record.dirty == Some(true) {
            self.add_difference("the recorded checkout had uncommitted changes");
        }
        if current.dirty == Some(true) {
            self.add_difference("this checkout has uncommitted changes");
        }
        if record.envgrid != env!("CARGO_PKG_VERSION") {
            self.add_difference(format!(
                "envgrid is {}, and was {}",
                env!("CARGO_PKG_VERSION"),
                record.envgrid
            ));
        }
    }

    /// Returns the record's cell from the manifest, or else the one that is most similar to it.
    ///
    /// The matrix values always come from the manifest, because they can end up in commands.
    fn find_cell<'m>(&mut self, manifest: &'m Manifest) -> Result<&'m Cell> {
        let record = self.record;
        let similarity = |cell: &Cell| {
            let shared = record
                .matrix
                .iter()
                .filter(|(key, value)| cell.values.get(*key) == Some(value));
            (cell.id == record.id, shared.count())
        };
        let best = manifest.cells.iter().map(similarity).max();
        let nearest: Vec<&Cell> = manifest
            .cells
            .iter()
            .filter(|cell| Some(similarity(cell)) == best)
            .collect();
        let [cell] = nearest[..] else {
            return Err(Error::usage(format!(
                "the manifest has no cell {}, and no single cell is most similar to it",
                record.id
            ))
            .hint(format!(
                "check out the record's commit; `{}` shows the cells",
                CommandLine::new("list")
            )));
        };
        if cell.id != record.id {
            self.add_difference(format!(
                "the cell {} is no longer in the manifest, so {} is used instead",
                record.id, cell.id
            ));
        }
        let [recorded, current] = [&record.matrix, &cell.values].map(|values| {
            values
                .iter()
                .map(|(key, value)| (format!("matrix.{key}"), value))
                .collect()
        });
        self.compare_values(&recorded, &current);
        Ok(cell)
    }

    /// Returns a request for the recorded Python version if it is installed, or else for its ABI.
    fn request_interpreter(&self, recorded: &Python, plan: &Plan) -> Result<PythonRequest> {
        // A record must not be able to name a program to run, so paths are rejected.
        let parse = |text: &str| {
            text.parse()
                .ok()
                .filter(|request: &PythonRequest| request.path().is_none())
        };
        let by_abi = parse(&recorded.abi);
        let is_free_threaded = by_abi.as_ref().is_some_and(|request| request.free_threaded);
        let variant = if is_free_threaded { "t" } else { "" };
        let by_version = |parts| {
            let version = text::join(recorded.version.release().iter().take(parts), ".");
            parse(&format!(
                "{}{version}{variant}",
                recorded.implementation.name()
            ))
        };
        let finds_recorded = |request: &PythonRequest| {
            interpreter::find(request, plan.root(), self.context)
                .is_ok_and(|found| *recorded == Python::from(&found.target))
        };
        let exact = std::iter::once(plan.python())
            .chain(by_version(3))
            .find(finds_recorded);
        exact.or(by_abi).or_else(|| by_version(2)).ok_or_else(|| {
            Error::usage(format!(
                "the record's Python {} is not one that envgrid knows",
                recorded.version
            ))
        })
    }
}

fn describe(name: impl Display, change: Change<'_, impl Display>) -> String {
    match change {
        Change::Replaced(old, new) => format!("{name} is {new}, and was {old}"),
        Change::Removed(old) => format!("{name} {old} is left out"),
        Change::Added(new) => format!("{name} {new} is added"),
    }
}

/// Escapes control characters, so that text from a record cannot send commands to the terminal.
fn escape_controls(text: impl Display) -> String {
    let escape = |c: char| {
        if c.is_control() {
            c.escape_default().to_string()
        } else {
            c.to_string()
        }
    };
    text.to_string().chars().map(escape).collect()
}
