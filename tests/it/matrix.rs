//! Tests how cells are expanded from the matrix, named, selected and overridden.

use serde_json::json;

use crate::support::{Project, get_column};

/// Creates the matrix of a large machine-learning library, with a package that Windows cannot
/// build.
fn large_project() -> Project {
    let project = Project::new();
    project
        .write("requirements/extra.txt", "horovod>=0.21\nonnxruntime>=1.3")
        .manifest(
            r#"
        [matrix]
        os = ["ubuntu-18.04", "windows-2019", "macOS-10.15"]
        python = ["3.6", "3.8", "3.9"]
        requires = ["minimal", "latest"]
        release = ["stable"]
        exclude = [{ python = "3.9", requires = "minimal" }]
        include = [{ os = "ubuntu-20.04", python = "3.9", requires = "latest", release = "pre" }]

        [deps]
        runtime = ["-r requirements/extra.txt"]

        [[override]]
        when = [{ platform = "windows" }, { python = "3.9" }]
        deps.prune = ["horovod"]
        "#,
        );
    project
}

fn small_project() -> Project {
    let project = Project::new();
    project.manifest(
        r#"
        [matrix]
        python = ["3.9", "3.11", "3.13"]
        requires = ["minimal", "latest"]
        "#,
    );
    project
}

#[test]
fn a_large_matrix_lists_sixteen_cells() {
    let cells = large_project()
        .envgrid("list --json")
        .assert_success()
        .json();

    let ids = get_column(&cells, "id");
    assert_eq!(ids.len(), 16);
    assert_eq!(ids[0], "ubuntu-18.04-py3.6-minimal-stable");
    assert_eq!(ids[15], "ubuntu-20.04-py3.9-latest-pre");
    assert_eq!(cells[15]["matrix"]["release"], "pre");

    let platforms = get_column(&cells, "platform");
    let count = |name| {
        platforms
            .iter()
            .filter(|platform| **platform == name)
            .count()
    };
    assert_eq!(["linux", "windows", "macos"].map(count), [6, 5, 5]);
}

#[test]
fn any_host_plans_a_windows_cell_offline() {
    let project = large_project();

    for pruned in [
        "windows-2019-py3.8-latest-stable",
        "ubuntu-18.04-py3.9-latest-stable",
    ] {
        let plan = project.plan(pruned);
        assert_eq!(get_column(&plan["requirements"], "name"), ["onnxruntime"]);
        assert_eq!(plan["pruned"], json!(["horovod"]));
    }
    let whole = project.plan("ubuntu-18.04-py3.8-latest-stable");
    assert_eq!(
        get_column(&whole["requirements"], "name"),
        ["horovod", "onnxruntime"]
    );
    assert!(project.index.requests().is_empty());
}

#[test]
fn an_include_extends_the_cells_it_fits_or_becomes_one() {
    let project = Project::new();
    project.manifest(
        r#"
        [matrix]
        os = ["ubuntu-24.04", "windows-2022"]
        python = ["3.11", "3.12"]
        exclude = [{ os = "windows-2022", python = "3.11" }]
        include = [{ os = "ubuntu-24.04", cov = true }, { os = "macos-14", python = "3.12" }]
        "#,
    );
    let cells = project.envgrid("list --json").assert_success().json();

    assert_eq!(
        get_column(&cells, "id"),
        [
            "ubuntu-24.04-py3.11",
            "ubuntu-24.04-py3.12",
            "windows-2022-py3.12",
            "macos-14-py3.12"
        ]
    );
    let has_cov = [0, 1, 2, 3].map(|cell| cells[cell]["matrix"]["cov"] == true);
    assert_eq!(has_cov, [true, true, false, false]);
}

#[test]
fn ids_come_from_the_axes_and_must_differ() {
    let project = Project::new();
    assert_eq!(project.manifest("").ids(""), ["default"]);

    project.manifest("[matrix]\npython = ['3.12', 'pypy3.10']\ntorch = ['1.9']");
    assert_eq!(project.ids(""), ["py3.12-torch1.9", "pypy3.10-torch1.9"]);

    project.manifest("[matrix]\nleft = ['a-b', 'a']\nright = ['c', 'b-c']");
    project
        .envgrid("list")
        .assert_exit_code(2)
        .assert_stderr_contains("a-b-c")
        .assert_stderr_contains("name");
}

#[test]
fn a_selection_matches_all_keys_and_any_of_their_values() {
    let project = small_project();
    for (selection, ids) in [
        ("python=3.11 requires=minimal", &["py3.11-minimal"][..]),
        (
            "python=3.9,3.13 requires=latest",
            &["py3.9-latest", "py3.13-latest"],
        ),
        (
            "python>=3.10 requires=latest",
            &["py3.11-latest", "py3.13-latest"],
        ),
        ("python>=3.10,<3.13", &["py3.11-minimal", "py3.11-latest"]),
        (
            "python=3.? release=stable",
            &["py3.9-minimal", "py3.9-latest"],
        ),
        (
            "py3.9-latest py3.13-minimal",
            &["py3.9-latest", "py3.13-minimal"],
        ),
        ("py3.1*-minimal", &["py3.11-minimal", "py3.13-minimal"]),
    ] {
        assert_eq!(project.ids(selection), ids, "{selection}");
    }
}

#[test]
fn a_selection_that_cannot_match_lists_the_choices() {
    let project = small_project();
    project
        .envgrid("run python=3.1")
        .assert_exit_code(2)
        .assert_stderr_contains("3.9")
        .assert_stderr_contains("3.13");
    project
        .envgrid("run pyhton=3.9")
        .assert_exit_code(2)
        .assert_stderr_contains("`python`");
    project
        .envgrid("run py3.9-lastest")
        .assert_exit_code(2)
        .assert_stderr_contains("py3.9-latest");
}

#[test]
fn overrides_apply_in_order() {
    let project = small_project();
    project.append(
        "envgrid.toml",
        r#"
        [deps]
        tools = ["alpha"]

        [[override]]
        when = { python = ">=3.11" }
        deps.tools = ["beta"]

        [[override]]
        when = { python = "3.13", requires = "minimal" }
        deps.tools = { replace = ["gamma"] }

        [[override]]
        when = { "env.NIGHTLY" = "1" }
        deps.tools = ["delta"]
        "#,
    );
    for (cell, tools) in [
        ("py3.9-minimal", &["alpha"][..]),
        ("py3.13-latest", &["alpha", "beta"]),
        ("py3.13-minimal", &["gamma"]),
    ] {
        assert_eq!(
            get_column(&project.plan(cell)["requirements"], "name"),
            tools,
            "{cell}"
        );
    }
    let nightly = project
        .envgrid("plan --json py3.9-minimal")
        .env("NIGHTLY", "1")
        .assert_success()
        .json();
    assert_eq!(
        get_column(&nightly[0]["requirements"], "name"),
        ["alpha", "delta"]
    );
}

#[test]
fn an_override_on_a_key_that_no_cell_has_is_an_error() {
    let project = small_project();
    project.append(
        "envgrid.toml",
        "[[override]]\nwhen = { pyton = '3.9' }\ndeps.prune = ['a']",
    );
    project
        .envgrid("plan")
        .assert_exit_code(2)
        .assert_stderr_contains("envgrid.toml:5")
        .assert_stderr_contains("`python`");
}
