//! Errors as users see them: what failed, where, why, and how to fix it.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A problem that can be shown to the user. It is a plain message, or an error type with hints.
pub trait Diagnostic: fmt::Display {
    /// Returns advice on how to fix the problem. Each entry is printed after `hint:`.
    fn hints(&self) -> Vec<String> {
        Vec::new()
    }
}

impl Diagnostic for str {}
impl Diagnostic for String {}
impl Diagnostic for std::io::Error {}
impl Diagnostic for std::convert::Infallible {}
impl Diagnostic for std::str::ParseBoolError {}
impl Diagnostic for std::env::JoinPathsError {}
impl Diagnostic for std::path::StripPrefixError {}
impl Diagnostic for serde_json::Error {}

impl<D: Diagnostic + ?Sized> Diagnostic for &D {
    fn hints(&self) -> Vec<String> {
        D::hints(self)
    }
}

/// Displays a diagnostic together with its hints, for serde and clap, which keep only the text of
/// an error. [`Error::from_flattened`] takes the two apart again.
#[derive(Debug)]
pub struct Flattened<D>(pub D);

impl<D: Diagnostic> fmt::Display for Flattened<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        self.0
            .hints()
            .iter()
            .try_for_each(|hint| write!(f, "{HINT_PREFIX}{hint}"))
    }
}

impl<D: Diagnostic + fmt::Debug> std::error::Error for Flattened<D> {}

/// The text of one of the user's files, kept so that an error can quote its lines.
#[derive(Debug)]
pub struct Source {
    /// The name in messages. It has forward slashes, and is relative to the manifest if possible.
    pub name: String,
    pub path: PathBuf,
    pub text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub fn new(name: impl Into<String>, path: impl Into<PathBuf>, text: String) -> Arc<Self> {
        let line_ends = text
            .match_indices(['\n', '\r'])
            .filter(|(at, _)| !text[*at..].starts_with("\r\n"));
        let later_starts = line_ends.map(|(at, _)| at + 1);
        let line_starts = std::iter::once(0).chain(later_starts).collect();
        Arc::new(Self {
            name: name.into(),
            path: path.into(),
            text,
            line_starts,
        })
    }

    /// Returns the span of a byte range, widened to whole characters.
    pub fn span(self: &Arc<Self>, range: Range<usize>) -> Span {
        let start = self.text.floor_char_boundary(range.start);
        let end = self.text.ceil_char_boundary(range.end).max(start);
        Span {
            source: Arc::clone(self),
            range: start..end,
        }
    }
}

/// A byte range in a [`Source`]. It is displayed as `file:line`.
#[derive(Debug, Clone)]
pub struct Span {
    pub source: Arc<Source>,
    pub range: Range<usize>,
}

impl Span {
    /// Returns the number of the line on which the span starts. The first line is 1.
    pub fn line(&self) -> usize {
        self.source
            .line_starts
            .partition_point(|&start| start <= self.range.start)
    }

    pub fn text(&self) -> &str {
        &self.source.text[self.range.clone()]
    }

    /// Creates a usage error that points to this span.
    pub fn error(&self, message: impl Diagnostic) -> Error {
        Error::usage(message).at(self)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.name, self.line())
    }
}

/// The outcome of a command, which decides its exit code. If there are several outcomes, the one
/// that is listed later takes precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Success,
    /// A step, a test or a requested check failed.
    Failed,
    /// A cell could not be prepared, or nothing ran.
    Setup,
    /// The command line, the manifest or a requirements file is invalid.
    Usage,
    Interrupted,
}

impl Exit {
    pub fn from_code(code: u8) -> Option<Self> {
        let all = [
            Self::Success,
            Self::Failed,
            Self::Setup,
            Self::Usage,
            Self::Interrupted,
        ];
        all.into_iter().find(|exit| exit.code() == code)
    }

    pub fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Failed => 1,
            Self::Usage => 2,
            Self::Setup => 3,
            Self::Interrupted => 130,
        }
    }
}

/// An error for the user, with its exit code, source locations, details and hints.
#[derive(Debug, Clone)]
pub struct Error(Box<ErrorData>);

#[derive(Debug, Clone)]
struct ErrorData {
    exit: Exit,
    message: String,
    spans: Vec<Span>,
    details: Vec<String>,
    hints: Vec<String>,
}

/// The text that is printed before each hint.
const HINT_PREFIX: &str = "\nhint: ";

impl Error {
    pub fn new(exit: Exit, problem: impl Diagnostic) -> Self {
        Self(Box::new(ErrorData {
            exit,
            message: problem.to_string(),
            spans: Vec::new(),
            details: Vec::new(),
            hints: problem.hints(),
        }))
    }

    /// Creates a usage error from a serde message, and recovers the hints if the message came from
    /// a [`Flattened`].
    pub fn from_flattened(text: &str) -> Self {
        let mut parts = text.split(HINT_PREFIX);
        let error = Self::usage(parts.next().unwrap_or_default());
        parts.fold(error, Self::hint)
    }

    /// Creates an error for invalid input. See [`Exit::Usage`].
    pub fn usage(message: impl Diagnostic) -> Self {
        Self::new(Exit::Usage, message)
    }

    /// Creates an error for work that could not be done. See [`Exit::Setup`].
    pub fn setup(message: impl Diagnostic) -> Self {
        Self::new(Exit::Setup, message)
    }

    pub fn interrupted() -> Self {
        Self::new(Exit::Interrupted, "interrupted")
    }

    /// Adds a source location, which is shown as a snippet.
    pub fn at(mut self, span: &Span) -> Self {
        self.0.spans.push(span.clone());
        self
    }

    /// Adds a block that explains the failure, such as the end of a tool's output.
    pub fn detail(mut self, text: impl fmt::Display) -> Self {
        let text = text.to_string();
        if !text.trim().is_empty() {
            self.0.details.push(text.trim_end().to_owned());
        }
        self
    }

    pub fn hint(mut self, text: impl fmt::Display) -> Self {
        self.0.hints.push(text.to_string());
        self
    }

    /// Adds a hint with the `known` name that is most similar to `unknown`. If none is similar, the
    /// hint lists them.
    pub fn suggest<S: AsRef<str>>(self, unknown: &str, known: impl IntoIterator<Item = S>) -> Self {
        match suggestion(unknown, known) {
            Some(hint) => self.hint(hint),
            None => self,
        }
    }

    /// Prefixes the message with a description of what envgrid was doing.
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    pub fn exit(&self) -> Exit {
        self.0.exit
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Returns the message, after the file and the line that it is about.
    pub fn describe_in_one_line(&self) -> String {
        match self.0.spans.first() {
            Some(span) => format!("{span}: {}", self.0.message),
            None => self.0.message.clone(),
        }
    }

    /// Returns the message, the details and the hints as plain text, to quote in another error.
    pub fn explanation(&self) -> String {
        format!("{}{}", self.0.message, self.details_and_hints())
    }

    fn details_and_hints(&self) -> String {
        let mut text = String::new();
        for line in self.0.details.iter().flat_map(|detail| detail.lines()) {
            text += format!("\n  {line}").trim_end_matches(' ');
        }
        text.extend(self.0.hints.iter().flat_map(|hint| [HINT_PREFIX, hint]));
        text
    }

    /// Formats the whole error, with a snippet for each source location.
    pub fn render(&self, renderer: &Renderer) -> String {
        let snippets = self.0.spans.iter().map(|span| {
            Snippet::source(&span.source.text)
                .path(&span.source.name)
                .annotation(AnnotationKind::Primary.span(span.range.clone()))
        });
        let group = Level::ERROR
            .primary_title(&self.0.message)
            .elements(snippets);
        renderer.render(&[group]) + &self.details_and_hints()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(&Renderer::plain()))
    }
}

/// The content of an I/O error that was caused by a signal. `ErrorKind::Interrupted` cannot be used
/// for this, because the standard library repeats a call that fails with it.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        if error
            .get_ref()
            .is_some_and(|inner| inner.is::<Interrupted>())
        {
            Self::interrupted()
        } else {
            Self::setup(error)
        }
    }
}

/// Returns a hint for a misspelled name. It suggests the most similar known name, or lists the
/// known names if none is similar.
pub fn suggestion<S: AsRef<str>>(
    unknown: &str,
    known: impl IntoIterator<Item = S>,
) -> Option<String> {
    const MAX_LISTED: usize = 24;
    let known: Vec<S> = known.into_iter().collect();
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let normalize = |name: &str| name.to_lowercase().replace('_', "-");
    let nearest = known
        .iter()
        .map(|name| {
            (
                strsim::jaro_winkler(&normalize(unknown), &normalize(name)),
                name,
            )
        })
        .filter(|(score, _)| *score >= 0.82)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((_, name)) => Some(format!("did you mean `{name}`?")),
        None if known.is_empty() => None,
        None if known.len() > MAX_LISTED => Some(format!(
            "expected one of: {}, ...",
            known[..MAX_LISTED].join(", ")
        )),
        None => Some(format!("expected one of: {}", known.join(", "))),
    }
}
