//! Tests that a test is found however it is written, and counted once however its id changes.

use serde_json::json;

use crate::support::{Pytest, need};

#[test]
fn a_list_may_write_a_test_as_pytest_allows() {
    let project = need!(Pytest::new());
    project.step(
        "run = 'pytest -q', cwd = 'sub'",
        "disabled = ['./tests/test_a.py::test_off']",
    );
    project.module("sub/tests/deep/test_b.py", "def test_directory(): pass");
    project.module("sub/tests/test_glob.py", "def test_glob(): pass");
    project.module(
        "sub/tests/test_a.py",
        r"
        def test_absolute(): pass
        def test_dot(): pass
        def test_off(): pass
        def test_other(): pass
        @pytest.mark.parametrize('n', ['a/b', 'c'])
        def test_windows(n): pass
        class TestClass:
            def test_method(self): pass
    ",
    );
    let absolute = project.path("sub/tests/test_a.py");
    let list = [
        &format!("{}::test_absolute", absolute.display()),
        "./sub/tests/test_a.py::test_dot",
        r"tests\test_a.py::test_windows[a/b]",
        "tests/deep/../test_a.py::TestClass",
        "tests/deep/",
        "./tests/*_glob.py",
    ];
    project.write("list.txt", &list.join("\n"));
    project
        .envgrid("run --only-from list.txt")
        .assert_success()
        .assert_output_excludes("no test matches");
    assert_eq!(
        project.outcomes(),
        "TestClass::test_method=passed test_absolute=passed test_directory=passed test_dot=passed \
         test_glob=passed test_off=disabled test_windows[a/b]=passed"
    );
}

#[test]
fn a_test_with_a_random_id_is_retried_and_counted_once() {
    let project = need!(Pytest::new());
    project
        .suite("retries = 1, serial = ['*::test_alone']")
        .module(
            "test_a.py",
            "
        import uuid
        cases = [0, 1] if ATTEMPT == 1 else [1, 0]
        each = pytest.mark.parametrize('n', cases, ids=lambda n: uuid.uuid4().hex)
        @each
        def test_steady(n): pass
        @each
        def test_alone(n): pass
        @each
        def test_flaky(n): assert n or ATTEMPT > 1
        @each
        def test_broken(n): assert n
    ",
        );
    project.envgrid("run").assert_exit_code(1);
    assert_eq!(
        project.record("default")["tests"],
        json!({ "passed": 6, "failed": 1, "flaky": 1, "skipped": 0 })
    );
    project.envgrid("run --last-failed").assert_exit_code(1);
    assert_eq!(
        project.record("default")["tests"],
        json!({ "passed": 1, "failed": 1, "flaky": 0, "skipped": 0 })
    );
}

#[test]
fn the_cases_of_a_later_pytest_are_not_taken_for_renamed_ones() {
    let project = need!(Pytest::new());
    project.step(
        "run = 'pytest -q -k quick; pytest -q -k slow'",
        "retries = 1",
    );
    project.module(
        "test_a.py",
        "
        @pytest.mark.parametrize('kind', ['quick', 'slow'])
        def test_a(kind): assert kind == 'quick' and ATTEMPT > 1
    ",
    );
    project.envgrid("run").assert_exit_code(1);
    assert_eq!(
        project.outcomes(),
        "test_a[quick]=flaky test_a[slow]=failed"
    );
}
