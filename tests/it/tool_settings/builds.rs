//! Tests uv's settings for builds, both of the local project and of an sdist.

use super::app;
use crate::support::{Package, Project, need};

/// Makes a build put the version of `tool` and the variable `FLAVOUR` into the module `NAME_built`.
fn recording(package: Package, name: &str) -> Package {
    package.on_build(&format!(
        "import os, tool\nopen('src/{name}_built.py', 'w').write('SEEN = %r' % (tool.__version__ + os.environ.get('FLAVOUR', '')))"
    ))
}

fn seen(project: &Project) -> String {
    let call = project.envgrid("exec -- python -B -c");
    let output = call
        .arg("import app_built, alpha_built; print(app_built.SEEN, alpha_built.SEEN)")
        .assert_success();
    output.stdout.trim().into()
}

#[test]
fn a_changed_build_constraint_builds_again() {
    let project = need!(Project::runnable());
    project.index.releases("tool", &["1.0", "2.0", "3.0"]);
    project.index.publish(recording(
        Package::new("alpha", "1.0").build_requires("tool"),
        "alpha",
    ));
    project.manifest("");
    for (range, expected) in [("<2", "1.0 1.0"), ("<3", "2.0 2.0")] {
        let settings = format!("build-constraint-dependencies = ['tool{range}']");
        project
            .source_in(
                ".",
                recording(app(&["alpha"]).build_requires("tool"), "app"),
                "",
            )
            .write("uv.toml", &settings);
        assert_eq!(seen(&project), expected);
    }
}

#[test]
fn a_build_gets_extra_requirements_and_variables() {
    let project = need!(Project::runnable());
    project.index.releases("tool", &["1.0", "2.0", "3.0"]);
    project
        .index
        .publish(recording(Package::new("alpha", "1.0"), "alpha"));
    let settings = "[tool.uv]\nextra-build-variables = { app.FLAVOUR = 'a', alpha.FLAVOUR = 'b' }\n\
        extra-build-dependencies = { app = [{ requirement = 'tool', match-runtime = true }], alpha = ['tool<3'] }";
    project
        .source_in(".", recording(app(&["alpha", "tool<2"]), "app"), settings)
        .manifest("");

    assert_eq!(seen(&project), "1.0a 2.0b");
}

#[test]
fn a_build_without_isolation_uses_the_packages_of_the_cell() {
    let project = need!(Project::runnable());
    project.index.releases("tool", &["1.0", "2.0", "3.0"]);
    project.index.publish(recording(
        Package::new("alpha", "1.0").build_requires("unpublished"),
        "alpha",
    ));
    let package = recording(app(&["alpha"]).build_requires("unpublished"), "app");
    project.source_in(
        ".",
        package,
        "[tool.uv]\nno-build-isolation-package = ['app', 'alpha']",
    );

    for (range, expected) in [("<2", "1.0 1.0"), ("<3", "2.0 2.0")] {
        project.manifest(&format!("deps.tools = ['tool{range}']"));
        assert_eq!(seen(&project), expected);
    }
    project.assert_no_update(project.envgrid("exec -- python -V"));
}

#[test]
fn a_build_requirement_comes_from_its_source() {
    let project = need!(Project::runnable());
    project.index.releases("tool", &["9.0"]);
    project.index.publish(recording(
        Package::new("alpha", "1.0").build_requires("tool"),
        "alpha",
    ));
    project
        .source_in("tool", Package::new("tool", "0.5"), "")
        .source_in(
            ".",
            recording(app(&["alpha"]).build_requires("tool"), "app"),
            "[tool.uv.sources]\ntool.path = 'tool'",
        )
        .manifest("");

    assert!(seen(&project).starts_with("0.5 "));
}
