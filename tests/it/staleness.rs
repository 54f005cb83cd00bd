//! Tests that an environment which differs from its pins is repaired before it is used.

use std::fs;

use crate::support::tools::{
    Missing, {self},
};
use crate::support::{Package, Project, need};

/// Creates a project that needs `alpha`, and whose step writes the imported version to the trace
/// file.
fn project_using_alpha() -> Result<Project, Missing> {
    let project = Project::runnable()?;
    project
        .index
        .releases("alpha", &["1.0", "2.0"])
        .releases("beta", &["1.0"]);
    project
        .write("requirements.txt", "-r nested/base.txt")
        .write("nested/base.txt", "alpha");
    project.manifest(
        r#"
        deps.runtime = ["-r requirements.txt"]

        [[step]]
        name = "tests"
        run = "python -c 'import alpha; print(alpha.__version__)' >> trace"
        "#,
    );
    Ok(project)
}

/// Runs `uv pip` directly on the default cell's environment, without envgrid.
fn run_uv_pip(project: &Project, action: &str, package: &str) {
    let status = std::process::Command::new(tools::uv().ok().unwrap())
        .args([
            "pip",
            action,
            package,
            "--quiet",
            "--no-cache",
            "--no-config",
            "--python",
        ])
        .arg(project.path(".envgrid/default/env"))
        .env("UV_DEFAULT_INDEX", project.index.url())
        .status();
    assert!(status.unwrap().success());
}

#[test]
fn an_unchanged_environment_is_reused_without_asking_the_index() {
    let project = need!(project_using_alpha());
    project.envgrid("run").assert_success();
    let requests = project.index.requests().len();
    project.write(".envgrid/default/env/witness", "");

    project.envgrid("run").assert_success();
    assert_eq!(project.index.requests().len(), requests);
    assert!(project.path(".envgrid/default/env/witness").exists());
}

#[test]
fn an_edit_to_a_nested_file_is_noticed_and_named() {
    let project = need!(project_using_alpha());
    project.envgrid("run").assert_success();

    project.write("nested/base.txt", "alpha<2");
    project
        .envgrid("run")
        .assert_success()
        .assert_stderr_contains("alpha");
    assert_eq!(project.take_trace(), ["2.0", "1.0"]);
}

#[test]
fn a_removed_dependency_is_gone() {
    let project = need!(project_using_alpha());
    project.manifest("").source(
        Package::new("app", "1.0")
            .requires("alpha")
            .requires("beta"),
    );
    project
        .envgrid("exec -- python -c 'import beta'")
        .assert_success();

    project.source(Package::new("app", "1.0").requires("alpha"));
    project
        .envgrid("exec -- python -c 'import beta'")
        .assert_exit_code(1)
        .assert_stderr_contains("No module named 'beta'");
}

#[test]
fn a_failed_build_is_tried_again() {
    let project = need!(Project::runnable());
    project.source(Package::new("app", "1.0").on_build("open('generated.h').close()"));
    project.manifest("step = [{ name = 'tests', run = ['python', '-c', 'import app'] }]");
    project
        .envgrid("run")
        .assert_exit_code(3)
        .assert_stderr_contains("generated.h");

    project.write("generated.h", "");
    project.envgrid("run").assert_success();
}

#[test]
fn changes_made_by_hand_are_undone_and_named() {
    let project = need!(project_using_alpha());
    project.envgrid("sync").assert_success();

    for (action, package, name) in [
        ("uninstall", "alpha", "alpha"),
        ("install", "beta", "beta"),
        ("install", "alpha==1.0", "alpha"),
    ] {
        run_uv_pip(&project, action, package);
        project
            .envgrid("sync")
            .assert_success()
            .assert_stderr_contains(name);
        assert_eq!(
            project.installed(""),
            "alpha==2.0",
            "after {action} {package}"
        );
    }
}

#[test]
fn a_deleted_environment_or_a_moved_checkout_is_rebuilt() {
    let mut project = need!(project_using_alpha());
    project
        .source(Package::new("app", "1.0").requires("alpha"))
        .manifest("");
    project.envgrid("sync").assert_success();

    fs::remove_dir_all(project.path(".envgrid/default/env")).unwrap();
    project
        .envgrid("exec -- python -c 'import alpha, app'")
        .assert_success();

    project.move_to("elsewhere");
    project
        .envgrid("exec -- python -c 'import alpha, app'")
        .assert_success();
}

/// A kill can leave a package's metadata without its files. uv then considers it installed.
#[cfg(unix)]
#[test]
fn a_kill_in_mid_install_is_repaired() {
    use std::os::unix::process::ExitStatusExt;

    let project = need!(project_using_alpha());
    let fatal_uv = project.script(
        "fatal-uv",
        r#"
        #!/bin/sh
        "$REAL_UV" "$@" || exit
        module=$(find "$SANDBOX" -path "*/site-packages/alpha/__init__.py" -exec grep -l "$VERSION" {} +)
        if [ -n "$module" ]; then
            rm "$module"
            kill -KILL "$PPID"
        fi
        "#,
    );

    // envgrid is killed first while it creates the environment, and then while it updates it.
    for version in ["1.0", "2.0"] {
        project.write("nested/base.txt", &format!("alpha=={version}"));
        let doomed = project
            .envgrid("run")
            .env("ENVGRID_UV", &fatal_uv)
            .env("REAL_UV", need!(tools::uv()))
            .env("SANDBOX", project.outside(""))
            .env("VERSION", version);
        let (status, output) = doomed.spawn().finish();
        assert_eq!(status.signal(), Some(libc::SIGKILL), "{output}");

        project.envgrid("run").assert_success();
        assert_eq!(project.take_trace(), [version]);
    }
}

#[test]
fn two_processes_can_start_on_one_new_cell() {
    let project = need!(project_using_alpha());
    let racers = [
        project.envgrid("run").spawn(),
        project.envgrid("run").spawn(),
    ];
    for racer in racers {
        racer.assert_exit_code(0);
    }
    assert_eq!(project.take_trace(), ["2.0", "2.0"]);
    assert_eq!(project.record("default")["outcome"], "passed");
}

#[test]
fn a_cell_is_not_rebuilt_under_a_running_step() {
    let project = need!(project_using_alpha());
    project.append(
        "envgrid.toml",
        r#"
        [[step]]
        name = "hold"
        timeout = "3m"
        run = """
        touch started
        until [ -e released ]; do sleep 0.05; done
        python -c 'import alpha; print(alpha.__version__)' >> trace
        """
        "#,
    );
    let mut first = project.envgrid("run --step hold").spawn();
    first.wait_for_file(project.path("started"));

    project.write("nested/base.txt", "alpha<2");
    let mut second = project.envgrid("run --step tests").spawn();
    second.wait_for_text("waiting");
    project.write("released", "");

    first.assert_exit_code(0);
    second.assert_exit_code(0);
    assert_eq!(project.take_trace(), ["2.0", "1.0"]);
}
