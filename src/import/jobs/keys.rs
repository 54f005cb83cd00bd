//! Renames a provider's matrix keys for envgrid.
//!
//! The keys for the Python version and the runner become `python` and `os`. A key that would have a
//! different meaning in envgrid gets the prefix `ci-`.

use indexmap::{IndexMap, IndexSet};

use super::static_steps::{create_scope, find_platform, find_python};
use crate::base::host::Platform;
use crate::base::time::TimeLimit;
use crate::import::cellwise::set;
use crate::import::draft::Row;
use crate::import::job_matrix::{JobMatrix, JobRow};
use crate::manifest::matrix::expand::Matrix;
use crate::manifest::matrix::{Cell, Release, Requires, Value, runner};
use crate::python::PythonRequest;

/// Normalized names of keys that may hold the Python version, in order of preference.
const PYTHON_KEYS: [&str; 7] = [
    "python",
    "pythonversion",
    "pyversion",
    "pyver",
    "pythonver",
    "py",
    "pythons",
];
/// Normalized names of keys that may hold the runner, in order of preference.
const RUNNER_KEYS: [&str; 7] = [
    "os",
    "runson",
    "vmimage",
    "imagename",
    "runner",
    "platform",
    "image",
];

fn normalize(key: &str) -> String {
    key.to_lowercase()
        .replace(|c: char| !c.is_alphanumeric(), "")
}

/// Returns the keys of each row's cell, the new name of each of the provider's keys, and warnings about
/// those that need the user's attention. The caller has its own use for the `reserved` keys.
pub fn assign_keys(
    matrix: &JobMatrix,
    reserved: &[&str],
) -> (Vec<Row>, IndexMap<String, String>, Vec<String>) {
    let (renames, mut warnings) = choose_names(&matrix.rows, reserved);
    let cells = Vec::from_iter(matrix.rows.iter().map(|row| create_cell(row, &renames)));
    let labels = IndexSet::<_>::from_iter(
        cells
            .iter()
            .filter_map(|cell| Some(cell.get("os")?.to_string())),
    );
    for label in labels
        .iter()
        .filter(|label| runner::parse_label(label).is_none())
    {
        warnings.push(format!(
            "envgrid does not know the runner `{label}`; give its cells a `platform`"
        ));
    }
    if !cells.iter().any(|cell| cell.contains_key("python")) {
        let warning = "the job names no Python version, so cells use the first Python that the \
                       project allows";
        warnings.push(warning.to_owned());
    }
    (cells, renames, warnings)
}

fn create_cell(row: &JobRow, renames: &IndexMap<String, String>) -> Row {
    let mut cell = rename_keys(row.values.clone(), renames);
    for (key, value) in &row.keys {
        cell.entry(key.clone()).or_insert_with(|| value.clone());
    }
    let scope = create_scope(row);
    let from_variable = || Some(scope.contexts["env"]["UV_PYTHON"].as_str()?.to_owned());
    let python = find_python(&row.job.steps, &scope).or_else(from_variable);
    // The matrix's Python is the one under test, and a job may set up another for its tools.
    if let Some(python) = python.filter(|python| is_python(python))
        && cell
            .get("python")
            .is_none_or(|own| python == format!("{own}t"))
    {
        set(&mut cell, "python", &python);
    }
    cell
}

fn is_python(text: &str) -> bool {
    text.parse::<PythonRequest>()
        .is_ok_and(|request| request.path().is_none())
}

fn choose_names(rows: &[JobRow], reserved: &[&str]) -> (IndexMap<String, String>, Vec<String>) {
    let keys: IndexSet<String> = rows
        .iter()
        .flat_map(|row| row.values.keys())
        .cloned()
        .collect();
    let values = |key: &str| Vec::from_iter(rows.iter().filter_map(|row| row.values.get(key)));
    let all_values = |key: &str, is_valid: fn(&str) -> bool| {
        values(key).iter().all(|value| {
            !matches!(value, Value::List(_) | Value::Table(_)) && is_valid(&value.to_string())
        })
    };
    let find_key = |names: &[&str], is_valid: fn(&str) -> bool| {
        names.iter().find_map(|name| {
            keys.iter()
                .find(|key| normalize(key) == *name && all_values(key, is_valid))
        })
    };
    let python = find_key(&PYTHON_KEYS, is_python);
    let names_runner = |key: &&String| {
        rows.iter().all(|row| {
            let own = row
                .values
                .get(*key)
                .and_then(|label| runner::parse_label(&label.to_string()));
            own.zip(find_platform(row))
                .is_none_or(|(own, actual)| own.0 == actual.0)
        })
    };
    let os =
        find_key(&RUNNER_KEYS, |text| runner::parse_label(text).is_some()).filter(names_runner);
    let os = os.or(keys
        .get("os")
        .filter(|_| rows.iter().all(|row| find_platform(row).is_none())));

    let mut renames = IndexMap::new();
    let mut warnings = Vec::new();
    for key in &keys {
        let keeps_its_meaning = match key.as_str() {
            key if reserved.contains(&key) => false,
            "platform" => all_values(key, |text| text.parse::<Platform>().is_ok()),
            // A job's own `locked` may mean any file, so it does not select the project's lock.
            "requires" => all_values(key, |text| {
                text.parse()
                    .is_ok_and(|requires: Requires| requires != Requires::Locked)
            }),
            "release" => all_values(key, |text| text.parse::<Release>().is_ok()),
            "timeout" => all_values(key, |text| text.parse::<TimeLimit>().is_ok()),
            "allow-failure" => all_values(key, |text| text.parse::<bool>().is_ok()),
            "arch" => all_values(key, |text| {
                ["x86_64", "x64", "amd64", "aarch64", "arm64"]
                    .contains(&text.to_lowercase().as_str())
            }),
            "name" => {
                all_values(key, |text| !text.is_empty())
                    && values(key)
                        .iter()
                        .map(ToString::to_string)
                        .collect::<IndexSet<_>>()
                        .len()
                        == values(key).len()
            }
            "python" | "os" | "id" | "defaults" => false,
            other => Cell::misspelled_key(other).is_none(),
        };
        let new = match key {
            _ if Some(key) == python => "python".to_owned(),
            _ if Some(key) == os => "os".to_owned(),
            _ if keeps_its_meaning => key.replace(|c: char| c.is_whitespace() || c == '}', "-"),
            _ => {
                warnings.push(format!(
                    "`{key}` has a different meaning in envgrid, so it was renamed to `ci-{key}`"
                ));
                format!("ci-{key}")
            }
        };
        renames.insert(key.clone(), new);
    }
    (renames, warnings)
}

fn rename_keys<V>(
    map: IndexMap<String, V>,
    renames: &IndexMap<String, String>,
) -> IndexMap<String, V> {
    let rename = |(key, value)| (renames.get(&key).cloned().unwrap_or(key), value);
    map.into_iter().map(rename).collect()
}

pub fn rename_matrix(matrix: Matrix<Value>, renames: &IndexMap<String, String>) -> Matrix<Value> {
    let rename_rows = |rows: Vec<Row>| {
        rows.into_iter()
            .map(|row| rename_keys(row, renames))
            .collect()
    };
    Matrix {
        axes: rename_keys(matrix.axes, renames),
        exclude: rename_rows(matrix.exclude),
        include: rename_rows(matrix.include),
    }
}
