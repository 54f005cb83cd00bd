//! Tests that a signal ends a wait for a server or a file that has stalled. The HTTP timeout is so
//! long that envgrid would hang if it missed the signal.

use std::process::Command;
use std::sync::Mutex;
use std::sync::mpsc;

use crate::cache::asset;
use crate::support::{Call, Origin, Project, Response, Server, need, noise, wait_until};

/// Interrupts the call as soon as `is_waiting` is true.
#[track_caller]
fn interrupt(call: Call, is_waiting: impl FnMut() -> bool) {
    let running = call.env("ENVGRID_HTTP_TIMEOUT", "1000").spawn();
    assert!(wait_until(is_waiting));
    running.signal(libc::SIGINT);
    running
        .assert_exit_code(130)
        .assert_output_excludes("retrying")
        .assert_output_excludes("old copy");
}

/// Starts a server that does not answer requests with this method until the sender is dropped.
fn silent_on(method: &'static str) -> (Server, mpsc::Sender<()>) {
    let (sender, receiver) = mpsc::channel();
    let receiver = Mutex::new(receiver);
    let server = Server::start(move |request| {
        if request.method == method {
            receiver.lock().unwrap().recv().ok();
        }
        Response::status(404)
    });
    (server, sender)
}

#[test]
fn a_signal_ends_the_wait_for_headers() {
    let (project, (server, _silence)) = (Project::new(), silent_on("GET"));
    project.asset(&server.url("/data.bin"), "");
    interrupt(project.envgrid("fetch"), || !server.requests().is_empty());
}

#[test]
fn a_signal_ends_the_wait_for_a_body_and_the_download_resumes() {
    let content = noise(1, 5000);
    let (project, origin) = (Project::new(), Origin::new(&content));
    project.asset(&origin.url("/data.bin"), "");
    origin.once(|answer| answer.stall_after(1000));
    interrupt(project.envgrid("fetch"), || {
        let downloads = std::fs::read_dir(project.outside("cache/downloads-v1"));
        let mut directories = downloads.into_iter().flatten().flatten();
        directories.any(|directory| {
            directory
                .path()
                .join("data")
                .metadata()
                .is_ok_and(|data| data.len() == 1000)
        })
    });
    project.envgrid("fetch").assert_fetches(&content);
    assert_eq!(origin.headers("Range"), ["-", "bytes=1000-"]);
}

#[test]
fn a_signal_ends_the_wait_for_an_index_page() {
    let (project, (server, _silence)) = (need!(Project::runnable()), silent_on("GET"));
    project.minimal("alpha>=1");
    let index = server.url("/simple");
    let call = project
        .envgrid("sync")
        .env("UV_DEFAULT_INDEX", &index)
        .env("PIP_INDEX_URL", &index);
    interrupt(call, || !server.requests().is_empty());
}

#[test]
fn a_signal_ends_an_upload() {
    let (project, (server, _silence)) = (Project::new(), silent_on("PUT"));
    project
        .manifest(&asset(&project, "data", 8).0)
        .envgrid("fetch")
        .assert_success();
    let push = project
        .set("cache.remote = 's3://shared'")
        .envgrid("cache push");
    interrupt(push.env("AWS_ENDPOINT_URL", server.url("/")), || {
        server
            .requests()
            .iter()
            .any(|request| request.method == "PUT")
    });
}

#[test]
fn a_signal_ends_the_wait_for_a_file() {
    let project = Project::new();
    project.asset("pipe", "");
    assert!(
        Command::new("mkfifo")
            .arg(project.path("pipe"))
            .status()
            .unwrap()
            .success()
    );
    let mut running = project.envgrid("fetch").spawn();
    running.wait_for_text("fetching");
    running.signal(libc::SIGINT);
    running.assert_exit_code(130);
}

#[test]
fn a_retry_is_announced_and_a_signal_ends_its_pause() {
    let (project, origin) = (Project::new(), Origin::new(b"data"));
    origin.always(|_| Response::status(429).header("Retry-After", "120"));
    let url = origin.url("/data.bin?key=private");
    let mut running = project.asset(&url, "").envgrid("fetch").spawn();
    running.wait_for_text("429 Too Many Requests; retrying in");
    running.signal(libc::SIGINT);
    running
        .assert_exit_code(130)
        .assert_stderr_contains("attempt 2 of 4")
        .assert_output_excludes("private");
    assert_eq!(origin.requests().len(), 1);
}
