//! Tests that each CI job gets a runner with its cell's platform and architecture.

use crate::support::{Call, Project};

fn jobs(project: &Project, cell: &str, provider: &str) -> Call {
    project
        .manifest(&format!("matrix.include = [{{ name = 'only', {cell} }}]"))
        .envgrid(&format!("ci matrix --format {provider} --json"))
}

#[test]
fn a_cell_gets_the_providers_own_label_for_its_machine() {
    let project = Project::new();
    for (cell, provider, label) in [
        ("os = 'macos-15-intel'", "github", "macos-15-intel"),
        ("os = 'macos-15-intel'", "azure", "macos-15"),
        ("os = 'macos-15'", "gitlab", "saas-macos-medium-m1"),
        ("os = 'macos', arch = 'x86_64'", "github", "macos-15-intel"),
        (
            "os = 'macOS-26', arch = 'x86_64'",
            "github",
            "macos-26-intel",
        ),
        ("os = 'macOS-15', arch = 'x86_64'", "azure", "macOS-15"),
        (
            "os = 'ubuntu-22.04', arch = 'arm64'",
            "github",
            "ubuntu-22.04-arm",
        ),
        (
            "os = 'saas-linux-large-amd64'",
            "gitlab",
            "saas-linux-large-amd64",
        ),
    ] {
        let output = jobs(&project, cell, provider).assert_success();
        let jobs = output.json();
        let runner = match provider {
            "github" => &jobs["include"][0]["runner"],
            "azure" => &jobs["only"]["ENVGRID_JOB_RUNNER"],
            _ => &jobs["cell only"]["tags"][0],
        };
        assert_eq!(runner, label, "{cell} on {provider}");
        output.assert_output_excludes("will fail");
    }
}

#[test]
fn a_machine_that_the_provider_does_not_host_needs_a_runner_of_your_own() {
    let project = Project::new();
    for (cell, provider, key) in [
        ("os = 'macos-15-intel'", "gitlab", "macos-15-intel"),
        ("os = 'windows-11-arm'", "gitlab", "windows-11-arm"),
        ("platform = 'linux', arch = 'arm64'", "azure", "linux"),
        ("platform = 'linux', arch = 's390x'", "github", "linux"),
    ] {
        jobs(&project, cell, provider)
            .assert_exit_code(2)
            .assert_stderr_contains("hosts no")
            .assert_stderr_contains(key);
        project
            .set(&format!("ci.{provider}.runners = {{ '{key}' = 'ours' }}"))
            .envgrid(&format!("ci matrix --format {provider}"))
            .assert_success()
            .assert_stdout_contains("\"ours\"");
    }
}

#[test]
fn an_image_that_cannot_run_the_cell_gets_a_note() {
    let project = Project::new();
    jobs(&project, "os = 'macos-15'", "azure")
        .assert_success()
        .assert_stderr_contains("macos-15 is x86_64 on azure");
    for label in ["ubuntu-20.04", "macos-13", "windows-2019"] {
        let cell = format!("os = '{label}'");
        jobs(&project, &cell, "github")
            .assert_success()
            .assert_stderr_contains(&format!("retired the image {label}"));
        jobs(&project, &cell, "gitlab")
            .spawn()
            .finish()
            .1
            .assert_output_excludes("retired");
    }
    jobs(&project, "os = 'windows-11-arm'", "github")
        .assert_success()
        .assert_output_excludes("retired");
}

#[test]
fn a_mac_that_is_imported_from_azure_is_intel() {
    let project = Project::new();
    project.write(
        "pipeline.yml",
        "pool: { vmImage: $(image) }\nsteps: [{ script: pytest }]\nstrategy:\n  matrix:\n    \
         old: { image: macOS-14 }\n    new: { image: macOS-latest }\n    arm: { image: macOS-15-arm64 }\n",
    );
    project
        .envgrid("import pipeline.yml")
        .assert_success()
        .assert_stderr_contains("macOS-14 has been retired");
    let cells = project.envgrid("list --json").assert_success().json();
    assert_eq!(
        crate::support::get_column(&cells, "id"),
        ["old", "new", "arm"]
    );
    assert_eq!(
        crate::support::get_column(&cells, "arch"),
        ["x86_64", "x86_64", "aarch64"]
    );
}
