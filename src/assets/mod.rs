//! Downloads, checks and unpacks assets: the checkpoints, datasets and other files that steps need.
//!
//! The cache stores each download under its digest, and steps never see that file. They get a tree,
//! which is a directory that holds an unpacked copy of the download.

mod download;
mod fetcher;
mod hugging_face;
mod merge;
mod partial_download;
mod source;
pub mod unpack;
mod unpacked;

use serde::{Deserialize, Serialize};

use self::fetcher::{AssetFetcher, FetchedContent};
pub use self::merge::remove_obsolete_copies;
use self::unpacked::Unpacker;
pub use self::unpacked::{UnpackedAsset, modified_trees};
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::digest::Digest;
use crate::base::event::{Note, Reporter};
use crate::base::{files, schedule};
use crate::cache::context::Context;
use crate::cache::store::Store;
use crate::plan::{Plan, PlannedAsset};

/// The digest and size of an asset's download.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub sha256: Digest,
    pub size: u64,
}

/// A cell's assets by name. They cannot be pruned from the cache until this value is dropped.
pub type Assets = indexmap::IndexMap<String, UnpackedAsset>;
/// The digest and size of each of a cell's assets, by name.
pub type Contents = indexmap::IndexMap<String, Content>;

/// Fetches all of a cell's assets into the cache, in parallel.
pub fn prefetch(context: &Context, plan: &Plan, report: &Reporter) -> Result<Contents> {
    let fetch_one = |asset: &PlannedAsset| {
        Ok((
            asset.name.clone(),
            fetch(context, plan, asset, report)?.content,
        ))
    };
    schedule::parallel(&plan.assets, fetch_one)
        .into_iter()
        .collect()
}

/// Returns a cell's assets, unmodified, and copies them into their `into` directories.
///
/// An asset that is listed in `known` keeps that content, even if its source has changed since.
pub fn provide(
    context: &Context,
    plan: &Plan,
    known: &Contents,
    report: &Reporter,
) -> Result<Assets> {
    remove_obsolete_copies(plan, report)?;
    let fetch_one = |asset: &PlannedAsset| {
        let sha256 = known.get(&asset.name).map(|content| content.sha256);
        let tree = in_asset_context(asset, find_or_fetch(context, plan, asset, sha256, report))?;
        merge_into(asset, &tree, plan, report)?;
        Ok((asset.name.clone(), tree))
    };
    schedule::parallel(&plan.assets, fetch_one)
        .into_iter()
        .collect()
}

/// Returns one unpacked asset, and downloads it first if the cache has no current copy.
pub fn fetch(
    context: &Context,
    plan: &Plan,
    asset: &PlannedAsset,
    report: &Reporter,
) -> Result<UnpackedAsset> {
    in_asset_context(asset, find_or_fetch(context, plan, asset, None, report))
}

/// Copies an asset into its `into` directory, if it has one.
pub fn merge_into(
    asset: &PlannedAsset,
    tree: &UnpackedAsset,
    plan: &Plan,
    report: &Reporter,
) -> Result<()> {
    asset.into.iter().try_for_each(|into| {
        in_asset_context(
            asset,
            merge::merge(asset, tree, &plan.in_workdir(into), plan, report),
        )
    })
}

/// Adds the asset's name and its place in the manifest to an error.
fn in_asset_context<T>(asset: &PlannedAsset, result: Result<T>) -> Result<T> {
    result.map_err(|error| match error.exit() {
        Exit::Interrupted => error,
        _ => error
            .context(format!("the asset {}", asset.name))
            .at(&asset.origin),
    })
}

/// Returns an unmodified tree of the asset from the cache, or creates one.
fn find_or_fetch(
    context: &Context,
    plan: &Plan,
    asset: &PlannedAsset,
    known: Option<Digest>,
    report: &Reporter,
) -> Result<UnpackedAsset> {
    let store = &context.store;
    let fetcher = AssetFetcher::new(context, plan, asset);
    let unpacker = Unpacker::new(asset);
    let known_digest = || known.or_else(|| fetcher.known_digest());
    let find = |sha256: Option<Digest>, report: &Reporter| {
        sha256.map_or(Ok(None), |sha256| unpacker.find(sha256, store, report))
    };
    // Holding the download also marks it as used, so the cache keeps it as long as its tree.
    let hold = |sha256: &Digest| store.lock_shared(&fetcher.blob_path(sha256), "an asset", report);
    let _hold = known_digest().as_ref().map(hold).transpose()?;
    if let Some(tree) = find(known_digest(), report)? {
        return check_size(tree, asset);
    }
    // The lookup above has already reported any modified copy, so the next lookup is muted.
    let muted = report.muted();
    let what = format!("the asset {}", asset.name);
    let create = || fetch_and_unpack(&fetcher, &unpacker, known_digest(), store, report);
    let tree = store.get_or_create(
        &fetcher.id,
        &what,
        report,
        || find(known_digest(), &muted),
        create,
    )?;
    check_size(tree, asset)
}

/// Unpacks the cached download that has the `known` digest, or else a new download.
fn fetch_and_unpack(
    fetcher: &AssetFetcher<'_>,
    unpacker: &Unpacker<'_>,
    known: Option<Digest>,
    store: &Store,
    report: &Reporter,
) -> Result<UnpackedAsset> {
    let asset = fetcher.asset;
    let mut fetched = known.and_then(|sha256| {
        let size = fetcher.blob_path(&sha256).metadata().ok()?.len();
        Some(FetchedContent {
            content: Content { sha256, size },
            unpacked: None,
        })
    });
    let earlier = fetcher.last_download();
    // A download that was already in the cache may be damaged, so its digest is checked once.
    let mut needs_check = fetched.is_some() || earlier.is_some();
    loop {
        let FetchedContent { content, unpacked } = fetched
            .take()
            .map_or_else(|| fetcher.fetch(unpacker, report), Ok)?;
        let blob = fetcher.blob_path(&content.sha256);
        let _hold = store.lock_shared(&blob, "an asset", report)?;
        if let Some(tree) = unpacker.find(content.sha256, store, &report.muted())? {
            return Ok(tree);
        }
        let unpacked = match unpacked {
            Some(done) => Ok(done),
            // The digest was not known early enough to hold the download, and a prune removed it.
            None if !blob.exists() => continue,
            None if std::mem::take(&mut needs_check) && !content.sha256.matches_file(&blob)? => {
                report.note(Note::new(
                    "asset",
                    format!(
                        "the cached download of {} is damaged, so it is fetched again",
                        asset.name
                    ),
                ));
                files::remove(&blob)?;
                continue;
            }
            None => {
                let draft = store.temp_dir()?;
                unpacker
                    .unpack(&blob, draft.path())
                    .map(|unpacked| (draft, unpacked))
            }
        };
        let tree = unpacked.and_then(|(draft, unpacked)| {
            unpacker.publish(draft.path(), unpacked, content, store, report)
        });
        // Without a checksum, the download may be an error page. Forget it, so that it is not
        // reused for the rest of the period.
        if tree.is_err() && asset.settings.md5.is_none() {
            fetcher.restore(earlier.as_ref())?;
        }
        return tree;
    }
}

/// Checks the manifest's `size`. A cached asset is found by its digest alone, so without this check
/// a wrong `size` would fail only on machines that have to download the asset.
fn check_size(tree: UnpackedAsset, asset: &PlannedAsset) -> Result<UnpackedAsset> {
    match asset.settings.size {
        Some(size) if size != tree.content.size => Err(Error::setup(format!(
            "it has {} bytes, but `size` says {size}",
            tree.content.size
        ))),
        _ => Ok(tree),
    }
}
