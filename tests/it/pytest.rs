//! Tests suites with the real pytest: the ways in which it can end, and its use with plugins.

use serde_json::json;

use crate::support::{Project, Pytest, need, tools};

#[test]
fn each_kind_of_result_is_counted_once() {
    let project = need!(Pytest::new());
    project.suite("retries = 1").module(
        "test_a.py",
        r#"
        @pytest.fixture
        def no_setup(): raise OSError('no setup')
        @pytest.fixture
        def no_teardown():
            yield
            raise OSError('no teardown')

        def test_pass(): pass
        def test_setup(no_setup): pass
        def test_teardown(no_teardown): pass
        def test_twice(no_teardown): assert False
        def test_skip(): pytest.skip()
        @pytest.mark.xfail
        def test_xfail(): assert False
        @pytest.mark.xfail(strict=True)
        def test_xpass(): pass
        @pytest.mark.parametrize('text', ['a b', '*', 'x::y', '<"&#', 'é'])
        def test_é(text): assert ATTEMPT > 1
    "#,
    );
    project
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("no setup")
        .assert_stderr_contains("no teardown");
    assert_eq!(
        project.record("default")["tests"],
        json!({ "passed": 1, "failed": 4, "flaky": 5, "skipped": 2 })
    );
    assert_eq!(project.junit().matches("<testcase ").count(), 12);
}

#[test]
fn a_run_without_a_result_fails() {
    let project = need!(Pytest::new());
    project
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("no tests ran");
    project.module(
        "test_a.py",
        "def test_skip(): pytest.skip()\ndef test_pass(): pass",
    );
    for arguments in [
        "-k nothing",
        "-k test_skip",
        "--collect-only",
        "--no-such-option",
    ] {
        project
            .envgrid(&format!("run -- {arguments}"))
            .assert_exit_code(1)
            .assert_stderr_contains("no tests ran");
    }
    project
        .step("run = 'true'", "")
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("no tests ran");
}

#[test]
fn a_collection_error_fails_and_names_the_module() {
    let project = need!(Pytest::new());
    project
        .suite("retries = 1")
        .module("test_a.py", "def test_pass(): pass")
        .module("test_b.py", "import absent");
    project
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("test_b.py failed")
        .assert_stderr_contains("absent");
    project
        .envgrid("run -- --continue-on-collection-errors")
        .assert_exit_code(1);
    assert_eq!(project.outcomes(), "test_b.py=failed test_pass=passed");
}

#[test]
fn a_test_that_ends_pytest_is_named_and_the_rest_still_run() {
    let project = need!(Pytest::new());
    project
        .module("test_a.py", "def test_old(): pass")
        .envgrid("run")
        .assert_success();
    for ending in [
        "import faulthandler; faulthandler._sigsegv()",
        "os._exit(0)",
        "pytest.exit('bye', returncode=0)",
    ] {
        let tests = format!("def test_a(): pass\ndef test_b(): {ending}\ndef test_c(): pass");
        project
            .module("test_a.py", &tests)
            .envgrid("run")
            .assert_exit_code(1)
            .assert_stderr_contains("test_a.py::test_b failed");
        assert_eq!(
            project.outcomes(),
            "test_a=passed test_b=failed test_c=passed",
            "{ending}"
        );
        let junit = project.junit();
        assert!(
            junit.contains("<failure") && !junit.contains("test_old"),
            "{junit}"
        );
    }
}

#[test]
fn a_failure_outside_every_test_fails_the_step() {
    let project = need!(Pytest::new());
    project.module("test_a.py", "def test_pass(): pass");
    project
        .step("run = 'pytest -q; exit 7'", "")
        .envgrid("run")
        .assert_exit_code(1);
    assert_eq!(project.outcomes(), "test_pass=passed");
    project
        .suite("")
        .module("test_b.py", "os._exit(0)")
        .envgrid("run")
        .assert_exit_code(1);
}

#[test]
fn a_timeout_names_the_test() {
    let project = need!(Pytest::new());
    project
        .module("test_a.py", "def test_pass(): pass")
        .envgrid("run")
        .assert_success();
    project.step("run = 'pytest -q', timeout = '6s'", "retries = 1");
    project.module("test_b.py", "def test_hang(): import time; time.sleep(600)");
    project
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("test_b.py::test_hang failed")
        .assert_stderr_contains("timed out");
    assert_eq!(project.outcomes(), "test_hang=failed test_pass=passed");
}

#[test]
fn exitfirst_stops_for_a_failure_but_not_for_a_flake() {
    let project = need!(Pytest::new());
    project.module(
        "test_a.py",
        "def test_a(): assert ATTEMPT > 1\ndef test_b(): assert ATTEMPT > 1\ndef test_c(): pass",
    );
    project.envgrid("run -- -x").assert_exit_code(1);
    assert_eq!(project.ran(), "test_a:1");
    project
        .suite("retries = 1")
        .envgrid("run -- -x")
        .assert_success();
    assert_eq!(
        project.outcomes(),
        "test_a=flaky test_b=flaky test_c=passed"
    );
}

#[test]
fn retries_leave_coverage_as_it_was() {
    let project = need!(Pytest::with(&["coverage"]));
    project.write(
        "lib.py",
        "def one():\n    return 1\ndef two():\n    return 2\ndef unused():\n    return 3",
    );
    project.module(
        "test_a.py",
        "
        import lib
        def test_one(): assert lib.one()
        def test_two(): assert lib.two() and ATTEMPT > 1
    ",
    );
    for (flag, combine) in [("", ""), ("-p", "coverage combine -q;")] {
        let step = format!("run = 'coverage run {flag} --include=lib.py -m pytest -q'");
        for (retries, exit) in [(0, 1), (1, 0)] {
            project
                .step(&step, &format!("retries = {retries}"))
                .envgrid("run")
                .assert_exit_code(exit);
            let total = format!("{combine} coverage report --format=total; coverage erase");
            let report = project
                .envgrid("exec -- bash -ec")
                .arg(total)
                .assert_success();
            assert_eq!(
                report.stdout.trim(),
                "83",
                "`{flag}` with {retries} retries"
            );
        }
    }
}

#[test]
fn xdist_survives_a_crash_and_runs_serial_tests_alone() {
    let project = need!(Pytest::with(&["pytest-xdist"]));
    project
        .suite("retries = 1, serial = ['*::test_alone'], disabled = ['*::test_off']")
        .module(
            "test_a.py",
            "
        def test_alone(worker_id): assert worker_id == 'master' and ATTEMPT > 1
        def test_crash(): os._exit(1)
        def test_flaky(): assert ATTEMPT > 1
        def test_off(): assert False
        def test_worker(worker_id): assert worker_id != 'master'
    ",
        );
    project.envgrid("run -- -n2").assert_exit_code(1);
    assert_eq!(
        project.outcomes(),
        "test_alone=flaky test_crash=failed test_flaky=flaky test_off=disabled test_worker=passed"
    );

    project
        .module("test_b.py", "import absent")
        .envgrid("run -- -n1 -k worker")
        .assert_exit_code(1)
        .assert_stderr_contains("test_b.py failed");
}

#[test]
fn a_pytest_that_a_test_starts_is_left_alone() {
    let project = need!(Pytest::with(&["pytest-xdist"]));
    project.write("inner.py", "def test_inner(): assert False");
    project.suite("disabled = ['*::test_inner']").module(
        "test_a.py",
        "
        import subprocess, sys
        def test_child(): assert subprocess.call([sys.executable, '-m', 'pytest', 'inner.py']) == 1
        def test_within(): assert pytest.main(['inner.py']) == 1
    ",
    );
    for workers in ["-n0", "-n1"] {
        project.envgrid("run --").arg(workers).assert_success();
        assert_eq!(
            project.outcomes(),
            "test_child=passed test_within=passed",
            "{workers}"
        );
    }
}

#[test]
fn the_plugin_loads_however_pytest_is_started() {
    let project = need!(Pytest::new());
    project.module("test_a.py", "def test_flaky(): assert ATTEMPT > 1");
    let command =
        "PYTHONPATH= PYTEST_ADDOPTS= PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -I -m pytest -W error";
    project
        .step(&format!("run = '{command}'"), "retries = 1")
        .envgrid("run")
        .assert_success();
    assert_eq!(project.outcomes(), "test_flaky=flaky");
}

#[test]
fn pytest_4_works_on_python_3_6() {
    need!(tools::python_version("3.6"));
    let project = Pytest::on(need!(Project::runnable()), "3.6", "['pytest==4.6.11']");
    project
        .suite("retries = 1, needs = { gpu = 'cuda' }, disabled = ['*::test_off']")
        .module(
            "test_a.py",
            "
        def test_crash(): os._exit(0)
        def test_flaky(): assert ATTEMPT > 1
        @pytest.mark.gpu
        def test_gpu(): assert False
        def test_off(): assert False
        def test_pass(): pass
    ",
        );
    let run = project
        .envgrid_as_user("run --without cuda")
        .assert_exit_code(1);
    assert_eq!(
        project.outcomes(),
        "test_crash=failed test_flaky=flaky test_gpu=skipped test_off=disabled test_pass=passed",
        "{run}"
    );
}

#[test]
fn the_plugin_leaves_no_file_open() {
    let project = need!(Pytest::new());
    project.suite("").module("test_a.py", "def test_a(): pass");
    let output = project
        .envgrid("run")
        .env("PYTHONDEVMODE", "1")
        .assert_success();
    output.assert_output_excludes("ResourceWarning");
}
