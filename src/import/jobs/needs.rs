//! Runs a job whose outputs give another job its matrix.

use std::path::Path;
use std::sync::Arc;

use crate::base::diagnostic::{Result, Source};
use crate::base::event::Event;
use crate::cache::context::Context;
use crate::cell::load;
use crate::cell::variables::TemplateValues;
use crate::import::definitions::define_cell;
use crate::import::environment::Environment;
use crate::job::{Job, TextMap};
use crate::manifest::Manifest;
use crate::plan::Planner;
use crate::run;

/// Returns the outputs of `job`, which is in the file `source` of the project in `root`.
pub fn compute_outputs(
    job: &Job,
    source: &Arc<Source>,
    root: &Path,
    context: &Context,
) -> Result<TextMap> {
    let environment = Environment::for_job(&job.name, job.run_as);
    let definition = define_cell(environment, None, source.span(0..0));
    let manifest = Arc::new(Manifest::define(
        source,
        root,
        vec![definition],
        &context.host,
    )?);
    let plan = Planner::new(&manifest, &context.host, None).plan(&manifest.cells[0], false)?;
    let cell = load::for_running(context, &plan, context.report.clone())?;
    let values = TemplateValues::new(&cell).with_assets(&Default::default())?;
    let result = run::job::run_needed(&values, job, &cell.report);
    cell.report.emit(Event::Idle);
    Ok(result?.0)
}
