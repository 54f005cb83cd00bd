//! Tests the variables that a cell sets for compilers, CMake and the dynamic loader, and the
//! formats in which they are exported.
#![cfg(unix)]

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::{Value, json};

use crate::support::{Call, Project, need, tools};

const EMBED: &str = r#"
    #include <Python.h>
    int main(void) {
        Py_Initialize();
        PyRun_SimpleString("import json, sys; print('%d.%d' % sys.version_info[:2])");
        return Py_FinalizeEx();
    }
    "#;

const AWKWARD: [&str; 7] = [
    "two  words",
    "it's \"quoted\"",
    "$HOME ${HOME} $ENV{HOME} $(echo no) `echo no` @HOME@",
    "it's $HOME",
    "C:\\new\\table\\",
    "one\ntwo\t# three",
    "a;b ]] ünï=code",
];

/// Returns a call that can also find Python 3.6 to 3.8, and that has CMake on its `PATH`.
fn with_tools(project: &Project, arguments: &str) -> Call {
    let cmake = tools::cmake().ok().map(|cmake| cmake.with_file_name(""));
    let path = env::var_os("PATH").unwrap();
    project
        .envgrid(arguments)
        .without_env("ENVGRID_PYTHON_PATH")
        .env("PYENV_ROOT", tools::pyenv_root())
        .env(
            "PATH",
            env::join_paths(env::split_paths(&path).chain(cmake)).unwrap(),
        )
}

fn variables(call: Call) -> Value {
    call.arg("--json").assert_success().json()
}

fn embeds(version: &str) {
    let project = need!(Project::runnable());
    need!(tools::python_version(version));
    need!(tools::program("cc"));
    project.write("embed.c", EMBED).manifest(&format!(
        r#"
        matrix.python = ["{version}"]
        system.python-library-path = true
        [[step]]
        name = "embed"
        run = 'cc embed.c -I"$PYTHON_INCLUDE_DIR" "$PYTHON_LIBRARY" -o embed && ./embed > trace'
        "#
    ));
    with_tools(&project, "run").assert_success();
    assert_eq!(project.take_trace(), [version]);
}

#[test]
fn a_c_program_embeds_cp37m() {
    embeds("3.7");
}

#[test]
fn a_c_program_embeds_cp310() {
    embeds("3.10");
}

#[test]
fn a_c_program_embeds_cp313() {
    embeds("3.13");
}

#[test]
fn every_cmake_module_picks_the_cells_python_in_a_directory_with_spaces() {
    let mut project = need!(Project::runnable());
    let [_, python] = need!(tools::two_pythons());
    need!(tools::cmake());
    need!(tools::program("cc"));
    project.move_to("my check out");
    project.write(
        "CMakeLists.txt",
        r#"
        cmake_minimum_required(VERSION 3.18)
        project(probe C)
        find_package(PythonInterp REQUIRED)
        find_package(PythonLibs REQUIRED)
        find_package(Python3 REQUIRED COMPONENTS Interpreter Development)
        find_package(Python REQUIRED COMPONENTS Interpreter Development)
        file(WRITE "${CMAKE_SOURCE_DIR}/trace"
          "${PYTHON_EXECUTABLE} ${PYTHON_LIBRARIES} ${FEATURE}\n"
          "${Python3_EXECUTABLE} ${Python3_LIBRARIES} ${FEATURE}\n"
          "${Python_EXECUTABLE} ${Python_LIBRARIES} ${FEATURE}\n")
        "#,
    );
    project.manifest(&format!(
        "matrix.python = ['{}']\nenv.CMAKE_ARGS = '-DFEATURE=on'",
        python.version
    ));
    let seen = variables(project.envgrid("env"));
    let [executable, library] =
        ["PYTHON_EXECUTABLE", "PYTHON_LIBRARY"].map(|name| seen[name].as_str().unwrap());
    project.write_bytes(
        "cell.cmake",
        with_tools(&project, "env --format cmake")
            .assert_success()
            .stdout,
    );

    for script in [
        r#"eval "cmake -GNinja -B one $CMAKE_ARGS""#,
        "cmake -GNinja -B two -C cell.cmake",
    ] {
        with_tools(&project, "exec -- sh -c")
            .arg(script)
            .assert_success();
        assert_eq!(
            project.take_trace(),
            vec![format!("{executable} {library} on"); 3],
            "{script}"
        );
    }
}

#[test]
fn a_nested_call_inherits_nothing_from_the_outer_cell() {
    let project = need!(Project::runnable());
    let [outer, inner] = need!(tools::two_pythons())
        .each_ref()
        .map(|python| &python.version);
    project.manifest(&format!(
        "cell.outer = {{ python = '{outer}', system.python-library-path = true }}\ncell.inner.python = '{inner}'"
    ));
    let call = |arguments: &str| {
        project
            .envgrid(arguments)
            .env("CMAKE_ARGS", "-DMINE=1")
            .without_env("LD_LIBRARY_PATH")
    };
    let nested = |cell: &str| {
        variables(
            call("exec outer --")
                .arg(env!("CARGO_BIN_EXE_envgrid"))
                .arg("env")
                .arg(cell),
        )
    };
    for cell in ["outer", "inner"] {
        let (alone, nested) = (variables(call(&format!("env {cell}"))), nested(cell));
        let flags = alone["CMAKE_ARGS"].as_str().unwrap();
        assert!(
            flags.starts_with("-DPython3_EXECUTABLE=") && flags.ends_with(" -DMINE=1"),
            "{flags}"
        );
        for name in [
            "CMAKE_ARGS",
            "LD_LIBRARY_PATH",
            "DYLD_LIBRARY_PATH",
            "PYTHON_LIBRARY",
        ] {
            assert_eq!(nested[name], alone[name], "{name} in {cell}");
        }
    }
}

/// Wraps a real interpreter so that it reports `prefix` as its location, along with include and
/// library directories that do not exist.
fn misreporting(project: &Project, python: &tools::Python, prefix: &Path) -> PathBuf {
    let lies = json!({ "prefix": prefix, "include": "/gone/include", "config": { "LIBDIR": "/gone/lib" } });
    let script = format!(
        "#!/bin/sh\n'{0}' \"$@\" | '{0}' -c 'import json; print(json.dumps({{**json.loads(input()), **{lies}}}))'",
        python.executable.display()
    );
    project.script("liar/python3", &script)
}

#[test]
fn a_library_directory_that_is_gone_gives_the_real_file_or_an_error() {
    let project = need!(Project::runnable());
    let python = need!(tools::python());
    let prefix = project.outside("moved");
    let liar = misreporting(&project, python, &prefix);
    let call = |arguments| {
        let call = project
            .envgrid(arguments)
            .env("ENVGRID_PYTHON_PATH", liar.parent().unwrap());
        call.env("PYTHON_LIBRARY", "/gone/stale")
    };

    for (template, missing) in [
        ("library", "has no library"),
        ("include", "has no Python.h"),
    ] {
        project.manifest(&format!(
            "step = [{{ name = 'build', run = 'echo {{{{ python.{template} }}}}' }}]"
        ));
        call("run")
            .assert_exit_code(3)
            .assert_stderr_contains(missing);
    }
    project.manifest("system.python-library-path = true");
    call("env")
        .assert_success()
        .assert_stdout_contains("unset PYTHON_LIBRARY")
        .assert_output_excludes("/gone")
        .assert_output_excludes("moved");

    let ending = if cfg!(target_os = "macos") {
        "dylib"
    } else {
        "so"
    };
    let library = prefix.join(format!("lib/libpython{}.{ending}", python.version));
    fs::create_dir_all(prefix.join("lib")).unwrap();
    fs::write(&library, "").unwrap();
    let seen = variables(call("env"));
    assert_eq!(seen["PYTHON_LIBRARY"], json!(library));
    let loader = if cfg!(target_os = "macos") {
        "DYLD_LIBRARY_PATH"
    } else {
        "LD_LIBRARY_PATH"
    };
    assert_eq!(
        env::split_paths(seen[loader].as_str().unwrap()).next(),
        Some(prefix.join("lib"))
    );
}

#[test]
fn dyld_variables_outlive_a_shell_that_is_started_without_them() {
    let project = need!(Project::runnable());
    let bash = need!(tools::program("bash"));
    let purge = format!(
        "#!/bin/sh\nunset DYLD_LIBRARY_PATH\necho purged > trace\nexec '{}' \"$@\"",
        bash.display()
    );
    project.script("system/bash", &purge);
    project.manifest(
        r#"
        env = { DYLD_LIBRARY_PATH = "/it's a/lib", PATH = { prepend = ["{{ env.SYSTEM }}"] } }
        [[step]]
        name = "load"
        run = '''python -c 'import os; print(os.environ["DYLD_LIBRARY_PATH"])' >> trace'''
        "#,
    );
    project
        .envgrid("run")
        .env("SYSTEM", project.path("system"))
        .assert_success();
    assert_eq!(project.take_trace(), ["purged", "/it's a/lib"]);
}

#[test]
fn special_characters_round_trip_through_sh_dotenv_and_cmake() {
    let project = need!(Project::runnable());
    let (cmake, uv, python) = (
        need!(tools::cmake()),
        need!(tools::uv()),
        need!(tools::python()),
    );
    project.manifest("[env]");
    for (number, value) in AWKWARD.iter().enumerate() {
        project.set(&format!("V{number} = {}", json!(value)));
    }
    for format in ["sh", "dotenv", "cmake"] {
        let exported = project
            .envgrid("env --format")
            .arg(format)
            .assert_success()
            .stdout;
        project.write_bytes(&format!("cell.{format}"), exported);
    }
    project.write(
        "show.py",
        "import json, os; print(json.dumps(dict(os.environ)))",
    );
    project.append(
        "cell.cmake",
        "execute_process(COMMAND $ENV{PYTHON} show.py)",
    );

    for script in [
        r#". ./cell.sh; "$PYTHON" show.py"#,
        r#""$READER" run -q --no-cache --no-project -p "$PYTHON" --env-file cell.dotenv show.py"#,
        r#""$CMAKE" -P cell.cmake"#,
    ] {
        let output = std::process::Command::new("sh")
            .args(["-c", script])
            .envs([
                ("PYTHON", &python.executable),
                ("READER", &uv),
                ("CMAKE", &cmake),
            ])
            .current_dir(project.path(""))
            .output()
            .unwrap();
        let seen: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        for (number, value) in AWKWARD.iter().enumerate() {
            assert_eq!(seen[format!("V{number}")], *value, "{script}");
        }
    }
}
