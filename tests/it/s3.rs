//! Tests the answers that Amazon's S3 gives and MinIO does not.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::cache::asset;
use crate::support::{Call, Project, Response, Server};

fn signed_in(call: Call, server: &Server) -> Call {
    call.env("AWS_ENDPOINT_URL", server.url("/"))
        .env("AWS_ACCESS_KEY_ID", "tester")
        .env("AWS_SECRET_ACCESS_KEY", "not-a-real-key")
}

fn error(status: u16, code: &str) -> Response {
    Response::status(status).body(format!("<Error><Code>{code}</Code></Error>"))
}

/// Returns a project with a remote cache, and with an asset in its local cache.
fn ready_to_push(size: usize) -> Project {
    let project = Project::new();
    project
        .manifest(&asset(&project, "data", size).0)
        .envgrid("fetch")
        .assert_success();
    project.set("cache.remote = 's3://shared'");
    project
}

fn count(server: &Server, method: &str) -> usize {
    server
        .requests()
        .iter()
        .filter(|request| request.method == method)
        .count()
}

#[test]
fn a_request_is_signed_again_for_the_region_of_its_bucket() {
    let wrong_region: [fn() -> Response; 3] = [
        || error(301, "PermanentRedirect").header("x-amz-bucket-region", "eu-north-1"),
        || {
            error(307, "TemporaryRedirect")
                .header("x-amz-bucket-region", "eu-north-1")
                .header("Location", "/elsewhere")
        },
        || Response::status(400).body("<Error><Region>eu-north-1</Region></Error>"),
    ];
    for answer in wrong_region {
        let server = Server::start(move |request| {
            if request.path.contains("%2Feu-north-1%2F") {
                Response::status(200).body("content")
            } else {
                answer()
            }
        });
        let project = Project::new();
        signed_in(
            project.asset("s3://bucket/a.bin", "").envgrid("fetch"),
            &server,
        )
        .assert_fetches(b"content");
        assert_eq!(count(&server, "GET"), 2);
    }
}

#[test]
fn the_headers_of_an_asset_are_sent_and_signed() {
    let (project, server) = (
        Project::new(),
        Server::start(|_| Response::status(200).body("content")),
    );
    project.asset(
        "s3://bucket/a.bin",
        "headers.X-Amz-Request-Payer = 'requester'",
    );
    signed_in(project.envgrid("fetch"), &server).assert_fetches(b"content");
    let request = &server.requests()[0];
    assert_eq!(request.header("x-amz-request-payer"), Some("requester"));
    assert!(
        request
            .path
            .contains("SignedHeaders=host%3Bx-amz-request-payer"),
        "{}",
        request.path
    );
}

#[test]
fn a_push_either_sends_its_entries_or_fails() {
    let project = ready_to_push(8);
    for (read, write, exit, text) in [
        ((403, "AccessDenied"), (200, ""), 0, "pushed the asset data"),
        (
            (403, "AccessDenied"),
            (403, "AccessDenied"),
            3,
            "AccessDenied",
        ),
        (
            (400, "ExpiredToken"),
            (400, "ExpiredToken"),
            3,
            "ExpiredToken",
        ),
        (
            (404, "NoSuchBucket"),
            (404, "NoSuchBucket"),
            3,
            "NoSuchBucket",
        ),
    ] {
        let server = Server::start(move |request| {
            let (status, code) = if request.method == "PUT" { write } else { read };
            error(status, code)
        });
        signed_in(project.envgrid("cache push"), &server)
            .assert_exit_code(exit)
            .assert_stderr_contains(text);
        assert_eq!(count(&server, "PUT"), 1);
    }
}

#[test]
fn an_error_inside_a_successful_response_is_retried_or_reported() {
    let project = ready_to_push(33 << 20);
    for (code, exit, posts, aborts) in [("InternalError", 0, 3, 0), ("InvalidPart", 3, 2, 1)] {
        let has_failed = AtomicBool::new(false);
        let server = Server::start(move |request| match request.method.as_str() {
            "POST" if !request.path.contains("uploadId") => {
                Response::status(200).body("<UploadId>7</UploadId>")
            }
            "POST" if !has_failed.swap(true, Ordering::SeqCst) => error(200, code),
            _ => Response::status(200).header("ETag", "tag"),
        });
        signed_in(project.envgrid("cache push --force"), &server)
            .assert_exit_code(exit)
            .assert_stderr_contains(code);
        assert_eq!(
            (count(&server, "POST"), count(&server, "DELETE")),
            (posts, aborts)
        );
    }
}
