//! Describes the checkout, the installed packages and the variables at the start of a runner.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::file_states::{FileStates, is_coverage_data};
use super::roots::Roots;
use super::variables::VariableDigests;
use crate::base::digest::Digest;
use crate::base::{files, paths};
use crate::cell::checkout;
use crate::python::Name;
use crate::python::venv::{self, Distribution};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// The content of the checkout's sources, and of the installed copies of local projects.
    pub files: BTreeMap<String, Digest>,
    /// The size and time of each other file in the checkout, such as those that git ignores.
    pub ignored_files: BTreeMap<String, Digest>,
    pub packages: BTreeMap<Name, Package>,
    pub variables: VariableDigests,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Package {
    pub content: Digest,
    pub modules: BTreeSet<String>,
    pub is_native: bool,
    /// Whether it has a `.pth` file, and may therefore run in every process.
    pub runs_at_startup: bool,
}

impl Snapshot {
    /// `sites` are the directories of the installed packages, in the order of the search path.
    pub fn read(
        sites: &[PathBuf],
        variables: VariableDigests,
        roots: &Roots,
        states: &mut FileStates,
    ) -> Self {
        let mut snapshot = Self {
            variables,
            ..Self::default()
        };
        let root = roots.to_path(".");
        for file in checkout::sources(&root).files() {
            if !is_coverage_data(&file) {
                let name = paths::relative(&file, &root);
                snapshot.files.insert(name, states.hash_content(&file));
            }
        }
        for file in checkout::all_files(&root).files() {
            let name = paths::relative(&file, &root);
            if !snapshot.files.contains_key(&name) && !is_coverage_data(&file) {
                let stamp = Digest::of(&files::stamp_of(&file));
                snapshot.ignored_files.insert(name, stamp);
            }
        }
        for site in sites.iter().rev() {
            for (name, distribution) in venv::list_distributions(site) {
                let package = snapshot.add_distribution(site, &distribution, roots);
                snapshot.packages.insert(name, package);
            }
        }
        snapshot
    }

    /// Describes `distribution`. If it is a copy of a local project, its files are added instead.
    fn add_distribution(
        &mut self,
        site: &Path,
        distribution: &Distribution,
        roots: &Roots,
    ) -> Package {
        let origin: Value =
            files::read_json(&distribution.dist_info.join("direct_url.json")).unwrap_or_default();
        let is_editable = origin["dir_info"]["editable"] == true;
        let is_local = origin["url"]
            .as_str()
            .is_some_and(|url| url.starts_with("file:"));
        let mut digests = distribution.digests();
        // A script holds the environment's path, and a test that reads metadata has that as an input.
        digests.retain(|(path, _)| !path.starts_with("..") && !path.contains(".dist-info/"));
        digests.sort();
        let get_module = |path: &str| path.split(['/', '.']).next().unwrap_or_default().to_owned();
        let paths = || digests.iter().map(|(path, _)| path);
        let modules = paths().map(|path| get_module(path)).collect();
        let is_native = paths().any(|path| is_native_binary(path));
        let runs_at_startup = paths().any(|path| path.ends_with(".pth") && !path.contains('/'));
        for (path, digest) in &mut digests {
            if is_editable && let Ok(text) = std::fs::read_to_string(site.join(&path)) {
                *digest = Digest::of(&roots.replace_in(&text));
            }
        }
        if is_local && !is_editable {
            let locate = |(path, digest)| (roots.to_name(&site.join::<String>(path)), digest);
            self.files.extend(digests.drain(..).map(locate));
        }
        let version = (!is_local).then_some(&distribution.version);
        Package {
            content: Digest::of(&(version, digests)),
            modules,
            is_native,
            runs_at_startup,
        }
    }
}

pub fn is_native_binary(name: &str) -> bool {
    name.contains(".so.")
        || [".so", ".pyd", ".dll", ".dylib"]
            .iter()
            .any(|end| name.ends_with(end))
}
