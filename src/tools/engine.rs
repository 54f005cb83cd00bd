//! Drives a container engine: the `docker` command, or else `podman`.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::base::diagnostic::{Error, Result};
use crate::base::event::Reporter;
use crate::base::host::{Arch, Vars};
use crate::base::image::Image;
use crate::base::process::Command;
use crate::base::{paths, text};
use crate::cache::context::Context;

const PROGRAM_VARIABLE: &str = "ENVGRID_CONTAINER_ENGINE";

/// The variables that configure the engine's own command. None of them holds a secret.
const CLIENT_VARIABLES: [&str; 12] = [
    "PATH",
    "HOME",
    "CONTAINER_CONNECTION",
    "CONTAINER_HOST",
    "DOCKER_API_VERSION",
    "DOCKER_CERT_PATH",
    "DOCKER_CONFIG",
    "DOCKER_CONTEXT",
    "DOCKER_DEFAULT_PLATFORM",
    "DOCKER_HOST",
    "DOCKER_TLS",
    "DOCKER_TLS_VERIFY",
];

#[derive(Clone)]
pub struct Engine {
    program: PathBuf,
    vars: Vars,
}

/// An image that the engine has.
#[derive(Clone)]
pub struct LocalImage {
    pub name: Image,
    /// The engine's own id, which names the same image even if its tag moves.
    pub id: String,
    /// The digest in its registry, or else its id.
    pub digest: String,
    pub arch: Arch,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Inspected {
    id: String,
    repo_digests: Option<Vec<String>>,
    architecture: String,
}

/// The way in which an engine maps the user into a container.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flavour {
    Docker,
    /// Root in the container is the user on the host.
    RootlessDocker,
    Podman,
}

impl Engine {
    pub fn find(context: &Context) -> Result<Self> {
        let vars = context.host.vars.clone();
        let names = match vars.non_empty(PROGRAM_VARIABLE) {
            Some(name) => vec![name],
            None => vec!["docker", "podman"],
        };
        let Some(program) = names.iter().find_map(|name| vars.which(name)) else {
            let names = names.join(" or ");
            let error = Error::setup(format!("an image needs {names}, which is not on PATH"));
            return Err(error.hint(if context.host.is_own_container() {
                "a cell in a container cannot start another; use a server from conda-forge, or pass --here"
            } else {
                "install Docker or Podman; to run a cell on this machine instead, pass --here"
            }));
        };
        Ok(Self { program, vars })
    }

    pub fn command<'w>(&self, words: impl IntoIterator<Item = &'w str>) -> Command {
        let mut command = Command::new(&self.program, &self.vars);
        command.args(words);
        command
    }

    /// Gives variables to the container that `command` runs. Their values may be secrets, so the engine
    /// takes them from its own environment, unless it depends on them itself.
    pub fn pass_variables(
        &self,
        command: &mut Command,
        variables: impl Iterator<Item = (String, String)>,
    ) {
        for (name, value) in variables {
            if CLIENT_VARIABLES.contains(&name.as_str()) {
                command.arg(format!("--env={name}={value}"));
            } else {
                command.arg(format!("--env={name}")).env(&name, value);
            }
        }
    }

    pub fn flavour(&self) -> Flavour {
        let answer = |words: &[&str]| self.command(words.iter().copied()).stdout_if_successful();
        let says = |words, word| answer(words).is_some_and(|text: String| text.contains(word));
        // `docker` may be a script that calls Podman.
        if says(&["--version"], "podman") {
            Flavour::Podman
        } else if says(&["info", "--format={{.SecurityOptions}}"], "rootless") {
            Flavour::RootlessDocker
        } else {
            Flavour::Docker
        }
    }

    /// Returns the first of `images` that the engine has. If it has none, it pulls the first.
    pub fn provide(
        &self,
        images: &[Image],
        arch: Option<&Arch>,
        context: &Context,
        report: &Reporter,
    ) -> Result<LocalImage> {
        for image in images {
            let found = self.inspect(image)?;
            if let Some(found) = found.filter(|found| arch.is_none_or(|arch| *arch == found.arch)) {
                return Ok(found);
            }
        }
        let image = images
            .first()
            .ok_or_else(|| Error::usage("no image is named"))?;
        let missing = |reason: &str| {
            Error::setup(format!(
                "the image {image} is not on this machine, and cannot be pulled"
            ))
            .detail(text::tail(reason, 5))
            .hint("check its name and your login to its registry, or build or import it first")
        };
        if context.offline {
            return Err(missing("envgrid is offline"));
        }
        report.progress(format!("pulling {image}"));
        let platform = arch.map(platform_option);
        let words = ["pull", "--quiet"].into_iter().chain(platform.as_deref());
        let output = self.command(words).arg(image.as_str()).capture()?;
        let pulled = self
            .inspect(image)?
            .filter(|_| output.termination.success());
        pulled.ok_or_else(|| missing(&output.stderr))
    }

    fn inspect(&self, image: &Image) -> Result<Option<LocalImage>> {
        let output = self
            .command(["image", "inspect", image.as_str()])
            .capture()?;
        let answer = serde_json::from_str::<Vec<Inspected>>(&output.stdout);
        let Some(found) = answer.ok().and_then(|mut images| images.pop()) else {
            let status = self.command(["version"]).capture()?;
            if status.termination.success() {
                return Ok(None);
            }
            let name = paths::file_name(&self.program);
            return Err(Error::setup(format!("{name} cannot reach its engine"))
                .detail(text::tail(&status.stderr, 5))
                .hint("start the engine, and check that your user is allowed to use it"));
        };
        let mut digests = found.repo_digests.iter().flatten();
        let digest = digests.find_map(|name| Some(name.split_once('@')?.1));
        Ok(Some(LocalImage {
            name: image.clone(),
            digest: digest.unwrap_or(&found.id).to_owned(),
            arch: Arch::new(&found.architecture),
            id: found.id,
        }))
    }

    /// Stops and removes a container with its volumes, even after Ctrl-C. Returns whether it is gone.
    pub fn remove(&self, name: &str) -> bool {
        let succeeds = |words: &[&str]| {
            let ending = self.command(words.iter().copied()).start(|_| {}).wait();
            ending.is_some_and(|ending| ending.is_ok_and(|ending| ending.success()))
        };
        // Older releases of Docker fail if there is no such container.
        succeeds(&["rm", "--force", "--volumes", name]) || succeeds(&["version"])
    }
}

pub fn platform_option(arch: &Arch) -> String {
    let name = match arch.as_str() {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    format!("--platform=linux/{name}")
}

/// Returns the option that mounts a directory. Its value is a line of CSV, so any path can be quoted.
pub fn mount_option(source: &Path, target: &str) -> String {
    let quote = |field: String| format!("\"{}\"", field.replace('"', "\"\""));
    let source = quote(format!("source={}", source.display()));
    format!(
        "--mount=type=bind,{source},{}",
        quote(format!("target={target}"))
    )
}
