//! Reads the jobs of an Azure pipeline. Each leg, or entry, of a job's matrix becomes a cell.

mod steps;

use indexmap::IndexMap;
use serde_json::json;

use super::cellwise::{Warnings, set};
use super::draft::Row;
use super::job_matrix::{JobMatrix, JobRow};
use super::yaml::{Kind, Node};
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Provider;
use crate::job::scope::Scope;
use crate::job::{Job, RunAs, TextMap};
use crate::manifest::matrix::Value;
use crate::manifest::matrix::runner::HostedImage;

/// The keys of a pipeline, stage or job that are translated, or that do not affect a cell.
const HANDLED: [&str; 17] = [
    "name",
    "trigger",
    "pr",
    "schedules",
    "stages",
    "stage",
    "jobs",
    "job",
    "displayName",
    "pool",
    "variables",
    "strategy",
    "steps",
    "timeoutInMinutes",
    "cancelTimeoutInMinutes",
    "continueOnError",
    "workspace",
];

/// The pipeline, the stage and the job, from the outermost to the innermost. A file may omit
/// levels.
type Scopes<'a> = Vec<&'a Node>;

pub fn list_jobs(document: &Node) -> Result<Vec<(String, bool)>> {
    let (jobs, unread) = name_jobs(document);
    if let Some(node) = unread.first().filter(|_| jobs.is_empty()) {
        let message = "jobs that come from a `template` or a `${{ }}` expression cannot be read";
        return Err(node.span.error(message).hint(EXPANDED_FILE_HINT));
    }
    let has_matrix = |scopes: Scopes| {
        scopes
            .last()
            .is_some_and(|job| job.get("strategy").is_some())
    };
    Ok(jobs
        .into_iter()
        .map(|(name, scopes)| (name, has_matrix(scopes)))
        .collect())
}

pub fn read_job(document: &Node, name: &str) -> Result<JobMatrix> {
    let mut warnings = Warnings::default();
    let (jobs, unread) = name_jobs(document);
    for node in unread {
        warnings.at(
            node,
            "jobs from a `template` or a `${{ }}` expression were not read",
        );
    }
    let scopes = jobs.get(name).cloned().unwrap_or_default();
    let node = scopes.last().copied().unwrap_or(document);
    for scope in &scopes {
        warnings.other_keys(scope, &HANDLED);
    }
    let (inherited, steps) = (variables(&scopes, &mut warnings), steps::read(node));
    let legs = legs(node, &mut warnings)?;
    super::check_cells(legs.len(), &document.span.source)?;
    let mut rows = Vec::new();
    for (leg_name, values) in legs {
        let mut env = inherited.clone();
        env.extend(
            values
                .iter()
                .map(|(key, value)| (key.to_lowercase(), value.to_string())),
        );
        let mut keys = read_keys(&scopes, &Scope::new(RunAs::Azure, json!({ "env": env })));
        keys.extend(leg_name.map(|name| ("name".to_owned(), Value::Text(name))));
        let job = Job {
            name: name.to_owned(),
            run_as: RunAs::Azure,
            context: json!({}),
            env: env.into_iter().collect(),
            steps: steps.clone(),
            needs: Vec::new(),
            outputs: TextMap::new(),
        };
        rows.push(JobRow {
            values,
            keys,
            settings: Vec::new(),
            job,
        });
    }
    Ok(JobMatrix {
        is_release: node.get("deployment").is_some(),
        warnings: warnings.into_list(),
        ..JobMatrix::new(name, &node.span, rows)
    })
}

/// Returns the keys of a cell that the file gives outside the matrix.
fn read_keys(scopes: &[&Node], scope: &Scope) -> Row {
    let mut keys = Row::new();
    let read = |node: Option<&&Node>, key| scope.interpolate(&node?.read_text(key)?).ok();
    let pool = scopes.iter().rev().find_map(|scope| scope.get("pool"));
    if let Some(label) = read(pool.as_ref(), "vmImage").filter(|label| !label.contains('$')) {
        set(&mut keys, "os", &label);
        // In a cell, a label means what it means on GitHub.
        if let Some(image) = HostedImage::parse(&label)
            && image.arch(Provider::Azure) != image.arch(Provider::Github)
        {
            set(&mut keys, "arch", &image.arch(Provider::Azure).to_string());
        }
    }
    if let Some(Ok(minutes @ 1..)) =
        read(scopes.last(), "timeoutInMinutes").map(|text| text.parse::<u32>())
    {
        set(&mut keys, "timeout", &format!("{minutes}m"));
    }
    if read(scopes.last(), "continueOnError").is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
    {
        keys.insert("allow-failure".to_owned(), Value::Boolean(true));
    }
    keys
}

/// Returns the jobs by name, and the nodes that stand for jobs which are not in the file. A job whose
/// name is not unique is called `STAGE.JOB`.
fn name_jobs(document: &Node) -> (IndexMap<String, Scopes<'_>>, Vec<&Node>) {
    let (mut jobs, mut unread) = (Vec::new(), Vec::new());
    find_jobs(vec![document], &mut jobs, &mut unread);
    let find_name = |scopes: &Scopes, keys: &[&str]| {
        let mut names = scopes
            .iter()
            .rev()
            .flat_map(|scope| keys.iter().filter_map(|key| scope.read_text(key)));
        names
            .next()
            .filter(|name| !name.is_empty())
            .unwrap_or("Job".to_owned())
    };
    let names = Vec::from_iter(
        jobs.iter()
            .map(|scopes| find_name(scopes, &["job", "deployment"])),
    );
    let named = jobs.into_iter().zip(&names).map(|(scopes, name)| {
        match names.iter().filter(|other| *other == name).count() {
            1 => (name.clone(), scopes),
            _ => (format!("{}.{name}", find_name(&scopes, &["stage"])), scopes),
        }
    });
    (named.collect(), unread)
}

const EXPANDED_FILE_HINT: &str =
    "use \"Download full YAML\" in Azure's pipeline editor, and use that file";

/// Collects the jobs inside the last of the `scopes`. Templates and expressions go into `unread`.
fn find_jobs<'a>(scopes: Scopes<'a>, jobs: &mut Vec<Scopes<'a>>, unread: &mut Vec<&'a Node>) {
    let Some(&node) = scopes.last() else { return };
    if let Some(children) = node.get("stages").or_else(|| node.get("jobs")) {
        for child in children.items() {
            find_jobs([scopes.as_slice(), &[child]].concat(), jobs, unread);
        }
    } else if ["job", "deployment", "steps"]
        .iter()
        .any(|key| node.get(key).is_some())
    {
        jobs.push(scopes);
    } else {
        unread.push(
            node.get("template")
                .or_else(|| node.get("extends"))
                .unwrap_or(node),
        );
    }
}

/// Returns whether `text` has an expression that Azure evaluates, either `${{ }}` or `$[ ]`.
fn is_computed(text: &str) -> bool {
    text.contains("${{") || text.trim_start().starts_with("$[")
}

/// Returns an error if any key or value in `node` has such an expression.
fn reject_computed(node: &Node) -> Result<()> {
    let check = |text: &str| -> Result<(), Error> {
        if !is_computed(text) {
            return Ok(());
        }
        let error = node.span.error(format!(
            "the matrix is computed when the pipeline runs, by `{}`",
            text.trim()
        ));
        Err(error.hint(if text.contains("${{") {
            EXPANDED_FILE_HINT
        } else {
            "list the matrix entries in a copy of the file, and import that"
        }))
    };
    match &node.kind {
        Kind::Scalar { text, .. } => check(text),
        Kind::List(items) => items.iter().try_for_each(reject_computed),
        Kind::Map(map) => map
            .iter()
            .try_for_each(|(key, value)| check(key).and_then(|()| reject_computed(value))),
    }
}

/// Returns the name and the variables of each leg. A job without a matrix has one unnamed leg.
fn legs(job: &Node, warnings: &mut Warnings) -> Result<Vec<(Option<String>, Row)>> {
    let strategy = job.get("strategy");
    let Some(matrix) = strategy.and_then(|strategy| strategy.get("matrix")) else {
        if let Some(strategy) = strategy {
            reject_computed(strategy)?;
            warnings.other_keys(strategy, &["maxParallel"]);
        }
        return Ok(vec![(None, Row::new())]);
    };
    reject_computed(matrix)?;
    let legs = matrix.map().filter(|legs| !legs.is_empty());
    let legs = legs.ok_or_else(|| {
        matrix
            .span
            .error("the matrix is empty, or is not a map of named legs")
    })?;
    let row = |name: &str, leg: &Node| -> Result<Row> {
        if leg.map().is_none() && !leg.is_null() {
            return Err(leg
                .span
                .error(format!("the leg `{name}` must be a map of variables")));
        }
        let variables = leg.map().into_iter().flatten().map(|(key, value)| {
            let text = value
                .text()
                .ok_or_else(|| value.span.error(format!("`{key}` must be a single value")))?;
            Ok((key.clone(), Value::Text(text.to_owned())))
        });
        variables.collect()
    };
    legs.iter()
        .map(|(name, leg)| Ok((Some(name.clone()), row(name, leg)?)))
        .collect()
}

/// Returns the variables of all the scopes, where an inner scope overrides an outer one. The names
/// are in lower case, because Azure ignores case.
fn variables(scopes: &[&Node], warnings: &mut Warnings) -> IndexMap<String, String> {
    let mut variables = IndexMap::new();
    for block in scopes.iter().filter_map(|scope| scope.get("variables")) {
        let is_list = matches!(block.kind, Kind::List(_));
        for entry in block.items() {
            let pairs: Vec<(&str, &Node)> =
                match (entry.get("name").and_then(Node::text), entry.get("value")) {
                    (Some(name), Some(value)) if is_list => vec![(name, value)],
                    _ => entry
                        .map()
                        .into_iter()
                        .flatten()
                        .map(|(name, value)| (name.as_str(), value))
                        .collect(),
                };
            for (name, value) in pairs {
                match value.text() {
                    Some(text) if is_list && matches!(name, "group" | "template") => {
                        warnings.at(
                            value,
                            format!("the variables of the {name} `{text}` were not read"),
                        );
                    }
                    Some(text) if !is_computed(text) && !is_computed(name) => {
                        variables.insert(name.to_lowercase(), text.to_owned());
                    }
                    _ => warnings.at(
                        value,
                        format!("the variable `{name}` is computed, and is left out"),
                    ),
                }
            }
        }
    }
    variables
}
