//! Builds the environment variables of a cell, and tracks how they differ from the caller's.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use crate::base::host::{SplitEntry, Vars};
use crate::base::text;
use crate::cache::context::Context;

/// The variable from which build backends read extra flags for CMake.
pub const CMAKE_ARGS: &str = "CMAKE_ARGS";

/// The variable that holds the flags that envgrid put at the front of `CMAKE_ARGS`, so that a
/// nested call of envgrid can remove them.
const LEADING_CMAKE_ARGS: &str = "ENVGRID_CMAKE_ARGS";

/// A set of environment variables that remembers which ones envgrid or the manifest set or unset.
#[derive(Debug, Clone)]
pub struct Activation {
    pub vars: Vars,
    changed: BTreeSet<String>,
    /// The flags that an enclosing call of envgrid put at the front of `CMAKE_ARGS`.
    outer_leading_flags: String,
    /// The first entry that could not be added to a list.
    refused: Option<SplitEntry>,
}

impl Activation {
    /// Starts from the caller's variables, without those that would redirect Python or an
    /// installer.
    pub fn new(context: &Context) -> Self {
        let vars = context.clean_vars();
        let removed = context
            .host
            .vars
            .iter()
            .map(|(name, _)| name)
            .filter(|name| vars.get(name).is_none());
        let outer_leading_flags = vars.get(LEADING_CMAKE_ARGS).unwrap_or_default().to_owned();
        Self {
            changed: removed.map(str::to_owned).collect(),
            outer_leading_flags,
            refused: None,
            vars,
        }
    }

    /// Sets a variable, or unsets it if `value` is `None`.
    pub fn set(&mut self, name: &str, value: Option<impl Into<OsString>>) {
        if value.is_some() || self.vars.get(name).is_some() {
            self.changed.insert(name.to_owned());
        }
        match value {
            Some(value) if name == CMAKE_ARGS => {
                let value = self.with_leading_flags(&value.into().to_string_lossy());
                self.vars.set(name, value);
            }
            Some(value) => self.vars.set(name, value),
            None => self.vars.remove(name),
        }
    }

    /// Adds entries before and after the current value of a list such as `PATH`. If one of them
    /// contains the list's separator, none is added, and [`Self::check`] fails.
    pub fn surround(&mut self, name: &str, before: &[String], after: &[String]) {
        if name == CMAKE_ARGS {
            let current = self
                .vars
                .get(name)
                .map(|flags| self.without_leading_flags(flags));
            let flags = text::join(before.iter().chain(&current).chain(after), " ");
            return self.set(name, Some(flags));
        }
        self.changed.insert(name.to_owned());
        if let Err(error) = self.vars.extend_path(name, before, after) {
            self.refused.get_or_insert(error);
        }
    }

    /// Fails if an entry could not be added to a list. Without the entry, a command would find the
    /// caller's programs or libraries instead of the cell's.
    pub fn check(&self) -> Result<(), SplitEntry> {
        self.refused.clone().map_or(Ok(()), Err)
    }

    /// Removes the first occurrence of `directory` from a variable such as `PATH`.
    pub fn remove_directory(&mut self, name: &str, directory: &Path) {
        let mut directories = self.vars.paths(name);
        if let Some(position) = directories.iter().position(|entry| entry == directory) {
            directories.remove(position);
            self.set(
                name,
                std::env::join_paths(directories)
                    .ok()
                    .filter(|rest| !rest.is_empty()),
            );
        }
    }

    /// Puts `flags` at the front of `CMAKE_ARGS`. They stay there when it is set again later.
    pub fn set_leading_cmake_args(&mut self, flags: String) {
        let rest = self.without_leading_flags(self.vars.get(CMAKE_ARGS).unwrap_or_default());
        self.set(LEADING_CMAKE_ARGS, Some(flags));
        self.set(CMAKE_ARGS, Some(rest));
    }

    fn leading_flags(&self) -> &str {
        self.vars.get(LEADING_CMAKE_ARGS).unwrap_or_default()
    }

    fn with_leading_flags(&self, flags: &str) -> String {
        format!(
            "{} {}",
            self.leading_flags(),
            self.without_leading_flags(flags)
        )
        .trim()
        .to_owned()
    }

    fn without_leading_flags(&self, flags: &str) -> String {
        flags
            .replace(&self.outer_leading_flags, "")
            .replace(self.leading_flags(), "")
            .trim()
            .to_owned()
    }

    /// Returns the variables that were set or unset. The value is `None` for one that is unset.
    pub fn changes(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.changed
            .iter()
            .map(|name| (name.as_str(), self.vars.get(name)))
    }
}
