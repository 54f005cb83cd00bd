//! `envgrid cache`, which inspects, prunes and shares the cache.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::json;

use super::{App, Cells};
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::serde_text::parse;
use crate::base::size::Size;
use crate::base::time::TimeLimit;
use crate::base::{paths, text};
use crate::cache::store::prune::Policy;
use crate::cell::location;
use crate::manifest::Manifest;
use crate::ops::cache_maintenance::{self, VerifySummary};
use crate::ops::remote_sync::{self, Direction};
use crate::report::table;

/// Manage the cache that all projects on this machine share
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid cache prune --older-than 30d")]
pub struct Cache {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the path of the cache directory
    #[command(after_help = "Example:\n  envgrid cache dir")]
    Dir,
    /// Show how much disk space the cache uses
    #[command(after_help = "Example:\n  envgrid cache size")]
    Size,
    /// Check every cache entry, and remove the damaged ones
    #[command(after_help = "Example:\n  envgrid cache verify")]
    Verify,
    /// Remove files left by killed jobs, and the entries that the options select, unless they are
    /// in use
    #[command(after_help = "Example:\n  envgrid cache prune --max-size 5GB")]
    Prune(Prune),
    /// Upload the cells' assets, resolutions and built wheels to `cache.remote`
    #[command(after_help = "Example:\n  envgrid run && envgrid cache push")]
    Push {
        #[command(flatten)]
        cells: Cells,
        /// Also upload the entries that the remote cache already seems to have
        #[arg(long)]
        force: bool,
    },
    /// Download the cells' assets, resolutions and built wheels from `cache.remote`
    #[command(after_help = "Example:\n  envgrid cache pull python=3.12")]
    Pull(Cells),
}

#[derive(clap::Args)]
struct Prune {
    /// Remove every entry that is not in use
    #[arg(long)]
    all: bool,
    /// Remove the entries that have not been used for this long, such as 30d
    #[arg(long, value_name = "TIME", value_parser = parse::<TimeLimit>)]
    older_than: Option<TimeLimit>,
    /// Remove the least recently used entries until the cache fits in this size
    /// [default: cache.max-size]
    #[arg(long, value_name = "SIZE", value_parser = parse::<Size>)]
    max_size: Option<Size>,
}

impl Cache {
    pub fn run(self, app: &App) -> Result<Exit> {
        match self.action {
            Action::Dir => {
                let root = paths::text(app.context.store.root());
                app.show(&root, || root.clone()).map(|()| Exit::Success)
            }
            Action::Size => size(app),
            Action::Verify => verify(app),
            Action::Prune(prune) => prune.run(app),
            Action::Push { cells, force } => transfer(app, &cells, Direction::Push { force }),
            Action::Pull(cells) => transfer(app, &cells, Direction::Pull),
        }
    }
}

fn size(app: &App) -> Result<Exit> {
    let mut kinds = BTreeMap::<&str, u64>::new();
    for entry in app.context.store.entries() {
        *kinds.entry(entry.kind()).or_default() += entry.size;
    }
    let total: u64 = kinds.values().sum();
    let row = |(kind, bytes): (&&str, &u64)| vec![kind.to_string(), Size(*bytes).to_string()];
    let rows: Vec<_> = kinds.iter().chain([(&"total", &total)]).map(row).collect();
    app.show(&json!({ "size": total, "kinds": kinds }), || {
        table::render(&rows)
    })?;
    Ok(Exit::Success)
}

fn verify(app: &App) -> Result<Exit> {
    let VerifySummary { checked, damaged } = cache_maintenance::verify(&app.context)?;
    let line = |(path, was_removed): &(PathBuf, bool)| {
        let action = if *was_removed {
            "removed"
        } else {
            "in use, so not removed"
        };
        format!("{} is damaged: {action}\n", path.display())
    };
    let names: Vec<_> = damaged.iter().map(|(path, _)| paths::text(path)).collect();
    app.show(&json!({ "checked": checked, "damaged": names }), || {
        let lines: String = damaged.iter().map(line).collect();
        format!("{lines}{checked} checked, {} damaged", damaged.len())
    })?;
    Ok(if damaged.is_empty() {
        Exit::Success
    } else {
        Exit::Failed
    })
}

impl Prune {
    fn run(self, app: &App) -> Result<Exit> {
        let host = &app.context.host;
        let source = Manifest::find(app.config.as_deref(), host).ok().flatten();
        let manifest = source.and_then(|source| Manifest::parse(&source, host).ok());
        let declared = || cache_maintenance::declared_max_size(manifest.as_ref()?);
        crate::run::orphan_cleanup::remove(&app.context);
        let mut pruned = app.context.store.prune(&Policy {
            all: self.all,
            unused_since: self
                .older_than
                .and_then(|age| cache_maintenance::time_ago(age, &app.context)),
            max_size: self.max_size.or_else(declared),
            keep_used_since: None,
        })?;
        for orphan in location::orphans_in_env_dirs(manifest.as_ref(), &host.cwd) {
            pruned.remove(&orphan)?;
        }
        app.show(&pruned, || {
            let in_use = (pruned.in_use > 0)
                .then(|| format!("; {} in use", text::count(pruned.in_use, "item")));
            let removed = text::count(pruned.removed, "item");
            format!(
                "removed {removed} ({}); {} left{}",
                Size(pruned.freed),
                Size(pruned.size),
                in_use.unwrap_or_default()
            )
        })?;
        Ok(Exit::Success)
    }
}

fn transfer(app: &App, cells: &Cells, direction: Direction) -> Result<Exit> {
    let mut plans = app.host_plans(cells)?;
    plans.retain(|plan| plan.remote.is_some());
    if plans.is_empty() {
        return Err(Error::usage("no selected cell has a remote cache")
            .hint("set `cache.remote` to s3://bucket/prefix, an https address or a directory"));
    }
    let (rows, exit) = app.for_each_cell(&plans, |plan, report| {
        let tally = remote_sync::sync_cell(&app.context, plan, &report, direction)?;
        report.info(tally.describe(direction));
        Ok(json!({
            "id": plan.cell.id,
            "copied": tally.copied,
            "present": tally.present,
            "missing": tally.missing,
        }))
    });
    app.show(&rows, String::new)?;
    Ok(exit)
}
