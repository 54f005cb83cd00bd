//! Tests that a step cannot run the caller's Python tools in place of the cell's.

use std::env;
use std::path::PathBuf;

use crate::support::{Call, Package, Project, need, tools};

const REFUSED: &str = "is not a program of this cell";

/// Writes a program that prints `outside`, and that runs on this interpreter.
fn install(project: &Project, path: &str, python: &tools::Python) -> PathBuf {
    project.script(
        path,
        &format!("#!{}\nprint('out' + 'side')", python.executable.display()),
    )
}

/// Runs `script` as a step, with the directories `bin` and `pyenv/shims` on the caller's `PATH`.
fn run(project: &Project, settings: &str, script: &str) -> Call {
    let inherited = env::var_os("PATH").unwrap();
    let own = ["bin", "pyenv/shims"].map(|directory| project.path(directory));
    let path = env::join_paths(own.into_iter().chain(env::split_paths(&inherited)));
    project
        .manifest(&format!(
            "step = [{{ name = 'a', run = {script:?} }}]\n{settings}"
        ))
        .envgrid("run")
        .env("PATH", path.unwrap())
}

#[test]
fn an_outside_tool_is_refused_wherever_a_step_calls_it() {
    let (project, python) = (need!(Project::runnable()), need!(tools::python()));
    let checker = install(&project, "bin/checker", python);
    project.script(
        "bin/wrapper",
        &format!("#!/bin/sh\nexec '{}'", checker.display()),
    );
    install(&project, "pyenv/versions/3.1/bin/shimmed", python);
    project.script(
        "pyenv/shims/shimmed",
        "#!/bin/sh\npyenv/versions/3.1/bin/shimmed",
    );
    std::os::unix::fs::symlink(&python.executable, project.path("bin/python3.1")).unwrap();
    for script in [
        "true && checker",
        "echo a | xargs checker",
        "python -c 'import subprocess; subprocess.check_call([\"checker\"])'",
        "shimmed",
        "wrapper",
        "python3.1 -V",
    ] {
        run(&project, "", script)
            .assert_exit_code(1)
            .assert_stderr_contains(REFUSED)
            .assert_output_excludes("outside\n");
    }

    // A tool that is installed later is noticed, and so is a `PATH` that has lost the cell.
    install(&project, "bin/newer", python);
    run(&project, "", "newer")
        .assert_exit_code(1)
        .assert_stderr_contains(REFUSED);
    run(&project, "env.PATH = '{{ env.PATH }}'", "python3.1 -V")
        .assert_exit_code(1)
        .assert_stderr_contains(REFUSED);
}

#[test]
fn other_programs_and_allowed_tools_still_run() {
    let (project, python) = (need!(Project::runnable()), need!(tools::python()));
    for path in ["bin/checker", "bin/cmake", "own/checker"] {
        install(&project, path, python);
    }
    project.script("bin/plain", "#!/bin/sh\necho out''side");
    project.script(
        "bin/portable",
        "#!/usr/bin/env python3\nprint('out' + 'side')",
    );
    for (settings, script) in [
        ("", "plain"),
        ("", "portable"),
        ("", "cmake"),
        ("", "bin/checker"),
        ("system.outside-tools = ['checker']", "checker"),
        ("env.PATH.prepend = ['own']", "checker"),
    ] {
        run(&project, settings, script)
            .assert_success()
            .assert_stderr_contains("outside\n");
    }
    let own = "#!/bin/sh\necho the-cells";
    project
        .index
        .publish(Package::new("alpha", "1.0").file("alpha-1.0.data/scripts/checker", own));
    run(&project, "deps.tools = ['alpha']", "checker")
        .assert_success()
        .assert_stderr_contains("the-cells");
}

#[test]
fn the_callers_bash_startup_file_cannot_replace_the_cells_python() {
    let project = need!(Project::runnable());
    project.write("activate", "python() { true; }");
    run(&project, "", "python -c 'exit(1)'")
        .env("BASH_ENV", project.path("activate"))
        .assert_exit_code(1);
}

#[test]
fn an_entry_that_its_list_would_split_is_refused() {
    let project = need!(Project::runnable());
    run(&project, "env.PYTHONPATH.append = ['at 10:00']", "true")
        .assert_exit_code(2)
        .assert_stderr_contains("at 10:00` to PYTHONPATH");
    run(&project, "", "true")
        .env("ENVGRID_CACHE_DIR", project.outside("a:b"))
        .assert_exit_code(3)
        .assert_stderr_contains("separates the entries");
}
