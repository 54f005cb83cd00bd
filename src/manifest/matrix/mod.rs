//! The matrix: its axes, the cells that they expand to, and the selectors that choose cells.

mod cell;
mod error;
pub mod expand;
pub mod id;
pub mod runner;
mod selection;
mod selector;
mod value;

pub use self::cell::{Cell, Entries, Entry, Release, Requires, differ_only_in, fill_in_name};
pub use self::id::CellId;
pub use self::selection::Selection;
pub use self::selector::{Condition, Selector};
pub use self::value::Value;
