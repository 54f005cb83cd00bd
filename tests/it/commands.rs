//! Tests the basic commands other than `run`, such as `init`, `list`, `sync`, `exec` and `env`.

use std::path::Path;

use crate::support::tools::Missing;
use crate::support::{Package, Project, get_column, need};

fn two_cells() -> Result<Project, Missing> {
    let project = Project::runnable()?;
    project.index.releases("alpha", &["1.0", "2.0"]);
    project.manifest(
        r#"
        matrix.requires = ["minimal", "latest"]
        deps.runtime = ["alpha>=1"]
        env.GREETING = "it's a $test"
        step = [{ name = "tests", run = "echo ran >> trace" }]
        "#,
    );
    Ok(project)
}

#[test]
fn init_writes_a_manifest_for_the_project_and_never_replaces_one() {
    let project = Project::new();
    let app = Package::new("app", "1.0")
        .requires_python(">=3.10")
        .requires("alpha>=1");
    project
        .source(app.extra("test", "pytest"))
        .write("tests/test_app.py", "");

    project.envgrid("init").assert_success();
    assert_eq!(project.ids("python>=3.10"), project.ids(""));
    let plans = project
        .envgrid("plan --json requires=minimal")
        .assert_success()
        .json();
    let names = get_column(&plans[0]["requirements"], "name");
    assert!(
        names.contains(&"alpha") && names.contains(&"pytest"),
        "{names:?}"
    );

    project
        .manifest("# Mine.")
        .envgrid("init")
        .assert_exit_code(2)
        .assert_stderr_contains("envgrid.toml");
    assert_eq!(project.read("envgrid.toml"), "# Mine.\n");
}

#[test]
fn list_plan_and_pins_print_their_data_on_stdout() {
    let project = need!(two_cells());
    for (command, data) in [("list", "minimal"), ("plan", "alpha>=1"), ("pins", "2.0")] {
        let output = project.envgrid(command).assert_success();
        assert!(output.stdout.contains(data), "{output}");
    }
    assert!(!project.path(".envgrid/latest/env").exists());
}

#[test]
fn sync_prepares_the_selected_cells_and_runs_no_step() {
    let project = need!(two_cells());
    assert_eq!(project.envgrid("sync minimal").assert_success().stdout, "");

    assert!(project.path(".envgrid/minimal/env/pyvenv.cfg").exists());
    assert!(!project.path(".envgrid/latest/env").exists());
    assert!(project.take_trace().is_empty());
}

#[test]
fn exec_passes_on_the_streams_and_the_exit_code() {
    let project = need!(two_cells());
    let code =
        "import alpha, os; print(input(), alpha.__version__, os.environ['GREETING']); exit(42)";

    let output = project
        .envgrid("exec minimal -- python -c")
        .arg(code)
        .stdin("hello\n")
        .assert_exit_code(42);
    assert_eq!(output.stdout, "hello 1.0 it's a $test\n");
}

#[test]
fn single_cell_commands_refuse_an_ambiguous_selection() {
    let project = need!(two_cells());
    for command in ["exec -- python -V", "shell", "env"] {
        project
            .envgrid(command)
            .assert_exit_code(2)
            .assert_stderr_contains("minimal")
            .assert_stderr_contains("latest");
    }
}

#[cfg(unix)]
#[test]
fn shell_starts_inside_the_cell() {
    let project = need!(two_cells());
    let typed = "python -c 'import alpha; print(alpha.__version__)' > trace\n";

    project
        .envgrid("shell minimal")
        .env("SHELL", "/bin/sh")
        .stdin(typed)
        .assert_success();
    assert_eq!(project.take_trace(), ["1.0"]);
}

#[test]
fn env_exports_the_cells_variables_and_not_the_callers() {
    let project = need!(two_cells());
    let output = project
        .envgrid("env latest --format json")
        .env("OTHER", "bystander")
        .assert_success();
    let variables = output.assert_output_excludes("bystander").json();

    assert_eq!(variables["ENVGRID_CELL"], "latest");
    assert_eq!(variables["GREETING"], "it's a $test");
    assert!(Path::new(variables["VIRTUAL_ENV"].as_str().unwrap()).is_dir());
}

#[cfg(unix)]
#[test]
fn a_shell_can_evaluate_what_env_prints() {
    let project = need!(two_cells());
    let exports = project.envgrid("env minimal").assert_success().stdout;
    let check = r#"python -c 'import alpha; print(alpha.__version__)'; echo "$GREETING""#;

    let script = format!("{exports}\n{check}");
    let output = std::process::Command::new("sh")
        .args(["-c", &script])
        .output()
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "1.0\nit's a $test\n",
        "{output:?}"
    );
}

#[test]
fn bad_usage_exits_2() {
    let project = Project::new();
    project.manifest("");
    for (arguments, culprit) in [
        ("rnu", "rnu"),
        ("run --fast", "--fast"),
        ("run -j 0", "0"),
        ("run --as-of someday", "someday"),
        ("-C absent list", "absent"),
        ("env --json --format github", "--json"),
    ] {
        project
            .envgrid(arguments)
            .assert_exit_code(2)
            .assert_stderr_contains(culprit);
    }
}

#[test]
fn completions_and_the_schema_need_no_project() {
    let project = Project::new();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        project
            .envgrid("completions")
            .arg(shell)
            .assert_success()
            .assert_stdout_contains("last-failed");
    }
    assert!(project.envgrid("schema").assert_success().json()["properties"]["matrix"].is_object());
}

#[test]
fn init_writes_the_manifest_that_config_names() {
    let project = Project::new();
    project.envgrid("--config other.toml init").assert_success();
    project
        .envgrid("--config other.toml list")
        .assert_success()
        .assert_stdout_contains("minimal");
    project
        .envgrid("--config other.toml init")
        .assert_exit_code(2)
        .assert_stderr_contains("already exists");
    assert!(!project.path("envgrid.toml").exists());
}

#[test]
fn colour_follows_the_callers_settings() {
    let project = Project::new();
    for arguments in ["list", "--help"] {
        let code = if arguments == "list" { 2 } else { 0 };
        let forced = || project.envgrid(arguments).env("CLICOLOR_FORCE", "1");
        forced()
            .assert_exit_code(code)
            .assert_output_contains("\x1b[");
        forced()
            .env("NO_COLOR", "1")
            .assert_exit_code(code)
            .assert_output_excludes("\x1b[");
    }
}

#[cfg(unix)]
#[test]
fn a_closed_pipe_changes_no_exit_code() {
    const CLOSED: &str = "import os, subprocess, sys
reader, writer = os.pipe()
os.close(reader)
sys.exit(subprocess.call(sys.argv[1:], stdout=writer, stderr=writer))";

    let project = need!(two_cells());
    let python = &need!(crate::support::tools::python()).executable;
    let calls = [
        "--help",
        "list",
        "plan --json",
        "schema",
        "completions zsh",
        "-v run latest",
        "env latest",
        "report",
    ];
    for (arguments, code) in calls
        .map(|call| (call, 0))
        .into_iter()
        .chain([("rnu", 2), ("-C absent list", 2)])
    {
        let call = project
            .envgrid(arguments)
            .env("PYTHON", python)
            .env("CLOSED", CLOSED);
        call.within(&[], r#"exec "$PYTHON" -c "$CLOSED" "$@""#)
            .assert_exit_code(code);
    }
}

#[test]
fn plan_shows_every_setting_that_is_not_at_its_default() {
    let project = Project::new();
    project.manifest(
        "
        project = { build-env = { FAST_MATH = false }, before-build = 'make parser' }
        system.conda = ['ninja']
        deps.package.alpha.build-with = ['beta']
        step = [{ name = 'a', run = 'true', cwd = 'docs' }]
        ",
    );
    let output = project.envgrid("plan").assert_success();
    for expected in [
        "project.build-env.FAST_MATH",
        "make parser",
        "ninja",
        "alpha.build-with",
    ] {
        output.assert_stdout_contains(expected);
    }
    output
        .assert_stdout_contains("step a (cwd = \"docs\")")
        .assert_output_excludes("workdir");
}
