//! Tests projects that have conda's `environment.yml` and no manifest.

use crate::support::{Project, need, tools};

#[test]
fn python_packages_and_the_pip_section_can_be_imported_by_the_tests() {
    let project = need!(Project::runnable());
    let version = &need!(tools::python()).version;
    project.index.releases("alpha", &["1.0", "1.1", "2.0"]);
    project.index.releases("beta", &["1.0"]);
    project
        .write(
            "environment.yml",
            &format!(
                "
                name: science
                channels: [conda-forge]
                dependencies:
                  - python={version}
                  - alpha=1
                  - pip
                  - pip: [beta]
                variables: {{ MODE: '{{{{ a }}}}' }}
                "
            ),
        )
        .write(
            "test_a.py",
            "
            import os, unittest, alpha, beta
            class A(unittest.TestCase):
                def test_a(self): assert os.environ['MODE'] == '{{ a }}'
            ",
        );
    let output = project.envgrid("run science").assert_success();
    output
        .assert_stderr_contains("Ran 1 test")
        .assert_stderr_contains("not from conda: alpha");
    assert_eq!(project.pins("science")["alpha"], "1.1");
    assert_eq!(project.pins("requires=minimal")["alpha"], "1.0");
}

#[test]
fn programs_and_libraries_come_from_conda_forge() {
    let project = Project::new();
    project.write(
        "environment.yaml",
        "dependencies: [python>=3.10, cmake>=3.20, libxml2=2.12, _openmp_mutex, pytorch, pytest]",
    );
    let manifest = project.envgrid("import --dry-run").assert_success();
    for text in [
        "\"cmake>=3.20\"",
        "\"libxml2=2.12.*\"",
        "\"torch\"",
        ">=3.10",
    ] {
        assert!(manifest.stdout.contains(text), "{manifest}");
    }
    assert!(!manifest.stdout.contains("mutex"), "{manifest}");
}

#[test]
fn another_channel_makes_the_cell_refuse() {
    let project = need!(Project::runnable());
    project.write("environment.yml", "dependencies:\n  - other::alpha");
    let output = project.envgrid("run").assert_exit_code(2);
    output
        .assert_stderr_contains("environment.yml:2")
        .assert_stderr_contains("only channel");
}
