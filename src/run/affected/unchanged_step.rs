//! Reuses the results of a whole step without starting it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::observer::Observer;
use super::protocol::Invocation;
use super::selector::Selector;
use super::variables::{VariableDigests, hash_stable_variables, is_session_variable};
use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::host::Vars;
use crate::base::process::Termination;
use crate::base::{paths, secret};
use crate::cache::store::Bucket;
use crate::cell::variables::TemplateValues;
use crate::manifest::step::Step;
use crate::record::evidence::Evidence;
use crate::run::step_result::StepResult;
use crate::run::test_events::{self, Attempt};

/// The start of a step that does nothing but to run pytest.
pub struct Launch {
    key: Digest,
    variables: VariableDigests,
}

/// What pytest reported about itself after a launch.
#[derive(Serialize, Deserialize)]
struct LaunchResult {
    invocation: Invocation,
    variables: VariableDigests,
    evidence: Evidence,
}

/// Returns whether `command` is one call of pytest. Anything else may have inputs that are not traced.
fn is_only_pytest(command: &str) -> bool {
    let words = shlex::split(command).unwrap_or_default();
    let program = words
        .first()
        .map_or_default(|word| paths::file_name(Path::new(word)));
    let mut after_options = words
        .iter()
        .skip(1)
        .skip_while(|word| word.starts_with('-') && !["-c", "-m"].contains(&word.as_str()));
    let is_module = program.starts_with("python")
        && after_options.next().is_some_and(|word| word == "-m")
        && after_options.next().is_some_and(|word| word == "pytest");
    (is_module || program.trim_suffix(".exe") == "pytest")
        && !command.contains([';', '&', '|', '<', '>', '`', '$', '(', '*', '?', '{', '\n'])
}

impl Selector {
    /// Returns `None` if `step` has to start whether or not a test is affected.
    pub fn describe_launch(
        &self,
        step: &Step,
        values: &TemplateValues<'_>,
        cwd: &Path,
        vars: &Vars,
    ) -> Option<Launch> {
        let command = values.show_command(step);
        if step.shell.is_some() || self.needs_all_tests_listed || !is_only_pytest(&command) {
            return None;
        }
        let texts = vars
            .iter()
            .filter_map(|(name, value)| Some((name, value.to_str()?)));
        let variables = self.hash_variables(texts, &values.env());
        // The stored paths are those of this checkout.
        let paths: [PathBuf; 2] = [cwd.to_owned(), values.env()];
        let key = Digest::of(&(
            self.identity,
            secret::mask_data(&command),
            paths.map(|path| paths::text(&path)),
            values.cell.python.fingerprint(),
            hash_stable_variables(&variables),
        ));
        Some(Launch { key, variables })
    }

    pub(super) fn save_launch(
        &self,
        launch: &Launch,
        observer: &Observer,
        result: &StepResult,
    ) -> Result<()> {
        let mut arguments = observer.invocation.arguments.iter();
        if result.failure.is_some() || arguments.any(|word| secret::mask_data(word) != *word) {
            return Ok(());
        }
        let entry = LaunchResult {
            invocation: observer.invocation.clone(),
            variables: observer.snapshot.variables.clone(),
            evidence: result.evidence.clone(),
        };
        self.store.write(Bucket::Results, &launch.key, &entry)
    }

    /// Returns the earlier results of the step, if none of its tests is affected.
    pub fn reuse_step(&self, launch: &Launch) -> Option<StepResult> {
        let LaunchResult {
            invocation,
            mut variables,
            evidence,
        } = self.store.read(Bucket::Results, &launch.key)?;
        if self.is_audit || invocation.has_coverage {
            return None;
        }
        let session_variables = launch
            .variables
            .iter()
            .filter(|(name, _)| is_session_variable(name));
        variables.retain(|name, _| !is_session_variable(name) || is_set_for_runner(name));
        variables.extend(
            session_variables
                .filter(|(name, _)| !is_set_for_runner(name))
                .map(|(name, digest)| (name.clone(), *digest)),
        );
        let selection = self.decide(invocation, variables).selection;
        if !selection.is_empty() {
            return None;
        }
        let to_result = |name: &str, attempt: &Attempt| {
            test_events::build_result(
                (&self.step, name),
                attempt.status.into(),
                std::slice::from_ref(attempt),
                None,
            )
        };
        let modules = selection
            .base
            .skipped_modules
            .iter()
            .map(|(name, attempt)| to_result(name, attempt));
        let tests = selection
            .base
            .tests
            .iter()
            .filter_map(|(name, test)| Some(to_result(name, test.attempt.as_ref()?)));
        let mut result = StepResult {
            results: modules.chain(tests).collect(),
            evidence: Evidence {
                has_finished: true,
                is_reused: true,
                ..evidence
            },
            ..StepResult::from_termination(Termination::Exited(0))
        };
        if self.explains {
            self.explain(&[&selection], &mut result);
        }
        Some(result)
    }
}

/// Returns whether envgrid or a shell sets the session variable `name` after the launch is described.
fn is_set_for_runner(name: &str) -> bool {
    ["_", "PWD", "SHLVL"].contains(&name) || name.starts_with("ENVGRID_SU")
}

#[test]
fn only_a_plain_call_of_pytest_is_not_started() {
    for command in [
        "pytest",
        "/env/bin/pytest -k 'a or b'",
        "python3 -bb -m pytest tests",
    ] {
        assert!(is_only_pytest(command), "{command}");
    }
    for command in [
        "pytest && mypy",
        "pytest\nmypy",
        "pytest tests/*.py",
        "python -m coverage run -m pytest",
        "python run.py -m pytest",
        "python -c -m pytest",
        "make pytest",
    ] {
        assert!(!is_only_pytest(command), "{command}");
    }
}
