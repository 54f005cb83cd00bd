//! Reads the present state of the inputs of one invocation of pytest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::file_states::{FileStates, hash_listing, hash_type};
use super::protocol::Invocation;
use super::recording::Input;
use super::roots::Roots;
use super::snapshot::Snapshot;
use super::variables::VariableDigests;
use crate::base::digest::Digest;
use crate::base::{glob, paths};
use crate::python::Name;
use crate::python::outline::Outline;
use crate::python::venv::{self, Distribution};

pub struct Observer {
    pub invocation: Invocation,
    pub roots: Roots,
    pub snapshot: Snapshot,
    pub states: FileStates,
    distributions: BTreeMap<Name, Distribution>,
}

impl Observer {
    pub fn new(
        invocation: Invocation,
        variables: VariableDigests,
        roots: &Roots,
        mut states: FileStates,
    ) -> Self {
        let roots = roots.with_environment(&invocation.prefix);
        let sites = invocation.sites.iter().rev();
        Self {
            snapshot: Snapshot::read(&invocation.sites, variables, &roots, &mut states),
            distributions: sites
                .flat_map(|site| venv::list_distributions(site))
                .collect(),
            invocation,
            roots,
            states,
        }
    }

    /// Returns the path that `input` stands for, if it stands for one.
    pub fn locate(&self, input: &Input) -> Option<PathBuf> {
        match input {
            Input::Module(name)
            | Input::File(name)
            | Input::Exists(name)
            | Input::Listing(name)
            | Input::Collection(name) => Some(self.roots.to_path(name)),
            Input::Metadata(package, file) => {
                let distribution = self.distributions.get(package);
                Some(distribution.map_or_default(|found| found.dist_info.join(file)))
            }
            _ => None,
        }
    }

    /// Returns the state of `input`, whose path is `path`.
    pub fn hash_state(&mut self, input: &Input, path: &Path) -> Digest {
        match input {
            Input::Exists(_) => hash_type(path),
            Input::Listing(_) | Input::Collection(_) => hash_listing(path),
            _ => self.states.hash_content(path),
        }
    }

    /// Returns `None` unless the file `name` is valid Python in UTF-8.
    pub fn read_outline(&self, name: &str) -> Option<Outline> {
        let text = std::fs::read_to_string(self.roots.to_path(name)).ok()?;
        let is_test_file = self.is_test_file(name);
        // pytest takes a pattern without a wildcard as a prefix, and unittest's prefix is fixed.
        let is_test = |function: &str| {
            let mut patterns = self.invocation.function_patterns.iter();
            let matches = |pattern: &String| {
                function.starts_with(pattern) || glob::matches_name(pattern, function)
            };
            is_test_file && (function.starts_with("test") || patterns.any(matches))
        };
        Outline::parse(&text, is_test)
    }

    pub fn is_test_file(&self, name: &str) -> bool {
        let file_name = paths::file_name(Path::new(name));
        let mut patterns = self.invocation.file_patterns.iter();
        patterns.any(|pattern| pattern != "*.py" && glob::matches_name(pattern, &file_name))
    }
}
