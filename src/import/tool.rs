//! The tools whose configuration envgrid can run as it is.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::environment::{Request, Setup};
use super::{MAX_SIZE, conda, hatch, nox, tox};
use crate::base::diagnostic::{Result, Source};
use crate::base::text;
use crate::cache::context::Context;

/// A tool that defines a project's environments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Tox,
    Nox,
    Hatch,
    Conda,
}

impl Tool {
    /// The order in which the tools are looked for.
    const ALL: [Self; 4] = [Self::Tox, Self::Nox, Self::Hatch, Self::Conda];

    /// Returns the first tool that is configured in `root`, with its file.
    pub fn find(root: &Path) -> Result<Option<(Self, Arc<Source>)>> {
        for tool in Self::ALL {
            if let Some(source) = tool.find_file(root)? {
                return Ok(Some((tool, source)));
            }
        }
        Ok(None)
    }

    /// Returns this tool's file in `root`, if it has one.
    pub fn find_file(self, root: &Path) -> Result<Option<Arc<Source>>> {
        match self {
            Self::Tox => tox::find(root),
            Self::Hatch => hatch::find(root),
            Self::Conda => conda::find(root),
            Self::Nox => nox::find(root),
        }
    }

    /// Returns the tool that a file configures.
    pub fn of_file(source: &Source) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| match tool {
            Self::Tox => tox::is_configured_by(source),
            Self::Hatch => hatch::is_configured_by(source),
            Self::Conda => conda::is_configured_by(source),
            Self::Nox => nox::is_configured_by(source),
        })
    }

    /// Reads the environments that the tool's file defines.
    pub fn read(
        self,
        source: &Arc<Source>,
        request: Request<'_>,
        context: &Context,
    ) -> Result<Setup> {
        text::check_size(source.text.as_bytes(), &source.name, MAX_SIZE)?;
        let setup = match self {
            Self::Tox => tox::read(source, request, &context.host),
            Self::Hatch => hatch::read(source, request, context),
            Self::Conda => conda::read(source, &context.host),
            Self::Nox => nox::read(source, request, context),
        }?;
        super::check_cells(setup.environments.len(), source)?;
        Ok(setup)
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tox => "tox",
            Self::Hatch => "hatch",
            Self::Conda => "conda",
            Self::Nox => "nox",
        })
    }
}
