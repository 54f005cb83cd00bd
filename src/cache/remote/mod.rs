//! The remote cache (`cache.remote`), which machines share. It has the layout of the local cache.
//!
//! Everything that is read from it is verified. A blob is named by its digest. A JSON document
//! contains its own digest, and is written after the blobs that it refers to. Writers therefore
//! need neither locks nor conditional writes.

mod location;

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::PoisonError;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::location::{Lookup, RemoteLocation};
use super::context::{Context, RemoteHealth};
use super::store::Bucket;
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::{Digest, Hasher};
use crate::base::event::{Note, Reporter};
use crate::base::process::interrupt;
use crate::base::variables::Variables;
use crate::base::{files, secret, text};
use crate::net::http::{self, Failure};

/// Up to this size, a push downloads an existing blob to verify it. For a larger blob, it compares
/// only the size.
const MAX_VERIFIED_SIZE: u64 = 32 << 20;

/// Returns whether a failure is the fault of the network or the server, and not of the request.
fn is_infrastructure_error(failure: &Failure) -> bool {
    failure.is_transient()
        || matches!(
            failure,
            Failure::Offline | Failure::Status { code: 500.., .. }
        )
}

/// A client for one remote cache.
pub struct Remote<'a> {
    pub context: &'a Context,
    pub report: &'a Reporter,
    location: RemoteLocation<'a>,
    /// The address as written in the manifest, without its credentials and its query.
    pub name: String,
}

/// The stored form of a document: its content, with a digest to verify it.
#[derive(Serialize, Deserialize)]
struct StoredDocument {
    /// The digest of the entry's name and the content. The name is included so that a document is
    /// not accepted in place of another.
    sha256: Digest,
    content: serde_json::Value,
}

impl<'a> Remote<'a> {
    /// Creates a client for `raw_address`, which is the address as written in the manifest. A
    /// relative path starts from `root`.
    pub fn new(raw_address: &str, root: &Path, context: &'a Context, report: &'a Reporter) -> Self {
        let address = Variables::default().expand(raw_address, &context.host.vars);
        let name = http::show_url(raw_address);
        let has_unset_variable = address.contains("${");
        let remote = Self {
            context,
            report,
            location: RemoteLocation::new(context, &address, root),
            name,
        };
        if has_unset_variable {
            let failure = Failure::Permanent("a variable in its address is not set".into());
            remote.stop_using(RemoteHealth::Down, &failure);
        }
        remote
    }

    pub fn is_read_only(&self) -> bool {
        matches!(self.location, RemoteLocation::Web(..))
    }

    /// Returns whether the remote could not be reached earlier in this process.
    pub fn is_unavailable(&self) -> bool {
        self.health() == RemoteHealth::Down
    }

    fn health(&self) -> RemoteHealth {
        self.worsen(RemoteHealth::Working)
    }

    /// Records `health` unless the remote is already in a worse state. Returns the earlier state.
    fn worsen(&self, health: RemoteHealth) -> RemoteHealth {
        let mut remotes = self
            .context
            .remote_health
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let known = remotes
            .entry(self.name.clone())
            .or_insert(RemoteHealth::Working);
        std::mem::replace(known, health.max(*known))
    }

    /// Stops using the remote for the rest of this process, and reports the reason once.
    fn stop_using(&self, health: RemoteHealth, failure: &Failure) {
        if self.worsen(health) < health && !matches!(failure, Failure::Interrupted) {
            let reason = if matches!(failure, Failure::Offline) {
                "envgrid is offline".into()
            } else {
                failure.to_string()
            };
            self.report.note(Note::new(
                "remote",
                format!(
                    "continuing without the remote cache {}: {reason}",
                    self.name
                ),
            ));
        }
    }

    fn report_damaged(&self, entry: &str) {
        let message = format!(
            "{entry} in the remote cache {} is damaged, and is not used",
            self.name
        );
        self.report.note(Note::new("remote", message));
    }

    /// Passes an entry's content to `consume`, with retries. Returns `None` if the entry does not
    /// exist or the remote is unavailable.
    fn read<T>(
        &self,
        entry: &str,
        mut consume: impl FnMut(&mut dyn Read) -> Result<T, Failure>,
    ) -> Option<T> {
        if self.health() >= RemoteHealth::Unreadable {
            return None;
        }
        let attempt = || match self.location.open(entry) {
            Ok(Lookup::Found(mut body)) => consume(&mut body).map(Some),
            Ok(Lookup::Missing) => Ok(None),
            Ok(Lookup::MissingOrForbidden) => {
                if self.worsen(RemoteHealth::Ambiguous) == RemoteHealth::Working {
                    self.report.info(format!(
                        "the remote cache {} answered 403 Forbidden, which is taken to mean that \
                         an entry is missing; allow s3:ListBucket to get a clear answer",
                        self.name
                    ));
                }
                Ok(None)
            }
            // A timeout is not retried, so that a server that does not answer delays the run only
            // once.
            Err(
                failure @ Failure::Transport {
                    timed_out: true, ..
                },
            ) => {
                self.stop_using(RemoteHealth::Down, &failure);
                Ok(None)
            }
            Err(failure) => Err(failure),
        };
        let give_up = |failure: &Failure| {
            let health = if is_infrastructure_error(failure) {
                RemoteHealth::Down
            } else {
                RemoteHealth::Unreadable
            };
            self.stop_using(health, failure);
        };
        self.context
            .http
            .retry(&self.name, attempt)
            .inspect_err(give_up)
            .ok()
            .flatten()
    }

    /// Reads a document and checks its digest. Returns `None` if the document is not available, and
    /// `Some(Err(()))` if it is damaged.
    fn read_verified(&self, entry: &str) -> Option<Result<serde_json::Value, ()>> {
        let bytes = self.read(entry, |body| {
            let mut bytes = Vec::new();
            copy_and_hash(&mut body.take(text::MAX_FILE_SIZE), &mut bytes).map(|_| bytes)
        })?;
        let stored = serde_json::from_slice::<StoredDocument>(&bytes).ok();
        Some(
            stored
                .filter(|document| document.sha256 == Digest::of_kind(entry, &document.content))
                .map(|document| document.content)
                .ok_or(()),
        )
    }

    /// Downloads a document. Returns `None` if it is not available or is damaged.
    pub fn pull_document<T: DeserializeOwned>(&self, bucket: Bucket, key: &Digest) -> Option<T> {
        let entry = format!("{}/{}", bucket.name(), key.short());
        let content = self
            .read_verified(&entry)?
            .and_then(|json| serde_json::from_value(json).map_err(drop));
        content.inspect_err(|()| self.report_damaged(&entry)).ok()
    }

    /// Downloads a blob into the local cache. Returns whether the remote had an undamaged copy.
    pub fn pull_blob(&self, bucket: Bucket, content: &Digest) -> Result<bool> {
        let store = &self.context.store;
        let entry = format!("{}/{content}", bucket.name());
        let scratch = store.temp_dir()?;
        let temporary = scratch.path().join("blob");
        let received = self.read(&entry, |body| {
            copy_and_hash(
                body,
                &mut fs_err::File::create(&temporary).map_err(Failure::local)?,
            )
        });
        interrupt::check()?;
        match received {
            Some(digest) if digest == *content => {
                store.publish_blob(&temporary, bucket, content)?
            }
            Some(_) => self.report_damaged(&entry),
            None => {}
        }
        Ok(received == Some(*content))
    }

    /// Uploads a local blob. Unless `force` is set, a blob that the remote already has is skipped.
    /// Returns whether the blob was uploaded.
    pub fn push_blob(&self, bucket: Bucket, content: &Digest, force: bool) -> Result<bool> {
        let path = self.context.store.blob(bucket, content);
        let entry = format!("{}/{content}", bucket.name());
        let size = fs_err::metadata(&path)?.len();
        let remote_has_blob = || match size {
            ..=MAX_VERIFIED_SIZE => {
                self.read(&entry, |body| copy_and_hash(body, &mut io::sink())) == Some(*content)
            }
            _ => {
                self.health() < RemoteHealth::Unreadable && self.location.size(&entry) == Some(size)
            }
        };
        if !force && remote_has_blob() {
            return Ok(false);
        }
        if Digest::of_large_file(&path)? != *content {
            return Err(Error::setup(format!("{} is damaged", path.display()))
                .hint("run `envgrid cache verify`"));
        }
        self.write(&entry, &path)
    }

    /// Uploads a document with its secrets masked, unless the remote already has the same content.
    /// Returns whether the document was uploaded.
    pub fn push_document(
        &self,
        bucket: Bucket,
        key: &Digest,
        value: &impl Serialize,
    ) -> Result<bool> {
        let entry = format!("{}/{}", bucket.name(), key.short());
        let mut content = serde_json::json!(value);
        secret::mask_json(&mut content);
        if self
            .read_verified(&entry)
            .is_some_and(|existing| existing.as_ref() == Ok(&content))
        {
            return Ok(false);
        }
        let scratch = self.context.store.temp_dir()?;
        let temporary = scratch.path().join("document");
        files::write_json(
            &temporary,
            &StoredDocument {
                sha256: Digest::of_kind(&entry, &content),
                content,
            },
        )?;
        self.write(&entry, &temporary)
    }

    /// Uploads a file, and returns whether it was written. An unavailable remote only causes a
    /// note. A refused write is an error, because it will not succeed later either.
    fn write(&self, entry: &str, file: &Path) -> Result<bool> {
        if self.is_unavailable() {
            return Ok(false);
        }
        match self.location.write(entry, file) {
            Ok(()) => Ok(true),
            Err(Failure::Interrupted) => Err(Error::interrupted()),
            Err(failure) if is_infrastructure_error(&failure) => {
                self.stop_using(RemoteHealth::Down, &failure);
                Ok(false)
            }
            Err(failure) => Err(Error::setup(format!(
                "cannot write {entry} to {}: {failure}",
                self.name
            ))
            .hint("check that the remote cache exists, and that your credentials allow writing")),
        }
    }
}

/// Copies a stream, and returns the digest of its content.
fn copy_and_hash(from: &mut dyn Read, to: &mut impl Write) -> Result<Digest, Failure> {
    let (mut hasher, mut buffer) = (Hasher::default(), vec![0; 256 << 10]);
    loop {
        interrupt::check()?;
        match from
            .read(&mut buffer)
            .map_err(|error| Failure::transport(&error))?
        {
            0 => return Ok(hasher.finish()),
            size => {
                hasher.update(&buffer[..size]);
                to.write_all(&buffer[..size]).map_err(Failure::local)?;
            }
        }
    }
}
