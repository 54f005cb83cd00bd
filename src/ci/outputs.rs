//! Passes variables and cache keys to the later steps of a CI job.

use std::io::Write;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::cache_keys::Key;
use crate::base::diagnostic::{Error, Result};
use crate::base::event::Note;
use crate::base::host::Provider;
use crate::base::{paths, text};
use crate::cache::context::Context;
use crate::report::ci_log::{azure, github_entry};
use crate::report::exports;

/// GitLab's default limits for a dotenv report. An administrator can raise them.
const MAX_DOTENV_BYTES: usize = 5 * 1024;
const MAX_DOTENV_VARIABLES: usize = 20;

/// Sets variables for the later steps of the job. A value of `None` means that it should be unset.
///
/// On GitHub, this writes to the files that `GITHUB_ENV` and `GITHUB_PATH` name, if they are set.
/// It returns everything else as text for the caller to print.
pub fn export_variables(
    provider: Provider,
    changes: &[(&str, Option<&str>)],
    context: &Context,
) -> Result<String> {
    let vars = &context.host.vars;
    let note = |message: String| context.report.note(Note::new("ci", message));
    let path_file = vars
        .path("GITHUB_PATH")
        .filter(|_| provider == Provider::Github);
    let can_prepend = path_file.is_some() || provider == Provider::Azure;
    let mut text = String::new();
    let mut prepended = Vec::new();
    for &(name, value) in changes {
        exports::check_name(name)?;
        if value.is_none() {
            note(format!(
                "{provider} cannot unset a variable, so {name} is set to an empty value"
            ));
        }
        let value = value.unwrap_or_default();
        match provider {
            _ if name == "PATH" && can_prepend => {
                let is_only_change;
                (prepended, is_only_change) = prepended_directories(value, &vars.paths(name));
                if is_only_change {
                    continue;
                }
            }
            Provider::Github if name.eq_ignore_ascii_case("NODE_OPTIONS") => {
                note(format!(
                    "{name} is left out, because github does not let a step set it; set it in the \
                     workflow's `env`"
                ));
                continue;
            }
            Provider::Azure if name != name.to_uppercase() => {
                note(format!(
                    "azure passes {name} to later steps as {}",
                    name.to_uppercase()
                ));
            }
            _ => {}
        }
        text += &set_variable(provider, name, value)?;
    }
    // The provider puts each directory at the front of `PATH`, so the first one must be written last.
    let prepended = prepended
        .iter()
        .rev()
        .map(|directory| paths::text(directory));
    match provider {
        Provider::Github => {
            if let Some(file) = path_file {
                append(
                    &file,
                    &prepended
                        .map(|directory| directory + "\n")
                        .collect::<String>(),
                )?;
            }
            if let Some(file) = vars.path("GITHUB_ENV") {
                append(&file, &std::mem::take(&mut text))?;
            }
        }
        Provider::Azure => text
            .extend(prepended.map(|directory| azure("task.prependpath", &[], &directory) + "\n")),
        Provider::Gitlab
            if text.len() > MAX_DOTENV_BYTES || changes.len() > MAX_DOTENV_VARIABLES =>
        {
            note(format!(
                "gitlab may reject a dotenv report with more than {MAX_DOTENV_VARIABLES} variables \
                 or {MAX_DOTENV_BYTES} bytes, and this one has {} variables and {} bytes",
                changes.len(),
                text.len()
            ))
        }
        Provider::Gitlab => {}
    }
    Ok(text)
}

/// Returns the new directories at the start of `path`, and whether they are its only change.
fn prepended_directories(path: &str, before: &[PathBuf]) -> (Vec<PathBuf>, bool) {
    let after: Vec<PathBuf> = std::env::split_paths(path)
        .filter(|directory| !directory.as_os_str().is_empty())
        .collect();
    match after.strip_suffix(before) {
        Some(front) => (front.to_vec(), true),
        None => (
            after
                .into_iter()
                .take_while(|directory| !before.contains(directory))
                .collect(),
            false,
        ),
    }
}

/// Formats one cell's cache keys as outputs or variables for the provider's cache step.
pub fn format_cache_keys(
    provider: Provider,
    keys: &IndexMap<&str, Key>,
    context: &Context,
) -> Result<String> {
    let mut text = String::new();
    for (kind, key) in keys {
        if provider == Provider::Github {
            text += &github_entry(&format!("{kind}-key"), &key.key);
            text += &github_entry(
                &format!("{kind}-restore-keys"),
                &key.restore_keys.join("\n"),
            );
            text += &github_entry(&format!("{kind}-paths"), &key.paths.join("\n"));
            continue;
        }
        let prefix = key.restore_keys.last().map_or("", String::as_str);
        let (full_key, restore_key) = match provider {
            // Azure matches a restore key by whole segments. They are quoted, because it reads an
            // unquoted segment with a dot as the name of a file.
            Provider::Azure => {
                let rest = key.key.strip_prefix(prefix).unwrap_or(&key.key);
                (
                    format!("\"{prefix}\" | \"{rest}\""),
                    format!("\"{prefix}\""),
                )
            }
            _ => (key.key.clone(), prefix.to_owned()),
        };
        let path = single_cache_directory(provider, kind, key, context);
        for (name, value) in [
            ("KEY", full_key),
            ("RESTORE_KEY", restore_key),
            ("PATH", path),
        ] {
            text += &set_variable(
                provider,
                &format!("ENVGRID_{}_{name}", kind.to_uppercase()),
                &value,
            )?;
        }
    }
    Ok(text)
}

/// Returns the one directory to cache for `key`, because a variable can name only one.
///
/// If the key has several directories inside envgrid's cache, the result is the whole cache.
fn single_cache_directory(provider: Provider, kind: &str, key: &Key, context: &Context) -> String {
    let root = context.store.root();
    let note = |message: String| context.report.note(Note::new("ci", message));
    let in_cache = key
        .paths
        .iter()
        .filter(|path| Path::new(path).starts_with(root))
        .count();
    let directory = if in_cache > 1 {
        root
    } else {
        key.paths.first().map_or(root, Path::new)
    };
    let others = text::join(
        key.paths
            .iter()
            .filter(|path| !Path::new(path).starts_with(directory)),
        ", ",
    );
    if !others.is_empty() {
        note(format!(
            "the {kind} cache on {provider} is one directory, so it leaves out {others}"
        ));
    }
    match provider
        .workspace(&context.host.vars)
        .filter(|_| provider == Provider::Gitlab)
    {
        Some(project) if directory.starts_with(&project) => {
            return paths::relative(directory, &project);
        }
        Some(_) => note(format!(
            "gitlab caches only directories inside the project, and {} is outside it",
            directory.display()
        )),
        None => {}
    }
    paths::text(directory)
}

/// Returns the text that sets one variable, in the provider's syntax.
fn set_variable(provider: Provider, name: &str, value: &str) -> Result<String> {
    match provider {
        Provider::Github => Ok(github_entry(name, value)),
        Provider::Azure => Ok(azure("task.setvariable", &[("variable", name)], value) + "\n"),
        Provider::Gitlab if value.contains(['\n', '\r']) || value != value.trim() => {
            Err(Error::usage(format!(
                "a gitlab dotenv report cannot carry {name}: its value has a line break, or \
                 starts or ends with whitespace"
            ))
            .hint("within one job, use: eval \"$(envgrid env)\""))
        }
        Provider::Gitlab => Ok(format!("{name}={value}\n")),
    }
}

/// Appends to a file that the provider owns. Other programs in the step may have written to it.
pub fn append(file: &Path, text: &str) -> Result<()> {
    Ok(fs_err::OpenOptions::new()
        .create(true)
        .append(true)
        .open(file)?
        .write_all(text.as_bytes())?)
}
