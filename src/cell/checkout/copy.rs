//! Maintains a cell's own copy of the sources, for `workdir = "copy"`. The copy is brought up to
//! date whenever it is used, unless a build or a step is at work in it.

use std::path::{Path, PathBuf};

use super::git;
use super::mirror::{EntryKind, Mirror, Selection};
use crate::base::diagnostic::Result;
use crate::base::event::{Note, Reporter};
use crate::base::file_lock::FileLock;
use crate::base::host::Vars;
use crate::base::{files, paths};
use crate::plan::Plan;

/// The file next to the copy that lists what was copied.
pub(super) const INDEX_FILE: &str = "copied-v2.json";
/// The file next to the copy that identifies the state of the repository that was copied.
const REPOSITORY_FILE: &str = "copied-repository-v1.json";

/// Brings the cell's copy of the sources up to date. Does nothing if the cell works in the
/// checkout.
pub fn refresh(plan: &Plan, vars: &Vars, report: &Reporter) -> Result<()> {
    let (root, copy) = (plan.root(), plan.workdir());
    if copy == root {
        return Ok(());
    }
    // A run that starts now waits here, so its steps never see a copy that is being changed.
    let _lock = FileLock::exclusive(&plan.dir.join(".copy.lock"), "the cell's copy", report)?;
    let index = plan.dir.join(INDEX_FILE);
    if index.exists() && FileLock::is_held_elsewhere(&plan.dir.lock_file()) {
        report.note(Note::new(
            "busy",
            "the cell's copy of the sources is not updated, because another envgrid process is using the cell",
        ));
        return Ok(());
    }
    // Without an index, nothing tells the copies of deleted files from the output of steps.
    if !index.exists() {
        files::remove(&copy)?;
    }
    let mut selection = select_sources(root, vars);
    let mut shared = list_shared_directories(plan);
    shared.retain(|directory| {
        copy.join(directory).is_symlink() || !selection.contains_key(directory)
    });
    selection.retain(|path, _| !shared.iter().any(|directory| path.starts_with(directory)));
    Mirror::open(files::real_path(root), copy.clone(), index).update(&selection)?;
    for directory in shared {
        let link = copy.join(&directory);
        if files::symlink_stamp(&link).is_some() {
            continue;
        }
        fs_err::create_dir_all(root.join(&directory))?;
        let linked = fs_err::create_dir_all(link.with_file_name(""))
            .and_then(|()| files::link(&root.join(&directory), &link));
        if let Err(error) = linked {
            let name = directory.display();
            report.note(Note::new(
                "cache",
                format!(
                    "cannot link {name} to the checkout, so this cell does not share it: {error}"
                ),
            ));
        }
    }
    let (stamps, stamp_file) = (
        git::read_repository_stamps(root),
        plan.dir.join(REPOSITORY_FILE),
    );
    let is_missing = !stamps.is_empty() && !copy.join(".git").is_dir();
    if is_missing || files::read_json(&stamp_file).as_ref() != Some(&stamps) {
        files::remove(&stamp_file)?;
        git::copy_repository(root, &copy, vars)?;
        files::write_json(&stamp_file, &stamps)?;
    }
    Ok(())
}

/// Returns the relative paths of `cache.keep`. They are linked to the checkout, so that all cells
/// share what the tests write there, and CI can cache it.
fn list_shared_directories(plan: &Plan) -> Vec<PathBuf> {
    let names = plan.settings.cache.keep.iter();
    names
        .filter(|name| Path::new(name).is_relative() && !name.starts_with('~'))
        .map(|name| paths::normalize(Path::new(name)))
        .filter(|path| !path.starts_with("..") && path.file_name().is_some())
        .collect()
}

/// Selects the files that git tracks, and those that it does not ignore.
pub fn select_sources(root: &Path, vars: &Vars) -> Selection {
    let tracked = git::list_tracked(root, vars).into_iter();
    let is_file = |path: &PathBuf| path.symlink_metadata().is_ok_and(|found| !found.is_dir());
    let tracked = tracked.map(|path| root.join(path)).filter(is_file);
    let mut selection = Selection::new();
    for file in super::sources(root).files().chain(tracked) {
        let path = file.strip_prefix(root).unwrap_or(&file);
        selection.entry(path.to_owned()).or_insert(EntryKind::File);
        let parents = path.ancestors().skip(1);
        for parent in parents.filter(|parent| parent.file_name().is_some()) {
            selection.insert(parent.to_owned(), EntryKind::Directory);
        }
    }
    selection
}
