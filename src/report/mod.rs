//! Presents events while a command runs, and records after it has run.

pub mod changes;
pub mod ci_log;
pub mod explanation;
pub mod exports;
pub mod grid;
pub mod html;
pub mod junit;
pub mod markdown;
pub mod merge;
pub mod overview;
pub mod summary;
pub mod table;
pub mod terminal;
