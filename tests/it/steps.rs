//! Tests how the steps of one cell are run.

use crate::support::{Project, need, tools};

#[test]
fn after_a_failure_only_failure_and_always_steps_run() {
    let project = need!(Project::runnable());
    project.manifest(
        r#"
        step = [
            { name = "tests", run = "test ! -e broken" },
            { name = "publish", run = "echo publish >> trace" },
            { name = "debug", run = "echo debug >> trace", on = "failure" },
            { name = "tidy", run = "echo tidy >> trace", on = "always" },
        ]
        "#,
    );
    project.envgrid("run").assert_success();
    assert_eq!(project.take_trace(), ["publish", "tidy"]);

    project
        .write("broken", "")
        .envgrid("run")
        .assert_exit_code(1);
    assert_eq!(project.take_trace(), ["debug", "tidy"]);
    assert_eq!(project.record("default")["outcome"], "failed");
}

#[test]
fn a_step_that_may_fail_stops_nothing() {
    let project = need!(Project::runnable());
    project.manifest(
        r#"
        step = [
            { name = "lint", run = "exit 7", allow-failure = true },
            { name = "tests", run = "echo tests >> trace" },
        ]
        "#,
    );
    project.envgrid("run").assert_success();
    assert_eq!(project.take_trace(), ["tests"]);
}

#[test]
fn no_failure_inside_a_step_is_lost() {
    let project = need!(Project::runnable());
    for run in [
        r#""false\ntrue""#,
        "'false | cat'",
        "['no-such-program']",
        "'kill -KILL $$'",
    ] {
        project.manifest(&format!("[[step]]\nname = 'tests'\nrun = {run}"));
        project.envgrid("run").assert_exit_code(1);
    }
}

#[test]
fn a_step_that_times_out_fails_and_the_cleanup_still_runs() {
    let project = need!(Project::runnable());
    project.manifest(
        r#"
        step = [
            { name = "hang", run = "sleep 300", timeout = "1s" },
            { name = "tidy", run = "echo tidy >> trace", on = "always" },
        ]
        "#,
    );
    project
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("timed out");
    assert_eq!(project.take_trace(), ["tidy"]);
}

#[test]
fn steps_are_chosen_by_cell_and_by_name() {
    let project = need!(Project::runnable());
    project.manifest(
        r#"
        matrix.suite = ["fast", "slow"]
        step = [
            { name = "all", run = "echo all-{{ cell.id }} >> trace" },
            { name = "when", run = "echo when >> trace", when = { suite = "slow" } },
            { name = "unless", run = "echo unless >> trace", unless = { suite = "slow" } },
        ]

        [[override]]
        when = { suite = "slow" }
        step.all.run = "echo overridden >> trace"
        "#,
    );
    for (arguments, trace) in [
        ("run fast", &["all-fast", "unless"][..]),
        ("run slow", &["overridden", "when"]),
        ("run fast --step unless", &["unless"]),
    ] {
        project.envgrid(arguments).assert_success();
        assert_eq!(project.take_trace(), trace, "{arguments}");
    }
    project.envgrid("run fast --step when").assert_exit_code(3);
    project
        .envgrid("run --step unles")
        .assert_exit_code(2)
        .assert_stderr_contains("`unless`");
}

#[test]
fn a_named_cell_has_its_own_dependencies_and_steps() {
    let project = need!(Project::runnable());
    project
        .index
        .releases("checker", &["1.0"])
        .releases("writer", &["1.0"]);
    project.write("docs/index.txt", "contents").manifest(
        r#"
        matrix.requires = ["latest"]
        deps.tools = ["checker"]
        step = [
            { name = "tests", run = "echo tests in {{ cell.id }} >> trace" },
            { name = "docs", run = "echo $(cat index.txt) in {{ cell.id }} >> ../trace", cwd = "docs" },
        ]

        [cell.docs]
        deps.tools = ["writer"]
        steps = ["docs"]
        "#,
    );
    project.envgrid("run").assert_success();

    let mut trace = project.take_trace();
    trace.sort();
    assert_eq!(trace, ["contents in docs", "tests in latest"]);
    assert_eq!(project.installed("docs"), "writer==1.0");
}

#[test]
fn arguments_replace_the_defaults_and_stay_whole() {
    let project = need!(Project::runnable());
    project
        .write(
            "note.py",
            "import sys\nprint(sys.argv[1:], file=open('trace', 'a'))",
        )
        .manifest(
            r#"
        step = [
            { name = "shell", run = "python note.py {{ args }}", default-args = ["tests"] },
            { name = "list", run = ["python", "note.py", "{{ args }}"] },
        ]
        "#,
        );
    project.envgrid("run").assert_success();
    assert_eq!(project.take_trace(), ["['tests']", "[]"]);

    project
        .envgrid("run -- -k 'a or b' '' '*'")
        .assert_success();
    assert_eq!(project.take_trace(), ["['-k', 'a or b', '', '*']"; 2]);
}

#[test]
fn a_templates_value_never_becomes_shell_syntax() {
    const VALUE: &str = r#"a  b; $(touch ran) `touch ran` 'c' "d" * \ $HOME {{ args }}"#;
    let project = need!(Project::runnable());
    project.manifest(
        r#"
        [[step]]
        name = "quoting"
        run = """
        # It's only a comment.
        printf '%s\\n' {{ env.VALUE }} >> trace
        printf '%s\\n' "{{ env.VALUE }}" >> trace
        printf '%s\\n' '{{ env.VALUE }}' >> trace
        printf '%s\\n' "$(printf %s {{ env.VALUE }})" >> trace
        cat >> trace <<END
        {{ env.VALUE }}
        END
        echo '{{ "{{" }} literal }}' > braces
        """
        "#,
    );
    project.envgrid("run").env("VALUE", VALUE).assert_success();

    assert_eq!(project.take_trace(), [VALUE; 5]);
    assert_eq!(project.read("braces"), "{{ literal }}\n");
    assert!(!project.path("ran").exists());
}

#[test]
fn pip_inside_a_step_reaches_the_cell() {
    let project = need!(Project::runnable());
    project
        .index
        .upload(&need!(tools::wheel("pip")))
        .releases("alpha", &["1.0"]);
    project.manifest(
        r#"
        [[step]]
        name = "install"
        run = """
        pip install alpha
        python -c 'import alpha, sys; assert alpha.__file__.startswith(sys.prefix)'
        """
        "#,
    );
    // If the wrong pip runs, this stops it from changing the machine's own Python.
    project
        .envgrid("run")
        .env("PIP_REQUIRE_VIRTUALENV", "1")
        .assert_success();
    project
        .envgrid("exec -- python -c 'import alpha'")
        .assert_exit_code(1)
        .assert_stderr_contains("No module named 'alpha'");
}

#[test]
fn arguments_are_neither_split_nor_expanded_in_nested_constructs() {
    let project = need!(Project::runnable());
    let script = r#"
echo "`printf '[%s]' {{ args }}`" >> trace
echo "$(case a in b) ;; a) printf '[%s]' {{ args }};; esac)" >> trace
cat >> trace <<END
$(printf '[%s]' {{ args }})
END
printf '[%s]\n' "${UNSET:-"{{ args }}"}" "`echo`{{ args }}" >> trace
"#;
    for shell in ["bash", "sh"] {
        if cfg!(windows) && shell == "sh" {
            continue;
        }
        project.manifest(&format!(
            "[[step]]\nname = 'a'\nshell = '{shell}'\nrun = '''{script}'''"
        ));
        project.envgrid("run -- 'x  y' '*'").assert_success();
        let (separate, joined) = ("[x  y][*]", "[x  y *]");
        assert_eq!(
            project.take_trace(),
            [separate, separate, separate, joined, joined]
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_template_inside_a_powershell_word_is_one_argument() {
    let project = need!(Project::runnable());
    need!(tools::program("micromamba"));
    project
        .write("show.py", "import sys; print(*sys.argv[1:], sep='\\n', file=open('trace', 'w'))")
        .manifest(
            r#"
            matrix.n = ["v1"]
            system.conda = ["powershell"]
            [[step]]
            name = "a"
            shell = "pwsh"
            run = 'python show.py {{ matrix.n }}.xml -Dx={{ matrix.n }} {{ matrix.n }}[0]-{{ matrix.n }} "$("{{ matrix.n }}")" {{ args }}'
            "#,
        );
    crate::support::conda::online(&project, "run -- 'x y' '*'")
        .env("POWERSHELL_TELEMETRY_OPTOUT", "1")
        .env("POWERSHELL_UPDATECHECK", "Off")
        .assert_success();
    assert_eq!(
        project.take_trace(),
        ["v1.xml", "-Dx=v1", "v1[0]-v1", "v1", "x y", "*"]
    );
}

#[test]
fn the_variables_of_a_git_hook_or_an_outer_test_run_do_not_reach_a_step() {
    let project = need!(Project::runnable());
    project.manifest("").tests("import os; print('seen:', *(name for name in os.environ if os.environ[name] == 'outer'), '.')");
    let names = [
        "GIT_DIR",
        "GIT_INDEX_FILE",
        "PYTEST_XDIST_WORKER",
        "GIT_SSH_COMMAND",
    ];
    let call = names
        .iter()
        .fold(project.envgrid("run"), |call, name| call.env(name, "outer"));
    call.assert_success()
        .assert_stderr_contains("seen: GIT_SSH_COMMAND .");
}
