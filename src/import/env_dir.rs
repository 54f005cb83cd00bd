//! Finds out whether an environment has to be where tox or nox would put it, and not in the cache.
//!
//! Many projects map paths such as `.tox/*/site-packages` back to their sources, or omit `*/.tox/*`.
//! coverage.py reports other totals if the environment is anywhere else. Others run the tests that are
//! installed in the environment. pytest looks for its configuration in the directories above those tests,
//! so it finds the project's only if the environment is in the checkout.

use std::path::Path;

use super::draft::{Setting, Step};
use crate::base::{ini, text};
use crate::manifest::matrix::Value;

/// The files that coverage.py reads, each with the prefix of its sections' names.
const FILES: [(&str, &str); 5] = [
    (".coveragerc", ""),
    (".coveragerc.toml", ""),
    ("setup.cfg", "coverage:"),
    ("tox.ini", "coverage:"),
    ("pyproject.toml", "coverage:"),
];

/// The directory in which a tool keeps the environments of one project.
pub struct EnvDir {
    directory: &'static str,
    is_named_by_coverage: bool,
}

impl EnvDir {
    pub fn new(root: &Path, directory: &'static str) -> Self {
        Self {
            directory,
            is_named_by_coverage: is_named_by_coverage(root, directory),
        }
    }

    /// Returns the setting `project.env-dir`, if an environment with these steps needs it.
    pub fn setting(&self, steps: &[Step]) -> Option<Setting> {
        (self.is_named_by_coverage || steps.iter().any(works_inside_environment))
            .then(|| Setting::new("project.env-dir", Value::Text(self.directory.to_owned())))
    }
}

fn works_inside_environment(step: &Step) -> bool {
    let names_installed_files = |text: &String| {
        let signs = ["site-packages", "--pyargs"];
        signs.iter().any(|sign| text.contains(sign))
    };
    let mut texts = step.default_args.iter().chain([&step.run]).chain(&step.cwd);
    let starts_inside = |cwd: &String| cwd.starts_with("{{ cell.env }}");
    texts.any(names_installed_files) || step.cwd.as_ref().is_some_and(starts_inside)
}

/// Returns whether a path pattern in the coverage configuration of the project in `root` names
/// `directory`. Every file counts, because a command can choose one.
fn is_named_by_coverage(root: &Path, directory: &str) -> bool {
    let names_directory = |(name, prefix): (&str, &str)| {
        text::read(&root.join(name), name).is_ok_and(|source| {
            let patterns = match name.ends_with(".toml") {
                true => toml_patterns(&source.text, prefix.is_empty()),
                false => ini_patterns(&source.text, prefix),
            };
            patterns.iter().any(|pattern| is_in(pattern, directory))
        })
    };
    FILES.into_iter().any(names_directory)
}

/// Returns whether the value of a key is a list of path patterns.
fn holds_patterns(section: &str, key: &str) -> bool {
    section == "paths"
        || ["run", "report"].contains(&section)
            && ["include", "omit", "source", "source_dirs"].contains(&key)
}

fn ini_patterns(text: &str, prefix: &str) -> Vec<String> {
    let mut patterns = Vec::new();
    for (name, keys) in ini::parse(text) {
        let section = name.strip_prefix("coverage:").or(name.strip_prefix(prefix));
        for (key, value) in keys {
            if section.is_some_and(|section| holds_patterns(section, &key)) {
                patterns.extend(value.split([',', '\n']).map(|item| item.trim().to_owned()));
            }
        }
    }
    patterns
}

/// In a file of coverage.py's own, the sections may also be at the top.
fn toml_patterns(text: &str, is_own_file: bool) -> Vec<String> {
    let document: toml::Table = text.parse().unwrap_or_default();
    let nested = document
        .get("tool")
        .and_then(|tools| tools.get("coverage")?.as_table());
    let sections = nested.into_iter().chain(is_own_file.then_some(&document));
    let mut patterns = Vec::new();
    for (section, keys) in sections.flatten() {
        for (key, value) in keys.as_table().into_iter().flatten() {
            if holds_patterns(section, key) {
                let items = value.as_array().into_iter().flatten();
                patterns.extend(items.filter_map(|item| Some(item.as_str()?.to_owned())));
            }
        }
    }
    patterns
}

/// Returns whether `directory` is a whole part of the pattern's path, apart from stars around it.
fn is_in(pattern: &str, directory: &str) -> bool {
    let parts = pattern
        .split(['/', '\\'])
        .map(|part| part.trim_matches('*'));
    format!("/{}/", text::join(parts, "/")).contains(&format!("/{}/", directory.trim_matches('/')))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setting(name: &str, text: &str) -> Option<Setting> {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join(name), text).unwrap();
        EnvDir::new(root.path(), ".tox").setting(&[])
    }

    #[test]
    fn a_path_pattern_in_any_of_the_files_gives_the_setting() {
        for (name, text) in [
            (".coveragerc", "\u{feff}[run]\r\nomit =\r\n\t*/.tox/*\r\n"),
            (".coveragerc", "[coverage:report]\nomit = a.py, .tox*"),
            (".coveragerc.toml", "paths.source = ['.tox/*/lib']"),
            ("setup.cfg", "[coverage:paths]\nx =\n src\n .tox\\*\\Lib"),
            ("tox.ini", "[coverage:paths]\nsource = .tox/*/lib"),
            ("pyproject.toml", "tool.coverage.paths.x = ['.tox/py*/**']"),
        ] {
            let expected = Setting::new("project.env-dir", Value::Text(".tox".into()));
            assert_eq!(setting(name, text), Some(expected), "{text}");
        }
    }

    #[test]
    fn any_other_mention_of_the_directory_does_not() {
        for (name, text) in [
            (".coveragerc", "[run]\n# omit = .tox/*\ndata_file = .tox/c"),
            (".coveragerc", "[paths]\nsource = .toxic/*, my.tox/*, .nox"),
            ("setup.cfg", "[flake8]\nexclude = .tox\n[paths]\nx = .tox"),
            ("pyproject.toml", "paths.x = ['.tox']\ntool.a.b = ['.tox']"),
            ("pyproject.toml", "[tool.coverage.paths .tox"),
        ] {
            assert_eq!(setting(name, text), None, "{text}");
        }
    }
}
