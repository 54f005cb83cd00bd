//! Fetches the remote files and the dynamic metadata that a cell's requirements refer to.

use std::path::Path;
use std::sync::Arc;

use super::backend;
use crate::base::diagnostic::{Result, Source, Span};
use crate::base::digest::Digest;
use crate::base::event::{Note, Reporter};
use crate::base::{secret, text};
use crate::cache::context::Context;
use crate::cache::store::Bucket;
use crate::cell::inputs::CellInputs;
use crate::deps::local_wheel;
use crate::deps::pyproject::ProjectMetadata;
use crate::deps::requirements::{
    self, DependencyInputs, DepsEntries, FetchedInputs, MissingInput, ProjectLocation,
};
use crate::net::http::{self, Request};
use crate::tools::uv::index_config::IndexConfig;

/// Returns `cell` with all of its requirements. A fetched input may refer to further files, projects and
/// indexes, so the requirements are read again after each one.
pub fn complete_requirements<'a>(
    cell: CellInputs<'a>,
    fetched: &mut FetchedInputs,
) -> Result<CellInputs<'a>> {
    let Some((missing, origin)) = cell.inputs.missing.first() else {
        return Ok(cell);
    };
    fetch_input(&cell, missing, origin, fetched)?;
    let (plan, vars) = (cell.plan, &cell.context.host.vars);
    let inputs = Arc::new(requirements::read(
        &plan.entries,
        plan.root(),
        vars,
        fetched,
    )?);
    let sources = IndexConfig::new(plan, &inputs, &cell.installer, &cell.target, vars);
    complete_requirements(
        CellInputs {
            inputs,
            sources,
            ..cell
        },
        fetched,
    )
}

/// Reads `entries`, with everything that has to be fetched for them.
pub fn read_completely(
    cell: &CellInputs<'_>,
    entries: &DepsEntries,
    fetched: &mut FetchedInputs,
) -> Result<DependencyInputs> {
    loop {
        let inputs =
            requirements::read(entries, cell.plan.root(), &cell.context.host.vars, fetched)?;
        match inputs.missing.first() {
            Some((missing, origin)) => fetch_input(cell, missing, origin, fetched)?,
            None => return Ok(inputs),
        }
    }
}

/// Fetches a remote requirements file or a project's metadata, and adds it to `fetched`.
fn fetch_input(
    cell: &CellInputs<'_>,
    missing: &MissingInput,
    origin: &Span,
    fetched: &mut FetchedInputs,
) -> Result<()> {
    match missing {
        MissingInput::Remote(url) => {
            let file = download(url, cell.context, &cell.report);
            fetched
                .remote
                .insert(url.clone(), file.map_err(|error| error.at(origin))?);
        }
        MissingInput::Metadata(location) => {
            let (built, source_files) = match location {
                ProjectLocation::Directory(directory) => backend::metadata(cell, directory)?,
                ProjectLocation::Wheel(glob) => {
                    let wheel = local_wheel::find(glob, cell.plan.root(), &cell.target);
                    (
                        local_wheel::metadata(&wheel.map_err(|error| error.at(origin))?)?,
                        Vec::new(),
                    )
                }
            };
            fetched.metadata.insert(
                location.clone(),
                Arc::new(ProjectMetadata::from_built(built, &source_files, origin)),
            );
        }
    }
    Ok(())
}

/// Downloads a requirements file. If the network is unavailable, returns the last cached copy.
fn download(url: &str, context: &Context, report: &Reporter) -> Result<Arc<Source>> {
    let name = http::show_url(url);
    let key = Digest::of_kind("requirements", &url);
    let fetched = context.http.fetch(&Request::get(url), text::MAX_FILE_SIZE);
    let (reason, cached) = match (fetched, context.store.read(Bucket::Pages, &key)) {
        (Ok((_, body)), _) => {
            let source = text::source(&body, Path::new(""), &name)?;
            context
                .store
                .write(Bucket::Pages, &key, &secret::mask_data(&source.text))?;
            return Ok(source);
        }
        (Err(http::Failure::Offline), Some(cached)) => ("envgrid is offline".into(), cached),
        (Err(http::Failure::Transport { reason, .. }), Some(cached)) => (reason, cached),
        (Err(failure), _) => return Err(failure.into_error(url)),
    };
    report.note(Note::new(
        "stale",
        format!("using an old copy of {name}: {reason}"),
    ));
    Ok(Source::new(name, "", cached))
}
