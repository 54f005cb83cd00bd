//! Tests the key `cache.remote` and the commands `cache push` and `cache pull`.

use std::fs;

use serde_json::json;

use crate::cache::asset;
use crate::support::{Minio, Package, Project, Response, Server, need};

/// Creates a project with an asset and a package that needs a compiler. Each build of the package
/// adds a line to the trace file.
fn project_to_share(project: &Project, remote: &str, size: usize) {
    let trace = project.path("trace");
    project.index.publish(Package::new("slow", "1.0").on_build(&format!(
        "import os\nassert os.environ.get('CC') != 'false'\nprint('built', file=open({trace:?}, 'a'))"
    )));
    project.manifest(&asset(project, "data", size).0);
    project.set(&format!(
        "deps.runtime = ['slow']\ncache.remote = '{remote}'"
    ));
    project.tests(&format!(
        "import os, slow\nassert os.path.getsize(os.environ['ENVGRID_ASSET_DATA']) == {size}"
    ));
}

/// Simulates a new machine, where only the remote cache has the results of earlier commands.
fn new_machine(project: &Project) {
    project.envgrid("cache prune --all").assert_success();
    for directory in [
        project.outside("cache"),
        project.outside("uv-cache"),
        project.path(".envgrid"),
    ] {
        fs::remove_dir_all(directory).ok();
    }
    project.take_trace();
}

fn take_origins_down(project: &Project) {
    project.index.go_down("/");
    fs::remove_file(project.path("data")).unwrap();
}

#[test]
fn an_empty_cache_gets_an_asset_and_a_wheel_from_minio() {
    let (project, minio) = (need!(Project::runnable()), need!(Minio::start()));
    // The file is large enough to need a multipart upload.
    project_to_share(&project, "s3://shared/a team", 33 << 20);
    let envgrid = |arguments| {
        let variables = minio.variables().into_iter();
        variables.fold(project.envgrid(arguments), |call, (name, value)| {
            call.env(name, value)
        })
    };
    let everything = json!(["the asset data", "the resolution", "the wheel of slow"]);
    envgrid("run").assert_success();
    assert!(project.list_note_kinds("default").is_empty());
    envgrid("cache push")
        .env("AWS_SECRET_ACCESS_KEY", "mistaken")
        .assert_exit_code(3)
        .assert_stderr_contains("403");
    assert_eq!(
        envgrid("cache push --json").assert_success().json()[0]["copied"],
        everything
    );
    assert_eq!(
        envgrid("cache push --json").assert_success().json()[0]["present"],
        everything
    );

    take_origins_down(&project);
    new_machine(&project);
    envgrid("run -v")
        .env("CC", "false")
        .assert_success()
        .assert_output_excludes(Minio::PASSWORD);
    assert!(project.take_trace().is_empty());

    new_machine(&project);
    assert_eq!(
        envgrid("cache pull --json").assert_success().json()[0]["copied"],
        everything
    );
    project
        .envgrid("run --offline")
        .env("CC", "false")
        .assert_success();
    assert!(project.take_trace().is_empty());
}

#[test]
fn a_pushed_directory_can_be_served_read_only() {
    let project = need!(Project::runnable());
    project_to_share(&project, "{{ env.SHARED }}", 8);
    let directory = project.outside("remote");
    project
        .envgrid("run")
        .assert_success()
        .assert_stderr_contains("not set");
    project
        .envgrid("cache push")
        .env("SHARED", &directory)
        .assert_success();
    let server = Server::start(
        move |request| match fs::read(directory.join(&request.path[1..])) {
            Ok(content) => Response::ok("application/octet-stream", content),
            Err(_) => Response::status(404),
        },
    );
    take_origins_down(&project);
    new_machine(&project);
    project
        .envgrid("run")
        .env("SHARED", server.url("/"))
        .env("CC", "false")
        .assert_success();
    project
        .envgrid("cache push")
        .env("SHARED", server.url("/"))
        .assert_exit_code(2)
        .assert_stderr_contains("read-only");
}

#[test]
fn a_damaged_object_is_not_used_and_a_push_repairs_it() {
    let project = need!(Project::runnable());
    project_to_share(&project, "../remote", 8);
    project.envgrid("run").assert_success();
    for name_length in [64, 32] {
        project.envgrid("cache push").assert_success();
        for file in project.files_containing("../remote", "") {
            if file.file_name().unwrap().len() == name_length {
                fs::write(file, "{}").unwrap();
            }
        }
        new_machine(&project);
        project
            .envgrid("cache pull")
            .assert_success()
            .assert_stderr_contains("is damaged");
        project.envgrid("run").assert_success();
        assert!(!project.take_trace().is_empty());
    }
    project.envgrid("cache push").assert_success();
    new_machine(&project);
    project.envgrid("run").env("CC", "false").assert_success();
    assert!(project.list_note_kinds("default").is_empty());
}

#[test]
fn a_wheel_is_shared_only_between_equal_builds() {
    let project = need!(Project::runnable());
    project_to_share(&project, "../remote", 8);
    project.set("deps.package.slow.build-env.FLAVOUR = '{{ env.FLAVOUR }}'");
    project
        .envgrid("sync")
        .env("FLAVOUR", "cpu")
        .assert_success();
    project
        .envgrid("cache push")
        .env("FLAVOUR", "cpu")
        .assert_success();
    for (flavour, is_built) in [("cpu", false), ("gpu", true)] {
        new_machine(&project);
        project
            .envgrid("sync")
            .env("FLAVOUR", flavour)
            .assert_success();
        assert_eq!(!project.take_trace().is_empty(), is_built, "{flavour}");
    }
}

#[test]
fn a_remote_that_is_down_causes_only_one_warning() {
    let (project, server) = (
        need!(Project::runnable()),
        Server::start(|_| Response::status(501)),
    );
    project_to_share(&project, "s3://shared", 8);
    project
        .envgrid("fetch")
        .env("AWS_ENDPOINT_URL", server.url("/"))
        .assert_success();
    for command in ["run", "cache push"] {
        let output = project
            .envgrid(command)
            .env("AWS_ENDPOINT_URL", server.url("/"))
            .assert_success();
        assert_eq!(
            output.stderr.matches("501 Not Implemented").count(),
            1,
            "{}",
            output.stderr
        );
    }
}
