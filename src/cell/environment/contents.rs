//! Fingerprints the contents of an environment, to notice changes that envgrid did not make.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::fingerprint::{Fingerprint, Times};
use crate::base::walk::Walk;
use crate::base::{files, paths};
use crate::python::venv;

/// How thoroughly an environment is checked for changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Notices packages that were installed, removed or reinstalled, by listing only the top
    /// directory.
    Packages,
    /// Also notices any file that was changed, added or removed.
    Files,
}

/// A digest of file sizes and times for each entry in site-packages and in the scripts directory.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Contents(Fingerprint);

impl Contents {
    pub fn read(env: &Path, depth: Depth) -> Self {
        let site = fingerprint(&venv::site_packages(env), depth);
        let programs =
            fingerprint(&venv::scripts_dir(env), depth).renamed(|name| format!("bin/{name}"));
        Self(site.into_iter().chain(programs).collect())
    }

    /// Describes one difference between `self` and `now`, or returns `None` if there is none. A
    /// changed package is preferred to a changed file, because it tells the user more.
    pub fn describe_change(&self, now: &Self) -> Option<String> {
        let as_package_change = |(entry, verb)| {
            let (name, version) = venv::parse_dist_info_name(entry)?;
            Some((format!("{name} {version}"), verb))
        };
        let first_file_change = || {
            self.0
                .changes(&now.0)
                .next()
                .map(|(entry, verb)| (entry.to_owned(), verb))
        };
        let (subject, verb) = self
            .0
            .changes(&now.0)
            .find_map(as_package_change)
            .or_else(first_file_change)?;
        Some(format!("{subject} was {verb} outside envgrid"))
    }
}

fn fingerprint(directory: &Path, depth: Depth) -> Fingerprint {
    // Bytecode is left out, because Python writes it on import and checks it against the source.
    // The supervisor's loader is left out because envgrid writes it when the steps start.
    let is_left_out = |name: &str| name == "__pycache__" || name == venv::SUPERVISOR_LOADER;
    if depth == Depth::Files {
        let walk = Walk::new(directory)
            .without(move |entry| is_left_out(&entry.file_name().to_string_lossy()));
        return Fingerprint::of_metadata(&walk, Times::Modified);
    }
    // An installer writes a package's RECORD whenever it installs the package.
    let installed_at = |name: String| {
        let record = name
            .ends_with(".dist-info")
            .then(|| directory.join(&name).join("RECORD"));
        let time = record
            .and_then(|record| files::stamp_of(&record))
            .map(|(_, time)| time.to_le_bytes());
        (
            name,
            Some(Digest::of_bytes(time.as_ref().map_or(&[], |time| time))),
        )
    };
    // This check is part of every `exec`, and a walk would also open each directory that it lists.
    let names = files::list(directory)
        .into_iter()
        .map(|path| paths::file_name(&path));
    names
        .filter(|name| !is_left_out(name))
        .map(installed_at)
        .collect()
}
