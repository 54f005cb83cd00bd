//! Tests the keys of a step's `suite`, and the options of `run` that act on individual tests.

use std::path::Path;

use serde_json::json;

use crate::support::{Project, Pytest, get_column, need};

const THREE: &str = "def test_a(): pass\ndef test_ab(): pass\ndef test_c(): pass";

#[test]
fn only_failures_are_retried_and_every_attempt_is_kept() {
    let project = need!(Pytest::new());
    project.suite("retries = 2").module(
        "test_a.py",
        "
        def test_bad(): raise OSError('bad %d' % ATTEMPT)
        def test_flaky(): assert ATTEMPT > 1, 'at %s' % 'first'
        def test_slow(): import time; time.sleep(0.1)
    ",
    );
    let run = project.envgrid("run").assert_exit_code(1);
    assert_eq!(
        project.ran(),
        "test_bad:1 test_flaky:1 test_slow:1 test_bad:2 test_flaky:2 test_bad:3"
    );
    assert_eq!(
        project.record("default")["tests"],
        json!({ "passed": 1, "failed": 1, "flaky": 1, "skipped": 0 })
    );

    let junit = project.junit();
    let tags = [
        "<testcase ",
        "<failure ",
        "<rerunFailure ",
        "<flakyFailure ",
    ];
    assert_eq!(
        tags.map(|tag| junit.matches(tag).count()),
        [3, 1, 2, 1],
        "{junit}"
    );
    for text in [
        "bad 1",
        "bad 2",
        "bad 3",
        "AssertionError: at first",
        "test_a.py:4",
    ] {
        assert!(junit.contains(text), "no `{text}` in {junit}");
    }

    let sections = [
        ("slowest", "::test_slow"),
        ("flaky", "::test_flaky"),
        ("failed", "::test_bad"),
    ];
    for (title, test) in sections {
        let section = run
            .stderr
            .split("\n\n")
            .find(|part| part.lines().next() == Some(title));
        assert!(
            section.is_some_and(|section| section.contains(test)),
            "no {test} under `{title}`\n{run}"
        );
    }
    run.assert_stderr_contains("envgrid run default --last-failed");

    project.envgrid("run -- -k flaky").assert_success();
    assert_eq!(project.outcomes(), "test_flaky=flaky");
}

#[test]
fn too_many_failures_are_not_retried() {
    let project = need!(Pytest::new());
    project.module(
        "test_a.py",
        "@pytest.mark.parametrize('n', range(10))\ndef test_n(n): assert ATTEMPT > 1",
    );
    project
        .suite("retries = 1")
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("retry-limit");
    assert_eq!(project.take_trace().len(), 10);
    project
        .suite("retries = 1, retry-limit = 11")
        .envgrid("run")
        .assert_success();
    assert_eq!(project.record("default")["tests"]["flaky"], 10);
}

#[test]
fn a_pass_rate_runs_every_retry() {
    let project = need!(Pytest::new());
    project.suite("retries = 4, min-pass-rate = 0.5").module(
        "test_a.py",
        "
        def test_half(): assert ATTEMPT in (2, 5)
        def test_rare(): assert ATTEMPT == 2
    ",
    );
    project.envgrid("run").assert_exit_code(1);
    assert_eq!(project.outcomes(), "test_half=flaky test_rare=failed");
    assert_eq!(project.take_trace().len(), 10);
}

#[test]
fn patterns_are_whole_names_or_globs() {
    let project = need!(Pytest::new());
    project.module("test_a.py", THREE);
    project
        .suite("serial = ['test_a.py::test_a']")
        .envgrid("run")
        .assert_success();
    assert_eq!(project.ran(), "test_ab:1 test_c:1 test_a:1");
    project
        .suite("serial = ['*']")
        .envgrid("run")
        .assert_success();
    assert_eq!(project.ran(), "test_a:1 test_ab:1 test_c:1");

    project.suite("disabled = ['test_a.py::test_a', '*_c', '.+ab']");
    project
        .envgrid("run")
        .assert_success()
        .assert_stderr_contains("2 tests left out")
        .assert_stderr_contains("no test matches .+ab");
    assert_eq!(
        project.outcomes(),
        "test_a=disabled test_ab=passed test_c=disabled"
    );
    assert_eq!(project.ran(), "test_ab:1");
    project
        .suite("disabled = ['*']")
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("no tests ran");
}

#[test]
fn lists_come_from_files_and_assets() {
    let project = need!(Pytest::new());
    project
        .module("test_a.py", THREE)
        .write_bytes("c.txt", "\u{feff}test_a.py::test_c\r\n\r\n");
    project
        .write("a.txt", "test_a.py::test_a")
        .write("empty.txt", "")
        .write("gone.txt", "test_gone.py");
    let ran = |arguments| {
        project.envgrid(arguments).assert_success();
        project.ran()
    };

    project.suite("disabled-from = 'c.txt'");
    assert_eq!(ran("run"), "test_a:1 test_ab:1");
    project
        .suite("disabled-from = '{{ asset.list }}'")
        .set("asset.list.url = 'a.txt'");
    assert_eq!(ran("run"), "test_ab:1 test_c:1");

    project.suite("only-from = 'c.txt'");
    assert_eq!(ran("run"), "test_c:1");
    assert_eq!(ran("run --only-from a.txt"), "test_a:1");
    assert_eq!(
        ran("run --only-from empty.txt"),
        "test_a:1 test_ab:1 test_c:1"
    );
    project
        .envgrid("run --only-from gone.txt")
        .assert_exit_code(1)
        .assert_stderr_contains("no tests ran")
        .assert_stderr_contains("test_gone.py");
}

#[test]
fn bad_flags_and_missing_files_are_usage_errors() {
    let project = need!(Pytest::new());
    project
        .module("test_a.py", THREE)
        .write("garbled.json", "{");
    for shard in ["0/2", "3/2", "1/0", "2", "a/b", "1/2/3"] {
        project
            .envgrid("run --shard")
            .arg(shard)
            .assert_exit_code(2)
            .assert_stderr_contains(shard);
    }
    for flag in ["--only-from", "--baseline"] {
        project
            .envgrid("run")
            .arg(flag)
            .arg("absent.txt")
            .assert_exit_code(2)
            .assert_stderr_contains("absent.txt");
    }
    project
        .envgrid("run --baseline garbled.json")
        .assert_exit_code(2)
        .assert_stderr_contains("garbled.json");
    project
        .envgrid("run --with cdua")
        .assert_exit_code(2)
        .assert_stderr_contains("cdua");
    project
        .envgrid("run --with cuda --without cuda")
        .assert_exit_code(2);
    for key in ["only-from", "disabled-from"] {
        project
            .suite(&format!("{key} = 'absent.txt'"))
            .envgrid("run")
            .assert_exit_code(2)
            .assert_stderr_contains("absent.txt");
    }
    project
        .suite("retries = 1, min-pass-rate = 50.0")
        .envgrid("run")
        .assert_exit_code(2)
        .assert_stderr_contains("min-pass-rate");

    project
        .suite("disabled-from = '{{ cell.build }}/absent.txt'")
        .envgrid("run")
        .assert_exit_code(2)
        .assert_stderr_contains("absent.txt");
    assert_eq!(project.ran(), "");
}

#[test]
fn capabilities_decide_what_runs() {
    let project = need!(Pytest::new());
    project.module(
        "test_a.py",
        "def test_cpu(): pass\n@pytest.mark.gpu\ndef test_gpu(): pass",
    );
    let check = |keys: &str, flags: &str, exit, outcomes: &str| {
        project.suite(&format!("needs = {{ gpu = 'card' }}, {keys}"));
        project.set(r#"capability.card = "python -c 'import pytest' && test -e card""#);
        let run = project
            .envgrid(&format!("run {flags}"))
            .assert_exit_code(exit);
        assert_eq!(project.outcomes(), outcomes, "{run}");
    };
    check(
        "only-needing = ['card']",
        "",
        0,
        "test_cpu=passed test_gpu=skipped",
    );
    check(
        "unmet = 'deselect'",
        "",
        0,
        "test_cpu=passed test_gpu=deselected",
    );
    check("unmet = 'fail'", "", 1, "test_cpu=passed test_gpu=failed");
    assert!(!project.ran().contains("test_gpu"));
    check(
        "unmet = 'fail'",
        "--with card",
        0,
        "test_cpu=passed test_gpu=passed",
    );

    project.write("card", "");
    check(
        "only-needing = ['card']",
        "",
        0,
        "test_cpu=deselected test_gpu=passed",
    );
    check(
        "unmet = 'skip'",
        "--without card",
        0,
        "test_cpu=passed test_gpu=skipped",
    );
}

#[test]
fn a_baseline_notices_tests_that_went_away() {
    let project = need!(Pytest::new());
    project
        .module("test_a.py", THREE)
        .envgrid("run")
        .assert_success();
    project.write("base.json", &project.record("default").to_string());
    let run = || project.envgrid("run --baseline base.json");

    project.suite("disabled = ['*_c']");
    run()
        .assert_exit_code(1)
        .assert_stderr_contains("`removed`: test_a.py::test_c");
    project.suite("").module(
        "test_a.py",
        "def test_a(): pass\ndef test_c(): pass\ndef test_new(): pass",
    );
    run()
        .assert_exit_code(1)
        .assert_stderr_contains("`removed`: test_a.py::test_ab");
    project.suite("disabled = ['*_c'], removed = ['*_c', 'test_a.py::test_ab']");
    run().assert_success();
}

#[test]
fn shards_are_exact_stable_and_balanced() {
    let project = need!(Pytest::new());
    let cases =
        |order: &str| format!("@pytest.mark.parametrize('n', {order})\ndef test_n(n): pass");
    let shard = |flags: &str| {
        project
            .envgrid(&format!("run --shard {flags}"))
            .assert_success();
        let mut tests = project.take_trace();
        tests.sort();
        tests
    };
    project.module("test_a.py", &cases("range(7)"));
    let all = shard("1/1");
    let mut baseline = project.record("default");
    let parts = ["1/2", "2/2"].map(shard);
    let mut joined = parts.concat();
    joined.sort();
    assert_eq!(
        (all.len(), &joined, parts[0].len().abs_diff(parts[1].len())),
        (7, &all, 1)
    );

    project.module("test_a.py", &cases("[3, 6, 0, 5, 1, 4, 2]"));
    assert_eq!(shard("1/2"), parts[0]);

    for (n, test) in baseline["results"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .enumerate()
    {
        test["seconds"] = json!(if n == 4 { 60.0 } else { 10.0 });
    }
    project.write("base.json", &baseline.to_string());
    let mut parts = ["1/2 --baseline base.json", "2/2 --baseline base.json"].map(shard);
    parts.sort_by_key(Vec::len);
    assert_eq!(parts[0], ["test_n[4]:1"]);
    assert!(
        parts[1].len() == 6 && !parts[1].contains(&parts[0][0]),
        "{parts:?}"
    );
}

#[test]
fn last_failed_runs_just_the_failures() {
    let project = need!(Pytest::new());
    project.module(
        "test_a.py",
        "
        def test_good(): pass
        @pytest.mark.parametrize('text', ['*', 'other'])
        def test_text(text): assert text != '*' or os.path.exists('mended')
    ",
    );
    project.envgrid("run").assert_exit_code(1);
    project.take_trace();
    project.envgrid("run --last-failed").assert_exit_code(1);
    assert_eq!(project.ran(), "test_text[*]:1");
    project
        .write("mended", "")
        .envgrid("run --last-failed")
        .assert_success();
    assert_eq!(project.ran(), "test_text[*]:1");
    project
        .envgrid("run --last-failed")
        .assert_exit_code(3)
        .assert_stderr_contains("nothing ran");
}

#[test]
fn the_torchvision_example_suits_each_machine() {
    let project = need!(Project::runnable());
    project.copy_from(&Path::new(env!("CARGO_MANIFEST_DIR")).join("envs/torchvision"));

    // The last two columns are the outcomes of the tests that need CUDA and of the other tests.
    for (cell, cuda, exit, on_gpu, on_cpu) in [
        ("laptop", "absent", 0, "skipped", "passed"),
        ("laptop", "working", 0, "passed", "passed"),
        ("cpu", "absent", 0, "skipped", "passed"),
        ("gpu", "working", 0, "passed", "deselected"),
        ("gpu", "broken", 1, "failed", "passed"),
        ("no-skips", "absent", 0, "deselected", "passed"),
        ("no-skips", "working", 0, "passed", "deselected"),
    ] {
        let run = project
            .envgrid_as_user("run")
            .arg(cell)
            .env("PRETEND_CUDA", cuda)
            .assert_exit_code(exit);
        let results = &project.record(cell)["results"];
        let names = get_column(results, "name");
        let expected = names.iter().map(|name| {
            if name.contains("cuda") {
                on_gpu
            } else {
                on_cpu
            }
        });
        assert_eq!(names.len(), 7, "{run}");
        assert_eq!(
            get_column(results, "outcome"),
            Vec::from_iter(expected),
            "{cuda}\n{run}"
        );
    }
}
