//! Tests that an imported job does what the job does when it runs directly.

use super::{WORKFLOW, create_package, write_job};
use crate::support::need;

#[test]
fn an_imported_job_tests_the_same_packages() {
    let scripted = "
        - run: for v in 2.0 1.0; do pip install alpha==$v; done; echo WORD=word >> $GITHUB_ENV
        - run: pip install . pytest && rm pyproject.toml
        - run: echo $WORD >> $TRACE && pytest
        ";
    for (steps, is_exact, expected) in [
        (
            "- run: pip install . pytest\n- run: pytest",
            true,
            &["2.0"][..],
        ),
        (scripted, false, &["word", "1.0"]),
    ] {
        let project = need!(create_package("True"));
        write_job(&project, steps);
        project.envgrid("run").assert_success();
        assert_eq!(project.take_trace(), expected);
        project
            .envgrid(&format!("import {WORKFLOW}"))
            .assert_success();
        std::fs::remove_file(project.path(WORKFLOW)).unwrap();
        let manifest = project.read("envgrid.toml");
        assert_eq!(manifest.contains("run-as"), !is_exact, "{manifest}");
        project.envgrid("run").assert_success();
        assert_eq!(project.take_trace(), expected);
        assert!(project.path("pyproject.toml").exists());
    }
}
