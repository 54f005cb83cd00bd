//! Finds a project's test files, and looks at what they use.

use std::collections::BTreeSet;
use std::path::Path;

use crate::base::walk::{self, Walk};
use crate::base::{paths, text};

const MAX_DEPTH: usize = 6;
/// The most entries of the tree that are looked at, and the most test files that are read.
const MAX_ENTRIES: usize = 20_000;
const MAX_READ: usize = 300;

/// The directories that pytest never looks into.
const SKIPPED: [&str; 6] = [
    "__pycache__",
    "_darcs",
    "build",
    "dist",
    "node_modules",
    "venv",
];
/// The top-level directories whose tests are not the project's test suite.
const OTHER_DIRECTORIES: &str = "bench benchmark benchmarks contrib demo doc docs example examples \
    misc samples scripts third_party tools vendor";

/// Packages that tests use, each with the text that shows it.
const TOOLS: [(&str, &[&str]); 8] = [
    (
        "pytest-mock",
        &[
            "(mocker)",
            "(mocker,",
            "(mocker:",
            ", mocker)",
            "from pytest_mock ",
        ],
    ),
    (
        "pytest-asyncio",
        &["pytest.mark.asyncio", "\nimport pytest_asyncio"],
    ),
    ("pytest-django", &["pytest.mark.django_db"]),
    ("pytest-timeout", &["pytest.mark.timeout"]),
    ("pytest-benchmark", &["(benchmark)", "(benchmark,"]),
    ("hypothesis", &["\nfrom hypothesis", "\nimport hypothesis"]),
    ("freezegun", &["\nfrom freezegun ", "\nimport freezegun"]),
    ("mock", &["\nimport mock\n", "\nfrom mock import"]),
];

#[derive(Debug, Default)]
pub struct TestFiles {
    /// The files that have tests. The paths are relative, and have forward slashes.
    pub paths: Vec<String>,
    /// Whether there are more test files in directories such as `examples`.
    pub has_strays: bool,
    /// Whether a file has something that only pytest can run.
    pub needs_pytest: bool,
    /// The top-level modules that a file imports without any condition.
    pub imports: BTreeSet<String>,
    /// The packages of [`TOOLS`] that the files use.
    pub tools: BTreeSet<&'static str>,
}

impl TestFiles {
    pub fn find(root: &Path) -> Self {
        let walk = Walk::new(root).without_hidden().without_ignored(root);
        let walk = walk.max_depth(MAX_DEPTH).without(|entry| {
            walk::is_directory(entry)
                && (SKIPPED.contains(&paths::file_name(entry.path()).as_str())
                    || entry.path().join("pyvenv.cfg").is_file())
        });
        let mut this = Self::default();
        for path in walk.files().take(MAX_ENTRIES) {
            let name = paths::file_name(&path);
            let is_conftest = name == "conftest.py";
            let is_named_test = name.starts_with("test") && name.ends_with(".py")
                || ["_test.py", "_tests.py"]
                    .iter()
                    .any(|end| name.ends_with(end));
            if !is_named_test && !is_conftest {
                continue;
            }
            let relative = paths::relative(&path, root);
            let top = relative.split('/').next().unwrap_or_default();
            if OTHER_DIRECTORIES
                .split_whitespace()
                .any(|other| other == top)
            {
                this.has_strays = true;
            } else if this.paths.len() >= MAX_READ {
                this.paths.extend((!is_conftest).then_some(relative));
            } else if let Ok(file) = text::read(&path, &name) {
                let code = format!("\n{}", file.text.replace('\r', ""));
                let has_tests = code.contains("def test");
                // A module such as `testing.py` may be part of the project's own code.
                if is_conftest || has_tests || is_found_by_pytest(&name) {
                    this.look_at(&code);
                }
                this.needs_pytest |= is_conftest;
                if has_tests && !is_conftest {
                    this.paths.push(relative);
                }
            }
        }
        this
    }

    fn look_at(&mut self, code: &str) {
        let has_cases = code.contains("TestCase");
        for line in code.lines() {
            let imported = line.strip_prefix("import ").or(line.strip_prefix("from "));
            let module = imported.and_then(|rest| rest.split([' ', '.', ',']).next());
            self.imports
                .extend(module.filter(|name| !name.is_empty()).map(str::to_owned));
            let is_plain_class = line.starts_with("class Test")
                && (!line.contains('(') || line.contains("(object)") || line.contains("()"));
            self.needs_pytest |= module == Some("pytest")
                || line.starts_with("def test")
                || line.starts_with("async def test")
                || is_plain_class && !has_cases;
        }
        for (tool, signs) in TOOLS {
            if signs.iter().any(|sign| code.contains(sign)) {
                self.tools.insert(tool);
            }
        }
    }
}

/// Returns whether pytest collects a file of this name by default.
pub fn is_found_by_pytest(name: &str) -> bool {
    name.starts_with("test_") || name.ends_with("_test.py")
}
