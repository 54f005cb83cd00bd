//! Classifies uv's errors. No other code depends on the wording of uv's messages.

use std::collections::BTreeSet;

use crate::base::diagnostic::Error;
use crate::base::event::Note;
use crate::base::text;
use crate::deps::resolution::Cutoff;
use crate::net::is_network_error;
use crate::python::wheel::WheelName;
use crate::python::{Name, Version};

/// The reason why a uv command failed. Each `String` is uv's error text.
#[derive(Debug, Clone)]
pub enum Failure {
    /// No set of versions meets the requirements.
    Unsolvable(String),
    /// A package could not be built, or its wheel is invalid.
    Build(Option<Name>, String),
    /// The network or the disk failed, so the failure is not the fault of any version.
    Unavailable(InfrastructureError, String),
    Other(Error),
}

/// The reason why uv could not get or store packages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum InfrastructureError {
    #[error("the disk cannot be written to")]
    Disk,
    #[error("a package is not cached, and envgrid is offline")]
    Offline,
    #[error("a package index needs credentials, or refused the ones that were given")]
    Credentials,
    #[error("a package index is down or cannot be reached")]
    Network,
    #[error("a package's git repository cannot be fetched")]
    Git,
    #[error("a package's file is no longer at its URL")]
    MissingFile,
    #[error("a package's file does not have the hash or size that was recorded for it")]
    ChangedFile,
    #[error("a file cannot be downloaded or unpacked")]
    Download,
}

const MISMATCH_PHRASES: [&str; 2] = ["Hash mismatch", "Size mismatch"];
/// The phrases that precede the package to which an error applies.
const PACKAGE_PREFIXES: [&str; 4] = [
    "Failed to build `",
    "Failed to download and build `",
    "Failed to download `",
    "Failed to install: ",
];
/// A proxy or a mirror can deliver an unreadable archive, so that is no fault of the release.
const ARCHIVE_PHRASES: [&str; 4] = [
    "Failed to extract archive",
    "Failed to read from zip file",
    "Failed to unzip wheel",
    "the distribution cache",
];

const CREDENTIALS_PHRASES: [&str; 6] = [
    "Missing credentials for",
    "Incomplete credentials for",
    "could not be queried",
    "returned a 403 Forbidden error.",
    "HTTP status client error (401",
    "HTTP status client error (403",
];
const MISSING_FILE_PHRASES: [&str; 2] = [
    "HTTP status client error (404",
    "HTTP status client error (410",
];

const NETWORK_PHRASES: [&str; 9] = [
    "Received some unexpected",
    "Failed to fetch",
    "Request failed after",
    "error sending request",
    "HTTP status",
    "network was disabled",
    "Network connectivity is disabled",
    "network timeout",
    "error decoding response body",
];
const DISK_PHRASES: [&str; 3] = [
    "No space left on device",
    "Disk quota exceeded",
    "Read-only file system",
];

impl Failure {
    /// Classifies the stderr of a uv command that failed.
    pub fn read(stderr: &str) -> Self {
        // Warnings and progress lines may come before the error.
        let start = match stderr.find("\nerror: ") {
            Some(newline) if !stderr.starts_with("error: ") => newline + 1,
            _ => 0,
        };
        let report = stderr[start..].trim_end().to_owned();
        // The output of a build may contain any words. It is indented further than uv's own lines,
        // so it can be skipped.
        let uv_lines = || report.lines().filter(|line| !line.starts_with("    "));
        let says = |phrases: &[&str]| {
            uv_lines().any(|line| phrases.iter().any(|phrase| line.contains(phrase)))
        };
        let failed_package = uv_lines().find_map(find_failed_package);
        if DISK_PHRASES.iter().any(|phrase| report.contains(phrase)) {
            Self::Unavailable(InfrastructureError::Disk, report)
        } else if says(&CREDENTIALS_PHRASES) {
            Self::Unavailable(InfrastructureError::Credentials, report)
        } else if says(&MISMATCH_PHRASES) {
            Self::Unavailable(InfrastructureError::ChangedFile, report)
        } else if says(&MISSING_FILE_PHRASES) {
            Self::Unavailable(InfrastructureError::MissingFile, report)
        } else if says(&["Git operation failed"]) {
            Self::Unavailable(InfrastructureError::Git, report)
        } else if says(&NETWORK_PHRASES) {
            let outage = if report.contains("was disabled") || report.contains("is disabled") {
                InfrastructureError::Offline
            } else {
                InfrastructureError::Network
            };
            Self::Unavailable(outage, report)
        } else if says(&ARCHIVE_PHRASES)
            || is_unexplained_download_error(&report)
            || ends_with_network_error(&report)
        {
            Self::Unavailable(InfrastructureError::Download, report)
        } else if let Some(package) = failed_package {
            Self::Build(parse_package_name(package), report)
        } else if says(&["The build backend returned an error"]) {
            Self::Build(None, report)
        } else if says(&["No solution found", "conflicting URLs"]) {
            Self::Unsolvable(report)
        } else {
            Self::Other(Error::setup("uv failed").detail(report))
        }
    }

    /// Classifies the output of a build backend that envgrid called itself, and that failed.
    pub fn of_build(name: Option<Name>, output: String) -> Self {
        if DISK_PHRASES.iter().any(|phrase| output.contains(phrase)) {
            Self::Unavailable(InfrastructureError::Disk, output)
        } else {
            Self::Build(name, output)
        }
    }

    /// Returns uv's error text, or only the message for [`Failure::Other`].
    pub fn text(&self) -> &str {
        match self {
            Self::Unsolvable(text) | Self::Build(_, text) | Self::Unavailable(_, text) => text,
            Self::Other(error) => error.message(),
        }
    }

    /// Returns every word in uv's explanation that could be the name of a package involved.
    pub fn mentioned_packages(&self) -> BTreeSet<Name> {
        const COMMON_WORDS: [&str; 24] = [
            "a",
            "all",
            "and",
            "are",
            "available",
            "be",
            "because",
            "can",
            "cannot",
            "conclude",
            "depends",
            "is",
            "no",
            "of",
            "on",
            "only",
            "require",
            "requirements",
            "that",
            "the",
            "unsatisfiable",
            "versions",
            "we",
            "you",
        ];
        let text = match self {
            Self::Unsolvable(text) => text
                .split_once('\n')
                .map_or(text.as_str(), |(_, cause)| cause),
            Self::Build(_, text) => &text::join(
                text.lines().filter(|line| {
                    line.starts_with("error: ") || line.contains("was included because")
                }),
                " ",
            ),
            Self::Unavailable(..) | Self::Other(_) => "",
        };
        let words = text
            .split(|c| !Name::is_name_char(c))
            .filter_map(|word| word.trim_end_matches('.').parse().ok());
        words
            .filter(|word: &Name| !COMMON_WORDS.contains(&word.as_str()))
            .collect()
    }

    /// Returns the package whose file has the wrong hash or size.
    pub fn changed_package(&self) -> Option<Name> {
        let Self::Unavailable(InfrastructureError::ChangedFile, text) = self else {
            return None;
        };
        // A build requirement is named after the package that needs it.
        parse_package_name(text.lines().rev().find_map(find_failed_package)?)
    }

    /// Returns the version of `name` that failed to build.
    pub fn version_of(&self, name: &Name) -> Option<Version> {
        self.text()
            .split_once(&format!("`{name}=="))?
            .1
            .split('`')
            .next()?
            .parse()
            .ok()
    }

    /// Returns the chain of dependencies that leads to `name`, which failed to build while uv was
    /// resolving. The chain ends with `name`.
    pub fn chain_to(&self, name: &Name) -> Vec<Name> {
        let reason = self
            .text()
            .lines()
            .find_map(|line| line.split_once("was included because"));
        let quoted = reason
            .into_iter()
            .flat_map(|(_, reason)| reason.split('`').skip(1).step_by(2));
        let names = quoted.filter_map(|quoted| {
            quoted
                .split(|c| !Name::is_name_char(c))
                .next()?
                .parse()
                .ok()
        });
        names
            .filter(|dependent| dependent != name)
            .chain([name.clone()])
            .collect()
    }

    /// Returns a pair `(a, b)` for each "a depends on b" in uv's explanation.
    pub fn dependencies(&self) -> Vec<(Name, Name)> {
        let text = self.text().replace(" depend on ", " depends on ");
        let name = |word: &str| {
            word.split(|c| !Name::is_name_char(c))
                .next()?
                .parse::<Name>()
                .ok()
        };
        let dependency = |(position, verb): (usize, &str)| {
            Some((
                name(text[..position].split_whitespace().next_back()?)?,
                name(&text[position + verb.len()..])?,
            ))
        };
        text.match_indices(" depends on ")
            .filter_map(dependency)
            .collect()
    }

    /// Returns the first release that depends on `name` in uv's explanation, such as `pandas 2.0`.
    pub fn dependent_of(&self, name: &Name) -> Option<String> {
        let text = self.text();
        name.find_in(text).find_map(|found| {
            let before = [" depends on ", " depend on "]
                .iter()
                .find_map(|verb| text[..found.start].strip_suffix(verb))?;
            let word = before
                .rsplit(char::is_whitespace)
                .next()
                .filter(|word| word.starts_with(char::is_alphanumeric))?;
            Some(word.replace("==", " "))
        })
    }

    /// Returns the packages whose newer releases the cutoff excluded.
    pub fn excluded_by_cutoff(&self) -> BTreeSet<Name> {
        let hints = self
            .text()
            .lines()
            .filter(|line| line.contains("was filtered by `exclude-newer"));
        hints
            .filter_map(|line| line.split('`').nth(1)?.parse().ok())
            .collect()
    }
}

/// Returns the rest of `line` after a phrase that names a failed package.
fn find_failed_package(line: &str) -> Option<&str> {
    let mut prefixes = PACKAGE_PREFIXES.iter();
    prefixes.find_map(|prefix| Some(line.split_once(prefix)?.1))
}

/// Parses the package name, or the file name of a wheel, at the start of `text`.
fn parse_package_name(text: &str) -> Option<Name> {
    let word = text.split(|c| !Name::is_name_char(c)).next()?;
    WheelName::parse(word)
        .map(|wheel| wheel.name)
        .or_else(|| word.parse().ok())
}

/// Returns whether a wheel's download failed for a reason other than the wheel's own metadata. This
/// covers the causes whose wording envgrid does not know.
fn is_unexplained_download_error(report: &str) -> bool {
    let Some((_, causes)) = report.split_once("Failed to download `") else {
        return false;
    };
    let causes = causes.to_lowercase();
    !causes.contains("metadata") && !causes.contains("wheel is invalid")
}

/// Returns whether the last line of a build's output, which is its exception, is a network error.
fn ends_with_network_error(report: &str) -> bool {
    let last_line = report.lines().rfind(|line| line.starts_with("    "));
    last_line.is_some_and(is_network_error)
}

/// Returns the packages with files that uv skipped because they have no upload time.
pub fn undated(stderr: &str) -> BTreeSet<Name> {
    let warnings = stderr
        .lines()
        .filter(|line| line.contains("is missing an upload date"));
    let name = |file: &str| {
        WheelName::parse(file)
            .map(|wheel| wheel.name)
            .or_else(|| file.rsplit_once('-')?.0.parse().ok())
    };
    warnings
        .filter_map(|line| name(line.split('`').nth(1)?))
        .collect()
}

/// Exempts the packages from `cutoff` that it has kept a failed installation from finding. Returns a note
/// for each, so there is none if another attempt would not help.
pub fn relax_cutoff(cutoff: &mut Cutoff, stderr: &str) -> Vec<Note> {
    let mut notes = Vec::new();
    for name in cutoff.exempt(undated(stderr)) {
        notes.push(Note::new(
            "undated",
            format!("{name} has no upload time, so the snapshot does not apply"),
        ));
    }
    for name in cutoff.exempt(Failure::read(stderr).excluded_by_cutoff()) {
        let message = format!(
            "the required version of {name} is newer than the snapshot, so that does not apply to it"
        );
        notes.push(Note::new("after-snapshot", message));
    }
    notes
}

/// Returns whether uv has rejected the syntax of a requirement.
pub fn is_syntax_error(stderr: &str) -> bool {
    [
        "error: Couldn't parse requirement",
        "error: Failed to parse: `",
        "error: Unexpected '",
    ]
    .iter()
    .any(|phrase| stderr.contains(phrase))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Other(error.into())
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let cause = |text: &str| {
            let lines = text
                .lines()
                .filter(|line| !line.starts_with("error: No solution found"));
            let lines = lines.map(|line| {
                line.trim_start_matches("error: ")
                    .trim_start_matches("  cause: ")
            });
            let lines = lines.map(|line| line.strip_prefix("         ").unwrap_or(line));
            text::tail(&text::join(lines, "\n"), 40).to_owned()
        };
        match failure {
            Failure::Unsolvable(text) => {
                Self::setup("no set of versions meets the requirements").detail(cause(&text))
            }
            Failure::Build(name, text) => Self::setup(format!(
                "cannot build {}",
                name.as_ref().map_or("the project", Name::as_str)
            ))
            .detail(cause(&text)),
            Failure::Unavailable(outage @ InfrastructureError::MissingFile, text) => {
                Self::setup(outage.to_string()).detail(cause(&text)).hint(
                    "if the file was removed from its index, choose versions again with --refresh, \
                     or with `envgrid lock --upgrade` if the cell has a lock",
                )
            }
            Failure::Unavailable(outage @ InfrastructureError::ChangedFile, text) => {
                Self::setup(outage.to_string()).detail(cause(&text)).hint(
                    "the file was published again under its old name, or it was damaged or \
                     tampered with; if you trust the new file, choose it with --refresh, or with \
                     `envgrid lock --upgrade --refresh` if the cell has a lock",
                )
            }
            Failure::Unavailable(outage, text) => {
                Self::setup(outage.to_string()).detail(cause(&text))
            }
            Failure::Other(error) => error,
        }
    }
}

/// Returns whether a command with `--locked` failed because the lock is out of date.
pub fn is_stale_lock(stderr: &str) -> bool {
    stderr.contains("needs to be updated, but")
}

#[cfg(test)]
mod tests;
