//! Finds, reads and checks the lock that a project keeps with its own tool: `uv.lock`, `poetry.lock`, `pdm.lock` or
//! `pylock.toml`.

mod check;
mod contents;
mod location;
mod marker;
mod pdm;
mod poetry;
mod pylock;
mod selection;
mod tool;
mod uv;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub use self::check::{CheckContext, select_packages};
pub use self::contents::{Contents, Entry, LockedIndex, file_name};
pub use self::location::{Format, Location};
pub use self::marker::Chosen;
pub use self::selection::Selection;
use crate::base::diagnostic::{Error, Result, Source, Span};
use crate::base::digest::Digest;
use crate::base::event::Note;
use crate::base::host::Host;
use crate::base::{secret, text};
use crate::deps::pylock::Package;
use crate::deps::requirements::DependencyInputs;
use crate::deps::settings_file;
use crate::manifest::matrix::Requires;
use crate::plan::Plan;
use crate::python::{Name, Target, Version};

/// The reason why a project's lock cannot be used.
#[derive(Debug, Clone)]
pub enum Refusal {
    Missing(Error),
    Stale(Error),
    Other(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let (Refusal::Missing(error) | Refusal::Stale(error) | Refusal::Other(error)) = refusal;
        error
    }
}

/// What a project's lock gives one cell.
#[derive(Debug)]
pub struct LockedPackages {
    pub location: Location,
    /// The digest of the lock's text, and of the names that the cell selects from it.
    pub digest: Digest,
    /// The packages that the cell selects, without the local projects.
    pub selected: BTreeMap<Name, Package>,
    /// The lock's other packages. The cell gets one of them only if `additions` need it.
    pub unselected: BTreeMap<Name, Package>,
    /// The requirements from the entries of `[deps]` that do not select a part of the lock.
    pub additions: DependencyInputs,
}

/// A project's lock, after it has been parsed.
pub struct ProjectLock {
    pub location: Location,
    pub contents: Contents,
    source: Arc<Source>,
    /// The lock's format version, if it is newer than envgrid knows but may still be readable.
    newer_version: Option<Version>,
}

/// Finds the lock of the project that `plan` belongs to. The error holds its expected location.
pub fn locate(plan: &Plan) -> Result<Location, Box<Location>> {
    Location::find(plan.root(), &plan.entries)
}

/// Returns the name of the project's lock if `plan` is for a locked cell, even if the lock is missing.
pub fn get_name(plan: &Plan) -> Option<String> {
    (plan.cell.requires == Requires::Locked)
        .then(|| locate(plan).unwrap_or_else(|expected| *expected).name)
}

impl ProjectLock {
    /// Reads the lock. Paths inside `root` become relative to it, and other paths absolute.
    pub fn read(location: Location, root: &Path, host: &Host) -> Result<Self> {
        let source = text::read(&location.path, &location.name)?;
        secret::register_urls(&source.text);
        let damaged = |why: &str| {
            Error::usage(format!("cannot read {}: {why}", location.name))
                .hint(location.format.how_to_lock())
        };
        let table: toml::Table = source.text.parse().map_err(|error: toml::de::Error| {
            damaged(error.message()).at(&source.span(error.span().unwrap_or_default()))
        })?;
        let (keys, known) = location.format.version_key();
        let version = settings_file::lookup(&table, keys)
            .and_then(|value| value.to_string().trim_matches(['"', '\'']).parse().ok());
        let version: Version =
            version.ok_or_else(|| damaged(&format!("it has no valid `{}`", keys.join("."))))?;
        let first_two = |version: &Version| {
            [0, 1].map(|index| version.release().get(index).copied().unwrap_or_default())
        };
        let mut lock = Self {
            location: location.clone(),
            contents: Contents::default(),
            source: Arc::clone(&source),
            newer_version: (first_two(&version) > known).then(|| version.clone()),
        };
        if let Some(error) = lock.too_new().filter(|_| first_two(&version)[0] > known[0]) {
            return Err(error);
        }
        let contents = match location.format {
            Format::Uv => uv::read(table, &location, root),
            Format::Poetry => poetry::read(table, &version, &location, root, host),
            Format::Pdm => pdm::read(table, &location, root, host),
            Format::Pylock => pylock::read(table, &location, root),
        };
        lock.contents = contents.map_err(|why| lock.too_new().unwrap_or_else(|| damaged(&why)))?;
        Ok(lock)
    }

    /// Returns a digest of the lock that does not depend on its line endings.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.source.text.lines().collect::<Vec<_>>())
    }

    /// Returns the place where the top-level or `[metadata]` key `key` is set.
    fn span_of(&self, key: &str) -> Span {
        let mut start = 0;
        for line in self.source.text.split_inclusive('\n') {
            if line.split('=').next().map(str::trim) == Some(key) {
                return self.source.span(start..start + line.trim_end().len());
            }
            start += line.len();
        }
        self.source.span(0..0)
    }

    /// Returns the place where the lock first has an entry for `name`.
    pub fn span_of_package(&self, name: &Name) -> Span {
        let line = format!("name = \"{name}\"\n");
        let found = self.source.text.find(&line);
        self.source
            .span(found.map_or(0..0, |start| start..start + line.len() - 1))
    }

    /// Returns the error that refuses the lock, if its format is newer than envgrid knows.
    pub fn too_new(&self) -> Option<Error> {
        let version = self.newer_version.as_ref()?;
        let (keys, [major, minor]) = self.location.format.version_key();
        let message = format!(
            "{} has a newer format than envgrid can read: `{}` is {version}, and envgrid knows \
             {major}.{minor}",
            self.location.name,
            keys.join(".")
        );
        let error = Error::usage(message).at(&self.span_of(keys[keys.len() - 1]));
        Some(error.hint(format!(
            "upgrade envgrid (`pip install --upgrade envgrid`), or, with an older release of the \
             tool, {}",
            self.location.format.how_to_lock()
        )))
    }

    /// Returns the error for a lock that no longer matches the project.
    pub fn stale(&self, why: &str) -> Error {
        Error::setup(format!("{} is out of date: {why}", self.location.name))
            .hint(self.location.format.how_to_lock())
    }

    pub fn notes(&self) -> Vec<Note> {
        let name = &self.location.name;
        let ignored = self.location.ignored.iter().map(|other| {
            Note::new(
                "ignored",
                format!("{other} is not used, because {name} comes first"),
            )
        });
        let newer = self.newer_version.iter().map(|version| {
            let message = format!(
                "{name} has the format {version}, which may have keys that envgrid ignores"
            );
            Note::new("newer-lock", message)
        });
        ignored.chain(newer).collect()
    }

    /// Fails unless the lock was made for `target`. For any other target it may lack packages.
    pub fn check_target(&self, target: &Target) -> Result<()> {
        let python = target.version.only_release();
        let mut is_covered = self.contents.targets.is_empty();
        for covered in &self.contents.targets {
            is_covered |= covered.python.contains(&python)
                && self.holds(covered.marker.as_deref(), target, &Chosen::All)?;
        }
        if is_covered {
            return Ok(());
        }
        let message = format!(
            "{} was not made for Python {python} on {} {}, only for {}",
            self.location.name,
            target.platform,
            target.arch,
            text::join(&self.contents.targets, ", or ")
        );
        Err(Error::setup(message)
            .hint("exclude this cell, or lock the project for its Python and platform too"))
    }

    /// Returns the packages of the `entries` that apply to `target`.
    pub fn select(
        &self,
        entries: &[Entry],
        target: &Target,
        chosen: &Chosen,
    ) -> Result<BTreeMap<Name, Package>> {
        let mut selected = BTreeMap::new();
        for Entry { package, marker } in entries {
            if self.holds(marker.as_deref(), target, chosen)?
                && let Some(other) = selected.insert(package.name.clone(), package.clone())
                && other != *package
            {
                return Err(Error::setup(format!(
                    "{} has two different entries for {} that both apply to this cell",
                    self.location.name, package.name
                ))
                .hint(format!(
                    "select extras and groups that can be installed together, or require one \
                     version of {} in the project, and {}",
                    package.name,
                    self.location.format.how_to_lock()
                )));
            }
        }
        Ok(selected)
    }

    /// Returns one package for each name in the lock. Where there are several, it is the highest
    /// version that is meant for `target`.
    pub fn best_of_each(&self, target: &Target) -> BTreeMap<Name, Package> {
        let mut entries: Vec<&Entry> = self.contents.entries.iter().collect();
        entries.sort_by_cached_key(|Entry { package, marker }| {
            let applies = self.holds(marker.as_deref(), target, &Chosen::All);
            (applies.unwrap_or_default(), package.version.clone())
        });
        let named = |entry: &Entry| (entry.package.name.clone(), entry.package.clone());
        entries.into_iter().map(named).collect()
    }

    /// Returns the lock's indexes, each with only those packages whose entry for this cell comes from
    /// it. Another platform or extra may take a package of the same name from another index.
    pub fn indexes_for<'a>(
        &self,
        entry: impl Fn(&Name) -> Option<&'a Package>,
    ) -> Vec<LockedIndex> {
        let address = |url: &str| secret::without_credentials(url.trim_end_matches('/'));
        let mut indexes = self.contents.indexes.clone();
        // PDM's lock does not name indexes, and uv's names a local one by its path.
        indexes.retain_mut(|index| {
            if self.location.format == Format::Pdm || index.url.starts_with("file:") {
                return true;
            }
            let own = Some(address(&index.url));
            index.packages.retain(|name| {
                entry(name).is_some_and(|package| package.index.as_deref().map(address) == own)
            });
            !index.packages.is_empty()
        });
        indexes
    }

    fn holds(&self, marker: Option<&str>, target: &Target, chosen: &Chosen) -> Result<bool> {
        marker.map_or(Ok(true), |text| {
            marker::evaluate(text, &target.markers, chosen).map_err(|why| {
                Error::usage(why).context(format!("{} has an invalid marker", self.location.name))
            })
        })
    }
}
