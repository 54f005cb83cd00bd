//! The file names and globs with which a project tells its backend what to pack.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use toml::Value;

use crate::base::{glob, text};

/// The keys below `[tool]` in which backends are told what to pack.
const TABLES: [&str; 9] = [
    "setuptools",
    "hatch.build",
    "flit.external-data",
    "poetry.include",
    "poetry.packages",
    "pdm.build",
    "uv.build-backend",
    "maturin",
    "scikit-build",
];

/// The files besides `pyproject.toml` that tell a build which files to use.
const BUILD_SCRIPTS: [&str; 9] = [
    "setup.py",
    "setup.cfg",
    "MANIFEST.in",
    "hatch_build.py",
    "pdm_build.py",
    "build.py",
    "CMakeLists.txt",
    "meson.build",
    "build.rs",
];

/// Only the last part of each pattern is kept. A new file whose name matches one may be packed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Patterns {
    anywhere: BTreeSet<String>,
    in_subdirectories: BTreeSet<String>,
}

fn read_text(directory: &Path, name: &str) -> String {
    text::read(&directory.join(name), name)
        .map(|source| source.text.clone())
        .unwrap_or_default()
}

/// Returns the tables of `pyproject.toml` that tell a backend what to pack.
fn read_backend_tables(directory: &Path, via_sdist: bool) -> Vec<Value> {
    let pyproject = Value::Table(
        read_text(directory, "pyproject.toml")
            .parse()
            .unwrap_or_default(),
    );
    let find_table = |name: &str| {
        let mut keys = ["tool"].into_iter().chain(name.split('.'));
        keys.try_fold(&pyproject, |value, key| value.get(key))
            .cloned()
    };
    let names = TABLES.into_iter().chain(via_sdist.then_some("flit.sdist"));
    names.filter_map(find_table).collect()
}

/// Returns the words in the build files of the project in `directory` that may be file names.
pub fn list_named_files(directory: &Path) -> BTreeSet<String> {
    let tables = read_backend_tables(directory, true).into_iter();
    let tables = tables.filter_map(|table| toml::to_string(&table).ok());
    let read_script = |name: &str| {
        let text = read_text(directory, name);
        if !name.ends_with(".py") {
            return text;
        }
        // In Python, only the strings can be file names.
        let lines = text.lines().filter(|line| !line.contains("exclude"));
        let strings = lines.flat_map(|line| line.split(['"', '\'']).skip(1).step_by(2));
        Vec::from_iter(strings).join("\n")
    };
    let text = Vec::from_iter(tables.chain(BUILD_SCRIPTS.map(read_script))).join("\n");
    let is_exclusion = |line: &&str| line.contains("exclude") || line.starts_with("prune");
    text.lines()
        .filter(|line| !is_exclusion(line) && !line.trim_start().starts_with('#'))
        .flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)))
        .map(str::to_owned)
        .collect()
}

/// Returns whether a build file of the project in `directory` may have a path that leaves it.
pub fn refers_to_parent_directory(directory: &Path) -> bool {
    let signs = [
        "../",
        "..\\",
        "'..'",
        "\"..\"",
        "pardir",
        "parent.parent",
        "parents[",
        "dirname(os.path.dirname",
    ];
    let mut texts = BUILD_SCRIPTS
        .iter()
        .chain(&["pyproject.toml"])
        .map(|name| read_text(directory, name));
    texts.any(|text| signs.iter().any(|sign| text.contains(sign)))
}

impl Patterns {
    /// Reads the patterns for a wheel, and with `via_sdist` also those for an sdist.
    pub fn read(directory: &Path, via_sdist: bool) -> Self {
        let read = |name| read_text(directory, name);
        let mut patterns = Self::default();
        for table in read_backend_tables(directory, via_sdist) {
            patterns.add_value(&table, false);
        }
        for name in ["setup.py", "setup.cfg", "MANIFEST.in"] {
            let text = read(name);
            // Unlike a wheel, an sdist also takes files from the project's own directory.
            let is_in_package = !(via_sdist && name == "MANIFEST.in");
            let lines = text.lines().filter(|line| !line.contains("exclude"));
            let words = lines
                .flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"',=()".contains(c)));
            words
                .filter(|word| word.contains('*'))
                .for_each(|word| patterns.add(word, is_in_package));
        }
        patterns
    }

    fn add_value(&mut self, value: &Value, is_in_package: bool) {
        match value {
            Value::String(pattern) => self.add(pattern, is_in_package),
            Value::Array(items) => items
                .iter()
                .for_each(|item| self.add_value(item, is_in_package)),
            Value::Table(table) => {
                for (key, value) in table.iter().filter(|(key, _)| !key.contains("exclude")) {
                    self.add_value(value, is_in_package || key == "package-data");
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, pattern: &str, is_in_package: bool) {
        let pattern = pattern.trim_matches('/');
        let (parent, name) = pattern.rsplit_once('/').unwrap_or(("**", pattern));
        // A bare `*` says nothing about the name.
        if name.contains(char::is_alphanumeric) {
            let is_anywhere = parent == "**" && !is_in_package;
            let names = if is_anywhere {
                &mut self.anywhere
            } else {
                &mut self.in_subdirectories
            };
            names.insert(name.to_owned());
        }
    }

    /// Returns whether an entry called `name` may be packed, in the project's own directory or below it.
    pub fn matches(&self, name: &str, is_in_subdirectory: bool) -> bool {
        let more = self.in_subdirectories.iter().filter(|_| is_in_subdirectory);
        self.anywhere
            .iter()
            .chain(more)
            .any(|pattern| glob::matches_name(pattern, name))
    }
}

#[test]
fn a_file_in_utf_16_is_read_too() {
    let directory = tempfile::tempdir().unwrap();
    let units = "\u{feff}include *.json\r\n".encode_utf16();
    let bytes: Vec<u8> = units.flat_map(u16::to_le_bytes).collect();
    std::fs::write(directory.path().join("MANIFEST.in"), bytes).unwrap();
    let patterns = Patterns::read(directory.path(), false);
    assert!(patterns.matches("a.json", true) && !patterns.matches("a.json", false));
}
