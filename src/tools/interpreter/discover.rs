//! Lists the files that may be interpreters, in order of preference.

use std::fmt;
use std::iter::once_with;
use std::path::{Path, PathBuf};

use super::locations::{SearchPaths, installations};
use super::registry;
use crate::base::host::Platform;
use crate::base::paths;

/// A file whose name looks like that of an interpreter.
#[derive(Debug, Clone)]
pub struct Candidate {
    pub path: PathBuf,
    /// The place where the file was found, such as `PATH` or `pyenv`.
    pub source: &'static str,
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.path.display(), self.source)
    }
}

/// Returns the candidates in order of preference. A directory is read only when the iterator reaches
/// it. `installed` returns the interpreters that envgrid installed, which come last.
///
/// If `ENVGRID_PYTHON_PATH` is set, only its directories are searched.
pub fn candidates<'a>(
    search_paths: SearchPaths<'a>,
    installed: impl FnOnce() -> Vec<PathBuf> + 'a,
) -> Box<dyn Iterator<Item = Candidate> + 'a> {
    let platform = search_paths.platform;
    let from = |source| move |path| Candidate { path, source };
    let interpreters_in = move |prefix: PathBuf| in_prefix(&prefix, platform);
    let configured = search_paths.vars.paths("ENVGRID_PYTHON_PATH");
    if !configured.is_empty() {
        let prefixes = configured
            .into_iter()
            .flat_map(|directory| [vec![directory.clone()], installations(&directory)].concat());
        return Box::new(
            prefixes
                .flat_map(interpreters_in)
                .map(from("ENVGRID_PYTHON_PATH")),
        );
    }
    let managers: [(_, fn(SearchPaths<'a>) -> _); 7] = [
        ("pyenv", SearchPaths::pyenv),
        ("uv", SearchPaths::uv),
        ("manylinux", SearchPaths::manylinux),
        ("tool cache", SearchPaths::tool_caches),
        ("framework", SearchPaths::frameworks),
        ("Homebrew", SearchPaths::homebrew),
        ("conda", SearchPaths::conda),
    ];
    let on_path = search_paths
        .path()
        .into_iter()
        .flat_map(move |directory| in_directory(&directory, platform))
        .map(from("PATH"));
    let managed = managers.into_iter().flat_map(move |(source, prefixes)| {
        prefixes(search_paths)
            .into_iter()
            .flat_map(interpreters_in)
            .map(from(source))
    });
    let registered = once_with(|| registry::executables(registry::read()))
        .flatten()
        .map(from("registry"));
    let installed = once_with(installed)
        .flatten()
        .map(from(super::installed::SOURCE));
    Box::new(on_path.chain(managed).chain(registered).chain(installed))
}

/// Returns the interpreters of one installation or virtual environment.
pub fn in_prefix(prefix: &Path, platform: Platform) -> Vec<PathBuf> {
    let programs = prefix.join(if platform == Platform::Windows {
        "Scripts"
    } else {
        "bin"
    });
    [
        in_directory(prefix, platform),
        in_directory(&programs, platform),
    ]
    .concat()
}

fn in_directory(directory: &Path, platform: Platform) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let named = entries.filter(|entry| {
        entry
            .file_name()
            .to_str()
            .is_some_and(|name| is_interpreter(name, platform))
    });
    let mut found: Vec<PathBuf> = named
        .map(|entry| entry.path())
        .filter(|path| path.is_file())
        .collect();
    // The shortest name, such as `python`, is the user's default, so it comes first.
    found.sort_by_cached_key(|path| {
        (
            !paths::file_name(path).starts_with("python"),
            path.as_os_str().len(),
            path.clone(),
        )
    });
    found
}

fn is_interpreter(name: &str, platform: Platform) -> bool {
    let name = if platform == Platform::Windows {
        name.strip_suffix(".exe")
    } else {
        Some(name)
    };
    let version = name.and_then(|name| {
        ["python", "pypy", "graalpy"]
            .iter()
            .find_map(|program| name.strip_prefix(program))
    });
    version.is_some_and(|version| {
        version
            .trim_end_matches('t')
            .chars()
            .all(|c| c.is_ascii_digit() || c == '.')
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::files;

    /// Creates the files in `tree`, and checks that those that have a source are found in that
    /// order.
    #[track_caller]
    fn check(platform: Platform, variables: &[(&str, &str)], tree: &[(&str, &str)]) {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        for (_, file) in tree {
            files::write(&root.join(file), "").unwrap();
        }
        files::write(&root.join("pyenv/version"), "3.9.1\r\n").unwrap();
        let recorded = ["work/env", "cache/env"].map(|prefix| paths::text(&root.join(prefix)));
        files::write(
            &root.join("me/.conda/environments.txt"),
            recorded.join("\n"),
        )
        .unwrap();

        let variables = [("HOME", "me"), ("USERPROFILE", "me")]
            .iter()
            .chain(variables);
        let vars = variables
            .map(|(name, directory)| (*name, root.join(directory)))
            .collect();
        let found = candidates(
            SearchPaths {
                platform,
                vars: &vars,
                root,
            },
            Vec::new,
        );
        let mut found: Vec<_> = found
            .filter(|candidate| candidate.source != "registry")
            .map(|candidate| (candidate.source, candidate.path))
            .collect();
        let mut seen = std::collections::HashSet::new();
        found.retain(|(_, path)| seen.insert(path.clone()));
        let expected = tree.iter().filter(|(source, _)| !source.is_empty());
        assert_eq!(
            found,
            expected
                .map(|(source, file)| (*source, root.join(file)))
                .collect::<Vec<_>>()
        );
    }

    #[test]
    fn finds_interpreters_on_linux() {
        let variables = [
            ("PYENV_ROOT", "pyenv"),
            ("PATH", "pyenv/shims"),
            ("RUNNER_TOOL_CACHE", "tools"),
        ];
        let tree = [
            ("", "pyenv/shims/python3"),
            ("PATH", "pyenv/versions/3.9.1/bin/python"),
            ("pyenv", "pyenv/versions/3.12.0/bin/python"),
            ("", "pyenv/versions/3.12.0/bin/python3-config"),
            (
                "uv",
                "me/.local/share/uv/python/cpython-3.14.0-linux-x86_64-gnu/bin/python3.14",
            ),
            ("manylinux", "opt/python/cp313-cp313t/bin/python"),
            ("manylinux", "opt/python/pp310-pypy310_pp73/bin/pypy"),
            ("manylinux", "opt/python/cp37-cp37m/bin/python"),
            ("tool cache", "tools/Python/3.10.4/x64/bin/python"),
            ("", "tools/Python/3.10.4/x64.complete"),
            ("", "tools/Python/3.11.0/x64/bin/python"),
            ("conda", "me/miniforge3/bin/python"),
            ("", "me/miniforge3/conda-meta/history"),
            ("conda", "me/miniforge3/envs/old/bin/python"),
            ("", "me/miniforge3/envs/old/conda-meta/history"),
            ("conda", "work/env/bin/python"),
            ("", "work/env/conda-meta/history"),
            ("", "cache/env/bin/python"),
            ("", "cache/env/conda-meta/history"),
            ("", "cache/CACHEDIR.TAG"),
        ];
        check(Platform::Linux, &variables, &tree);
    }

    #[test]
    fn finds_interpreters_on_macos() {
        let tree = [
            (
                "framework",
                "Library/Frameworks/Python.framework/Versions/3.13/bin/python3",
            ),
            (
                "framework",
                "Library/Frameworks/Python.framework/Versions/3.9/bin/python3",
            ),
            (
                "framework",
                "Library/Frameworks/PythonT.framework/Versions/3.13/bin/python3.13t",
            ),
            ("Homebrew", "opt/homebrew/opt/python@3.12/bin/python3.12"),
            (
                "Homebrew",
                "opt/homebrew/opt/python-freethreading/bin/python3.14t",
            ),
            ("Homebrew", "usr/local/opt/pypy3.10/bin/pypy3.10"),
            ("", "opt/homebrew/opt/other/bin/python3"),
            ("", "opt/python/cp313-cp313/bin/python"),
        ];
        check(Platform::Macos, &[], &tree);
    }

    #[test]
    fn finds_interpreters_on_windows() {
        let variables = [
            ("PATH", "me/WindowsApps"),
            ("APPDATA", "me/Roaming"),
            ("AGENT_TOOLSDIRECTORY", "tools"),
            ("CONDA_PREFIX", "active"),
        ];
        let tree = [
            ("", "me/WindowsApps/python.exe"),
            ("pyenv", "me/.pyenv/pyenv-win/versions/3.11.9/python.exe"),
            ("", "me/.pyenv/pyenv-win/versions/3.11.9/pythonw.exe"),
            (
                "uv",
                "me/Roaming/uv/python/cpython-3.13.1-windows-x86_64-none/python.exe",
            ),
            (
                "tool cache",
                "tools/Python/3.13.1/x64-freethreaded/python3.13t.exe",
            ),
            ("", "tools/Python/3.13.1/x64-freethreaded.complete"),
            ("conda", "active/python.exe"),
            ("", "active/conda-meta/history"),
        ];
        check(Platform::Windows, &variables, &tree);
    }
}
