//! Tests what envgrid observes in a step that has no `suite`.

mod coverage;
mod environment;
#[cfg(unix)]
mod project_managers;
mod runners;
mod suites;

use serde_json::Value;

use crate::support::Pytest;

/// Makes each of the `commands` a step without a suite, in a cell that has these `tools`.
fn write_steps(project: &Pytest, tools: &str, commands: &[&str]) {
    let mut manifest = format!("deps.tools = {tools}\n");
    for (index, command) in commands.iter().enumerate() {
        manifest += &format!(
            "[[step]]\nname = 's{index}'\nrun = {}\n",
            Value::from(*command)
        );
    }
    project.write_bytes("envgrid.toml", manifest);
}

/// Returns the reason in the record of the cell `default`.
fn get_reason(project: &Pytest) -> String {
    let record = project.record("default");
    record["reason"].as_str().unwrap_or_default().to_owned()
}

/// Returns the kinds of the notes in the record of the cell `default`.
fn get_note_kinds(project: &Pytest) -> Vec<String> {
    let record = project.record("default");
    let kinds = crate::support::get_column(&record["notes"], "kind");
    kinds.into_iter().map(str::to_owned).collect()
}
