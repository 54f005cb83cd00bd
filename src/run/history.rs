//! Remembers how long a cell takes and which of its tests have failed, across partial runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::files;
use crate::plan::CellLayout;
use crate::record::{Outcome, Record};

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    /// The time that the steps took when they last ran in full.
    pub seconds: Option<f64>,
    /// The tests of each step that failed or were flaky when they last ran.
    pub failed: BTreeMap<String, BTreeSet<String>>,
}

impl History {
    pub fn read(directory: &CellLayout) -> Self {
        files::read_json(&directory.history_file()).unwrap_or_default()
    }

    /// Adds `record` to the history in `directory`.
    pub fn update(directory: &CellLayout, record: &Record) -> std::io::Result<()> {
        let mut history = Self::read(directory);
        if record.is_whole() && matches!(record.outcome, Outcome::Passed | Outcome::Failed) {
            history.seconds = Some(record.steps.iter().map(|step| step.seconds).sum());
        }
        for test in record.results.iter().filter(|test| !test.not_reached) {
            if test.has_failed_attempt() {
                let failed = history.failed.entry(test.step.clone()).or_default();
                failed.insert(test.name.clone());
            } else if let Some(failed) = history.failed.get_mut(&test.step) {
                failed.remove(&test.name);
            }
        }
        files::write_json(&directory.history_file(), &history)
    }
}
