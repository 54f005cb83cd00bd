//! Holds what a job's steps pass on to later steps, and reads it from their files and their output.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::protocol::ShimEvent;
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Vars;
use crate::base::{secret, text};
use crate::job::{RunAs, TextMap};

/// The variables that name the files in which a GitHub step leaves its results.
const COMMAND_FILES: [&str; 5] = [
    "GITHUB_ENV",
    "GITHUB_OUTPUT",
    "GITHUB_PATH",
    "GITHUB_STATE",
    "GITHUB_STEP_SUMMARY",
];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct JobState {
    pub variables: TextMap,
    /// The directories to put before `PATH`. The last one comes first.
    pub paths: Vec<PathBuf>,
    /// The directories that stand for those of the runner's own `PATH`, with the first one last.
    pub runner_paths: Vec<PathBuf>,
    /// The `steps` context.
    pub steps: serde_json::Map<String, Json>,
    /// The projects and requirements files that installers have read.
    pub sources: Vec<ShimEvent>,
    /// The first command that was not run, although it might have tested something.
    pub skipped_command: Option<String>,
}

/// Creates empty command files in `directory`, and names them in `vars`.
pub fn create_command_files(directory: &Path, vars: &mut Vars) -> Result<()> {
    for name in COMMAND_FILES {
        secret::write_private_file(&directory.join(name), "")?;
        vars.set(name, directory.join(name));
    }
    Ok(())
}

impl JobState {
    /// Applies the command files in `directory`, and returns the outputs in them.
    pub fn read_command_files(&mut self, directory: &Path) -> Result<TextMap> {
        let read = |name: &str| text::read(&directory.join(name), name);
        let read_pairs = |name: &str| {
            parse_pairs(&read(name)?.text).map_err(|line| {
                let line = secret::mask(&line);
                Error::setup(format!("the step wrote `{line}` to {name}"))
                    .hint("write NAME=VALUE, or NAME<<DELIMITER with a closing DELIMITER line")
            })
        };
        self.variables.extend(read_pairs("GITHUB_ENV")?);
        let paths = read("GITHUB_PATH")?;
        let paths = paths.text.lines().filter(|line| !line.is_empty());
        self.paths.extend(paths.map(PathBuf::from));
        read_pairs("GITHUB_OUTPUT")
    }

    /// Applies a line of a step's output, if it is a command for the provider.
    pub fn apply_output_line(&mut self, line: &str, run_as: RunAs, outputs: &mut TextMap) {
        let (command, value) = match run_as {
            RunAs::Github => {
                (line.trim_start().strip_prefix("::")).and_then(|rest| rest.split_once("::"))
            }
            RunAs::Azure => (line.strip_prefix("##vso[")).and_then(|rest| rest.split_once(']')),
            RunAs::Gitlab | RunAs::Nox => None,
        }
        .unwrap_or_default();
        let (command, properties) = command.split_once(' ').unwrap_or((command, ""));
        let mut properties = properties.split([',', ';']).map(str::trim);
        let name = properties.find_map(|property| {
            (property.strip_prefix("name=")).or(property.strip_prefix("variable="))
        });
        let value = (value.replace("%0D", "\r").replace("%0A", "\n")).replace("%25", "%");
        match (command, name) {
            ("set-output", Some(name)) => drop(outputs.insert(name.to_owned(), value)),
            ("set-env", Some(name)) => drop(self.variables.insert(name.to_owned(), value)),
            ("task.setvariable", Some(name)) => {
                self.variables.insert(name.to_lowercase(), value);
            }
            ("add-path" | "task.prependpath", _) => self.paths.push(value.into()),
            ("add-mask" | "task.setsecret", _) => secret::register(&value),
            _ => {}
        }
    }
}

/// Parses lines of the form `NAME=VALUE`, and blocks that start with `NAME<<DELIMITER`. The error is
/// the line that is neither.
fn parse_pairs(text: &str) -> Result<TextMap, String> {
    let (mut pairs, mut lines) = (IndexMap::new(), text.lines());
    while let Some(line) = lines.next() {
        let block = line.split_once("<<");
        let (name, value) = match (block, line.split_once('=')) {
            _ if line.is_empty() => continue,
            (Some((name, delimiter)), _) if !name.contains('=') => {
                let length = lines.clone().position(|line| line == delimiter);
                let value = text::join(lines.by_ref().take(length.ok_or(line)?), "\n");
                lines.next();
                (name, value)
            }
            (_, Some((name, value))) if !name.is_empty() => (name, value.to_owned()),
            _ => return Err(line.to_owned()),
        };
        pairs.insert(name.to_owned(), value);
    }
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_line_that_is_no_pair_is_an_error() {
        assert_eq!(parse_pairs("A=1\nB\n"), Err("B".to_owned()));
        assert_eq!(parse_pairs("A<<END\n1\n"), Err("A<<END".to_owned()));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn values_are_read_as_they_were_written(line in "[a<= ]{0,8}", block in "[a<=\n]{0,8}") {
            let pairs = parse_pairs(&format!("A={line}\r\nB<<END\n{block}\nEND\nC=\n")).unwrap();
            prop_assert_eq!(Vec::from_iter(pairs.values()), [&line, &block, ""]);
        }
    }
}
