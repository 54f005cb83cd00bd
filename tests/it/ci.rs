//! Tests `ci matrix`, `ci generate` and `ci collect`. The script `scripts/check/pipelines` runs the
//! generated pipelines.

use serde_json::Value;

use crate::support::{Project, get_column, need};

const WORKFLOW: &str = ".github/workflows/envgrid.yml";
const SUITE: &str = "[[step]]\nname = 'tests'\nrun = 'pytest'\nsuite = { runner = 'pytest' }\n";

#[track_caller]
fn matrix(project: &Project, arguments: &str) -> Value {
    project
        .envgrid(&format!("ci matrix {arguments}"))
        .assert_success()
        .json()
}

#[test]
fn jobs_have_a_runner_a_snapshot_and_only_text() {
    let project = Project::new();
    project.manifest(
        "matrix.os = ['ubuntu-22.04', 'windows', ['self-hosted', 'linux']]\nmatrix.python = ['3.10']\n\
         matrix.defaults = { cuda = 12 }\nci.github.runners = { 'Ubuntu-22.04' = 'large' }",
    );
    let jobs = &matrix(&project, "--format github --as-of 2026-01-05")["include"];
    assert_eq!(get_column(jobs, "id"), project.ids(""));
    assert_eq!(
        get_column(jobs, "runner"),
        ["large", "windows-latest", "self-hosted,linux"]
    );
    assert_eq!(jobs[2]["labels"], r#"["self-hosted","linux"]"#);
    for (key, value) in [("as-of", "2026-01-05"), ("python", "3.10"), ("cuda", "12")] {
        assert_eq!(get_column(jobs, key), [value; 3]);
    }
    project
        .envgrid("ci matrix --format azure")
        .assert_exit_code(2)
        .assert_stderr_contains("one image");
}

#[test]
fn a_cell_keeps_a_snapshot_of_its_own() {
    let mut project = Project::new();
    project.now = "2026-03-25T12:00:00Z";
    project.manifest("matrix.release = ['stable', 'pre']");
    assert_eq!(
        get_column(&matrix(&project, "--json")["include"], "as-of"),
        ["2026-03-23", "2026-03-25"]
    );
}

#[test]
fn shards_split_suites_within_the_limits() {
    let project = Project::new();
    project.manifest(&format!(
        "matrix.kind = ['a', 'b']\n{SUITE}when = {{ kind = 'a' }}"
    ));
    let jobs = &matrix(&project, "--shards 2")["include"];
    assert_eq!(get_column(jobs, "name"), ["a-1of2", "a-2of2", "b"]);
    assert_eq!(get_column(jobs, "shard"), ["1/2", "2/2", ""]);
    project
        .envgrid("ci matrix --shards 255")
        .assert_success()
        .assert_stderr_contains("b has no suite");
    project
        .envgrid("ci matrix --shards 256")
        .assert_exit_code(2)
        .assert_stderr_contains("257 jobs");
    project
        .envgrid("ci matrix --shards 200 --format gitlab")
        .assert_exit_code(2)
        .assert_stderr_contains("at most 200");
    project.manifest(&format!(
        "matrix.kind = ['a', 'a-1of2']\n{SUITE}when = {{ kind = 'a' }}"
    ));
    project
        .envgrid("ci matrix --shards 2")
        .assert_exit_code(2)
        .assert_stderr_contains("share the job name");
    project.manifest("matrix.kind = ['a']\nmatrix.exclude = [{ kind = 'a' }]");
    assert_eq!(project.envgrid("ci matrix").assert_exit_code(2).stdout, "");
}

#[test]
fn azure_legs_have_valid_and_distinct_names() {
    let project = Project::new();
    project.manifest(&format!(
        "matrix.name = ['a.b', 'a-b', '3x', '9{}']",
        "y".repeat(99)
    ));
    let legs = matrix(&project, "--format azure");
    assert_eq!(legs.as_object().unwrap().len(), 4);
    for name in legs.as_object().unwrap().keys() {
        assert!(
            name.len() <= 100
                && name.starts_with(char::is_alphabetic)
                && !name.contains(['.', '-'])
        );
    }
    assert_eq!(legs["cell_3x"]["ENVGRID_JOB_ID"], "3x");
}

#[test]
fn matrix_values_are_never_interpreted_as_ci_syntax() {
    let project = Project::new();
    project
        .manifest(r#"matrix.word = ["a\n::error::b ##vso[c]%0A'", "$(d) ${{ e }}"]"#)
        .set("ci.install = 'get-it'");
    for provider in ["github", "azure", "gitlab"] {
        let printed = project
            .envgrid(&format!("ci matrix --format {provider}"))
            .assert_success()
            .stdout;
        assert!(
            ["\n::", "##", "%0A", "$(", "${{"]
                .iter()
                .all(|syntax| !printed.contains(syntax)),
            "{printed}"
        );
    }
    let jobs = &matrix(&project, "")["include"];
    assert_eq!(
        (&jobs[0]["word"], &jobs[1]["word"]),
        (&"a\n::error::b ##vso[c]%0A'".into(), &Value::Null)
    );
}

#[test]
fn gitlab_jobs_cache_inside_the_project() {
    let project = Project::new();
    project.manifest("cache.keep = ['Datasets', '~/.torch']\nci.install = 'get-it'");
    let output = project
        .envgrid("ci matrix --format gitlab --json")
        .assert_success();
    let job = &output.assert_stderr_contains("outside the project").json()["cell default"];
    assert_eq!(job["script"][0], "get-it");
    assert!(
        job["cache"][0]["paths"][0]
            .as_str()
            .unwrap()
            .starts_with(".envgrid/.cache/")
    );
    assert_eq!(job["cache"][1]["paths"], Value::from(["Datasets"]));
}

#[test]
fn generate_keeps_the_users_lines_and_detects_an_outdated_file() {
    let project = Project::new();
    project
        .manifest("")
        .envgrid("ci generate github --check")
        .assert_exit_code(1)
        .assert_stderr_contains("`ci.install` is not set");
    project
        .manifest("ci.install = 'get-it'")
        .envgrid("ci generate github --check")
        .assert_exit_code(1);
    assert!(!project.path(WORKFLOW).exists());
    project.envgrid("ci generate github").assert_success();
    let ours = project.read(WORKFLOW).replace("  push:\n", "") + "      - run: echo mine\n";
    let ours = format!("\u{FEFF}{}", ours.replace('\n', "\r\n"));
    project
        .write_bytes(WORKFLOW, &ours)
        .envgrid("ci generate github --check")
        .assert_success();

    project.manifest("ci.install = 'get-it'\nci.actions.cache = 'v9'");
    project
        .envgrid("ci generate github --check")
        .assert_exit_code(1)
        .assert_stderr_contains("actions/cache@v9");
    assert_eq!(
        fs_err::read_to_string(project.path(WORKFLOW)).unwrap(),
        ours
    );
    project.envgrid("ci generate github").assert_success();
    assert_eq!(
        fs_err::read_to_string(project.path(WORKFLOW)).unwrap(),
        ours.replace("@v5", "@v9")
    );
}

#[test]
fn a_file_without_a_pair_of_markers_is_left_alone() {
    let project = Project::new();
    project.manifest("ci.install = 'get-it'");
    for text in [
        "mine: {}\n",
        "# envgrid:begin\nmine: {}\n",
        "# envgrid:end\n# envgrid:begin\n",
    ] {
        project
            .write(".gitlab-ci.yml", text)
            .envgrid("ci generate gitlab")
            .assert_exit_code(2)
            .assert_stderr_contains("envgrid:begin");
        assert_eq!(project.read(".gitlab-ci.yml"), text);
    }
}

#[test]
fn a_pipeline_is_written_at_the_root_of_the_repository() {
    let project = Project::new();
    project
        .write(".git/HEAD", "")
        .write("my lib/envgrid.toml", "ci.install = \"a\\n# envgrid:end\"");
    project
        .envgrid("-C 'my lib' ci generate azure")
        .assert_success();
    assert!(
        project
            .read("azure-pipelines.yml")
            .contains("envgrid -C './my lib' run")
    );
    project
        .envgrid("-C 'my lib' ci generate azure --check")
        .assert_success();
}

#[test]
fn a_failed_cell_is_collected_with_its_artifacts() {
    let project = need!(Project::runnable());
    project.manifest(
        "[[step]]\nname = 'make'\nartifacts = ['out', '*.core', 'absent']\n\
         run = 'mkdir out; echo a > out/a.txt; echo b > {{ cell.build }}/b.core; false'",
    );
    project
        .envgrid("ci collect")
        .assert_exit_code(3)
        .assert_stderr_contains("has not run");
    project.envgrid("run").assert_exit_code(1);
    project
        .envgrid("ci collect")
        .assert_success()
        .assert_stderr_contains("`absent` matches no file");
    for file in [
        "record.json",
        "logs/1-make.log",
        "artifacts/out/a.txt",
        "build/b.core",
    ] {
        assert!(
            project
                .path(".envgrid/.results/default")
                .join(file)
                .is_file(),
            "{file}"
        );
    }
}

#[test]
fn gitlab_jobs_are_in_a_stage_that_the_pipeline_has() {
    let project = Project::new();
    project.manifest("ci.install = 'get-it'").write(
        "ci/common.yml",
        "include: .gitlab-ci.yml\nstages: [make, unit-tests]",
    );
    for (head, stage) in [
        ("stages: [.pre, make, ship]", Some("make")),
        ("include: [{ local: /ci/common.yml }]", Some("unit-tests")),
        ("include: ci/common.yml\nstages: [make, test]", None),
        ("include: .gitlab-ci.yml", None),
    ] {
        project.write(
            ".gitlab-ci.yml",
            &format!("{head}\n# envgrid:begin\n# envgrid:end\n"),
        );
        project.envgrid("ci generate gitlab").assert_success();
        project
            .envgrid("ci generate gitlab --check")
            .assert_success();
        let file = project.read(".gitlab-ci.yml");
        let stages: Vec<_> = file
            .lines()
            .filter_map(|line| line.strip_prefix("  stage: "))
            .collect();
        let expected = stage.map_or(vec![], |stage| vec![format!("\"{stage}\""); 2]);
        assert_eq!(stages, expected, "{head}");
    }
}

#[test]
fn only_githubs_own_cache_action_is_asked_to_save_after_a_failure() {
    let project = Project::new();
    for (action, saves) in [("actions/cache@v9", 3), ("other/cache@v9", 0)] {
        project.manifest(&format!(
            "ci.install = 'get-it'\nci.actions.cache = '{action}'"
        ));
        project.envgrid("ci generate github").assert_success();
        assert_eq!(
            project.read(WORKFLOW).matches("cache/save@v9").count(),
            saves
        );
    }
}
