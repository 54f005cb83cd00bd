//! Finds the packages that a test file imports, by itself or through the project's own modules.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use crate::python::Name;
use crate::python::venv::Owners;

/// The number of the project's files that are read for one test file.
const MAX_FILES: usize = 200;

/// Returns the packages that `file` leads to, with the nearest first. `directories` are the places in
/// which the project's own modules are looked for.
pub fn packages(file: &Path, directories: &[PathBuf], owners: &Owners) -> Vec<Name> {
    let mut seen = IndexSet::from([file.to_owned()]);
    let mut queue = VecDeque::from([file.to_owned()]);
    let mut packages = IndexSet::new();
    while let Some(file) = queue.pop_front() {
        let source = std::fs::read(&file).unwrap_or_default();
        for module in String::from_utf8_lossy(&source).lines().flat_map(modules) {
            match own_file(&module, &file, directories) {
                Some(own) if seen.len() < MAX_FILES && seen.insert(own.clone()) => {
                    queue.push_back(own);
                }
                Some(_) => {}
                None => packages.extend(owners.of_module(&module).cloned()),
            }
        }
    }
    packages.into_iter().collect()
}

/// Returns the modules that an `import` statement may load. A relative one starts with dots.
fn modules(line: &str) -> Vec<String> {
    let names = |list: &str| -> Vec<String> {
        let entries = list.trim_start_matches('(').split(',');
        entries
            .filter_map(|entry| entry.split_whitespace().next().map(str::to_owned))
            .collect()
    };
    let line = line.split('#').next().unwrap_or_default().trim();
    let from = line.strip_prefix("from ");
    match from.and_then(|rest| rest.split_once(" import ")) {
        Some((parent, list)) => {
            let dot = if parent.ends_with('.') { "" } else { "." };
            let children = names(list).into_iter();
            std::iter::once(parent.to_owned())
                .chain(children.map(|name| format!("{parent}{dot}{name}")))
                .collect()
        }
        None => line.strip_prefix("import ").map(names).unwrap_or_default(),
    }
}

/// Returns the project's file for a module that `importer` imports, if it has one.
fn own_file(module: &str, importer: &Path, directories: &[PathBuf]) -> Option<PathBuf> {
    let name = module.trim_start_matches('.');
    let in_directory = |directory: &Path| {
        let path = directory.join(name.replace('.', "/"));
        let candidates = [path.join("__init__.py"), path.with_extension("py")];
        candidates.into_iter().find(|file| file.is_file())
    };
    match module.len() - name.len() {
        0 => directories
            .iter()
            .find_map(|directory| in_directory(directory)),
        dots => in_directory(importer.ancestors().nth(dots)?),
    }
}

#[test]
fn an_import_statement_names_its_modules() {
    assert_eq!(modules("import a.b as c, d  # e, f"), ["a.b", "d"]);
    assert_eq!(modules("    from . import (a, b"), [".", ".a", ".b"]);
    assert_eq!(modules("from ..a import b as c"), ["..a", "..a.b"]);
    assert!(modules("important = 1").is_empty());
}
