//! Runs a project's build backend, and records what the build depended on.
//!
//! A build runs in a copy of the sources that belongs to the cell (`tree`), so it cannot change the
//! checkout. envgrid does not guess which files matter to a backend. It traces the build (`trace`),
//! turns the trace and the installed files into a list of inputs (`collect`), and builds again as soon
//! as one of those inputs has changed (`inputs`).

mod backend;
mod cache;
mod collect;
mod deferred;
mod evidence;
mod git;
mod headers;
mod inputs;
mod layout;
mod listing;
mod patterns;
mod selection;
mod toolchain;
mod trace;
mod tree;
mod untraced;

pub use self::backend::Backend;
pub use self::cache::{BuildCache, BuildKind, CachedBuild, MAX_CACHED_SIZE};
pub use self::evidence::{Evidence, Product};
pub use self::headers::HeaderLog;
pub use self::inputs::{BuildInputs, Checker};
pub use self::toolchain::Toolchain;
pub use self::trace::Trace;
pub use self::tree::{BuildTree, Outputs};
