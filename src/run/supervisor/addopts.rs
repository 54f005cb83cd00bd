//! Decides whether the caller's `PYTEST_ADDOPTS` may change which tests run.

use crate::base::host::Vars;

const VARIABLE: &str = "PYTEST_ADDOPTS";

/// The starts of the long options that cannot leave a test out of a run that passes. Any other
/// option may, because plugins add their own.
const HARMLESS_FLAGS: &str = "--cache-clear --cov --disable-pytest-warnings --disable-warnings \
    --exitfirst --failed-first --ff --full-trace --new-first --nf --no-cov --no-header \
    --no-summary --quiet --self-contained-html --showlocals --strict --verbose";
/// The same, for options that take a value.
const HARMLESS_OPTIONS: &str = "--basetemp --capture --code-highlight --color --cov-config \
    --cov-context --cov-fail-under --cov-report --dist --durations --html --junit --log- --maxfail \
    --maxprocesses --numprocesses --pythonwarnings --show-capture --tb --timeout --verbosity";

/// Returns why a step with the variables `step` is partial, if the `caller` makes it so. The reason
/// does not quote the variable, because a record holds no value from the caller.
pub fn partial_reason(caller: &Vars, step: &Vars) -> Option<String> {
    let options = caller.non_empty(VARIABLE)?;
    let reaches_step = step.get(VARIABLE)?.contains(options);
    (reaches_step && !is_harmless(options)).then(|| format!("with the caller's {VARIABLE}"))
}

fn is_harmless(options: &str) -> bool {
    let Some(words) = shlex::split(options) else {
        return false;
    };
    let mut words = words.iter().peekable();
    while let Some(word) = words.next() {
        let is_in = |list: &str| list.split_whitespace().any(|start| word.starts_with(start));
        let short = word.strip_prefix('-').filter(|_| !word.starts_with("--"));
        let takes_value =
            match short.map(|short| short.trim_start_matches(['l', 'q', 's', 'v', 'x'])) {
                Some("") => false,
                Some("p")
                    if words
                        .next_if(|plugin| *plugin == "no:cacheprovider")
                        .is_some() =>
                {
                    false
                }
                Some(rest) if rest.starts_with(['n', 'r', 'W']) => rest.len() == 1,
                None if is_in(HARMLESS_OPTIONS) || word == "--cov" => !word.contains('='),
                None if is_in(HARMLESS_FLAGS) => false,
                _ => return false,
            };
        words.next_if(|value| takes_value && !value.starts_with('-'));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_options_are_harmless() {
        for options in [
            " ",
            "-vv --color=yes",
            "-n auto -rfE --tb short",
            "-p no:cacheprovider -x",
        ] {
            assert!(is_harmless(options), "{options}");
        }
        for options in [
            "-k a",
            "-qm slow",
            "--lf",
            "--co",
            "-v tests/a.py",
            "-n2 a.py",
            "--new",
        ] {
            assert!(!is_harmless(options), "{options}");
        }
    }
}
