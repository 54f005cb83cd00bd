//! Snapshots of the text that users read. `INSTA_UPDATE=always cargo test output` rewrites them.

use insta::assert_snapshot;

use crate::support::{Output, Package, Project, need, tools};

const MATRIX: &str = r#"
    [matrix]
    os = ["ubuntu-24.04", "windows-2025"]
    python = ["3.10", "3.13"]
    requires = ["minimal", "latest"]
    exclude = [{ os = "windows-2025", requires = "minimal" }]

    [ci]
    install = "pipx install envgrid"

    [[step]]
    name = "tests"
    run = "pytest {{ args }}"
"#;

/// Returns the command and its output, without the parts that differ from run to run.
fn screen(output: &Output) -> String {
    let text = output.to_string().replace("envgrid.exe", "envgrid");
    let is_duration = |word: &str| {
        let number = word.trim_end_matches([',', ')']).strip_suffix('s');
        number.is_some_and(|number| number.trim_end_matches('m').parse::<f64>().is_ok())
    };
    let lines = text.lines().map(|line| {
        let words = line.trim_end().split(' ');
        let words: Vec<_> = words
            .map(|word| if is_duration(word) { "[TIME]" } else { word })
            .collect();
        // A longer time widens its column.
        words.join(" ").replace("   [TIME]", "  [TIME]") + "\n"
    });
    lines.collect()
}

#[test]
fn help() {
    let project = Project::new();
    for command in ["", "run", "floors"] {
        let call = project.envgrid(&format!("{command} --help"));
        // The help shows the values of these variables.
        let output = call.without_env("ENVGRID_CACHE_DIR").assert_success();
        assert_snapshot!(
            format!("help {command}").trim().replace(' ', "_"),
            screen(&output)
        );
    }
}

#[test]
fn errors_in_a_manifest() {
    let project = Project::new();
    let manifests = [
        "[matrix]\npython = [3.10]",
        "[deps]\ntool = ['pytest']",
        "[deps]\nruntime = ['numpy=>1.24']",
        "[[step]]\nname = 'tests'\nrun = 'pytest {{ matrix.backend }}'",
        "[[override]]\nwhen = { pyhton = '3.10' }\nenv.OLD = '1'",
        "[matrix\npython = ['3.12']",
    ];
    let screens =
        manifests.map(|text| screen(&project.manifest(text).envgrid("plan").assert_exit_code(2)));
    assert_snapshot!(screens.join("\n"));
}

#[test]
fn errors_on_the_command_line() {
    let project = Project::new();
    project.manifest(MATRIX);
    let commands = ["run python=3.11", "run --step test", "rnu"];
    let screens = commands.map(|command| screen(&project.envgrid(command).assert_exit_code(2)));
    assert_snapshot!(screens.join("\n"));
}

#[test]
fn list() {
    let project = Project::new();
    assert_snapshot!(screen(
        &project.manifest(MATRIX).envgrid("list").assert_success()
    ));
}

#[test]
fn pipelines() {
    for (provider, file) in [
        ("github", ".github/workflows/envgrid.yml"),
        ("gitlab", ".gitlab-ci.yml"),
        ("azure", "azure-pipelines.yml"),
    ] {
        let project = Project::new();
        let command = format!("ci generate {provider}");
        project.manifest(MATRIX).envgrid(&command).assert_success();
        assert_snapshot!(format!("pipeline_{provider}"), project.read(file));
    }
}

#[test]
fn the_grid_of_a_run() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0", "2.0"]);
    project
        .manifest("matrix = { backend = ['json', 'yaml'], requires = ['minimal', 'latest'] }")
        .set("deps.runtime = ['alpha>=1']")
        .tests("import alpha; raise SystemExit(alpha.__version__ == '1.0')");
    project.envgrid("run").assert_exit_code(1);
    assert_snapshot!(screen(&project.envgrid("report").assert_exit_code(1)).replace('\\', "/"));
}

#[test]
fn a_first_run_does_not_mention_the_locks_between_its_own_cells() {
    let project = need!(Project::runnable());
    project.index.upload(&need!(tools::wheel("setuptools")));
    project.index.publish(Package::new("alpha", "1.0"));
    project.write("app.py", "").write(
        "pyproject.toml",
        r#"
        build-system = { requires = ["setuptools"], build-backend = "setuptools.build_meta" }
        project = { name = "app", version = "1.0", dependencies = ["alpha"] }
        "#,
    );
    project.manifest("matrix.n = [1, 2, 3]").tests("import app");
    let output = project.envgrid("run -j 3").assert_success();
    output
        .assert_stderr_contains("building app")
        .assert_output_excludes("waiting");
}
