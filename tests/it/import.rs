//! Tests `import` with GitHub Actions workflows.

use crate::support::{Project, get_column};

fn workflow(job: &str) -> Project {
    let project = Project::new();
    project.write("job.yml", job);
    let job: String = project
        .read("job.yml")
        .lines()
        .map(|line| format!("    {line}\n"))
        .collect();
    project.write_bytes(
        "ci.yml",
        format!("on: push\njobs:\n  lint:\n    steps: []\n  test:\n{job}"),
    );
    project
}

#[test]
fn axes_steps_and_conditions_are_carried_over() {
    let project = workflow(
        r"
        runs-on: ${{ matrix.os }}
        timeout-minutes: 40
        strategy:
          matrix:
            os: [ubuntu-22.04, windows-2022]
            python-version: [3.9, 3.10]
            exclude: [{os: Windows-2022, python-version: '3.9'}]
        steps:
          - uses: actions/checkout@v4
          - name: Windows
            if: runner.os == 'Windows'
            run: echo ${{ matrix.python-version }}
          - name: Deploy
            if: github.ref == 'refs/heads/main'
            run: ./deploy
          - name: Tests
            run: pytest
        ",
    );
    let warnings = project
        .envgrid("import ci.yml --json")
        .assert_success()
        .json()["warnings"]
        .to_string();
    assert!(warnings.contains("as 3.1"), "{warnings}");
    assert!(
        project
            .read("envgrid.toml")
            .contains(r#"python = ["3.9", "3.10"]"#)
    );
    assert_eq!(
        project.ids(""),
        [
            "ubuntu-22.04-py3.9",
            "ubuntu-22.04-py3.10",
            "windows-2022-py3.10"
        ]
    );
    assert_eq!(
        get_column(&project.plan("ubuntu-22.04-py3.9")["steps"], "name"),
        ["Tests"]
    );
    assert_eq!(
        get_column(&project.plan("platform=windows")["steps"], "run"),
        ["echo 3.10", "pytest"]
    );

    let written = project.read("envgrid.toml");
    project.envgrid("import ci.yml").assert_exit_code(2);
    assert_eq!(project.read("envgrid.toml"), written);
}

#[test]
fn aliases_and_merge_keys_are_resolved() {
    let project = workflow(
        "strategy: {matrix: {include: [&a {python: '3.9', x: 1}, {<<: *a, python: '3.12'}]}}",
    );
    let cells = project
        .envgrid("import ci.yml --dry-run --json")
        .assert_success()
        .json()["cells"]
        .take();
    assert_eq!(
        cells,
        serde_json::json!([{ "python": "3.9", "x": 1 }, { "python": "3.12", "x": 1 }])
    );
    assert!(!project.path("envgrid.toml").exists());
}

#[test]
fn a_closing_bracket_may_line_up_with_its_key() {
    let project = workflow("strategy:\n  matrix:\n    python: [\n      '3.9',\n    ]\n");
    assert_eq!(
        project
            .envgrid("import ci.yml --json")
            .assert_success()
            .json()["cells"][0]["python"],
        "3.9"
    );
}

#[test]
fn what_cannot_be_imported_is_refused_by_name() {
    let bomb: String = (1..12)
        .map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)))
        .collect();
    for (job, options, expected) in [
        (
            "strategy: {matrix: '${{ fromJSON(needs.a.outputs.b) }}'}",
            "",
            "known only while the job runs",
        ),
        ("strategy: {matrix: {python: []}}", "", "at least one value"),
        (
            "strategy: {matrix: {a: [1], exclude: [{a: 1}]}}",
            "",
            "no cells",
        ),
        ("steps: []", "--job tset", "lint, test"),
        (&format!("a0: &a0 x\n{bomb}"), "", "aliases"),
        (
            &format!("a: {}{}", "[".repeat(99), "]".repeat(99)),
            "",
            "deeper",
        ),
    ] {
        let output = workflow(job)
            .envgrid(&format!("import ci.yml {options}"))
            .assert_exit_code(2);
        assert!(output.stderr.contains(expected), "{}", output.stderr);
    }
}

#[test]
fn only_an_exact_job_or_tox_file_becomes_settings() {
    let project = Project::new();
    project.source(crate::support::Package::new("app", "1.0").extra("tests", "pytest"));
    let import = |steps: &str| {
        project.write("ci.yml", &format!("jobs: {{ a: {{ steps: [{steps}] }} }}"));
        project
            .envgrid("import ci.yml --dry-run")
            .assert_success()
            .stdout
    };
    let exact = import("{ run: 'pip install .[tests]' }, { run: pytest }");
    assert!(
        exact.contains(r#"tools = [".[tests]"]"#) && !exact.contains("run-as"),
        "{exact}"
    );
    assert!(import("{ run: just cov }").contains(r#"run-as = "github""#));
    assert!(import("{ uses: a/b@v1 }, { run: pytest }").contains("unsupported"));
    project
        .write("setup.py", "raise SystemExit('was run')")
        .envgrid("import setup.py")
        .assert_exit_code(2)
        .assert_output_excludes("was run");
    std::fs::remove_file(project.path("setup.py")).unwrap();

    project.write(
        "tox.ini",
        "[tox]\nenvlist = py313\n[testenv]\nextras = tests\ncommands = pytest",
    );
    project.envgrid("import tox.ini").assert_success();
    assert!(
        project
            .read("envgrid.toml")
            .contains("deps.runtime = [\".\"]\ndeps.tools = [\".[tests]\"]")
    );
    assert_eq!(project.ids("requires=minimal"), ["py313-minimal"]);
}
