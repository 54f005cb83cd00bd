//! Tests that the jobs of Azure Pipelines and GitLab CI run by their own rules.

use super::create_project;
use crate::support::need;

#[test]
fn an_azure_job_has_macros_logging_commands_and_conditions() {
    let project = need!(create_project());
    project.write(
        "azure-pipelines.yml",
        r###"
        variables: { greeting: hello }
        strategy:
          matrix:
            first: { glaze.kind: matte }
            second: { glaze.kind: gloss }
        steps:
        - script: |
            false
            echo "##vso[task.setvariable variable=word]set"
        - bash: echo "result $(greeting) $GLAZE_KIND $(word)" && python -c pass
          displayName: Test
        - bash: exit 1
          condition: and(succeeded(), eq(variables['glaze.kind'], 'GLOSS'))
        "###,
    );
    let output = project
        .envgrid("--config azure-pipelines.yml run *first")
        .assert_success();
    output.assert_stderr_contains("result hello matte set");
    project
        .envgrid("--config azure-pipelines.yml run *second")
        .assert_exit_code(1);
}

#[test]
fn a_gitlab_job_has_one_shell_for_its_scripts_and_another_afterwards() {
    let project = need!(create_project());
    project.write(
        ".gitlab-ci.yml",
        r#"
        variables: { OUTPUT: out/$CLAY }
        test:
          parallel: { matrix: [{ CLAY: [red, white] }] }
          before_script: [export WORD=word, pip install alpha]
          script: ['echo "script $WORD $OUTPUT"', python -c 'import alpha', test $CLAY = red]
          after_script: ['echo "after ${WORD:-unset}"', exit 1]
        "#,
    );
    let output = project
        .envgrid("--config .gitlab-ci.yml run CLAY=red")
        .assert_success();
    output
        .assert_stderr_contains("script word out/red")
        .assert_stderr_contains("after unset");
    let output = project
        .envgrid("--config .gitlab-ci.yml run CLAY=white")
        .assert_exit_code(1);
    output.assert_stderr_contains("after unset");
}
