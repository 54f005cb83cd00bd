//! Defines how a search learns what happens with a set of versions.
//!
//! A search only decides which trial comes next. Its oracle resolves, installs and runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::check::{Failed, Run, Scope};
use crate::base::diagnostic::{Error, Result};
use crate::base::event::{Note, Reporter};
use crate::base::secret;
use crate::python::{Name, Version};
use crate::record::diagnosis::Cause;

pub type Versions = BTreeMap<Name, Version>;

pub trait TrialOracle: Sync {
    /// The search's description of the packages of one trial.
    type Packages;

    /// Installs `packages`, and runs the cell's steps once. With a `scope`, only that part runs.
    fn run_trial(&self, packages: &Self::Packages, scope: Option<&Scope>) -> Result<TrialResult>;
}

/// The result of one trial, as a journal stores it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TrialResult {
    /// The versions of all packages, or none if they could not be resolved.
    pub versions: Versions,
    /// A failure that `steps` does not show, because it happened before them.
    pub failure: Option<Cause>,
    pub steps: Run,
    #[serde(skip)]
    pub seconds: f64,
}

/// Returns the cause of a failure that happened before any step could run.
pub fn create_cause(message: &str, suspects: Vec<Name>) -> Cause {
    Cause {
        suspects,
        ..Cause::new(&secret::mask(message))
    }
}

/// Returns the checks that failed in both of two runs on the same versions, and reports one that did
/// not. It is an error if the `second` run failed for a reason outside the packages.
pub fn confirm_failures(
    first: &[Failed],
    mut second: Vec<Failed>,
    report: &Reporter,
) -> Result<Vec<Failed>> {
    let contains =
        |list: &[Failed], failed: &Failed| list.iter().any(|other| other.check == failed.check);
    second.retain(|failed| contains(first, failed));
    if let Some(failed) = second.iter().find(|failed| failed.cause.is_inconclusive()) {
        return Err(create_inconclusive_error(failed));
    }
    if let Some(flaky) = first.iter().find(|failed| !contains(&second, failed)) {
        let message = format!(
            "the steps failed and then passed on the same versions, so this failure is ignored: {}",
            flaky.cause.message
        );
        report.note(Note::new("flaky", message));
    }
    Ok(second)
}

/// Returns the error for a failure that keeps happening, but says nothing about any version.
pub fn create_inconclusive_error(failed: &Failed) -> Error {
    let message = "cannot test the versions, because the steps timed out or failed with a network \
                   or disk error";
    Error::setup(message)
        .detail(&failed.cause.message)
        .hint("run the command again to resume")
}
