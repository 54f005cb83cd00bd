//! Tests how cells and checkouts use assets: freshness, `fetch`, variables, records and `into`.

use std::fs;

use serde_json::json;

use crate::support::{Call, Origin, Project, get_column, need, sha256, zipped};

const SUNDAY: &str = "2026-03-22T23:00:00Z";
const NEXT_MONDAY: &str = "2026-03-23T01:00:00Z";

fn fetch_at(project: &Project, now: &str) -> Call {
    project.envgrid("fetch").env("ENVGRID_NOW", now)
}

#[test]
fn a_checksummed_asset_is_fetched_once_for_all_checkouts_and_weeks() {
    let (mut project, origin) = (Project::new(), Origin::new(b"weights"));
    project.asset(
        &origin.url("/data.bin"),
        &format!("sha256 = '{}'", sha256(b"weights")),
    );
    let asset = &project.envgrid("fetch --json").assert_success().json()[0];
    assert_eq!(
        [&asset["name"], &asset["sha256"]],
        ["data", &sha256(b"weights")]
    );
    assert_eq!(asset["size"], 7);

    project.move_to("elsewhere");
    fetch_at(&project, NEXT_MONDAY).assert_fetches(b"weights");
    project
        .envgrid("fetch --offline")
        .assert_fetches(b"weights");
    assert_eq!(origin.requests().len(), 1);
}

#[test]
fn without_a_checksum_the_source_is_asked_once_a_period() {
    let (project, origin) = (Project::new(), Origin::new(b"old"));
    project.asset(&origin.url("/data.bin"), "");
    project.envgrid("fetch").assert_fetches(b"old");
    fetch_at(&project, SUNDAY).assert_fetches(b"old");
    assert_eq!(origin.requests().len(), 1);

    fetch_at(&project, NEXT_MONDAY).assert_fetches(b"old");
    assert_eq!(origin.headers("If-None-Match"), ["-", &origin.tag()]);

    origin.replace(b"new");
    fetch_at(&project, NEXT_MONDAY).assert_fetches(b"old");
    fetch_at(&project, "2026-03-30T01:00:00Z").assert_fetches(b"new");
}

#[test]
fn max_age_replaces_the_period() {
    let (project, origin) = (Project::new(), Origin::new(b"old"));
    project.asset(&origin.url("/data.bin"), "max-age = '2h'");
    fetch_at(&project, "2026-03-22T23:00:00Z").assert_fetches(b"old");
    origin.replace(b"new");
    fetch_at(&project, "2026-03-23T00:59:00Z").assert_fetches(b"old");
    fetch_at(&project, "2026-03-23T01:01:00Z").assert_fetches(b"new");
}

#[test]
fn an_old_copy_is_used_with_a_note_while_the_source_is_unreachable() {
    let (project, origin) = (Project::new(), Origin::new(b"old"));
    project.asset(&origin.url("/data.bin"), "");
    project
        .envgrid("fetch --offline")
        .assert_exit_code(3)
        .assert_stderr_contains("offline");
    project.envgrid("fetch").assert_fetches(b"old");

    origin.replace(b"new").go_down();
    fetch_at(&project, NEXT_MONDAY)
        .arg("--offline")
        .assert_success()
        .assert_stderr_contains("offline");
    fetch_at(&project, NEXT_MONDAY)
        .arg("--offline")
        .assert_fetches(b"old");
    assert_eq!(origin.requests().len(), 1);
    fetch_at(&project, NEXT_MONDAY)
        .assert_success()
        .assert_stderr_contains("503");
    fetch_at(&project, NEXT_MONDAY).assert_fetches(b"old");

    origin.recover();
    fetch_at(&project, NEXT_MONDAY).assert_fetches(b"new");
}

#[test]
fn write_adds_checksums_and_changes_nothing_else() {
    let (project, origin) = (Project::new(), Origin::new(b"weights"));
    let url = origin.url("/data.bin");
    let before = format!(
        "# Models\r\n[asset.data]   # the small one\r\nurl  =  '{url}' # ours\r\n\r\n# Rest\r\n[env]\r\nA = 'b'\r\n"
    );
    project.write_bytes("envgrid.toml", &before);
    let manifest = || fs::read_to_string(project.path("envgrid.toml")).unwrap();
    project.envgrid("fetch").assert_success();
    assert_eq!(manifest(), before);

    project.envgrid("fetch --write").assert_success();
    let after = manifest();
    let is_new = |line: &&str| line.starts_with("sha256") || line.starts_with("size");
    assert_eq!(
        after
            .split_inclusive('\n')
            .filter(|line| !is_new(line))
            .collect::<String>(),
        before
    );
    assert!(
        after
            .split_inclusive('\n')
            .all(|line| line.ends_with("\r\n")),
        "{after:?}"
    );
    let parsed: toml::Table = after.parse().unwrap();
    assert_eq!(
        parsed["asset"]["data"]["sha256"].as_str().unwrap(),
        sha256(b"weights")
    );

    project.envgrid("fetch --write").assert_success();
    assert_eq!(manifest(), after);
}

#[test]
fn write_handles_inline_tables_dotted_keys_and_pyproject() {
    let (project, origin) = (Project::new(), Origin::new(b"weights"));
    let url = origin.url("/data.bin");
    let assets =
        format!("[tool.envgrid]\nasset.inline = {{ url = '{url}' }}\nasset.dotted.url = '{url}'");
    project
        .write("pyproject.toml", &assets)
        .envgrid("fetch --write")
        .assert_success();
    let parsed: toml::Table = project.read("pyproject.toml").parse().unwrap();
    for name in ["inline", "dotted"] {
        assert_eq!(
            parsed["tool"]["envgrid"]["asset"][name]["sha256"]
                .as_str()
                .unwrap(),
            sha256(b"weights")
        );
    }
}

#[test]
fn write_gives_no_single_checksum_to_an_asset_that_differs_by_cell() {
    let project = Project::new();
    project.write("a.bin", "one").write("b.bin", "two");
    project
        .asset("{{ matrix.model }}.bin", "")
        .set("matrix.model = ['a', 'b']");
    project.envgrid("fetch --write").spawn().finish();
    assert_eq!(
        get_column(
            &project.envgrid("fetch --json").assert_success().json(),
            "name"
        ),
        ["data", "data"]
    );
}

#[test]
fn when_and_unless_choose_a_cells_assets() {
    let (project, origin) = (Project::new(), Origin::new(b"weights"));
    let [small, large] = ["/small", "/large"].map(|path| origin.url(path));
    project.manifest(&format!(
        "
        matrix.kind = ['quick', 'full']
        asset.small = {{ url = '{small}', unless = {{ kind = 'full' }} }}
        asset.large = {{ url = '{large}', when = {{ kind = 'full' }} }}
        "
    ));
    assert_eq!(
        get_column(
            &project
                .envgrid("fetch --json quick")
                .assert_success()
                .json(),
            "name"
        ),
        ["small"]
    );
    assert_eq!(origin.requests().len(), 1);
    assert_eq!(
        get_column(
            &project.envgrid("fetch --json full").assert_success().json(),
            "name"
        ),
        ["large"]
    );
}

#[test]
fn steps_get_the_path_and_the_record_gets_the_digest() {
    let project = need!(Project::runnable());
    let archive = zipped([("a.txt", "unpacked")]);
    let origin = Origin::new(&archive);
    project
        .write_bytes("plain.txt", "as it is")
        .manifest(&format!(
            "
        asset.old-models.url = '{}'
        asset.plain.url = 'plain.txt'
        env.MODELS = '{{{{ asset.old-models }}}}'
        step = [{{ name = 'tests', run = ['python', 'tests.py', '{{{{ asset.plain }}}}'] }}]
        ",
            origin.url("/models.zip")
        ));
    project.write(
        "tests.py",
        "
        import os, sys
        assert os.environ['MODELS'] == os.environ['ENVGRID_ASSET_OLD_MODELS']
        assert sys.argv[1] == os.environ['ENVGRID_ASSET_PLAIN']
        print(open(os.environ['MODELS'] + '/a.txt').read(), open(sys.argv[1]).read())
        ",
    );
    project
        .envgrid("run")
        .assert_success()
        .assert_stderr_contains("unpacked as it is");
    let assets = json!({
        "old-models": { "sha256": sha256(&archive), "size": archive.len() },
        "plain": { "sha256": sha256(b"as it is"), "size": 8 },
    });
    assert_eq!(project.record("default")["assets"], assets);
}

#[test]
fn no_step_runs_without_its_asset() {
    let project = need!(Project::runnable());
    project
        .asset("absent.bin", "")
        .tests("open('trace', 'a').write('ran')");
    project
        .envgrid("run")
        .assert_exit_code(3)
        .assert_stderr_contains("absent.bin");
    assert!(project.take_trace().is_empty());
    assert_eq!(project.record("default")["outcome"], "error");
}

#[test]
fn writes_to_an_asset_reach_neither_the_next_cell_nor_the_next_run() {
    let archive = zipped([("a.txt", "clean"), ("b.txt", "clean")]);
    for (path, content) in [("/data.zip", archive.as_slice()), ("/data.txt", b"clean")] {
        let (project, origin) = (need!(Project::runnable()), Origin::new(content));
        project
            .asset(&origin.url(path), "")
            .set("matrix.cell = ['one', 'two']")
            .tests(
                "
            import os, pathlib
            file = asset = pathlib.Path(os.environ['ENVGRID_ASSET_DATA'])
            if asset.is_dir():
                assert sorted(os.listdir(asset)) == ['a.txt', 'b.txt']
                asset.chmod(0o755)
                (asset / 'b.txt').chmod(0o644)
                (asset / 'b.txt').rename(asset / 'c.txt')
                file = asset / 'a.txt'
            print(file.read_text(), file=open('trace', 'a'))
            file.chmod(0o644)
            file.write_text('dirty')
            ",
            );
        for _ in 0..2 {
            project.envgrid("run").assert_success();
            assert_eq!(project.take_trace(), ["clean", "clean"]);
        }
        assert_eq!(origin.requests().len(), 1, "{path}");
    }
}

/// Makes the asset an archive of these files, which is merged into the directory `legacy`.
fn set_merged_archive(project: &Project, files: &[(&str, &str)]) -> Call {
    let archive = zipped(files.iter().copied());
    let keys = format!("sha256 = '{}', into = 'legacy'", sha256(&archive));
    project
        .write_bytes("data.zip", archive)
        .asset("data.zip", &keys)
        .envgrid("fetch")
}

#[test]
fn into_updates_and_removes_only_its_own_files() {
    let project = Project::new();
    project.write_bytes("legacy/v1/mine.txt", "mine");
    set_merged_archive(&project, &[("v1/a.txt", "first"), ("v1/gone.txt", "first")])
        .assert_success();
    assert_eq!(project.read("legacy/v1/gone.txt"), "first");

    set_merged_archive(&project, &[("v1/a.txt", "later"), ("v2/b.txt", "later")]).assert_success();
    let contents =
        ["v1/a.txt", "v2/b.txt", "v1/mine.txt"].map(|path| project.read(&format!("legacy/{path}")));
    assert_eq!(contents, ["later", "later", "mine"]);
    assert!(!project.path("legacy/v1/gone.txt").exists());
}

#[test]
fn into_refuses_to_overwrite_a_different_file_of_the_users() {
    let project = Project::new();
    project.write_bytes("legacy/a.txt", "mine");
    set_merged_archive(&project, &[("a.txt", "ours")])
        .assert_exit_code(3)
        .assert_stderr_contains("a.txt");
    assert_eq!(project.read("legacy/a.txt"), "mine");

    project.write_bytes("legacy/a.txt", "ours");
    project.envgrid("fetch").assert_success();
}

#[test]
fn a_merged_file_is_a_copy_that_comes_back_when_it_is_deleted() {
    let project = Project::new();
    let cached = set_merged_archive(&project, &[("a.txt", "clean")])
        .fetched_path()
        .join("a.txt");
    project.write_bytes("legacy/a.txt", "dirty");
    assert_eq!(fs::read(cached).unwrap(), b"clean");

    fs::remove_dir_all(project.path("legacy")).unwrap();
    project.envgrid("fetch").assert_success();
    assert_eq!(project.read("legacy/a.txt"), "clean");
}

/// Overwrites a file, and gives it a fixed modification time.
fn write_with_fixed_time(project: &Project, path: &str, content: &str) {
    project.write_bytes(path, content);
    let file = fs::File::options().write(true).open(project.path(path));
    file.unwrap()
        .set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(86_400))
        .unwrap();
}

#[test]
fn a_local_file_with_the_same_size_and_time_is_copied_again() {
    let project = Project::new();
    project.asset("data.bin", "");
    for content in ["first", "later"] {
        write_with_fixed_time(&project, "data.bin", content);
        project.envgrid("fetch").assert_fetches(content.as_bytes());
    }
}

#[test]
fn copies_are_removed_with_their_into_key_unless_they_were_edited() {
    let project = need!(Project::runnable());
    set_merged_archive(&project, &[("a/one.txt", "1"), ("b/two.txt", "2")]).assert_success();
    project.write_bytes("legacy/b/two.txt", "edited");
    project
        .asset("data.zip", "into = 'moved'")
        .envgrid("fetch")
        .assert_success()
        .assert_stderr_contains("two.txt");
    assert!(!project.path("legacy/a").exists());
    assert_eq!(project.read("legacy/b/two.txt"), "edited");
    assert_eq!(project.read("moved/a/one.txt"), "1");

    project
        .manifest("")
        .tests("import os; assert not os.path.exists('moved')");
    project.envgrid("run").assert_success();
}
