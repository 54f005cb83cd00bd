//! The compilers of a build, and the headers and static libraries that it took from the machine.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::evidence::{Evidence, Product};
use super::trace::is_launcher;
use crate::base::host::Vars;
use crate::base::{files, glob, paths};
use crate::cell::checkout::stamp::ChangeStamp;

/// The variables that name a compiler, possibly with a launcher and options.
const COMPILER_VARIABLES: [&str; 7] = ["CC", "CXX", "FC", "F77", "F90", "CUDACXX", "RUSTC"];
/// The compilers that CMake, Meson, make and cargo start by default, where no trace shows it.
const DEFAULT_COMPILERS: [&str; 9] = [
    "cc", "c++", "gcc", "g++", "clang", "clang++", "gfortran", "nvcc", "rustc",
];
/// The size of the largest script that is searched for the compiler that it starts.
const MAX_WRAPPER_SIZE: u64 = 16 << 10;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Toolchain {
    /// The files that each program name leads to on the caller's `PATH`.
    programs: BTreeMap<String, Vec<String>>,
    /// The stamp of each program, header and library. It is `None` if the file changed during the build.
    files: BTreeMap<String, Option<ChangeStamp>>,
}

impl Toolchain {
    pub(super) fn observe(evidence: &Evidence<'_>) -> Self {
        let Evidence {
            cell, trace, tree, ..
        } = evidence;
        let vars = &cell.context.host.vars;
        if evidence.product == Product::Metadata || trace.programs.is_empty() {
            return Self::default();
        }
        let mut names: BTreeSet<&str> = trace.programs.iter().map(String::as_str).collect();
        names.extend(DEFAULT_COMPILERS);
        // Other inputs cover these, and hard links keep changing the stamps of their files.
        let managed = [cell.context.store.root(), &cell.plan.dir];
        let managed = Vec::from_iter(
            managed
                .iter()
                .flat_map(|path| [path.to_path_buf(), files::real_path(path)]),
        );
        let is_external =
            |path: &Path| !managed.iter().any(|directory| path.starts_with(directory));
        names.retain(|name| {
            let path = Path::new(name);
            let is_on_search_path = path.components().count() == 1;
            !paths::file_name(path).starts_with("python")
                && (is_on_search_path || path.is_absolute() && is_external(path))
        });

        let mut toolchain = Self::default();
        let mut used: Vec<PathBuf> = trace.headers.iter().cloned().collect();
        for name in names {
            let programs = resolve_program(name, vars);
            toolchain.programs.insert(
                name.to_owned(),
                programs.iter().map(|path| paths::text(path)).collect(),
            );
            used.extend(programs.iter().flat_map(|path| list_wrapped_programs(path)));
            used.extend(programs);
        }
        if trace
            .programs
            .iter()
            .any(|name| name.contains("cargo") || name.contains("maturin"))
        {
            used.extend(list_rustup_files(vars));
        }
        for path in used
            .iter()
            .filter(|path| is_external(path) && path.is_file())
        {
            let stamp = ChangeStamp::of_file(path).filter(|stamp| stamp.changed < tree.started);
            toolchain.files.insert(paths::text(path), stamp);
        }
        toolchain
    }

    /// Returns the programs that the compiler variables in `vars` name.
    pub fn list_selected_compilers(vars: &Vars) -> Vec<String> {
        let mut programs = Vec::new();
        for value in COMPILER_VARIABLES
            .iter()
            .filter_map(|name| vars.non_empty(name))
        {
            let words = shlex::split(value).unwrap_or_default().into_iter();
            programs.extend(words.take_while(|word| !word.starts_with('-')));
            // A Windows path is not a valid shell word.
            programs.extend(Path::new(value).is_file().then(|| value.to_owned()));
        }
        programs
    }

    /// Describes the first program or file that has changed, if any.
    pub fn find_change(&self, vars: &Vars) -> Option<String> {
        for (name, expected) in &self.programs {
            if !resolve_program(name, vars)
                .iter()
                .map(|path| paths::text(path))
                .eq(expected.iter().cloned())
            {
                return Some(format!("{name} is now another program"));
            }
        }
        let (path, _) = self.files.iter().find(|(path, stamp)| {
            stamp.is_none() || **stamp != ChangeStamp::of_file(Path::new(path))
        })?;
        Some(format!("{path} changed"))
    }
}

/// Returns the file that `name` runs, with its links resolved. If that is a launcher under a
/// compiler's name, the next program of that name on `PATH` follows.
fn resolve_program(name: &str, vars: &Vars) -> Vec<PathBuf> {
    let path = Path::new(name);
    let suffix = match path.extension() {
        Some(_) => "",
        None => std::env::consts::EXE_SUFFIX,
    };
    let file_name = paths::file_name(path) + suffix;
    let mut candidates =
        Vec::from_iter(path.is_absolute().then(|| path.with_file_name(&file_name)));
    if candidates
        .first()
        .is_none_or(|first| is_launcher(&files::real_path(first)))
    {
        // Inside a cell, `PATH` starts with that cell's own programs.
        let outer_cell = vars.get("ENVGRID_CELL").and(vars.path("VIRTUAL_ENV"));
        let mut directories = vars.paths("PATH");
        directories.retain(|directory| {
            outer_cell
                .as_ref()
                .is_none_or(|env| !directory.starts_with(env))
        });
        candidates.extend(
            directories
                .iter()
                .map(|directory| directory.join(&file_name)),
        );
    }
    let mut programs = Vec::new();
    for candidate in candidates.iter().filter(|candidate| candidate.is_file()) {
        let program = files::real_path(candidate);
        let is_last = !is_launcher(&program) || is_launcher(path);
        programs.push(program);
        if is_last {
            break;
        }
    }
    programs.dedup();
    programs
}

/// Returns the programs that `wrapper` names by their absolute paths, if it is a script.
fn list_wrapped_programs(wrapper: &Path) -> Vec<PathBuf> {
    let mut text = String::new();
    let read = std::fs::File::open(wrapper)
        .and_then(|file| file.take(MAX_WRAPPER_SIZE).read_to_string(&mut text));
    if read.is_err() || !text.starts_with("#!") {
        return Vec::new();
    }
    let lines = text.lines().skip(1);
    let words = lines.flat_map(|line| shlex::split(line).unwrap_or_default());
    words
        .map(PathBuf::from)
        .filter(|path| {
            path.is_absolute()
                && path
                    .metadata()
                    .is_ok_and(|found| files::is_executable(&found))
        })
        .collect()
}

/// Returns the files that decide which compiler rustup's `rustc` proxy starts.
fn list_rustup_files(vars: &Vars) -> Vec<PathBuf> {
    let Some(home) = vars
        .path("RUSTUP_HOME")
        .or_else(|| Some(vars.home()?.join(".rustup")))
    else {
        return Vec::new();
    };
    let mut found = glob::find_paths(&home, "toolchains/*/bin/rustc*");
    found.push(home.join("settings.toml"));
    found
}
