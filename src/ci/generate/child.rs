//! Generates a GitLab child pipeline that lists every job. This is how GitLab runs a matrix that is
//! computed by an earlier job.

use std::path::Path;

use serde_json::{Value, json};

use super::{RepositoryLayout, install_command, yaml_string};
use crate::base::diagnostic::Result;
use crate::base::event::Note;
use crate::base::host::{IMAGE_VARIABLE, Platform, Provider, Vars};
use crate::base::{paths, text, time};
use crate::cache::context::Context;
use crate::ci::cache_keys::{self, Key};
use crate::ci::matrix::{self, Job};
use crate::ci::runners;
use crate::manifest::Manifest;
use crate::plan::RESULTS_DIRECTORY;

/// The cache directory, relative to the manifest. GitLab can only cache directories inside the project.
const CACHE_DIRECTORY: &str = ".envgrid/.cache";

/// Returns a pipeline that runs `jobs`, and then one more job that reports their results.
pub fn pipeline(jobs: &[Job<'_>], manifest: &Manifest, context: &Context) -> Result<Value> {
    let (ci, layout) = (&manifest.ci, RepositoryLayout::of(manifest)?);
    // A runner that has envgrid already needs no installation.
    let default = format!(
        "command -v envgrid || {{ {}; }}",
        super::default_install(Provider::Gitlab)
    );
    let declared = install_command(ci, Provider::Gitlab);
    let install = declared.or(Some(&default));
    let cache_directory = format!("$CI_PROJECT_DIR/{}{CACHE_DIRECTORY}", layout.directory);
    let mut pipeline = json!({
        // Without a rule, a child pipeline has no jobs in a merge request.
        "workflow": { "rules": [{ "when": "always" }] },
        "stages": ["test", "report"],
        "variables": { "ENVGRID_CACHE_DIR": cache_directory },
    });
    for job in jobs {
        let platform = runners::declared_platform(&job.plan.cell).unwrap_or(Platform::Linux);
        let run = run_command(job, &layout, platform, &context.host.vars);
        // The default is not PowerShell.
        let install = if platform == Platform::Windows {
            declared
        } else {
            install
        };
        // GitLab starts the cell's image itself.
        let own_image = job.plan.image.as_ref().map(ToString::to_string);
        let script: Vec<&str> = [install, ci.before.as_deref(), Some(&run)]
            .into_iter()
            .flatten()
            .collect();
        let results = format!("{}/{}", layout.results_directory(), job.name());
        let junit = job
            .plan
            .has_suite()
            .then(|| json!({ "junit": format!("{results}/junit.xml") }));
        let artifacts = json!({ "when": "always", "paths": [results], "reports": junit });
        pipeline[format!("cell {}", job.name())] = without_empty_keys(json!({
            "stage": "test",
            "image": own_image.as_ref().or(ci.image.as_ref()).filter(|_| platform == Platform::Linux),
            "variables": own_image.as_ref().map(|image| json!({ IMAGE_VARIABLE: image })),
            "tags": job.runner,
            "cache": caches(job, &layout, context)?,
            "script": script,
            "artifacts": without_empty_keys(artifacts),
        }));
    }
    let allow_reused = if ci.affected { " --allow-reused" } else { "" };
    let report = format!(
        "{} report {RESULTS_DIRECTORY} --complete{allow_reused}",
        layout.envgrid
    );
    pipeline["report"] = without_empty_keys(json!({
        "stage": "report",
        "when": "always",
        "image": ci.image,
        "tags": ci.default_runner(Provider::Gitlab),
        "script": install.into_iter().chain([report.as_str()]).collect::<Vec<_>>(),
    }));
    Ok(pipeline)
}

/// Returns a command line that runs the cell and then collects its results. Both happen in the same
/// shell, because `after_script` would have a different `PATH`.
fn run_command(
    job: &Job<'_>,
    layout: &RepositoryLayout,
    platform: Platform,
    vars: &Vars,
) -> String {
    let (envgrid, id) = (&layout.envgrid, &job.plan.cell.id);
    let shard = job
        .shard
        .map(|shard| format!(" --shard {shard}"))
        .unwrap_or_default();
    let locked = if job.plan.manifest.ci.locked {
        " --locked"
    } else {
        ""
    };
    let reuse = match vars.non_empty("CI_MERGE_REQUEST_IID") {
        _ if !job.plan.manifest.ci.affected => "",
        Some(_) => " --affected",
        None => " --audit",
    };
    let run = format!(
        "{envgrid} run {id} --as-of {}{shard}{locked}{reuse} --install-system",
        time::show(job.plan.snapshot)
    );
    let run = match platform {
        Platform::Windows => format!("{run}; $code = $LASTEXITCODE"),
        _ => format!("code=0; {run} || code=$?"),
    };
    format!("{run}; {envgrid} ci collect {id}; exit $code")
}

/// Returns the job's `cache` entries. Paths outside the project are left out, with a note.
fn caches(job: &Job<'_>, layout: &RepositoryLayout, context: &Context) -> Result<Vec<Value>> {
    let path_in_project = |path: &String| {
        let relative = match Path::new(path).strip_prefix(context.store.root()) {
            Ok(inner) => Some(format!(
                "{}{CACHE_DIRECTORY}/{}",
                layout.directory,
                paths::text(inner)
            )),
            Err(_) => Path::new(path)
                .strip_prefix(&layout.repository)
                .ok()
                .map(paths::text),
        };
        if relative.is_none() {
            context.report.note(Note::new(
                "ci",
                format!("gitlab cannot cache {path}, which is outside the project"),
            ));
        }
        relative
    };
    let cache = |(kind, mut key): (&str, Key)| {
        // GitLab restores no entry by a prefix, but it replaces entries.
        if kind == "results" {
            key.key = format!("envgrid-v1-results-{}", job.name());
        }
        let paths: Vec<String> = key.paths.iter().filter_map(path_in_project).collect();
        (!paths.is_empty()).then(|| json!({ "key": key.key, "paths": paths, "when": "always" }))
    };
    Ok(cache_keys::for_cell(context, job.plan)?
        .into_iter()
        .filter_map(cache)
        .collect())
}

/// Removes the keys whose value is null or an empty list.
fn without_empty_keys(mut table: Value) -> Value {
    if let Some(table) = table.as_object_mut() {
        table.retain(|_, value| !value.is_null() && *value != json!([]));
    }
    table
}

/// Formats a pipeline as YAML. Each key of a job and each item of its lists gets its own line, and
/// deeper values are written as JSON.
pub fn to_yaml(pipeline: &Value) -> String {
    let inline = |value: &Value| matrix::escape_json(value, |_| false);
    let block = |value: &Value, indent: &str| match value {
        Value::Array(items) => text::join(
            items
                .iter()
                .map(|item| format!("\n{indent}- {}", inline(item))),
            "",
        ),
        value => format!(" {}", inline(value)),
    };
    let section = |(name, value): (&String, &Value)| {
        let body = match value {
            Value::Object(keys) => text::join(
                keys.iter()
                    .map(|(key, value)| format!("\n  {key}:{}", block(value, "    "))),
                "",
            ),
            value => block(value, "  "),
        };
        format!("{}:{body}", yaml_string(name))
    };
    text::join(
        pipeline.as_object().into_iter().flatten().map(section),
        "\n\n",
    )
}
