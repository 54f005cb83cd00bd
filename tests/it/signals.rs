//! Tests that Ctrl-C, termination and timeouts leave no process running.

use std::fs::File;

use crate::support::tools::Missing;
use crate::support::{Package, Project, need, wait_until};

/// This script starts a sleeping child. Both processes share a lock on the file `alive`, and ignore
/// the signals that ask them to stop.
const STUBBORN: &str = r#"
    import fcntl, os, pathlib, signal, time

    directory = pathlib.Path(os.environ["DIRECTORY"])
    alive = open(directory / "alive", "w")
    fcntl.flock(alive, fcntl.LOCK_EX)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: (directory / "signalled").touch())
    if os.fork() == 0:
        (directory / "started").touch()
    time.sleep(300)
    "#;

fn step_that_ignores_signals() -> Result<Project, Missing> {
    let project = Project::runnable()?;
    project.write("stubborn.py", STUBBORN).manifest(
        r#"
        [[step]]
        name = "stubborn"
        run = ["python", "stubborn.py"]
        env.DIRECTORY = "."
        "#,
    );
    Ok(project)
}

/// Asserts that the lock is free. It is free once both processes are dead, even if nothing has
/// reaped them yet.
#[track_caller]
fn assert_both_are_gone(project: &Project) {
    let alive = File::open(project.path("alive")).unwrap();
    assert!(
        wait_until(|| alive.try_lock().is_ok()),
        "a process outlived envgrid"
    );
}

#[test]
fn a_second_ctrl_c_kills_a_step_that_ignores_the_first() {
    let project = need!(step_that_ignores_signals());
    let mut run = project.envgrid("run").spawn();
    run.wait_for_file(project.path("started"));

    run.signal(libc::SIGINT);
    run.wait_for_file(project.path("signalled"));
    run.signal(libc::SIGINT);

    run.assert_exit_code(130);
    assert_both_are_gone(&project);
    assert_eq!(project.record("default")["outcome"], "interrupted");
}

#[test]
fn nothing_outlives_an_envgrid_that_is_killed() {
    let project = need!(step_that_ignores_signals());
    let mut run = project.envgrid("run").spawn();
    run.wait_for_file(project.path("started"));
    run.signal(libc::SIGKILL);
    assert_both_are_gone(&project);
}

#[test]
fn a_timeout_kills_a_step_that_ignores_signals() {
    let project = need!(step_that_ignores_signals());
    project
        .append("envgrid.toml", "timeout = '3s'")
        .envgrid("run")
        .assert_exit_code(1);
    assert_both_are_gone(&project);
}

#[test]
fn one_signal_lets_a_step_clean_up_and_starts_no_other_cell() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let project = need!(Project::runnable());
        project.manifest(
            r#"
            matrix.part = ["one", "two"]

            [[step]]
            name = "tests"
            run = """
            trap 'echo tidied >> trace; exit 0' INT TERM
            touch started
            for _ in $(seq 3000); do sleep 0.1 || true; done
            """
            "#,
        );
        let mut run = project.envgrid("run").spawn();
        run.wait_for_file(project.path("started"));
        run.signal(signal);

        run.assert_exit_code(130);
        assert_eq!(project.take_trace(), ["tidied"]);
    }
}

#[test]
fn ctrl_c_during_a_build_ends_it_and_the_next_run_recovers() {
    let project = need!(Project::runnable());
    project.source(Package::new("app", "1.0").on_build(STUBBORN));
    project.manifest("step = [{ name = 'tests', run = ['python', '-c', 'import app'] }]");

    let mut run = project
        .envgrid("run")
        .env("DIRECTORY", project.path(""))
        .spawn();
    run.wait_for_file(project.path("started"));
    run.signal(libc::SIGINT);
    run.assert_exit_code(130);
    assert_both_are_gone(&project);

    project
        .write("on_build.py", "")
        .envgrid("run")
        .assert_success();
}

#[test]
fn a_process_left_in_the_background_does_not_hold_up_the_run() {
    let project = need!(step_that_ignores_signals());
    project.manifest(
        r#"
        [[step]]
        name = "careless"
        run = "DIRECTORY=. python stubborn.py & until [ -e started ]; do sleep 0.05; done"
        "#,
    );
    project.envgrid("run").assert_success();
    assert_both_are_gone(&project);
}
