//! Tests that the commands which envgrid prints repeat the run that they come from.

use crate::support::{Output, Project, Pytest, need};

/// Returns the arguments of the first printed command that starts with `start`.
#[track_caller]
fn printed(output: &Output, start: &str) -> String {
    let text = format!("{}{}", output.stderr, output.stdout);
    let at = text.find(&format!("envgrid {start}")).expect(&text) + "envgrid ".len();
    text[at..].split(['\n', '`']).next().unwrap().to_owned()
}

#[test]
fn a_printed_command_has_every_option_that_its_cell_used() {
    let project = need!(Project::runnable());
    project.write(
        "my part/other.toml",
        "
        matrix.name = ['one', 'two']
        step = [
            { name = 'never', run = 'true' },
            { name = 'a b', run = ['false', '{{ args }}'], when.name = 'one' },
            { name = 'c', run = 'false', when.name = 'two' },
        ]
        ",
    );
    let place = "-C 'my part' --config other.toml";
    let flags =
        format!("{place} run --as-of 2026-03-02 --locked --step 'a b' --step c -- \"it's\" '$x'");
    let lock = printed(&project.envgrid(&flags).assert_exit_code(3), "lock");
    assert!(
        lock.ends_with(&format!(" --as-of 2026-03-02 {place}")),
        "{lock}"
    );
    project.envgrid(&format!("{place} lock")).assert_success();

    let one = format!("run one --as-of 2026-03-02 --locked --step 'a b' {place} -- \"it's\" '$x'");
    let two = format!("run two --as-of 2026-03-02 --locked --step c {place}");
    let in_ci = project
        .envgrid(&flags)
        .env("GITLAB_CI", "true")
        .assert_exit_code(1);
    let report = project
        .envgrid("report 'my part' --format markdown")
        .assert_exit_code(1);
    for command in [one, two] {
        assert_eq!(printed(&in_ci, &command[..7]), command);
        assert_eq!(printed(&report, &command[..7]), command);
        project.envgrid(&command).assert_exit_code(1);
    }
    project
        .envgrid("report 'my part' --format html")
        .assert_exit_code(1)
        .assert_stdout_contains("--locked --step c -C");
}

#[test]
fn failures_are_run_again_with_the_same_arguments() {
    let project = need!(Pytest::new());
    project.module(
        "extra.py",
        "def test_good(): pass\ndef test_bad(): assert False",
    );
    let run = project
        .envgrid("run --shard 1/1 -- extra.py")
        .assert_exit_code(1);
    project
        .write("red.json", &project.record("default").to_string())
        .take_trace();
    project.envgrid(&printed(&run, "run")).assert_exit_code(1);
    assert_eq!(project.ran(), "test_bad:1");

    project
        .envgrid("replay red.json")
        .assert_exit_code(1)
        .assert_stderr_contains("unless you pass --trust: extra.py");
    assert_eq!(project.ran(), "");
    let replay = project
        .envgrid("replay red.json --trust")
        .assert_exit_code(1);
    assert_eq!(
        printed(&replay, "replay"),
        "replay red.json default --failed --trust"
    );
}

#[test]
fn the_suggested_bisect_repeats_the_failure() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0"]);
    project.manifest(
        "deps.runtime = ['alpha']\nstep = [{ name = 't', run = 'python t.py {{ args }}' }]",
    );
    project.write(
        "t.py",
        "import alpha, sys; assert alpha.__version__ not in sys.argv",
    );
    project.envgrid("run").assert_success();
    project
        .index
        .publish(crate::support::Package::new("alpha", "2.0").uploaded("2026-03-17"));
    let run = project
        .envgrid("run --as-of 2026-03-18 -- 2.0")
        .assert_exit_code(1);
    project
        .envgrid(&printed(&run, "bisect"))
        .assert_success()
        .assert_stdout_contains("alpha 2.0 is to blame");
}
