//! Tests `floors`, which shows the declared versions, the tested versions, and why they differ.

mod untested;

use crate::support::{Package, Project, need};

#[test]
fn every_difference_has_its_reason() {
    let project = need!(Project::runnable());
    project
        .index
        .releases("equal", &["1.0"])
        .releases("forced", &["1.0"])
        .releases("unfloored", &["1.0"])
        .publish(Package::new("withdrawn", "1.0").yanked())
        .publish(Package::new("ancient", "1.0").requires_python("<3"))
        .publish(Package::new("foreign", "1.0").tag("cp27-cp27m-win32"))
        .releases("held", &["1.0"])
        .releases_with("holder", &["1.0", "2.0"], |package| {
            package.requires("held>=2")
        })
        .publish(
            Package::new("unbuildable", "1.0").on_build("raise SystemExit('use_2to3 is invalid')"),
        )
        .publish(Package::new("crashing", "1.0").on_import("1 / 0"));
    let floored = "ancient crashing equal forced foreign held skipped unbuildable withdrawn";
    let mut runtime = String::from("unfloored holder>=1.0");
    for name in floored.split(' ') {
        project.index.releases(name, &["2.0", "3.0"]);
        runtime += &format!(" {name}>=1.0");
    }
    project
        .index
        .releases("unfloored", &["2.0"])
        .releases("checker", &["1.0", "2.0"]);
    project
        .minimal(&runtime)
        .set("deps.pin = ['forced==3.0']\ndeps.tools = ['checker>=1']");

    assert_eq!(
        project.floors("").tested(),
        [
            "ancient 1.0 2.0 python",
            "crashing 1.0 2.0 import",
            "equal 1.0 1.0 -",
            "forced 1.0 3.0 forced",
            "foreign 1.0 2.0 no-wheel",
            "held 1.0 2.0 conflict",
            "holder 1.0 1.0 -",
            "skipped 1.0 2.0 no-release",
            "unbuildable 1.0 2.0 build",
            "unfloored - 2.0 no-floor",
            "withdrawn 1.0 2.0 yanked",
        ]
    );
    let table = project.envgrid("floors").assert_success();
    let row = table
        .stdout
        .lines()
        .find(|line| line.contains("withdrawn"))
        .unwrap_or_default();
    assert!(
        ["1.0", "2.0", "yanked"]
            .iter()
            .all(|word| row.contains(word)),
        "{table}"
    );
}

#[test]
fn a_floor_raised_by_another_is_printed_recorded_and_refused_when_strict() {
    let project = need!(Project::runnable());
    project
        .index
        .releases("alpha", &["1.0", "1.5", "2.0"])
        .releases_with("beta", &["1.0", "2.0"], |package| {
            package.requires("alpha>=1.5")
        });
    project.minimal("alpha>=1.0 beta>=1.0").tests("");

    let floors = project.floors("");
    assert_eq!(
        floors.tested(),
        ["alpha 1.0 1.5 conflict", "beta 1.0 1.0 -"]
    );
    assert!(
        floors.row("alpha")["detail"].to_string().contains("beta"),
        "{}",
        floors.row("alpha")
    );
    project
        .envgrid("floors --strict")
        .assert_exit_code(1)
        .assert_stderr_contains("alpha");

    let tells = |text: &str| {
        ["alpha", "1.0", "1.5", "beta"]
            .iter()
            .all(|word| text.contains(word))
    };
    let output = project.envgrid("run").assert_success();
    assert_eq!(
        output.stderr.lines().filter(|line| tells(line)).count(),
        1,
        "{output}"
    );
    let record = project.record("minimal");
    assert!(tells(&record["notes"].to_string()), "{record:#}");

    project
        .set("deps.strict-floors = true")
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("strict-floors");
    assert_eq!(project.record("minimal")["outcome"], "failed");
}

#[test]
fn strict_lets_a_missing_release_and_a_forced_pin_pass() {
    let project = need!(Project::runnable());
    project
        .index
        .releases("alpha", &["1.1", "2.0"])
        .releases("beta", &["1.0", "2.0"]);
    project.minimal("alpha>=1.0 beta>=1.0").tests("");
    project.set("deps.pin = ['beta==2.0']\ndeps.strict-floors = true");
    project.envgrid("floors --strict").assert_success();
    project.envgrid("run").assert_success();

    let rows = project
        .minimal("alpha>=1.0 beta")
        .envgrid("floors --strict --json")
        .assert_exit_code(1)
        .json();
    assert!(rows.to_string().contains("no-floor"), "{rows:#}");
}

#[test]
fn only_minimal_cells_have_floors() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0", "2.0"]);
    project.manifest("matrix.requires = ['minimal', 'latest']\ndeps.runtime = ['alpha>=1']");

    let floors = project.floors("");
    assert_eq!(floors.lines(&["name", "tested", "reason"]), ["alpha 1.0 -"]);
    project.envgrid("floors --strict").assert_success();
}

#[test]
fn search_options_require_find() {
    let project = Project::new();
    project.minimal("alpha>=1");
    for option in ["--write", "--lower"] {
        project
            .envgrid("floors")
            .arg(option)
            .assert_exit_code(2)
            .assert_stderr_contains("--find");
    }
}
