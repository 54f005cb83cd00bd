//! The project is built again when something that its build used has changed, and only then.
//! `model` tests the same promise with random edits.

#[cfg(unix)]
mod toolchain;

use std::fs;
use std::process::Command;

use crate::support::tools::{self, Missing};
use crate::support::{Call, Package, Project, need};

/// Returns a project whose build runs `code`, after a first build.
fn built(runtime: &str, code: &str, files: &[&str]) -> Result<Project, Missing> {
    let project = Project::runnable()?;
    project.source(Package::new("app", "1.0").on_build(code));
    project.manifest(&format!("deps.runtime = ['{runtime}']"));
    for file in files {
        project.write(file, "first");
    }

    assert!(builds(&project));
    assert!(!builds(&project));
    Ok(project)
}

#[track_caller]
fn builds(project: &Project) -> bool {
    call_builds(project.envgrid("sync"))
}

#[track_caller]
fn call_builds(call: Call) -> bool {
    call.assert_success().stderr.contains("building app")
}

fn git(project: &Project, arguments: &str) {
    let status = Command::new("git")
        .args(["-c", "user.name=A", "-c", "user.email=a@example.org"])
        .args(arguments.split(' '))
        .current_dir(project.path(""))
        .status();
    assert!(status.unwrap().success());
}

#[test]
fn a_file_that_the_build_read_counts_wherever_it_is() {
    let code = "open('.hidden').read(); open('../shared/VERSION').read()";
    let project = need!(built(
        "-e .",
        code,
        &[".hidden", "../shared/VERSION", "unread"]
    ));
    assert!(!builds(project.write("unread", "other")));
    project.write(".hidden", "other");
    project
        .envgrid("sync")
        .assert_success()
        .assert_stderr_contains(".hidden changed");
    assert!(builds(project.write("../shared/VERSION", "other")));
}

#[test]
fn a_file_that_the_build_looked_for_counts_when_it_appears() {
    let project = need!(built("-e .", "import os; os.path.exists('site.cfg')", &[]));
    project.write("site.cfg", "");
    project
        .envgrid("sync")
        .assert_success()
        .assert_stderr_contains("site.cfg is new");
}

#[test]
fn a_python_program_that_the_build_starts_is_traced_too() {
    let code = "import subprocess, sys
subprocess.check_call([sys.executable, '-c', 'open(\"docs/table.txt\").read()'])";
    let project = need!(built("-e .", code, &["docs/table.txt", "unread"]));
    assert!(!builds(project.write("unread", "other")));
    assert!(builds(project.write("docs/table.txt", "other")));
}

#[cfg(unix)]
#[test]
fn after_another_program_has_run_most_files_count() {
    let files = ["config.h.in", "docs/guide.txt", "tests/test_app.py"];
    let project = need!(built("-e .", "import os; os.system('true')", &files));
    project
        .write("docs/guide.txt", "other")
        .write("tests/test_app.py", "other");
    assert!(!builds(
        project.write("src/app/__init__.py", "edited = True")
    ));
    assert!(builds(project.write("config.h.in", "other")));
    assert!(call_builds(project.envgrid("sync").env("CFLAGS", "-O0")));
}

#[cfg(unix)]
#[test]
fn bindings_follow_the_native_sources_in_the_rest_of_the_repository() {
    let project = need!(Project::runnable());
    project.source(Package::new("app", "1.0").on_build("import os; os.system('true')"));
    project.write("CMakeLists.txt", "add_subdirectory(../core core)");
    project.manifest("").write("../core/core.cpp", "int first;");
    fs::create_dir(project.outside(".git")).unwrap();
    assert!(builds(&project));
    assert!(!builds(&project));
    assert!(builds(project.write("../core/core.cpp", "int other;")));
}

#[test]
fn a_variable_counts_only_if_the_build_looked_it_up() {
    let code = "import os; os.environ.get('WITH_SPEEDUPS'); dict(os.environ); os.environ.copy()";
    let project = need!(built(".", code, &[]));
    assert!(!call_builds(project.envgrid("sync").env("UNREAD", "1")));
    assert!(call_builds(
        project
            .envgrid("sync")
            .env("WITH_SPEEDUPS", "1")
            .env("UNREAD", "1")
    ));
    assert!(!call_builds(
        project
            .envgrid("sync")
            .env("WITH_SPEEDUPS", "1")
            .env("UNREAD", "2")
    ));
}

#[test]
fn the_reports_that_tests_write_cause_no_build() {
    for runtime in ["-e .", "."] {
        let project = need!(built(runtime, "import os; os.listdir('.')", &[]));
        for report in [
            ".coverage",
            "junit.xml",
            "htmlcov/index.html",
            "src/app/__pycache__/a.pyc",
        ] {
            assert!(!builds(project.write(report, "")), "{report}");
        }
        assert!(builds(project.write("second_module.py", "")));
    }
}

#[test]
fn a_file_that_is_saved_during_the_build_causes_another_build() {
    let project = need!(Project::runnable());
    // The build cannot be seen to write the original, as if an editor had done it.
    let code = format!(
        "import os\nif open('settings').read().strip() == 'first': os.truncate({:?}, 2)",
        project.path("settings")
    );
    project.source(Package::new("app", "1.0").on_build(&code));
    project.manifest("").write("settings", "first");
    assert!(builds(&project));
    assert!(builds(&project));
    assert!(!builds(&project));
}

#[test]
fn the_build_follows_its_config_settings_and_the_snapshot_of_its_tools() {
    let mut project = need!(built("-e .", "", &[]));
    project.manifest("deps.runtime = ['-e . --config-settings debug=1']");
    assert!(builds(&project));
    project.now = "2026-03-25T12:00:00Z";
    assert!(builds(&project));
}

#[test]
fn before_build_runs_again_when_its_script_or_its_packages_change() {
    let project = need!(Project::runnable());
    project.index.releases("generator", &["1.0", "2.0"]);
    project
        .source(Package::new("app", "1.0"))
        .write("tools/generate.py", "");
    let manifest =
        "project.before-build = 'python tools/generate.py'\ndeps.tools = ['generator<2']";
    assert!(builds(project.manifest(manifest)));
    assert!(!builds(&project));
    assert!(builds(project.write("tools/generate.py", "pass")));
    assert!(builds(project.manifest(&manifest.replace("<2", ""))));
}

#[test]
fn a_version_from_git_follows_tags_and_uncommitted_changes() {
    let project = need!(Project::runnable());
    need!(tools::program("git"));
    project.index.upload(&need!(tools::wheel("pdm_backend")));
    project.manifest("").write("src/app/__init__.py", "").write(
        "pyproject.toml",
        r#"
        build-system = { requires = ["pdm-backend"], build-backend = "pdm.backend" }
        project = { name = "app", dynamic = ["version"] }
        tool.pdm.version.source = "scm"
        "#,
    );
    let version = || {
        let code = "from importlib.metadata import version; print(version('app'))";
        project
            .envgrid("exec -- python -c")
            .arg(code)
            .assert_success()
            .stdout
            .trim()
            .to_owned()
    };
    for command in ["init -q", "add .", "commit -qm one", "tag v1.0"] {
        git(&project, command);
    }
    assert_eq!(version(), "1.0");
    for command in ["commit -qm two --allow-empty", "tag v2.0"] {
        git(&project, command);
    }
    assert_eq!(version(), "2.0");
    assert!(builds(
        project.write("src/app/__init__.py", "edited = True")
    ));
    assert!(version().starts_with("2.0+d"));
    assert!(!builds(
        project.write("src/app/__init__.py", "edited = 'again'")
    ));
}

#[test]
fn setuptools_does_not_pack_what_only_an_old_build_listed() {
    let project = need!(Project::runnable());
    project.index.upload(&need!(tools::wheel("setuptools")));
    project
        .write("app/__init__.py", "")
        .write("app/data.txt", "")
        .write(
            "pyproject.toml",
            r#"
        build-system = { requires = ["setuptools"], build-backend = "setuptools.build_meta" }
        project = { name = "app", version = "1.0" }
        "#,
        );
    project
        .manifest("deps.runtime = ['.']")
        .envgrid("sync")
        .assert_success();
    assert!(!project.path("app.egg-info").exists());

    project.write("app.egg-info/SOURCES.txt", "app/data.txt");
    project.write("app/__init__.py", "edited = True");
    let code = "import app, os; assert app.edited; print(*os.listdir(app.__path__[0]))";
    project
        .envgrid("exec -- python -I -c")
        .arg(code)
        .assert_success()
        .assert_output_excludes("data.txt");
}

#[test]
fn a_tool_that_needs_another_version_of_the_project_gets_a_note_in_every_run() {
    let project = need!(Project::runnable());
    project.index.releases("app", &["0.5"]);
    project
        .index
        .publish(Package::new("plugin", "1.0").requires("app<1"));
    project.index.publish(
        Package::new("other", "1.0")
            .requires("app>=1")
            .extra("old", "app<1"),
    );
    project.source(Package::new("app", "1.0"));
    project
        .manifest("deps.tools = ['plugin', 'other']")
        .tests("");
    for _ in 0..2 {
        project.envgrid("run").assert_success();
        let notes = project.record("default")["notes"].to_string();
        assert!(
            notes.contains("plugin 1.0 requires app<1") && !notes.contains("other"),
            "{notes}"
        );
    }
}

#[test]
fn a_cell_that_has_no_record_of_its_build_is_built_once_more() {
    let project = need!(built("-e .", "", &[]));
    fs::remove_file(project.path(".envgrid/default/projects-v2.json")).unwrap();
    assert!(builds(&project));
    assert!(!builds(&project));
}

#[test]
fn a_cache_inside_the_checkout_is_not_taken_for_sources_or_build_output() {
    let project = need!(Project::runnable());
    project
        .index
        .publish(Package::new("compiler", "1.0").file("compiler/native.so", ""));
    project.source(Package::new("app", "1.0").build_requires("compiler"));
    project.manifest("").write("core.c", "");
    let sync = || {
        project
            .envgrid("sync")
            .without_env("UV_CACHE_DIR")
            .env("ENVGRID_CACHE_DIR", "ci-cache")
    };
    assert!(call_builds(sync()));
    assert!(!call_builds(sync()));
    let copy = project.path(".envgrid/default/env/projects/app");
    assert!(copy.join("core.c").exists() && !copy.join("ci-cache").exists());
}

#[test]
fn a_variable_counts_if_the_project_looks_it_up_in_a_copy() {
    let code = "import os; [name for name in dict(os.environ) if name.startswith('APP_')]";
    let project = need!(built(".", code, &[]));
    assert!(!call_builds(project.envgrid("sync").env("UNREAD", "1")));
    assert!(call_builds(project.envgrid("sync").env("APP_DEBUG", "1")));
}

#[test]
fn a_new_file_counts_if_the_backends_settings_name_it() {
    let project = need!(built(".", "import os; os.listdir('.')", &[]));
    assert!(builds(project.append(
        "pyproject.toml",
        "[tool.hatch.build]\ninclude = ['*.json']"
    )));
    assert!(!builds(project.write("junit.xml", "")));
    assert!(builds(project.write("rates.json", "")));
}

#[test]
fn hidden_and_ignored_files_count_in_a_directory_that_a_wheels_build_listed() {
    let project = need!(built(
        ".",
        "import os; os.listdir('static')",
        &["static/other"]
    ));
    project
        .write(".gitignore", "*.js")
        .envgrid("sync")
        .assert_success();
    for file in ["static/app.js", "static/.env", "src/app/node_modules/a.js"] {
        assert!(builds(project.write(file, "first")), "{file}");
    }
    assert!(builds(project.write("src/app/node_modules/a.js", "other")));
}

#[cfg(unix)]
#[test]
fn an_editable_install_follows_links_and_the_arguments_of_commands() {
    let code = "import os, tempfile
os.path.exists('current/file')
os.symlink(os.path.abspath('assets/one'), os.path.join(tempfile.mkdtemp(dir='.'), 'one'))
os.system('cat about.py')";
    let files = ["v1/file", "v2/file", "assets/one", "about.py"];
    let project = need!(built("-e .", code, &files));
    for target in ["v1", "v2"] {
        fs::remove_file(project.path("current")).ok();
        std::os::unix::fs::symlink(target, project.path("current")).unwrap();
        assert!(builds(&project), "{target}");
    }
    assert!(builds(project.write("assets/two", "")));
    assert!(builds(project.write("about.py", "other")));
}

#[cfg(unix)]
#[test]
fn a_file_that_another_program_packed_counts_even_in_an_output_directory() {
    let code = "import os; os.system('mkdir -p build/lib; cp dist/*.js build/lib')";
    let project = need!(built(".", code, &["dist/app.js"]));
    assert!(builds(project.write("dist/app.js", "other")));
}
