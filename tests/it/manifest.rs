//! Tests how the manifest is found, and the errors for an invalid manifest.

use crate::support::{Project, get_column};

#[test]
fn an_unknown_key_shows_its_line_and_the_near_name() {
    let project = Project::new();
    for (table, line, near) in [
        ("[deps]", "tols = ['pytest']", "tools"),
        (
            "[[step]]\nname = 'a'\nrun = 'a'",
            "timout = '1m'",
            "timeout",
        ),
        ("[cell.docs]", "deps.runtim = []", "runtime"),
        (
            "[[override]]\nwhen = { platform = 'linux' }",
            "deps.prun = ['alpha']",
            "prune",
        ),
        ("# The top level.", "[matirx]", "matrix"),
    ] {
        project.manifest(&format!("{table}\n{line}"));
        let place = format!("envgrid.toml:{}", table.lines().count() + 1);
        project
            .envgrid("list")
            .assert_exit_code(2)
            .assert_stderr_contains(&place)
            .assert_stderr_contains(line)
            .assert_stderr_contains(&format!("`{near}`"));
    }
}

#[test]
fn a_wrong_value_shows_its_line() {
    let project = Project::new();
    for (table, line) in [
        ("[deps]", "tools = ['pytest' 'mypy']"),
        ("[deps]", "tools = 3"),
        ("[deps]", "tools = ['pytest >>= 7']"),
        ("[deps]", "as-of = 'last tuesday'"),
        ("[matrix]", "requires = ['smallest']"),
        ("[[step]]\nname = 'a'\nrun = 'a'", "timeout = 'soon'"),
        ("[[step]]\nname = 'a'", "run = 'echo {{ matrix.absent }}'"),
        ("[cell.docs]", "steps = ['absent']"),
        ("# The top level.", "requires-envgrid = '>=99'"),
    ] {
        project.manifest(&format!("{table}\n{line}"));
        let place = format!("envgrid.toml:{}", table.lines().count() + 1);
        let output = project.envgrid("plan").assert_exit_code(2);
        assert_eq!(
            output
                .assert_stderr_contains(&place)
                .assert_stderr_contains(line)
                .stdout,
            ""
        );
    }
}

#[test]
fn a_float_is_refused_with_a_hint_to_quote_it() {
    let project = Project::new();
    project.manifest("[matrix]\npython = [3.9, 3.10]");
    project
        .envgrid("list")
        .assert_exit_code(2)
        .assert_stderr_contains("envgrid.toml:2")
        .assert_stderr_contains("quote");

    project.manifest("[matrix]\npython = ['3.9', 3.10]");
    project
        .envgrid("list")
        .assert_exit_code(2)
        .assert_stderr_contains("\"3.10\"");
}

#[test]
fn the_manifest_is_found_upward_or_by_flag() {
    let project = Project::new();
    project
        .manifest("[cell.top]")
        .write("deep/inside/file", "")
        .write("other/grid.toml", "[cell.named]")
        .write("library/pyproject.toml", "[tool.envgrid.cell.embedded]");

    let from_below = project
        .envgrid("list --json")
        .current_dir(project.path("deep/inside"));
    assert_eq!(
        get_column(&from_below.assert_success().json(), "id"),
        ["top"]
    );
    for (flag, id) in [
        ("-C library", "embedded"),
        ("--config other/grid.toml", "named"),
    ] {
        let cells = project
            .envgrid(&format!("{flag} list --json"))
            .assert_success()
            .json();
        assert_eq!(get_column(&cells, "id"), [id]);
    }
}

#[test]
fn an_error_in_pyproject_names_that_file() {
    let project = Project::new();
    project.write(
        "pyproject.toml",
        "[tool.other]\nfree = 1.5\n[tool.envgrid.deps]\ntols = []",
    );
    project
        .envgrid("list")
        .assert_exit_code(2)
        .assert_stderr_contains("pyproject.toml:4")
        .assert_stderr_contains("`tools`");
}

#[test]
fn without_a_manifest_the_error_points_to_init() {
    Project::new()
        .envgrid("list")
        .assert_exit_code(2)
        .assert_stderr_contains("envgrid init");
}

#[test]
fn a_misspelled_selector_is_found_wherever_it_is_set() {
    let project = Project::new();
    for table in ["[cell.docs]", "[[override]]\nwhen = { python = '3.12' }"] {
        for key in ["step.a.when", "step.a.unless", "asset.b.when"] {
            project.manifest(&format!(
                "matrix.python = ['3.12']\nasset.b.url = 'b'\n[[step]]\nname = 'a'\nrun = 'a'\n\
                 {table}\n{key} = {{ pyhton = '3.12' }}"
            ));
            project
                .envgrid("list")
                .assert_exit_code(2)
                .assert_stderr_contains("did you mean `python`");
        }
    }
}
