//! Tests which package index a cell uses.

use serde_json::json;

use crate::support::{Index, Package, Project, need};

#[test]
fn the_manifests_index_comes_first_and_can_be_limited_to_some_packages() {
    let project = need!(Project::runnable());
    let private = Index::new();
    private
        .releases("alpha", &["1.0"])
        .releases("beta", &["1.0"]);
    project
        .index
        .releases("alpha", &["9.0"])
        .releases("beta", &["9.0"])
        .releases("gamma", &["9.0"]);
    project.manifest(&format!(
        r#"
        [deps]
        runtime = ["alpha", "beta", "gamma"]

        [[deps.index]]
        url = "{}"
        "#,
        private.url()
    ));
    assert_eq!(
        project.pins(""),
        json!({ "alpha": "1.0", "beta": "1.0", "gamma": "9.0" })
    );

    project.append("envgrid.toml", "packages = ['alpha']");
    assert_eq!(project.installed(""), "alpha==1.0 beta==9.0 gamma==9.0");
}

#[test]
fn an_index_in_a_requirements_file_beats_the_callers() {
    let project = need!(Project::runnable());
    let named = Index::new();
    named.releases("alpha", &["1.0"]);
    project.index.releases("alpha", &["9.0"]);
    project.write(
        "requirements.txt",
        &format!("--index-url {}\nalpha", named.url()),
    );
    project.manifest("deps.runtime = ['-r requirements.txt']");

    assert_eq!(project.installed(""), "alpha==1.0");
}

#[test]
fn pips_index_is_used_where_uv_has_none() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0"]);
    project.manifest("deps.runtime = ['alpha']");

    // If envgrid ignores pip's setting, the proxy stops uv from contacting its default index.
    let call = project
        .envgrid("pins --json")
        .without_env("UV_DEFAULT_INDEX");
    let pins = call
        .env("HTTPS_PROXY", project.index.url())
        .assert_success()
        .json();
    assert_eq!(pins[0]["packages"], json!({ "alpha": "1.0" }));
}

#[test]
fn a_package_without_upload_times_is_resolved_without_the_date() {
    let project = need!(Project::runnable());
    let undated = Index::new().without_upload_times();
    undated
        .publish(
            Package::new("alpha", "2.0")
                .requires("beta")
                .requires("gamma"),
        )
        .releases("beta", &["1.0"]);
    project
        .index
        .releases("gamma", &["1.0"])
        .publish(Package::new("gamma", "2.0").uploaded("2026-03-18"));
    let url = undated.url();
    project.manifest(&format!(
        "[deps]\nruntime = ['alpha']\nindex = [{{ url = '{url}' }}]"
    ));

    project
        .envgrid("sync")
        .assert_success()
        .assert_stderr_contains("alpha")
        .assert_stderr_contains("upload time");
    assert_eq!(project.installed(""), "alpha==2.0 beta==1.0 gamma==1.0");
}

#[test]
fn a_password_reaches_the_index_and_nothing_else() {
    const PASSWORD: &str = "open-sesame";
    let private = Index::new().with_login(&format!("ada:{PASSWORD}"));
    private.releases("alpha", &["1.0"]);
    let url_with = |password| private.url().replace("://", &format!("://ada:{password}@"));

    let in_a_file = format!("--index-url {}", url_with("${PASSWORD}"));
    let in_the_manifest = format!("deps.index = [{{ url = '{}' }}]", url_with(PASSWORD));
    for (option, setting, from_the_caller) in [
        (&*in_a_file, "", false),
        ("", &*in_the_manifest, false),
        ("", "", true),
    ] {
        let project = need!(Project::runnable());
        let default = if from_the_caller {
            url_with(PASSWORD)
        } else {
            project.index.url()
        };
        project.manifest("deps.runtime = ['-r base.txt']\nstep = [{ name = 'a', run = 'true' }]");
        project.append("envgrid.toml", setting);

        for (requirement, command, code) in [
            ("alpha", "plan", 0),
            ("alpha", "plan --json", 0),
            ("alpha", "run --json", 0),
            ("alpha>=2", "run", 3),
        ] {
            project.write("base.txt", &format!("{requirement}\n{option}"));
            let call = project.envgrid(command).env("UV_DEFAULT_INDEX", &default);
            call.env("PASSWORD", PASSWORD)
                .assert_exit_code(code)
                .assert_output_excludes(PASSWORD);

            let leaks = project.files_containing("..", PASSWORD);
            assert!(
                leaks.iter().all(|path| path.ends_with("envgrid.toml")),
                "{leaks:#?}"
            );
        }
    }
}

#[test]
fn offline_a_finished_environment_runs_and_a_new_one_is_an_error() {
    let project = need!(Project::runnable());
    project
        .index
        .releases("alpha", &["1.0"])
        .releases("beta", &["1.0"]);
    project.manifest("deps.runtime = ['alpha']\nstep = [{ name = 'tests', run = 'true' }]");
    project.envgrid("sync").assert_success();
    let requests = project.index.requests().len();

    project.envgrid("run --offline").assert_success();
    project.append("envgrid.toml", "deps.tools = ['beta']");
    project
        .envgrid("run")
        .env("ENVGRID_OFFLINE", "1")
        .assert_exit_code(3)
        .assert_stderr_contains("beta");
    assert_eq!(project.index.requests().len(), requests);
}

#[test]
fn a_git_repository_that_cannot_be_fetched_is_named_as_the_cause() {
    let project = need!(Project::runnable());
    need!(crate::support::tools::program("git"));
    project
        .manifest("deps.runtime = ['alpha @ git+file:///no/such/alpha']")
        .envgrid("sync")
        .assert_exit_code(3)
        .assert_stderr_contains("git repository cannot be fetched");
}
