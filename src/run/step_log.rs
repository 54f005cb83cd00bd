//! Shows and logs one step while it runs, and completes its record when it ends.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::diagnose;
use super::step_result::StepResult;
use super::supervisor::Deviation;
use crate::base::diagnostic::{Exit, Result};
use crate::base::event::{Event, Log, Reporter};
use crate::base::process::Termination;
use crate::base::{secret, time};
use crate::plan::Plan;
use crate::record::diagnosis::Diagnosis;
use crate::record::{Outcome, StepRecord};

/// The least time that a step gets after a failure, even if the cell's timeout has passed. This
/// lets it clean up or report.
const GRACE_PERIOD: Duration = Duration::from_secs(60);

/// Returns the time limit of a step with its own `timeout`, in a cell whose steps began at `started`.
pub fn limit_time(
    plan: &Plan,
    started: Instant,
    has_failed: bool,
    timeout: Option<Duration>,
) -> Option<Duration> {
    let least = if has_failed {
        GRACE_PERIOD
    } else {
        Duration::ZERO
    };
    let remaining = (plan.cell.timeout).map(|limit| limit.0.saturating_sub(started.elapsed()));
    (remaining.map(|time| time.max(least)).into_iter())
        .chain(timeout)
        .min()
}

pub struct StepLog<'a> {
    report: &'a Reporter,
    log: Log,
    path: PathBuf,
    /// The path of the log, relative to the cell's directory.
    name: String,
    /// The length in bytes of the command, with which the log starts.
    heading_length: u64,
    started: Instant,
}

/// The directories from which a failure is explained.
pub struct StepDirectories {
    pub environment: PathBuf,
    pub cwd: PathBuf,
    pub project: PathBuf,
}

impl<'a> StepLog<'a> {
    /// Reports the start of the step `name`. Its log is `file_stem` with an extension, in `directory`.
    pub fn start(
        name: &str,
        command: &str,
        (directory, file_stem): (&Path, &str),
        report: &'a Reporter,
    ) -> Self {
        report.emit(Event::StepStarted { name, command });
        let name = format!("{file_stem}.log");
        let path = directory.join(&name);
        let log = Log::new(&path);
        let heading = format!("$ {command}");
        log.line(&heading);
        Self {
            report,
            log,
            path,
            name,
            heading_length: secret::mask(&heading).len() as u64 + 1,
            started: Instant::now(),
        }
    }

    /// Adds one or more lines of output, without the last line break.
    pub fn write(&self, lines: &str) {
        let masked = [&secret::mask(lines), "\n"].concat();
        self.log.append(&masked);
        self.report.emit(Event::Output(&masked));
    }

    /// Fills in `record` from the step's `result`, and reports its end. With a `deviation`, the step
    /// fails.
    pub fn finish(
        self,
        record: &mut StepRecord,
        result: Result<StepResult>,
        deviation: Option<&Deviation>,
        directories: &StepDirectories,
    ) {
        record.seconds = self.started.elapsed().as_secs_f64();
        record.started = Some(self.started);
        record.log = Some(self.name);
        (record.outcome, record.reason) = match result {
            Ok(result) => {
                record.evidence = result.evidence;
                record.results = result.results;
                record.has_timed_out = result.termination == Termination::TimedOut;
                if let Termination::Exited(code) = result.termination {
                    record.exit_code = Some(code);
                }
                match deviation.map(ToString::to_string).or(result.failure) {
                    _ if result.termination == Termination::Interrupted => {
                        (Outcome::Interrupted, None)
                    }
                    None => (Outcome::Passed, None),
                    failure => (Outcome::Failed, failure),
                }
            }
            Err(error) if error.exit() == Exit::Interrupted => (Outcome::Interrupted, None),
            Err(error) => {
                record.is_bad_input = error.exit() == Exit::Usage;
                self.log.line(&error.to_string());
                self.report.emit(Event::Error(&error));
                (Outcome::Failed, Some(error.message().to_owned()))
            }
        };
        if let Some(deviation) = deviation {
            // The step's tests and its output describe another environment than the cell's.
            record.diagnosis = Some(Diagnosis::from_message(&deviation.to_string()));
        } else if record.outcome == Outcome::Failed {
            let places = diagnose::Places {
                log: &self.path,
                heading: self.heading_length,
                env: &directories.environment,
                cwd: &directories.cwd,
                project: &directories.project,
            };
            record.diagnosis = Some(diagnose::explain(record, &places));
        }
        let reason = (record.reason.as_ref()).map_or_default(|reason| format!(" ({reason})"));
        let allowed = match record.outcome == Outcome::Failed && record.allow_failure {
            true => ", which is allowed",
            false => "",
        };
        let duration = time::show_seconds(record.seconds);
        self.report.emit(Event::StepFinished {
            name: &record.name,
            passed: record.outcome == Outcome::Passed,
            summary: &format!("{}{reason} in {duration}{allowed}", record.outcome),
        });
    }
}
