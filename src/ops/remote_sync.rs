//! Implements `cache push` and `cache pull` for one cell.
//!
//! Both only copy between the local and the remote cache. They never contact an index, or the
//! server that an asset comes from.

use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::event::{Note, Reporter};
use crate::cache::context::Context;
use crate::cache::remote::Remote;
use crate::cache::store::Bucket;
use crate::cell::inputs::CellInputs;
use crate::cell::load;
use crate::cell::wheels::WheelBuild;
use crate::deps::resolution::Resolution;
use crate::plan::Plan;
use crate::resolve;
use crate::tools::interpreter;

/// Whether entries are copied to the remote cache or from it.
#[derive(Clone, Copy)]
pub enum Direction {
    Push { force: bool },
    Pull,
}

/// The names of the cell's assets, resolution and wheels, grouped by what happened to them.
#[derive(Default)]
pub struct TransferSummary {
    pub copied: Vec<String>,
    /// These were already at the destination.
    pub present: Vec<String>,
    /// These were not copied, because the source does not have them or the remote is down.
    pub missing: Vec<String>,
}

impl TransferSummary {
    /// Describes the transfer in one line.
    pub fn describe(&self, direction: Direction) -> String {
        let (done, not_done) = match direction {
            Direction::Push { .. } => ("pushed", "not pushed"),
            Direction::Pull => ("pulled", "not pulled"),
        };
        let lists = [
            (done, &self.copied),
            ("already there:", &self.present),
            (not_done, &self.missing),
        ];
        let parts: Vec<_> = lists
            .iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(label, names)| format!("{label} {}", names.join(", ")))
            .collect();
        if parts.is_empty() {
            "nothing to share".to_owned()
        } else {
            parts.join("; ")
        }
    }
}

struct Transfer<'a> {
    remote: Remote<'a>,
    direction: Direction,
    summary: TransferSummary,
}

enum TransferOutcome {
    Copied,
    Present,
    Missing,
}

/// Pushes or pulls the cell's assets, resolution and built wheels. Does nothing if the cell has no
/// remote cache.
pub fn sync_cell(
    context: &Context,
    plan: &Plan,
    report: &Reporter,
    direction: Direction,
) -> Result<TransferSummary> {
    let Some(remote) = plan.remote_cache(context, report) else {
        return Ok(TransferSummary::default());
    };
    if remote.is_read_only() && matches!(direction, Direction::Push { .. }) {
        return Err(
            Error::usage(format!("the remote cache {} is read-only", remote.name))
                .hint("push to the s3:// URL or the directory that holds its files"),
        );
    }
    let mut transfer = Transfer {
        remote,
        direction,
        summary: TransferSummary::default(),
    };
    for asset in &plan.assets {
        let name = format!("the asset {}", asset.name);
        match &asset.settings.sha256 {
            Some(sha256) => transfer.track(name, |transfer| transfer.copy_asset(sha256))?,
            None => report.note(Note::new(
                "remote",
                format!("{name} has no sha256, so it is not shared"),
            )),
        }
    }
    match interpreter::find(&plan.python(), plan.root(), context) {
        Ok(_) => transfer.copy_packages(&load::for_running(context, plan, report.clone())?)?,
        Err(error) => report.note(Note::new(
            "remote",
            format!("no wheels are shared: {}", error.message()),
        )),
    }
    Ok(transfer.summary)
}

impl Transfer<'_> {
    /// Calls `copy`, and adds `name` to the list in the summary that matches the outcome.
    fn track(
        &mut self,
        name: String,
        copy: impl FnOnce(&Self) -> Result<TransferOutcome>,
    ) -> Result<()> {
        self.remote.report.progress(format!("copying {name}"));
        let list = match copy(self)? {
            TransferOutcome::Copied => &mut self.summary.copied,
            TransferOutcome::Present => &mut self.summary.present,
            TransferOutcome::Missing => &mut self.summary.missing,
        };
        list.push(name);
        Ok(())
    }

    fn push_outcome(&self, was_sent: bool) -> TransferOutcome {
        match (self.remote.is_unavailable(), was_sent) {
            (true, _) => TransferOutcome::Missing,
            (_, true) => TransferOutcome::Copied,
            _ => TransferOutcome::Present,
        }
    }

    fn copy_asset(&self, content: &Digest) -> Result<TransferOutcome> {
        let store = &self.remote.context.store;
        let report = self.remote.report;
        let blob = store.blob(Bucket::Assets, content);
        let _in_use = store.lock_shared(&blob, "an asset", report)?;
        // The lock makes sure that an asset is copied only once, even if several cells use it.
        let _lock = store.lock(&Digest::of_kind("share", content), "the same asset", report)?;
        Ok(match (self.direction, blob.exists()) {
            (Direction::Push { force }, true) => {
                self.push_outcome(self.remote.push_blob(Bucket::Assets, content, force)?)
            }
            (Direction::Pull, true) => TransferOutcome::Present,
            (Direction::Pull, false) if self.remote.pull_blob(Bucket::Assets, content)? => {
                TransferOutcome::Copied
            }
            _ => TransferOutcome::Missing,
        })
    }

    /// Copies the cell's resolution unless it has a lock, and then its built wheels.
    fn copy_packages(&mut self, cell: &CellInputs<'_>) -> Result<()> {
        let store = &cell.context.store;
        let key = resolve::key(cell, None);
        let mut resolution: Option<Resolution> = resolve::lockfile::load(cell)?;
        if resolution.is_none() && cell.inputs.active(&cell.target).next().is_some() {
            self.track("the resolution".to_owned(), |transfer| {
                resolution = store.read(Bucket::Resolutions, &key);
                Ok(match (transfer.direction, &resolution) {
                    (Direction::Push { .. }, None) => TransferOutcome::Missing,
                    (Direction::Push { .. }, Some(cached)) => {
                        let was_sent =
                            transfer
                                .remote
                                .push_document(Bucket::Resolutions, &key, cached)?;
                        transfer.push_outcome(was_sent)
                    }
                    (Direction::Pull, Some(_)) => TransferOutcome::Present,
                    (Direction::Pull, None) => {
                        resolution = transfer.remote.pull_document(Bucket::Resolutions, &key);
                        let Some(pulled) = &resolution else {
                            return Ok(TransferOutcome::Missing);
                        };
                        store.write(Bucket::Resolutions, &key, pulled)?;
                        TransferOutcome::Copied
                    }
                })
            })?;
        }
        let Some(Resolution {
            lock,
            without_compiler,
            ..
        }) = resolution
        else {
            return Ok(());
        };
        let builds = cell.builds(&lock.versions(), &without_compiler);
        for build in lock
            .packages
            .iter()
            .filter_map(|package| WheelBuild::new(cell, package, &builds))
        {
            let name = format!("the wheel of {}", build.package.name);
            self.track(name, |transfer| transfer.copy_wheel(&build))?;
        }
        Ok(())
    }

    fn copy_wheel(&self, build: &WheelBuild<'_>) -> Result<TransferOutcome> {
        Ok(match (self.direction, build.cached()?) {
            (Direction::Push { force }, Some((built, _in_use))) => {
                let sent_wheel = self
                    .remote
                    .push_blob(Bucket::Wheels, &built.sha256, force)?;
                let sent_document =
                    self.remote
                        .push_document(Bucket::Wheels, &build.key, &built)?;
                self.push_outcome(sent_wheel || sent_document)
            }
            (Direction::Pull, Some(_)) => TransferOutcome::Present,
            (Direction::Pull, None) if build.pull(&self.remote)?.is_some() => {
                TransferOutcome::Copied
            }
            _ => TransferOutcome::Missing,
        })
    }
}
