//! Searches that test sets of package versions by running a cell's steps on each set.

pub mod bisect;
pub mod bounds;
mod check;
pub mod floors;
mod journal;
mod oracle;
mod space;
mod trial;
