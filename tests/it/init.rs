//! Tests how `init` finds a project's test tools and its test command.

use crate::support::{Package, Project, Pytest, need};

const PYPROJECT: &str = "[project]\nname = 'app'\nversion = '1'\n";
const PLAIN_TEST: (&str, &str) = ("tests/test_a.py", "def test_a(): pass");
const UNIT_TEST: &str = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass";

/// Returns the manifest for a project with these files.
fn manifest(files: &[(&str, &str)]) -> toml::Table {
    let project = Project::new();
    for (path, text) in files {
        project.write_bytes(path, text);
    }
    let output = project.envgrid("init --dry-run").assert_success();
    output.stdout.parse().unwrap()
}

fn words(list: Option<&toml::Value>) -> Vec<String> {
    let items = list.into_iter().flat_map(|list| list.as_array().unwrap());
    items.map(|item| item.as_str().unwrap().into()).collect()
}

fn tools(files: &[(&str, &str)]) -> Vec<String> {
    words(manifest(files)["deps"].get("tools"))
}

fn tools_of_pyproject(tables: &str, test: (&str, &str)) -> Vec<String> {
    tools(&[("pyproject.toml", &format!("{PYPROJECT}{tables}")), test])
}

/// Returns the test command, with its default arguments.
fn command(files: &[(&str, &str)]) -> String {
    let step = &manifest(files)["step"][0];
    let args = words(step.get("default-args")).join(" ");
    let run = step["run"].as_str().unwrap();
    run.replace("{{ args }}", &args).trim().to_owned()
}

#[test]
fn the_list_that_has_pytest_is_chosen() {
    for (tables, expected) in [
        (
            "[dependency-groups]\nbase = ['pytest']\ntest = [{ include-group = 'base' }]",
            &["--group test"][..],
        ),
        (
            "optional-dependencies = { a = ['pytest'], tests = ['app[a]'] }",
            &[".[tests]"],
        ),
        (
            "optional-dependencies.test = ['alpha']\n[tool.uv]\ndev-dependencies = ['pytest']",
            &["--group dev", ".[test]"],
        ),
        (
            "[tool.pdm.dev-dependencies]\nunit-tests = ['pytest']\nlint = ['ruff']",
            &["--group unit-tests"],
        ),
        (
            "optional-dependencies.all = ['pytest', 'ruff']",
            &["pytest"],
        ),
    ] {
        assert_eq!(tools_of_pyproject(tables, PLAIN_TEST), expected, "{tables}");
    }
}

#[test]
fn setuptools_and_requirements_files_are_read() {
    let with = |files: &[(&str, &str)]| tools(&[&[PLAIN_TEST], files].concat());
    let config = "[metadata]\nname = app\n[options.extras_require]\ntesting =\n  pytest\n";
    assert_eq!(with(&[("setup.cfg", config)]), [".[testing]"]);
    let script = "tools = ['alpha>=1']\nsetup(tests_require=tools)";
    assert_eq!(with(&[("setup.py", script)]), ["alpha>=1", "pytest"]);
    let files = [
        ("requirements/dev.txt", "-r base.txt"),
        ("requirements/base.txt", "pytest\n-r dev.txt"),
    ];
    assert_eq!(with(&files), ["-r requirements/dev.txt"]);
}

#[test]
fn plugins_and_extras_that_the_tests_need_are_added() {
    let tables = "optional-dependencies = { yaml = ['PyYAML'], other = ['beta'] }\n\
        [tool.pytest.ini_options]\naddopts = ['--cov=app', '-n', 'auto']\nasyncio_mode = 'auto'";
    let test = "import yaml\ndef test_a(mocker):\n    import beta";
    assert_eq!(
        tools_of_pyproject(tables, ("tests/test_a.py", test)).join(" "),
        ".[yaml] pytest pytest-cov pytest-xdist pytest-asyncio pytest-mock"
    );
}

#[test]
fn the_command_suits_the_tests() {
    let unit = ("tests/test_a.py", UNIT_TEST);
    let django = (
        "tests/test_a.py",
        "import django\nclass A(B):\n  def test_a(s): 1",
    );
    for (files, expected) in [
        (&[PLAIN_TEST][..], "python -m pytest"),
        (&[unit], "python -m unittest discover -s tests"),
        (
            &[unit, ("tests/__init__.py", "")],
            "python -m unittest discover",
        ),
        (&[unit, ("pytest.ini", "[pytest]")], "python -m pytest"),
        // unittest would silently leave out the directory that is not a package.
        (
            &[unit, ("tests/b/test_b.py", UNIT_TEST)],
            "python -m pytest",
        ),
        (&[("tests.py", PLAIN_TEST.1)], "python -m pytest tests.py"),
        (
            &[PLAIN_TEST, ("examples/test_b.py", "")],
            "python -m pytest tests",
        ),
        (&[django, ("runtests.py", "")], "python runtests.py"),
        (&[django, ("manage.py", "")], "python manage.py test"),
        (
            &[django, ("tests/settings.py", "INSTALLED_APPS = []")],
            "python -m django test --settings tests.settings",
        ),
        // Only pytest fails if there are no tests.
        (&[("runtests.py", "")], "python -m pytest"),
    ] {
        assert_eq!(command(files), expected, "{files:?}");
    }
}

#[test]
fn a_missing_module_names_the_list_that_has_it() {
    let project = need!(Pytest::available());
    project
        .source(Package::new("app", "1.0").extra("images", "Pillow"))
        .write("tests/test_a.py", "def test_a(): __import__('PIL.Image')");
    let output = project.envgrid("run").assert_exit_code(1);
    output.assert_stderr_contains(
        r#"the module `PIL` is missing, and the project declares it: add [".[images]"]"#,
    );
}
