//! Works out what tox installs in an environment, and how it builds the project.

use std::path::Path;

use super::env::{Env, Stage};
use crate::base::diagnostic::Result;
use crate::base::shell;
use crate::deps::pyproject::{self, PyProject};
use crate::import::cellwise::set;
use crate::import::draft::{Setting, literal};
use crate::import::environment::Environment;
use crate::import::packages::install_args;
use crate::manifest::matrix::Value;

/// The installers' variables that `set_env` may hold, each with the option that it stands for.
const INSTALLER_VARIABLES: [(&str, &str); 12] = [
    ("PIP_CONSTRAINT", "-c"),
    ("UV_CONSTRAINT", "-c"),
    ("PIP_INDEX_URL", "--index-url"),
    ("UV_INDEX_URL", "--index-url"),
    ("UV_DEFAULT_INDEX", "--index-url"),
    ("PIP_EXTRA_INDEX_URL", "--extra-index-url"),
    ("UV_EXTRA_INDEX_URL", "--extra-index-url"),
    ("UV_INDEX", "--extra-index-url"),
    ("PIP_FIND_LINKS", "--find-links"),
    ("UV_FIND_LINKS", "--find-links"),
    ("PIP_NO_BINARY", "--no-binary"),
    ("PIP_ONLY_BINARY", "--only-binary"),
];

/// What the whole file says about the project's own package.
pub struct Package {
    /// The project's directory, relative to the tox file. It is `None` if there is nothing to build.
    directory: Option<String>,
    /// Whether `no_package` is set.
    is_off: bool,
    /// The default dependency groups that `uv sync` installs.
    default_groups: Vec<String>,
    /// The `KEY=VALUE` settings for the build backend.
    config_settings: Vec<String>,
    /// The variables of the environment in which tox builds the project.
    build_env: Vec<Setting>,
}

impl Package {
    pub fn read(core: &mut Env<'_>, root: &Path) -> Result<Self> {
        let directory = core.text("packageroot")?.unwrap_or_else(|| ".".to_owned());
        let path = root.join(&directory);
        let file = PyProject::read(&path, root).ok().flatten();
        let is_project = pyproject::is_project(&path, file.as_ref())
            || file.is_none() && path.join("pyproject.toml").exists();
        let name = core.text("packageenv")?.unwrap_or_else(|| ".pkg".into());
        let title = format!("testenv:{name}");
        let mut builder = Env::of_sections(&name, &[&title, "pkgenv"], core.config, core.host);
        let variables = builder.variables(Stage::Running)?.into_iter();
        let build_env = variables.map(|(name, value)| Setting {
            path: vec!["project".into(), "build-env".into(), name],
            value: Value::Text(value.to_template()),
        });
        let config_settings = builder.lines("configsettingsbuildwheel", Stage::Installing)?;
        let groups = file.iter().flat_map(|file| file.default_groups(file));
        core.unsupported.append(&mut builder.unsupported);
        Ok(Self {
            build_env: build_env.collect(),
            is_off: core.is_on("nopackage")?,
            default_groups: groups.map(|(name, _)| name.to_string()).collect(),
            config_settings: config_settings
                .iter()
                .map(|line| line.to_template())
                .collect(),
            directory: is_project.then(|| match directory.starts_with('.') {
                true => directory,
                false => format!("./{directory}"),
            }),
        })
    }
}

/// Adds the project and the other requirements to `environment`.
pub fn add(env: &mut Env<'_>, package: &Package, environment: &mut Environment) -> Result<()> {
    let runner = env.text("runner")?.unwrap_or_default();
    let is_locked = runner == "uv-venv-lock-runner";
    if is_locked {
        set(&mut environment.keys, "requires", "locked");
    } else if !["", "virtualenv", "uv-venv-runner"].contains(&runner.as_str()) {
        env.refuse(
            &runner,
            format!("the runner `{runner}` comes from a tox plugin"),
        );
    }
    add_project(env, package, is_locked, environment)?;
    let packages = &mut environment.packages;
    let mut groups = env.items("dependencygroups")?;
    if is_locked && !env.flag("nodefaultgroups")?.unwrap_or(!groups.is_empty()) {
        groups.extend(package.default_groups.iter().cloned());
    }
    if !packages.runtime.is_empty() {
        for setting in &package.config_settings {
            let setting = Vec::from_iter(setting.split('=').map(str::trim)).join("=");
            packages.add_line(&format!("--config-settings={}", shell::quote([setting])));
        }
    }
    for group in groups {
        packages.add_line(&literal(&format!("--group {group}")));
    }
    if !is_locked {
        for line in env.lines("deps", Stage::Installing)? {
            packages.add_line(&line.to_template().replace("file://./", "./"));
        }
        for line in env.lines("constraints", Stage::Installing)? {
            let line = line.to_template();
            let option = if line.starts_with('-') { "" } else { "-c " };
            packages.add_line(&format!("{option}{line}"));
        }
    }
    add_installer_options(env, environment)
}

fn add_project(
    env: &mut Env<'_>,
    package: &Package,
    is_locked: bool,
    environment: &mut Environment,
) -> Result<()> {
    let is_skipped = env.is_on("skipinstall")?;
    // The setting does nothing where the project is editable or absent. Those cells get it too, so
    // that it is written only once.
    let written = env.text("package")?;
    if written.is_none() && !is_locked || written.is_some_and(|mode| mode.starts_with("sdist")) {
        let setting = Setting::new("project.via-sdist", Value::Boolean(true));
        environment
            .settings
            .extend(package.directory.as_ref().map(|_| setting));
    }
    environment
        .settings
        .extend(package.build_env.iter().cloned());
    let mode = match env.is_on("usedevelop")? {
        true => "editable".to_owned(),
        false => (env.text("package")?)
            .unwrap_or_else(|| if is_locked { "editable" } else { "sdist" }.to_owned()),
    };
    // tox 3 honoured `usedevelop` together with `skipsdist`, and files still rely on that.
    let is_editable = mode.contains("editable");
    let is_off = is_skipped || mode == "skip" || package.is_off && !is_editable;
    let Some(directory) = package.directory.as_deref().filter(|_| !is_off) else {
        return Ok(());
    };
    match mode.as_str() {
        "sdist" | "sdist-wheel" | "wheel" | "editable" | "editable-legacy" | "uv"
        | "uv-editable" => {}
        "deps-only" => env.warn(
            &mode,
            "with `package = deps-only`, the project is installed too",
        ),
        _ => env.refuse(&mode, format!("`package = {mode}` is not supported")),
    }
    let extras = env.items("extras")?;
    environment
        .packages
        .add_project(directory, &extras, is_editable);
    Ok(())
}

/// Carries over the settings and variables that change what the installer chooses.
fn add_installer_options(env: &mut Env<'_>, environment: &mut Environment) -> Result<()> {
    let mut wants_pre = env.is_on("pippre")?;
    let mut resolution = env.text("uvresolution")?.unwrap_or_default();
    let is_for_installer = |name: &&String| name.starts_with("PIP_") || name.starts_with("UV_");
    let names = Vec::from_iter(environment.env.keys().filter(is_for_installer).cloned());
    for name in names {
        env.stage = Stage::Reading;
        let value = env.assigned(&name, 0)?.unwrap_or_default().to_string();
        match name.as_str() {
            "PIP_PRE" | "UV_PRERELEASE" => {
                wants_pre |= ["1", "true", "yes", "allow"].contains(&&*value.to_lowercase());
            }
            "UV_RESOLUTION" => resolution = value,
            "PIP_NO_DEPS"
            | "PIP_BUILD_CONSTRAINT"
            | "UV_BUILD_CONSTRAINT"
            | "UV_OVERRIDE"
            | "UV_EXCLUDE_NEWER" => {
                env.refuse(
                    &name,
                    format!("the installer's variable `{name}` is not supported"),
                );
            }
            _ => {
                let known = INSTALLER_VARIABLES.iter().find(|(known, _)| *known == name);
                let Some((_, option)) = known else { continue };
                // The value is read again, so that a password in it stays one of the caller's.
                env.stage = Stage::Installing;
                let words = env
                    .assigned(&name, 0)?
                    .unwrap_or_default()
                    .split_terminator(' ');
                for word in words
                    .iter()
                    .filter(|word| !word.is_empty() && !value.is_empty())
                {
                    environment
                        .packages
                        .add_line(&format!("{option} {}", word.to_template()));
                }
            }
        }
    }
    if let Some(command) = env.value("installcommand", Stage::Reading)? {
        let command = match command {
            super::env::Value::List(_) => {
                shell::quote(command.lines().iter().map(|w| w.to_string()))
            }
            text => text.to_text().to_string(),
        };
        let words = shlex::split(&command).unwrap_or_default();
        match install_args(&words).map(|args| environment.packages.add_install(args, ".")) {
            Some(Ok(())) => {}
            Some(Err(error)) => env.refuse(&error.0, error.to_string()),
            None => env.refuse("", "this `install_command` is not a call of pip or uv"),
        }
    }
    if wants_pre {
        set(&mut environment.keys, "release", "pre");
    }
    if resolution.starts_with("lowest") {
        set(&mut environment.keys, "requires", "minimal");
    }
    Ok(())
}
