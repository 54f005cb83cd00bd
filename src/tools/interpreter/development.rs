//! Finds an interpreter's headers and library on disk.
//!
//! The paths that an interpreter reports are only a starting point. conda's Python names a static
//! library that it does not ship, and an installation that was moved reports the directories where it
//! was built.

use std::path::{Path, PathBuf};

use super::Interpreter;
use crate::base::host::Platform;
use crate::base::{paths, shell, text};
use crate::python::Implementation;
use crate::tools::activation::Activation;

/// The prefixes of the variables that CMake's FindPython3, FindPython and legacy modules read. Each
/// module ignores the variables of the others.
const CMAKE_MODULE_PREFIXES: [&str; 3] = ["Python3", "Python", "PYTHON"];

/// The variable that names the directory that envgrid added to the dynamic loader's path, so that a
/// nested call of envgrid can remove it.
const LOADER_DIRECTORY: &str = "ENVGRID_LOADER_DIRECTORY";

impl Interpreter {
    /// Sets the variables that let native builds find this interpreter. `executable` is the Python
    /// in the cell's environment.
    pub fn activate(&self, executable: &Path, library_path: bool, activation: &mut Activation) {
        activation.set("PYTHON_ABI", Some(self.target.abi_tag()));
        let files = [
            ("EXECUTABLE", Some(executable.to_owned())),
            ("INCLUDE_DIR", self.include()),
            ("LIBRARY", self.library()),
        ];
        for (name, path) in &files {
            activation.set(&format!("PYTHON_{name}"), path.as_ref());
        }
        activation.set_leading_cmake_args(self.cmake_flags(&files));
        // CI images set these variables to their own Python.
        for name in ["Python3_ROOT_DIR", "Python_ROOT_DIR"] {
            activation.set(name, None::<&str>);
        }

        let loader_path = match self.target.platform {
            Platform::Linux => "LD_LIBRARY_PATH",
            Platform::Macos => "DYLD_LIBRARY_PATH",
            Platform::Windows => "PATH",
        };
        if let Some(outer) = activation.vars.path(LOADER_DIRECTORY) {
            activation.remove_directory(loader_path, &outer);
        }
        let directory = library_path.then(|| self.loader_directory()).flatten();
        if let Some(directory) = &directory {
            activation.surround(loader_path, &[paths::text(directory)], &[]);
        }
        activation.set(LOADER_DIRECTORY, directory);
    }

    fn cmake_flags(&self, files: &[(&str, Option<PathBuf>)]) -> String {
        let mut flags = Vec::new();
        for module in CMAKE_MODULE_PREFIXES {
            for (name, path) in files {
                let Some(mut path) = path.as_deref().map(paths::text) else {
                    continue;
                };
                if self.target.platform == Platform::Windows {
                    path = path.replace('\\', "/");
                }
                flags.push(format!("-D{module}_{name}={}", shell::quote([path])));
            }
            if self.target.implementation == Implementation::PyPy && module != "PYTHON" {
                flags.push(format!("-D{module}_FIND_IMPLEMENTATIONS=PyPy"));
            }
        }
        text::join(flags, " ")
    }

    /// Returns the directory that holds `Python.h`.
    pub fn include(&self) -> Option<PathBuf> {
        let headers = self.prefix.join("include");
        let moved = headers.join(self.include.file_name().unwrap_or_default());
        self.prefix_first([self.include.clone(), moved, headers])
            .into_iter()
            .find(|directory| directory.join("Python.h").is_file())
    }

    /// Returns the library to link against. A shared library is preferred to a static one.
    pub fn library(&self) -> Option<PathBuf> {
        let reported = self
            .reported(["LIBDIR", "LIBPL", "PYTHONFRAMEWORKPREFIX"])
            .map(PathBuf::from);
        let lib = self.prefix.join("lib");
        let multiarch = self.reported(["MULTIARCH"]).map(|arch| lib.join(arch));
        let in_prefix =
            ["lib", "lib64", "libs", "bin"].map(|directory| self.prefix.join(directory));
        let moved_config = self.reported(["LIBPL"]).filter_map(|directory| {
            let directory = Path::new(directory);
            Some(
                lib.join(directory.parent()?.file_name()?)
                    .join(directory.file_name()?),
            )
        });
        let directories = self.prefix_first(
            reported
                .chain(multiarch)
                .chain(in_prefix)
                .chain(moved_config),
        );

        let reported_names = self
            .reported(["LDLIBRARY", "INSTSONAME", "LIBRARY"])
            .map(str::to_owned);
        let mut names: Vec<String> = self
            .standard_library_names()
            .into_iter()
            .chain(reported_names)
            .filter(|name| !name.ends_with(".dll"))
            .collect();
        names.sort_by_key(|name| is_static(Path::new(name)));
        names
            .iter()
            .flat_map(|name| {
                directories
                    .iter()
                    .map(move |directory| directory.join(name))
            })
            .find(|path| path.is_file())
    }

    /// Returns the directory from which a program that is linked against the library loads it.
    fn loader_directory(&self) -> Option<PathBuf> {
        if self.target.platform == Platform::Windows {
            let names = [
                format!("{}.dll", self.windows_stem()),
                format!("libpypy3.{}-c.dll", self.target.minor()),
            ];
            let directories = [Some(self.prefix.as_path()), self.executable.parent()]
                .into_iter()
                .flatten();
            return directories
                .map(Path::to_owned)
                .find(|directory| names.iter().any(|name| directory.join(name).is_file()));
        }
        let library = self.library().filter(|library| !is_static(library))?;
        let directory = library.parent()?;
        let real = fs_err::canonicalize(&library).ok()?;
        // Linux loads the library by its versioned name, and that file may be in a different directory
        // from the symbolic link to it.
        let elsewhere =
            self.target.platform == Platform::Linux && !directory.join(real.file_name()?).is_file();
        Some(if elsewhere { real.parent()? } else { directory }.to_owned())
    }

    fn standard_library_names(&self) -> Vec<String> {
        let minor = self.target.minor();
        let flags = self
            .target
            .abi
            .trim_start_matches(|c: char| c.is_ascii_digit() || "cp".contains(c));
        let shared = if self.target.platform == Platform::Macos {
            "dylib"
        } else {
            "so"
        };
        match (self.target.platform, self.target.implementation) {
            (Platform::Windows, _) => vec![format!("{}.lib", self.windows_stem())],
            (_, Implementation::PyPy) => {
                vec![
                    format!("libpypy3.{minor}-c.{shared}"),
                    format!("libpypy3-c.{shared}"),
                ]
            }
            _ => vec![format!("libpython3.{minor}{flags}.{shared}")],
        }
    }

    fn windows_stem(&self) -> String {
        format!(
            "python3{}{}",
            self.target.minor(),
            if self.target.free_threaded() { "t" } else { "" }
        )
    }

    /// Returns the values of these `sysconfig` variables, except for empty ones.
    fn reported<const N: usize>(&self, names: [&str; N]) -> impl Iterator<Item = &str> {
        let values = names.into_iter().filter_map(|name| self.config.get(name));
        values.map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Puts the directories inside the installation first, because another Python may have been
    /// installed in the directory where this one was built.
    fn prefix_first(&self, directories: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
        let mut directories = Vec::from_iter(directories);
        directories.sort_by_key(|directory| !directory.starts_with(&self.prefix));
        directories
    }
}

fn is_static(library: &Path) -> bool {
    library
        .extension()
        .is_some_and(|extension| extension == "a")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::host::Arch;
    use crate::python::PythonRequest;

    /// Creates an installation that has these files, and that reports directories that do not exist.
    fn fake_installation(
        prefix: &Path,
        python: &str,
        platform: Platform,
        files: &str,
    ) -> Interpreter {
        for file in files.split(' ').map(|file| prefix.join(file)) {
            fs_err::create_dir_all(file.parent().unwrap()).unwrap();
            fs_err::write(file, "").unwrap();
        }
        let request: PythonRequest = python.parse().unwrap();
        serde_json::from_value(json!({
            "executable": prefix.join("python"),
            "prefix": prefix,
            "target": request.assume_interpreter(request.version().unwrap(), platform, &Arch::new("x64")),
            "include": "/gone/include/python3",
            "config": { "LIBDIR": "/gone/lib", "LIBPL": "/gone/lib/python3/config", "LIBRARY": "libpython.a" },
        }))
        .unwrap()
    }

    #[test]
    fn each_layout_gives_its_library_and_the_directory_to_load_it_from() {
        use Platform::{Linux, Macos, Windows};
        for (python, platform, others, library, loader_path) in [
            (
                "3.7",
                Linux,
                "lib/libpython.a lib/libpython3.so",
                Some("lib/libpython3.7m.so"),
                Some("lib"),
            ),
            (
                "3.13t",
                Linux,
                "lib/libpython3.13.so",
                Some("lib64/libpython3.13t.so"),
                Some("lib64"),
            ),
            (
                "3.12",
                Linux,
                "lib/libpython3.11.so",
                Some("lib/python3/config/libpython.a"),
                None,
            ),
            ("3.12", Linux, "lib/libpython3.11.so", None, None),
            (
                "pypy3.10",
                Linux,
                "bin/pypy",
                Some("bin/libpypy3.10-c.so"),
                Some("bin"),
            ),
            (
                "3.12",
                Macos,
                "Python lib/libpython.a",
                Some("lib/libpython3.12.dylib"),
                Some("lib"),
            ),
            (
                "3.13t",
                Macos,
                "PythonT",
                Some("lib/libpython3.13t.dylib"),
                Some("lib"),
            ),
            (
                "3.7",
                Windows,
                "python37.dll libs/python3.lib",
                Some("libs/python37.lib"),
                Some(""),
            ),
            (
                "3.13t",
                Windows,
                "python313t.dll libs/python313.lib",
                Some("libs/python313t.lib"),
                Some(""),
            ),
            ("3.12", Windows, "python312.dll", None, Some("")),
            (
                "pypy3.10",
                Windows,
                "libpypy3.10-c.dll",
                Some("libs/python310.lib"),
                Some(""),
            ),
        ] {
            let prefix = tempfile::tempdir().unwrap();
            let inside = |path| prefix.path().join(path);
            let files = text::join(library.into_iter().chain([others]), " ");
            let found = fake_installation(prefix.path(), python, platform, &files);
            assert_eq!(
                found.library(),
                library.map(inside),
                "{python} on {platform}"
            );
            assert_eq!(
                found.loader_directory(),
                loader_path.map(inside),
                "{python} on {platform}"
            );
            assert_eq!(found.include(), None);
        }
    }

    #[test]
    fn windows_paths_are_quoted_for_cmake_and_use_forward_slashes() {
        let prefix = tempfile::tempdir().unwrap();
        let python =
            fake_installation(prefix.path(), "3.12", Platform::Windows, "include/Python.h");
        assert_eq!(python.include(), Some(prefix.path().join("include")));
        let flags = python.cmake_flags(&[
            ("EXECUTABLE", Some(r"C:\a b\py.exe".into())),
            ("LIBRARY", None),
        ]);
        let expected =
            CMAKE_MODULE_PREFIXES.map(|module| format!("-D{module}_EXECUTABLE=C:/a b/py.exe"));
        assert_eq!(shlex::split(&flags).unwrap(), expected);
    }
}
