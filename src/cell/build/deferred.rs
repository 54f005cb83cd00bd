//! Runs a build in its copy, and runs it again if it needed an entry that was not copied.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::patterns::{self, Patterns};
use super::selection::Deferral;
use super::trace::Trace;
use super::tree::{BuildTree, Outputs};
use crate::base::paths;
use crate::base::process::interrupt;
use crate::tools::uv::Failure;

impl BuildTree<'_> {
    /// Runs `build` in a clean copy. It must add what it used to the trace, with the paths of the
    /// checkout, even if it fails. If it needed a deferred entry, it runs again with that entry.
    pub fn build<T>(
        &mut self,
        mut build: impl FnMut(&mut Self, &mut Trace) -> Result<T, Failure>,
    ) -> Result<(T, Trace, Outputs), Failure> {
        loop {
            self.reset()?;
            let mut trace = Trace::default();
            let result = build(self, &mut trace);
            interrupt::check()?;
            let outputs = self.find_outputs();
            let failure = match &result {
                Ok(_) => None,
                Err(Failure::Build(_, output)) => Some(output.clone()),
                Err(Failure::Other(error)) => Some(format!("{error:?}").replace(r"\n", " ")),
                Err(_) => return result.map(|value| (value, trace, outputs)),
            };
            let attempt = Attempt {
                tree: self,
                trace: &trace,
                outputs: &outputs,
                failure,
            };
            let needed = attempt.find_needed_entries();
            let Some(first) = needed.first() else {
                let value = result?;
                self.save_required_entries()?;
                return Ok((value, trace, outputs));
            };
            let message = format!("building again with a copy of {}", first.display());
            self.cell.report.detail(message);
            self.required.extend(needed);
        }
    }
}

/// A build that has finished.
struct Attempt<'a> {
    tree: &'a BuildTree<'a>,
    trace: &'a Trace,
    outputs: &'a Outputs,
    /// The build's output, if it failed.
    failure: Option<String>,
}

impl Attempt<'_> {
    /// Returns the deferred entries that the build needed, by their paths in the checkout.
    fn find_needed_entries(&self) -> BTreeSet<PathBuf> {
        if self.tree.sources.deferred.is_empty() {
            return BTreeSet::new();
        }
        let mut needed = self.find_accessed_entries();
        needed.extend(self.find_listed_entries());
        needed
    }

    /// Returns the entries that have a file which the build tried to open, or named.
    fn find_accessed_entries(&self) -> BTreeSet<PathBuf> {
        let Self {
            tree,
            trace,
            outputs,
            failure,
        } = self;
        let project = tree.project();
        let output = failure.as_deref().unwrap_or_default();
        let output = output.replace(&paths::text(&tree.project_copy()), ".");
        let words =
            output.split(|c: char| c.is_whitespace() || "'\"`:,()\u{2018}\u{2019}".contains(c));
        let named = words
            .chain(
                trace
                    .arguments
                    .iter()
                    .map(|word| word.trim_start_matches("-I")),
            )
            .map(|word| paths::normalize(&project.join(word)));
        let accessed = trace.read.iter().chain(&trace.probed).chain(&trace.headers);

        let mut needed = BTreeSet::new();
        for path in accessed.cloned().chain(named) {
            let deferred = &tree.sources.deferred;
            let Some((entry, reason)) = path
                .ancestors()
                .find_map(|path| deferred.get_key_value(path))
            else {
                continue;
            };
            let is_missing = path.exists() && !tree.to_copy(&path).exists();
            // Tools ask whether their output exists before they write it.
            let is_own_output = *reason == Deferral::BuildDirectory
                && failure.is_none()
                && (path == *entry || outputs.paths().any(|output| output.starts_with(entry)));
            if is_missing && !is_own_output {
                needed.insert(entry.clone());
            }
        }
        needed
    }

    /// Returns the entries that the build files name, and that the build may have listed. A listing
    /// gives no error for the files that are missing from it.
    fn find_listed_entries(&self) -> Vec<PathBuf> {
        let Self { tree, trace, .. } = self;
        let names = patterns::list_named_files(tree.project());
        let patterns = Patterns::read(tree.project(), true);
        let mut needed = Vec::new();
        for (path, reason) in &tree.sources.deferred {
            let (name, parent, is_directory) = (
                paths::file_name(path),
                path.with_file_name(""),
                path.is_dir(),
            );
            let is_named = names.contains(&name)
                || !is_directory && patterns.matches(&name, true)
                || !tree.project().starts_with(&parent)
                    && names.contains(&paths::file_name(&parent));
            let may_be_listed = trace.is_incomplete
                || trace
                    .listed
                    .contains(if is_directory { path } else { &parent });
            if *reason == Deferral::Large && is_named && may_be_listed {
                needed.push(path.clone());
            }
        }
        needed
    }
}
