//! Reads the user's own uv and pip settings that say where packages come from.
//!
//! envgrid runs uv with a configuration file of its own, so that a stray `resolution = "highest"`
//! cannot change a cell. This module reads the settings that are copied into that file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::index_access::{self, Declarations, IndexOptions};
use crate::base::diagnostic::{Error, Result};
use crate::base::host::{self, Platform, Vars};
use crate::base::{ini, paths, secret, text};
use crate::python::requirement::has_scheme;

/// The keys of `uv.toml` that are copied unchanged. They control how uv reaches an index, and not
/// which versions it chooses.
const PASSTHROUGH_KEYS: [&str; 12] = [
    "allow-insecure-host",
    "cache-dir",
    "concurrent-builds",
    "concurrent-downloads",
    "http-proxy",
    "https-proxy",
    "index-strategy",
    "keyring-provider",
    "no-proxy",
    "python-install-mirror",
    "system-certs",
    "tls-ca-store",
];

/// The keys of `uv.toml` that decide which index a package comes from.
const INDEX_KEYS: [&str; 6] = [
    "extra-index-url",
    "find-links",
    "index",
    "index-strategy",
    "index-url",
    "no-index",
];

/// A package index from the user's settings.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct IndexSetting {
    /// The name of the index, which uv uses to look up its credentials.
    pub name: Option<String>,
    pub url: String,
    /// Whether the index is a plain list of files, as with `--find-links`.
    pub flat: bool,
    pub options: IndexOptions,
    /// Whether a file of the project declares the index, so that every machine has it.
    pub is_in_project: bool,
}

/// The places where one installer, uv or pip, is configured to look for packages.
#[derive(Debug, Clone, Default)]
pub struct IndexLocations {
    pub default: Option<IndexSetting>,
    pub extra: Vec<IndexSetting>,
    pub find_links: Vec<String>,
    pub no_index: bool,
    /// Whether the default index is explicit, which leaves none for the other packages.
    pub no_default: bool,
}

/// The user's uv and pip settings, from configuration files and environment variables.
#[derive(Debug, Clone, Default)]
pub struct InstallerSettings {
    pub uv: IndexLocations,
    pub pip: IndexLocations,
    /// The settings that are copied unchanged into the configuration that envgrid writes for uv.
    pub passthrough: toml::Table,
    pub trusted_hosts: Vec<String>,
    /// pip's certificate and proxy settings, each with the name of the environment variable that
    /// other tools read for the same purpose.
    pub network: Vec<(&'static str, String)>,
    pub declarations: Declarations,
    /// The values of [`INDEX_KEYS`] in the project's own files, without credentials.
    pub project_index_settings: BTreeMap<&'static str, Vec<String>>,
}

/// A table of uv's settings, as messages name it.
struct TableName {
    file: String,
    /// The keys that lead to the table, each followed by a dot.
    prefix: String,
    is_in_project: bool,
}

impl TableName {
    /// Names the table that uv reads from `directory`.
    fn new(directory: &Path, root: &Path, vars: &Vars) -> Self {
        let given = vars.path("UV_CONFIG_FILE");
        let is_in_project = given.is_none() && root.starts_with(directory);
        let (file, prefix) = match given.unwrap_or_else(|| directory.join("uv.toml")) {
            file if file.is_file() => (file, ""),
            _ => (directory.join("pyproject.toml"), "tool.uv."),
        };
        Self {
            file: if is_in_project {
                paths::relative(&file, root)
            } else {
                paths::text(&file)
            },
            prefix: prefix.to_owned(),
            is_in_project,
        }
    }

    fn nested(&self, key: &str) -> Self {
        Self {
            file: self.file.clone(),
            prefix: format!("{}{key}.", self.prefix),
            is_in_project: self.is_in_project,
        }
    }

    fn key(&self, key: &str) -> String {
        format!("`{}{key}` in {}", self.prefix, self.file)
    }
}

impl InstallerSettings {
    pub fn read(root: &Path, platform: Platform, vars: &Vars) -> Result<Self> {
        let mut settings = Self::default();
        settings.read_uv_variables(vars);
        for (directory, table) in uv_tables(root, platform, vars)? {
            // The `pip` table of a uv configuration takes precedence over the rest of that file.
            let pip = table.get("pip").and_then(toml::Value::as_table);
            let name = TableName::new(&directory, root, vars);
            if let Some(pip) = pip {
                settings.read_uv_table(pip, &directory, &name.nested("pip"))?;
            }
            settings.read_uv_table(&table, &directory, &name)?;
        }
        let pip = pip_settings(platform, vars);
        settings.read_pip(&pip);
        settings.declare_pip(&pip, platform, vars);
        for locations in [&settings.uv, &settings.pip] {
            let indexes = locations
                .default
                .iter()
                .chain(&locations.extra)
                .map(|index| &index.url);
            for url in indexes.chain(&locations.find_links) {
                secret::register_urls(url);
            }
        }
        let proxies = ["http-proxy", "https-proxy"].map(|key| settings.passthrough.get(key));
        let proxies = proxies.into_iter().filter_map(|url| url?.as_str());
        proxies
            .chain(settings.network.iter().map(|(_, value)| value.as_str()))
            .for_each(secret::register_urls);
        Ok(settings)
    }

    fn read_uv_variables(&mut self, vars: &Vars) {
        let index = |text: &str| {
            let named = text
                .split_once('=')
                .filter(|(name, _)| !name.contains([':', '/']));
            let (name, url) =
                named.map_or((None, text), |(name, url)| (Some(name.to_owned()), url));
            IndexSetting {
                name,
                url: url.to_owned(),
                ..IndexSetting::default()
            }
        };
        let words = |name| vars.get(name).unwrap_or_default().split_whitespace();
        self.uv.default = vars
            .non_empty("UV_DEFAULT_INDEX")
            .or(vars.non_empty("UV_INDEX_URL"))
            .map(index);
        self.uv.extra = words("UV_INDEX")
            .chain(words("UV_EXTRA_INDEX_URL"))
            .map(index)
            .collect();
        self.uv.find_links = vars
            .non_empty("UV_FIND_LINKS")
            .iter()
            .flat_map(|list| list.split(','))
            .map(str::to_owned)
            .collect();
        for name in [
            "UV_INDEX",
            "UV_EXTRA_INDEX_URL",
            "UV_DEFAULT_INDEX",
            "UV_INDEX_URL",
            "UV_FIND_LINKS",
        ] {
            for text in words(name).flat_map(|word| word.split(',')) {
                let place = format!("the variable {name}");
                self.declarations.add(&index(text).url, place);
            }
        }
        self.uv.no_index = vars.flag("UV_NO_INDEX");
        self.trusted_hosts = words("UV_INSECURE_HOST").map(str::to_owned).collect();
    }

    /// Adds the settings of one table. The settings that were read earlier take precedence.
    fn read_uv_table(
        &mut self,
        table: &toml::Table,
        directory: &Path,
        name: &TableName,
    ) -> Result<()> {
        if name.is_in_project {
            for key in INDEX_KEYS {
                let values = table.get(key).map(index_access::describe_setting);
                for value in values.into_iter().flatten() {
                    self.project_index_settings
                        .entry(key)
                        .or_default()
                        .push(value);
                }
            }
        }
        let locate = |url: &str| {
            if has_scheme(url) {
                url.to_owned()
            } else {
                paths::text(&directory.join(url))
            }
        };
        let list = |key| {
            table
                .get(key)
                .and_then(toml::Value::as_array)
                .into_iter()
                .flatten()
        };
        let unnamed_index = |url: &str| IndexSetting {
            url: locate(url),
            ..IndexSetting::default()
        };
        for entry in list("index") {
            let text = |key| entry.get(key).and_then(toml::Value::as_str);
            let flag = |key| entry.get(key).and_then(toml::Value::as_bool) == Some(true);
            if let Some(url) = text("url") {
                self.declarations.add(url, name.key("index"));
            }
            self.uv.no_default |= flag("default") && flag("explicit") && self.uv.default.is_none();
            let Some(url) = text("url").filter(|_| !flag("explicit")) else {
                continue;
            };
            let index = IndexSetting {
                name: text("name").map(str::to_owned),
                url: locate(url),
                flat: text("format") == Some("flat"),
                options: IndexOptions::parse(entry).map_err(|why| {
                    let why = why.to_string().trim_end().replace('\n', " ");
                    Error::usage(format!("{} is invalid: {why}", name.key("index")))
                })?,
                is_in_project: name.is_in_project,
            };
            if flag("default") {
                self.uv.default.get_or_insert(index);
            } else {
                self.uv.extra.push(index);
            }
        }
        for key in ["index-url", "extra-index-url", "find-links"] {
            for url in list(key)
                .chain(table.get(key))
                .filter_map(toml::Value::as_str)
            {
                self.declarations.add(url, name.key(key));
            }
        }
        if let Some(url) = table.get("index-url").and_then(toml::Value::as_str) {
            self.uv.default.get_or_insert_with(|| unnamed_index(url));
        }
        self.uv.extra.extend(
            list("extra-index-url")
                .filter_map(toml::Value::as_str)
                .map(unnamed_index),
        );
        self.uv.find_links.extend(
            list("find-links")
                .filter_map(toml::Value::as_str)
                .map(locate),
        );
        self.uv.no_index |= table.get("no-index").and_then(toml::Value::as_bool) == Some(true);
        self.trusted_hosts.extend(
            list("allow-insecure-host")
                .filter_map(toml::Value::as_str)
                .map(str::to_owned),
        );
        for (key, value) in table
            .iter()
            .filter(|(key, _)| PASSTHROUGH_KEYS.contains(&key.as_str()))
        {
            self.passthrough.entry(key).or_insert_with(|| value.clone());
        }
        Ok(())
    }

    /// Records which of pip's variables or files declares each URL in `pip`.
    fn declare_pip(&mut self, pip: &BTreeMap<String, String>, platform: Platform, vars: &Vars) {
        for key in ["index-url", "extra-index-url", "find-links"] {
            let variable = format!("PIP_{}", key.to_uppercase().replace('-', "_"));
            for url in pip.get(key).iter().flat_map(|list| list.split_whitespace()) {
                let has_url = |path: &PathBuf| {
                    text::read(path, "").is_ok_and(|source| source.text.contains(url))
                };
                let file = (vars.non_empty(&variable).is_none())
                    .then(|| pip_files(platform, vars).into_iter().rfind(has_url));
                let place = match file.flatten() {
                    Some(file) => format!("`{key}` in {}", paths::text(&file)),
                    None => format!("the variable {variable}"),
                };
                self.declarations.add(url, place);
            }
        }
    }

    fn read_pip(&mut self, pip: &BTreeMap<String, String>) {
        let words = |key: &str| {
            pip.get(key)
                .into_iter()
                .flat_map(|list| list.split_whitespace())
                .map(str::to_owned)
        };
        let index = |url| IndexSetting {
            url,
            ..IndexSetting::default()
        };
        self.pip = IndexLocations {
            default: words("index-url").next().map(index),
            extra: words("extra-index-url").map(index).collect(),
            // pip ignores a directory that does not exist, but uv would fail.
            find_links: words("find-links")
                .filter(|link| has_scheme(link) || Path::new(link).exists())
                .collect(),
            no_index: pip
                .get("no-index")
                .is_some_and(|value| host::is_true(value)),
            ..IndexLocations::default()
        };
        if words("keyring-provider").any(|provider| provider == "subprocess") {
            self.passthrough
                .entry("keyring-provider")
                .or_insert("subprocess".into());
        }
        self.trusted_hosts.extend(words("trusted-host"));
        let variables = [
            ("cert", "SSL_CERT_FILE"),
            ("client-cert", "SSL_CLIENT_CERT"),
            ("proxy", "HTTPS_PROXY"),
            ("proxy", "HTTP_PROXY"),
        ];
        self.network = variables
            .into_iter()
            .filter_map(|(key, name)| Some((name, pip.get(key)?.clone())))
            .collect();
    }
}

fn user_config_directory(platform: Platform, vars: &Vars) -> Option<PathBuf> {
    match platform {
        Platform::Windows => vars.path("APPDATA"),
        _ => vars
            .path("XDG_CONFIG_HOME")
            .or_else(|| Some(vars.home()?.join(".config"))),
    }
}

fn system_config_directories(platform: Platform, vars: &Vars) -> Vec<PathBuf> {
    match (platform, vars.paths("XDG_CONFIG_DIRS")) {
        (Platform::Windows, _) => vars.path("PROGRAMDATA").into_iter().collect(),
        (_, listed) if listed.is_empty() => vec!["/etc/xdg".into()],
        (_, listed) => listed,
    }
}

/// Returns uv's configuration tables and their directories, with the highest precedence first.
pub(super) fn uv_tables(
    root: &Path,
    platform: Platform,
    vars: &Vars,
) -> Result<Vec<(PathBuf, toml::Table)>> {
    let load = |path: PathBuf| -> Option<Result<(PathBuf, toml::Table)>> {
        let source = path
            .is_file()
            .then(|| text::read(&path, &paths::relative(&path, root)))?;
        let parsed = source.and_then(|source| {
            source.text.parse::<toml::Table>().map_err(|error| {
                Error::usage(error.message()).at(&source.span(error.span().unwrap_or_default()))
            })
        });
        let table = match parsed {
            Ok(table) if path.ends_with("pyproject.toml") => {
                table.get("tool")?.get("uv")?.as_table()?.clone()
            }
            Ok(table) => table,
            Err(_) if path.ends_with("pyproject.toml") => return None,
            Err(error) => return Some(Err(error)),
        };
        Some(Ok((path.with_file_name(""), table)))
    };
    if let Some(path) = vars.path("UV_CONFIG_FILE") {
        return load(path).into_iter().collect();
    }
    if vars.flag("UV_NO_CONFIG") {
        return Ok(Vec::new());
    }
    let project = root.ancestors().find_map(|directory| {
        load(directory.join("uv.toml")).or_else(|| load(directory.join("pyproject.toml")))
    });
    let in_directory = |directory: PathBuf| load(directory.join("uv").join("uv.toml"));
    let user = user_config_directory(platform, vars).and_then(in_directory);
    let system = system_config_directories(platform, vars)
        .into_iter()
        .chain(["/etc".into()])
        .find_map(in_directory);
    [project, user, system].into_iter().flatten().collect()
}

/// Returns the places of pip's configuration files, with the highest precedence last.
fn pip_files(platform: Platform, vars: &Vars) -> Vec<PathBuf> {
    let name = if platform == Platform::Windows {
        "pip/pip.ini"
    } else {
        "pip/pip.conf"
    };
    let home = vars.home().unwrap_or_default();
    let mut files: Vec<PathBuf> = system_config_directories(platform, vars)
        .iter()
        .map(|directory| directory.join(name))
        .collect();
    files.push(if platform == Platform::Macos {
        Path::new("/Library/Application Support").join(name)
    } else {
        "/etc/pip.conf".into()
    });
    match vars.path("PIP_CONFIG_FILE") {
        Some(null) if null == Path::new("/dev/null") || null == Path::new("nul") => files.clear(),
        Some(file) if file.exists() => files.push(file),
        _ => {
            files.push(home.join(if platform == Platform::Windows {
                name
            } else {
                ".pip/pip.conf"
            }));
            files.extend(
                user_config_directory(platform, vars).map(|directory| directory.join(name)),
            );
            files.extend(
                (platform == Platform::Macos)
                    .then(|| home.join("Library/Application Support").join(name)),
            );
        }
    }
    files
}

/// Returns pip's settings from its configuration files and environment variables, by option name.
pub(super) fn pip_settings(platform: Platform, vars: &Vars) -> BTreeMap<String, String> {
    let sections: Vec<_> = pip_files(platform, vars)
        .iter()
        .filter_map(|path| text::read(path, "").ok())
        .flat_map(|file| ini::parse(&file.text))
        .collect();
    let mut settings = BTreeMap::new();
    for section in ["global", "install"] {
        let entries = sections
            .iter()
            .filter(|(name, _)| name == section)
            .flat_map(|(_, entries)| entries);
        settings.extend(entries.map(|(key, value)| (key.replace('_', "-"), value.clone())));
    }
    for (name, value) in vars.iter().filter(|(_, value)| !value.is_empty()) {
        if let Some(key) = name.strip_prefix("PIP_") {
            settings.insert(
                key.to_lowercase().replace('_', "-"),
                value.to_string_lossy().into_owned(),
            );
        }
    }
    settings
}

impl InstallerSettings {
    /// Returns the project's own indexes that have options which can change a cell's files, each
    /// with those options. Locks and CI cache keys depend on them.
    pub fn index_options_key(&self) -> Vec<(String, BTreeMap<String, String>)> {
        let indexes = self.uv.extra.iter().chain(&self.uv.default);
        let entry = |index: &IndexSetting| {
            let url = has_scheme(&index.url).then(|| secret::without_credentials(&index.url));
            (url.unwrap_or_default(), index.options.selection_key())
        };
        let entries = indexes.filter(|index| index.is_in_project).map(entry);
        entries.filter(|(_, options)| !options.is_empty()).collect()
    }
}
