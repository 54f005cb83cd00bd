//! Tests suites that use ctest. Each test runs with an old ctest and with a current one.

use std::env;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Call, Project, need, tools};

/// The program behind every ctest test. It writes the test's name to the trace file, and then
/// performs the action in its second argument.
const PROGRAM: &str = r#"
import os, shutil, sys, time
name, act = sys.argv[1:]
with open("../trace", "a", encoding="utf-8") as trace:
    print(name, file=trace)
if act == "fail" or act == "flake" and os.environ["ENVGRID_ATTEMPT"] == "1":
    sys.exit("attempt %s of %s went wrong" % (os.environ["ENVGRID_ATTEMPT"], name))
if act == "skip":
    sys.exit(77)
if act == "crash":
    os.abort()
if act == "hang":
    time.sleep(600)
if act == "alone":
    os.mkdir("lock")
    time.sleep(0.1)
    os.rmdir("lock")
if act == "look":
    assert not [name for name in os.environ if name.startswith("ENVGRID_SUITE")]
    assert "envgrid-ctest" not in shutil.which("ctest")
"#;

/// A configured build tree, and the ctest to run it with.
struct Tree {
    project: Project,
    ctest: PathBuf,
}

fn on_each_ctest(check: impl Fn(&Tree) + Sync) {
    need!(Project::runnable());
    let (ctests, check) = (need!(tools::ctests()), &check);
    std::thread::scope(|scope| {
        for ctest in ctests {
            let thread = std::thread::Builder::new().name(ctest.display().to_string());
            thread
                .spawn_scoped(scope, move || {
                    check(&Tree {
                        project: Project::new(),
                        ctest,
                    })
                })
                .unwrap();
        }
    });
}

impl Tree {
    /// Defines the ctest tests. Each word of `tests` is `name` or `name:act`.
    fn tests(&self, tests: &str) -> &Self {
        let lines = tests.split_whitespace().map(|test| {
            let (name, act) = test.split_once(':').unwrap_or((test, "pass"));
            format!("add_test([=[{name}]=] python -S ../program.py [=[{name}]=] {act})\n")
        });
        self.project
            .write("program.py", PROGRAM)
            .write("build/CTestTestfile.cmake", &String::from_iter(lines));
        self
    }

    fn cmake(&self, line: &str) -> &Self {
        self.project.append("build/CTestTestfile.cmake", line);
        self
    }

    fn set(&self, tests: &str, properties: &str) -> &Self {
        self.cmake(&format!(
            "set_tests_properties({tests} PROPERTIES {properties})"
        ))
    }

    /// Writes the step. `suite` holds extra keys for its `suite` table, one on each line.
    fn step(&self, run: &str, suite: &str) -> &Self {
        let step = format!(
            "[[step]]\nname = 'tests'\nrun = '{run}'\n[step.suite]\nrunner = 'ctest'\n{suite}"
        );
        self.project.manifest(&step);
        self
    }

    fn suite(&self, keys: &str) -> &Self {
        self.step("ctest --test-dir build {{ args }}", keys)
    }

    fn run(&self, arguments: &str) -> Call {
        self.project.write_bytes("trace", "");
        let path = env::var_os("PATH").unwrap();
        let path = env::join_paths(
            [self.ctest.clone()]
                .into_iter()
                .chain(env::split_paths(&path)),
        )
        .unwrap();
        self.project
            .envgrid(&format!("run {arguments}"))
            .env("PATH", path)
    }

    /// Returns the tests that the last run started, in order.
    fn ran(&self) -> Vec<String> {
        self.project
            .read("trace")
            .lines()
            .map(str::to_owned)
            .collect()
    }

    #[track_caller]
    fn assert_ran_only(&self, names: &str) {
        let mut ran = self.ran();
        ran.sort();
        assert_eq!(ran.join(" "), names);
    }

    fn counts(&self) -> Value {
        self.project.record("default")["tests"].clone()
    }

    #[track_caller]
    fn has(&self, name: &str, outcome: &str, message: &str) -> &Self {
        let record = self.project.record("default");
        let found = record["results"]
            .as_array()
            .unwrap()
            .iter()
            .find(|result| result["name"] == name);
        let result = found.unwrap_or_else(|| panic!("no {name} in {:#}", record["results"]));
        assert_eq!(result["outcome"], outcome, "{result}");
        assert!(
            result["message"]
                .as_str()
                .unwrap_or_default()
                .contains(message),
            "{result}"
        );
        self
    }
}

#[test]
fn a_test_that_fails_once_is_flaky_and_keeps_its_first_output() {
    on_each_ctest(|tree| {
        tree.tests("steady wobbly:flake")
            .suite("retries = 3")
            .run("")
            .assert_success();
        tree.assert_ran_only("steady wobbly wobbly");
        assert_eq!(
            tree.counts(),
            json!({"passed": 1, "failed": 0, "flaky": 1, "skipped": 0})
        );
        assert!(
            tree.project
                .read(".envgrid/default/junit.xml")
                .contains("attempt 1 of wobbly went wrong")
        );
    });
}

#[test]
fn a_name_is_never_a_regular_expression() {
    on_each_ctest(|tree| {
        tree.tests("sumab sum(a+b):fail")
            .suite("retries = 3")
            .run("")
            .assert_exit_code(1)
            .assert_stderr_contains("sum(a+b)");
        tree.assert_ran_only("sum(a+b) sum(a+b) sum(a+b) sum(a+b) sumab");
        assert_eq!(
            tree.counts(),
            json!({"passed": 1, "failed": 1, "flaky": 0, "skipped": 0})
        );
    });
}

#[test]
fn too_many_failures_are_not_retried() {
    on_each_ctest(|tree| {
        tree.tests("a:flake b:flake")
            .suite("retries = 1\nretry-limit = 2")
            .run("")
            .assert_exit_code(1)
            .assert_stderr_contains("retry-limit");
        tree.assert_ran_only("a b");
    });
}

#[test]
fn running_no_test_fails() {
    on_each_ctest(|tree| {
        tree.tests("")
            .suite("")
            .run("")
            .assert_exit_code(1)
            .assert_stderr_contains("no tests ran");
        tree.tests("a")
            .run("-- -R nothing")
            .assert_exit_code(1)
            .assert_stderr_contains("no tests ran");
        tree.run("-- -N")
            .assert_exit_code(1)
            .assert_stderr_contains("Total Tests: 1")
            .assert_stderr_contains("no tests ran");
        tree.assert_ran_only("");
    });
}

#[test]
fn the_not_run_status_is_a_failure_unless_it_is_intentional() {
    on_each_ctest(|tree| {
        tree.tests("setup:fail user crash:crash slow:hang off skip:skip last:look")
            .cmake("add_test(missing no-such-program)")
            .set("setup", "FIXTURES_SETUP data")
            .set("user", "FIXTURES_REQUIRED data")
            .set("slow", "TIMEOUT 0.3")
            .set("off", "DISABLED ON")
            .set("skip", "SKIP_RETURN_CODE 77");
        tree.step("ctest --test-dir build || true", "")
            .run("")
            .assert_exit_code(1);
        tree.has("missing", "failed", "no-such-program")
            .has("setup", "failed", "went wrong")
            .has("user", "failed", "setup")
            .has("crash", "failed", if cfg!(unix) { "aborted" } else { "" })
            .has("slow", "failed", "Timeout")
            .has("off", "skipped", "DISABLED")
            .has("skip", "skipped", "77")
            .has("last", "passed", "");
    });
}

#[test]
fn a_timeout_of_the_step_names_the_test() {
    on_each_ctest(|tree| {
        tree.tests("quick stuck:hang");
        // On a busy machine, a short timeout can expire before the test has started.
        for seconds in [3, 12, 60] {
            let step =
                "[[step]]\nname = 'tests'\nrun = 'cd build; ctest; echo'\nsuite.runner = 'ctest'";
            tree.project
                .manifest(&format!("{step}\ntimeout = '{seconds}s'"));
            tree.run("").assert_exit_code(1);
            if tree.ran().len() == 2 {
                break;
            }
        }
        tree.has("quick", "passed", "")
            .has("stuck", "failed", "timed out");
    });
}

#[test]
fn retries_hit_the_right_test_whatever_the_user_selects() {
    on_each_ctest(|tree| {
        tree.tests("a setup b c:flake d")
            .set("setup", "FIXTURES_SETUP data")
            .set("b c", "LABELS fast FIXTURES_REQUIRED data")
            .suite("retries = 1");
        for selection in [
            "-L fast",
            "-R ^[bc]$",
            "-I 3,4",
            "-E ^[ad]$ -j 2",
            "-R ^c$ -U -I 3,3",
        ] {
            tree.run(&format!("-- {selection}")).assert_success();
            tree.assert_ran_only("b c c setup setup");
        }
        let presets = json!({
            "version": 3,
            "configurePresets": [{"name": "all", "generator": "Ninja", "binaryDir": "build"}],
            "testPresets": [{"name": "fast", "configurePreset": "all", "filter": {"include": {"label": "fast"}}}],
        });
        tree.project
            .write("CMakePresets.json", &presets.to_string());
        tree.step("ctest --preset fast", "retries = 1")
            .run("")
            .assert_success();
        tree.assert_ran_only("b c c setup setup");
    });
}

#[test]
fn labels_need_capabilities() {
    on_each_ctest(|tree| {
        tree.tests("day night")
            .set("night", "LABELS RUN_TYPE=NIGHTLY");
        tree.suite("needs = { 'RUN_TYPE=NIGHTLY' = 'nightly' }\n[capability]\nnightly = 'false'")
            .run("")
            .assert_success();
        tree.has("night", "skipped", "nightly")
            .assert_ran_only("day");
        tree.run("--with nightly").assert_success();
        tree.assert_ran_only("day night");
    });
}

#[test]
fn serial_tests_run_alone_and_last() {
    on_each_ctest(|tree| {
        tree.tests("big1:alone big2:alone small")
            .suite("serial = ['big*']")
            .run("-- -j 4")
            .assert_success();
        assert_eq!(tree.ran()[0], "small");
        tree.assert_ran_only("big1 big2 small");
    });
}

#[test]
fn lists_leave_tests_out_and_the_users_report_is_still_written() {
    on_each_ctest(|tree| {
        tree.tests("a ab b c")
            .suite("disabled = ['a', 'typo']\ndisabled-from = 'off.txt'");
        tree.run("")
            .assert_exit_code(2)
            .assert_stderr_contains("off.txt");
        tree.project.write("off.txt", "c").write("only.txt", "b\nc");
        tree.run("-- --output-junit own.xml")
            .assert_success()
            .assert_stderr_contains("no test matches typo");
        tree.assert_ran_only("ab b");
        assert!(tree.project.read("build/own.xml").contains(r#"name="ab""#));
        tree.run("--only-from only.txt").assert_success();
        tree.assert_ran_only("b");
    });
}

#[test]
fn each_test_is_in_exactly_one_shard() {
    on_each_ctest(|tree| {
        tree.tests("a b c d e f g h").suite("");
        let shards = ["1/2", "2/2"].map(|shard| {
            tree.run("--shard").arg(shard).assert_success();
            tree.ran()
        });
        let mut all = shards.concat();
        all.sort();
        assert_eq!(all.concat(), "abcdefgh");
        tree.run("--shard 3/2").assert_exit_code(2);
    });
}

#[test]
#[cfg(unix)]
fn a_ctest_without_reports_is_refused() {
    let project = need!(Project::runnable());
    let ctest = project
        .script("old/ctest", "#!/bin/sh\necho ctest version 3.20.5")
        .parent()
        .unwrap()
        .into();
    Tree { project, ctest }
        .tests("a")
        .suite("")
        .run("")
        .assert_exit_code(1)
        .assert_stderr_contains("3.21 or later")
        .assert_stderr_contains("3.20.5");
}
