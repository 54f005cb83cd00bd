//! Tests that a project with a noxfile and no manifest runs as it does under nox.

use crate::support::{Package, Project, need, tools};

/// `note` appends its arguments to the file `trace`, and `fail` exits with the given code.
const PRELUDE: &str = r#"import glob, os, shutil, tempfile
from pathlib import Path
import nox
TRACE = Path(__file__).with_name("trace")
def note(session, *words, code="sys.argv[2:]", **settings):
    program = f"import os, sys; print(*{code}, sep='|', file=open(sys.argv[1], 'a'))"
    return session.run("python", "-c", program, TRACE, *words, **settings)
def fail(session, code, **settings):
    session.run("python", "-c", f"raise SystemExit({code})", **settings)
"#;

/// Creates a project whose noxfile has the prelude, and then `code` from line 10 on.
fn with_noxfile(code: &str) -> Result<Project, tools::Missing> {
    let project = Project::runnable()?;
    tools::python_from(11)?;
    for wheel in tools::list_nox_wheels()? {
        project.index.upload(&wheel);
    }
    project
        .write("noxfile.py", PRELUDE)
        .append("noxfile.py", code);
    Ok(project)
}

#[test]
fn sessions_have_the_names_and_defaults_of_nox() {
    let project = need!(with_noxfile(
        r#"
        @nox.session(python=["3.11", "3.12"], tags=["quick"])
        @nox.parametrize("db", [nox.param("postgres", id="pg", tags=["sql"])])
        @nox.parametrize("django", ["4", "5"])
        def tests(session, django, db):
            note(session, django, db)
        @nox.session(python="3.12", name="type-check", tags=["quick"])
        def types(session):
            note(session)
        @nox.session(default=False)
        @nox.parametrize("version", ["<2", ">2"])
        def release(session, version):
            note(session, version)
        "#
    ));
    let on_312 = ["tests-3.12_django_4_pg", "tests-3.12_django_5_pg"];
    let all = project.ids("");
    assert_eq!(all.len(), 5, "{all:?}");
    assert_eq!(project.ids("quick"), all);
    assert_eq!(project.ids("tests").len(), 4);
    assert_eq!(project.ids("sql").len(), 4);
    assert_eq!(project.ids("tests-3.12"), on_312);
    assert_eq!(project.ids(r#""tests-3.12(django='5', pg)""#), on_312[1..]);
    assert_eq!(project.ids("type-check-3.12"), ["type-check"]);
    project
        .envgrid(r#"run "release(version='>2')""#)
        .assert_success();
    assert_eq!(project.take_trace(), [">2"]);

    project.append(
        "noxfile.py",
        "\nnox.options.sessions = ['release', 'type-check']",
    );
    let ids = project.ids("");
    assert!(
        ids.len() == 3 && ids[0].starts_with("release") && ids[2] == "type-check",
        "{ids:?}"
    );
}

#[test]
fn a_session_installs_and_runs_as_under_nox() {
    let project = need!(with_noxfile(
        r#"
        @nox.session
        def tests(session):
            session.install("helper<2", Path(__file__).parent)
            session.run("python", "-c", "import app, helper")
            session.env["A"] = "{{ a }} $b"
            variables = "[os.environ.get(name) for name in 'ABC']"
            note(session, code=variables, env={"B": os.environ["C"] + "!", "C": None})
            with session.chdir(session.create_tmp()):
                note(session, code="[os.path.samefile('.', os.environ['TMPDIR'])]")
            with tempfile.TemporaryDirectory() as directory:
                Path(directory, "file").write_text("it's\n")
                shutil.copy(Path(directory, "file"), "copied")
            fail(session, 5, success_codes=[0, 5])
            note(session, "a b", *(session.posargs or ["default"]), "*")
        "#
    ));
    project.source(Package::new("app", "1.0"));
    project.index.releases("helper", &["1.0", "2.0"]);
    project.envgrid("run").env("C", "c").assert_success();
    let trace = project.take_trace();
    assert_eq!(trace, ["{{ a }} $b|c!|None", "True", "a b|default|*"]);
    assert_eq!(project.read("copied"), "it's\n");
    project
        .envgrid("run -- -k 'x y'")
        .env("C", "c")
        .assert_success();
    assert_eq!(project.take_trace()[2], "a b|-k|x y|*");
}

#[test]
fn a_minimal_cell_keeps_its_versions_although_the_session_calls_uv_run() {
    let project = need!(with_noxfile(
        r#"
        @nox.session(venv_backend="uv")
        def tests(session):
            code = "import alpha, helper; print(alpha.__version__, file=open('trace', 'a'))"
            for _ in range(2):
                session.run("uv", "run", "--group", "test", "python", "-c", code)
        "#
    ));
    let app = Package::new("app", "1.0").requires("alpha>=1.0");
    project.source_in(".", app, "[dependency-groups]\ntest = ['helper']");
    project
        .index
        .releases("alpha", &["1.0", "2.0"])
        .releases("helper", &["1.0"]);
    project.envgrid("run").assert_success();
    project.envgrid("run requires=minimal").assert_success();
    // Without a test runner, the whole session runs once more to show what it installs.
    assert_eq!(
        project.take_trace(),
        ["2.0", "2.0", "2.0", "2.0", "1.0", "1.0"]
    );
}

#[test]
fn failures_have_the_effects_that_they_have_under_nox() {
    let project = need!(with_noxfile(
        r#"
        @nox.session
        def cleans(session):
            try:
                fail(session, 1)
                note(session, "never")
            finally:
                note(session, "cleaned")
        @nox.session
        def tolerates(session):
            try:
                fail(session, 1)
            except nox.command.CommandFailed:
                session.warn("ignored")
            note(session, "went on")
        @nox.session
        def expects_failure(session):
            fail(session, 0, success_codes=[1])
        @nox.session
        def gives_up(session):
            session.error("no token")
        @nox.session
        def skips(session):
            session.skip("not today")
        "#
    ));
    project.envgrid("run cleans").assert_exit_code(1);
    project.envgrid("run tolerates").assert_success();
    assert_eq!(project.take_trace(), ["cleaned", "went on"]);
    project.envgrid("run expects_failure").assert_exit_code(1);
    project
        .envgrid("run gives_up")
        .assert_exit_code(1)
        .assert_stderr_contains("no token");
    project
        .envgrid("run skips tolerates")
        .assert_success()
        .assert_stderr_contains("not today");
    assert_eq!(project.record("skips")["steps"][0]["outcome"], "skipped");
}

#[test]
fn required_and_notified_sessions_run_too() {
    let project = need!(with_noxfile(
        r#"
        @nox.session(default=False)
        def report(session):
            note(session, "report", *session.posargs)
        @nox.session(requires=["build"])
        def tests(session):
            note(session, "tests", *session.posargs)
            session.notify("report", posargs=["own"])
        @nox.session(default=False)
        def build(session):
            note(session, "build")
            fail(session, os.environ.get("CODE", 0))
        @nox.session(default=False)
        def everything(session):
            session.notify("tests")
        "#
    ));
    for selection in ["", "tests", "everything"] {
        project
            .envgrid(&format!("run {selection} -- a"))
            .assert_success();
        assert_eq!(project.take_trace(), ["build", "tests|a", "report|own"]);
    }
    project
        .envgrid("run tests")
        .env("CODE", "1")
        .assert_exit_code(1);
    assert!(!project.take_trace().contains(&"tests".to_owned()));
}

#[test]
fn a_secret_reaches_the_command_but_not_the_cache() {
    let project = need!(with_noxfile(
        r#"
        TOKEN = os.environ["MY_TOKEN"]
        @nox.session
        def tests(session):
            note(session, f"--token={TOKEN}", env=os.environ.copy())
        "#
    ));
    for secret in ["first-secret-value", "other-secret-value"] {
        project
            .envgrid("run")
            .env("MY_TOKEN", secret)
            .assert_success();
        assert_eq!(project.take_trace(), [format!("--token={secret}")]);
        assert!(
            project
                .files_containing(project.outside("cache"), secret)
                .is_empty()
        );
    }
}

#[test]
fn only_declared_packages_are_installed_for_the_noxfile() {
    let project = need!(with_noxfile(
        "import helper\nnox.session(name=helper.NAME)(note)"
    ));
    project
        .index
        .publish(Package::new("helper", "1.0").on_import("NAME = 'found'"));
    let output = project.envgrid("list").assert_exit_code(2);
    output
        .assert_stderr_contains("noxfile.py:10")
        .assert_stderr_contains("No module named 'helper'")
        .assert_stderr_contains("# /// script");
    let requests = project.index.requests();
    assert!(
        requests
            .iter()
            .all(|request| !request.path.contains("helper"))
    );
    project.append(
        "noxfile.py",
        "\n\n# /// script\n# dependencies = ['nox', 'helper']\n# ///\n",
    );
    assert_eq!(project.ids(""), ["found"]);
}

#[test]
fn a_broken_noxfile_is_reported_with_its_line() {
    let project = need!(with_noxfile("def broken(:"));
    project
        .envgrid("list")
        .assert_exit_code(2)
        .assert_stderr_contains("noxfile.py:10: SyntaxError");
    project.write("noxfile.py", "import nox");
    project
        .envgrid("list")
        .assert_exit_code(2)
        .assert_stderr_contains("noxfile.py has no sessions");
}

#[test]
fn a_session_can_use_the_output_the_exit_code_and_the_files_of_its_commands() {
    let project = need!(with_noxfile(
        r#"
        @nox.session(venv_backend="uv")
        def tests(session):
            output = session.run("python", "-c", "print(6 * 7); open('a.whl', 'w')", silent=True)
            try:
                fail(session, 1)
            except nox.command.CommandFailed:
                note(session, output.strip(), *glob.glob("*.whl"), *session.posargs)
        "#
    ));
    project.envgrid("run").assert_success();
    project.envgrid("import").assert_success();
    project.envgrid("run -- given").assert_success();
    assert_eq!(project.take_trace(), ["42|a.whl", "42|a.whl|given"]);
}

#[test]
fn a_noxfile_with_too_many_sessions_is_refused() {
    let project = need!(with_noxfile(
        r#"
        @nox.session
        @nox.parametrize("a", range(1000))
        @nox.parametrize("b", range(1000))
        def tests(session, a, b): pass
        "#
    ));
    project
        .envgrid("list")
        .assert_exit_code(2)
        .assert_stderr_contains("combinations of parameters");
}
