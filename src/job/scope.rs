//! Evaluates a job's conditions and the expressions in its texts, in the syntax of its provider.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::azure_condition;
use super::coercion::{get_member, is_truthy, to_text};
pub use super::expression::MAX_VALUE;
use super::expression::{self, Inputs};
use crate::base::diagnostic::Diagnostic;
use crate::base::host::{Arch, Platform};

/// The branch that a job runs on. It is not the default branch, from which jobs deploy.
pub const LOCAL_BRANCH: &str = "local";
/// The deepest nesting of Azure's macros. It stops variables that refer to each other in a cycle.
const MAX_MACRO_DEPTH: usize = 4;

/// The program whose conventions a cell's steps follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RunAs {
    Github,
    Azure,
    Gitlab,
    Nox,
}

impl RunAs {
    /// Returns GitHub's `runner` context for a machine.
    pub fn describe_runner(platform: Platform, arch: &Arch) -> Json {
        let os = match platform {
            Platform::Linux => "Linux",
            Platform::Macos => "macOS",
            Platform::Windows => "Windows",
        };
        let arch = if arch.to_string() == "aarch64" {
            "ARM64"
        } else {
            "X64"
        };
        json!({ "os": os, "arch": arch })
    }

    /// Returns the value of Azure's `Agent.OS`.
    pub fn get_azure_os(platform: Platform) -> &'static str {
        match platform {
            Platform::Linux => "Linux",
            Platform::Macos => "Darwin",
            Platform::Windows => "Windows_NT",
        }
    }

    /// Returns the shell for a script that names none.
    pub fn get_default_shell(self, platform: Platform) -> &'static str {
        match (self, platform) {
            (Self::Github, Platform::Windows) => "pwsh",
            (Self::Github, _) => "bash -e {0}",
            (Self::Azure, Platform::Windows) => "cmd",
            (Self::Azure, _) => "bash --noprofile --norc {0}",
            (Self::Gitlab | Self::Nox, _) => "bash",
        }
    }
}

/// The reason why an expression has no value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unresolved {
    #[error("the expression `{expression}` is invalid: {reason}")]
    Invalid { expression: String, reason: String },
    #[error("the value of `{0}` is known only while the job runs")]
    Unknown(String),
}

impl Diagnostic for Unresolved {}

/// A part of a text that may contain expressions.
#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    Text(&'a str),
    Expression(&'a str),
}

/// The values that expressions can read at one point of a job.
#[derive(Debug, Clone)]
pub struct Scope {
    pub run_as: RunAs,
    /// GitHub's contexts by name. Azure's and GitLab's variables are in `env`.
    pub contexts: Json,
    pub has_failed: bool,
    /// The job's workspace, once the job is running.
    pub workspace: Option<PathBuf>,
}

impl Scope {
    /// Returns a scope for a job that is not running, in which a missing value is unknown.
    pub fn new(run_as: RunAs, contexts: Json) -> Self {
        Self {
            run_as,
            contexts,
            has_failed: false,
            workspace: None,
        }
    }

    fn get_variable(&self, name: &str) -> Option<&str> {
        get_member(&self.contexts["env"], name).as_str()
    }

    /// Splits `text` into literal text and expressions, without their delimiters.
    pub fn split<'t>(&self, mut text: &'t str) -> Vec<Piece<'t>> {
        let (opening, closing) = match self.run_as {
            RunAs::Github => ("${{", "}}"),
            RunAs::Azure => ("$(", ")"),
            RunAs::Gitlab | RunAs::Nox => return vec![Piece::Text(text)],
        };
        let mut pieces = Vec::new();
        while let Some((before, after)) = text.split_once(opening) {
            let is_unquoted = |end: &usize| after[..*end].matches('\'').count() % 2 == 0;
            let mut ends = after.match_indices(closing).map(|(end, _)| end);
            let end = ends.find(is_unquoted).unwrap_or(after.len());
            // A macro that names no variable may be a command substitution of the shell.
            if self.run_as == RunAs::Azure && self.get_variable(&after[..end]).is_none() {
                pieces.push(Piece::Text(&text[..before.len() + opening.len()]));
                text = after;
                continue;
            }
            pieces.extend([Piece::Text(before), Piece::Expression(after[..end].trim())]);
            text = after[end..].trim_prefix(closing);
        }
        pieces.push(Piece::Text(text));
        pieces
    }

    /// Evaluates one expression.
    pub fn evaluate(&self, text: &str) -> Result<Json, Unresolved> {
        self.evaluate_nested(text, 0)
    }

    fn evaluate_nested(&self, text: &str, depth: usize) -> Result<Json, Unresolved> {
        if self.run_as != RunAs::Github {
            let value = self.get_variable(text).unwrap_or_default();
            return Ok(match depth < MAX_MACRO_DEPTH {
                true => self.interpolate_nested(value, depth + 1)?.into(),
                false => value.into(),
            });
        }
        let inputs = Inputs {
            contexts: &self.contexts,
            has_failed: self.has_failed,
            workspace: self.workspace.as_deref().map(Path::new),
        };
        match expression::evaluate(text, inputs) {
            Ok(value) => value.ok_or_else(|| Unresolved::Unknown(text.to_owned())),
            Err(reason) => Err(reject(text, reason)),
        }
    }

    /// Replaces each expression in `text` with its value.
    pub fn interpolate(&self, text: &str) -> Result<String, Unresolved> {
        self.interpolate_nested(text, 0)
    }

    fn interpolate_nested(&self, text: &str, depth: usize) -> Result<String, Unresolved> {
        let mut result = String::new();
        for piece in self.split(text) {
            match piece {
                Piece::Text(text) => result += text,
                Piece::Expression(expression) => {
                    result += &to_text(&self.evaluate_nested(expression, depth)?);
                    check_size(&result, expression)?;
                }
            }
        }
        Ok(result)
    }

    /// Works like [`Self::interpolate`], but a text that is only one expression keeps its type.
    pub fn interpolate_value(&self, text: &str) -> Result<Json, Unresolved> {
        match self.split(text.trim())[..] {
            [Piece::Text(""), Piece::Expression(only), Piece::Text("")] => self.evaluate(only),
            _ => self.interpolate(text).map(Json::from),
        }
    }

    /// Returns the value of a variable that is defined as `text`. GitLab expands `$NAME` and
    /// `${NAME}` in it, and `$$` is a dollar sign.
    pub fn expand_variable(&self, text: &str) -> Result<String, Unresolved> {
        if self.run_as != RunAs::Gitlab {
            return self.interpolate(text);
        }
        let (mut result, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            let braced = after
                .strip_prefix('{')
                .and_then(|name| name.split_once('}'));
            let end = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let (name, tail) = braced.unwrap_or(after.split_at(end.unwrap_or(after.len())));
            result += before;
            rest = tail;
            match self.get_variable(name) {
                _ if name.is_empty() => {
                    result.push('$');
                    rest = after.trim_prefix('$');
                }
                Some(value) => result += value,
                None if self.workspace.is_some() => {}
                None => return Err(Unresolved::Unknown(format!("${name}"))),
            }
            check_size(&result, name)?;
        }
        Ok(result + rest)
    }

    /// Returns whether a step or a job with this `condition` runs.
    pub fn evaluate_condition(&self, condition: Option<&str>) -> Result<bool, Unresolved> {
        let Some(condition) = condition.map(str::trim).filter(|text| !text.is_empty()) else {
            return Ok(!self.has_failed);
        };
        if self.run_as == RunAs::Azure {
            let get_variable = |name: &str| match self.get_variable(name) {
                Some(value) => self.interpolate(value).ok(),
                None => self.workspace.is_some().then(String::new),
            };
            let result = azure_condition::evaluate(condition, !self.has_failed, &get_variable);
            return result.ok_or_else(|| match self.workspace {
                Some(_) => reject(condition, "envgrid does not know its syntax or a function"),
                None => Unresolved::Unknown(condition.to_owned()),
            });
        }
        let lowercase = condition.to_lowercase();
        let status_functions = ["always(", "cancelled(", "failure(", "success("];
        if self.has_failed && !status_functions.iter().any(|name| lowercase.contains(name)) {
            return Ok(false);
        }
        let github = Self {
            run_as: RunAs::Github,
            ..self.clone()
        };
        Ok(is_truthy(&match condition.contains("${{") {
            true => github.interpolate_value(condition)?,
            false => github.evaluate(condition)?,
        }))
    }
}

fn reject(expression: &str, reason: impl Into<String>) -> Unresolved {
    Unresolved::Invalid {
        expression: expression.chars().take(200).collect(),
        reason: reason.into(),
    }
}

fn check_size(value: &str, expression: &str) -> Result<(), Unresolved> {
    if value.len() > MAX_VALUE {
        let reason = format!("it gives a text of more than {} KiB", MAX_VALUE >> 10);
        return Err(reject(expression, reason));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn create_scope(run_as: RunAs) -> Scope {
        let contexts = json!({ "env": { "a": "1", "nested": "<$(a)>", "cycle": "$(cycle)" } });
        Scope::new(run_as, contexts)
    }

    #[test]
    fn each_provider_has_its_own_syntax() {
        for (run_as, text, expected) in [
            (RunAs::Github, "${{ env.A }} $(a) ${{ '}}' }}", "1 $(a) }}"),
            (RunAs::Azure, "$(echo $(NESTED)) $a", "$(echo <1>) $a"),
            (RunAs::Azure, "$(cycle)", "$(cycle)"),
            (RunAs::Gitlab, "$a-${a}-$$a-$", "1-1-$a-$"),
        ] {
            let actual = create_scope(run_as).expand_variable(text);
            assert_eq!(actual.as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn only_a_status_function_runs_a_step_after_a_failure() {
        let mut scope = create_scope(RunAs::Github);
        scope.has_failed = true;
        for (condition, expected) in [
            (None, false),
            (Some("env.a == 1"), false),
            (Some("${{ !cancelled() && env.a == 1 }}"), true),
            (Some("success() || failure()"), true),
        ] {
            assert_eq!(scope.evaluate_condition(condition), Ok(expected));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn text_without_an_expression_is_unchanged(text in "[a{}()'é ]{0,12}") {
            for run_as in [RunAs::Github, RunAs::Azure, RunAs::Gitlab] {
                prop_assert_eq!(create_scope(run_as).expand_variable(&text), Ok(text.clone()));
            }
        }

        #[test]
        fn any_text_splits_without_a_panic(text in "(\\$\\{\\{|\\}\\}|\\$\\(|\\)|a|'|é){0,9}") {
            for run_as in [RunAs::Github, RunAs::Azure] {
                prop_assert!(!create_scope(run_as).split(&text).is_empty());
            }
        }
    }
}
