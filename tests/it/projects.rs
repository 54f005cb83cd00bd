//! Tests how the project itself is installed, with its extras and dependency groups.

use crate::support::{Package, Project, need, tools};

#[test]
fn the_project_is_editable_and_its_dependencies_are_direct() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0", "2.0"]);
    project.source(Package::new("app", "1.0").requires("alpha>=1"));
    project.manifest("matrix.requires = ['minimal']");
    assert_eq!(project.installed(""), "alpha==1.0 app==1.0");

    project.write("src/app/__init__.py", "print('edited')");
    assert_eq!(
        project
            .envgrid("exec -- python -c 'import app'")
            .assert_success()
            .stdout,
        "edited\n"
    );
}

#[test]
fn extras_and_groups_take_the_role_of_their_list() {
    let project = need!(Project::runnable());
    for name in ["alpha", "checker", "linter", "typer", "unused"] {
        project.index.releases(name, &["1.0", "2.0"]);
    }
    let app = Package::new("app", "1.0")
        .extra("fast", "alpha>=1")
        .extra("test", "checker>=1")
        .extra("docs", "unused");
    project.source(app).append(
        "pyproject.toml",
        r#"
        [dependency-groups]
        lint = ["linter>=1"]
        dev = [{ include-group = "lint" }, "typer>=1"]
        "#,
    );
    project.manifest(
        r#"
        matrix.requires = ["minimal"]
        deps.runtime = ["-e .[fast]"]
        deps.tools = [".[test]", "--group dev"]
        "#,
    );

    assert_eq!(
        project.installed(""),
        "alpha==1.0 app==1.0 checker==2.0 linter==2.0 typer==2.0"
    );
}

#[test]
fn an_unknown_extra_or_group_is_an_error() {
    let project = Project::new();
    project.source(Package::new("app", "1.0").extra("test", "checker"));
    project.append("pyproject.toml", "[dependency-groups]\nlint = []");

    for (entry, near) in [(".[tests]", "`test`"), ("--group lnit", "`lint`")] {
        project.manifest(&format!("deps.tools = ['{entry}']"));
        project
            .envgrid("plan")
            .assert_exit_code(2)
            .assert_stderr_contains("envgrid.toml:1")
            .assert_stderr_contains(near);
    }
}

#[test]
fn a_project_that_is_not_editable_is_reinstalled_after_an_edit() {
    let project = need!(Project::runnable());
    project.manifest("deps.runtime = ['.']");

    project.source(Package::new("app", "1.0"));
    for word in ["first", "second"] {
        project.write("src/app/__init__.py", &format!("print('{word}')"));
        let output = project
            .envgrid("exec -- python -c 'import app'")
            .assert_success();
        assert_eq!(output.stdout.trim(), word);
    }
}

#[test]
fn a_dynamic_setup_py_is_asked_for_its_dependencies() {
    let project = need!(Project::runnable());
    project
        .index
        .upload(&need!(tools::wheel("setuptools")))
        .releases("alpha", &["1.0", "2.0", "3.0"]);
    project
        .write("app.py", "")
        .write("needs.txt", "alpha>=1")
        .write(
            "setup.py",
            r#"
        from pathlib import Path
        from setuptools import setup

        needs = Path("needs.txt").read_text().split()
        setup(name="app", version="1.0", py_modules=["app"], install_requires=needs)
        "#,
        );
    project.manifest("matrix.requires = ['minimal']");

    project
        .envgrid("plan")
        .assert_success()
        .assert_stdout_contains("dynamic");
    assert_eq!(project.installed(""), "alpha==1.0 app==1.0");

    project.write("needs.txt", "alpha>=2");
    assert_eq!(project.installed(""), "alpha==2.0 app==1.0");
}

#[test]
fn the_checkouts_path_may_have_a_space_and_an_accent() {
    let mut project = need!(Project::runnable());
    project.move_to("mon café");
    project.index.releases("alpha", &["1.0"]);
    project
        .source(Package::new("app", "1.0"))
        .write("dépôt commun/base.txt", "alpha>=1");
    project.manifest(
        r#"
        matrix.requires = ["minimal", "latest"]
        deps.runtime = ["-e .", "-r 'dépôt commun/base.txt'"]

        [[step]]
        name = "tests"
        run = """
        {{ python.executable }} -c 'import alpha, app'
        echo done > {{ cell.dir }}/result
        """
        "#,
    );

    project.envgrid("run").assert_success();
    assert_eq!(project.read(".envgrid/minimal/result"), "done\n");
    assert_eq!(project.read(".envgrid/latest/result"), "done\n");
}
