//! Fetches the assets of many cells, and writes their checksums into the manifest.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;

use crate::assets::{self, Content};
use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::event::Note;
use crate::base::{paths, schedule, text};
use crate::cache::context::Context;
use crate::manifest::{Manifest, edit};
use crate::plan::{Plan, PlannedAsset};

/// An asset that is in the cache, as `envgrid fetch` prints it.
#[derive(Serialize)]
pub struct FetchedAsset<'a> {
    pub name: &'a str,
    pub path: String,
    #[serde(flatten)]
    content: Content,
    #[serde(skip)]
    asset: &'a PlannedAsset,
}

/// Fetches each distinct asset of the plans once. The downloads run in parallel.
pub fn fetch_assets<'a>(context: &Context, plans: &'a [Plan]) -> Vec<Result<FetchedAsset<'a>>> {
    if let Some(plan) = plans.first()
        && let Err(error) = assets::remove_obsolete_copies(plan, &context.report)
    {
        return vec![Err(error)];
    }
    let mut seen = HashSet::new();
    let distinct: Vec<(&Plan, &PlannedAsset)> = plans
        .iter()
        .flat_map(|plan| plan.assets.iter().map(move |asset| (plan, asset)))
        .filter(|(_, asset)| seen.insert(Digest::of(&asset.describe())))
        .collect();
    schedule::parallel(&distinct, |&(plan, asset)| {
        let tree = assets::fetch(context, plan, asset, &context.report)?;
        assets::merge_into(asset, &tree, plan, &context.report)?;
        Ok(FetchedAsset {
            name: &asset.name,
            path: paths::text(&tree.path),
            content: tree.content,
            asset,
        })
    })
}

/// Adds a `sha256` to each asset in the manifest that has none, unless its URL depends on the cell.
pub fn write_checksums(
    fetched: &[FetchedAsset<'_>],
    manifest: &Manifest,
    context: &Context,
) -> Result<()> {
    let mut checksums = BTreeMap::new();
    let mut names = BTreeSet::new();
    for FetchedAsset {
        name,
        asset,
        content,
        ..
    } in fetched
    {
        if asset.settings.sha256.is_some() {
            continue;
        }
        if asset.differs_by_cell() {
            let message = format!(
                "cannot write a sha256 for {name}, because its URL depends on the cell; this \
                 download has the sha256 {}",
                content.sha256
            );
            context.report.note(Note::new("asset", message));
        } else {
            checksums.insert(
                (asset.origin.range.start, asset.origin.range.end),
                content.sha256,
            );
            names.insert(name);
        }
    }
    if !checksums.is_empty() {
        edit::add_checksums(manifest, &checksums, &context.host)?;
        context.report.info(format!(
            "{}: wrote the sha256 of {}",
            manifest.source.name,
            text::join(names, ", ")
        ));
    }
    Ok(())
}
