//! Narrows the plans to what the user asked for, and checks them before any cell is prepared.
//!
//! The checks catch mistakes that would otherwise cause a late failure, or go unnoticed.

use indexmap::IndexSet;

use super::Options;
use super::suite::{self, Request};
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Host;
use crate::manifest::template::Variable;
use crate::plan::{Plan, caller_value};
use crate::record::{self, Outcome, Record, read};

/// Keeps only the named `steps`, or all steps if none is named. Also checks that the caller's
/// variables that they need are set, and that some step takes the arguments after `--`.
pub fn select_steps(
    plans: &mut [Plan],
    steps: &[String],
    options: &Options,
    host: &Host,
) -> Result<()> {
    let known: IndexSet<String> = plans
        .iter()
        .flat_map(|plan| &plan.settings.steps)
        .map(|step| step.name.to_string())
        .collect();
    if let Some(unknown) = steps.iter().find(|name| !known.contains(*name)) {
        return Err(
            Error::usage(format!("no selected cell has a step `{unknown}`"))
                .suggest(unknown, &known),
        );
    }
    let mut takes_args = false;
    for plan in plans
        .iter_mut()
        .filter(|plan| plan.host_mismatch(host).is_none())
    {
        plan.select_steps(steps);
        if options.invocation.tests_only {
            plan.select_test_steps();
        }
        takes_args |= plan.is_job();
        if plan.check_supported().is_err() {
            // The cell reports its own reason, which must not be hidden by one of these errors.
            takes_args = true;
            continue;
        }
        for (variable, range) in plan.variables() {
            takes_args |= variable.takes_args();
            if let Variable::Env(name) = variable {
                caller_value(name, &host.vars).map_err(|error| error.at(&plan.span(range)))?;
            }
        }
    }
    if !options.args.is_empty() && !takes_args {
        return Err(Error::usage("no step would get the arguments after `--`")
            .hint("put {{ args }} in a step's `run`"));
    }
    Ok(())
}

/// Keeps only the cells whose last run did not pass, and returns the records of those runs.
pub fn select_failed_cells(plans: &mut Vec<Plan>) -> Result<Vec<Record>> {
    let files = plans
        .iter()
        .map(|plan| plan.dir.join(record::FILE_NAME))
        .filter(|file| file.exists());
    let mut records = files
        .map(|file| read::all(&file))
        .collect::<Result<Vec<_>>>()?
        .concat();
    // A cell that `--fail-fast` kept from starting is not known to pass.
    let never_started =
        |record: &Record| record.outcome == Outcome::Skipped && record.steps.is_empty();
    records.retain(|record| record.is_red() || never_started(record));
    plans.retain(|plan| records.iter().any(|record| record.id == plan.cell.id));
    if plans.is_empty() {
        return Err(
            Error::setup("no selected cell failed in its last run, so nothing ran")
                .hint("leave out --last-failed"),
        );
    }
    Ok(records)
}

/// Checks that the options for suites apply to these plans, and that the lists of tests can be
/// read.
pub fn check_suites(plans: &[Plan], request: &Request, host: &Host) -> Result<()> {
    let runnable = plans
        .iter()
        .filter(|plan| plan.host_mismatch(host).is_none());
    let suites = || {
        runnable.clone().flat_map(|plan| {
            plan.steps
                .iter()
                .filter_map(move |step| Some((plan, step.suite.as_ref()?)))
        })
    };
    if suites().next().is_none()
        && (request.shard.is_some() || request.only.is_some() || !request.baseline.is_empty())
    {
        return Err(
            Error::usage("--shard, --baseline and --only-from need a step with a `suite`")
                .hint("add `suite = { runner = \"pytest\" }`"),
        );
    }
    let needed = suites().flat_map(|(_, suite)| suite.capabilities());
    let known = needed
        .chain(
            plans
                .iter()
                .flat_map(|plan| plan.settings.capability.keys()),
        )
        .map(String::as_str);
    let known: IndexSet<&str> = known.chain(["cuda", "rocm", "mps"]).collect();
    if let Some(name) = request
        .with
        .iter()
        .chain(&request.without)
        .find(|name| !known.contains(name.as_str()))
    {
        return Err(
            Error::usage(format!("no suite needs a capability `{name}`")).suggest(name, known),
        );
    }
    if let Some(name) = request
        .with
        .iter()
        .find(|name| request.without.contains(name))
    {
        return Err(Error::usage(format!(
            "`{name}` is given to both --with and --without"
        )));
    }
    for (plan, suite) in suites() {
        // A list of tests may be written by an earlier step, or be an asset. So it is checked now
        // only if the first step is a suite, and the path has no template variable.
        let starts_with_suite = plan.steps.first().is_some_and(|step| step.suite.is_some());
        // `--only-from` replaces the suite's `only-from`, so that list is not read.
        let lists = suite.templates().filter(|(_, range)| {
            request.only.is_none()
                || suite
                    .only_from
                    .as_ref()
                    .is_none_or(|only_from| only_from.range != **range)
        });
        for (template, range) in
            lists.filter(|(template, _)| starts_with_suite && template.variables().next().is_none())
        {
            let name = plan.preview(template);
            suite::read_list(&plan.root().join(&name), &name)
                .map_err(|error| error.at(&plan.span(range)))?;
        }
    }
    Ok(())
}
