//! Tests the versions that a minimal cell gets: floors, their era, tools, and the effect of the
//! index.

use serde_json::json;

use crate::support::tools::Missing;
use crate::support::{Index, Package, Project, need};

/// Creates a project whose clock is in 2040. Tests can then use eras that are later than the
/// release date of any interpreter, which would otherwise move them.
fn in_2040() -> Result<Project, Missing> {
    let mut project = Project::runnable()?;
    project.now = "2040-06-06T12:00:00Z";
    Ok(project)
}

/// Publishes 1.0, 2.0 and so on, one on each date.
fn publish_history(project: &Project, name: &str, dates: &[&str]) {
    for (major, date) in (1..).zip(dates) {
        project
            .index
            .publish(Package::new(name, &format!("{major}.0")).uploaded(date));
    }
}

#[test]
fn a_broken_old_dependency_of_a_dependency_matters_only_when_forced() {
    let project = need!(Project::runnable());
    project
        .index
        .releases_with("alpha", &["1.0", "2.0"], |package| package.requires("beta"))
        .publish(Package::new("beta", "0.1").on_build("raise SystemExit('beyond repair')"))
        .releases("beta", &["2.0"]);
    project.source(Package::new("project", "1.0").requires("alpha>=1.0"));
    project.manifest("matrix.requires = ['minimal']");
    assert_eq!(project.installed(""), "alpha==1.0 beta==2.0 project==1.0");

    let output = project
        .set("deps.pin = ['beta==0.1']")
        .envgrid("sync")
        .assert_exit_code(3);
    output
        .assert_stderr_contains("project -> alpha -> beta")
        .assert_stderr_contains("beyond repair");
}

#[test]
fn with_no_solution_the_chain_to_blame_is_shown() {
    let project = need!(Project::runnable());
    project
        .index
        .publish(Package::new("alpha", "1.0").requires("beta>=9"))
        .releases("beta", &["1.0"]);
    project.source(Package::new("project", "1.0").requires("alpha>=1.0"));
    project.manifest("matrix.requires = ['minimal']");

    project
        .envgrid("sync")
        .assert_exit_code(3)
        .assert_stderr_contains("project -> alpha -> beta")
        .assert_stderr_contains("pyproject.toml");
}

#[test]
fn every_kind_of_bound_gives_its_lowest_release() {
    let project = need!(Project::runnable());
    for name in ["above", "capped", "compatible", "exact", "series", "twice"] {
        project
            .index
            .releases(name, &["1.3", "1.4rc1", "1.4", "1.4.1", "1.10", "2.0"]);
    }
    project.minimal(
        "above>1.4 capped>=1.3,!=1.3,<2 compatible~=1.4 exact==1.10 series==1.4.* twice>=1.3 twice>=1.10",
    );

    assert_eq!(
        project.pins(""),
        json!({
            "above": "1.4.1", "capped": "1.4", "compatible": "1.4",
            "exact": "1.10", "series": "1.4", "twice": "1.10",
        })
    );
    project.envgrid("floors --strict").assert_success();
}

#[test]
fn packages_without_a_floor_resolve_at_the_era_and_tools_at_the_snapshot() {
    let project = need!(in_2040());
    project
        .index
        .publish(
            Package::new("alpha", "1.0")
                .uploaded("2030-01-01")
                .requires("indirect"),
        )
        .publish(Package::new("beta", "1.0").uploaded("2031-01-01"))
        .publish(Package::new("checker", "1.0").uploaded("2030-01-01"))
        .publish(
            Package::new("checker", "2.0")
                .uploaded("2039-01-01")
                .requires("plugin")
                .requires("indirect"),
        )
        .publish(Package::new("checker", "3.0").uploaded("2040-06-05"));
    for name in ["indirect", "plugin", "unfloored"] {
        publish_history(
            &project,
            name,
            &["2029-01-01", "2031-01-02", "2031-01-10", "2039-01-01"],
        );
    }
    project
        .minimal("alpha>=1 beta>=1 unfloored")
        .set("deps.tools = ['checker>=1']");

    assert_eq!(
        project.installed(""),
        "alpha==1.0 beta==1.0 checker==2.0 indirect==2.0 plugin==4.0 unfloored==2.0"
    );
}

#[test]
fn the_era_is_no_earlier_than_the_interpreter() {
    let project = need!(Project::runnable());
    project.index.publish(
        Package::new("alpha", "1.0")
            .uploaded("2018-01-01")
            .requires("beta"),
    );
    // Python 3.9 was released in October 2020, and 3.12 in October 2023.
    publish_history(
        &project,
        "beta",
        &["2017-01-01", "2020-12-01", "2023-12-01", "2024-06-01"],
    );
    project
        .minimal("alpha>=1")
        .set("matrix.python = ['3.9', '3.12']");
    project.set(if cfg!(windows) {
        "matrix.os = ['macos-14']"
    } else {
        "matrix.os = ['windows-2022']"
    });

    assert_eq!(project.pins("python=3.9")["beta"], "2.0");
    assert_eq!(project.pins("python=3.12")["beta"], "3.0");
}

#[test]
fn the_era_moves_up_only_until_there_is_a_solution() {
    let project = need!(in_2040());
    project.index.publish(
        Package::new("alpha", "1.0")
            .uploaded("2030-01-01")
            .requires("beta>=2"),
    );
    publish_history(
        &project,
        "beta",
        &["2029-01-01", "2030-05-01", "2039-01-01"],
    );

    assert_eq!(
        project.minimal("alpha>=1").pins(""),
        json!({ "alpha": "1.0", "beta": "2.0" })
    );
}

#[test]
fn the_era_moves_up_to_the_first_wheel_of_a_dependency() {
    let project = need!(in_2040());
    project
        .index
        .publish(
            Package::new("alpha", "1.0")
                .uploaded("2030-01-01")
                .requires("beta"),
        )
        .publish(
            Package::new("beta", "1.0")
                .uploaded("2029-01-01")
                .needs_compiler(),
        )
        .publish(
            Package::new("beta", "1.0")
                .uploaded("2029-01-01")
                .tag("cp27-cp27m-win32"),
        )
        .publish(Package::new("beta", "2.0").uploaded("2033-01-01").native())
        .publish(Package::new("beta", "3.0").uploaded("2033-02-01").native());

    assert_eq!(
        project.minimal("alpha>=1").installed(""),
        "alpha==1.0 beta==2.0"
    );
}

#[test]
fn an_old_sdist_is_built_with_the_tools_of_its_era() {
    let project = need!(in_2040());
    let alpha = Package::new("alpha", "1.0")
        .uploaded("2030-01-01")
        .build_requires("maker");
    project
        .index
        .publish(alpha.on_build("import maker; assert maker.__version__ == '2.0'"))
        .publish(Package::new("alpha", "2.0").uploaded("2035-01-01"));
    publish_history(
        &project,
        "maker",
        &["2028-01-01", "2029-01-01", "2039-01-01"],
    );

    assert_eq!(project.minimal("alpha>=1").installed(""), "alpha==1.0");
}

#[test]
fn an_sdist_is_passed_over_only_if_it_needs_a_compiler() {
    let project = need!(Project::runnable());
    project
        .index
        .publish(Package::new("pure", "1.0").on_build(""))
        .releases("pure", &["2.0"])
        .publish(Package::new("optional", "1.0").on_build(""))
        .publish(Package::new("compiled", "1.0").needs_compiler())
        .publish(Package::new("wanted", "1.0").needs_compiler());
    for name in ["optional", "compiled", "wanted"] {
        project
            .index
            .releases_with(name, &["2.0", "3.0"], Package::native);
    }
    project.minimal("pure>=1.0 optional>=1.0 compiled>=1.0 wanted>=1.0");
    project.set("deps.package.wanted.build-env = { WITH_EVERYTHING = '1' }");

    assert_eq!(
        project.floors("").tested(),
        [
            "compiled 1.0 2.0 no-wheel",
            "optional 1.0 1.0 -",
            "pure 1.0 1.0 -",
            "wanted 1.0 1.0 -"
        ]
    );
    assert_eq!(
        project.installed(""),
        "compiled==2.0 optional==1.0 pure==1.0 wanted==1.0"
    );
}

#[test]
fn an_older_tool_is_preferred_to_a_raised_floor_and_a_raise_is_reported() {
    let project = need!(Project::runnable());
    project
        .index
        .releases("alpha", &["1.0", "2.0", "3.0"])
        .releases("checker", &["1.0", "2.0"])
        .publish(Package::new("checker", "3.0").requires("alpha>=2"));
    project
        .minimal("alpha>=1.0")
        .set("deps.tools = ['checker']");
    assert_eq!(
        project.pins(""),
        json!({ "alpha": "1.0", "checker": "2.0" })
    );

    project
        .minimal("alpha>=1.0")
        .set("deps.tools = ['checker>=3']");
    project
        .envgrid("sync")
        .assert_success()
        .assert_stderr_contains("alpha")
        .assert_stderr_contains("checker");
    let floors = project.floors("");
    assert_eq!(floors.tested(), ["alpha 1.0 2.0 conflict"]);
    assert!(
        floors.row("alpha")["detail"]
            .to_string()
            .contains("checker"),
        "{}",
        floors.row("alpha")
    );
}

#[test]
fn another_platforms_cell_gets_its_own_wheels_and_is_not_tried() {
    let project = need!(Project::runnable());
    let (os, tag) = if cfg!(windows) {
        ("macos-14", "cp312-cp312-macosx_11_0_arm64")
    } else {
        ("windows-2022", "cp312-cp312-win_amd64")
    };
    project
        .index
        .publish(Package::new("alpha", "1.0").tag("cp312-cp312-manylinux2014_x86_64"))
        .publish(Package::new("alpha", "1.5").tag(&tag.replace("cp312", "cp311")))
        .releases_with("alpha", &["2.0", "3.0"], |package| package.tag(tag))
        .publish(Package::new("beta", "1.0").on_import("raise OSError('not on this platform')"))
        .releases("beta", &["2.0"]);
    project
        .minimal("alpha>=1.0 beta>=1.0")
        .set(&format!("matrix.os = ['{os}']\nmatrix.python = ['3.12']"));

    assert_eq!(
        project.floors("").tested(),
        ["alpha 1.0 2.0 no-wheel", "beta 1.0 1.0 -"]
    );
}

#[test]
fn a_private_html_index_has_no_era_but_has_floors() {
    const PASSWORD: &str = "open-sesame";
    let project = need!(Project::runnable());
    let private = Index::new()
        .without_upload_times()
        .with_login(&format!("ada:{PASSWORD}"));
    private
        .publish(Package::new("alpha", "1.0").yanked())
        .publish(Package::new("alpha", "1.1").requires_python("<3"))
        .releases_with("alpha", &["1.2", "2.0"], |package| package.requires("beta"))
        .releases("beta", &["1.0", "2.0"]);
    project.minimal("alpha>=1.0");
    let call = |command, password| {
        let url = private.url().replace("://", &format!("://ada:{password}@"));
        project.envgrid(command).env("UV_DEFAULT_INDEX", url)
    };

    call("floors", "mistaken")
        .assert_exit_code(3)
        .assert_stderr_contains("credentials")
        .assert_output_excludes("mistaken");
    let output = call("pins --json", PASSWORD).assert_success();
    output
        .assert_stderr_contains("upload time")
        .assert_output_excludes(PASSWORD);
    assert_eq!(
        output.json()[0]["packages"],
        json!({ "alpha": "1.2", "beta": "2.0" })
    );
    let leaks = project.files_containing("..", PASSWORD);
    assert!(leaks.is_empty(), "{leaks:#?}");
}

#[test]
fn an_index_that_is_down_is_no_evidence_against_a_floor() {
    for outage in ["/", "/files/alpha-1.0"] {
        let project = need!(Project::runnable());
        project
            .index
            .releases("alpha", &["1.0", "2.0"])
            .go_down(outage);
        project
            .minimal("alpha>=1.0")
            .envgrid("sync")
            .assert_exit_code(3)
            .assert_stderr_contains("is down");

        project.index.recover();
        assert_eq!(project.floors("").tested(), ["alpha 1.0 1.0 -"], "{outage}");
    }
}

#[test]
fn a_second_run_repeats_no_search_and_makes_no_request() {
    let project = need!(Project::runnable());
    let broken = format!(
        "print('tried', file=open({:?}, 'a')); 1 / 0",
        project.path("trace")
    );
    project
        .index
        .publish(Package::new("alpha", "1.0").on_import(&broken))
        .releases("alpha", &["2.0"]);
    project.minimal("alpha>=1.0").tests("import alpha");
    project.envgrid("run").assert_success();
    assert!(!project.take_trace().is_empty());
    let requests = project.index.requests().len();

    project
        .envgrid("run")
        .assert_success()
        .assert_stderr_contains("alpha")
        .assert_stderr_contains("2.0");
    project.envgrid("floors --offline").assert_success();
    assert_eq!(project.index.requests().len(), requests);
    assert!(project.take_trace().is_empty());
}
