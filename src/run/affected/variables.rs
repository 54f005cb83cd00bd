//! Reduces a runner's variables to digests, and says which of them can affect every test.

use std::collections::BTreeMap;

use super::roots::{CACHE, Roots};
use crate::base::digest::Digest;
use crate::base::host::Platform;
use crate::base::{glob, secret};
use crate::cache::store::Bucket;
use crate::cell::variables::HASH_SEED;

/// The variables that describe a terminal, a CI run or envgrid's own bookkeeping. They change all the
/// time, so each is an input only of the tests that look it up by name.
const SESSION_VARIABLES: &str = "_ ACTIONS_* AGENT_* ALACRITTY_* BUILD_* CI_* COLUMNS COMPUTERNAME \
    COVERAGE_FILE COVERAGE_PROCESS_CONFIG COV_CORE_* DBUS_* ENVGRID_ATTEMPT ENVGRID_JOB_* \
    ENVGRID_SUITE* ENVGRID_SUPERVISOR* GITHUB_* GITLAB_* GNOME_TERMINAL_* HOSTNAME \
    HYPOTHESIS_STORAGE_DIRECTORY INVOCATION_ID ITERM_* JOURNAL_STREAM KITTY_* LINES MYPY_CACHE_DIR \
    OLDPWD PWD RUFF_CACHE_DIR RUNNER_* SHLVL SSH_* SYSTEMD_EXEC_PID SYSTEM_* TERM_SESSION_ID TMUX* \
    TOX_ENV_DIR VSCODE_* WEZTERM_* WINDOWID WT_* XDG_SESSION_*";

/// The variables that the interpreter, its standard library or the C library read unobserved.
const RUNTIME_VARIABLES: &str = "DYLD_* HOME LANG* LC_* LD_* MALLOC_* OPENSSL_* PATH PYTEST_* PYTHON* \
    SSL_* TEMP TMP TMPDIR TZ* USERPROFILE";

/// The digest of each variable's value. A secret has none, because a digest would help to guess it.
pub type VariableDigests = BTreeMap<String, Option<Digest>>;

fn is_listed(name: &str, patterns: &str) -> bool {
    let mut patterns = patterns.split_whitespace();
    patterns.any(|pattern| glob::matches_name(pattern, name))
}

pub fn is_session_variable(name: &str) -> bool {
    is_listed(name, SESSION_VARIABLES)
}

pub fn is_runtime_variable(name: &str) -> bool {
    is_listed(name, RUNTIME_VARIABLES)
}

/// Returns the digests of `variables`. The hash seed is left out if it is `default_seed`, which
/// changes with every snapshot.
pub fn hash_variables<'a>(
    variables: impl Iterator<Item = (&'a str, &'a str)>,
    default_seed: Option<&str>,
    roots: &Roots,
) -> VariableDigests {
    // Each run has its own shims.
    let shim_prefixes = ["tmp", Bucket::Stubs.name()].map(|name| format!("{CACHE}/{name}"));
    let hash = |value: &str| {
        let portable = roots.replace_in(value).replace('\\', "/");
        let entries = portable.split(Platform::HOST.path_separator());
        let is_shim = |entry: &str| shim_prefixes.iter().any(|start| entry.starts_with(start));
        let entries = Vec::from_iter(entries.filter(|entry| !is_shim(entry)));
        (secret::mask_data(value) == value).then(|| Digest::of(&entries))
    };
    variables
        .filter(|(name, value)| *name != HASH_SEED || Some(*value) != default_seed)
        .map(|(name, value)| (name.to_owned(), hash(value)))
        .collect()
}

/// Returns one digest for the variables that do not belong to the session.
pub fn hash_stable_variables(variables: &VariableDigests) -> Digest {
    let stable = variables
        .iter()
        .filter(|(name, _)| !is_session_variable(name));
    Digest::of(&Vec::from_iter(stable))
}
