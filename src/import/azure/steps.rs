//! Reads the steps of an Azure job. A task becomes the GitHub action that does the same.

use std::collections::HashSet;
use std::sync::Arc;

use crate::import::cellwise::name_step;
use crate::import::yaml::Node;
use crate::job::{JobStep, StepKind, TextMap};

/// The keys and tasks that hold a script, each with its shell. `None` is the platform's default.
const SCRIPT_KINDS: [(&str, Option<&str>); 5] = [
    ("script", None),
    ("cmdline", None),
    ("bash", Some("bash --noprofile --norc {0}")),
    ("pwsh", Some("pwsh")),
    ("powershell", Some("pwsh")),
];

pub fn read(job: &Node) -> Arc<[JobStep]> {
    let mut names = HashSet::new();
    let nodes = job.get("steps").map_or(&[][..], Node::items).iter();
    let enabled = nodes.filter(|node| {
        node.read_text("enabled")
            .is_none_or(|flag| !flag.eq_ignore_ascii_case("false"))
    });
    enabled.map(|node| read_step(node, &mut names)).collect()
}

fn read_step(node: &Node, names: &mut HashSet<String>) -> JobStep {
    let inputs = node.read_texts("inputs");
    let kind = match read_kind(node, &inputs) {
        _ if node.any_text(&|text| text.contains("${{")) => StepKind::Unsupported(
            "envgrid does not evaluate Azure's `${{ }}` expressions".to_owned(),
        ),
        Some(kind) => kind,
        None => {
            let first = node
                .map()
                .and_then(|map| map.get_key_value("task").or(map.first()));
            let (key, value) =
                first.map_or(("", None), |(key, value)| (key.as_str(), value.text()));
            StepKind::Unsupported(format!(
                "envgrid does not provide the step `{key}: {}`",
                value.unwrap_or("...")
            ))
        }
    };
    let mut step = JobStep {
        condition: node.read_text("condition"),
        env: node.read_texts("env"),
        cwd: node
            .read_text("workingDirectory")
            .or(inputs.get("workingDirectory").cloned()),
        timeout_minutes: node.read_text("timeoutInMinutes"),
        continue_on_error: node.read_text("continueOnError"),
        ..JobStep::new(String::new(), node.span.clone(), kind)
    };
    let title = node.read_text("displayName").or(node.read_text("name"));
    step.name = name_step(
        title.as_deref(),
        step.describe_command().trim_prefix("uses "),
        names,
    );
    step
}

fn read_kind(node: &Node, inputs: &TextMap) -> Option<StepKind> {
    let task = node.read_text("task").unwrap_or_default().to_lowercase();
    let task = task.split('@').next().unwrap_or_default();
    for (key, shell) in SCRIPT_KINDS {
        if let Some(text) = node
            .read_text(key)
            .or(inputs.get("script").filter(|_| task == key).cloned())
        {
            let shell = shell.map(str::to_owned);
            return Some(StepKind::Script { text, shell });
        }
    }
    let (uses, input) = match task {
        "usepythonversion" => ("actions/setup-python", inputs.get("versionSpec")),
        "cache" => ("actions/cache", None),
        _ if task.starts_with("publish") || node.get("publish").is_some() => {
            ("publish-test-report", None)
        }
        _ if node.read_text("checkout").as_deref() == Some("self") => ("actions/checkout", None),
        _ => return None,
    };
    Some(StepKind::Action {
        uses: uses.to_owned(),
        inputs: TextMap::from_iter(
            input.map(|version| ("python-version".to_owned(), version.clone())),
        ),
    })
}
