//! Tests `[deps.package.NAME]`, for packages that follow the version of another package or need
//! special build settings.

use serde_json::json;

use crate::support::{Package, Project, need};

/// Returns an sdist that appends the value of `expression` to the trace file at each build, and
/// stores it as `NAME.built.VALUE`. The expression can use `os` and `builds`, which is the number
/// of earlier builds.
fn traced(project: &Project, name: &str, expression: &str) -> Package {
    let trace = project.path("trace");
    Package::new(name, "1.0").on_build(&format!(
        r#"
        import os
        with open({trace:?}, "a+") as trace:
            trace.seek(0)
            builds = len(trace.readlines())
            value = {expression}
            print("{name}", value, file=trace)
        with open("src/{name}/built.py", "w") as module:
            print("VALUE =", repr(value), file=module)
        "#
    ))
}

#[track_caller]
fn built_value(project: &Project, selection: &str, name: &str) -> String {
    let call = project.envgrid(&format!("exec {selection} -- python -c"));
    call.arg(format!("from {name}.built import VALUE; print(VALUE)"))
        .assert_success()
        .stdout
        .trim()
        .into()
}

#[test]
fn a_package_never_downgrades_the_package_that_it_follows() {
    let project = need!(Project::runnable());
    project
        .index
        .releases("engine", &["1.0", "2.0", "3.0"])
        .publish(Package::new("vision", "0.1").requires("engine==1.0"))
        .publish(Package::new("vision", "0.2").requires("engine>=2"))
        .publish(Package::new("vision", "0.3").requires("engine==2.0"));
    let manifest = |vision: &str| {
        project.manifest(&format!(
            r#"
            matrix.requires = ["minimal", "latest"]
            deps.runtime = ["{vision}", "engine>=2"]
            deps.package.vision.follows = "engine"
            "#
        ))
    };

    assert_eq!(
        manifest("vision>=0.1").pins("latest"),
        json!({ "engine": "3.0", "vision": "0.2" })
    );
    assert_eq!(
        project.pins("minimal"),
        json!({ "engine": "2.0", "vision": "0.2" })
    );
    manifest("vision>=0.3")
        .envgrid("pins latest")
        .assert_exit_code(3)
        .assert_stderr_contains("vision")
        .assert_stderr_contains("engine");
}

#[test]
fn the_versions_key_pairs_releases_and_local_versions_match() {
    let project = need!(Project::runnable());
    project
        .index
        .releases(
            "engine",
            &["1.8.0", "1.9.0", "1.9.0+cpu", "1.9.0+cu111", "2.0.0"],
        )
        .releases(
            "vision",
            &["0.9.0", "0.10.0", "0.10.0+cpu", "0.10.0+cu111", "0.11.0"],
        );

    for (requires, engine, expected) in [
        (
            "latest",
            "==1.8.0",
            json!({ "engine": "1.8.0", "vision": "0.9.0" }),
        ),
        (
            "latest",
            "==1.9.0+cpu",
            json!({ "engine": "1.9.0+cpu", "vision": "0.10.0+cpu" }),
        ),
        (
            "minimal",
            "==1.9.0+cpu",
            json!({ "engine": "1.9.0+cpu", "vision": "0.10.0+cpu" }),
        ),
        (
            "minimal",
            ">=2",
            json!({ "engine": "2.0.0", "vision": "0.11.0" }),
        ),
    ] {
        project.manifest(&format!(
            r#"
            matrix.requires = ["{requires}"]
            deps.runtime = ["engine{engine}", "vision>=0.9"]

            [deps.package.vision]
            follows = "engine"
            versions = {{ "1.8.*" = "0.9.*", "1.9.*" = "0.10.*", "2.0.*" = "0.11.*" }}
            "#
        ));
        assert_eq!(project.pins(""), expected, "{requires} engine{engine}");
    }
}

#[test]
fn a_build_variable_reaches_one_build_and_changing_it_rebuilds() {
    let project = need!(Project::runnable());
    for name in ["alpha", "beta"] {
        project
            .index
            .publish(traced(&project, name, "os.environ.get('FLAVOUR')"));
    }
    let run_with = |flavour: &str| {
        project.manifest("deps.runtime = ['alpha', 'beta']");
        project.set(&format!(
            "deps.package.Alpha.build-env = {{ FLAVOUR = '{flavour}' }}"
        ));
        project
            .tests("import os; assert 'FLAVOUR' not in os.environ")
            .envgrid("run")
            .assert_success();
        let mut builds = project.take_trace();
        builds.sort();
        builds
    };

    assert_eq!(run_with("mint"), ["alpha mint", "beta None"]);
    assert_eq!(run_with("mint"), [""; 0]);
    assert_eq!(run_with("lime"), ["alpha lime"]);
    assert_eq!(built_value(&project, "", "alpha"), "lime");
}

#[test]
fn each_cell_builds_against_its_own_version() {
    let project = need!(Project::runnable());
    let plugin = traced(&project, "plugin", "__import__('engine').__version__");
    project
        .index
        .releases("engine", &["1.0", "2.0"])
        .publish(plugin);
    project.manifest(
        r#"
        matrix.requires = ["minimal", "latest"]
        deps.runtime = ["engine>=1", "plugin>=1"]
        deps.package.plugin.build-with = ["engine"]
        "#,
    );

    assert_eq!(built_value(&project, "minimal", "plugin"), "1.0");
    assert_eq!(built_value(&project, "latest", "plugin"), "2.0");

    project.manifest(
        &project
            .read("envgrid.toml")
            .replace("engine>=1", "engine>=2"),
    );
    assert_eq!(built_value(&project, "minimal", "plugin"), "2.0");
}

#[test]
fn a_failed_check_rebuilds_once() {
    for (good_build, code) in [(1, 0), (2, 3)] {
        let project = need!(Project::runnable());
        project.index.publish(traced(&project, "alpha", "builds"));
        project.manifest(&format!(
            r#"
            deps.runtime = ["alpha"]
            deps.package.alpha.check = """python -c 'import alpha.built as b; assert b.VALUE == {good_build}'"""
            "#
        ));

        project
            .envgrid("sync")
            .assert_exit_code(code)
            .assert_stderr_contains("alpha")
            .assert_stderr_contains("check");
        assert_eq!(project.take_trace(), ["alpha 0", "alpha 1"]);

        // A repaired environment is left alone, and a broken one is not treated as complete.
        project.envgrid("sync").assert_exit_code(code);
        assert_eq!(project.take_trace().is_empty(), code == 0);
    }
}

#[test]
fn wrong_settings_point_at_their_line() {
    let project = Project::new();
    for (setting, hint) in [
        ("folows = 'engine'", "follows"),
        ("follows = 'vision'", "vision"),
        ("versions = { '1.*' = '0.1.*' }", "follows"),
        ("import = 3", "import"),
    ] {
        project.manifest(&format!("[deps.package.vision]\n{setting}"));
        project
            .envgrid("plan")
            .assert_exit_code(2)
            .assert_stderr_contains("envgrid.toml:")
            .assert_stderr_contains(hint);
    }
}
