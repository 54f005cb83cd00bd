//! Tests how envgrid finds the Python interpreter that a cell asks for.

#[cfg(target_os = "linux")]
mod installing;

use crate::support::{Package, Project, get_column, need, tools};

const TRACE_VERSION: &str = r#"
    [[step]]
    name = "version"
    run = "python -c 'import sysconfig; print(sysconfig.get_python_version())' >> trace"
    "#;

fn ask_for(project: &Project, versions: &[&str]) {
    project
        .manifest(&format!("matrix.python = {versions:?}"))
        .append("envgrid.toml", TRACE_VERSION);
}

#[test]
fn each_cell_runs_on_its_own_python() {
    let project = need!(Project::runnable());
    let mut versions = need!(tools::two_pythons())
        .each_ref()
        .map(|python| python.version.as_str());
    ask_for(&project, &versions);
    project.envgrid("run").assert_success();

    let mut trace = project.take_trace();
    trace.sort();
    versions.sort_unstable();
    assert_eq!(trace, versions);
}

#[test]
fn without_an_axis_the_project_decides() {
    let project = need!(Project::runnable());
    project.manifest(TRACE_VERSION);

    for python in need!(tools::two_pythons()) {
        let only_this = format!("=={}.*", python.version);
        project.source(Package::new("app", "1.0").requires_python(&only_this));
        project.envgrid("run").assert_success();
        assert_eq!(project.take_trace(), [python.version.as_str()]);
    }
}

#[test]
fn a_missing_python_exits_3_serially_and_in_parallel() {
    let project = need!(Project::runnable());
    ask_for(&project, &["3.99"]);

    for command in ["run", "run -j 2", "sync"] {
        project
            .envgrid(command)
            .assert_exit_code(3)
            .assert_stderr_contains("3.99");
    }
    assert_eq!(project.record("py3.99")["outcome"], "error");
}

#[cfg(unix)]
#[test]
fn an_interpreter_is_identified_by_querying_it_and_not_by_its_name() {
    use std::os::unix::fs::symlink;

    let project = need!(Project::runnable());
    let [impostor, wanted] = need!(tools::two_pythons());
    ask_for(&project, &[&wanted.version]);

    project.script(
        "bin/python3",
        "#!/bin/sh\necho 'this shim is broken' >&2; exit 127",
    );
    symlink(
        &impostor.executable,
        project.path(&format!("bin/python{}", wanted.version)),
    )
    .unwrap();
    let directories = std::env::join_paths([&project.path("bin"), wanted.directory()]).unwrap();

    project
        .envgrid("run")
        .env("ENVGRID_PYTHON_PATH", directories)
        .assert_success();
    assert_eq!(project.take_trace(), [wanted.version.as_str()]);
}

#[cfg(unix)]
#[test]
fn interpreters_are_found_on_path_and_in_pyenv() {
    use std::os::unix::fs::symlink;

    let project = need!(Project::runnable());
    let [on_path, in_pyenv] = need!(tools::two_pythons());
    ask_for(&project, &[&on_path.version, &in_pyenv.version]);
    let pyenv_bin = format!("pyenv/versions/{}.0/bin", in_pyenv.version);
    for (python, directory) in [(on_path, "bin"), (in_pyenv, &pyenv_bin)] {
        std::fs::create_dir_all(project.path(directory)).unwrap();
        symlink(&python.executable, project.path(directory).join("python3")).unwrap();
    }

    let call = project
        .envgrid("sync --offline")
        .without_env("ENVGRID_PYTHON_PATH");
    call.env("PATH", project.path("bin"))
        .env("PYENV_ROOT", project.path("pyenv"))
        .assert_success();
    for python in [on_path, in_pyenv] {
        let config = project.read(&format!(".envgrid/py{}/env/pyvenv.cfg", python.version));
        assert!(
            config.contains(&format!("= {}", python.version)),
            "{config}"
        );
    }
}

#[test]
fn the_list_gives_tags_that_can_be_asked_for() {
    let project = need!(Project::runnable());
    let python = need!(tools::python());
    let tag = format!("cp{0}-cp{0}", python.version.replace('.', ""));
    project
        .envgrid("python list")
        .assert_success()
        .assert_stdout_contains(&tag)
        .assert_stdout_contains("library")
        .assert_stdout_contains("ENVGRID_PYTHON_PATH");

    ask_for(&project, &[&tag]);
    let needed = project
        .envgrid("python install --json")
        .assert_success()
        .json();
    assert_eq!(get_column(&needed, "tag"), [&tag]);
    project.envgrid("run").assert_success();
    assert_eq!(project.take_trace(), [python.version.as_str()]);
}

#[test]
fn an_unknown_tag_exits_2_with_examples() {
    let project = Project::new();
    ask_for(&project, &["cp310-cp311"]);
    for command in ["run", "python install", "python install cp39-cp39t"] {
        project
            .envgrid(command)
            .assert_exit_code(2)
            .assert_stderr_contains("cp37-cp37m");
    }
}

#[cfg(unix)]
#[test]
fn not_found_says_why_each_candidate_was_rejected() {
    let project = need!(Project::runnable());
    let python = need!(tools::python());
    project.script(
        "bin/python3",
        "#!/bin/sh\necho 'no such version' >&2; exit 127",
    );
    let directories = std::env::join_paths([&project.path("bin"), python.directory()]).unwrap();

    let output = project
        .envgrid("python install 3.99")
        .env("ENVGRID_PYTHON_PATH", directories)
        .assert_exit_code(3);
    output
        .assert_stderr_contains("no such version")
        .assert_stderr_contains(&format!("is version {}", python.version))
        .assert_stderr_contains("no such release");
}

#[cfg(unix)]
#[test]
fn an_old_python_without_distutils_is_rejected() {
    let project = need!(Project::runnable());
    let real = need!(tools::python()).executable.display();
    let pretend = r#"sys.version_info = (3, 9); sys.modules["distutils"] = None"#;
    project.script(
        "bin/python3",
        &format!("#!/bin/sh\n'{real}' -c 'import sys; {pretend}; exec(sys.argv[-1])' \"$@\""),
    );
    project
        .envgrid("python install 3.99")
        .env("ENVGRID_PYTHON_PATH", project.path("bin"))
        .assert_exit_code(3)
        .assert_stderr_contains("it lacks distutils");
}

/// Writes a script that wraps a real interpreter and alters what it reports. `change` is Python
/// code that edits the dictionary `info`.
#[cfg(unix)]
fn fake_interpreter(project: &Project, path: &str, python: &tools::Python, change: &str) {
    let real = python.executable.display();
    let edit =
        format!("import json, sys; info = json.load(sys.stdin); {change}; print(json.dumps(info))");
    project.script(
        path,
        &format!("#!/bin/sh\n'{real}' \"$@\" | '{real}' -c '{edit}'"),
    );
}

#[cfg(unix)]
#[test]
fn a_free_threaded_build_does_not_stand_in_for_the_ordinary_one() {
    let project = need!(Project::runnable());
    let python = need!(tools::python());
    for (directory, abi) in [("first", "cp313t"), ("second", "cp313")] {
        let change = format!(r#"info["target"].update(version="3.13.1", abi="{abi}")"#);
        fake_interpreter(
            &project,
            &format!("{directory}/python3.13"),
            python,
            &change,
        );
    }
    let directories =
        std::env::join_paths(["first", "second"].map(|directory| project.path(directory))).unwrap();

    let call = project
        .envgrid("python install --json 3.13 3.13t")
        .env("ENVGRID_PYTHON_PATH", directories);
    assert_eq!(
        get_column(&call.assert_success().json(), "tag"),
        ["cp313-cp313", "cp313-cp313t"]
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_library_directory_that_does_not_exist_is_never_given_out() {
    let project = need!(Project::runnable());
    let python = need!(tools::python());
    let prefix = project.path("moved");
    let change = format!(r#"info.update(prefix={prefix:?}, config=dict(LIBDIR="/gone/lib"))"#);
    fake_interpreter(&project, "moved/bin/python", python, &change);
    let library = || {
        let call = project
            .envgrid("python list --json")
            .env("ENVGRID_PYTHON_PATH", &prefix);
        call.assert_success().json()[0]["library"]
            .as_str()
            .map(std::path::PathBuf::from)
    };
    assert_eq!(library(), None);

    let beside = format!("moved/lib/libpython{}.so", python.version);
    project.write(&beside, "");
    assert_eq!(library(), Some(project.path(&beside)));
}

#[cfg(target_os = "linux")]
#[test]
fn with_a_warm_cache_no_interpreter_is_started() {
    let project = need!(Project::runnable());
    let python = need!(tools::python());
    let copy = project.path("python");
    std::fs::copy(&python.executable, &copy).unwrap();
    let find = || {
        project
            .envgrid("python install")
            .arg(&python.version)
            .env("ENVGRID_PYTHON_PATH", project.path(""))
    };
    // A child process of another test may hold the new file open for a moment.
    assert!(crate::support::wait_until(|| find()
        .spawn()
        .finish()
        .0
        .success()));

    // After this point, the interpreter takes this for its standard library, and cannot start.
    project.write(&format!("lib/python{}/os.py", python.version), "");
    find().assert_success();
    find()
        .env("ENVGRID_CACHE_DIR", project.outside("cold"))
        .assert_exit_code(3);
}
