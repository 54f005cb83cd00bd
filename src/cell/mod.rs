//! Manages one cell on this machine: its interpreter, environment, sources and scripts.

pub mod build;
mod bytecode;
pub mod checkout;
pub mod compiler;
pub mod directory_lock;
pub mod endpoint;
pub mod environment;
pub mod inputs;
pub mod integrity;
pub mod load;
pub mod location;
pub mod script;
pub mod variables;
pub mod wheels;
