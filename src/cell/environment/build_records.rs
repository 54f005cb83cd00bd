//! What envgrid remembers about the builds of the projects in one environment.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::editable::RequiredOutputs;
use crate::base::files;
use crate::cell::build::BuildInputs;
use crate::plan::CellLayout;
use crate::python::Name;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct BuildRecords {
    pub projects: BTreeMap<Name, BuildRecord>,
    /// A message for each installed package that requires another version of a project.
    pub conflicts: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BuildRecord {
    pub inputs: BuildInputs,
    pub required_outputs: RequiredOutputs,
    /// The links to the build's outputs in the cell's own copy of the sources.
    pub workdir_links: Vec<String>,
    /// The date of the snapshot at which the build requirements were resolved.
    pub snapshot_date: String,
    pub finished: SystemTime,
}

impl BuildRecords {
    /// Reads the records of the environment in the cell's directory `dir`.
    pub fn read(dir: &CellLayout) -> Self {
        files::read_json(&dir.build_records_file()).unwrap_or_default()
    }

    pub fn write(&self, dir: &CellLayout) -> std::io::Result<()> {
        files::write_json(&dir.build_records_file(), self)
    }
}
