//! Turns a step's `run` into a command, in a way that never lets a template's value become shell
//! syntax.
//!
//! A value is not pasted into the script. It is passed in an environment variable, and the script
//! gets a reference to that variable, quoted to suit the place where the template stood.

mod powershell;
pub mod quoting;

use std::path::Path;
use std::time::Duration;

use self::powershell::Context;
use self::quoting::Quoting;
use super::variables::TemplateValues;
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Vars;
use crate::base::process::{Command, Termination, interrupt};
use crate::base::{paths, secret, shell, text};
use crate::cell::inputs::CellInputs;
use crate::manifest::one_or_many::OneOrMany;
use crate::manifest::template::{Part, Template, Variable};

/// The prefix of the environment variables that carry values into a script.
const VALUE_PREFIX: &str = "ENVGRID_VALUE_";

/// Stands for the script's file in a `shell` that is a whole command.
const SCRIPT_PLACEHOLDER: &str = "{0}";

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Posix,
    PowerShell,
    Cmd,
    /// Any other program that runs a script file.
    Other,
}

/// Returns the command for a step's `run`. A list of arguments runs without a shell. A script is
/// written to `file`, with the shell's extension added.
pub fn command(
    run: &OneOrMany<Template>,
    shell: Option<&str>,
    values: &TemplateValues<'_>,
    vars: &Vars,
    file: &Path,
) -> Result<Command> {
    let script = match run {
        OneOrMany::One(script) => script,
        OneOrMany::Many(words) => return command_without_shell(words, values, vars),
    };
    let shell = shell.unwrap_or("bash");
    let template = shell
        .contains(SCRIPT_PLACEHOLDER)
        .then(|| shlex::split(shell));
    let mut template = template.flatten().unwrap_or_default().into_iter();
    let shell = &template.next().unwrap_or_else(|| shell.to_owned());
    let name = Path::new(shell)
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let dialect = match name.as_str() {
        "bash" | "sh" | "dash" | "zsh" | "ksh" => Dialect::Posix,
        "pwsh" | "powershell" => Dialect::PowerShell,
        "cmd" => Dialect::Cmd,
        _ => Dialect::Other,
    };
    let mut script = Script::render(script, dialect, |variable| values.words(variable))?;
    let program = if shell == "bash" {
        shell::bash(vars)?
    } else {
        shell.into()
    };
    let mut command = Command::new(program, vars);
    for (number, value) in script.values.iter().enumerate() {
        command.env(&format!("{VALUE_PREFIX}{number}"), value);
    }
    let extension = match dialect {
        Dialect::Posix => {
            let options: &[&str] = match name.as_str() {
                "bash" => &["--noprofile", "--norc", "-eo", "pipefail"],
                "zsh" => &["--no-rcs", "-eo", "pipefail"],
                "ksh" => &["-eo", "pipefail"],
                _ => &["-e"],
            };
            command.args(options);
            // macOS removes `DYLD_*` variables from the environment of its own shells, so the
            // script sets them again.
            for (name, value) in vars.iter().filter(|(name, _)| is_removed_by_macos(name)) {
                command.env(&format!("{VALUE_PREFIX}{name}"), value);
                script
                    .text
                    .insert_str(0, &format!("export {name}=\"${VALUE_PREFIX}{name}\"; "));
            }
            "sh"
        }
        Dialect::PowerShell => {
            script.text = format!(
                "\u{feff}$ErrorActionPreference = 'Stop'; $PSNativeCommandUseErrorActionPreference = $true; {}\n\
                 if (Test-Path variable:LASTEXITCODE) {{ exit $LASTEXITCODE }}",
                script.text
            );
            command.args([
                "-NoProfile",
                "-NonInteractive",
                "-ExecutionPolicy",
                "Bypass",
                "-File",
            ]);
            "ps1"
        }
        Dialect::Cmd => {
            script.text = format!("@echo off\n{}", script.text).replace('\n', "\r\n");
            command.args(["/D", "/V:ON", "/C", "call"]);
            "cmd"
        }
        Dialect::Other => "script",
    };
    let file = file.with_added_extension(extension);
    // A value is pasted into a literal string or here-document, and it may be a secret.
    secret::write_private_file(&file, script.text + "\n")?;
    if template.len() > 0 {
        let file = paths::text(&file);
        command.replace_args(template.map(|word| word.replace(SCRIPT_PLACEHOLDER, &file)));
        return Ok(command);
    }
    command.arg(file);
    Ok(command)
}

/// A bash script of the manifest that is not a step, such as `before-build` or a package's `check`.
pub struct Hook<'a> {
    /// The name of the script's file among the cell's logs.
    pub name: &'a str,
    pub script: &'a Template,
    pub cwd: &'a Path,
    pub timeout: Option<Duration>,
}

impl Hook<'_> {
    /// Runs the script in the same way as a step's script, and returns how it ended and what it
    /// printed.
    pub fn run(&self, values: &TemplateValues<'_>, vars: &Vars) -> Result<(Termination, String)> {
        let file = values.dir.logs().join(self.name);
        let mut command = command(
            &OneOrMany::One(self.script.clone()),
            None,
            values,
            vars,
            &file,
        )?;
        let mut output = String::new();
        command.cwd(self.cwd).timeout(self.timeout);
        let termination = command.stream(|line| output.extend([line, "\n"]))?;
        let CellInputs { plan, report, .. } = values.cell;
        report.detail(format!(
            "$ {}\n{output}{termination}",
            plan.preview(self.script)
        ));
        interrupt::check()?;
        Ok((termination, output))
    }
}

fn is_removed_by_macos(name: &str) -> bool {
    name.starts_with("DYLD_") && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Returns the command for a list of arguments. An argument that is exactly `{{ args }}` expands to
/// any number of arguments.
fn command_without_shell(
    words: &[Template],
    values: &TemplateValues<'_>,
    vars: &Vars,
) -> Result<Command> {
    let mut arguments = Vec::new();
    for word in words {
        match word.as_variable() {
            Some(variable) => arguments.extend(values.words(variable)?),
            None => arguments.push(values.render(word)?),
        }
    }
    let (program, args) = arguments
        .split_first()
        .ok_or_else(|| Error::usage("there is no command to run: give one after `--`"))?;
    let mut command = Command::new(program, vars);
    command.args(args);
    Ok(command)
}

/// The reason why a value cannot be used where its template stands. The message is printed after
/// the template's name.
#[derive(Debug, thiserror::Error)]
enum QuotingError {
    #[error("is used in arithmetic, and is not a number")]
    NotANumber,
    #[error("would end the here-document `{0}`")]
    EndsDocument(String),
    #[error("is next to a quoted string; put it inside the quotes")]
    TouchesQuote,
}

/// The text of a script, and the values of the variables that it refers to.
struct Script {
    text: String,
    values: Vec<String>,
    /// Whether envgrid has opened PowerShell quotes, which it closes at the end of the word.
    has_open_quote: bool,
}

impl Script {
    /// Replaces each template variable with a reference to the values that `words` returns for it.
    fn render(
        template: &Template,
        dialect: Dialect,
        words: impl Fn(&Variable) -> Result<Vec<String>>,
    ) -> Result<Self> {
        let mut script = Self {
            text: String::new(),
            values: Vec::new(),
            has_open_quote: false,
        };
        for part in template.parts() {
            let (variable, words) = match part {
                Part::Text(text) => {
                    script
                        .push_text(text)
                        .map_err(|reason| Error::usage(format!("a template {reason}")))?;
                    continue;
                }
                Part::Variable(variable) => (variable, words(variable)?),
            };
            let explain = |reason: QuotingError| Error::usage(format!("`{variable}` {reason}"));
            let line = script.text.rsplit('\n').next().unwrap_or_default();
            let reference = match dialect {
                Dialect::Posix => script.posix(&words).map_err(explain)?,
                Dialect::PowerShell => script.powershell(&words).map_err(explain)?,
                Dialect::Cmd if line.matches('"').count() % 2 == 1 => {
                    format!("!{}!", script.add_value(words.join(" ")))
                }
                Dialect::Cmd => script.refer_to_each(&words, |name| format!("\"!{name}!\"")),
                Dialect::Other => {
                    return Err(Error::usage(format!(
                        "envgrid cannot quote `{variable}` for this shell"
                    ))
                    .hint(
                        "pass the value in the step's `env`, and read the variable in the script",
                    ));
                }
            };
            script.text += &reference;
        }
        if script.has_open_quote {
            script.text.push('"');
        }
        Ok(script)
    }

    /// Appends literal `text`, and closes the open quote where its first word ends.
    fn push_text(&mut self, text: &str) -> Result<(), QuotingError> {
        match text.find(powershell::ends_word) {
            Some(end) if self.has_open_quote => {
                let (word, rest) = text.split_at(end);
                if rest.starts_with(['"', '\'']) {
                    return Err(QuotingError::TouchesQuote);
                }
                // A method call, as in `{{ cell.id }}.Trim()`, is not part of the string.
                let is_call = word.starts_with('.') && rest.starts_with('(');
                let (inside, outside) = if is_call { ("", text) } else { (word, rest) };
                self.text.extend([inside, "\"", outside]);
                self.has_open_quote = false;
            }
            _ => self.text += text,
        }
        Ok(())
    }

    /// Adds a value, and returns the name of the environment variable that will hold it.
    fn add_value(&mut self, value: String) -> String {
        self.values.push(value);
        format!("{VALUE_PREFIX}{}", self.values.len() - 1)
    }

    /// Returns a separate reference to each word, so that each one stays a single argument.
    fn refer_to_each(&mut self, words: &[String], refer: fn(String) -> String) -> String {
        text::join(
            words.iter().map(|word| refer(self.add_value(word.clone()))),
            " ",
        )
    }

    fn posix(&mut self, words: &[String]) -> Result<String, QuotingError> {
        let joined = words.join(" ");
        Ok(match quoting::at_end_of(&self.text) {
            Quoting::None => self.refer_to_each(words, refer_in_any_context),
            Quoting::Double => refer_in_any_context(self.add_value(joined)),
            Quoting::Document { literal: false, .. } => {
                format!("${{{}}}", self.add_value(joined))
            }
            Quoting::Single => format!("'\"${{{}}}\"'", self.add_value(joined)),
            Quoting::Ansi => format!("'\"${{{}}}\"$'", self.add_value(joined)),
            Quoting::Arithmetic if joined.parse::<i64>().is_ok() => joined,
            Quoting::Arithmetic => return Err(QuotingError::NotANumber),
            // The shell expands nothing here, so the value can be pasted in, unless it could end
            // the here-document.
            Quoting::Document { delimiter, .. } => {
                let line_start = self.text.rsplit('\n').next().unwrap_or_default();
                let lines = format!("{line_start}{joined}");
                let could_end = |line: &str| {
                    line.trim_start() == delimiter
                        || (joined.contains('\n')
                            && !line.is_empty()
                            && delimiter.starts_with(line.trim_start()))
                };
                if lines.split('\n').any(could_end) {
                    return Err(QuotingError::EndsDocument(delimiter));
                }
                joined
            }
        })
    }

    fn powershell(&mut self, words: &[String]) -> Result<String, QuotingError> {
        let joined = words.join(" ");
        Ok(match powershell::find_context(&self.text) {
            Context::Single => shell::quote_powershell(&joined),
            Context::LiteralHereString
                if joined
                    .split('\n')
                    .any(|line| line.starts_with(['\'', '‘', '’', '‚', '‛'])) =>
            {
                return Err(QuotingError::EndsDocument("@'".to_owned()));
            }
            Context::LiteralHereString => joined,
            Context::Expandable | Context::Comment => {
                format!("${{env:{}}}", self.add_value(joined))
            }
            Context::Code if words.is_empty() => String::new(),
            Context::Code if self.text.ends_with(['"', '\'']) => {
                return Err(QuotingError::TouchesQuote);
            }
            // Without quotes around the whole word, PowerShell reads `${env:V}.xml` as member
            // access, does not expand `-o${env:V}`, and expands wildcards in the value.
            Context::Code => {
                let start = powershell::find_argument_start(&self.text);
                if let Some(start) = start {
                    self.text.insert(start, '"');
                    self.has_open_quote = true;
                }
                let separator = if start.is_some() { "\" \"" } else { " " };
                let references = words
                    .iter()
                    .map(|word| format!("${{env:{}}}", self.add_value(word.clone())));
                text::join(references, separator)
            }
        })
    }
}

/// Returns a POSIX reference to the variable `name` that is one word inside and outside of double
/// quotes. It is therefore safe even in a construct that `quoting` misreads.
fn refer_in_any_context(name: String) -> String {
    format!("${{{name}+\"${name}\"}}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_never_become_syntax_in_windows_shells() {
        let write = |dialect, script: &str| {
            Script::render(&script.parse().unwrap(), dialect, |_| {
                Ok(vec!["a'; b".into(), "& c".into()])
            })
            .unwrap()
            .text
        };
        assert_eq!(
            write(Dialect::PowerShell, "x -o{{ args }}.xml y"),
            r#"x "-o${env:ENVGRID_VALUE_0}" "${env:ENVGRID_VALUE_1}.xml" y"#
        );
        assert_eq!(
            write(Dialect::PowerShell, "x '{{ args }}'"),
            "x 'a''; b & c'"
        );
        assert_eq!(
            write(Dialect::Cmd, "x \"{{ args }}\""),
            "x \"!ENVGRID_VALUE_0!\""
        );
    }
}
