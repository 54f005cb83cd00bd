//! Reads the jobs of a GitLab CI file. Each job that `parallel` creates becomes a cell.

mod containers;
mod resolve;

use indexmap::IndexMap;
use serde_json::json;

use self::resolve::Resolver;
use super::cellwise::{Warnings, set};
use super::draft::{Row, Setting};
use super::job_matrix::{JobMatrix, JobRow};
use super::yaml::{Kind, Node};
use crate::base::diagnostic::Result;
use crate::base::image::Image;
use crate::job::scope::Scope;
use crate::job::{Job, JobStep, RunAs, StepKind, TextMap};
use crate::manifest::matrix::Value;

/// The most jobs that GitLab allows `parallel` to create.
const MAX_JOBS: usize = 200;
/// The top-level keys that older files use in place of `default`.
const OLD_DEFAULTS: [&str; 5] = [
    "image",
    "services",
    "cache",
    "before_script",
    "after_script",
];
/// The other top-level keys that are not jobs.
const NOT_JOBS: [&str; 6] = [
    "default",
    "include",
    "stages",
    "variables",
    "workflow",
    "spec",
];
/// The keys of a job that are translated, or that do not affect a cell.
const HANDLED: [&str; 13] = [
    "services",
    "extends",
    "inherit",
    "parallel",
    "variables",
    "image",
    "before_script",
    "script",
    "after_script",
    "allow_failure",
    "timeout",
    "stage",
    "interruptible",
];

pub fn read_job(document: &Node, name: &str) -> Result<JobMatrix> {
    let mut warnings = Warnings::default();
    let mut resolver = Resolver::new(document);
    let mut job = resolver.section(name)?;
    if let Some(include) = document.get("include") {
        warnings.at(
            include,
            "`include` is not followed: anything that its files add to this job is missing",
        );
    }
    add_defaults(&mut job, document, &mut resolver)?;
    warnings.other_keys(&job, &HANDLED);
    super::services::check_count(job.get("services"))?;

    let mut variables = TextMap::new();
    if document.get("variables").is_some() {
        variables = read_variables(&resolver.section("variables")?, &mut warnings);
        variables.retain(|name, _| inherits(&job, "variables", name));
    }
    variables.extend(
        job.get("variables")
            .map(|block| read_variables(block, &mut warnings))
            .unwrap_or_default(),
    );

    let steps = read_steps(&job, name, &mut warnings)?;
    let mut job_rows = Vec::new();
    for values in rows(job.get("parallel"))? {
        // A row's variables take precedence, and the others can refer to them.
        let mut env = TextMap::from_iter(
            values
                .iter()
                .map(|(key, value)| (key.clone(), value.to_string())),
        );
        for (name, text) in &variables {
            env.entry(name.clone()).or_insert_with(|| text.clone());
        }
        let mut scope = Scope::new(RunAs::Gitlab, json!({}));
        for (name, text) in &env {
            if let Ok(value) = scope.expand_variable(text) {
                scope.contexts["env"][name] = json!(value);
            }
        }
        let mut hosts = Vec::new();
        let mut settings = containers::read_services(&job, &scope, &mut hosts, &mut warnings);
        let mut keys = read_keys(&job, &mut warnings);
        if let Some(node) = job.get("image") {
            let image = containers::read_image(node, &scope);
            let written = node.get("name").unwrap_or(node).text();
            // An official Python image only chooses the cell's Python.
            let python = image
                .as_ref()
                .map(Image::as_str)
                .or(written)
                .and_then(python_of);
            match (python, image) {
                (Some(python), _) => set(&mut keys, "python", &python),
                (None, Some(image)) if image.repository_and_tag().0 == "python" => {}
                (None, Some(image)) => {
                    settings.push(Setting::new("image", Value::Text(image.to_string())))
                }
                (None, None) => warnings.at(
                    node,
                    "the image is not translated, because it uses a variable that has no \
                     value in this file",
                ),
            }
        }
        let mut job = Job {
            name: name.to_owned(),
            run_as: RunAs::Gitlab,
            context: json!({}),
            env: env.into_iter().collect(),
            steps: steps.as_slice().into(),
            needs: Vec::new(),
            outputs: TextMap::new(),
        };
        if let Some(warning) = super::services::use_loopback(&mut job, &hosts) {
            warnings.add(warning);
        }
        job_rows.push(JobRow {
            values,
            keys,
            settings,
            job,
        });
    }
    let stage = job.read_text("stage").unwrap_or_default();
    Ok(JobMatrix {
        is_release: ["environment", "release"]
            .iter()
            .any(|key| job.get(key).is_some())
            || ["deploy", "publish", "release"].contains(&stage.as_str()),
        is_triggered: job.read_text("when").as_deref() != Some("manual"),
        warnings: warnings.into_list(),
        ..JobMatrix::new(name, &job.span, job_rows)
    })
}

pub fn list_jobs(document: &Node) -> Vec<(String, bool)> {
    let is_job = |name: &str| {
        !name.starts_with('.') && !NOT_JOBS.contains(&name) && !OLD_DEFAULTS.contains(&name)
    };
    let mut resolver = Resolver::new(document);
    let jobs = document
        .list_entries()
        .filter(|(name, node)| is_job(name) && node.map().is_some());
    let describe = |(name, node): (&String, &Node)| {
        // An error is ignored here, because this may not be the job that is read.
        let resolved = resolver.section(name);
        (
            name.clone(),
            resolved.as_ref().unwrap_or(node).get("parallel").is_some(),
        )
    };
    jobs.map(describe).collect()
}

/// Returns whether the job's `inherit` lets it take `name` from `default` or `variables`.
fn inherits(job: &Node, kind: &str, name: &str) -> bool {
    job.get("inherit")
        .and_then(|inherit| inherit.get(kind))
        .is_none_or(|rule| match rule.value() {
            Value::Boolean(all) => all,
            _ => rule.items().iter().any(|item| item.text() == Some(name)),
        })
}

/// Adds the defaults that the job inherits and does not set itself, and removes null keys.
fn add_defaults(job: &mut Node, document: &Node, resolver: &mut Resolver) -> Result<()> {
    let mut defaults = IndexMap::new();
    for key in OLD_DEFAULTS
        .into_iter()
        .filter(|key| document.get(key).is_some())
    {
        defaults.insert(key.to_owned(), resolver.section(key)?);
    }
    if document.get("default").is_some() {
        defaults.extend(
            resolver
                .section("default")?
                .map()
                .cloned()
                .unwrap_or_default(),
        );
    }
    defaults.retain(|key, _| job.get(key).is_none() && inherits(job, "default", key));
    if let Kind::Map(map) = &mut job.kind {
        map.extend(defaults);
        map.retain(|_, value| !value.is_null());
    }
    Ok(())
}

/// Reads a `variables` block. In a value with `expand: false`, each `$` is escaped as `$$`.
fn read_variables(block: &Node, warnings: &mut Warnings) -> TextMap {
    let mut variables = TextMap::new();
    for (name, node) in block
        .map()
        .into_iter()
        .flatten()
        .filter(|(_, node)| !node.is_null())
    {
        let is_raw = node
            .get("expand")
            .is_some_and(|expand| expand.text() == Some("false"));
        match node.get("value").unwrap_or(node).text() {
            Some(text) if is_raw => drop(variables.insert(name.clone(), text.replace('$', "$$"))),
            Some(text) => drop(variables.insert(name.clone(), text.to_owned())),
            None => warnings.at(
                node,
                format!("the variable `{name}` has no plain value, and is left out"),
            ),
        }
    }
    variables
}

/// Returns the variables of each job that `parallel` creates. Each entry of its matrix is a
/// separate product, in which the last key changes fastest.
fn rows(parallel: Option<&Node>) -> Result<Vec<Row>> {
    let Some(parallel) = parallel else {
        return Ok(vec![Row::new()]);
    };
    let too_many = || {
        parallel.span.error(format!(
            "`parallel` creates more than GitLab's limit of {MAX_JOBS} jobs"
        ))
    };
    if let Some(total) = parallel
        .text()
        .and_then(|text| text.parse::<usize>().ok())
        .filter(|total| *total > 0)
    {
        let row = |index: usize| {
            [("CI_NODE_INDEX", index), ("CI_NODE_TOTAL", total)]
                .map(|(key, n)| (key.to_owned(), Value::Text(n.to_string())))
        };
        return if total > MAX_JOBS {
            Err(too_many())
        } else {
            Ok((1..=total).map(|index| row(index).into()).collect())
        };
    }
    let mut rows = Vec::new();
    for entry in flatten(parallel.get("matrix").unwrap_or(parallel)) {
        reject_computed(entry)?;
        let axes = entry
            .map()
            .filter(|axes| !axes.is_empty() && parallel.get("matrix").is_some());
        let axes = axes.ok_or_else(|| {
            entry
                .span
                .error("expected a number, or a `matrix` that lists maps of variables")
        })?;
        let mut product = vec![Row::new()];
        for (key, axis) in axes {
            let values = flatten(axis).into_iter().map(|node| {
                reject_computed(node)?;
                node.text().ok_or_else(|| {
                    node.span
                        .error(format!("a value of `{key}` must be a single value"))
                })
            });
            let values = values.collect::<Result<Vec<_>>>()?;
            if values.is_empty() {
                return Err(axis
                    .span
                    .error(format!("the matrix is empty: `{key}` has no values")));
            }
            if rows.len() + product.len() * values.len() > MAX_JOBS {
                return Err(too_many());
            }
            let with_value = |row: &Row, value: &str| {
                let mut row = row.clone();
                set(&mut row, key, value);
                row
            };
            product = product
                .iter()
                .flat_map(|row| values.iter().map(move |value| with_value(row, value)))
                .collect();
        }
        rows.append(&mut product);
    }
    if rows.is_empty() {
        Err(parallel.span.error("the matrix is empty"))
    } else {
        Ok(rows)
    }
}

/// Returns an error if `node` uses a `$[[ ]]` input.
fn reject_computed(node: &Node) -> Result<()> {
    match node.text().filter(|text| text.contains("$[[")) {
        Some(text) => Err(node
            .span
            .error(format!(
                "the matrix is computed when the pipeline runs, by `{text}`"
            ))
            .hint("list the values in a copy of the file, and import that")),
        None => Ok(()),
    }
}

/// Flattens nested lists, which aliases and `!reference` produce.
fn flatten(node: &Node) -> Vec<&Node> {
    match &node.kind {
        Kind::List(items) => items.iter().flat_map(flatten).collect(),
        _ => node.items().iter().collect(),
    }
}

/// Returns the keys `timeout` and `allow-failure` of the job's cells.
fn read_keys(job: &Node, warnings: &mut Warnings) -> Row {
    let mut cell = Row::new();
    if let Some(node) = job.get("timeout") {
        match seconds(node.text().unwrap_or_default()) {
            Some(seconds) => set(&mut cell, "timeout", &format!("{}m", seconds.div_ceil(60))),
            None => warnings.at(node, "`timeout` is not translated"),
        }
    }
    match job.get("allow_failure").map(|node| (node, node.value())) {
        Some((_, Value::Boolean(true))) => {
            drop(cell.insert("allow-failure".to_owned(), Value::Boolean(true)))
        }
        Some((_, Value::Boolean(false))) | None => {}
        Some((node, _)) => warnings.at(
            node,
            "`allow_failure` for some exit codes is not translated",
        ),
    }
    cell
}

/// Returns an image's Python, such as `3.12` for `python:3.12-slim` or `pypy3.10` for `pypy:3.10`.
fn python_of(image: &str) -> Option<String> {
    let (name, tag) = image
        .split('@')
        .next()?
        .rsplit('/')
        .next()?
        .split_once(':')?;
    let version = tag
        .split('-')
        .next()
        .filter(|version| version.starts_with(|c: char| c.is_ascii_digit()))
        .filter(|version| {
            version
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '.')
        })?;
    match name {
        "python" => Some(version.to_owned()),
        "pypy" => Some(format!("pypy{version}")),
        _ => None,
    }
}

/// Parses a duration such as `1h 30m` or `3 hours` into seconds.
fn seconds(text: &str) -> Option<u64> {
    let (mut rest, mut total) = (text.trim(), 0u64);
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let unit = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)]
            .into_iter()
            .find(|(unit, _)| after.trim_start().starts_with(*unit))?;
        total = total.saturating_add(number.parse::<u64>().ok()?.saturating_mul(unit.1));
        rest = after.trim_start_matches(|c: char| c.is_alphabetic() || c == ' ' || c == ',');
    }
    (total > 0).then_some(total)
}

/// Returns the job's steps. `before_script` and `script` become one step, because GitLab runs them
/// in the same shell.
fn read_steps(job: &Node, name: &str, warnings: &mut Warnings) -> Result<Vec<JobStep>> {
    let script = |keys: &[&str]| -> Result<String> {
        let lines = keys
            .iter()
            .filter_map(|key| job.get(key))
            .flat_map(flatten)
            .map(|line| {
                let error = || {
                    line.span
                        .error("a line of a script must be text")
                        .hint("quote a line that contains `: `")
                };
                line.text().map(str::trim_end).ok_or_else(error)
            });
        Ok(lines.collect::<Result<Vec<_>>>()?.join("\n"))
    };
    if job.get("script").is_none() {
        warnings.at(
            job,
            format!("the job `{name}` has no `script` in this file"),
        );
    }
    let mut steps = Vec::new();
    for (name, keys) in [
        (name, &["before_script", "script"][..]),
        ("after-script", &["after_script"]),
    ] {
        let (text, span) = (
            script(keys)?,
            &job.get(keys[keys.len() - 1]).unwrap_or(job).span,
        );
        let kind = match text {
            text if text.is_empty() => continue,
            text if text.contains("$[[") => {
                StepKind::Unsupported("envgrid does not evaluate `$[[ ]]` inputs".to_owned())
            }
            text => StepKind::Script { text, shell: None },
        };
        let mut step = JobStep::new(name.to_owned(), span.clone(), kind);
        if keys == ["after_script"] {
            (step.condition, step.continue_on_error) =
                (Some("always()".into()), Some("true".into()));
        }
        steps.push(step);
    }
    Ok(steps)
}
