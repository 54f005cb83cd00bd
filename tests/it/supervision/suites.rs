//! Tests the failures that a suite must not retry or skip.

use crate::support::{Pytest, need};

#[test]
fn the_teardown_error_of_a_shared_fixture_is_not_retried() {
    let project = need!(Pytest::with(&["pytest-xdist"]));
    for (scope, options, outcomes) in [
        ("function", "", "test_last=passed test_user=flaky"),
        ("module", "", "test_last=failed test_user=passed"),
        ("session", "-n 1", "test_last=failed test_user=passed"),
    ] {
        project.module(
            "test_a.py",
            &format!(
                "@pytest.fixture(scope='{scope}')\ndef pool():\n  yield\n  assert ATTEMPT > 1\n\
                 def test_user(pool): pass\ndef test_last(): pass"
            ),
        );
        project.step(&format!("run = 'pytest {options}'"), "retries = 1");
        project
            .envgrid("run")
            .assert_exit_code(i32::from(scope != "function"));
        assert_eq!(project.outcomes(), outcomes);
    }
}

#[cfg(unix)]
#[test]
fn a_broken_gpu_fails_the_tests_that_need_it() {
    let project = need!(Pytest::new());
    project.module(
        "test_a.py",
        "def test_cpu(): pass\n@pytest.mark.gpu\ndef test_gpu(): pass",
    );
    let path = format!("{}:/usr/bin:/bin", project.path("bin").display());
    for (driver, capability, options, outcome) in [
        ("echo No devices were found; exit 6", "", "", "skipped"),
        ("echo Driver mismatch; exit 18", "", "", "failed"),
        (
            "echo Driver mismatch; exit 18",
            "",
            "--without cuda",
            "skipped",
        ),
        ("echo GPU 0: A", "capability.cuda = 'false'", "", "failed"),
        ("echo GPU 0: A", "", "", "passed"),
    ] {
        project.script("bin/nvidia-smi", &format!("#!/bin/sh\n{driver}"));
        project.suite("needs.gpu = 'cuda'").set(capability);
        let call = project
            .envgrid(&format!("run {options}"))
            .env("PATH", &path);
        call.assert_exit_code(i32::from(outcome == "failed"));
        assert_eq!(
            project.outcomes(),
            format!("test_cpu=passed test_gpu={outcome}")
        );
    }
}
