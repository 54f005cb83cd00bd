//! Reads the jobs of a CI file, whichever provider it is for.

pub mod cells;
pub mod convert;
mod exact;
mod keys;
mod needs;
pub mod selection;
mod static_steps;

use std::sync::Arc;

use super::job_matrix::{JobMatrix, ReadOptions};
use super::yaml::{self, Node};
use super::{MAX_SIZE, azure, github, gitlab};
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Error, Result, Source};
use crate::base::text;
use crate::job::RunAs;

/// A parsed CI file.
pub struct JobFile {
    pub source: Arc<Source>,
    pub run_as: RunAs,
    document: Node,
    /// The file's first line, if it is not YAML and was skipped.
    pub title: Option<String>,
}

impl JobFile {
    /// Parses a file, and recognises its provider by its content.
    pub fn parse(source: &Arc<Source>) -> Result<Self> {
        text::check_size(source.text.as_bytes(), &source.name, MAX_SIZE)?;
        // A file that was copied from a web page may have its own name as its first line.
        let first = source.text.lines().next().unwrap_or_default();
        let is_title = !first.contains([':', '#'])
            && [".yml", ".yaml"]
                .iter()
                .any(|end| first.trim().ends_with(end));
        let document = match is_title {
            true => yaml::parse(&Source::new(
                &source.name,
                &source.path,
                source.text[first.len()..].to_owned(),
            ))?,
            false => yaml::parse(source)?,
        };
        Ok(Self {
            source: Arc::clone(source),
            run_as: detect_provider(&document, &source.name)?,
            document,
            title: is_title.then(|| first.trim().to_owned()),
        })
    }

    /// Returns whether this is a workflow that only runs when another one calls it, or on request.
    pub fn is_only_called(&self) -> bool {
        let mentions = |event: &str| {
            (self.document.get("on")).is_some_and(|on| {
                on.get(event).is_some() || on.items().iter().any(|item| item.text() == Some(event))
            })
        };
        mentions("workflow_call") && !mentions("push") && !mentions("pull_request")
    }

    /// Returns the name of each job, and whether the job has a matrix.
    pub fn list_jobs(&self) -> Result<Vec<(String, bool)>> {
        match self.run_as {
            RunAs::Azure => azure::list_jobs(&self.document),
            RunAs::Gitlab => Ok(gitlab::list_jobs(&self.document)),
            _ => Ok(github::list_jobs(&self.document)),
        }
    }

    /// Reads the job `name`. One that calls a workflow gives a matrix for each job of that workflow.
    pub fn read_job(&self, name: &str, options: ReadOptions<'_>) -> Result<Vec<JobMatrix>> {
        match self.run_as {
            RunAs::Azure => Ok(vec![azure::read_job(&self.document, name)?]),
            RunAs::Gitlab => Ok(vec![gitlab::read_job(&self.document, name)?]),
            _ => github::read_job(&self.document, name, options),
        }
    }
}

fn detect_provider(document: &Node, file_name: &str) -> Result<RunAs> {
    let has = |key| document.get(key).is_some();
    let is_list_of_maps = |key| {
        document.get(key).is_some_and(|node| {
            node.map().is_none() && node.items().iter().any(|item| item.map().is_some())
        })
    };
    let is_gitlab_job = |node: &Node| {
        ["script", "extends", "trigger", "parallel"]
            .iter()
            .any(|key| node.get(key).is_some())
    };
    // These have `jobs` and `script` keys too, and would be misread as one of the others.
    let other = if file_name.to_lowercase().ends_with(".travis.yml") || has("language") {
        Some("Travis CI")
    } else {
        (has("version") && (has("orbs") || has("workflows"))).then_some("CircleCI")
    };
    if let Some(provider) = other
        && !document.get("language").is_some_and(is_gitlab_job)
    {
        let message = format!("{file_name} is a {provider} file, which cannot be imported");
        let hint = format!(
            "`{}` writes a manifest from the project itself",
            CommandLine::new("init")
        );
        return Err(Error::usage(message).hint(hint));
    }
    if document
        .get("jobs")
        .is_some_and(|jobs| jobs.map().is_some() && !is_gitlab_job(jobs))
    {
        Ok(RunAs::Github)
    } else if ["jobs", "stages", "steps"].into_iter().any(is_list_of_maps)
        || has("pool")
        || has("strategy")
        || has("extends")
    {
        Ok(RunAs::Azure)
    } else if has("include")
        || document
            .map()
            .is_some_and(|map| map.values().any(is_gitlab_job))
    {
        Ok(RunAs::Gitlab)
    } else {
        Err(Error::usage(format!(
            "{file_name} is not a GitHub Actions, Azure Pipelines, GitLab CI, tox, nox, hatch or conda file"
        )))
    }
}
