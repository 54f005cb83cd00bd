//! Tests how a missing Python is installed, through uv from a local mirror or from the real
//! conda-forge.

use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::support::tools::{
    Python, {self},
};
use crate::support::{Call, Project, Response, Server, get_column, need, sha256};

/// A machine without any Python, and a mirror that has one.
struct Bare {
    project: Project,
    mirror: Server,
    version: &'static str,
}

impl Bare {
    fn new(project: Project, python: &'static Python) -> Self {
        let (archive, version) = (standalone(python), python.version.as_str());
        let build = json!({
            "name": "cpython", "os": "linux", "libc": "gnu", "variant": null, "prerelease": "",
            "arch": { "family": std::env::consts::ARCH, "variant": null },
            "major": 3, "minor": version[2..].parse::<u8>().unwrap(), "patch": 0,
            // uv replaces this URL with the mirror's, except for the last two path segments.
            "url": "https://github.com/astral-sh/python-build-standalone/releases/download/1/python.tar.gz",
            "sha256": sha256(&archive),
        });
        project.write("builds.json", &json!({ "build": build }).to_string());
        project.manifest(&format!("matrix.python = ['{version}']"));
        let mirror = Server::start(move |request| match request.path.as_str() {
            "/good/1/python.tar.gz" => Response::ok("application/gzip", archive.clone()),
            "/cut/1/python.tar.gz" => {
                Response::ok("application/gzip", &archive[..archive.len() / 2])
            }
            _ => Response::status(404),
        });
        Self {
            project,
            mirror,
            version,
        }
    }

    fn envgrid(&self, arguments: &str) -> Call {
        let call = self
            .project
            .envgrid(arguments)
            .without_env("ENVGRID_PYTHON_PATH");
        call.without_env("UV_PYTHON_DOWNLOADS")
            .env("PATH", self.project.outside("nothing"))
            .env(
                "UV_PYTHON_DOWNLOADS_JSON_URL",
                self.project.path("builds.json"),
            )
            .env("UV_PYTHON_INSTALL_MIRROR", self.mirror.url("/good"))
    }

    fn installed(&self) -> usize {
        let all = self.envgrid("python list --json").assert_success().json();
        get_column(&all, "source")
            .into_iter()
            .filter(|source| *source == "envgrid")
            .count()
    }
}

/// Builds the smallest archive that uv can install. Its executable uses the standard library of the
/// original interpreter.
fn standalone(python: &Python) -> Vec<u8> {
    let version = &python.version;
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    archive
        .append_path_with_name(&python.executable, format!("python/bin/python{version}"))
        .unwrap();
    let config = b"# system configuration generated and used by the sysconfig module\nbuild_time_vars = {}\n";
    let mut header = tar::Header::new_gnu();
    header.set_size(config.len() as u64);
    header.set_mode(0o644);
    let path = format!("python/lib/python{version}/_sysconfigdata__linux.py");
    archive
        .append_data(&mut header, path, config.as_slice())
        .unwrap();
    archive.into_inner().unwrap().finish().unwrap()
}

#[test]
fn jobs_share_one_installation_from_uvs_mirror() {
    let bare = Bare::new(need!(Project::runnable()), need!(tools::python()));
    let jobs = ["sync", "python install"].map(|command| bare.envgrid(command).spawn());
    let said = jobs.map(|job| job.assert_exit_code(0).stderr).concat();
    assert_eq!(
        said.matches("was installed through uv").count(),
        1,
        "{said}"
    );

    bare.envgrid("sync --offline").assert_success();
    assert_eq!((bare.mirror.requests().len(), bare.installed()), (1, 1));
}

#[test]
fn an_installed_python_is_pruned_only_when_no_cell_uses_it() {
    let bare = Bare::new(need!(Project::runnable()), need!(tools::python()));
    bare.project.tests(
        "
        import os, time
        open('started', 'w').close()
        while os.path.exists('started'):
            time.sleep(0.01)
        ",
    );
    let mut job = bare.envgrid("run").spawn();
    job.wait_for_file(bare.project.path("started"));
    bare.envgrid("cache prune --all").assert_success();
    assert_eq!(bare.installed(), 1);
    std::fs::remove_file(bare.project.path("started")).unwrap();
    job.assert_exit_code(0);
    assert!(
        bare.project
            .record(&format!("py{}", bare.version))
            .to_string()
            .contains("python-installed")
    );

    bare.envgrid("cache prune --all").assert_success();
    assert_eq!(bare.installed(), 0);
}

#[test]
fn a_failed_installation_leaves_nothing_and_reports_each_installers_error() {
    let bare = Bare::new(need!(Project::runnable()), need!(tools::python()));
    let output = bare
        .envgrid("sync")
        .env("UV_PYTHON_INSTALL_MIRROR", bare.mirror.url("/cut"))
        .assert_exit_code(3);
    output
        .assert_stderr_contains("could not be installed through uv")
        .assert_stderr_contains("micromamba");
    assert_eq!(bare.installed(), 0);
    bare.envgrid("sync").assert_success();
}

#[test]
fn installing_can_be_turned_off() {
    let bare = Bare::new(need!(Project::runnable()), need!(tools::python()));
    bare.envgrid("sync --offline")
        .assert_exit_code(3)
        .assert_stderr_contains("envgrid is offline");
    bare.envgrid("sync")
        .env("ENVGRID_PYTHON_INSTALL", "never")
        .assert_exit_code(3)
        .assert_stderr_contains("is `never`");
    bare.envgrid("sync")
        .env("ENVGRID_PYTHON_PATH", bare.project.path(""))
        .assert_exit_code(3)
        .assert_stderr_contains("is set");
    bare.envgrid("sync")
        .env("ENVGRID_PYTHON_INSTALL", "no")
        .assert_exit_code(2)
        .assert_stderr_contains("auto, uv, conda or never");
    bare.envgrid("python install 3.99")
        .assert_exit_code(3)
        .assert_stderr_contains("no such release");
    assert!(bare.mirror.requests().is_empty());
}

/// Returns a call that may install only from conda-forge. Downloads are kept between test runs.
fn with_conda(project: &Project, arguments: &str) -> Call {
    let packages = Path::new(env!("CARGO_TARGET_TMPDIR")).join("conda-packages");
    let call = project
        .envgrid_as_user(arguments)
        .without_env("ENVGRID_PYTHON_PATH");
    // A separate home directory hides the user's interpreters. The user's index settings are kept.
    let config = std::env::var_os("XDG_CONFIG_HOME").map(Into::into);
    let config = config.unwrap_or_else(|| std::env::home_dir().unwrap().join(".config"));
    let call = call
        .env("HOME", project.outside("home"))
        .env("XDG_CONFIG_HOME", config);
    call.env("ENVGRID_PYTHON_INSTALL", "conda")
        .env("CONDA_PKGS_DIRS", packages)
}

#[test]
fn conda_forge_gives_an_ordinary_and_a_free_threaded_build() {
    let project = Project::new();
    need!(tools::program("micromamba"));
    let rows = with_conda(&project, "python install --json 3.14t cp314-cp314")
        .assert_success()
        .json();
    assert_eq!(get_column(&rows, "tag"), ["cp314-cp314t", "cp314-cp314"]);
    assert_eq!(rows[0]["source"], "envgrid");
    assert!(
        get_column(&rows, "library")
            .iter()
            .all(|library| Path::new(library).is_file())
    );
}

#[test]
fn a_pypy_cell_runs_pytest() {
    let project = need!(Project::runnable());
    need!(tools::program("micromamba"));
    project.write(
        "test_it.py",
        "import sys\ndef test_it(): assert sys.implementation.name == 'pypy'",
    );
    project.manifest(
        "
        matrix.python = ['pypy3.9']
        deps.runtime = ['pytest']
        step = [{ name = 'tests', run = 'pytest' }]
        ",
    );
    with_conda(&project, "run")
        .assert_success()
        .assert_stderr_contains("was installed from conda-forge")
        .assert_stderr_contains("1 passed");
}
