//! Decides a cell's outcome from the results of its steps.

use crate::base::diagnostic::Exit;
use crate::base::text;
use crate::deps::resolution::Floor;
use crate::record::{Outcome, StepRecord};

pub const NO_STEP: &str = "it has no step to run";

/// How a cell whose steps have run ends.
#[derive(Debug, PartialEq)]
pub enum CellOutcome {
    Passed,
    Skipped(String),
    /// The reason, and the exit status of the command.
    Failed(String, Exit),
    Interrupted,
}

/// Returns the outcome of a cell with these `steps`. It fails unless it tested each of `strict_floors`.
pub fn classify_outcome(steps: &[StepRecord], strict_floors: &[Floor]) -> CellOutcome {
    if steps
        .iter()
        .any(|step| step.outcome == Outcome::Interrupted)
    {
        return CellOutcome::Interrupted;
    }
    if let Some(step) = steps.iter().find(|step| step.fails_cell()) {
        let exit = if step.is_bad_input {
            Exit::Usage
        } else {
            Exit::Failed
        };
        let reason = step.reason.as_deref().unwrap_or_default();
        return CellOutcome::Failed(format!("{}: {reason}", step.name), exit);
    }
    let untested = strict_floors.iter().filter(|floor| floor.is_untested());
    let untested = text::join(untested.map(|floor| &floor.name), ", ");
    if !untested.is_empty() {
        let reason = format!("not tested at a declared floor (deps.strict-floors): {untested}");
        return CellOutcome::Failed(reason, Exit::Failed);
    }
    if steps.iter().all(|step| step.outcome == Outcome::Skipped) {
        return CellOutcome::Skipped(NO_STEP.to_owned());
    }
    CellOutcome::Passed
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;
    use crate::deps::resolution::Reason;

    fn create_step(name: &str, outcome: Outcome) -> StepRecord {
        StepRecord {
            outcome,
            reason: Some("exit code 1".into()),
            ..StepRecord::new(name, false)
        }
    }

    #[test]
    fn the_first_failure_that_is_not_allowed_decides() {
        let mut steps = ["lint", "tests", "report"].map(|name| create_step(name, Outcome::Failed));
        steps[0].allow_failure = true;
        assert_eq!(classify_outcome(&steps[..1], &[]), CellOutcome::Passed);
        let expected = CellOutcome::Failed("tests: exit code 1".into(), Exit::Failed);
        assert_eq!(classify_outcome(&steps, &[]), expected);
        steps[1].is_bad_input = true;
        assert_matches!(
            classify_outcome(&steps, &[]),
            CellOutcome::Failed(_, Exit::Usage)
        );
    }

    #[test]
    fn an_interruption_takes_precedence_and_a_cell_without_steps_does_not_pass() {
        let steps = [
            create_step("a", Outcome::Failed),
            create_step("b", Outcome::Interrupted),
        ];
        assert_eq!(classify_outcome(&steps, &[]), CellOutcome::Interrupted);
        let skipped = [create_step("a", Outcome::Skipped)];
        assert_matches!(classify_outcome(&skipped, &[]), CellOutcome::Skipped(_));
        assert_matches!(classify_outcome(&[], &[]), CellOutcome::Skipped(_));
    }

    #[test]
    fn a_strict_floor_that_was_raised_fails_the_cell() {
        let floor = Floor {
            name: "alpha".parse().unwrap(),
            declared: "1".parse().ok(),
            tested: "2".parse().unwrap(),
            reason: Some(Reason::Conflict),
            detail: None,
            is_raised_for_tools: false,
        };
        let outcome = classify_outcome(&[create_step("a", Outcome::Passed)], &[floor]);
        assert_matches!(outcome, CellOutcome::Failed(reason, Exit::Failed) if reason.ends_with("alpha"));
    }
}
