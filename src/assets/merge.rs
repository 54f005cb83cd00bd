//! Copies an asset into the project directory that its `into` key names, next to the user's own
//! files, and removes the copies when the manifest no longer has that key.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::unpacked::UnpackedAsset;
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::event::{Note, Reporter};
use crate::base::file_lock::FileLock;
use crate::base::files::{Stamp, symlink_stamp};
use crate::base::walk::Walk;
use crate::base::{files, interruptible, paths};
use crate::manifest::asset::Asset;
use crate::plan::{Plan, PlannedAsset, STATE_DIRECTORY};

/// The directory, in the checkout's state directory, that has one [`MergedFiles`] for each `into`.
const MERGE_STATE_DIRECTORY: &str = ".into-v1";

/// The list of an asset's files in the `into` directory, which is saved between runs.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct MergedFiles {
    declaration: Option<Declaration>,
    /// The fingerprint of the unpacked asset that the files were copied from.
    tree: Option<Digest>,
    /// The files that envgrid wrote. Each one is listed before it is written and gets its stamp
    /// afterwards, so an interrupted copy is still known to be envgrid's.
    ours: BTreeMap<String, Option<Stamp>>,
    /// The user's files that already existed with the same content as the asset's.
    theirs: BTreeMap<String, Option<Stamp>>,
    /// The status change time and the digest of each file. They reveal a write that keeps the stamp.
    contents: BTreeMap<String, (SystemTime, Digest)>,
    /// The directories that envgrid created, relative to the manifest.
    directories: BTreeSet<String>,
}

/// The `into` key for which files were copied.
#[derive(PartialEq, Serialize, Deserialize)]
struct Declaration {
    manifest_name: String,
    asset_name: String,
    /// The value of `into`, before its templates are filled in.
    template: Option<String>,
    /// The directory that has the copies, relative to the manifest.
    directory: String,
}

impl Declaration {
    /// Returns whether it is from the manifest of `plan`, and no cell there has it any longer.
    fn is_obsolete(&self, plan: &Plan) -> bool {
        let manifest = &plan.manifest;
        let settings = manifest
            .cells
            .iter()
            .map(|cell| manifest.settings(&cell.id, false));
        let mut assets = settings
            .chain([&plan.settings])
            .filter_map(|settings| settings.assets.get(&self.asset_name));
        self.manifest_name == paths::file_name(&manifest.source.path)
            && assets.all(|asset| get_template(asset) != self.template)
    }
}

fn get_template(asset: &Asset) -> Option<String> {
    asset.into.as_deref().map(ToString::to_string)
}

impl MergedFiles {
    /// Returns whether the metadata of `file` shows that nothing has written to it.
    fn is_untouched(&self, into: &Path, file: &str, stamp: Option<Stamp>) -> bool {
        into.join(file).symlink_metadata().is_ok_and(|metadata| {
            let content = self.contents.get(file);
            stamp == Some(files::stamp(&metadata))
                && content.is_none_or(|(time, _)| *time == files::last_change(&metadata))
        })
    }

    /// Returns whether `file` has the content that envgrid wrote.
    fn is_unchanged(&self, into: &Path, file: &str, stamp: Option<Stamp>) -> Result<bool> {
        if self.is_untouched(into, file, stamp) {
            return Ok(true);
        }
        let path = into.join(file);
        match self.contents.get(file) {
            Some((_, digest)) if !path.is_symlink() => Ok(digest.matches_file(&path)?),
            _ => Ok(false),
        }
    }

    /// Records that `file` has the content with this `digest`, and returns its stamp.
    fn record_content(&mut self, into: &Path, file: &str, digest: Digest) -> Result<Option<Stamp>> {
        let metadata = fs_err::symlink_metadata(into.join(file))?;
        self.contents
            .insert(file.to_owned(), (files::last_change(&metadata), digest));
        Ok(Some(files::stamp(&metadata)))
    }

    /// Removes the copies for which `is_obsolete` is true, and the created directories that are then
    /// empty. A copy that was edited stays, and is the user's from now on.
    fn remove_copies(
        &self,
        into: &Path,
        is_obsolete: impl Fn(&str) -> bool,
        plan: &Plan,
        report: &Reporter,
    ) -> Result<()> {
        for (file, stamp) in self.ours.iter().filter(|(file, _)| is_obsolete(file)) {
            let path = into.join(file);
            if self.is_unchanged(into, file, *stamp)? {
                files::remove(&path)?;
            } else if path.exists() {
                let message = format!(
                    "{} no longer belongs to an asset, but it was changed, so it is kept",
                    paths::relative(&path, plan.root())
                );
                report.note(Note::new("asset", message));
            }
        }
        for directory in self.directories.iter().rev() {
            // This fails if the directory is not empty.
            std::fs::remove_dir(plan.root().join(directory)).ok();
        }
        Ok(())
    }
}

fn lock_state(state_file: &Path, report: &Reporter) -> Result<FileLock> {
    FileLock::exclusive(
        &state_file.with_extension("lock"),
        "an asset's directory",
        report,
    )
}

/// Removes the copies of the assets that the manifest no longer has, or has with another `into`.
pub fn remove_obsolete_copies(plan: &Plan, report: &Reporter) -> Result<()> {
    let read_if_obsolete = |state_file: &Path| {
        let state: MergedFiles = files::read_json(state_file)?;
        let declaration = state.declaration.as_ref()?;
        let into = plan.root().join(&declaration.directory);
        declaration.is_obsolete(plan).then_some((state, into))
    };
    for state_file in files::list(
        &plan
            .root()
            .join(STATE_DIRECTORY)
            .join(MERGE_STATE_DIRECTORY),
    ) {
        if read_if_obsolete(&state_file).is_none() {
            continue;
        }
        let _lock = lock_state(&state_file, report)?;
        if let Some((state, into)) = read_if_obsolete(&state_file) {
            state.remove_copies(&into, |_| true, plan, report)?;
            files::remove(&state_file)?;
        }
    }
    Ok(())
}

/// Copies the files of `tree` into `into`, and removes unchanged copies of files that the asset no
/// longer has. A file that envgrid did not write is never overwritten.
pub fn merge(
    asset: &PlannedAsset,
    tree: &UnpackedAsset,
    into: &Path,
    plan: &Plan,
    report: &Reporter,
) -> Result<()> {
    let name = &asset.name;
    let display_path = |file: &str| paths::relative(&into.join(file), plan.root());
    let state_file = plan
        .state_directory()?
        .join(MERGE_STATE_DIRECTORY)
        .join(Digest::of_kind(name, &display_path("")).short());
    let _lock = lock_state(&state_file, report)?;
    let old: MergedFiles = files::read_json(&state_file).unwrap_or_default();
    let mut new = MergedFiles {
        declaration: Some(Declaration {
            manifest_name: paths::file_name(&plan.manifest.source.path),
            asset_name: name.clone(),
            template: get_template(&asset.settings),
            directory: display_path(""),
        }),
        tree: Some(tree.fingerprint),
        directories: old.directories.clone(),
        ..MergedFiles::default()
    };
    let is_same_tree = old.tree == new.tree;
    let mut listed = old.ours.iter().chain(&old.theirs);
    if is_same_tree
        && old.declaration == new.declaration
        && listed.all(|(file, stamp)| old.is_untouched(into, file, *stamp))
    {
        return Ok(());
    }

    if old.tree.is_some() && FileLock::is_held_elsewhere(&plan.dir.lock_file()) {
        report.note(Note::new(
            "busy",
            format!("the files of the asset {name} are not restored, because another envgrid process is using the cell"),
        ));
        return Ok(());
    }

    let files = Walk::new(&tree.directory)
        .files()
        .filter(|file| file.is_file());
    let asset_files: BTreeMap<String, PathBuf> = files
        .map(|file| (paths::relative(&file, &tree.directory), file))
        .collect();
    let mut pending = Vec::new();
    for (file, source) in &asset_files {
        let destination = into.join(file);
        let exists = symlink_stamp(&destination).is_some();
        let digest = match old.contents.get(file) {
            Some((_, digest)) if is_same_tree => *digest,
            _ => Digest::of_large_file(source)?,
        };
        let Some(&stamp) = old.ours.get(file) else {
            if !exists {
                pending.push((file, digest));
            } else if digest.matches_file(&destination)? {
                let stamp = new.record_content(into, file, digest)?;
                new.theirs.insert(file.clone(), stamp);
            } else {
                return Err(Error::setup(format!(
                    "{} already exists with different content, and envgrid did not create it",
                    display_path(file)
                ))
                .hint("move the file, or leave it out of the asset's `members`"));
            }
            continue;
        };
        let is_unchanged = old.is_unchanged(into, file, stamp)?;
        if is_unchanged && is_same_tree {
            let stamp = new.record_content(into, file, digest)?;
            new.ours.insert(file.clone(), stamp);
            continue;
        }
        if exists && stamp.is_some() && !is_unchanged {
            let path = display_path(file);
            let message = format!("{path} was changed, so it is restored from the asset {name}");
            report.note(Note::new("asset", message));
        }
        pending.push((file, digest));
    }
    old.remove_copies(into, |file| !asset_files.contains_key(file), plan, report)?;
    for (file, _) in &pending {
        new.ours.insert((*file).clone(), None);
        let destination = into.join(file);
        let missing = destination
            .ancestors()
            .skip(1)
            .take_while(|parent| !parent.exists());
        new.directories
            .extend(missing.map(|parent| paths::relative(parent, plan.root())));
    }
    files::write_json(&state_file, &new)?;
    for (file, digest) in pending {
        let destination = into.join(file);
        fs_err::create_dir_all(destination.with_file_name(""))?;
        if !destination.is_dir() {
            files::remove(&destination)?;
        }
        interruptible::copy_file(&asset_files[file], &destination)?;
        let stamp = new.record_content(into, file, digest)?;
        new.ours.insert(file.clone(), stamp);
    }
    Ok(files::write_json(&state_file, &new)?)
}
