//! Tests the floors that a minimal cell could leave out without being asked to.

use serde_json::json;

use crate::support::{Package, Project, get_column, need};

const MINIMAL: &str = "matrix.requires = ['minimal']";

#[test]
fn a_floor_that_a_local_project_replaces_is_reported() {
    for (deps, settings) in [
        (
            "",
            "[tool.uv]\nworkspace.members = ['engine']\nsources.engine.workspace = true",
        ),
        ("", "[tool.uv.sources]\nengine.path = 'engine'"),
        ("deps.runtime = ['-e .', './engine']", ""),
    ] {
        let project = need!(Project::runnable());
        project
            .source_in(
                ".",
                Package::new("app", "1.0").requires("engine>=1.2"),
                settings,
            )
            .source_in("engine", Package::new("engine", "3.0"), "")
            .manifest(&format!("{MINIMAL}\n{deps}"));
        assert_eq!(project.floors("").tested(), ["engine 1.2 3.0 source"]);
        project.envgrid("floors --strict").assert_exit_code(1);
    }
}

#[test]
fn a_feature_that_a_tool_includes_is_lowered_and_a_nested_tool_is_not() {
    let project = need!(Project::runnable());
    for name in ["alpha", "linter"] {
        project.index.releases(name, &["1.0", "2.0"]);
    }
    let app = Package::new("app", "1.0")
        .extra("docker", "alpha>=1")
        .extra("style", "linter>=1")
        .extra("tests", "app[docker,style]");
    project
        .source_in(".", app, "[dependency-groups]\nqa = ['app[docker,style]']")
        .write("tools.txt", "-e .[docker,style]");
    for entry in [".[tests]", "--group qa", "-r tools.txt"] {
        project.manifest(&format!("{MINIMAL}\ndeps.tools = ['{entry}']"));
        let expected = json!({ "alpha": "1.0", "linter": "2.0", "app": "1.0" });
        assert_eq!(project.pins(""), expected, "{entry}");
    }

    project.manifest(&format!("{MINIMAL}\ndeps.tools = ['.[docker]']"));
    project
        .envgrid("pins")
        .assert_success()
        .assert_stdout_contains("alpha==2.0")
        .assert_stderr_contains("the extra `docker`");
}

#[test]
fn a_minimal_cell_that_lowers_nothing_has_a_note_and_fails_if_strict() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0", "2.0"]);
    project
        .minimal("")
        .set("deps.tools = ['alpha>=1.0']")
        .tests("import alpha");
    project.envgrid("run").assert_success();
    assert!(get_column(&project.record("minimal")["notes"], "kind").contains(&"no-floors"));
    assert_eq!(project.floors("").tested(), ["alpha 1.0 2.0 tool"]);
    project
        .set("deps.strict-floors = true")
        .envgrid("run")
        .assert_exit_code(1);
}

#[test]
fn the_lowest_resolution_of_tox_lowers_its_deps() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0", "2.0"]);
    project.write(
        "tox.ini",
        "[testenv]\nskip_install = true\nuv_resolution = lowest-direct\ndeps = alpha>=1\ncommands = python -V",
    );
    assert_eq!(project.pins("py"), json!({ "alpha": "1.0" }));
}

#[test]
fn a_download_error_raises_no_floor() {
    let offline = "raise SystemExit('<urlopen error [Errno 101] Network is unreachable>')";
    let prepare = || {
        let project = Project::runnable()?;
        project.index.releases("alpha", &["2.0"]);
        project.minimal("alpha>=1.0").tests("import alpha");
        Ok(project)
    };
    let [oversized, corrupt, builds, imports] = [
        need!(prepare()),
        need!(prepare()),
        need!(prepare()),
        need!(prepare()),
    ];
    oversized
        .index
        .releases("alpha", &["1.0"])
        .understate_size("alpha-1.0-");
    let wheel = "alpha-1.0-py3-none-any.whl";
    corrupt
        .write(wheel, "<html>Access denied</html>")
        .index
        .upload(&corrupt.path(wheel));
    builds
        .index
        .publish(Package::new("alpha", "1.0").on_build(offline));
    imports
        .index
        .publish(Package::new("alpha", "1.0").on_import(&offline.replace("SystemExit", "OSError")));
    for project in [oversized, corrupt, builds, imports] {
        project.envgrid("floors --find --write").assert_exit_code(3);
        assert!(project.read("envgrid.toml").contains("alpha>=1.0"));
    }
}
