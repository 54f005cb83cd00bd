//! Alternates between runs of the whole suite, which find failures, and short trials, which fix
//! them.

use std::collections::BTreeSet;

use super::finding::{self, Findings};
use super::lower::{self, Lowered};
use super::oracle::Packages;
use super::raise;
use super::trials::{self, Observation, Trials};
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::event::Note;
use crate::base::{text, time};
use crate::ops::search::check::{self, Check, Failed, Reach, Run, Target};
use crate::ops::search::oracle::{TrialResult, Versions, create_inconclusive_error};

/// The number of times that one command runs the whole suite.
const MAX_WHOLE_RUNS: usize = 4;
/// The number of times that the steps may fail before any test runs, or without naming a test.
const MAX_OTHER_ROUNDS: usize = 8;

/// The cell's last run.
pub struct RecordedRun {
    pub run: Run,
    pub seconds: f64,
    /// Whether it had the packages from which the search starts.
    pub has_same_packages: bool,
}

/// One search for the floors of a cell.
pub struct Search<'a> {
    pub trials: Trials<'a>,
    pub point: Versions,
    pub findings: Findings,
    /// The point from which the search looks below the declared floors, once it does.
    lowering_from: Option<Versions>,
    pub lowered: Lowered,
    /// The tests that failed in the last whole run, and then passed by themselves.
    unconfirmed: BTreeSet<Check>,
    /// The first failure that was set aside because it says nothing about the floors.
    first_ignored: Option<String>,
    pub whole_runs: usize,
    /// The time that the whole suite takes, or zero if that is not known.
    suite_seconds: f64,
    has_shown_estimate: bool,
    /// The command that runs the cell.
    run_command: String,
}

impl<'a> Search<'a> {
    pub fn new(trials: Trials<'a>, run_command: String) -> Self {
        Self {
            trials,
            run_command,
            point: Versions::new(),
            findings: Findings::new(),
            lowering_from: None,
            lowered: Lowered::default(),
            unconfirmed: BTreeSet::new(),
            first_ignored: None,
            whole_runs: 0,
            suite_seconds: 0.0,
            has_shown_estimate: false,
        }
    }

    /// Finds the lowest versions at or above the declared floors with which the whole suite passes.
    /// Returns the versions of all packages.
    pub fn raise_floors(&mut self, last_run: Option<RecordedRun>) -> Result<Versions> {
        let recorded = last_run.map_or_default(|last_run| self.adopt_failures(last_run));
        let took = match self.suite_seconds {
            0.0 => String::new(),
            seconds => format!("; its last run took {}", time::show_seconds(seconds)),
        };
        let message = format!("the whole suite will run 1 to {MAX_WHOLE_RUNS} times{took}");
        self.trials.report.info(message);
        self.resolve_failures(recorded)?;
        self.unconfirmed.clear();
        let versions = self.confirm_with_whole_suite()?;
        match &self.first_ignored {
            Some(message) if self.point.is_empty() => Err(self.abort_search(message)),
            _ => Ok(versions),
        }
    }

    /// Goes on to look below the declared floors.
    pub fn lower_floors(&mut self) -> Result<Versions> {
        self.trials.change_scope(|scope| {
            let plan_steps = scope.test_steps.clone().into_iter();
            scope.checks.extend(plan_steps.map(|step| Check {
                step,
                target: Target::Collection,
            }));
        });
        self.lowering_from = Some(self.point.clone());
        self.move_point(&Observation::default())?;
        self.confirm_with_whole_suite()
    }

    /// Returns the failures of the cell's last run, if it had the same packages. They save the first
    /// run of the whole suite, and count only once they have happened again.
    fn adopt_failures(&mut self, last_run: RecordedRun) -> Vec<Failed> {
        let RecordedRun {
            run,
            seconds,
            has_same_packages,
        } = last_run;
        self.suite_seconds = seconds;
        let mut failures = run.failures();
        failures.retain(|failed| {
            has_same_packages
                && !failed.cause.is_inconclusive()
                && run.test_steps().any(|step| step == failed.check.step)
        });
        self.trials
            .change_scope(|scope| scope.test_steps.extend(run.test_steps()));
        failures
    }

    /// Runs the whole suite and fixes its failures, until it passes.
    fn confirm_with_whole_suite(&mut self) -> Result<Versions> {
        let mut is_same_point = false;
        for _ in 0..MAX_WHOLE_RUNS * 4 + MAX_OTHER_ROUNDS {
            let has_ignored = self.first_ignored.is_some();
            let result = self.run_whole_suite()?;
            let mut failures = trials::list_all_failures(&result);
            failures.retain(|failed| !self.trials.scope().ignored.contains(&failed.check));
            if failures.is_empty() {
                return Ok(result.versions);
            }
            let unconfirmed = std::mem::take(&mut self.unconfirmed);
            if let Some(failed) = failures
                .iter()
                .find(|failed| unconfirmed.contains(&failed.check))
            {
                self.widen_scope(failed)?;
            }
            let before = self.point.clone();
            self.resolve_failures(failures)?;
            // A test that failed in only one of two whole runs with the same versions is flaky.
            let is_settled = self.unconfirmed.is_empty()
                || is_same_point && self.unconfirmed.is_disjoint(&unconfirmed);
            is_same_point = self.point == before;
            if is_same_point && is_settled && (has_ignored || !result.steps.has_stopped_early()) {
                return Ok(result.versions);
            }
        }
        self.trials.journal.delete()?;
        let message = "cannot find the floors, because the steps are too flaky: the same versions \
                       passed and then failed";
        Err(Error::new(Exit::Failed, message))
    }

    fn run_whole_suite(&mut self) -> Result<TrialResult> {
        let may_run = self.whole_runs < MAX_WHOLE_RUNS;
        let Some(result) = self.trials.run_everything(&self.point, may_run)? else {
            let message = format!(
                "the whole suite has run {MAX_WHOLE_RUNS} times, and has failed in a new way each time"
            );
            return Err(Error::new(Exit::Failed, message).hint("run the command again to resume"));
        };
        let failures = trials::list_all_failures(&result);
        let is_before_tests =
            |failed: &Failed| failed.check.test().is_none_or(|id| !id.contains("::"));
        let test_steps: BTreeSet<String> = result.steps.test_steps().collect();
        let has_not_started = result.steps.has_stopped_early()
            && !test_steps.is_empty()
            && failures.iter().all(is_before_tests);
        if result.seconds > 0.0 && !has_not_started {
            self.whole_runs += 1;
            self.suite_seconds = result.seconds;
        }
        self.trials
            .change_scope(|scope| scope.test_steps.extend(test_steps));
        Ok(result)
    }

    /// Makes the trials run more, because `failed` has failed in two whole runs and not by itself.
    fn widen_scope(&mut self, failed: &Failed) -> Result<()> {
        if failed.cause.is_inconclusive() {
            if failed.check.test().is_none() {
                return Err(create_inconclusive_error(failed));
            }
            let failed = std::slice::from_ref(failed);
            self.ignore(failed, "timed out, or needed the network");
            return Ok(());
        }
        self.trials.change_scope(|scope| scope.reach = Reach::Files);
        let scope = self.trials.scope().of([failed]);
        let point = Packages::Minimal(self.point.clone());
        if failed.check.test().is_none() || self.trials.run_uncached_trial(&point, &scope)?.passes()
        {
            self.trials
                .change_scope(|scope| scope.reach = Reach::Everything);
            let message = format!(
                "this failure happens only when all the steps run, so every trial runs them: {}",
                failed.cause.message
            );
            self.trials.report.note(Note::new("whole-suite", message));
        }
        Ok(())
    }

    /// Moves the point until these failures of a whole run are fixed, or are known not to count.
    fn resolve_failures(&mut self, mut pending: Vec<Failed>) -> Result<()> {
        let failed_at = self.point.clone();
        // A few tests usually show the way for all. The others are checked afterwards.
        let mut batch = check::representatives(&pending);
        while !batch.is_empty() {
            let checks = self.trials.scope().of(&batch).checks;
            pending.retain(|failed| !checks.contains(&failed.check));
            let mut repeated = self.repeat_failures(&batch)?;
            if self.point == failed_at {
                let gone = checks.into_iter().filter(|check| {
                    repeated.iter().all(|failed| failed.check != *check)
                        && !self.trials.scope().ignored.contains(check)
                });
                self.unconfirmed.extend(gone.collect::<Vec<_>>());
            }
            let latest = self.exclude_failures_of_latest(&mut repeated)?;
            if !repeated.is_empty() {
                let chosen = check::representatives(&repeated);
                self.show_estimate(&chosen)?;
                let checks = self.trials.scope().of(&chosen).checks;
                pending.extend(
                    repeated
                        .into_iter()
                        .filter(|failed| !checks.contains(&failed.check)),
                );
                self.trials
                    .change_scope(|scope| scope.checks.extend(checks));
                self.move_point(&latest)?;
            }
            batch = std::mem::take(&mut pending);
        }
        Ok(())
    }

    /// Runs only what has failed, and returns the failures that happen again and count as evidence.
    fn repeat_failures(&mut self, failures: &[Failed]) -> Result<Vec<Failed>> {
        let scope = self.trials.scope().of(failures);
        let point = Packages::Minimal(self.point.clone());
        let mut repeated = self.trials.run_uncached_trial(&point, &scope)?.failures;
        // Without its tests, a step may fail for another reason, such as a lack of coverage.
        repeated.retain(|again| {
            let is_same =
                |failed: &Failed| failed.check == again.check && failed.cause.is_same(&again.cause);
            again.check.test().is_some()
                || scope.reach == Reach::Everything
                || !scope.is_short() && scope.test_steps.is_empty()
                || failures.iter().any(is_same)
        });
        let (outside, repeated): (Vec<_>, Vec<_>) = repeated
            .into_iter()
            .partition(|failed| failed.cause.is_inconclusive());
        if let Some(failed) = outside.iter().find(|failed| failed.check.test().is_none()) {
            return Err(create_inconclusive_error(failed));
        }
        self.ignore(&outside, "timed out, or needed the network");
        Ok(repeated)
    }

    /// Tries the failures with the latest versions, and sets aside the tests that fail there in the
    /// same way.
    fn exclude_failures_of_latest(&mut self, failures: &mut Vec<Failed>) -> Result<Observation> {
        if failures.is_empty() || self.lowering_from.is_some() {
            return Ok(Observation::default());
        }
        let mut scope = self.trials.scope().of(failures.iter());
        scope.checks.extend(self.trials.scope().checks.clone());
        let latest = self.trials.run_uncached_trial(&Packages::Latest, &scope)?;
        let is_same = |failed: &mut Failed| {
            let is_twin =
                |other: &Failed| other.check == failed.check && other.cause.is_same(&failed.cause);
            failed.check.test().is_some() && latest.failures.iter().any(is_twin)
        };
        let same: Vec<Failed> = failures.extract_if(.., is_same).collect();
        self.ignore(&same, "also failed with the latest versions");
        Ok(latest)
    }

    fn ignore(&mut self, failures: &[Failed], why: &str) {
        let Some(first) = failures.first() else {
            return;
        };
        let message = format!(
            "ignoring {} that {why}, such as {}: {}",
            text::count(failures.len(), "test"),
            first.check.test().unwrap_or_default(),
            first.cause.message
        );
        self.trials.report.note(Note::new("no-evidence", message));
        self.first_ignored
            .get_or_insert_with(|| first.cause.message.clone());
        self.trials.change_scope(|scope| {
            for failed in failures {
                scope.checks.remove(&failed.check);
                scope.ignored.insert(failed.check.clone());
            }
        });
    }

    /// Moves the point to the lowest versions with which all the checks pass.
    fn move_point(&mut self, latest: &Observation) -> Result<()> {
        if let Some(passing) = &self.lowering_from {
            self.lowered = lower::search_below_floors(&mut self.trials, passing)?;
            self.point = self.lowered.point.clone();
            return Ok(());
        }
        loop {
            let failures = match raise::raise_until_passing(&mut self.trials, &self.point, latest)?
            {
                Ok(passing) => {
                    self.point = finding::minimize_and_explain(
                        &mut self.trials,
                        passing,
                        &mut self.findings,
                    )?;
                    return Ok(());
                }
                Err(failures) => failures,
            };
            let fails_with_latest = |failed: &&Failed| {
                failed.check.test().is_some()
                    && latest
                        .failures
                        .iter()
                        .any(|other| other.check == failed.check)
            };
            match failures.iter().find(|failed| !fails_with_latest(failed)) {
                Some(failed) => return Err(self.abort_search(&failed.cause.message)),
                None => self.ignore(&failures, "failed with all the versions that were tried"),
            }
        }
    }

    fn abort_search(&self, failure: &str) -> Error {
        if let Err(error) = self.trials.journal.delete() {
            return error;
        }
        let message = "the steps failed with all the versions that were tried, so the floors are \
                       probably not the cause";
        let command = &self.run_command;
        Error::new(Exit::Failed, message)
            .detail(format!("at the floors: {failure}"))
            .hint(format!("`{command}` shows the whole failure"))
    }

    /// Says once how many trials the search for these failures will probably take, and how long.
    fn show_estimate(&mut self, failures: &[Failed]) -> Result<()> {
        if std::mem::replace(&mut self.has_shown_estimate, true) {
            return Ok(());
        }
        let trials = &self.trials;
        let first_suspect = |failed: &Failed| {
            let mut suspects = failed.cause.suspects.iter();
            suspects.find(|name| trials.floor(name).is_some()).cloned()
        };
        let mut count = 0;
        for suspect in failures.iter().map(first_suspect).collect::<BTreeSet<_>>() {
            let mut releases = 1;
            for floor in &trials.resolution.floors {
                if suspect.as_ref().is_none_or(|name| *name == floor.name) {
                    releases += trials.releases(&floor.name, false)?.len();
                }
            }
            // A search tries the latest release and then bisects, and its result is checked twice.
            count += releases.ilog2() as usize + 4;
        }
        let what = if trials.scope().of(failures).is_short() {
            "of only the failing tests"
        } else {
            "of a whole step, because it does not report single tests"
        };
        let total = match trials.seconds {
            0.0 => String::new(),
            seconds => format!(
                ": about {}",
                time::show_seconds((count as f64 * seconds + self.suite_seconds).ceil())
            ),
        };
        let message =
            format!("expect about {count} trials {what}, and then the whole suite{total}");
        trials.report.info(message);
        Ok(())
    }
}
