//! Facts about the machine. They are read once, and then passed as arguments.

mod platform;
mod provider;
mod vars;

use std::path::PathBuf;

use jiff::Timestamp;

pub use self::platform::{Arch, Platform};
pub use self::provider::Provider;
pub use self::vars::{SplitEntry, Vars, breaks_isolation, is_true};
use crate::base::diagnostic::{Error, Result};
use crate::base::{secret, text};

/// The variable that names the image in which envgrid is already running.
pub const IMAGE_VARIABLE: &str = "ENVGRID_IMAGE";
/// The variable that holds the digest of that image, if envgrid itself started the container.
pub const IMAGE_DIGEST_VARIABLE: &str = "ENVGRID_IMAGE_DIGEST";

/// The variable that lists the caller's variables which a CI job gets, as `--pass-env` does.
pub const PASS_ENV_VARIABLE: &str = "ENVGRID_PASS_ENV";

/// The variable that names the script which starts envgrid, in a container with other libraries.
pub const LAUNCHER_VARIABLE: &str = "ENVGRID_LAUNCHER";

/// The machine that envgrid is running on, and the circumstances in which it was started.
#[derive(Debug, Clone)]
pub struct Host {
    pub platform: Platform,
    pub arch: Arch,
    pub vars: Vars,
    /// The time when the command started, or the value of `ENVGRID_NOW`.
    pub now: Timestamp,
    pub cwd: PathBuf,
}

impl Host {
    /// Reads the facts about this machine, and registers the secrets in its variables.
    pub fn detect() -> Result<Self> {
        let vars: Vars = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into_owned(), value))
            .collect();
        for (name, value) in vars.iter() {
            secret::register_variable(name, &value.to_string_lossy());
        }
        let now = match vars.non_empty("ENVGRID_NOW") {
            None => Timestamp::now(),
            Some(text) => text.parse().map_err(|_| {
                Error::usage(format!(
                    "ENVGRID_NOW is `{text}`, which is not an RFC 3339 time"
                ))
                .hint("write it like 2026-01-05T09:30:00Z")
            })?,
        };
        let arch = Arch::new(std::env::consts::ARCH);
        Ok(Self {
            platform: Platform::HOST,
            arch,
            vars,
            now,
            cwd: std::env::current_dir()?,
        })
    }

    /// Returns whether another envgrid process has started this one in a container.
    pub fn is_own_container(&self) -> bool {
        self.vars.non_empty(IMAGE_DIGEST_VARIABLE).is_some()
    }

    /// Returns a fixed Linux host for tests.
    #[cfg(any(test, feature = "fuzz"))]
    pub fn example() -> Self {
        Self {
            platform: Platform::Linux,
            arch: Arch::new("x86_64"),
            vars: Vars::default(),
            now: Timestamp::UNIX_EPOCH,
            cwd: PathBuf::new(),
        }
    }
}

/// Returns the number of processor cores that envgrid may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Returns the release of the operating system, such as `ubuntu-24.04`, `macos-14` or
/// `windows-win22`.
pub fn os_release(vars: &Vars) -> String {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    match Platform::HOST {
        Platform::Linux => linux_release(&read("/etc/os-release")),
        Platform::Macos => macos_release(&read("/System/Library/CoreServices/SystemVersion.plist")),
        // Wheels do not depend on the Windows release, but the compilers of a CI image do.
        Platform::Windows => vars
            .non_empty("ImageOS")
            .map_or("windows".into(), |os| format!("windows-{os}")),
    }
}

fn linux_release(file: &str) -> String {
    let field = |name| file.lines().find_map(|line| line.strip_prefix(name));
    let fields = [field("ID=").or(Some("linux")), field("VERSION_ID=")];
    text::join(
        fields
            .iter()
            .flatten()
            .map(|value| value.trim_matches(['"', '\''])),
        "-",
    )
}

fn macos_release(plist: &str) -> String {
    let major = plist
        .split_once("<key>ProductVersion</key>")
        .and_then(|(_, rest)| rest.split_once("<string>")?.1.split(['.', '<']).next());
    major.map_or("macos".into(), |major| format!("macos-{major}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_read_from_each_system_file() {
        assert_eq!(
            linux_release("ID_LIKE=debian\nID=ubuntu\nVERSION_ID=\"24.04\"\n"),
            "ubuntu-24.04"
        );
        assert_eq!(linux_release(""), "linux");
        assert_eq!(
            macos_release("<key>ProductVersion</key>\n<string>14.6.1</string>"),
            "macos-14"
        );
    }
}
