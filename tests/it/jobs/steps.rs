//! Tests GitHub's rules for steps: shells, variables, outputs, conditions and actions.

use super::{create_package, create_project, write_job, write_workflow};
use crate::support::{get_column, need};

#[test]
fn variables_paths_and_outputs_reach_later_steps() {
    let project = need!(create_project());
    project.script("tools/greet", "#!/bin/sh\necho \"hello $1\" >> \"$TRACE\"");
    write_job(
        &project,
        r#"
        - id: first
          run: |
            echo "$PWD/tools" >> "$GITHUB_PATH"
            printf 'WORD<<END\nvariable\nEND\n' >> "$GITHUB_ENV"
            echo "count=$((1 + 2))" >> "$GITHUB_OUTPUT"
            echo "::set-output name=old::legacy"
        - if: steps.first.outputs.count > 2 && env.WORD == 'VARIABLE'
          run: greet "$WORD ${{ steps.first.outputs.old }}"
        - if: steps.first.outputs.count == 4
          run: greet never
        - name: Test
          shell: python
          working-directory: tools
          run: import os; print(os.listdir(), file=open(os.environ["TRACE"], "a"))
        "#,
    );
    project
        .envgrid("run job=test")
        .assert_success()
        .assert_stderr_contains("using the job `test`");
    assert_eq!(project.take_trace(), ["hello variable legacy", "['greet']"]);
}

#[test]
fn a_failure_has_the_effects_that_it_has_on_github() {
    let project = need!(create_project());
    write_job(
        &project,
        r#"
        - { name: Default shell, run: "false | true" }
        - { name: Allowed, id: allowed, run: exit 1, continue-on-error: true }
        - { name: Test, shell: bash, run: "false | true" }
        - { name: Later, run: echo later >> $TRACE }
        - { name: Cleanup, if: failure(), run: "echo ${{ steps.allowed.outcome }} >> $TRACE" }
        "#,
    );
    project.envgrid("run job=test").assert_exit_code(1);
    assert_eq!(
        get_column(&project.record("test")["steps"], "outcome")[1..],
        ["passed", "failed", "failed", "skipped", "passed"]
    );
    assert_eq!(project.take_trace(), ["failure"]);
}

#[test]
fn a_step_changes_only_its_own_copy_of_the_checkout() {
    let project = need!(create_project());
    project.write("requirements.txt", "alpha>=1.0");
    write_job(
        &project,
        r#"
        - run: echo alpha==1.0 > requirements.txt && pip install -r requirements.txt && touch new
        - { name: Test, run: "python -c 'import alpha; print(alpha.__version__)' >> $TRACE" }
        "#,
    );
    project.envgrid("run").assert_success();
    assert_eq!(project.take_trace(), ["1.0"]);
    assert_eq!(project.read("requirements.txt"), "alpha>=1.0\n");
    assert!(!project.path("new").exists());
}

#[test]
fn an_unknown_action_or_function_is_named_with_its_line() {
    let project = need!(create_project());
    write_job(
        &project,
        "- uses: someone/patch@v1\n- { name: Test, run: echo ran >> $TRACE }",
    );
    project
        .envgrid("run job=test")
        .assert_exit_code(2)
        .assert_stderr_contains("someone/patch@v1")
        .assert_stderr_contains("ci.yml:8");
    write_job(
        &project,
        "- name: Test\n  run: echo ${{ missing(1) }} >> $TRACE",
    );
    project
        .envgrid("run job=test")
        .assert_exit_code(2)
        .assert_stderr_contains("missing")
        .assert_stderr_contains("ci.yml:8");
    assert!(project.take_trace().is_empty());
}

#[test]
fn composite_actions_and_reusable_workflows_are_followed() {
    let project = need!(create_project());
    project.write(
        ".github/actions/double/action.yml",
        r#"
        inputs: { word: { required: true }, separator: { default: "-" } }
        outputs: { result: { value: "${{ steps.join.outputs.result }}" } }
        runs:
          using: composite
          steps:
          - id: join
            shell: bash
            run: echo "result=${{ inputs.word }}${{ inputs.separator }}${{ inputs.word }}" >> $GITHUB_OUTPUT
        "#,
    );
    project.write(
        ".github/workflows/called.yml",
        r#"
        on: { workflow_call: { inputs: { word: { type: string } } } }
        jobs:
          unit:
            steps:
            - uses: actions/checkout@v4
            - { id: double, uses: ./.github/actions/double, with: { word: "${{ inputs.word }}" } }
            - name: Test
              run: python -c "print('result ${{ steps.double.outputs.result }}')"
        "#,
    );
    write_workflow(
        &project,
        "test:\n  uses: ./.github/workflows/called.yml\n  with: { word: ab }",
    );
    project
        .envgrid("run")
        .assert_success()
        .assert_stderr_contains("result ab-ab");
}

#[test]
fn a_needed_job_provides_a_matrix_and_an_artifact() {
    let project = need!(create_package("True"));
    write_workflow(
        &project,
        r#"
        build:
          outputs: { words: "${{ steps.list.outputs.words }}" }
          steps:
          - uses: actions/checkout@v4
          - run: uv build --wheel
          - { uses: actions/upload-artifact@v4, with: { name: wheel, path: dist } }
          - { id: list, run: "echo 'words=[\"a\", \"b\"]' >> $GITHUB_OUTPUT" }
        test:
          needs: build
          strategy: { matrix: { word: "${{ fromJSON(needs.build.outputs.words) }}" } }
          steps:
          - uses: actions/checkout@v4
          - { uses: actions/download-artifact@v4, with: { name: wheel, path: dist } }
          - run: pip install dist/*.whl pytest
          - run: pytest
        "#,
    );
    assert_eq!(project.ids(""), ["test-a", "test-b"]);
    project.envgrid("run word=b").assert_success();
    assert_eq!(project.take_trace(), ["2.0"]);
}

#[test]
fn a_path_filter_lets_every_job_and_step_run() {
    let project = need!(create_project());
    write_workflow(
        &project,
        r#"
        changes:
          outputs: { code: "${{ steps.filter.outputs.code }}", all: "${{ steps.filter.outputs.changes }}" }
          steps:
          - id: filter
            uses: dorny/paths-filter@v3
            with: { filters: "code:\n  - 'src/**'\ndocs: docs/**" }
        test:
          needs: changes
          steps:
          - name: Test
            if: needs.changes.outputs.code == 'true'
            run: python -c 'print(*${{ needs.changes.outputs.all }})' >> $TRACE
        "#,
    );
    project.envgrid("run").assert_success();
    assert_eq!(project.take_trace(), ["code docs"]);
}

#[test]
fn arguments_reach_pytest_behind_make_and_replace_its_paths() {
    let project = need!(create_package("False"));
    super::write_test(&project, "tests/test_other.py", "True");
    project.script("check.sh", "#!/bin/sh\npytest -q tests");
    write_job(
        &project,
        r#"
        - run: pip install . pytest
        - { name: Lint, run: "echo lint >> $TRACE" }
        - { name: Test, run: ./check.sh }
        - { name: Report, if: always(), run: "echo report >> $TRACE" }
        "#,
    );
    project
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("1 failed, 1 passed");
    assert_eq!(project.take_trace(), ["lint", "2.0", "2.0", "report"]);
    project
        .envgrid("run --tests-only --last-failed")
        .assert_exit_code(1);
    assert_eq!(project.take_trace(), ["2.0"]);
    project
        .envgrid("run --tests-only -- tests/test_other.py")
        .assert_success();
    assert_eq!(project.take_trace(), ["2.0"]);
}

#[test]
fn settings_of_the_callers_terminal_and_of_pyenv_do_not_reach_a_step() {
    let project = need!(create_project());
    write_job(
        &project,
        "- { name: Test, run: 'python -c pass; echo [$NO_COLOR$PYENV_ROOT] >> $TRACE' }",
    );
    let call = project.envgrid("run").env("NO_COLOR", "1");
    call.env("PYENV_ROOT", project.outside("")).assert_success();
    assert_eq!(project.take_trace(), ["[]"]);
}

#[test]
fn a_job_whose_tests_depend_on_another_event_does_not_pass() {
    let project = need!(create_project());
    let write = |condition: &str| {
        write_job(
            &project,
            &format!("- run: python -c pass\n- {{ run: pytest, if: \"{condition}\" }}"),
        );
    };
    write("github.event_name == 'schedule'");
    project
        .envgrid("run")
        .assert_exit_code(2)
        .assert_stderr_contains("ci.yml:9");
    write("matrix.has-tests");
    project.envgrid("run").assert_success();
    assert_eq!(project.list_note_kinds("test"), ["no-tests"]);
}

#[test]
fn an_environment_stays_active_if_a_step_saves_its_path() {
    let project = need!(create_project());
    write_job(
        &project,
        r#"
        - run: uv venv && . .venv/bin/activate && echo "PATH=$PATH" >> $GITHUB_ENV
        - run: python -c 'import os, sys; print(os.path.basename(sys.prefix))' >> $TRACE
        "#,
    );
    project.envgrid("run").assert_success();
    assert_eq!(project.take_trace(), [".venv"]);
}
