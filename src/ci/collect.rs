//! Copies the results of a CI job into one directory, which the provider then uploads.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::matrix;
use crate::base::diagnostic::{Error, Result};
use crate::base::event::{Note, Reporter};
use crate::base::{files, paths};
use crate::cache::context::Context;
use crate::cache::store::Bucket;
use crate::cell::checkout::{self, Globs};
use crate::plan::{Plan, RESULTS_DIRECTORY};
use crate::record::{self, read};

/// Copies the last run's record, JUnit file, logs and artifacts into a directory that is named after
/// the job. Returns that directory.
pub fn collect(plan: &Plan, report: &Reporter) -> Result<PathBuf> {
    let record_file = plan.dir.join(record::FILE_NAME);
    if !record_file.exists() {
        return Err(Error::setup(format!(
            "{} has not run here, so there are no results to collect",
            plan.cell.id
        )));
    }
    let record = read::all(&record_file)?.pop();
    let shard = record.as_ref().and_then(|record| record.shard);
    if let Some(record) = record.filter(|record| !record.partial.is_empty()) {
        let message = format!(
            "the last run was partial ({}), so `report --complete` will not accept it",
            record.partial.join("; ")
        );
        report.note(Note::new("partial", message));
    }
    let destination = plan
        .root()
        .join(RESULTS_DIRECTORY)
        .join(matrix::job_name(&plan.cell.id, shard));
    files::remove(&destination)?;

    let logs = checkout::all_files(&plan.dir.logs()).files();
    let results = [record_file, plan.dir.join("junit.xml")]
        .into_iter()
        .chain(logs);
    for file in results.filter(|file| file.is_file()) {
        copy(&file, &plan.dir, &destination)?;
    }

    // Artifacts are looked for in two directories, and each has its own subdirectory in the results.
    let artifact_directories = [(plan.workdir(), "artifacts"), (plan.dir.build(), "build")];
    for step in plan.steps.iter() {
        let note = |message: String| {
            report.note(Note::new("artifacts", format!("{}: {message}", *step.name)))
        };
        for glob in step.artifacts.iter() {
            let globs = Globs::new(std::slice::from_ref(glob), plan)?;
            let mut has_match = false;
            for (base, subdirectory) in &artifact_directories {
                for file in globs.files(base).iter().filter(|file| file.is_file()) {
                    has_match = true;
                    if file.ends_with(record::FILE_NAME) {
                        note(format!(
                            "{} is not kept, because it would be mistaken for a record",
                            paths::relative(file, base)
                        ));
                    } else {
                        copy(file, base, &destination.join(subdirectory))?;
                    }
                }
            }
            if !has_match {
                note(format!("`{}` matches no file", **glob));
            }
        }
    }
    Ok(destination)
}

/// Removes the environments and the bytecode that the last runs of `plans` did not use. A job may
/// have restored them from another cell's archive, and should not save them in its own.
///
/// This happens only if the cache belongs to the job alone.
pub fn trim_cache(plans: &[Plan], context: &Context) -> Result<()> {
    let Context { host, store, .. } = context;
    let is_hosted = host.vars.get("RUNNER_ENVIRONMENT") == Some("github-hosted")
        || host.vars.get("AGENT_ISSELFHOSTED") == Some("0");
    let is_in_checkout = |plan: &Plan| store.root().starts_with(plan.root());
    if !is_hosted && !plans.iter().any(is_in_checkout) {
        return Ok(());
    }
    let records = plans
        .iter()
        .flat_map(|plan| read::all(&plan.dir.join(record::FILE_NAME)).unwrap_or_default());
    let started = records.map(|record| record.started).min();
    let Some(started) = started.and_then(|time| SystemTime::try_from(time).ok()) else {
        return Ok(());
    };
    [Bucket::Environments, Bucket::Bytecode]
        .into_iter()
        .try_for_each(|bucket| store.evict_unused(bucket, started))
}

/// Copies `file` into `destination`, at the same relative path that it has under `base`.
fn copy(file: &Path, base: &Path, destination: &Path) -> Result<()> {
    let mut source = fs_err::File::open(file)?;
    let target = destination.join(file.strip_prefix(base).map_err(Error::setup)?);
    Ok(files::write_with(&target, |writer| {
        std::io::copy(&mut source, writer).map(drop)
    })?)
}
