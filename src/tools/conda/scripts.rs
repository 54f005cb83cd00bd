//! Records how the `etc/conda/activate.d` scripts of a prefix change the environment variables.
//!
//! The scripts run when the prefix is created, without the caller's variables. They then run a
//! second time, with a marker in each variable that the first run set. This shows what they do with
//! a value that is already there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::activate::program_directories;
use crate::base::diagnostic::{Error, Result};
use crate::base::event::Reporter;
use crate::base::host::{Platform, Vars};
use crate::base::process::Command;
use crate::base::{files, glob, host, paths, shell, text};
use crate::cache::context::Context;
use crate::tools::activation::Activation;

/// A placeholder for the value that a variable had before the scripts ran.
const MARKER: &str = "__envgrid_earlier_value__";

/// A bash script that sources the activation scripts and writes the variables to a file. Its
/// arguments are that file and then the scripts. It clears them, because the scripts must not see
/// them.
const SOURCE_ALL: &str = r#"_out=$1; shift; _all=("$@"); set --
for _one in "${_all[@]}"; do . "$_one"; done
for _one in $(compgen -e); do printf '%s=%s\0' "$_one" "${!_one}"; done >"$_out""#;

/// The variables that Windows' own programs need.
const WINDOWS_VARIABLES: [&str; 6] = [
    "COMSPEC",
    "PATHEXT",
    "ProgramData",
    "ProgramFiles",
    "ProgramFiles(x86)",
    "SystemRoot",
];

/// The changes that activating a prefix makes to the environment variables.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Effects {
    /// The directories to add to `PATH`.
    programs: Vec<String>,
    variables: BTreeMap<String, Effect>,
}

/// The value that activation gives to one variable.
#[derive(Debug, Serialize, Deserialize)]
struct Effect {
    /// The new value if the variable was not set.
    if_unset: String,
    /// The new value if the variable was set. [`MARKER`] stands for the earlier value.
    if_set: String,
}

impl Effects {
    /// Runs the activation scripts of `prefix` and records their changes, together with the
    /// variables that `etc/conda/env_vars.d` declares.
    pub fn capture(prefix: &Path, context: &Context, report: &Reporter) -> Result<Self> {
        let pattern = if cfg!(windows) {
            "etc/conda/activate.d/*.bat"
        } else {
            "etc/conda/activate.d/*.sh"
        };
        let scripts = glob::find_paths(prefix, pattern);
        let mut effects = if scripts.is_empty() {
            Self::default()
        } else {
            Self::from_scripts(&scripts, prefix, context, report)?
        };
        let declared = glob::find_paths(prefix, "etc/conda/env_vars.d/*")
            .into_iter()
            .filter_map(|path| files::read_json::<BTreeMap<String, String>>(&path));
        for (name, value) in declared.flatten() {
            effects.variables.entry(name).or_insert(Effect {
                if_unset: value.clone(),
                if_set: value,
            });
        }
        effects
            .variables
            .retain(|name, _| !host::breaks_isolation(name));
        Ok(effects)
    }

    fn from_scripts(
        scripts: &[PathBuf],
        prefix: &Path,
        context: &Context,
        report: &Reporter,
    ) -> Result<Self> {
        let mut base_vars: Vars = WINDOWS_VARIABLES
            .iter()
            .filter_map(|name| Some((name, context.host.vars.path(name)?)))
            .collect();
        let system = match base_vars.path("SystemRoot").filter(|_| cfg!(windows)) {
            Some(root) => vec![root.join("System32"), root],
            None => vec!["/usr/bin".into(), "/bin".into()],
        };
        let directories = [program_directories(prefix, Platform::HOST), system].concat();
        base_vars
            .extend_path(
                "PATH",
                &directories
                    .iter()
                    .map(|directory| paths::text(directory))
                    .collect::<Vec<_>>(),
                &[],
            )
            .map_err(Error::setup)?;
        base_vars.set("CONDA_PREFIX", prefix);

        // The shell sets some variables by itself.
        let before = source(&[], &base_vars, context, report)?;
        let after = source(scripts, &base_vars, context, report)?;
        let is_effect = |name: &&str| {
            let is_private = name.starts_with(['_', '=']) || name.contains("CONDA_BACKUP");
            !is_private
                && !["PATH", "PWD", "OLDPWD"].contains(name)
                && before.get(name) != after.get(name)
        };
        let names: Vec<&str> = after
            .iter()
            .map(|(name, _)| name)
            .filter(is_effect)
            .collect();
        let mut marked = base_vars.clone();
        for name in &names {
            marked.set(name, MARKER);
        }
        let marked = source(scripts, &marked, context, report)?;
        let effect = |name: &str| {
            let if_unset = after.get(name)?.to_owned();
            let if_set = marked.get(name).unwrap_or(&if_unset).to_owned();
            Some((name.to_owned(), Effect { if_unset, if_set }))
        };
        let added = after
            .paths("PATH")
            .into_iter()
            .filter(|directory| !directories.contains(directory));
        Ok(Self {
            programs: added.map(|directory| paths::text(&directory)).collect(),
            variables: names.into_iter().filter_map(effect).collect(),
        })
    }

    /// Makes the recorded changes, without running the scripts again.
    pub fn apply(&self, activation: &mut Activation) {
        activation.surround("PATH", &self.programs, &[]);
        for (name, Effect { if_unset, if_set }) in &self.variables {
            let extended = activation
                .vars
                .non_empty(name)
                .map(|earlier| if_set.replace(MARKER, earlier));
            activation.set(name, Some(extended.unwrap_or_else(|| if_unset.clone())));
        }
    }
}

/// Runs the scripts in a shell, and returns the variables that the shell has afterwards.
fn source(scripts: &[PathBuf], vars: &Vars, context: &Context, report: &Reporter) -> Result<Vars> {
    let scratch = context.store.temp_dir()?;
    let listing = scratch.path().join("variables");
    let (mut command, separator) = if cfg!(windows) {
        let quoted = |path: &Path| format!("\"{}\"", paths::text(path).replace('%', "%%"));
        let calls = text::join(
            scripts
                .iter()
                .map(|script| format!("call {}\r\n", quoted(script))),
            "",
        );
        let batch = scratch.path().join("activate.bat");
        fs_err::write(
            &batch,
            format!(
                "@echo off\r\nchcp 65001\r\n{calls}set >{}\r\n",
                quoted(&listing)
            ),
        )?;
        (Command::new(batch, vars), "\r\n")
    } else {
        let mut command = Command::new(shell::bash(&context.host.vars)?, vars);
        command
            .args(["--norc", "-c", SOURCE_ALL, "bash"])
            .arg(&listing)
            .args(scripts);
        (command, "\0")
    };
    let output = command.cwd(scratch.path()).capture()?;
    let log = format!("{}{}", output.stdout, output.stderr);
    report.detail(log.trim_end());
    let listing = std::fs::read(&listing).map_err(|_| {
        Error::setup(format!(
            "a conda package's activation script stopped the shell ({})",
            output.termination
        ))
        .detail(text::tail(&log, 20))
    })?;
    Ok(String::from_utf8_lossy(&listing)
        .split(separator)
        .filter_map(|entry| entry.split_once('='))
        .collect())
}
