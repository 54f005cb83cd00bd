//! Tests that run the real binary in a private directory, against a package index on loopback.
//!
//! Only the examples reach your own index. Run `scripts/test` once to install the tools that they use.

mod affected;
mod architecture;
mod archives;
mod assets;
mod bisect;
mod bounds;
mod build_inputs;
mod builds;
mod cache;
mod ci;
mod commands;
mod concurrent;
mod conda_environment;
#[cfg(target_os = "linux")]
mod containers;
mod ctest;
mod docs;
mod downloads;
mod engine;
mod examples;
mod explanation;
#[cfg(unix)]
mod faults;
mod find;
mod find_in_suites;
mod find_writing;
mod floors;
mod foreign_locks;
mod hatch;
mod import;
mod import_containers;
mod import_others;
mod in_ci;
mod indexes;
mod init;
mod interpreters;
#[cfg(unix)]
mod jobs;
mod keys;
mod limits;
#[cfg(unix)]
mod location;
mod locked;
mod locks;
mod manifest;
mod masking;
mod matrix;
mod minimal;
#[cfg(unix)]
mod model;
mod native;
mod nox;
mod origins;
mod output;
#[cfg(unix)]
mod outside_tools;
mod packages;
mod partial;
mod pins;
#[cfg(unix)]
mod private_indexes;
mod probe;
mod projects;
mod pytest;
mod record;
mod remote;
mod replay;
mod report;
mod reproduce;
mod republished;
mod requirements;
mod reuse;
mod runners;
mod s3;
mod scheduling;
mod sdists;
#[cfg(unix)]
mod services;
#[cfg(unix)]
mod shared_files;
#[cfg(unix)]
mod signals;
mod snapshot;
mod staleness;
#[cfg(unix)]
mod stalls;
mod steps;
mod stored_digests;
mod suites;
mod supervision;
mod support;
#[cfg(unix)]
mod system;
mod test_ids;
mod tool_settings;
mod tox;
mod unchanged;
mod variables;
