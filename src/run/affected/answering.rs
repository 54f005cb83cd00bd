//! Answers each pytest that a step starts, and records its traces when the step has ended.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use indexmap::IndexMap;
use tempfile::TempDir;

use super::protocol::{self, Answer, Question, Trace};
use super::selection::Selection;
use super::selector::{Decision, Selector};
use super::unchanged_step::Launch;
use super::update::{FinishedRun, create_recording};
use super::variables::hash_stable_variables;
use super::{edited_modules, explanation};
use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::event::Note;
use crate::base::host::Vars;
use crate::base::process::Termination;
use crate::base::{files, paths};
use crate::cell::variables::TemplateValues;
use crate::record::results::TestResult;
use crate::run::step_result::StepResult;

const POLL_INTERVAL: Duration = Duration::from_millis(3);

/// One invocation of pytest, which a suite may start several times.
struct Run {
    decision: Decision,
    skipped_files: BTreeSet<String>,
    started: SystemTime,
    runner_ids: Vec<String>,
}

type Runs = IndexMap<Digest, Run>;

/// A selector that answers questions until [`Self::finish`] is called.
pub struct ActiveSelector {
    stop: Sender<()>,
    thread: JoinHandle<(Selector, Runs)>,
    directory: TempDir,
}

impl Selector {
    /// Starts to answer the pytest processes that get `vars`.
    pub fn start(self, values: &TemplateValues<'_>, vars: &mut Vars) -> Result<ActiveSelector> {
        edited_modules::remove_stale_bytecode(&self.roots.to_path("."));
        // A question holds the runner's variables.
        let directory = values.create_private_directory()?;
        vars.set(protocol::DIRECTORY_VARIABLE, directory.path());
        let (path, (stop, stopped)) = (directory.path().to_owned(), mpsc::channel());
        let thread = thread::spawn(move || {
            let (mut runs, mut answered) = (Runs::new(), HashSet::new());
            while stopped.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                for file in files::list(&path) {
                    let name = paths::file_name(&file);
                    let id = name
                        .strip_prefix("question-")
                        .and_then(|id| id.strip_suffix(".json"));
                    // Without its question, the runner fails instead of waiting forever.
                    if let Some(id) = id
                        && answered.insert(id.to_owned())
                        && self.answer(&file, id, &mut runs).is_none()
                    {
                        files::remove(&file).ok();
                    }
                }
            }
            (self, runs)
        });
        Ok(ActiveSelector {
            stop,
            thread,
            directory,
        })
    }

    fn answer(&self, question_file: &Path, id: &str, runs: &mut Runs) -> Option<()> {
        let Question {
            started,
            variables,
            invocation,
        } = files::read_json(question_file)?;
        let variables = variables.iter().map(|(name, value)| (&**name, &**value));
        let variables = self.hash_variables(variables, &invocation.prefix);
        let run_key = Digest::of(&(
            self.compute_key(&invocation),
            hash_stable_variables(&variables),
        ));
        let decision = self.decide(invocation, variables);
        let (observer, selection) = (&decision.observer, &decision.selection);
        let names_tests = (observer.invocation.arguments.iter()).any(|word| word.contains("::"));
        // coverage.py measures the lines that an import runs.
        let collects_all = names_tests
            || self.is_audit
            || self.needs_all_tests_listed
            || observer.invocation.has_coverage;
        let skipped_files = if collects_all {
            BTreeSet::new()
        } else {
            selection.list_skippable_files()
        };
        let answer = match self.is_audit {
            true => Answer::default(),
            false => selection.to_answer(&skipped_files, &observer.roots),
        };
        let answer_file = question_file.with_file_name(format!("selection-{id}.json"));
        files::write_json(&answer_file, &answer).ok()?;
        if let Some(reason) = selection.full_reason.as_ref().filter(|_| runs.is_empty()) {
            self.report
                .info(format!("{}: all tests run, because {reason}", self.step));
        }
        let skipped_files = skipped_files.into_iter().map(str::to_owned).collect();
        let run = runs.entry(run_key).or_insert_with(|| Run {
            decision,
            skipped_files,
            started: UNIX_EPOCH + Duration::try_from_secs_f64(started).unwrap_or_default(),
            runner_ids: Vec::new(),
        });
        run.runner_ids.push(id.to_owned());
        Some(())
    }

    /// Stores the recording of `run`, unless its traces or its results cannot be trusted.
    fn record(&self, run: &mut Run, directory: &Path, result: &StepResult) -> Result<()> {
        let is_trace = |file: &PathBuf| {
            let name = paths::file_name(file);
            name.ends_with(".json")
                && run
                    .runner_ids
                    .iter()
                    .any(|id| name.starts_with(&format!("trace-{id}-")))
        };
        let trace_files = files::list(directory).into_iter().filter(is_trace);
        let traces: Vec<Trace> = trace_files
            .filter_map(|file| files::read_json(&file))
            .collect();
        let Decision {
            observer,
            selection,
            file,
        } = &mut run.decision;
        // Without a failed test, a failure may need all tests to show again. A coverage threshold does not.
        let is_failure_explained = observer.invocation.has_coverage
            || (result.results.iter()).any(TestResult::has_failed_attempt);
        let is_trusted = |trace: &&Trace| {
            trace.is_main
                && (trace.exit_status == 0 || trace.exit_status == 1 && is_failure_explained)
        };
        if traces.iter().filter(is_trusted).count() < run.runner_ids.len() {
            return Ok(());
        }
        let finished = FinishedRun {
            selection: if self.is_audit {
                &Selection::default()
            } else {
                selection
            },
            skipped_files: &run.skipped_files,
            started: run.started,
            traces: &traces,
            results: &result.results,
        };
        let recording = create_recording(&finished, observer);
        observer.states.save();
        recording.map_or(Ok(()), |recording| file.add(&recording, &self.store))
    }
}

impl ActiveSelector {
    /// Records the step's tests. With a `launch`, a later run may not have to start the step.
    pub fn finish(self, result: &mut StepResult, launch: Option<&Launch>) {
        drop(self.stop);
        let (selector, mut runs) =
            (self.thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        if !matches!(result.termination, Termination::Exited(_)) {
            return;
        }
        let mut outcomes = Vec::from_iter(
            runs.values_mut()
                .map(|run| selector.record(run, self.directory.path(), result)),
        );
        if let (Some(launch), Some((_, run))) = (launch, runs.first()) {
            outcomes.push(selector.save_launch(launch, &run.decision.observer, result));
        }
        if let Some(error) = outcomes.into_iter().find_map(Result::err) {
            let message = format!("the results cannot be reused: {}", error.message());
            selector.report.note(Note::new("affected", message));
        }
        let selections = Vec::from_iter(runs.values().map(|run| &run.decision.selection));
        if selector.is_audit {
            for selection in selections {
                explanation::report_audit(
                    &selector.step,
                    |name| selection.find_reusable(name),
                    &result.results,
                    &selector.report,
                );
            }
        } else if selector.explains {
            selector.explain(&selections, result);
        }
    }
}
