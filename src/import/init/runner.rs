//! Chooses the command that runs a project's tests.

use std::collections::BTreeSet;
use std::path::Path;

use super::pytest_config::PytestConfig;
use super::test_files::{TestFiles, is_found_by_pytest};
use crate::base::{shell, text};
use crate::import::draft::{Step, literal};

/// The scripts with which projects run their own tests, most of all those that use Django.
const SCRIPTS: [&str; 4] = [
    "runtests.py",
    "run_tests.py",
    "tests/runtests.py",
    "tests/run_tests.py",
];
/// The files in which Django apps have the settings for their tests.
const DJANGO_SETTINGS: [&str; 3] = [
    "tests/settings.py",
    "tests/test_settings.py",
    "test_settings.py",
];

pub enum Runner {
    /// `paths` is empty if pytest finds the right files by itself.
    Pytest { paths: Vec<String> },
    /// Another command, as the arguments of `python`.
    Python(Vec<String>),
}

impl Runner {
    /// Chooses pytest, unless the project shows no sign of it and has another way to run its tests.
    /// `packages` has the names of the packages that the cell is known to get, and `has_pytest`
    /// says that the project lists pytest anywhere.
    pub fn choose(
        root: &Path,
        files: &TestFiles,
        config: Option<&PytestConfig>,
        packages: &BTreeSet<String>,
        has_pytest: bool,
    ) -> Self {
        let has_django = packages.contains("django") || files.imports.contains("django");
        let is_for_pytest = config.is_some() || has_pytest || files.needs_pytest;
        // pytest cannot run Django's tests unless it is told of the settings.
        let sets_up_django = packages.contains("pytest-django")
            || config.is_some_and(|config| config.plugins().any(|name| name == "pytest-django"))
            || files.needs_pytest;
        let other = match has_django {
            true if !sets_up_django => script(root).or_else(|| django(root)),
            _ => None,
        };
        let other = match other {
            None if !is_for_pytest => script(root).or_else(|| unittest(root, &files.paths)),
            other => other,
        };
        match other {
            // Without any test file, these commands would pass although they ran nothing.
            Some(args) if !files.paths.is_empty() => Self::Python(args),
            _ => Self::Pytest {
                paths: pytest_paths(files, config),
            },
        }
    }

    pub fn step(&self) -> Step {
        let (command, default_args) = match self {
            Self::Pytest { paths } => ("-m pytest".to_owned(), &paths[..]),
            Self::Python(args) => (literal(&shell::quote(args)), &[][..]),
        };
        Step {
            name: "tests".to_owned(),
            run: format!("python {command} {{{{ args }}}}"),
            default_args: default_args.iter().map(|path| literal(path)).collect(),
            ..Step::default()
        }
    }
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| (*word).to_owned()).collect()
}

fn script(root: &Path) -> Option<Vec<String>> {
    let found = SCRIPTS.iter().find(|name| root.join(name).is_file())?;
    Some(owned(&[found]))
}

fn django(root: &Path) -> Option<Vec<String>> {
    if root.join("manage.py").is_file() {
        return Some(owned(&["manage.py", "test"]));
    }
    let has_apps = |name: &&str| {
        text::read(&root.join(name), name).is_ok_and(|file| file.text.contains("INSTALLED_APPS"))
    };
    let settings = DJANGO_SETTINGS.into_iter().find(has_apps)?;
    let module = settings.trim_end_matches(".py").replace('/', ".");
    Some(owned(&["-m", "django", "test", "--settings", &module]))
}

/// Returns the arguments with which unittest finds all of `files`, if there are any such arguments.
fn unittest(root: &Path, files: &[String]) -> Option<Vec<String>> {
    let names = || files.iter().map(|path| file_name(path));
    let mut args = owned(&["-m", "unittest", "discover"]);
    // unittest starts in one directory, and from there goes only into packages.
    let reaches = |start: &Path, file: &String| {
        let directories = Path::new(file).ancestors().skip(1);
        let mut below = directories.take_while(|directory| *directory != start);
        Path::new(file).starts_with(start)
            && below.all(|directory| root.join(directory).join("__init__.py").is_file())
    };
    let mut starts: Vec<&Path> = Path::new(files.first()?).ancestors().skip(1).collect();
    starts.reverse();
    let reaches_all = |start: &&Path| files.iter().all(|file| reaches(start, file));
    let start = starts.into_iter().find(reaches_all)?.to_str()?;
    if !start.is_empty() {
        args.extend(owned(&["-s", start]));
    }
    if !names().all(|name| name.starts_with("test")) {
        args.extend(owned(&["-p", "*test*.py"]));
    }
    Some(args)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Returns the paths to give pytest if it would miss the tests, or run others besides.
fn pytest_paths(files: &TestFiles, config: Option<&PytestConfig>) -> Vec<String> {
    let chooses_files = |config: &PytestConfig| {
        let is_choice = |word: &String| word.contains("doctest") || word == "--pyargs";
        ["testpaths", "python_files", "norecursedirs"]
            .iter()
            .any(|key| !config.words(key).is_empty())
            || config.words("addopts").iter().any(is_choice)
    };
    let paths = files.paths.iter();
    let is_found = |path: &String| is_found_by_pytest(file_name(path));
    if config.is_some_and(chooses_files) {
        Vec::new()
    } else if !paths.clone().any(is_found) {
        files.paths.clone()
    } else if files.has_strays {
        let found = paths.filter(|path| is_found(path));
        let tops = found.filter_map(|path| path.split('/').next());
        Vec::from_iter(BTreeSet::from_iter(tops).into_iter().map(str::to_owned))
    } else {
        Vec::new()
    }
}
