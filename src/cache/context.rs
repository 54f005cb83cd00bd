//! The state that all parts of one command share.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_tuple::Serialize_tuple;

use super::listing::LinkMode;
use super::store::{Bucket, Store};
use crate::base::digest::Digest;
use crate::base::event::Reporter;
use crate::base::files::{self, Stamp};
use crate::base::host::{Host, Vars};
use crate::base::process::interrupt;
use crate::net::http::Http;

/// The cache key for the result of probing a program.
#[derive(Serialize_tuple)]
struct ProbeKey<'a> {
    question: &'a str,
    program: &'a str,
    /// This includes the status change time, because a replacement can have the same stamp.
    stamp: Option<(Stamp, SystemTime)>,
}

/// What a command has learned about a remote cache. Each state is worse than the ones before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RemoteHealth {
    Working,
    /// Its answer for a missing entry is the same as for an entry that may not be read.
    Ambiguous,
    /// It refused a read, so it is not read again. A push still writes to it, and fails if that is
    /// refused too.
    Unreadable,
    /// It is not contacted again.
    Down,
}

/// The host, the cache, the HTTP client and the global options of a command.
pub struct Context {
    pub host: Host,
    pub store: Store,
    pub http: Http,
    pub report: Reporter,
    pub offline: bool,
    /// Whether to resolve again even if the cache has a resolution.
    pub refresh: bool,
    /// Whether the system's package manager may install the packages that a cell is missing.
    pub install_system: bool,
    /// The mode that the user has chosen, if any.
    pub link_mode: Option<LinkMode>,
    /// The health of each remote cache, by its name.
    pub remote_health: Mutex<BTreeMap<String, RemoteHealth>>,
}

impl Context {
    /// Returns the result of `probe`, which runs `program`. The result is cached under `question`
    /// until the program's file changes.
    ///
    /// `probe` returns its result, and whether that result may be cached.
    pub fn cached_probe<T: Serialize + DeserializeOwned>(
        &self,
        question: &str,
        program: &Path,
        probe: impl FnOnce() -> (T, bool),
    ) -> T {
        let key = Digest::of(&ProbeKey {
            question,
            program: &program.to_string_lossy(),
            stamp: program
                .metadata()
                .ok()
                .map(|metadata| (files::stamp(&metadata), files::last_change(&metadata))),
        });
        self.store.read(Bucket::Probes, &key).unwrap_or_else(|| {
            let (result, is_cacheable) = probe();
            if is_cacheable && interrupt::count() == 0 {
                // A write error is ignored, because the next command can probe again.
                self.store.write(Bucket::Probes, &key, &result).ok();
            }
            result
        })
    }

    /// Returns the caller's variables, without those that would point Python or an installer away
    /// from the cell.
    pub fn clean_vars(&self) -> Vars {
        self.host.vars.to_isolated()
    }
}
