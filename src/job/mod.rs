//! Describes a CI job as data: its steps, with their expressions still unevaluated.
//!
//! `import/` reads a provider's file into a [`Job`], and `run/job/` runs it.

pub mod actions;
mod azure_condition;
pub mod coercion;
mod expression;
pub mod purpose;
pub mod scope;

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Serialize, Serializer};
use serde_json::Value as Json;

pub use self::scope::RunAs;
use crate::base::diagnostic::Span;

/// Values by name. Each value may contain the provider's expressions.
pub type TextMap = IndexMap<String, String>;

/// One job, for one row of its matrix.
#[derive(Debug, Clone, Serialize)]
pub struct Job {
    pub name: String,
    pub run_as: RunAs,
    /// The values of expressions that are known before the job runs, such as `matrix` and `inputs`.
    pub context: Json,
    /// The variables of all steps. A later entry can refer to an earlier one.
    pub env: Vec<(String, String)>,
    #[serde(serialize_with = "serialize_steps")]
    pub steps: Arc<[JobStep]>,
    /// The jobs whose outputs or artifacts this job uses.
    pub needs: Vec<Job>,
    pub outputs: TextMap,
}

#[derive(Debug, Clone, Serialize)]
pub struct JobStep {
    /// The name, which is unique in the job.
    pub name: String,
    pub id: Option<String>,
    #[serde(skip)]
    pub span: Span,
    pub condition: Option<String>,
    pub env: TextMap,
    pub cwd: Option<String>,
    pub timeout_minutes: Option<String>,
    pub continue_on_error: Option<String>,
    pub kind: StepKind,
}

#[derive(Debug, Clone, Serialize)]
pub enum StepKind {
    Script {
        text: String,
        /// A shell as the manifest names it. `None` selects the default of the provider's platform.
        shell: Option<String>,
    },
    /// A GitHub action, or a task that does the same. The keys of `inputs` are in lower case.
    Action { uses: String, inputs: TextMap },
    /// A composite action in `directory`, which is relative to the repository.
    Composite {
        directory: String,
        inputs: TextMap,
        #[serde(serialize_with = "serialize_steps")]
        steps: Arc<[JobStep]>,
        outputs: TextMap,
    },
    /// A step that envgrid cannot run, with the reason.
    Unsupported(String),
}

fn serialize_steps<S: Serializer>(steps: &[JobStep], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(steps)
}

impl JobStep {
    pub fn new(name: String, span: Span, kind: StepKind) -> Self {
        Self {
            name,
            id: None,
            span,
            condition: None,
            env: TextMap::new(),
            cwd: None,
            timeout_minutes: None,
            continue_on_error: None,
            kind,
        }
    }

    /// Returns the step's script, or else the names of the actions that it uses.
    pub fn describe_command(&self) -> String {
        match &self.kind {
            StepKind::Script { text, .. } => text.trim().to_owned(),
            StepKind::Action { uses, inputs } => {
                let script = inputs.get("command").or(inputs.get("run"));
                script.cloned().unwrap_or_else(|| format!("uses {uses}"))
            }
            StepKind::Composite { steps, .. } => {
                Vec::from_iter(steps.iter().map(Self::describe_command)).join("\n")
            }
            StepKind::Unsupported(reason) => format!("# {reason}"),
        }
    }
}

/// Returns `steps` with the steps of each composite action in place of that action.
pub fn flatten_steps(steps: &[JobStep]) -> Vec<&JobStep> {
    let mut flattened = Vec::new();
    for step in steps {
        match &step.kind {
            StepKind::Composite { steps, .. } => flattened.extend(flatten_steps(steps)),
            _ => flattened.push(step),
        }
    }
    flattened
}

impl Job {
    /// Returns whether a step uses an action whose name contains `part`.
    pub fn uses_action(&self, part: &str) -> bool {
        flatten_steps(&self.steps).iter().any(|step| {
            matches!(&step.kind, StepKind::Action { uses, .. } if uses.to_lowercase().contains(part))
        })
    }
}
