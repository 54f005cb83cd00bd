//! Finds the credentials for an index in the places where Poetry and PDM look for them.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use toml::{Table, Value};

use super::settings_file::{lookup, read_settings};
use crate::base::host::{Platform, Vars};
use crate::base::{paths, secret, text};

/// Returns the URL of the Poetry source `name`, with its credentials.
pub fn build_poetry_url(name: &str, url: &str, project: &Path, vars: &Vars) -> String {
    let directory = vars
        .path("POETRY_CONFIG_DIR")
        .or_else(|| match Platform::HOST {
            Platform::Windows => Some(vars.path("APPDATA")?.join("pypoetry")),
            _ => Some(find_config_directory(vars)?.join("pypoetry")),
        });
    let user_files = directory
        .iter()
        .flat_map(|directory| ["auth.toml", "config.toml"].map(|file| directory.join(file)));
    let files = std::iter::once(project.join("poetry.toml")).chain(user_files);
    let tables: Vec<Table> = files.map(|file| read_settings(&file)).collect();
    let field = |key: &str| {
        let variable = format!("POETRY_HTTP_BASIC_{name}_{key}").to_uppercase();
        let stored = |table| lookup(table, &["http-basic", name, key])?.as_str();
        vars.non_empty(&variable.replace(['-', '.'], "_"))
            .or_else(|| tables.iter().find_map(stored))
    };
    add_credentials(url, field("username"), field("password"))
}

/// Returns the settings of PDM's sources by name. What `declared` lacks comes from PDM's variables
/// and configuration files.
pub fn read_pdm_sources(
    declared: &[Value],
    project: &Path,
    vars: &Vars,
) -> IndexMap<String, Table> {
    let mut sources = IndexMap::<String, Table>::new();
    for source in declared.iter().filter_map(Value::as_table) {
        let name = source.get("name").and_then(Value::as_str);
        merge_pdm_source(&mut sources, name.unwrap_or_default(), source.clone());
    }
    let from_variables = ["url", "username", "password"]
        .into_iter()
        .filter_map(|key| {
            let value = vars.non_empty(&format!("PDM_PYPI_{}", key.to_uppercase()))?;
            Some((key.to_owned(), value.into()))
        });
    merge_pdm_source(&mut sources, "pypi", from_variables.collect());
    let user_file = vars
        .path("PDM_CONFIG_FILE")
        .or_else(|| match Platform::HOST {
            Platform::Windows => Some(vars.path("LOCALAPPDATA")?.join("pdm/pdm/config.toml")),
            _ => Some(find_config_directory(vars)?.join("pdm/config.toml")),
        });
    for file in std::iter::once(project.join("pdm.toml")).chain(user_file) {
        let Some(Value::Table(entries)) = read_settings(&file).remove("pypi") else {
            continue;
        };
        let mut default_source = Table::new();
        for (name, value) in entries {
            match value {
                Value::Table(source) => merge_pdm_source(&mut sources, &name, source),
                value => drop(default_source.insert(name, value)),
            }
        }
        merge_pdm_source(&mut sources, "pypi", default_source);
    }
    sources
}

/// Adds the `settings` that the source `name` lacks. Credentials that are stored with another URL
/// are left out, so that a project cannot get them by using the name of the user's source.
fn merge_pdm_source(sources: &mut IndexMap<String, Table>, name: &str, settings: Table) {
    if settings.is_empty() {
        return;
    }
    let source = sources.entry(name.to_owned()).or_default();
    let get_url = |table: &Table| {
        let url = secret::without_credentials(table.get("url")?.as_str()?);
        Some(url.trim_end_matches('/').to_lowercase())
    };
    let has_other_url = get_url(source)
        .zip(get_url(&settings))
        .is_some_and(|(a, b)| a != b);
    for (key, value) in settings {
        if !(has_other_url && ["username", "password"].contains(&key.as_str())) {
            source.entry(key).or_insert(value);
        }
    }
}

/// Returns the URL of one of PDM's sources, with its credentials. `expand` fills in variables.
pub fn build_pdm_url(
    source: &Table,
    project: &Path,
    mut expand: impl FnMut(&str) -> String,
) -> Option<String> {
    let [username, password] =
        ["username", "password"].map(|key| Some(expand(source.get(key)?.as_str()?)));
    let url = source.get("url")?.as_str()?;
    let url = url.replace("file:///${PROJECT_ROOT}", &paths::file_url(project));
    // The values of variables in a URL's login may contain characters that must be escaped.
    let (scheme, rest) = url.split_once("://").unwrap_or(("", &url));
    if let Some((login, rest)) = rest
        .split_once('@')
        .filter(|(login, _)| login.contains("${") && !login.contains('/'))
    {
        let (username, password) = login.split_once(':').unwrap_or((login, ""));
        let url = expand(&format!("{scheme}://{rest}"));
        return Some(add_credentials(
            &url,
            Some(&expand(username)),
            Some(&expand(password)),
        ));
    }
    Some(add_credentials(
        &expand(&url),
        username.as_deref(),
        password.as_deref(),
    ))
}

fn find_config_directory(vars: &Vars) -> Option<PathBuf> {
    match Platform::HOST {
        Platform::Macos => Some(vars.home()?.join("Library/Application Support")),
        _ => vars
            .path("XDG_CONFIG_HOME")
            .or_else(|| Some(vars.home()?.join(".config"))),
    }
}

/// Adds credentials to a URL that has none, and registers them as secrets.
fn add_credentials(url: &str, username: Option<&str>, password: Option<&str>) -> String {
    let mut url = url.to_owned();
    if username.or(password).is_some() && secret::split_url(&url).1.is_none() {
        password.into_iter().for_each(secret::register);
        // Even an empty password would keep uv from asking the keyring.
        let fields = std::iter::once(username.unwrap_or_default()).chain(password);
        let userinfo = text::join(
            fields.map(|field| utf8_percent_encode(field, NON_ALPHANUMERIC)),
            ":",
        );
        url = url.replacen("://", &format!("://{userinfo}@"), 1);
    }
    secret::register_urls(&url);
    url
}
