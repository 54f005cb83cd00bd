//! Tests that a job does not publish, change the machine or get secrets.

use super::{create_project, write_job};
use crate::support::{Project, need};

/// Returns a `PATH` whose first directory has `programs` that only trace their name.
fn create_tracing_path(project: &Project, programs: &[&str]) -> String {
    for program in programs {
        let script = format!("#!/bin/sh\necho {program} >> {:?}", project.path("trace"));
        project.script(&format!("../programs/{program}"), &script);
    }
    let inherited = std::env::var("PATH").unwrap();
    format!("{}:{inherited}", project.outside("programs").display())
}

#[test]
fn commands_that_publish_or_change_the_machine_are_skipped_inside_scripts_too() {
    let project = need!(create_project());
    let programs = [
        "sudo", "apt-get", "twine", "codecov", "gh", "curl", "docker",
    ];
    let path = create_tracing_path(&project, &programs);
    let commands = [
        "sudo rm -r /opt/data",
        "apt-get update",
        "twine upload a.whl",
        "codecov",
        "gh release create",
        "curl -T a.whl https://upload.invalid",
        "docker push image",
        "git push origin",
        "git fetch --unshallow",
        "uv publish",
    ];
    project.script("ci.sh", &format!("#!/bin/sh -e\n{}", commands.join("\n")));
    project.write("test_app.py", "def test_app(): pass");
    write_job(
        &project,
        "- run: ./ci.sh\n- run: pip install pytest && pytest",
    );
    let output = project.envgrid("run").env("PATH", path).assert_success();
    for command in commands {
        output.assert_stderr_contains(&format!("`{command}` is skipped"));
    }
    assert!(project.take_trace().is_empty());
}

#[test]
fn an_uploader_that_the_job_installs_does_not_run() {
    let project = need!(create_project());
    let uploader = crate::support::Package::new("coveralls", "1.0");
    let main = "import os; open(os.environ['TRACE'], 'a').write('uploaded')";
    project
        .index
        .publish(uploader.file("coveralls/__main__.py", main));
    write_job(
        &project,
        "- run: pip install coveralls\n- { name: Test, run: python -m coveralls }",
    );
    project
        .envgrid("run")
        .assert_success()
        .assert_stderr_contains("`coveralls` is skipped");
    assert!(project.take_trace().is_empty());
}

#[test]
fn a_job_has_a_home_directory_of_its_own() {
    let project = need!(create_project());
    project.write("../home/.gitconfig", "[user]\nname = Owner");
    write_job(
        &project,
        "
        - run: git config --global user.name Runner && touch ~/marker
        - { name: Test, run: python -c pass && git config --global user.name >> $TRACE }
        ",
    );
    project.envgrid("run").assert_success();
    assert_eq!(project.take_trace(), ["Runner"]);
    assert_eq!(project.read("../home/.gitconfig"), "[user]\nname = Owner\n");
    assert!(!project.outside("home/marker").exists());
}

#[test]
fn a_secret_is_passed_only_on_request_and_is_stored_nowhere() {
    const SECRET: &str = "value-of-the-secret";
    let project = need!(create_project());
    write_job(
        &project,
        r#"
        - name: Test
          env: { GIVEN: "${{ secrets.API_KEY }}" }
          run: python -c pass; echo "${{ secrets.API_KEY }}"; echo "${#GIVEN} ${#API_KEY}" >> $TRACE
        "#,
    );
    project
        .envgrid("run")
        .env("API_KEY", SECRET)
        .assert_success();
    let call = project.envgrid("run --pass-env API_KEY");
    call.env("API_KEY", SECRET)
        .assert_success()
        .assert_output_excludes(SECRET);
    assert_eq!(project.take_trace(), ["0 0", "19 19"]);
    assert!(
        project
            .files_containing(project.outside(""), SECRET)
            .is_empty()
    );
}

#[test]
fn a_job_whose_tests_were_skipped_with_sudo_does_not_pass() {
    let project = need!(create_project());
    write_job(&project, "- { name: Test, run: sudo make test }");
    project
        .envgrid("run")
        .assert_exit_code(3)
        .assert_stderr_contains("no test runner started");
}
