//! Tests the order of commands, their exit codes, and the variables that they get.

use super::tox;
use crate::support::{Package, Project, Pytest, need};

#[test]
fn exit_codes_count_as_in_tox() {
    let project = need!(Project::runnable());
    let text = "
[testenv]
commands_pre = python show.py pre
commands =
    - python show.py fail ignored
    ! python show.py fail inverted
    red,on: python show.py fail
    python show.py last
commands_post = python show.py post
ignore_errors = on: true
";
    let start = "pre fail|ignored fail|inverted";
    for (name, code, rest) in [
        ("py", 0, "last post"),
        ("red", 1, "fail post"),
        ("on", 1, "fail last post"),
    ] {
        tox(&project, "tox.ini", text)
            .envgrid(&format!("run {name}"))
            .assert_exit_code(code);
        assert_eq!(project.take_trace().join(" "), format!("{start} {rest}"));
    }
}

#[test]
fn a_cell_waits_for_those_that_it_depends_on() {
    let project = need!(Project::runnable());
    let text = "
[tox]
envlist = report, slow
[testenv]
commands =
    slow: python -c 'import time; time.sleep(0.5)'
    python show.py {envname}
[testenv:report]
depends = sl*
";
    tox(&project, "tox.ini", text)
        .envgrid("run -j 2")
        .assert_success();
    assert_eq!(project.take_trace(), ["slow", "report"]);
}

#[test]
fn only_the_listed_variables_are_passed() {
    let project = need!(Project::runnable());
    let text = "[testenv]\npassenv = keep_*\ncommands = python check.py";
    let check = "import os\nassert 'DROP' not in os.environ\n\
        assert os.environ['KEEP_ME'] and os.environ['TOX_ENV_NAME'] == 'py'";
    let call = tox(&project, "tox.ini", text)
        .write("check.py", check)
        .envgrid("run");
    call.env("KEEP_ME", "1").env("DROP", "1").assert_success();
}

#[test]
fn a_path_in_the_arguments_survives_changedir() {
    let project = need!(Project::runnable());
    let text = "[testenv]\nchangedir = {toxinidir}/new\ncommands = python {posargs} done";
    tox(&project, "tox.ini", text)
        .envgrid("run -- show.py")
        .assert_success();
    assert_eq!(project.take_trace(), ["done"]);
}

#[test]
fn a_missing_python_is_skipped_only_if_the_file_says_so() {
    let project = need!(Project::runnable());
    let run = |selection: &str| {
        project
            .envgrid(selection)
            .env("ENVGRID_PYTHON_INSTALL", "never")
    };
    let text = "[testenv]\ncommands = python show.py\n[tox]\nenvlist = py, py399\n";
    tox(&project, "tox.ini", text);
    run("run").assert_exit_code(3);
    project.append("tox.ini", "skip_missing_interpreters = true");
    run("run")
        .assert_success()
        .assert_stderr_contains("no Python 3.99 was found");
    run("run py399")
        .assert_exit_code(3)
        .assert_stderr_contains("no step ran");
}

#[test]
fn tests_that_are_installed_get_the_projects_pytest_settings() {
    let project = need!(Pytest::available());
    let doctest = "'''\n>>> 'abc'\n'a...'\n'''";
    project
        .index
        .publish(Package::new("alpha", "1.0").file("alpha/doc.py", doctest));
    let text = "
[pytest]
doctest_optionflags = ELLIPSIS
addopts = --doctest-modules
[testenv]
skip_install = true
deps =
    alpha
    pytest
changedir = {envtmpdir}
commands = pytest {envsitepackagesdir}/alpha
";
    let output = tox(&project, "tox.ini", text)
        .envgrid("run py")
        .assert_success();
    output.assert_stderr_contains("1 passed");
}

#[test]
fn disallowed_variables_are_not_passed_even_if_they_are_basic() {
    let project = need!(Project::runnable());
    let text = "[testenv]\npass_env = APP_*\ndisallow_pass_env = APP_*_KEY, CFLAGS\ncommands = python check.py";
    let check = "import os\nassert {'APP_MODE', 'APP_SIGN_KEY', 'CFLAGS'} & set(os.environ) == {'APP_MODE'}";
    let call = tox(&project, "tox.ini", text)
        .write("check.py", check)
        .envgrid("run");
    call.env("APP_MODE", "1")
        .env("APP_SIGN_KEY", "1")
        .env("CFLAGS", "-g")
        .assert_success();
}

#[test]
fn an_inverted_command_fails_if_its_program_is_missing() {
    let project = need!(Project::runnable());
    let text = "[testenv]\ncommands = ! absent-checker";
    tox(&project, "tox.ini", text)
        .envgrid("run")
        .assert_exit_code(1);
}

#[test]
fn a_variable_file_may_export_and_the_python_path_can_be_passed() {
    let project = need!(Project::runnable());
    let text = "
[testenv]
set_env = file|settings.env
pass_env = PYTHONPATH
commands = python -c 'import os, passed; assert os.environ[\"MODE\"] == \"strict\"'
";
    project
        .write("settings.env", "export MODE=strict")
        .write("../modules/passed.py", "");
    let call = tox(&project, "tox.ini", text).envgrid("run");
    call.env("PYTHONPATH", project.outside("modules"))
        .assert_success();
}

#[test]
fn an_install_command_that_is_not_exact_really_runs() {
    let project = need!(Project::runnable());
    project
        .index
        .upload(&need!(crate::support::tools::wheel("pip")));
    project.index.releases("clay", &["1", "2"]);
    let text = "
[testenv]
deps = clay==1
commands =
    python -m pip install --upgrade clay
    python -c 'import clay; assert clay.__version__ == \"2\"'
";
    tox(&project, "tox.ini", text)
        .envgrid("run")
        .assert_success();
}
