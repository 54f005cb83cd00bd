//! Reads the dependencies that the user's files declare, and holds the versions they resolve to.

pub mod build_backend;
pub mod conda;
pub mod credentials;
pub mod exclude_newer;
pub mod index_access;
pub mod installer_settings;
pub mod local_wheel;
pub mod pip_file;
pub mod pylock;
pub mod pyproject;
pub mod requirements;
pub mod resolution;
pub mod rewrite;
pub mod settings_file;
pub mod settings_reference;
pub mod workspace;
