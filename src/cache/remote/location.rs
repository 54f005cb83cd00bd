//! Reads and writes entries in the three kinds of remote cache: S3, a web server and a directory.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::base::{durable, files, interruptible, paths};
use crate::cache::context::Context;
use crate::net::http::{Failure, Request};
use crate::net::s3;

/// The location of a remote cache. `S3` and `Web` hold the base URL.
pub enum RemoteLocation<'a> {
    S3(&'a Context, String),
    Web(&'a Context, String),
    Directory(PathBuf),
}

/// The result of looking for an entry.
pub enum Lookup {
    Found(Box<dyn Read>),
    Missing,
    /// S3 denied access to a user with credentials. It does that for an object that is missing,
    /// unless the user may list the bucket.
    MissingOrForbidden,
}

impl<'a> RemoteLocation<'a> {
    /// Parses an address. A relative path starts from `root`, and `~/` means the home directory.
    pub fn new(context: &'a Context, address: &str, root: &Path) -> Self {
        let base = address.trim_end_matches('/').to_owned();
        let in_home = || Some(context.host.vars.home()?.join(address.strip_prefix("~/")?));
        match address.split_once("://") {
            Some(("s3", _)) => Self::S3(context, base),
            Some((scheme, _)) if scheme != "file" => Self::Web(context, base),
            _ => Self::Directory(
                paths::from_file_url(address)
                    .or_else(in_home)
                    .unwrap_or_else(|| root.join(address)),
            ),
        }
    }

    /// Opens an entry for reading.
    pub fn open(&self, entry: &str) -> Result<Lookup, Failure> {
        let (response, is_anonymous) = match self {
            Self::Directory(directory) => {
                return match interruptible::Reader::open(&directory.join(entry)) {
                    Ok(file) => Ok(Lookup::Found(Box::new(file))),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Lookup::Missing),
                    Err(error) => Err(Failure::local(error)),
                };
            }
            Self::S3(context, base) => {
                let object = object(context, base, entry)?;
                (
                    object.get(&context.http, &Request::get(base)),
                    object.is_anonymous(),
                )
            }
            Self::Web(context, base) => {
                let (path, query) = base.split_at(base.find('?').unwrap_or(base.len()));
                let request =
                    Request::get(&format!("{}/{entry}{query}", path.trim_end_matches('/')));
                (
                    context.http.send(&request),
                    request.private_headers.is_empty(),
                )
            }
        };
        let failure = match response {
            Ok(response) => return Ok(Lookup::Found(Box::new(response))),
            Err(failure) => failure,
        };
        let Failure::Status {
            code, error_code, ..
        } = &failure
        else {
            return Err(failure);
        };
        match (code, error_code.as_deref()) {
            (404, Some("NoSuchBucket")) => Err(failure),
            (404 | 410, _) => Ok(Lookup::Missing),
            // A public bucket that does not allow listing answers 403 for a missing object.
            (403, _) if is_anonymous => Ok(Lookup::Missing),
            (403, None | Some("AccessDenied")) if matches!(self, Self::S3(..)) => {
                Ok(Lookup::MissingOrForbidden)
            }
            _ => Err(failure),
        }
    }

    /// Returns the size of an entry, or `None` if it is unknown. A web server is not asked.
    pub fn size(&self, entry: &str) -> Option<u64> {
        match self {
            Self::Directory(directory) => Some(directory.join(entry).metadata().ok()?.len()),
            Self::S3(context, base) => object(context, base, entry).ok()?.size(&context.http),
            Self::Web(..) => None,
        }
    }

    /// Writes an entry atomically, so that a reader sees all of it or nothing.
    pub fn write(&self, entry: &str, file: &Path) -> Result<(), Failure> {
        match self {
            Self::Directory(directory) => {
                let copy = |temporary: &mut fs_err::File| {
                    let source = interruptible::Reader::open(file)?;
                    io::copy(
                        &mut io::BufReader::with_capacity(256 << 10, source),
                        temporary,
                    )?;
                    // A later push compares only the size of a large entry, and would not repair it.
                    durable::sync_file(temporary)
                };
                files::write_with(&directory.join(entry), copy).map_err(Failure::local)
            }
            Self::S3(context, base) => object(context, base, entry)?.upload(&context.http, file),
            Self::Web(..) => Err(Failure::Permanent(
                "an http or https remote is read-only".into(),
            )),
        }
    }
}

fn object(context: &Context, base: &str, entry: &str) -> Result<s3::Object, s3::S3Error> {
    s3::Object::new(&format!("{base}/{entry}"), &context.host.vars)
}
