//! Tests the `unchanged` key of a step. None of these tests needs git.

use crate::support::{Call, Project, need};

/// Runs `script` as a step with these keys in `unchanged`, in a checkout with a new directory `out`.
fn guarded(project: &Project, keys: &str, script: &str) -> Call {
    let _ = std::fs::remove_dir_all(project.path("out"));
    project
        .write("out/a.txt", "a")
        .write("out/deep/b.txt", "b")
        .write("out/deep/c.log", "c");
    project.manifest(&format!(
        "[[step]]\nname = 'generate'\nrun = 'bash generate.sh'\nunchanged = {{ {keys} }}"
    ));
    project.write("generate.sh", script).envgrid("run")
}

#[test]
fn changed_added_and_removed_files_fail_the_step_and_are_named() {
    let project = need!(Project::runnable());
    for (script, file) in [
        ("echo z > out/a.txt", "out/a.txt"),
        ("touch out/deep/new.txt", "out/deep/new.txt"),
        ("rm out/deep/b.txt", "out/deep/b.txt"),
    ] {
        guarded(&project, "paths = ['out']", script)
            .assert_exit_code(1)
            .assert_stderr_contains(file)
            .assert_output_excludes("c.log");
        assert_eq!(project.record("default")["outcome"], "failed");
    }
}

#[test]
fn the_same_content_and_other_paths_do_not_count() {
    let project = need!(Project::runnable());
    guarded(
        &project,
        "paths = ['out']",
        "rm out/a.txt; echo a > out/a.txt; touch elsewhere",
    )
    .assert_success();
    guarded(
        &project,
        "paths = ['out/**/*.txt']",
        "echo z > out/deep/c.log",
    )
    .assert_success();
    guarded(
        &project,
        "paths = ['out/**/*.txt']",
        "echo z > out/deep/b.txt",
    )
    .assert_exit_code(1)
    .assert_stderr_contains("b.txt");
}

#[test]
fn excluded_files_may_change() {
    let project = need!(Project::runnable());
    let keys = "paths = ['out'], exclude = ['**/*.log']";
    guarded(&project, keys, "echo z > out/deep/c.log; touch out/new.log").assert_success();
    guarded(&project, keys, "echo z | tee out/deep/c.log out/a.txt")
        .assert_exit_code(1)
        .assert_stderr_contains("a.txt")
        .assert_output_excludes("c.log");
}

#[test]
fn existence_only_lets_content_change() {
    let project = need!(Project::runnable());
    let keys = "paths = ['out'], existence-only = true";
    guarded(&project, keys, "echo z > out/a.txt").assert_success();
    guarded(&project, keys, "mv out/a.txt out/z.txt")
        .assert_exit_code(1)
        .assert_stderr_contains("out/a.txt")
        .assert_stderr_contains("out/z.txt");
}

#[test]
fn a_file_that_git_ignores_is_guarded_when_it_is_named() {
    let project = need!(Project::runnable());
    project.write(".gitignore", "out/");
    guarded(&project, "paths = ['out/a.txt']", "echo z > out/a.txt")
        .assert_exit_code(1)
        .assert_stderr_contains("out/a.txt");
}

#[test]
fn a_stale_file_in_a_copy_fails_every_run() {
    let project = need!(Project::runnable());
    project.write("out.txt", "stale").manifest(
        r#"
        project.workdir = "copy"
        step = [{ name = "generate", run = "echo fresh > out.txt", unchanged.paths = ["out.txt"] }]
        "#,
    );
    for _ in 0..2 {
        project
            .envgrid("run")
            .assert_exit_code(1)
            .assert_stderr_contains("out.txt");
    }
    assert_eq!(project.read("out.txt"), "stale\n");
}

#[test]
fn the_ignore_files_of_parent_directories_count_up_to_the_repository() {
    let project = need!(Project::runnable());
    project
        .write(".gitignore", "*.above")
        .write("repo/.git/info/exclude", "*.private")
        .write("repo/.gitignore", "*.log\n/part/out/")
        .write("repo/part/.gitignore", "!kept.log");
    let run = |workdir: &str, script: &str| {
        let manifest = format!(
            "project.workdir = '{workdir}'\nstep = [{{ name = 'a', run = '{script}', unchanged = {{}} }}]"
        );
        project
            .write("repo/part/envgrid.toml", &manifest)
            .envgrid("-C repo/part run")
    };
    for workdir in ["copy", "checkout"] {
        run(workdir, "mkdir out; touch a.log a.private out/a").assert_success();
        for file in ["kept.log", "a.above"] {
            run(workdir, &format!("touch {file}"))
                .assert_exit_code(1)
                .assert_stderr_contains(&format!("added {file}"));
        }
    }

    // A repository that ignores the whole project has no say in it.
    project.write("repo/.gitignore", "*");
    run("checkout", "touch b.log")
        .assert_exit_code(1)
        .assert_stderr_contains("added b.log");
}
