//! Tests `bounds`, `ci propose` and the weekly pipeline, which keep the declared ranges true.

use crate::support::tools::{self, Missing};
use crate::support::{Package, Project, need};

const PATCH: &str = ".envgrid/.bounds/bounds.patch";

/// Creates a repository whose tests fail with `alpha` 4.x, which is not released yet.
fn repository() -> Result<Project, Missing> {
    tools::program("git")?;
    let project = Project::runnable()?;
    project
        .index
        .releases("alpha", &["1.0", "2.0", "3.0"])
        .releases("beta", &["1.0", "2.0"]);
    project
        .write("requirements.txt", "alpha>=1.0\nbeta>=1.0")
        .manifest("matrix.requires = ['minimal', 'latest']\ndeps.runtime = ['-r requirements.txt']")
        .tests("import alpha, beta\nassert alpha.__version__[0] != '4', 'no *parse*'");
    for command in ["init -b main", "add .", "commit -m First"] {
        git(&project, command);
    }
    Ok(project)
}

#[track_caller]
fn git(project: &Project, command: &str) -> String {
    let arguments = format!("-c user.name=a -c user.email=a@example.invalid {command}");
    project.call("git", &arguments).assert_success().stdout
}

/// Publishes a release, and moves the clock to the next day.
fn release(project: &mut Project, version: &str, [day, next_day]: [&'static str; 2]) {
    let package = Package::new("alpha", version).uploaded(day);
    project.index.publish(package);
    project.now = next_day;
}

#[test]
fn a_good_week_leaves_nothing_and_a_bad_release_leaves_a_patch() {
    let mut project = need!(repository());
    project
        .envgrid("bounds")
        .assert_success()
        .assert_stderr_contains("all is well");
    assert!(!project.path(".envgrid/.bounds").exists());

    release(&mut project, "4.0", ["2026-09-01", "2026-09-02T00:00:00Z"]);
    project.envgrid("bounds").assert_exit_code(1);
    assert_eq!(project.read("requirements.txt"), "alpha>=1.0\nbeta>=1.0\n");
    let account = project.read(".envgrid/.bounds/bounds.md");
    for text in ["alpha 4.0 breaks latest", "3.0 is the last", r"\*parse\*"] {
        assert!(account.contains(text), "{account}");
    }
    git(&project, &format!("apply {PATCH}"));
    assert_eq!(
        project.read("requirements.txt"),
        "alpha>=1.0,!=4.0\nbeta>=1.0\n"
    );
    project.envgrid("bounds").assert_success();
    assert!(!project.path(PATCH).exists());
}

#[test]
fn without_a_record_it_compares_with_an_earlier_date_and_also_raises_floors() {
    let mut project = need!(repository());
    release(&mut project, "4.0", ["2026-09-01", "2026-09-02T00:00:00Z"]);
    release(&mut project, "4.1", ["2026-09-03", "2026-09-04T00:00:00Z"]);
    project.append("tests.py", "assert beta.__version__ >= '2'");
    project.envgrid("bounds --write").assert_exit_code(1);
    assert_eq!(
        project.read("requirements.txt"),
        "alpha>=1.0,!=4.0,!=4.1\nbeta>=2.0\n"
    );
    project.envgrid("bounds").assert_success();
}

#[test]
fn a_fault_of_the_project_gets_an_account_and_no_patch() {
    let project = need!(repository());
    project.append("tests.py", "raise KeyError('a plain bug')");
    project
        .envgrid("bounds --write")
        .assert_exit_code(1)
        .assert_stdout_contains("Failures that no change of bounds mends");
    assert!(!project.path(PATCH).exists());
    assert_eq!(project.read("requirements.txt"), "alpha>=1.0\nbeta>=1.0\n");
}

#[cfg(unix)]
#[test]
fn one_pull_request_is_opened_and_then_updated() {
    let mut project = need!(repository());
    git(&project, "init --bare ../origin");
    git(&project, "remote add origin ../origin");
    let gh = project.script(
        "../bin/gh",
        r#"
        #!/bin/sh
        echo "$1 $2" >> trace
        case $2 in
        list) cat ../open 2>/dev/null || echo '[{"number": 3, "isCrossRepository": true}]' ;;
        create) echo '[{"number": 7}]' > ../open ;;
        edit) test "$3" = 7 ;;
        esac
        "#,
    );
    let path = format!(
        "{}:{}",
        gh.parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let proposed =
        |project: &Project| git(project, "-C ../origin show envgrid/bounds:requirements.txt");

    release(&mut project, "4.0", ["2026-09-01", "2026-09-02T00:00:00Z"]);
    let call = project.envgrid("bounds --pull-request github");
    call.env("PATH", &path)
        .assert_exit_code(1)
        .assert_stderr_contains("opened");
    assert_eq!(proposed(&project), "alpha>=1.0,!=4.0\nbeta>=1.0\n");

    release(&mut project, "4.1", ["2026-09-03", "2026-09-04T00:00:00Z"]);
    project.envgrid("bounds").assert_exit_code(1);
    let call = project.envgrid("ci propose github");
    call.env("PATH", &path)
        .assert_success()
        .assert_stderr_contains("updated");
    assert_eq!(proposed(&project), "alpha>=1.0,!=4.0,!=4.1\nbeta>=1.0\n");
    assert_eq!(
        project.take_trace(),
        ["pr list", "pr create", "pr list", "pr edit"]
    );
    assert_eq!(git(&project, "status --short --untracked-files=no"), "");
}

#[test]
fn only_a_weekly_pipeline_that_opens_pull_requests_may_write() {
    let project = Project::new();
    project.manifest("ci.install = 'true'");
    let file = ".github/workflows/envgrid-weekly.yml";
    project
        .envgrid("ci generate github --weekly")
        .assert_success();
    assert!(project.read(file).contains("envgrid bounds"));
    assert!(!project.read(file).contains(": write"));

    project.set("ci.pull-request = true");
    project
        .envgrid("ci generate github --weekly --check")
        .assert_exit_code(1)
        .assert_stderr_contains("ci generate github --weekly");
    project
        .envgrid("ci generate github --weekly")
        .assert_success();
    assert!(project.read(file).contains("pull-requests: write"));
    assert!(project.read(file).contains("envgrid ci propose github"));
}
