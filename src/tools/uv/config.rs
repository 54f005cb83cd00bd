//! Builds the configuration file and the environment variables that uv runs with.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::index_config::Index;
use super::{BuildSettings, Uv, republished};
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Vars;
use crate::base::process::Command;
use crate::base::secret;
use crate::cache::context::Context;
use crate::deps::installer_settings::InstallerSettings;
use crate::deps::pyproject::uv::Scoped;
use crate::deps::requirements::with_absolute_url;
use crate::python::{Name, Version};

/// The variables that hold one path. uv runs in another directory, so it needs them to be absolute.
const PATH_VARIABLES: [&str; 4] = [
    "NETRC",
    "SSL_CERT_FILE",
    "SSL_CLIENT_CERT",
    "UV_CREDENTIALS_DIR",
];

/// The variables that uv must not see, because their values are already in the configuration file.
const REPLACED_BY_CONFIG: [&str; 7] = [
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_NO_INDEX",
    "UV_NO_CONFIG",
];

impl Index {
    /// Returns the URL of the page that lists the files of `name`.
    pub fn page_url(&self, name: &Name) -> String {
        if self.flat {
            self.url.clone()
        } else {
            format!("{}/{name}/", self.url)
        }
    }

    /// Returns the name of the variable that holds this index's `USERNAME` or `PASSWORD`.
    pub fn variable_name(&self, field: &str) -> String {
        let name = self
            .name
            .to_uppercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        format!("UV_INDEX_{name}_{field}")
    }

    /// Returns the `[[index]]` table for uv's configuration. Credentials are passed in variables
    /// instead, so that they are never written to disk.
    pub(super) fn entry(&self) -> Table {
        let mut entry = self.options.keys.clone();
        entry.insert("name".into(), self.name.as_str().into());
        entry.insert("url".into(), secret::without_credentials(&self.url).into());
        entry.insert("explicit".into(), (!self.packages.is_empty()).into());
        entry.insert(
            "format".into(),
            if self.flat { "flat" } else { "simple" }.into(),
        );
        entry
    }
}

/// Returns the directory in which uv keeps its downloads and builds.
pub fn cache_directory(context: &Context, root: &Path, installer: &InstallerSettings) -> PathBuf {
    let from_variable = context
        .host
        .vars
        .path("UV_CACHE_DIR")
        .map(|path| context.host.cwd.join(path));
    let configured = || {
        installer
            .passthrough
            .get("cache-dir")
            .and_then(Value::as_str)
            .map(|path| root.join(path))
    };
    from_variable
        .or_else(configured)
        .unwrap_or_else(|| context.store.uv_cache())
}

impl Uv<'_> {
    /// Writes `uv.toml` to `directory`. Returns its content, and the variables to run uv with.
    pub(super) fn configure(&self, indexes: &[Index], directory: &Path) -> Result<(Table, Vars)> {
        let mut vars = self.vars.clone();
        vars.retain(|name| !REPLACED_BY_CONFIG.contains(&name) && name != "UV_INSECURE_HOST");
        let mut config = self.installer.passthrough.clone();
        config.extend(self.project_settings());
        let mut entries: Vec<Table> = indexes.iter().map(Index::entry).collect();
        if !self.is_refreshing() {
            entries.iter_mut().for_each(republished::keep_files);
        }
        if let Some(last) = indexes.iter().rposition(|index| index.packages.is_empty()) {
            entries[last].insert("default".into(), true.into());
        } else {
            config.insert("no-index".into(), true.into());
        }
        config.insert("index".into(), entries.into());
        config.insert(
            "allow-insecure-host".into(),
            self.sources.trusted_hosts.clone().into(),
        );
        if self.sources.best_match {
            config
                .entry("index-strategy")
                .or_insert("unsafe-best-match".into());
        }
        vars.set(
            "UV_CACHE_DIR",
            cache_directory(self.context, self.root, self.installer),
        );

        for index in indexes {
            if let (_, Some(userinfo)) = secret::split_url(&index.url) {
                // Even an empty password would keep uv from looking for the real one.
                let fields = ["USERNAME", "PASSWORD"].into_iter();
                for (field, value) in fields.zip(userinfo.splitn(2, ':')) {
                    vars.set(
                        &index.variable_name(field),
                        &*percent_encoding::percent_decode_str(value).decode_utf8_lossy(),
                    );
                }
            }
        }
        for (name, value) in &self.installer.network {
            if vars.non_empty(name).is_none() {
                vars.set(name, value);
            }
        }
        let host = &self.context.host;
        for name in PATH_VARIABLES {
            if let Some(path) = vars.path(name) {
                vars.set(name, host.cwd.join(path));
            }
        }
        let directories = vars.paths("SSL_CERT_DIR");
        if !directories.is_empty() {
            let absolute = directories.iter().map(|directory| host.cwd.join(directory));
            vars.set(
                "SSL_CERT_DIR",
                std::env::join_paths(absolute).map_err(Error::usage)?,
            );
        }
        // With this preview feature, `uv auth login` saves to the system's own store.
        let features = host.vars.get("UV_PREVIEW_FEATURES").unwrap_or_default();
        if features.split(',').any(|name| name.trim() == "native-auth") {
            vars.set("UV_PREVIEW_FEATURES", "native-auth");
        }
        if self.context.offline {
            vars.set("UV_OFFLINE", "1");
        }
        let path = directory.join("uv.toml");
        fs_err::write(&path, config.to_string())?;
        vars.set("UV_CONFIG_FILE", path);
        vars.set("UV_PYTHON_DOWNLOADS", "never");
        vars.set("UV_NO_WRAP", "1");
        Ok((config, vars))
    }

    /// Returns the build constraints, with absolute locations.
    pub(super) fn build_constraints(&self) -> Vec<String> {
        let constraints = self.inputs.tool.builds.constraints.iter();
        constraints
            .map(|line| with_absolute_url(line, self.root).to_string())
            .collect()
    }

    /// Returns the project's own settings that uv applies by itself.
    fn project_settings(&self) -> Table {
        let tool = &self.inputs.tool;
        let mut settings = tool.uv_config.clone();
        let lists = [
            (
                "build-constraint-dependencies",
                Value::try_from(self.build_constraints()),
            ),
            (
                "override-dependencies",
                Value::try_from(&tool.scoped_overrides),
            ),
            (
                "exclude-dependencies",
                Value::try_from(&tool.scoped_excludes),
            ),
        ];
        settings.extend(
            lists
                .into_iter()
                .filter_map(|(key, list)| Some((key.to_owned(), list.ok()?))),
        );
        settings
    }

    /// Writes a configuration that includes `builds` to `directory`, and makes `command` use it.
    /// `excludes` are added to the project's own.
    pub(super) fn apply_builds(
        &self,
        command: &mut Command,
        builds: &BuildSettings,
        excludes: &[Scoped<Name>],
        directory: &Path,
    ) -> Result<()> {
        let mut config = self.setup()?.config.clone();
        if let Ok(all) = Value::try_from([&self.inputs.tool.scoped_excludes, excludes].concat()) {
            config.insert("exclude-dependencies".into(), all);
        }
        let requirement = |(name, version): &(Name, Option<Version>)| match version {
            Some(version) => format!("{name}=={version}"),
            None => name.to_string(),
        };
        let mut dependencies = builds.extra_requirements.clone();
        for (name, packages) in &builds.extra_dependencies {
            dependencies
                .entry(name.clone())
                .or_default()
                .extend(packages.iter().map(requirement));
        }
        let dependencies = dependencies
            .into_iter()
            .map(|(name, lines)| (name.to_string(), lines.into()));
        let without_isolation: Vec<_> = builds.without_isolation.iter().map(Name::as_str).collect();
        config.insert(
            "no-build-isolation-package".into(),
            without_isolation.into(),
        );
        config.insert(
            "extra-build-dependencies".into(),
            Value::Table(dependencies.collect()),
        );
        let variables = builds
            .variables
            .iter()
            .map(|(name, variables)| (name.to_string(), variables.clone().into()));
        config.insert(
            "extra-build-variables".into(),
            Value::Table(variables.collect()),
        );
        // uv does not look for build requirements on an index that has `packages`, but it does read
        // that index's pages if they are given as `--find-links`.
        let built_with = builds
            .extra_dependencies
            .values()
            .flatten()
            .map(|(name, _)| name);
        for name in built_with.chain(&self.inputs.tool.builds.from_own_index) {
            let scoped_index = self
                .indexes()?
                .iter()
                .find(|index| index.packages.contains(name));
            let page = scoped_index.map(|index| index.page_url(name));
            command.args(page.map(|page| format!("--find-links={page}")));
        }
        let path = directory.join("uv.toml");
        fs_err::write(&path, config.to_string())?;
        command.env("UV_CONFIG_FILE", path);
        command.env("UV_CACHE_DIR", self.cache_for(builds, directory));
        Ok(())
    }

    /// Returns the cache for a command. It is a new one inside `directory` if `builds` asks for that.
    pub(super) fn cache_for(&self, builds: &BuildSettings, directory: &Path) -> PathBuf {
        if builds.without_cache {
            directory.join("cache")
        } else {
            cache_directory(self.context, self.root, self.installer)
        }
    }
}
