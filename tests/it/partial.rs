//! Tests that a run of only some steps or tests is never taken for a run of the whole cell.

use serde_json::json;

use crate::support::{Project, Pytest, need, zipped};

const GREEN: &str = ".envgrid/default/last-green.json";
const TWO_STEPS: &str =
    "step = [{ name = 'style', run = 'true' }, { name = 'check', run = 'test -e ok' }]";

#[test]
fn some_steps_are_neither_complete_nor_green() {
    let project = need!(Project::runnable());
    project.manifest(TWO_STEPS).write("ok", "");
    project
        .envgrid("run --step style")
        .assert_success()
        .assert_stderr_contains("partial: without `check`");
    assert!(!project.path(GREEN).exists());
    project.envgrid("report").assert_success();
    project
        .envgrid("report --complete")
        .assert_exit_code(1)
        .assert_stdout_contains("default (without `check`)");
    project
        .envgrid("ci collect default")
        .assert_success()
        .assert_stderr_contains("was partial");

    let mut unmarked = project.record("default");
    unmarked["partial"] = json!([]);
    project.write("old.json", &unmarked.to_string());
    project
        .envgrid("report old.json --complete")
        .assert_exit_code(1)
        .assert_stdout_contains("`check`");

    project
        .envgrid("run --step check --step style")
        .assert_success();
    assert!(project.path(GREEN).exists());
    project.envgrid("report --complete").assert_success();
}

#[test]
fn a_later_partial_pass_replaces_no_whole_run() {
    let mut project = need!(Project::runnable());
    project.manifest(TWO_STEPS);
    let mut keep = |name, now, flags: &str, exit| {
        project.now = now;
        let output = project
            .envgrid(&format!("run --json {flags}"))
            .assert_exit_code(exit);
        project.write(name, &output.stdout).write("ok", "");
    };
    keep("red.json", "2026-03-18T12:00:00Z", "", 1);
    keep("green.json", "2026-03-18T13:00:00Z", "", 0);
    keep("style.json", "2026-03-18T14:00:00Z", "--step style", 0);
    project
        .envgrid("report red.json style.json")
        .assert_exit_code(1);
    project
        .envgrid("report red.json green.json style.json --complete")
        .assert_success();
}

#[test]
fn each_way_to_leave_tests_out_makes_a_run_partial() {
    let project = need!(Pytest::new());
    project
        .suite("needs = { gpu = 'card' }")
        .set("capability.card = 'true'")
        .write("one.txt", "test_a.py::test_one")
        .write("all.txt", "test_a.py");
    project.module(
        "test_a.py",
        "def test_one(): pass\n@pytest.mark.gpu\ndef test_two(): assert os.path.exists('ok')",
    );
    project.envgrid("run").assert_exit_code(1);
    project
        .write("whole.json", &project.record("default").to_string())
        .write("ok", "");
    for (flags, addopts) in [
        ("--last-failed", ""),
        ("--without card", ""),
        ("--shard 1/2", ""),
        ("-- -k one", ""),
        ("", "-k test_one"),
        ("--only-from one.txt", ""),
    ] {
        let run = project
            .envgrid(&format!("run {flags}"))
            .env("PYTEST_ADDOPTS", addopts);
        run.assert_success().assert_stderr_contains("partial: ");
        assert!(!project.path(GREEN).exists(), "{flags}{addopts}");
        assert!(
            !project
                .record("default")
                .to_string()
                .contains("-k test_one")
        );
        project.envgrid("report --complete").assert_exit_code(1);
    }

    project.write("part.json", &project.record("default").to_string());
    let diff = project
        .envgrid("diff whole.json part.json")
        .assert_success();
    diff.assert_stdout_contains("the whole cell -> ")
        .assert_output_excludes("test_two");
    project.take_trace();
    project.envgrid("replay part.json").assert_success();
    assert_eq!(project.ran(), "test_one:1");

    project
        .envgrid("run --only-from all.txt --with card --baseline part.json")
        .env("PYTEST_ADDOPTS", "--color=no -x")
        .assert_success()
        .assert_stderr_contains("the baseline is partial");
    project.envgrid("report --complete").assert_success();
}

#[test]
fn shards_must_add_up_to_what_was_collected() {
    let project = need!(Pytest::new());
    project.module("test_off.py", "pytest.skip('off', allow_module_level=True)");
    let cases = |names: &str| {
        let test = format!("@pytest.mark.parametrize('n', '{names}')\ndef test_n(n): pass");
        project.module("test_a.py", &test);
    };
    let keep = |shard: u8, flags: &str| {
        let output = project
            .envgrid(&format!("run --json --shard {shard}/2 {flags}"))
            .assert_success();
        project.write(&format!("jobs/{shard}/record.json"), &output.stdout);
    };
    let report = || project.envgrid("report jobs --complete");
    cases("abcd");
    keep(1, "");
    keep(2, "");
    report()
        .assert_success()
        .assert_stdout_contains("4 passed, 1 skipped");

    let mut baseline = project.record("default");
    baseline["results"][1]["seconds"] = json!(0.0);
    baseline["results"][2]["seconds"] = json!(60.0);
    project.write("base.json", &baseline.to_string());
    keep(2, "--baseline base.json");
    report()
        .assert_exit_code(1)
        .assert_stdout_contains("divided 4 tests in different ways");

    cases("abcxy");
    keep(2, "");
    report()
        .assert_exit_code(1)
        .assert_stdout_contains("collected different tests");
}

#[test]
fn last_failed_runs_the_cells_that_fail_fast_skipped() {
    let project = need!(Project::runnable());
    project.manifest(&format!("matrix.name = ['one', 'two']\n{TWO_STEPS}"));
    project.envgrid("run --fail-fast").assert_exit_code(1);
    project
        .write("ok", "")
        .envgrid("run --last-failed")
        .assert_success();
    project.envgrid("report --complete").assert_success();
}

#[test]
fn a_zip_has_the_same_records_as_a_directory() {
    let project = Project::new();
    let red = include_str!("../fixtures/v1/record.json").to_owned();
    let named = |id: &str| red.replace("\"default\"", &format!("\"{id}\""));
    let ids = |members: Vec<(&str, String)>| {
        project.write_bytes("all.zip", zipped(members));
        let report = project
            .envgrid("report all.zip --json")
            .assert_exit_code(1)
            .json();
        crate::support::get_column(&report["cells"], "id").join(" ")
    };
    let mut members = vec![
        (".envgrid/.replay/replayed/record.json", named("replayed")),
        (".envgrid/.results/copy/record.json", named("copy")),
        (".envgrid/own/env/pyvenv.cfg", String::new()),
        (".envgrid/own/env/lib/record.json", "{}".to_owned()),
    ];
    assert_eq!(ids(members.clone()), "copy");
    members.push((".envgrid/own/record.json", named("own")));
    assert_eq!(ids(members), "own");
}
