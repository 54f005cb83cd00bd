//! The lists of packages that a project declares, and which of them its tests need.

use std::collections::BTreeSet;
use std::path::Path;

use super::setuptools::Setuptools;
use crate::base::{paths, shell, text};
use crate::deps::pip_file::{self, Flag};
use crate::deps::pyproject::{GroupEntry, PyProject};
use crate::python::{Name, Requirement};

/// Common names for a list that has only the tests' tools. The most likely name comes first.
const TEST_NAMES: [&str; 4] = ["test", "tests", "testing", "pytest"];
/// Common names for a list that has all the tools of a developer.
const DEV_NAMES: [&str; 5] = ["dev", "devel", "develop", "development", "ci"];

/// Common modules whose package has another name, each with that name.
const RENAMED_MODULES: [(&str, &str); 6] = [
    ("attr", "attrs"),
    ("bs4", "beautifulsoup4"),
    ("cv2", "opencv-python"),
    ("pil", "pillow"),
    ("skimage", "scikit-image"),
    ("sklearn", "scikit-learn"),
];

/// Where a requirements file may be. `{}` stands for the name of the list.
const FILE_PATTERNS: [&str; 9] = [
    "requirements-{}.txt",
    "requirements_{}.txt",
    "requirements.{}.txt",
    "{}-requirements.txt",
    "{}_requirements.txt",
    "requirements/{}.txt",
    "requirements/{}.in",
    "requirements/requirements-{}.txt",
    "{}/requirements.txt",
];

/// Entries of `deps.tools`, with the names of the packages that they ask for.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    pub entries: Vec<String>,
    pub packages: BTreeSet<String>,
}

impl Selection {
    fn add(&mut self, other: &Self) {
        self.entries.extend(other.entries.iter().cloned());
        self.packages.extend(other.packages.iter().cloned());
    }

    fn provides(&self, module: &str) -> bool {
        let module = module.to_lowercase().replace('_', "-");
        let renamed = RENAMED_MODULES.iter().find(|(name, _)| *name == module);
        let module = renamed.map_or(module.as_str(), |(_, package)| package);
        let mut names = ["", "py", "python-"].into_iter();
        names.any(|prefix| self.packages.contains(&format!("{prefix}{module}")))
    }

    fn has_pytest(&self) -> bool {
        let mut names = self.packages.iter();
        names.any(|name| name == "pytest" || name.starts_with("pytest-"))
    }
}

/// An extra, a dependency group, a requirements file or `tests_require`.
struct List {
    name: String,
    selection: Selection,
    /// The extras of the project that it asks for.
    extras: Vec<String>,
    is_extra: bool,
}

/// Everything that a project declares.
#[derive(Default)]
pub struct Declared {
    lists: Vec<List>,
    /// The project itself, and the packages that it always requires.
    runtime: BTreeSet<String>,
}

impl Declared {
    pub fn read(root: &Path, pyproject: Option<&PyProject>) -> Self {
        let mut this = Self::default();
        let own_name = pyproject.and_then(PyProject::name);
        this.runtime.extend(own_name.map(Name::to_string));
        let list = |name: &str, entry: String, requirements: Vec<Requirement>| {
            let (own, others): (Vec<_>, Vec<_>) = requirements
                .into_iter()
                .partition(|one| one.name.as_ref().is_none_or(|name| Some(name) == own_name));
            let extras = own.iter().flat_map(|one| &one.extras);
            List {
                name: name.to_owned(),
                extras: extras.map(Name::to_string).collect(),
                is_extra: entry.starts_with('.'),
                selection: Selection {
                    entries: vec![entry],
                    packages: names(&others),
                },
            }
        };
        let setuptools = Setuptools::read(root);
        for (extra, requirements) in extras(pyproject, &setuptools) {
            match extra {
                Some(name) => {
                    let entry = format!(".[{name}]");
                    this.lists.push(list(name.as_str(), entry, requirements));
                }
                None => this.runtime.extend(names(&requirements)),
            }
        }
        if let Some(pyproject) = pyproject {
            for name in pyproject.groups().keys() {
                let (entry, requirements) = (format!("--group {name}"), group(pyproject, name));
                this.lists.push(list(name.as_str(), entry, requirements));
            }
        }
        for name in TEST_NAMES.into_iter().chain(DEV_NAMES) {
            let mut files = FILE_PATTERNS.iter().map(|file| file.replace("{}", name));
            if let Some(file) = files.find(|file| root.join(file).is_file()) {
                let entry = format!("-r {}", shell::quote([&file]));
                let requirements = requirements_file(&root.join(file));
                this.lists.push(list(name, entry, requirements));
            }
        }
        let mut tests_require = parse(&setuptools.tests_require);
        tests_require.retain(|one| one.name.is_some());
        if !tests_require.is_empty() {
            let entries = tests_require.iter().map(Requirement::to_string).collect();
            let mut list = list("tests", String::new(), tests_require);
            list.selection.entries = entries;
            this.lists.push(list);
        }
        this.follow_extras();
        this
    }

    /// Adds to each list the packages of the extras that it asks for.
    fn follow_extras(&mut self) {
        for index in 0..self.lists.len() {
            let mut pending = self.lists[index].extras.clone();
            let mut seen = BTreeSet::new();
            while let Some(name) = pending.pop() {
                let mut extras = self.lists.iter().filter(|list| list.is_extra);
                if seen.insert(name.clone())
                    && let Some(extra) = extras.find(|extra| extra.name == name)
                {
                    pending.extend(extra.extras.clone());
                    let packages = extra.selection.packages.clone();
                    self.lists[index].selection.packages.extend(packages);
                }
            }
        }
    }

    /// Returns whether any of the lists has pytest.
    pub fn has_pytest(&self) -> bool {
        self.lists.iter().any(|list| list.selection.has_pytest())
    }

    /// Chooses the lists that the tests need. `imports` has the modules that they always import.
    /// The result's packages include those that the project always requires.
    pub fn for_tests(&self, imports: &BTreeSet<String>) -> Selection {
        let named = |names: &[&str]| {
            let mut lists = Vec::new();
            for name in names {
                lists.extend(self.lists.iter().filter(|list| list.name == *name));
            }
            lists
        };
        let (for_tests, for_dev) = (named(&TEST_NAMES), named(&DEV_NAMES));
        let others = self.lists.iter().filter(|list| list.name.contains("test"));
        let mut likely = for_tests.iter().chain(&for_dev).copied().chain(others);
        let with_pytest = likely.find(|list| list.selection.has_pytest());
        let mut chosen = Selection {
            entries: Vec::new(),
            packages: self.runtime.clone(),
        };
        let first = with_pytest.or(for_tests.first().or(for_dev.first()).copied());
        chosen.add(&first.map(|list| list.selection.clone()).unwrap_or_default());
        // An extra and a group for the tests may complete each other.
        for List { selection, .. } in for_tests {
            let is_file = selection.entries.iter().any(|one| one.starts_with("-r "));
            if !is_file && !selection.packages.is_subset(&chosen.packages) {
                chosen.add(selection);
            }
        }
        // The smallest list is taken for each other module that the tests cannot do without.
        for module in imports {
            if let Some(list) = self.find_provider(module)
                && !chosen.provides(module)
            {
                chosen.add(list);
            }
        }
        chosen
    }

    /// Returns the smallest list that has a package named like `module`.
    pub fn find_provider(&self, module: &str) -> Option<&Selection> {
        let lists = self.lists.iter().map(|list| &list.selection);
        lists
            .filter(|list| list.provides(module))
            .min_by_key(|list| list.packages.len())
    }
}

fn parse(lines: &[String]) -> Vec<Requirement> {
    let lines = lines.iter().map(|line| pip_file::without_comment(line));
    lines.filter_map(|line| line.trim().parse().ok()).collect()
}

fn names(requirements: &[Requirement]) -> BTreeSet<String> {
    let names = requirements.iter().filter_map(|one| one.name.as_ref());
    names.map(Name::to_string).collect()
}

/// Returns the requirements of each extra, and under `None` those that the project always has.
fn extras(
    pyproject: Option<&PyProject>,
    setuptools: &Setuptools,
) -> Vec<(Option<Name>, Vec<Requirement>)> {
    let mut all = vec![(None, parse(&setuptools.requires))];
    let written = pyproject.map(PyProject::written_dependencies);
    for dependency in written.unwrap_or_default() {
        let requirement = dependency.requirement.clone();
        match all.iter_mut().find(|(extra, _)| *extra == dependency.extra) {
            Some((_, list)) => list.push(requirement),
            None => all.push((dependency.extra.clone(), vec![requirement])),
        }
    }
    for (name, lines) in &setuptools.extras {
        all.extend(name.parse().ok().map(|name| (Some(name), parse(lines))));
    }
    all
}

/// Returns the requirements of a dependency group, and of the groups that it includes.
fn group(pyproject: &PyProject, name: &Name) -> Vec<Requirement> {
    let mut requirements = Vec::new();
    let (mut pending, mut seen) = (vec![name], BTreeSet::new());
    while let Some(name) = pending.pop() {
        let entries = pyproject.groups().get(name).filter(|_| seen.insert(name));
        for (entry, _) in entries.into_iter().flatten() {
            match entry {
                GroupEntry::Include(other) => pending.push(other),
                GroupEntry::Requirement(line) => requirements.extend(line.parse()),
                GroupEntry::Dependency(one) => requirements.push(one.requirement.clone()),
            }
        }
    }
    requirements
}

/// Returns the requirements in a file, and in the local files that it includes.
fn requirements_file(path: &Path) -> Vec<Requirement> {
    const MAX_FILES: usize = 32;
    let mut requirements = Vec::new();
    let (mut pending, mut seen) = (vec![path.to_owned()], BTreeSet::new());
    while let Some(path) = pending.pop().filter(|_| seen.len() < MAX_FILES) {
        let file = text::read(&path, "").ok();
        let Some(file) = file.filter(|_| seen.insert(paths::normalize(&path))) else {
            continue;
        };
        let lines = pip_file::lines(&file.text).into_iter();
        for line in lines.filter_map(|line| pip_file::parse(&line.text).ok()) {
            requirements.extend(line.requirement.and_then(|line| line.parse().ok()));
            let options = line.options.into_iter();
            let included = options.filter(|(flag, _)| *flag == Flag::Requirement);
            pending.extend(included.map(|(_, name)| path.with_file_name(name)));
        }
    }
    requirements
}
