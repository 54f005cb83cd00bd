//! Reads and writes a cell's lock file. It is a standard `pylock.toml`, with the data that only
//! envgrid needs under `[tool.envgrid]`.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::{paths, secret, text};
use crate::cell::inputs::CellInputs;
use crate::deps::pylock::{self, File, PYLOCK_HEAD, Package, ResolvedPackages};
use crate::deps::requirements::ProjectLocation;
use crate::manifest::matrix::Requires;
use crate::plan::Plan;
use crate::python::wheel::{self, WheelName};
use crate::python::{Implementation, Name};
use crate::resolve::{self, Resolution};

const FORMAT: u64 = 1;

/// The contents of a cell's lock file.
pub struct LockFile {
    header: Header,
    pub resolution: Resolution,
}

/// The `[tool.envgrid]` table, without its `resolution`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Header {
    format: u64,
    /// The ABI tag, platform and architecture that the lock is for, as text for the user.
    target: String,
    inputs: Digest,
    /// The digest of the index settings that `inputs` does not cover. It is optional in format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    indexes: Option<Digest>,
    /// The digest of the package names and versions. It reveals a manual edit or a bad merge.
    versions: Digest,
    /// The local projects. They are listed only for other installers, because envgrid builds them
    /// itself.
    projects: Vec<Name>,
    /// Whether the lock is for a minimal cell and was made without the cell's interpreter.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    untried: bool,
}

impl LockFile {
    pub fn new(mut resolution: Resolution, cell: &CellInputs<'_>) -> Result<Self> {
        resolution.lock.hash_local_files(cell.plan.root())?;
        let header = Header {
            format: FORMAT,
            target: target(cell),
            inputs: inputs(cell),
            indexes: Some(hash_index_settings(cell)),
            versions: versions(&resolution.lock),
            projects: projects(cell)
                .into_iter()
                .map(|project| project.name)
                .collect(),
            untried: cell.plan.cell.requires == Requires::Minimal && !resolution.tried,
        };
        Ok(Self { header, resolution })
    }

    /// Reads the cell's lock, if it has one.
    pub fn read(plan: &Plan) -> Result<Option<Self>> {
        let (path, name) = (plan.lock_file(), super::name(plan));
        if !path.exists() {
            return Ok(None);
        }
        let unusable = |why: &dyn Display| {
            Error::usage(format!("{name} is not a lock that envgrid can use: {why}")).hint(format!(
                "restore it from version control, or delete it and run `{}`",
                plan.command("lock")
            ))
        };
        let source = text::read(&path, &name)?;
        let table: toml::Table = source.text.parse().map_err(|error: toml::de::Error| {
            unusable(&error.message()).at(&source.span(error.span().unwrap_or_default()))
        })?;
        let envgrid_table = table
            .get("tool")
            .and_then(|tool| tool.get("envgrid"))
            .cloned()
            .map(pylock::to_json);
        let envgrid_table = envgrid_table.ok_or_else(|| unusable(&"it has no [tool.envgrid]"))?;
        let lock_version = table.get("lock-version").and_then(toml::Value::as_str);
        let lock_version = lock_version.ok_or_else(|| unusable(&"it has no lock-version"))?;
        if envgrid_table["format"].as_u64() > Some(FORMAT)
            || lock_version.split('.').next() != Some("1")
        {
            return Err(Error::usage(format!(
                "{name} has a newer format than this envgrid can read"
            ))
            .hint("upgrade envgrid"));
        }
        let header = Header::deserialize(&envgrid_table).map_err(|why| unusable(&why))?;
        let stored = envgrid_table["resolution"].as_object();
        let stored = stored.ok_or_else(|| unusable(&"it has no [tool.envgrid.resolution]"))?;
        // A key that the file lacks keeps its default.
        let mut fields = json!(Resolution::default());
        for (key, value) in stored {
            fields[key] = value.clone();
        }
        let resolution = Resolution::deserialize(fields).map_err(|why| unusable(&why))?;
        let lock = ResolvedPackages::from_table(table, &path.with_file_name(""), plan.root());
        let mut lock = lock.map_err(|why| unusable(&why))?;
        lock.packages
            .retain(|package| !header.projects.contains(&package.name));
        Ok(Some(Self {
            header,
            resolution: Resolution { lock, ..resolution },
        }))
    }

    pub fn render(&self, cell: &CellInputs<'_>) -> String {
        render(&self.header, &self.resolution, cell)
    }

    pub fn is_untried(&self) -> bool {
        self.header.untried
    }

    /// Returns the reason why the lock is stale, or `None` if it matches the cell.
    pub fn staleness(&self, cell: &CellInputs<'_>) -> Option<String> {
        if let Some(why) = self.target_mismatch(cell) {
            Some(format!("it is for {why}"))
        } else if self.header.inputs != inputs(cell) {
            Some("the cell's requirements or settings have changed".into())
        } else if !self.matches_index_settings(cell) {
            Some("the project's index settings have changed".into())
        } else if self.header.versions != versions(&self.resolution.lock) {
            Some("its packages were edited".into())
        } else {
            let mut packages = self.resolution.lock.packages.iter();
            let unfit = packages.find(|package| has_only_foreign_wheels(package, cell))?;
            Some(format!(
                "its wheels of {} are for another interpreter or C library",
                unfit.name
            ))
        }
    }

    fn matches_index_settings(&self, cell: &CellInputs<'_>) -> bool {
        let settings = &cell.installer.project_index_settings;
        match self.header.indexes {
            Some(digest) => digest == hash_index_settings(cell),
            // Such a lock does not record the strategy that chose its versions.
            None => !settings.contains_key("index-strategy"),
        }
    }

    /// Describes the lock's target and the cell's target, if they differ. This can happen when a
    /// cell has no `os` or no `python`, because it then depends on the machine.
    pub fn target_mismatch(&self, cell: &CellInputs<'_>) -> Option<String> {
        let (locked, current) = (&self.header.target, target(cell));
        (*locked != current).then(|| format!("{locked}, not {current}"))
    }

    /// Returns whether `new` differs from this lock only in its cutoffs and notes. A later snapshot
    /// that changes no package should not change the file.
    pub fn differs_only_in_dates(&self, new: &Self, cell: &CellInputs<'_>) -> bool {
        let Resolution {
            build_cutoff,
            era,
            notes,
            ..
        } = self.resolution.clone();
        let backdated = Resolution {
            build_cutoff,
            era,
            notes,
            ..new.resolution.clone()
        };
        let header = Header {
            indexes: self.header.indexes,
            ..new.header.clone()
        };
        self.staleness(cell).is_none() && self.render(cell) == render(&header, &backdated, cell)
    }
}

fn render(header: &Header, resolution: &Resolution, cell: &CellInputs<'_>) -> String {
    let CellInputs { plan, target, .. } = cell;
    let mut lock = resolution.lock.clone();
    lock.packages.extend(projects(cell));
    lock.packages.sort_by(|a, b| a.name.cmp(&b.name));
    for index in lock
        .packages
        .iter_mut()
        .filter_map(|package| package.index.as_mut())
    {
        *index = secret::mask_data(&secret::without_credentials(index)).into_owned();
    }
    let mut rest = json!(resolution);
    if let Value::Object(fields) = &mut rest {
        fields.shift_remove("lock");
    }
    secret::mask_json(&mut rest);

    let clause = |key| Some(format!("{key} == '{}'", target.markers.get(key)?));
    let environment = text::join(
        ["sys_platform", "platform_machine"]
            .into_iter()
            .filter_map(clause),
        " and ",
    );
    let scope = json!({ "requires-python": format!("==3.{}.*", target.minor()), "environments": [environment] });
    let warning = if header.untried {
        "# These versions were not tried: the cell could not run there.\n"
    } else {
        ""
    };
    format!(
        "# Written by `envgrid lock {}`.\n{warning}{PYLOCK_HEAD}{}{}\n[tool.envgrid]\n{}\n[tool.envgrid.resolution]\n{}",
        plan.cell.id,
        pylock::to_toml(&scope),
        lock.entries(plan.root(), Some(&plan.lock_file().with_file_name(""))),
        pylock::to_toml(header),
        pylock::to_toml(&rest),
    )
}

/// Returns whether a package's wheels were chosen for an interpreter or a C library that the cell
/// does not have. The lock's header cannot show this.
fn has_only_foreign_wheels(package: &Package, cell: &CellInputs<'_>) -> bool {
    let target = &cell.target;
    let has_own_abi = target.free_threaded() || target.implementation == Implementation::PyPy;
    let other_library = match (target.has_musl(), cell.has_assumed_interpreter()) {
        (true, _) => Some("manylinux"),
        (false, false) => Some("musllinux"),
        // The machine that wrote the lock may have known better.
        (false, true) => None,
    };
    let is_foreign = |file: &File| {
        let location = file.url.as_ref().or(file.path.as_ref());
        let wheel = location.and_then(|location| WheelName::parse(&wheel::file_name(location)));
        wheel.is_some_and(|wheel| {
            let is_for = |library| {
                wheel
                    .platform
                    .split('.')
                    .all(|tag| tag.starts_with(library))
            };
            (has_own_abi && !target.supports_interpreter_of(&wheel))
                || other_library.is_some_and(is_for)
        })
    };
    !package.wheels.is_empty() && package.wheels.iter().all(is_foreign)
}

fn target(cell: &CellInputs<'_>) -> String {
    let target = &cell.target;
    format!(
        "{} on {} {}",
        target.abi_tag(),
        target.platform,
        target.arch
    )
}

fn inputs(cell: &CellInputs<'_>) -> Digest {
    #[derive(serde_tuple::Serialize_tuple)]
    struct LockKeyV1 {
        inputs: Digest,
        projects: Vec<Package>,
    }
    Digest::of(&LockKeyV1 {
        inputs: resolve::inputs_digest(cell),
        projects: projects(cell),
    })
}

fn hash_index_settings(cell: &CellInputs<'_>) -> Digest {
    #[derive(serde_tuple::Serialize_tuple)]
    struct IndexesKeyV1<'a> {
        uv_settings: &'a BTreeMap<&'static str, Vec<String>>,
        /// The `default` and `flat` keys of each entry of `deps.index`.
        manifest_flags: Vec<(bool, bool)>,
    }
    let indexes = cell.plan.settings.deps.index.iter();
    Digest::of(&IndexesKeyV1 {
        uv_settings: &cell.installer.project_index_settings,
        manifest_flags: indexes.map(|index| (index.default, index.flat)).collect(),
    })
}

fn versions(lock: &ResolvedPackages) -> Digest {
    let versions: BTreeMap<_, _> = lock
        .packages
        .iter()
        .map(|package| (&package.name, &package.version))
        .collect();
    Digest::of(&versions)
}

/// Returns the local projects as lock entries. Prebuilt wheels are left out, because their names
/// and hashes change from build to build.
fn projects(cell: &CellInputs<'_>) -> Vec<Package> {
    let entries = cell
        .inputs
        .projects(&cell.target)
        .into_iter()
        .filter_map(|local| {
            let ProjectLocation::Directory(directory) = &local.location else {
                return None;
            };
            let source = File {
                path: Some(paths::relative(directory, cell.plan.root())),
                other: [("editable".to_owned(), local.editable.into())].into(),
                ..File::default()
            };
            Some(Package {
                name: local.metadata.as_ref()?.name.clone(),
                version: None,
                index: None,
                vcs: None,
                directory: Some(source),
                archive: None,
                sdist: None,
                wheels: Vec::new(),
            })
        });
    entries.collect()
}
