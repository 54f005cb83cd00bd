//! An environment's scripts, which may call each other.

use super::options::{Options, Table, Text};
use crate::import::{MAX_PARTS, MAX_VALUE};

/// How many levels deep scripts may call other scripts.
const MAX_DEPTH: usize = 32;

/// The reason why a script cannot be turned into a list of commands.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ScriptError {
    #[error("the script `{0}` calls itself")]
    Circular(String),
    #[error("the script `{0}` calls too many other scripts")]
    TooLarge(String),
}

/// The commands of each script, by name.
pub struct Scripts(pub Table);

impl Scripts {
    pub fn of(options: &Options) -> Self {
        let all = options
            .table("extra-scripts")
            .chain(options.table("scripts"));
        let all = all.map(|(name, commands)| (name.clone(), commands.clone()));
        Self(all.collect())
    }

    /// Replaces each of `commands` that calls a script with that script's commands.
    pub fn expand(&self, commands: &[Text]) -> Result<Vec<Text>, ScriptError> {
        self.expand_within(commands, &mut Vec::new(), &mut 0)
    }

    /// `active` holds the scripts that are being expanded, and `calls` counts all calls so far.
    fn expand_within<'a>(
        &'a self,
        commands: &[Text],
        active: &mut Vec<&'a str>,
        calls: &mut usize,
    ) -> Result<Vec<Text>, ScriptError> {
        let mut expanded = Vec::new();
        for command in commands {
            let (may_fail, line) = split_prefix(&command.text);
            let (name, args) = line.split_once(' ').unwrap_or((line, ""));
            let Some((name, called)) = self.0.get_key_value(name) else {
                expanded.push(command.clone());
                continue;
            };
            if active.contains(&name.as_str()) {
                return Err(ScriptError::Circular(name.clone()));
            }
            *calls += called.len() + 1;
            if active.len() > MAX_DEPTH || *calls > MAX_PARTS {
                return Err(ScriptError::TooLarge(name.clone()));
            }
            active.push(name);
            for mut inner in self.expand_within(called, active, calls)? {
                // hatch passes the `-` on only if the call has no arguments.
                if !args.is_empty() {
                    inner.text = format!("{} {args}", inner.text);
                } else if may_fail && !split_prefix(&inner.text).0 {
                    inner.text.insert_str(0, "- ");
                }
                expanded.push(inner);
            }
            active.pop();
            if expanded.iter().map(|one| one.text.len()).sum::<usize>() > MAX_VALUE {
                return Err(ScriptError::TooLarge(name.clone()));
            }
        }
        Ok(expanded)
    }
}

/// Returns whether a command starts with the `-` that ignores its exit code, and the rest of it.
pub fn split_prefix(command: &str) -> (bool, &str) {
    let rest = command.strip_prefix("- ");
    (rest.is_some(), rest.unwrap_or(command))
}
