//! Tests that `floors --find --write` changes a floor in each kind of file that can keep one.

use crate::support::tools::Missing;
use crate::support::{Package, Project, need};

const BACKEND: &str = "
[build-system]
requires = []
build-backend = 'backend'
backend-path = ['.']
";

/// Creates a project whose tests need `alpha` 2.0.
fn needing_alpha_2(runtime: &str) -> Result<Project, Missing> {
    let project = Project::runnable()?;
    project.index.releases("alpha", &["1.0", "2.0", "3.0"]);
    project
        .manifest(&format!("matrix.requires = ['minimal']\n{runtime}"))
        .tests("import alpha\nassert alpha.__version__ >= '2'");
    Ok(project)
}

/// Checks that the only change to `path` is from `FLOOR` as 1.0 to `FLOOR` as 2.0.
#[track_caller]
fn assert_raised(project: &Project, path: &str, text: &str) {
    project.write_bytes(path, text.replace("FLOOR", "1.0"));
    project.envgrid("floors --find --write").assert_success();
    assert_eq!(project.read(path), text.replace("FLOOR", "2.0"));
}

#[test]
fn in_poetrys_table() {
    let project = need!(needing_alpha_2(""));
    project.source(Package::new("app", "1.0").requires("alpha>=1.0"));
    let table = "[tool.poetry]\nname = 'app'\nversion = '1.0'\n\n[tool.poetry.dependencies]\n\
                 python = '>=3.6'\nAlpha = { version = \">=FLOOR,<4\" }  # since 1.0\n";
    assert_raised(&project, "pyproject.toml", &format!("{table}{BACKEND}"));
}

#[test]
fn in_an_extra_and_not_in_another() {
    let project = need!(needing_alpha_2("deps.runtime = ['-e .[fast]']"));
    project.source(Package::new("app", "1.0").extra("fast", "alpha>=1.0"));
    let table = "[project]\nname = 'app'\nversion = '1.0'\n[project.optional-dependencies]\n\
                 docs = ['alpha>=1.0']\nfast = ['alpha>=FLOOR']\n";
    assert_raised(&project, "pyproject.toml", &format!("{table}{BACKEND}"));
}

#[test]
fn in_a_dependency_group() {
    let project = need!(needing_alpha_2("deps.runtime = ['--group run']"));
    let groups = "[dependency-groups]\nbase = [\"alpha >= FLOOR\"]\n\
                  run = [{ include-group = 'base' }]\n";
    assert_raised(&project, "pyproject.toml", groups);
}

#[test]
fn in_a_workspace_member() {
    let project = need!(needing_alpha_2(""));
    let member = Package::new("core", "1.0").requires("alpha>=1.0");
    project.source_in("core", member, "").source_in(
        ".",
        Package::new("app", "1.0").requires("core"),
        "[tool.uv]\nworkspace.members = ['core']\nsources.core.workspace = true",
    );
    let text = project.read("core/pyproject.toml");
    let text = text.replace("alpha>=1.0", "alpha>=FLOOR");
    assert_raised(&project, "core/pyproject.toml", &text);
}

#[test]
fn in_setup_cfg() {
    let project = need!(needing_alpha_2(""));
    project
        .source(Package::new("app", "1.0").requires("alpha>=1.0"))
        .write("pyproject.toml", BACKEND);
    let text = "[metadata]\nname = app\n# alpha>=1.0 is enough\n[options]\n\
                install_requires =\n    alpha >= FLOOR\n";
    assert_raised(&project, "setup.cfg", text);
}

#[test]
fn a_line_that_cannot_be_changed_is_printed_and_the_others_are_written() {
    let project = need!(needing_alpha_2("deps.runtime = ['-r in.txt']"));
    project.index.releases("beta", &["1.0", "2.0"]);
    project
        .write("in.txt", "alpha>=${OLDEST}\nbeta>=1.0")
        .append("tests.py", "import beta\nassert beta.__version__ >= '2'");
    project
        .envgrid("floors --find --write")
        .env("OLDEST", "1.0")
        .assert_exit_code(2)
        .assert_stderr_contains("write `alpha>=2.0` there yourself");
    assert_eq!(project.read("in.txt"), "alpha>=${OLDEST}\nbeta>=2.0\n");
}

#[test]
fn a_requirement_without_a_floor_is_offered_one() {
    let project = need!(needing_alpha_2("deps.runtime = ['-r in.txt']"));
    project.write("in.txt", "alpha");
    project
        .envgrid("floors --find --write")
        .assert_success()
        .assert_stderr_contains("known to pass: alpha>=3.0");
    assert_eq!(project.read("in.txt"), "alpha\n");
    project
        .envgrid("floors --find --lower --write")
        .assert_success();
    assert_eq!(project.read("in.txt"), "alpha>=2.0\n");
}

#[test]
fn a_forced_pin_is_reported_once() {
    let project = need!(needing_alpha_2(
        "deps = { runtime = ['alpha>=1.0'], pin = ['alpha==2.0'] }"
    ));
    let output = project.envgrid("run").assert_success();
    let about_the_pin = |line: &&str| line.contains("alpha") && line.contains("pin");
    let lines = output.stderr.lines().filter(about_the_pin);
    assert_eq!(lines.count(), 1, "{output}");
}

#[cfg(unix)]
#[test]
fn an_edited_file_keeps_its_owner_its_mode_and_its_links() {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

    let project = need!(needing_alpha_2("deps.runtime = ['-r link.txt']"));
    let path = project.write("real.txt", "").path("real.txt");
    symlink("real.txt", project.path("link.txt")).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    // Only root can give the file away. For other users, the test compares their own ids.
    chown(&path, Some(4321), Some(4322)).ok();
    let read_ownership = || {
        let metadata = path.metadata().unwrap();
        (metadata.uid(), metadata.gid(), metadata.mode())
    };
    let expected = read_ownership();
    assert_raised(&project, "real.txt", "alpha>=FLOOR\n");
    assert_eq!(read_ownership(), expected);

    fs::hard_link(&path, project.path("twin.txt")).unwrap();
    assert_raised(&project, "real.txt", "alpha>=FLOOR\n");
    assert_eq!(project.read("twin.txt"), "alpha>=2.0\n");
    assert_eq!(read_ownership(), expected);
    assert!(project.path("link.txt").is_symlink());
}
