//! Moves a job's installations to `[deps]`, if that is certain to give the same packages.

use std::path::Path;

use crate::base::shell;
use crate::import::draft::{Setting, Step};
use crate::import::environment::Environment;
use crate::import::packages::install_args;
use crate::manifest::step::On;

/// The programs that a user would run in the checkout, and that need nothing of a CI runner.
const PLAIN_PROGRAMS: [&str; 13] = [
    "black", "coverage", "ctest", "flake8", "isort", "mypy", "pip", "pip3", "pylint", "pytest",
    "python", "python3", "ruff",
];
/// The modules that `python -m` must not run outside a job.
const JOB_MODULES: [&str; 10] = [
    "codecov",
    "coveralls",
    "hatch",
    "nox",
    "pdm",
    "poetry",
    "tox",
    "twine",
    "uv",
    "venv",
];
/// The options of pytest that take no value, so that a path after one of them names tests.
const PYTEST_FLAGS: [&str; 9] = [
    "-q",
    "-ra",
    "-s",
    "-v",
    "-vv",
    "-vvv",
    "-x",
    "--verbose",
    "--doctest-modules",
];

/// Returns the words of each line of `step`, unless a shell would do more than split and run them.
fn split_commands(step: &Step) -> Option<Vec<Vec<String>>> {
    let script = step.run.replace("\\\n", " ");
    let mut commands = Vec::new();
    for line in script
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        // Each placeholder in a job's script stands for one word.
        let line = line.replace("{{ ", "{{\u{1}").replace(" }}", "\u{1}}}");
        let mut quote = None;
        for character in line.chars() {
            match (quote, character) {
                (None, '\'' | '"') => quote = Some(character),
                (Some(opening), _) if opening == character => quote = None,
                (None, ';' | '&' | '|' | '<' | '>' | '(' | '*' | '?' | '~')
                | (None | Some('"'), '$' | '`') => return None,
                _ => {}
            }
        }
        let words = Vec::from_iter(
            shlex::split(&line)?
                .iter()
                .map(|word| word.replace('\u{1}', " ")),
        );
        let is_plain = match Vec::from_iter(words.iter().map(String::as_str))[..] {
            ["git", "submodule", "update", ..] => true,
            [_, "-m", module, ..] if JOB_MODULES.contains(&module) => false,
            [program, ..] => PLAIN_PROGRAMS.contains(&program),
            [] => false,
        };
        commands.push(is_plain.then_some(words)?);
    }
    let stops_at_failure = matches!(step.shell.as_deref(), None | Some("bash" | "sh"));
    (stops_at_failure
        || commands.len() == 1
            && step
                .shell
                .as_deref()
                .is_some_and(|shell| shell.starts_with("bash")))
    .then_some(commands)
}

/// Returns whether the steps only install packages, and then only call Python's usual tools. Such steps
/// can run in the checkout.
pub fn are_plain(steps: &[Step]) -> bool {
    let Some(commands) = steps.iter().map(split_commands).collect::<Option<Vec<_>>>() else {
        return false;
    };
    let mut later = commands
        .iter()
        .flatten()
        .skip_while(|words| is_preparation(words));
    later.all(|words| {
        install_args(words).is_none()
            && words[0] != "git"
            && !words.contains(&"uninstall".to_owned())
    })
}

fn is_preparation(words: &[String]) -> bool {
    let is_query = |word: &String| ["--version", "-V", "freeze", "list"].contains(&word.as_str());
    words[0] == "git" || install_args(words).is_some() || words.last().is_some_and(is_query)
}

/// Returns `environment` with its installations in `[deps]`. Its steps must be plain. Returns `None` if
/// resolving them together could give other packages than running them in turn.
pub fn declare_packages(environment: &Environment, root: &Path) -> Option<Environment> {
    let mut declared = Environment {
        steps: Vec::new(),
        ..environment.clone()
    };
    let names =
        (environment.env.keys()).chain(environment.steps.iter().flat_map(|step| step.env.keys()));
    if names
        .into_iter()
        .any(|name| name.starts_with("PIP_") && name != "PIP_DISABLE_PIP_VERSION_CHECK")
    {
        return None;
    }
    for step in &environment.steps {
        let (cwd, mut remaining) = (step.cwd.as_deref().unwrap_or("."), Vec::new());
        let commands = split_commands(step)?;
        for words in &commands {
            match install_args(words) {
                None if words[0] != "git" => remaining.push(words),
                _ if !step.env.is_empty()
                    || step.allow_failure
                    || step.on != On::Success
                    || cwd.contains("{{") =>
                {
                    return None;
                }
                None => declared
                    .settings
                    .push(Setting::list("project.before-build", [shell::quote(words)])),
                Some(arguments) => declared
                    .packages
                    .add_exact_install(arguments, cwd)
                    .then_some(())?,
            }
        }
        let mut step = step.clone();
        step.shell = None;
        let mut lines = Vec::new();
        for words in remaining {
            lines.push(format_command(words, &root.join(cwd), &mut step));
        }
        step.run = lines.join("\n");
        declared.steps.extend((!lines.is_empty()).then_some(step));
    }
    let installs_project = declared
        .packages
        .runtime
        .iter()
        .any(|line| !line.starts_with("-r"));
    let builds_first = (declared.settings.iter())
        .any(|setting| setting.path.ends_with(&["before-build".to_owned()]));
    (installs_project || !builds_first).then_some(declared)
}

/// Returns a command as a template. A test runner gets `{{ args }}`, whose default is the paths that it had.
fn format_command(words: &[String], cwd: &Path, step: &mut Step) -> String {
    let quote = |word: &String| {
        if word.contains("{{") {
            word.clone()
        } else {
            shell::quote([word])
        }
    };
    let Some(runner) = words
        .iter()
        .position(|word| word == "pytest" || word == "unittest")
    else {
        return Vec::from_iter(words.iter().map(quote)).join(" ");
    };
    let takes_paths = words[runner] == "pytest"
        && step.default_args.is_empty()
        && step.run.matches("pytest").count() == 1;
    let mut kept = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let follows_option = index > runner && {
            let previous = &words[index - 1];
            previous.starts_with('-')
                && !previous.contains('=')
                && !PYTEST_FLAGS.contains(&previous.as_str())
        };
        match takes_paths && index > runner && !follows_option && cwd.join(word).exists() {
            true => step.default_args.push(word.clone()),
            false => kept.push(quote(word)),
        }
    }
    kept.join(" ") + " {{ args }}"
}
