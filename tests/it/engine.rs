//! Tests how envgrid finds or downloads uv.

use crate::support::{Project, need};

#[test]
fn a_named_uv_that_is_missing_is_an_error() {
    let project = need!(Project::runnable());
    let call = project
        .manifest("")
        .envgrid("sync")
        .env("ENVGRID_UV", project.path("absent"));
    call.assert_exit_code(3)
        .assert_stderr_contains("ENVGRID_UV");
}

#[cfg(unix)]
#[test]
fn without_a_usable_uv_one_is_fetched_once_through_pip() {
    use crate::support::tools;

    let project = need!(Project::runnable());
    let wheel = need!(tools::wheel("uv"));
    project.index.releases("alpha", &["1.0"]);
    project
        .manifest("deps.runtime = ['alpha']")
        .script("bin/uv", "#!/bin/sh\necho uv 0.1.0");
    let sync = || {
        project
            .envgrid("sync")
            .without_env("ENVGRID_UV")
            .env("PATH", project.path("bin"))
    };
    let downloads = || {
        let requests = project.index.requests().into_iter();
        requests
            .filter(|r| r.method == "GET" && r.path.starts_with("/files/uv-"))
            .count()
    };

    sync()
        .assert_exit_code(3)
        .assert_stderr_contains("install")
        .assert_stderr_contains("ENVGRID_UV");

    project.index.upload(&wheel);
    sync().assert_success();
    assert_eq!(downloads(), 1);

    project.manifest("deps.runtime = []");
    sync().assert_success();
    assert_eq!(downloads(), 1);
}
