//! A model-based test of the promise that a cell is never stale.
//!
//! It makes random edits to a small project. After each edit, the cell that has seen all of them must
//! equal a cell that is built from the same files on an empty cache: it must have the same packages,
//! the same files and the same verdict. A second run must then build nothing.
//!
//! Two more invariants hold throughout. No file of the owner is lost or changed, during a build or after
//! a kill. And the record names the interpreter and the versions that the step saw.
//!
//! `MODEL_EDITS` sets the number of edits for each test, and `MODEL_SEED` chooses them.
//! `scripts/check/model` runs many.

mod backends;
mod checkout;

use std::time::Instant;
use std::{env, fs};

use serde_json::Value;

use self::backends::Backend;
use self::checkout::Checkout;
use crate::support::tools::{self, Missing};
use crate::support::{Call, Project, need};

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Returns a machine whose index has the backend.
fn machine(backend: Backend) -> Result<Project, Missing> {
    let project = Project::runnable()?;
    tools::program("git")?;
    match backend {
        Backend::ScikitBuild => drop(tools::cmake()?),
        Backend::Maturin => drop(tools::program("cargo")?),
        _ => {}
    }
    for name in backend.wheels() {
        project.index.upload(&tools::wheel(name)?);
    }
    project
        .index
        .releases("alpha", &["1.0", "2.0"])
        .releases("beta", &["1.0"]);
    fs::write(project.outside("probe.py"), include_str!("probe.py")).unwrap();
    Ok(project)
}

/// Returns a call that runs the cell. `prefix` starts the names of its caches and of its report.
fn run(project: &Project, backend: Backend, prefix: &str) -> Call {
    let outside = |name: &str| project.outside(&format!("{prefix}{name}"));
    let mut call = project
        .envgrid("run")
        .env("PROBE", project.outside("probe.py"))
        .env("SEEN", outside("seen.json"))
        // meson-python writes a set into its editable install.
        .env("PYTHONHASHSEED", "0")
        .env("ENVGRID_CACHE_DIR", outside("cache"))
        .env("UV_CACHE_DIR", outside("uv-cache"));
    if let (Backend::ScikitBuild, Ok(cmake)) = (backend, tools::cmake()) {
        let path = env::var_os("PATH").unwrap();
        let directories = env::split_paths(&path).chain(cmake.parent().map(Into::into));
        call = call.env("PATH", env::join_paths(directories).unwrap());
    }
    // Cargo passes these to the tests. rustup needs them, because the tests change `HOME`.
    for name in ["RUSTUP_HOME", "RUSTUP_TOOLCHAIN"] {
        if let Some(value) = env::var_os(name) {
            call = call.env(name, value);
        }
    }
    call
}

/// Runs the cell, and returns what its step saw, its exit code and its output.
fn observe(
    project: &Project,
    call: Call,
    prefix: &str,
    history: &[String],
) -> (Value, Option<i32>, String) {
    let report = project.outside(&format!("{prefix}seen.json"));
    // A disturbed run may have left a report.
    fs::remove_file(&report).ok();
    let (status, output) = call.spawn().finish();
    let seen = fs::read(&report)
        .unwrap_or_else(|_| panic!("the step failed after {history:#?}\n{output}"));
    (
        serde_json::from_slice(&seen).unwrap(),
        status.code(),
        output.to_string(),
    )
}

/// Asserts that the record of the last run agrees with `seen`, the report of its step.
fn assert_record_matches(project: &Project, seen: &Value, history: &[String]) {
    let record = project.record("default");
    assert_eq!(
        seen["interpreter"]["is_cells_own"], true,
        "after {history:#?}"
    );
    for key in ["implementation", "version"] {
        assert_eq!(
            record["interpreter"][key]
                .as_str()
                .map(str::to_lowercase)
                .as_deref(),
            seen["interpreter"][key].as_str(),
            "the record has another interpreter after {history:#?}"
        );
    }
    // The record may leave out the project itself, which is not a part of the resolution.
    let mut expected = seen["versions"].as_object().unwrap().clone();
    expected.retain(|name, _| name != "shop" || record["packages"].get(name).is_some());
    assert_eq!(
        record["packages"],
        Value::from(expected),
        "the record has other versions after {history:#?}"
    );
}

fn check(checkout: &Checkout, backend: Backend, history: &[String]) {
    let project = &checkout.project;
    let (reused, reused_code, output) = observe(project, run(project, backend, ""), "", history);
    assert_record_matches(project, &reused, history);

    let directory = project.outside("new/checkout");
    checkout.copy_to(&directory);
    let call = run(project, backend, "new/").current_dir(directory);
    let (new, new_code, _) = observe(project, call, "new/", history);
    fs::remove_dir_all(project.outside("new")).unwrap();

    for (key, expected) in new.as_object().unwrap() {
        assert!(
            reused[key] == *expected,
            "{key} is stale after {history:#?}\nreused: {:#}\nnew: {expected:#}\n{output}",
            reused[key]
        );
    }
    assert_eq!(
        reused_code, new_code,
        "the verdicts differ after {history:#?}\n{output}"
    );

    let (_, _, again) = observe(project, run(project, backend, ""), "", history);
    assert!(
        !again.contains("building"),
        "a second run built something after {history:#?}\n{again}"
    );
    checkout.assert_files_unchanged(&format!("after {history:#?}"));
}

#[derive(Clone, Copy, PartialEq)]
enum Install {
    Editable,
    Wheel,
    ViaSdist,
}

fn stays_fresh(backend: Backend, install: Install) {
    let is_editable = install == Install::Editable;
    let seed = setting("MODEL_SEED", 1) * 100 + backend as u64 * 2 + u64::from(is_editable);
    let mut checkout = Checkout::new(need!(machine(backend)), backend, is_editable, seed);
    if install == Install::ViaSdist {
        checkout.build_via_sdist();
    }
    let mut history = Vec::new();
    let started = Instant::now();
    let (first, ..) = observe(
        &checkout.project,
        run(&checkout.project, backend, ""),
        "",
        &history,
    );
    checkout.build_duration = started.elapsed();
    assert_eq!(first["modules"]["shop.core"], "word11", "{first:#}");
    for _ in 0..setting("MODEL_EDITS", 2) {
        history.push(checkout.edit());
        check(&checkout, backend, &history);
    }
}

macro_rules! for_each_backend {
    ($($module:ident: $backend:ident,)*) => {$(
        mod $module {
            #[test]
            #[ignore = "slow; see scripts/check/model"]
            fn editable() {
                super::stays_fresh(super::Backend::$backend, super::Install::Editable);
            }

            #[test]
            fn wheel() {
                super::stays_fresh(super::Backend::$backend, super::Install::Wheel);
            }
        }
    )*};
}

for_each_backend! {
    setuptools: Setuptools,
    hatchling: Hatchling,
    flit: Flit,
    poetry_core: Poetry,
    pdm_backend: Pdm,
    uv_build: Uv,
    meson_python: Meson,
    scikit_build_core: ScikitBuild,
    maturin: Maturin,
}

#[test]
fn setuptools_via_sdist() {
    stays_fresh(Backend::Setuptools, Install::ViaSdist);
}

#[test]
fn hatchling_via_sdist() {
    stays_fresh(Backend::Hatchling, Install::ViaSdist);
}
