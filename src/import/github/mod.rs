//! Reads the jobs of a GitHub Actions workflow, and of the local workflows that it calls.

mod containers;
mod matrix;
mod steps;

use serde_json::{Value as Json, json};

use super::cellwise::set;
use super::draft::Row;
use super::job_matrix::{JobMatrix, JobRow, ReadOptions};
use super::yaml::{self, Node};
use crate::base::diagnostic::Result;
use crate::base::text;
use crate::job::coercion::{is_truthy, to_number, to_text};
use crate::job::scope::{LOCAL_BRANCH, Scope};
use crate::job::{Job, RunAs};
use crate::manifest::matrix::{Value, runner};

/// The longest chain of needed jobs and called workflows.
const MAX_DEPTH: usize = 8;
const UPLOADING_ACTIONS: [&str; 2] = ["upload-artifact", "build-and-inspect-python-package"];

pub fn list_jobs(document: &Node) -> Vec<(String, bool)> {
    let jobs = document
        .get("jobs")
        .into_iter()
        .flat_map(Node::list_entries);
    jobs.map(|(name, job)| (name.clone(), job.get("strategy").is_some()))
        .collect()
}

pub fn read_job(document: &Node, name: &str, options: ReadOptions<'_>) -> Result<Vec<JobMatrix>> {
    let triggers = document.get("on");
    let has_trigger = |event: &str| {
        triggers.is_none_or(|node| {
            node.get(event).is_some() || node.items().iter().any(|item| item.text() == Some(event))
        })
    };
    let push = triggers.and_then(|node| node.get("push"));
    let has_filter =
        |keys: [&str; 2]| push.is_some_and(|push| keys.iter().any(|key| push.get(key).is_some()));
    let is_for_tags =
        has_filter(["tags", "tags-ignore"]) && !has_filter(["branches", "branches-ignore"]);
    let mut events = Vec::from_iter((has_trigger("push") && !is_for_tags).then_some("push"));
    events.extend(
        (has_trigger("pull_request") || has_trigger("pull_request_target"))
            .then_some("pull_request"),
    );

    let describe_event = |event: &str| {
        json!({ "github": {
            "event_name": event,
            "ref": format!("refs/heads/{LOCAL_BRANCH}"),
            "workflow": document.get("name").and_then(Node::text),
        }})
    };
    let condition = document
        .get("jobs")
        .and_then(|jobs| jobs.get(name)?.get("if")?.text());
    let is_possible = |event: &&&str| {
        Scope::new(RunAs::Github, describe_event(event)).evaluate_condition(condition) != Ok(false)
    };
    let event = events.iter().find(is_possible);
    let mut contexts = describe_event(event.unwrap_or(&"push"));
    contexts["inputs"] = read_default_inputs(document, "workflow_call").into();
    let workflow = Workflow {
        document,
        contexts,
        caller_needs: Vec::new(),
        depth: 0,
        options,
    };
    let mut matrices = workflow.read_job(name)?;
    for matrix in &mut matrices {
        matrix.is_triggered &= event.is_some();
        matrix.is_release |= events.is_empty() && (is_for_tags || has_trigger("release"));
    }
    Ok(matrices)
}

fn read_default_inputs(document: &Node, event: &str) -> serde_json::Map<String, Json> {
    let inputs = document
        .get("on")
        .and_then(|node| node.get(event)?.get("inputs"));
    let inputs = inputs.into_iter().flat_map(Node::list_entries);
    inputs
        .filter_map(|(name, input)| Some((name.clone(), input.get("default")?.to_json())))
        .collect()
}

/// One workflow file, with what its caller gives it.
#[derive(Clone)]
struct Workflow<'a> {
    document: &'a Node,
    contexts: Json,
    /// The jobs that the calling job needs.
    caller_needs: Vec<JobRow>,
    depth: usize,
    options: ReadOptions<'a>,
}

impl Workflow<'_> {
    fn read_job(&self, name: &str) -> Result<Vec<JobMatrix>> {
        let jobs = self.document.get("jobs").unwrap_or(self.document);
        let node = jobs
            .get(name)
            .ok_or_else(|| jobs.span.error(format!("there is no job `{name}`")))?;
        if self.depth > MAX_DEPTH {
            return Err(node.span.error(format!(
                "jobs need or call each other more than {MAX_DEPTH} levels deep"
            )));
        }
        let steps = steps::read(self.document, node, self.options.root)?;
        let downloads =
            node.get("uses").is_some() || json!(*steps).to_string().contains("download-artifact");
        let needs = self.read_needs(node, downloads)?;
        let mut scope = Scope::new(RunAs::Github, self.contexts.clone());
        let mut is_pending = false;
        for needed in &needs {
            let needed_name = needed.job.name.split('/').next().unwrap_or_default();
            let keys = ["strategy", "runs-on", "with"]
                .into_iter()
                .filter_map(|key| node.get(key));
            if !keys
                .into_iter()
                .any(|value| reads_outputs(value, needed_name))
            {
                continue;
            }
            match self.options.run_job {
                Some(run_job) => {
                    scope.contexts["needs"][needed_name]["outputs"] = json!(run_job(&needed.job)?)
                }
                None => is_pending = true,
            }
        }
        let mut warnings = Vec::new();
        let (written, rows) = match node.get("strategy").filter(|_| !is_pending) {
            Some(strategy) => matrix::expand(strategy, &scope, &mut warnings)?,
            None => (None, vec![(Row::new(), json!({}))]),
        };
        let mut matrices = Vec::<JobMatrix>::new();
        let row_count = rows.len();
        for (index, (values, context)) in rows.into_iter().enumerate() {
            let mut scope = scope.clone();
            scope.contexts["matrix"] = context;
            scope.contexts["strategy"] = json!({ "job-index": index, "job-total": row_count });
            let shares_values = |other: &&JobRow| {
                other
                    .values
                    .iter()
                    .all(|(key, value)| values.get(key).is_none_or(|own| own == value))
            };
            let own_needs = Vec::from_iter(needs.iter().filter(shares_values).cloned());
            let own_needs = if own_needs.is_empty() {
                needs.clone()
            } else {
                own_needs
            };
            let row_matrices = match node.get("uses") {
                Some(uses) => self.read_call((name, node), uses, &scope, own_needs)?,
                None => {
                    let job = Job {
                        name: name.to_owned(),
                        run_as: RunAs::Github,
                        context: scope.contexts.clone(),
                        env: [self.document, node]
                            .iter()
                            .flat_map(|level| level.read_texts("env"))
                            .collect(),
                        steps: steps.clone(),
                        needs: own_needs.into_iter().map(|needed| needed.job).collect(),
                        outputs: node.read_texts("outputs"),
                    };
                    let row = read_row(node, job, &scope, is_pending, &mut warnings)?;
                    vec![JobMatrix::new(name, &node.span, vec![row])]
                }
            };
            for mut matrix in row_matrices {
                for row in &mut matrix.rows {
                    row.values = values
                        .clone()
                        .into_iter()
                        .chain(std::mem::take(&mut row.values))
                        .collect();
                }
                match matrices.iter_mut().find(|other| other.name == matrix.name) {
                    Some(other) => other.rows.extend(matrix.rows),
                    None => matrices.push(matrix),
                }
            }
            super::check_cells(
                matrices.iter().map(|matrix| matrix.rows.len()).sum(),
                &node.span.source,
            )?;
        }
        for matrix in &mut matrices {
            matrix.written = match (written.clone(), matrix.written.take()) {
                (Some(_), Some(_)) => None,
                (outer, inner) => outer.or(inner),
            };
            matrix.is_pending |= is_pending;
            matrix.is_release |=
                node.get("environment").is_some() && !name.to_lowercase().contains("test");
            matrix.warnings.extend(warnings.iter().cloned());
        }
        Ok(matrices)
    }

    /// Returns this platform's rows of the jobs whose outputs `node` reads, or whose artifacts it may
    /// download.
    fn read_needs(&self, node: &Node, downloads: bool) -> Result<Vec<JobRow>> {
        let mut needs = if downloads {
            self.caller_needs.clone()
        } else {
            Vec::new()
        };
        let inner = Self {
            depth: self.depth + 1,
            ..self.clone()
        };
        for name in node
            .get("needs")
            .map_or(&[][..], Node::items)
            .iter()
            .filter_map(Node::text)
        {
            let is_read =
                (node.list_entries()).any(|(key, value)| key != "if" && reads_outputs(value, name));
            if !is_read && !downloads {
                continue;
            }
            let matrices = match inner.read_job(name) {
                Err(_) if !is_read && self.depth < MAX_DEPTH => continue,
                matrices => matrices?,
            };
            let mut rows = Vec::from_iter(matrices.into_iter().flat_map(|matrix| matrix.rows));
            rows.retain(|row| {
                let uploads = UPLOADING_ACTIONS
                    .iter()
                    .any(|action| row.job.uses_action(action));
                is_read && !row.job.outputs.is_empty() || downloads && uploads
            });
            let is_for_host = |row: &JobRow| {
                let label = row
                    .keys
                    .get("os")
                    .and_then(|label| runner::parse_label(&label.to_string()));
                label.is_none_or(|(platform, _)| platform == self.options.platform)
            };
            if rows.iter().any(is_for_host) {
                rows.retain(is_for_host);
            }
            needs.extend(rows);
        }
        Ok(needs)
    }

    /// Reads the jobs of the workflow that the job `node` calls, for one row of that job's matrix.
    fn read_call(
        &self,
        (name, node): (&str, &Node),
        uses: &Node,
        scope: &Scope,
        needs: Vec<JobRow>,
    ) -> Result<Vec<JobMatrix>> {
        let target = uses.text().unwrap_or_default();
        let Some(path) = target.strip_prefix("./").or(target.strip_prefix("$/")) else {
            return Err(uses.span.error(format!(
                "envgrid cannot run the workflow `{target}`, which is in another repository"
            )));
        };
        let source = text::read(&self.options.root.join(path), path)
            .map_err(|error| error.at(&uses.span))?;
        let document = yaml::parse(&source)?;
        let mut inputs = read_default_inputs(&document, "workflow_call");
        for (input, value) in node.get("with").into_iter().flat_map(Node::list_entries) {
            let value = match value.text().filter(|text| text.contains("${{")) {
                Some(text) => scope.interpolate_value(text).unwrap_or_default(),
                None => value.to_json(),
            };
            inputs.insert(input.clone(), value);
        }
        let called = Workflow {
            document: &document,
            contexts: json!({ "github": self.contexts["github"], "inputs": inputs }),
            caller_needs: needs,
            depth: self.depth + 1,
            options: self.options,
        };
        let (jobs, mut matrices) = (list_jobs(&document), Vec::new());
        for (inner_name, _) in &jobs {
            let condition = document
                .get("jobs")
                .and_then(|jobs| jobs.get(inner_name)?.get("if")?.text());
            if Scope::new(RunAs::Github, called.contexts.clone()).evaluate_condition(condition)
                == Ok(false)
            {
                continue;
            }
            for mut matrix in called.read_job(inner_name)? {
                matrix.name = match jobs.len() {
                    1 => name.to_owned(),
                    _ => format!("{name}/{}", matrix.name),
                };
                (matrix.rows.iter_mut()).for_each(|row| row.job.name = matrix.name.clone());
                matrices.push(matrix);
            }
        }
        Ok(matrices)
    }
}

fn reads_outputs(node: &Node, job: &str) -> bool {
    let references = [
        format!("needs.{job}.outputs"),
        format!("needs['{job}'].outputs"),
    ];
    node.any_text(&|text| references.iter().any(|reference| text.contains(reference)))
}

/// Returns the row of `job`, with the keys and settings that `node` gives outside its matrix.
fn read_row(
    node: &Node,
    job: Job,
    scope: &Scope,
    is_pending: bool,
    warnings: &mut Vec<String>,
) -> Result<JobRow> {
    let mut row = JobRow {
        values: Row::new(),
        keys: Row::new(),
        settings: Vec::new(),
        job,
    };
    if is_pending {
        return Ok(row);
    }
    // A key whose value is unknown is left out. The cell then runs on any host, or without a limit.
    let evaluate = |node: &Node| scope.interpolate_value(node.text()?).ok();
    let runs_on = node
        .get("runs-on")
        .map(|runs_on| runs_on.get("labels").unwrap_or(runs_on));
    let labels = runs_on
        .map_or(&[][..], Node::items)
        .iter()
        .filter_map(evaluate);
    let labels = labels.flat_map(|label| label.as_array().cloned().unwrap_or_else(|| vec![label]));
    match text::join(labels.map(|label| to_text(&label)), "-") {
        label if label.is_empty() => {}
        label => set(&mut row.keys, "os", &label),
    }
    let minutes = node
        .get("timeout-minutes")
        .and_then(evaluate)
        .map(|minutes| to_number(&minutes));
    if let Some(minutes) = minutes.filter(|minutes| *minutes > 0.0) {
        set(&mut row.keys, "timeout", &format!("{}m", minutes.ceil()));
    }
    if node
        .get("continue-on-error")
        .and_then(evaluate)
        .is_some_and(|value| is_truthy(&value) && to_text(&value) != "false")
    {
        row.keys
            .insert("allow-failure".to_owned(), Value::Boolean(true));
    }
    containers::read(node, &mut row, warnings)?;
    Ok(row)
}
