//! Finds shells, and quotes text for them.

use std::path::{Path, PathBuf};

use crate::base::diagnostic::{Error, Result};
use crate::base::host::Vars;
use crate::base::text;

/// Returns the user's interactive shell.
pub fn interactive(vars: &Vars) -> PathBuf {
    let configured = vars
        .path("SHELL")
        .filter(|shell| !cfg!(windows) || shell.is_file());
    let on_windows = || vars.which("pwsh").or_else(|| vars.path("COMSPEC"));
    let shell = configured.or_else(|| cfg!(windows).then(on_windows).flatten());
    shell.unwrap_or_else(|| "/bin/sh".into())
}

/// Returns the path of bash. On Windows, this is the bash of Git for Windows, because the `bash` on
/// `PATH` there often starts WSL.
pub fn bash(vars: &Vars) -> Result<PathBuf> {
    if !cfg!(windows) {
        return Ok(vars.which("bash").unwrap_or_else(|| "/bin/bash".into()));
    }
    let git = vars.which("git");
    let git_directories = git
        .iter()
        .flat_map(|git| git.ancestors().skip(2).take(2))
        .map(Path::to_owned);
    let git_directories = git_directories.chain(
        vars.path("ProgramFiles")
            .map(|directory| directory.join("Git")),
    );
    git_directories
        .map(|directory| directory.join("bin/bash.exe"))
        .find(|bash| bash.is_file())
        .ok_or_else(|| {
            Error::setup("Git's bash was not found")
                .hint("install Git for Windows, give `run` as a list, or set `shell = \"pwsh\"`")
        })
}

/// Joins words into a command line for a POSIX shell, with quotes only where they are needed.
pub fn quote(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:=,+@%".contains(c);
    let quoted = words.into_iter().map(|word| match word.as_ref() {
        // Short file names on Windows contain `~`. It needs no quotes, because a shell expands it
        // only at the start of a word or in an assignment.
        word if word.starts_with(is_plain)
            && word
                .chars()
                .all(|c| is_plain(c) || c == '~' && !word.contains('=')) =>
        {
            word.to_owned()
        }
        word => format!("'{}'", word.replace('\'', r"'\''")),
    });
    text::join(quoted, " ")
}

/// Escapes text for a single-quoted PowerShell string. PowerShell also ends such a string at a
/// typographic quote, so those are doubled too.
pub fn quote_powershell(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        escaped.push(character);
        if "'‘’‚‛".contains(character) {
            escaped.push(character);
        }
    }
    escaped
}
