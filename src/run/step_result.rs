//! The result of one step, before it becomes part of a record.

use crate::base::process::Termination;
use crate::record::evidence::Evidence;
use crate::record::results::TestResult;

/// The result of running one step, with or without a suite.
pub struct StepResult {
    /// How the step's command ended. For a suite, this is about the last pass.
    pub termination: Termination,
    /// Why the step failed, or `None` if it passed.
    pub failure: Option<String>,
    pub results: Vec<TestResult>,
    pub evidence: Evidence,
}

impl StepResult {
    /// Returns the result of a step that only its exit status has judged so far.
    pub fn from_termination(termination: Termination) -> Self {
        Self {
            termination,
            failure: (!termination.success()).then(|| termination.to_string()),
            results: Vec::new(),
            evidence: Evidence::default(),
        }
    }
}
