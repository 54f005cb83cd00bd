//! Environment variables, and the rules for which of them reach a cell.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use super::Platform;
use crate::base::diagnostic::Diagnostic;

/// The error for an entry that a list such as `PATH` would split in two.
#[derive(Debug, Clone, thiserror::Error)]
#[error(
    "cannot add `{entry}` to {variable}, because `{}` separates the entries of that list",
    Platform::HOST.path_separator()
)]
pub struct SplitEntry {
    variable: String,
    entry: String,
}

impl SplitEntry {
    /// Fails if one of the entries contains the separator.
    pub fn check<'a>(
        variable: &str,
        entries: impl IntoIterator<Item = &'a String>,
    ) -> Result<(), Self> {
        let separator = Platform::HOST.path_separator();
        match entries.into_iter().find(|entry| entry.contains(separator)) {
            Some(entry) => Err(Self {
                variable: variable.to_owned(),
                entry: entry.clone(),
            }),
            None => Ok(()),
        }
    }
}

impl Diagnostic for SplitEntry {
    fn hints(&self) -> Vec<String> {
        vec!["rename or move the directory; to add several directories in the manifest, give each its own entry".into()]
    }
}

/// A set of environment variables.
///
/// Windows ignores the case of their names, but Git's bash does not. Each value is therefore stored
/// together with the original spelling of its name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Vars(BTreeMap<String, (String, OsString)>);

impl Vars {
    fn key(name: &str) -> String {
        if cfg!(windows) {
            name.to_uppercase()
        } else {
            name.to_owned()
        }
    }

    fn raw(&self, name: &str) -> Option<&OsStr> {
        self.0
            .get(&Self::key(name))
            .map(|(_, value)| value.as_os_str())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.raw(name)?.to_str()
    }

    /// Returns the value of a variable. An empty value counts as unset.
    pub fn non_empty(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| !value.is_empty())
    }

    /// Returns whether a variable is set to a true value. See [`is_true`].
    pub fn flag(&self, name: &str) -> bool {
        self.non_empty(name).is_some_and(is_true)
    }

    /// Returns the value of a variable as a path. An empty value counts as unset.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.raw(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    }

    /// Returns the directories in a variable such as `PATH`.
    pub fn paths(&self, name: &str) -> Vec<PathBuf> {
        let paths = self.raw(name).into_iter().flat_map(std::env::split_paths);
        paths.filter(|path| !path.as_os_str().is_empty()).collect()
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0
            .insert(Self::key(name), (name.to_owned(), value.into()));
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(&Self::key(name));
    }

    /// Adds entries before and after the current value of a variable such as `PATH`.
    pub fn extend_path(
        &mut self,
        name: &str,
        before: &[String],
        after: &[String],
    ) -> Result<(), SplitEntry> {
        SplitEntry::check(name, before.iter().chain(after))?;
        let current = self.path(name).map(PathBuf::into_os_string);
        let entries = |list: &[String]| list.iter().map(OsString::from).collect::<Vec<_>>();
        let paths = [entries(before), Vec::from_iter(current), entries(after)].concat();
        if !paths.is_empty() {
            self.set(
                name,
                paths.join(OsStr::new(Platform::HOST.path_separator())),
            );
        }
        Ok(())
    }

    pub fn retain(&mut self, predicate: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| predicate(name));
    }

    /// Returns the names and values. On Windows, the names are in upper case.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        self.0
            .iter()
            .map(|(name, (_, value))| (name.as_str(), value.as_os_str()))
    }

    /// Returns the names and values, with each name in its original case.
    pub fn iter_original_case(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        self.0
            .values()
            .map(|(name, value)| (name.as_str(), value.as_os_str()))
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.path(if cfg!(windows) { "USERPROFILE" } else { "HOME" })
    }

    /// Returns these variables without those for which [`breaks_isolation`] is true.
    pub fn to_isolated(&self) -> Self {
        let mut vars = self.clone();
        vars.retain(|name| !breaks_isolation(name));
        vars
    }

    /// Finds a program on this `PATH`.
    pub fn which(&self, program: impl AsRef<OsStr>) -> Option<PathBuf> {
        which::which_in_global(program, self.path("PATH"))
            .ok()?
            .next()
    }
}

impl<K: AsRef<str>, V: Into<OsString>> FromIterator<(K, V)> for Vars {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut vars = Self::default();
        for (name, value) in pairs {
            vars.set(name.as_ref(), value);
        }
        vars
    }
}

/// Returns whether a value turns a setting on. Every value does, except an empty one, `0`, `false`,
/// `no` and `off`.
pub fn is_true(value: &str) -> bool {
    !matches!(
        value.to_ascii_lowercase().as_str(),
        "" | "0" | "false" | "no" | "off"
    )
}

/// The prefixes of the `UV_*` and `PIP_*` settings that are passed on. They only control how an
/// index is reached, or how the machine is used.
const ALLOWED_SETTINGS: [&str; 26] = [
    "CACHE_DIR",
    "CERT",
    "CLIENT_CERT",
    "CONCURRENT_",
    "CONFIG_FILE",
    "CREDENTIALS_DIR",
    "DEFAULT_INDEX",
    "DEFAULT_TIMEOUT",
    "DISABLE_PIP_VERSION_CHECK",
    "EXTRA_INDEX_URL",
    "FIND_LINKS",
    "HTTP_",
    "INDEX",
    "INSECURE_HOST",
    "KEYRING_PROVIDER",
    "NO_CONFIG",
    "NO_INDEX",
    "OFFLINE",
    "PROXY",
    "PYTHON_INSTALL_",
    "RETRIES",
    "ROOT_USER_ACTION",
    "SYSTEM_CERTS",
    "TIMEOUT",
    "TLS_CA_STORE",
    "TRUSTED_HOST",
];

/// The variables that tie git to one repository. git sets them for its hooks.
const GIT_REPOSITORY_VARIABLES: [&str; 17] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_AUTHOR_DATE",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_CONFIG_PARAMETERS",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

/// The prefixes of the variables with which an enclosing test run identifies its own processes.
const TEST_RUN_PREFIXES: [&str; 7] = [
    "COVERAGE_PROCESS_CONFIG",
    "COV_CORE_",
    "ENVGRID_SUITE",
    "ENVGRID_SUPERVISOR",
    "PYTEST_CURRENT_TEST",
    "PYTEST_XDIST_TESTRUNUID",
    "PYTEST_XDIST_WORKER",
];

/// Returns whether a variable would make Python, an installer, git or a test runner use something
/// other than the cell's environment and settings.
pub fn breaks_isolation(name: &str) -> bool {
    if GIT_REPOSITORY_VARIABLES.contains(&name)
        || TEST_RUN_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
    {
        return true;
    }
    match name
        .strip_prefix("UV_")
        .or_else(|| name.strip_prefix("PIP_"))
    {
        // These belong to libuv, which uses the same prefix as uv.
        Some("THREADPOOL_SIZE" | "USE_IO_URING") => false,
        Some(setting) => {
            !ALLOWED_SETTINGS
                .iter()
                .any(|prefix| setting.starts_with(prefix))
                && !setting.starts_with("PUBLISH_")
        }
        None => matches!(
            name,
            // With `PYTHONOPTIMIZE`, Python skips every `assert`.
            "PYTHONPATH"
                | "PYTHONOPTIMIZE"
                | "PYTHONHOME"
                | "PYTHONINSPECT"
                | "PDM_PROJECT"
                | "PDM_PYTHON"
                | "POETRY_ACTIVE"
                | "PYTHONUSERBASE"
                | "PYTHONEXECUTABLE"
                | "PYTHONPLATLIBDIR"
                | "__PYVENV_LAUNCHER__"
                | "VIRTUAL_ENV"
                | "VIRTUAL_ENV_PROMPT"
                | "CONDA_PREFIX"
        ),
    }
}
