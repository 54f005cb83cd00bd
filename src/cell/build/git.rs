//! The state of the git repository, as an input of a build.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::host::Host;
use crate::base::paths;
use crate::base::walk::Walk;
use crate::cell::checkout::git::run_git;

/// How much of the repository a build asked git about.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GitUse {
    #[default]
    None,
    /// It asked only which files are tracked or ignored.
    Files,
    /// It asked about commits, tags or uncommitted changes, usually to compute a version.
    History,
}

impl GitUse {
    /// Classifies a git command by its arguments. An unknown command counts as reading history.
    pub fn of_command<'a>(mut arguments: impl Iterator<Item = &'a str>) -> Self {
        while let Some(argument) = arguments.next() {
            match argument {
                "--git-dir" | "--work-tree" | "-C" | "-c" => drop(arguments.next()),
                option if option.starts_with('-') => {}
                "version" | "config" => return Self::None,
                "ls-files" | "check-ignore" | "check-attr" => return Self::Files,
                // With only options, such as `--show-toplevel`, it asks where the repository is.
                "rev-parse" if arguments.all(|argument| argument.starts_with('-')) => {
                    return Self::Files;
                }
                _ => return Self::History,
            }
        }
        Self::None
    }
}

/// The part of the repository's state that only git itself can report.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GitStatus {
    used: GitUse,
    tracked_files: Digest,
    /// Today's date, if there are uncommitted changes. The version of such a build has the date in it.
    dirty_on: Option<String>,
}

impl GitStatus {
    pub fn read(directory: &Path, used: GitUse, host: &Host) -> Self {
        let has_changes = || {
            let status = run_git(
                directory,
                &["status", "--porcelain", "--untracked-files=no"],
                &host.vars,
            );
            status.is_some_and(|changes| !changes.is_empty())
        };
        Self {
            used,
            tracked_files: Digest::of(&run_git(directory, &["ls-files", "-z"], &host.vars)),
            dirty_on: (used == GitUse::History && has_changes())
                .then(|| host.now.strftime("%F").to_string()),
        }
    }

    /// Describes how the repository differs from this state, if it does.
    pub fn change(&self, directory: &Path, host: &Host) -> Option<&'static str> {
        let now = Self::read(directory, self.used, host);
        if now.tracked_files != self.tracked_files {
            Some("git tracks different files")
        } else {
            (now.dirty_on != self.dirty_on).then_some("its version depends on uncommitted changes")
        }
    }
}

/// The files and directories in which git keeps the current commit and the tags. Checking these is much
/// quicker than running git.
#[derive(Default)]
pub struct Refs {
    pub files: Vec<PathBuf>,
    pub directories: Vec<PathBuf>,
}

impl Refs {
    pub fn find(directory: &Path, host: &Host) -> Self {
        let branch = run_git(directory, &["symbolic-ref", "--quiet", "HEAD"], &host.vars);
        let names = [
            "refs/tags",
            "HEAD",
            "packed-refs",
            "shallow",
            "reftable/tables.list",
        ];
        let mut arguments = vec!["rev-parse"];
        for name in names.into_iter().chain(branch.as_deref().map(str::trim)) {
            // `--git-path` knows which of these a linked worktree shares with the main one.
            arguments.extend(["--git-path", name]);
        }
        let answer = run_git(directory, &arguments, &host.vars).unwrap_or_default();
        let mut found = answer
            .lines()
            .map(|line| paths::normalize(&directory.join(line)));
        let Some(tags) = found.next() else {
            return Self::default();
        };
        let below = Walk::new(&tags).entries().map(|entry| entry.into_path());
        let (directories, files) = below
            .chain(found)
            .chain([tags])
            .partition(|path| path.is_dir());
        Self { files, directories }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_classified_by_what_they_reveal() {
        for (command, expected) in [
            ("--version", GitUse::None),
            (
                "--git-dir log --work-tree . ls-files --others",
                GitUse::Files,
            ),
            ("rev-parse --show-toplevel", GitUse::Files),
            ("rev-parse --short HEAD", GitUse::History),
            ("-c log.showSignature=false log -n 1", GitUse::History),
        ] {
            assert_eq!(
                GitUse::of_command(command.split(' ')),
                expected,
                "{command}"
            );
        }
    }
}
