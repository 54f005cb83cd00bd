//! Reads records from a file, a directory or a CI provider's zip archive. They are untrusted input.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{FILE_NAME, FORMAT, Record};
use crate::base::diagnostic::{Error, Result};
use crate::base::walk::Walk;
use crate::base::{encoding, paths};
use crate::plan::{CONTAINER_DIRECTORY, REPLAY_DIRECTORY, RESULTS_DIRECTORY};

/// The size limit for one file, and for all the records in one zip archive together.
const MAX_BYTES: u64 = 256 << 20;

/// Some format 1 records have no `not_reached` field, and mark such a test only by this message.
const NOT_REACHED_V1: &str = "not run: the runner stopped before it";

/// Reads every record at `path`. It is an error if there is none.
pub fn all(path: &Path) -> Result<Vec<Record>> {
    let unreadable = |error: std::io::Error| {
        Error::usage(format!(
            "cannot read the record {}: {error}",
            path.display()
        ))
    };
    let records = if path.is_dir() {
        let walk = Walk::new(path)
            .max_depth(5)
            .without(|entry| is_skipped_directory(entry.path()));
        let files = walk
            .entries()
            .filter(|entry| entry.file_name() == FILE_NAME);
        let by_file = files.map(|entry| all(entry.path()));
        let by_file = by_file.collect::<Result<Vec<_>>>()?;
        by_file.into_iter().flatten().collect()
    } else {
        let mut file = File::open(path).map_err(unreadable)?;
        let mut magic = Vec::new();
        file.by_ref()
            .take(2)
            .read_to_end(&mut magic)
            .map_err(unreadable)?;
        if magic == b"PK" {
            from_zip(file, path)?
        } else {
            let mut bytes_left = MAX_BYTES;
            from_reader(
                magic.as_slice().chain(file),
                &paths::text(path),
                &mut bytes_left,
            )?
        }
    };
    if records.is_empty() {
        return Err(
            Error::usage(format!("no record was found in {}", path.display())).hint(format!(
                "`envgrid run` writes one to .envgrid/<cell id>/{FILE_NAME}"
            )),
        );
    }
    Ok(records)
}

/// Returns whether the search for records skips `directory`.
///
/// The results of `ci collect` and of containers are copies, the record of a replay is not the cell's
/// own record, and a virtual environment contains no records.
fn is_skipped_directory(directory: &Path) -> bool {
    directory.ends_with(RESULTS_DIRECTORY)
        || directory.ends_with(REPLAY_DIRECTORY)
        || directory.ends_with(CONTAINER_DIRECTORY)
        || directory.join("pyvenv.cfg").exists()
}

fn from_zip(file: File, path: &Path) -> Result<Vec<Record>> {
    let damaged = |error: zip::result::ZipError| {
        Error::usage(format!(
            "{} is cut short or corrupt: {error}",
            path.display()
        ))
    };
    let mut archive = zip::ZipArchive::new(file).map_err(damaged)?;
    let mut records = Vec::new();
    let mut names = Vec::new();
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index).map_err(damaged)?;
        names.push(member.name().map_err(damaged)?.replace('\\', "/"));
    }
    let mut bytes_left = MAX_BYTES;
    for index in record_members(&names) {
        let member = archive.by_index(index).map_err(damaged)?;
        let name = format!("{} in {}", names[index], path.display());
        records.extend(from_reader(member, &name, &mut bytes_left)?);
    }
    Ok(records)
}

/// Returns the positions of the records among the members of a zip archive.
///
/// The same directories are skipped as by [`is_skipped_directory`]. The results of `ci collect` are read
/// if there is nothing else, because they are what a CI job uploads.
fn record_members(names: &[String]) -> Vec<usize> {
    let environments: HashSet<&Path> = names
        .iter()
        .map(Path::new)
        .filter(|name| name.ends_with("pyvenv.cfg"))
        .filter_map(Path::parent)
        .collect();
    let directories = |index: usize| Path::new(&names[index]).ancestors().skip(1);
    let is_record = |&index: &usize| {
        Path::new(&names[index]).ends_with(FILE_NAME)
            && !directories(index).any(|directory| {
                directory.ends_with(REPLAY_DIRECTORY)
                    || directory.ends_with(CONTAINER_DIRECTORY)
                    || environments.contains(directory)
            })
    };
    let results = Path::new(RESULTS_DIRECTORY).file_name();
    let (copies, originals): (Vec<_>, Vec<_>) = (0..names.len())
        .filter(is_record)
        .partition(|&index| directories(index).any(|directory| directory.file_name() == results));
    if originals.is_empty() {
        copies
    } else {
        originals
    }
}

/// Reads the records in one file, and subtracts its size from `bytes_left`. A larger file is an
/// error.
fn from_reader(reader: impl Read, name: &str, bytes_left: &mut u64) -> Result<Vec<Record>> {
    let mut bytes = Vec::new();
    reader
        .take(*bytes_left + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Error::usage(format!("cannot read {name}: {error}")))?;
    *bytes_left = bytes_left.checked_sub(bytes.len() as u64).ok_or_else(|| {
        Error::usage(format!(
            "cannot read {name}: the records are larger than {} MiB in total",
            MAX_BYTES >> 20
        ))
    })?;
    let text = encoding::decode(&bytes).ok_or_else(|| not_a_record(name, "it is not text"))?;
    // The machine that wrote a record may not have known all of this machine's secrets.
    let mut records = from_text(&text, name)?;
    records.iter_mut().for_each(Record::mask);
    Ok(records)
}

fn not_a_record(name: &str, reason: impl Display) -> Error {
    Error::usage(format!("{name} is not an envgrid record: {reason}"))
}

/// Parses one record, or the list of records that `run --json` prints. Errors use `name` for the
/// file.
pub fn from_text(text: &str, name: &str) -> Result<Vec<Record>> {
    /// The format is read first, because the rest of a newer record may not parse.
    #[derive(Deserialize)]
    #[serde(expecting = "a record")]
    struct Header {
        format: u64,
    }

    let unreadable = |error: serde_json::Error| {
        if error.is_eof() {
            Error::usage(format!("the record {name} is cut short")).hint("download it again")
        } else {
            not_a_record(name, error)
        }
    };
    let headers = one_or_many::<Header>(text).map_err(unreadable)?;
    if let Some(Header { format }) = headers
        .iter()
        .find(|header| header.format > u64::from(FORMAT))
    {
        return Err(Error::usage(format!(
            "the record {name} has the newer format {format}, but this envgrid reads only \
             format {FORMAT}"
        ))
        .hint("upgrade envgrid"));
    }
    let mut records: Vec<Record> = one_or_many(text).map_err(unreadable)?;
    for Record { results, .. } in &mut records {
        results.shrink_to_fit();
        for test in results {
            test.not_reached |= test.message == NOT_REACHED_V1;
        }
    }
    Ok(records)
}

fn one_or_many<T: DeserializeOwned>(text: &str) -> serde_json::Result<Vec<T>> {
    if text.trim_start().starts_with('[') {
        serde_json::from_str(text)
    } else {
        serde_json::from_str(text).map(|one| vec![one])
    }
}
