//! Parses a request for a Python interpreter, and checks interpreters against it.

use std::fmt;
use std::str::FromStr;

use super::target::LATE_PATCH;
use super::{Implementation, ParseError, Specifier, Target, Version};
use crate::base::host::{Arch, Platform};
use crate::base::serde_text::serde_as_text;

/// The value of a cell's `python` key: `3.12`, `>=3.10`, `3.13t`, `pypy3.10`, `cp37-cp37m` or a
/// path.
#[derive(Debug, Clone, PartialEq)]
pub struct PythonRequest {
    text: String,
    pub implementation: Implementation,
    pub free_threaded: bool,
    version: VersionRequest,
}
serde_as_text!(PythonRequest);

/// The way in which an interpreter differs from a request. The message is written to follow the
/// interpreter's name.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Mismatch {
    #[error("is {}", .0.name())]
    Implementation(Implementation),
    #[error("is version {0}")]
    Version(Version),
    #[error("is free-threaded")]
    FreeThreaded,
    #[error("is not free-threaded")]
    NotFreeThreaded,
    #[error("is {0}")]
    Abi(String),
}

#[derive(Debug, Clone, PartialEq)]
enum VersionRequest {
    /// The leading numbers of the version. An empty list allows any version.
    Release(Vec<u64>),
    Range(Specifier),
    /// The major and minor version, and the whole ABI tag.
    Abi(Vec<u64>, String),
    Path,
}

impl PythonRequest {
    /// Creates a request for any CPython in `range` that is not free-threaded.
    pub fn range(range: &Specifier) -> Self {
        let text = if range.is_empty() {
            "3".to_owned()
        } else {
            range.to_string()
        };
        let version = VersionRequest::Range(range.clone());
        Self {
            text,
            implementation: Implementation::CPython,
            free_threaded: false,
            version,
        }
    }

    /// Returns a request for the same kind of interpreter, in any version.
    pub fn in_any_version(&self) -> Self {
        Self {
            version: VersionRequest::Release(Vec::new()),
            ..self.clone()
        }
    }

    /// Returns the latest patch release of Python 3.`minor` that the request allows.
    pub fn latest_patch(&self, minor: u64) -> Option<Version> {
        let mut versions = (0..=LATE_PATCH).map(|patch| Version::new([3, minor, patch]));
        versions.rfind(|version| self.allows_version(version))
    }

    /// Returns the ABI field of a request that is a whole tag, such as `cp312d` for `cp312-cp312d`.
    pub fn abi(&self) -> Option<&str> {
        match &self.version {
            VersionRequest::Abi(_, tag) => Some(tag.split_once('-')?.1),
            _ => None,
        }
    }

    /// Returns the interpreter's path, if the request is a path.
    pub fn path(&self) -> Option<&str> {
        (self.version == VersionRequest::Path).then_some(&self.text)
    }

    /// Returns the requested version, if the request gives at least a major and a minor number.
    pub fn version(&self) -> Option<Version> {
        match &self.version {
            VersionRequest::Release(numbers) | VersionRequest::Abi(numbers, _)
                if numbers.len() > 1 =>
            {
                Some(Version::new(numbers))
            }
            _ => None,
        }
    }

    /// Returns the short name that tox and others use, such as `py312`, `py313t` or `pypy310`.
    pub fn tag(&self) -> String {
        let release = match &self.version {
            VersionRequest::Release(numbers) | VersionRequest::Abi(numbers, _) => &numbers[..],
            _ => &[],
        };
        self.implementation.short_name(release, self.free_threaded)
    }

    /// Returns the allowed versions as a specifier, such as `==3.12.*`.
    pub fn versions(&self) -> String {
        match &self.version {
            VersionRequest::Release(numbers) | VersionRequest::Abi(numbers, _)
                if !numbers.is_empty() =>
            {
                format!(
                    "=={}{}",
                    Version::new(numbers),
                    if numbers.len() < 3 { ".*" } else { "" }
                )
            }
            VersionRequest::Range(range) if !range.is_empty() => range.to_string(),
            _ => "==3.*".to_owned(),
        }
    }

    pub fn allows_version(&self, version: &Version) -> bool {
        match &self.version {
            VersionRequest::Release(numbers) | VersionRequest::Abi(numbers, _) => {
                version.release().starts_with(numbers)
            }
            VersionRequest::Range(range) => range.contains(&version.only_release()),
            VersionRequest::Path => true,
        }
    }

    /// Checks that an interpreter satisfies the request. Any interpreter satisfies a path.
    pub fn check(&self, target: &Target) -> Result<(), Mismatch> {
        Err(match &self.version {
            VersionRequest::Path => return Ok(()),
            _ if target.implementation != self.implementation => {
                Mismatch::Implementation(target.implementation)
            }
            _ if !self.allows_version(&target.version) => Mismatch::Version(target.version.clone()),
            _ if target.free_threaded() && !self.free_threaded => Mismatch::FreeThreaded,
            _ if !target.free_threaded() && self.free_threaded => Mismatch::NotFreeThreaded,
            VersionRequest::Abi(_, tag) if *tag != target.abi_tag() => {
                Mismatch::Abi(target.abi_tag())
            }
            _ => return Ok(()),
        })
    }

    /// Returns the target for an interpreter that satisfies this request but is not installed on
    /// this machine.
    pub fn assume_interpreter(&self, version: Version, platform: Platform, arch: &Arch) -> Target {
        Target::assume_interpreter(
            self.implementation,
            self.free_threaded,
            version,
            platform,
            arch,
        )
    }
}

impl FromStr for PythonRequest {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let lower = text.trim().to_ascii_lowercase();
        let parsed = if text.contains(['/', '\\']) {
            Some((Implementation::CPython, false, VersionRequest::Path))
        } else {
            parse_tag(&lower).or_else(|| parse_version(&lower))
        };
        let (implementation, free_threaded, version) =
            parsed.ok_or_else(|| ParseError::InvalidPython(text.to_owned()))?;
        Ok(Self {
            text: text.to_owned(),
            implementation,
            free_threaded,
            version,
        })
    }
}

/// Parses a wheel tag, such as `cp310`, `cp313t`, `cp37-cp37m` or `pp310-pypy310_pp73`.
fn parse_tag(text: &str) -> Option<(Implementation, bool, VersionRequest)> {
    let (python, abi) = text
        .split_once('-')
        .map_or((text, None), |(python, abi)| (python, Some(abi)));
    let (implementation, digits) = [Implementation::CPython, Implementation::PyPy]
        .into_iter()
        .find_map(|implementation| {
            Some((implementation, python.strip_prefix(implementation.tag())?))
        })?;
    let Some(abi) = abi else {
        let digits = digits.trim_end_matches('m');
        let numbers = split_digits(digits.trim_end_matches('t'))?;
        return Some((
            implementation,
            digits.ends_with('t'),
            VersionRequest::Release(numbers),
        ));
    };
    let numbers = split_digits(digits)?;
    // CPython has the `m` flag only before 3.8, and the `t` flag only from 3.13.
    let is_valid_abi = match implementation {
        Implementation::CPython => match abi.strip_prefix(python)? {
            "m" | "dm" => numbers[1] < 8,
            "t" | "td" => numbers[1] >= 13,
            "" | "d" => true,
            _ => false,
        },
        _ => abi.starts_with(&format!("pypy{digits}_pp")),
    };
    let free_threaded = implementation == Implementation::CPython && abi.contains('t');
    is_valid_abi.then(|| {
        (
            implementation,
            free_threaded,
            VersionRequest::Abi(numbers, text.to_owned()),
        )
    })
}

/// Splits the digits of a Python 3 tag into major and minor version, so `312` gives `[3, 12]`.
fn split_digits(digits: &str) -> Option<Vec<u64>> {
    Some(vec![3, digits.strip_prefix('3')?.parse().ok()?])
}

/// Parses a version or a range, such as `3.12`, `3.x`, `3.14-dev`, `3.13t`, `py312`, `pypy-3.10` or
/// `>=3.10,<3.13`.
fn parse_version(text: &str) -> Option<(Implementation, bool, VersionRequest)> {
    let prefixes = [
        ("pypy", Implementation::PyPy),
        ("graalpy", Implementation::GraalPy),
        ("cpython", Implementation::CPython),
        ("python", Implementation::CPython),
        ("py", Implementation::CPython),
        ("", Implementation::CPython),
    ];
    let (rest, implementation) = prefixes
        .into_iter()
        .find_map(|(prefix, kind)| Some((text.strip_prefix(prefix)?, kind)))?;
    let has_prefix = rest.len() < text.len();
    let rest = rest.trim_start_matches(['-', '@']);
    if rest.starts_with(['<', '>', '=', '!', '~']) {
        return Some((
            implementation,
            false,
            VersionRequest::Range(rest.parse().ok()?),
        ));
    }
    // In GitHub's setup-python, a suffix such as `-dev`, `-v7.3.x` or `-nightly` chooses a build.
    // It is ignored here.
    let rest = rest.split('-').next()?;
    let free_threaded = rest.ends_with('t');
    let numbers = match rest
        .trim_end_matches('t')
        .trim_end_matches(".x")
        .trim_end_matches(".*")
    {
        "" if has_prefix => Vec::new(),
        digits if has_prefix && digits.len() > 1 && !digits.contains('.') => split_digits(digits)?,
        version => Version::from_str(version).ok()?.release().to_vec(),
    };
    let is_python_version =
        numbers.len() <= 3 && numbers.first().is_none_or(|major| (2..=3).contains(major));
    is_python_version.then_some((
        implementation,
        free_threaded,
        VersionRequest::Release(numbers),
    ))
}

impl fmt::Display for PythonRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(python: &str) -> Target {
        let request: PythonRequest = python.parse().unwrap();
        request.assume_interpreter(
            request.version().unwrap(),
            Platform::Linux,
            &Arch::new("x86_64"),
        )
    }

    #[test]
    fn each_spelling_picks_its_interpreter_and_no_other() {
        let all = ["3.1", "3.7", "3.10", "3.13", "3.13t", "pypy3.10"];
        for (request, expected) in [
            ("3.10", vec!["3.10"]),
            ("py310", vec!["3.10"]),
            ("3.1", vec!["3.1"]),
            ("3.13-dev", vec!["3.13"]),
            (">=3.10", vec!["3.10", "3.13"]),
            ("3.13t", vec!["3.13t"]),
            ("cp37-cp37m", vec!["3.7"]),
            ("cp313-cp313", vec!["3.13"]),
            ("cp313-cp313t", vec!["3.13t"]),
            ("PyPy-3.10", vec!["pypy3.10"]),
            ("pp310-pypy310_pp73", vec!["pypy3.10"]),
        ] {
            let parsed: PythonRequest = request.parse().unwrap();
            let matching = all
                .into_iter()
                .filter(|python| parsed.check(&target(python)).is_ok());
            assert_eq!(matching.collect::<Vec<_>>(), expected, "{request}");
        }
    }

    #[test]
    fn impossible_tags_are_rejected() {
        for request in [
            "cp310-cp311",
            "cp310-cp310m",
            "cp39-cp39t",
            "cp3x",
            "newest",
            "",
            "310",
        ] {
            assert!(request.parse::<PythonRequest>().is_err(), "{request}");
        }
    }
}
