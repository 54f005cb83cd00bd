//! Runs one trial of a search: installs a set of versions, and runs the cell's steps on it.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::check::{Run, Scope};
use crate::base::diagnostic::{Error, Result};
use crate::base::event::Note;
use crate::base::process::interrupt;
use crate::cell::environment::Environment;
use crate::cell::variables::TemplateValues;
use crate::deps::resolution::Resolution;
use crate::record::Outcome;
use crate::run::services::Services;
use crate::run::steps;
use crate::run::suite::Request;
use crate::tools::uv::Failure;

const LOGS: &str = "logs/trial";

/// Runs the trials of a search in one environment, and counts the runs.
pub struct TrialRunner<'a> {
    values: TemplateValues<'a>,
    request: Request,
    runs: AtomicUsize,
}

impl<'a> TrialRunner<'a> {
    /// Creates a runner that gives the suites of every trial the options in `request`.
    pub fn new(values: TemplateValues<'a>, request: Request) -> Self {
        Self {
            values,
            request: Request {
                is_trial: true,
                ..request
            },
            runs: AtomicUsize::new(0),
        }
    }

    /// Returns how many times the steps have run.
    pub fn runs(&self) -> usize {
        self.runs.load(Ordering::SeqCst)
    }

    /// Installs `resolution`. Only the packages that differ from the last trial are changed.
    pub fn install(&self, resolution: &Resolution) -> Result<(), Failure> {
        Environment::new(self.values.cell, resolution)?
            .into_trial()
            .sync()
    }

    /// Runs the steps once, without showing their output. With a scope, only that part runs.
    pub fn run(&self, scope: Option<&Scope>) -> Result<Run> {
        let cell = self.values.cell;
        self.runs.fetch_add(1, Ordering::SeqCst);
        let mut request = self.request.clone();
        if let Some(scope) = scope {
            scope.narrow(&mut request, cell.plan);
        }
        let _writing = cell.context.store.begin_writing();
        // Each trial gets new data, so that it cannot depend on an earlier one.
        let services = Services::install(&self.values, LOGS)?;
        let records = steps::run(&self.values, services, &request, &cell.report.muted(), LOGS)?;
        interrupt::check()?;
        // With a scope, the trial is partial on purpose.
        if scope.is_none() {
            if records.iter().all(|step| step.outcome == Outcome::Skipped) {
                return Err(
                    Error::setup("the cell has no step that can test the versions")
                        .hint("add a [[step]] that runs the tests"),
                );
            }
            for reason in records.iter().flat_map(|step| &step.evidence.partial) {
                let message = format!("the trials are partial: {reason}");
                cell.report.note(Note::new("partial", message));
            }
        }
        Ok(Run::of(&records, cell.plan))
    }
}
