//! Runs ctest suites through a shim: envgrid itself is first on the step's `PATH`, named `ctest`.
//!
//! This leaves the step's command as the user wrote it, and a script can call `ctest` anywhere.

mod arguments;
mod junit;
mod listing;
mod progress;

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use self::arguments::Arguments;
use self::listing::Ctest;
use self::progress::Progress;
use super::protocol::{self, Answer, Question, TestList};
use crate::base::diagnostic::{Error, Result};
use crate::base::files;
use crate::base::host::Vars;
use crate::base::process::Termination;
use crate::run::shim::{self, ShimCall};
use crate::run::test_events::{Message, Status};

/// The name of the shim's directory, by which the shim recognises its own entry on `PATH`.
const SHIM_DIRECTORY: &str = "envgrid-ctest";

/// Creates the shim inside `directory`, and puts it first on the `PATH` in `vars`.
pub fn inject(directory: &Path, vars: &mut Vars) -> Result<()> {
    shim::install(&directory.join(SHIM_DIRECTORY), &["ctest"], vars)
}

/// Acts as `ctest` and returns the exit code, if this process was started under that name.
pub fn shim() -> Option<ExitCode> {
    let call = ShimCall::detect(&["ctest"])?;
    Some(ExitCode::from(match run_shim(call.arguments, &call.vars) {
        Ok(termination) => termination.exit_code(),
        Err(error) => {
            eprintln!("{error}");
            error.exit().code()
        }
    }))
}

/// Runs the real ctest. A call that runs no tests, or is outside a suite, is passed on unchanged.
fn run_shim(words: Vec<OsString>, vars: &Vars) -> Result<Termination> {
    let directory = vars.path(protocol::DIRECTORY);
    let serial = vars.non_empty(protocol::SERIAL).is_some();
    let ctest = Ctest::find(remove_shim(vars)?)?;
    let arguments = Arguments::parse(&words);
    let Some(directory) = directory.filter(|_| arguments.runs_tests()) else {
        return Err(ctest.command().args(words).exec());
    };
    ctest.check_version()?;
    run(&ctest, &arguments, &Exchange::new(directory), serial)
}

/// Removes the shim and its variables, so that a test that starts ctest gets the real one.
fn remove_shim(vars: &Vars) -> Result<Vars> {
    let mut vars = shim::remove_from_path(SHIM_DIRECTORY, vars)?;
    vars.remove(protocol::DIRECTORY);
    vars.remove(protocol::SERIAL);
    Ok(vars)
}

/// Lists the tests, asks envgrid which of them to run, runs those, and reports their results.
fn run(
    ctest: &Ctest,
    arguments: &Arguments,
    exchange: &Exchange,
    serial: bool,
) -> Result<Termination> {
    let listed = ctest.list(arguments, &[])?;
    let tests = listing::to_test_list(&listed);
    let answer = exchange.request_selection(&tests)?;
    let reused = answer.reused.into_iter();
    let reused = reused.map(|(name, attempt)| Message::Result(name, attempt));
    files::write(
        &exchange.file("events-reused", "jsonl"),
        encode(&Vec::from_iter(reused))?,
    )?;
    let selected: HashSet<&str> = answer
        .run
        .iter()
        .filter_map(|&index| Some(&*tests.get(index)?.name))
        .collect();
    if selected.is_empty() {
        exchange.replace_events(&[Message::Done(false)])?;
        return Ok(Termination::Exited(0));
    }

    let report = exchange.file("report", "xml");
    let mut extra: Vec<OsString> = vec!["--output-junit".into(), report.clone().into()];
    if serial {
        extra.extend(["-j".into(), "1".into()]);
    }
    let words = if selected.len() == tests.len() {
        arguments.to_run(&extra)
    } else {
        let numbers = exchange.file("numbers", "txt");
        ctest.write_test_numbers(arguments, &listed, &selected, &numbers)?;
        extra.extend(["-I".into(), numbers.into()]);
        arguments.without_selection().to_run(&extra)
    };

    // ctest writes its report last. If it dies before that, these events are the only results.
    let mut events = std::fs::File::create(exchange.events())?;
    let mut progress = Progress::new(&tests);
    let termination =
        ctest
            .command()
            .args(words)
            .pass_through(|line| match progress.read(line) {
                Some(message) => events.write_all(&encode(&[message])?),
                None => Ok(()),
            })?;
    if !matches!(termination, Termination::Exited(_)) {
        return Ok(termination);
    }
    if !report.exists() {
        events.write_all(&encode(&[Message::Done(false)])?)?;
        return Ok(termination);
    }
    drop(events);

    let xml = fs_err::read(&report)?;
    if let Some(path) = arguments.report() {
        let base = progress
            .directory
            .as_deref()
            .or(arguments.test_directory())
            .unwrap_or(Path::new(""));
        files::write(&base.join(path), &xml)?;
    }
    let results = junit::read(&String::from_utf8_lossy(&xml), &progress.failure_reasons)?;
    let stopped_early = results
        .values()
        .any(|attempt| attempt.status == Status::Failed)
        && selected.iter().any(|&name| !results.contains_key(name));
    let results = results
        .into_iter()
        .map(|(name, attempt)| Message::Result(name, attempt));
    exchange.replace_events(&Vec::from_iter(
        results.chain([Message::Done(stopped_early)]),
    ))?;
    Ok(termination)
}

/// The protocol files of one call of ctest. Their names are unique to the call, so a file from an
/// earlier call is never read by mistake.
struct Exchange {
    directory: PathBuf,
    id: String,
}

impl Exchange {
    fn new(directory: PathBuf) -> Self {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        Self {
            directory,
            id: format!("{}-{}", now.as_nanos(), std::process::id()),
        }
    }

    fn file(&self, kind: &str, extension: &str) -> PathBuf {
        self.directory
            .join(format!("{kind}-{}.{extension}", self.id))
    }

    fn events(&self) -> PathBuf {
        self.file("events", "jsonl")
    }

    /// Sends the list of tests to envgrid, and waits for its answer.
    fn request_selection(&self, tests: &TestList) -> Result<Answer> {
        let question = Question {
            tests: tests.clone(),
            layout: None,
        };
        files::write_json(&self.file("ask", "json"), &question)?;
        while self.directory.exists() {
            if let Some(answer) = files::read_json(&self.file("answer", "json")) {
                return Ok(answer);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Err(Error::setup("ctest was started after its step had ended"))
    }

    /// Replaces the events that were written so far with the final `messages`.
    fn replace_events(&self, messages: &[Message]) -> Result<()> {
        Ok(files::write(&self.events(), encode(messages)?)?)
    }
}

fn encode(messages: &[Message]) -> std::io::Result<Vec<u8>> {
    let mut lines = Vec::new();
    for message in messages {
        serde_json::to_writer(&mut lines, message)?;
        lines.push(b'\n');
    }
    Ok(lines)
}
