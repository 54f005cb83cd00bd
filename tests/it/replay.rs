//! Tests `replay`, which runs a cell again from its record.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Index, Origin, Package, Project, Pytest, need, zipped};

const FORMAT_1: &str = include_str!("../fixtures/v1/record.json");

/// Runs a cell that needs `alpha`, which needs `beta`, and returns its record.
fn recorded(project: &Project) -> Value {
    project
        .index
        .publish(Package::new("alpha", "1.0").requires("beta"))
        .releases("beta", &["1.0"]);
    project.manifest("deps.runtime = ['alpha']\nenv.MODE = 'plain'");
    project.tests("import alpha, os; print('alpha', alpha.__version__, os.environ['MODE'])");
    project.envgrid("run").assert_success();
    project.record("default")
}

#[test]
fn a_record_replays_in_another_checkout_with_an_empty_cache_and_a_later_clock() {
    let mut project = need!(Project::runnable());
    let record = recorded(&project);
    project.move_to("elsewhere");
    for directory in [
        project.path(".envgrid"),
        project.outside("cache"),
        project.outside("uv-cache"),
    ] {
        fs::remove_dir_all(directory).ok();
    }
    project.now = "2026-09-01T12:00:00Z";
    project
        .index
        .publish(Package::new("alpha", "2.0").uploaded("2026-05-01"))
        .releases("beta", &["1.5"]);
    project.write_bytes(
        "ci.zip",
        zipped([("default/record.json", record.to_string())]),
    );

    let output = project.envgrid("replay ci.zip --json").assert_success();
    output
        .assert_stderr_contains("nothing differs")
        .assert_stderr_contains("alpha 1.0 plain");
    for key in ["packages", "lock", "interpreter", "snapshot"] {
        assert_eq!(output.json()[0][key], record[key], "{key}");
    }
    assert!(!project.path(".envgrid/default").exists());
    project
        .envgrid("exec --from ci.zip -- python tests.py")
        .assert_success()
        .assert_stdout_contains("alpha 1.0");
    if cfg!(unix) {
        project
            .envgrid("shell --from ci.zip")
            .stdin("python tests.py")
            .assert_success()
            .assert_stdout_contains("alpha 1.0");
    }
}

#[test]
fn undeclared_variables_and_sources_need_consent() {
    let (project, other) = (need!(Project::runnable()), Index::new());
    other
        .releases("alpha", &["7.0"])
        .releases("gamma", &["1.0"]);
    let step = "step = [{ name = 'tests', run = 'exit 0' }]";
    project.manifest(&format!(
        "deps.runtime = ['alpha', 'gamma']\nenv.MODE = 'odd'\n{step}"
    ));
    project
        .envgrid("run")
        .env("UV_DEFAULT_INDEX", other.url())
        .assert_success();
    project.write("record.json", &project.record("default").to_string());
    recorded(&project);

    let before = other.requests().len();
    let refusal = project.envgrid("replay record.json").assert_exit_code(2);
    refusal
        .assert_stderr_contains("MODE = \"odd\"")
        .assert_stderr_contains("alpha from http")
        .assert_stderr_contains("gamma from http")
        .assert_stderr_contains("--trust");
    assert_eq!(other.requests().len(), before);
    project
        .envgrid("replay record.json --trust")
        .assert_success()
        .assert_stderr_contains("alpha 7.0 odd");
}

#[test]
fn a_file_that_is_gone_is_listed_and_a_replaced_one_refused() {
    let project = need!(Project::runnable());
    let mut record = recorded(&project);
    let mut gone = record.clone();
    let alpha = &mut gone["lock"]["packages"][0];
    let url = alpha["wheels"][0]["url"]
        .as_str()
        .unwrap()
        .replace("alpha-1.0", "alpha-0.9");
    alpha["version"] = "0.9".into();
    alpha["wheels"] = json!([{ "url": url, "hashes": { "sha256": "0".repeat(64) } }]);
    project.write("gone.json", &gone.to_string());
    project
        .envgrid("replay gone.json")
        .assert_success()
        .assert_stderr_contains("a file of alpha is gone")
        .assert_stderr_contains("alpha is 1.0, and was 0.9");

    record["lock"]["packages"][0]["wheels"][0]["hashes"]["sha256"] = "0".repeat(64).into();
    project.write("record.json", &record.to_string());
    project
        .envgrid("replay record.json")
        .assert_exit_code(3)
        .assert_stderr_contains("does not have the recorded hash");
}

#[test]
fn another_platforms_record_in_format_1_needs_the_here_flag() {
    let project = need!(Project::runnable());
    recorded(&project);
    project.index.releases("alpha", &["2.0"]);
    project.write("record.json", FORMAT_1);
    project
        .envgrid("replay record.json")
        .assert_exit_code(3)
        .assert_stderr_contains("--here");

    let output = project
        .envgrid("replay record.json --here --json")
        .assert_success();
    output
        .assert_stderr_contains("and was windows")
        .assert_stderr_contains("and was 0123456789")
        .assert_stderr_contains("alpha comes from this host's files");
    output
        .assert_stderr_contains("console 1.0 is left out")
        .assert_stderr_contains("beta 1.0 is added");
    assert_eq!(
        output.json()[0]["packages"],
        json!({ "alpha": "1.0", "beta": "1.0" })
    );
}

#[test]
fn an_asset_keeps_its_recorded_content() {
    let (mut project, origin) = (need!(Project::runnable()), Origin::new(b"old weights"));
    project
        .asset(&origin.url("/data.bin"), "")
        .set("deps.runtime = []")
        .tests("pass");
    project.envgrid("run").assert_success();
    origin.replace(b"new weights");
    project.now = "2026-09-01T12:00:00Z";
    let replayed = project
        .envgrid("replay .envgrid --json")
        .assert_success()
        .json();
    assert_eq!(replayed[0]["assets"], project.record("default")["assets"]);

    let cold = project
        .envgrid("replay .envgrid")
        .env("ENVGRID_CACHE_DIR", project.outside("cold"));
    cold.assert_success()
        .assert_stderr_contains("the recorded asset data");
}

#[test]
fn failed_runs_only_the_tests_that_failed() {
    let project = need!(Pytest::new());
    project.write(
        "test_a.py",
        "def test_good(): pass\ndef test_bad(): assert False",
    );
    project.envgrid("run").assert_exit_code(1);
    project.take_trace();
    project
        .envgrid("replay .envgrid --failed")
        .assert_exit_code(1);
    assert_eq!(project.take_trace(), ["test_bad:1"]);
}

#[test]
fn bad_and_ambiguous_records_are_refused() {
    let project = Project::new();
    project.manifest("deps.runtime = []");
    for (text, complaint) in [
        (FORMAT_1[..200].to_owned(), "cut short"),
        ("{}".to_owned(), "not an envgrid record"),
        (
            FORMAT_1.replace("\"format\": 1", "\"format\": 99"),
            "newer format",
        ),
        (
            FORMAT_1.replace("\"default\"", "\"../out\""),
            "not a cell id",
        ),
        (
            format!("[{FORMAT_1}, {}]", FORMAT_1.replace("default", "other")),
            "other: failed",
        ),
    ] {
        project
            .write("record.json", &text)
            .envgrid("replay record.json")
            .assert_exit_code(2)
            .assert_stderr_contains(complaint);
    }
    project
        .envgrid("replay record.json othre")
        .assert_exit_code(2)
        .assert_stderr_contains("no record of `othre`");
}
