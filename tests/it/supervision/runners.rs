//! Tests that the results of pytest and unittest are observed, and that both have to finish.

use serde_json::json;

use super::{get_note_kinds, get_reason, write_steps};
use crate::support::{Pytest, need};

const PYTEST: &str = "['pytest']";

const UNITTEST_MODULE: &str = "
    import unittest
    def trace(test):
        with open('trace', 'a') as file: print(test._testMethodName, file=file)
    class Cases(unittest.TestCase):
        def test_green(self): trace(self)
        def test_red(self):
            trace(self)
            for number in (1, 2):
                with self.subTest(number): self.assertLess(number, int(os.environ.get('LIMIT', 2)))
        @unittest.skip('later')
        def test_skipped(self): pass
    if __name__ == '__main__': unittest.main()
";

#[test]
fn pytest_gives_results_however_it_is_started() {
    let project = need!(Pytest::new());
    project
        .module(
            "test_a.py",
            "def test_green(): pass\ndef test_red(): assert 0",
        )
        .write(
            "launch.py",
            "import subprocess\nexit(subprocess.call(['py' 'test']))",
        )
        .write("embed.py", "import pytest\nexit(pytest.main([]))");
    for command in [
        "python launch.py",
        "python embed.py",
        "PYTHONPATH=. pytest",
        "python -I -m pytest -n 2",
    ] {
        write_steps(&project, "['pytest', 'pytest-xdist']", &[command]);
        project.envgrid("run").assert_exit_code(1);
        assert_eq!(
            project.outcomes(),
            "test_green=passed test_red=failed",
            "{command}"
        );
        assert!(project.junit().contains("test_red"));
    }
}

#[test]
fn unittest_gives_results_and_repeats_only_its_failures() {
    let project = need!(Pytest::new());
    project.module("test_a.py", UNITTEST_MODULE);
    for command in ["python -m unittest", "python test_a.py"] {
        write_steps(&project, PYTEST, &[command]);
        project
            .envgrid("run")
            .assert_exit_code(1)
            .assert_stderr_contains("2 not less than 2");
        assert_eq!(
            project.outcomes(),
            "Cases::test_green=passed Cases::test_red=failed Cases::test_skipped=skipped"
        );
        assert_eq!(project.ran(), "test_green test_red");
        project
            .envgrid("run --last-failed")
            .env("LIMIT", "3")
            .assert_success();
        assert_eq!(project.ran(), "test_red");
        assert_ne!(project.record("default")["partial"], json!([]));
    }
}

#[test]
fn last_failed_repeats_the_failed_and_the_unreached_tests_and_runners() {
    let project = need!(Pytest::new());
    project.module("test_b.py", "def test_b(): pass").module(
        "test_a.py",
        "def test_1(): pass\ndef test_2(): assert os.environ.get('FIXED')\ndef test_3(): pass",
    );
    write_steps(
        &project,
        PYTEST,
        &["pytest -x test_a.py && pytest test_b.py"],
    );
    project.envgrid("run").assert_exit_code(1);
    assert_eq!(project.ran(), "test_1:1 test_2:1");
    project
        .envgrid("run --last-failed")
        .env("FIXED", "1")
        .assert_success();
    assert_eq!(project.ran(), "test_2:1 test_3:1 test_b:1");
}

#[test]
fn a_runner_that_ends_early_with_code_0_fails_the_step() {
    let project = need!(Pytest::new());
    let in_class = |body: &str| {
        format!(
            "import sys, unittest\nclass A(unittest.TestCase):\n  def test_a(self): pass\n\
             class B(unittest.TestCase):\n  {body}\n  def test_z(self): self.fail()"
        )
    };
    for (command, code) in [
        ("pytest", in_class("def test_b(self): os._exit(0)")),
        (
            "pytest",
            "def test_a(): pytest.exit('', 0)\ndef test_b(): assert 0".into(),
        ),
        ("pytest", "os._exit(0)".into()),
        ("pytest || true", "def test_a(): os.abort()".into()),
        (
            "python -m unittest",
            in_class("def test_b(self): os._exit(0)"),
        ),
        (
            "python -m unittest",
            in_class("setUpClass = classmethod(lambda _: sys.exit(0))"),
        ),
        (
            "python -m unittest",
            in_class("def test_b(self): self._outcome.result.stop()"),
        ),
        ("python -m unittest test_a", "raise SystemExit(0)".into()),
    ] {
        project.module("test_a.py", &code);
        write_steps(&project, PYTEST, &[command]);
        project.envgrid("run").assert_exit_code(1);
        assert_eq!(
            project.record("default")["steps"][0]["exit_code"],
            0,
            "{code}"
        );
    }
    project.write("conftest.py", "raise SystemExit(0)");
    write_steps(&project, PYTEST, &["pytest"]);
    project.envgrid("run").assert_exit_code(1);
}

#[test]
fn an_empty_run_passes_only_beside_real_tests() {
    let project = need!(Pytest::new());
    project.module(
        "test_a.py",
        "def test_real(): pass\ndef test_skipped(): pytest.skip()\n\
         @pytest.mark.xfail\ndef test_known(): assert 0",
    );
    let empty = "pytest -k absent || test $? = 5";
    for command in [
        empty,
        "pytest -k skipped",
        "python -m unittest || test $? = 5",
    ] {
        write_steps(&project, PYTEST, &[command]);
        project.envgrid("run").assert_exit_code(1);
        assert!(get_reason(&project).contains("no tests ran"), "{command}");
    }
    write_steps(&project, PYTEST, &[empty, "pytest -k real"]);
    project.envgrid("run").assert_success();
    assert_eq!(get_note_kinds(&project), ["no-tests"]);

    for command in [
        "pytest -k known",
        "pytest --version && pytest --collect-only && pytest -h",
    ] {
        write_steps(&project, PYTEST, &[command]);
        project.envgrid("run").assert_success();
    }
}

#[test]
fn a_runner_that_a_test_starts_is_not_observed() {
    let project = need!(Pytest::new());
    project
        .module("inner.py", "def test_inner(): os._exit(0)")
        .module("empty.py", "")
        .module(
            "test_a.py",
            "
            import subprocess, sys, unittest
            class Outer(unittest.TestCase):
                def test_outer(self):
                    assert not {'PYTHONPATH', 'PYTEST_PLUGINS'} & set(os.environ)
                    subprocess.check_call([sys.executable, '-m', 'pytest', 'inner.py'])
                    assert pytest.main(['empty.py']) == 5
                    unittest.TextTestRunner().run(unittest.FunctionTestCase(lambda: 1 / 0))
            ",
        );
    for command in ["pytest", "python -m unittest"] {
        write_steps(&project, PYTEST, &[command]);
        project.envgrid("run").assert_success();
        assert_eq!(project.outcomes(), "Outer::test_outer=passed");
    }
}

#[test]
fn a_step_can_run_pytest_through_a_nested_envgrid() {
    let project = need!(Pytest::new());
    project.module("test_a.py", "def test_a(): pass");
    let envgrid = serde_json::Value::from(crate::support::tools::envgrid().to_str());
    let command = format!("{envgrid} exec -- pytest");
    write_steps(&project, PYTEST, &[&command]);
    project.envgrid("run").assert_success();
    assert_eq!(project.ran(), "test_a:1");
}

#[test]
fn a_command_may_ignore_or_retry_a_failed_test() {
    let project = need!(Pytest::new());
    project.module("test_a.py", "def test_a(): assert os.environ.get('AGAIN')");
    write_steps(&project, PYTEST, &["pytest || AGAIN=1 pytest"]);
    project.envgrid("run").assert_success();
    assert_eq!(project.outcomes(), "test_a=flaky");

    write_steps(&project, PYTEST, &["pytest || true"]);
    project.envgrid("run").assert_success();
    assert_eq!(project.outcomes(), "test_a=failed");
    assert_eq!(get_note_kinds(&project), ["ignored-failure"]);
}

#[test]
fn the_projects_own_sitecustomize_still_runs() {
    let project = need!(Pytest::new());
    project
        .write("hooks/sitecustomize.py", "import builtins\nbuiltins.IS_HOOKED = True")
        .write("check.py", "import subprocess, sys\nfor python in sys.executable, sys._base_executable:\n  subprocess.check_call([python, '-c', 'IS_HOOKED'])")
        .manifest("env.PYTHONPATH.prepend = ['hooks']\nstep = [{ name = 't', run = 'python ../check.py', cwd = 'hooks' }]");
    project.envgrid("run").assert_success();
}
