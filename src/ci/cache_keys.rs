//! Computes the keys under which a CI provider saves parts of the cache.
//!
//! Providers also match keys by prefix. Every key therefore ends in a digest of fixed length, so
//! that no key is a prefix of another.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::{glob, host, paths, secret, text, time};
use crate::cache::context::Context;
use crate::cache::store::Bucket;
use crate::cell::checkout::revision::Revision;
use crate::deps::installer_settings::InstallerSettings;
use crate::deps::pyproject::BUILD_FILES;
use crate::deps::requirements::{DeclaredRequirement, ProjectLocation};
use crate::manifest::matrix::Requires;
use crate::manifest::settings::PackageSettings;
use crate::plan::{KeyInputs, Plan, PlannedAsset, ServiceSource};
use crate::project_lock;
use crate::tools::system::Manager;
use crate::tools::{interpreter, uv};

/// The maximum length of one readable part of a key.
const MAX_PART_LENGTH: usize = 48;

/// A key for a provider's cache, with the directories to save under it.
#[derive(Serialize)]
pub struct Key {
    pub key: String,
    /// The prefixes to try if no entry has the exact key. The most specific one comes first.
    pub restore_keys: Vec<String>,
    pub paths: Vec<String>,
    /// Everything that the key's digest is computed from.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub inputs: Value,
}

impl Key {
    /// Creates a key from readable `parts` and a digest of `inputs`.
    ///
    /// The first restore key has all the parts. Each of the next `optional` restore keys leaves out
    /// one more part at the end.
    fn new(parts: &[&str], optional: usize, mut inputs: Value, paths: &[PathBuf]) -> Self {
        let prefix = |count: usize| {
            let parts = parts[..count].iter().map(|part| sanitize(part));
            format!("envgrid-v1-{}-", text::join(parts, "-").to_lowercase())
        };
        secret::mask_json(&mut inputs);
        Self {
            key: prefix(parts.len()) + &Digest::of(&inputs).short(),
            restore_keys: (0..=optional)
                .map(|omitted| prefix(parts.len() - omitted))
                .collect(),
            paths: paths.iter().map(|path| paths::text(path)).collect(),
            inputs,
        }
    }
}

/// Shortens one part of a key, and replaces the characters that a provider may not accept.
fn sanitize(part: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    part.chars()
        .take(MAX_PART_LENGTH)
        .map(|c| if is_safe(c) { c } else { '_' })
        .collect()
}

/// Returns the cell's `deps`, `assets`, `keep` and `results` keys. A key with nothing to save is left out.
pub fn for_cell(context: &Context, plan: &Plan) -> Result<IndexMap<&'static str, Key>> {
    let period = time::show(plan.settings.cache.period.start(context.host.now));
    let keys = [
        ("deps", Some(deps_key(context, plan, &period)?)),
        ("assets", assets_key(context, plan, &period)),
        ("keep", keep_key(context, plan, &period)),
        ("results", results_key(context, plan)),
    ];
    Ok(keys
        .into_iter()
        .filter_map(|(kind, key)| Some((kind, key?)))
        .collect())
}

/// Returns the key for the cell's packages and environments.
///
/// It does not fall back to an earlier period, so that unused files drop out of the cache.
fn deps_key(context: &Context, plan: &Plan, period: &str) -> Result<Key> {
    let Context { host, store, .. } = context;
    let Plan { cell, inputs, .. } = plan;
    let os = os_part(context, plan);
    let abi = abi_part(context, plan);
    let KeyInputs {
        release,
        prune,
        fresh,
        pre,
        locations,
        index_packages,
        pip_options: options,
        package_settings,
    } = KeyInputs::new(plan, inputs);
    // The key must not depend on credentials, or on where the checkout is.
    let portable = |url: &String| {
        let url = secret::without_credentials(&inputs.variables.conceal(url));
        let path = paths::from_file_url(&url)
            .or_else(|| Path::new(&url).is_absolute().then(|| (&url).into()));
        path.map_or(url, |path| paths::relative(&path, plan.root()))
    };
    let describe = |declared: &DeclaredRequirement| {
        let mut requirement = declared.requirement.clone();
        requirement.url = requirement.url.as_ref().map(portable);
        let role = if declared.constraint {
            json!("constraint")
        } else {
            json!(declared.role)
        };
        let line = secret::without_credentials(&inputs.variables.conceal(&requirement.to_string()));
        format!("{line} ({})", role.as_str().unwrap_or_default())
    };
    let conda = plan.settings.system.conda_specs();
    let mut key_inputs = json!({
        "period": period,
        "snapshot": time::show(plan.snapshot),
        "os": os,
        "arch": cell.arch,
        "abi": abi,
        "requires": cell.requires,
        "release": release,
        "entries": plan.entries.runtime.iter().flatten().chain(plan.entries.tools.iter().flatten())
            .map(|(line, _)| portable(line)).collect::<Vec<_>>(),
        "requirements": inputs.requirements.iter().map(describe).collect::<Vec<_>>(),
        "pins": inputs.pins.iter().map(describe).collect::<Vec<_>>(),
        "files": file_digests(plan),
        "indexes": locations.into_iter().map(portable).collect::<Vec<_>>(),
        "index-packages": index_packages,
        "prune": prune,
        "pre": pre,
        "fresh": fresh,
        "package": describe_package_settings(plan),
        "system": {
            "conda": conda,
            "native": Manager::for_platform(cell.platform.unwrap_or(host.platform)).required_packages(&plan.settings.system),
        },
    });
    if let Some(digest) = inputs.tool.digest(portable) {
        key_inputs["tool-settings"] = json!(digest);
    }
    let installer = InstallerSettings::read(&inputs.tool.directory, host.platform, &host.vars)?;
    let index_options = installer.index_options_key();
    if !index_options.is_empty() {
        key_inputs["index-options"] = json!(index_options);
    }
    let servers = plan.services.iter().map(|service| &service.source);
    let servers =
        Vec::from_iter(servers.filter(|source| matches!(source, ServiceSource::CondaForge { .. })));
    if !servers.is_empty() {
        key_inputs["services"] = json!(servers);
    }
    let buckets = [
        Bucket::Wheels,
        Bucket::Resolutions,
        Bucket::Metadata,
        Bucket::Tools,
        Bucket::Environments,
        Bucket::Bytecode,
        Bucket::Projects,
    ];
    // The cached environment has the same files as uv's cache. These settings rule one out.
    let has_check = package_settings
        .values()
        .any(|package| package.check.is_some());
    let needs_uv_cache = has_check || !options.find_links.is_empty();
    let uv_cache = needs_uv_cache.then(|| uv::cache_directory(context, plan.root(), &installer));
    let mut paths = Vec::from_iter(uv_cache);
    paths.extend(buckets.map(|bucket| store.bucket(bucket)));
    let uses_conda = !conda.is_empty() || !servers.is_empty();
    paths.extend(uses_conda.then(|| store.bucket(Bucket::Conda)));
    Ok(Key::new(
        &["deps", &os, cell.arch.as_str(), &abi, period],
        0,
        key_inputs,
        &paths,
    ))
}

/// Returns the `deps.package` settings, with the cell's values filled into the build variables.
fn describe_package_settings(plan: &Plan) -> Value {
    let describe = |(name, settings): (_, &PackageSettings)| {
        let templates = settings
            .build_env
            .values()
            .flat_map(|value| value.templates());
        let values: Vec<String> = templates.map(|template| plan.preview(template)).collect();
        (
            name,
            json!({ "settings": settings.key_v1(), "values": values }),
        )
    };
    let packages: BTreeMap<_, _> = plan.settings.deps.package.iter().map(describe).collect();
    json!(packages)
}

/// Returns the part of a key that names the operating system. It has this host's release if the
/// cell runs here, and the cell's `os` label.
fn os_part(context: &Context, plan: &Plan) -> String {
    let label = plan
        .cell
        .values
        .get("os")
        .map(|label| label.to_string().to_lowercase());
    let release = plan
        .cell
        .host_mismatch(&context.host)
        .is_none()
        .then(|| host::os_release(&context.host.vars));
    match (label, release) {
        (Some(label), Some(release)) if label != release => format!("{release}-{label}"),
        (label, release) => release
            .or(label)
            .or_else(|| plan.cell.implied("platform"))
            .unwrap_or_default(),
    }
}

/// Returns the part of a key that names the interpreter's ABI.
///
/// An interpreter is looked up only if the cell names no version. If none is found, the cell's
/// Python request is used instead, so no interpreter has to be installed.
fn abi_part(context: &Context, plan: &Plan) -> String {
    let (request, cell) = (plan.python(), &plan.cell);
    if let Some(version) = request.version() {
        return request
            .assume_interpreter(version, context.host.platform, &cell.arch)
            .abi_tag();
    }
    if cell.host_mismatch(&context.host).is_none()
        && let Ok(python) = interpreter::find(&request, plan.root(), context)
    {
        return python.target.abi_tag();
    }
    format!("py{request}")
}

/// Returns a digest of each file that decides the cell's packages. The digest of a text file does
/// not depend on its encoding or its line endings.
fn file_digests(plan: &Plan) -> BTreeMap<String, String> {
    let mut paths: BTreeSet<PathBuf> = plan
        .inputs
        .files
        .iter()
        .map(|file| file.path.clone())
        .collect();
    paths.insert(plan.lock_file());
    if plan.cell.requires == Requires::Locked {
        paths.extend(
            project_lock::locate(plan)
                .iter()
                .flat_map(|lock| lock.files()),
        );
    }
    for local in &plan.inputs.local_projects {
        let ProjectLocation::Directory(directory) = &local.location else {
            continue;
        };
        paths.extend(BUILD_FILES.map(|name| directory.join(name)));
        if local.metadata.is_none() {
            // The project's setup.py may read any of these files, and only running it would show
            // which ones.
            let patterns = [
                "*requirements*.txt",
                "requirements/*.txt",
                "requirements/*/*.txt",
            ];
            paths.extend(
                patterns
                    .iter()
                    .flat_map(|pattern| glob::find_paths(directory, pattern)),
            );
        }
    }
    let urls = plan
        .inputs
        .requirements
        .iter()
        .filter_map(|declared| declared.requirement.url.as_deref());
    paths
        .extend(urls.map(|url| paths::from_file_url(url).unwrap_or_else(|| plan.root().join(url))));
    let digest = |path: &PathBuf| {
        let digest = match text::read(path, "") {
            Ok(file) => Digest::of(&file.text.lines().map(secret::mask_data).collect::<Vec<_>>()),
            Err(_) => Digest::of_file(path).ok()?,
        };
        Some((paths::relative(path, plan.root()), digest.short()))
    };
    paths
        .iter()
        .filter(|path| path.is_file())
        .filter_map(digest)
        .collect()
}

/// Returns the key for the cell's assets, which is the same on every platform. It depends on the
/// period only if an asset has no checksum.
fn assets_key(context: &Context, plan: &Plan, period: &str) -> Option<Key> {
    let describe = |asset: &PlannedAsset| {
        let urls = text::join(
            asset
                .urls
                .iter()
                .map(|url| secret::without_credentials(url)),
            " ",
        );
        match (&asset.settings.sha256, &asset.settings.md5) {
            (Some(sha256), _) => format!("sha256 {}", **sha256),
            (None, Some(md5)) => format!("md5 {} of {urls}", **md5),
            (None, None) => format!("{urls} in the period of {period}"),
        }
    };
    let assets: BTreeSet<String> = plan.assets.iter().map(describe).collect();
    let directory = context.store.bucket(Bucket::Assets);
    (!assets.is_empty())
        .then(|| Key::new(&["assets"], 0, json!({ "assets": assets }), &[directory]))
}

/// Returns the key for the directories in `cache.keep`.
///
/// A provider never replaces an entry. The key therefore includes the period, so that files that
/// the tests have added are saved once in each period.
fn keep_key(context: &Context, plan: &Plan, period: &str) -> Option<Key> {
    let directories: BTreeSet<&String> = plan.settings.cache.keep.iter().collect();
    let locate =
        |directory: &&String| match directory.strip_prefix("~/").zip(context.host.vars.home()) {
            Some((rest, home)) => home.join(rest),
            None => paths::normalize(&plan.root().join(directory)),
        };
    let paths: Vec<PathBuf> = directories.iter().map(locate).collect();
    let name = Digest::of(&directories).short();
    let key_inputs = json!({ "period": period, "folders": directories });
    (!paths.is_empty()).then(|| Key::new(&["keep", &name[..8], period], 1, key_inputs, &paths))
}

/// Returns the key for the data of `run --affected`. Each commit and each shard saves its own, and
/// restores the newest.
fn results_key(context: &Context, plan: &Plan) -> Option<Key> {
    if !plan.manifest.ci.affected {
        return None;
    }
    let shard = context.host.vars.non_empty("ENVGRID_JOB_SHARD");
    let job = Digest::of(&(&plan.cell.id, shard)).short();
    let key_inputs = json!({ "commit": Revision::read(plan.root(), &context.host).commit });
    let directory = context.store.bucket(Bucket::Results);
    Some(Key::new(
        &["results", &job[..16]],
        0,
        key_inputs,
        &[directory],
    ))
}
