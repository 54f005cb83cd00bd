//! Builds a cell's projects while its packages are still being resolved and downloaded.

use super::project::Project;
use crate::base::diagnostic::Result;
use crate::cell::inputs::CellInputs;
use crate::cell::variables::TemplateValues;
use crate::deps::resolution::Resolution;
use crate::plan::CellLayout;

/// Adds to the cache the editable installs that do not depend on the cell's packages. The cell then
/// finds them there, or waits for them.
pub fn prebuild_projects(cell: &CellInputs<'_>) -> Result<()> {
    let plan = cell.plan;
    if plan.dir.environment().exists() || plan.workdir() != plan.root() || cell.context.refresh {
        return Ok(());
    }
    for local in cell.inputs.projects(&cell.target) {
        let project = Project::new(local, cell, &Resolution::default())?;
        if project.is_missing_from_cache(cell)? {
            let (uv, directory) = (cell.uv(), cell.context.store.temp_dir()?);
            let values = TemplateValues {
                dir: CellLayout::new(directory.path()),
                ..TemplateValues::new(cell)
            };
            uv.create_environment(&values.env(), &cell.python.executable)?;
            let announce = || cell.report.progress(format!("building {}", project.name));
            project.install(&uv, &values, None, announce)?;
        }
    }
    Ok(())
}
