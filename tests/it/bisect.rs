//! Tests `bisect` and `diff`, which find the upgrade that made a cell fail.

use serde_json::{Value, json};

use crate::support::tools::Missing;
use crate::support::{Package, Project, need};

const ENDS: &str = "--good 2026-01-15 --bad 2026-03-15";

/// Creates a project with `count` packages at 1.0, which have later releases in February. In
/// `code`, `v(n)` is the major version of the nth package, and `run` counts the runs from 1.
fn project_with_upgrades(count: usize, later: &[&str], code: &str) -> Result<Project, Missing> {
    let project = Project::runnable()?;
    let names: Vec<String> = (0..count).map(|number| format!("p{number:02}")).collect();
    for name in &names {
        project
            .index
            .publish(Package::new(name, "1.0").uploaded("2026-01-01"));
        for version in later {
            project
                .index
                .publish(Package::new(name, version).uploaded("2026-02-01"));
        }
    }
    project.manifest(&format!(
        "deps.runtime = {names:?}\nstep = [{{ name = 't', run = ['python', 'check.py'] }}]"
    ));
    let prelude = "def v(n): return int(float(__import__(f'p{n:02}').__version__))\n\
                   with open('../runs', 'a') as runs: runs.write('.'); run = runs.tell()\n";
    project.write_bytes("check.py", format!("{prelude}{code}"));
    Ok(project)
}

fn bisect(project: &Project, code: i32) -> (Vec<String>, Value) {
    let found = project
        .envgrid(&format!("bisect --json {ENDS}"))
        .assert_exit_code(code)
        .json();
    let line = |change: &Value| {
        format!("{} {} {}", change["name"], change["good"], change["bad"]).replace('"', "")
    };
    let mut culprits: Vec<String> = found["culprits"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect();
    culprits.sort();
    (culprits, found)
}

#[test]
fn one_culprit_among_64_takes_at_most_12_runs() {
    let project = need!(project_with_upgrades(
        64,
        &["2.0", "3.0"],
        "assert v(41) < 2"
    ));
    let (culprits, found) = bisect(&project, 0);
    assert_eq!(culprits, ["p41 1.0 2.0"]);
    assert_eq!(found["runs"], project.read("../runs").len());
    assert!(found["runs"].as_u64() <= Some(12), "{found}");
}

#[test]
fn a_failing_pair_is_distinguished_from_an_independent_culprit() {
    let project = need!(project_with_upgrades(
        4,
        &["2.0", "3.0"],
        "assert not (v(0) >= 3 and v(2) >= 2) and v(3) < 3"
    ));
    let (culprits, found) = bisect(&project, 0);
    assert_eq!(culprits, ["p00 2.0 3.0", "p02 1.0 2.0", "p03 2.0 3.0"]);
    let with = |name: &str| {
        found["culprits"]
            .as_array()
            .unwrap()
            .iter()
            .find(|change| change["name"] == name)
            .unwrap()["with"]
            .clone()
    };
    assert_eq!([with("p00"), with("p03")], [json!(["p02"]), json!([])]);
}

#[test]
fn a_package_that_only_needs_the_culprit_is_not_blamed() {
    let project = need!(project_with_upgrades(2, &["2.0"], "assert v(1) < 2"));
    project.index.publish(
        Package::new("p00", "3.0")
            .requires("p01>=2")
            .uploaded("2026-02-02"),
    );
    let output = project.envgrid(&format!("bisect {ENDS}")).assert_success();
    assert!(
        output.stdout.contains("p01!=2.0") && !output.stdout.contains("p00"),
        "{}",
        output.stdout
    );
}

#[test]
fn a_flaky_failure_blames_no_unrelated_package() {
    for fluke in [3, 4] {
        let project = need!(project_with_upgrades(
            4,
            &["2.0", "3.0"],
            &format!("assert v(3) < 3 and run != {fluke}")
        ));
        assert_eq!(bisect(&project, 0).0, ["p03 2.0 3.0"]);
    }
}

#[test]
fn it_says_so_when_no_dependency_is_to_blame() {
    for (code, reason) in [
        ("assert False", "good versions too"),
        ("", "pass at the bad end"),
        ("assert run > 1", "now and then"),
    ] {
        let (culprits, found) = bisect(&need!(project_with_upgrades(2, &["2.0"], code)), 1);
        assert!(
            culprits.is_empty() && found["reason"].as_str().unwrap().contains(reason),
            "{found}"
        );
    }
}

#[test]
fn a_cell_that_turns_red_shows_what_changed_since_it_was_green() {
    let project = need!(project_with_upgrades(2, &["2.0"], "assert v(1) < 2"));
    project.envgrid("run --as-of 2026-01-15").assert_success();
    let red = project.envgrid("run").assert_exit_code(1);
    assert!(
        red.stderr.contains("package p01  1.0 -> 2.0"),
        "{}",
        red.stderr
    );

    let green = ".envgrid/default/last-green.json";
    let changed = json!([{ "name": "p00", "a": "1.0", "b": "2.0" }, { "name": "p01", "a": "1.0", "b": "2.0" }]);
    for ends in [
        format!("{green} .envgrid/default"),
        "2026-01-15 2026-03-15".to_owned(),
        format!("{green} now"),
    ] {
        assert_eq!(
            project
                .envgrid(&format!("diff --json {ends}"))
                .assert_success()
                .json()["packages"],
            changed
        );
    }
    assert_eq!(
        project
            .envgrid(&format!("bisect --json --good {green}"))
            .assert_success()
            .json()["culprits"][0]["name"],
        "p01"
    );
    project.envgrid("diff last-week now").assert_exit_code(2);
}
