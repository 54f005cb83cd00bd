//! Asks the real ctest which tests it would run, and which numbers select them.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::arguments::Arguments;
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Vars;
use crate::base::process::Command;
use crate::base::text;
use crate::run::affected::TestCommand;
use crate::run::suite::protocol::{Test, TestList};

/// The oldest supported version of ctest, which is the first with `--output-junit`.
const MIN_VERSION: (u32, u32) = (3, 21);

/// The real ctest program, and the variables to run it with.
pub struct Ctest {
    program: PathBuf,
    vars: Vars,
}

#[derive(Deserialize)]
struct Listing {
    tests: Vec<ListedTest>,
}

/// One test in the output of `ctest --show-only=json-v1`.
#[derive(Deserialize)]
pub struct ListedTest {
    name: String,
    #[serde(default)]
    command: Vec<String>,
    #[serde(default)]
    properties: Vec<Property>,
}

#[derive(Serialize, Deserialize)]
struct Property {
    name: String,
    value: Value,
}

impl ListedTest {
    fn property(&self, name: &str) -> Option<&Value> {
        self.properties
            .iter()
            .find(|property| property.name == name)
            .map(|property| &property.value)
    }

    fn list_values(&self, property: &str) -> impl Iterator<Item = &str> {
        let values = self.property(property).and_then(Value::as_array);
        values.into_iter().flatten().filter_map(Value::as_str)
    }

    /// Returns the test's name and working directory, because tests in different directories may share a
    /// name.
    fn identity(&self) -> (&str, Option<&str>) {
        (
            &self.name,
            self.property("WORKING_DIRECTORY").and_then(Value::as_str),
        )
    }

    /// Returns `None` if the test depends on others, or others depend on it.
    fn describe_command(&self, listed_dependencies: &HashSet<&str>) -> Option<TestCommand> {
        let is_related = |property: &Property| {
            property.name.starts_with("FIXTURES_") || property.name == "DEPENDS"
        };
        if self.properties.iter().any(is_related) || listed_dependencies.contains(&*self.name) {
            return None;
        }
        Some(TestCommand {
            words: self.command.clone(),
            properties: serde_json::to_string(&self.properties).ok()?,
        })
    }

    fn is_fixture(&self) -> bool {
        self.property("FIXTURES_SETUP")
            .or(self.property("FIXTURES_CLEANUP"))
            .is_some()
    }
}

/// Converts ctest's listing to the protocol's list. Tests that share a name count as one test.
pub fn to_test_list(listed: &[ListedTest]) -> TestList {
    let dependencies = listed
        .iter()
        .flat_map(|test| test.list_values("DEPENDS"))
        .collect();
    let mut tests = IndexMap::<&str, Test>::new();
    for test in listed {
        let entry = (tests.entry(&test.name))
            .and_modify(|earlier| earlier.command = None)
            .or_insert_with(|| Test {
                name: test.name.clone(),
                labels: Vec::new(),
                command: test.describe_command(&dependencies),
            });
        entry
            .labels
            .extend(test.list_values("LABELS").map(str::to_owned));
    }
    tests.into_values().collect()
}

impl Ctest {
    pub fn find(vars: Vars) -> Result<Self> {
        let program = vars.which("ctest").ok_or_else(|| {
            Error::setup("command not found: `ctest`")
                .hint("add `cmake` to `deps.tools` or `system.conda`")
        })?;
        Ok(Self { program, vars })
    }

    pub fn command(&self) -> Command {
        Command::new(&self.program, &self.vars)
    }

    /// Fails if ctest is too old. A version that cannot be parsed is accepted.
    pub fn check_version(&self) -> Result<()> {
        let banner = self
            .command()
            .arg("--version")
            .stdout_if_successful()
            .unwrap_or_default();
        let version = banner.split_whitespace().nth(2).unwrap_or_default();
        let mut parts = version.split('.').map_while(|part| part.parse().ok());
        match parts.next().zip(parts.next()) {
            Some(found) if found < MIN_VERSION => Err(Error::setup(format!(
                "a suite needs ctest {}.{} or later, but {} is {version}",
                MIN_VERSION.0,
                MIN_VERSION.1,
                self.program.display()
            ))
            .hint("add `cmake` to `deps.tools` or `system.conda`")),
            _ => Ok(()),
        }
    }

    /// Returns the tests that these arguments would run, with the fixtures that they need.
    pub fn list(&self, arguments: &Arguments, extra: &[OsString]) -> Result<Vec<ListedTest>> {
        let extra = [extra, &["--show-only=json-v1".into()]].concat();
        let output = self.command().args(arguments.to_list(&extra)).capture()?;
        // Verbose options and the project's own scripts may print text before and after the JSON.
        let mut starts = output
            .stdout
            .match_indices("{\n")
            .map(|(index, _)| &output.stdout[index..]);
        let listing = starts.find_map(|json| {
            serde_json::Deserializer::from_str(json)
                .into_iter()
                .next()?
                .ok()
        });
        match listing {
            Some(Listing { tests }) => Ok(tests),
            None => Err(Error::setup(format!(
                "ctest did not list its tests ({})",
                output.termination
            ))
            .detail(text::tail(&output.stdout, 20))
            .detail(&output.stderr)),
        }
    }

    /// Writes the numbers of the `selected` tests to `file`. ctest runs those tests when it gets
    /// `-I file` together with [`Arguments::without_selection`].
    pub fn write_test_numbers(
        &self,
        arguments: &Arguments,
        listed: &[ListedTest],
        selected: &HashSet<&str>,
        file: &Path,
    ) -> Result<()> {
        let identities: HashSet<_> = listed
            .iter()
            .filter(|test| selected.contains(&*test.name))
            .map(ListedTest::identity)
            .collect();
        // `-I` does not use the numbers that ctest prints. It counts the tests that the filters
        // leave, before fixtures are added.
        let base_arguments = arguments.without_selection();
        let counted = self.list(
            &base_arguments,
            &["-I", "1,,1", "-FA", ".*"].map(OsString::from),
        )?;
        let numbers = (1..)
            .zip(&counted)
            .filter(|(_, test)| identities.contains(&test.identity()));
        // The first three numbers are the start, the end and the stride. Without the line break,
        // old versions of ctest lose the last number.
        fs_err::write(
            file,
            format!(
                "0,0,0,{}\n",
                text::join(numbers.map(|(number, _)| number), ",")
            ),
        )?;

        if arguments.has_preset() {
            let would_run = self.list(&base_arguments, &["-I".into(), file.into()])?;
            if let Some(unselected) = would_run
                .iter()
                .find(|test| !test.is_fixture() && !selected.contains(&*test.name))
            {
                return Err(Error::usage(format!(
                    "the preset makes ctest run `{}`, although it was not selected",
                    unselected.name
                ))
                .hint("remove `useUnion` from the preset's filter"));
            }
        }
        Ok(())
    }
}
