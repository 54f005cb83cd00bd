//! Tests that a CI job runs as it is written, without a manifest.

mod guards;
mod import;
mod installers;
mod providers;
mod reuse;
mod selection;
mod steps;
mod versions;

use crate::support::tools::{self, Missing};
use crate::support::{Package, Project, Pytest, dedent};

const WORKFLOW: &str = ".github/workflows/ci.yml";

/// Creates a project whose index has pytest, and `alpha` 1.0 and 2.0.
fn create_project() -> Result<Project, Missing> {
    let project = Pytest::available()?;
    project.index.upload(&tools::wheel("pip")?);
    project.index.releases("alpha", &["1.0", "2.0"]);
    Ok(project)
}

/// Creates a package that requires `alpha>=1.0`. Its one test traces the version of `alpha`, and then
/// evaluates `assertion`.
fn create_package(assertion: &str) -> Result<Project, Missing> {
    let project = create_project()?;
    project.source(Package::new("app", "1.0").requires("alpha>=1.0"));
    write_test(&project, "tests/test_app.py", assertion);
    Ok(project)
}

fn write_test(project: &Project, path: &str, assertion: &str) {
    let code = format!(
        "import os, alpha\ndef test_alpha():\n    \
         print(alpha.__version__, file=open(os.environ['TRACE'], 'a'))\n    assert {assertion}"
    );
    project.write(path, &code);
}

/// Writes a workflow with the mapping `jobs`. In it, `$TRACE` is the path of the project's trace, and
/// `PYTHON_VERSION` is replaced by the version of this machine's Python.
fn write_workflow(project: &Project, jobs: &str) {
    let version = &tools::python().unwrap().version;
    let jobs = indent(&jobs.replace("PYTHON_VERSION", version), 2);
    let trace = project.path("trace");
    let text = format!("on: push\nenv: {{ TRACE: {trace:?} }}\njobs:\n{jobs}");
    project
        .write(".gitignore", "/trace")
        .write_bytes(WORKFLOW, text);
}

/// Writes a workflow with one job, whose cell is `test`. Its `steps` start on line 8, after a checkout.
fn write_job(project: &Project, steps: &str) {
    let header = "test:\n  runs-on: ${{ runner.os }}\n  steps:\n  - uses: actions/checkout@v4\n";
    let runner = if cfg!(target_os = "macos") {
        "macos-latest"
    } else {
        "ubuntu-latest"
    };
    let header = header.replace("${{ runner.os }}", runner);
    write_workflow(project, &(header + &indent(steps, 2)));
}

fn indent(text: &str, width: usize) -> String {
    let text = dedent(text);
    text.lines()
        .map(|line| format!("{:width$}{line}\n", ""))
        .collect()
}
