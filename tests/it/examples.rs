//! Tests the example projects under `envs/`. One cell of each runs in a copy of the project, with
//! real tools from your package index.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::support::tools::{
    Missing, {self},
};
use crate::support::{Project, get_column, need};

fn envs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("envs")
}

fn example(name: &str) -> Result<Project, Missing> {
    let project = Project::runnable()?;
    project.copy_from(&envs().join(name));
    Ok(project)
}

/// A running script from an example. The process is killed on drop.
struct Script(Child);

impl Script {
    fn start(project: &Project, path: &str, variables: &[(&str, &str)]) -> Result<Self, Missing> {
        let mut command = Command::new(&tools::python()?.executable);
        command
            .arg(project.path(path))
            .envs(variables.iter().copied())
            .stdout(Stdio::piped());
        Ok(Self(command.spawn().unwrap()))
    }

    fn first_line(&mut self) -> String {
        BufReader::new(self.0.stdout.as_mut().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap()
    }

    fn assert_success(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn every_example_lists_and_plans_its_cells() {
    let manifests: Vec<_> = fs::read_dir(envs())
        .unwrap()
        .map(|entry| entry.unwrap().path().join("envgrid.toml"))
        .filter(|manifest| manifest.exists())
        .collect();
    assert!(!manifests.is_empty());

    let project = Project::new();
    for manifest in manifests {
        let [cells, plans] = ["list", "plan"].map(|command| {
            project
                .envgrid("--config")
                .arg(&manifest)
                .arg(command)
                .arg("--json")
                .assert_success()
                .json()
        });
        assert!(
            !get_column(&cells, "id").is_empty(),
            "{}",
            manifest.display()
        );
        assert_eq!(get_column(&plans, "id"), get_column(&cells, "id"));
    }
}

#[test]
fn lightning_passes_at_its_floors() {
    let project = need!(example("lightning"));
    need!(tools::python_version("3.8"));
    let mut standins = need!(Script::start(
        &project,
        "src/standins/serve.py",
        &[("STANDINS_PORT", "0")]
    ));
    let port = standins.first_line();
    assert_eq!(project.ids("").len(), 16);

    let id = "ubuntu-18.04-py3.8-minimal-stable";
    project
        .envgrid_as_user("run --here")
        .arg(id)
        .env("STANDINS_PORT", port)
        .assert_success()
        .assert_stderr_contains("4 passed");
    let packages = &project.record(id)["packages"];
    let versions = ["tensile", "tensile-vision", "ringsum"].map(|name| &packages[name]);
    assert_eq!(versions, ["1.6.0", "0.7.0", "0.21.0"]);
    let results = [
        format!(".envgrid/{id}/junit.xml"),
        format!(".envgrid/{id}/coverage.xml"),
    ];
    for path in results
        .iter()
        .map(String::as_str)
        .chain(["legacy/README.md", "Datasets/line.json"])
    {
        assert!(project.path(path).is_file(), "{path}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn onnx_passes_in_its_debug_cell() {
    let project = need!(example("onnx"));
    need!(tools::python_version("3.9"));
    need!(tools::program("micromamba"));
    need!(tools::program("c++"));
    assert_eq!(
        project.ids(""),
        ["py39-ml-debug", "py38", "py38-ml", "py37", "py37-ml"]
    );

    let downloads = Path::new(env!("CARGO_TARGET_TMPDIR")).join("conda-packages");
    let run = || {
        project
            .envgrid_as_user("run --here py39-ml-debug")
            .env("CONDA_PKGS_DIRS", &downloads)
    };
    run()
        .assert_success()
        .assert_stderr_contains("6 passed")
        .assert_stderr_contains("Neg negates: ok");
    assert_eq!(
        project.record("py39-ml-debug")["packages"]["protobuf"],
        "3.20.2"
    );

    project.write("cpp/stray.h", "namespace opgraph {}");
    run()
        .arg("--step=namespace")
        .assert_exit_code(1)
        .assert_stderr_contains("cpp/stray.h:1");
    project.append("schema/graph.proto.in", "message Stray {}");
    run()
        .arg("--step=generated")
        .assert_exit_code(1)
        .assert_stderr_contains("schema/graph-ml.proto");
}

#[test]
fn paddle_passes_with_its_prebuilt_wheel() {
    let project = need!(example("paddle"));
    need!(tools::python_version("3.11"));
    need!(tools::program("c++"));
    let mut build = Command::new(need!(tools::uv()));
    build
        .args(["build", "--quiet", "--wheel", "--out-dir", "dist", "python"])
        .current_dir(project.path(""));
    assert!(build.status().unwrap().success());
    assert_eq!(project.ids("").len(), 5);

    let id = "cp311-cp311";
    let run = |more: &str| project.envgrid_as_user(&format!("run {id} {more}"));
    run("--without nightly")
        .assert_success()
        .assert_stderr_contains("running 2 tests serially");
    let record = project.record(id);
    assert_eq!(record["packages"]["oar"], "1.0.0");
    assert_eq!(
        record["tests"],
        serde_json::json!({"passed": 5, "failed": 0, "flaky": 1, "skipped": 1})
    );

    project
        .write("baseline.json", &record.to_string())
        .append("ci/disabled.txt", "kernel_dot");
    project.write("changed.txt", "test_long_haul");
    run("--with nightly --only-from changed.txt --baseline baseline.json")
        .assert_exit_code(1)
        .assert_stderr_contains("`removed`: kernel_dot");
    assert_eq!(project.record(id)["tests"]["passed"], 1);
}

#[test]
fn stl10_passes_on_two_splits() {
    let project = need!(example("stl10"));
    need!(Script::start(&project, "src/generate.py", &[])).assert_success();
    assert_eq!(project.ids("").len(), 5);
    project
        .envgrid_as_user("run usage=train+unlabeled")
        .assert_success()
        .assert_stderr_contains("7 passed");
}
