//! Tests `run --affected`, `--audit` and `--watch`.

mod edits;

use std::fs;

use crate::support::{Project, Pytest, need, tools};

const LIBRARY: &str = "
    def first():
        return 1

    def second():
        return 2
";

/// Creates a project in which `test_a` calls `first`, and `test_b` calls `second`.
fn create_project(plugins: &[&str]) -> Result<Pytest, tools::Missing> {
    let project = Pytest::with(plugins)?;
    project
        .write("lib.py", LIBRARY)
        .write(
            "test_a.py",
            "import lib\ndef test_a(): assert lib.first() == 1",
        )
        .write(
            "test_b.py",
            "import lib\ndef test_b(): assert lib.second() == 2",
        )
        .write(".gitignore", "trace");
    Ok(project)
}

fn replace(project: &Project, file: &str, old: &str, new: &str) {
    project.write_bytes(file, project.read(file).replace(old, new));
}

/// Runs envgrid with `arguments`, and returns the tests that started, without their attempts.
#[track_caller]
fn run_tests(project: &Pytest, arguments: &str, exit_code: i32) -> String {
    project.envgrid(arguments).assert_exit_code(exit_code);
    project.ran().replace(":1", "")
}

#[test]
fn reused_results_are_shown_and_recorded_as_reused() {
    let project = need!(create_project(&[]));
    assert_eq!(run_tests(&project, "run --affected", 0), "test_a test_b");
    project.envgrid("report --complete").assert_success();

    project
        .envgrid("run --affected")
        .assert_success()
        .assert_stderr_contains("2 passed (2 reused)");
    assert_eq!(project.record("default")["steps"][0]["reused"], true);

    replace(&project, "lib.py", "return 2", "return 1 + 1");
    project
        .envgrid("run --affected --explain")
        .assert_success()
        .assert_stderr_contains("ran 1 test (second in lib.py changed)")
        .assert_stderr_contains("reused 1 test (none of its inputs changed)");
    assert_eq!(project.ran(), "test_b:1");
    let record = project.record("default");
    assert_eq!(
        [&record["tests"]["passed"], &record["tests"]["reused"]],
        [2, 1]
    );
    assert_eq!(project.junit().matches("envgrid.reused").count(), 1);
    project
        .envgrid("report --complete")
        .assert_exit_code(1)
        .assert_stdout_contains("with 1 reused result");
    project
        .envgrid("report --complete --allow-reused")
        .assert_success();

    project.write("README.md", "No test reads this.");
    assert_eq!(run_tests(&project, "run --affected", 0), "test_a test_b");
}

#[test]
fn a_failed_test_runs_first_and_an_audit_finds_an_untraced_input() {
    let project = need!(create_project(&[]));
    // SQLite opens the attached file itself, and that file is outside the checkout.
    let hidden = project.outside("hidden.db");
    project.append("test_b.py", &format!(
        "def test_c(): __import__('sqlite3').connect(':memory:').execute('attach ? as a', [{hidden:?}])"
    ));
    run_tests(&project, "run --affected", 0);
    fs::remove_file(&hidden)
        .and_then(|()| fs::create_dir(&hidden))
        .unwrap();
    assert_eq!(
        run_tests(&project, "run --audit", 1),
        "test_a test_b test_c"
    );
    assert!(
        project
            .list_note_kinds("default")
            .contains(&"affected-miss".to_owned())
    );
    replace(&project, "lib.py", "return 1", "return 0 + 1");
    assert_eq!(run_tests(&project, "run --affected", 1), "test_c test_a");

    // A run without the option also tells which tests have failed.
    fs::remove_dir(&hidden).unwrap();
    assert_eq!(run_tests(&project, "run --affected", 0), "test_c");
    fs::remove_file(&hidden)
        .and_then(|()| fs::create_dir(&hidden))
        .unwrap();
    run_tests(&project, "run", 1);
    assert_eq!(run_tests(&project, "run --affected", 1), "test_c");
}

#[test]
fn results_travel_with_the_cache_and_damaged_ones_mean_a_full_run() {
    let project = need!(create_project(&[]));
    let secret = "s3cr3t-value-of-the-token";
    project.append(
        "test_b.py",
        "def test_c(): assert __import__('os').environ['API_TOKEN']",
    );
    let other = project.outside("other/checkout");
    let run = || {
        let call = project.envgrid("run --affected").env("API_TOKEN", secret);
        call.current_dir(&other).assert_success();
        let started = fs::read_to_string(other.join("trace")).unwrap();
        fs::remove_file(other.join("trace")).unwrap();
        started.lines().count()
    };
    fs::create_dir_all(&other).unwrap();
    for name in [
        ".gitignore",
        "conftest.py",
        "envgrid.toml",
        "lib.py",
        "pytest.ini",
        "test_a.py",
        "test_b.py",
    ] {
        fs::copy(project.path(name), other.join(name)).unwrap();
    }
    project
        .envgrid("run --audit")
        .env("API_TOKEN", secret)
        .assert_success();
    assert_eq!(run(), 1, "only the test that reads a secret runs");
    let directory = project.outside("cache/results-v1");
    assert!(project.files_containing(&directory, secret).is_empty());
    for file in project.files_containing(&directory, "test_a") {
        fs::write(
            &file,
            fs::read_to_string(&file)
                .unwrap()
                .replace("test_b", "test_x"),
        )
        .unwrap();
    }
    assert_eq!(run(), 3);
}

#[test]
fn a_coverage_threshold_counts_the_lines_of_reused_tests() {
    let project = need!(create_project(&["pytest-cov", "pytest-xdist"]));
    for options in ["", "-n 2"] {
        project.write("lib.py", LIBRARY);
        project.step(
            &format!("run = 'pytest --cov=lib --cov-fail-under=100 {options}'"),
            "",
        );
        run_tests(&project, "run --affected", 0);
        replace(&project, "lib.py", "return 2", "return 1 + 1");
        assert_eq!(run_tests(&project, "run --affected", 0), "test_b");
    }
    replace(&project, "test_b.py", "lib.second()", "2");
    assert_eq!(run_tests(&project, "run --affected", 1), "test_b");
    assert_eq!(project.record("default")["tests"]["failed"], 0);
}

#[test]
fn a_script_always_starts_and_its_pytest_still_selects() {
    let project = need!(create_project(&[]));
    project.step(
        "run = 'pytest -q && echo after >> trace'",
        "serial = ['test_b.py::*']",
    );
    assert_eq!(
        run_tests(&project, "run --affected", 0),
        "test_a after test_b after"
    );
    assert_eq!(run_tests(&project, "run --affected", 0), "after after");
    assert_eq!(project.outcomes(), "test_a=passed test_b=passed");
}

#[cfg(target_os = "linux")]
#[test]
fn ctest_runs_the_tests_whose_executable_or_library_has_changed() {
    let project = need!(Project::runnable());
    let ctest = &need!(tools::ctests())[1];
    let compiler = need!(tools::program("cc"));
    let compile = |source: &str, code: &str, options: &str| {
        project.write(source, code);
        project
            .call(&compiler, &format!("{source} {options}"))
            .assert_success();
    };
    let build = project.path("build");
    let tests = format!(
        "add_test(alone {0}/alone)\nadd_test(linked {0}/linked)",
        build.display()
    );
    project
        .write("build/CMakeCache.txt", "")
        .write("build/CTestTestfile.cmake", &tests)
        .manifest(&format!(
            "env.PATH.prepend = ['{}']
        step = [{{ name = 'tests', run = 'ctest --test-dir build', suite.runner = 'ctest' }}]",
            ctest.display()
        ));
    let library = "-shared -fPIC -o build/libcode.so";
    compile("code.c", "int code(void) { return 0; }", library);
    compile("alone.c", "int main(void) { return 0; }", "-o build/alone");
    let options = format!(
        "-Lbuild -lcode -Wl,-rpath,{} -o build/linked",
        build.display()
    );
    compile(
        "linked.c",
        "int code(void); int main(void) { return code(); }",
        &options,
    );
    let count_reused = |exit_code| {
        project
            .envgrid("run --affected")
            .assert_exit_code(exit_code);
        project.record("default")["tests"]["reused"]
            .as_u64()
            .unwrap_or(0)
    };
    assert_eq!([count_reused(0), count_reused(0)], [0, 2]);
    compile("code.c", "int code(void) { return 1; }", library);
    assert_eq!(count_reused(1), 1);
    project.write("input.txt", "Any test may read this.");
    assert_eq!(count_reused(1), 0);
}

#[cfg(unix)]
#[test]
fn watch_cancels_a_run_that_is_out_of_date() {
    let project = need!(create_project(&[]));
    let mut watch = project.envgrid("run --watch").spawn();
    watch.wait_for_text("waiting for a change");
    let started = project.outside("started");
    let hang = format!("open({started:?}, 'w'); __import__('time').sleep(600)");
    replace(&project, "lib.py", "return 2", &hang);
    watch.wait_for_file(&started);
    replace(&project, "lib.py", &hang, "return 1 + 1");
    watch.wait_for_text("2 passed (1 reused)");
    watch.signal(libc::SIGINT);
    watch.assert_exit_code(130);
}
