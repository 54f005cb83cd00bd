//! The number of cells that run their steps at once, as `--jobs` and the key `jobs` give it.

use std::num::NonZeroUsize;
use std::str::FromStr;

use serde::Deserialize;

use crate::base::diagnostic::Diagnostic;
use crate::base::host;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(untagged, expecting = "expected a positive number, or \"auto\"")]
pub enum Concurrency {
    Count(NonZeroUsize),
    Keyword(Keyword),
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Keyword {
    /// One cell for each core.
    Auto,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("expected a positive number, or `auto`")]
pub struct InvalidConcurrency;

impl Diagnostic for InvalidConcurrency {}

impl FromStr for Concurrency {
    type Err = InvalidConcurrency;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "auto" => Ok(Self::Keyword(Keyword::Auto)),
            _ => text
                .parse()
                .map(Self::Count)
                .map_err(|_| InvalidConcurrency),
        }
    }
}

impl Concurrency {
    pub fn get_count(self) -> usize {
        match self {
            Self::Count(count) => count.get(),
            Self::Keyword(Keyword::Auto) => host::cores(),
        }
    }
}
