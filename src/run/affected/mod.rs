//! Runs only the tests that a change can affect, and reuses the earlier results of the others.
//!
//! The code in `python/` traces the inputs of each test, and `update` stores them as a recording.
//! Before the next run, `changes` compares that with the present, and `selection` finds the tests.

mod answering;
mod caches;
mod changes;
mod ctest;
mod edited_modules;
mod explanation;
mod file_states;
mod observer;
mod protocol;
mod recording;
mod roots;
mod selection;
mod selector;
mod snapshot;
mod trace_inputs;
mod unchanged_step;
mod update;
mod variables;

pub use self::ctest::{CtestSelector, TestCommand};
pub use self::selector::{Selector, StepFacts};
