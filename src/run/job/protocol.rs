//! Defines the files through which a job's runner and its shims communicate.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::directory::JobDirectory;
use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::{files, secret};

/// The variable that names the directory of the shims.
pub const SHIM_VARIABLE: &str = "ENVGRID_SUPERVISOR_JOB";
const SETTINGS_FILE: &str = "settings.json";
const EVENTS_FILE: &str = "events.jsonl";

/// What a shim knows about its job.
#[derive(Debug, Serialize, Deserialize)]
pub struct ShimSettings {
    pub directory: JobDirectory,
    pub snapshot: Timestamp,
    /// The cell's `python`, if it has one.
    pub python: Option<String>,
    pub is_offline: bool,
    pub may_install_system: bool,
    /// Whether the job is kept from changing the machine. A nox session is the user's own command.
    pub is_guarded: bool,
    /// The caller's values of the variables that locate interpreters, programs and settings.
    pub caller_paths: BTreeMap<String, Option<String>>,
    /// A digest of the caller's value of each `PIP_*` and `UV_*` variable, which may hold a password.
    pub installer_variables: BTreeMap<String, Digest>,
}

/// Something that a shim has seen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ShimEvent {
    Note(String),
    /// The cell cannot be prepared, for this reason and with these details.
    Error(String, String),
    /// A command was not run, although it might have tested something.
    Skipped(String),
    Installation,
    /// A command had an effect or an input outside the job's directory.
    ExternalState,
    /// An installer has read the project in this directory, or this requirements file.
    Project(PathBuf),
    Requirements(PathBuf),
}

impl ShimSettings {
    pub fn write(&self) -> Result<()> {
        let file = self.directory.get_shims().join(SETTINGS_FILE);
        Ok(files::write_json(&file, self)?)
    }

    pub fn read(shim_directory: &Path) -> Option<Self> {
        files::read_json(&shim_directory.join(SETTINGS_FILE))
    }
}

impl ShimEvent {
    /// Tells the runner of the event. An error is ignored, because the step may run as another user.
    pub fn send(&self, directory: &JobDirectory) {
        let line = serde_json::to_string(self).unwrap_or_default() + "\n";
        let mut options = std::fs::File::options();
        let file = options.create(true).append(true);
        let file = file.open(directory.get_shims().join(EVENTS_FILE));
        file.and_then(|mut file| file.write_all(secret::mask_data(&line).as_bytes()))
            .ok();
    }

    /// Returns the events since the last call.
    pub fn receive_all(directory: &JobDirectory) -> Result<Vec<Self>> {
        let file = directory.get_shims().join(EVENTS_FILE);
        let text = std::fs::read_to_string(&file).unwrap_or_default();
        files::remove(&file)?;
        let events = text.lines().map(serde_json::from_str);
        Ok(events.flatten().collect())
    }
}
