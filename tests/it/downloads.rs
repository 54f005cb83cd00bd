//! Tests how assets are downloaded: sources, bad connections, checksums, credentials and kills.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::{Origin, Project, Response, Server, get_column, need, noise, sha256, zipped};

static FILE: LazyLock<Vec<u8>> = LazyLock::new(|| noise(1, 300_000));
const PART: usize = 100_000;
const TOKEN: &str = "hush-7f3a9c1e5b";

fn checksum(content: &[u8]) -> String {
    format!("sha256 = '{}'", sha256(content))
}

/// Creates a project with one asset, which has the checksum of `FILE`.
fn served() -> (Project, Origin) {
    let (project, origin) = (Project::new(), Origin::new(&FILE));
    project.asset(&origin.url("/data.bin"), &checksum(&FILE));
    (project, origin)
}

/// Runs a download that fails and leaves its first `PART` bytes in the cache.
fn give_up_halfway(project: &Project, origin: &Origin) {
    origin.once(|answer| answer.cut_after(PART)).go_down();
    project
        .envgrid("fetch")
        .assert_exit_code(3)
        .assert_stderr_contains("503");
    project.envgrid("fetch --offline").assert_exit_code(3);
    origin.recover();
}

#[test]
fn mirrors_are_tried_in_order_until_one_has_the_right_bytes() {
    let project = Project::new();
    let server = Server::start(|request| match request.path.as_str() {
        "/gone" => Response::status(404),
        "/wrong" => Response::ok("application/octet-stream", noise(2, 1000)),
        _ => Response::ok("application/octet-stream", FILE.as_slice()),
    });
    let urls = ["/gone", "/wrong", "/right", "/spare"].map(|path| server.url(path));
    project.manifest(&format!(
        "asset.data = {{ url = {urls:?}, {} }}",
        checksum(&FILE)
    ));

    project
        .envgrid("fetch")
        .assert_success()
        .assert_stderr_contains("/gone");
    project.envgrid("fetch").assert_fetches(&FILE);
    let mut paths: Vec<_> = server
        .requests()
        .into_iter()
        .map(|request| request.path)
        .collect();
    paths.dedup();
    assert_eq!(paths, ["/gone", "/wrong", "/right"]);
}

#[test]
fn when_every_mirror_fails_each_is_named() {
    let project = Project::new();
    let server =
        Server::start(|request| Response::status(if request.path == "/a" { 404 } else { 403 }));
    project.manifest(&format!(
        "asset.data.url = {:?}",
        ["/a", "/b"].map(|path| server.url(path))
    ));
    project
        .envgrid("fetch")
        .assert_exit_code(3)
        .assert_stderr_contains(&server.url("/a"))
        .assert_stderr_contains("404")
        .assert_stderr_contains(&server.url("/b"))
        .assert_stderr_contains("403");
}

#[test]
fn an_interrupted_download_resumes_where_it_stopped() {
    let (project, origin) = served();
    origin
        .once(|answer| answer.cut_after(PART))
        .once(|answer| answer.cut_after(PART));
    project.envgrid("fetch").assert_fetches(&FILE);
    assert_eq!(
        origin.headers("Range"),
        ["-", "bytes=100000-", "bytes=200000-"]
    );
    assert_eq!(origin.headers("Accept-Encoding"), ["identity"; 3]);
}

#[test]
fn the_next_run_resumes_a_failed_download() {
    let (project, origin) = served();
    give_up_halfway(&project, &origin);
    project.envgrid("fetch").assert_fetches(&FILE);
    assert_eq!(origin.headers("Range").last().unwrap(), "bytes=100000-");
}

#[test]
fn a_whole_file_in_answer_to_a_range_is_not_appended() {
    let (project, origin) = served();
    project.asset(&origin.url("/data.bin"), "");
    origin.once(|answer| answer.cut_after(PART));
    origin.always(|_| Response::ok("application/octet-stream", FILE.as_slice()));
    project.envgrid("fetch").assert_fetches(&FILE);
}

#[test]
fn a_response_with_the_wrong_range_is_not_appended() {
    let (project, origin) = served();
    project.asset(&origin.url("/data.bin"), "");
    origin.once(|answer| answer.cut_after(PART));
    origin.once(|_| {
        Response::status(206)
            .header("Content-Range", "bytes 7-299999/300000")
            .body(&FILE[7..])
    });
    project.envgrid("fetch").assert_fetches(&FILE);
}

#[test]
fn a_file_that_changed_meanwhile_is_fetched_from_its_start() {
    let (project, origin) = served();
    project.asset(&origin.url("/data.bin"), "");
    give_up_halfway(&project, &origin);
    let changed = noise(2, FILE.len());
    origin.replace(&changed);
    project.envgrid("fetch").assert_fetches(&changed);
}

#[test]
fn a_busy_server_gets_the_pause_that_it_asks_for() {
    let (project, origin) = served();
    origin.once(|_| Response::status(429).header("Retry-After", "2"));
    origin.once(|_| Response::status(503).header("Retry-After", "0"));
    let start = Instant::now();
    project.envgrid("fetch").assert_fetches(&FILE);
    assert!(start.elapsed() >= Duration::from_secs(2));
    assert_eq!(origin.requests().len(), 3);
}

#[test]
fn a_stalled_download_is_dropped_and_resumed() {
    let (project, origin) = served();
    origin.once(|answer| answer.stall_after(PART));
    project
        .envgrid("fetch")
        .env("ENVGRID_HTTP_TIMEOUT", "1")
        .assert_fetches(&FILE);
    assert_eq!(origin.headers("Range"), ["-", "bytes=100000-"]);
}

#[test]
fn a_proxy_is_used_unless_the_host_is_exempt() {
    let (project, origin) = served();
    let proxy = Origin::new(&FILE);
    let fetch = || project.envgrid("fetch").env("HTTP_PROXY", proxy.url(""));
    fetch().assert_fetches(&FILE);
    assert_eq!(proxy.requests()[0].path, origin.url("/data.bin"));
    assert!(origin.requests().is_empty());

    fetch()
        .env("NO_PROXY", "127.0.0.1")
        .env("ENVGRID_CACHE_DIR", project.outside("other"))
        .assert_fetches(&FILE);
    assert_eq!((proxy.requests().len(), origin.requests().len()), (1, 1));
}

#[test]
fn credentials_stay_with_their_host_and_are_written_nowhere() {
    for (url, keys, variable, header) in [
        (
            "{{ env.HF_ENDPOINT }}/x",
            "headers.X-Key = 'Bearer {{ env.PASS }}'",
            "PASS",
            "X-Key",
        ),
        ("hf://owner/model/data.bin", "", "HF_TOKEN", "Authorization"),
    ] {
        let project = need!(Project::runnable());
        let (origin, storage) = (Origin::new(b""), Origin::new(&FILE));
        let signed = storage.url("/blob?signature=by-the-hub");
        origin
            .once(|_| Response::status(403))
            .once(|_| Response::redirect("/moved"));
        origin.always(move |_| Response::redirect(&signed));
        project.asset(url, keys).tests("print('ran')");

        for (command, code) in [
            ("run", 3),
            ("run", 0),
            ("plan --json", 0),
            ("fetch --json", 0),
        ] {
            let call = project
                .envgrid(command)
                .env("HF_ENDPOINT", origin.url(""))
                .env(variable, TOKEN);
            call.assert_exit_code(code)
                .assert_output_excludes(TOKEN)
                .assert_output_excludes("by-the-hub");
            let leaks = project.files_containing(project.outside(""), TOKEN);
            assert!(leaks.is_empty(), "{leaks:?}");
        }
        assert_eq!(origin.headers(header), vec![format!("Bearer {TOKEN}"); 3]);
        assert_eq!(storage.headers(header), ["-"]);
    }
}

#[test]
fn hf_addresses_go_to_the_endpoint() {
    for (url, path) in [
        (
            "hf://owner/model/config.json",
            "/owner/model/resolve/main/config.json",
        ),
        (
            "hf://owner/model@v1.0/onnx/model.bin",
            "/owner/model/resolve/v1.0/onnx/model.bin",
        ),
        (
            "hf://owner/model@refs%2Fpr%2F3/a.bin",
            "/owner/model/resolve/refs%2Fpr%2F3/a.bin",
        ),
        (
            "hf://datasets/owner/set@abc123/a b.csv",
            "/datasets/owner/set/resolve/abc123/a%20b.csv",
        ),
    ] {
        let (project, hub) = (Project::new(), Origin::new(&FILE));
        project
            .asset(url, "")
            .envgrid("fetch")
            .env("HF_ENDPOINT", hub.url("/"))
            .assert_fetches(&FILE);
        assert_eq!(hub.requests()[0].path, path);
        assert_eq!(hub.headers("Authorization"), ["-"]);
    }
}

#[test]
fn the_hugging_face_token_is_sent_to_no_other_source() {
    let (project, origin) = served();
    project
        .envgrid("fetch")
        .env("HF_TOKEN", TOKEN)
        .assert_fetches(&FILE);
    assert_eq!(origin.headers("Authorization"), ["-"]);
}

#[test]
fn a_path_is_relative_to_the_manifest_and_edits_to_it_are_seen() {
    let project = Project::new();
    project.asset("files/data.bin", "");
    project
        .envgrid("fetch")
        .assert_exit_code(3)
        .assert_stderr_contains("data.bin");
    for content in ["first", "later"] {
        project.write_bytes("files/data.bin", content);
        project
            .envgrid("fetch --offline")
            .current_dir(project.path("files"))
            .assert_fetches(content.as_bytes());
    }
}

#[test]
fn wrong_bytes_are_refused_and_not_kept() {
    // These are the MD5 of the empty string and the MD5 of the text that is served.
    const MD5: [&str; 2] = [
        "d41d8cd98f00b204e9800998ecf8427e",
        "9e107d9d372bb6826bd81d3542a419d6",
    ];
    let text = "The quick brown fox jumps over the lazy dog";
    let sha = [sha256(b""), sha256(text.as_bytes())];
    for (key, quote, [declared, actual]) in [
        ("sha256", "'", [&*sha[0], &*sha[1]]),
        ("md5", "'", MD5),
        ("size", "", ["987", "43"]),
    ] {
        let (project, origin) = (Project::new(), Origin::new(text.as_bytes()));
        let declare = |value| {
            project.asset(
                &origin.url("/a.txt"),
                &format!("{key} = {quote}{value}{quote}"),
            )
        };
        declare(declared)
            .envgrid("fetch")
            .assert_exit_code(3)
            .assert_stderr_contains(declared)
            .assert_stderr_contains(actual);
        project.envgrid("fetch --offline").assert_exit_code(3);
        let kept = project.files_containing(project.outside(""), text);
        assert!(kept.is_empty(), "{kept:?}");
        declare(actual)
            .envgrid("fetch")
            .assert_fetches(text.as_bytes());
    }
}

#[test]
fn an_error_page_served_as_200_is_not_taken_for_the_archive() {
    let (project, origin) = (Project::new(), Origin::new(&zipped([("a.txt", "right")])));
    project.asset(&origin.url("/data.zip"), "");
    origin.always(|_| Response::ok("text/html", "<!DOCTYPE html><title>Sign in</title>"));
    project
        .envgrid("fetch")
        .assert_exit_code(3)
        .assert_stderr_contains("data.zip");

    origin.recover();
    assert_eq!(
        fs::read(project.envgrid("fetch").fetched_path().join("a.txt")).unwrap(),
        b"right"
    );
}

#[test]
fn eight_processes_cause_one_download() {
    for keys in [checksum(&FILE), String::new()] {
        let (project, origin) = served();
        project.asset(&origin.url("/data.bin"), &keys);
        // The delay gives the other processes time to request the file too.
        origin.once(|answer| {
            sleep(Duration::from_millis(500));
            answer
        });
        for running in [(); 8].map(|()| project.envgrid("fetch --json").spawn()) {
            let assets = running.assert_exit_code(0).json();
            assert!(fs::read(get_column(&assets, "path")[0]).unwrap() == *FILE);
        }
        assert_eq!(origin.requests().len(), 1);
    }
}

#[test]
fn a_hundred_kills_leave_no_bad_entry() {
    let files: Vec<_> = (0..40)
        .map(|n| (format!("{}/{n}.bin", n % 4), noise(n, 8000)))
        .collect();
    let archive = zipped(files.iter().cloned());
    let assert_whole = |directory: &Path| {
        for (path, content) in &files {
            assert!(
                fs_err::read(directory.join(path)).unwrap() == *content,
                "{path} in {}",
                directory.display()
            );
        }
    };
    let (project, origin) = (Project::new(), Origin::new(&archive));
    let fetch = |cache: usize| {
        project.envgrid("fetch").env(
            "ENVGRID_CACHE_DIR",
            project.outside(&format!("cache-{cache}")),
        )
    };
    project.asset(&origin.url("/data.zip"), "");
    let start = Instant::now();
    assert_whole(&fetch(0).fetched_path());
    let whole_run = start.elapsed();

    // envgrid is killed twice for each cache, so the second run finds what the first one left.
    for (cache, moments) in (1..).zip(noise(4, 100).chunks(2)) {
        let keys = if cache % 2 == 0 {
            checksum(&archive)
        } else {
            String::new()
        };
        project.asset(&origin.url("/data.zip"), &keys);
        for &moment in moments {
            let running = fetch(cache).spawn();
            sleep(whole_run * u32::from(moment) / 256);
            drop(running);
        }
        match fetch(cache).arg("--offline").arg("--json").spawn().finish() {
            (status, output) if status.success() => {
                assert_whole(get_column(&output.json(), "path")[0].as_ref())
            }
            (status, output) => assert_eq!(status.code(), Some(3), "{output}"),
        }
        assert_whole(&fetch(cache).fetched_path());
    }
}

#[test]
fn a_timeout_that_is_not_a_number_of_seconds_is_rejected() {
    let (project, _origin) = served();
    let fetch = |timeout| {
        project
            .envgrid("fetch")
            .env("ENVGRID_HTTP_TIMEOUT", timeout)
    };
    for timeout in ["30s", "0", "-1", "NaN"] {
        fetch(timeout)
            .assert_exit_code(2)
            .assert_stderr_contains("ENVGRID_HTTP_TIMEOUT");
    }
    fetch("1e30").assert_fetches(&FILE);
}
