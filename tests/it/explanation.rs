//! Tests what the terminal, the job summary and the HTML page say about a failed cell.

use crate::support::tools::Missing;
use crate::support::{Package, Project, Pytest, need};

/// Creates a project whose plain pytest step needs `alpha` 2.0. It declares 1.0.
fn with_a_false_floor() -> Result<Project, Missing> {
    let project = Pytest::available()?;
    project
        .index
        .publish(Package::new("alpha", "1.0"))
        .publish(Package::new("alpha", "2.0").on_import("def parse(): return '<b>'"))
        .releases("beta", &["1.0", "2.0"]);
    project
        .manifest(
            "
            matrix.requires = ['minimal', 'latest']
            deps = { runtime = ['beta>=1.0', 'alpha>=1.0'], tools = ['pytest'] }
            step = [{ name = 'tests', run = 'pytest -q --tb=no --no-summary' }]
            ",
        )
        .write(
            "test_a.py",
            "
            import alpha, beta, pytest
            @pytest.mark.parametrize('text', ['<i>', 'b'])
            def test_parse(text): alpha.parse()
            def test_other(): pass
            ",
        );
    Ok(project)
}

#[test]
fn every_format_names_the_tests_the_cause_and_the_packages_that_differ() {
    let project = need!(with_a_false_floor());
    let terminal = project.envgrid("run").assert_exit_code(1);
    let markdown = project
        .envgrid("report --format markdown")
        .assert_exit_code(1);
    let html = project.envgrid("report --format html").assert_exit_code(1);
    for output in [&terminal, &markdown, &html] {
        output
            .assert_output_contains("AttributeError: module")
            .assert_output_contains("2 failed, 1 passed")
            .assert_output_contains("alpha: 1.0 here, 2.0 there")
            .assert_output_contains("the likely cause is alpha 1.0")
            .assert_output_contains("floors minimal --find --write");
    }
    terminal.assert_stderr_contains("test_a.py::test_parse[<i>]");
    html.assert_stdout_contains("test_parse[&lt;i&gt;]")
        .assert_output_excludes("<i>");
}

#[test]
fn the_cause_of_a_broken_conftest_is_the_error_and_not_the_heading() {
    let project = need!(Pytest::available());
    let warns = "import warnings; warnings.warn('old style', DeprecationWarning)";
    project
        .index
        .publish(Package::new("alpha", "1.0").on_import(warns))
        .releases("beta", &["1.0"]);
    project
        .minimal("beta>=1.0 alpha>=1.0")
        .set("deps.tools = ['pytest']\nstep = [{ name = 'tests', run = 'pytest -W error' }]")
        .write("conftest.py", "import beta, alpha");
    project
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("the likely cause is alpha 1.0");
    let record = project.record("minimal");
    let cause = &record["steps"][0]["diagnosis"]["causes"][0];
    assert_eq!(cause["message"], "DeprecationWarning: old style");
    assert_eq!(cause["raised_in"], "alpha");
}

#[test]
fn a_secret_in_a_failure_stays_out_of_the_explanation() {
    let project = need!(with_a_false_floor());
    project.set("pass-env = ['API_TOKEN']").write(
        "test_a.py",
        "import os\ndef test_a(): raise KeyError(os.environ['API_TOKEN'])",
    );
    project
        .envgrid("run latest")
        .env("API_TOKEN", "hunter2hunter2")
        .assert_exit_code(1)
        .assert_stderr_contains("KeyError")
        .assert_output_excludes("hunter2");
    assert!(project.files_containing(".envgrid", "hunter2").is_empty());
}

#[test]
fn the_cause_of_a_failed_doctest_is_its_example_or_its_exception() {
    let project = need!(Pytest::available());
    project
        .manifest("deps.tools = ['pytest']\nstep = [{ name = 'tests', run = 'pytest --tb=short' }]")
        .write("test_a.txt", "Some prose.\n\n>>> 1\n1\n>>> 1 + 1\n3")
        .write("test_b.txt", "Some prose.\n\n>>> 1 / 0\n1");
    project.envgrid("run").assert_exit_code(1);
    let record = project.record("default");
    let causes = record["steps"][0]["diagnosis"]["causes"].to_string();
    assert!(causes.contains("than it expects: >>> 1 + 1"), "{causes}");
    assert!(causes.contains("\"ZeroDivisionError("), "{causes}");
}

#[test]
fn a_package_is_the_likely_cause_only_with_evidence() {
    let project = need!(with_a_false_floor());
    let write_test = |condition: &str| {
        project.write(
            "test_a.py",
            &format!("import alpha\ndef test_a(): assert {condition}"),
        )
    };
    write_test("1 > 2");
    project
        .envgrid("run minimal")
        .assert_exit_code(1)
        .assert_stderr_contains("a floor may be too low");
    project
        .envgrid("run")
        .assert_exit_code(1)
        .assert_output_excludes("--find");

    write_test("hasattr(alpha, 'parse')")
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("a floor may be too low");
    let manifest = project
        .read("envgrid.toml")
        .replace("beta>=1.0", "beta>=2.0");
    project
        .manifest(&manifest)
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("the likely cause is alpha 1.0");
}
