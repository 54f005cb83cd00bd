//! Reads the steps of a GitHub job, and those of its local composite actions.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use crate::base::diagnostic::Result;
use crate::base::text;
use crate::import::cellwise::name_step;
use crate::import::yaml::{self, Node};
use crate::job::{JobStep, StepKind, TextMap};

/// The deepest nesting of composite actions, which is GitHub's limit.
const MAX_DEPTH: usize = 9;
/// The most steps of one job, with those of its composite actions.
const MAX_STEPS: usize = 2_000;

pub fn read(document: &Node, job: &Node, root: &Path) -> Result<Arc<[JobStep]>> {
    let get_default = |key: &str| {
        [job, document]
            .iter()
            .find_map(|level| level.get("defaults")?.get("run")?.read_text(key))
    };
    let mut reader = StepReader {
        root,
        step_count: 0,
    };
    let mut steps = reader.read_steps(job, 0)?;
    for step in &mut steps {
        if let StepKind::Script { shell, .. } = &mut step.kind {
            *shell = shell.take().or_else(|| get_default("shell"));
            step.cwd = step.cwd.take().or_else(|| get_default("working-directory"));
        }
    }
    Ok(steps.into())
}

struct StepReader<'a> {
    root: &'a Path,
    step_count: usize,
}

impl StepReader<'_> {
    fn read_steps(&mut self, parent: &Node, depth: usize) -> Result<Vec<JobStep>> {
        let (mut steps, mut names) = (Vec::new(), HashSet::new());
        for node in parent.get("steps").map_or(&[][..], Node::items) {
            self.step_count += 1;
            if self.step_count > MAX_STEPS || depth > MAX_DEPTH {
                let message = format!(
                    "the job has more than {MAX_STEPS} steps, or {MAX_DEPTH} levels of actions"
                );
                return Err(node.span.error(message));
            }
            let kind = match (node.read_text("run"), node.read_text("uses")) {
                (Some(text), _) => StepKind::Script {
                    text,
                    shell: node.read_text("shell"),
                },
                (None, Some(uses)) => self.read_action(uses, node, depth)?,
                (None, None) => {
                    StepKind::Unsupported("this step has neither `run` nor `uses`".to_owned())
                }
            };
            let source = node
                .read_text("run")
                .or(node.read_text("uses"))
                .unwrap_or_default();
            let name = name_step(node.read_text("name").as_deref(), &source, &mut names);
            steps.push(JobStep {
                id: node.read_text("id"),
                condition: node.read_text("if"),
                env: node.read_texts("env"),
                cwd: node.read_text("working-directory"),
                timeout_minutes: node.read_text("timeout-minutes"),
                continue_on_error: node.read_text("continue-on-error"),
                ..JobStep::new(name, node.span.clone(), kind)
            });
        }
        Ok(steps)
    }

    fn read_action(&mut self, uses: String, node: &Node, depth: usize) -> Result<StepKind> {
        let given = node.read_texts("with").into_iter();
        let mut inputs: TextMap = given
            .map(|(name, value)| (name.to_lowercase(), value))
            .collect();
        let Some(directory) = uses.strip_prefix("./").or(uses.strip_prefix("$/")) else {
            return Ok(StepKind::Action { uses, inputs });
        };
        let files = ["action.yml", "action.yaml"].map(|name| Path::new(directory).join(name));
        let Some(file) = files.iter().find(|file| self.root.join(file).is_file()) else {
            return Ok(StepKind::Unsupported(format!(
                "there is no action in `{uses}`"
            )));
        };
        let name = file.to_string_lossy().replace('\\', "/");
        let action = yaml::parse(&text::read(&self.root.join(file), &name)?)?;
        let Some(runs) = action
            .get("runs")
            .filter(|runs| runs.read_text("using").as_deref() == Some("composite"))
        else {
            return Ok(StepKind::Unsupported(format!(
                "`{uses}` is not a composite action"
            )));
        };
        let read_key = |section: &str, key: &'static str| {
            let entries = action.get(section).into_iter().flat_map(Node::list_entries);
            Vec::from_iter(
                entries
                    .filter_map(|(name, entry)| Some((name.to_lowercase(), entry.read_text(key)?))),
            )
        };
        for (name, default) in read_key("inputs", "default") {
            inputs.entry(name).or_insert(default);
        }
        Ok(StepKind::Composite {
            directory: directory.to_owned(),
            inputs,
            steps: self.read_steps(runs, depth + 1)?.into(),
            outputs: read_key("outputs", "value").into_iter().collect(),
        })
    }
}
