//! Matches the names of tests against the names and globs that a user lists.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::base::glob;
use crate::manifest::suite::Runner;

/// Returns a pytest id without its parameters, and without the `@group` that xdist may add.
pub fn function_of(name: &str) -> &str {
    let Some(start) = name.find("::") else {
        return name;
    };
    name[start..]
        .find(['[', '@'])
        .map_or(name, |end| &name[..start + end])
}

/// A set of test names and globs. For pytest, the name of a directory, file, class or function also
/// matches the tests in it.
#[derive(Debug, Clone, Default)]
pub struct Patterns {
    /// The patterns as the user wrote them.
    listed: Vec<String>,
    /// Each spelling of a pattern, with the positions in `listed` of the patterns it stands for.
    spellings: HashMap<String, Vec<usize>>,
    /// The spellings that are globs.
    globs: Vec<String>,
    /// Whether a name also matches the tests that are nested in it.
    nested: bool,
    allows_globs: bool,
}

impl Patterns {
    pub fn new(patterns: impl IntoIterator<Item = String>, runner: Runner) -> Self {
        Self::build(patterns, runner, true)
    }

    /// Treats every pattern as a literal name. This suits names from a runner, which may contain
    /// `*`.
    pub fn literal(names: impl IntoIterator<Item = String>, runner: Runner) -> Self {
        Self::build(names, runner, false)
    }

    fn build(listed: impl IntoIterator<Item = String>, runner: Runner, allows_globs: bool) -> Self {
        let mut patterns = Self {
            listed: listed.into_iter().collect(),
            nested: runner == Runner::Pytest,
            allows_globs,
            ..Self::default()
        };
        patterns.add_spellings(|pattern| vec![pattern.to_owned()]);
        patterns
    }

    /// Makes each pattern also match what its `other_spellings` match.
    pub fn add_spellings(&mut self, mut other_spellings: impl FnMut(&str) -> Vec<String>) {
        for (index, pattern) in self.listed.iter().enumerate() {
            for spelling in other_spellings(pattern) {
                let is_glob = self.allows_globs && glob::has_wildcard(&spelling);
                if is_glob && !self.spellings.contains_key(&spelling) {
                    self.globs.push(spelling.clone());
                }
                let positions = self.spellings.entry(spelling).or_default();
                if !positions.contains(&index) {
                    positions.push(index);
                }
            }
        }
    }

    /// Makes a name that is not among the `collected` ones match every case of its function. The
    /// case may still exist under another id, as it does if its parameter is random.
    pub fn widen_to_functions<'a>(&mut self, collected: impl Iterator<Item = &'a str>) {
        let collected: HashSet<&str> = collected.collect();
        self.add_spellings(|name| {
            Vec::from_iter((!collected.contains(name)).then(|| function_of(name).to_owned()))
        });
    }

    pub fn is_empty(&self) -> bool {
        self.listed.is_empty()
    }

    /// Returns the spellings that match the test `name`.
    fn matching<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let function = (self.nested && !self.is_empty()).then(|| function_of(name));
        let outer = function.into_iter().flat_map(move |function| {
            let without_group = name.rfind("]@").map(|end| &name[..=end]);
            function
                .match_indices([':', '/'])
                .map(move |(index, _)| &function[..index])
                .chain([function])
                .chain(without_group)
        });
        let globs = self.globs.iter().map(String::as_str).filter(move |glob| {
            let file = function.and_then(|function| function.split("::").next());
            function
                .into_iter()
                .chain(file)
                .chain([name])
                .any(|name| glob::matches_name(glob, name))
        });
        outer
            .chain([name])
            .filter(|outer| self.spellings.contains_key(*outer))
            .chain(globs)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.matching(name).next().is_some()
    }

    /// Returns the patterns that match none of `names`.
    pub fn unmatched<'a>(&'a self, names: impl Iterator<Item = &'a String>) -> BTreeSet<&'a str> {
        let used: HashSet<&usize> = names
            .flat_map(|name| self.matching(name))
            .flat_map(|spelling| &self.spellings[spelling])
            .collect();
        let listed = self.listed.iter().enumerate();
        listed
            .filter(|(index, _)| !used.contains(index))
            .map(|(_, pattern)| pattern.as_str())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_nested_tests_but_not_longer_names() {
        let patterns = Patterns::new(["t/a.py::test_x".to_owned()], Runner::Pytest);
        assert!(patterns.matches("t/a.py::test_x[1]") && !patterns.matches("t/a.py::test_xy"));
        assert!(!Patterns::new(["a".to_owned()], Runner::Ctest).matches("a[0]"));
    }

    #[test]
    fn the_group_of_xdist_is_not_part_of_a_name() {
        let patterns = Patterns::new(["a.py::x", "a.py::y[1]"].map(String::from), Runner::Pytest);
        assert!(patterns.matches("a.py::x@db") && patterns.matches("a.py::y[1]@db"));
        assert!(!patterns.matches("a.py::y[2]@db"));
    }
}
