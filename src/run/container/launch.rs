//! Builds the options with which the engine starts a cell's container, for any host.

use std::io::IsTerminal;
use std::path::Path;

use crate::base::host::{Arch, Platform};
use crate::base::paths;
use crate::tools::engine::{self, Flavour};

/// The path of the cache inside the container.
pub const CACHE: &str = "/envgrid";
/// The path of the project inside the container, if the host's own path cannot be used there.
const PROJECT: &str = "/project";

pub struct Launch<'a> {
    pub name: String,
    pub arch: &'a Arch,
    /// The host's platform.
    pub platform: Platform,
    /// The ids of the user and the group, unless they are root's or the host has none.
    pub user: Option<((u32, u32), Flavour)>,
    pub project: &'a Path,
    pub cwd: &'a Path,
    pub cache: &'a Path,
    pub is_foreground: bool,
    pub has_terminal: bool,
}

pub fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal()
}

impl Launch<'_> {
    /// Returns the container's name for a path in the project. It is the host's own where possible, so
    /// that the paths in tracebacks and coverage data are right on the host too.
    pub fn inside(&self, path: &Path) -> String {
        match self.platform {
            Platform::Windows => format!("{PROJECT}/{}", paths::relative(path, self.project))
                .trim_end_matches("/.")
                .to_owned(),
            _ => paths::text(path),
        }
    }

    /// Returns the arguments up to the variables and the image.
    pub fn options(&self) -> Vec<String> {
        let mut options = vec![
            "run".to_owned(),
            format!("--name={}", self.name),
            engine::platform_option(self.arch),
            // Without this, nothing would collect the processes that a step leaves behind.
            "--init".to_owned(),
            engine::mount_option(self.project, &self.inside(self.project)),
            engine::mount_option(self.cache, CACHE),
            format!("--workdir={}", self.inside(self.cwd)),
            "--entrypoint=/bin/sh".to_owned(),
        ];
        // These make the files that the container writes belong to the user.
        options.extend(match self.user {
            Some((_, Flavour::Podman)) => Some("--userns=keep-id".to_owned()),
            Some(((user, group), Flavour::Docker)) => Some(format!("--user={user}:{group}")),
            Some((_, Flavour::RootlessDocker)) | None => None,
        });
        options.extend(self.is_foreground.then(|| "--interactive".to_owned()));
        options.extend((self.is_foreground && self.has_terminal).then(|| "--tty".to_owned()));
        options
    }
}

#[test]
fn each_host_mounts_only_the_project_and_the_cache() {
    let options = |platform, user| {
        let launch = Launch {
            name: "n".into(),
            arch: &Arch::new("aarch64"),
            platform,
            user,
            project: Path::new("/a,b"),
            cwd: Path::new("/a,b/docs"),
            cache: Path::new("/c"),
            is_foreground: false,
            has_terminal: true,
        };
        launch.options()[2..].join(" ")
    };
    let expected = |project: &str, user: &str| {
        format!(
            r#"--platform=linux/arm64 --init --mount=type=bind,"source=/a,b","target={project}" --mount=type=bind,"source=/c","target=/envgrid" --workdir={project}/docs --entrypoint=/bin/sh{user}"#
        )
    };
    for (platform, flavour, project, user) in [
        (
            Platform::Macos,
            Some(Flavour::Docker),
            "/a,b",
            " --user=501:20",
        ),
        (
            Platform::Linux,
            Some(Flavour::Podman),
            "/a,b",
            " --userns=keep-id",
        ),
        (Platform::Linux, Some(Flavour::RootlessDocker), "/a,b", ""),
        (Platform::Windows, None, "/project", ""),
    ] {
        let ids = flavour.map(|flavour| ((501, 20), flavour));
        assert_eq!(options(platform, ids), expected(project, user));
    }
}
