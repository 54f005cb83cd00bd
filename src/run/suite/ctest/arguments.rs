//! Parses the user's ctest command line, as far as is needed to list and select its tests.

use std::ffi::OsString;
use std::path::Path;

/// The meaning of a ctest option to envgrid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The option asks for something other than a run of the tests.
    NoTests,
    /// The option selects tests by name or label. `-I` counts only the tests that such filters
    /// leave.
    Filter,
    /// The option selects tests in a way that would replace envgrid's `-I`, or add to it.
    Selection,
    /// The option names a dashboard's model or step.
    Dashboard,
    Preset,
    Directory,
    Report,
    Other,
}

/// Returns an option's role, and whether it takes a value.
fn classify(option: &str) -> (Role, bool) {
    match option {
        "-N"
        | "--show-only"
        | "--print-labels"
        | "--list-presets"
        | "--build-and-test"
        | "--launch"
        | "-S"
        | "-SP"
        | "--script"
        | "--script-new-process"
        | "--version"
        | "-version"
        | "/V"
        | "-h"
        | "-H"
        | "-help"
        | "-usage"
        | "/?" => (Role::NoTests, false),
        _ if option.starts_with("--help") => (Role::NoTests, false),
        "-R" | "--tests-regex" | "-E" | "--exclude-regex" | "-L" | "--label-regex" | "-LE"
        | "--label-exclude" => (Role::Filter, true),
        "-I" | "--tests-information" | "--tests-from-file" | "--exclude-from-file" => {
            (Role::Selection, true)
        }
        "-U" | "--union" | "--rerun-failed" => (Role::Selection, false),
        "-D" | "--dashboard" | "-T" | "--test-action" | "-M" | "--test-model" => {
            (Role::Dashboard, true)
        }
        "--preset" => (Role::Preset, true),
        "--test-dir" => (Role::Directory, true),
        "--output-junit" => (Role::Report, true),
        _ => (Role::Other, false),
    }
}

/// An option together with its value, or a single word that is not a known option.
#[derive(Debug, Clone)]
struct Argument {
    role: Role,
    words: Vec<OsString>,
    value: OsString,
}

/// The arguments of one call of ctest.
#[derive(Debug, Clone)]
pub struct Arguments {
    options: Vec<Argument>,
    /// The first `--`, and every word after it.
    rest: Vec<OsString>,
}

impl Arguments {
    pub fn parse(words: &[OsString]) -> Self {
        let separator = words.iter().position(|word| word == "--");
        let (words, rest) = words.split_at(separator.unwrap_or(words.len()));
        let mut words = words.iter().cloned();
        let mut options = Vec::new();
        while let Some(word) = words.next() {
            let text = word.to_string_lossy().into_owned();
            let (option, joined) = split(&text);
            let (role, takes_value) = classify(option);
            let next = if takes_value && joined.is_none() {
                words.next()
            } else {
                None
            };
            let value = next
                .clone()
                .or(joined.map(OsString::from))
                .unwrap_or_default();
            // `-D NAME=VALUE` only defines a variable.
            let defines = role == Role::Dashboard && value.as_encoded_bytes().contains(&b'=');
            let role = if defines { Role::Other } else { role };
            options.push(Argument {
                role,
                words: [word].into_iter().chain(next).collect(),
                value,
            });
        }
        Self {
            options,
            rest: rest.to_vec(),
        }
    }

    /// Returns whether ctest runs any tests when it is called with these arguments.
    pub fn runs_tests(&self) -> bool {
        let is_step = |option: &&Argument| !option.words[0].to_str().is_some_and(is_model);
        let mut steps = self.with_role(Role::Dashboard).filter(is_step).peekable();
        self.with_role(Role::NoTests).next().is_none()
            && (steps.peek().is_none()
                || steps.any(|step| step_runs_tests(&step.value.to_string_lossy())))
    }

    pub fn has_preset(&self) -> bool {
        self.with_role(Role::Preset).next().is_some()
    }

    /// Returns the path of the user's own `--output-junit`.
    pub fn report(&self) -> Option<&Path> {
        self.with_role(Role::Report)
            .last()
            .map(|option| Path::new(&option.value))
    }

    /// Returns the path of `--test-dir`.
    pub fn test_directory(&self) -> Option<&Path> {
        self.with_role(Role::Directory)
            .last()
            .map(|option| Path::new(&option.value))
    }

    /// Returns the arguments without the options that select tests, so that only envgrid's `-I`
    /// selects them.
    ///
    /// With a preset, the filters stay, because the preset's own filters would otherwise take their
    /// place.
    pub fn without_selection(&self) -> Self {
        let mut arguments = self.clone();
        arguments.options.retain(|option| {
            option.role != Role::Selection && (option.role != Role::Filter || self.has_preset())
        });
        arguments
    }

    /// Returns the arguments for listing the tests, with envgrid's `extra` arguments added.
    pub fn to_list(&self, extra: &[OsString]) -> Vec<OsString> {
        // `-Q` would hide the list.
        self.words(extra, |option| {
            option.role != Role::Dashboard
                && option.words[0] != "-Q"
                && option.words[0] != "--quiet"
        })
    }

    /// Returns the arguments for running the tests, with envgrid's `extra` arguments added.
    pub fn to_run(&self, extra: &[OsString]) -> Vec<OsString> {
        self.words(extra, |_| true)
    }

    /// Returns the user's options that `keep` accepts, except `--output-junit`, and then `extra`.
    /// ctest uses the last value of an option, so `extra` takes precedence.
    fn words(&self, extra: &[OsString], keep: impl Fn(&Argument) -> bool) -> Vec<OsString> {
        let user_options = self
            .options
            .iter()
            .filter(|option| option.role != Role::Report && keep(option));
        user_options
            .flat_map(|option| &option.words)
            .chain(extra)
            .chain(&self.rest)
            .cloned()
            .collect()
    }

    fn with_role(&self, role: Role) -> impl Iterator<Item = &Argument> {
        self.options
            .iter()
            .filter(move |option| option.role == role)
    }
}

/// Splits a word into an option and its attached value. It understands `--option=value`, and the
/// `-Rvalue` that newer versions of ctest accept.
fn split(word: &str) -> (&str, Option<&str>) {
    if let Some((option, value)) = word
        .split_once('=')
        .filter(|(option, _)| classify(option).0 != Role::Other)
    {
        return (option, Some(value));
    }
    let short = ["-LE", "-L", "-R", "-E", "-I", "-T", "-D", "-M"];
    let joined = short
        .into_iter()
        .find_map(|option| Some((option, word.strip_prefix(option)?)));
    joined
        .filter(|(_, value)| !value.is_empty())
        .map_or((word, None), |(option, value)| (option, Some(value)))
}

fn is_model(word: &str) -> bool {
    matches!(split(word).0, "-M" | "--test-model")
}

/// Returns whether a dashboard's step runs the tests. `ExperimentalTest` does, and `coverage` does
/// not.
fn step_runs_tests(step: &str) -> bool {
    let step = step.to_lowercase();
    let model = ["experimental", "nightly", "continuous"]
        .iter()
        .find_map(|model| step.strip_prefix(model));
    matches!(
        model.unwrap_or(&step),
        "" | "all" | "test" | "memcheck" | "memorycheck"
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split_whitespace().map(OsString::from).collect()
    }

    #[test]
    fn only_some_calls_run_tests() {
        for line in [
            "",
            "-j2 -R -N",
            "-T Test",
            "-D Experimental",
            "-D A=b",
            "-M Nightly -T memcheck",
        ] {
            assert!(Arguments::parse(&words(line)).runs_tests(), "{line}");
        }
        for line in [
            "-N",
            "--show-only=json-v1",
            "--help-full",
            "-S x.cmake",
            "-M Nightly -T Coverage",
        ] {
            assert!(!Arguments::parse(&words(line)).runs_tests(), "{line}");
        }
    }

    #[test]
    fn filters_are_kept_only_with_a_preset() {
        let without_selection = |line| {
            Arguments::parse(&words(line))
                .without_selection()
                .to_run(&words("-I n"))
        };
        assert_eq!(
            without_selection("-R a -LEb -U -I 1,2 --output-junit=x -j 2 -- -R"),
            words("-j 2 -I n -- -R")
        );
        assert_eq!(
            without_selection("--preset p -L a --rerun-failed"),
            words("--preset p -L a -I n")
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_run_of_all_tests_gets_the_arguments_unchanged(
            line in "((-|--|-R|-LE|-I|-D|--preset|=|é|x){1,3} ){0,8}",
        ) {
            prop_assert_eq!(Arguments::parse(&words(&line)).to_run(&[]), words(&line));
        }
    }
}
