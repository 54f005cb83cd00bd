//! Tests which environment variables a step sees, and which must not reach a cell.

use std::path::Path;

use serde_json::Value;

use crate::support::{Package, Project, need, tools};

/// Adds a step that writes its variables to the file `seen.json`.
fn add_probe(project: &Project) {
    project.write(
        "probe.py",
        "import json, os\njson.dump(dict(os.environ), open('seen.json', 'w'))",
    );
    project.append(
        "envgrid.toml",
        "[[step]]\nname = 'probe'\nrun = ['python', 'probe.py']",
    );
}

fn seen(project: &Project) -> Value {
    serde_json::from_str(&project.read("seen.json")).unwrap()
}

#[test]
fn the_callers_python_and_uv_settings_do_not_reach_a_cell() {
    let project = need!(Project::runnable());
    let [other, wanted] = need!(tools::two_pythons());
    project.index.releases("alpha", &["1.0", "2.0"]);
    project.write("decoys/alpha.py", "__version__ = 'decoy'").manifest(&format!(
        r#"
        matrix = {{ python = ["{}"], requires = ["minimal"] }}
        deps.runtime = ["alpha>=1"]

        [[step]]
        name = "versions"
        run = "python -c 'import alpha, sysconfig as s; print(s.get_python_version(), alpha.__version__)' > trace"
        "#,
        wanted.version
    ));
    add_probe(&project);

    let decoys = project.path("decoys");
    let settings = [
        ("UV_PYTHON", other.version.as_str()),
        ("UV_SYSTEM_PYTHON", "1"),
        ("UV_RESOLUTION", "highest"),
        ("PYTHONPATH", decoys.to_str().unwrap()),
        ("PYTHONHOME", decoys.to_str().unwrap()),
    ];
    let call = project
        .envgrid("run")
        .env("VIRTUAL_ENV", &decoys)
        .env("EDITOR", "ed");
    settings
        .iter()
        .fold(call, |call, (name, value)| call.env(name, value))
        .assert_success();

    assert_eq!(project.take_trace(), [format!("{} 1.0", wanted.version)]);
    let seen = seen(&project);
    for (name, value) in settings {
        assert_ne!(seen[name], value, "{name}");
    }
    assert_eq!(seen["EDITOR"], "ed");
    assert_eq!(seen["UV_DEFAULT_INDEX"], project.index.url());
}

#[test]
fn a_step_is_told_about_its_cell_and_interpreter() {
    let project = need!(Project::runnable());
    add_probe(project.manifest(""));
    project.envgrid("run").assert_success();

    let seen = seen(&project);
    let text = |name: &str| {
        seen[name]
            .as_str()
            .unwrap_or_else(|| panic!("{name} is not set"))
    };
    assert_eq!(text("ENVGRID_CELL"), "default");
    assert_eq!(text("ENVGRID_ATTEMPT"), "1");
    assert_eq!(
        Path::new(text("VIRTUAL_ENV")).canonicalize().unwrap(),
        project.path(".envgrid/default/env").canonicalize().unwrap()
    );
    assert!(text("PYTHON_EXECUTABLE").starts_with(text("VIRTUAL_ENV")));
    assert!(text("PYTHON_ABI").starts_with("cp3"));
    for name in ["PYTHON_EXECUTABLE", "PYTHON_INCLUDE_DIR", "PYTHON_LIBRARY"] {
        assert!(
            seen[name]
                .as_str()
                .is_none_or(|path| Path::new(path).exists()),
            "{name}"
        );
    }
}

#[test]
fn the_manifest_sets_prepends_and_unsets_variables() {
    let project = need!(Project::runnable());
    project.manifest(
        r#"
        matrix.colour = ["red"]

        [env]
        COLOUR = "dark {{ matrix.colour }}"
        SEARCH = { prepend = ["first"] }
        LEVEL = "cell"
        DROPPED = "set"

        [[override]]
        when = { colour = "red" }
        env.DROPPED = false
        "#,
    );
    add_probe(&project);
    project.append("envgrid.toml", "env.LEVEL = 'step'");
    project
        .envgrid("run")
        .env("SEARCH", "last")
        .env("DROPPED", "inherited")
        .assert_success();

    let seen = seen(&project);
    assert_eq!(seen["COLOUR"], "dark red");
    assert_eq!(seen["LEVEL"], "step");
    assert_eq!(seen["DROPPED"], Value::Null);
    let search: Vec<_> = std::env::split_paths(seen["SEARCH"].as_str().unwrap()).collect();
    assert!(matches!(&search[..], [a, b] if a.ends_with("first") && b.ends_with("last")));
}

#[test]
fn the_manifests_variables_are_not_for_builds() {
    let project = need!(Project::runnable());
    let picky = Package::new("alpha", "1.0").on_build("import os\nassert 'MODE' not in os.environ");
    project.index.publish(picky);
    project.manifest("deps.runtime = ['alpha']\nenv.MODE = 'test'");
    add_probe(&project);

    project.envgrid("run").assert_success();
    assert_eq!(seen(&project)["MODE"], "test");
}

#[test]
fn the_callers_pythonoptimize_does_not_turn_off_assertions() {
    let project = need!(Project::runnable());
    project.manifest("").tests("assert False");
    project
        .envgrid("run")
        .env("PYTHONOPTIMIZE", "1")
        .assert_exit_code(1);
}
