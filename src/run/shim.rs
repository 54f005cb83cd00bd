//! Puts envgrid on a step's `PATH` under the name of another program, so that it sees each call.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::base::diagnostic::{Error, Result};
use crate::base::host::{LAUNCHER_VARIABLE, Vars};
use crate::base::paths;

/// Creates a shim for each of the `programs` in `directory`, and puts it first on `PATH`.
pub fn install(directory: &Path, programs: &[&str], vars: &mut Vars) -> Result<()> {
    fs_err::create_dir_all(directory)?;
    let envgrid = match vars.path(LAUNCHER_VARIABLE) {
        Some(launcher) => launcher,
        None => env::current_exe()?,
    };
    for program in programs {
        let shim = directory.join(format!("{program}{}", env::consts::EXE_SUFFIX));
        #[cfg(unix)]
        fs_err::os::unix::fs::symlink(&envgrid, shim)?;
        #[cfg(not(unix))]
        fs_err::hard_link(&envgrid, &shim).or_else(|_| fs_err::copy(&envgrid, &shim).map(drop))?;
    }
    vars.extend_path("PATH", &[paths::text(directory)], &[])
        .map_err(Error::setup)
}

/// The call of a shim.
pub struct ShimCall {
    pub program: &'static str,
    pub arguments: Vec<OsString>,
    pub vars: Vars,
}

impl ShimCall {
    /// Returns the call, if this process was started under the name of one of the `programs`.
    pub fn detect(programs: &[&'static str]) -> Option<Self> {
        let mut words = env::args_os();
        let path = PathBuf::from(words.next()?);
        let name = path.file_stem()?;
        let program = programs
            .iter()
            .find(|program| name.eq_ignore_ascii_case(program))?;
        let vars = env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value)))
            .collect();
        Some(Self {
            program,
            arguments: words.collect(),
            vars,
        })
    }
}

/// Returns `vars` without the entries of `PATH` whose last part is `directory_name`.
pub fn remove_from_path(directory_name: &str, vars: &Vars) -> Result<Vars> {
    let mut directories = vars.paths("PATH");
    directories.retain(|directory| !directory.ends_with(directory_name));
    let mut vars = vars.clone();
    vars.set("PATH", env::join_paths(directories).map_err(Error::setup)?);
    Ok(vars)
}
