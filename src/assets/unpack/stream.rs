//! Unpacks tar archives and single compressed files, reading them once from start to end. One
//! thread decompresses the data, and another writes the files.

use std::cell::Cell;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, UNIX_EPOCH};

use tar::EntryType;

use super::format::{TAR_BLOCK, decompressed_name, is_tar};
use super::limits::Limits;
use super::links::{Links, MAX_TARGET_LENGTH};
use super::select::{Selection, confine};
use super::tree::{Destination, MemberMetadata, fill};
use super::{CHUNK_SIZE, Format, Options, Unpacked, damaged, decode, links, quoted};
use crate::base::diagnostic::{Error, Result};
use crate::base::process::interrupt;

/// The number of chunks by which the decompressing thread may be ahead of the writing thread.
const CHUNKS_AHEAD: usize = 16;
/// The largest number of bytes between the contents of two members. The limit is needed because the
/// long names and PAX records there are held in memory.
const MAX_HEADER_BYTES: u64 = 32 << 20;

/// Unpacks any format except zip into the empty directory `to`. If this succeeds, `reader` has been
/// read to the end.
pub fn stream(
    reader: impl Read + Send,
    format: Format,
    options: &Options,
    to: &Path,
) -> Result<Unpacked> {
    let limits = &Limits::default();
    let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            if let Err(error) = decompress(reader, format, limits, &sender) {
                let _ = sender.send(Err(error));
            }
        });
        let mut pipe = Pipe {
            chunks,
            chunk: Cursor::default(),
            failure: None,
        };
        let unpacked = write(&mut pipe, format, options, to, limits);
        pipe.failure.map_or(unpacked, Err)
    })
}

fn decompress(
    reader: impl Read,
    format: Format,
    limits: &Limits,
    to: &SyncSender<Result<Vec<u8>>>,
) -> Result<()> {
    let mut total = 0;
    decode::for_each_stream(
        BufReader::with_capacity(CHUNK_SIZE, limits.count_bytes(reader)),
        format,
        |stream| {
            loop {
                interrupt::check()?;
                let mut chunk = vec![0; CHUNK_SIZE];
                let size = fill(stream, &mut chunk).map_err(damaged)?;
                chunk.truncate(size);
                total += size as u64;
                limits.check_size(total)?;
                to.send(Ok(chunk))
                    .map_err(|_| Error::setup("the writing thread has stopped"))?;
                if size < CHUNK_SIZE {
                    return Ok(());
                }
            }
        },
    )
}

/// A reader of the decompressed bytes. It stores the decompressing thread's error, because an
/// `io::Error` would keep only the message.
struct Pipe {
    chunks: Receiver<Result<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
    failure: Option<Error>,
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64 {
            match self.chunks.recv() {
                Ok(Ok(chunk)) => self.chunk = Cursor::new(chunk),
                Ok(Err(error)) => {
                    return Err(io::Error::other(self.failure.insert(error).message()));
                }
                Err(mpsc::RecvError) => return Ok(0),
            }
        }
        self.chunk.read(buffer)
    }
}

/// Writes the decompressed data into `to`, as a tar archive's members or as a single file.
fn write(
    pipe: &mut Pipe,
    format: Format,
    options: &Options,
    to: &Path,
    limits: &Limits,
) -> Result<Unpacked> {
    let destination = Destination::new(to, limits);
    let mut selection = Selection::new(options)?;
    let mut head = [0; TAR_BLOCK];
    let size = fill(pipe, &mut head).map_err(damaged)?;
    let head = &head[..size];

    if format == Format::Tar || is_tar(head) {
        // The decompressor notices a truncated stream, so only a plain tar needs the end marker.
        let needs_end_marker = format == Format::Tar;
        untar(
            head.chain(pipe),
            needs_end_marker,
            &mut selection,
            &destination,
            limits,
        )?;
        return selection.finish().map(|()| Unpacked::Directory);
    }
    let name = decompressed_name(options.name);
    if let Some(path) = selection.select(Path::new(name), false)? {
        destination.write_file(
            &path,
            &MemberMetadata::default(),
            head.chain(pipe),
            &mut vec![0; CHUNK_SIZE],
        )?;
    }
    selection.finish().map(|()| Unpacked::File(name.to_owned()))
}

fn untar(
    input: impl Read,
    needs_end_marker: bool,
    selection: &mut Selection,
    destination: &Destination,
    limits: &Limits,
) -> Result<()> {
    let gap = Cell::new(Some(0));
    let mut archive = tar::Archive::new(GapCounter { input, gap: &gap });
    // Read past the end marker, so that concatenated tar archives are unpacked completely and the
    // decompressor reaches its checksums.
    archive.set_ignore_zeros(true);
    let mut links = Links::new();
    let mut sparse_size = 0;
    let mut buffer = vec![0; CHUNK_SIZE];

    for (count, entry) in (1..).zip(archive.entries().map_err(damaged)?) {
        let mut entry = entry.map_err(damaged)?;
        interrupt::check()?;
        limits.check_members(count)?;
        gap.set(None);
        unpack_member(&mut entry, selection, destination, &mut links, &mut buffer)?;
        // A sparse member can declare any size, and is read in full even if it is not selected.
        if entry.header().entry_type().is_gnu_sparse() {
            sparse_size = entry.size().saturating_add(sparse_size);
            limits.check_size(sparse_size)?;
        }
        io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
        gap.set(Some(0));
    }
    if needs_end_marker && gap.get() < Some(TAR_BLOCK as u64) {
        return Err(damaged("it has no end marker"));
    }
    links::create(destination, &links)
}

/// Unpacks one member of a tar archive. A symbolic link is only added to `links`.
fn unpack_member(
    entry: &mut tar::Entry<impl Read>,
    selection: &mut Selection,
    destination: &Destination,
    links: &mut Links,
    buffer: &mut [u8],
) -> Result<()> {
    let kind = entry.header().entry_type();
    let is_file = matches!(
        kind,
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse
    );
    let is_directory = kind.is_dir() || is_file && entry.path_bytes().ends_with(b"/");
    if !(is_file || is_directory || kind.is_symlink() || kind.is_hard_link()) {
        // Devices, pipes and headers that describe the whole archive have no content to unpack.
        return Ok(());
    }
    let Some(path) = selection.select(&entry.path().map_err(damaged)?, is_directory)? else {
        return Ok(());
    };
    if is_directory {
        return destination.create_directory(&path);
    }
    if is_file {
        let header = entry.header();
        let modified = header
            .mtime()
            .ok()
            .and_then(|time| UNIX_EPOCH.checked_add(Duration::from_secs(time)));
        let metadata = MemberMetadata {
            size: Some(entry.size()),
            mode: header.mode().ok(),
            modified,
        };
        links.swap_remove(&path);
        return destination.write_file(&path, &metadata, entry, buffer);
    }

    let target = entry.link_name().map_err(damaged)?;
    let target = target.filter(|target| target.as_os_str().len() as u64 <= MAX_TARGET_LENGTH);
    let target = target
        .ok_or_else(|| damaged(format!("the link {} has no usable target", quoted(&path))))?;
    if kind.is_symlink() {
        links.insert(path, target.into_owned());
        return Ok(());
    }
    match selection.strip(&confine(&target)?) {
        Some(original) if links.contains_key(&original) => {
            links.insert(path, links[&original].clone());
            Ok(())
        }
        Some(original) if destination.root.join(&original).is_file() => {
            links.swap_remove(&path);
            destination.hard_link(&path, &original)
        }
        _ => {
            let (path, target) = (quoted(&path), quoted(&target));
            Err(Error::setup(format!(
                "the archive's member {path} is a hard link to {target}, which is not unpacked"
            ))
            .hint(format!(
                "change `members` or `strip` so that {target} is unpacked too"
            )))
        }
    }
}

/// A reader that counts in `gap` the bytes read since the end of the previous member's content. It
/// does not count while `gap` is `None`.
struct GapCounter<'a, R> {
    input: R,
    gap: &'a Cell<Option<u64>>,
}

impl<R: Read> Read for GapCounter<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.input.read(buffer)?;
        self.gap.set(self.gap.get().map(|gap| gap + size as u64));
        if self.gap.get() > Some(MAX_HEADER_BYTES) {
            return Err(io::Error::other("a member's header does not end"));
        }
        Ok(size)
    }
}
