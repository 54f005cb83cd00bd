//! Checks the classification against errors that uv printed.

use super::*;
use crate::base::{files, paths};
use crate::testing::in_repository;

/// The stderr of uv, as `scripts/check/record_uv_errors.py` records it. uv 0.14.0 has the same
/// wording.
const DIRECTORY: &str = "tests/fixtures/uv/0.14.1";

/// Each sample, and the classification that it must get.
const SAMPLES: &[(&str, &str)] = &[
    ("build-invalid-wheel", "Build(invalid)"),
    ("build-locked", "Build(broken)"),
    ("build-noisy", "Build(noisy)"),
    ("build-project", "Build()"),
    ("build-tool-missing", "Build(lonely)"),
    ("build-tool-too-new", "Build(needy)"),
    ("build-tool-undated", "Build(vague)"),
    ("build-transitive", "Build(broken)"),
    ("changed-hash", "ChangedFile"),
    ("changed-oversized", "ChangedFile"),
    ("changed-oversized-resolve", "ChangedFile"),
    ("changed-oversized-sdist", "ChangedFile"),
    ("changed-undersized", "ChangedFile"),
    ("credentials-401", "Credentials"),
    ("credentials-403", "Credentials"),
    ("credentials-file-401", "Credentials"),
    ("disk-full", "Disk"),
    ("disk-full-in-build", "Disk"),
    ("disk-quota", "Disk"),
    ("disk-read-only", "Disk"),
    ("download-build-tool", "Download"),
    ("download-corrupt-resolve", "Download"),
    ("download-corrupt-sdist", "Download"),
    ("download-corrupt-wheel", "Download"),
    ("download-in-backend", "Download"),
    ("download-io-error", "Download"),
    ("network-503", "Network"),
    ("network-cut-file", "Network"),
    ("network-cut-page", "Network"),
    ("network-file-404", "MissingFile"),
    ("network-in-build", "Network"),
    ("network-refused", "Network"),
    ("network-stalled-file", "Network"),
    ("network-timeout", "Network"),
    ("offline-install", "Offline"),
    ("offline-resolve", "Offline"),
    ("other-bad-requirement", "Other"),
    ("unsolvable-conflict", "Unsolvable"),
    ("unsolvable-missing", "Unsolvable"),
    ("unsolvable-too-new", "Unsolvable"),
    ("unsolvable-undated", "Unsolvable"),
    ("unsolvable-urls", "Unsolvable"),
];

fn sample(kind: &str) -> String {
    let path = in_repository(&format!("{DIRECTORY}/{kind}.txt"));
    fs_err::read_to_string(path).unwrap()
}

fn classify(stderr: &str) -> String {
    match Failure::read(stderr) {
        Failure::Unsolvable(_) => "Unsolvable".to_owned(),
        Failure::Build(name, _) => format!("Build({})", text::join(name, "")),
        Failure::Unavailable(outage, _) => format!("{outage:?}"),
        Failure::Other(_) => "Other".to_owned(),
    }
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

#[test]
fn every_recorded_sample_is_classified() {
    let mut checked = BTreeSet::new();
    for (kind, expected) in SAMPLES {
        assert_eq!(classify(&sample(kind)), *expected, "{kind}");
        checked.insert(format!("{kind}.txt"));
    }
    let recorded = files::list(&in_repository(DIRECTORY));
    let recorded: BTreeSet<_> = recorded.iter().map(|path| paths::file_name(path)).collect();
    assert_eq!(recorded, checked);
}

#[test]
fn a_changed_file_names_its_package() {
    for (kind, expected) in [
        ("changed-hash", "replaced"),
        ("changed-oversized", "oversized"),
        ("changed-oversized-sdist", "bloated"),
    ] {
        let failure = Failure::read(&sample(kind));
        assert_eq!(failure.changed_package(), Some(name(expected)));
    }
}

#[test]
fn a_download_error_with_unknown_wording_is_not_a_build_failure() {
    let stderr = "error: Failed to download `alpha==1.0`\n  cause: a new kind of error";
    assert_eq!(classify(stderr), "Download");
}

#[test]
fn a_conflict_names_the_packages_involved() {
    let failure = Failure::read(&sample("unsolvable-conflict"));
    assert!(
        failure
            .mentioned_packages()
            .is_superset(&["alpha", "beta"].map(name).into())
    );
    assert_eq!(failure.dependencies(), [(name("alpha"), name("beta"))]);
    assert_eq!(
        failure.dependent_of(&name("beta")).as_deref(),
        Some("alpha")
    );
}

#[test]
fn a_failed_build_names_its_version_and_its_dependents() {
    let failure = Failure::read(&sample("build-transitive"));
    assert_eq!(failure.version_of(&name("broken")), "1.0".parse().ok());
    assert_eq!(
        failure.chain_to(&name("broken")),
        ["parent", "middle", "broken"].map(name)
    );
}

#[test]
fn packages_that_the_cutoff_excluded_are_named() {
    for kind in ["unsolvable-too-new", "build-tool-too-new"] {
        let failure = Failure::read(&sample(kind));
        assert_eq!(failure.excluded_by_cutoff(), [name("fresh")].into());
    }
    for kind in ["unsolvable-undated", "build-tool-undated"] {
        assert_eq!(undated(&sample(kind)), [name("undated")].into());
    }
}
