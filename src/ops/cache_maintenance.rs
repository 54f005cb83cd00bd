//! Checks the cache for damaged entries, and keeps it below its size limit.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::assets;
use crate::base::diagnostic::Result;
use crate::base::event::{Event, Note};
use crate::base::process::interrupt;
use crate::base::size::Size;
use crate::base::time::TimeLimit;
use crate::cache::context::Context;
use crate::cache::store::prune::Policy;
use crate::manifest::Manifest;

/// The result of checking the cache.
pub struct VerifySummary {
    /// The number of entries that were checked.
    pub checked: usize,
    /// Each damaged entry, and whether it was removed. An entry that is in use cannot be removed.
    pub damaged: Vec<(PathBuf, bool)>,
}

/// Checks every entry, and removes the damaged ones.
pub fn verify(context: &Context) -> Result<VerifySummary> {
    let Context { store, report, .. } = context;
    let entries = store.entries();
    let mut damaged: Vec<PathBuf> = Vec::new();
    for entry in &entries {
        interrupt::check()?;
        report.progress(format!("checking {}", entry.kind()));
        if entry.is_damaged() {
            damaged.push(entry.path.clone());
        }
    }
    interrupt::check()?;
    damaged.extend(assets::modified_trees(store));
    let removed = damaged
        .into_iter()
        .map(|path| store.evict(&path).map(|was_removed| (path, was_removed)));
    let verified = VerifySummary {
        checked: entries.len(),
        damaged: removed.collect::<Result<_>>()?,
    };
    report.emit(Event::Idle);
    Ok(verified)
}

/// Returns the time that is `age` before the present.
pub fn time_ago(TimeLimit(age): TimeLimit, context: &Context) -> Option<SystemTime> {
    // File times come from the real clock, so `ENVGRID_NOW` is used only if it is later than that.
    // It can make files look older, but never newer.
    let seconds = context.host.now.as_second().try_into().unwrap_or_default();
    let now = SystemTime::now().max(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
    now.checked_sub(age)
}

/// Returns the smallest `cache.max-size` of any cell.
pub fn declared_max_size(manifest: &Manifest) -> Option<Size> {
    manifest
        .cells
        .iter()
        .map(|cell| manifest.settings(&cell.id, false))
        .filter_map(|settings| settings.cache.max_size)
        .min()
}

/// Prunes the cache to `max_size`, if this command has added to it. Entries that have been used
/// since `started` are kept.
pub fn trim(context: &Context, max_size: Size, started: SystemTime) {
    if !context.store.may_have_grown() || interrupt::count() > 0 {
        return;
    }
    let policy = Policy {
        max_size: Some(max_size),
        keep_used_since: Some(started),
        ..Policy::default()
    };
    let problem = match context.store.prune(&policy) {
        Ok(pruned) if pruned.size <= max_size.0 => return,
        Ok(pruned) => format!("the entries that are in use take {}", Size(pruned.size)),
        Err(error) => error.message().to_owned(),
    };
    let message = format!("the cache is still larger than its max-size of {max_size}: {problem}");
    context.report.note(Note::new("cache", message));
}
