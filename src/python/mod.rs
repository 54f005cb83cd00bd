//! Python's packaging standards: names, versions, requirements, markers and wheel tags.
//!
//! Nothing here uses the network, and only [`venv`] touches the disk.

mod error;
pub mod marker;
pub mod metadata;
mod name;
pub mod outline;
mod request;
pub mod requirement;
mod specifier;
mod target;
pub mod venv;
pub mod wheel;

pub use pep440_rs::Version;

pub use self::error::ParseError;
pub use self::marker::Marker;
pub use self::name::{Name, NamePattern};
pub use self::request::{Mismatch, PythonRequest};
pub use self::requirement::Requirement;
pub use self::specifier::Specifier;
pub use self::target::{Implementation, Target};
