//! Makes a cell of each row of each job in a project's CI files.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::selection::{JobRole, classify_job};
use super::{JobFile, keys, needs};
use crate::base::diagnostic::{Error, Exit, Result, Source};
use crate::base::digest::Digest;
use crate::base::{glob, paths, text};
use crate::cache::context::Context;
use crate::import::cellwise::{make_unique, set};
use crate::import::definitions::define_cell;
use crate::import::draft::{Row, Step, literal};
use crate::import::environment::{Environment, Request};
use crate::import::job_matrix::{JobMatrix, JobRow, ReadOptions};
use crate::job::Job;
use crate::manifest::Manifest;
use crate::manifest::definition::CellDefinition;
use crate::manifest::matrix::{CellId, Value};

/// The longest id that spells out all of a row's values.
const MAX_ID_LENGTH: usize = 64;

/// One job of one file.
struct Entry<'f> {
    file: &'f JobFile,
    /// The job's name in the file, which may call a workflow with several jobs.
    declared_name: String,
    matrix: JobMatrix,
    error: Option<Error>,
    role: JobRole,
}

impl Entry<'_> {
    fn get_workflow_name(&self) -> String {
        paths::file_name(&self.file.source.path.with_extension(""))
            .trim_prefix(".")
            .to_owned()
    }

    fn has_name(&self, pattern: &str) -> bool {
        [&self.declared_name, &self.matrix.name]
            .iter()
            .any(|name| glob::matches_name(&pattern.to_lowercase(), &name.to_lowercase()))
    }
}

fn read_entries<'f>(
    file: &'f JobFile,
    name: &str,
    options: ReadOptions<'_>,
) -> Result<Vec<Entry<'f>>> {
    let (matrices, error) = match file.read_job(name, options) {
        Ok(matrices) => (matrices, None),
        Err(error) if error.exit() == Exit::Interrupted => return Err(error),
        Err(error) => (
            vec![JobMatrix::new(name, &file.source.span(0..0), Vec::new())],
            Some(error),
        ),
    };
    let create_entry = |matrix| Entry {
        file,
        declared_name: name.to_owned(),
        role: classify_job(&matrix),
        matrix,
        error: error.clone(),
    };
    Ok(matrices.into_iter().map(create_entry).collect())
}

/// Returns the manifest of the jobs in `files`, and a description of those that run by default.
///
/// Unless `is_explicit` is set, only test jobs do, and there is no manifest if there are none.
pub fn load(
    files: &[JobFile],
    (root, is_explicit): (&Path, bool),
    request: Request<'_>,
    context: &Context,
) -> Result<Option<(Manifest, String)>> {
    let options = ReadOptions {
        root,
        platform: context.host.platform,
        run_job: None,
    };
    let mut entries = Vec::new();
    for file in files {
        for (name, _) in file.list_jobs()? {
            entries.extend(read_entries(file, &name, options)?);
        }
    }
    let is_requested =
        |entry: &Entry<'_>| request.jobs.iter().any(|pattern| entry.has_name(pattern));
    let worst_default = if is_explicit {
        JobRole::Other
    } else {
        JobRole::Test
    };
    let best_role = entries.iter().map(|entry| entry.role).min();
    let default_role = best_role.filter(|role| *role <= worst_default);
    if default_role.is_none() && !is_explicit && !entries.iter().any(is_requested) {
        return Ok(None);
    }
    let mut best_roles = HashMap::<String, JobRole>::new();
    let mut name_counts = HashMap::<String, usize>::new();
    for entry in &entries {
        let best = best_roles
            .entry(entry.matrix.name.clone())
            .or_insert(entry.role);
        *best = entry.role.min(*best);
        *name_counts
            .entry(entry.matrix.name.to_lowercase())
            .or_default() += 1;
    }
    let has_request = entries.iter().any(is_requested);
    let (mut definitions, mut ids) = (Vec::new(), HashSet::new());
    let mut described = IndexMap::<&str, IndexSet<String>>::new();
    let mut main_source = None::<&Arc<Source>>;
    for mut entry in entries {
        // A name that several files use stands for the job that is most likely the test.
        let owns_name = best_roles[&entry.matrix.name] == entry.role;
        let is_default = match has_request {
            true => is_requested(&entry) && owns_name,
            false => Some(entry.role) == default_role,
        };
        let mut prefix = entry.matrix.name.replace('/', "-");
        if name_counts[&entry.matrix.name.to_lowercase()] > 1
            && !(owns_name && ids.insert(format!("/{prefix}")))
        {
            prefix = format!("{}-{prefix}", entry.get_workflow_name());
        }
        let is_named = |name: &String| {
            name.starts_with(CellId::from_name(&prefix).as_str()) || entry.has_name(name)
        };
        let is_selected = match request.names {
            [] => is_default,
            names => {
                names.iter().any(is_named)
                    || is_default && names.iter().any(|name| glob::has_wildcard(name))
            }
        };
        if entry.matrix.is_pending && is_selected {
            let run_job =
                |job: &Job| needs::compute_outputs(job, &entry.file.source, root, context);
            let options = ReadOptions {
                run_job: Some(&run_job),
                ..options
            };
            let mut computed = read_entries(entry.file, &entry.declared_name, options)?.into_iter();
            if let Some(computed) = computed
                .find(|other| other.matrix.name == entry.matrix.name || other.error.is_some())
            {
                (entry.matrix.rows, entry.matrix.written) =
                    (computed.matrix.rows, computed.matrix.written);
                (entry.matrix.is_pending, entry.error) = (false, computed.error);
            }
        }
        if is_selected {
            described
                .entry(&entry.file.source.name)
                .or_default()
                .insert(entry.matrix.name.clone());
            main_source.get_or_insert(&entry.file.source);
        }
        let labels = Vec::from_iter(
            [&entry.matrix.name, &entry.declared_name]
                .into_iter()
                .filter(|_| owns_name)
                .cloned(),
        );
        definitions.extend(define_rows(entry, &prefix, (is_default, &labels), &mut ids));
    }
    let Some(source) = main_source
        .or(files.first().map(|file| &file.source))
        .filter(|_| !definitions.is_empty())
    else {
        return Err(Error::usage("the file has no jobs"));
    };
    let describe = |(file, names): (&&str, &IndexSet<String>)| {
        let noun = if names.len() == 1 { "job" } else { "jobs" };
        format!(
            "the {noun} {} in {file}",
            text::join(names.iter().map(|name| format!("`{name}`")), ", ")
        )
    };
    let summary = match described.is_empty() {
        true => source.name.clone(),
        false => text::join(described.iter().map(describe), "; "),
    };
    Ok(Some((
        Manifest::define(source, root, definitions, &context.host)?,
        summary,
    )))
}

fn define_rows(
    entry: Entry<'_>,
    prefix: &str,
    (is_default, labels): (bool, &[String]),
    ids: &mut HashSet<String>,
) -> Vec<CellDefinition> {
    let Entry { matrix, error, .. } = &entry;
    let mut base = Environment::for_job(prefix, entry.file.run_as);
    (base.is_default, base.labels) = (is_default, labels.to_vec());
    set(&mut base.keys, "job", &entry.declared_name);
    set(&mut base.keys, "workflow", &entry.get_workflow_name());
    if matrix.name != entry.declared_name {
        base.keys["job"] = Value::List(
            [&entry.declared_name, &matrix.name]
                .map(|name| Value::Text(name.clone()))
                .into(),
        );
    }
    let pending = || {
        format!(
            "{}: another job computes its matrix; select it with `job={}`",
            matrix.span, matrix.name
        )
    };
    base.unsupported.extend(
        error
            .as_ref()
            .map(Error::describe_in_one_line)
            .or(matrix.is_pending.then(pending)),
    );
    if !base.unsupported.is_empty() {
        base.name = make_unique(CellId::from_name(prefix).as_str(), ids);
        return vec![define_cell(base, None, matrix.span.clone())];
    }
    let (cells, renames, _) = keys::assign_keys(matrix, &["job", "name", "workflow"]);
    let names = name_rows(matrix, &cells, &renames);
    let rows = entry.matrix.rows.into_iter().zip(cells).zip(names);
    let define = |((row, cell), name): ((JobRow, Row), String)| {
        let mut environment = base.clone();
        let name = format!("{prefix}-{name}");
        environment.name = make_unique(CellId::from_name(name.trim_suffix("-")).as_str(), ids);
        environment.keys.extend(cell);
        // A key that became `python` or `os` can still be selected by its own name.
        for (key, value) in &row.values {
            if ["python", "os"].contains(&&*renames[key])
                && key != "platform"
                && !environment.keys.contains_key(key)
            {
                environment.keys.insert(key.clone(), value.clone());
            }
        }
        environment.settings.extend(row.settings);
        let steps = row.job.steps.iter().map(|step| Step {
            name: step.name.clone(),
            run: literal(&step.describe_command())
                + if step.describe_command().trim().is_empty() {
                    ":"
                } else {
                    ""
                },
            ..Step::default()
        });
        environment.steps = steps.collect();
        define_cell(environment, Some(row.job), entry.matrix.span.clone())
    };
    rows.map(define).collect()
}

/// Returns the part of each row's id that follows the job's name. It has the row's Python, and the
/// values of the other axes that have more than one.
fn name_rows(matrix: &JobMatrix, cells: &[Row], renames: &IndexMap<String, String>) -> Vec<String> {
    let varies = |key: &String| cells.iter().any(|cell| cell.get(key) != cells[0].get(key));
    let axes = matrix
        .written
        .iter()
        .flat_map(|written| written.axes.keys());
    let axes = Vec::from_iter(
        axes.filter_map(|key| renames.get(key))
            .filter(|key| *key == "python" || varies(key)),
    );
    let all_keys = Vec::from_iter(
        renames
            .values()
            .filter(|key| *key == "python" || varies(key)),
    );
    let format_name = |cell: &Row, keys: &[&String]| {
        let shorten = |key: &str, value: &Value| match key {
            "os" => Value::Text(value.to_string().trim_suffix("-latest").to_owned()),
            _ => value.clone(),
        };
        let values = Vec::from_iter(
            keys.iter()
                .filter_map(|key| Some((key.as_str(), shorten(key, cell.get(*key)?)))),
        );
        match values.is_empty() {
            true => String::new(),
            false => {
                CellId::from_values(values.iter().map(|(key, value)| (*key, value))).to_string()
            }
        }
    };
    let mut seen = HashSet::new();
    let name_row = |(row, cell): (&JobRow, &Row)| {
        if let Some(name) = row
            .keys
            .get("name")
            .or(cell.get("ci-name").filter(|_| axes.is_empty()))
        {
            return name.to_string();
        }
        let mut name = format_name(cell, &axes);
        if name.is_empty() || !seen.insert(name.clone()) {
            name = format_name(cell, &all_keys);
        }
        if matrix.name.len() + name.len() <= MAX_ID_LENGTH {
            return name;
        }
        let short = format_name(cell, &[&"os".to_owned(), &"python".to_owned()]);
        format!("{short}-{}", &Digest::of(&row.values).short()[..6])
    };
    matrix.rows.iter().zip(cells).map(name_row).collect()
}
