//! Applies `pass-env`, which keeps most of the caller's variables from a cell's steps.

use std::collections::HashSet;

use crate::base::glob;
use crate::base::host::Vars;
use crate::tools::activation::Activation;

/// The variables that steps always get. They say where programs, compilers, certificates and
/// proxies are, and how to print. tox passes the same ones.
const BASIC: &str = "PATH HOME LANG LANGUAGE TERM TMPDIR FORCE_COLOR NO_COLOR NETRC \
    HTTP_PROXY HTTPS_PROXY NO_PROXY CURL_CA_BUNDLE REQUESTS_CA_BUNDLE SSL_CERT_FILE SSL_CERT_DIR \
    CC CXX CFLAGS CCSHARED CPPFLAGS LDFLAGS LD_LIBRARY_PATH NIX_LD* PKG_CONFIG* PYTHON_GIL \
    PIP_* UV_* VIRTUALENV_* ENVGRID_* SSH_AUTH_SOCK \
    APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES* PROGRAMW6432 SYSTEMDRIVE SYSTEMROOT WINDIR \
    COMSPEC PATHEXT TEMP TMP USERPROFILE MSYSTEM PROCESSOR_ARCHITECTURE NUMBER_OF_PROCESSORS";

/// Returns the variables that envgrid or the manifest set, and those of the caller's that are basic
/// or match one of the `patterns`. A pattern that starts with `!` excludes the caller's variables that it
/// matches, even basic ones. Letter case is ignored.
pub fn filter(activation: Activation, patterns: &[String]) -> Vars {
    let own: HashSet<String> = activation
        .changes()
        .map(|(name, _)| name.to_uppercase())
        .collect();
    let listed = patterns.iter().map(String::as_str);
    let (excluded, included): (Vec<String>, Vec<String>) = (BASIC.split(' ').chain(listed))
        .map(str::to_uppercase)
        .partition(|pattern| pattern.starts_with('!'));
    let mut vars = activation.vars;
    vars.retain(|name| {
        let name = name.to_uppercase();
        let matches = |pattern: &String| glob::matches_name(pattern.trim_start_matches('!'), &name);
        own.contains(&name) || included.iter().any(matches) && !excluded.iter().any(matches)
    });
    vars
}
