//! The logic of the commands that combine several runs, cells or machines, such as `bisect`,
//! `replay` and `cache push`.

pub mod bounds_check;
pub mod cache_maintenance;
pub mod endpoint;
pub mod fetch;
pub mod remote_sync;
pub mod replay;
pub mod search;
pub mod watch;
