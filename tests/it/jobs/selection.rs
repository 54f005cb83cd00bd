//! Tests which jobs become cells, and which of those run by default.

use serde_json::json;

use super::{WORKFLOW, write_workflow};
use crate::support::{Project, need};

const JOBS: &str = "
    lint:
      steps: [{ run: ruff check }]
    test:
      runs-on: ${{ matrix.os }}
      strategy:
        matrix:
          os: [ubuntu-latest, windows-latest]
          python-version: ['3.10', '3.12']
          exclude: [{ os: windows-latest, python-version: '3.10' }]
      steps:
      - { uses: actions/setup-python@v5, with: { python-version: '${{ matrix.python-version }}' } }
      - run: pytest
    release:
      steps: [{ run: pytest }, { run: twine upload dist/* }]
";
const TEST_IDS: [&str; 3] = [
    "test-ubuntu-py3.10",
    "test-ubuntu-py3.12",
    "test-windows-py3.12",
];

#[test]
fn only_test_jobs_are_selected_by_default() {
    let project = need!(Project::runnable());
    write_workflow(&project, JOBS);
    assert_eq!(project.ids(""), TEST_IDS);
    assert_eq!(project.ids("job=lint"), ["lint"]);
    assert_eq!(project.ids("python=3.12 os=windows-latest"), TEST_IDS[2..]);
    assert_eq!(project.plan(TEST_IDS[0])["run_as"], json!("github"));
}

#[test]
fn a_tox_file_is_preferred_unless_the_workflow_is_named() {
    let project = need!(Project::runnable());
    write_workflow(&project, JOBS);
    project.write(
        "tox.ini",
        "[tox]\nenvlist = py312\n[testenv]\ncommands = pytest",
    );
    assert_eq!(project.ids(""), ["py312"]);
    assert_eq!(project.ids(&format!("--config {WORKFLOW}")), TEST_IDS);
}

#[test]
fn a_workflow_is_read_however_it_was_saved() {
    let project = need!(Project::runnable());
    write_workflow(&project, JOBS);
    let text = format!("\u{feff}{}", project.read(WORKFLOW).replace('\n', "\r\n"));
    project.write_bytes(WORKFLOW, &text);
    assert_eq!(project.ids(""), TEST_IDS);
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    project.write_bytes(WORKFLOW, utf16);
    assert_eq!(project.ids(""), TEST_IDS);
}

#[test]
fn a_job_that_cannot_be_read_stops_only_its_own_cells() {
    let project = need!(Project::runnable());
    write_workflow(
        &project,
        "
        test-broken:
          strategy: { matrix: { python: [] } }
          steps: [{ run: pytest }]
        test:
          steps: [{ name: Test, run: python -c pass }]
        ",
    );
    project
        .envgrid("run")
        .assert_exit_code(2)
        .assert_stderr_contains("ci.yml:5");
    assert_eq!(project.record("test")["outcome"], "passed");
}

#[test]
fn a_job_that_calls_envgrid_is_not_selected() {
    let project = need!(Project::runnable());
    let calling = "\n    test-grid:\n      steps: [{ run: pip install envgrid }, { run: envgrid run -- tests }]";
    write_workflow(&project, &format!("{JOBS}{calling}"));
    assert_eq!(project.ids(""), TEST_IDS);
}
