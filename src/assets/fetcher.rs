//! Gets an asset's content into the cache, from the first source that has it.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::Content;
use super::download::{DATA, Download, Downloaded, Validator};
use super::partial_download::{PartialDownload, State};
use super::source::{Source, SourceError};
use super::unpack::Unpacked;
use super::unpacked::Unpacker;
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::event::{Event, Note, Reporter};
use crate::base::variables::Variables;
use crate::base::{files, paths, secret, text, time};
use crate::cache::context::Context;
use crate::cache::store::Bucket;
use crate::net::http::{self, Failure};
use crate::plan::{Plan, PlannedAsset};
use crate::python::requirement::has_scheme;

/// The result of the latest download of an asset that has no `sha256` in the manifest.
#[derive(Clone, Serialize, Deserialize)]
pub struct LastDownload {
    pub content: Content,
    /// When envgrid last asked the source for the file.
    checked: Timestamp,
    /// The id of the source that the file came from.
    source: Digest,
    validator: Validator,
}

/// The content of a fetched asset.
pub struct FetchedContent {
    pub content: Content,
    /// The unpacked files, if they could be unpacked during the download.
    pub unpacked: Option<(TempDir, Unpacked)>,
}

/// Fetches one asset from the remote cache or from its mirrors.
pub struct AssetFetcher<'a> {
    context: &'a Context,
    plan: &'a Plan,
    pub asset: &'a PlannedAsset,
    urls: Vec<String>,
    /// The cache key, which is the same for all assets that must have the same content.
    pub id: Digest,
}

/// The cache key of an asset that has no checksum.
#[derive(serde_tuple::Serialize_tuple)]
struct IndexConfigKey {
    urls: Vec<Digest>,
    /// The manifest's directory, if a source is a path.
    root: Option<String>,
}

/// Returns an id for `url` that does not depend on the credentials or secrets in it.
fn id_of_source(url: &str) -> Digest {
    Digest::of(&secret::mask_data(&secret::without_credentials(url)))
}

impl<'a> AssetFetcher<'a> {
    pub fn new(context: &'a Context, plan: &'a Plan, asset: &'a PlannedAsset) -> Self {
        let urls: Vec<String> = asset
            .urls
            .iter()
            .map(|url| Variables::default().expand(url, &context.host.vars))
            .collect();
        let is_local = |url: &String| !has_scheme(url);
        let id = match (&asset.settings.sha256, &asset.settings.md5) {
            (Some(sha256), _) => Digest::of_kind("sha256", sha256),
            (_, Some(md5)) => Digest::of_kind("md5", &md5.to_lowercase()),
            _ => Digest::of(&IndexConfigKey {
                urls: urls.iter().map(|url| id_of_source(url)).collect(),
                root: urls.iter().any(is_local).then(|| paths::text(plan.root())),
            }),
        };
        Self {
            context,
            plan,
            asset,
            urls,
            id,
        }
    }

    pub fn last_download(&self) -> Option<LastDownload> {
        self.context.store.read(Bucket::Assets, &self.id)
    }

    /// Restores the earlier `LastDownload`, after a new download turned out to be unusable.
    pub fn restore(&self, earlier: Option<&LastDownload>) -> Result<()> {
        let store = &self.context.store;
        match earlier {
            Some(last) => store.write(Bucket::Assets, &self.id, last),
            None => Ok(files::remove(&store.path(Bucket::Assets, &self.id))?),
        }
    }

    /// Returns the asset's digest, if it is known without asking a source.
    pub fn known_digest(&self) -> Option<Digest> {
        let settings = &self.asset.settings;
        let now = self.context.host.now;
        if let Some(sha256) = &settings.sha256 {
            return Some(**sha256);
        }
        let last = self
            .last_download()
            .filter(|last| settings.size.is_none_or(|size| size == last.content.size))?;
        let period = self.plan.settings.cache.period;
        let last_source = self
            .urls
            .iter()
            .find(|url| id_of_source(url) == last.source)
            .map(|url| self.source(url));
        let is_current = match last_source {
            _ if settings.md5.is_some() => true,
            Some(Ok(Source::File(path))) => Validator::of_file(&path) == Some(last.validator),
            _ if self.context.refresh => false,
            _ => match settings.max_age {
                Some(limit) => now.duration_since(last.checked).unsigned_abs() < limit.0,
                None => period.start(now) == period.start(last.checked),
            },
        };
        is_current.then_some(last.content.sha256)
    }

    /// Returns the source for `url`, with the variables in the asset's headers expanded.
    fn source(&self, url: &str) -> Result<Source, SourceError> {
        let vars = &self.context.host.vars;
        let mut headers = Vec::new();
        for (name, value) in &self.asset.headers {
            let mut variables = Variables::default();
            let value = variables.expand(value, vars);
            if let Some((unset, _)) = value
                .split_once("${")
                .and_then(|(_, rest)| rest.split_once('}'))
            {
                return Err(SourceError::UnsetHeaderVariable {
                    variable: unset.to_owned(),
                    header: name.clone(),
                });
            }
            variables.values().for_each(secret::register);
            headers.push((name.clone(), value));
        }
        Source::new(url, &headers, self.plan.root(), vars)
    }

    /// Returns the path in the cache of the download with this digest.
    pub fn blob_path(&self, sha256: &Digest) -> PathBuf {
        self.context.store.blob(Bucket::Assets, sha256)
    }

    /// Fetches the asset from the remote cache, or else from the first mirror that has it. If every
    /// mirror fails, an old copy is used where that is possible.
    ///
    /// The caller must hold the lock on [`Self::id`].
    pub fn fetch(&self, unpacker: &Unpacker<'_>, report: &Reporter) -> Result<FetchedContent> {
        let Context { host, offline, .. } = self.context;
        let name = &self.asset.name;
        let old = self
            .last_download()
            .filter(|last| self.blob_path(&last.content.sha256).exists());
        if let (Some(remote), Some(sha256)) = (
            self.plan.remote_cache(self.context, report),
            self.known_digest(),
        ) && remote.pull_blob(Bucket::Assets, &sha256)?
        {
            let size = fs_err::metadata(self.blob_path(&sha256))?.len();
            return Ok(FetchedContent {
                content: Content { sha256, size },
                unpacked: None,
            });
        }
        let mut failures = Vec::new();
        for url in &self.urls {
            let source_id = id_of_source(url);
            let sha256 = self.asset.settings.sha256.as_deref().copied();
            let cached = old.as_ref().filter(|old| old.source == source_id);
            let result = self
                .source(url)
                .map_err(|error| Failure::Permanent(error.to_string()))
                .and_then(|source| self.download(url, &source, sha256, cached, unpacker, report));
            match result {
                Ok((fetched, validator)) => {
                    for failure in &failures {
                        report.note(Note::new(
                            "mirror",
                            format!("the asset {name} came from a later mirror: {failure}"),
                        ));
                    }
                    if old
                        .as_ref()
                        .is_some_and(|old| old.content != fetched.content)
                    {
                        report.note(Note::new(
                            "asset",
                            format!("the asset {name} has changed at its source"),
                        ));
                    }
                    if sha256.is_none() {
                        let last = LastDownload {
                            content: fetched.content,
                            checked: host.now,
                            source: source_id,
                            validator,
                        };
                        self.context.store.write(Bucket::Assets, &self.id, &last)?;
                    }
                    return Ok(fetched);
                }
                Err(Failure::Interrupted) => return Err(Error::interrupted()),
                Err(reason) => failures.push(format!("{}: {reason}", http::show_url(url))),
            }
        }
        let is_usable = |old: &LastDownload| {
            self.asset
                .settings
                .size
                .is_none_or(|size| size == old.content.size)
                && self.urls.iter().any(|url| {
                    self.source(url)
                        .is_ok_and(|source| !matches!(source, Source::File(_)))
                })
        };
        let Some(old) = old.filter(is_usable) else {
            return Err(Error::setup("it cannot be fetched").detail(text::join(failures, "\n")));
        };
        let reason = if *offline {
            "envgrid is offline".to_owned()
        } else {
            text::join(failures, "; ")
        };
        report.note(Note::new(
            "stale",
            format!(
                "using an old copy of the asset {name}, last checked on {}: {reason}",
                time::date(old.checked)
            ),
        ));
        Ok(FetchedContent {
            content: old.content,
            unpacked: None,
        })
    }

    /// Downloads the asset from one source into the cache, while another thread unpacks it.
    fn download(
        &self,
        url: &str,
        source: &Source,
        sha256: Option<Digest>,
        cached: Option<&LastDownload>,
        unpacker: &Unpacker<'_>,
        report: &Reporter,
    ) -> Result<(FetchedContent, Validator), Failure> {
        let Context { store, http, .. } = self.context;

        let directory = store.path(Bucket::Downloads, &self.id);
        let settings = &self.asset.settings;
        let _hold = store.lock_shared(&directory, "a download", report)?;
        let progress = PartialDownload::new(directory.join(DATA));
        let draft = store.temp_dir()?;
        let label = format!("fetching {} from {}", self.asset.name, http::show_url(url));
        report.emit(Event::Transfer {
            what: &label,
            progress: Some((0, settings.size)),
        });
        let download = Download {
            http,
            directory: &directory,
            source,
            source_id: id_of_source(url),
            cached: cached.map(|last| &last.validator),
            has_checksum: sha256.is_some() || settings.md5.is_some(),
            wants_md5: settings.md5.is_some(),
            size: settings.size,
            progress: &progress,
            label: &label,
            report,
        };
        let (result, unpacked) = std::thread::scope(|scope| {
            let unpacking = scope.spawn(|| unpacker.stream(progress.reader(), draft.path()));
            let result = download.run();
            let is_valid = matches!(&result, Ok(Some(downloaded)) if self.describe_mismatch(downloaded, sha256).is_none());
            progress.set_state(if is_valid {
                State::Complete
            } else {
                State::Abandoned
            });
            let unpacked = unpacking.join().ok().flatten();
            (result, unpacked.filter(|_| progress.is_complete()))
        });
        let remove_directory = || files::remove(&directory).map_err(Failure::local);
        let downloaded = match (result, cached) {
            (Ok(Some(downloaded)), _) => downloaded,
            (Ok(None), Some(last)) => {
                remove_directory()?;
                let fetched = FetchedContent {
                    content: last.content,
                    unpacked: None,
                };
                return Ok((fetched, last.validator.clone()));
            }
            (Ok(None), None) => {
                return Err(Failure::Status {
                    code: 304,
                    retry_after: None,
                    error_code: None,
                });
            }
            (Err(failure @ Failure::Permanent(_)), _) => {
                return remove_directory().and(Err(failure));
            }
            (Err(failure), _) => return Err(failure),
        };
        if let Some(reason) = self.describe_mismatch(&downloaded, sha256) {
            remove_directory()?;
            // The source may have replaced the file since an earlier run downloaded the first part,
            // so download it once more from the start.
            return if downloaded.is_from_two_runs {
                self.download(url, source, sha256, cached, unpacker, report)
            } else {
                Err(Failure::Permanent(reason))
            };
        }
        store.publish_blob(&directory.join(DATA), Bucket::Assets, &downloaded.sha256)?;
        remove_directory()?;
        let content = Content {
            sha256: downloaded.sha256,
            size: downloaded.size,
        };
        Ok((
            FetchedContent {
                content,
                unpacked: unpacked.map(|unpacked| (draft, unpacked)),
            },
            downloaded.validator,
        ))
    }

    /// Describes the first checksum or size of the download that differs from the manifest's.
    fn describe_mismatch(&self, downloaded: &Downloaded, sha256: Option<Digest>) -> Option<String> {
        let settings = &self.asset.settings;
        let checks = [
            (
                "sha256",
                sha256.map(|sha256| sha256.to_string()),
                downloaded.sha256.to_string(),
            ),
            (
                "md5",
                settings.md5.as_ref().map(|md5| md5.to_lowercase()),
                downloaded.md5.clone().unwrap_or_default(),
            ),
            (
                "size",
                settings.size.map(|size| size.to_string()),
                downloaded.size.to_string(),
            ),
        ];
        checks.into_iter().find_map(|(what, expected, found)| {
            expected
                .filter(|expected| *expected != found)
                .map(|expected| format!("its {what} is {found}, but the manifest says {expected}"))
        })
    }
}
