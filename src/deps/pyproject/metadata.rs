//! The requirements of a local project, whichever file or backend they come from.

use std::sync::Arc;

use crate::base::diagnostic::{Source, Span};
use crate::python::metadata::CoreMetadata;
use crate::python::{Name, Requirement, Specifier};

/// One requirement of a local project.
#[derive(Debug, Clone)]
pub struct Dependency {
    pub requirement: Requirement,
    /// The extra that it belongs to, or `None` if the project always requires it.
    pub extra: Option<Name>,
    pub origin: Span,
    pub options: DependencyOptions,
}

/// What Poetry and PDM can say about a dependency, and a standard requirement cannot.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DependencyOptions {
    pub editable: bool,
    /// The name of the only index that the package may come from.
    pub index: Option<String>,
    /// The ranges of a union such as `^1 || ^3`. The requirement itself has a range that covers all.
    pub alternatives: Vec<Specifier>,
    pub allows_prereleases: bool,
}

/// One entry of a dependency group.
#[derive(Debug, Clone)]
pub enum GroupEntry {
    /// A line, which is read like an entry of `deps`.
    Requirement(String),
    /// A requirement that was written in a tool's own syntax.
    Dependency(Box<Dependency>),
    Include(Name),
}

/// The name, version and requirements of a local project.
#[derive(Debug, Clone)]
pub struct ProjectMetadata {
    pub name: Name,
    pub version: Option<String>,
    pub requires_python: Option<Specifier>,
    pub dependencies: Vec<Dependency>,
    pub extras: Vec<Name>,
}

impl ProjectMetadata {
    /// Converts the metadata that a build backend or a wheel provides.
    ///
    /// Built metadata has no line numbers, so each requirement is searched for in `build_files`. A
    /// requirement that is not found there gets `fallback` as its origin.
    pub fn from_built(built: CoreMetadata, build_files: &[Arc<Source>], fallback: &Span) -> Self {
        let mut dependencies = Vec::new();
        for requirement in built.requires {
            let extras = requirement
                .marker
                .as_ref()
                .map(|marker| marker.extras())
                .unwrap_or_default();
            let extras = if extras.is_empty() {
                vec![None]
            } else {
                extras.into_iter().map(Some).collect()
            };
            let for_extra = |extra: Option<Name>| Dependency {
                origin: find_in_files(&requirement, extra.as_ref(), &built.extras, build_files)
                    .unwrap_or_else(|| fallback.clone()),
                requirement: requirement.clone(),
                extra,
                options: DependencyOptions::default(),
            };
            dependencies.extend(extras.into_iter().map(for_extra));
        }
        let CoreMetadata {
            name,
            version,
            requires_python,
            extras,
            ..
        } = built;
        Self {
            name,
            version: Some(version),
            requires_python,
            dependencies,
            extras,
        }
    }
}

/// The keys under which build files list requirements, apart from the names of extras.
const LIST_KEYS: [&str; 4] = [
    "install-requires",
    "setup-requires",
    "tests-require",
    "requires",
];

/// Returns the place in `files` where `requirement` of `extra` is most likely written.
fn find_in_files(
    requirement: &Requirement,
    extra: Option<&Name>,
    extras: &[Name],
    files: &[Arc<Source>],
) -> Option<Span> {
    let wanted = extra.map_or(LIST_KEYS[0], Name::as_str);
    let clauses =
        |text: &str| text.matches(['<', '>', '=']).count() + text.matches(char::is_numeric).count();
    let specifier = requirement.specifier.to_string();
    places(requirement, files).min_by_key(|place| {
        let keys = LIST_KEYS.into_iter().chain(extras.iter().map(Name::as_str));
        let list = last_key(
            &place.source.text[..place.range.start],
            &Vec::from_iter(keys),
        );
        let range = place.text().trim_start_matches(Name::is_name_char);
        let range = range.rsplit(']').next().unwrap_or_default();
        (
            clauses(range) != clauses(&specifier),
            list.map_or(1, |list| 2 * u8::from(list != wanted)),
        )
    })
}

/// Returns which of `keys` is the last that `text` gives a value, as in `key =` or `"key":`.
fn last_key<'k>(text: &str, keys: &[&'k str]) -> Option<&'k str> {
    text.rmatch_indices(['=', ':']).find_map(|(at, _)| {
        let before = text[..at].trim_end_matches([' ', '"', '\'']);
        let word = before
            .rsplit(|c| !Name::is_name_char(c))
            .next()?
            .parse::<Name>()
            .ok()?;
        keys.iter().copied().find(|key| *key == word.as_str())
    })
}

/// Returns the places in `files` where `requirement` appears to be written.
fn places<'a>(
    requirement: &'a Requirement,
    files: &'a [Arc<Source>],
) -> impl Iterator<Item = Span> {
    let named = requirement
        .name
        .iter()
        .flat_map(move |name| files.iter().map(move |file| (name, file)));
    named.flat_map(|(name, file)| {
        let specifier = requirement.specifier.to_string();
        name.find_in(&file.text).filter_map(move |found| {
            let rest = file.text[found.end..]
                .split(['\n', '\r', '"', '\'', '#', ';'])
                .next()?
                .trim_end();
            let without_spaces = rest.replace(' ', "");
            let before = file.text[..found.start].rsplit('\n').next()?.trim();
            let starts_entry = !before.starts_with('#')
                && (before.is_empty() || before.ends_with(['"', '\'', '=']));
            let same_range = specifier
                .split(',')
                .all(|clause| without_spaces.contains(clause));
            // An extra may have the same name as the package that it requires.
            let is_key = rest
                .trim_start()
                .strip_prefix('=')
                .is_some_and(|value| !value.starts_with('='));
            (starts_entry && same_range && !is_key)
                .then(|| file.span(found.start..found.end + rest.len()))
        })
    })
}

impl GroupEntry {
    /// Returns the package that the entry requires, if it names one.
    pub fn package(&self) -> Option<Name> {
        match self {
            Self::Requirement(line) => line.parse::<Requirement>().ok()?.name,
            Self::Dependency(dependency) => dependency.requirement.name.clone(),
            Self::Include(_) => None,
        }
    }
}
