//! Makes a cell of each session of a noxfile. nox itself lists the sessions, and runs them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::MAX_CELLS;
use super::cellwise::set;
use super::draft::{Row, Setting, Step, literal};
use super::environment::{Environment, Request, Setup};
use crate::base::diagnostic::{Error, Result, Source};
use crate::base::digest::Digest;
use crate::base::{paths, shell, text};
use crate::cache::context::Context;
use crate::manifest::matrix::{CellId, Value};
use crate::python::PythonRequest;
use crate::run::job::nox::{self, NoxSession};

const FILE_NAME: &str = "noxfile.py";

/// Returns the noxfile in `root`, if there is one.
pub fn find(root: &Path) -> Result<Option<Arc<Source>>> {
    let path = root.join(FILE_NAME);
    path.is_file()
        .then(|| text::read(&path, FILE_NAME))
        .transpose()
}

/// Returns whether a file is a noxfile. Any other Python program must not be run.
pub fn is_configured_by(source: &Source) -> bool {
    let imports_nox = |line: &str| line.starts_with("import nox") || line.starts_with("from nox");
    let name = paths::file_name(&source.path);
    name == FILE_NAME || name.ends_with(".py") && source.text.lines().any(imports_nox)
}

pub fn read(source: &Arc<Source>, request: Request, context: &Context) -> Result<Setup> {
    let noxfile = context.host.cwd.join(&source.path);
    let (sessions, needs_python) = nox::list_sessions(&noxfile, MAX_CELLS, context)?;
    if sessions.is_empty() {
        return Err(Error::usage(format!("{} has no sessions", source.name)));
    }
    let to_id = |session: &NoxSession| CellId::from_name(&session.name).as_str().to_lowercase();
    let (mut id_counts, mut pythons) = (HashMap::new(), HashMap::new());
    for session in &sessions {
        *id_counts.entry(to_id(session)).or_insert(0) += 1;
        let (first, varies) = pythons
            .entry(&session.function)
            .or_insert((&session.python, false));
        *varies |= **first != session.python;
    }
    let mut setup = Setup::default();
    for session in &sessions {
        let mut environment = translate(session, &paths::file_name(&noxfile));
        // `a(x='>1')` and `a(x='<1')` would have the same id.
        if id_counts[&to_id(session)] > 1 {
            let digest = Digest::of_bytes(session.name.as_bytes()).short();
            environment.name = format!("{}-{}", CellId::from_name(&session.name), &digest[..6]);
            let is_sibling = |name: &String| {
                *name != session.name && sessions.iter().any(|other| other.name == *name)
            };
            if !request.names.contains(&session.name) && request.names.iter().any(is_sibling) {
                environment.labels.retain(|label| !label.contains('('));
            }
        }
        if pythons[&session.function].1 {
            let mut axes = Row::new();
            set(&mut axes, "session", &session.function);
            if let Some(start) = session.name.find('(') {
                set(
                    &mut axes,
                    "parameters",
                    &session.name[start + 1..session.name.len() - 1],
                );
            }
            environment.axes = Some(axes);
        }
        match &session.python {
            Some(python) if is_supported(python) => {
                set(&mut environment.keys, "python", python);
                if !needs_python {
                    (environment.settings)
                        .push(Setting::new("skip-missing-python", Value::Boolean(true)));
                }
            }
            Some(python) => {
                let reason = format!(
                    "{}:{}: envgrid does not support the Python `{python}`",
                    source.name, session.line
                );
                setup
                    .warnings
                    .extend(session.is_default.then(|| reason.clone()));
                (environment.is_default, environment.labels) = (false, Vec::new());
                environment.unsupported.push(reason);
            }
            None => {}
        }
        setup.environments.push(environment);
    }
    Ok(setup)
}

fn translate(session: &NoxSession, file_name: &str) -> Environment {
    let noxfile_option = ["--noxfile", file_name]
        .into_iter()
        .filter(|_| file_name != FILE_NAME);
    let words = ["nox"]
        .into_iter()
        .chain(noxfile_option)
        .chain(["--session", &session.name, "--"]);
    let mut labels = session.labels.clone();
    labels.retain(|label| *label != session.name || label.contains('('));
    Environment {
        name: session.name.clone(),
        labels,
        is_default: session.is_default,
        settings: vec![Setting::new("run-as", Value::Text("nox".into()))],
        steps: vec![Step {
            name: session.function.clone(),
            run: format!("{} {{{{ args }}}}", literal(&shell::quote(words))),
            ..Step::default()
        }],
        ..Environment::default()
    }
}

fn is_supported(python: &str) -> bool {
    python.parse::<PythonRequest>().is_ok_and(|request| {
        let version = request.version();
        python != "2" && version.is_none_or(|version| version.release() >= &[3, 6][..])
    })
}
