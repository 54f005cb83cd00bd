//! Support for CI providers: generated pipelines, job matrices, cache keys and job outputs.

pub mod cache_keys;
pub mod collect;
pub mod generate;
pub mod job_summary;
pub mod matrix;
pub mod outputs;
pub mod pull_request;
mod runners;
