//! Tests that faults such as kills and full disks lose no data, and that the next run is correct.
//!
//! `scripts/check/faults` runs these tests for many rounds. It also runs the ones that are ignored
//! here because they are slow, or need a namespace or the system's own Python.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::support::tools::Missing;
use crate::support::{Package, Project, need, noise, sha256, zipped};

const CHECK: &str = "
    import os, alpha.part, built
    assert alpha.__version__ != '1.0', 'a false floor'
    assert os.path.getsize(os.path.join(os.environ['ENVGRID_ASSET_DATA'], 'blob')) == 300000
";

fn rounds() -> usize {
    std::env::var("TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())
}

/// Creates a project with a wheel, an sdist and an asset.
fn project() -> Result<Project, Missing> {
    let project = Project::runnable()?;
    project
        .index
        .releases_with("alpha", &["1.0", "2.0", "3.0"], |package| {
            package.file("alpha/part.py", &"#\n".repeat(50_000))
        });
    project
        .index
        .publish(Package::new("built", "1.0").on_build(""));
    project.write_bytes("data.zip", zipped([("blob", noise(1, 300_000))]));
    project
        .write("requirements.txt", "alpha>=2.0  # Mine.\nbuilt")
        .write("tests.py", CHECK);
    project
        .write("tox.ini", "[tox]\nenvlist = py3{9-13}")
        .manifest(
            "
        matrix.requires = ['latest']
        deps.runtime = ['-r requirements.txt']
        step = [{ name = 'tests', run = ['python', 'tests.py'] }]
        cache.remote = '../remote'
        ci.install = 'true'
        asset.data = { url = 'data.zip', into = 'legacy' }
        ",
        );
    Ok(project)
}

/// Returns the digest of each of the user's files, by path. Temporary files that a killed envgrid
/// left next to them are excluded.
fn files(project: &Project) -> BTreeMap<String, String> {
    let mut walk = ignore::WalkBuilder::new(project.path(""));
    walk.standard_filters(false)
        .filter_entry(|entry| !entry.file_name().to_string_lossy().starts_with(".envgrid"));
    let paths = walk
        .build()
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.is_file());
    let entry = |path: &Path| {
        (
            path.strip_prefix(project.path(""))
                .unwrap()
                .display()
                .to_string(),
            fs::read(path).unwrap(),
        )
    };
    // A report contains the times of its run, so only its end is compared.
    let steady = |(name, bytes): (String, Vec<u8>)| {
        let ending = bytes
            .rsplit(|byte| *byte == b'\n')
            .nth(1)
            .unwrap_or_default()
            .to_vec();
        let digest = sha256(if name.ends_with(".html") {
            &ending
        } else {
            &bytes
        });
        (name, digest)
    };
    paths.map(|path| steady(entry(&path))).collect()
}

/// Saves the checkout and the caches, and returns a function that restores them.
fn checkpoint(project: &Project) -> impl Fn() {
    let shell = |script: &'static str| {
        let mut command = std::process::Command::new("sh");
        assert!(
            command
                .args(["-c", script])
                .current_dir(project.outside(""))
                .status()
                .unwrap()
                .success()
        );
    };
    shell("mkdir -p cache uv-cache remote saved && cp -a checkout cache uv-cache remote saved");
    // A copy of an unpacked asset has new change times, so envgrid treats it as modified.
    shell("rm -rf saved/cache/trees-v2");
    move || {
        shell("mv checkout cache uv-cache remote \"$(mktemp -d old.XXXXXX)\" && cp -a saved/. .")
    }
}

/// Kills `command` at moments spread over its whole duration. Each file must then have either its
/// old or its new content, and the command must finish its work when it is run again.
fn survives_kills(project: &Project, before: &[&str], command: &str) {
    for command in before {
        project.envgrid(command).assert_success();
    }
    let (restore, old) = (checkpoint(project), files(project));
    let started = Instant::now();
    project.envgrid(command).assert_success();
    let (mut length, new) = (started.elapsed(), files(project));
    let (mut kills, mut attempts) = (0, 0);
    while kills < rounds() {
        restore();
        attempts += 1;
        let running = project.envgrid(command).spawn();
        // Multiples of the golden ratio cover the interval evenly, for any number of rounds.
        thread::sleep(length.mul_f64((f64::from(attempts) * 0.618_034).fract()));
        running.signal(libc::SIGKILL);
        if running.finish().0.success() {
            length = length.mul_f64(0.9);
            continue;
        }
        kills += 1;
        let left = files(project);
        assert!(
            old.keys().all(|name| left.contains_key(name)),
            "`{command}` lost a file: {left:?}"
        );
        for (name, digest) in &left {
            assert!(
                [&old, &new]
                    .iter()
                    .any(|digests| digests.get(name) == Some(digest)),
                "`{command}` tore {name}"
            );
        }
        // `init` and `import` refuse to overwrite a manifest that they have already written.
        let is_done = left == new && command.contains("new.toml");
        project
            .envgrid(command)
            .assert_exit_code(if is_done { 2 } else { 0 });
        assert_eq!(files(project), new, "after `{command}`");
        project.envgrid("cache verify").assert_success();
        project.envgrid("run").assert_success();
    }
}

macro_rules! kills {
    ($($(#[$attribute:meta])* $name:ident: $before:expr, $command:expr;)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            survives_kills(&need!(project()), &$before, $command);
        }
    )*};
}

kills! {
    killing_run: [], "run";
    #[ignore = "slow; see scripts/check/faults"] killing_sync: [], "sync";
    #[ignore = "slow; see scripts/check/faults"] killing_lock: [], "lock";
    #[ignore = "slow; see scripts/check/faults"] killing_fetch: [], "fetch --write";
    #[ignore = "slow; see scripts/check/faults"] killing_init: [], "init --config new.toml";
    #[ignore = "slow; see scripts/check/faults"] killing_import: [], "import tox.ini --config new.toml";
    #[ignore = "slow; see scripts/check/faults"] killing_ci_generate: [], "ci generate github";
    #[ignore = "slow; see scripts/check/faults"] killing_ci_collect: ["run"], "ci collect";
    #[ignore = "slow; see scripts/check/faults"] killing_report: ["run"], "report -o report.html";
    #[ignore = "slow; see scripts/check/faults"] killing_replay: ["run"], "replay .envgrid/latest/record.json";
    #[ignore = "slow; see scripts/check/faults"] killing_prune: ["run"], "cache prune --all";
    #[ignore = "slow; see scripts/check/faults"] killing_push: ["run"], "cache push";
    #[ignore = "slow; see scripts/check/faults"] killing_pull: ["run", "cache push", "cache prune --all"], "cache pull";
}

#[test]
#[ignore = "slow; see scripts/check/faults"]
fn killing_the_search_for_floors() {
    let project = need!(project());
    project.write("requirements.txt", "alpha>=1.0  # Mine.\nbuilt");
    project.manifest(&project.read("envgrid.toml").replace("latest", "minimal"));
    survives_kills(&project, &[], "floors --find --write");
    assert!(
        project
            .read("requirements.txt")
            .starts_with("alpha>=2.0  # Mine.")
    );
}

#[test]
#[ignore = "slow; see scripts/check/faults"]
fn killing_an_update() {
    let project = need!(project());
    project.envgrid("run").assert_success();
    project.write("requirements.txt", "alpha==2.0\nbuilt");
    survives_kills(&project, &[], "run");
    assert_eq!(project.installed(""), "alpha==2.0 built==1.0");
}

#[test]
#[ignore = "slow; see scripts/check/faults"]
fn killing_bisect() {
    let project = need!(project());
    // This release is newer than the snapshot that `run` uses.
    project.index.publish(
        Package::new("alpha", "4.0")
            .on_import("1 / 0")
            .uploaded("2026-03-17"),
    );
    survives_kills(&project, &[], "bisect --good 2026-03-16 --bad 2026-03-18");
}

#[test]
fn an_index_that_drops_in_mid_run_is_an_error_and_leaves_nothing_behind() {
    let project = need!(project());
    let restore = checkpoint(&project);
    for round in 0..rounds() {
        restore();
        let (asked, running) = (
            project.index.requests().len(),
            project.envgrid("run").spawn(),
        );
        let limit = Instant::now() + Duration::from_secs(20);
        while project.index.requests().len() <= asked + round % 4 && Instant::now() < limit {
            thread::sleep(Duration::from_millis(1));
        }
        project.index.go_down("/");
        let (status, output) = running.finish();
        assert!(matches!(status.code(), Some(0 | 3)), "{output}");
        project.index.recover();
        project.envgrid("run").assert_success();
        assert_eq!(project.record("latest")["packages"]["alpha"], "3.0");
    }
}

#[test]
fn eight_checkouts_share_a_cache_that_is_being_pruned() {
    let project = need!(project());
    let in_own_cache = |arguments: &str| project.envgrid(arguments).without_env("UV_CACHE_DIR");
    for round in 0..rounds() {
        let run = |number: usize| {
            let name = format!("{round}-{number}");
            for file in ["envgrid.toml", "requirements.txt", "tests.py", "data.zip"] {
                project.write_bytes(
                    &format!("{name}/{file}"),
                    fs::read(project.path(file)).unwrap(),
                );
            }
            thread::sleep(Duration::from_millis(50 * (round % 5) as u64));
            in_own_cache("run").current_dir(project.path(&name)).spawn()
        };
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::SeqCst) {
                    in_own_cache("cache prune --all").assert_success();
                    thread::sleep(Duration::from_millis(50));
                }
            });
            let ends: Vec<_> = Vec::from_iter((0..8).map(run))
                .into_iter()
                .map(|process| process.finish())
                .collect();
            is_over.store(true, Ordering::SeqCst);
            ends.iter()
                .for_each(|(status, output)| assert!(status.success(), "{output}"));
        });
        in_own_cache("cache verify").assert_success();
    }
}

#[test]
#[ignore = "mounts a file system in a namespace"]
#[cfg(target_os = "linux")]
fn a_full_disk_is_an_error_and_leaves_nothing_behind() {
    const SCRIPT: &str = r#"
        mkdir -p "$SMALL" && mount -t tmpfs -o "size=${SIZE}k" tmpfs "$SMALL" && cd "$PWD" || exit 99
        "$@"; echo "first: $?"
        mount -o remount,size=100m "$SMALL" && "$@" && "$1" cache verify"#;

    let project = need!(project());
    let (restore, mut failures) = (checkpoint(&project), 0);
    for round in 0..rounds().max(4) {
        for small in [project.outside("cache"), project.path(".envgrid")] {
            restore();
            let call = project
                .envgrid("run")
                .without_env("UV_CACHE_DIR")
                .env("SMALL", small);
            let size = 4 + round * 1200 / rounds().max(4) / if round % 2 == 0 { 1 } else { 4 };
            let output = call
                .env("SIZE", size.to_string())
                .within(&["unshare", "-rm"], SCRIPT)
                .assert_success();
            if !output.stdout.contains("first: 0") {
                output
                    .assert_output_contains("first: 3")
                    .assert_output_contains("No space left on device");
                failures += 1;
            }
        }
    }
    assert!(failures > 0);
}

/// Returns a call that runs as an unprivileged user, with copies of the programs in a directory that
/// this user can read.
#[cfg(target_os = "linux")]
fn unprivileged(project: &Project, arguments: &str) -> crate::support::Call {
    let script = r#"
        [ -e ../envgrid ] || { cp "$1" ../envgrid && cp "$ENVGRID_UV" ../uv; } || exit 99
        shift
        export ENVGRID_UV=$PWD/../uv ENVGRID_PYTHON_PATH=/usr/bin PATH=/usr/bin:/bin
        [ "$(id -u)" = 0 ] || exec ../envgrid "$@"
        chown -hR --from=0 65534 .. && exec setpriv --reuid 65534 --regid 65534 --clear-groups ../envgrid "$@""#;
    project
        .envgrid(arguments)
        .without_env("UV_CACHE_DIR")
        .within(&[], script)
}

#[test]
#[ignore = "needs the system's own Python"]
#[cfg(target_os = "linux")]
fn a_user_who_is_not_root_can_work_even_from_a_read_only_cache() {
    let project = need!(project());
    need!(crate::support::tools::program("/usr/bin/python3"));
    let chmod = |mode: &str| {
        // envgrid treats an unpacked asset as modified if its file mode changes.
        let mut find = std::process::Command::new("find");
        find.arg(project.outside("cache")).args([
            "!",
            "-type",
            "l",
            "!",
            "-path",
            "*/trees-v2/*",
            "-exec",
            "chmod",
            mode,
        ]);
        assert!(find.args(["{}", "+"]).status().unwrap().success());
    };
    for command in [
        "run",
        "lock",
        "cache push",
        "cache prune --all",
        "run",
        "exec -- python tests.py",
    ] {
        unprivileged(&project, command).assert_success();
    }
    fs::remove_dir_all(project.path(".envgrid")).unwrap();
    unprivileged(&project, "run").assert_success();

    chmod("a-w");
    unprivileged(&project, "run").assert_success();
    fs::remove_dir_all(project.path(".envgrid")).unwrap();
    unprivileged(&project, "run").assert_success();
    project.write("requirements.txt", "alpha==2.0\nbuilt");
    unprivileged(&project, "run")
        .assert_exit_code(3)
        .assert_output_contains("ENVGRID_CACHE_DIR");
    chmod("u+w");
    unprivileged(&project, "run").assert_success();
    assert_eq!(project.record("latest")["packages"]["alpha"], "2.0");
}
