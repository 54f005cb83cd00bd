//! Decides when a cell's lock is used, and when it is written again.

mod file;

use serde::Serialize;

use self::file::LockFile;
use super::Resolution;
use super::locked::LockedResolver;
use crate::base::compare::{self, Change};
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::event::{Event, Note};
use crate::base::{durable, paths, text};
use crate::cell::environment::ImportCheck;
use crate::cell::inputs::CellInputs;
use crate::deps::pylock::ResolvedPackages;
use crate::deps::requirements::Role;
use crate::manifest::matrix::Requires;
use crate::plan::Plan;
use crate::project_lock::{self, Refusal};
use crate::python::{Name, Version};

/// The state in which `envgrid lock` found or left a cell's lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Current,
    Missing,
    Stale,
    Written,
}

/// Returns the path of the cell's lock, relative to the manifest.
pub fn name(plan: &Plan) -> String {
    paths::relative(&plan.lock_file(), plan.root())
}

/// Returns the name and the state of the project's own lock, if the cell needs no lock besides it.
/// envgrid only checks such a lock, and never writes it.
pub fn check_project_lock(cell: &CellInputs<'_>) -> Result<Option<(String, Status)>> {
    let CellInputs { plan, report, .. } = cell;
    let (status, error) = match LockedResolver::new(cell) {
        Ok(Some(locked))
            if locked.is_complete()
                || super::resolve_within_project_lock(&locked, cell)?.is_some() =>
        {
            let name = locked.lock_name();
            report.info(format!(
                "{name} is up to date, and has all of the cell's packages"
            ));
            return Ok(Some((name.to_owned(), Status::Current)));
        }
        Ok(_) => return Ok(None),
        Err(Refusal::Missing(error)) => (Status::Missing, error),
        Err(Refusal::Stale(error)) => (Status::Stale, error),
        Err(Refusal::Other(error)) => return Err(error),
    };
    report.emit(Event::Error(&error));
    Ok(project_lock::get_name(plan).map(|name| (name, status)))
}

/// Returns the resolution in the cell's lock, if the cell should use it.
///
/// With `--locked`, a missing or stale lock is an error. Without it, only a minimal cell uses its
/// lock, and only if the lock is up to date.
pub fn load(cell: &CellInputs<'_>) -> Result<Option<Resolution>> {
    let CellInputs { plan, report, .. } = cell;
    if !plan.locked && plan.cell.requires != Requires::Minimal {
        return Ok(None);
    }
    match read_if_current(cell)? {
        Ok(lock_file) => {
            report.note(Note::new(
                "locked",
                format!("the versions come from {}", name(plan)),
            ));
            note_untried(cell, &lock_file);
            Ok(Some(lock_file.resolution))
        }
        Err((_, reason)) if plan.locked => Err(create_lock_error(Exit::Setup, &reason, plan)),
        Err((Status::Missing, _)) => Ok(None),
        Err((_, reason)) => {
            report.note(Note::new(
                "stale-lock",
                format!("{reason}; resolving without it"),
            ));
            Ok(None)
        }
    }
}

/// Reports whether the cell has a lock that matches its inputs.
pub fn check(cell: &CellInputs<'_>) -> Result<Status> {
    let CellInputs { plan, report, .. } = cell;
    let Err((status, reason)) = read_if_current(cell)? else {
        report.info(format!("{} is up to date", name(plan)));
        return Ok(Status::Current);
    };
    report.emit(Event::Error(&create_lock_error(
        Exit::Failed,
        &reason,
        plan,
    )));
    Ok(status)
}

/// Updates the cell's lock to match its inputs. Unless `upgrade` is true, a version changes only if
/// it has to.
pub fn write(cell: &CellInputs<'_>, upgrade: bool) -> Result<Status> {
    let CellInputs { plan, report, .. } = cell;
    let report_current = |lock_file: &LockFile| {
        report.info(format!("{} is up to date", name(plan)));
        note_untried(cell, lock_file);
        Ok(Status::Current)
    };
    let old = LockFile::read(plan)?;
    if let Some(old) = old
        .as_ref()
        .filter(|old| !upgrade && old.staleness(cell).is_none())
    {
        return report_current(old);
    }
    let prefer = match &old {
        Some(old) if !upgrade => Some(select_preferred_packages(&old.resolution.lock, cell)),
        _ => None,
    };
    let new = LockFile::new(
        super::resolve_without_lock(cell, prefer.as_ref(), ImportCheck::new(cell))?,
        cell,
    )?;
    if let Some(old) = old
        .as_ref()
        .filter(|old| old.differs_only_in_dates(&new, cell))
    {
        return report_current(old);
    }
    durable::write(&plan.lock_file(), new.render(cell))?;

    let lock = &new.resolution.lock;
    report.info(format!(
        "wrote {}: {}",
        name(plan),
        text::count(lock.packages.len(), "package")
    ));
    if let Some(old) = &old {
        if let Some(reason) = old.target_mismatch(cell) {
            report.note(Note::new(
                "lock-target",
                format!("replaced a lock that is for {reason}"),
            ));
        }
        for change in &describe_changes(&old.resolution.lock, lock) {
            report.info(change);
        }
    }
    note_untried(cell, &new);
    Ok(Status::Written)
}

/// Reads the cell's lock. The inner error says that the lock is missing or stale, and why.
fn read_if_current(cell: &CellInputs<'_>) -> Result<Result<LockFile, (Status, String)>> {
    let name = name(cell.plan);
    let Some(lock_file) = LockFile::read(cell.plan)? else {
        return Ok(Err((Status::Missing, format!("{name} is missing"))));
    };
    Ok(match lock_file.staleness(cell) {
        Some(reason) => Err((Status::Stale, format!("{name} is stale: {reason}"))),
        None => Ok(lock_file),
    })
}

fn create_lock_error(exit: Exit, reason: &str, plan: &Plan) -> Error {
    let error = Error::new(exit, reason);
    if plan.moved {
        return error
            .hint("a lock is for its cell's own platform, so --locked cannot be used with --here");
    }
    error.hint(format!("run `{}` to write it", plan.command("lock")))
}

fn note_untried(cell: &CellInputs<'_>, lock_file: &LockFile) {
    if lock_file.is_untried() {
        let message = format!(
            "the versions in {} were not tried; to try them, run `{}` on a machine that can run \
             the cell",
            name(cell.plan),
            cell.plan.command("lock").word("--upgrade")
        );
        cell.report.note(Note::new("untried-lock", message));
    }
}

/// Returns the locked packages whose versions a new resolution should prefer. A minimal cell's
/// floors are left out, because they must follow the requirements down as well as up.
fn select_preferred_packages(lock: &ResolvedPackages, cell: &CellInputs<'_>) -> ResolvedPackages {
    let is_floor = |name: &Name| {
        let mut active = cell.inputs.active(&cell.target);
        cell.plan.cell.requires == Requires::Minimal
            && active.any(|declared| {
                declared.role == Role::Runtime
                    && !declared.constraint
                    && declared.name() == Some(name)
            })
    };
    ResolvedPackages {
        packages: lock
            .packages
            .iter()
            .filter(|package| !is_floor(&package.name))
            .cloned()
            .collect(),
    }
}

fn describe_changes(old: &ResolvedPackages, new: &ResolvedPackages) -> Vec<String> {
    let line = |(name, change): (&Name, Change<'_, Version>)| match change {
        Change::Replaced(old, new) => format!("changed {name} {old} -> {new}"),
        Change::Removed(old) => format!("removed {name} {old}"),
        Change::Added(new) => format!("added {name} {new}"),
    };
    compare::changes(&old.versions(), &new.versions())
        .map(line)
        .collect()
}
