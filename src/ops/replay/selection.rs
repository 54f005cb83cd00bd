//! Repeats the choice of steps and tests that a recorded run made.

use super::ReplayPlanner;
use crate::base::shell;
use crate::plan::Plan;
use crate::record::Record;
use crate::run::suite::Request;

impl ReplayPlanner<'_> {
    /// Keeps only the steps that the recorded run selected, and returns the arguments for them.
    ///
    /// Arguments can run code, so they are used only if the user trusts the record.
    pub(super) fn select_steps(&mut self, plan: &mut Plan, trust: bool) -> Vec<String> {
        let recorded = self.record.invocation();
        if plan
            .steps
            .iter()
            .any(|step| recorded.steps.contains(&step.name))
        {
            plan.select_steps(&recorded.steps);
        }
        if recorded.tests_only {
            plan.select_test_steps();
        }
        if trust || recorded.args.is_empty() {
            return recorded.args;
        }
        self.add_difference(format!(
            "the recorded arguments are left out, unless you pass --trust: {}",
            shell::quote(&recorded.args)
        ));
        Vec::new()
    }
}

/// Returns the request that makes the suites run the same tests as in `record`, or only the ones
/// that failed there.
pub(super) fn request(record: &Record, only_failed: bool) -> Request {
    let recorded = record.invocation();
    let mut request = Request {
        with: recorded.with,
        without: recorded.without,
        hash_seed: record.hash_seed,
        ..Request::default()
    };
    // The lists and baselines that chose the tests are not on this machine, but the results name
    // the tests that they chose.
    let was_narrowed = !record.partial.is_empty()
        && recorded.args.is_empty()
        && recorded.steps.is_empty()
        && !recorded.tests_only
        || recorded.last_failed
        || recorded.only_from.is_some()
        || record.shard.is_some() && !recorded.baseline.is_empty();
    if only_failed {
        request = request.for_failures_of(record);
    }
    if was_narrowed && request.failed.is_empty() {
        for test in &record.results {
            let names = request.failed.entry(test.step.clone()).or_default();
            names.push(test.name.clone());
        }
    }
    // Named tests already belong to one shard, so they must not be split again.
    request.shard = record.shard.filter(|_| request.failed.is_empty());
    request
}
