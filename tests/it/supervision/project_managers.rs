//! Tests that uv, Poetry and PDM use the cell's environment when a step calls them.

use std::path::Path;

use crate::support::tools::{self, Missing};
use crate::support::{Call, Project, need};

/// Creates a project whose minimal cell has alpha 1.0, and which has a `.venv` of the user's.
fn create_project() -> Result<Project, Missing> {
    let project = Project::runnable()?;
    project.index.releases("alpha", &["1.0", "2.0"]);
    project.index.releases("beta", &["1.0"]);
    project.write(
        "pyproject.toml",
        "
        [project]
        name = 'app'
        version = '1'
        requires-python = '>=3.9'
        dependencies = ['alpha>=1.0']
        [dependency-groups]
        dev = ['beta']
        ",
    );
    project.write(
        "check.py",
        "from importlib.metadata import version\nassert version('alpha') == '1.0'",
    );
    let create = project.call(tools::uv()?, "venv --no-project --python");
    create.arg(&tools::python()?.executable).assert_success();
    Ok(project)
}

fn run_step(project: &Project, program: &Path, command: &str) -> Call {
    project.manifest(&format!(
        "matrix.requires = ['minimal']\ndeps.runtime = ['alpha>=1.0']\n\
         step = [{{ name = 't', run = '''{command}''' }}]"
    ));
    let path = format!("{}:/usr/bin:/bin", program.with_file_name("").display());
    project.envgrid("run").env("PATH", path)
}

fn assert_user_environment_is_empty(project: &Project) {
    assert_eq!(
        project
            .files_containing(project.path(".venv"), "alpha")
            .len(),
        0
    );
}

#[test]
fn uv_keeps_the_pins_and_installs_only_what_is_missing() {
    let (project, uv) = (need!(create_project()), need!(tools::uv()));
    project.write(".python-version", "3.8");
    for command in [
        "uv run python check.py",
        "uv venv --clear && uv sync --python 3.8 && uv run check.py && python -c 'import beta' ",
    ] {
        run_step(&project, &uv, command).assert_success();
        assert_user_environment_is_empty(&project);
    }
}

#[test]
fn another_project_gets_its_own_environment() {
    let (project, uv) = (need!(create_project()), need!(tools::uv()));
    let command = "mkdir ../other && cp pyproject.toml ../other && \
                   uv run --directory ../other python -c 'import beta' && python check.py";
    run_step(&project, &uv, command).assert_success();
    assert!(project.path("../other/.venv").is_dir());
}

#[test]
fn poetry_and_pdm_run_in_the_cell() {
    let project = need!(create_project());
    let user_python = project.path(".venv/bin/python");
    project.write(".pdm-python", &user_python.to_string_lossy());
    for name in ["poetry", "pdm"] {
        let program = need!(tools::locker(name));
        let call = run_step(&project, &program, &format!("{name} run python check.py"));
        call.env("CONDA_DEFAULT_ENV", "base")
            .env("PDM_CHECK_UPDATE", "false")
            .assert_success();
        assert_user_environment_is_empty(&project);
    }
}
