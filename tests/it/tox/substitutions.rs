//! Tests that commands get the values that tox would give them.

use super::tox;
use crate::support::{Project, need};

#[test]
fn no_placeholder_reaches_a_command() {
    let project = need!(Project::runnable());
    let text = r#"
[base]
words = one "two words"
[testenv]
setenv =
    OWN = {env:CALLER:none}-{envname}
    PATH = {env:PATH}{:}more
    {tty:MISSING = only on a terminal}
commands =
    python show.py {[base]words} {env:OWN} {env:MISSING} '{env:MISSING}' \{x\} *.py # comment
    python show.py {env:SEVERAL:a b} {posargs:{env:MISSING} "c d"} {tty:on:off}
    python show.py "in [] quotes" {"a":1}
    {envpython} -c 'import os, sys; assert all(map(os.path.isdir, sys.argv[1:]))' \
        {toxinidir} {envtmpdir} {envsitepackagesdir} {envbindir} {envdir} {toxworkdir}
"#;
    tox(&project, "tox.ini", text)
        .envgrid("run")
        .assert_success();
    let expected = [
        "one|two words|none-py||{x}|*.py",
        "a|b|c d|off",
        "in  quotes|{a:1}",
    ];
    assert_eq!(project.take_trace(), expected);
    project.envgrid("import").assert_success();
    let call = project.envgrid("run -- -k 'x; y'").env("CALLER", "$c");
    call.env("SEVERAL", "'e f' g").assert_success();
    let expected = [
        "one|two words|$c-py||{x}|*.py",
        "e f|g|-k|x; y|off",
        "in -k x; y quotes|{a:1}",
    ];
    assert_eq!(project.take_trace(), expected);
}

#[test]
fn replacements_in_toml_are_made() {
    let project = need!(Project::runnable());
    let text = r#"
env_list = ["a-fast"]
[env_run_base]
set_env = { OWN = { replace = "env", name = "CALLER", default = "none" } }
commands = [["python", "show.py", "{env:OWN} x", { replace = "posargs", default = ["a b", "c"], extend = true }]]
[env.a-fast]
commands = [
  { replace = "ref", of = ["env_run_base", "commands"], extend = true },
  ["-", "python", "show.py", "fail", { replace = "if", condition = "factor.fast", then = "y", else = "n" }],
]
"#;
    tox(&project, "tox.toml", text)
        .envgrid("run")
        .assert_success();
    assert_eq!(project.take_trace(), ["none x|a b|c", "fail|y"]);
}

#[test]
fn what_could_change_a_verdict_stops_only_its_own_cell() {
    let project = need!(Project::runnable());
    let text = "[tox]
envlist = odd, db, broken, plain
[testenv]
commands =
    python show.py {envname}
    odd: python show.py {mystery}
[testenv:db]
docker = postgres
[testenv:broken]
deps = -r missing.txt
[testenv:plain]
colour = blue
";
    (tox(&project, "tox.ini", text)
        .envgrid("run")
        .assert_exit_code(2))
    .assert_stderr_contains("tox.ini:6: the substitution `{mystery}` is not known")
    .assert_stderr_contains("tox.ini:8: `docker` is not carried over")
    .assert_stderr_contains("tox.ini:12: `colour` is not carried over")
    .assert_stderr_contains("missing.txt");
    assert_eq!(project.take_trace(), ["plain"]);
    project
        .envgrid("import")
        .assert_success()
        .assert_stderr_contains("{mystery}");
    project
        .envgrid("run odd")
        .assert_exit_code(2)
        .assert_stderr_contains("{mystery}");
    let project = Project::new();
    let text = "[tox]\nrequires =\n  tox-uv\n  tox-conda>=1\n[testenv]\ncommands = x";
    (tox(&project, "tox.ini", text)
        .envgrid("run")
        .assert_exit_code(2))
    .assert_stderr_contains("tox.ini:4: the tox plugin `tox-conda`");
}

#[test]
fn a_default_may_hold_several_commands() {
    let project = need!(Project::runnable());
    let text = "[testenv]\ncommands =\n  python show.py {posargs:one\n  python show.py two}";
    tox(&project, "tox.ini", text)
        .envgrid("run")
        .assert_success();
    assert_eq!(project.take_trace(), ["one", "two"]);
    project.envgrid("run -- given").assert_success();
    assert_eq!(project.take_trace(), ["given"]);
    project
        .envgrid("import")
        .assert_success()
        .assert_stderr_contains("several commands");
}

#[test]
fn an_environment_that_cannot_be_read_leaves_the_others_running() {
    let project = need!(Project::runnable());
    let text = "
[tox]
envlist = {a,b}-{x,y}, upload, check
[testenv]
skip_install = true
commands =
    python show.py {envname}
    check: python show.py {env:TOX_PACKAGE}
depends = b-y: {[missing]depends}
[testenv:upload]
labels = ship
deps = {[testenv:upload]deps}
";
    (tox(&project, "tox.ini", text)
        .envgrid("run")
        .assert_exit_code(2))
    .assert_stderr_contains("environment `b-y`: the substitution `{[missing]depends}` is not known")
    .assert_stderr_contains("tox.ini:7: envgrid does not set `TOX_PACKAGE`");
    assert_eq!(project.take_trace(), ["a-x", "a-y", "b-x"]);
    let output = project.envgrid("run ship").assert_exit_code(2);
    output.assert_stderr_contains("defined by itself");
}
