//! Parses the progress lines that ctest prints. They are the only source of results if ctest is
//! killed before it writes its report.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use crate::run::suite::protocol::TestList;
use crate::run::test_events::{Attempt, Message, Status};

/// A parser for the output of one call of ctest.
pub struct Progress<'a> {
    names: HashSet<&'a str>,
    /// The names of the running tests, keyed by ctest's number for each.
    running: HashMap<u32, &'a str>,
    /// The top directory of the build tree.
    pub directory: Option<PathBuf>,
    /// How each failed test ended, keyed by its name. The reports of old ctest versions leave this
    /// out.
    pub failure_reasons: HashMap<String, String>,
}

impl<'a> Progress<'a> {
    pub fn new(tests: &'a TestList) -> Self {
        let names = tests.iter().map(|test| test.name.as_str()).collect();
        Self {
            names,
            running: HashMap::new(),
            directory: None,
            failure_reasons: HashMap::new(),
        }
    }

    /// Parses one line, and returns a message if it shows the start or the end of a test.
    pub fn read(&mut self, line: &str) -> Option<Message> {
        if let Some(directory) = line.strip_prefix("Test project ") {
            self.directory.get_or_insert_with(|| directory.into());
            return None;
        }
        let (head, tail) = line.split_once(": ")?;
        match head.trim_start().strip_prefix("Start ") {
            Some(number) => self.start(number.trim().parse().ok()?, tail),
            None => self.finish(head.rsplit_once(" #")?.1.parse().ok()?, tail),
        }
    }

    /// Handles a line such as `Start  7: name`.
    fn start(&mut self, number: u32, name: &str) -> Option<Message> {
        let name = *self.names.get(name)?;
        self.running.insert(number, name);
        Some(Message::Start(name.to_owned()))
    }

    /// Handles a line such as ` 7/11 Test  #7: name ......***Exception: SegFault  0.01 sec`.
    fn finish(&mut self, number: u32, tail: &str) -> Option<Message> {
        let name = *self.running.get(&number)?;
        let (outcome, seconds) = tail
            .strip_prefix(name)?
            .strip_suffix(" sec")?
            .rsplit_once(' ')?;
        self.running.remove(&number);
        let outcome = outcome.trim_start_matches([' ', '.', '*']).trim_end();
        let (status, message) = match outcome {
            "Passed" => (Status::Passed, ""),
            "Skipped" | "Not Run (Disabled)" => (Status::Skipped, outcome),
            _ => {
                self.failure_reasons
                    .insert(name.to_owned(), outcome.to_owned());
                (Status::Failed, outcome)
            }
        };
        let seconds = seconds.parse().unwrap_or_default();
        let attempt = Attempt {
            status,
            seconds,
            message: message.to_owned(),
            ..Attempt::default()
        };
        Some(Message::Result(name.to_owned(), attempt))
    }
}
