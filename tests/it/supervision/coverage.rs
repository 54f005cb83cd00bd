//! Tests that coverage thresholds see the data of all passes and all cells.

use crate::support::{Pytest, need};

const LIBRARY: &str = "def left():\n  return 1\ndef right():\n  return 2";

#[test]
fn a_threshold_applies_to_all_passes_together() {
    let project = need!(Pytest::with(&["pytest-cov", "pytest-xdist"]));
    project.module(
        "test_a.py",
        "import library\ndef test_left(): library.left()\n\
         def test_right():\n  assert ATTEMPT > int(os.environ['FAILURES'])\n  library.right()",
    );
    for command in [
        "pytest --cov=library --cov-fail-under=100",
        "pytest --cov=library --cov-fail-under=100 -n 1",
        "coverage run --source=library -m pytest && coverage report --fail-under=100",
    ] {
        for (keys, failures) in [("retries = 1", "1"), ("serial = ['*right']", "0")] {
            project.step(&format!("run = '{command}'"), keys);
            let run = || project.envgrid("run").env("FAILURES", failures);
            project.write("library.py", LIBRARY);
            run().assert_success();
            project.append("library.py", "def unused():\n  return 3");
            run().assert_exit_code(1);
        }
    }
}

#[test]
fn the_supervisor_is_not_measured() {
    let project = need!(Pytest::new());
    project.write(
        "test_a.py",
        "import unittest\nclass A(unittest.TestCase):\n  def test_a(self): pass",
    );
    for runner in ["pytest --noconftest", "unittest"] {
        let command = format!("coverage run -m {runner} && coverage json");
        super::write_steps(&project, "['coverage', 'pytest']", &[&command]);
        project.envgrid("run").assert_success();
        let report: serde_json::Value = project.read("coverage.json").parse().unwrap();
        let files = report["files"].as_object().unwrap();
        assert_eq!(Vec::from_iter(files.keys()), ["test_a.py"]);
    }
}

#[test]
fn a_cell_that_waits_for_others_gets_their_data_and_no_older_data() {
    let project = need!(Pytest::available());
    project.write("library.py", LIBRARY).write(
        "call.py",
        "import library, sys\ngetattr(library, sys.argv[1])()",
    );
    for (mode, report) in [
        ("--append", "true"),
        ("--parallel-mode", "coverage combine"),
    ] {
        for (second, exit_code) in [("right", 0), ("left", 1)] {
            let measure = format!("coverage run {mode} --source=library call.py");
            project.manifest(&format!(
                "
                cell.first = {{ deps.tools = ['coverage'], env.SIDE = 'left' }}
                cell.second = {{ deps.tools = ['coverage'], env.SIDE = '{second}' }}
                cell.report = {{ deps.tools = ['coverage'], after = ['first', 'second'] }}
                step = [
                    {{ name = 'measure', run = '{measure} $SIDE', unless = {{ id = 'report' }} }},
                    {{ name = 'combine', run = '{report}', when = {{ id = 'report' }} }},
                    {{ name = 'check', run = 'coverage report --fail-under=100', when = {{ id = 'report' }} }},
                ]
                "
            ));
            project.envgrid("run -j 2").assert_exit_code(exit_code);
            assert_eq!(project.record("report")["steps"][0]["outcome"], "passed");
        }
    }
}
