//! Decides which programs on a `PATH` are tied to a Python of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::base::{files, glob, paths};
use crate::cell::checkout::{extension, is_one_of};

/// Tools that import the project or inspect its environment, so that their verdict depends on their
/// Python. They are refused wherever they are, and whatever kind of file starts them.
const CHECKERS: &str = "pytest py.test nosetests nose trial behave robot stestr testr unit2 \
    coverage python-coverage python3-coverage tox nox hatch pipenv pip easy_install pyproject-build \
    mypy dmypy stubtest pytype pylint flake8 pyflakes pycodestyle pydocstyle black isort bandit \
    sphinx-build sphinx-apidoc sphinx-autogen mkdocs pdoc pydoc cython cythonize f2py \
    ipython jupyter django-admin";

/// Programs that are often installed with pip or conda, but that never load the project into their
/// own Python. They are never refused.
const UTILITIES: &str = "cmake ccmake cpack ctest ninja conan swig patchelf protoc clang-format clang-tidy \
    ccache sccache shellcheck uv uvx poetry pdm conda mamba aws az gcloud gsutil docker-compose podman-compose envgrid";

/// The directories of the operating system's own packages.
const SYSTEM_DIRECTORIES: [&str; 10] = [
    "/bin",
    "/sbin",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/libexec",
    "/usr/share",
    "/opt/local/bin",
    "/nix/store",
    "/snap",
];

/// The directories that hold the real programs behind the `shims` of pyenv, asdf and mise.
const BEHIND_SHIMS: [&str; 3] = [
    "versions/*/bin",
    "versions/*/Scripts",
    "installs/python/*/bin",
];

/// How much of a script is searched for its interpreter.
const MAX_HEADER_LENGTH: u64 = 2048;
/// The launchers that installers write on Windows are much smaller than this.
const MAX_LAUNCHER_LENGTH: u64 = 1 << 20;

/// Returns the names under which a search of `directories` finds a Python tool. The programs below the
/// `trusted` directories count as system programs.
pub fn python_tools(directories: &[PathBuf], trusted: &[&Path]) -> BTreeSet<String> {
    let mut verdicts = BTreeMap::new();
    for directory in directories {
        let behind_shims = tools_behind_shims(directory);
        let is_trusted =
            is_system(directory) || trusted.iter().any(|root| directory.starts_with(root));
        for (name, file) in programs(directory) {
            if verdicts.contains_key(&name) {
                continue;
            }
            let is_tool = is_interpreter(&name)
                || is_one_of(without_version(&name), CHECKERS)
                || is_one_of(&name, CHECKERS)
                || behind_shims.contains(&name)
                || !is_trusted
                    && has_own_python(&file)
                    && !file.canonicalize().is_ok_and(|real| is_system(&real));
            // A shim that has no program behind it passes the name on to the later directories.
            if is_tool || !directory.ends_with("shims") {
                verdicts.insert(name, is_tool);
            }
        }
    }
    verdicts.retain(|name, is_tool| *is_tool && !is_one_of(name, UTILITIES));
    verdicts.into_keys().collect()
}

/// Returns the name by which a shell calls a file.
pub fn command_name(file_name: &str) -> String {
    if !cfg!(windows) {
        return file_name.to_owned();
    }
    let name = file_name.to_lowercase();
    match name.rsplit_once('.') {
        Some((stem, "exe" | "com" | "bat" | "cmd")) => stem.to_owned(),
        _ => name,
    }
}

fn programs(directory: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let is_program = |file: &PathBuf| match file.metadata() {
        // The Microsoft Store's `python.exe` is a kind of link that cannot be followed.
        metadata if cfg!(windows) => {
            !metadata.is_ok_and(|metadata| metadata.is_dir())
                && !is_one_of(&extension(file), "dll pyd lib pdb")
        }
        metadata => {
            metadata.is_ok_and(|metadata| metadata.is_file() && files::is_executable(&metadata))
        }
    };
    let programs = files::list(directory).into_iter().filter(is_program);
    programs.map(|file| (command_name(&paths::file_name(&file)), file))
}

fn tools_behind_shims(directory: &Path) -> BTreeSet<String> {
    let root = directory.parent().filter(|_| directory.ends_with("shims"));
    let directories = root
        .into_iter()
        .flat_map(|root| BEHIND_SHIMS.map(|pattern| glob::find_paths(root, pattern)));
    let programs = directories
        .flatten()
        .flat_map(|directory| programs(&directory));
    programs
        .filter(|(_, file)| has_own_python(file))
        .map(|(name, _)| name)
        .collect()
}

/// Returns whether a package manager of the system owns the path. Homebrew's is in a `Cellar`.
fn is_system(path: &Path) -> bool {
    SYSTEM_DIRECTORIES
        .iter()
        .any(|directory| path.starts_with(directory))
        || path.iter().any(|part| part == "Cellar")
}

/// Removes the version that distributions add to a name, as in `pytest-3` and `pip3.12`.
fn without_version(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-')
}

/// Returns whether `name` is that of an interpreter, such as `python3.13t`, or of the `py` launcher.
fn is_interpreter(name: &str) -> bool {
    let name = name
        .trim_end_matches(".exe")
        .trim_end_matches("-dbg")
        .trim_end_matches("-intel64");
    let without_abi = name.trim_end_matches(['t', 'd', 'm', 'u', 'w']);
    is_one_of(name, "py pyw")
        || is_one_of(
            without_version(without_abi),
            "python platform-python pypy graalpy",
        )
}

/// Returns whether a file starts a Python that it names itself. A script that looks its Python up
/// on `PATH` does not, because it finds the cell's.
fn has_own_python(file: &Path) -> bool {
    let read = |file: &Path, limit| {
        let mut bytes = Vec::new();
        std::fs::File::open(file)
            .and_then(|file| file.take(limit).read_to_end(&mut bytes))
            .ok();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    if extension(file) != "exe" {
        let script = read(file, MAX_HEADER_LENGTH);
        let wraps_a_tool = |program: PathBuf| {
            !is_system(&program) && script_has_own_python(&read(&program, MAX_HEADER_LENGTH))
        };
        return script_has_own_python(&script) || wrapped_programs(&script).any(wraps_a_tool);
    }
    // The launchers of setuptools and conda run a script next to them. Those of pip and uv contain
    // it, in a zip archive.
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    file.with_file_name(format!("{stem}-script.py")).exists()
        || files::stamp_of(file).is_some_and(|(size, _)| size < MAX_LAUNCHER_LENGTH)
            && read(file, MAX_LAUNCHER_LENGTH).contains("__main__.py")
}

/// Returns the programs that a shell script hands over to with `exec` and an absolute path.
fn wrapped_programs(script: &str) -> impl Iterator<Item = PathBuf> {
    let commands = script.lines().filter_map(|line| line.strip_prefix("exec "));
    commands
        .filter_map(|command| shlex::Shlex::new(command).next().map(PathBuf::from))
        .filter(|program| program.is_absolute() && program.is_file())
}

fn script_has_own_python(script: &str) -> bool {
    let is_path_of_python = |word: &str| {
        let word = word.replace(['"', '\''], "").to_lowercase();
        word.rsplit_once(['/', '\\'])
            .is_some_and(|(_, name)| is_interpreter(name))
    };
    let Some(script) = script.strip_prefix("#!") else {
        return false;
    };
    // If the interpreter's path is long or has a space, an installer starts it from a shell.
    let mut lines = script.lines();
    let shebang = lines.next();
    let execs = lines.filter(|line| line.starts_with("exec ") || line.starts_with("'''exec'"));
    shebang
        .into_iter()
        .chain(execs)
        .flat_map(str::split_whitespace)
        .any(is_path_of_python)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interpreters_are_known_by_name() {
        for name in "python python3 python2.7 python3.13t python3.7m pythonw pypy3.10 py python.exe"
            .split(' ')
        {
            assert!(is_interpreter(name), "{name}");
        }
        for name in "python3-config pytest pyd pyenv pythia".split(' ') {
            assert!(!is_interpreter(name), "{name}");
        }
    }

    #[test]
    fn only_a_script_that_names_its_python_has_its_own() {
        for (script, expected) in [
            ("#!/venv/bin/python3.12 -E\n", true),
            (
                "#!/bin/sh\n'''exec' \"/my venv/bin/python\" \"$0\" \"$@\"\n' '''",
                true,
            ),
            (
                "#!/bin/sh\n'''exec' \"$(dirname -- \"$0\")\"/'python' \"$0\" \"$@\"\n' '''",
                true,
            ),
            (
                "#!/bin/bash\nexec /opt/tool/bin/python -m tool \"$@\"",
                true,
            ),
            ("#!/usr/bin/env python3\n", false),
            ("#!/bin/sh\nexec python -m tool", false),
            ("#!/bin/sh\n# Needs /usr/bin/python3.\nmake", false),
        ] {
            assert_eq!(script_has_own_python(script), expected, "{script}");
        }
    }

    #[test]
    fn windows_launchers_are_told_from_other_programs() {
        let directory = tempfile::tempdir().unwrap();
        files::write(&directory.path().join("conda-script.py"), "").unwrap();
        for (name, content, expected) in [
            ("pip.exe", "MZ#!C:\\venv\\python.exe\nPK__main__.py", true),
            ("conda.exe", "MZ", true),
            ("git.exe", "MZ", false),
        ] {
            let file = directory.path().join(name);
            files::write(&file, content).unwrap();
            assert_eq!(has_own_python(&file), expected, "{name}");
        }
    }

    #[cfg(unix)]
    #[test]
    fn a_system_directory_loses_only_its_interpreters_and_checkers() {
        let directory = tempfile::tempdir().unwrap();
        for name in ["lsb_release", "pytest-3", "python3"] {
            let file = directory.path().join(name);
            files::write(&file, "#!/usr/bin/python3").unwrap();
            files::make_executable(&file).unwrap();
        }
        let found = |trusted: &[&Path]| {
            Vec::from_iter(python_tools(&[directory.path().to_owned()], trusted))
        };
        assert_eq!(found(&[directory.path()]), ["pytest-3", "python3"]);
        assert_eq!(found(&[]), ["lsb_release", "pytest-3", "python3"]);
    }
}
