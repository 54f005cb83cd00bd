//! Narrows a plan to some of its steps.

use super::Plan;
use crate::job::purpose::Purpose;
use crate::manifest::step::Step;

impl Plan {
    /// Keeps only the steps with these `names`, or all if there are none. A job also keeps the
    /// earlier steps that prepare them, because it has no environment without those.
    pub fn select_steps(&mut self, names: &[String]) {
        if names.is_empty() {
            return;
        }
        let is_named = |step: &Step| names.contains(&step.name);
        let is_job = self.is_job();
        let last = self.steps.iter().rposition(is_named);
        self.steps.truncate(last.map_or(0, |index| index + 1));
        (self.steps).retain(|step| is_named(step) || is_job && step.classify() == Purpose::Other);
    }

    /// Keeps only the steps up to the last one that tests, and of those only the ones that do not lint.
    pub fn select_test_steps(&mut self) {
        let is_test = |step: &Step| step.classify() == Purpose::Test;
        if let Some(last) = self.steps.iter().rposition(is_test) {
            self.steps.truncate(last + 1);
            self.steps.retain(|step| step.classify() != Purpose::Lint);
        }
    }
}
