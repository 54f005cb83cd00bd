//! Holds the wheel of a pure, non-editable project, which every cell can install.

use std::path::Path;

use crate::base::paths;
use crate::cache::store::Store;
use crate::cell::build::MAX_CACHED_SIZE;
use crate::python::wheel::WheelName;
use crate::python::{Name, venv};
use crate::tools::uv::{Failure, Uv};

pub struct UniversalWheel {
    pub file_name: String,
    pub bytes: Vec<u8>,
}

impl UniversalWheel {
    /// Reads the wheel at `path`, if it works with every Python and is small enough to be cached.
    pub fn read(path: &Path) -> Option<Self> {
        let file_name = paths::file_name(path);
        let tags = WheelName::parse(&file_name)?;
        let is_universal = tags.python.split('.').any(|tag| tag == "py3")
            && tags.abi == "none"
            && tags.platform == "any";
        if !is_universal || path.metadata().ok()?.len() > MAX_CACHED_SIZE as u64 {
            return None;
        }
        let bytes = std::fs::read(path).ok()?;
        Some(Self { file_name, bytes })
    }

    /// Installs the wheel into `env`, and records `directory` as the source of the project `name`.
    pub fn install(
        &self,
        uv: &Uv<'_>,
        store: &Store,
        env: &Path,
        name: &Name,
        directory: &Path,
    ) -> Result<(), Failure> {
        let temporary = store.temp_dir()?;
        let wheel = temporary
            .path()
            .join(paths::file_name(Path::new(&self.file_name)));
        fs_err::write(&wheel, &self.bytes)?;
        uv.install_wheel(env, &wheel)?;
        if let Some(installed) = venv::installed(env).get(name) {
            installed.set_source_directory(directory, false)?;
        }
        Ok(())
    }
}
