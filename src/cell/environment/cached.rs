//! Stores finished environments in the cache, so that cells with the same packages can copy them.
//!
//! A cached environment does not contain its own path, and nothing ever runs in it. If uv's cache
//! is envgrid's own, uv links the files to those in that cache, so they take almost no space. Cells
//! may link to them too, so they are checked before each use.

use std::path::Path;

use crate::base::diagnostic::Error;
use crate::base::digest::Digest;
use crate::base::event::Reporter;
use crate::base::files;
use crate::cache::context::Context;
use crate::cache::listing::{self, LinkMode, Listing};
use crate::cache::store::Bucket;
use crate::cell::integrity::{Checked, InstalledFiles};
use crate::tools::uv::Failure;

const ENV: &str = "env";
const LISTING: &str = "listing.json";

/// The cache entry for one interpreter and one set of packages.
pub struct CachedEnvironment<'a> {
    pub key: Digest,
    pub link_mode: LinkMode,
    pub context: &'a Context,
    pub report: &'a Reporter,
}

impl CachedEnvironment<'_> {
    /// Copies the cached environment to `env`. If the cache does not have it, `fill` creates it
    /// first.
    ///
    /// Returns `None`, and leaves no `env`, if the entry is damaged and cannot be replaced now.
    pub fn copy_to(
        &self,
        env: &Path,
        fill: impl Fn(&Path) -> Result<Checked, Failure>,
    ) -> Result<Option<Checked>, Failure> {
        let entry = self.context.store.path(Bucket::Environments, &self.key);
        // A damaged entry is evicted, so that the second attempt creates it again.
        for _ in 0..2 {
            if let Some(checked) = self.try_copy(&entry, env, &fill)? {
                return Ok(Some(checked));
            }
            self.report
                .detail(format!("{} is damaged", entry.display()));
            files::remove(env)?;
            if !self.context.store.evict(&entry)? {
                break;
            }
        }
        Ok(None)
    }

    fn try_copy(
        &self,
        entry: &Path,
        env: &Path,
        fill: impl Fn(&Path) -> Result<Checked, Failure>,
    ) -> Result<Option<Checked>, Failure> {
        let store = &self.context.store;
        let _lock = store.lock_shared(entry, "a cached environment", self.report)?;
        store.get_or_create_directory(
            Bucket::Environments,
            &self.key,
            "the same packages",
            self.report,
            |draft| {
                fill(&draft.join(ENV))?.write(draft);
                Ok::<_, Failure>(files::write_json(
                    &draft.join(LISTING),
                    &Listing::of(&draft.join(ENV))?,
                )?)
            },
        )?;
        let Some(listing) = files::read_json::<Listing>(&entry.join(LISTING)) else {
            return Ok(None);
        };
        let checked = Checked::begin();
        let installed = InstalledFiles::read(&entry.join(ENV), |_| true);
        let since = Checked::read(entry).unwrap_or(Checked::NEVER);
        if !installed.damaged(since, store)?.is_empty() {
            return Ok(None);
        }
        let should_link =
            |file: &Path| self.link_mode == LinkMode::Hardlink && installed.is_protected(file);
        match listing.copy_directory(&entry.join(ENV), env, should_link) {
            Ok(()) => {
                let checked = checked.until_now();
                checked.write(entry);
                Ok(Some(checked))
            }
            Err(listing::Failure::Damaged) => Ok(None),
            Err(listing::Failure::Io(error)) => Err(Error::from(error).into()),
        }
    }
}
