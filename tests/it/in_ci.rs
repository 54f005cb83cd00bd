//! Tests envgrid inside a CI job: passing variables and keys to later steps, log groups,
//! annotations, summaries and `report`.

use crate::support::{Project, Pytest, need};

const PROVIDERS: [&str; 3] = ["GITHUB_ACTIONS", "TF_BUILD", "GITLAB_CI"];

#[test]
fn variables_reach_later_steps_or_are_refused() {
    let project = need!(Project::runnable());
    project
        .manifest(r#"env = { LINES = "5%\nB=b", NODE_OPTIONS = "-x" }"#)
        .write("env", "EARLIER=1");
    let call = project
        .envgrid("env --format github")
        .env("GITHUB_ENV", project.path("env"));
    let output = call
        .env("GITHUB_PATH", project.path("path"))
        .assert_success();
    assert_eq!(
        output
            .assert_stderr_contains("NODE_OPTIONS is left out")
            .stdout,
        ""
    );
    let (env, path) = (project.read("env"), project.read("path"));
    assert!(
        env.starts_with("EARLIER=1\n")
            && env.contains("LINES<<ENVGRID_END\n5%\nB=b\nENVGRID_END\n"),
        "{env}"
    );
    let cell_env = project.path(".envgrid/default/env").canonicalize().unwrap();
    let scripts = std::path::Path::new(path.lines().last().unwrap());
    assert!(
        !env.contains("\nPATH=") && scripts.canonicalize().unwrap().starts_with(cell_env),
        "{env}{path}"
    );

    project
        .envgrid("env --format github")
        .assert_success()
        .assert_stdout_contains("\nPATH=");
    let azure = project.envgrid("env --format azure").assert_success();
    azure
        .assert_stdout_contains("##vso[task.setvariable variable=LINES]5%AZP25%0AB=b\n")
        .assert_stdout_contains("##vso[task.prependpath]");
    project
        .envgrid("env --format gitlab")
        .assert_exit_code(2)
        .assert_stderr_contains("cannot carry LINES");
    project
        .manifest("env.A = 'b c'")
        .envgrid("env --format gitlab")
        .assert_success()
        .assert_stdout_contains("A=b c\n");
}

#[test]
fn keys_come_in_each_providers_syntax() {
    let project = Project::new();
    project.manifest("matrix.python = ['3.11', '3.12']\ncache.keep = ['one', 'two']");
    let keys = project.envgrid("key py3.12 --json").assert_success().json()[0]["keys"].take();
    let (key, prefix) = (
        keys["deps"]["key"].as_str().unwrap(),
        keys["deps"]["restore_keys"][0].as_str().unwrap(),
    );
    let github = project
        .envgrid("key py3.12 --format github")
        .assert_success();
    github
        .assert_stdout_contains(&format!(
            "deps-key={key}\ndeps-restore-keys={prefix}\ndeps-paths<<"
        ))
        .assert_output_excludes("assets-key");
    let azure = project
        .envgrid("key py3.12 --format azure")
        .assert_success();
    azure
        .assert_stdout_contains(&format!("variable=ENVGRID_DEPS_RESTORE_KEY]\"{prefix}\"\n"))
        .assert_stderr_contains("leaves out");
    let gitlab = project
        .envgrid("key py3.12 --format gitlab")
        .env("CI_PROJECT_DIR", project.path(""))
        .assert_success();
    gitlab
        .assert_stdout_contains(&format!("ENVGRID_DEPS_KEY={key}\n"))
        .assert_stdout_contains("ENVGRID_KEEP_PATH=one\n")
        .assert_stderr_contains("is outside it");
    project
        .envgrid("key --format github")
        .assert_exit_code(2)
        .assert_stderr_contains("needs exactly one cell");
}

#[test]
fn a_failed_test_is_annotated_and_its_output_cannot_issue_ci_commands() {
    let project = need!(Pytest::new());
    project.module(
        "tests/test_a.py",
        r"
        def test_loud():
            print('  ::warning::one\r::warning::two ##[warning]three ##vso[task.complete]')
            raise OSError('<b>|##[warning]four')
    ",
    );
    let run = |provider| {
        let call = project
            .envgrid("run --json --as-of 2026-03-16")
            .env(provider, "true");
        let call = call.env("GITHUB_STEP_SUMMARY", project.path("summary"));
        call.env("AGENT_TEMPDIRECTORY", project.outside("agent"))
            .assert_exit_code(1)
    };
    let [github, azure, gitlab] = PROVIDERS.map(run);
    for output in [&github, &azure, &gitlab] {
        output
            .assert_output_excludes("##[warning]")
            .assert_output_excludes("##vso[task.complete]")
            .assert_stderr_contains("  : :warning::one\r: :warning");
        output.assert_stderr_contains("envgrid run default --as-of 2026-03-16\n");
        assert!(
            output.json()[0]["results"][0]["message"]
                .as_str()
                .unwrap()
                .contains("##[warning]four")
        );
    }
    github
        .assert_stderr_contains("\n::group::default: tests")
        .assert_stderr_contains("\n::endgroup::\n")
        .assert_stderr_contains(",file=tests/test_a.py::");
    azure
        .assert_stderr_contains("\n##[group]")
        .assert_stderr_contains("type=error;sourcepath=tests/test_a.py]")
        .assert_stderr_contains("##vso[task.uploadsummary]");
    gitlab
        .assert_stderr_contains("\x1b[0Ksection_start:")
        .assert_stderr_contains("\x1b[0Ksection_end:");
    let summary = project.read("summary");
    assert!(
        summary.contains("| default | ❌ failed |") && summary.contains(r"&lt;b&gt;\|"),
        "{summary}"
    );
    project
        .envgrid("report")
        .env("TF_BUILD", "True")
        .assert_exit_code(1)
        .assert_stdout_contains("four")
        .assert_output_excludes("##[warning]");
}

#[test]
fn report_merges_shards_and_finds_what_is_missing() {
    let project = need!(Pytest::new());
    project
        .module("test_a.py", "def test_a(): pass")
        .module("test_b.py", "def test_b(): pass");
    project
        .envgrid("report")
        .assert_exit_code(2)
        .assert_stderr_contains("no record yet");
    project
        .envgrid("report --complete")
        .assert_exit_code(1)
        .assert_stdout_contains("missing\n  default");
    let keep = |shard: u8, exit| {
        let output = project
            .envgrid(&format!("run --json --shard {shard}/2"))
            .assert_exit_code(exit);
        project.write(&format!("jobs/{shard}/record.json"), &output.stdout);
    };
    keep(1, 0);
    project.envgrid("report jobs").assert_success();
    project
        .envgrid("report jobs --complete")
        .assert_exit_code(1)
        .assert_stdout_contains("default (shard 2/2)");
    keep(2, 0);
    project
        .envgrid("report jobs --complete")
        .assert_success()
        .assert_stdout_contains("2 passed")
        .assert_stdout_contains("1 cell: 1 passed");

    project.write("other.toml", "matrix.name = ['default', 'docs']");
    let report = project
        .envgrid("report jobs --complete --json --config other.toml")
        .assert_exit_code(1)
        .json();
    assert_eq!(report["missing"], serde_json::json!(["docs"]));

    project
        .module("test_a.py", "def test_a(): 1 / 0")
        .module("test_b.py", "def test_b(): 1 / 0");
    keep(2, 1);
    project
        .envgrid("report jobs")
        .assert_exit_code(1)
        .assert_stdout_contains("1 passed, 1 failed")
        .assert_stdout_contains(" --shard 2/2\n");
    let allowed = project
        .read("jobs/2/record.json")
        .replace("\"allow_failure\": false", "\"allow_failure\": true");
    project.write("jobs/2/record.json", &allowed);
    project
        .envgrid("report jobs --complete")
        .assert_success()
        .assert_stdout_contains("allowed to fail");
}
