//! Prints events to stderr, with spinners on a terminal and as plain lines anywhere else.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use annotate_snippets::Renderer;
use anstyle::{AnsiColor, Style};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::ci_log::{self, Group};
use crate::base::event::{Event, Sink};
use crate::base::host::{Provider, Vars};
use crate::base::{secret, text};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();

/// How much envgrid prints.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verbosity {
    /// Prints only errors, notes, the output of failed steps, and results.
    Quiet,
    Normal,
    /// Also prints the commands that envgrid runs, and their output.
    Verbose,
}

/// The event sink that writes to stderr.
pub struct Terminal {
    verbosity: Verbosity,
    /// Whether several cells print at the same time, so that each line needs its cell's id.
    parallel: AtomicBool,
    spinners: Option<MultiProgress>,
    provider: Option<Provider>,
    /// Whether a CI provider may be reading the output. This can be true when `provider` is `None`,
    /// because a container can hide the provider's own variables.
    is_ci: bool,
    cells: Mutex<HashMap<String, CellOutput>>,
}

/// The state of one cell's output.
#[derive(Default)]
struct CellOutput {
    spinner: Option<ProgressBar>,
    group: Option<Group>,
    transfers: HashMap<String, ProgressBar>,
    /// With `--quiet`, the end of the running step's output, which is printed if it fails.
    buffered: String,
}

/// With `--quiet`, this many lines of a failed step are printed, as far as they are in the buffer.
const MAX_BUFFERED_LINES: usize = 200;
/// When the buffer has twice this many bytes, only this many are kept.
const MAX_BUFFERED_BYTES: usize = 1 << 20;

impl Terminal {
    pub fn new(verbosity: Verbosity, vars: &Vars) -> Self {
        let is_interactive =
            std::io::stderr().is_terminal() && !vars.flag("CI") && vars.get("TERM") != Some("dumb");
        let spinners = (is_interactive && verbosity == Verbosity::Normal).then(MultiProgress::new);
        let provider = Provider::detect(vars);
        let is_ci = provider.is_some() || vars.flag("CI");
        Self {
            verbosity,
            parallel: AtomicBool::new(false),
            spinners,
            provider,
            is_ci,
            cells: Mutex::default(),
        }
    }

    pub fn provider(&self) -> Option<Provider> {
        self.provider
    }

    /// Prints a logging command for the CI provider. All other text must use [`Self::print`].
    pub fn print_ci_command(&self, line: &str) {
        drop(
            std::io::stderr()
                .lock()
                .write_all(format!("{line}\n").as_bytes()),
        );
    }

    /// Prepares styled text from records for stdout. It defuses CI logging commands, and removes
    /// the colours if stdout does not use them.
    pub fn for_stdout(&self, text: &str) -> String {
        let text = self.defuse_in_ci(text);
        match anstream::AutoStream::choice(&std::io::stdout()) {
            anstream::ColorChoice::Never => text::without_colours(&text).into_owned(),
            _ => text.into_owned(),
        }
    }

    fn defuse_in_ci<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.is_ci {
            ci_log::defuse(text)
        } else {
            Cow::Borrowed(text)
        }
    }

    /// Returns the provider in whose log each step's output is a collapsible group. Returns `None`
    /// if the output is buffered, or is mixed with the output of other cells.
    fn grouping_provider(&self) -> Option<Provider> {
        self.provider
            .filter(|_| self.verbosity > Verbosity::Quiet && !self.parallel.load(Ordering::Relaxed))
    }

    pub fn set_parallel(&self, parallel: bool) {
        self.parallel.store(parallel, Ordering::Relaxed);
    }

    /// Prints whole lines to stderr in one write. Errors are ignored, because a closed stderr
    /// should not fail the command. Any free text in the lines must already be masked.
    pub fn print(&self, text: &str) {
        self.write(&format!("{}\n", secret::mask_data(text)));
    }

    /// Writes lines that are masked and have their line breaks.
    fn write(&self, lines: &str) {
        let lines = self.defuse_in_ci(lines);
        // anstream would make one call for each piece between two colour codes.
        let write = || match anstream::AutoStream::choice(&std::io::stderr()) {
            anstream::ColorChoice::Never => {
                drop(std::io::stderr().write_all(text::without_colours(&lines).as_bytes()));
            }
            _ => drop(anstream::stderr().lock().write_all(lines.as_bytes())),
        };
        match &self.spinners {
            Some(spinners) => spinners.suspend(write),
            None => write(),
        }
    }

    fn with_cell<R>(&self, cell: &str, change: impl FnOnce(&mut CellOutput) -> R) -> R {
        let mut cells = self.cells.lock().unwrap_or_else(PoisonError::into_inner);
        change(cells.entry(cell.to_owned()).or_default())
    }
}

fn transfer_bar(what: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(
        "{bar:20} {bytes:>10}/{total_bytes:10} {bytes_per_sec:>12}  {wide_msg}",
    );
    ProgressBar::no_length()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(what.to_owned())
}

impl Sink for Terminal {
    fn emit(&self, cell: &str, event: &Event<'_>) {
        let prefix = if cell.is_empty() {
            String::new()
        } else {
            format!("{BOLD}{cell}{BOLD:#}: ")
        };
        let print_at = |min_verbosity: Verbosity, text: String| {
            if self.verbosity >= min_verbosity {
                self.print(&format!("{prefix}{text}"));
            }
        };
        let print_masked = |min_verbosity: Verbosity, text: String| {
            print_at(min_verbosity, secret::mask(&text).into_owned());
        };
        match *event {
            Event::Progress(what) => match &self.spinners {
                Some(spinners) => self.with_cell(cell, |output| {
                    let spinner = output
                        .spinner
                        .get_or_insert_with(|| spinners.add(ProgressBar::new_spinner()));
                    spinner.enable_steady_tick(Duration::from_millis(100));
                    spinner.set_message(
                        anstream::adapter::strip_str(&format!("{prefix}{}", secret::mask(what)))
                            .to_string(),
                    );
                }),
                None => print_masked(Verbosity::Normal, format!("{DIM}{what}{DIM:#}")),
            },
            Event::Idle => {
                if let Some(spinner) = self.with_cell(cell, |output| output.spinner.take()) {
                    spinner.finish_and_clear();
                }
            }
            Event::Transfer {
                what,
                progress: None,
            } => {
                if let Some(bar) = self.with_cell(cell, |output| output.transfers.remove(what)) {
                    bar.finish_and_clear();
                }
            }
            Event::Transfer {
                what,
                progress: Some((done, total)),
            } => self.with_cell(cell, |output| {
                let bar = output.transfers.entry(what.to_owned()).or_insert_with(|| {
                    match &self.spinners {
                        Some(spinners) => spinners.add(transfer_bar(&secret::mask(what))),
                        None => {
                            print_masked(Verbosity::Normal, format!("{DIM}{what}{DIM:#}"));
                            ProgressBar::hidden()
                        }
                    }
                });
                bar.set_length(total.unwrap_or(done));
                bar.set_position(done);
            }),
            Event::Info(message) => print_masked(Verbosity::Normal, message.to_owned()),
            Event::Detail("") => {}
            Event::Detail(message) => {
                print_masked(Verbosity::Verbose, format!("{DIM}{message}{DIM:#}"))
            }
            Event::Note(note) => print_masked(
                Verbosity::Quiet,
                format!("{WARNING}note{WARNING:#}: {}", note.message),
            ),
            Event::Error(error) => {
                print_masked(Verbosity::Quiet, error.render(&Renderer::styled()))
            }
            Event::StepStarted { name, command } => {
                let more = if command.contains('\n') { " ..." } else { "" };
                let title = format!(
                    "{name} {DIM}$ {}{more}{DIM:#}",
                    secret::mask(command).lines().next().unwrap_or_default()
                );
                match self.grouping_provider() {
                    Some(provider) => {
                        let (group, line) = Group::open(provider, &format!("{prefix}{title}"));
                        self.with_cell(cell, |output| output.group = Some(group));
                        self.print_ci_command(&line);
                    }
                    None => print_at(Verbosity::Normal, title),
                }
            }
            Event::Output(lines) if self.verbosity == Verbosity::Quiet => {
                self.with_cell(cell, |CellOutput { buffered, .. }| {
                    *buffered += lines;
                    if buffered.len() > 2 * MAX_BUFFERED_BYTES {
                        buffered.drain(
                            ..buffered.ceil_char_boundary(buffered.len() - MAX_BUFFERED_BYTES),
                        );
                    }
                })
            }
            Event::Output(lines) if self.parallel.load(Ordering::Relaxed) => {
                let prefix = format!("{DIM}{cell} |{DIM:#} ");
                let lines = lines.split_inclusive('\n');
                self.write(&String::from_iter(lines.flat_map(|line| [&prefix, line])));
            }
            Event::Output(lines) => self.write(lines),
            Event::StepFinished {
                name,
                passed,
                summary,
            } => {
                if let Some(group) = self.with_cell(cell, |output| output.group.take()) {
                    self.print_ci_command(&group.close());
                }
                let buffered = self.with_cell(cell, |output| std::mem::take(&mut output.buffered));
                if !passed && !buffered.is_empty() {
                    self.print(text::tail(&buffered, MAX_BUFFERED_LINES));
                }
                let (min_verbosity, style) = if passed {
                    (Verbosity::Normal, GOOD)
                } else {
                    (Verbosity::Quiet, BAD)
                };
                let summary = secret::mask(summary);
                print_at(min_verbosity, format!("{name} {style}{summary}{style:#}"));
            }
        }
    }
}
