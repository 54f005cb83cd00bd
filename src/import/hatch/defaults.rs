//! Chooses what a bare `envgrid run` runs, because `hatch run` itself has no default.

use super::config::{DEFAULT, HATCH_TEST};
use super::translate::Translation;

/// Common names for the environment of the tests, and for the script that runs them. The most
/// likely name comes first.
const TEST_ENVIRONMENTS: [&str; 4] = ["test", "tests", "testing", DEFAULT];
const TEST_SCRIPTS: [&str; 8] = [
    "test", "tests", "run", "unit", "no-cov", "cov", "test-cov", "coverage",
];

const TEST_RUNNERS: [&str; 6] = ["pytest", "py.test", "unittest", "nose2", "trial", "stestr"];
/// A script never runs by default if one of these is a word of its name or of its commands.
const RELEASE_WORDS: [&str; 7] = [
    "bump", "deploy", "publish", "push", "release", "twine", "upload",
];

/// Returns the definition and the script that evidently run the project's tests.
pub fn test_script(translations: &[Translation<'_>]) -> Option<(String, String)> {
    let rank = |names: &[&str], name: &str| names.iter().position(|known| *known == name);
    let mut candidates = Vec::new();
    for translation in translations {
        let definition = translation.instance.definition.as_str();
        if definition == HATCH_TEST && translation.scripts.0.contains_key("run") {
            return Some((definition.to_owned(), "run".to_owned()));
        }
        for (script, commands) in &translation.scripts.0 {
            let commands = translation.scripts.expand(commands).unwrap_or_default();
            let lines = commands.iter().map(|command| command.text.as_str());
            let in_commands = lines.flat_map(|line| line.split(|c: char| !is_in_word(c)));
            let words: Vec<&str> = in_commands.collect();
            let in_names = [definition, script].map(|name| name.split(['-', '_']));
            let mut all_words = in_names.into_iter().flatten().chain(words.iter().copied());
            let is_release = all_words.any(|word| RELEASE_WORDS.contains(&word));
            let calls_runner = words.iter().any(|word| TEST_RUNNERS.contains(word));
            let ranks = (
                rank(&TEST_ENVIRONMENTS, definition),
                rank(&TEST_SCRIPTS, script),
            );
            let is_named_test = ranks.0.is_some()
                && (matches!(script.as_str(), "test" | "tests")
                    || script == "run" && definition != DEFAULT);
            let is_evident = is_named_test
                || calls_runner && (ranks.1.is_some() || script.starts_with("test"))
                || calls_runner && ranks.0.is_some() && definition != DEFAULT;
            if is_evident && !is_release && !script.starts_with('_') {
                let ranks = [ranks.0, ranks.1].map(|rank| rank.unwrap_or(usize::MAX));
                candidates.push((ranks, definition, script));
            }
        }
    }
    let (_, definition, script) = candidates.into_iter().min_by_key(|(ranks, ..)| *ranks)?;
    Some((definition.to_owned(), script.clone()))
}

/// Returns whether `c` belongs to a word of a command. A path or an option is a single word.
fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || "-_./".contains(c)
}

/// Returns the definition in which to run the tests if no script does.
pub fn test_environment(is_defined: impl Fn(&str) -> bool) -> &'static str {
    let mut names = TEST_ENVIRONMENTS.into_iter();
    names.find(|name| is_defined(name)).unwrap_or(DEFAULT)
}
