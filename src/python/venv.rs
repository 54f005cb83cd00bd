//! The layout of a virtual environment, and the distributions that are installed in it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest as _, Sha256};

use super::Name;
use crate::base::digest::Digest;
use crate::base::{files, paths};

/// The module of the supervisor that pytest loads as a plugin.
pub const PYTEST_PLUGIN: &str = "_envgrid_pytest";
/// The name of the file in site-packages that loads the supervisor of steps.
pub const SUPERVISOR_LOADER: &str = "_envgrid_supervisor.pth";

/// Returns the directory that holds the environment's executables.
pub fn scripts_dir(env: &Path) -> PathBuf {
    env.join(if cfg!(windows) { "Scripts" } else { "bin" })
}

/// Returns the path of the environment's interpreter.
pub fn python(env: &Path) -> PathBuf {
    scripts_dir(env).join(if cfg!(windows) {
        "python.exe"
    } else {
        "python"
    })
}

/// Returns the environment's site-packages directory, which is in `lib/pythonX.Y` or in `Lib`.
pub fn site_packages(env: &Path) -> PathBuf {
    let by_version = files::list(&env.join("lib")).into_iter();
    let mut candidates = by_version
        .chain([env.join("Lib")])
        .map(|lib| lib.join("site-packages"));
    candidates
        .find(|site| site.exists())
        .unwrap_or_else(|| env.join("site-packages"))
}

/// A distribution that is installed in an environment.
#[derive(Debug, Clone)]
pub struct Distribution {
    pub version: String,
    /// The distribution's `.dist-info` directory.
    pub dist_info: PathBuf,
}

impl Distribution {
    /// Returns the files that the distribution's `RECORD` lists, relative to site-packages.
    pub fn files(&self) -> Vec<String> {
        self.read_record(|path, _| Some(path))
    }

    /// Returns the files for which the `RECORD` has a SHA-256 digest, each with that digest.
    pub fn digests(&self) -> Vec<(String, Digest)> {
        self.read_record(|path, hash| {
            let encoded = hash.strip_prefix("sha256=")?.trim_end_matches('=');
            let mut bytes = [0; 32];
            let size = BASE64_URL_SAFE_NO_PAD.decode_slice(encoded, &mut bytes);
            (size == Ok(bytes.len())).then(|| (path, bytes.into()))
        })
    }

    /// Passes the path and the hash in each line of the `RECORD` to `convert`.
    fn read_record<T>(&self, convert: impl Fn(String, &str) -> Option<T>) -> Vec<T> {
        let record = std::fs::read_to_string(self.dist_info.join("RECORD")).unwrap_or_default();
        let row = |line: &str| {
            let (path, hash) = line.rsplit_once(',')?.0.rsplit_once(',')?;
            convert(path.trim_matches('"').replace("\"\"", "\""), hash)
        };
        record.lines().filter_map(row).collect()
    }

    /// Records that the distribution was installed from a local directory (PEP 610), so that
    /// `pip freeze` shows that directory.
    pub fn set_source_directory(&self, directory: &Path, editable: bool) -> std::io::Result<()> {
        let direct_url = serde_json::json!({
            "url": paths::file_url(directory),
            "dir_info": { "editable": editable },
        })
        .to_string();
        let path = format!("{}/direct_url.json", paths::file_name(&self.dist_info));
        self.write_file(&path, direct_url.as_bytes())
    }

    /// Adds or replaces one of the distribution's files. `path` is relative to site-packages.
    pub fn write_file(&self, path: &str, content: &[u8]) -> std::io::Result<()> {
        files::write(&self.dist_info.with_file_name(path), content)?;
        self.update_record(path, Some(content))
    }

    /// Sets the line of `path` in the `RECORD`, or removes it if there is no `content`.
    pub fn update_record(&self, path: &str, content: Option<&[u8]>) -> std::io::Result<()> {
        let record = fs_err::read_to_string(self.dist_info.join("RECORD"))?;
        let line = record_line(path, content.unwrap_or_default());
        let (quoted_path, _) = line.split_once(",sha256=").unwrap_or_default();
        let prefix = format!("{quoted_path},");
        let other_lines = record.lines().filter(|line| !line.starts_with(&prefix));
        let other_lines: String = other_lines.flat_map(|line| [line, "\n"]).collect();
        files::write(
            &self.dist_info.join("RECORD"),
            other_lines + content.map_or("", |_| &line),
        )
    }
}

/// Returns the line of a `RECORD` file for a file with this content.
pub fn record_line(path: &str, content: &[u8]) -> String {
    let digest = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(content));
    let quoted = format!("\"{}\"", path.replace('"', "\"\""));
    let path = if path.contains([',', '"']) {
        &quoted
    } else {
        path
    };
    format!("{path},sha256={digest},{}\n", content.len())
}

/// Returns the distributions that are installed in the environment.
pub fn installed(env: &Path) -> BTreeMap<Name, Distribution> {
    list_distributions(&site_packages(env))
}

/// Returns the distributions in one directory of Python's search path.
pub fn list_distributions(directory: &Path) -> BTreeMap<Name, Distribution> {
    let distribution = |info: PathBuf| {
        let (name, version) = parse_dist_info_name(&paths::file_name(&info))?;
        Some((
            name,
            Distribution {
                version,
                dist_info: info,
            },
        ))
    };
    files::list(directory)
        .into_iter()
        .filter_map(distribution)
        .collect()
}

/// Returns the name and version in a directory name such as `Foo_Bar-1.0.dist-info`.
pub fn parse_dist_info_name(directory: &str) -> Option<(Name, String)> {
    let (name, version) = directory.strip_suffix(".dist-info")?.rsplit_once('-')?;
    Some((name.parse().ok()?, version.to_owned()))
}

/// Returns the version of each distribution that is installed in the environment.
pub fn versions(env: &Path) -> BTreeMap<Name, String> {
    installed(env)
        .into_iter()
        .map(|(name, distribution)| (name, distribution.version))
        .collect()
}

/// A map from each installed file to the distribution that installed it.
pub struct Owners(BTreeMap<String, Name>);

impl Owners {
    pub fn read(env: &Path) -> Self {
        let mut owners = BTreeMap::new();
        for (name, distribution) in installed(env) {
            for file in distribution.files() {
                owners.insert(file, name.clone());
            }
        }
        Self(owners)
    }

    /// Returns the files of one distribution, relative to site-packages.
    pub fn files_of<'a>(&'a self, name: &'a Name) -> impl Iterator<Item = &'a str> {
        let owned = self.0.iter().filter(move |(_, owner)| *owner == name);
        owned.map(|(file, _)| file.as_str())
    }

    /// Returns the distribution that owns a file, given the file's path as a traceback shows it.
    pub fn of_file(&self, path: &str) -> Option<&Name> {
        let path = path.replace('\\', "/");
        let (_, relative) = path.rsplit_once("site-packages/")?;
        self.0.get(relative)
    }

    /// Returns the distribution that provides a module, given its dotted name. If the module is not
    /// installed, its nearest installed parent package is used.
    pub fn of_module(&self, module: &str) -> Option<&Name> {
        // An empty name would match the programs, whose paths start with `../`.
        let path = Some(module.replace('.', "/")).filter(|path| !path.is_empty())?;
        let first_with_prefix = |prefix: String| {
            self.0
                .range(prefix.clone()..)
                .next()
                .filter(|(file, _)| file.starts_with(&prefix))
        };
        let found =
            first_with_prefix(format!("{path}/")).or_else(|| first_with_prefix(format!("{path}.")));
        found
            .map(|(_, name)| name)
            .or_else(|| self.of_module(module.rsplit_once('.')?.0))
    }
}
