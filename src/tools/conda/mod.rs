//! Installs packages from conda-forge with micromamba, which does not need root.
//!
//! Specs are solved once in each period. A prefix is named after its exact packages, so if a new
//! period brings no new versions, the prefix and everything that was built against it are reused.

mod activate;
mod locate;
mod micromamba;
mod scripts;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_tuple::Serialize_tuple;

pub use self::micromamba::{create, locate_program};
use self::scripts::Effects;
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::digest::Digest;
use crate::base::event::{Note, Reporter};
use crate::base::file_lock::FileLock;
use crate::base::host::Arch;
use crate::base::{durable, files, host, paths, text};
use crate::cache::context::Context;
use crate::cache::store::Bucket;
pub use crate::deps::conda::Package;

/// The variable that names a cell's prefix. envgrid does not set `CONDA_PREFIX`, because CMake
/// would then use a Python from the prefix.
pub const PREFIX_VARIABLE: &str = "ENVGRID_CONDA_PREFIX";

/// The file that marks a prefix as complete. It is written last.
const STAMP: &str = "envgrid-v1.json";

#[derive(Serialize_tuple)]
struct SolutionKey<'a> {
    kind: &'static str,
    specs: &'a [String],
    os_release: String,
    arch: &'a Arch,
}

#[derive(Serialize_tuple)]
struct PrefixKey {
    kind: &'static str,
    /// The files in a prefix contain its path, so a cache that was moved needs a new prefix.
    cache_root: String,
    sorted_packages: Vec<Digest>,
}

/// The packages that micromamba chose for some specs in one period.
#[derive(Serialize, Deserialize)]
struct Solution {
    period: jiff::Timestamp,
    /// Each package comes after the packages that it depends on.
    packages: Vec<Package>,
}

/// Returns the exact packages for `specs` in the period that starts at `period`. If envgrid is
/// offline or micromamba fails, an earlier solution is used if there is one.
pub fn solve(
    specs: &[String],
    period: jiff::Timestamp,
    context: &Context,
    report: &Reporter,
) -> Result<Vec<Package>> {
    let Context { host, store, .. } = context;
    let key = Digest::of(&SolutionKey {
        kind: "conda",
        specs,
        os_release: host::os_release(&host.vars),
        arch: &host.arch,
    });
    let stored = || store.read::<Solution>(Bucket::Resolutions, &key);
    let current = || {
        let is_current = |solution: &Solution| {
            solution.period == period && (context.offline || !context.refresh)
        };
        Ok(stored()
            .filter(is_current)
            .map(|solution| solution.packages))
    };
    let use_stale = |previous: Solution, reason: &str| {
        let message = format!(
            "using an earlier choice of {}: {reason}",
            text::join(specs, ", ")
        );
        report.note(Note::new("stale", message));
        Ok(previous.packages)
    };
    store.get_or_create(
        &key,
        "the same packages from conda-forge",
        report,
        current,
        || {
            if let Some(previous) = stored().filter(|_| context.offline) {
                return use_stale(previous, "envgrid is offline");
            }
            match (micromamba::solve(specs, context, report), stored()) {
                (Ok(packages), _) => {
                    let solution = Solution { period, packages };
                    store.write(Bucket::Resolutions, &key, &solution)?;
                    Ok(solution.packages)
                }
                (Err(error), Some(previous)) if error.exit() == Exit::Setup => {
                    use_stale(previous, error.message())
                }
                (Err(error), _) => Err(error),
            }
        },
    )
}

/// A directory of installed conda packages. It is not pruned from the cache while this value exists.
pub struct Prefix {
    pub path: PathBuf,
    pub packages: Vec<Package>,
    effects: Effects,
    _held: FileLock,
}

impl Prefix {
    /// Returns the directories that hold the prefix's programs.
    pub fn programs(&self) -> Vec<PathBuf> {
        activate::program_directories(&self.path, host::Platform::HOST)
    }

    /// Returns the prefix that has exactly these packages, and creates it if it does not exist.
    pub fn get_or_create(
        packages: Vec<Package>,
        context: &Context,
        report: &Reporter,
    ) -> Result<Self> {
        let store = &context.store;
        let description = "a prefix from conda-forge";
        let mut digests: Vec<Digest> = packages.iter().map(|package| package.sha256).collect();
        digests.sort();
        let key = Digest::of(&PrefixKey {
            kind: "prefix",
            cache_root: paths::text(store.root()),
            sorted_packages: digests,
        });
        let path = store.path(Bucket::Conda, &key);
        let _held = store.lock_shared(&path, description, report)?;
        let read_stamp = || Ok(files::read_json::<Effects>(&path.join(STAMP)));
        let effects = store.get_or_create(&key, description, report, read_stamp, || {
            micromamba::create_exact(&packages, &path, context, report)?;
            let effects = Effects::capture(&path, context, report)?;
            durable::write_stamp(&path, STAMP, &effects)?;
            Ok::<_, Error>(effects)
        })?;
        Ok(Self {
            path,
            packages,
            effects,
            _held,
        })
    }
}
