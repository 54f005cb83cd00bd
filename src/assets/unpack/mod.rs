//! Unpacks archives into an empty directory, and checks the result.
//!
//! After an error, the directory holds only some of the files, and the caller must remove it.

mod decode;
mod expect;
mod format;
mod limits;
mod links;
mod os_metadata;
mod select;
mod stream;
mod tree;
mod zip;

use std::fmt::Display;
use std::path::Path;

pub use self::expect::check;
pub use self::format::Format;
pub use self::os_metadata::is_os_metadata;
pub use self::stream::stream;
use crate::base::diagnostic::{Error, Result};

/// The number of bytes that are read, passed between threads or written at a time.
const CHUNK_SIZE: usize = 256 << 10;

/// The settings that choose which members are unpacked, and under which paths.
pub struct Options<'a> {
    /// The number of leading directories to remove from each member's path.
    pub strip: usize,
    /// Globs for the members to keep. An empty list keeps all members.
    pub members: &'a [String],
    /// Whether to unpack files such as `.DS_Store`, which are otherwise left out.
    pub keeps_os_metadata: bool,
    /// The download's file name. A single compressed file is named after it.
    pub name: &'a str,
}

/// The result of unpacking: a directory of members, or a single file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Unpacked {
    Directory,
    /// A single file, which has this name in the directory.
    File(String),
}

/// Unpacks a file of any format into the empty directory `to`.
pub fn file(path: &Path, format: Format, options: &Options, to: &Path) -> Result<Unpacked> {
    match format {
        Format::Zip => zip::unpack(path, options, to).map(|()| Unpacked::Directory),
        _ => stream(fs_err::File::open(path)?, format, options, to),
    }
}

/// Returns the error for an archive that is truncated or corrupt.
fn damaged(cause: impl Display) -> Error {
    Error::setup(format!("the archive is cut short or corrupt: {cause}"))
}

/// Returns the error for a member that would be written, or would point, outside the directory.
fn escape_error(member: impl Display) -> Error {
    Error::setup(format!(
        "the archive's member {member} would leave its directory"
    ))
    .hint("such an archive is unsafe to unpack; `unpack = false` keeps it as a file")
}

/// Formats a path within the archive for use in a message.
fn quoted(path: &Path) -> String {
    format!(
        "`{}`",
        path.to_string_lossy()
            .replace('\\', "/")
            .replace(char::is_control, "?")
    )
}
