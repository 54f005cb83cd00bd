//! Tests the record and the logs that a run writes.

use std::process::Command;

use crate::support::{Project, get_column, need, tools};

#[test]
fn a_run_leaves_a_record_and_logs() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0"]);
    project.manifest(
        r#"
        deps.runtime = ["alpha"]
        step = [{ name = "tests", run = "echo out-$((1 + 1)); echo err-$((1 + 2)) >&2" }]
        "#,
    );
    let output = project.envgrid("run --json").assert_success();
    output
        .assert_stderr_contains("out-2")
        .assert_stderr_contains("err-3")
        .assert_output_excludes("\x1b");

    let record = project.record("default");
    assert_eq!(output.json()[0], record);
    assert_eq!(record["format"], 1);
    assert_eq!(record["id"], "default");
    assert_eq!(record["outcome"], "passed");
    assert_eq!(record["packages"]["alpha"], "1.0");
    assert_eq!(get_column(&record["steps"], "name"), ["tests"]);
    for line in ["out-2", "err-3"] {
        assert_eq!(
            project
                .files_containing(".envgrid/default/logs", line)
                .len(),
            1
        );
    }
}

#[test]
fn a_record_holds_no_value_from_the_caller() {
    let project = need!(Project::runnable());
    project.manifest(
        r#"
        env.TOKEN = "{{ env.SECRET }}"
        step = [{ name = "tests", run = 'test "$TOKEN" = {{ env.SECRET }}' }]
        "#,
    );
    let call = project
        .envgrid("run")
        .env("SECRET", "open-sesame")
        .env("OTHER", "bystander");
    call.assert_success().assert_output_excludes("open-sesame");

    assert!(
        project
            .record("default")
            .to_string()
            .contains("{{ env.SECRET }}")
    );
    for value in ["open-sesame", "bystander"] {
        let leaks = project.files_containing(".envgrid", value);
        assert!(leaks.is_empty(), "{leaks:#?}");
    }
}

#[test]
fn a_killed_run_does_not_leave_the_last_pass_in_place() {
    let project = need!(Project::runnable());
    project
        .manifest("step = [{ name = 'tests', run = 'true' }]")
        .envgrid("run")
        .assert_success();

    project.manifest(
        r#"
        [[step]]
        name = "tests"
        run = "touch started; while [ -e started ]; do sleep 0.05; done"
        "#,
    );
    let mut run = project.envgrid("run").spawn();
    run.wait_for_file(project.path("started"));
    drop(run);

    let has_record = project.path(".envgrid/default/record.json").exists();
    assert!(!has_record || project.record("default")["outcome"] != "passed");
}

#[test]
fn a_run_records_the_commit_and_leaves_the_tree_clean() {
    let project = need!(Project::runnable());
    let program = need!(tools::program("git"));
    let git = |arguments: &str| {
        let output = Command::new(&program)
            .args([
                "-c",
                "user.name=Ada",
                "-c",
                "user.email=ada@example.invalid",
            ])
            .args(arguments.split(' '))
            .current_dir(project.path(""))
            .env_clear()
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    project.manifest("step = [{ name = 'tests', run = 'true' }]");
    for arguments in ["init", "add .", "commit -m Start"] {
        git(arguments);
    }

    project.envgrid("run").assert_success();
    assert!(
        project
            .record("default")
            .to_string()
            .contains(git("rev-parse HEAD").trim())
    );
    assert_eq!(git("status --porcelain"), "");
}
