//! Reports from where a step imported the project.
//!
//! Python looks in the working directory, and pytest in the tests' own directories, before either
//! looks in the environment. The checkout can therefore hide a wheel that is broken.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use super::protocol::ProcessReport;
use crate::base::event::Note;
use crate::base::files::resolve_links;
use crate::base::paths;
use crate::cell::variables::TemplateValues;
use crate::python::venv::{self, Distribution};

const ADVICE: &str = "to test the wheel, keep the sources in `src/`, or run `pytest \
                      --import-mode=importlib` without `python -m`";

/// The top-level modules of the cell's local projects, and whether each comes from a wheel.
pub struct ProjectModules(BTreeMap<String, bool>);

impl ProjectModules {
    pub fn read(values: &TemplateValues<'_>) -> Self {
        let cell = values.cell;
        let installed = venv::installed(&values.env());
        let mut modules = BTreeMap::new();
        for local in cell.inputs.projects(&cell.target) {
            let name = local.metadata.as_ref().map(|metadata| &metadata.name);
            if let Some((name, distribution)) = name.and_then(|name| installed.get_key_value(name))
            {
                let names = find_top_level_modules(name.as_str(), distribution).into_iter();
                modules.extend(names.map(|module| (module, !local.editable)));
            }
        }
        Self(modules)
    }

    /// Returns a module that every Python process has, so that each one reports on itself.
    pub fn of_every_process() -> Self {
        Self([("sys".to_owned(), false)].into())
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// Returns the paths from which the `processes` of a step imported each module. Adds a note for
    /// a module that should have come from a wheel, and came from the checkout.
    pub fn collect_imports(
        &self,
        step: &str,
        processes: &[ProcessReport],
        values: &TemplateValues<'_>,
    ) -> BTreeMap<String, BTreeSet<String>> {
        let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
        for process in processes {
            for (module, path) in &process.imports {
                let shown = format_path(path, values);
                let is_installed = [&values.env(), &process.prefix]
                    .iter()
                    .any(|environment| resolve_links(path).starts_with(resolve_links(environment)));
                if self.0.get(module) == Some(&true) && !is_installed {
                    let message = format!(
                        "{step}: `{module}` was imported from the checkout ({shown}), and not from \
                         the installed wheel; {ADVICE}"
                    );
                    values
                        .cell
                        .report
                        .note(Note::new("checkout-import", message));
                }
                imports.entry(module.clone()).or_default().insert(shown);
            }
        }
        imports
    }
}

/// Returns `path` relative to the manifest, so that it is the same on every machine. A path in the
/// cell's environment is shown through the cell's directory.
pub fn format_path(path: &Path, values: &TemplateValues<'_>) -> String {
    // An environment's interpreter is itself a link, which must not be followed.
    let path = resolve_links(path.parent().unwrap_or(path)).join(paths::file_name(path));
    let root = values.cell.plan.root();
    match path.strip_prefix(resolve_links(&values.env())) {
        Ok(inner) => paths::relative(&values.dir.environment().join(inner), root),
        Err(_) => paths::relative(&path, &resolve_links(root)),
    }
}

/// Returns the names that a distribution can be imported by. They include its own name, because a
/// broken wheel or an editable install may list no module at all.
fn find_top_level_modules(name: &str, distribution: &Distribution) -> BTreeSet<String> {
    let module_of = |file: String| {
        let Component::Normal(first) = Path::new(&file).components().next()? else {
            return None;
        };
        let is_module = [".py", ".so", ".pyd"].iter().any(|end| file.ends_with(end));
        let module = first.to_str()?.split('.').next()?;
        (is_module && !module.starts_with("__")).then(|| module.to_owned())
    };
    let declared = std::fs::read_to_string(distribution.dist_info.join("top_level.txt"));
    let mut modules: BTreeSet<String> = distribution
        .files()
        .into_iter()
        .filter_map(module_of)
        .collect();
    modules.extend(
        declared
            .unwrap_or_default()
            .split_whitespace()
            .map(str::to_owned),
    );
    modules.insert(name.replace('-', "_"));
    modules
}
