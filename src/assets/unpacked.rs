//! Manages trees: the unpacked copies of downloads that steps use.
//!
//! A step can write to a tree, so each tree is checked before it is used, and a modified tree is
//! unpacked again. An asset has numbered slots in the cache. If the modified tree is still in use,
//! the new tree goes into the next slot.

use std::io::Read;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Content;
use super::unpack::{self, Format, Options, Unpacked};
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::event::Reporter;
use crate::base::file_lock::FileLock;

use crate::base::fingerprint::{Fingerprint, Times};
use crate::base::walk::Walk;
use crate::base::{files, interruptible};
use crate::cache::store::{Bucket, Store};
use crate::manifest::asset::Expected;
use crate::plan::PlannedAsset;
use crate::python::wheel;

const CONTENT_DIRECTORY: &str = "content";
const METADATA_FILE: &str = "seal.json";

/// Extensions of formats that are zip files inside, but that programs read without unpacking.
const CONTAINER_EXTENSIONS: [&str; 18] = [
    "apk", "ckpt", "docx", "egg", "epub", "jar", "keras", "mar", "nemo", "npz", "ods", "odt",
    "pptx", "pt", "pt2", "pth", "whl", "xlsx",
];
/// Extensions of files that are expected to be archives.
const ARCHIVE_EXTENSIONS: [&str; 10] = [
    "zip", "tar", "gz", "tgz", "xz", "txz", "bz2", "tbz2", "zst", "tzst",
];

/// The description of a tree that is stored next to it, and is used to notice changes.
#[derive(Serialize, Deserialize)]
struct TreeMetadata {
    content: Content,
    /// The file's name, if the asset is a single file.
    file: Option<String>,
    fingerprint: Digest,
}

/// The cache key of one slot.
#[derive(serde_tuple::Serialize_tuple)]
struct SlotKey<'a> {
    unpacking: &'a UnpackingKey<'a>,
    slot: u32,
}

/// The download and the settings that together decide what a tree contains.
#[derive(serde_tuple::Serialize_tuple)]
struct UnpackingKey<'a> {
    sha256: Digest,
    file_name: &'a str,
    unpack: Option<bool>,
    strip: usize,
    members: &'a [String],
    expect: &'a IndexMap<String, Expected>,
}

/// An asset that is ready for steps to use. It cannot be pruned until this value is dropped.
pub struct UnpackedAsset {
    /// The directory that holds the asset's files.
    pub directory: PathBuf,
    /// The path that steps get: the asset's file if it is a single file, and otherwise `directory`.
    pub path: PathBuf,
    pub content: Content,
    pub fingerprint: Digest,
    _hold: FileLock,
}

/// Turns an asset's download into a tree, and finds the existing trees in the cache.
pub struct Unpacker<'a> {
    asset: &'a PlannedAsset,
    /// The download's file name.
    name: String,
}

impl<'a> Unpacker<'a> {
    pub fn new(asset: &'a PlannedAsset) -> Self {
        let name = asset
            .urls
            .first()
            .map(|url| wheel::file_name(url))
            .unwrap_or_default();
        let is_safe = !name.trim_matches('.').is_empty()
            && !name.contains(|c: char| c.is_control() || r#"/\:*?"<>|$"#.contains(c));
        Self {
            asset,
            name: if is_safe { name } else { asset.name.clone() },
        }
    }

    fn options(&self) -> Options<'_> {
        Options {
            strip: self.asset.settings.strip,
            members: &self.asset.settings.members,
            keeps_os_metadata: self.names_litter(),
            name: &self.name,
        }
    }

    /// Returns whether the manifest asks by name for a file such as `.DS_Store`.
    fn names_litter(&self) -> bool {
        let settings = &self.asset.settings;
        let mut names = settings
            .members
            .iter()
            .chain(settings.expect.keys())
            .chain([&self.name]);
        names.any(|name| unpack::is_os_metadata(Path::new(name)))
    }

    /// Returns the endless sequence of cache keys under which a tree of this download can be
    /// stored.
    fn slots(&self, sha256: Digest) -> impl Iterator<Item = Digest> {
        let settings = &self.asset.settings;
        let unpacking = UnpackingKey {
            sha256,
            file_name: &self.name,
            unpack: settings.unpack,
            strip: settings.strip,
            members: &settings.members,
            expect: &settings.expect,
        };
        (0..).map(move |slot| {
            Digest::of(&SlotKey {
                unpacking: &unpacking,
                slot,
            })
        })
    }

    /// Returns the format to unpack the download as, or `None` if it is used without unpacking.
    fn format(&self, head: &[u8]) -> Result<Option<Format>> {
        let settings = &self.asset.settings;
        let extension = self
            .name
            .rsplit('.')
            .next()
            .unwrap_or_default()
            .to_lowercase();
        let should_unpack = settings
            .unpack
            .or((settings.strip > 0 || !settings.members.is_empty()).then_some(true));
        // A PyTorch checkpoint is a zip file that has a `data.pkl` member.
        let is_checkpoint =
            head.windows(9).any(|window| window == b"/data.pkl") && extension != "zip";
        match (should_unpack, Format::sniff(head)) {
            (Some(false), _) => Ok(None),
            (None, Some(_))
                if CONTAINER_EXTENSIONS.contains(&extension.as_str()) || is_checkpoint =>
            {
                Ok(None)
            }
            (None, None) if !ARCHIVE_EXTENSIONS.contains(&extension.as_str()) => Ok(None),
            (_, Some(format)) => Ok(Some(format)),
            (_, None) => Err(Error::setup(format!(
                "{} is not an archive that envgrid can unpack",
                self.name
            ))
            .detail(format!(
                "it starts with: {}",
                String::from_utf8_lossy(&head[..head.len().min(60)]).escape_debug()
            ))
            .hint(
                "the URL may lead to a web page instead of the file; \
                 to use the file without unpacking it, set `unpack = false`",
            )),
        }
    }

    /// Unpacks a running download into `draft`. Returns `None` if its format does not allow that,
    /// or if unpacking fails.
    pub fn stream(&self, mut reader: impl Read + Send, draft: &Path) -> Option<Unpacked> {
        let head = head(&mut reader).ok()?;
        let format = self
            .format(&head)
            .ok()?
            .filter(|format| format.is_streamable())?;
        fs_err::create_dir(draft.join(CONTENT_DIRECTORY)).ok()?;
        unpack::stream(
            head.as_slice().chain(reader),
            format,
            &self.options(),
            &draft.join(CONTENT_DIRECTORY),
        )
        .ok()
    }

    /// Unpacks a finished download into `draft`, or copies it there if it is not to be unpacked.
    pub fn unpack(&self, blob: &Path, draft: &Path) -> Result<Unpacked> {
        let to = draft.join(CONTENT_DIRECTORY);
        files::remove(&to)?;
        fs_err::create_dir(&to)?;
        match self.format(&head(&mut fs_err::File::open(blob)?)?)? {
            Some(format) => unpack::file(blob, format, &self.options(), &to),
            None => Ok(interruptible::copy_file(blob, &to.join(&self.name))
                .map(|()| Unpacked::File(self.name.clone()))?),
        }
    }

    /// Returns an unmodified tree of the download with this digest, if the cache has one.
    pub fn find(
        &self,
        sha256: Digest,
        store: &Store,
        report: &Reporter,
    ) -> Result<Option<UnpackedAsset>> {
        let entries = self
            .slots(sha256)
            .map(|slot| store.path(Bucket::Trees, &slot));
        for entry in entries.take_while(|entry| entry.exists()) {
            let hold = store.lock_shared(&entry, "an asset", report)?;
            match metadata_if_unmodified(&entry) {
                Some(metadata) => return Ok(Some(UnpackedAsset::new(&entry, metadata, hold))),
                None if !entry.exists() => {}
                None => report.info(format!(
                    "the asset {} was modified, so it gets a fresh copy",
                    self.asset.name
                )),
            }
        }
        Ok(None)
    }

    /// Checks `draft` against `expect`, and moves it into the first slot that is not in use.
    pub fn publish(
        &self,
        draft: &Path,
        unpacked: Unpacked,
        content: Content,
        store: &Store,
        report: &Reporter,
    ) -> Result<UnpackedAsset> {
        unpack::check(&draft.join(CONTENT_DIRECTORY), &self.asset.settings.expect)?;
        let file = match unpacked {
            Unpacked::File(name) => Some(name),
            Unpacked::Directory => None,
        };
        let metadata = TreeMetadata {
            content,
            file,
            fingerprint: fingerprint(&draft.join(CONTENT_DIRECTORY)),
        };
        files::write_json(&draft.join(METADATA_FILE), &metadata)?;
        let lock_if_unused = |slot| {
            // This lock stops a prune from removing the entry after the exclusive lock is released
            // and before the hold is taken.
            let slot_lock = store.lock(&slot, "an asset", report)?;
            let entry = store.path(Bucket::Trees, &slot);
            let exclusive_lock = store.try_lock_unused(&entry)?;
            Ok::<_, Error>(exclusive_lock.map(|exclusive_lock| (slot_lock, entry, exclusive_lock)))
        };
        let found = self
            .slots(content.sha256)
            .find_map(|slot| lock_if_unused(slot).transpose());
        let (_slot_lock, entry, exclusive_lock) =
            found.ok_or_else(|| Error::setup("every copy of it is in use"))??;
        files::remove(&entry.join(METADATA_FILE))?;
        files::remove(&entry)?;
        store.publish(draft, &entry)?;
        drop(exclusive_lock);
        Ok(UnpackedAsset::new(
            &entry,
            metadata,
            store.lock_shared(&entry, "an asset", report)?,
        ))
    }
}

impl UnpackedAsset {
    fn new(entry: &Path, metadata: TreeMetadata, hold: FileLock) -> Self {
        let directory = entry.join(CONTENT_DIRECTORY);
        let path = metadata
            .file
            .map_or_else(|| directory.clone(), |file| directory.join(file));
        Self {
            directory,
            path,
            content: metadata.content,
            fingerprint: metadata.fingerprint,
            _hold: hold,
        }
    }
}

/// Reads the first bytes of a file, which are enough to detect its format.
fn head(reader: &mut impl Read) -> std::io::Result<Vec<u8>> {
    let mut head = Vec::new();
    reader.take(1024).read_to_end(&mut head).map(|_| head)
}

/// Returns the metadata of a cache entry, if its tree has not been modified.
fn metadata_if_unmodified(entry: &Path) -> Option<TreeMetadata> {
    let metadata: TreeMetadata = files::read_json(&entry.join(METADATA_FILE))?;
    (metadata.fingerprint == fingerprint(&entry.join(CONTENT_DIRECTORY))).then_some(metadata)
}

fn fingerprint(directory: &Path) -> Digest {
    Fingerprint::of_metadata(&Walk::new(directory), Times::ModifiedAndChanged).digest()
}

/// Returns the cache entries whose trees have been modified.
pub fn modified_trees(store: &Store) -> Vec<PathBuf> {
    let bucket = store.bucket(Bucket::Trees);
    files::list(&bucket)
        .into_iter()
        .filter(|entry| entry.is_dir() && metadata_if_unmodified(entry).is_none())
        .collect()
}
