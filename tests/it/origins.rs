//! Tests that a step records its interpreter, and the place from which it imported the project.

use serde_json::json;

use crate::support::{Package, Pytest, need};

#[test]
fn a_checkout_that_hides_the_wheel_is_announced() {
    let project = need!(Pytest::new());
    project.source(Package::new("alpha", "1.0"));
    project.module("test_a.py", "def test_a(): import alpha");
    let run = |step: &str| {
        let manifest = format!(
            "deps = {{ runtime = ['.'], tools = ['pytest'] }}\nstep = [{{ name = 't', {step} }}]"
        );
        project.manifest(&manifest).envgrid("run").assert_success()
    };
    let suite = "run = 'pytest -q', suite.runner = 'pytest'";
    let step = || project.record("default")["steps"][0].take();

    run(suite);
    assert!(
        !project
            .list_note_kinds("default")
            .contains(&"checkout-import".into())
    );
    let in_cell =
        |path: &serde_json::Value| path.as_str().unwrap().starts_with(".envgrid/default/env/");
    assert!(in_cell(&step()["imports"]["alpha"][0]), "{}", step());
    assert!(
        in_cell(&step()["interpreters"][0]["executable"]),
        "{}",
        step()
    );

    project.write("alpha/__init__.py", "");
    for keys in [suite, "run = 'python -m pytest -q'"] {
        run(keys).assert_stderr_contains("`alpha` was imported from the checkout (alpha)");
        assert_eq!(step()["imports"], json!({ "alpha": ["alpha"] }));
    }
    run("run = ['python', '-c', 'import alpha']")
        .assert_stderr_contains("`alpha` was imported from the checkout");
    run("run = ['python', '-I', '-c', 'import alpha']");
    assert!(
        !project
            .list_note_kinds("default")
            .contains(&"checkout-import".into())
    );
}

#[test]
fn an_editable_project_that_is_named_again_for_its_extra_is_not_announced() {
    let project = need!(Pytest::new());
    project.source(Package::new("alpha", "1.0").extra("test", "pytest"));
    project.module("test_a.py", "def test_a(): import alpha");
    project.manifest(
        "deps = { runtime = ['-e .'], tools = ['.[test]'] }\nstep = [{ name = 't', run = 'pytest' }]",
    );
    let run = project.envgrid("run").assert_success();
    run.assert_stderr_contains("1 passed");
    assert!(
        !project
            .list_note_kinds("default")
            .contains(&"checkout-import".into())
    );
}
