//! The HTTP client, and requests to S3.

pub mod connection;
mod failure;
pub mod http;
mod response;
pub mod s3;

pub use self::failure::is_network_error;
