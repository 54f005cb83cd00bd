//! Translates the ways in which pytest lets a test be written into the id that pytest gives it.
//!
//! An id starts with a path that is relative to pytest's rootdir and has forward slashes. On the
//! command line, the same path may be absolute, or relative to the working directory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::protocol::Layout;
use crate::base::files::resolve_links;
use crate::base::{glob, paths};
use crate::plan::Plan;

/// Translates patterns for one run of pytest.
pub struct Spelling<'a> {
    plan: &'a Plan,
    rootdir: PathBuf,
    /// The directories that a relative path may start from, with the likeliest first.
    bases: Vec<PathBuf>,
    /// The file of each collected test, with the start of the test's id.
    files: Vec<(PathBuf, &'a str)>,
    pyargs: bool,
    /// The starts of ids that each path has been translated to.
    known: HashMap<(String, Reading), Vec<String>>,
}

/// What to do with a relative path that exists in several of the possible directories.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reading {
    /// Use the first. This suits a list that leaves tests out.
    First,
    /// Use them all. This suits a list of tests to run.
    All,
}

impl<'a> Spelling<'a> {
    /// `caller` is the directory in which envgrid was started.
    pub fn new(layout: &'a Layout, plan: &'a Plan, caller: &Path) -> Self {
        let files = layout.files.iter();
        Self {
            plan,
            rootdir: resolve_links(&layout.rootdir),
            bases: vec![
                layout.rootdir.clone(),
                layout.cwd.clone(),
                plan.workdir(),
                caller.to_owned(),
            ],
            files: files
                .map(|(id, file)| (resolve_links(file), id.as_str()))
                .collect(),
            pyargs: layout.pyargs,
            known: HashMap::new(),
        }
    }

    /// Returns the patterns, in terms of ids, that mean the same as `pattern`.
    pub fn translate(&mut self, pattern: &str, reading: Reading) -> Vec<String> {
        let pattern = pattern.trim_end_matches("::");
        // A backslash after the path belongs to a parameter.
        let (path, names) = pattern.split_at(pattern.find("::").unwrap_or(pattern.len()));
        let key = (path.replace('\\', "/"), reading);
        if !self.known.contains_key(&key) {
            let starts = self.id_starts(&key.0, reading);
            self.known.insert(key.clone(), starts);
        }
        let starts = self.known[&key].iter();
        starts.map(|start| format!("{start}{names}")).collect()
    }

    fn id_starts(&self, path: &str, reading: Reading) -> Vec<String> {
        if glob::has_wildcard(path) {
            // Only the directories before the first wildcard can be looked up.
            let literal = path.split(['*', '?']).next().unwrap_or_default();
            let (directory, glob) = path.split_at(literal.rfind('/').map_or(0, |end| end + 1));
            let places = self.places(directory, reading).into_iter();
            return places
                .map(|place| paths::relative(&place.join(glob), &self.rootdir))
                .collect();
        }
        if path.is_empty() {
            return Vec::new();
        }
        let places = self.places(path, reading);
        let module = self.pyargs.then(|| path.replace('.', "/"));
        let is_meant = |file: &Path| {
            let is_in_module = |module: &String| {
                let file = file.with_extension("");
                file.ancestors().any(|outer| outer.ends_with(module))
            };
            places.iter().any(|place| file.starts_with(place)) || module.iter().any(is_in_module)
        };
        // The id of a file outside the rootdir does not say where the file is, so the collected
        // files are compared as well.
        let collected = self.files.iter().filter(|(file, _)| is_meant(file));
        collected
            .map(|(_, id)| (*id).to_owned())
            .chain(
                places
                    .iter()
                    .map(|place| paths::relative(place, &self.rootdir)),
            )
            .collect()
    }

    /// Returns the files or directories that `path` may mean.
    fn places(&self, path: &str, reading: Reading) -> Vec<PathBuf> {
        let (root, workdir) = (
            resolve_links(self.plan.root()),
            resolve_links(&self.plan.workdir()),
        );
        let place = |base: &PathBuf| {
            let place = resolve_links(&base.join(path));
            // With `workdir = "copy"`, a path in the checkout stands for the cell's copy.
            match place.strip_prefix(&root) {
                Ok(inner) if !place.starts_with(&workdir) => paths::normalize(&workdir.join(inner)),
                _ => place,
            }
        };
        let mut places: Vec<PathBuf> = self.bases.iter().map(place).collect();
        let exists = places.iter().any(|place| place.exists());
        places.retain(|place| !exists || place.exists());
        if reading == Reading::First || !exists {
            places.truncate(1);
        }
        places
    }
}
