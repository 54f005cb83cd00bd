//! Tests projects that have hatch environments and no manifest.

use crate::support::{Package, Project, get_column, need, tools};

/// A program that appends its arguments to the file `trace`.
const TRACE: &str = "import sys\nprint(*sys.argv[1:], sep='|', file=open('trace', 'a'))";

/// Adds the package `app`, with `config` as its `hatch.toml`.
fn with_hatch(project: Project, config: &str) -> Project {
    let app = Package::new("app", "1.0").requires_python(">=3.8");
    project
        .source(app.requires("alpha>=1").extra("test", "beta"))
        .write("hatch.toml", config)
        .write("trace.py", TRACE);
    for name in ["alpha", "beta", "gamma"] {
        project.index.releases(name, &["1.0", "2.0"]);
    }
    project
}

fn configured(config: &str) -> Project {
    with_hatch(Project::new(), config)
}

fn requirements(project: &Project, name: &str) -> Vec<String> {
    let plan = project.plan(name);
    let mut names = get_column(&plan["requirements"], "name");
    names.sort_unstable();
    names.dedup();
    names.into_iter().map(str::to_owned).collect()
}

#[test]
fn cells_are_selected_by_what_follows_hatch_run() {
    let project = configured(
        r#"
        [envs.default.scripts]
        release = "pytest && twine upload dist/*"
        docs_build = "true"
        [envs.test]
        matrix-name-format = "{variable}{value}"
        matrix = [{ os = ["1", "2"], py = ["312"] }, { python = ["3.7", "pypy3.10"] }]
        scripts = { cov = "coverage run -m pytest", _hidden = "true" }
        [envs.docs]
        detached = true
        scripts.build = "true"
        "#,
    );
    let matrix = ["py312-os1", "py312-os2", "pypy3.10"].map(|name| format!("test.{name}_cov"));
    assert_eq!(project.ids("test:cov"), matrix);
    assert_eq!(project.plan("test.py312-os2:cov")["id"], matrix[1]);
    assert_eq!(project.ids("test.py3.7:release").len(), 1);
    assert_eq!(project.ids("default:release"), ["release"]);
    assert_eq!(project.ids("test:_hidden").len(), 3);
    assert_eq!(project.ids("docs:python"), ["docs_python"]);
    assert_eq!(project.ids("docs:build"), ["docs_build"]);
    assert_eq!(project.ids("default:docs_build"), ["docs_build-2"]);
    project.envgrid("plan docs:release").assert_exit_code(2);
    project
        .envgrid("plan docs:biuld")
        .assert_exit_code(2)
        .assert_stderr_contains("build");
    let defaults = project.envgrid("plan --json").assert_success().json();
    assert_eq!(get_column(&defaults, "id"), matrix);
}

#[test]
fn a_script_that_publishes_is_never_the_default() {
    let project = configured("envs.default.scripts.test = ['pytest', 'hatch publish']");
    assert_eq!(project.plan("")["id"], "guessed-tests");
}

#[test]
fn a_project_that_only_builds_with_hatch_has_no_hatch_setup() {
    let project = configured("version.path = 'a.py'\nenvs.hatch-build.installer = 'uv'");
    project
        .envgrid("list")
        .assert_success()
        .assert_stderr_contains("envgrid init");
}

#[test]
fn templates_and_overrides_decide_the_packages() {
    let project = configured(
        r#"
        [envs.default]
        dependencies = ["gamma"]
        scripts.go = "true"
        [envs.tools]
        skip-install = true
        features = ["test"]
        [envs.grid]
        post-install-commands = ["pip install -q delta"]
        matrix = [{ kind = ["a", "b", "c"] }]
        overrides.matrix.kind.features = [{ value = "test", if = ["a"] }]
        overrides.name."^b$".set-dependencies = []
        overrides.env.MORE.extra-dependencies = ["epsilon"]
        overrides.platform.beos.dependencies = ["never"]
        "#,
    );
    assert_eq!(requirements(&project, "tools:go"), ["beta", "gamma"]);
    assert_eq!(
        requirements(&project, "grid.a:go"),
        ["alpha", "app", "beta", "delta", "gamma"]
    );
    assert_eq!(
        requirements(&project, "grid.b:go"),
        ["alpha", "app", "delta"]
    );
    let plan = || project.envgrid("plan grid.c:go");
    plan().assert_success().assert_output_excludes("epsilon");
    plan()
        .env("MORE", "1")
        .assert_success()
        .assert_stdout_contains("epsilon");
}

#[test]
fn scripts_run_with_their_arguments_and_variables() {
    let project = with_hatch(
        need!(Project::runnable()),
        r#"
        [envs.default]
        env-vars = { OWN = "{env:OUTER:none}-{env_name}" }
        env-exclude = ["HIDDEN"]
        post-install-commands = ["_trace installed"]
        [envs.default.scripts]
        _trace = "python trace.py"
        fail = "python -c 'exit(1)'"
        test = [
            "- fail",
            "_trace {args:'a b' c} {env:FLAGS:}",
            "false; python trace.py $OWN {env:OWN} ${{HIDDEN-unset}} {args:t*.py}",
        ]
        "#,
    );
    project.envgrid("run").env("HIDDEN", "1").assert_success();
    assert_eq!(
        project.take_trace(),
        [
            "installed",
            "a b|c",
            "none-default|none-default|unset|trace.py"
        ]
    );
    let run = project.envgrid("run test -- '$x;'");
    run.env("FLAGS", "-a -b").env("OUTER", "o").assert_success();
    assert_eq!(
        project.take_trace()[1..],
        ["$x;|-a|-b", "o-default|o-default|unset|$x;"]
    );
    project.envgrid("run fail").assert_exit_code(1);
    assert_eq!(project.pins("test-minimal")["alpha"], "1.0");
}

#[test]
fn hatch_test_runs_one_environment_with_its_options() {
    let version = &need!(tools::python()).version;
    let project = with_hatch(
        need!(Project::runnable()),
        &format!(
            r#"
            [envs.hatch-test]
            dependencies = []
            matrix = [{{ python = ["3.99", "{version}"], kind = ["a", "b"] }}]
            parallel = true
            retries = 2
            extra-args = ["-k", "a or b"]
            scripts.run = "python trace.py {{matrix:kind}}{{env:HATCH_TEST_ARGS:}} {{args}}"
            "#
        ),
    );
    project.envgrid("run").assert_success();
    assert_eq!(
        project.take_trace(),
        ["a|-k|a or b|-p|no:randomly|-n|logical|-r|aR|--reruns|2|tests"]
    );
    assert_eq!(project.ids("hatch-test").len(), 4);
}

#[test]
fn a_cell_that_cannot_be_carried_over_refuses_and_the_others_run() {
    let project = with_hatch(
        need!(Project::runnable()),
        r#"
        env = { requires = ["plugin"], collectors.docs.collected = {} }
        envs.default.scripts = { good = "python trace.py", field = "echo {nonsense}" }
        envs.typed.type = "container"
        envs.optioned.plugin-option = 1
        envs.collected = {}
        envs.indexed.env-vars.UV_OVERRIDE = "overrides.txt"
        envs.looped.scripts = { a = "b", b = "a" }
        "#,
    );
    for (name, line, reason) in [
        ("collected:good", 1, "collector `docs`"),
        ("field", 2, "`{nonsense}`"),
        ("typed:good", 3, "`container`"),
        ("optioned:good", 4, "`plugin-option`"),
        ("indexed:good", 6, "`UV_OVERRIDE`"),
        ("looped:a", 7, "calls itself"),
    ] {
        let output = project.envgrid(&format!("run {name}")).assert_exit_code(2);
        output
            .assert_stderr_contains(&format!("hatch.toml:{line}"))
            .assert_stderr_contains(reason);
    }
    project.envgrid("run good").assert_success();
    assert_eq!(project.take_trace().len(), 1);
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    let many = "['0', '1', '2', '3', '4', '5', '6', '7', '8', '9']";
    let huge = format!("envs.a.matrix = [{{ a = {many}, b = {many}, c = {many}, d = {many} }}]");
    for (config, message) in [
        ("envs.a.template = 'defualt'", "did you mean `default`"),
        (
            "envs = { a.template = 'b', b.template = 'a' }",
            "inherits from itself",
        ),
        ("envs.a.features = 'test'", "`features` must be a list"),
        ("envs.a.matrix = [{ python = [3.10] }]", "quote it"),
        (
            "envs.a.overrides.env.A.features = [{ if = ['1'] }]",
            "has no `value`",
        ),
        (&huge, "at most 1000"),
    ] {
        let output = configured(config).envgrid("list").assert_exit_code(2);
        output
            .assert_stderr_contains(message)
            .assert_stderr_contains("hatch.toml");
    }
}

#[test]
fn an_import_has_the_same_cells_and_no_value_of_the_callers() {
    let project = configured(
        r#"
        [envs.test]
        matrix = [{ python = ["3.11", "3.12"] }]
        scripts.run = "pytest {args}"
        overrides.env.KEY.env-vars = "COPY"
        "#,
    );
    let ids = project.ids("");
    let import = project.envgrid("import").env("KEY", "private-value");
    import
        .assert_success()
        .assert_stderr_contains("hatch.toml:4");
    assert!(!project.read("envgrid.toml").contains("private-value"));
    assert_eq!(project.ids(""), ids);
}

#[test]
fn a_pre_install_command_runs_in_the_checkout() {
    let config = r#"
        [envs.default]
        pre-install-commands = ["python trace.py generated"]
        scripts.check = "python trace.py checked"
        "#;
    let project = with_hatch(need!(Project::runnable()), config);
    project.envgrid("run check").assert_success();
    assert_eq!(project.take_trace(), ["generated", "checked"]);
}
