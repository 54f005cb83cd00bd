//! Tests `cache dir`, `cache size`, `cache verify`, `cache prune` and the key `cache.max-size`.

use std::fs;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::support::{Project, need};

/// Writes a file next to the manifest. Returns the manifest lines that declare it as an asset, and
/// its name in the cache.
pub fn asset(project: &Project, name: &str, size: usize) -> (String, String) {
    let content = name.repeat(size / name.len());
    let sha256: String = Sha256::digest(&content)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    project.write_bytes(name, content);
    (
        format!("asset.{name} = {{ url = '{name}', sha256 = '{sha256}' }}"),
        format!("assets-v1/{sha256}"),
    )
}

fn fetch(project: &Project, name: &str, settings: &str) -> PathBuf {
    let (lines, entry) = asset(project, name, 100_000);
    project
        .manifest(&lines)
        .set(settings)
        .envgrid("fetch")
        .assert_success();
    project.outside("cache").join(entry)
}

#[test]
fn an_empty_cache_needs_no_manifest() {
    let project = Project::new();
    assert_eq!(
        PathBuf::from(project.envgrid("cache dir").assert_success().stdout.trim()),
        project.outside("cache")
    );
    assert_eq!(
        project.envgrid("cache size --json").assert_success().json()["size"],
        0
    );
    project.envgrid("cache verify").assert_success();
    project.envgrid("cache prune --all").assert_success();
    project
        .envgrid("cache prune --max-size lots")
        .assert_exit_code(2)
        .assert_stderr_contains("500MB");
    project
        .manifest("cache.max-size = 'lots'")
        .envgrid("plan")
        .assert_exit_code(2)
        .assert_stderr_contains("is not a size");
}

#[test]
fn verify_removes_what_is_damaged() {
    let project = Project::new();
    let (good, bad) = (fetch(&project, "good", ""), fetch(&project, "bad", ""));
    project.envgrid("cache verify").assert_success();
    fs::remove_file(&bad).unwrap();
    fs::write(&bad, "rot").unwrap();
    project
        .envgrid("cache verify")
        .assert_exit_code(1)
        .assert_stdout_contains("damaged");
    assert!(good.exists() && !bad.exists());
    project.envgrid("cache verify").assert_success();
}

#[test]
fn the_least_recently_used_entry_is_pruned_first() {
    let project = Project::new();
    let limit = "cache.max-size = '450kB'";
    let [a, b, _, c] = ["a", "b", "a", "c"].map(|name| fetch(&project, name, limit));
    assert_eq!([a.exists(), b.exists(), c.exists()], [true, false, true]);
    assert!(
        project.envgrid("cache size --json").assert_success().json()["size"]
            .as_u64()
            .unwrap()
            <= 450_000
    );
    assert!(fetch(&project, "d", "cache.max-size = '1kB'").exists() && !c.exists());
}

#[test]
fn prune_removes_only_envgrids_own_files() {
    let mut project = Project::new();
    let blob = fetch(&project, "a", "");
    let theirs = ["notes.txt", "assets-v1/mine", "tmp/mine/file", "uv/file"]
        .map(|path| format!("../cache/{path}"));
    theirs
        .iter()
        .for_each(|path| _ = project.write(path, "mine"));
    project.write("../cache/tmp/job7-dead/half", "a download");
    project
        .envgrid("cache prune --older-than 30d")
        .assert_success();
    assert!(blob.exists() && !project.outside("cache/tmp/job7-dead").exists());
    project.now = "2999-01-01T00:00:00Z";
    assert_eq!(
        project
            .envgrid("cache prune --older-than 30d --json")
            .assert_success()
            .json()["size"],
        0
    );
    assert!(!blob.exists() && theirs.iter().all(|path| project.path(path).exists()));
}

#[test]
fn prune_is_safe_beside_a_build_and_a_step() {
    let project = need!(Project::runnable());
    let wait = |name: &str| {
        let (started, go) = (
            project.path(&format!("{name}-started")),
            project.path(&format!("{name}-go")),
        );
        format!(
            "import os, time\nopen({started:?}, 'w').close()\nwhile not os.path.exists({go:?}): time.sleep(0.01)\n"
        )
    };
    project
        .index
        .publish(crate::support::Package::new("slow", "1.0").on_build(&wait("build")));
    project
        .manifest(&asset(&project, "data", 4).0)
        .set("deps.runtime = ['slow']");
    project.tests(
        &(wait("step")
            + "import slow\nassert open(os.environ['ENVGRID_ASSET_DATA']).read() == 'data'"),
    );
    let mut job = project.envgrid("run").without_env("UV_CACHE_DIR").spawn();
    for name in ["build", "step"] {
        job.wait_for_file(project.path(&format!("{name}-started")));
        project
            .envgrid("cache prune --all")
            .assert_success()
            .assert_stdout_contains("in use");
        project.write(&format!("{name}-go"), "");
    }
    job.assert_exit_code(0);
    assert_eq!(
        project
            .envgrid("cache prune --all --json")
            .assert_success()
            .json()["size"],
        0
    );
}

/// A loss of power leaves the files that were not synced empty. uv's cache is not envgrid's to check.
#[test]
fn a_run_recovers_when_every_file_that_envgrid_wrote_is_empty() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0"]);
    project
        .manifest(&asset(&project, "data", 8).0)
        .set("deps.runtime = ['alpha']")
        .tests("import os, alpha\nassert os.path.getsize(os.environ['ENVGRID_ASSET_DATA']) == 8\nassert os.path.getsize(alpha.__file__)");
    project.envgrid("run").assert_success();
    let cached = project.files_containing(project.outside("cache"), "");
    assert!(cached.len() > 10);
    for file in cached.iter().filter(|file| !file.is_symlink()) {
        // The file is replaced, because it may be a hard link into uv's cache.
        fs_err::remove_file(file).unwrap();
        fs_err::write(file, "").unwrap();
    }
    fs_err::remove_dir_all(project.path(".envgrid")).unwrap();
    project
        .write(".envgrid/.gitignore", "")
        .envgrid("run")
        .assert_success();
    assert_eq!(project.read(".envgrid/.gitignore"), "*\n");
}

#[test]
fn prune_removes_obsolete_buckets_and_keeps_an_existing_directory_as_it_was() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0"]);
    let obsolete = format!("../cache/trees-v1/{}/content", "a".repeat(32));
    for path in [
        "../cache/uv/file",
        "../cache/resolutions-v1/file",
        &obsolete,
    ] {
        project.write(path, "text");
    }
    project.manifest("deps.runtime = ['alpha']");
    project
        .envgrid("sync")
        .without_env("UV_CACHE_DIR")
        .assert_success();
    project.envgrid("cache prune --all").assert_success();
    let exists = |path: &str| project.outside("cache").join(path).exists();
    assert!(exists("uv/file") && exists("resolutions-v1/file"));
    assert!(!exists("trees-v1") && !exists("uv-v1") && !exists("CACHEDIR.TAG"));
}
