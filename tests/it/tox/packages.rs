//! Tests what is installed in the environments, and the minimal cells that are derived from them.

use super::tox;
use crate::support::{Package, Project, get_column, need};

fn library() -> Package {
    let library = Package::new("kiln", "1").requires("clay>=1");
    library.extra("tests", "gauge>=1")
}

#[test]
fn every_way_to_ask_for_a_version_is_obeyed() {
    let project = need!(Project::runnable());
    project.index.releases("clay", &["1", "2", "3", "4", "5"]);
    project.index.releases("gauge", &["1", "2"]);
    let text = "
[testenv]
extras = tests
deps = a: clay<2
constraints = b: {toxinidir}/b.txt
setenv = c: PIP_CONSTRAINT = c.txt
commands_pre = d: python -m pip install clay==4
commands = python show.py
";
    tox(project.source(library()), "tox.ini", text);
    project.write("b.txt", "clay<3").write("c.txt", "clay<4");
    for (name, version) in [("a", "1"), ("b", "2"), ("c", "3"), ("d", "4"), ("py", "5")] {
        let pins = project.pins(name);
        assert_eq!([&pins["clay"], &pins["gauge"]], [version, "2"], "{name}");
    }
    assert_eq!(get_column(&project.plan("d")["steps"], "name"), ["show.py"]);
}

#[test]
fn floors_are_tested_with_the_test_command_and_its_tools() {
    let project = need!(Project::runnable());
    project.index.releases("clay", &["1", "2", "3"]);
    project.index.releases("gauge", &["1", "2"]);
    let text = "
[tox]
envlist = lint, py
[testenv]
package = wheel
extras = tests
commands = python runtests.py
[testenv:lint]
commands = python show.py fail
";
    let check = "from importlib.metadata import version\n\
        assert version('clay') >= '2' and version('gauge') == '2'";
    tox(project.source(library()), "tox.ini", text).write("runtests.py", check);
    assert_eq!(project.ids("requires=minimal"), ["py-minimal"]);
    assert_eq!(project.ids("lint requires=minimal"), ["lint-minimal"]);
    assert_eq!(project.floors("").row("clay")["tested"], "1");
    project.envgrid("run py").assert_success();
    project.envgrid("run requires=minimal").assert_exit_code(1);
    project
        .envgrid("replay .envgrid/py-minimal")
        .assert_exit_code(1);
    project.envgrid("floors --find --write").assert_success();
    assert!(project.read("pyproject.toml").contains("clay>=2"));
    project.envgrid("run py-minimal").assert_success();
    assert!(!project.path("envgrid.toml").exists());
}

#[test]
fn floors_use_the_oldest_python_that_the_project_allows() {
    let project = Project::new();
    let text = "[tox]\nenvlist = py{313,310,39},pypy39\n[testenv]\ncommands = pytest";
    tox(
        project.source(library().requires_python(">=3.10")),
        "tox.ini",
        text,
    );
    assert_eq!(project.ids("requires=minimal"), ["py310-minimal"]);
    assert_eq!(
        project.ids("requires=minimal python=3.13"),
        ["py313-minimal"]
    );
}

#[test]
fn uv_finds_links_and_a_development_floor_allows_prereleases() {
    let project = need!(Project::runnable());
    project
        .index
        .releases("clay", &["1"])
        .releases("gauge", &["1", "2.dev0"]);
    project.wheel("wheels", Package::new("clay", "9"));
    let text = "
[testenv]
deps =
    clay
    gauge>=1.dev0
set_env = UV_FIND_LINKS = wheels
commands = python show.py
";
    let pins = tox(&project, "tox.ini", text).pins("py");
    assert_eq!([&pins["clay"], &pins["gauge"]], ["9", "2.dev0"]);
}

#[test]
fn the_lock_runner_installs_the_default_groups() {
    let project = Project::new();
    let groups =
        "[dependency-groups]\ndev = []\nchecks = []\n[tool.uv]\ndefault-groups = ['checks']";
    project
        .source_in(".", library(), groups)
        .write("uv.lock", "");
    let text = "[testenv]\nrunner = uv-venv-lock-runner\ncommands = python show.py";
    let output = tox(&project, "tox.ini", text)
        .envgrid("import tox.ini --dry-run")
        .assert_success();
    assert!(output.stdout.contains("--group checks") && !output.stdout.contains("--group dev"));
}

#[test]
fn config_settings_are_given_to_the_build() {
    let project = Project::new();
    let text = "
[testenv]
package = wheel
commands = python show.py
[pkgenv]
config_settings_build_wheel = mode = fast
";
    let project = tox(project.source(library()), "tox.ini", text);
    let output = project.envgrid("import tox.ini --dry-run").assert_success();
    assert!(
        output.stdout.contains("--config-settings=mode=fast"),
        "{}",
        output.stdout
    );
}
