//! Helpers that the unit tests share.

use std::path::{Path, PathBuf};

use proptest::test_runner::{Config, RngSeed};

/// Returns a proptest configuration with a fixed seed, so that every run tests the same cases.
pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Returns the absolute form of a path that is relative to the repository's root.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Asserts that a generated file is up to date. If `UPDATE_DOCS` is set, it writes the file first.
#[track_caller]
pub fn assert_up_to_date(name: &str, expected: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(in_repository(name), expected).unwrap();
    }
    let actual = std::fs::read_to_string(in_repository(name)).unwrap_or_default();
    assert!(
        actual == expected,
        "{name} is out of date; `UPDATE_DOCS=1 cargo test --lib` writes it"
    );
}
