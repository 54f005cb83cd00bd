//! Creates an archive's symbolic links. They are created after all other members, and each one must
//! point to a place inside the destination directory.

use std::path::{Component, Path, PathBuf};

use indexmap::IndexMap;

use super::tree::Destination;
use super::{escape_error, quoted};
use crate::base::diagnostic::{Error, Result};
use crate::base::files;
use crate::base::process::interrupt;

/// The length in bytes of the longest link target that any platform accepts.
pub const MAX_TARGET_LENGTH: u64 = 4096;
/// The number of links that are followed before a path is taken to be a loop.
const MAX_HOPS: usize = 40;

/// The target of each link, by the link's path within the destination directory.
pub type Links = IndexMap<PathBuf, PathBuf>;

/// Creates the links, and fails if any of them points outside the destination directory.
pub fn create(destination: &Destination, links: &Links) -> Result<()> {
    let describe =
        |path: &Path, target: &Path| format!("{}, a link to {},", quoted(path), quoted(target));
    // Create all parent directories first. If a member's path goes through a link, a directory then exists
    // where that link would go, and the loop below rejects the archive.
    for path in links.keys() {
        destination.create_directory(directory_of(path))?;
    }
    for (path, target) in links {
        interrupt::check()?;
        let full_path = destination.root.join(path);
        if resolve(destination.root, path, target).is_none() {
            return Err(escape_error(describe(path, target)));
        }
        match full_path.symlink_metadata() {
            Ok(existing) if existing.is_dir() => {
                let link = describe(path, target);
                return Err(Error::setup(format!(
                    "the archive's member {link} has other members written through it"
                )));
            }
            Ok(_) => fs_err::remove_file(&full_path)?,
            Err(_) => {}
        }
        files::link(target, &full_path)?;
    }
    // Check every link again, because a later link can change where an earlier one points.
    match links
        .iter()
        .find(|(path, target)| resolve(destination.root, path, target).is_none())
    {
        Some((path, target)) => Err(escape_error(describe(path, target))),
        None => Ok(()),
    }
}

fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Returns the path that a link points to, which does not have to exist. Returns `None` if the path
/// leaves `root` at any point, or goes through too many links.
fn resolve(root: &Path, link: &Path, target: &Path) -> Option<PathBuf> {
    follow(root, directory_of(link).to_owned(), target, &mut 0)
}

fn follow(root: &Path, mut current: PathBuf, target: &Path, hops: &mut usize) -> Option<PathBuf> {
    for part in target.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => current.pop().then_some(())?,
            Component::RootDir | Component::Prefix(_) => return None,
            Component::Normal(name) => match std::fs::read_link(root.join(&current).join(name)) {
                Ok(_) if *hops == MAX_HOPS => return None,
                Ok(next) => {
                    *hops += 1;
                    current = follow(root, current, &next, hops)?;
                }
                Err(_) => current.push(name),
            },
        }
    }
    Some(current)
}
