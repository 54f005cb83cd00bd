//! Checks the rules for settings that their types alone cannot express.

use std::collections::HashMap;
use std::sync::Arc;

use super::one_or_many::OneOrMany;
use super::settings::Settings;
use crate::base::diagnostic::{Result, Source};
use crate::base::glob::PathGlob;

const MAX_RETRIES: usize = 1_000;

/// Checks one cell's settings, and returns the first error.
pub fn settings(settings: &Settings, source: &Arc<Source>) -> Result<()> {
    check_steps(settings, source)?;
    check_job(settings, source)?;
    check_variable_names(settings, source)?;
    check_assets(settings, source)?;
    super::service::check(&settings.services, source)?;
    check_pass_rates(settings, source)?;
    settings.project.check_env_dir(source)?;
    check_packages(settings, source)
}

fn check_steps(settings: &Settings, source: &Arc<Source>) -> Result<()> {
    for step in &settings.steps {
        let span = source.span(step.run.range.clone());
        if let Some(suite) = &step.suite
            && suite.retries > MAX_RETRIES
        {
            return Err(span.error(format!(
                "this step's suite has more than {MAX_RETRIES} retries"
            )));
        }
        let command = step.run.as_slice().first();
        if command.is_none_or(|command| command.to_string().trim().is_empty()) {
            return Err(span.error("this step has no command"));
        }
        if matches!(*step.run, OneOrMany::Many(_)) && step.shell.is_some() {
            return Err(span
                .error("this step sets `shell`, but a list of arguments runs without a shell")
                .hint("remove `shell`, or make `run` a string"));
        }
    }
    Ok(())
}

/// Checks that a cell with `run-as` has none of the settings that such a cell would ignore.
fn check_job(settings: &Settings, source: &Arc<Source>) -> Result<()> {
    if settings.run_as.is_none() {
        return Ok(());
    }
    let deps = &settings.deps;
    let mut entries = (deps.runtime.iter().chain(&deps.tools).flatten()).chain(&deps.pin);
    if let Some(entry) = entries.next() {
        let error = (source.span(entry.range.clone()))
            .error("a cell with `run-as` installs its packages in its steps, and not from [deps]");
        return Err(error.hint("move the requirement to a step, or remove `run-as`"));
    }
    let mut steps = settings.steps.iter();
    match steps.find(|step| step.suite.is_some() || step.unchanged.is_some()) {
        Some(step) => Err(source
            .span(step.name.range.clone())
            .error("a step cannot have `suite` or `unchanged` in a cell with `run-as`")
            .hint("declare the packages in [deps], and remove `run-as`")),
        None => Ok(()),
    }
}

fn check_variable_names(settings: &Settings, source: &Arc<Source>) -> Result<()> {
    let step_variables = settings.steps.iter().flat_map(|step| &step.env);
    for (name, value) in settings.env.iter().chain(step_variables) {
        if name.is_empty() || name.contains(['=', '\0', '\n']) {
            return Err(source
                .span(value.range.clone())
                .error(format!("`{name}` is not a valid variable name")));
        }
    }
    Ok(())
}

fn check_assets(settings: &Settings, source: &Arc<Source>) -> Result<()> {
    // The name of an asset's variable ignores case, and does not distinguish `-` from `_`.
    let mut names_by_variable = HashMap::new();
    for (name, asset) in &settings.assets {
        let span = source.span(asset.url.range.clone());
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        if name.is_empty() || !name.chars().all(is_allowed) {
            return Err(span
                .error(format!("`{name}` is not a valid asset name"))
                .hint("use only letters, digits, `-` and `_`"));
        }
        let variable = name.to_lowercase().replace('-', "_");
        if let Some(earlier) = names_by_variable.insert(variable, name) {
            return Err(span
                .error(format!(
                    "the assets `{earlier}` and `{name}` would get the same environment variable"
                ))
                .hint("rename one of them"));
        }
        for glob in asset.members.iter().chain(asset.expect.keys()) {
            PathGlob::new(glob).map_err(|error| span.error(format!("in this asset, {error}")))?;
        }
        if asset.url.as_slice().is_empty() {
            return Err(span.error("this asset's `url` is an empty list"));
        }
        if let Some(md5) = &asset.md5
            && (md5.len() != 32 || !md5.chars().all(|c| c.is_ascii_hexdigit()))
        {
            return Err(source
                .span(md5.range.clone())
                .error("an MD5 digest must have 32 hexadecimal digits"));
        }
    }
    Ok(())
}

fn check_pass_rates(settings: &Settings, source: &Arc<Source>) -> Result<()> {
    for suite in settings.steps.iter().filter_map(|step| step.suite.as_ref()) {
        if let Some(rate) = &suite.min_pass_rate
            && !(0.0..=1.0).contains(&**rate)
        {
            return Err(source
                .span(rate.range.clone())
                .error("the pass rate must be a number from 0 to 1")
                .hint("for 50%, write 0.5"));
        }
    }
    Ok(())
}

fn check_packages(settings: &Settings, source: &Arc<Source>) -> Result<()> {
    for (name, package) in &settings.deps.package {
        match (&package.follows, package.versions.values().next()) {
            (Some(followed), _) if **followed == *name => {
                return Err(source
                    .span(followed.range.clone())
                    .error("`follows` names the package itself"));
            }
            (None, Some(versions)) => {
                return Err(source
                    .span(versions.range.clone())
                    .error("`versions` needs `follows`")
                    .hint("set `follows` to the package that the keys of `versions` refer to"));
            }
            _ => {}
        }
    }
    Ok(())
}
