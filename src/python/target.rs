//! Describes the interpreter and platform that packages are chosen for, and matches wheel tags
//! against them.

use serde::{Deserialize, Serialize};

use super::Version;
use super::marker::Environment;
use super::wheel::WheelName;
use crate::base::host::{Arch, Platform};

/// The patch number of an interpreter that is only assumed. It is higher than any real one, because
/// a machine that installs a Python gets its latest patch release.
pub(super) const LATE_PATCH: u64 = 99;

/// An interpreter on a platform. It is either installed on this machine, or only assumed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub implementation: Implementation,
    pub version: Version,
    /// The ABI field in the names of the target's wheels, such as `cp37m`, `cp313t` or
    /// `pypy310_pp73`.
    pub abi: String,
    pub platform: Platform,
    pub arch: Arch,
    /// The system's name with its major and minor version. The name is `glibc` or `musl` on Linux,
    /// and `macos` on macOS. With `None`, a wheel may need any system version.
    pub system: Option<(String, u64, u64)>,
    pub markers: Environment,
}

impl Target {
    /// Creates a target for an interpreter that this machine does not have. It gets the system
    /// versions that uv assumes.
    pub(super) fn assume_interpreter(
        implementation: Implementation,
        free_threaded: bool,
        version: Version,
        platform: Platform,
        arch: &Arch,
    ) -> Self {
        let number = |index: usize| version.release().get(index).copied().unwrap_or_default();
        let (major, minor) = (number(0), number(1));
        let abi = match implementation {
            Implementation::CPython if free_threaded => format!("cp{major}{minor}t"),
            Implementation::CPython if minor < 8 => format!("cp{major}{minor}m"),
            Implementation::CPython => format!("cp{major}{minor}"),
            Implementation::PyPy => format!("pypy{major}{minor}_pp73"),
            Implementation::GraalPy => "none".to_owned(),
        };
        let (os_name, sys_platform, platform_system, system) = match platform {
            Platform::Linux => ("posix", "linux", "Linux", Some(("glibc".to_owned(), 2, 28))),
            Platform::Macos => (
                "posix",
                "darwin",
                "Darwin",
                Some(("macos".to_owned(), 13, 0)),
            ),
            Platform::Windows => ("nt", "win32", "Windows", None),
        };
        let machine = match (platform, arch.as_str()) {
            (Platform::Macos, "aarch64") => "arm64",
            (Platform::Windows, "aarch64") => "ARM64",
            (Platform::Windows, "x86_64") => "AMD64",
            (Platform::Windows, "i686") => "x86",
            (_, arch) => arch,
        };
        let full_version = format!("{major}.{minor}.{}", number(2));
        let implementation_version = match implementation {
            Implementation::PyPy => &format!("7.3.{LATE_PATCH}"),
            _ => &full_version,
        };
        let markers = [
            (
                "implementation_name",
                implementation.name().to_lowercase().as_str(),
            ),
            ("implementation_version", implementation_version),
            ("os_name", os_name),
            ("platform_machine", machine),
            ("platform_python_implementation", implementation.name()),
            ("platform_system", platform_system),
            ("python_full_version", &full_version),
            ("python_version", &format!("{major}.{minor}")),
            ("sys_platform", sys_platform),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into();
        Self {
            implementation,
            version,
            abi,
            platform,
            arch: arch.clone(),
            system,
            markers,
        }
    }

    /// Returns the target for an interpreter of the same kind on another machine.
    pub fn assume_elsewhere(&self, version: Version, platform: Platform, arch: &Arch) -> Self {
        Self::assume_interpreter(
            self.implementation,
            self.free_threaded(),
            version,
            platform,
            arch,
        )
    }

    pub fn minor(&self) -> u64 {
        self.version.release().get(1).copied().unwrap_or_default()
    }

    pub fn free_threaded(&self) -> bool {
        self.implementation == Implementation::CPython && self.abi.contains('t')
    }

    /// Returns whether the two interpreters differ at most in their Python version and platform.
    pub fn has_same_kind_of_abi(&self, other: &Self) -> bool {
        let kind = |target: &Self| match target.implementation {
            Implementation::CPython => target.abi.replace(|c| !matches!(c, 't' | 'd'), ""),
            Implementation::PyPy => target.abi.split('_').skip(1).collect(),
            Implementation::GraalPy => target.abi.clone(),
        };
        self.implementation == other.implementation && kind(self) == kind(other)
    }

    /// Returns whether the target is a Linux with the musl C library.
    pub fn has_musl(&self) -> bool {
        matches!(&self.system, Some((name, ..)) if name == "musl")
    }

    fn python_tag(&self) -> String {
        format!("{}3{}", self.implementation.tag(), self.minor())
    }

    /// Returns the name that manylinux gives this interpreter, such as `cp313-cp313t`.
    pub fn abi_tag(&self) -> String {
        format!("{}-{}", self.python_tag(), self.abi)
    }

    /// Returns whether the wheel's tags allow it to be installed on this target.
    pub fn supports(&self, wheel: &WheelName) -> bool {
        let mut platforms = wheel.platform.split('.');
        self.supports_interpreter_of(wheel) && platforms.any(|tag| self.supports_platform(tag))
    }

    /// Returns whether the wheel's Python and ABI tags fit this target.
    pub fn supports_interpreter_of(&self, wheel: &WheelName) -> bool {
        let supports_python = |python| {
            wheel
                .abi
                .split('.')
                .any(|abi| self.supports_abi(python, abi))
        };
        wheel.python.split('.').any(supports_python)
    }

    fn supports_abi(&self, python: &str, abi: &str) -> bool {
        let is_not_newer = |prefix: &str| {
            let minor = python
                .strip_prefix(prefix)
                .and_then(|minor| minor.parse::<u64>().ok());
            minor.is_some_and(|minor| minor <= self.minor())
        };
        let is_cpython = self.implementation == Implementation::CPython;
        match abi {
            "none" => python == "py3" || is_not_newer("py3") || python == self.python_tag(),
            "abi3" => is_cpython && !self.free_threaded() && is_not_newer("cp3"),
            "abi3t" => self.free_threaded() && is_not_newer("cp3"),
            abi => abi == self.abi && python == self.python_tag(),
        }
    }

    fn supports_platform(&self, tag: &str) -> bool {
        let arch = self.arch.as_str();
        // For a tag such as `manylinux_2_28_x86_64`, this gives the architecture at its end,
        // provided that the target's system is new enough.
        let arch_if_supported = |prefix: &str, system: &str| {
            let mut fields = tag.strip_prefix(prefix)?.splitn(3, '_');
            let oldest = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            fields.next().filter(|_| self.has_system(system, oldest))
        };
        tag == "any"
            || match self.platform {
                Platform::Windows => {
                    matches!(
                        (arch, tag),
                        ("x86_64", "win_amd64") | ("aarch64", "win_arm64") | ("i686", "win32")
                    )
                }
                Platform::Macos => matches!(
                    (arch, arch_if_supported("macosx_", "macos")),
                    (_, Some("universal2"))
                        | ("aarch64", Some("arm64"))
                        | ("x86_64", Some("x86_64" | "intel" | "fat64" | "universal"))
                ),
                Platform::Linux => match tag.strip_suffix(arch) {
                    Some("linux_") => true,
                    Some("manylinux1_") => self.has_system("glibc", (2, 5)),
                    Some("manylinux2010_") => self.has_system("glibc", (2, 12)),
                    Some("manylinux2014_") => self.has_system("glibc", (2, 17)),
                    _ => {
                        arch_if_supported("manylinux_", "glibc")
                            .or_else(|| arch_if_supported("musllinux_", "musl"))
                            == Some(arch)
                    }
                },
            }
    }

    /// Returns whether the target has `system`, in version `oldest` or newer.
    fn has_system(&self, system: &str, oldest: (u64, u64)) -> bool {
        self.system
            .as_ref()
            .is_none_or(|(name, major, minor)| name == system && (*major, *minor) >= oldest)
    }
}

/// An implementation of Python.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Implementation {
    CPython,
    PyPy,
    GraalPy,
}

impl Implementation {
    pub fn name(self) -> &'static str {
        match self {
            Self::CPython => "CPython",
            Self::PyPy => "PyPy",
            Self::GraalPy => "GraalPy",
        }
    }

    /// Returns a name such as `py312`, `py313t` or `pypy310` for a release of the implementation.
    pub fn short_name(self, release: &[u64], free_threaded: bool) -> String {
        let prefix = match self {
            Self::CPython => "py",
            Self::PyPy => "pypy",
            Self::GraalPy => "graalpy",
        };
        let digits: String = release.iter().take(2).map(u64::to_string).collect();
        format!("{prefix}{digits}{}", if free_threaded { "t" } else { "" })
    }

    /// Returns the prefix of the implementation's Python tags in wheel names.
    pub fn tag(self) -> &'static str {
        match self {
            Self::CPython => "cp",
            Self::PyPy => "pp",
            Self::GraalPy => "graalpy",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::python::PythonRequest;

    #[test]
    fn wheels_are_matched_by_python_abi_and_platform() {
        for (python, platform, arch, tags, is_supported) in [
            ("3.12", Platform::Linux, "x86_64", "py2.py3-none-any", true),
            ("3.12", Platform::Linux, "x86_64", "py2-none-any", false),
            (
                "3.12",
                Platform::Linux,
                "x86_64",
                "cp37-abi3-manylinux2014_x86_64",
                true,
            ),
            (
                "3.13t",
                Platform::Linux,
                "x86_64",
                "cp37-abi3-manylinux2014_x86_64",
                false,
            ),
            (
                "3.13t",
                Platform::Linux,
                "aarch64",
                "cp313-cp313t-manylinux_2_28_aarch64",
                true,
            ),
            (
                "3.12",
                Platform::Linux,
                "x86_64",
                "cp312-cp312-manylinux_2_39_x86_64",
                false,
            ),
            (
                "3.12",
                Platform::Linux,
                "x86_64",
                "cp312-cp312-musllinux_1_1_x86_64",
                false,
            ),
            (
                "3.7",
                Platform::Windows,
                "x64",
                "cp37-cp37m-win_amd64",
                true,
            ),
            ("3.7", Platform::Windows, "x64", "cp37-cp37m-win32", false),
            (
                "3.9",
                Platform::Macos,
                "arm64",
                "cp39-cp39-macosx_10_9_universal2",
                true,
            ),
            (
                "3.9",
                Platform::Macos,
                "arm64",
                "cp39-cp39-macosx_10_9_x86_64",
                false,
            ),
            (
                "pypy3.10",
                Platform::Linux,
                "x86_64",
                "pp310-pypy310_pp73-manylinux2010_x86_64",
                true,
            ),
        ] {
            let request: PythonRequest = python.parse().unwrap();
            let target =
                request.assume_interpreter(request.version().unwrap(), platform, &Arch::new(arch));
            let wheel = WheelName::parse(&format!("a-1-{tags}.whl")).unwrap();
            assert_eq!(target.supports(&wheel), is_supported, "{python} {tags}");
        }
    }
}
