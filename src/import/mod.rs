//! Reads a project's CI jobs, or its tox, nox or hatch setup, as cells, and writes them as a manifest.

mod azure;
mod cellwise;
mod conda;
mod definitions;
pub mod discover;
mod draft;
mod env_dir;
mod environment;
mod github;
mod gitlab;
mod grid;
mod hatch;
pub mod init;
mod job_matrix;
mod jobs;
mod nox;
mod packages;
mod runners;
mod services;
mod shape;
mod template_text;
pub mod tool;
mod tox;
mod write;
pub mod yaml;

use std::sync::Arc;

use indexmap::IndexSet;

use self::draft::{Draft, Row};
pub use self::environment::Request;
use self::jobs::JobFile;
use self::tool::Tool;
use crate::base::diagnostic::{Error, Result, Source};
use crate::base::host::Host;
use crate::cache::context::Context;
use crate::job::scope::MAX_VALUE;
use crate::manifest::matrix::expand;
use crate::manifest::{self, Manifest};
use crate::project_lock::Location;

/// The size in bytes of the largest file that can be imported.
const MAX_SIZE: u64 = 2 << 20;
/// The most cells that can be imported. The time to write a manifest grows with the square of the
/// number of cells, and providers themselves stop at 256 jobs.
const MAX_CELLS: usize = 1_000;
/// The most steps, variables and requirements that can be imported. One that differs between cells
/// counts once for each variant.
const MAX_PARTS: usize = 2_000;

/// Returns an error if `count` cells are too many to import from `source`.
fn check_cells(count: usize, source: &Source) -> Result<()> {
    if count > MAX_CELLS {
        return Err(Error::usage(format!(
            "{} has {count} combinations, but at most {MAX_CELLS} can be imported",
            source.name
        )));
    }
    expand::check_copies(count, "cells", source.text.len()).map_err(Error::usage)
}

/// The result of importing a file.
pub struct Imported {
    /// The cells, with the keys that the imported file uses.
    pub cells: Vec<Row>,
    pub manifest: String,
    /// Messages about the things that could not be translated exactly.
    pub warnings: Vec<String>,
    /// Advice that the user may find useful, although nothing was left out.
    pub remarks: Vec<String>,
}

/// Converts a job of a CI file, or the configuration of one of the [`Tool`]s, into a manifest.
pub fn import(source: &Arc<Source>, job: Option<&str>, context: &Context) -> Result<Imported> {
    let host = &context.host;
    let draft = match (Tool::of_file(source), job) {
        (Some(tool), Some(_)) => {
            let error = Error::usage(format!("a {tool} file has no jobs"));
            return Err(error.hint("leave out --job"));
        }
        (Some(Tool::Nox), None) if source.path.parent() != Some(&host.cwd) => {
            let error = Error::usage("a noxfile's paths are relative to its own directory");
            return Err(error.hint("change to that directory, and import it there"));
        }
        (Some(tool), None) => {
            let mut setup = tool.read(source, Request::default(), context)?;
            let reasons = setup
                .environments
                .iter()
                .flat_map(|environment| &environment.unsupported);
            let refusals = reasons
                .map(|reason| format!("{reason}; the cells that this affects refuse to run"));
            setup.warnings.extend(Vec::from_iter(refusals));
            grid::draft(setup)
        }
        (None, _) => {
            jobs::convert::convert(&JobFile::parse(source)?, job, &host.cwd, host.platform)?
        }
    };
    check_size(&draft, source)?;
    let manifest = write::manifest(&draft, host)?;
    Manifest::parse(
        &Source::new(manifest::FILE_NAME, "", manifest.clone()),
        host,
    )
    .map_err(|error| error.context(format!("cannot write {} as a manifest", source.name)))?;
    let mut remarks = Vec::from_iter(runners::retired_images(&draft));
    remarks.extend(lock_remark(&draft, host).filter(|_| draft.runtime.is_some()));
    Ok(Imported {
        manifest,
        remarks,
        warnings: IndexSet::<_>::from_iter(draft.warnings)
            .into_iter()
            .collect(),
        cells: draft.reported,
    })
}

/// Fails if a draft is empty, or too large to be written quickly.
fn check_size(draft: &Draft, source: &Source) -> Result<()> {
    if draft.cells.is_empty() {
        return Err(Error::usage(format!(
            "the matrix in {} has no cells",
            source.name
        )));
    }
    if draft.parts() > MAX_PARTS {
        return Err(Error::usage(format!(
            "{} has more than {MAX_PARTS} steps, variables and requirements",
            source.name
        )));
    }
    Ok(())
}

/// Points out the project's own lock, if no cell uses it.
fn lock_remark(draft: &Draft, host: &Host) -> Option<String> {
    let Location { name: lock, .. } = Location::of_project(&host.cwd, &host.cwd)?;
    let is_locked = |cell: &Row| {
        cell.get("requires")
            .is_some_and(|v| v.to_string() == "locked")
    };
    (!draft.cells.iter().any(is_locked)).then(|| {
        format!(
            "no cell tests the versions in {lock}; add `locked` to the axis `requires` in [matrix], \
             as in `requires = [\"locked\", \"latest\"]`"
        )
    })
}
