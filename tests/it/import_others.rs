//! Tests `import` with Azure Pipelines and GitLab CI files.

use serde_json::{Value, json};

use crate::support::{Project, get_column};

/// Imports the file, writes the manifest, and returns the output of `--json`.
fn import(file: &str, text: &str) -> (Project, Value) {
    let project = Project::new();
    project.write(
        "pyproject.toml",
        "[project]\nname = 'kiln'\nversion = '1'\noptional-dependencies.fast = []",
    );
    let imported = project
        .write(file, text)
        .envgrid(&format!("import {file} --json"))
        .assert_success()
        .json();
    (project, imported)
}

#[track_caller]
fn assert_warns(imported: &Value, parts: &[&str]) {
    let warnings = imported["warnings"].to_string();
    for part in parts {
        assert!(warnings.contains(part), "no `{part}` in {warnings}");
    }
}

#[track_caller]
fn assert_refused(file: &str, text: &str, part: &str) {
    let project = Project::new();
    project
        .write(file, text)
        .envgrid(&format!("import {file}"))
        .assert_exit_code(2)
        .assert_output_contains(part);
    assert!(!project.path("envgrid.toml").exists());
}

fn steps(project: &Project, id: &str) -> Vec<String> {
    get_column(&project.plan(id)["steps"], "name")
        .into_iter()
        .map(str::to_owned)
        .collect()
}

#[test]
fn azure_legs_keep_their_steps_and_conditions() {
    let (project, imported) = import(
        "pipeline.yml",
        r#"
variables: { py: "3.12", image: ubuntu-24.04, flags: -q -x }
stages:
- stage: check
  jobs:
  - job: notes
    steps: [{ script: echo notes }]
  - job: unit
    pool: { vmImage: $(image) }
    strategy:
      matrix:
        old: { py: 3.10, glaze.kind: matte }
        mac: { image: macos-14 }
    steps:
    - { task: UsePythonVersion@0, inputs: { versionSpec: $(py) } }
    - { bash: pytest $(flags) --on $(py) $(pwd), name: tests }
    - bash: echo $(glaze.kind)
      name: matte
      condition: and(succeeded(), in(variables['Glaze.Kind'], 'MATTE', 'it''s'))
    - { bash: echo logs, name: logs, condition: "and(failed(), eq(variables['Agent.OS'], 'Darwin'))" }
    - { bash: echo ship, name: ship, condition: "eq(variables['Build.Reason'], 'Manual')" }
"#,
    );
    assert_eq!(
        imported["cells"],
        json!([{"py": "3.10", "glaze.kind": "matte"}, {"image": "macos-14"}])
    );
    assert_eq!(project.ids("python=3.10 platform=linux"), ["old"]);
    assert_eq!(project.ids("python=3.12 platform=macos"), ["mac"]);
    assert_eq!(steps(&project, "old"), ["tests", "matte"]);
    assert_eq!(steps(&project, "mac"), ["tests", "logs"]);
    let manifest = project.read("envgrid.toml");
    for part in [
        "pytest -q -x --on {{ matrix.python }} $(pwd)",
        "GLAZE_KIND",
        r#"on = "failure""#,
    ] {
        assert!(manifest.contains(part), "no `{part}` in {manifest}");
    }
    assert_eq!(project.plan("old")["steps"][1]["run"], "echo matte");
}

#[test]
fn an_azure_matrix_that_is_not_in_the_file_is_refused() {
    let job = |matrix| format!("jobs:\n- job: a\n  steps: []\n  strategy:\n    matrix: {matrix}");
    assert_refused(
        "a.yml",
        &job("$[ dependencies.plan.outputs.legs ]"),
        "$[ dependencies",
    );
    assert_refused(
        "a.yml",
        &job("\n      ${{ each v in parameters.all }}: {}"),
        "${{ each",
    );
    assert_refused("a.yml", &job("{}"), "empty");
    assert_refused("a.yml", "jobs:\n- template: legs.yml", "`template`");
}

#[test]
fn gitlab_jobs_inherit_from_each_other() {
    let (project, imported) = import(
        "ci.yml",
        r#"
include: [{ local: other.yml }]
variables: { OUT: out/$CLAY, HEAT: low }
default: { before_script: [echo first], after_script: [echo last] }
.shared: { script: [echo borrowed] }
.base:
  image: python:$PY-slim
  variables: { HEAT: high, KEPT: kept }
  script: [echo replaced]
  services: [redis]
unit:
  extends: .base
  variables: { KEPT: own }
  timeout: 1h 30m
  script: [!reference [.shared, script], echo own]
  parallel:
    matrix:
    - { PY: [3.9, 3.10], CLAY: [red, white] }
    - { PY: "3.13", CLAY: red }
"#,
    );
    assert_eq!(
        get_column(&imported["cells"], "PY"),
        ["3.9", "3.9", "3.10", "3.10", "3.13"]
    );
    assert_warns(&imported, &["`include`", "127.0.0.1"]);
    let env = &project.plan("python=3.10 CLAY=white")["env"];
    assert_eq!(
        ["PY", "OUT", "HEAT", "KEPT"].map(|name| &env[name]),
        ["{{ matrix.python }}", "out/white", "high", "own"]
    );
    let manifest = project.read("envgrid.toml");
    for part in ["echo first\necho borrowed\necho own", "echo last", "90m"] {
        assert!(manifest.contains(part), "no `{part}` in {manifest}");
    }
}

#[test]
fn a_gitlab_job_that_cannot_be_resolved_is_refused() {
    assert_refused(
        "a.yml",
        "a: { extends: .b }\n.b: { extends: a }",
        "a -> .b -> a",
    );
    assert_refused("a.yml", "a: { script: [!reference [a, script]] }", "circle");
    assert_refused(
        "a.yml",
        "include: b.yml\na: { extends: .b }",
        "`include` is not followed",
    );
    assert_refused("a.yml", "a: { script: x, parallel: 201 }", "200 jobs");
    assert_refused(
        "a.yml",
        "a: { script: x, parallel: { matrix: [{ A: [] }] } }",
        "empty",
    );
}

#[test]
fn an_image_with_an_unknown_version_gives_no_python() {
    for (image, python) in [
        ("python:3.$MINOR", None),
        ("$MIRROR/python:3.12-$KIND", Some("3.12")),
    ] {
        let (project, imported) = import(
            "ci.yml",
            &format!("unit:\n  image: {image}\n  script: [pytest]"),
        );
        let manifest = project.read("envgrid.toml");
        let line = python.map_or("python =".to_owned(), |python| {
            format!("python = \"{python}\"")
        });
        assert_eq!(manifest.contains(&line), python.is_some(), "{manifest}");
        if python.is_none() {
            assert_warns(&imported, &["ci.yml:2: the image is not translated"]);
        }
    }
}

#[test]
fn azure_ignores_the_case_of_jobs_and_tasks() {
    let project = Project::new();
    project.write(
        "pipeline.yml",
        "jobs:\n- template: more.yml\n- job: Unit\n  steps:\n  - { task: bash@3, inputs: { script: pytest } }",
    );
    project
        .envgrid("import pipeline.yml --job unit")
        .assert_success();
    assert!(
        project
            .read("envgrid.toml")
            .contains("run = \"pytest {{ args }}\"")
    );
}

#[test]
fn the_file_of_another_provider_is_refused_by_name() {
    let project = Project::new();
    let travis = "language: python\nscript: pytest\ndeploy:\n  script: ./release.sh\n";
    let circle = "version: 2.1\njobs:\n  test:\n    steps: [checkout]\nworkflows: {}\n";
    for (text, provider) in [(travis, "Travis CI"), (circle, "CircleCI")] {
        let output = project
            .write("ci.yml", text)
            .envgrid("import ci.yml")
            .assert_exit_code(2);
        output.assert_stderr_contains(provider);
    }
}
