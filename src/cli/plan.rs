//! `envgrid plan`, which shows what cells would do.

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{App, Cells};
use crate::base::diagnostic::{Exit, Result};
use crate::base::{text, time};
use crate::deps::requirements::Role;
use crate::plan::Plan;
use crate::project_lock;
use crate::report::table;

/// Show everything that cells would do, without using the network and even for other platforms
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid plan platform=windows requires=minimal")]
pub struct ShowPlan {
    #[command(flatten)]
    cells: Cells,
}

/// Serializes one plan at a time, so that the JSON values of a large matrix are never all in
/// memory.
struct PlansJson<'a>(&'a [Plan]);

impl Serialize for PlansJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(
            self.0
                .iter()
                .map(|plan| plan.describe(project_lock::get_name(plan))),
        )
    }
}

impl ShowPlan {
    pub fn run(self, app: &App) -> Result<Exit> {
        let plans = app.plans(&self.cells)?;
        app.show(&PlansJson(&plans), || {
            text::join(plans.iter().map(render), "\n\n")
        })?;
        Ok(Exit::Success)
    }
}

fn render(plan: &Plan) -> String {
    let mut rows: Vec<Vec<String>> = Vec::new();
    let mut row = |label: &str, value: String, remark: String| {
        rows.push(vec![format!("  {label}"), value, remark])
    };
    let platform = plan.cell.platform.map_or("unknown".to_owned(), |platform| {
        format!("{platform} {}", plan.cell.arch)
    });
    row("platform", platform, String::new());
    row("python", plan.python().to_string(), String::new());
    row("snapshot", time::show(plan.snapshot), String::new());
    if let Some(image) = &plan.image {
        row("image", image.to_string(), String::new());
    }
    for service in &plan.services {
        row("service", service.name.clone(), service.source.to_string());
    }
    if let Some(name) = project_lock::get_name(plan) {
        let remark = if project_lock::locate(plan).is_ok() {
            ""
        } else {
            "missing"
        };
        row("lock", name, remark.into());
    }
    for requirement in plan.requirements() {
        let label = match requirement.role {
            _ if requirement.constraint => "constraint",
            Role::Runtime => "runtime",
            Role::Tools => "tools",
        };
        row(
            label,
            requirement.to_string(),
            format!("{}:{}", requirement.file, requirement.line),
        );
    }
    for (_, origin) in &plan.inputs.missing {
        row(
            "dynamic",
            "more is known once the cell is prepared".into(),
            origin.to_string(),
        );
    }
    let lists: [(&str, Vec<String>); 5] = [
        (
            "pruned",
            plan.inputs.pruned.iter().map(ToString::to_string).collect(),
        ),
        ("pin", plan.forced_pins().map(str::to_owned).collect()),
        ("index", plan.index_urls.clone()),
        (
            "asset",
            plan.assets
                .iter()
                .map(|asset| format!("{} from {}", asset.name, asset.urls.join(" or ")))
                .collect(),
        ),
        (
            "env",
            plan.settings
                .env
                .iter()
                .map(|(name, value)| format!("{name} = {}", serde_json::json!(value)))
                .collect(),
        ),
    ];
    for (label, values) in lists {
        for value in values {
            row(label, value, String::new());
        }
    }
    let description = plan.describe(project_lock::get_name(plan));
    for key in [
        "allow_failure",
        "timeout",
        "pass_env",
        "project",
        "system",
        "packages",
    ] {
        for (name, value) in flatten_settings(key, &description[key]) {
            row(&name, value, String::new());
        }
    }
    let described_steps = description["steps"].as_array().into_iter().flatten();
    let steps = plan
        .steps
        .iter()
        .zip(described_steps)
        .map(|(step, described)| {
            let fields = described.as_object().into_iter().flatten();
            let settings = fields
                .filter(|(key, _)| !["name", "run"].contains(&key.as_str()))
                .flat_map(|(key, value)| flatten_settings(key, value))
                .map(|(name, value)| format!("{name} = {value}"));
            let settings = match text::join(settings, ", ") {
                list if list.is_empty() => list,
                list => format!(" ({list})"),
            };
            let command = plan.preview_command(step).replace('\n', "\n    ");
            format!("\n  step {}{settings}\n    {command}", *step.name)
        });
    format!(
        "{}\n{}{}",
        plan.cell.id,
        table::render(&rows),
        steps.collect::<String>()
    )
}

/// Returns the dotted name and the value of each setting in `value` that is not at its default.
fn flatten_settings(key: &str, value: &Value) -> Vec<(String, String)> {
    let name = key.replace('_', "-");
    match (key, value) {
        (_, Value::Null | Value::Bool(false)) => Vec::new(),
        (_, Value::Array(items)) if items.is_empty() && key != "pass_env" => Vec::new(),
        (_, Value::Number(number)) if number.as_u64() == Some(0) => Vec::new(),
        ("workdir", _) if value == "checkout" => Vec::new(),
        ("on", _) if value == "success" => Vec::new(),
        // The names of variables are data, and `false` unsets one.
        ("env" | "build_env" | "build-env", Value::Object(variables)) => {
            let entries = variables.iter();
            entries
                .map(|(variable, value)| (format!("{name}.{variable}"), value.to_string()))
                .collect()
        }
        (_, Value::Object(fields)) => {
            let settings = fields
                .iter()
                .flat_map(|(key, value)| flatten_settings(key, value));
            settings
                .map(|(inner, value)| (format!("{name}.{inner}"), value))
                .collect()
        }
        _ => vec![(name, value.to_string())],
    }
}
