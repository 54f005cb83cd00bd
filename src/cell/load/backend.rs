//! Asks a project's build backend for its metadata (PEP 517), when no file states the metadata.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_tuple::Serialize_tuple;

use crate::base::diagnostic::{Error, Result, Source};
use crate::base::digest::Digest;
use crate::base::event::Note;
use crate::base::fingerprint::Fingerprint;
use crate::base::{files, paths, secret, text};
use crate::cell::build::{Backend, BuildCache, BuildKind, BuildTree, Evidence, Product, Trace};
use crate::cell::checkout::{self, Globs};
use crate::cell::inputs::{BUILD_RULES_VARIABLE, CellInputs};
use crate::deps::pyproject::BUILD_FILES;
use crate::manifest::env::EnvValue;
use crate::manifest::toml_tree::Located;
use crate::python::metadata::CoreMetadata;
use crate::tools::uv::Failure;

/// The metadata from a backend.
#[derive(Serialize, Deserialize)]
struct CachedMetadata {
    metadata: CoreMetadata,
    /// The project's files that the backend read.
    read: Fingerprint,
}

#[derive(Serialize_tuple)]
struct MetadataKey {
    directory: String,
    abi_tag: String,
    /// The files of `project.metadata-from`, by their absolute paths.
    named_files: Fingerprint,
    build_variables: serde_json::Value,
}

/// Returns the metadata of the project in `directory`, and the files that it may have come from.
pub fn metadata(
    cell: &CellInputs<'_>,
    directory: &Path,
) -> Result<(CoreMetadata, Vec<Arc<Source>>)> {
    let CellInputs {
        context,
        plan,
        python,
        report,
        ..
    } = cell;
    let named_files = Globs::new(&plan.settings.project.metadata_from, plan)?.files(plan.root());
    let mut build_variables = serde_json::json!(early_build_variables(cell));
    let rules = &cell.inputs.tool.builds;
    if *rules != Default::default() {
        build_variables[BUILD_RULES_VARIABLE] = serde_json::json!(rules);
    }
    secret::mask_json(&mut build_variables);
    let key = Digest::of(&MetadataKey {
        directory: paths::text(directory),
        abi_tag: python.target.abi_tag(),
        named_files: Fingerprint::of_contents(plan.root(), named_files)
            .renamed(|name| paths::text(&plan.root().join(name))),
        build_variables,
    });

    let cache = BuildCache {
        cell,
        directory,
        kind: BuildKind::Metadata,
        key,
    };
    let find_cached = || Ok(cache.find().map(|cached| cached.product));
    let ask_backend = || {
        // The cell may have no directory yet, and cells share the answer.
        let temporary = context.store.temp_dir()?;
        let mut tree = BuildTree::open(cell, directory, &temporary.path().join("sources"))?;
        let env = temporary.path().join("env");
        let (metadata, trace, outputs) =
            tree.build(|tree, trace| call_hooks(cell, tree, &env, trace))?;
        let real_directory = files::real_path(directory);
        let read = trace
            .read
            .iter()
            .filter_map(|path| path.strip_prefix(&real_directory).ok());
        let read = read
            .filter(|path| !path.ancestors().any(checkout::belongs_to_tool))
            .chain(BUILD_FILES.map(Path::new));
        let read = Fingerprint::of_contents(directory, read.map(|name| directory.join(name)));
        let evidence = Evidence {
            cell,
            directory,
            product: Product::Metadata,
            trace,
            tree: &tree,
            outputs: &outputs,
            installed: Vec::new(),
        };
        let cached = CachedMetadata { metadata, read };
        cache.save(&cached, &evidence.into_inputs(), &[])?;
        Ok::<_, Error>(cached)
    };
    let cached = context.store.get_or_create(
        &key,
        "the project's metadata",
        report,
        find_cached,
        ask_backend,
    )?;
    if cell.target.platform != python.target.platform {
        let message = format!(
            "the requirements of {} come from running its build on {}, \
             and may differ on the cell's platform",
            cached.metadata.name, python.target.platform
        );
        report.note(Note::new("dynamic", message));
    }

    let is_documentation = |file: &str| file.ends_with(".md") || file.ends_with(".rst");
    let paths = cached
        .read
        .names()
        .filter(|file| !is_documentation(file))
        .map(|file| directory.join(file));
    let sources =
        paths.filter_map(|path| text::read(&path, &paths::relative(&path, plan.root())).ok());
    Ok((cached.metadata, sources.collect()))
}

/// Returns the variables of `project.build-env` that can be rendered before the cell exists. The
/// backend needs them, because a setup.py may choose its requirements by them.
fn early_build_variables(cell: &CellInputs<'_>) -> BTreeMap<String, String> {
    let render = |(name, value): (&String, &Located<EnvValue>)| {
        cell.plan
            .render_build_env(
                &[(name.clone(), value.clone())].into(),
                &cell.context.host.vars,
            )
            .ok()
    };
    cell.plan
        .settings
        .project
        .build_env
        .iter()
        .filter_map(render)
        .flatten()
        .collect()
}

/// Runs the metadata hook (PEP 517) of the project in `tree`, with its build requirements in `env`.
/// Sets `trace` to what the backend used.
fn call_hooks(
    cell: &CellInputs<'_>,
    tree: &BuildTree<'_>,
    env: &Path,
    trace: &mut Trace,
) -> Result<CoreMetadata, Failure> {
    let name = paths::relative(tree.project(), &files::real_path(cell.plan.root()));
    let name = if name == "." {
        "the project".to_owned()
    } else {
        name
    };
    cell.report
        .progress(format!("asking {name} for its requirements"));
    let mut vars = cell.activation().vars;
    for (name, value) in early_build_variables(cell) {
        vars.set(&name, value);
    }
    let (uv, directory) = (cell.uv(), tree.project_copy());
    let backend = Backend::install(cell, &uv, (None, &directory), env, &vars)?;
    let text = backend.metadata();
    *trace = backend.take_trace()?;
    tree.translate(trace);
    let metadata = CoreMetadata::parse(&text?)
        .map_err(|reason| Error::usage(format!("the metadata of {name} is invalid: {reason}")))?;
    Ok(metadata)
}
