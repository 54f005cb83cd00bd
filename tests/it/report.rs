//! Tests each format of `report`, and the data that records store for it.

use serde_json::{Value, json};

use crate::support::{Project, Pytest, get_column, need};

const STEP: &str = "step = [{ name = 'tests', run = 'true' }]";

#[test]
fn failures_reach_each_format_as_text() {
    let project = need!(Pytest::new());
    project.module(
        "test_a.py",
        r"
        import pytest
        @pytest.mark.parametrize('word', ['<script>|&'])
        def test_a(word):
            kept_line = 1; raise OSError('</pre><img src=x>' + 'é' * 50000)
    ",
    );
    project.envgrid("run").assert_exit_code(1);
    let failures = project.record("default")["results"][0]["failures"].to_string();
    assert!(
        failures.contains("kept_line") && failures.len() < 20_000,
        "{failures}"
    );

    for format in ["junit", "html"] {
        let output = project
            .envgrid(&format!("report --format {format}"))
            .assert_exit_code(1);
        output
            .assert_stdout_contains("kept_line")
            .assert_stdout_contains("&lt;script&gt;|&amp;")
            .assert_output_excludes("<script")
            .assert_output_excludes("<img");
    }
    let markdown = project
        .envgrid("report --format markdown")
        .assert_exit_code(1);
    markdown.assert_stdout_contains(r"&lt;script&gt;\|&amp;");
    // The lines of a code block are text already.
    let mut prose = (markdown.stdout.lines()).filter(|line| !line.starts_with("    "));
    assert!(prose.all(|line| !line.contains("<img")));
    project
        .envgrid("report -o out/page.html")
        .assert_exit_code(1)
        .assert_stdout_contains("1 cell: 1 failed");
    assert!(project.read("out/page.html").starts_with("<!DOCTYPE html>"));
    project
        .envgrid("report --format html --json")
        .assert_exit_code(2)
        .assert_output_contains("-o");
}

#[test]
fn a_record_has_its_phases_and_the_last_green_one_is_kept_apart() {
    let project = need!(Project::runnable());
    project.manifest(STEP).envgrid("run").assert_success();
    let green = project.record("default");
    assert_eq!(
        get_column(&green["phases"], "name"),
        ["interpreter", "resolve", "install", "waiting", "tests"]
    );
    assert!(
        green["phases"]
            .as_array()
            .unwrap()
            .iter()
            .map(|phase| phase["start"].as_f64())
            .is_sorted()
    );
    project
        .envgrid("report --timings")
        .assert_success()
        .assert_stdout_contains("timings\n  default  interpreter ");

    project
        .manifest(&STEP.replace("true", "false"))
        .envgrid("run")
        .assert_exit_code(1);
    let kept: Value =
        serde_json::from_str(&project.read(".envgrid/default/last-green.json")).unwrap();
    assert_eq!(kept, green);
    project
        .envgrid("report --format html")
        .assert_exit_code(1)
        .assert_stdout_contains(r#"class="failed step" style"#)
        .assert_output_excludes("left out");
}

#[test]
fn cells_form_a_grid_by_their_axes() {
    let project = need!(Project::runnable());
    project.manifest(STEP).envgrid("run").assert_success();
    let cells = [
        ("3.10", "pg", "passed"),
        ("3.9", "pg", "failed"),
        ("3.9", "<b>", "passed"),
    ];
    let records = cells.map(|(python, db, outcome)| {
        let mut record = project.record("default");
        record["id"] = json!(format!("py{python}-{}", db.len()));
        record["matrix"] = json!({ "python": python, "db": db, "follows": db });
        record["outcome"] = json!(outcome);
        record
    });
    project.write("all.json", &json!(records).to_string());
    let markdown = project
        .envgrid("report all.json --format markdown")
        .assert_exit_code(1);
    markdown.assert_stdout_contains(
        "| db | python 3.9 | python 3.10 |\n|---|---|---|\n| &lt;b&gt; | ✅ passed |  |\n",
    );
    project
        .envgrid("report all.json")
        .assert_exit_code(1)
        .assert_stdout_contains("\npg   failed      passed\n");
    project
        .envgrid("report all.json --format html")
        .assert_exit_code(1)
        .assert_stdout_contains("<th>python 3.9</th>")
        .assert_output_excludes("<b>");
}

#[test]
fn a_cell_without_steps_is_never_missing() {
    let project = need!(Project::runnable());
    let step = "step = [{ name = 'tests', run = 'true', unless = { name = 'idle' } }]";
    project.manifest(&format!("matrix.name = ['one', 'two', 'idle']\n{step}"));
    project.envgrid("run one").assert_success();
    assert_eq!(
        project
            .envgrid("report --complete --json")
            .assert_exit_code(1)
            .json()["missing"],
        json!(["two"])
    );
    project
        .envgrid("report --complete --format junit")
        .assert_exit_code(1)
        .assert_stdout_contains("name=\"two\"")
        .assert_stdout_contains("<error ");
    project.envgrid("run").assert_success();
    project.envgrid("report --complete").assert_success();
}
