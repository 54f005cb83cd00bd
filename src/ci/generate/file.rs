//! Checks and updates the pipeline file in the repository.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Purpose, RepositoryLayout, region};
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Error, Exit, Result, Source};
use crate::base::encoding::Encoding;
use crate::base::event::Reporter;
use crate::base::host::Provider;
use crate::base::{durable, text};
use crate::ci::matrix;
use crate::plan::Plan;

/// A provider's pipeline file, with its current contents and the contents that it should have.
pub struct PipelineFile {
    /// The file's path, relative to the repository's root.
    pub name: String,
    path: PathBuf,
    provider: Provider,
    purpose: Purpose,
    existing: Option<Arc<Source>>,
    expected: String,
}

impl PipelineFile {
    /// Reads the file if it exists, and generates its contents. `plans` must have every cell.
    pub fn read(
        plans: &[Plan],
        provider: Provider,
        purpose: Purpose,
        report: &Reporter,
    ) -> Result<Self> {
        let manifest = &plans[0].manifest;
        if let Some(shards) = manifest
            .ci
            .shards
            .as_ref()
            .filter(|shards| shards.get() > 1)
            && !plans.iter().any(Plan::has_suite)
        {
            let error = manifest
                .span(&shards.range)
                .error("shards need a step with a `suite`");
            return Err(error.hint("add `suite = { runner = \"pytest\" }`"));
        }
        // Listing the jobs here reports the errors that the pipeline's first job would fail with.
        let jobs = matrix::jobs(plans, provider, manifest.ci.shard_count(), report)?;
        let layout = RepositoryLayout::of(manifest)?;
        let pipeline = super::pipeline(&jobs, &manifest.ci, &layout, provider, purpose, report)?;

        let path = layout.repository.join(&pipeline.file);
        let existing = path
            .exists()
            .then(|| text::read(&path, &pipeline.file))
            .transpose()?;
        let expected = match &existing {
            Some(file) => region::update(file, &pipeline.managed)?,
            None => region::create(&pipeline),
        };
        Ok(Self {
            name: pipeline.file,
            path,
            provider,
            purpose,
            existing,
            expected,
        })
    }

    pub fn is_new(&self) -> bool {
        self.existing.is_none()
    }

    /// Returns whether the file exists and is up to date. Line endings are ignored.
    pub fn is_current(&self) -> bool {
        self.existing
            .as_ref()
            .is_some_and(|file| file.text.lines().eq(self.expected.lines()))
    }

    /// Writes the file if it is not up to date. An existing file keeps its encoding.
    pub fn write(&self) -> Result<()> {
        if self.is_current() {
            return Ok(());
        }
        let encoding = self
            .existing
            .as_deref()
            .map_or(Ok(Encoding::Utf8), text::encoding_for_edit)?;
        Ok(durable::write(&self.path, encoding.encode(&self.expected))?)
    }

    /// Fails if the file is missing or out of date.
    pub fn check(&self) -> Result<()> {
        let name = &self.name;
        let error = match &self.existing {
            _ if self.is_current() => return Ok(()),
            Some(file) => Error::new(Exit::Failed, format!("{name} is out of date"))
                .detail(region::first_difference(&file.text, &self.expected)),
            None => Error::new(Exit::Failed, format!("{name} does not exist")),
        };
        Err(error.hint(format!(
            "run `{}` to write it",
            CommandLine::new("ci generate")
                .word(self.provider)
                .flag("--weekly", self.purpose == Purpose::Weekly)
        )))
    }
}
