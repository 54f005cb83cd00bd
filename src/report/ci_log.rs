//! Writes logging commands, which are the lines in a job's log that a CI provider acts on. It also
//! changes other text so that a provider cannot mistake it for a command.

use std::borrow::Cow;

use crate::base::host::Provider;
use crate::base::{secret, text};

/// The markers that start a command anywhere in a line, each with a harmless replacement.
const MARKERS: [(&str, &str); 4] = [
    ("##[", "## ["),
    ("##vso[", "## vso["),
    ("section_start:", "section_start :"),
    ("section_end:", "section_end :"),
];

/// Inserts a space into everything in `text` that a provider would treat as a command.
///
/// Colour codes may be removed before the text is printed, which could join the parts of a marker.
/// Text that contains a command therefore loses its colour codes here.
pub fn defuse(text: &str) -> Cow<'_, str> {
    let plain = text::without_colours(text);
    if !has_command(text) && (plain.len() == text.len() || !has_command(&plain)) {
        return Cow::Borrowed(text);
    }
    let plain = MARKERS
        .iter()
        .fold(plain.into_owned(), |text, (marker, harmless)| {
            text.replace(marker, harmless)
        });
    let line = |line: &str| {
        if starts_with_colons(line) {
            line.replacen("::", ": :", 1)
        } else {
            line.to_owned()
        }
    };
    Cow::Owned(plain.split_inclusive(['\n', '\r']).map(line).collect())
}

/// Returns the same JSON value, escaped so that a provider finds no command in its strings.
pub fn defuse_json(json: &str) -> String {
    json.replace("##", r"#\u0023")
}

fn has_command(text: &str) -> bool {
    let find = |marker| memchr::memmem::find_iter(text.as_bytes(), marker);
    let starts_line = |start: usize| {
        let is_indentation = |c: char| c.is_whitespace() && !['\n', '\r'].contains(&c);
        let before = text[..start].trim_end_matches(is_indentation);
        before.is_empty() || before.ends_with(['\n', '\r'])
    };
    MARKERS
        .iter()
        .any(|(marker, _)| find(*marker).next().is_some())
        || find("::").any(starts_line)
}

/// Returns whether `line` starts with `::`, as a GitHub Actions command does.
fn starts_with_colons(line: &str) -> bool {
    line.trim_start().starts_with("::")
}

/// Formats a GitHub Actions command: `::name key=value::text`.
fn github(name: &str, properties: &[(&str, &str)], text: &str) -> String {
    let escape = |text: &str| {
        text.replace('%', "%25")
            .replace('\r', "%0D")
            .replace('\n', "%0A")
    };
    let property = |(key, value): &(&str, &str)| {
        format!(
            "{key}={}",
            escape(value).replace(':', "%3A").replace(',', "%2C")
        )
    };
    let head = format!(
        "{name} {}",
        text::join(properties.iter().map(property), ",")
    );
    format!("::{}::{}", head.trim_end(), escape(text))
}

/// Formats an Azure Pipelines command: `##vso[name key=value]text`.
pub fn azure(name: &str, properties: &[(&str, &str)], text: &str) -> String {
    let escape = |text: &str| {
        text.replace('%', "%AZP25")
            .replace('\r', "%0D")
            .replace('\n', "%0A")
    };
    let property = |(key, value): &(&str, &str)| {
        format!(
            "{key}={}",
            escape(value).replace(';', "%3B").replace(']', "%5D")
        )
    };
    let head = format!(
        "{name} {}",
        text::join(properties.iter().map(property), ";")
    );
    format!("##vso[{}]{}", head.trim_end(), escape(text))
}

/// Makes text from envgrid or from a test safe to put inside a command. It masks secrets, and
/// removes colour codes and nested commands.
fn sanitize(text: &str) -> String {
    defuse(&anstream::adapter::strip_str(&secret::mask_data(text)).to_string()).into_owned()
}

/// A collapsible section of the job's log.
pub struct Group {
    provider: Provider,
    /// The name by which GitLab matches the end of the section to its start.
    name: String,
}

impl Group {
    /// Returns a new group, and the line that opens it.
    pub fn open(provider: Provider, title: &str) -> (Self, String) {
        let title = sanitize(&title.replace(['\n', '\r'], " "));
        let now = jiff::Timestamp::now();
        let name = format!("envgrid_{}", now.as_microsecond());
        let line = match provider {
            Provider::Github => github("group", &[], &title),
            Provider::Azure => format!("##[group]{title}"),
            Provider::Gitlab => {
                format!(
                    "\x1b[0Ksection_start:{}:{name}[collapsed=true]\r\x1b[0K{title}",
                    now.as_second()
                )
            }
        };
        (Self { provider, name }, line)
    }

    /// Returns the line that closes the group.
    pub fn close(self) -> String {
        match self.provider {
            Provider::Github => github("endgroup", &[], ""),
            Provider::Azure => "##[endgroup]".to_owned(),
            Provider::Gitlab => {
                format!(
                    "\x1b[0Ksection_end:{}:{}\r\x1b[0K",
                    jiff::Timestamp::now().as_second(),
                    self.name
                )
            }
        }
    }
}

/// A failure that the provider shows on the run's page and next to the file.
pub struct Annotation {
    pub title: String,
    pub message: String,
    /// The file's path, relative to the root of the repository.
    pub file: Option<String>,
    /// Whether the failure is allowed, in which case it is shown as a warning.
    pub is_allowed: bool,
}

impl Annotation {
    /// Returns the command that creates the annotation. GitLab has no such command, because it
    /// reads failures from the JUnit file.
    pub fn line(&self, provider: Provider) -> Option<String> {
        let level = if self.is_allowed { "warning" } else { "error" };
        let title = sanitize(&self.title);
        let message = sanitize(&self.message);
        let file = self.file.as_deref().map(sanitize);
        let with_file = |file_key, first| {
            let mut properties = vec![first];
            properties.extend(file.as_deref().map(|file| (file_key, file)));
            properties
        };
        match provider {
            Provider::Github => Some(github(
                level,
                &with_file("file", ("title", title.as_str())),
                &message,
            )),
            Provider::Azure => Some(azure(
                "task.logissue",
                &with_file("sourcepath", ("type", level)),
                &format!("{title}: {message}"),
            )),
            Provider::Gitlab => None,
        }
    }
}

/// Formats one entry for the `GITHUB_ENV` or `GITHUB_OUTPUT` file.
pub fn github_entry(name: &str, value: &str) -> String {
    if !value.contains(['\n', '\r']) {
        return format!("{name}={value}\n");
    }
    let mut delimiter = "ENVGRID_END".to_owned();
    while value.contains(&delimiter) {
        delimiter.push('_');
    }
    format!("{name}<<{delimiter}\n{value}\n{delimiter}\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn properties_and_text_are_escaped() {
        assert_eq!(
            github("error", &[("title", "a::b,c")], "5%\nx"),
            "::error title=a%3A%3Ab%2Cc::5%25%0Ax"
        );
        assert_eq!(
            azure("x", &[("k", "a;b]")], "5%\r\n"),
            "##vso[x k=a%3Bb%5D]5%AZP25%0D%0A"
        );
        assert_eq!(
            github_entry("A", "x\nENVGRID_END"),
            "A<<ENVGRID_END_\nx\nENVGRID_END\nENVGRID_END_\n"
        );
    }

    #[test]
    fn ordinary_output_is_not_changed() {
        let text = "\x1b[31mFAILED\x1b[0m test_a.py::test_b ## [1]";
        assert_eq!(defuse(text), text);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn defused_text_contains_no_command(text in "(#|##|:|::|\\[|vso|section_end| |\t|\r|\n|\x1b\\[0m|\x1b\\]|\x07|x){0,12}") {
            let safe = defuse(&text);
            prop_assert!(!has_command(&safe));
            prop_assert!(!has_command(&anstream::adapter::strip_str(&safe).to_string()));
        }
    }
}
