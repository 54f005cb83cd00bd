//! Makes sure that an edited module takes effect, even if no test that runs imports it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::base::host::Vars;
use crate::base::process::Command;
use crate::base::{files, paths};
use crate::cell::checkout;

const COMPILE_SCRIPT: &str = "import sys\n\
    for path in sys.argv[1:]:\n    with open(path, 'rb') as file: compile(file.read(), path, 'exec')";

/// Returns whether the interpreter `python` compiles the `modules` without a warning. An error in a
/// function that no test calls would still break the import.
pub fn can_compile(python: &Path, modules: &[PathBuf], vars: &Vars) -> bool {
    let mut command = Command::new(python, vars);
    command.args(["-I", "-S", "-W", "error", "-c", COMPILE_SCRIPT]);
    modules.is_empty() || command.args(modules).stdout_if_successful().is_some()
}

/// Removes the bytecode that was written in the same second as an edit that followed it. Python compares
/// times in whole seconds, so it would run the old code, and its result would count for the new code.
pub fn remove_stale_bytecode(checkout: &Path) {
    const SECOND: u128 = 1_000_000_000;
    let get_time = |path: &Path| files::stamp_of(path).map_or(0, |(_, time)| time);
    let modules = checkout::sources(checkout)
        .files()
        .filter(|file| checkout::extension(file) == "py");
    let directories = BTreeSet::from_iter(modules.map(|file| file.with_file_name("")));
    for directory in directories {
        for file in files::list(&directory.join("__pycache__")) {
            let name = paths::file_name(&file);
            let module =
                directory.join(format!("{}.py", name.split('.').next().unwrap_or_default()));
            let (compiled, edited) = (get_time(&file), get_time(&module));
            if compiled <= edited && compiled / SECOND == edited / SECOND {
                files::remove(&file).ok();
            }
        }
    }
}
