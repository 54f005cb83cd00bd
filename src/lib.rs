//! envgrid manages build-and-test environments for Python and Python + C++ projects.
//!
//! This library exists for the binary, the tests and the fuzzer. It has no stable API.
//! `docs/architecture.md` describes the modules, and the order in which they may use each other.

// The fuzzer calls only the parsers.
#![cfg_attr(feature = "fuzz", allow(dead_code, unused_imports))]

mod assets;
mod base;
mod cache;
mod cell;
mod ci;
mod cli;
mod deps;
#[cfg(any(test, feature = "fuzz"))]
mod fuzz;
mod import;
mod job;
mod manifest;
mod net;
mod ops;
mod plan;
mod project_lock;
mod python;
mod record;
mod report;
mod resolve;
mod run;
#[cfg(test)]
mod testing;
mod tools;

/// Runs the command line. Steps also start this program under other names: as `ctest`, so that a
/// suite can choose the tests, as `uv`, `poetry` or `pdm`, so that they use the cell's environment,
/// as any program that a CI job must not run as it is, and as a stub that refuses a Python tool from
/// outside the cell.
pub fn main() -> std::process::ExitCode {
    crate::run::suite::ctest::shim()
        .or_else(crate::run::outside_tools::stub)
        .or_else(crate::run::job::shims::run_shim)
        .or_else(crate::run::project_managers::run_shim)
        .unwrap_or_else(|| crate::cli::main().code().into())
}
