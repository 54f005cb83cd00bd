//! Tests that cells and commands that run at the same time leave each other's files alone.

use crate::support::{Project, Pytest, need, tools};

/// A script that tells the test that it has started, and then waits for the file `go`.
const WAIT: &str = r#"touch "$SIGNS/started"; until test -e "$SIGNS/go"; do sleep 0.02; done"#;

#[test]
fn cells_at_once_keep_their_own_coverage_and_caches() {
    let project = need!(Pytest::new());
    let python = &need!(tools::python()).version;
    for side in ["a", "a.b"] {
        project.write(&format!("{side}/test_it.py"), "def test_it(): pass");
    }
    project
        .write(".coveragerc", "[run]\ndata_file = measured")
        .manifest(&format!(
            r#"
        matrix = {{ python = ["{python}"], side = ["a", "a.b"] }}
        deps.tools = ["pytest", "coverage"]
        step = [{{ name = "a", run = "coverage run -m pytest {{{{ matrix.side }}}}" }}]
        "#
        ));
    project.envgrid("run -j 2").assert_success();
    assert!(!project.path(".pytest_cache").exists() && !project.path("measured").exists());
    project
        .envgrid("exec side=a -- bash -c 'coverage combine && coverage report'")
        .assert_success()
        .assert_stdout_contains(&format!("a{}test_it.py", std::path::MAIN_SEPARATOR))
        .assert_stdout_contains("a.b");

    std::fs::remove_file(project.path("measured")).unwrap();
    project.envgrid("run").assert_success();
    assert!(project.path(".pytest_cache").exists() && project.path("measured").exists());
}

#[test]
fn a_second_process_in_the_checkout_gets_its_own_coverage_file() {
    let project = need!(Project::runnable());
    project.manifest(&format!(
        r#"
        matrix.side = ["first", "second"]
        step = [
            {{ name = "wait", when = {{ side = "first" }}, run = '{WAIT}' }},
            {{ name = "show", run = 'echo "[$COVERAGE_FILE]"' }},
        ]
        "#
    ));
    let mut first = project
        .envgrid("run first")
        .env("SIGNS", project.outside(""))
        .spawn();
    first.wait_for_file(project.outside("started"));
    project
        .envgrid("run second")
        .assert_success()
        .assert_stderr_contains("[.coverage.second.");
    std::fs::write(project.outside("go"), "").unwrap();
    first.assert_exit_code(0).assert_stderr_contains("[]");
}

#[test]
fn other_commands_do_not_undo_what_a_running_step_wrote() {
    let project = need!(Project::runnable());
    project
        .write("notes.txt", "old")
        .write("weights.txt", "old")
        .manifest(&format!(
            r#"
        project.workdir = "copy"
        asset.data = {{ url = "weights.txt", into = "data" }}

        [[step]]
        name = "a"
        run = '''
        echo new | tee notes.txt data/weights.txt
        {WAIT}
        grep new notes.txt
        grep new data/weights.txt
        '''
        "#
        ));
    let mut run = project
        .envgrid("run")
        .env("SIGNS", project.outside(""))
        .spawn();
    run.wait_for_file(project.outside("started"));
    for command in ["exec -- python -V", "env", "sync"] {
        project
            .envgrid(command)
            .assert_success()
            .assert_stderr_contains("another envgrid process is using the cell");
    }
    std::fs::write(project.outside("go"), "").unwrap();
    run.assert_exit_code(0);

    project.envgrid("sync").assert_success();
    assert_eq!(project.read(".envgrid/default/src/notes.txt").trim(), "old");
}
