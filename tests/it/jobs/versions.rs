//! Tests minimal cells, floors, bisect, replay and `exec` on a job.

use super::{create_package, write_job};
use crate::support::{Package, need};

const PIP_STEPS: &str = "- run: pip install . pytest\n- run: pytest";

#[test]
fn a_minimal_cell_tests_the_floors_whichever_installer_the_job_has() {
    let project = need!(create_package("True"));
    for steps in [PIP_STEPS, "- run: uv run --with pytest pytest"] {
        write_job(&project, steps);
        project.envgrid("run requires=minimal").assert_success();
        project.envgrid("run").assert_success();
        assert_eq!(project.take_trace(), ["1.0", "2.0"], "{steps}");
    }
}

#[test]
fn a_false_floor_is_found_and_written_to_the_checkout() {
    let project = need!(create_package("alpha.__version__ != '1.0'"));
    write_job(&project, PIP_STEPS);
    project
        .envgrid("floors requires=minimal --find --write")
        .assert_success();
    assert!(project.read("pyproject.toml").contains("alpha>=2.0"));
}

#[test]
fn bisect_finds_the_release_and_replay_restores_the_versions() {
    let project = need!(create_package("alpha.__version__ != '3.0'"));
    project
        .index
        .publish(Package::new("alpha", "3.0").uploaded("2026-03-10"));
    write_job(&project, PIP_STEPS);
    project.envgrid("run --as-of 2026-03-01").assert_success();
    project.write_bytes("../green.json", project.read(".envgrid/test/record.json"));
    project.envgrid("run").assert_exit_code(1);
    let output = project
        .envgrid("bisect test --good 2026-03-01")
        .assert_success();
    output
        .assert_stderr_contains("alpha")
        .assert_stderr_contains("3.0");
    project.take_trace();
    project.envgrid("replay ../green.json").assert_success();
    assert_eq!(project.take_trace(), ["2.0"]);
}

#[test]
fn exec_gets_the_environment_of_the_tests_without_running_them() {
    let project = need!(create_package("True"));
    write_job(
        &project,
        "
        - run: uv venv .custom && uv pip install -p .custom alpha==1.0 pytest
        - { run: .custom/bin/pytest, env: { WORD: word } }
        ",
    );
    let call = project.envgrid("exec test -- python -c");
    let output = call
        .arg("import alpha, os; print(alpha.__version__, os.environ['WORD'])")
        .assert_success();
    assert_eq!(output.stdout.trim(), "1.0 word");
    assert!(project.take_trace().is_empty());
}
