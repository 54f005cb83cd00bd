//! Builds the `envgrid` commands that messages and reports suggest to the user.

use std::fmt::{self, Display};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::base::{shell, text};

/// The global options that say where the manifest is, as the user wrote them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Location {
    /// The value of `-C`.
    pub directory: Option<String>,
    /// The value of `--config`.
    pub config: Option<String>,
}

/// The location is a global, because any error may need it for its hint.
static LOCATION: OnceLock<Location> = OnceLock::new();

impl Location {
    /// Makes this the location of every command that this process suggests.
    pub fn register(self) {
        LOCATION.get_or_init(|| self);
    }

    pub fn current() -> Self {
        LOCATION.get().cloned().unwrap_or_default()
    }
}

/// A command that the user can paste into a shell, in the directory where envgrid was started.
#[derive(Debug, Clone)]
pub struct CommandLine {
    words: Vec<String>,
    location: Location,
    args: Vec<String>,
}

impl CommandLine {
    /// Starts a command, such as `run` or `ci generate`, that uses the same manifest as this
    /// process.
    pub fn new(command: &str) -> Self {
        Self {
            words: command.split(' ').map(str::to_owned).collect(),
            location: Location::current(),
            args: Vec::new(),
        }
    }

    /// Makes the command use the manifest of another run.
    pub fn at(mut self, location: &Location) -> Self {
        self.location = location.clone();
        self
    }

    pub fn word(mut self, word: impl Display) -> Self {
        self.words.push(word.to_string());
        self
    }

    pub fn flag(self, name: &str, is_set: bool) -> Self {
        if is_set { self.word(name) } else { self }
    }

    /// Adds the option once for each of its values.
    pub fn option(self, name: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        values.into_iter().fold(self, |command, value| {
            match value.to_string() {
                // As a word of its own, this value would be read as another option.
                value if value.starts_with('-') => command.word(format!("{name}={value}")),
                value => command.word(name).word(value),
            }
        })
    }

    /// Sets the arguments after `--`.
    pub fn args(mut self, args: &[String]) -> Self {
        self.args = args.to_vec();
        self
    }

    /// Returns the arguments of the command, without the program.
    pub fn into_words(self) -> Vec<String> {
        let (Location { directory, config }, args) = (self.location.clone(), self.args.clone());
        let command = self.option("-C", directory).option("--config", config);
        [command.flag("--", !args.is_empty()).words, args].concat()
    }
}

impl Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = self.clone().into_words().into_iter();
        write!(
            f,
            "envgrid {}",
            text::join(words.map(|word| quote(&word)), " ")
        )
    }
}

/// Quotes a word for bash, on one line. Where possible, PowerShell reads it in the same way.
fn quote(word: &str) -> String {
    if word.contains(char::is_control) {
        let escape = |c: char| match c {
            '\\' | '\'' => format!("\\{c}"),
            c if c.is_control() => {
                let bytes = c.to_string().into_bytes();
                text::join(bytes.iter().map(|byte| format!("\\x{byte:02x}")), "")
            }
            c => c.to_string(),
        };
        format!("$'{}'", word.chars().map(escape).collect::<String>())
    } else if word.contains('\'') && !word.contains(['"', '$', '`', '\\', '!']) {
        format!("\"{word}\"")
    } else if word.starts_with('@') && !word.contains('\'') {
        // PowerShell would read `@name` as a variable.
        format!("'{word}'")
    } else {
        shell::quote([word])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_stays_one_word_on_one_line() {
        let location = Location {
            directory: Some("my part".into()),
            config: None,
        };
        let command = CommandLine::new("run")
            .at(&location)
            .option("--step", ["-x", "it's"])
            .args(&["", "a\nb'", "@file", "$'"].map(String::from));
        assert_eq!(
            command.to_string(),
            r#"envgrid run --step=-x --step "it's" -C 'my part' -- '' $'a\x0ab\'' '@file' '$'\'''"#
        );
    }
}
