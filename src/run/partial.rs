//! Works out which options shape a cell's run, and how they make it less than the manifest
//! declares.

use super::Options;
use crate::base::command_line::Location;
use crate::base::host::Vars;
use crate::base::text;
use crate::cache::context::Context;
use crate::manifest;
use crate::manifest::step::{On, Step};
use crate::plan::Plan;
use crate::record::invocation::Invocation;

/// Returns the options that have an effect on this cell. The others are left out, because `run`
/// rejects them when it is given only this cell.
pub fn invocation(plan: &Plan, options: &Options, context: &Context) -> Invocation {
    let is_needed = |name: &&String| {
        let mut suites = plan.steps.iter().filter_map(|step| step.suite.as_ref());
        suites.any(|suite| suite.capabilities().any(|needed| needed == *name))
    };
    let takes_args = plan.is_job() || plan.variables().any(|(variable, _)| variable.takes_args());
    let mut invocation = Invocation {
        location: Location::current(),
        as_of: plan.has_as_of,
        locked: plan.locked,
        offline: context.offline,
        refresh: context.refresh,
        shard: options.suites.shard,
        with: options
            .suites
            .with
            .iter()
            .filter(is_needed)
            .cloned()
            .collect(),
        without: options
            .suites
            .without
            .iter()
            .filter(is_needed)
            .cloned()
            .collect(),
        args: if takes_args {
            options.args.clone()
        } else {
            Vec::new()
        },
        ..options.invocation.clone()
    };
    invocation.steps.retain(|name| has_step(plan, name));
    if !plan.has_suite() {
        invocation.shard = None;
        invocation.only_from = None;
        invocation.baseline.clear();
    }
    invocation
}

/// Returns the reasons why the run is partial that are known before any step runs. Each step adds
/// its own.
pub fn reasons(plan: &Plan, invocation: &Invocation, vars: &Vars) -> Vec<String> {
    let is_left_out = |step: &&Step| {
        manifest::applies(&step.when, &step.unless, &plan.cell, vars)
            && step.on != On::Failure
            && !has_step(plan, &step.name)
    };
    let left_out = plan.settings.steps.iter().filter(is_left_out);
    let steps = text::join(left_out.map(|step| format!("`{}`", *step.name)), ", ");
    let steps = (!steps.is_empty()).then(|| format!("without {steps}"));
    let args = (!invocation.args.is_empty()).then(|| "with arguments after `--`".to_owned());
    steps.into_iter().chain(args).collect()
}

fn has_step(plan: &Plan, name: &str) -> bool {
    plan.steps.iter().any(|step| *step.name == name)
}
