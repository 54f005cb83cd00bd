//! Expands a job's `strategy` to its rows.

use serde_json::Value as Json;

use crate::base::diagnostic::Result;
use crate::import::draft::Row;
use crate::import::yaml::{Kind, Node};
use crate::job::coercion::matches_pattern;
use crate::job::scope::Scope;
use crate::manifest::matrix::Value;
use crate::manifest::matrix::expand::{Combination, Matrix};

/// The matrix as it was written, and each row with its `matrix` context.
type Expansion = (Option<Matrix<Value>>, Vec<(Row, Json)>);

pub fn expand(strategy: &Node, scope: &Scope, warnings: &mut Vec<String>) -> Result<Expansion> {
    let mut strategy = strategy.clone();
    if strategy.text().is_some() {
        evaluate_expressions(&mut strategy, scope, warnings)?;
    }
    let Some(mut node) = strategy.get("matrix").cloned() else {
        return Ok((None, vec![(Row::new(), Json::Object(Default::default()))]));
    };
    evaluate_expressions(&mut node, scope, warnings)?;
    let matrix = read_matrix(&node)?;
    let size = matrix.size().map_err(|error| node.span.error(error))?;
    crate::import::check_cells(size, &node.span.source)?;
    let is_match = |value: &&Node, pattern: &&Node| {
        matches_pattern(&value.to_json_number(), &pattern.to_json_number())
    };
    let combinations = matrix
        .expand(is_match)
        .map_err(|error| node.span.error(error))?;
    if combinations.is_empty() {
        return Err(node
            .span
            .error("the matrix has no cells: `exclude` removes them all"));
    }
    let to_row = |combination: &Combination<&Node>| -> Row {
        combination
            .iter()
            .map(|(key, node)| (key.clone(), node.value()))
            .collect()
    };
    let axes = (matrix.axes.iter()).map(|(key, values)| {
        (
            key.clone(),
            values.iter().map(|node| node.value()).collect(),
        )
    });
    let written = Matrix {
        axes: axes.collect(),
        exclude: matrix.exclude.iter().map(to_row).collect(),
        include: matrix.include.iter().map(to_row).collect(),
    };
    let rows = combinations.iter().map(|combination| {
        let context = combination
            .iter()
            .map(|(key, node)| (key.clone(), node.to_json()));
        (to_row(combination), context.collect())
    });
    Ok((Some(written), rows.collect()))
}

/// Replaces each expression in `node` with its value, and warns about unquoted numbers such as `3.10`.
fn evaluate_expressions(node: &mut Node, scope: &Scope, warnings: &mut Vec<String>) -> Result<()> {
    let is_number = node.to_json_number().is_number();
    match &mut node.kind {
        Kind::Scalar { text, .. } if text.contains("${{") => {
            // The values that are missing now are missing when the job runs, too.
            let is_known = !text.contains("needs.") || !scope.contexts["needs"].is_null();
            let scope = Scope {
                workspace: is_known.then(Default::default),
                ..scope.clone()
            };
            let value = scope
                .interpolate_value(text)
                .map_err(|error| node.span.error(error).context("cannot compute the matrix"))?;
            *node = Node::from_json(&value, &node.span);
        }
        Kind::Scalar { text, .. } if is_number && text.contains('.') && text.ends_with('0') => {
            warnings.push(format!(
                "{}: GitHub reads the unquoted {text} as {}; the manifest has \"{text}\", as it was typed",
                node.span,
                text.trim_end_matches('0').trim_suffix(".")
            ));
        }
        Kind::Scalar { .. } => {}
        Kind::List(items) => items
            .iter_mut()
            .try_for_each(|item| evaluate_expressions(item, scope, warnings))?,
        Kind::Map(map) => map
            .values_mut()
            .try_for_each(|value| evaluate_expressions(value, scope, warnings))?,
    }
    Ok(())
}

/// Reads the axes, excludes and includes of a matrix. GitHub ignores the case of their keys.
fn read_matrix(node: &Node) -> Result<Matrix<&Node>> {
    let table = node
        .map()
        .ok_or_else(|| node.span.error("the matrix must be a map of axes"))?;
    let mut matrix = Matrix::default();
    let is_axis =
        |key: &str| !key.eq_ignore_ascii_case("include") && !key.eq_ignore_ascii_case("exclude");
    for (key, values) in table.iter().filter(|(key, _)| is_axis(key)) {
        match &values.kind {
            Kind::List(items) if !items.is_empty() => {
                matrix.axes.insert(key.clone(), items.iter().collect())
            }
            _ => {
                return Err(values.span.error(format!(
                    "the axis `{key}` must be a list with at least one value"
                )));
            }
        };
    }
    for (keyword, entries) in table.iter().filter(|(key, _)| !is_axis(key)) {
        let is_exclude = keyword.eq_ignore_ascii_case("exclude");
        for entry in entries.items() {
            let mut combination = Combination::new();
            for (key, value) in entry.map().ok_or_else(|| {
                entry
                    .span
                    .error(format!("an entry of `{keyword}` must be a map"))
            })? {
                let axis = matrix
                    .axes
                    .keys()
                    .find(|axis| axis.eq_ignore_ascii_case(key));
                if is_exclude && axis.is_none() {
                    let error = value.span.error(format!(
                        "`exclude` names `{key}`, which is not an axis; GitHub rejects this too"
                    ));
                    return Err(error.suggest(key, matrix.axes.keys()));
                }
                combination.insert(axis.unwrap_or(key).clone(), value);
            }
            if is_exclude {
                matrix.exclude.push(combination);
            } else {
                matrix.include.push(combination);
            }
        }
    }
    Ok(matrix)
}
