//! Makes a cell wait for the cells that its `after` and `needs` name.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, PoisonError};

use crate::manifest::matrix::CellId;
use crate::plan::Plan;

/// The cells of a run that have finished, and whether each of them passed.
#[derive(Default)]
pub struct Finished {
    ids: Mutex<HashMap<CellId, bool>>,
    changed: Condvar,
}

/// Marks a cell as finished when it is dropped, so that even a panic leaves no cell waiting.
pub struct Running<'a> {
    finished: &'a Finished,
    id: &'a CellId,
    /// A cell that this one needs, and that did not pass.
    pub failed_need: Option<&'a CellId>,
    pub has_passed: bool,
    /// The cells that this one has waited for.
    pub awaited: Vec<CellId>,
}

impl Finished {
    /// Waits for the cells before `plan` in `plans` that it names. They have all started, because
    /// cells start in order.
    pub fn wait_to_start<'a>(&'a self, plan: &'a Plan, plans: &[&'a Plan]) -> Running<'a> {
        let after = &plan.settings.awaited();
        let earlier = plans.iter().map(|other| &other.cell);
        let earlier = earlier.take_while(|other| !after.is_empty() && other.id != plan.cell.id);
        let awaited: Vec<_> = earlier
            .filter(|other| plan.cell.waits_for(other, after))
            .collect();
        let ids = self.ids.lock().unwrap_or_else(PoisonError::into_inner);
        let ids = self.changed.wait_while(ids, |ids| {
            awaited.iter().any(|other| !ids.contains_key(&other.id))
        });
        let ids = ids.unwrap_or_else(PoisonError::into_inner);
        let failed_need = awaited
            .iter()
            .find(|other| !ids[&other.id] && plan.cell.waits_for(other, &plan.settings.needs));
        Running {
            finished: self,
            id: &plan.cell.id,
            failed_need: failed_need.map(|other| &other.id),
            has_passed: false,
            awaited: awaited.iter().map(|other| other.id.clone()).collect(),
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let Self {
            finished,
            id,
            has_passed,
            ..
        } = *self;
        let mut ids = finished.ids.lock().unwrap_or_else(PoisonError::into_inner);
        ids.insert(id.clone(), has_passed);
        finished.changed.notify_all();
    }
}
