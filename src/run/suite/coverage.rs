//! Carries the coverage.py data of one pass of a suite over to the next.
//!
//! A pass would overwrite the data of the previous one. envgrid therefore copies the data files, and
//! the plugin adds the copies to the next measurement. The last pass thus has the data of all.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::protocol::{COVERAGE_COPY_PREFIX, COVERAGE_PATH_FILE};
use crate::base::{files, paths};
use crate::cell::checkout::COVERAGE_SUFFIX;

/// Returns whether the plugin has reported a measurement to the suite's `directory`.
pub fn is_measured(directory: &Path) -> bool {
    directory.join(COVERAGE_PATH_FILE).exists()
}

/// Copies the data files that were written after `start` into the suite's `directory`.
pub fn save_data(directory: &Path, start: SystemTime) -> std::io::Result<()> {
    let Some(data_file) = files::read_json::<PathBuf>(&directory.join(COVERAGE_PATH_FILE)) else {
        return Ok(());
    };
    let base_name = paths::file_name(&data_file);
    for file in files::list(&data_file.with_file_name("")) {
        let name = paths::file_name(&file);
        // In parallel mode, each process appends a suffix. So does each cell that runs beside this.
        let is_data = name.strip_prefix(&base_name).is_some_and(|suffix| {
            (suffix.is_empty() || suffix.starts_with('.')) && !suffix.contains(COVERAGE_SUFFIX)
        });
        if is_data && file.is_file() && file.metadata()?.modified()? >= start {
            fs_err::copy(
                &file,
                directory.join(format!("{COVERAGE_COPY_PREFIX}{name}")),
            )?;
        }
    }
    Ok(())
}
