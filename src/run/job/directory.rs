//! Lays out the directory in which one job runs.
//!
//! It is in the cache, because tools look for their settings in the directories above the workspace.

use std::env::consts::EXE_SUFFIX;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::{Error, Result};
use crate::base::event::Reporter;
use crate::base::file_lock::FileLock;
use crate::base::{files, paths};
use crate::cache::store::Store;
use crate::tools::interpreter::Interpreter;

pub const SHIM_DIRECTORY: &str = "envgrid-job-shims";
/// The directories that a job changes, and that each run starts without.
pub const STATE_DIRECTORIES: [&str; 6] = ["bin", "env", "home", "temp", "tools", "work"];

/// Runs when a step starts a login shell, whose system profile may have replaced `PATH`.
const LOGIN_PROFILE: &str = r#"PATH=$ENVGRID_JOB_PATH
activate_conda() {
    case $1 in */*) CONDA_PREFIX=$1 ;; *) CONDA_PREFIX=$MAMBA_ROOT_PREFIX/envs/$1 ;; esac
    export CONDA_PREFIX CONDA_DEFAULT_ENV="$1" PATH="${PATH%%:*}:$CONDA_PREFIX/bin:${PATH#*:}"
}
for program in conda mamba micromamba; do
    eval "$program() { if [ \"\$1\" = activate ]; then activate_conda \"\$2\"; else command $program \"\$@\"; fi; }"
done
for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
    if [ -n "$CONDA_PREFIX" ] && [ -f "$script" ]; then . "$script"; fi
done
"#;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobDirectory {
    pub path: PathBuf,
    /// The directory in which the steps start.
    pub workspace: PathBuf,
}

impl JobDirectory {
    /// Finds or creates the directory that belongs to `state_directory`. The lock keeps it in the
    /// cache. Unless `is_copy` is set, the workspace is the checkout in `root`.
    pub fn open(
        state_directory: &Path,
        (root, is_copy): (&Path, bool),
        store: &Store,
        report: &Reporter,
    ) -> Result<(Self, FileLock)> {
        let link = state_directory.join("job-env");
        let lock = match Store::cell_directory(&link) {
            Some(path) => store.lock_shared(&path, "the job's directory", report)?,
            None => {
                fs_err::create_dir_all(state_directory)?;
                files::remove(&link)?;
                store.create_cell_directory(&link, report)?
            }
        };
        let path = Store::cell_directory(&link)
            .ok_or_else(|| Error::setup(format!("cannot create the link {}", link.display())))?;
        let path = files::resolve_links(&path);
        let workspace = match is_copy {
            true => path.join("work").join(paths::file_name(root)),
            false => root.to_owned(),
        };
        Ok((Self { path, workspace }, lock))
    }

    /// Returns the environment that stands for the runner's own Python.
    pub fn get_environment(&self) -> PathBuf {
        self.path.join("env")
    }

    /// Returns the directory with the programs that envgrid provides.
    pub fn get_programs(&self) -> PathBuf {
        self.path.join("bin")
    }

    pub fn get_home(&self) -> PathBuf {
        self.path.join("home")
    }

    pub fn get_shims(&self) -> PathBuf {
        self.path.join(SHIM_DIRECTORY)
    }

    pub fn contains(&self, path: &Path) -> bool {
        let resolve = |path: &Path| files::resolve_links(&path.with_file_name(""));
        let directory = resolve(path);
        directory.starts_with(&self.path)
            || directory.starts_with(files::resolve_links(&self.workspace))
    }

    /// Removes everything that an earlier run has left, apart from the caches of tools.
    pub fn reset(&self) -> Result<()> {
        for name in STATE_DIRECTORIES {
            files::remove(&self.path.join(name))?;
            fs_err::create_dir(self.path.join(name))?;
        }
        fs_err::create_dir_all(&self.workspace)?;
        fs_err::write(self.path.join("temp/event.json"), "{}")?;
        Ok(fs_err::write(
            self.get_home().join(".profile"),
            LOGIN_PROFILE,
        )?)
    }

    /// Makes `program` available under `name`, unless a program has that name.
    pub fn link_program(&self, name: &str, program: &Path) -> Result<()> {
        let link = self.get_programs().join(format!("{name}{EXE_SUFFIX}"));
        if files::symlink_stamp(&link).is_none() {
            files::link(program, &link).or_else(|_| fs_err::copy(program, &link).map(drop))?;
        }
        Ok(())
    }

    /// Lets installers find `python`, which is not in a virtual environment. On Windows they find it
    /// in the registry or in its own directory, because a link would lack its libraries.
    pub fn link_python(&self, python: &Interpreter) -> Result<()> {
        if cfg!(windows) {
            return Ok(());
        }
        let target = &python.target;
        let suffix = if target.free_threaded() { "t" } else { "" };
        let implementation = target.implementation.name().to_lowercase();
        for name in [implementation.trim_prefix("c"), "python"] {
            let versioned = format!("{name}3.{}{suffix}", target.minor());
            for name in [versioned, format!("{name}3")] {
                self.link_program(&name, &python.executable)?;
            }
        }
        Ok(())
    }
}
