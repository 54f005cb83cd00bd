//! Turns environments into the cells of a manifest that has no file.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexSet;

use super::cellwise::{make_unique, set};
use super::draft::{Row, Setting, Step};
use super::environment::{Environment, Request, Setup};
use crate::base::diagnostic::{Source, Span};
use crate::job::Job;
use crate::manifest::definition::CellDefinition;
use crate::manifest::matrix::{CellId, Value};

/// Returns a cell for each environment of a tool. Those that the command line names come in the order
/// in which it names them.
pub fn define_setup(
    setup: Setup,
    request: Request<'_>,
    source: &Arc<Source>,
) -> Vec<CellDefinition> {
    let mut environments = setup.environments;
    let named = IndexSet::<_>::from_iter(request.names.iter().map(|name| CellId::from_name(name)));
    let get_rank =
        |environment: &Environment| named.get_index_of(&CellId::from_name(&environment.name));
    if environments.iter().filter_map(get_rank).count() > 1 {
        environments.sort_by_cached_key(|environment| get_rank(environment).unwrap_or(usize::MAX));
    }
    let define = |environment| define_cell(environment, None, source.span(0..0));
    environments.into_iter().map(define).collect()
}

pub fn define_cell(environment: Environment, job: Option<Job>, span: Span) -> CellDefinition {
    let mut settings = Row::new();
    for setting in environment.list_settings() {
        insert_setting(&mut settings, &setting.path, setting.value);
    }
    let Environment {
        packages,
        env,
        steps,
        ..
    } = environment;
    if !settings.contains_key("run-as") {
        for setting in [
            Setting::list("deps.runtime", packages.runtime),
            Setting::list("deps.tools", packages.tools),
        ] {
            insert_setting(&mut settings, &setting.path, setting.value);
        }
    }
    let variables = env
        .into_iter()
        .map(|(name, value)| (name, Value::Text(value)));
    settings.insert("env".to_owned(), Value::Table(variables.collect()));
    let mut names = HashSet::new();
    let to_table = |step: &Step| Value::Table(step.to_table(&make_unique(&step.name, &mut names)));
    settings.insert(
        "step".to_owned(),
        Value::List(steps.iter().map(to_table).collect()),
    );

    let mut values = environment.keys;
    values.extend(environment.axes.unwrap_or_default());
    set(
        &mut values,
        "name",
        CellId::from_name(&environment.name).as_str(),
    );
    CellDefinition {
        values,
        settings,
        job: job.map(Arc::new),
        span,
    }
}

/// Sets the value at `path`. A list is appended to the one that is there.
fn insert_setting(table: &mut Row, path: &[String], value: Value) {
    let [key, rest @ ..] = path else { return };
    match (
        table
            .entry(key.clone())
            .or_insert_with(|| Value::Table(Row::new())),
        value,
    ) {
        (Value::Table(inner), value) if !rest.is_empty() => insert_setting(inner, rest, value),
        (Value::List(items), Value::List(more)) => items.extend(more),
        (existing, value) => *existing = value,
    }
}
