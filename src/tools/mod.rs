//! The outside programs and services that envgrid uses: uv, Python, micromamba, system package
//! managers and package indexes.

pub mod activation;
pub mod conda;
pub mod engine;
pub mod index;
pub mod interpreter;
pub mod provision;
pub mod system;
pub mod uv;
