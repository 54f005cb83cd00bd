//! Tests locks for interpreters and platforms that this machine does not have.

use crate::support::{Package, Project, need};

const LOCK: &str = "locks/far/pylock.toml";

/// Writes a manifest with one cell. No machine has Python 3.40.
fn cell(project: &Project, keys: &str) {
    project.manifest(&format!(
        "cell.far = {{ {keys}, deps.runtime = ['alpha'] }}"
    ));
}

#[test]
fn the_label_of_a_runner_decides_its_c_library_and_its_macos_release() {
    let project = need!(Project::runnable());
    for (version, platform) in [
        ("1.0", "manylinux_2_17_x86_64"),
        ("1.1", "manylinux_2_34_x86_64"),
        ("1.2", "manylinux_2_39_x86_64"),
        ("2.0", "musllinux_1_2_x86_64"),
        ("2.1", "musllinux_1_2_aarch64"),
        ("3.0", "macosx_11_0_arm64"),
        ("3.1", "macosx_15_0_arm64"),
        ("4.0", "win_arm64"),
    ] {
        let tag = format!("cp340-cp340-{platform}");
        project
            .index
            .publish(Package::new("alpha", version).tag(&tag));
    }
    for (keys, version) in [
        ("os = 'ubuntu-20.04'", "1.0"),
        ("os = 'ubuntu-22.04'", "1.1"),
        ("os = 'ubuntu-latest'", "1.2"),
        ("os = 'alpine', arch = 'x86_64'", "2.0"),
        ("os = ['linux', 'musl', 'arm64']", "2.1"),
        ("os = 'macos-14'", "3.0"),
        ("os = 'macos-15'", "3.1"),
        ("os = 'windows-11-arm'", "4.0"),
    ] {
        cell(&project, &format!("python = '3.40', {keys}"));
        let pins = project
            .envgrid("pins --json")
            .env("MACOSX_DEPLOYMENT_TARGET", "26.0");
        assert_eq!(
            pins.assert_success().json()[0]["packages"]["alpha"],
            version,
            "{keys}"
        );
    }
}

#[test]
fn an_absent_python_is_its_latest_patch_release_unless_the_cell_names_one() {
    let project = need!(Project::runnable());
    let newer = Package::new("alpha", "2.0").requires_python(">=3.40.2");
    project.index.releases("alpha", &["1.0"]).publish(newer);
    for (python, version) in [("3.40", "2.0"), ("cp340", "2.0"), ("3.40.1", "1.0")] {
        cell(&project, &format!("python = '{python}'"));
        assert_eq!(project.pins("")["alpha"], version, "{python}");
    }
}

#[test]
fn a_target_that_uv_cannot_be_told_about_is_refused() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0"]);
    for (keys, message) in [
        ("python = '3.40t'", "envgrid python install 3.40t"),
        ("python = 'pypy3.40'", "envgrid python install pypy3.40"),
        ("python = 'graalpy3.40'", "graalpy3.40"),
        ("python = 'cp340-cp340d'", "cp340-cp340d"),
        ("python = '3.40', os = 'linux-s390x'", "linux on s390x"),
    ] {
        cell(&project, keys);
        project
            .envgrid("lock")
            .assert_exit_code(3)
            .assert_stderr_contains(message);
        assert!(!project.path(LOCK).exists());
    }
}

#[test]
fn a_lock_with_wheels_for_another_c_library_is_stale() {
    let project = need!(Project::runnable());
    for platform in ["manylinux_2_17_x86_64", "musllinux_1_2_x86_64"] {
        let tag = format!("py3-none-{platform}");
        project
            .index
            .publish(Package::new("alpha", "1.0").tag(&tag));
    }
    cell(&project, "python = '3.40', os = 'ubuntu-24.04'");
    project.envgrid("lock").assert_success();

    cell(&project, "python = '3.40', os = 'alpine-x64'");
    project
        .envgrid("lock --check")
        .assert_exit_code(1)
        .assert_stderr_contains("wheels of alpha");
    project.envgrid("lock").assert_success();
    assert!(project.read(LOCK).contains("musllinux"));
}

#[test]
fn a_marker_that_only_the_other_machine_can_answer_gets_a_note() {
    let project = need!(Project::runnable());
    project.write("base.txt", "alpha; platform_release >= '23'");
    project.manifest(
        "cell.far = { python = '3.40', os = 'macos-15', deps.runtime = ['-r base.txt'] }",
    );
    project
        .envgrid("lock")
        .assert_success()
        .assert_stderr_contains("base.txt:1")
        .assert_stderr_contains("platform_release");
}
