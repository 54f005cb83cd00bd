//! The events that a command reports while it works. The code in `report/` decides how they look.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Error;
use crate::base::secret;

/// A message that says where envgrid did something different from what was declared, and why. It is
/// printed, and saved in the record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// A stable identifier for programs to match, such as `forced-pin`.
    pub kind: String,
    pub message: String,
}

impl Note {
    pub fn new(kind: &str, message: impl Into<String>) -> Self {
        Self {
            kind: kind.to_owned(),
            message: message.into(),
        }
    }
}

/// Something that happened, and that the user may be shown.
pub enum Event<'a> {
    /// A slow task has started. It lasts until the next such event, or until `Idle`.
    Progress(&'a str),
    /// The current task has finished.
    Idle,
    /// The progress of one transfer. Several transfers can run at the same time.
    Transfer {
        what: &'a str,
        /// The bytes transferred so far, and the total if it is known. `None` means that the
        /// transfer has ended.
        progress: Option<(u64, Option<u64>)>,
    },
    Info(&'a str),
    /// Information for troubleshooting, such as a tool's command line.
    Detail(&'a str),
    Note(&'a Note),
    Error(&'a Error),
    StepStarted {
        name: &'a str,
        command: &'a str,
    },
    /// Lines that a step printed, each with its line break. They are already masked.
    Output(&'a str),
    StepFinished {
        name: &'a str,
        passed: bool,
        summary: &'a str,
    },
}

/// A receiver of events, such as the terminal.
pub trait Sink: Send + Sync {
    /// Handles an event. `cell` names the cell that it belongs to, and is empty if the event
    /// belongs to the whole command.
    fn emit(&self, cell: &str, event: &Event<'_>);
}

struct NullSink;

impl Sink for NullSink {
    fn emit(&self, _: &str, _: &Event<'_>) {}
}

/// Sends the events of one cell, or of the whole command, and collects notes for the record.
#[derive(Clone)]
pub struct Reporter {
    sink: Arc<dyn Sink>,
    cell: String,
    notes: Arc<Mutex<Vec<Note>>>,
    log: Option<Arc<Log>>,
}

impl Reporter {
    pub fn new(sink: Arc<dyn Sink>) -> Self {
        Self {
            sink,
            cell: String::new(),
            notes: Arc::default(),
            log: None,
        }
    }

    /// Returns a reporter for `cell` that uses the same sink. It starts with no notes and no log.
    pub fn for_cell(&self, cell: &str) -> Self {
        Self {
            cell: cell.to_owned(),
            ..Self::new(Arc::clone(&self.sink))
        }
    }

    /// Returns a reporter that shows nothing.
    pub fn silent() -> Self {
        Self::new(Arc::new(NullSink))
    }

    /// Returns a reporter for the same cell that shows nothing.
    pub fn muted(&self) -> Self {
        Self::silent().for_cell(&self.cell)
    }

    /// Returns a copy of this reporter that also writes details to the log file at `path`.
    pub fn logging_to(&self, path: &Path) -> Self {
        Self {
            log: Some(Arc::new(Log::new(path))),
            ..self.clone()
        }
    }

    /// Adds a hint with the path of the log, if anything has been written to it.
    pub fn with_log_hint(&self, error: Error) -> Error {
        match self
            .log
            .as_ref()
            .filter(|log| log.file.get().is_some_and(Option::is_some))
        {
            Some(log) => error.hint(format!("the whole log is in {}", log.path.display())),
            None => error,
        }
    }

    pub fn emit(&self, event: Event<'_>) {
        self.sink.emit(&self.cell, &event);
    }

    /// Reports that a slow task has started.
    pub fn progress(&self, what: impl AsRef<str>) {
        self.emit(Event::Progress(what.as_ref()));
    }

    pub fn info(&self, message: impl AsRef<str>) {
        self.emit(Event::Info(message.as_ref()));
    }

    /// Reports information for troubleshooting, and writes it to the log if there is one.
    pub fn detail(&self, message: impl AsRef<str>) {
        if let Some(log) = &self.log {
            log.line(message.as_ref());
        }
        self.emit(Event::Detail(message.as_ref()));
    }

    /// Reports a note and saves it for the record. A repeated note is ignored.
    pub fn note(&self, note: Note) {
        let mut notes = self.notes.lock().unwrap_or_else(PoisonError::into_inner);
        if !notes.contains(&note) {
            self.emit(Event::Note(&note));
            notes.push(note);
        }
    }

    pub fn notes(&self) -> Vec<Note> {
        self.notes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

/// A log file, which is created or truncated when its first line is written. Write errors are
/// ignored, so that logging never makes a command fail.
pub struct Log {
    path: PathBuf,
    file: OnceLock<Option<std::fs::File>>,
}

impl Log {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            file: OnceLock::new(),
        }
    }

    /// Appends a line, with its secrets masked.
    pub fn line(&self, text: &str) {
        self.append(&format!("{}\n", secret::mask(text)));
    }

    /// Appends text that is already masked.
    pub fn append(&self, text: &str) {
        let create = || {
            std::fs::create_dir_all(self.path.parent()?).ok()?;
            std::fs::File::create(&self.path).ok()
        };
        if let Some(mut file) = self.file.get_or_init(create).as_ref() {
            file.write_all(text.as_bytes()).ok();
        }
    }
}
