//! Checks that the system's package manager has installed the packages that a cell needs. Missing
//! packages are installed only with `--install-system`.

use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::{Error, Result};
use crate::base::event::{Note, Reporter};
use crate::base::host::{Platform, Vars};
use crate::base::process::Command;
use crate::base::{shell, text};
use crate::cache::context::Context;
use crate::manifest::system::{PackageName, System};

const DPKG_FORMAT: &str =
    "--showformat=${db:Status-Abbrev}|${Package}|${Architecture}|${Version}|${Provides}\\n";

/// A system package that is installed on the host.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Installed {
    pub name: String,
    pub version: String,
}

/// A system package manager.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Manager {
    Apt,
    Brew,
    Choco,
}

impl Manager {
    /// Returns the package manager that envgrid uses on `platform`.
    pub fn for_platform(platform: Platform) -> Self {
        match platform {
            Platform::Linux => Self::Apt,
            Platform::Macos => Self::Brew,
            Platform::Windows => Self::Choco,
        }
    }

    /// Returns the packages that `system` lists for this manager.
    pub fn required_packages(self, system: &System) -> Vec<&str> {
        let names = match self {
            Self::Apt => &system.apt,
            Self::Brew => &system.brew,
            Self::Choco => &system.choco,
        };
        names.iter().map(PackageName::as_str).collect()
    }

    /// Returns the program that lists the installed packages.
    fn query_program(self) -> &'static str {
        match self {
            Self::Apt => "dpkg-query",
            Self::Brew => "brew",
            Self::Choco => "choco",
        }
    }

    /// Returns the packages among `names` that are installed, with their versions.
    fn installed(self, names: &[&str], vars: &Vars) -> Result<Vec<Installed>> {
        let query = |arguments: &[&str]| {
            Command::new(self.query_program(), vars)
                .args(arguments)
                .capture()
        };
        let listing = match self {
            Self::Apt => query(&["--show", DPKG_FORMAT])?.stdout,
            Self::Choco => query(&["list", "--limit-output"])?.stdout,
            Self::Brew => String::new(),
        };
        let mut found = Vec::new();
        for name in names {
            let version = match self {
                Self::Apt => dpkg_version(&listing, name),
                Self::Choco => choco_version(&listing, name),
                // brew is asked about one name at a time, because it reports an alias under the
                // formula's real name.
                Self::Brew => query(&["list", "--versions", name])?
                    .stdout
                    .split_whitespace()
                    .nth(1)
                    .map(str::to_owned),
            };
            found.extend(version.map(|version| Installed {
                name: (*name).to_owned(),
                version,
            }));
        }
        Ok(found)
    }

    fn install_arguments<'a>(self, names: &[&'a str]) -> Vec<&'a str> {
        let start: &[&str] = match self {
            Self::Apt => &["apt-get", "install", "-y"],
            Self::Brew => &["brew", "install"],
            Self::Choco => &["choco", "install", "-y"],
        };
        [start, names].concat()
    }

    fn needs_sudo(self, vars: &Vars) -> bool {
        let is_root = || {
            Command::new("id", vars)
                .arg("-u")
                .stdout_if_successful()
                .is_some_and(|id| id.trim() == "0")
        };
        self == Self::Apt && vars.which("sudo").is_some() && !is_root()
    }

    /// Returns the command that a user would type to install the packages.
    fn manual_command(self, names: &[&str], vars: &Vars) -> String {
        let sudo = self.needs_sudo(vars).then_some("sudo");
        shell::quote(sudo.into_iter().chain(self.install_arguments(names)))
    }

    fn install(self, names: &[&str], vars: &Vars, report: &Reporter) -> Result<()> {
        // Nobody is there to answer a prompt from sudo or from a package.
        let mut vars = vars.clone();
        vars.set("DEBIAN_FRONTEND", "noninteractive");
        let sudo: &[&str] = if self.needs_sudo(&vars) {
            &["sudo", "-n", "env", "DEBIAN_FRONTEND=noninteractive"]
        } else {
            &[]
        };
        let run = |arguments: &[&str]| {
            let arguments = [sudo, arguments].concat();
            let mut command = Command::new(arguments[0], &vars);
            report.detail(format!("$ {}", command.args(&arguments[1..])));
            let output = command.capture()?;
            let log = format!("{}{}", output.stdout, output.stderr);
            report.detail(log.trim_end());
            Ok::<_, Error>((output.termination, log))
        };
        report.progress(format!("installing {}", text::join(names, ", ")));
        if self == Self::Apt {
            // A new container image has no package lists. If the update fails, the old lists may
            // still work.
            run(&["apt-get", "update"])?;
        }
        let (ending, log) = run(&self.install_arguments(names))?;
        if ending.success() {
            return Ok(());
        }
        Err(Error::setup(format!(
            "cannot install {} ({ending})",
            text::join(names, ", ")
        ))
        .detail(text::tail(&log, 20))
        .hint(format!(
            "run this command yourself: {}",
            self.manual_command(names, &vars)
        )))
    }
}

/// Checks that the host has the packages that `system` lists for it, and returns their versions.
/// With `--install-system`, missing packages are installed first.
pub fn require(system: &System, context: &Context, report: &Reporter) -> Result<Vec<Installed>> {
    static INSTALL_LOCK: Mutex<()> = Mutex::new(());
    let manager = Manager::for_platform(context.host.platform);
    let vars = &context.host.vars;
    let required_names = manager.required_packages(system);
    if required_names.is_empty() {
        return Ok(Vec::new());
    }
    if vars.which(manager.query_program()).is_none() {
        let message = format!(
            "cannot check these system packages, because {} is not on PATH: {}",
            manager.query_program(),
            text::join(&required_names, ", ")
        );
        report.note(Note::new("system", message));
        return Ok(Vec::new());
    }
    // Cells that run in parallel must not run the package manager at the same time.
    let _exclusive = context
        .install_system
        .then(|| INSTALL_LOCK.lock().unwrap_or_else(PoisonError::into_inner));
    let check = || {
        let found = manager.installed(&required_names, vars)?;
        let is_missing = |name: &&str| !found.iter().any(|package| package.name == *name);
        let missing: Vec<&str> = required_names.iter().copied().filter(is_missing).collect();
        Ok::<_, Error>((found, missing))
    };
    let (found, missing) = check()?;
    if missing.is_empty() {
        return Ok(found);
    }
    if !context.install_system || context.offline {
        let alternative = if context.install_system {
            "or run envgrid without --offline"
        } else {
            "or pass --install-system"
        };
        return Err(Error::setup(format!(
            "these system packages are not installed: {}",
            text::join(&missing, ", ")
        ))
        .hint(format!("run: {}", manager.manual_command(&missing, vars)))
        .hint(alternative));
    }
    manager.install(&missing, vars, report)?;
    report.info(format!("installed {}", text::join(&missing, ", ")));
    let (found, missing) = check()?;
    if missing.is_empty() {
        return Ok(found);
    }
    let missing = text::join(missing, ", ");
    Err(Error::setup(format!(
        "these system packages are still missing after the installation: {missing}"
    ))
    .hint(format!(
        "in the manifest, use the package names that {} lists",
        manager.query_program()
    )))
}

/// Returns the version of the installed package that matches or provides `spec`, which has the form
/// `NAME[:ARCH][=VERSION|/RELEASE]`.
fn dpkg_version(listing: &str, spec: &str) -> Option<String> {
    fn split(text: &str, separator: char) -> (&str, Option<&str>) {
        text.split_once(separator)
            .map_or((text, None), |(head, tail)| (head, Some(tail)))
    }
    let (rest, required_version) = split(spec, '=');
    let (name, required_arch) = split(split(rest, '/').0, ':');
    listing.lines().find_map(|line| {
        let [status, package, arch, version, provides] = line.split('|').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let mut provided = provides
            .split(',')
            .filter_map(|entry| entry.split_whitespace().next());
        let matches = status.get(1..2) == Some("i")
            && (package == name || provided.any(|provided_name| provided_name == name))
            && required_arch.is_none_or(|required| required == arch || arch == "all")
            && required_version.is_none_or(|required| required == version);
        matches.then(|| version.to_owned())
    })
}

fn choco_version(listing: &str, name: &str) -> Option<String> {
    let mut rows = listing
        .lines()
        .filter_map(|line| line.trim().split_once('|'));
    rows.find(|(package, _)| package.eq_ignore_ascii_case(name))
        .map(|(_, version)| version.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dpkg_finds_installed_and_provided_packages() {
        let listing =
            "ii |libz|amd64|1:1.3|libz-any (= 1), zlib\nrc |gone|amd64|2|\nhi |held|all|3|\n";
        for name in [
            "libz",
            "zlib",
            "libz-any",
            "libz:amd64",
            "libz=1:1.3",
            "libz/stable",
        ] {
            assert_eq!(
                dpkg_version(listing, name).as_deref(),
                Some("1:1.3"),
                "{name}"
            );
        }
        for name in ["lib", "gone", "libz:i386", "libz=2"] {
            assert_eq!(dpkg_version(listing, name), None, "{name}");
        }
        assert_eq!(dpkg_version(listing, "held").as_deref(), Some("3"));
    }

    #[cfg(unix)]
    #[test]
    fn brew_and_choco_report_installed_versions() {
        let directory = tempfile::tempdir().unwrap();
        let vars = Vars::from_iter([("PATH", directory.path())]);
        for (manager, script, manual_command) in [
            (
                Manager::Brew,
                r#"[ "$3" = openmpi ] && echo open-mpi 5.0"#,
                "brew install libuv",
            ),
            (
                Manager::Choco,
                r"printf 'OpenMPI|5.0\r\nlibuv2|1\r\n'",
                "choco install -y libuv",
            ),
        ] {
            let program = directory.path().join(manager.query_program());
            std::fs::write(&program, format!("#!/bin/sh\n{script}\n")).unwrap();
            crate::base::files::make_executable(&program).unwrap();
            let found = manager.installed(&["openmpi", "libuv"], &vars).unwrap();
            assert_eq!(
                found,
                [Installed {
                    name: "openmpi".into(),
                    version: "5.0".into()
                }]
            );
            assert_eq!(manager.manual_command(&["libuv"], &vars), manual_command);
        }
    }
}
