//! Tests the `key` command: which changes give a new CI cache key, and which must not.

use serde_json::Value;

use crate::support::Project;

const ASSET: &str = "asset.one = { url = 'http://127.0.0.1:9/one', sha256 = '1111111111111111111111111111111111111111111111111111111111111111' }";

#[track_caller]
fn keys(project: &Project, selection: &str) -> Value {
    let call = project.envgrid(&format!("key --json --offline {selection}"));
    call.env("ENVGRID_PYTHON_PATH", project.outside("nothing"))
        .assert_success()
        .json()[0]["keys"]
        .take()
}

#[test]
fn hosts_share_assets_but_not_dependencies() {
    let project = Project::new();
    project
        .manifest("matrix.os = ['ubuntu-22.04', 'ubuntu-24.04', 'ubuntu-24.04-arm', 'macos-13', 'macos-14']")
        .set(ASSET);
    let all: Vec<Value> = project
        .ids("")
        .iter()
        .map(|id| keys(&project, id))
        .collect();
    for (at, one) in all.iter().enumerate() {
        for other in &all[..at] {
            assert_eq!(one["assets"], other["assets"]);
            assert_ne!(one["deps"]["key"], other["deps"]["key"]);
            assert_ne!(one["deps"]["restore_keys"], other["deps"]["restore_keys"]);
        }
    }
}

#[test]
fn a_new_week_keeps_the_key_of_checksummed_assets() {
    let mut project = Project::new();
    project.manifest("cache.keep = ['Datasets']").set(ASSET);
    let before = keys(&project, "");
    project.now = "2026-03-25T12:00:00Z";
    let later = keys(&project, "");
    assert_eq!(before["assets"], later["assets"]);
    assert!(
        ["deps", "keep"]
            .iter()
            .all(|kind| before[kind]["key"] != later[kind]["key"])
    );

    let more = keys(project.set("asset.two.url = 'http://127.0.0.1:9/two'"), "");
    assert_ne!(more["assets"]["key"], later["assets"]["key"]);
    assert_eq!(more["deps"], later["deps"]);
    project.now = "2026-04-01T12:00:00Z";
    assert_ne!(keys(&project, "")["assets"]["key"], more["assets"]["key"]);
}

#[test]
fn keys_depend_on_nested_files_but_not_on_the_checkout() {
    let mut project = Project::new();
    project
        .manifest("deps.runtime = ['-r a.txt']")
        .write("a.txt", "-r sub/b.txt")
        .write("sub/b.txt", "-f links\nalpha");
    let before = keys(&project, "");
    project.move_to("elsewhere");
    project.write_bytes("a.txt", "\u{feff}-r sub/b.txt\r\n");
    assert_eq!(keys(&project, ""), before);
    let after = keys(project.append("sub/b.txt", "beta"), "");
    assert_ne!(after["deps"]["key"], before["deps"]["key"]);
    assert_eq!(
        after["deps"]["restore_keys"],
        before["deps"]["restore_keys"]
    );
    project
        .envgrid("key --explain")
        .assert_success()
        .assert_stdout_contains("sub/b.txt")
        .assert_stdout_contains("2026-03-16");
}

#[test]
fn keys_suit_every_provider_and_hold_no_secret() {
    let project = Project::new();
    let label = "odd, label/|".repeat(60);
    project
        .manifest(&format!(
            "matrix.include = [{{ name = 'odd', os = '{label}', platform = 'linux' }}]"
        ))
        .set(ASSET);
    project
        .set("cache.keep = ['a,b']\ndeps.index = [{ url = 'https://me:{{ env.PW }}@127.0.0.1:9/simple' }]");
    let with = |password| {
        project
            .envgrid("key --json --explain")
            .env("PW", password)
            .assert_success()
    };
    assert_eq!(
        with("first-secret")
            .assert_output_excludes("first-secret")
            .json(),
        with("other-secret").json()
    );
    for kind in ["deps", "assets", "keep"] {
        let keys = keys(&project, "");
        let key = keys[kind]["key"].as_str().unwrap();
        assert!(
            key.len() <= 512 && !key.contains([',', '/', '|', ' ']),
            "{key}"
        );
        assert_eq!(keys[kind]["restore_keys"][0], key[..key.len() - 32]);
    }
}
