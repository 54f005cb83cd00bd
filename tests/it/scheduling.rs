//! Tests runs with many cells, and the exit code that summarizes them.

use crate::support::tools::Missing;
use crate::support::{Project, get_column, need};

/// Creates a project with three cells. The cell named in `$FAIL` fails.
fn three_cells() -> Result<Project, Missing> {
    let project = Project::runnable()?;
    project.manifest(
        r#"
        [[step]]
        name = "tests"
        run = 'echo {{ cell.id }} >> trace; test {{ cell.id }} != "${FAIL:-}"'

        [matrix]
        part = ["one", "two", "three"]
        "#,
    );
    Ok(project)
}

#[test]
fn a_failed_cell_does_not_stop_the_others() {
    let project = need!(three_cells());
    let records = project
        .envgrid("run --json")
        .env("FAIL", "one")
        .assert_exit_code(1)
        .json();

    assert_eq!(get_column(&records, "id"), ["one", "two", "three"]);
    assert_eq!(
        get_column(&records, "outcome"),
        ["failed", "passed", "passed"]
    );
}

#[test]
fn fail_fast_skips_the_cells_that_are_left() {
    let project = need!(Project::runnable());
    project.manifest(
        r#"
        matrix.part = ["one", "two", "three"]
        step = [{ name = "tests", run = "echo ran >> trace; false" }]
        "#,
    );
    let records = project
        .envgrid("run --json --fail-fast")
        .assert_exit_code(1)
        .json();

    assert_eq!(project.take_trace(), ["ran"]);
    let mut outcomes = get_column(&records, "outcome");
    outcomes.sort_unstable();
    assert_eq!(outcomes, ["failed", "skipped", "skipped"]);
}

#[test]
fn a_cell_that_may_fail_is_recorded_as_failed_and_exits_0() {
    let project = need!(three_cells());
    project.append(
        "envgrid.toml",
        "include = [{ part = 'two', allow-failure = true }]",
    );

    project.envgrid("run").env("FAIL", "two").assert_success();
    assert_eq!(project.record("two")["outcome"], "failed");
}

#[test]
fn a_setup_error_takes_precedence_over_a_test_failure() {
    let project = need!(three_cells());
    project.append(
        "envgrid.toml",
        "[[override]]\nwhen.part = 'two'\ndeps.tools = ['unpublished']",
    );

    let records = project
        .envgrid("run --json")
        .env("FAIL", "one")
        .assert_exit_code(3)
        .json();
    assert_eq!(
        get_column(&records, "outcome"),
        ["failed", "error", "passed"]
    );
}

#[test]
fn a_run_without_a_step_does_not_pass() {
    let project = need!(Project::runnable());
    project
        .manifest("")
        .envgrid("run")
        .assert_exit_code(3)
        .assert_stderr_contains("step");
}

#[test]
fn another_platforms_cell_is_reported_and_runs_only_with_here() {
    let project = need!(Project::runnable());
    let foreign = if cfg!(windows) {
        "ubuntu-24.04"
    } else {
        "windows-2022"
    };
    project.manifest(&format!(
        r#"
        matrix.os = ["{foreign}"]
        cell.local.steps = ["lint"]
        step = [{{ name = "tests", run = "echo ran >> trace" }}, {{ name = "lint", run = "true" }}]
        "#
    ));
    project
        .envgrid("run")
        .arg(format!("os={foreign}"))
        .assert_exit_code(3)
        .assert_stderr_contains(foreign);
    project
        .envgrid("run")
        .assert_success()
        .assert_stderr_contains(foreign);
    project
        .envgrid("run local")
        .arg(foreign)
        .assert_exit_code(3);
    assert!(project.take_trace().is_empty());

    project.envgrid("run --here").arg(foreign).assert_success();
    assert_eq!(project.take_trace(), ["ran"]);
}

#[test]
fn without_j_the_steps_of_two_cells_never_overlap() {
    let project = need!(Project::runnable());
    project.manifest(
        r#"
        matrix.part = ["one", "two", "three"]
        step = [
            { name = "open", run = "echo open >> trace; python -c pass" },
            { name = "close", run = "echo close >> trace" },
        ]
        "#,
    );
    project.envgrid("run").assert_success();
    assert_eq!(project.take_trace(), ["open", "close"].repeat(3));
}

#[test]
fn parallel_cells_overlap_but_their_lines_stay_whole() {
    let project = need!(Project::runnable());
    // Each cell writes half a line, then waits until the other has done so too.
    project.write(
        "halves.py",
        r#"
        import glob, os, time

        me = os.environ["ENVGRID_CELL"]
        for turn in range(20):
            os.write(1, f"<{me} {turn}".encode())
            open(f"turn-{turn}-{me}", "w").close()
            while len(glob.glob(f"turn-{turn}-*")) < 2:
                time.sleep(0.005)
            os.write(1, f" {me}>\n".encode())
        "#,
    );
    project.manifest(
        r#"
        matrix.side = ["left", "right"]
        step = [{ name = "halves", run = ["python", "halves.py"], timeout = "1m" }]
        "#,
    );

    let output = project.envgrid("run -j 2").assert_success();
    for side in ["left", "right"] {
        for turn in 0..20 {
            output.assert_stderr_contains(&format!("<{side} {turn} {side}>\n"));
        }
    }
}

#[test]
fn a_cell_brings_along_the_cells_that_it_needs() {
    let project = need!(Project::runnable());
    project.manifest(
        r#"
        step = [{ name = "a", run = "echo {{ cell.id }} >> trace; test {{ cell.id }} != $FAILING" }]
        cell.report = { after = ["test"] }
        cell.upload = { needs = ["test"] }
        cell.test = { needs = ["build"], then = ["report"] }
        cell.build = {}
        cell.broken = { needs = ["biuld"] }
        "#,
    );
    project
        .envgrid("run upload")
        .env("FAILING", "none")
        .assert_success();
    assert_eq!(project.take_trace(), ["build", "test", "report", "upload"]);
    let output = project
        .envgrid("run upload -j 3")
        .env("FAILING", "build")
        .assert_exit_code(1);
    output.assert_stderr_contains("it needs test, which did not pass");
    assert_eq!(project.take_trace(), ["build", "report"]);
    project
        .envgrid("run broken")
        .assert_exit_code(2)
        .assert_stderr_contains("no cell has that id");
}

#[test]
fn jobs_come_from_the_manifest_and_the_longest_cells_start_first() {
    let project = need!(three_cells());
    project.envgrid("run").assert_success();
    project.take_trace();
    for (id, seconds) in [("one", 1), ("two", 5), ("three", 9)] {
        let history = format!(r#"{{"seconds": {seconds}, "failed": {{}}}}"#);
        project.write(&format!(".envgrid/{id}/history-v1.json"), &history);
    }
    // No cell ends before two have started.
    project.manifest(
        r#"
        jobs = 2
        matrix.part = ["one", "two", "three"]
        [[step]]
        name = "tests"
        run = 'echo {{ cell.id }} >> trace; until [ $(wc -l < trace) -ge 2 ]; do sleep 0.01; done'
        "#,
    );
    let records = project.envgrid("run --json").assert_success().json();
    assert_eq!(get_column(&records, "id"), ["one", "two", "three"]);
    assert_eq!(project.take_trace()[2], "one");
    project
        .envgrid("run -j many")
        .assert_exit_code(2)
        .assert_stderr_contains("a positive number, or `auto`");
}
