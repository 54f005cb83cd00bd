//! Tests that a step has to use the cell's interpreter and the versions that the cell must test.

use super::{get_note_kinds, get_reason, write_steps};
use crate::support::{Package, Project, Pytest, need, tools};

const UNITTEST_MODULE: &str =
    "import unittest\nclass A(unittest.TestCase):\n  def test_a(self): pass";

#[test]
fn a_runner_on_another_interpreter_fails_the_step() {
    let project = need!(Pytest::new());
    project.write("test_a.py", UNITTEST_MODULE).write(
        "outside.py",
        "
        import os, subprocess, sys, sysconfig
        if sys.argv[1] == 'pytest': os.environ['PYTHONPATH'] = sysconfig.get_path('purelib')
        sys.exit(subprocess.call([sys._base_executable, '-m', sys.argv[1]]))
        ",
    );
    for runner in ["pytest || true", "unittest"] {
        write_steps(
            &project,
            "['pytest']",
            &[&format!("python outside.py {runner}")],
        );
        project.envgrid("run").assert_exit_code(1);
        assert!(
            get_reason(&project).contains("not the cell's interpreter"),
            "{runner}"
        );
    }
    project.set("[system]\noutside-tools = ['unittest']");
    project.envgrid("run").assert_success();
    assert_eq!(get_note_kinds(&project), ["other-environment"]);
}

#[cfg(unix)]
#[test]
fn an_environment_stands_for_the_cell_only_if_a_step_created_it() {
    let project = need!(Pytest::new());
    project.write("test_a.py", UNITTEST_MODULE);
    let test = "other/bin/python -m unittest";
    write_steps(
        &project,
        "[]",
        &["python -m venv --without-pip other", test],
    );
    project.envgrid("run").assert_success();
    assert_eq!(project.outcomes(), "A::test_a=passed");
    write_steps(&project, "[]", &[test]);
    project.envgrid("run").assert_exit_code(1);
    assert!(get_reason(&project).contains("not the cell's interpreter"));
}

#[test]
fn a_script_of_the_project_on_another_interpreter_fails_the_step() {
    let project = need!(Project::runnable());
    let python = &need!(tools::python()).executable;
    project
        .source(Package::new("alpha", "1.0"))
        .write("alpha/__init__.py", "")
        .write("generate.py", "import json")
        .write("check.py", "import alpha");
    for (script, exit_code) in [("generate.py", 0), ("check.py", 1)] {
        let command = serde_json::json!([python, script]);
        project.manifest(&format!(
            "deps.runtime = ['-e .']\nstep = [{{ name = 't', run = {command} }}]"
        ));
        project.envgrid("run").assert_exit_code(exit_code);
    }
}

#[cfg(unix)]
#[test]
fn a_deleted_environment_fails_the_step() {
    let project = need!(Project::runnable());
    project.manifest("step = [{ name = 't', run = 'rm -r \"$VIRTUAL_ENV\"' }]");
    project
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("was deleted");
}

#[test]
fn a_replaced_version_fails_a_cell_that_must_test_it_and_is_recorded() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0", "2.0", "3.0"]);
    project.write("test_a.py", UNITTEST_MODULE);
    let replace = "pip install --quiet alpha==2.0";
    let write_manifest = |first: &str, second: &str| {
        project.manifest(&format!(
            "matrix.requires = ['minimal', 'latest']\ndeps.runtime = ['alpha>=1.0']\n\
             step = [{{ name = 'a', run = '{first}' }}, {{ name = 'b', run = '{second}' }}]"
        ))
    };

    write_manifest(&format!("{replace} && python -m unittest"), "true");
    project.envgrid("run").assert_exit_code(1);
    let [minimal, latest] = ["minimal", "latest"].map(|id| project.record(id));
    assert_eq!(
        [&minimal["outcome"], &latest["outcome"]],
        ["failed", "passed"]
    );
    assert_eq!(minimal["floors"][0]["tested"], "2.0");
    assert_eq!(latest["packages"]["alpha"], "2.0");
    project
        .envgrid("floors --strict")
        .assert_exit_code(1)
        .assert_stdout_contains("replaced");
    project
        .envgrid("floors --find")
        .assert_exit_code(3)
        .assert_stderr_contains("replaced it with 2.0");

    write_manifest(replace, "python -c pass");
    project.envgrid("run minimal").assert_exit_code(1);

    write_manifest("python -m unittest", replace);
    project.envgrid("run minimal").assert_success();
    assert_eq!(project.record("minimal")["packages"]["alpha"], "1.0");
}

#[test]
fn the_hash_seed_is_the_same_in_every_run_of_a_snapshot_and_is_replayed() {
    let project = need!(Project::runnable());
    project
        .manifest("")
        .tests("import os\nprint(os.environ['PYTHONHASHSEED'], file=open('trace', 'a'))");
    for _ in 0..2 {
        project.envgrid("run").assert_success();
    }
    let seed = project.record("default")["hash_seed"].to_string();
    assert_eq!(project.take_trace(), [seed.as_str(); 2]);

    project
        .envgrid("run")
        .env("PYTHONHASHSEED", "77")
        .assert_success();
    project
        .envgrid("replay .envgrid/default/record.json")
        .assert_success();
    assert_eq!(project.take_trace(), ["77", "77"]);
}
