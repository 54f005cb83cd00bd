//! The entries of `env-vars` that change what is installed. hatch sets them for its installer too.

use std::path::Path;

use crate::base::host::is_true;
use crate::base::text;
use crate::import::environment::Environment;
use crate::manifest::matrix::Value;

/// The variables of pip and uv that change nothing about which packages end up installed, without
/// their `PIP_` or `UV_`.
const NO_EFFECT: &str = "CACHE_DIR COMPILE COMPILE_BYTECODE DEFAULT_TIMEOUT \
    DISABLE_PIP_VERSION_CHECK HTTP_TIMEOUT LINK_MODE NO_CACHE NO_CACHE_DIR NO_COLOR NO_COMPILE \
    NO_INPUT NO_PROGRESS PREFER_BINARY PROGRESS_BAR QUIET RETRIES TIMEOUT VERBOSE";

/// The beginnings of the names of the variables that build backends read.
const BUILD_PREFIXES: &str = "CMAKE_ HATCH_BUILD_ MATURIN_ PDM_BUILD_ SETUPTOOLS_ SKBUILD_";
const COMPILER_VARIABLES: &str = "CC CFLAGS CPPFLAGS CXX CXXFLAGS LDFLAGS RUSTFLAGS";

#[derive(Debug, thiserror::Error)]
#[error("the installer's variable `{0}` is not supported")]
pub struct UnsupportedVariable(String);

/// Gives `cell` the setting that the variable `name` stands for, if it is one of pip's or uv's.
/// `value` is a template.
pub fn configure_installer(
    name: &str,
    value: &str,
    cell: &mut Environment,
) -> Result<(), UnsupportedVariable> {
    let Some(setting) = name.strip_prefix("PIP_").or(name.strip_prefix("UV_")) else {
        return Ok(());
    };
    let mut set = |key: &str, value: &str| {
        cell.keys.insert(key.into(), Value::Text(value.into()));
        Ok(())
    };
    let option = match (setting, value) {
        (_, "") | ("RESOLUTION", "highest") => return Ok(()),
        ("RESOLUTION", "lowest" | "lowest-direct") => return set("requires", "minimal"),
        ("PRERELEASE", "allow") => return set("release", "pre"),
        ("PRE", _) if is_true(value) => return set("release", "pre"),
        ("PRE" | "PRERELEASE", _) if !value.contains("{{") => return Ok(()),
        ("INDEX_URL" | "DEFAULT_INDEX", _) => "--index-url",
        ("EXTRA_INDEX_URL" | "INDEX", _) if !value.contains('=') => "--extra-index-url",
        ("FIND_LINKS", _) => "--find-links",
        ("CONSTRAINT", _) => "-c",
        ("NO_BINARY", _) if name.starts_with("PIP_") => "--no-binary",
        ("ONLY_BINARY", _) => "--only-binary",
        _ if NO_EFFECT.split_whitespace().any(|known| known == setting) => return Ok(()),
        _ => return Err(UnsupportedVariable(name.to_owned())),
    };
    // A template has spaces of its own, so a value with one is not split.
    let separates = |c: char| c.is_whitespace() && !value.contains("{{");
    for item in value.split(separates).filter(|item| !item.is_empty()) {
        cell.packages.add_line(&format!("{option} {item}"));
    }
    Ok(())
}

/// Returns whether the build of the project in `root` may read the variable `name`.
pub fn affects_build(name: &str, root: &Path) -> bool {
    let mentions = |file: &str| {
        text::read(&root.join(file), file).is_ok_and(|script| script.text.contains(name))
    };
    let mut prefixes = BUILD_PREFIXES.split(' ');
    prefixes.any(|prefix| name.starts_with(prefix))
        || COMPILER_VARIABLES.split(' ').any(|known| known == name)
        || ["setup.py", "hatch_build.py"].into_iter().any(mentions)
}
