//! Tests `floors --find`, which searches for the lowest versions that pass the tests.

use std::fs;

use crate::support::tools::{
    Missing, {self},
};
use crate::support::{Floors, Package, Project, need};

/// The start of each test script. `a` and `b` are major versions, and `seen` lists the earlier
/// runs. The trace file is outside the checkout, so writing it does not change the project.
const PRELUDE: &str = "import pathlib, sys, time
import alpha, beta
a, b = int(float(alpha.__version__)), int(float(beta.__version__))
trace = pathlib.Path('../trace')
seen = trace.read_text().split() if trace.exists() else []
this = f'{a},{b}'
trace.write_text('\\n'.join([*seen, this]))
";

/// Creates a project that declares a floor of 1.0 for `alpha` and `beta`. Both have releases up to
/// 6.0.
fn tested_by(code: &str) -> Result<Project, Missing> {
    let project = Project::runnable()?;
    for name in ["alpha", "beta"] {
        project
            .index
            .releases(name, &["1.0", "2.0", "3.0", "4.0", "5.0", "6.0"]);
    }
    project.write("requirements.txt", "alpha>=1.0\nbeta>=1.0");
    project.manifest("matrix.requires = ['minimal']\ndeps.runtime = ['-r requirements.txt']");
    project.tests(&format!("{PRELUDE}{code}"));
    Ok(project)
}

#[track_caller]
fn find(project: &Project, options: &str, code: i32) -> Floors {
    Floors::of(
        &project
            .envgrid(&format!("floors --find --json {options}"))
            .assert_exit_code(code)
            .json()[0],
    )
}

#[test]
fn a_false_floor_is_found_and_fixed_in_the_files_own_encoding() {
    let project = need!(tested_by("assert a >= 3, 'alpha is too old'"));
    let file = |floor: &str| -> Vec<u8> {
        let text = format!(
            "\u{feff}# alpha>=1.0 é\r\nAlpha  >= {floor} , <9  # since 1.0\r\n\r\nbeta>=1.0"
        );
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    let on_disk = || fs::read(project.path("requirements.txt")).unwrap();
    project
        .write_bytes("requirements.txt", file("1.0"))
        .envgrid("run")
        .assert_exit_code(1);

    let floors = find(&project, "", 1);
    assert_eq!(floors.found(), ["alpha 3.0", "beta 1.0"]);
    assert_eq!(floors.tested(), ["alpha 1.0 1.0 -", "beta 1.0 1.0 -"]);
    assert_eq!(on_disk(), file("1.0"));
    assert_eq!(project.record("minimal")["outcome"], "failed");
    assert_eq!(project.installed(""), "alpha==1.0 beta==1.0");

    project
        .envgrid("floors --find --write")
        .assert_success()
        .assert_stderr_contains("requirements.txt");
    assert_eq!(on_disk(), file("3.0"));
    project.envgrid("run").assert_success();
    assert_eq!(find(&project, "", 0).found(), ["alpha 3.0", "beta 1.0"]);
}

#[test]
fn only_the_version_changes_in_pyproject() {
    let project = need!(tested_by("assert b >= 2, 'beta is too old'"));
    project.source(Package::new("app", "1.0"));
    let file = |floor: &str| {
        let lines = [
            "[project]",
            "name = 'app'",
            "version = '1.0'",
            "description = 'Works with beta>=1.0'",
            "dependencies = [",
            "  'alpha>=1.0',   # not beta>=1.0",
            &format!("\t\"beta >={floor}; python_version >= \\\"3.1\\\"\" ,"),
            "]",
            "[build-system]",
            "requires = []",
            "build-backend = 'backend'",
            "backend-path = ['.']",
        ];
        lines.join("\r\n")
    };
    project.write_bytes("pyproject.toml", file("1.0"));
    project.manifest(
        &project
            .read("envgrid.toml")
            .replace("-r requirements.txt", "-e ."),
    );

    project.envgrid("floors --find --write").assert_success();
    assert_eq!(
        fs::read_to_string(project.path("pyproject.toml")).unwrap(),
        file("2.0")
    );
}

#[test]
fn packages_that_only_work_together_are_raised_together() {
    let project = need!(tested_by("sys.exit(a < 3 or b < 2)"));
    assert_eq!(find(&project, "", 1).found(), ["alpha 3.0", "beta 2.0"]);
}

#[test]
fn the_newest_releases_need_not_pass() {
    let project = need!(tested_by(
        "assert 2 <= a <= 4, 'alpha does not fit'\nassert b < 6"
    ));
    assert_eq!(find(&project, "", 1).found(), ["alpha 2.0", "beta 1.0"]);
}

#[test]
fn a_failure_that_no_version_fixes_changes_nothing() {
    let project = need!(tested_by("sys.exit('a plain bug')"));
    project.envgrid("floors --find --write").assert_exit_code(1);
    assert_eq!(project.read("requirements.txt"), "alpha>=1.0\nbeta>=1.0\n");
}

#[test]
fn a_flaky_failure_is_not_evidence() {
    let project = need!(tested_by(
        "assert a >= 3 and this in seen, 'alpha is too old'"
    ));
    assert_eq!(find(&project, "", 1).found(), ["alpha 3.0", "beta 1.0"]);
}

#[test]
fn a_lucky_pass_is_not_evidence() {
    let project = need!(tested_by(
        "assert a >= 3 or (a == 2 and this not in seen), 'alpha is too old'"
    ));
    assert_eq!(find(&project, "", 1).found(), ["alpha 3.0", "beta 1.0"]);
}

#[test]
fn a_failed_download_is_not_evidence() {
    let project = need!(tested_by("assert a >= 3, 'alpha is too old'"));
    project.index.go_down("/files/alpha-3.0");
    project
        .envgrid("floors --find --write")
        .assert_exit_code(3)
        .assert_stderr_contains("is down");

    project.index.recover();
    assert_eq!(find(&project, "", 1).found(), ["alpha 3.0", "beta 1.0"]);
}

#[test]
fn an_edit_to_the_tests_restarts_the_search() {
    let project = need!(tested_by("assert a >= 2, 'alpha is too old'"));
    assert_eq!(find(&project, "", 1).found(), ["alpha 2.0", "beta 1.0"]);

    project.write("tests.py", PRELUDE);
    assert_eq!(find(&project, "", 0).found(), ["alpha 1.0", "beta 1.0"]);
}

#[cfg(unix)]
#[test]
fn after_ctrl_c_no_finished_trial_is_repeated() {
    const TESTS: &str = "if pathlib.Path('../hold').exists() and len({*seen, this}) == 3:
    pathlib.Path('../holding').touch()
    time.sleep(300)
assert a >= 4, 'alpha is too old'";
    let undisturbed = need!(tested_by(TESTS));
    find(&undisturbed, "", 1);

    let project = need!(tested_by(TESTS));
    let [hold, holding] = ["hold", "holding"].map(|name| project.outside(name));
    fs::write(&hold, "").unwrap();
    let mut search = project.envgrid("floors --find").spawn();
    search.wait_for_file(holding);
    search.signal(libc::SIGINT);
    search.assert_exit_code(130);
    fs::remove_file(hold).unwrap();
    assert_eq!(find(&project, "", 1).found(), ["alpha 4.0", "beta 1.0"]);

    // Only the interrupted trial runs a second time.
    let (once, resumed) = (runs(&undisturbed), runs(&project));
    assert_eq!(
        resumed.len(),
        once.len() + 1,
        "{resumed:?} against {once:?}"
    );
}

/// Returns the versions that each test run has used so far.
#[cfg(unix)]
fn runs(project: &Project) -> Vec<String> {
    project
        .read("../trace")
        .lines()
        .map(str::to_owned)
        .collect()
}

#[test]
fn lower_looks_below_the_declared_floors() {
    let project = need!(tested_by("assert a >= 2 and b >= 4"));
    project.write("requirements.txt", "alpha>=5.0\nbeta>=4.0");
    assert_eq!(find(&project, "", 0).found(), ["alpha 5.0", "beta 4.0"]);
    assert_eq!(
        find(&project, "--lower", 0).found(),
        ["alpha 2.0", "beta 4.0"]
    );

    project
        .envgrid("floors --find --lower --write")
        .assert_success();
    assert_eq!(project.read("requirements.txt"), "alpha>=2.0\nbeta>=4.0\n");
}

#[test]
fn the_written_floor_is_true_for_every_python() {
    let [first, second] = need!(tools::two_pythons())
        .each_ref()
        .map(|python| &python.version);
    let code =
        format!("assert a >= (3 if sys.version.startswith('{first}.') else 2), 'alpha is too old'");
    let project = need!(tested_by(&code));
    project.set(&format!("matrix.python = ['{first}', '{second}']"));

    let output = project
        .envgrid("floors --find --write --json")
        .assert_success();
    assert_eq!(
        Floors::of(&output.json()[0]).found(),
        ["alpha 3.0", "beta 1.0"]
    );
    assert_eq!(
        Floors::of(&output.json()[1]).found(),
        ["alpha 2.0", "beta 1.0"]
    );
    let tells = |line: &str| {
        ["alpha", "2.0", "3.0"]
            .iter()
            .all(|word| line.contains(word))
    };
    assert!(output.stderr.lines().any(tells), "{output}");
    assert_eq!(project.read("requirements.txt"), "alpha>=3.0\nbeta>=1.0\n");
}

#[test]
fn a_release_that_cannot_be_uninstalled_does_not_end_the_search() {
    let project = need!(tested_by("assert a >= 2, 'alpha is too old'"));
    let metadata = "Metadata-Version: 1.1\nName: alpha\nVersion: 1.0";
    let with_litter = Package::new("alpha", "1.0").file("alpha.egg-info/PKG-INFO", metadata);
    project.index.republish(with_litter);
    assert_eq!(find(&project, "", 1).found(), ["alpha 2.0", "beta 1.0"]);
}
