//! Tests that secrets are masked in free text, and that ids, paths and keys stay whole.

use crate::support::{Project, Pytest, need};

#[test]
fn a_password_that_is_also_an_id_is_masked_only_in_free_text() {
    for password in ["mariadb", "maria-db1"] {
        let project = need!(Project::runnable());
        project.manifest(&format!(
            "matrix.db = ['{password}', 'other']\n\
             step = [{{ name = 'on-{password}', run = 'echo \"<$DB_PASSWORD>\"; exit 1' }}]"
        ));
        let call = |command: &str| project.envgrid(command).env("DB_PASSWORD", password);
        for command in ["list", "plan --json", "ci matrix", "key --json --explain"] {
            assert_eq!(
                call(command).assert_success().stdout,
                project.envgrid(command).assert_success().stdout
            );
        }

        let run = call("run --json").assert_exit_code(1);
        run.assert_stderr_contains("<****>")
            .assert_output_excludes(&format!("<{password}>"));
        for record in [&run.json()[0], &project.record(password)] {
            assert_eq!(record["id"], password);
            assert_eq!(record["matrix"]["db"], password);
            let log = record["steps"][0]["log"].as_str().unwrap();
            assert!(
                project
                    .read(&format!(".envgrid/{password}/{log}"))
                    .contains("<****>")
            );
        }
        for format in ["terminal", "markdown", "junit", "html"] {
            let report = call(&format!("report --complete --format {format}")).assert_exit_code(1);
            report.assert_stdout_contains(password);
            // Only the line from the log may be masked.
            let rest = (report.stdout.replace("<****>", "")).replace("&lt;****&gt;", "");
            assert!(!rest.contains("**") && !rest.contains(r"\*"), "{rest}");
        }
    }
}

#[test]
fn an_awkward_secret_reaches_no_output_and_test_ids_stay_whole() {
    const SECRET: &str = "a\"<&'\\ hazel\nnut-shell%";
    let project = need!(Pytest::new());
    project.write(
        "test_a.py",
        r#"
        import json, os, pytest, urllib.parse

        @pytest.mark.parametrize("url", ["http://user:example@host"])
        def test_login(url):
            key = os.environ["SHOP_TOKEN"]
            print(key, json.dumps(key), urllib.parse.quote_plus(key), key.encode())
            raise OSError(key)
        "#,
    );
    let call = |command: &str| {
        let call = project.envgrid(command).env("SHOP_TOKEN", SECRET);
        call.env("GITHUB_ACTIONS", "true")
            .env("GITHUB_STEP_SUMMARY", project.path("summary.md"))
    };
    let run = call("run --json").assert_exit_code(1);
    run.assert_output_excludes("hazel")
        .assert_output_excludes("nut-shell");
    let id = "test_login[http://user:example@host]";
    assert_eq!(
        run.json()[0]["results"][0]["name"],
        format!("test_a.py::{id}")
    );
    assert!(project.read(".envgrid/default/junit.xml").contains(id));
    call("report -o report.html")
        .assert_exit_code(1)
        .assert_stdout_contains(id);
    for part in ["hazel", "nut-shell"] {
        let leaks = project.files_containing("", part);
        assert!(leaks.is_empty(), "{leaks:?}");
    }
}

#[test]
fn secrets_are_masked_in_a_very_long_line_and_wherever_the_manifest_has_them() {
    let project = need!(Project::runnable());
    project
        .manifest(
            "env.SHOP_TOKEN = '{{ env.PLAIN }}'\ndeps.pin = ['unused @ https://me:pinned-word@127.0.0.1:9/unused-1-py3-none-any.whl']",
        )
        .tests("import os; print('pinned-word'); print('.' * (2**20 - 4) + os.environ['SHOP_TOKEN'])");
    let output = project
        .envgrid("run")
        .env("PLAIN", "pine-marten")
        .assert_success();
    for part in ["pine", "marten", "pinned-word"] {
        assert!(!output.stderr.contains(part), "{part} was printed");
    }
}

#[test]
fn a_shortened_secret_is_masked_and_ordinary_variables_are_not() {
    const SECRET: &str = "qZ7xW2kP9mV4tR6yB1nC8dF3gH5jL0sA4uE6iO2w";
    let project = need!(Pytest::new());
    project.write(
        "test_a.py",
        r"
        import os, reprlib, unittest
        KEY = os.environ['DEPLOY_KEY']
        def test_comparison(): assert os.environ['DEPLOY_KEY'] == 'other'
        def test_diff(): assert os.environ['DEPLOY_KEY'] + 'x' * 20 == KEY[:30] + 'y' * 30
        def test_reprlib(): raise ValueError(reprlib.repr(KEY), os.environ['SSH_AUTH_SOCK'])
        class Case(unittest.TestCase):
            def test_unittest(self): self.assertEqual(KEY * 3, KEY * 2 + 'other')
        ",
    );
    let call = project.envgrid("run").env("DEPLOY_KEY", SECRET);
    let output = call
        .env("SSH_AUTH_SOCK", "/made-up/agent.7")
        .assert_exit_code(1);
    output
        .assert_stderr_contains("4 failed")
        .assert_stderr_contains("/made-up/agent.7");
    for start in 0..=SECRET.len() - 8 {
        let fragment = &SECRET[start..start + 8];
        output.assert_output_excludes(fragment);
    }
    for fragment in [&SECRET[..5], &SECRET[SECRET.len() - 5..]] {
        output.assert_output_excludes(fragment);
        let leaks = project.files_containing(".envgrid", fragment);
        assert!(leaks.is_empty(), "{leaks:?}");
    }
}
