//! Tests the settings of Poetry, PDM and hatch.

use serde_json::json;

use super::{BOTH_CELLS, app};
use crate::support::{Index, Package, Project, get_column, need};

#[test]
fn poetry_dependencies_are_read_from_their_lines() {
    let project = Project::new();
    project
        .source_in("lib", Package::new("lib", "1.0"), "")
        .manifest("deps.runtime = ['.[fast]']")
        .write(
            "pyproject.toml",
            r#"
        [tool.poetry]
        name = "app"
        version = "1.0"
        extras.fast = ["gamma"]
        [tool.poetry.dependencies]
        python = "^3.9"
        alpha = "^1.2"
        beta = [{ version = "~1.2", python = "<3.10" }, { version = "2.*", platform = "linux" }]
        delta = { version = "*", optional = true }
        gamma = { version = ">=1", optional = true }
        lib = { path = "lib", develop = true }
        "#,
        );

    let plan = project.plan("");
    let show = |line: &serde_json::Value| {
        json!([
            line["name"],
            line["specifier"],
            line["marker"],
            line["editable"],
            line["line"]
        ])
    };
    let lines: Vec<_> = plan["requirements"].as_array().unwrap()[1..]
        .iter()
        .map(show)
        .collect();
    assert_eq!(
        json!(lines),
        json!([
            ["alpha", ">=1.2,<2.0", null, false, 7],
            ["beta", ">=1.2,<1.3", "python_version < \"3.10\"", false, 8],
            ["beta", "==2.*", "sys_platform == \"linux\"", false, 8],
            ["lib", "", null, true, 11],
            ["gamma", ">=1", null, false, 10],
        ])
    );
    assert_eq!(plan["dynamic"], false);

    project.append("pyproject.toml", "\nzeta.path = 'gone'");
    project
        .envgrid("plan")
        .assert_exit_code(2)
        .assert_stderr_contains("the dependency `zeta` points to `gone`, which does not exist");
    project.append("pyproject.toml", "\nbroken = '^one'");
    project
        .envgrid("plan")
        .assert_exit_code(2)
        .assert_stderr_contains("invalid dependency `broken`");
}

#[test]
fn a_poetry_union_skips_the_versions_between_its_ranges() {
    let project = need!(Project::runnable());
    project
        .index
        .releases("alpha", &["1.0", "1.5", "2.0", "2.5"]);
    project.manifest(BOTH_CELLS).write(
        "pyproject.toml",
        "[tool.poetry]\npackage-mode = false\ndependencies.alpha = '^1.0 || ^3.0'",
    );

    assert_eq!(project.pins("latest"), json!({ "alpha": "1.5" }));
    assert_eq!(project.pins("minimal"), json!({ "alpha": "1.0" }));
}

#[test]
fn poetry_sources_keep_their_priorities() {
    let project = need!(Project::runnable());
    let private = Index::new().with_login("reader:made-up-hazel");
    private
        .releases("alpha", &["1.0"])
        .releases("beta", &["1.0"]);
    project
        .index
        .releases("alpha", &["2.0"])
        .releases("beta", &["2.0"])
        .releases("gamma", &["2.0"]);
    let pins = |priority: &str, dependencies: &str, details: &str| {
        let text = format!(
            "[project]\nname = 'app'\nversion = '1'\ndependencies = {dependencies}\n\
             [tool.poetry]\npackage-mode = false\ndependencies = {{ {details} }}\n\
             source = [{{ name = 'in-house', url = '{}', priority = '{priority}' }}]",
            private.url()
        );
        project.manifest("").write("pyproject.toml", &text);
        project
            .envgrid("pins")
            .env("POETRY_HTTP_BASIC_IN_HOUSE_USERNAME", "reader")
            .env("POETRY_HTTP_BASIC_IN_HOUSE_PASSWORD", "made-up-hazel")
    };
    let (both, tied) = ("['alpha', 'beta']", "alpha.source = 'in-house'");

    pins("explicit", both, tied)
        .assert_success()
        .assert_stdout_contains("alpha==1.0")
        .assert_stdout_contains("beta==2.0");
    pins("supplemental", both, tied)
        .assert_success()
        .assert_stdout_contains("alpha==1.0")
        .assert_stdout_contains("beta==2.0");
    pins("primary", both, "")
        .assert_success()
        .assert_stdout_contains("alpha==1.0")
        .assert_stdout_contains("beta==1.0");
    pins("primary", "['gamma']", "")
        .assert_exit_code(3)
        .assert_output_excludes("made-up-hazel");
    pins("primary", both, "alpha.source = 'elsewhere'")
        .assert_exit_code(2)
        .assert_stderr_contains("`alpha` names the source `elsewhere`");
    assert!(
        project
            .files_containing(project.outside("cache"), "made-up-hazel")
            .is_empty()
    );
}

#[test]
fn pdm_sources_and_overrides_are_obeyed() {
    let project = need!(Project::runnable());
    let private = Index::new();
    private
        .releases("alpha", &["3.0"])
        .releases("corp-a", &["1.0"]);
    project
        .index
        .releases("alpha", &["2.0"])
        .releases("corp-a", &["9.0"])
        .releases("corp-b", &["9.0"]);
    project
        .index
        .releases("beta", &["1.0", "2.0"])
        .publish(Package::new("gamma", "1.0").requires("corp-b"));
    let write = |requirements: &[&str], resolution: &str| {
        let settings = format!(
            "[tool.pdm]\ndistribution = false\nresolution = {{ {resolution} }}\n\
             source = [{{ name = 'corp', url = '{}', include_packages = ['corp-*'] }}]",
            private.url()
        );
        project
            .source_in(".", app(requirements), &settings)
            .manifest("");
    };

    write(&["alpha", "corp-a", "beta>=2"], "overrides.beta = '1.0'");
    assert_eq!(
        project.pins(""),
        json!({ "alpha": "3.0", "beta": "1.0", "corp-a": "1.0" })
    );
    write(
        &["alpha", "gamma"],
        "respect-source-order = true, excludes = ['corp-b']",
    );
    assert_eq!(project.pins(""), json!({ "alpha": "2.0", "gamma": "1.0" }));
    write(&["gamma"], "");
    project
        .envgrid("pins")
        .assert_exit_code(3)
        .assert_stderr_contains("corp-b matches `corp-*`");
}

#[test]
fn a_placeholder_stands_for_the_directory_of_its_project() {
    let project = Project::new();
    let requirements = [
        "one @ {root:uri}/libs/one",
        "two @ file:///${PROJECT_ROOT}/libs/two",
    ];
    let group =
        "[tool.pdm.dev-dependencies]\ndev = ['-e file:///${PROJECT_ROOT}/libs/three#egg=three']";
    project
        .source_in("my app", app(&requirements), group)
        .manifest("deps.runtime = ['./my app', '--group \"my app/pyproject.toml:dev\"']");
    for name in ["one", "two", "three"] {
        project.source_in(
            &format!("my app/libs/{name}"),
            Package::new(name, "1.0"),
            "",
        );
    }

    let plan = project.plan("");
    assert_eq!(
        get_column(&plan["requirements"], "url")[1..],
        [
            "./my app/libs/one",
            "./my app/libs/two",
            "./my app/libs/three"
        ]
    );
    assert_eq!(plan["requirements"][3]["editable"], true);
}

#[test]
fn every_kind_of_cell_uses_the_stored_credentials_of_poetry_and_pdm() {
    let private = Index::new().with_login("reader:made-up@hazel");
    private.releases("alpha", &["1.0", "2.0"]);
    for (tool, file, table) in [
        ("poetry", "poetry.toml", "http-basic"),
        ("pdm", "pdm.toml", "pypi"),
    ] {
        let project = need!(Project::runnable());
        let pyproject = format!(
            "[project]\nname = 'app'\nversion = '1'\ndependencies = ['alpha>=1']\n\
             [[tool.{tool}.source]]\nname = 'house'\nurl = '{}'",
            private.url()
        );
        project
            .manifest(BOTH_CELLS)
            .write("pyproject.toml", &pyproject)
            .write(
                file,
                &format!("[{table}.house]\nusername = 'reader'\npassword = 'made-up@hazel'"),
            );
        assert_eq!(project.pins("latest"), json!({ "alpha": "2.0" }));
        assert_eq!(project.pins("minimal"), json!({ "alpha": "1.0" }));
    }
}

#[test]
fn pdms_credentials_for_another_url_are_not_sent() {
    let project = need!(Project::runnable());
    let private = Index::new().with_login("reader:made-up-hazel");
    private.releases("alpha", &["1.0"]);
    let pyproject = format!(
        "[project]\nname = 'app'\nversion = '1'\ndependencies = ['alpha']\n\
         [[tool.pdm.source]]\nname = 'pypi'\nurl = '{}'",
        private.url()
    );
    project.manifest("").write("pyproject.toml", &pyproject);
    let resolve = |url: String| {
        let call = project.envgrid("pins").env("PDM_PYPI_URL", url);
        call.env("PDM_PYPI_USERNAME", "reader")
            .env("PDM_PYPI_PASSWORD", "made-up-hazel")
    };
    resolve(project.index.url())
        .assert_exit_code(3)
        .assert_stderr_contains("credentials");
    resolve(private.url())
        .assert_success()
        .assert_stdout_contains("alpha==1.0");
}
