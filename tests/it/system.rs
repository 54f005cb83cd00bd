//! Tests `[system]` with a real prefix from conda-forge, and with fake system package managers.

use std::{env, fs};

use crate::support::conda::online;
use crate::support::{Call, Package, Project, need, sha256, tools};

#[test]
fn a_library_from_conda_forge_is_built_against_recorded_and_reused() {
    let mut project = need!(Project::runnable());
    need!(tools::program("micromamba"));
    need!(tools::program("cc"));
    project.write(
        "main.c",
        "#include <yaml.h>\nint main(void) { return !yaml_get_version_string(); }",
    );
    project.manifest(
        r#"
        system.conda = ["yaml=0.2.5"]
        step = [{ name = "c", run = "cc main.c $LDFLAGS -lyaml -o main && ./main" }]
        "#,
    );
    let racing = [
        online(&project, "sync -v").spawn(),
        online(&project, "sync -v").spawn(),
    ];
    let said: String = racing.map(|call| call.assert_exit_code(0).stderr).concat();
    assert_eq!(said.matches("explicit.txt").count(), 1, "{said}");
    assert!(!project.outside("home/.conda").exists());

    let without_micromamba = |project: &Project, arguments| {
        project
            .envgrid(arguments)
            .env("ENVGRID_MICROMAMBA", "absent")
            .assert_success()
    };
    let records = without_micromamba(&project, "run --json").json();
    let packages = records[0]["system"]["conda"].as_array().unwrap();
    let yaml = packages
        .iter()
        .find(|package| package["name"] == "yaml")
        .unwrap();
    assert_eq!(
        (
            yaml["version"].as_str(),
            yaml["sha256"].as_str().unwrap().len()
        ),
        (Some("0.2.5"), 64)
    );
    assert_eq!(
        project
            .files_containing(".", "conda-v1/")
            .iter()
            .filter(|path| path.ends_with("main"))
            .count(),
        1
    );

    project.now = "2026-09-18T12:00:00Z";
    without_micromamba(&project, "run --offline")
        .assert_stderr_contains("an earlier choice of yaml=0.2.5");
    online(&project, "sync -v")
        .assert_success()
        .assert_stderr_contains("--dry-run")
        .assert_output_excludes("explicit.txt");

    project.manifest("system.conda = ['yaml=99']");
    online(&project, "sync")
        .assert_exit_code(3)
        .assert_stderr_contains("cannot install yaml=99")
        .assert_stderr_contains("does not exist");
}

/// Returns a call whose micromamba has one release of `lib`, with a Python and an activation
/// script.
fn with_release(project: &Project, release: &str, arguments: &str) -> Call {
    let script = r#"
        #!/bin/sh
        case "$*" in *--dry-run*) echo '{"actions": {"LINK": [{"name": "lib", "version": "RELEASE",
            "build": "0", "url": "file:///lib.conda", "sha256": "DIGEST"}]}}'; exit;; esac
        while [ "$1" != --prefix ]; do shift; done
        mkdir -p "$2/bin" "$2/etc/conda/activate.d" && cd "$2"
        printf '#!/bin/sh\necho RELEASE\n' | tee bin/lib-config >bin/python && chmod +x bin/*
        echo 'export LIB_FLAGS="-ours${LIB_FLAGS:+ $LIB_FLAGS}" PYTHONHOME=/x' >etc/conda/activate.d/lib.sh
        "#;
    let script = script
        .replace("RELEASE", release)
        .replace("DIGEST", &sha256(release.as_bytes()));
    project.envgrid(arguments).env(
        "ENVGRID_MICROMAMBA",
        project.script("../micromamba", &script),
    )
}

#[test]
fn activation_extends_the_callers_values_and_stores_none() {
    let project = need!(Project::runnable());
    project.manifest("system.conda = ['lib']");
    let flags = || {
        with_release(&project, "1", "exec -- python -c")
            .arg("import os; print(os.environ['LIB_FLAGS'])")
    };
    assert_eq!(
        flags().env("LIB_FLAGS", "-private").assert_success().stdout,
        "-ours -private\n"
    );
    assert_eq!(flags().assert_success().stdout, "-ours\n");
    assert!(
        project
            .files_containing(project.outside("cache"), "-private")
            .is_empty()
    );
}

#[test]
fn a_change_to_the_prefix_rebuilds_what_was_built_against_it() {
    let project = need!(Project::runnable());
    let build =
        "import os; open('src/built.py', 'w').write('print(%s)' % os.popen('lib-config').read())";
    project
        .index
        .publish(Package::new("alpha", "1.0").on_build(build));
    project.manifest("system.conda = ['lib']\ndeps.runtime = ['alpha']");
    for release in ["1", "2"] {
        let output =
            with_release(&project, release, "exec --refresh -- python -m built").assert_success();
        assert_eq!(output.stdout.trim(), release);
    }
}

#[test]
fn a_prefix_is_not_pruned_while_a_step_uses_it() {
    let project = need!(Project::runnable());
    let prune = format!(
        "'{}' cache prune --all && lib-config",
        env!("CARGO_BIN_EXE_envgrid")
    );
    project.manifest(&format!(
        "system.conda = ['lib']\nstep = [{{ name = 'prune', run = \"{prune}\" }}]"
    ));
    with_release(&project, "1", "run").assert_success();
    project.envgrid("cache prune --all").assert_success();
    assert_eq!(
        fs::read_dir(project.outside("cache/conda-v1"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn a_missing_micromamba_is_explained() {
    let project = need!(Project::runnable());
    project.manifest("system.conda = ['lib']");
    project
        .envgrid("sync")
        .env("PATH", project.outside("empty"))
        .assert_exit_code(3)
        .assert_stderr_contains("ENVGRID_MICROMAMBA");
}

#[test]
fn options_and_other_channels_are_refused_where_they_are_written() {
    let project = Project::new();
    for entry in [
        "conda = ['other::lib']",
        "conda = ['--file=x']",
        "apt = ['-y']",
        "brew = ['a; b']",
    ] {
        project.manifest(&format!("[system]\n{entry}"));
        project
            .envgrid("plan")
            .assert_exit_code(2)
            .assert_stderr_contains("envgrid.toml:2");
    }
}

#[test]
fn the_plan_and_the_key_cover_system_packages() {
    let project = Project::new();
    let key = |manifest| {
        project
            .manifest(manifest)
            .envgrid("key --json")
            .assert_success()
            .stdout
    };
    assert_ne!(key("system.conda = ['a']"), key("system.conda = ['b']"));
    assert_eq!(project.plan("")["system"]["conda"][0], "b");
}

#[cfg(target_os = "linux")]
#[test]
fn apt_packages_are_checked_and_installed_only_on_request() {
    let project = need!(Project::runnable());
    project.write("dpkg", "ii |present|all|1|");
    for (name, body) in [
        ("dpkg-query", "cat dpkg"),
        ("id", "echo 1000"),
        ("sudo", r#"echo sudo >>trace; shift; exec "$@""#),
        (
            "apt-get",
            r#"echo "$*" >>trace; [ -z "$3" ] || echo "ii |$3|all|2|" >>dpkg"#,
        ),
    ] {
        project.script(&format!("bin/{name}"), &format!("#!/bin/sh\n{body}"));
    }
    let path = format!(
        "{}:{}",
        project.path("bin").display(),
        env::var("PATH").unwrap()
    );
    let call = |arguments| project.envgrid(arguments).env("PATH", &path);
    project
        .manifest("system = { apt = ['present', 'absent'], brew = ['other'] }")
        .tests("pass");

    call("run")
        .assert_exit_code(3)
        .assert_stderr_contains("sudo apt-get install -y absent\n")
        .assert_stderr_contains("--install-system");
    assert!(project.take_trace().is_empty());
    let records = call("run --install-system --json").assert_success().json();
    assert_eq!(
        project.take_trace(),
        ["sudo", "update", "sudo", "install -y absent"]
    );
    assert_eq!(
        crate::support::get_column(&records[0]["system"]["apt"], "version"),
        ["1", "2"]
    );
    call("run --install-system").assert_success();
    assert!(project.take_trace().is_empty());
}
