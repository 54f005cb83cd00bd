//! Tests lock files, and the requirements files that are exported for users of pip.

use std::ffi::OsStr;
use std::process::Command;

use serde_json::json;

use crate::support::{Index, Package, Project, get_column, need, tools};

const MINIMAL: &str = "locks/minimal/pylock.toml";
const LATEST: &str = "locks/latest/pylock.toml";
const MATRIX: &str = "[matrix]\nrequires = ['minimal', 'latest']\n";
const NEXT_MONTH: &str = "2026-04-18T12:00:00Z";

/// Creates the project `demo`, which depends on `alpha`, which depends on `beta`.
fn demo(project: &Project) {
    for version in ["1.0", "2.0"] {
        project
            .index
            .publish(Package::new("alpha", version).requires("beta"));
    }
    project.index.releases("beta", &["1.0"]);
    project
        .source(Package::new("demo", "0.1").requires("alpha>=1"))
        .manifest(MATRIX);
}

/// Runs a tool other than envgrid in the checkout, and returns its output.
#[track_caller]
fn run_tool(project: &Project, program: impl AsRef<OsStr>, arguments: &[&str]) -> String {
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "SYSTEMROOT"));
    command
        .env("HOME", project.outside("home"))
        .env("UV_CACHE_DIR", project.outside("plain-cache"));
    command
        .env("UV_DEFAULT_INDEX", project.index.url())
        .env("PIP_INDEX_URL", project.index.url());
    command
        .env("PIP_DISABLE_PIP_VERSION_CHECK", "1")
        .env("PIP_NO_CACHE_DIR", "1");
    let output = command
        .args(arguments)
        .current_dir(project.path(""))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{arguments:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Creates an empty environment with the interpreter that cells use, and returns its Python.
fn empty_env(project: &Project, name: &str) -> String {
    let env = project.outside(name);
    let base = project
        .envgrid("exec latest -- python -c 'import sys; print(sys.executable)'")
        .assert_success();
    run_tool(
        project,
        base.stdout.trim(),
        &["-m", "venv", "--without-pip", env.to_str().unwrap()],
    );
    env.join(if cfg!(windows) {
        "Scripts/python.exe"
    } else {
        "bin/python"
    })
    .to_str()
    .unwrap()
    .into()
}

#[test]
fn a_lock_installs_with_plain_uv_in_any_checkout() {
    let (mut project, uv) = (need!(Project::runnable()), need!(tools::uv()));
    demo(&project);
    project.envgrid("lock").assert_success();
    assert!(project.read(MINIMAL).contains("sha256 = "));
    project.move_to("elsewhere");
    project.envgrid("lock --check").assert_success();

    let python = empty_env(&project, "env");
    let show = ["-c", "import alpha, beta, demo; print(alpha.__version__)"];
    run_tool(
        &project,
        &uv,
        &["pip", "install", "--python", &python, "-r", MINIMAL],
    );
    assert_eq!(run_tool(&project, &python, &show), "1.0");
    run_tool(&project, &uv, &["pip", "sync", "--python", &python, LATEST]);
    assert_eq!(run_tool(&project, &python, &show), "2.0");
    assert_eq!(
        project.installed("minimal --locked"),
        "alpha==1.0 beta==1.0 demo==0.1"
    );
}

#[test]
fn exported_pins_install_with_plain_pip() {
    let (project, pip) = (
        need!(Project::runnable()),
        need!(tools::wheel("pip")).join("pip"),
    );
    let private = Index::new();
    private.releases("gamma", &["3.0"]);
    demo(&project);
    let url = private.url();
    project.append(
        "envgrid.toml",
        &format!("[deps]\ntools = ['gamma']\nindex = [{{ url = '{url}' }}]"),
    );
    project
        .envgrid("pins --format requirements")
        .assert_exit_code(2)
        .assert_stderr_contains("one cell");
    project
        .envgrid("pins minimal --format constraints --json")
        .assert_exit_code(2);

    for (format, arguments) in [
        ("requirements", "--require-hashes -r pins.txt"),
        ("constraints", "-c pins.txt alpha"),
    ] {
        let exported = project
            .envgrid(&format!("pins minimal --format {format}"))
            .assert_success();
        project.write_bytes("pins.txt", &exported.stdout);
        let python = empty_env(&project, format);
        let arguments = [pip.to_str().unwrap(), "install"]
            .into_iter()
            .chain(arguments.split(' '));
        run_tool(&project, &python, &arguments.collect::<Vec<_>>());
        assert_eq!(
            run_tool(
                &project,
                &python,
                &["-c", "import alpha, beta; print(alpha.__version__)"]
            ),
            "1.0"
        );
    }
}

#[test]
fn only_upgrade_moves_versions() {
    let project = need!(Project::runnable());
    demo(&project);
    let later = |line: &str| {
        project
            .envgrid(line)
            .env("ENVGRID_NOW", NEXT_MONTH)
            .assert_success()
    };
    project.envgrid("lock latest").assert_success();
    let first = project.read(LATEST);
    later("lock latest --upgrade").assert_stderr_contains("up to date");
    assert_eq!(project.read(LATEST), first);

    project
        .index
        .publish(Package::new("beta", "2.0").uploaded("2026-04-01"))
        .releases("gamma", &["1.0"]);
    assert_eq!(
        later("lock latest --refresh --json").json()[0]["status"],
        "current"
    );
    assert_eq!(
        later("pins latest --refresh --json").json()[0]["packages"]["beta"],
        "2.0"
    );

    project.append("envgrid.toml", "[deps]\ntools = ['gamma']");
    later("lock latest").assert_stderr_contains("added gamma 1.0");
    assert_eq!(project.pins("latest --locked")["beta"], "1.0");
    later("lock latest --upgrade").assert_stderr_contains("changed beta 1.0 -> 2.0");
    assert_eq!(project.pins("latest --locked")["beta"], "2.0");
}

#[test]
fn missing_and_stale_locks_fail_the_check_and_are_refused() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0", "2.0"]);
    let needs = |line: &str| project.manifest(&format!("{MATRIX}[deps]\nruntime = ['{line}']"));
    needs("alpha>=2");
    assert_eq!(
        get_column(
            &project
                .envgrid("lock --check --json")
                .assert_exit_code(1)
                .json(),
            "status"
        ),
        ["missing"; 2]
    );
    project
        .envgrid("sync latest --locked")
        .assert_exit_code(3)
        .assert_stderr_contains("envgrid lock latest");
    assert!(project.index.requests().is_empty() && !project.path("locks").exists());

    project.envgrid("lock").assert_success();
    let (written, requests) = (project.read(MINIMAL), project.index.requests().len());
    project.write_bytes(
        MINIMAL,
        format!("\u{FEFF}{}", written.replace('\n', "\r\n")),
    );
    let cold = |line: &str| {
        project
            .envgrid(line)
            .env("ENVGRID_CACHE_DIR", project.outside("cold"))
    };
    cold("lock --check").assert_success();
    cold("pins minimal")
        .assert_success()
        .assert_stdout_contains("alpha==2.0")
        .assert_stderr_contains(MINIMAL);
    project.write_bytes(
        MINIMAL,
        written.replace("version = \"2.0\"", "version = \"1.0\""),
    );
    cold("lock --check")
        .assert_exit_code(1)
        .assert_stderr_contains("edited");
    project.write_bytes(MINIMAL, &written);

    needs("alpha>=1");
    assert_eq!(
        get_column(
            &cold("lock --check --json").assert_exit_code(1).json(),
            "status"
        ),
        ["stale"; 2]
    );
    cold("sync minimal --locked")
        .assert_exit_code(3)
        .assert_stderr_contains("stale");
    assert_eq!(
        (project.read(MINIMAL), project.index.requests().len()),
        (written, requests)
    );
    project
        .envgrid("pins minimal")
        .assert_success()
        .assert_stderr_contains("stale")
        .assert_stdout_contains("alpha==1.0");
    project
        .envgrid("lock minimal")
        .assert_success()
        .assert_stderr_contains("changed alpha 2.0 -> 1.0");
}

#[test]
fn a_lock_is_for_one_platform_and_holds_no_credentials() {
    let (project, private) = (
        need!(Project::runnable()),
        Index::new().with_login("me:open-sesame"),
    );
    private
        .releases("alpha", &["1.0"])
        .publish(Package::new("beta", "1.0"));
    let (platform, marker) = if cfg!(windows) {
        ("macos", "darwin")
    } else {
        ("windows", "win32")
    };
    let url = private.url().replace("://", "://me:open-sesame@");
    let manifest = format!(
        "[matrix]\nrequires = ['minimal']\n[matrix.defaults]\nplatform = '{platform}'\n[deps]\nlock-dir = 'ci'
runtime = ['alpha>=1', 'beta>=1; sys_platform == \"{marker}\"']\nindex = [{{ url = '{url}' }}]"
    );
    project
        .manifest(&manifest)
        .envgrid("lock")
        .assert_success()
        .assert_stderr_contains("not tried");
    let lock = project.read("ci/minimal/pylock.toml");
    assert!(
        lock.contains("not tried") && lock.contains("name = \"beta\""),
        "{lock}"
    );
    assert!(!lock.contains("open-sesame"));
    project
        .envgrid("pins --format requirements")
        .assert_success()
        .assert_stdout_contains("beta==1.0")
        .assert_output_excludes("open-sesame");
    project.envgrid("lock --here").assert_exit_code(2);

    project.manifest(&manifest.replace(&format!("platform = '{platform}'"), ""));
    project
        .envgrid("pins")
        .assert_success()
        .assert_stderr_contains("stale")
        .assert_stderr_contains(&format!("on {platform}"))
        .assert_output_excludes("beta");
    project.envgrid("sync --locked").assert_exit_code(3);
    project
        .envgrid("lock")
        .assert_success()
        .assert_stderr_contains("replaced a lock")
        .assert_output_excludes("not tried");
    assert_eq!(project.installed("--locked"), "alpha==1.0");
}

#[test]
fn format_1_is_read_and_what_is_not_a_lock_is_left_alone() {
    let project = need!(Project::runnable());
    demo(&project);
    project.envgrid("lock minimal").assert_success();
    let (today, fixture) = (
        project.read(MINIMAL),
        include_str!("../fixtures/v1/pylock.toml"),
    );
    let line = |text: &str, key| {
        text.lines()
            .find(|line| line.starts_with(key))
            .unwrap()
            .to_owned()
    };
    let fitted = ["target = ", "inputs = "]
        .into_iter()
        .fold(fixture.to_owned(), |text, key| {
            text.replace(&line(fixture, key), &line(&today, key))
        });
    project.write_bytes(MINIMAL, fitted);
    assert_eq!(
        project.pins("minimal --locked"),
        json!({ "alpha": "1.5", "demo": "0.1" })
    );

    for (text, why) in [
        (today.replace("format = 1", "format = 2"), "newer format"),
        (format!("<<<<<<< ours\n{today}"), "pylock.toml:1"),
        (
            today[..today.find("[tool.envgrid]").unwrap()].into(),
            "no [tool.envgrid]",
        ),
        (
            today.replace("name = \"alpha\"\n", ""),
            "missing field `name`",
        ),
    ] {
        project.write_bytes(MINIMAL, &text);
        project
            .envgrid("pins minimal")
            .assert_exit_code(2)
            .assert_stderr_contains(why);
        project
            .envgrid("lock minimal --upgrade")
            .assert_exit_code(2)
            .assert_stderr_contains(why);
        assert_eq!(project.read(MINIMAL), text);
    }
}

#[test]
fn an_untried_lock_that_does_not_import_is_an_error_with_the_locked_option() {
    let project = need!(Project::runnable());
    project
        .index
        .publish(Package::new("alpha", "1.0").on_import("1 / 0"))
        .releases("alpha", &["2.0"]);
    project
        .minimal("alpha>=1")
        .set("deps.package.alpha.import = false")
        .tests("");
    project.envgrid("lock").assert_success();
    let broken = project.read(MINIMAL);
    project
        .minimal("alpha>=1")
        .tests("")
        .envgrid("lock")
        .assert_success();
    // This gives the lock that a machine without the cell's interpreter would write.
    let find_inputs = |lock: &str| {
        lock.lines()
            .find(|line| line.starts_with("inputs = "))
            .unwrap()
            .to_owned()
    };
    let untried = broken
        .replace(&find_inputs(&broken), &find_inputs(&project.read(MINIMAL)))
        .replace("tried = true", "tried = false");
    project.write_bytes(MINIMAL, untried);

    project
        .envgrid("run --locked")
        .assert_exit_code(3)
        .assert_stderr_contains("--upgrade");
    assert_eq!(project.pins(""), json!({ "alpha": "2.0" }));
}

#[test]
fn the_projects_index_settings_make_a_lock_stale() {
    let project = need!(Project::runnable());
    demo(&project);
    project.envgrid("lock latest").assert_success();
    let (pyproject, lock) = (project.read("pyproject.toml"), project.read(LATEST));
    let check = |settings: &str| {
        project
            .write_bytes(
                "pyproject.toml",
                format!("{pyproject}\n[tool.uv]\n{settings}"),
            )
            .envgrid("lock --check latest")
    };
    let strategy = "index-strategy = 'unsafe-best-match'";
    let index = format!("index = [{{ url = '{}' }}]", project.index.url());
    for settings in [
        strategy,
        &index,
        "find-links = ['wheels']",
        "no-index = true",
    ] {
        check(settings)
            .assert_exit_code(1)
            .assert_stderr_contains("index settings");
    }
    check("concurrent-downloads = 2").assert_success();

    let without_digest = lock.lines().filter(|line| !line.starts_with("indexes = "));
    project.write_bytes(LATEST, without_digest.collect::<Vec<_>>().join("\n"));
    check(&index).assert_success();
    check(strategy).assert_exit_code(1);
}
