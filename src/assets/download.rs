//! Downloads one file from one source, hashing it as it arrives and resuming it after a failure.

use std::io::{self, Read, Seek, Write};
use std::path::Path;

use md5::{Digest as _, Md5};
use serde::{Deserialize, Serialize};

use super::partial_download::{PartialDownload, State};
use super::source::Source;
use crate::base::digest::{Digest, Hasher, hex};
use crate::base::event::{Event, Reporter};
use crate::base::process::interrupt;
use crate::base::{files, interruptible};
use crate::net::http::{Failure, Http, Request};

/// The name of the file, in a download's directory, that holds the bytes received so far.
pub const DATA: &str = "data";
const CHUNK_SIZE: usize = 512 << 10;

/// The values that identify one version of a file at its source: HTTP's `ETag` and `Last-Modified`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Validator {
    etag: Option<String>,
    modified: Option<String>,
}

impl Validator {
    /// Returns the value for an `If-Range` header. HTTP does not allow a weak `ETag` there.
    fn for_range(&self) -> Option<&String> {
        self.etag
            .as_ref()
            .filter(|tag| !tag.starts_with("W/"))
            .or(self.modified.as_ref())
    }

    /// Returns a validator for a local file. On Unix it has the status change time, which no program
    /// can set back. Windows has no such time, so there it has the digest of the content.
    pub fn of_file(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        let version = if cfg!(unix) {
            Digest::of(&(files::stamp(&metadata), files::last_change(&metadata)))
        } else {
            Digest::of_large_file(path).ok()?
        };
        Some(Self {
            etag: Some(version.to_string()),
            modified: None,
        })
    }
}

/// The checksums, size and validator of a finished download.
pub struct Downloaded {
    pub sha256: Digest,
    pub md5: Option<String>,
    pub size: u64,
    pub validator: Validator,
    /// Whether an earlier run of envgrid downloaded the first part of the file.
    pub is_from_two_runs: bool,
}

/// The settings for downloading one file from one source.
pub struct Download<'a> {
    pub http: &'a Http,
    /// The directory that holds the bytes received so far, and a file that names their source.
    pub directory: &'a Path,
    pub source: &'a Source,
    pub source_id: Digest,
    /// The validator of the cached copy from this source. If that copy is still current, nothing is
    /// downloaded.
    pub cached: Option<&'a Validator>,
    /// Whether the manifest gives a checksum. If it does, it is safe to resume without a validator,
    /// because the checksum catches a file that is joined from two versions.
    pub has_checksum: bool,
    pub wants_md5: bool,
    /// The size that the manifest expects.
    pub size: Option<u64>,
    /// Tells the unpacking thread how many bytes it can read.
    pub progress: &'a PartialDownload,
    pub label: &'a str,
    pub report: &'a Reporter,
}

/// The file that is being written, with the checksums of the bytes received so far.
struct DataFile {
    file: fs_err::File,
    size: u64,
    sha256: Hasher,
    md5: Option<Md5>,
    validator: Validator,
    was_resumed: bool,
}

impl DataFile {
    /// Adds `bytes` to the checksums and to the size.
    fn update(&mut self, bytes: &[u8]) {
        self.sha256.update(bytes);
        if let Some(md5) = &mut self.md5 {
            md5.update(bytes);
        }
        self.size += bytes.len() as u64;
    }

    fn restart(&mut self, validator: Validator) -> io::Result<()> {
        self.file.set_len(0)?;
        self.file.rewind()?;
        self.size = 0;
        self.sha256 = Hasher::default();
        self.validator = validator;
        self.was_resumed = false;
        if let Some(md5) = &mut self.md5 {
            *md5 = Md5::new();
        }
        Ok(())
    }
}

impl Download<'_> {
    /// Downloads the file, or returns `None` if the cached copy is still current.
    pub fn run(&self) -> Result<Option<Downloaded>, Failure> {
        let mut data = self.open().map_err(Failure::local)?;
        let mut furthest = data.size;
        let has_earlier_data = data.size > 0;
        let is_new = loop {
            let result = match self.source {
                Source::File(path) => self.copy(path, &mut data),
                Source::Http(request) | Source::S3(_, request) => self
                    .http
                    .retry(&request.url, || self.attempt(request, &mut data)),
            };
            match result {
                // If the connection keeps breaking, try again for as long as each round adds bytes.
                Err(Failure::Transport { reason, .. })
                    if data.size > furthest && data.was_resumed =>
                {
                    self.report.info(format!(
                        "{}: {reason}; retrying from byte {}",
                        self.label, data.size
                    ));
                    furthest = data.size
                }
                result => break result,
            }
        };
        self.report.emit(Event::Transfer {
            what: self.label,
            progress: None,
        });
        let DataFile {
            sha256,
            md5,
            size,
            validator,
            was_resumed,
            ..
        } = data;
        let md5 = md5.map(|md5| hex(&md5.finalize()));
        Ok(is_new?.then(|| Downloaded {
            sha256: sha256.finish(),
            md5,
            size,
            validator,
            is_from_two_runs: has_earlier_data && was_resumed,
        }))
    }

    /// Opens the data file, and keeps the bytes that an earlier run got from the same source.
    fn open(&self) -> io::Result<DataFile> {
        fs_err::create_dir_all(self.directory)?;
        let file = fs_err::OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.directory.join(DATA))?;
        let md5 = self.wants_md5.then(Md5::new);
        let mut data = DataFile {
            file,
            size: 0,
            sha256: Hasher::default(),
            md5,
            validator: Validator::default(),
            was_resumed: false,
        };
        match files::read_json::<(Digest, Validator)>(&self.directory.join("source.json")) {
            Some((id, validator)) if id == self.source_id => {
                data.validator = validator;
                let mut buffer = vec![0; CHUNK_SIZE];
                while let size @ 1.. = data.file.read(&mut buffer)? {
                    interruptible::check()?;
                    data.update(&buffer[..size]);
                }
            }
            _ => data.restart(Validator::default())?,
        }
        Ok(data)
    }

    /// Empties the data file, and records the source and version that will be written to it.
    fn begin(&self, data: &mut DataFile, validator: Validator) -> Result<(), Failure> {
        self.progress.set_state(State::Downloading(0));
        data.restart(validator).map_err(Failure::local)?;
        files::write_json(
            &self.directory.join("source.json"),
            &(self.source_id, &data.validator),
        )
        .map_err(Failure::local)
    }

    fn copy(&self, path: &Path, data: &mut DataFile) -> Result<bool, Failure> {
        if path.is_dir() {
            return Err(Failure::Permanent(
                "it is a directory, but an asset must be a file".into(),
            ));
        }
        let file = interruptible::Reader::open(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Failure::Permanent("there is no such file".into()),
            _ => Failure::local(error),
        })?;
        self.begin(data, Validator::of_file(path).unwrap_or_default())?;
        self.receive(
            file,
            path.metadata().ok().map(|metadata| metadata.len()),
            data,
        )
    }

    /// Sends the request and saves the response. Returns `false` if the cached copy is current.
    fn attempt(&self, request: &Request, data: &mut DataFile) -> Result<bool, Failure> {
        let mut conditional = request.clone();
        let mut add_header = |name: &str, value: Option<&String>| {
            conditional
                .headers
                .extend(value.map(|value| (name.to_owned(), value.clone())))
        };
        let resumes = data.size > 0 && (self.has_checksum || data.validator.for_range().is_some());
        if resumes {
            add_header("range", Some(&format!("bytes={}-", data.size)));
            add_header("if-range", data.validator.for_range());
        } else if let Some(cached) = self.cached {
            add_header("if-none-match", cached.etag.as_ref());
            add_header("if-modified-since", cached.modified.as_ref());
        }
        let response = match self.source {
            Source::S3(object, _) => object.get(self.http, &conditional),
            _ => self.http.send(&conditional),
        };
        let response = match response {
            Err(Failure::Status { code: 416, .. }) if resumes => {
                return self.start_over(request, data);
            }
            response => response?,
        };
        let header = |name| response.header(name).map(str::to_owned);
        let range_start = header("content-range").and_then(|range| {
            range
                .strip_prefix("bytes ")?
                .split('-')
                .next()?
                .parse()
                .ok()
        });
        match response.status() {
            304 if self.cached.is_some() => return Ok(false),
            206 if resumes && range_start == Some(data.size) => data.was_resumed = true,
            206 if resumes => return self.start_over(request, data),
            200 | 203 => self.begin(
                data,
                Validator {
                    etag: header("etag"),
                    modified: header("last-modified"),
                },
            )?,
            _ => return Err(response.failure(None)),
        }
        let total = response.content_length().map(|rest| data.size + rest);
        self.receive(response, total, data)
    }

    fn start_over(&self, request: &Request, data: &mut DataFile) -> Result<bool, Failure> {
        self.begin(data, Validator::default())?;
        self.attempt(request, data)
    }

    /// Appends `body` to the data file, and fails as soon as the size is known to be wrong.
    fn receive(
        &self,
        mut body: impl Read,
        total: Option<u64>,
        data: &mut DataFile,
    ) -> Result<bool, Failure> {
        let mut buffer = vec![0; CHUNK_SIZE];
        loop {
            interrupt::check()?;
            if let Some(expected) = self.size.filter(|&expected| {
                data.size > expected || total.is_some_and(|total| total != expected)
            }) {
                let found = total.map_or_else(
                    || format!("more than {expected}"),
                    |total| total.to_string(),
                );
                return Err(Failure::Permanent(format!(
                    "it has {found} bytes, but `size` says {expected}"
                )));
            }
            let size = body
                .read(&mut buffer)
                .map_err(|error| Failure::transport(&error))?;
            if size == 0 {
                return Ok(true);
            }
            data.file
                .write_all(&buffer[..size])
                .map_err(Failure::local)?;
            data.update(&buffer[..size]);
            self.progress.set_state(State::Downloading(data.size));
            self.report.emit(Event::Transfer {
                what: self.label,
                progress: Some((data.size, total.or(self.size))),
            });
        }
    }
}
