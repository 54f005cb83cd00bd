//! Tests that the settings of uv, pip, Poetry, PDM and hatch are obeyed, or named in a note.

mod builds;
mod differential;
mod others;
mod uv;

use crate::support::{Package, Project, need};

const BOTH_CELLS: &str = "matrix.requires = ['latest', 'minimal']";

fn app(requirements: &[&str]) -> Package {
    requirements
        .iter()
        .fold(Package::new("app", "1.0"), |package, line| {
            package.requires(line)
        })
}

#[test]
fn a_setting_that_is_not_obeyed_is_named_without_its_value() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0", "2.0"]);
    project
        .source_in(".", app(&["alpha", "lib"]), "[tool.uv]\nresolution = 'lowest'\nnovelty = 1\nlink-mode = 'copy'\nsources.lib.path = 'lib'")
        .source_in("lib", Package::new("lib", "1.0"), "[tool.uv]\nconstraint-dependencies = ['alpha<2']")
        .write("../config/uv/uv.toml", "exclude-newer = '2001-01-01'")
        .manifest("");

    project
        .envgrid("pins")
        .env("XDG_CONFIG_HOME", project.path("../config"))
        .env("APPDATA", project.path("../config"))
        .env("UV_OVERRIDE", "private-file.txt")
        .env("PIP_CONSTRAINT", "private-file.txt")
        .assert_success()
        .assert_stdout_contains("alpha==2.0")
        .assert_stderr_contains("`tool.uv.resolution` is ignored")
        .assert_stderr_contains("`tool.uv.novelty` is ignored, because envgrid does not know it")
        .assert_stderr_contains(
            "`tool.uv.constraint-dependencies` is ignored, because only the root",
        )
        .assert_stderr_contains("`exclude-newer` in uv's configuration outside the project")
        .assert_stderr_contains("UV_OVERRIDE is ignored")
        .assert_stderr_contains("PIP_CONSTRAINT is ignored")
        .assert_output_excludes("link-mode")
        .assert_output_excludes("private-file");
}

#[test]
fn a_changed_setting_makes_the_lock_stale() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0"]);
    project.source_in(".", app(&["alpha"]), "").manifest("");
    project.envgrid("lock").assert_success();

    project.source_in(".", app(&["alpha"]), "[tool.uv]\nlink-mode = 'copy'");
    project.envgrid("lock --check").assert_success();
    for setting in [
        "override-dependencies = ['beta<2']",
        "exclude-dependencies = ['beta']",
        "exclude-newer = '1 week'",
        "build-constraint-dependencies = ['beta<2']",
        "no-build-isolation-package = ['alpha']",
        "torch-backend = 'cpu'",
    ] {
        project.source_in(".", app(&["alpha"]), &format!("[tool.uv]\n{setting}"));
        project
            .envgrid("lock --check")
            .assert_exit_code(1)
            .assert_stderr_contains("stale");
    }
}

#[test]
fn the_default_groups_are_tools_only_if_the_manifest_lists_no_packages() {
    let project = Project::new();
    let groups = "[dependency-groups]\ndev = ['alpha']\ndocs = ['beta']\n";
    let poetry = "[tool.poetry.group.docs]\noptional = true\n[tool.poetry.group.lint.dependencies]\ngamma = '*'";
    for (settings, manifest, expected) in [
        ("", "", "alpha"),
        ("", "deps.tools = []", ""),
        ("", "deps.runtime = ['-e .']", ""),
        ("[tool.uv]\ndev-dependencies = ['gamma']", "", "alpha gamma"),
        ("[tool.uv]\ndefault-groups = ['docs']", "", "beta"),
        ("[tool.uv]\ndefault-groups = 'all'", "", "alpha beta"),
        ("[tool.pdm.scripts]\ntest = 'pytest'", "", "alpha beta"),
        (poetry, "", "alpha gamma"),
        (poetry, "deps.tools = ['--group lint']", "gamma"),
        (
            "[tool.pdm.dev-dependencies]\nlint = ['gamma']",
            "",
            "alpha beta gamma",
        ),
        (
            "[tool.pdm.dev-dependencies]\nlint = ['gamma']",
            "deps.tools = ['--group lint']",
            "gamma",
        ),
    ] {
        project
            .source_in(".", app(&[]), &format!("{groups}{settings}"))
            .manifest(manifest);
        let plan = project.plan("");
        let tools = plan["requirements"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|line| line["role"] == "tools");
        let tools: Vec<_> = tools.map(|line| line["name"].as_str().unwrap()).collect();
        assert_eq!(tools.join(" "), expected, "{settings} {manifest}");
    }
}
