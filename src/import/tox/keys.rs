//! Finds the keys and plugins of a tox file that are not carried over.

use std::path::Path;

use super::config::CORE;
use super::env::{Env, Stage};
use crate::base::diagnostic::Result;

/// The keys that are carried over, or that cannot change a verdict. They have no underscores.
const HANDLED: &str = "envlist minversion skipsdist nopackage isolatedbuild isolatedbuildenv \
    requires labels skipmissinginterpreters ignorebasepythonconflict toxworkdir workdir tempdir \
    distshare distdir provisiontoxenv packageenv packageroot setupdir env envrunbase envpkgbase \
    envbase factors gh gh-actions description base depends deps constraints extras runner \
    dependencygroups nodefaultgroups commands commandspre commandspost extrasetupcommands setenv \
    passenv basepython defaultbasepython basepythonfile skipinstall usedevelop develop package \
    wheelbuildenv changedir argsarepaths allowlistexternals whitelistexternals ignoreoutcome \
    ignoreerrors pippre platform installcommand uvresolution uvseed uvpythonpreference \
    uvsynclocked recreate recreatecommands download alwayscopy envdir envtmpdir envlogdir \
    parallelshowoutput listdependenciescommand constrainpackagedeps usefrozenconstraints \
    suicidetimeout interrupttimeout terminatetimeout interruptpostcommands failfast \
    sitepackages systemsitepackages wheel disallowpassenv configsettingsbuildwheel";
/// The starts of the keys that change what is installed or what runs, most of them through plugins.
const UNSUPPORTED: [&str; 9] = [
    "docker",
    "conda",
    "pylock",
    "uvsyncflags",
    "onlygroups",
    "indexserver",
    "poetry",
    "lockeddeps",
    "groups",
];
/// The plugins that only choose environments, find interpreters or speed up installing, and those
/// that act only where one of the [`UNSUPPORTED`] keys is set.
const HARMLESS_PLUGINS: &str = "tox-uv tox-uv-bare tox-gh tox-gh-actions tox-gh-matrix tox-travis \
    tox-pyenv tox-pyenv-redux tox-venv tox-wheel tox-battery tox-factor tox-pip-version \
    tox-ignore-env-name-mismatch tox-extra tox-docker";

/// Reports each key in the environment's sections that is not carried over.
pub fn check(env: &mut Env<'_>) -> Result<()> {
    if env.is_on("systemsitepackages")? {
        env.refuse("", "a cell cannot see the system's site-packages");
    }
    let config = env.config;
    for title in env.sections.clone() {
        for (key, entry) in config.sections.get(&title).into_iter().flatten() {
            if HANDLED.split_whitespace().any(|known| known == key) {
                continue;
            }
            env.line = entry.line;
            let message = format!("`{}` is not carried over", entry.key);
            if UNSUPPORTED.iter().any(|start| key.starts_with(start)) {
                if env.text(key)?.is_some() {
                    env.refuse("", message);
                }
            } else if !is_referenced(&config.source.text, &entry.key, title == CORE) {
                env.warn("", message);
            }
        }
    }
    Ok(())
}

/// Returns whether a key exists to be used in substitutions.
fn is_referenced(text: &str, key: &str, is_core: bool) -> bool {
    text.contains(&format!("]{key}}}"))
        || text.contains(&format!("{{{key}}}"))
        || is_core && text.contains(&format!("\"{key}\""))
}

/// Makes every environment refuse to run if the project needs a plugin that may change any of them.
pub fn check_plugins(core: &mut Env<'_>, root: &Path) -> Result<()> {
    for line in core.lines("requires", Stage::Reading)? {
        let line = line.to_string();
        let end = line.find(|c: char| !c.is_alphanumeric() && !"-_.".contains(c));
        let written = &line[..end.unwrap_or(line.len())];
        let name = written.to_lowercase().replace('_', "-");
        if name.starts_with("tox-") && !HARMLESS_PLUGINS.split_whitespace().any(|n| n == name) {
            core.refuse(
                written,
                format!("the tox plugin `{name}` may change what runs"),
            );
        }
    }
    if root.join("toxfile.py").is_file() {
        let reason = "toxfile.py:1: this tox plugin may change what runs";
        core.unsupported.insert(reason.to_owned());
    }
    Ok(())
}
