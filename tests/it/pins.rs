//! Tests which package versions a cell gets.

use serde_json::json;

use crate::support::{Package, Project, need};

#[test]
fn minimal_lowers_every_kind_of_floor_and_no_tool() {
    let project = need!(Project::runnable());
    project
        .index
        .releases("alpha", &["0.9", "1.0", "2.0"])
        .releases("beta", &["2.1", "2.2", "3.0"])
        .releases("gamma", &["1.3", "1.4", "1.9", "2.0"])
        .releases("checker", &["1.0", "5.0"]);
    project.manifest(
        r#"
        [matrix]
        requires = ["minimal", "latest"]

        [deps]
        runtime = [
            'alpha>=1; python_version>="3.8"',
            "beta>2.1",
            "gamma~=1.4",
            'unpublished>=1; python_version<"3"',
        ]
        tools = ["checker>=1", "beta"]
        "#,
    );

    assert_eq!(
        project.plan("minimal")["requirements"][0]["marker"],
        r#"python_version>="3.8""#
    );
    assert_eq!(
        project.pins("minimal"),
        json!({ "alpha": "1.0", "beta": "2.2", "gamma": "1.4", "checker": "5.0" })
    );
    assert_eq!(
        project.pins("latest"),
        json!({ "alpha": "2.0", "beta": "3.0", "gamma": "1.9", "checker": "5.0" })
    );
}

#[test]
fn minimal_leaves_indirect_dependencies_new() {
    let project = need!(Project::runnable());
    project
        .index
        .publish(Package::new("alpha", "1.0").requires("beta>=0.1"))
        .releases("alpha", &["2.0"])
        .releases("beta", &["0.1", "2.0"]);
    project.manifest("matrix.requires = ['oldest']\ndeps.runtime = ['alpha>=1']");

    assert_eq!(project.pins(""), json!({ "alpha": "1.0", "beta": "2.0" }));
}

#[test]
fn releases_that_the_cell_cannot_install_are_passed_over() {
    let project = need!(Project::runnable());
    project
        .index
        .releases("alpha", &["1.0"])
        .publish(Package::new("alpha", "2.0").tag("cp27-cp27m-win32"))
        .publish(Package::new("alpha", "3.0").requires_python(">=3.99"));
    project.manifest("deps.runtime = ['alpha']");

    assert_eq!(project.installed(""), "alpha==1.0");
}

#[test]
fn markers_follow_the_cell_and_not_the_host() {
    let project = need!(Project::runnable());
    project
        .index
        .releases("alpha", &["1.0"])
        .releases("beta", &["1.0"]);
    project.manifest(
        r#"
        matrix.os = ["ubuntu-24.04", "windows-2022"]
        deps.runtime = ["alpha; sys_platform == 'linux'", "beta; sys_platform == 'win32'"]
        "#,
    );

    assert_eq!(project.pins("platform=linux"), json!({ "alpha": "1.0" }));
    assert_eq!(project.pins("platform=windows"), json!({ "beta": "1.0" }));
}

#[test]
fn a_forced_pin_beats_a_declared_range_and_is_reported() {
    let project = need!(Project::runnable());
    project
        .index
        .publish(Package::new("alpha", "1.0").requires("beta>=2"))
        .releases("beta", &["1.5", "2.0"]);
    project.manifest("[deps]\nruntime = ['alpha']\npin = ['beta==1.5']");

    project
        .envgrid("sync")
        .assert_success()
        .assert_stderr_contains("beta")
        .assert_stderr_contains("1.5");
    assert_eq!(project.installed(""), "alpha==1.0 beta==1.5");
}

#[test]
fn pruning_reaches_the_dependencies_of_dependencies() {
    let project = need!(Project::runnable());
    project
        .index
        .publish(Package::new("alpha", "1.0").requires("heavy"));
    project.source(
        Package::new("app", "1.0")
            .requires("alpha")
            .requires("exotic>=2"),
    );
    project.manifest("deps.prune = ['heavy', 'exotic']");

    assert_eq!(project.installed(""), "alpha==1.0 app==1.0");
}

#[test]
fn a_constraint_limits_a_package_without_adding_it() {
    let project = need!(Project::runnable());
    project
        .index
        .releases("alpha", &["1.0", "2.0"])
        .releases("beta", &["1.0"]);
    project.write("limits.txt", "alpha<2\nbeta<2");
    project.manifest("deps.runtime = ['alpha', '-c limits.txt']");

    assert_eq!(project.pins(""), json!({ "alpha": "1.0" }));
}

#[test]
fn an_impossible_resolution_names_the_lines_that_clash() {
    let project = need!(Project::runnable());
    project
        .index
        .releases("alpha", &["1.0", "2.0"])
        .publish(Package::new("beta", "1.0").requires("alpha<2"));
    project
        .write("requirements/base.txt", "# The core.\n\nalpha>=2")
        .manifest(
            r#"
        [deps]
        runtime = ["-r requirements/base.txt"]
        tools = ["beta"]

        [[step]]
        name = "tests"
        run = "true"
        "#,
        );

    for command in ["pins", "run"] {
        let output = project.envgrid(command).assert_exit_code(3);
        output
            .assert_stderr_contains("requirements/base.txt:3")
            .assert_stderr_contains("envgrid.toml:3")
            .assert_output_excludes(".in:");
    }
    assert_eq!(project.record("default")["outcome"], "error");
}
