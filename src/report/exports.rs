//! Formats environment variables in the syntax of shells and other tools.

use crate::base::diagnostic::{Error, Result};
use crate::base::{shell, text};
use crate::tools::activation::CMAKE_ARGS;

/// A syntax in which variables can be printed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Sh,
    Fish,
    Powershell,
    Dotenv,
    Json,
    Cmake,
}

/// Formats `changes` as text that sets the variables. A value of `None` unsets its variable, in the
/// formats that support that.
pub fn render(format: Format, changes: &[(&str, Option<&str>)]) -> Result<String> {
    if format == Format::Json {
        let set: serde_json::Value = changes
            .iter()
            .filter_map(|&(name, value)| Some((name, value?)))
            .collect();
        return Ok(format!("{set:#}\n"));
    }
    let mut text: String = changes
        .iter()
        .map(|&(name, value)| line(format, name, value))
        .collect::<Result<_>>()?;
    if format == Format::Cmake {
        let flags = changes
            .iter()
            .find_map(|&(name, value)| value.filter(|_| name == CMAKE_ARGS));
        text += &cache_entries(flags.unwrap_or_default())?;
    }
    Ok(text)
}

/// Converts the `-D` flags in CMake's arguments into `set` commands for a `cmake -C` file.
fn cache_entries(flags: &str) -> Result<String> {
    let words = shlex::split(flags).ok_or_else(|| {
        Error::usage("CMAKE_ARGS has a quote that is never closed")
            .hint("quote it as for a POSIX shell")
    })?;
    let (mut words, mut text) = (words.iter(), String::new());
    while let Some(word) = words.next() {
        let definition = if word == "-D" {
            words.next().map(String::as_str)
        } else {
            word.strip_prefix("-D")
        };
        if let Some((name, value)) = definition.and_then(|definition| definition.split_once('=')) {
            let (name, kind) = name.split_once(':').unwrap_or((name, "STRING"));
            let [name, value, kind] = [name, value, kind].map(quote_cmake);
            text += &format!("set({name} {value} CACHE {kind} \"\" FORCE)\n");
        }
    }
    Ok(text)
}

fn quote_cmake(text: &str) -> String {
    double_quoted(text, "$@").replace('\r', r"\r")
}

/// Puts `text` in double quotes on one line, and escapes each `special` character with a backslash.
fn double_quoted(text: &str, special: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '\n' => r"\n".to_owned(),
        c if c == '"' || c == '\\' || special.contains(c) => format!("\\{c}"),
        c => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// Fails if a shell would not accept `name` as the name of a variable.
pub fn check_name(name: &str) -> Result<()> {
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_word || name.starts_with(|c: char| c.is_ascii_digit()) {
        return Err(Error::usage(format!(
            "`{name}` is not a valid variable name in this format"
        ))
        .hint("use --format json"));
    }
    Ok(())
}

fn line(format: Format, name: &str, value: Option<&str>) -> Result<String> {
    check_name(name)?;
    let quote_fish = |text: &str| format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"));
    Ok(match (format, value) {
        (Format::Sh, Some(value)) if cfg!(windows) && name == "PATH" => {
            format!(
                "export {name}={}\n",
                shell::quote([path_for_git_bash(value)])
            )
        }
        (Format::Sh, Some(value)) => {
            format!("export {name}={}\n", shell::quote([value]))
        }
        (Format::Sh, None) => format!("unset {name}\n"),
        (Format::Fish, Some(value)) => format!("set -gx {name} {}\n", quote_fish(value)),
        (Format::Fish, None) => format!("set -e {name}\n"),
        (Format::Powershell, Some(value)) => {
            format!("$env:{name} = '{}'\n", shell::quote_powershell(value))
        }
        (Format::Powershell, None) => {
            format!("Remove-Item Env:{name} -ErrorAction SilentlyContinue\n")
        }
        (Format::Dotenv, Some(value))
            if value
                .chars()
                .all(|c| c.is_alphanumeric() || "-_./:,+@".contains(c)) =>
        {
            format!("{name}={value}\n")
        }
        (Format::Dotenv, Some(value)) if !value.contains(['\'', '\n', '\r', '\\']) => {
            format!("{name}='{value}'\n")
        }
        (Format::Dotenv, Some(value)) => format!("{name}={}\n", double_quoted(value, "$")),
        (Format::Cmake, Some(value)) => format!("set(ENV{{{name}}} {})\n", quote_cmake(value)),
        (Format::Cmake, None) => format!("unset(ENV{{{name}}})\n"),
        (Format::Dotenv | Format::Json, _) => String::new(),
    })
}

/// Converts a Windows `PATH` to Git Bash's form, such as `C:\a;D:\b` to `/c/a:/d/b`. Git Bash
/// converts it back for the programs that it starts.
fn path_for_git_bash(path: &str) -> String {
    let directory = |directory: &str| match directory.split_once(':') {
        Some((drive, rest)) => format!("/{}{rest}", drive.to_lowercase()),
        None => directory.to_owned(),
    };
    text::join(
        path.replace('\\', "/")
            .split(';')
            .filter(|entry| !entry.is_empty())
            .map(directory),
        ":",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_paths_are_converted_for_git_bash() {
        assert_eq!(
            path_for_git_bash(r"C:\a b;;D:\;\\host\share"),
            "/c/a b:/d/://host/share"
        );
    }

    #[test]
    fn fish_and_powershell_get_literal_text() {
        let rendered =
            |format| render(format, &[("A", Some(r"it's ‘$x’ \")), ("B", None)]).unwrap();
        assert_eq!(
            rendered(Format::Fish),
            "set -gx A 'it\\'s ‘$x’ \\\\'\nset -e B\n"
        );
        assert_eq!(
            rendered(Format::Powershell),
            "$env:A = 'it''s ‘‘$x’’ \\'\nRemove-Item Env:B -ErrorAction SilentlyContinue\n"
        );
    }

    #[test]
    fn only_definitions_become_cache_entries() {
        assert_eq!(
            cache_entries("-GNinja -DA:BOOL=ON -D 'B=x y=z'").unwrap(),
            "set(\"A\" \"ON\" CACHE \"BOOL\" \"\" FORCE)\nset(\"B\" \"x y=z\" CACHE \"STRING\" \"\" FORCE)\n"
        );
        assert!(cache_entries("-DA='b").is_err());
    }
}
