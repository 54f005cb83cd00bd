//! Implements `bounds`, which checks that the project still works at both ends of the ranges that it
//! declares, and works out a patch where it does not.

mod account;
mod exclusions;

use std::path::PathBuf;

use serde::Serialize;

pub use self::exclusions::Exclusion;
use super::search::bounds::Bounds;
use super::search::floors::{self, CellFloors};
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::event::Event;
use crate::base::process::interrupt;
use crate::base::{files, paths, secret};
use crate::cache::context::Context;
use crate::cell::load;
use crate::ci::pull_request::{ACCOUNT_FILE, PATCH_FILE};
use crate::deps::rewrite::Rewrite;
use crate::ops::endpoint::Endpoint;
use crate::plan::{BOUNDS_DIRECTORY, Plan};
use crate::record::Record;

/// A failure for which no change to the bounds was found.
#[derive(Debug, Serialize)]
pub struct Problem {
    pub id: String,
    pub message: String,
}

/// Everything that the check has found.
#[derive(Default)]
pub struct Findings<'a> {
    pub exclusions: Vec<Exclusion>,
    pub floors: Vec<CellFloors<'a>>,
    pub problems: Vec<Problem>,
    /// The worst exit status among the problems.
    pub exit: Option<Exit>,
}

/// The changes that the check proposes, and the files in which it has left them.
#[derive(Serialize)]
pub struct Proposal {
    #[serde(skip)]
    pub rewrite: Rewrite,
    pub patch: Option<String>,
    pub account: Option<String>,
}

/// Removes the files of an earlier check, so that they cannot be taken for this one's.
pub fn clear(plan: &Plan) -> Result<()> {
    Ok(files::remove(&directory(plan))?)
}

pub fn directory(plan: &Plan) -> PathBuf {
    plan.root().join(BOUNDS_DIRECTORY)
}

impl<'a> Findings<'a> {
    /// Searches for the releases that have turned a latest cell red.
    pub fn add_red_cell(
        &mut self,
        plan: &Plan,
        record: &Record,
        good: Option<&Endpoint>,
        context: &Context,
    ) -> Result<()> {
        match exclusions::find(plan, good, context) {
            Ok(found) => self.exclusions.extend(found),
            Err(error) => {
                let error = error.context(record.reason.as_deref().unwrap_or("the cell is red"));
                self.add_problem(plan, &error, context)?;
            }
        }
        Ok(())
    }

    /// Checks the floors of a minimal cell.
    pub fn add_minimal_cell(&mut self, plan: &'a Plan, context: &'a Context) -> Result<()> {
        let report = context.report.for_cell(plan.cell.id.as_str());
        let found = load::for_running(context, plan, report.clone())
            .and_then(|cell| floors::find(&cell, false));
        report.emit(Event::Idle);
        match found {
            Ok(found) => self.floors.push(found),
            Err(error) => self.add_problem(plan, &error, context)?,
        }
        Ok(())
    }

    fn add_problem(&mut self, plan: &Plan, error: &Error, context: &Context) -> Result<()> {
        interrupt::check()?;
        let id = plan.cell.id.as_str();
        context.report.for_cell(id).emit(Event::Error(error));
        self.problems.push(Problem {
            id: id.to_owned(),
            message: error.explanation(),
        });
        self.exit = self.exit.max(Some(error.exit()));
        Ok(())
    }

    /// Writes the patch and the account, unless all is well. `plan` is any of the plans.
    pub fn propose(&self, plan: &Plan, context: &Context) -> Result<Proposal> {
        let bounds = Bounds::combine(&self.floors, &context.report);
        let mut changes = bounds.changes();
        changes.extend(exclusions::changes(&self.exclusions));
        let rewrite = Rewrite::new(&changes);
        let root = files::real_path(plan.root());
        let (patch, left_out) = rewrite.patch(files::repository_root(&root).unwrap_or(&root));
        let account = account::render(self, &bounds, &rewrite, &left_out);
        let write = |name: &str, text: &str| {
            let path = directory(plan).join(name);
            plan.state_directory()?;
            files::write(&path, text)?;
            Ok::<_, Error>(paths::relative(&path, &context.host.cwd))
        };
        Ok(Proposal {
            patch: (!patch.is_empty())
                .then(|| write(PATCH_FILE, &patch))
                .transpose()?,
            account: account
                .map(|text| write(ACCOUNT_FILE, &secret::mask_data(&text)))
                .transpose()?,
            rewrite,
        })
    }
}
