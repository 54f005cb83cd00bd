//! Evaluates as much of a job's steps as is known before the job runs.

use serde_json::json;

use crate::base::host::{Arch, Platform};
use crate::import::job_matrix::JobRow;
use crate::job::actions::{self, Effect};
use crate::job::scope::Scope;
use crate::job::{JobStep, RunAs, StepKind, TextMap};
use crate::manifest::matrix::runner;

/// Returns the platform of the row's runner, and its architecture if the label implies one.
pub fn find_platform(row: &JobRow) -> Option<(Platform, Option<Arch>)> {
    runner::parse_label(&row.keys.get("os")?.to_string())
}

/// Returns the scope at the start of the row's job, with the variables whose values are known.
pub fn create_scope(row: &JobRow) -> Scope {
    let mut scope = Scope::new(row.job.run_as, row.job.context.clone());
    if let Some((platform, arch)) = find_platform(row) {
        scope.contexts["runner"] =
            RunAs::describe_runner(platform, &arch.unwrap_or_else(|| Arch::new("x86_64")));
        if row.job.run_as == RunAs::Azure {
            scope.contexts["env"]["agent.os"] = json!(RunAs::get_azure_os(platform));
        }
    }
    for (name, text) in &row.job.env {
        if let Ok(value) = scope.expand_variable(text) {
            scope.contexts["env"][name] = json!(value);
        }
    }
    scope
}

/// Returns `texts` with their expressions evaluated. One whose value is unknown is left out.
pub fn interpolate_known(texts: &TextMap, scope: &Scope) -> TextMap {
    let known = texts
        .iter()
        .filter_map(|(name, text)| Some((name.clone(), scope.interpolate(text).ok()?)));
    known.collect()
}

/// Returns the Python that the last of the job's steps to set up a single one has.
pub fn find_python(steps: &[JobStep], scope: &Scope) -> Option<String> {
    let mut python = None;
    for step in steps {
        if matches!(step.kind, StepKind::Script { .. })
            || scope.evaluate_condition(step.condition.as_deref()) == Ok(false)
        {
            continue;
        }
        match &step.kind {
            StepKind::Composite { inputs, steps, .. } => {
                let mut inner = scope.clone();
                inner.contexts["inputs"] = json!(interpolate_known(inputs, scope));
                python = find_python(steps, &inner).or(python);
            }
            StepKind::Action { uses, inputs } if inputs.contains_key("python-version") => {
                let inputs = interpolate_known(inputs, scope);
                python = match actions::translate_action(uses, &inputs, "").as_deref() {
                    Some([Effect::Python(versions), ..]) => Some(versions.join("\n")),
                    Some(_) => inputs
                        .get("python-version")
                        .cloned()
                        .filter(|version| !version.is_empty())
                        .or(python),
                    None => python,
                };
            }
            _ => {}
        }
    }
    python.filter(|version| !version.contains('\n'))
}
