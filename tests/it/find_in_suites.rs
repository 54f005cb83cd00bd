//! Tests how `floors --find` uses the evidence of a pytest run, and the reasons that it gives.

use serde_json::Value;

use crate::support::tools::Missing;
use crate::support::{Floors, Package, Project, Pytest, need};

const RELEASES: [&str; 6] = ["1.0", "2.0", "3.0", "4.0", "5.0", "6.0"];

/// The last test stands for the rest of a long suite. It counts the runs of the whole suite.
const SLOW_TESTS: &str = "
    def test_slow():
        with open('../whole', 'a') as whole: whole.write('.')
";

/// Creates a project with these runtime requirements and tests. `v(module)` is a major version.
fn suite(requirements: &str, tests: &str) -> Result<Project, Missing> {
    let project = Pytest::available()?;
    project
        .write("requirements.txt", &requirements.replace(' ', "\n"))
        .manifest(
            "
            matrix.requires = ['minimal']
            deps = { runtime = ['-r requirements.txt'], tools = ['pytest'] }
            step = [{ name = 'tests', run = 'pytest -q -p no:cacheprovider' }]
            ",
        )
        .write(
            "test_a.py",
            "import pytest\ndef v(name): return int(float(__import__(name).__version__))",
        )
        .append("test_a.py", tests)
        .write("test_z.py", SLOW_TESTS);
    Ok(project)
}

fn plain_suite(tests: &str) -> Result<Project, Missing> {
    let project = suite("alpha>=1.0 beta>=1.0", tests)?;
    project
        .index
        .releases("alpha", &RELEASES)
        .releases("beta", &RELEASES);
    Ok(project)
}

/// Returns the result for the only cell.
#[track_caller]
fn find(project: &Project, code: i32) -> Value {
    let output = project
        .envgrid("floors --find --write --json")
        .assert_exit_code(code);
    output.json()[0].take()
}

#[track_caller]
fn kind<'a>(floors: &'a Floors, name: &str) -> &'a Value {
    &floors.row(name)["cause"]["kind"]
}

#[test]
fn separate_failures_get_separate_reasons_in_two_runs_of_the_suite() {
    let project = need!(plain_suite(
        "
        def test_alpha(): assert v('alpha') >= 4, 'alpha cannot parse'
        def test_beta(): assert v('beta') >= 3, 'beta cannot print'
        "
    ));
    let output = project.envgrid("floors --find --json").assert_exit_code(1);
    output.assert_stderr_contains("of only the failing tests");
    let floors = Floors::of(&output.json()[0]);
    assert_eq!(floors.found(), ["alpha 4.0", "beta 3.0"]);
    for (name, why) in [
        (
            "alpha",
            "alpha 3.0 fails: AssertionError: alpha cannot parse",
        ),
        ("beta", "beta 2.0 fails: AssertionError: beta cannot print"),
    ] {
        let cause = &floors.row(name)["cause"];
        assert_eq!(cause["why"], why);
        assert_eq!(cause["kind"], "false-floor");
        assert_eq!(cause["tests"][0], format!("test_a.py::test_{name}"));
    }
    assert_eq!(project.read("../whole"), "..");
}

#[test]
fn the_record_of_a_red_run_saves_the_first_run_of_the_suite() {
    let project = need!(plain_suite("def test_a(): assert v('beta') >= 2"));
    project.envgrid("run").assert_exit_code(1);
    assert_eq!(
        Floors::of(&find(&project, 0)).found(),
        ["alpha 1.0", "beta 2.0"]
    );
    assert_eq!(project.read("../whole"), "..");
}

#[test]
fn a_package_that_was_dragged_along_is_lowered_again() {
    let project = need!(suite(
        "alpha>=1.0 beta>=1.0",
        "def test_a(): assert v('alpha') >= 2 and v('beta') >= 3"
    ));
    project.index.releases("beta", &RELEASES);
    for (version, needs) in [("1.0", "1"), ("2.0", "2"), ("3.0", "5"), ("4.0", "6")] {
        let alpha = Package::new("alpha", version).requires(&format!("beta>={needs}"));
        project.index.publish(alpha);
    }
    find(&project, 0);
    assert_eq!(project.read("requirements.txt"), "alpha>=2.0\nbeta>=3.0\n");
}

#[test]
fn a_test_that_also_fails_with_the_latest_versions_is_no_evidence() {
    let project = need!(plain_suite(
        "
        def test_bug(): raise KeyError('a plain bug')
        def test_alpha(): assert v('alpha') >= 2
        "
    ));
    project
        .envgrid("floors --find --write")
        .assert_success()
        .assert_stderr_contains("also failed with the latest versions");
    assert_eq!(project.read("requirements.txt"), "alpha>=2.0\nbeta>=1.0\n");
}

#[test]
fn flaky_tests_and_network_errors_are_no_evidence() {
    let project = need!(plain_suite(
        "
        import os
        def test_flaky():
            is_first = not os.path.exists('../seen')
            open('../seen', 'w').close()
            assert not is_first
        def test_network():
            if v('beta') < 5: raise ConnectionError('no route')
        def test_alpha(): assert v('alpha') >= 2
        "
    ));
    find(&project, 0);
    assert_eq!(project.read("requirements.txt"), "alpha>=2.0\nbeta>=1.0\n");
}

#[test]
fn a_test_that_fails_only_after_another_is_run_with_it() {
    let project = need!(plain_suite(
        "
        state = []
        def test_first(): state.append(v('alpha'))
        def test_second(): assert all(major >= 3 for major in state)
        "
    ));
    assert_eq!(
        Floors::of(&find(&project, 0)).found(),
        ["alpha 3.0", "beta 1.0"]
    );
    assert!(project.read("../whole").len() <= 4);
}

#[test]
fn a_warning_and_a_missing_floor_are_told_from_a_false_floor() {
    let project = need!(suite(
        "alpha>=1.0 beta",
        "
        @pytest.mark.filterwarnings('error')
        def test_alpha(): __import__('alpha').work()
        def test_beta(): assert v('beta') >= 2
        "
    ));
    let warns = "import warnings\ndef work(): warnings.warn('old', DeprecationWarning)";
    let later = |package: Package| package.uploaded("2025-06-01");
    project
        .index
        .publish(Package::new("alpha", "1.0").on_import(warns))
        .publish(Package::new("alpha", "2.0").on_import("def work(): pass"))
        .releases("beta", &["1.0"])
        .releases_with("beta", &["2.0", "3.0"], later);
    let floors = Floors::of(&find(&project, 0));
    assert_eq!(kind(&floors, "alpha"), "warning");
    assert_eq!(kind(&floors, "beta"), "no-floor");
    assert_eq!(project.read("requirements.txt"), "alpha>=2.0\nbeta>=2.0\n");
}

#[test]
fn a_missing_upper_bound_further_down_is_named() {
    let project = need!(suite(
        "alpha>=1.0 beta>=1.0",
        "def test_a(): __import__('alpha').work()"
    ));
    let alpha = |version, code| {
        let package = Package::new("alpha", version).requires("gamma");
        package.on_import(&format!("import gamma\ndef work(): {code}"))
    };
    project
        .index
        .publish(alpha("1.0", "gamma.old()").uploaded("2025-02-01"))
        .publish(alpha("2.0", "pass").uploaded("2025-05-01"))
        .publish(Package::new("beta", "1.0").uploaded("2025-04-01"))
        .publish(Package::new("gamma", "1.0").on_import("def old(): pass"))
        .publish(Package::new("gamma", "2.0").uploaded("2025-03-01"));
    let floors = Floors::of(&find(&project, 0));
    assert_eq!(kind(&floors, "alpha"), "upper-bound");
    let why = floors.row("alpha")["cause"]["why"].as_str().unwrap();
    assert!(why.contains("works with gamma 1.0"), "{why}");
}

#[test]
fn a_tool_that_needs_more_than_the_project_raises_no_floor() {
    let project = need!(suite(
        "alpha>=1.0",
        "def test_a(): __import__('helper').work()"
    ));
    let helper = |version, code| {
        Package::new("helper", version).on_import(&format!("import alpha\ndef work(): {code}"))
    };
    project
        .index
        .releases("alpha", &["1.0"])
        .publish(Package::new("alpha", "2.0").on_import("def new(): pass"))
        .publish(helper("1.0", "pass"))
        .publish(helper("2.0", "alpha.new()"));
    let manifest = project.read("envgrid.toml");
    project.manifest(&manifest.replace("['pytest']", "['pytest', 'helper']"));
    project
        .envgrid("floors --find --write")
        .assert_exit_code(1)
        .assert_stderr_contains("add `helper<=1.0` to the tools");
    assert_eq!(project.read("requirements.txt"), "alpha>=1.0\n");
}

#[test]
fn bisect_runs_only_the_failing_tests_of_a_plain_pytest_step() {
    let project = need!(suite("alpha", "def test_a(): assert v('alpha') < 4"));
    let later = |package: Package| package.uploaded("2026-02-01");
    project
        .index
        .releases("alpha", &RELEASES[..1])
        .releases_with("alpha", &RELEASES[1..], later);
    project.manifest(&project.read("envgrid.toml").replace("minimal", "latest"));
    let found = project
        .envgrid("bisect --json --good 2026-01-15 --bad 2026-03-15")
        .assert_success()
        .json();
    assert_eq!(found["culprits"][0]["bad"], "4.0");
    assert_eq!(found["culprits"][0]["tests"][0], "test_a.py::test_a");
    assert!(project.read("../whole").len() <= 2);
}
