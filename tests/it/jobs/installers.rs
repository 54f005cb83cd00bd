//! Tests that a job's install commands mean what they mean in CI, at the cell's snapshot.

use super::{create_project, write_job};
use crate::support::{Index, Package, need};

const TRACE_VERSION: &str = "python -c 'import alpha; print(alpha.__version__)' >> $TRACE";

#[test]
fn commands_run_in_order_at_the_snapshot() {
    let project = need!(create_project());
    project
        .index
        .publish(Package::new("alpha", "3.0").uploaded("2026-03-17"));
    let commands = [
        "pip install alpha==1.0",
        "python -m pip install alpha",
        "python -I -m pip install --user --upgrade alpha",
        "uv pip install --system 'alpha<2'",
        "uv pip install --system -U alpha",
        // `python -m build` calls pip in this way, and pipx must not use uv.
        "pip --python $(which python) install --force-reinstall alpha && test $PIPX_DEFAULT_BACKEND = pip",
    ];
    let steps = commands.map(|command| format!("- run: {command} && {TRACE_VERSION}\n"));
    let last = "- { name: Test, run: pip uninstall -y alpha && ! python -c 'import alpha' }";
    write_job(&project, &(steps.concat() + last));
    project.envgrid("run").assert_success();
    assert_eq!(
        project.take_trace(),
        ["1.0", "1.0", "2.0", "1.0", "2.0", "2.0"]
    );
}

#[test]
fn an_index_applies_to_its_own_command_and_needs_no_upload_times() {
    let project = need!(create_project());
    let nightlies = Index::new().without_upload_times();
    nightlies.releases("alpha", &["3.0.dev1"]);
    let url = nightlies.url();
    write_job(
        &project,
        &format!(
            "- run: pip install --pre --extra-index-url {url} alpha && {TRACE_VERSION}\n\
             - name: Test\n  run: pip uninstall -y alpha; pip install --pre alpha; {TRACE_VERSION}"
        ),
    );
    project.envgrid("run job=test").assert_success();
    assert_eq!(project.take_trace(), ["3.0.dev1", "2.0"]);
}

#[test]
fn an_uploader_whose_old_releases_were_deleted_does_not_stop_the_job() {
    let project = need!(create_project());
    project
        .index
        .publish(Package::new("codecov", "2.1.13").uploaded("2026-03-17"));
    write_job(
        &project,
        &format!("- run: pip install codecov==2.1 alpha && {TRACE_VERSION}"),
    );
    project
        .envgrid("run")
        .assert_success()
        .assert_stderr_contains("codecov gets its last release");
    assert_eq!(project.take_trace(), ["2.0"]);
}

#[test]
fn pixi_solves_again_only_if_the_channel_lacks_a_build_and_the_job_allows_it() {
    let project = need!(create_project());
    let pixi = project.script(
        "../programs/pixi",
        r#"
        #!/bin/sh
        echo "$1" >> "$TRACE"
        [ "$1" = update ] && touch updated
        [ -e updated ] || { echo "HTTP status client error (404 Not Found)"; exit 1; }
        "#,
    );
    let path = format!("{}:/usr/bin:/bin", pixi.with_file_name("").display());
    let write = |inputs: &str| {
        let steps = format!(
            "- {{ uses: prefix-dev/setup-pixi@v1, with: {{ {inputs} }} }}\n- run: pixi run test"
        );
        write_job(&project, &steps);
    };
    write("");
    project
        .envgrid("run")
        .env("PATH", &path)
        .assert_success()
        .assert_stderr_contains("newer versions than the lock's");
    assert_eq!(
        project.take_trace(),
        ["install", "update", "install", "run"]
    );
    write("locked: true");
    project
        .envgrid("run")
        .env("PATH", &path)
        .assert_exit_code(1);
    assert_eq!(project.take_trace(), ["install"]);
}

#[test]
fn a_pin_that_is_newer_than_the_snapshot_is_installed() {
    let project = need!(create_project());
    project
        .index
        .publish(Package::new("alpha", "3.0").uploaded("2026-03-17"));
    let uv = "uv pip install --python-preference only-managed --system";
    for installer in ["pip install", uv] {
        write_job(
            &project,
            &format!("- run: {installer} alpha==3.0 && {TRACE_VERSION}"),
        );
        project
            .envgrid("run")
            .assert_success()
            .assert_stderr_contains("newer than the snapshot");
        assert_eq!(project.take_trace(), ["3.0"]);
    }
}

#[test]
fn pip_itself_installs_a_requirement_that_uv_cannot_read() {
    let project = need!(create_project());
    // `flit install` writes an empty marker.
    project.write("requirements.txt", "alpha<2 ;");
    write_job(
        &project,
        &format!("- run: pip install -r requirements.txt && {TRACE_VERSION}"),
    );
    project.envgrid("run").assert_success();
    assert_eq!(project.take_trace(), ["1.0"]);
}

#[test]
fn requirements_can_come_from_a_pipe() {
    let project = need!(create_project());
    let commands = [
        "echo alpha==1.0 | pip install -r /dev/stdin",
        "pip install -r <(echo alpha==2.0)",
        "uv self version && uv pip install --system -r <(echo alpha==1.0)",
        "echo alpha==2.0 | uv pip install --system -r -",
    ];
    write_job(
        &project,
        &commands
            .map(|command| format!("- run: {command} && {TRACE_VERSION}\n"))
            .concat(),
    );
    project.envgrid("run").assert_success();
    assert_eq!(project.take_trace(), ["1.0", "2.0", "1.0", "2.0"]);
    assert!(project.list_note_kinds("test").is_empty());
}
