//! Distinguishes the extras that hold development tools from those that hold features.

/// The prefixes that no feature's name is likely to have.
const TOOL_PREFIXES: [&str; 6] = ["test", "lint", "mypy", "pytest", "bench", "typecheck"];
const TOOL_WORDS: [&str; 30] = [
    "check",
    "checks",
    "ci",
    "cov",
    "cover",
    "coverage",
    "dev",
    "devel",
    "develop",
    "developer",
    "development",
    "devtools",
    "doc",
    "docs",
    "doctest",
    "doctests",
    "documentation",
    "enabler",
    "flake8",
    "precommit",
    "pyright",
    "qa",
    "quality",
    "release",
    "ruff",
    "style",
    "type",
    "types",
    "typing",
    "unittest",
];

/// Returns whether a word of the name `extra` shows that it holds tools.
pub fn is_tool_extra(extra: &str) -> bool {
    let extra = extra.to_lowercase().replace("pre-commit", "precommit");
    let mut words = extra.split(|c: char| !c.is_ascii_alphanumeric());
    words.any(|word| {
        TOOL_WORDS.contains(&word) || TOOL_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
    })
}

#[test]
fn a_feature_that_starts_like_a_tool_is_a_feature() {
    for extra in [
        "Tests",
        "unit_test",
        "dev",
        "docs-build",
        "pre-commit",
        "type-checking",
    ] {
        assert!(is_tool_extra(extra), "{extra}");
    }
    for extra in [
        "docker",
        "docx",
        "devices",
        "typer",
        "checkpoint",
        "latest",
        "all",
    ] {
        assert!(!is_tool_extra(extra), "{extra}");
    }
}
