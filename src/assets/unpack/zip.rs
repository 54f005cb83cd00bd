//! Unpacks zip archives. Each member is compressed separately, so they are unpacked in parallel.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use fs_err::File;
use indexmap::IndexMap;
use zip::ZipArchive;
use zip::result::ZipError;

use super::limits::Limits;
use super::links::{Links, MAX_TARGET_LENGTH};
use super::select::Selection;
use super::tree::{Destination, MemberMetadata};
use super::{CHUNK_SIZE, Options, damaged, links};
use crate::base::diagnostic::{Error, Result};
use crate::base::host;
use crate::base::process::interrupt;

/// The largest number of unpacking threads. More threads gain little because the disk is the limit,
/// and each one uses memory.
const MAX_THREADS: usize = 16;

/// Unpacks the zip archive at `path` into the empty directory `to`.
pub fn unpack(path: &Path, options: &Options, to: &Path) -> Result<()> {
    let limits = Limits::for_size(fs_err::metadata(path)?.len());
    let destination = Destination::new(to, &limits);
    let mut archive = ZipArchive::new(ArchiveReader {
        path,
        file: None,
        position: 0,
    })
    .map_err(zip_error)?;
    limits.check_members(archive.len() as u64)?;

    let mut selection = Selection::new(options)?;
    let (mut files, mut links) = (IndexMap::new(), Links::new());
    let mut size = 0;
    for index in 0..archive.len() {
        interrupt::check()?;
        let entry = archive.by_index_data(index).map_err(zip_error)?;
        let name = entry.name().map_err(zip_error)?.replace('\\', "/");
        let is_directory = name.ends_with('/');
        let Some(path) = selection.select(Path::new(&name), is_directory)? else {
            continue;
        };
        if is_directory {
            destination.create_directory(&path)?;
        } else if entry.is_symlink() {
            let mut target = String::new();
            let content = archive.by_index(index).map_err(zip_error)?;
            content
                .take(MAX_TARGET_LENGTH)
                .read_to_string(&mut target)
                .map_err(damaged)?;
            links.insert(path, target.into());
        } else {
            size = entry.size().saturating_add(size);
            files.insert(path, index);
        }
    }
    selection.finish()?;
    limits.check_size(size)?;
    write_files(&archive, &files, &destination)?;
    links::create(&destination, &links)
}

/// Writes the files in parallel. `files` maps each path to its member's index in the archive.
fn write_files(
    archive: &ZipArchive<ArchiveReader>,
    files: &IndexMap<PathBuf, usize>,
    destination: &Destination,
) -> Result<()> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut archive = archive.clone();
        let mut buffer = vec![0; CHUNK_SIZE];
        while let Some((path, &index)) = files.get_index(next.fetch_add(1, Ordering::Relaxed)) {
            let content = archive.by_index(index).map_err(zip_error)?;
            let metadata = MemberMetadata {
                size: Some(content.size()),
                mode: content.unix_mode(),
                modified: None,
            };
            destination.write_file(path, &metadata, content, &mut buffer)?;
        }
        Ok(())
    };
    let work_or_stop_all = || work().inspect_err(|_| next.store(files.len(), Ordering::Relaxed));
    let threads = host::cores().min(MAX_THREADS);
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads.min(files.len()))
            .map(|_| scope.spawn(work_or_stop_all))
            .collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().expect("unpacking does not panic"))
    })
}

fn zip_error(error: ZipError) -> Error {
    match error {
        ZipError::UnsupportedArchive(_) | ZipError::CompressionMethodNotSupported(_) => {
            Error::setup(format!("cannot unpack this kind of zip: {error}"))
                .hint("set `unpack = false` and unpack it in a step")
        }
        _ => damaged(error),
    }
}

/// A reader of the archive's file. Each clone opens the file again, so that threads share the list
/// of members but have their own position in the file.
struct ArchiveReader<'a> {
    path: &'a Path,
    file: Option<BufReader<File>>,
    position: u64,
}

impl ArchiveReader<'_> {
    fn file(&mut self) -> io::Result<&mut BufReader<File>> {
        match self.file {
            Some(ref mut file) => Ok(file),
            None => Ok(self
                .file
                .insert(BufReader::with_capacity(64 << 10, File::open(self.path)?))),
        }
    }
}

impl Clone for ArchiveReader<'_> {
    fn clone(&self) -> Self {
        Self {
            path: self.path,
            file: None,
            position: 0,
        }
    }
}

impl Read for ArchiveReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.file()?.read(buffer)?;
        self.position += size as u64;
        Ok(size)
    }
}

impl Seek for ArchiveReader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        // A relative seek keeps the buffer, which often already holds the next small member.
        if let SeekFrom::Start(position) = to
            && let Some(distance) = position.checked_signed_diff(self.position)
        {
            self.file()?.seek_relative(distance)?;
            self.position = position;
        } else {
            self.position = self.file()?.seek(to)?;
        }
        Ok(self.position)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        Ok(self.position)
    }
}
