//! Names each setting of uv, pip, Poetry, PDM and hatch that would change a cell, but is not obeyed.
//!
//! The notes and the reference page both come from [`table`], so they cannot disagree.

#[cfg(test)]
mod page;
mod table;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::de::DeTable;

use self::table::{Handling, Place, UV_PROJECT_KEYS};
use super::installer_settings;
use super::pyproject::Manager;
use crate::base::diagnostic::{Source, Span};
use crate::base::event::Note;
use crate::base::host::{Platform, Vars};
use crate::base::{glob, text};
use crate::manifest::toml_tree::Reader;

/// The position of a `pyproject.toml`, which decides whether its settings apply to the whole cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Root,
    /// The file is the root, but a `uv.toml` beside it replaces its uv options.
    BesideUvFile,
    /// The file belongs to a member of the workspace, or to another local project.
    Member,
}

/// A key that is written in a file. `handling` is `None` if the key is unknown.
struct Found {
    /// The key within its tool's table.
    key: String,
    /// The key as it is written in the file, such as `tool.uv.resolution`.
    full_key: String,
    span: Span,
    handling: Option<Handling>,
}

impl Found {
    fn note(&self, reason: &str) -> Note {
        ignored(&format!("{}: `{}`", self.span, self.full_key), reason)
    }
}

fn ignored(setting: &str, reason: &str) -> Note {
    Note::new("ignored", format!("{setting} is ignored, because {reason}"))
}

/// Returns the first pattern that matches `key`, with its handling.
fn look_up(place: Place, key: &str) -> Option<(&'static str, Handling)> {
    patterns(place).find(|(pattern, _)| glob::matches_name(pattern, key))
}

fn patterns(place: Place) -> impl Iterator<Item = (&'static str, Handling)> {
    place
        .rows()
        .iter()
        .flat_map(|(keys, handling)| keys.split_whitespace().map(|key| (key, *handling)))
}

/// Returns the keys of the table at `path` in `file`. It looks inside a table unless a row names it.
fn keys_in(file: &Arc<Source>, path: &[&str], place: Place) -> Vec<Found> {
    fn walk(
        table: &DeTable<'_>,
        parent: &str,
        place: Place,
        found: &mut Vec<(String, std::ops::Range<usize>, Option<Handling>)>,
    ) {
        for (name, node) in table {
            let key = format!("{parent}{}", name.get_ref());
            let row = look_up(place, &key);
            let inner = format!("{key}.");
            let has_inner_rows = match row {
                Some((pattern, _)) => pattern == "*",
                None => patterns(place).any(|(pattern, _)| pattern.starts_with(&inner)),
            };
            match node.get_ref().as_table().filter(|_| has_inner_rows) {
                Some(table) => walk(table, &inner, place, found),
                None => found.push((key, name.span(), row.map(|(_, handling)| handling))),
            }
        }
    }
    let document = Reader(file).parse().unwrap_or_default();
    let mut found = Vec::new();
    if let Some(table) = path.iter().try_fold(&document, |table, key| {
        table.get(*key)?.get_ref().as_table()
    }) {
        walk(table, "", place, &mut found);
    }
    let prefix: String = path.iter().flat_map(|key| [key, "."]).collect();
    let found = found.into_iter().map(|(key, range, handling)| Found {
        full_key: format!("{prefix}{key}"),
        key,
        span: file.span(range),
        handling,
    });
    found.collect()
}

/// Returns the note that a key gets wherever it is written.
fn general_note(found: &Found) -> Option<Note> {
    match found.handling {
        None => Some(found.note("envgrid does not know it")),
        Some(Handling::Noted(reason)) => Some(found.note(reason)),
        Some(_) => None,
    }
}

/// Returns the keys of hatch, from a `pyproject.toml` and from the `hatch.toml` beside it.
fn hatch_keys(pyproject: &Arc<Source>) -> Vec<Found> {
    let name = pyproject.name.replace("pyproject.toml", "hatch.toml");
    let own_file = text::read(&pyproject.path.with_file_name("hatch.toml"), &name).ok();
    let mut keys = keys_in(pyproject, &["tool", "hatch"], Place::Hatch);
    keys.extend(
        own_file
            .iter()
            .flat_map(|file| keys_in(file, &[], Place::Hatch)),
    );
    keys
}

/// Returns the notes on the settings in a `pyproject.toml`.
pub fn notes_on_pyproject(file: &Arc<Source>, position: Position, manager: Manager) -> Vec<Note> {
    let mut notes = Vec::new();
    for (tool, place) in [
        ("uv", Place::Uv),
        ("poetry", Place::Poetry),
        ("pdm", Place::Pdm),
    ] {
        for found in keys_in(file, &["tool", tool], place) {
            let key = found.key.trim_start_matches("pip.");
            let names_index = place == Place::Uv
                && match key {
                    "index" => has_general_index(file),
                    _ => [
                        "index-url",
                        "extra-index-url",
                        "find-links",
                        "no-index",
                        "index-strategy",
                    ]
                    .contains(&key),
                };
            let needs_root =
                names_index || matches!(found.handling, Some(Handling::ObeyedInRoot(_)));
            let is_of_other_tool = place == Place::Poetry && manager != Manager::Poetry
                || place == Place::Pdm && manager != Manager::Pdm;
            notes.extend(match position {
                _ if needs_root && is_of_other_tool => {
                    Some(found.note("the project uses another tool"))
                }
                Position::Member if needs_root => {
                    Some(found.note("only the root project's settings apply to a cell"))
                }
                Position::BesideUvFile
                    if needs_root && place == Place::Uv && !UV_PROJECT_KEYS.contains(&key) =>
                {
                    Some(found.note("uv.toml replaces it"))
                }
                _ => general_note(&found),
            });
        }
    }
    if position != Position::Member {
        notes.extend(hatch_keys(file).iter().filter_map(general_note));
    }
    notes
}

/// Returns whether `[tool.uv]` has an index that is not only for the packages whose sources name it.
fn has_general_index(file: &Source) -> bool {
    let document: toml::Table = file.text.parse().unwrap_or_default();
    let indexes = || document.get("tool")?.get("uv")?.get("index")?.as_array();
    indexes()
        .into_iter()
        .flatten()
        .any(|index| index.get("explicit") != Some(&true.into()))
}

pub fn notes_on_uv_file(file: &Arc<Source>) -> Vec<Note> {
    keys_in(file, &[], Place::Uv)
        .iter()
        .filter_map(general_note)
        .collect()
}

/// Returns the notes that a `pyproject.toml` gets if the manifest lists no packages.
pub fn notes_on_defaults(file: &Arc<Source>) -> Vec<Note> {
    let note = |found: &Found| match found.handling {
        Some(Handling::NotedWithoutDeps(reason)) => Some(found.note(reason)),
        _ => None,
    };
    hatch_keys(file).iter().filter_map(note).collect()
}

/// Returns the notes on variables, and on the configuration files of the tools. `directory` has the
/// project's settings. A note never includes a value, because that may be a secret.
pub fn notes_on_machine(
    directory: &Path,
    manager: Option<Manager>,
    platform: Platform,
    vars: &Vars,
) -> Vec<Note> {
    let reason = |place, key: &str| match look_up(place, key) {
        Some((_, Handling::Noted(reason))) => Some(reason),
        Some((_, Handling::ObeyedInRoot(_))) => {
            Some("envgrid takes it only from the project's own files")
        }
        _ => None,
    };
    let mut notes = Vec::new();
    for (name, _) in vars.iter().filter(|(_, value)| !value.is_empty()) {
        let of_poetry = || {
            let key = name.strip_prefix("POETRY_")?.to_lowercase();
            let matches =
                |pattern: &str| glob::matches_name(&pattern.replace(['.', '-'], "_"), &key);
            reason(
                Place::PoetryConfig,
                patterns(Place::PoetryConfig)
                    .find(|(pattern, _)| matches(pattern))?
                    .0,
            )
        };
        let reason = reason(Place::UvVariables, name).or_else(|| match manager? {
            Manager::Poetry => of_poetry(),
            Manager::Pdm => reason(Place::PdmVariables, name),
            Manager::Uv => None,
        });
        notes.extend(reason.map(|reason| ignored(name, reason)));
    }
    for key in installer_settings::pip_settings(platform, vars).keys() {
        let variable = format!("PIP_{}", key.to_uppercase().replace('-', "_"));
        let setting = if vars.non_empty(&variable).is_some() {
            variable
        } else {
            format!("`{key}` in pip's configuration")
        };
        notes.extend(reason(Place::Pip, key).map(|reason| ignored(&setting, reason)));
    }
    let uv_tables = installer_settings::uv_tables(directory, platform, vars).unwrap_or_default();
    for (_, table) in uv_tables
        .iter()
        .filter(|(place, _)| place != directory || vars.path("UV_CONFIG_FILE").is_some())
    {
        let of_pip = table
            .get("pip")
            .and_then(toml::Value::as_table)
            .into_iter()
            .flat_map(|pip| pip.keys());
        for key in table
            .keys()
            .cloned()
            .chain(of_pip.map(|key| format!("pip.{key}")))
        {
            let setting = format!("`{key}` in uv's configuration outside the project");
            notes.extend(reason(Place::Uv, &key).map(|reason| ignored(&setting, reason)));
        }
    }
    let (place, file_name, user_directory) = match manager {
        Some(Manager::Poetry) => (
            Place::PoetryConfig,
            "poetry.toml",
            vars.path("POETRY_CONFIG_DIR")
                .or_else(|| config_directory("pypoetry", platform, vars)),
        ),
        Some(Manager::Pdm) => (
            Place::PdmConfig,
            "pdm.toml",
            config_directory("pdm", platform, vars),
        ),
        _ => return notes,
    };
    let of_user =
        user_directory.map(|directory| (directory.join("config.toml"), "the user's config.toml"));
    for (path, name) in [(directory.join(file_name), file_name)]
        .into_iter()
        .chain(of_user)
    {
        let keys = text::read(&path, name)
            .into_iter()
            .flat_map(|file| keys_in(&file, &[], place));
        notes.extend(keys.filter_map(|found| general_note(&found)));
    }
    notes
}

/// Returns the directory in which Poetry or PDM keeps the user's configuration.
fn config_directory(tool: &str, platform: Platform, vars: &Vars) -> Option<PathBuf> {
    let base = match platform {
        Platform::Windows if tool == "pdm" => vars.path("LOCALAPPDATA")?.join(tool),
        Platform::Windows => vars.path("APPDATA")?,
        Platform::Macos => vars.home()?.join("Library/Application Support"),
        Platform::Linux => vars
            .path("XDG_CONFIG_HOME")
            .or_else(|| Some(vars.home()?.join(".config")))?,
    };
    Some(base.join(tool))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::host::{Host, breaks_isolation};

    /// A setting that is said to get a note must get one, and must not reach uv by another way.
    #[test]
    fn every_noted_key_and_variable_is_named() {
        let noted = |place| {
            patterns(place)
                .filter(|(_, handling)| matches!(handling, Handling::Noted(_)))
                .map(|(key, _)| key.replace('*', "X"))
        };
        for (tool, place) in [
            ("uv", Place::Uv),
            ("poetry", Place::Poetry),
            ("pdm", Place::Pdm),
            ("hatch", Place::Hatch),
        ] {
            for key in noted(place) {
                let file = Source::new(
                    "pyproject.toml",
                    "missing/pyproject.toml",
                    format!("[tool.{tool}]\n{key} = 1"),
                );
                let notes = notes_on_pyproject(&file, Position::Root, Manager::Uv);
                let start = format!("pyproject.toml:2: `tool.{tool}.{key}` is ignored");
                assert!(
                    notes.len() == 1 && notes[0].message.starts_with(&start),
                    "{key}: {notes:?}"
                );
            }
        }
        let variable = |prefix: &str, key: String| {
            format!("{prefix}{}", key.to_uppercase().replace(['-', '.'], "_"))
        };
        for (prefix, place, manager) in [
            ("", Place::UvVariables, Manager::Uv),
            ("PIP_", Place::Pip, Manager::Uv),
            ("POETRY_", Place::PoetryConfig, Manager::Poetry),
            ("", Place::PdmVariables, Manager::Pdm),
        ] {
            for name in noted(place).map(|key| variable(prefix, key)) {
                let mut vars = Host::example().vars;
                vars.set(&name, "1");
                let notes =
                    notes_on_machine(Path::new("missing"), Some(manager), Platform::Linux, &vars);
                assert!(
                    notes
                        .iter()
                        .any(|note| note.message.starts_with(&format!("{name} is"))),
                    "{name}"
                );
                assert!(manager != Manager::Uv || breaks_isolation(&name), "{name}");
            }
        }
    }
}
