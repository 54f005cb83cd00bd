//! Runs git in a checkout, and gives a copy of the checkout a repository of its own.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use crate::base::host::Vars;
use crate::base::process::Command;
use crate::base::walk::{self, Walk};
use crate::base::{files, paths};

/// The entries of a git directory that all worktrees share, and that a copy needs.
const SHARED_ENTRIES: [&str; 6] = [
    "refs",
    "packed-refs",
    "reftable",
    "shallow",
    "info",
    "config",
];

/// Runs git in `directory` without updating its index. Returns `None` if git fails.
pub fn run_git(directory: &Path, arguments: &[&str], vars: &Vars) -> Option<String> {
    Command::new("git", &vars.to_isolated())
        .arg("--no-optional-locks")
        .args(arguments)
        .cwd(directory)
        .stdout_if_successful()
}

/// Returns the files below `directory` that git tracks, and their parent directories. The paths are
/// relative to `directory`.
pub fn list_tracked(directory: &Path, vars: &Vars) -> BTreeSet<PathBuf> {
    if files::repository_root(directory).is_none() {
        return BTreeSet::new();
    }
    let output = run_git(directory, &["ls-files", "-z", "--recurse-submodules"], vars);
    let output = output.unwrap_or_default();
    let tracked = output.trim_end().split('\0').map(Path::new);
    tracked
        .flat_map(Path::ancestors)
        .filter(|path| !path.as_os_str().is_empty())
        .map(paths::normalize)
        .collect()
}

/// Creates `copy/.git` with the commit, references and index of the worktree `original`.
///
/// The new repository borrows the objects of the original, and shares nothing that git writes to.
/// git therefore gives the same answers in both, and a command in the copy cannot change the original.
pub fn copy_repository(original: &Path, copy: &Path, vars: &Vars) -> io::Result<()> {
    let target = copy.join(".git");
    files::remove(&target)?;
    let Some((git_directory, common_directory)) = find_git_directories(original) else {
        return Ok(());
    };
    fs_err::create_dir_all(target.join("refs"))?;
    for name in SHARED_ENTRIES {
        copy_recursively(&common_directory.join(name), &target.join(name))?;
    }
    for path in files::list(&git_directory) {
        let name = paths::file_name(&path);
        if name == "HEAD" || name == "index" || name.starts_with("sharedindex.") {
            copy_recursively(&path, &target.join(name))?;
        }
    }
    // A submodule's configuration names the original worktree, and that of a linked worktree may
    // belong to a bare repository.
    let config = std::fs::read(target.join("config")).unwrap_or_default();
    let is_kept = |line: &&[u8]| {
        let key = line.split(|byte| *byte == b'=').next().unwrap_or_default();
        ![&b"worktree"[..], b"bare", b"fsmonitor"]
            .contains(&&*key.trim_ascii().to_ascii_lowercase())
    };
    let lines = config.split_inclusive(|byte| *byte == b'\n');
    files::write(
        &target.join("config"),
        Vec::from_iter(lines.filter(is_kept)).concat(),
    )?;
    let objects = paths::text(&common_directory.join("objects"));
    files::write(&target.join("objects/info/alternates"), objects + "\n")?;
    if git_directory != common_directory && git_directory.join("reftable").exists() {
        // In this format, `HEAD` is in a table of the linked worktree, which was not copied.
        if let Some(commit) = run_git(original, &["rev-parse", "HEAD"], vars) {
            run_git(
                copy,
                &["update-ref", "--no-deref", "HEAD", commit.trim()],
                vars,
            );
        }
    }
    Ok(())
}

/// Returns a value that changes with each commit, checkout, tag or `git add` in the worktree.
pub fn read_repository_stamps(worktree: &Path) -> Vec<Option<files::Stamp>> {
    let Some((git_directory, common_directory)) = find_git_directories(worktree) else {
        return Vec::new();
    };
    let references = ["refs/heads", "refs/tags"].map(|name| common_directory.join(name));
    let below = references.iter().flat_map(|path| Walk::new(path).files());
    let others = ["packed-refs", "reftable/tables.list"].map(|name| common_directory.join(name));
    let own = ["HEAD", "index"].map(|name| git_directory.join(name));
    let all = below.chain(others).chain(own);
    all.map(|path| files::stamp_of(&path)).collect()
}

/// Returns the git directory of a worktree, and the directory that it shares with other worktrees.
fn find_git_directories(worktree: &Path) -> Option<(PathBuf, PathBuf)> {
    let entry = worktree.join(".git");
    let git_directory = match std::fs::read_to_string(&entry) {
        Ok(text) => worktree.join(text.strip_prefix("gitdir:")?.trim()),
        Err(_) => entry,
    };
    let common_directory = match std::fs::read_to_string(git_directory.join("commondir")) {
        Ok(text) => git_directory.join(text.trim()),
        Err(_) => git_directory.clone(),
    };
    let resolve = |path: &Path| paths::normalize(&files::real_path(path));
    git_directory
        .is_dir()
        .then(|| (resolve(&git_directory), resolve(&common_directory)))
}

/// Copies a file or a directory. A file that is missing, or that git removes meanwhile, is skipped.
fn copy_recursively(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        fs_err::create_dir_all(to)?;
        for entry in Walk::new(from).max_depth(1).entries() {
            if walk::is_directory(&entry)
                || entry.path().extension().is_none_or(|end| end != "lock")
            {
                copy_recursively(entry.path(), &to.join(entry.file_name()))?;
            }
        }
        return Ok(());
    }
    match fs_err::copy(from, to) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.map(drop),
    }
}
