//! Decides whether a project's build depends only on its own files. Such a build gives the same
//! result in every cell.

use std::path::Path;

use toml::Value;

use super::pyproject::PyProject;
use crate::base::ini;
use crate::python::Requirement;

/// The build backends that only copy files, unless they are configured to do more. Each entry has
/// the backend's module, the package that provides it, and the name of its table under `[tool]`.
const BACKENDS: [(&str, &str, &str); 6] = [
    ("flit_core.buildapi", "flit-core", "flit"),
    ("hatchling.build", "hatchling", "hatch"),
    ("pdm.backend", "pdm-backend", "pdm"),
    ("poetry.core.masonry.api", "poetry-core", "poetry"),
    ("setuptools.build_meta", "setuptools", "setuptools"),
    ("uv_build", "uv-build", "uv"),
];
/// Files with which a project can run its own code during a build.
const BUILD_SCRIPTS: [&str; 5] = [
    "setup.py",
    "build.py",
    "hatch.toml",
    "hatch_build.py",
    "pdm_build.py",
];
/// Backend settings with which a build can run the project's code.
const CODE_KEYS: [&str; 6] = [
    "cmdclass",
    "custom",
    "custom-hook",
    "ext-modules",
    "run-setuptools",
    "script",
];
/// Backend settings with which a build can use a plugin, git or an environment variable.
const PLUGIN_KEYS: [&str; 2] = ["hooks", "source"];
/// The plugins that only compute metadata, which is the same for every interpreter.
const METADATA_PLUGINS: [&str; 4] = [
    "hatch-fancy-pypi-readme",
    "hatch-requirements-txt",
    "hatch-vcs",
    "setuptools-scm",
];
/// Tables that configure the developer's own environments. No build reads them.
const DEVELOPMENT_TABLES: [&str; 4] = ["envs", "scripts", "sources", "group"];

/// Returns whether the project uses a known backend without plugins, build scripts, hooks or files
/// from outside its directory.
pub fn is_declarative(directory: &Path, pyproject: &PyProject) -> bool {
    only_copies_files(directory, pyproject, false)
}

/// Works like [`is_declarative`], but allows the plugins that compute metadata. Only a trace of the
/// build tells what these have read.
pub fn is_interpreter_independent(directory: &Path, pyproject: &PyProject) -> bool {
    only_copies_files(directory, pyproject, true)
}

fn only_copies_files(directory: &Path, pyproject: &PyProject, allows_plugins: bool) -> bool {
    let Some(system) = pyproject
        .build_system()
        .filter(|system| system.backend_path.is_empty())
    else {
        return false;
    };
    let backend = BACKENDS
        .iter()
        .find(|(module, ..)| system.build_backend.as_deref() == Some(module));
    let (Some((_, package, tool)), Ok(document)) =
        (backend, pyproject.source.text.parse::<toml::Table>())
    else {
        return false;
    };
    let is_backend_or_wheel = |line: &String| {
        let requirement = line
            .parse::<Requirement>()
            .ok()
            .filter(|requirement| requirement.url.is_none());
        requirement
            .and_then(|requirement| requirement.name)
            .is_some_and(|name| {
                [package, "wheel"].contains(&name.as_str())
                    || allows_plugins && METADATA_PLUGINS.contains(&name.as_str())
            })
    };
    let is_self_contained = |settings: &Value| is_self_contained(settings, allows_plugins);
    // An sdist has a `setup.cfg` with only this section, and linters keep their settings in that file.
    let setup_cfg = std::fs::read(directory.join("setup.cfg")).unwrap_or_default();
    let sections = ini::parse(&String::from_utf8_lossy(&setup_cfg));
    let is_inert = |name: &String| ["egg_info", "flake8", "isort"].contains(&name.as_str());
    system.requires.iter().all(is_backend_or_wheel)
        && sections.keys().all(is_inert)
        && !BUILD_SCRIPTS
            .iter()
            .any(|name| directory.join(name).exists())
        && document
            .get("tool")
            .and_then(|tools| tools.get(tool))
            .is_none_or(is_self_contained)
        && document
            .get("project")
            .and_then(|project| project.get("readme"))
            .is_none_or(is_self_contained)
}

/// Returns whether the settings are free of hooks and of paths that lead outside the project.
fn is_self_contained(settings: &Value, allows_plugins: bool) -> bool {
    let is_self_contained = |settings: &Value| is_self_contained(settings, allows_plugins);
    let is_outside = |path: &str| path.starts_with('~') || path.contains("..");
    match settings {
        Value::String(text) => !is_outside(text),
        Value::Array(items) => items.iter().all(is_self_contained),
        Value::Table(table) => table.iter().all(|(key, value)| {
            let is_hook = CODE_KEYS.contains(&key.as_str())
                || !allows_plugins && PLUGIN_KEYS.contains(&key.as_str())
                || key == "source"
                    && value
                        .as_str()
                        .is_some_and(|source| ["call", "code"].contains(&source))
                || key == "build" && value.is_str();
            DEVELOPMENT_TABLES.contains(&key.as_str())
                || !is_hook && !is_outside(key) && is_self_contained(value)
        }),
        _ => true,
    }
}
