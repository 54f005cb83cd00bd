//! Keeps a step that writes to its installed files from changing the result of another cell.

use std::time::SystemTime;

use super::Environment;
use super::state::State;
use crate::base::diagnostic::{Error, Result};
use crate::base::event::Note;
use crate::base::file_lock::FileLock;
use crate::base::files;
use crate::cache::listing::LinkMode;
use crate::cell::inputs::CellInputs;
use crate::cell::integrity::{self, Checked, InstalledFiles};
use crate::deps::resolution::Resolution;

impl Environment<'_> {
    pub(super) fn link_mode(&self) -> LinkMode {
        let best = || LinkMode::best_for(self.cell.context.store.root());
        self.required_link_mode().unwrap_or_else(best)
    }

    /// Returns the mode that the user chose, or that a write to a shared file made necessary.
    pub(super) fn required_link_mode(&self) -> Option<LinkMode> {
        if self.dir.copy_marker().exists() {
            return Some(LinkMode::Copy);
        }
        self.cell.context.link_mode
    }

    /// Returns the files of the cell's packages, without those of its local projects.
    fn package_files(&self) -> InstalledFiles {
        InstalledFiles::read(&self.env, |name| self.resolution.lock.get(name).is_some())
    }

    /// Returns the period of the last check.
    fn last_check(&self) -> Checked {
        Checked::read(self.dir).unwrap_or(Checked::NEVER)
    }

    /// Replaces the environment's hard links with copies, for a command that envgrid does not
    /// supervise. Such a command may write to the files, and only a quick check precedes it.
    pub fn unshare_files(&self) -> Result<()> {
        let read_state = || files::read_json::<State>(&self.state_file);
        // While the cell's steps are running, they do the checking.
        if !read_state().is_some_and(|state| state.is_linked)
            || !self.cell.resources.directory_lock.is_held()
                && FileLock::is_held_elsewhere(&self.cell.plan.dir.lock_file())
        {
            return Ok(());
        }
        self.sync()?;
        let Some(mut state) = read_state() else {
            return Ok(());
        };
        if self.cell.context.link_mode == Some(LinkMode::Hardlink) {
            return Ok(());
        }
        let checked = Checked::begin();
        match self.package_files().unshare_all() {
            // Nothing can write to these files either.
            Err(error) if files::is_read_only_error(&error) => return Ok(()),
            result => result?,
        }
        checked.until_now().write(self.dir);
        state.is_linked = false;
        Ok(files::write_json(&self.state_file, &state)?)
    }

    /// Describes the files whose content has changed since the last check, if there are any.
    pub(super) fn describe_damage(&self) -> Option<String> {
        let checked = Checked::begin();
        let store = &self.cell.context.store;
        let damaged = self
            .package_files()
            .damaged(self.last_check(), store)
            .ok()?;
        if damaged.is_empty() {
            checked.write(self.dir);
            return None;
        }
        Some(format!(
            "{} changed outside envgrid",
            integrity::describe(&damaged)
        ))
    }
}

/// Calls `run_steps`, and then repairs the shared files that changed meanwhile. If another cell
/// may have changed them, the result cannot be trusted, and the steps run again on copies.
pub fn run_and_repair_shared_files<T>(
    cell: &CellInputs<'_>,
    resolution: &Resolution,
    mut run_steps: impl FnMut() -> T,
) -> Result<T> {
    let dir = &cell.plan.dir;
    let packages = Environment::dependencies_only(cell, resolution);
    let sync = || Ok::<_, Error>(Environment::new(cell, resolution)?.sync()?);
    if !files::read_json::<State>(&packages.state_file).is_some_and(|state| state.is_linked) {
        return Ok(run_steps());
    }
    let (store, report) = (&cell.context.store, &cell.report);
    let (mut checked, installed) = (Checked::begin(), packages.package_files());
    // Other cells may have run their steps since this one was prepared.
    let prepared = packages.last_check();
    if !installed
        .changed(prepared, prepared.start, store)?
        .is_empty()
    {
        sync()?;
        checked = packages.last_check();
    }
    let (writing, started) = (store.begin_writing(), SystemTime::now());
    let permissions = installed.read_permissions();
    let result = run_steps();
    let restored = installed.restore_permissions(&permissions)?;
    // After Ctrl-C, the next use of the files checks them.
    let mut written = installed
        .changed(checked, started, store)
        .unwrap_or_default();
    written.retain(|file| !file.is_replaced);
    if written.is_empty() && restored.is_empty() {
        checked.write(dir);
        return Ok(result);
    }

    let change = match restored.first() {
        Some(path) if written.is_empty() => format!("changed the permissions of {path}"),
        _ => format!("wrote to {}", integrity::describe(&written)),
    };
    let is_alone = writing.is_alone();
    let message = if is_alone {
        format!("a step {change}, which cells share, so this cell gets copies from now on")
    } else {
        format!(
            "this cell or another {change}, which cells share, so the steps run again on copies"
        )
    };
    report.note(Note::new("shared-file", message));
    files::write(&dir.copy_marker(), "")?;
    written.retain(|file| file.is_damaged);
    if let Err(failure) = packages.repair(&installed, written) {
        report.detail(Error::from(failure).to_string());
    }
    drop(writing);
    if is_alone {
        return Ok(result);
    }
    sync()?;
    // The other cell may have written again while the files were copied.
    if packages.describe_damage().is_some() {
        sync()?;
    }
    Ok(run_steps())
}
