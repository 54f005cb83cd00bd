//! Environments live in the cache, and the checkout links to them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::support::tools::{self, Missing};
use crate::support::{Package, Project, need};

const ENV: &str = ".envgrid/default/env";

fn synced() -> Result<Project, Missing> {
    let project = Project::runnable()?;
    project.index.releases("alpha", &["1.0", "2.0"]);
    project
        .manifest("deps.tools = ['alpha']")
        .envgrid("sync")
        .assert_success();
    Ok(project)
}

fn real_env(project: &Project) -> PathBuf {
    project.path(ENV).canonicalize().unwrap()
}

#[test]
fn a_walk_over_the_checkout_finds_no_package_but_the_path_still_works() {
    let project = need!(synced());
    assert_eq!(
        project.files_containing("", "__version__"),
        Vec::<PathBuf>::new()
    );
    let mut python = Command::new(project.path(ENV).join("bin/python"));
    assert!(
        python
            .args(["-c", "import alpha"])
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn pytest_collects_nothing_from_the_copy_in_which_the_project_is_built() {
    for (location, setting) in [
        ("cache", ""),
        ("checkout", ""),
        ("cache", "project.env-dir = '.tox'"),
    ] {
        let project = need!(crate::support::Pytest::new());
        project.source(crate::support::Package::new("alpha", "1.0"));
        project
            .module("test_a.py", "def test_a(): pass")
            .manifest(&format!(
                "{setting}\ndeps = {{ runtime = ['.'], tools = ['pytest'] }}\n\
             step = [{{ name = 't', run = 'pytest -o norecursedirs=' }}]"
            ));
        let call = project.envgrid("run");
        call.env("ENVGRID_ENV_LOCATION", location).assert_success();
        assert_eq!(project.outcomes(), "test_a=passed");
    }
}

#[test]
fn the_environment_can_be_kept_in_the_checkout() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0"]);
    project.manifest("deps.tools = ['alpha']");
    let sync = |location| {
        project
            .envgrid("sync")
            .env("ENVGRID_ENV_LOCATION", location)
    };
    sync("here")
        .assert_exit_code(2)
        .assert_stderr_contains("cache or checkout");
    sync("checkout").assert_success();
    assert!(!project.path(ENV).is_symlink());

    // This is also how version 1 stored an environment, and it stays in use.
    fs::remove_dir_all(project.outside("cache")).unwrap();
    project.assert_no_update(project.envgrid("sync"));
    assert_eq!(project.installed(""), "alpha==1.0");
}

#[test]
fn a_deleted_cache_is_noticed() {
    let project = need!(synced());
    fs::remove_dir_all(project.outside("cache")).unwrap();
    project
        .envgrid("sync")
        .assert_success()
        .assert_stderr_contains("it was removed");
    assert_eq!(project.installed(""), "alpha==2.0");
}

#[test]
fn a_copy_of_a_checkout_leaves_the_originals_environment_alone() {
    let project = need!(synced());
    let copy = project.outside("copy");
    assert!(
        Command::new("cp")
            .arg("-RP")
            .arg(project.path(""))
            .arg(&copy)
            .status()
            .unwrap()
            .success()
    );
    fs::write(copy.join("envgrid.toml"), "deps.tools = ['alpha<2']").unwrap();
    project.envgrid("sync").current_dir(&copy).assert_success();
    project.assert_no_update(project.envgrid("sync"));
    assert_eq!(project.installed(""), "alpha==2.0");
}

#[test]
fn pruning_removes_an_environment_only_when_its_checkout_is_gone() {
    let project = need!(synced());
    let env = real_env(&project);
    project.envgrid("cache prune --all").assert_success();
    assert!(env.join("pyvenv.cfg").exists());
    fs::remove_dir_all(project.path(".envgrid")).unwrap();
    project.envgrid("cache prune").assert_success();
    assert!(!env.exists());
}

#[test]
fn the_environment_of_a_deleted_checkout_goes_by_itself_after_a_while() {
    let project = need!(synced());
    let first = real_env(&project);
    let recreate = || {
        fs::remove_dir_all(project.path(".envgrid")).unwrap();
        project.envgrid("sync").assert_success();
    };
    recreate();
    assert!(first.exists());

    let yesterday = SystemTime::now() - Duration::from_secs(24 * 60 * 60);
    for directory in ["cache/cells-v1", "cache/locks-v1"] {
        for entry in fs::read_dir(project.outside(directory)).unwrap() {
            fs::File::open(entry.unwrap().path())
                .unwrap()
                .set_modified(yesterday)
                .unwrap();
        }
    }
    recreate();
    assert!(!first.exists());
    assert_eq!(project.installed(""), "alpha==2.0");
}

#[test]
fn a_checkout_with_a_colon_in_its_path_runs_on_the_cells_python() {
    let mut project = need!(synced());
    project.move_to("at 10:00");
    project
        .tests("import alpha")
        .envgrid("run")
        .assert_success();
}

const IN_TOX: &str = "deps.tools = ['alpha']\nproject.env-dir = '.tox'";

#[test]
fn env_dir_holds_the_environment_beside_those_of_other_tools() {
    let project = need!(synced());
    let in_cache = real_env(&project);
    project.write(".tox/default/pyvenv.cfg", "theirs");
    project
        .manifest(IN_TOX)
        .envgrid("sync")
        .assert_success()
        .assert_stderr_contains("`project.env-dir` has changed");
    let env = project.path(".tox/default.envgrid");
    assert_eq!(real_env(&project), env.canonicalize().unwrap());
    assert!(!in_cache.exists());
    project.assert_no_update(project.envgrid("sync"));

    fs::remove_dir_all(&env).unwrap();
    project
        .envgrid("sync")
        .assert_success()
        .assert_stderr_contains("it was removed");
    assert_eq!(project.installed(""), "alpha==2.0");

    project.manifest("").envgrid("sync").assert_success();
    assert!(!env.exists());
    assert_eq!(project.read(".tox/default/pyvenv.cfg"), "theirs\n");
}

#[test]
fn coverage_finds_an_environment_by_its_directory() {
    let project = need!(Project::runnable());
    project.index.upload(&need!(tools::wheel("coverage")));
    project
        .source(Package::new("app", "1.0"))
        .write("check.py", "import app")
        .write(
            ".coveragerc",
            "[run]\nsource_pkgs = app\nparallel = true\n\
             [paths]\nsource =\n src\n .tox/*/lib/*/site-packages",
        )
        .manifest(
            "deps = { runtime = ['.'], tools = ['coverage'] }\nproject.env-dir = '.tox'\n\
             step = [{ name = 'a', run = 'coverage run check.py && coverage combine && coverage report' }]",
        );
    project
        .envgrid("run")
        .assert_success()
        .assert_stderr_contains("src/app/__init__.py");
}

#[test]
fn git_and_builds_ignore_an_environment_in_env_dir() {
    need!(tools::program("git"));
    let project = need!(Project::runnable());
    let walk = "import os; list(os.walk('.')); os.system('true')";
    project
        .source(Package::new("app", "1.0").on_build(walk))
        .manifest("deps.runtime = ['.']\nproject.env-dir = 'envs'\nmatrix.n = [1, 2]");
    project.call("git", "init").assert_success();
    project
        .envgrid("sync n=1")
        .assert_success()
        .assert_stderr_contains("building app");
    project.envgrid("sync n=2").assert_success();
    project.assert_no_update(project.envgrid("sync"));
    let status = project.call("git", "status --short").assert_success();
    status
        .assert_stdout_contains("envgrid.toml")
        .assert_output_excludes("envs");
}

#[test]
fn pruning_removes_from_env_dir_only_what_no_cell_links_to() {
    let project = need!(synced());
    project.write(".tox/py312/pyvenv.cfg", "");
    project.manifest(IN_TOX).envgrid("sync").assert_success();
    let env = real_env(&project);
    project.envgrid("cache prune --all").assert_success();
    assert!(env.join("pyvenv.cfg").exists());
    fs::remove_dir_all(project.path(".envgrid")).unwrap();
    project.envgrid("cache prune").assert_success();
    assert!(!env.exists() && project.path(".tox/py312").exists());

    // A project that runs from its tox file has no manifest that names the directory.
    project.envgrid("sync").assert_success();
    fs::remove_file(project.path("envgrid.toml")).unwrap();
    project.envgrid("cache prune").assert_success();
    assert!(env.exists());
    fs::remove_dir_all(project.path(".envgrid")).unwrap();
    project.envgrid("cache prune").assert_success();
    assert!(!env.exists());
}

#[test]
fn a_copy_of_a_checkout_gets_its_own_environment_in_env_dir() {
    let project = need!(synced());
    project.manifest(IN_TOX).envgrid("sync").assert_success();
    let copy = project.outside("copy");
    project.call("cp", "-RP .").arg(&copy).assert_success();
    project.envgrid("sync").current_dir(&copy).assert_success();
    assert!(copy.join(ENV).read_link().unwrap() != project.path(ENV).read_link().unwrap());
    project.assert_no_update(project.envgrid("sync"));
}

#[test]
fn env_dir_must_be_a_free_directory_in_the_checkout() {
    let project = Project::new();
    for directory in [
        "",
        ".",
        "/envs",
        "a/../..",
        "C:/envs",
        ".envgrid/a",
        "./build",
    ] {
        project
            .manifest(&format!("project.env-dir = '{directory}'"))
            .envgrid("list")
            .assert_exit_code(2)
            .assert_stderr_contains("`env-dir`")
            .assert_stderr_contains("envgrid.toml:1");
    }
}

#[test]
fn coverage_does_not_measure_the_packages_behind_the_link() {
    let project = need!(Project::runnable());
    project.index.upload(&need!(tools::wheel("coverage")));
    project.index.releases("clay", &["1"]);
    project.write("check.py", "import clay").manifest(
        "deps = { runtime = ['clay'], tools = ['coverage'] }\n\
         step = [{ name = 'a', run = 'coverage run -p check.py; python -m coverage run -p check.py; coverage combine; coverage report' }]",
    );
    let output = project.envgrid("run").assert_success();
    output
        .assert_stderr_contains("TOTAL")
        .assert_output_excludes("site-packages");
}

#[test]
fn a_rebuilt_environment_keeps_its_real_path() {
    let project = need!(synced());
    let before = real_env(&project);
    fs::remove_file(before.join("pyvenv.cfg")).unwrap();
    project
        .envgrid("sync")
        .assert_success()
        .assert_stderr_contains("rebuilding");
    assert_eq!(real_env(&project), before);
}
