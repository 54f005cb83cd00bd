//! Shared test helpers, such as a temporary project directory and a local package index.

mod command;
#[cfg(unix)]
pub mod conda;
mod floors;
mod index;
mod minio;
mod origin;
mod package;
mod project;
mod pytest;
mod server;
pub mod tools;

use std::io::{Cursor, Write};
use std::time::{Duration, Instant};

pub use command::{Call, Output};
pub use floors::Floors;
pub use index::Index;
pub use minio::Minio;
pub use origin::{Origin, noise};
pub use package::Package;
pub use project::Project;
pub use pytest::Pytest;
use serde_json::Value;
pub use server::{Response, Server};
use sha2::{Digest, Sha256};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

/// Unwraps a tool that this machine may lack. If it is missing, the test fails in CI, and is
/// skipped with a message elsewhere.
macro_rules! need {
    ($tool:expr) => {
        match $tool {
            Ok(found) => found,
            Err(missing) => return $crate::support::tools::Missing::skip(missing),
        }
    };
}
pub(crate) use need;

/// Returns the string under `key` in each object of a JSON array.
#[track_caller]
pub fn get_column<'a>(rows: &'a Value, key: &str) -> Vec<&'a str> {
    let rows = rows
        .as_array()
        .unwrap_or_else(|| panic!("not an array: {rows:#}"));
    rows.iter()
        .map(|row| {
            row[key]
                .as_str()
                .unwrap_or_else(|| panic!("no `{key}` in {row:#}"))
        })
        .collect()
}

/// Polls until `done` returns true. The time limit is much longer than any normal wait, because its
/// only purpose is to turn a hang into a failure.
pub fn wait_until(mut done: impl FnMut() -> bool) -> bool {
    let limit = Instant::now() + Duration::from_secs(120);
    while !done() {
        if Instant::now() > limit {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Returns a zip archive with these paths and contents.
pub fn zipped(files: impl IntoIterator<Item = (impl ToString, impl AsRef<[u8]>)>) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (path, content) in files {
        archive
            .start_file(path.to_string(), SimpleFileOptions::default())
            .unwrap();
        archive.write_all(content.as_ref()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Removes the first line break and the common indentation of an inline file.
pub fn dedent(text: &str) -> String {
    let text = text.strip_prefix('\n').unwrap_or(text);
    let margin = text
        .lines()
        .filter(|line| !line.trim().is_empty())
        .map(|line| line.len() - line.trim_start().len())
        .min()
        .unwrap_or(0);
    text.trim_end()
        .lines()
        .flat_map(|line| [line.get(margin..).unwrap_or(""), "\n"])
        .collect()
}
