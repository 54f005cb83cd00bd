//! Lets envgrid install real packages from conda-forge.

use std::env;
use std::path::Path;

use super::{Call, Project};

/// The variables that micromamba needs to reach conda-forge from this machine.
const NETWORK: [&str; 7] = [
    "CONDARC",
    "CURL_CA_BUNDLE",
    "HTTPS_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "https_proxy",
    "no_proxy",
];

/// Returns a call that can reach conda-forge, and that keeps its downloads for later test runs.
pub fn online(project: &Project, arguments: &str) -> Call {
    let downloads = Path::new(env!("CARGO_TARGET_TMPDIR")).join("conda-downloads");
    let call = project.envgrid(arguments).env("CONDA_PKGS_DIRS", downloads);
    let inherited = NETWORK
        .iter()
        .filter_map(|name| Some((name, env::var_os(name)?)));
    inherited.fold(call, |call, (name, value)| call.env(name, value))
}
