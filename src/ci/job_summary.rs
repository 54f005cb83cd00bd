//! Adds annotations and a summary to the web page of a CI job.

use std::path::Path;

use super::outputs;
use crate::base::diagnostic::Result;
use crate::base::event::Note;
use crate::base::host::Provider;
use crate::base::{files, paths};
use crate::cache::context::Context;
use crate::plan::Plan;
use crate::record::Record;
use crate::record::results::{TestOutcome, TestResult};
use crate::report::ci_log::{self, Annotation};
use crate::report::markdown;
use crate::report::merge::Row;
use crate::report::terminal::Terminal;

/// GitHub shows ten annotations for each step, and one of them is needed for the cell.
const MAX_TEST_ANNOTATIONS: usize = 9;

/// Prints an annotation for a red cell, and one for each of its first few failed tests.
pub fn annotate(terminal: &Terminal, context: &Context, plan: &Plan, record: &Record) {
    let Some(provider) = terminal.provider() else {
        return;
    };
    let workspace = provider
        .workspace(&context.host.vars)
        .unwrap_or_else(|| plan.root().to_owned());
    let cell = record.is_red().then(|| Annotation {
        title: record.id.to_string(),
        message: format!(
            "{}\nto reproduce: {}",
            record
                .reason
                .clone()
                .unwrap_or_else(|| record.outcome.to_string()),
            record.reproduce_command()
        ),
        file: None,
        is_allowed: record.allow_failure,
    });
    let failed = record
        .results
        .iter()
        .filter(|test| test.outcome == TestOutcome::Failed);
    let tests = failed.take(MAX_TEST_ANNOTATIONS).map(|test| Annotation {
        title: format!("{} in {}", test.name, record.id),
        message: if test.message.is_empty() {
            "failed".to_owned()
        } else {
            test.message.clone()
        },
        file: test_file(test, plan, &workspace),
        is_allowed: record.allow_failure
            || record
                .steps
                .iter()
                .any(|step| step.name == test.step && step.allow_failure),
    });
    for line in cell
        .into_iter()
        .chain(tests)
        .filter_map(|annotation| annotation.line(provider))
    {
        terminal.print_ci_command(&line);
    }
}

/// Returns the file that contains `test`, relative to the workspace.
///
/// A pytest id starts with a path, which is relative to the step's directory or to one of its parents.
fn test_file(test: &TestResult, plan: &Plan, workspace: &Path) -> Option<String> {
    let name = test.name.split("::").next()?;
    let step = plan.steps.iter().find(|step| *step.name == test.step)?;
    let cwd = plan.root().join(
        step.cwd
            .as_ref()
            .map(|cwd| plan.preview(cwd))
            .unwrap_or_default(),
    );
    let mut files = cwd
        .ancestors()
        .map(|directory| paths::normalize(&directory.join(name)));
    let file = files.find(|file| file.starts_with(workspace) && file.is_file())?;
    Some(paths::relative(&file, workspace))
}

/// Adds the table of results to the job's page. If that fails, it only reports a note.
pub fn summarize(terminal: &Terminal, context: &Context, rows: &[Row], missing: &[String]) {
    let vars = &context.host.vars;
    let write = || -> Result<()> {
        match (
            terminal.provider(),
            vars.path("GITHUB_STEP_SUMMARY"),
            vars.path("AGENT_TEMPDIRECTORY"),
        ) {
            (Some(Provider::Github), Some(file), _) => {
                outputs::append(&file, &markdown::render(rows, missing))?
            }
            (Some(Provider::Azure), _, Some(directory)) => {
                // Azure uses the file's name as the title of the section.
                let file = directory
                    .join(format!("envgrid-{}", std::process::id()))
                    .join("envgrid.md");
                files::write(&file, markdown::render(rows, missing))?;
                terminal.print_ci_command(&ci_log::azure(
                    "task.uploadsummary",
                    &[],
                    &paths::text(&file),
                ));
            }
            _ => {}
        }
        Ok(())
    };
    if let Err(error) = write() {
        context.report.note(Note::new(
            "ci",
            format!("cannot write the job's summary: {}", error.message()),
        ));
    }
}
