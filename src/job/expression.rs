//! Evaluates the expressions inside GitHub's `${{ }}`.

use std::path::Path;

use serde_json::Value as Json;

use super::coercion::{get_member, is_equal, is_truthy, to_number, to_text};
use crate::base::digest::Digest;
use crate::base::glob;

const MAX_DEPTH: usize = 40;
/// The largest size in bytes of a value, after everything that it refers to is filled in.
pub const MAX_VALUE: usize = 256 << 10;
/// The binary operators, from the lowest precedence to the highest.
const PRECEDENCE: [&[&str]; 3] = [&["||"], &["&&"], &["==", "!=", "<=", ">=", "<", ">"]];
const CONTEXTS: [&str; 12] = [
    "env", "github", "inputs", "job", "jobs", "matrix", "needs", "runner", "secrets", "steps",
    "strategy", "vars",
];
/// The contexts that are complete before a job runs.
const STATIC_CONTEXTS: [&str; 4] = ["inputs", "matrix", "secrets", "vars"];

/// The values that an expression can read.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub contexts: &'a Json,
    pub has_failed: bool,
    /// The job's workspace. Without one the job is not running, and a missing value is unknown.
    pub workspace: Option<&'a Path>,
}

/// The value of an expression, which is `None` if it is unknown, or why the expression is invalid.
type Evaluation = Result<Option<Json>, String>;

pub fn evaluate(text: &str, inputs: Inputs<'_>) -> Evaluation {
    let mut parser = Parser {
        rest: text,
        inputs,
        depth: 0,
        is_skipping: false,
    };
    let value = parser.parse_binary(0)?;
    match parser.rest.trim() {
        "" => Ok(value),
        rest => Err(format!("`{rest}` is unexpected")),
    }
}

struct Parser<'a> {
    rest: &'a str,
    inputs: Inputs<'a>,
    depth: usize,
    /// Whether the current operand cannot affect the result, so that its functions are not called.
    is_skipping: bool,
}

impl<'a> Parser<'a> {
    /// Consumes `symbol` if it comes next after any whitespace, and returns whether it did.
    fn consume(&mut self, symbol: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(symbol);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn expect(&mut self, symbol: &str) -> Result<(), String> {
        match self.consume(symbol) {
            true => Ok(()),
            false => Err(format!("`{symbol}` is missing")),
        }
    }

    fn parse_word(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        let is_number = rest.starts_with(|c: char| c.is_ascii_digit() || c == '-');
        let is_part = |c: char| c.is_alphanumeric() || "_-".contains(c) || is_number && c == '.';
        let word;
        (word, self.rest) = rest.split_at(rest.find(|c| !is_part(c)).unwrap_or(rest.len()));
        word
    }

    fn parse_binary(&mut self, level: usize) -> Evaluation {
        let Some(operators) = PRECEDENCE.get(level) else {
            return self.parse_unary();
        };
        let mut left = self.parse_binary(level + 1)?;
        while let Some(&operator) = operators.iter().find(|operator| self.consume(operator)) {
            let is_logical = matches!(operator, "||" | "&&");
            let is_decisive = |value: &Json| is_logical && is_truthy(value) == (operator == "||");
            let was_skipping = self.is_skipping;
            self.is_skipping |= left.as_ref().is_some_and(is_decisive);
            let right = self.parse_binary(level + 1)?;
            self.is_skipping = was_skipping;
            left = match (left, right) {
                (Some(left), _) if is_decisive(&left) => Some(left),
                (Some(_), right) if is_logical => right,
                (None, Some(right)) if operator == "&&" && is_decisive(&right) => Some(right),
                (Some(left), Some(right)) => Some(compare(&left, operator, &right).into()),
                _ => None,
            };
        }
        Ok(left)
    }

    fn parse_unary(&mut self) -> Evaluation {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(format!("it nests deeper than {MAX_DEPTH} levels"));
        }
        let value = if self.consume("!") {
            self.parse_unary()?.map(|value| (!is_truthy(&value)).into())
        } else if self.consume("'") {
            Some(self.parse_string()?.into())
        } else {
            self.parse_operand()?
        };
        self.depth -= 1;
        Ok(value)
    }

    /// Parses the rest of a string after its opening quote. Inside a string, `''` is one quote.
    fn parse_string(&mut self) -> Result<String, String> {
        let mut text = String::new();
        loop {
            let (part, rest) = self.rest.split_once('\'').ok_or("a quote is not closed")?;
            text += part;
            self.rest = rest.strip_prefix('\'').unwrap_or(rest);
            if !rest.starts_with('\'') {
                return Ok(text);
            }
            text.push('\'');
        }
    }

    /// Parses a literal, or a group, call or context with the properties that follow it.
    fn parse_operand(&mut self) -> Evaluation {
        if self.consume("(") {
            let value = self.parse_binary(0)?;
            self.expect(")")?;
            return self.parse_properties(value.as_ref());
        }
        let word = self.parse_word().to_lowercase();
        if word.is_empty() {
            return Err("a value is missing".to_owned());
        }
        if self.consume("(") {
            let value = self.parse_call(&word)?;
            return self.parse_properties(value.as_ref());
        }
        if let Ok(literal) = serde_json::from_str(&word) {
            return Ok(Some(literal));
        }
        if !CONTEXTS.contains(&word.as_str()) {
            return Err(format!("there is no context `{word}`"));
        }
        let value = self.parse_properties(Some(&self.inputs.contexts[&word]))?;
        let is_complete = self.inputs.workspace.is_some() || STATIC_CONTEXTS.contains(&&*word);
        Ok(value.filter(|value| is_complete || !value.is_null()))
    }

    /// Applies each `.name`, `[index]` and `.*` that follows to `root`.
    fn parse_properties(&mut self, root: Option<&Json>) -> Evaluation {
        let (mut selected, mut is_known) = (Vec::from_iter(root), root.is_some());
        let mut is_filtered = false;
        loop {
            let key = if self.consume(".*") || self.consume("[*]") {
                is_known &= self.inputs.workspace.is_some() || !selected.contains(&&Json::Null);
                is_filtered = true;
                selected = selected.into_iter().flat_map(list_members).collect();
                continue;
            } else if self.consume(".") {
                self.parse_word().to_owned()
            } else if self.consume("[") {
                let index = self.parse_binary(0)?;
                self.expect("]")?;
                is_known &= index.is_some();
                index.as_ref().map(to_text).unwrap_or_default()
            } else {
                break;
            };
            selected = Vec::from_iter(selected.iter().map(|value| get_member(value, &key)));
        }
        let mut values = selected.into_iter().cloned();
        Ok(match (is_known, is_filtered) {
            (false, _) => None,
            (true, true) => Some(values.filter(|value| !value.is_null()).collect()),
            (true, false) => values.next(),
        })
    }

    fn parse_call(&mut self, function: &str) -> Evaluation {
        let mut arguments = Vec::new();
        while !self.consume(")") {
            arguments.push(self.parse_binary(0)?);
            self.consume(",");
        }
        match arguments.into_iter().collect::<Option<Vec<_>>>() {
            Some(arguments) if !self.is_skipping => call(function, &arguments, self.inputs),
            _ => Ok(None),
        }
    }
}

fn list_members(value: &Json) -> Vec<&Json> {
    match value {
        Json::Array(items) => items.iter().collect(),
        Json::Object(members) => members.values().collect(),
        _ => Vec::new(),
    }
}

fn call(function: &str, arguments: &[Json], inputs: Inputs<'_>) -> Evaluation {
    let to_lowercase = |value: &Json| to_text(value).to_lowercase();
    let too_large = || format!("its value is larger than {} KiB", MAX_VALUE >> 10);
    Ok(Some(match (function, arguments) {
        ("always", []) => true.into(),
        ("cancelled", []) => false.into(),
        ("success", []) => (!inputs.has_failed).into(),
        ("failure", []) => inputs.has_failed.into(),
        ("contains", [Json::Array(items), item]) => {
            items.iter().any(|other| is_equal(other, item)).into()
        }
        ("contains", [text, part]) => to_lowercase(text).contains(&to_lowercase(part)).into(),
        ("startswith", [text, part]) => to_lowercase(text).starts_with(&to_lowercase(part)).into(),
        ("endswith", [text, part]) => to_lowercase(text).ends_with(&to_lowercase(part)).into(),
        ("join", [Json::Array(items), separator @ ..]) => {
            let separator = separator.first().map_or(",".to_owned(), to_text);
            if items.len().saturating_mul(separator.len()) > MAX_VALUE {
                return Err(too_large());
            }
            Vec::from_iter(items.iter().map(to_text))
                .join(&separator)
                .into()
        }
        ("join", [text, ..]) => to_text(text).into(),
        ("fromjson", [text]) => serde_json::from_str(&to_text(text))
            .map_err(|error| format!("the argument of `fromJSON` is not JSON: {error}"))?,
        ("tojson", [value]) => match format!("{value:#}") {
            text if text.len() > MAX_VALUE => return Err(too_large()),
            text => text.into(),
        },
        ("format", [pattern, values @ ..]) => format_pattern(&to_text(pattern), values)
            .ok_or("the pattern of `format` is invalid, or its result is too large")?
            .into(),
        ("case", [pairs @ .., default]) if pairs.len() % 2 == 0 => {
            let chosen = pairs.chunks(2).find(|pair| is_truthy(&pair[0]));
            chosen.map_or(default, |pair| &pair[1]).clone()
        }
        ("hashfiles", [_, ..]) => match inputs.workspace {
            Some(workspace) => hash_files(workspace, arguments).into(),
            None => return Ok(None),
        },
        _ => {
            let count = arguments.len();
            return Err(format!(
                "there is no function `{function}` with {count} arguments"
            ));
        }
    }))
}

/// Returns a digest of the files that match the `patterns`, or an empty text if there are none.
fn hash_files(workspace: &Path, patterns: &[Json]) -> String {
    let matches = patterns
        .iter()
        .flat_map(|pattern| glob::find_paths(workspace, &to_text(pattern)));
    let digests = Vec::from_iter(matches.filter_map(|path| Digest::of_file(&path).ok()));
    match digests.is_empty() {
        true => String::new(),
        false => Digest::of(&digests).to_string(),
    }
}

/// Implements GitHub's `format`. `{0}` is the first value, and `{{` and `}}` are literal braces.
fn format_pattern(mut pattern: &str, values: &[Json]) -> Option<String> {
    let mut text = String::new();
    while let Some(start) = pattern.find(['{', '}'])
        && text.len() <= MAX_VALUE
    {
        text += &pattern[..start];
        pattern = &pattern[start..];
        if pattern.starts_with("{{") || pattern.starts_with("}}") {
            text += &pattern[..1];
            pattern = &pattern[2..];
        } else {
            let (index, rest) = pattern.strip_prefix('{')?.split_once('}')?;
            text += &to_text(values.get(index.parse::<usize>().ok()?)?);
            pattern = rest;
        }
    }
    (text.len() <= MAX_VALUE).then(|| text + pattern)
}

fn compare(left: &Json, operator: &str, right: &Json) -> bool {
    let order = match (left, right) {
        (Json::String(left), Json::String(right)) => {
            Some(left.to_lowercase().cmp(&right.to_lowercase()))
        }
        _ => to_number(left).partial_cmp(&to_number(right)),
    };
    match (operator, order) {
        ("!=", order) => order.is_none_or(|order| order.is_ne()),
        (_, None) => false,
        (_, Some(order)) if order.is_eq() => operator.ends_with('='),
        (_, Some(order)) => operator.starts_with(if order.is_lt() { '<' } else { '>' }),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn evaluate_example(text: &str, workspace: Option<&Path>) -> Evaluation {
        let contexts = &json!({
            "matrix": { "py": 3.1, "tags": ["a"], "rows": [{ "id": 1 }, { "id": 2 }] },
            "runner": { "os": "macOS" },
        });
        let has_failed = false;
        let inputs = Inputs {
            contexts,
            has_failed,
            workspace,
        };
        evaluate(text, inputs)
    }

    #[test]
    fn an_expression_has_a_static_value_only_if_the_cell_determines_it() {
        for (text, expected) in [
            ("matrix.py == '3.10' && runner.os == 'MACOS'", json!(true)),
            ("StartsWith(Runner.OS, 'MAC') == TRUE", json!(true)),
            ("matrix.missing || 'it''s'", json!("it's")),
            ("!contains(matrix['tags'], 'A')", json!(false)),
            ("github.ref == 'main' && matrix.py > 4", json!(false)),
            ("format('{{{0}}}{1}', '{1}', 2)", json!("{{1}}2")),
            ("join(matrix.rows.*.id, '+')", json!("1+2")),
            ("fromJSON('[4, {\"a\": 5}]')[1].a", json!(5)),
            ("matrix.missing && fromJSON('')", Json::Null),
            ("case(false, 1, matrix.py, 2, 3)", json!(2)),
        ] {
            assert_eq!(evaluate_example(text, None), Ok(Some(expected)), "{text}");
        }
        for text in ["github.ref == 'main' && matrix.py < 4", "steps.*.outcome"] {
            assert_eq!(evaluate_example(text, None), Ok(None), "{text}");
        }
    }

    #[test]
    fn a_missing_value_is_null_at_run_time() {
        let value = evaluate_example("env.ABSENT != 'true'", Some(Path::new(".")));
        assert_eq!(value, Ok(Some(json!(true))));
    }

    #[test]
    fn an_invalid_expression_is_an_error() {
        for text in ["matrx.py", "upper('a')", "(1", "1 2", "'a", "1 =="] {
            assert!(evaluate_example(text, None).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn parentheses_do_not_change_the_value(text in "(matrix\\.py|1|'é'|true|[!(),\\[\\]]|==|&&|\\|\\|| ){1,9}") {
            if let Ok(value) = evaluate_example(&text, None) {
                prop_assert_eq!(evaluate_example(&format!("({text})"), None), Ok(value));
            }
        }
    }
}
