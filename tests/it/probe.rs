//! Tests that a minimal cell imports its dependencies, and raises the versions that fail to import.

use crate::support::{Package, Project, need};

fn broken(package: Package) -> Package {
    package.on_import("from collections import NoLongerThere")
}

#[test]
fn a_floor_that_does_not_import_is_raised_to_the_first_that_does() {
    let project = need!(Project::runnable());
    project
        .index
        .releases_with("alpha", &["1.0", "1.1", "1.2", "1.3", "1.4"], broken)
        .releases("alpha", &["1.5", "1.6", "1.7", "1.8", "2.0"])
        .releases("beta", &["1.0", "2.0"]);

    project
        .minimal("alpha>=1.0 beta>=1.0")
        .set("deps.max-tries = 2");
    project
        .envgrid("sync")
        .assert_exit_code(3)
        .assert_stderr_contains("max-tries")
        .assert_stderr_contains("alpha");

    let floors = project.minimal("alpha>=1.0 beta>=1.0").floors("");
    assert_eq!(floors.tested(), ["alpha 1.0 1.5 import", "beta 1.0 1.0 -"]);
    assert!(
        floors.row("alpha")["detail"]
            .to_string()
            .contains("NoLongerThere"),
        "{}",
        floors.row("alpha")
    );
}

#[test]
fn the_owner_of_the_deepest_frame_is_to_blame() {
    let project = need!(Project::runnable());
    // Only the `RECORD` file shows that the module `helpers` belongs to `beta`.
    project
        .index
        .publish(Package::new("alpha", "1.0").on_import("import helpers; helpers.start()"))
        .releases("alpha", &["2.0"])
        .publish(Package::new("beta", "1.0").file("helpers.py", "def start(): 1 / 0"))
        .releases_with("beta", &["2.0", "3.0"], |package| {
            package.file("helpers.py", "def start(): pass")
        });
    project.minimal("alpha>=1.0 beta>=1.0");

    assert_eq!(
        project.floors("").tested(),
        ["alpha 1.0 1.0 -", "beta 1.0 2.0 import"]
    );
}

#[test]
fn the_module_that_the_error_names_is_the_next_suspect() {
    let project = need!(Project::runnable());
    project
        .index
        .releases_with("alpha", &["1.0", "2.0"], |package| {
            package.on_import("from beta import novelty")
        })
        .releases("beta", &["1.0"])
        .releases_with("beta", &["2.0", "3.0"], |package| {
            package.on_import("novelty = 1")
        });
    project.minimal("alpha>=1.0 beta>=1.0");

    assert_eq!(
        project.floors("").tested(),
        ["alpha 1.0 1.0 -", "beta 1.0 2.0 import"]
    );
}

#[test]
fn a_dependency_of_a_dependency_is_raised_instead_of_a_floor() {
    let project = need!(Project::runnable());
    project
        .index
        .releases_with("alpha", &["1.0", "2.0"], |package| {
            package.requires("beta").on_import("import beta")
        })
        .releases_with("beta", &["1.0"], broken)
        .publish(Package::new("beta", "2.0").uploaded("2026-03-01"))
        .publish(Package::new("beta", "3.0").uploaded("2026-03-10"));

    assert_eq!(
        project.minimal("alpha>=1.0").installed(""),
        "alpha==1.0 beta==2.0"
    );
}

#[test]
fn setuptools_is_added_for_a_dependency_and_never_for_the_project() {
    let project = need!(Project::runnable());
    project
        .index
        .publish(Package::new("alpha", "1.0").on_import("import pkg_resources"))
        .releases("alpha", &["2.0"])
        .publish(Package::new("setuptools", "70.0").file("pkg_resources/__init__.py", ""))
        .publish(Package::new("setuptools", "82.0").uploaded("2026-03-01"));
    project
        .minimal("alpha>=1.0")
        .envgrid("sync")
        .assert_success()
        .assert_stderr_contains("setuptools")
        .assert_stderr_contains("pkg_resources");
    assert_eq!(project.installed(""), "alpha==1.0 setuptools==70.0");

    project.source(
        Package::new("app", "1.0")
            .requires("alpha>=2")
            .on_import("import pkg_resources"),
    );
    project
        .manifest("matrix.requires = ['minimal']")
        .tests("import app");
    project
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("No module named 'pkg_resources'");
}

#[test]
fn a_floor_stays_if_the_newest_release_fails_the_same_way() {
    let project = need!(Project::runnable());
    project
        .index
        .releases_with("alpha", &["1.0", "2.0", "3.0"], |package| {
            package.on_import("raise OSError('no display')")
        })
        .releases_with("beta", &["1.0"], broken)
        .releases("beta", &["2.0"]);
    project
        .minimal("alpha>=1.0 beta>=1.0")
        .envgrid("sync")
        .assert_success()
        .assert_stderr_contains("no display");

    assert_eq!(
        project.floors("").tested(),
        ["alpha 1.0 1.0 -", "beta 1.0 2.0 import"]
    );
}

#[test]
fn the_manifest_can_say_what_to_import() {
    let project = need!(Project::runnable());
    project
        .index
        .releases_with("alpha", &["1.0"], broken)
        .releases("alpha", &["2.0"])
        .publish(Package::new("beta", "1.0").file("beta/core.py", "1 / 0"))
        .publish(Package::new("beta", "2.0").file("beta/core.py", ""));
    project.minimal("alpha>=1.0 beta>=1.0");
    assert_eq!(
        project.floors("").tested(),
        ["alpha 1.0 2.0 import", "beta 1.0 1.0 -"]
    );

    project.set("deps.package = { alpha.import = false, beta.import = 'beta.core' }");
    assert_eq!(
        project.floors("").tested(),
        ["alpha 1.0 1.0 -", "beta 1.0 2.0 import"]
    );
}

#[test]
fn an_import_that_ends_the_interpreter_is_a_failure_and_a_noisy_one_is_not() {
    let project = need!(Project::runnable());
    project
        .index
        .publish(Package::new("alpha", "1.0").on_import("print('{ Traceback', end='')"))
        .publish(Package::new("beta", "1.0").on_import("import os; os._exit(9)"));
    project
        .index
        .releases("alpha", &["2.0"])
        .releases("beta", &["2.0"]);
    project.minimal("alpha>=1.0 beta>=1.0");

    assert_eq!(
        project.floors("").tested(),
        ["alpha 1.0 1.0 -", "beta 1.0 2.0 import"]
    );
}

#[test]
fn the_projects_own_failure_is_never_repaired() {
    let project = need!(Project::runnable());
    project
        .index
        .releases("alpha", &["1.0"])
        .publish(Package::new("alpha", "2.0").on_import("novelty = 1"));
    project.source(
        Package::new("app", "1.0")
            .requires("alpha>=1.0")
            .on_import("from alpha import novelty"),
    );
    project
        .manifest("matrix.requires = ['minimal']")
        .tests("import app");

    project
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("novelty");
    assert_eq!(project.record("minimal")["packages"]["alpha"], "1.0");
}
