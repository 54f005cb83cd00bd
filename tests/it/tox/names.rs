//! Tests which file is read, and which names select which environments.

use super::tox;
use crate::support::{Project, get_column};

const GRID: &str = "
[tox]
envlist = lint, py3{9-10}-clay{1,2}, pypy3-clay2, docs
labels = static = lint, docs
[testenv]
commands =
    !cover: pytest
    cover: coverage run
    clay1-glaze: glaze
[testenv:{lint,docs}]
commands = check {envname}
[testenv:release]
labels = ship
commands = upload
";

#[test]
fn only_the_env_list_runs_by_default_in_its_own_order() {
    let project = Project::new();
    let expected = [
        "lint",
        "py39-clay1",
        "py39-clay2",
        "py310-clay1",
        "py310-clay2",
        "pypy3-clay2",
        "docs",
    ];
    (tox(&project, "tox.ini", GRID)
        .envgrid("list")
        .assert_success())
    .assert_stderr_contains("using the tox setup in tox.ini");
    for is_imported in [false, true] {
        if is_imported {
            let imported = project.envgrid("import --json").assert_success().json();
            assert_eq!(get_column(&imported["cells"], "env"), expected);
        }
        assert_eq!(project.ids(""), expected);
        assert_eq!(project.ids("'*'"), expected);
        assert_eq!(project.ids("python=3.9"), expected[1..3]);
        assert_eq!(project.ids("static"), ["lint", "docs"]);
        assert_eq!(project.ids("ship"), ["release"]);
        assert!(project.ids("--all").contains(&"release".to_owned()));
        let plan = project.plan("py39-clay1-cover");
        assert_eq!(get_column(&plan["steps"], "run"), ["coverage run"]);
        project
            .envgrid("list 'rel*'")
            .assert_exit_code(2)
            .assert_stderr_contains("default = false");
    }
}

#[test]
fn a_name_of_known_factors_is_made_on_demand() {
    let project = Project::new();
    let plan = tox(&project, "tox.ini", GRID).plan("py312-glaze-clay1");
    assert_eq!(plan["matrix"]["python"], "3.12");
    assert_eq!(get_column(&plan["steps"], "run"), ["pytest", "glaze"]);
    assert_eq!(project.ids("release,lint"), ["release", "lint"]);
    for wrong in ["py39-caly1", "py3.9-clay1"] {
        let output = project.envgrid(&format!("run {wrong}")).assert_exit_code(2);
        output.assert_stderr_contains("did you mean `py39-clay1`");
    }
}

#[test]
fn without_an_env_list_the_default_is_py() {
    let project = Project::new();
    let text = "[testenv]\ncommands = pytest\n[testenv:release]\ncommands = upload";
    assert_eq!(tox(&project, "tox.ini", text).ids(""), ["py"]);
}

#[test]
fn every_place_for_the_settings_is_read() {
    for (file, text) in [
        ("setup.cfg", "[tox:tox]\nenv_list = a1, a2"),
        (
            "tox.ini",
            "\u{feff}[tox]\r\nEnvList =\r\n  {[x]y}\r\n[x]\r\ny = a{1-2}\r\n",
        ),
        (
            "tox.toml",
            "env_list = [{ prefix = 'a', start = 1, stop = 2 }]",
        ),
        (
            "pyproject.toml",
            "[tool.tox]\nenv_list = [{ product = [['a1', 'a2']] }]",
        ),
        (
            "pyproject.toml",
            "[tool.tox]\nlegacy_tox_ini = '''\n[tox]\nenvlist = a1,a2\n'''",
        ),
    ] {
        let project = Project::new();
        project
            .write("tox.ini", "[flake8]\nignore = E1")
            .write("docs/index.md", "");
        assert_eq!(project.write(file, text).ids(""), ["a1", "a2"], "{text}");
        assert_eq!(project.ids("-C docs"), ["a1", "a2"]);
        project.manifest("[cell.own]");
        assert_eq!(project.ids(""), ["own"]);
        assert_eq!(project.ids(&format!("--config {file}")), ["a1", "a2"]);
    }
}

#[test]
fn a_file_that_cannot_be_read_is_refused() {
    for (text, message) in [
        ("[tox]\nenvlist = py{39", "not closed"),
        ("[tox]\nenvlist = {1-999}-{1-999}", "more than"),
        ("[testenv]\ndeps = {[testenv]deps}", "defined by itself"),
    ] {
        let project = Project::new();
        let output = project
            .write("tox.ini", text)
            .envgrid("import")
            .assert_exit_code(2);
        output.assert_stderr_contains(message);
        assert!(!project.path("envgrid.toml").exists());
    }
}
