//! Lets the project's tool check and export its lock. The answer is cached until the lock or one of
//! its inputs changes, so a warm run starts no tool.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_tuple::Serialize_tuple;

use super::tool::{LockQuery, LockStatus, LockTool};
use super::{Chosen, Entry, Format, ProjectLock, Refusal, Selection, poetry, pylock};
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::event::Reporter;
use crate::base::fingerprint::Fingerprint;
use crate::base::paths;
use crate::cache::context::Context;
use crate::cache::store::Bucket;
use crate::deps::pylock::Package;
use crate::deps::pyproject::{BUILD_FILES, PyProject};
use crate::python::{Name, PythonRequest, Requirement, Target};
use crate::tools::interpreter;
use crate::tools::interpreter::Interpreter;
use crate::tools::uv::index_config::{IndexConfig, IndexConfigKey};
use crate::tools::uv::{ExportRequest, Failure, LOCK_VARIABLES, Part, Uv};

/// Everything that can change a tool's answer, except for the query.
#[derive(Serialize_tuple)]
struct CheckKey<'a> {
    lock: &'a str,
    /// The lock's path from the manifest decides the paths in an export.
    outside_root: Option<String>,
    files: Fingerprint,
    /// The requirements of the projects whose metadata is dynamic.
    dynamic: Vec<Vec<String>>,
    sources: IndexConfigKey,
    variables: [Option<&'a str>; LOCK_VARIABLES.len()],
}

/// The cell for which a lock is checked.
pub struct CheckContext<'a> {
    pub context: &'a Context,
    pub report: &'a Reporter,
    /// The directory of the manifest.
    pub root: &'a Path,
    pub uv: &'a Uv<'a>,
    pub sources: &'a IndexConfig,
    pub python: &'a Interpreter,
    pub target: &'a Target,
    /// Asks the build backend of the project in a directory for its requirements.
    pub query_requirements: &'a dyn Fn(&Path) -> Result<Vec<Requirement>>,
}

struct Checker<'a> {
    cell: &'a CheckContext<'a>,
    lock: &'a ProjectLock,
    inputs: Digest,
    is_dynamic: bool,
}

/// Returns the packages that the cell selects from the lock, provided that it is up to date.
pub fn select_packages(
    cell: &CheckContext<'_>,
    lock: &ProjectLock,
    selection: &Selection,
) -> Result<BTreeMap<Name, Package>, Refusal> {
    let chosen = selection.chosen(&lock.contents);
    let checker = || Checker::new(cell, lock);
    let exported = match (lock.location.format, &chosen) {
        (Format::Pylock, _) => Vec::new(),
        (Format::Uv, _) => checker()?.export_with_uv(selection)?,
        (Format::Pdm, _) => checker()?.run_query(&LockQuery::CheckPdm, "check")?,
        (Format::Poetry, Chosen::Only { extras, groups })
            if lock.contents.needs_export && !groups.is_empty() =>
        {
            let query = LockQuery::ExportPoetry { extras, groups };
            checker()?.run_query(&query, &format!("{extras:?} {groups:?}"))?
        }
        (Format::Poetry, _) => checker()?.run_query(&LockQuery::CheckPoetry, "check")?,
    };
    let entries = if lock.contents.needs_export {
        &exported
    } else {
        &lock.contents.entries
    };
    let mut selected = lock.select(entries, cell.target, &chosen)?;
    selected.retain(|name, _| !lock.contents.excluded.contains(name));
    Ok(selected)
}

impl<'a> Checker<'a> {
    fn new(cell: &'a CheckContext<'a>, lock: &'a ProjectLock) -> Result<Self> {
        let (root, location) = (cell.root, &lock.location);
        let paths = lock
            .contents
            .entries
            .iter()
            .filter_map(|Entry { package, .. }| {
                package
                    .directory
                    .as_ref()
                    .or(package.archive.as_ref())?
                    .path
                    .as_ref()
            });
        let paths: BTreeSet<PathBuf> = paths
            .map(|path| paths::normalize(&root.join(path)))
            .collect();
        let mut files = location.files();
        let mut dynamic = Vec::new();
        for path in paths.union(&location.projects()) {
            if !path.is_dir() {
                files.insert(path.clone());
                continue;
            }
            files.extend(BUILD_FILES.map(|name| path.join(name)));
            // Only uv compares a lock with requirements that come from a build backend.
            let is_dynamic = || {
                Ok::<_, Error>(match PyProject::read(path, root)? {
                    Some(pyproject) if pyproject.metadata(true).is_some() => false,
                    Some(pyproject) if pyproject.build_system().is_some() => true,
                    _ => path.join("setup.py").is_file(),
                })
            };
            if location.format == Format::Uv && is_dynamic()? {
                let requires = (cell.query_requirements)(path)?;
                dynamic.push(requires.iter().map(ToString::to_string).collect());
            }
        }
        files.retain(|file| file.is_file());
        let is_inside = paths
            .iter()
            .chain([&location.path])
            .all(|path| path.starts_with(root));
        let is_dynamic = !dynamic.is_empty();
        let inputs = Digest::of(&CheckKey {
            lock: &location.name,
            outside_root: (!is_inside).then(|| paths::text(root)),
            files: Fingerprint::of_contents(root, files),
            dynamic,
            sources: cell.sources.identity(root),
            variables: LOCK_VARIABLES.map(|name| cell.context.host.vars.get(name)),
        });
        Ok(Self {
            cell,
            lock,
            inputs,
            is_dynamic,
        })
    }

    /// Returns the cached answer to `query`, or else calls `answer`. A refusal is not cached.
    fn query_with_cache(
        &self,
        query: &str,
        answer: impl FnOnce() -> Result<Vec<Entry>, Refusal>,
    ) -> Result<Vec<Entry>, Refusal> {
        let CheckContext {
            context, report, ..
        } = self.cell;
        let key = Digest::of_kind("project lock", &(self.inputs, query));
        let find = || match context.refresh {
            true => Ok(None),
            false => Ok(context.store.read(Bucket::Resolutions, &key)),
        };
        context
            .store
            .get_or_create(&key, "the project's lock", report, find, || {
                report.progress(format!("checking {}", self.lock.location.name));
                let entries = answer()?;
                context.store.write(Bucket::Resolutions, &key, &entries)?;
                Ok(entries)
            })
    }

    fn refuse_as_stale(&self) -> Refusal {
        let why = "the project's requirements or settings have changed since it was written";
        self.lock
            .too_new()
            .map_or_else(|| Refusal::Stale(self.lock.stale(why)), Refusal::Other)
    }

    fn refuse_as_unchecked(&self, error: Error) -> Refusal {
        let error = error.context(format!("cannot check {}", self.lock.location.name));
        Refusal::Other(self.lock.too_new().unwrap_or(error))
    }

    fn run_query(&self, query: &LockQuery<'_>, key: &str) -> Result<Vec<Entry>, Refusal> {
        let CheckContext {
            context,
            root,
            report,
            ..
        } = self.cell;
        self.query_with_cache(key, || {
            let (uv, project) = (self.cell.uv, self.lock.location.directory());
            match (
                LockTool {
                    context,
                    uv,
                    project,
                    report,
                }
                .run_query(query)?,
                query,
            ) {
                (LockStatus::Current(text), LockQuery::ExportPoetry { .. }) => {
                    poetry::entries_of_export(&text, &self.lock.contents.entries, root)
                        .map_err(|why| self.refuse_as_unchecked(Error::setup(why)))
                }
                (LockStatus::Current(_), _) => Ok(Vec::new()),
                (LockStatus::Stale, _) => Err(self.refuse_as_stale()),
                (LockStatus::Failed(output), _) => {
                    Err(self.refuse_as_unchecked(Error::setup("its tool failed").detail(output)))
                }
            }
        })
    }

    fn export_with_uv(&self, selection: &Selection) -> Result<Vec<Entry>, Refusal> {
        if selection.parts.is_empty() {
            // The cell takes only versions from the lock, but they must still be up to date.
            let project = Part {
                directory: self.lock.location.project.clone(),
                has_project: true,
                ..Part::default()
            };
            self.export_part(&project, false)?;
        }
        let parts = selection
            .parts
            .iter()
            .map(|part| self.export_part(part, selection.is_default));
        Ok(parts.collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn export_part(&self, part: &Part, has_default_groups: bool) -> Result<Vec<Entry>, Refusal> {
        let (cell, root) = (self.cell, self.cell.root);
        let Part {
            directory,
            has_project,
            extras,
            groups,
        } = part;
        let name = paths::relative(directory, root);
        let query = serde_json::json!([name, has_project, extras, groups, has_default_groups]);
        self.query_with_cache(&query.to_string(), || {
            // uv needs an interpreter that the project allows, although the export is for all.
            let other = match self.lock.contents.targets.first() {
                Some(allowed) if *cell.target != cell.python.target => {
                    interpreter::find(&PythonRequest::range(&allowed.python), root, cell.context)
                        .ok()
                }
                _ => None,
            };
            let request = ExportRequest {
                part,
                has_default_groups,
                python: &other.as_ref().unwrap_or(cell.python).executable,
                is_dynamic: self.is_dynamic,
            };
            let text = match cell.uv.export(&request) {
                Ok(Some(text)) => text,
                Ok(None) => return Err(self.refuse_as_stale()),
                // uv resolves only if the lock does not match.
                Err(failure @ Failure::Unsolvable(_)) => {
                    let error = self
                        .lock
                        .stale("the project's requirements have changed, and cannot be met");
                    return Err(Refusal::Stale(
                        error.detail(Error::from(failure).explanation()),
                    ));
                }
                Err(failure) => {
                    let hint = "if the lock is out of date, run `uv lock`";
                    return Err(self.refuse_as_unchecked(Error::from(failure).hint(hint)));
                }
            };
            let table = text
                .parse()
                .map_err(|error: toml::de::Error| error.message().to_owned());
            table
                .and_then(|table| pylock::entries(table, directory, root))
                .map_err(|why| {
                    self.refuse_as_unchecked(Error::setup(why).context("uv's export is invalid"))
                })
        })
    }
}
