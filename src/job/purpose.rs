//! Tells from its words whether a step tests or lints.
//!
//! This only chooses what to run. A verdict never depends on it.

const TEST_RUNNERS: [&str; 14] = [
    "ctest",
    "doctest",
    "nose2",
    "nosetests",
    "nox",
    "py.test",
    "pytest",
    "runtests",
    "runtests.py",
    "stestr",
    "tox",
    "trial",
    "unittest",
    "zope-testrunner",
];
const LINTERS: [&str; 19] = [
    "bandit",
    "basedpyright",
    "black",
    "codespell",
    "flake8",
    "isort",
    "mypy",
    "pre-commit",
    "prek",
    "pycodestyle",
    "pydocstyle",
    "pyflakes",
    "pylint",
    "pyrefly",
    "pyright",
    "ruff",
    "ruff-action",
    "ty",
    "typecheck",
];
/// The first words of commands that name a test or a linter without running it.
const OTHER_PROGRAMS: [&str; 16] = [
    "#", "[", "[[", "cat", "cd", "cp", "echo", "export", "git", "if", "ls", "mkdir", "mv", "psql",
    "rm", "test",
];
const INSTALL_WORDS: [&str; 6] = ["add", "create", "inject", "install", "sync", "--notest"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Other,
    Lint,
    Test,
}

/// Returns the purpose of the step that has this `name` and `script`.
pub fn classify_step(name: &str, script: &str) -> Purpose {
    let script = script.to_lowercase().replace("\\\n", " ");
    let commands = script.split(['\n', ';', '&', '|']);
    let by_script = commands.map(classify_command).max();
    let name = name.to_lowercase();
    let words = Vec::from_iter(name.split(|c: char| !c.is_alphanumeric()));
    let has_word = |starts: &[&str]| {
        (words.iter()).any(|word| starts.iter().any(|start| word.starts_with(start)))
    };
    let prepares = has_word(&["install", "set", "prepar", "build", "creat", "download"])
        || has_word(&["upload", "publish", "report", "cache", "start", "depend"]);
    match by_script {
        Some(purpose @ (Purpose::Lint | Purpose::Test)) => purpose,
        _ if prepares || script.starts_with("uses ") => Purpose::Other,
        _ if has_word(&["lint", "format", "style", "typ"]) => Purpose::Lint,
        _ if has_word(&["test"]) && !script.contains(" install ") => Purpose::Test,
        _ => Purpose::Other,
    }
}

fn classify_command(command: &str) -> Purpose {
    let arguments = Vec::from_iter(command.split_whitespace());
    let Some(program) = arguments.first() else {
        return Purpose::Other;
    };
    if OTHER_PROGRAMS.contains(program) || arguments.iter().any(|word| INSTALL_WORDS.contains(word))
    {
        return Purpose::Other;
    }
    let words =
        Vec::from_iter(command.split(|c: char| c.is_whitespace() || "/:=,'\"@".contains(c)));
    let is_linter = |word: &&str| LINTERS.contains(word) || word.starts_with("lint");
    let has_runner = |excluded: &[&str]| {
        (words.iter()).any(|word| TEST_RUNNERS.contains(word) && !excluded.contains(word))
    };
    // A target or a script such as `test-cov`, `scripts/test` or `run_tests.sh`.
    let names_test = |word: &&str| {
        let mut parts = word.split(['-', '_', '.']);
        !word.starts_with('-') && parts.any(|part| matches!(part, "test" | "tests" | "check"))
    };
    let is_check = words.contains(&"check") && *program != "make";
    if has_runner(&["tox", "nox"]) && *program != "uses" {
        Purpose::Test
    } else if words.iter().any(is_linter) {
        Purpose::Lint
    } else if *program != "uses"
        && !words.contains(&"docs")
        && (has_runner(&[]) || !is_check && words.iter().any(names_test))
    {
        Purpose::Test
    } else {
        Purpose::Other
    }
}

#[test]
fn a_step_is_classified_by_its_commands_and_then_by_its_name() {
    for (name, script, expected) in [
        (
            "Test dependencies",
            "pip install \\\n pytest",
            Purpose::Other,
        ),
        ("", "pip install pytest && python -m pytest", Purpose::Test),
        ("", "test -f dist/a.whl", Purpose::Other),
        ("", "just test-cov", Purpose::Test),
        ("", "./scripts/run_tests.sh", Purpose::Test),
        ("Run the tests", "make ci", Purpose::Test),
        ("Test with mypy", "mypy src tests", Purpose::Lint),
        ("Run linters", "scripts/check", Purpose::Lint),
        ("", "tox -e lint", Purpose::Lint),
        ("", "twine check dist/*", Purpose::Other),
        (
            "Test report",
            "uses someone/test-reporter@v1",
            Purpose::Other,
        ),
    ] {
        assert_eq!(classify_step(name, script), expected, "{script}");
    }
}
