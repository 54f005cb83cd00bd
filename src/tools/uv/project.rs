//! Lets uv check and export a project's own `uv.lock`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Failure, Uv, cache_directory};
use crate::base::process::Command;
use crate::python::Name;

/// What a cell installs of one project in the lock.
#[derive(Debug, Clone, Default)]
pub struct Part {
    pub directory: PathBuf,
    /// Whether the cell needs the project's own dependencies, and not only some groups.
    pub has_project: bool,
    pub extras: BTreeSet<Name>,
    pub groups: BTreeSet<Name>,
}

/// The variables that uv compares with the options in a lock. Other commands never get them.
pub const LOCK_VARIABLES: [&str; 5] = [
    "UV_EXCLUDE_NEWER",
    "UV_FORK_STRATEGY",
    "UV_NO_SOURCES",
    "UV_PRERELEASE",
    "UV_RESOLUTION",
];

/// The inputs of one `uv export` call.
pub struct ExportRequest<'a> {
    pub part: &'a Part,
    pub has_default_groups: bool,
    pub python: &'a Path,
    /// Whether a project's requirements come from its backend. uv would reuse an outdated answer.
    pub is_dynamic: bool,
}

impl Uv<'_> {
    /// Returns a part of the lock as a `pylock.toml` whose paths are relative to the part's directory.
    /// Returns `None` if the lock is out of date.
    ///
    /// uv gets the user's own configuration here, because the lock was made with it.
    pub fn export(&self, request: &ExportRequest<'_>) -> Result<Option<String>, Failure> {
        let (context, part) = (self.context, request.part);
        let mut vars = self.vars.clone();
        let callers = LOCK_VARIABLES.map(|name| Some((name, context.host.vars.get(name)?)));
        let network = self.installer.network.iter();
        let network = network.map(|(name, value)| (*name, value.as_str()));
        for (name, value) in callers.into_iter().flatten().chain(network) {
            if vars.non_empty(name).is_none() {
                vars.set(name, value);
            }
        }
        vars.set(
            "UV_CACHE_DIR",
            cache_directory(context, self.root, self.installer),
        );
        vars.set("UV_PYTHON_DOWNLOADS", "never");
        vars.set("UV_NO_WRAP", "1");
        let group_option = if part.has_project {
            "--group"
        } else {
            "--only-group"
        };
        let mut command = Command::new(&self.setup()?.program, &vars);
        command
            .args(["export", "--locked", "--format=pylock.toml", "--no-header"])
            .args(["--color=never", "--no-progress", "--python"])
            .arg(request.python)
            .args((!request.has_default_groups).then_some("--no-default-groups"))
            .args(part.extras.iter().map(|extra| format!("--extra={extra}")))
            .args(
                part.groups
                    .iter()
                    .map(|group| format!("{group_option}={group}")),
            )
            .args(context.offline.then_some("--offline"))
            .args((request.is_dynamic && !context.offline).then_some("--no-cache"))
            .cwd(&part.directory);
        let output = self.run(&command)?;
        if output.termination.success() {
            Ok(Some(output.stdout))
        } else if super::failure::is_stale_lock(&output.stderr) {
            Ok(None)
        } else {
            Err(self.failure(&output.stderr))
        }
    }
}
