//! With `project.via-sdist`, the wheel is built from the project's sdist. `model` tests with random
//! edits that such a build is never stale.

use std::collections::BTreeSet;
use std::fs;

use crate::support::tools::{self, Missing};
use crate::support::{Package, Project, need};

const VIA_SDIST: &str = "deps.runtime = ['.']\nproject.via-sdist = true\n";
const HATCHLING: &str = "hatchling packaging pathspec pluggy tomli tomlkit trove_classifiers";

/// Returns the project `app`, which is built with the first of `wheels`.
fn project(backend: &str, wheels: &str) -> Result<Project, Missing> {
    let project = Project::runnable()?;
    for name in wheels.split(' ') {
        project.index.upload(&tools::wheel(name)?);
    }
    let requires = wheels.split(' ').next().unwrap();
    let pyproject = format!(
        "build-system = {{ requires = ['{requires}'], build-backend = '{backend}' }}\n\
         project = {{ name = 'app', version = '1.0' }}\n"
    );
    project
        .write("pyproject.toml", &pyproject)
        .write("src/app/__init__.py", "")
        .manifest(VIA_SDIST);
    Ok(project)
}

fn with_setup_py(code: &str) -> Result<Project, Missing> {
    let project = project("setuptools.build_meta", "setuptools")?;
    project.write(
        "setup.py",
        &format!("import setuptools, sys\n{code}\nsetuptools.setup()"),
    );
    Ok(project)
}

#[track_caller]
fn builds(project: &Project) -> bool {
    let output = project.envgrid("sync").assert_success();
    output.stderr.contains("building app")
}

fn names_in(project: &Project, directory: &str) -> BTreeSet<String> {
    let entries = fs::read_dir(project.path(directory)).unwrap();
    entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

#[test]
fn a_file_that_is_missing_from_the_sdist_fails_the_wheel() {
    let project = need!(with_setup_py("open('needed.txt').read()"));
    project.write("needed.txt", "");
    assert!(builds(project.manifest("deps.runtime = ['.']")));
    let fails = || {
        project
            .envgrid("sync")
            .assert_exit_code(3)
            .assert_stderr_contains("needed.txt")
            .assert_stderr_contains(
                "the sdist was built, but the wheel could not be built from it",
            );
    };
    project.manifest(VIA_SDIST);
    fails();
    assert!(builds(project.write("MANIFEST.in", "include needed.txt")));
    assert!(!builds(&project));
    project.write("MANIFEST.in", "");
    fails();
}

#[test]
fn a_failed_sdist_is_named_and_leaves_nothing_behind() {
    let project = need!(with_setup_py(
        "import tarfile\nif 'sdist' in sys.argv: tarfile.open = None"
    ));
    let before = names_in(&project, "");
    project
        .envgrid("sync")
        .assert_exit_code(3)
        .assert_stderr_contains("the sdist could not be built");
    fs::remove_dir_all(project.path(".envgrid")).unwrap();
    assert_eq!(names_in(&project, ""), before);
    assert_eq!(names_in(&project, "src"), ["app".to_owned()].into());
}

#[test]
fn the_files_of_the_sdist_count_and_no_others() {
    let project = need!(with_setup_py(""));
    project
        .write("MANIFEST.in", "include *.txt\ngraft docs")
        .write("docs/guide.md", "first")
        .write("htmlcov/index.html", "first");
    assert!(builds(&project));
    for report in ["junit.xml", "htmlcov/index.html", "htmlcov/new.html"] {
        assert!(!builds(project.write(report, "other")), "{report}");
    }
    for packed in ["docs/guide.md", "docs/new.md", "new.txt"] {
        assert!(builds(project.write(packed, "other")), "{packed}");
    }
    assert!(!builds(&project));
    assert_eq!(names_in(&project, "src"), ["app".to_owned()].into());
    assert!(!project.path("build").exists() && !project.path("app-1.0").exists());
}

#[test]
fn a_file_that_git_stops_tracking_leaves_the_wheel() {
    need!(tools::program("git"));
    let wheels = "setuptools setuptools_scm packaging tomli typing_extensions";
    let project = need!(project("setuptools.build_meta", wheels));
    let pyproject = project.read("pyproject.toml");
    project
        .write(
            "pyproject.toml",
            &pyproject.replace("['setuptools']", "['setuptools', 'setuptools-scm']"),
        )
        .write("src/app/data.txt", "")
        .tests("import app, os; assert 'data.txt' in os.listdir(app.__path__[0])");
    let git = |arguments| project.call("git", arguments).assert_success();
    git("init");
    let commit = "-c user.name=A -c user.email=a@example.org commit -m A";
    git("add src");
    git(commit);
    project.envgrid("run").assert_success();
    assert!(!builds(&project));
    git("rm --cached src/app/data.txt");
    git(commit);
    project
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("building app");
}

#[test]
fn what_runs_leave_in_the_checkout_stays_out_of_the_sdist() {
    let project = need!(project("hatchling.build", HATCHLING));
    let hook = "import os\nfrom hatchling.builders.hooks.plugin.interface import BuildHookInterface\n\
        class Hook(BuildHookInterface):\n def initialize(self, *_):\n  \
        assert not {'.envgrid', '.coverage', 'envs'} & set(os.listdir())";
    project
        .append(
            "pyproject.toml",
            "[tool.hatch.build.targets.wheel.hooks.custom]",
        )
        .write("hatch_build.py", hook)
        .write(".coverage", "first")
        .set("project.env-dir = 'envs'");
    assert!(builds(&project));
    assert!(!builds(project.write(".coverage", "other")));
}

#[test]
fn cells_share_the_sdist_and_a_pure_wheel() {
    let project = need!(project("flit_core.buildapi", "flit_core"));
    let pyproject = project.read("pyproject.toml");
    project
        .write(
            "pyproject.toml",
            &pyproject.replace("'1.0'", "'1.0', description = 'An app'"),
        )
        .set("matrix.n = [1, 2, 3]");
    let calls = |project: &Project| {
        let stderr = project.envgrid("sync -v").assert_success().stderr;
        ["sdist", "wheel"].map(|kind| stderr.matches(&format!("calling build_{kind}")).count())
    };
    assert_eq!(calls(&project), [1, 1]);
    assert_eq!(calls(&project), [0, 0]);

    // The code in a `setup.py` can give each cell another wheel.
    let project = need!(with_setup_py(""));
    project.set("matrix.n = [1, 2]");
    assert_eq!(calls(&project), [1, 2]);
    assert_eq!(calls(&project), [0, 0]);
}

#[test]
fn an_editable_install_needs_no_sdist() {
    // This backend cannot build one.
    let project = need!(Project::runnable());
    project.source(Package::new("app", "1.0"));
    assert!(builds(project.manifest("")));
    assert!(!builds(project.manifest("project.via-sdist = true")));
    project
        .manifest(VIA_SDIST)
        .envgrid("sync")
        .assert_exit_code(3)
        .assert_stderr_contains("no `build_sdist` hook");
}
