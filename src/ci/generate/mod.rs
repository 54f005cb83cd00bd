//! Generates a CI pipeline from a template. The pipeline names no cells, so it stays valid when the
//! matrix changes.

pub mod child;
pub mod file;
mod region;
mod stage;

use std::path::PathBuf;

use serde_json::json;

use super::matrix::{self, Job};
use super::runners;
use crate::base::command_line;
use crate::base::diagnostic::{Error, Result};
use crate::base::event::{Note, Reporter};
use crate::base::host::Provider;
use crate::base::{files, paths, shell, text};
use crate::manifest::ci::Ci;
use crate::manifest::{self, Manifest};
use crate::plan::{BOUNDS_DIRECTORY, RESULTS_DIRECTORY, STATE_DIRECTORY, ServiceSource};

const CACHE_ACTION_VERSION: &str = "v5";

/// The location of the manifest in its repository. CI jobs start at the repository's root.
pub struct RepositoryLayout {
    pub repository: PathBuf,
    /// The manifest's directory, with a final slash. It is empty if the manifest is at the root.
    directory: String,
    /// The `envgrid` command, with the options that it needs to find the manifest from the root.
    envgrid: String,
}

impl RepositoryLayout {
    /// Finds the repository of `manifest`. Outside a repository, the manifest's directory is the root.
    pub fn of(manifest: &Manifest) -> Result<Self> {
        let root = manifest.root.as_path();
        let repository = files::repository_root(root).unwrap_or(root);
        let mut words = vec!["envgrid".to_owned()];
        let mut directory = String::new();
        if repository != root {
            let inner = paths::relative(root, repository);
            directory = format!("{inner}/");
            words.extend(["-C".to_owned(), format!("./{inner}")]);
        }
        let name = manifest.made_from.as_ref().unwrap_or(&manifest.source.name);
        let is_found_by_default = name == manifest::FILE_NAME
            || manifest.made_from.is_some() && command_line::Location::current().config.is_none()
            || name == "pyproject.toml" && !root.join(manifest::FILE_NAME).exists();
        if !is_found_by_default {
            words.extend(["--config".to_owned(), format!("./{name}")]);
        }
        let path = format!("{directory}{name}");
        // The path has to be safe in YAML, in globs, and in the commands of two different shells.
        if let Some(character) = path
            .chars()
            .find(|c| !c.is_alphanumeric() && !"-_./+ ".contains(*c))
        {
            return Err(Error::usage(format!(
                "cannot use the path {path:?} in a pipeline, because it contains {character:?}"
            ))
            .hint("use letters, digits, spaces and `-_.+` in the manifest's path"));
        }
        Ok(Self {
            repository: repository.to_owned(),
            directory,
            envgrid: shell::quote(words),
        })
    }

    /// Returns the directory that `ci collect` writes to, relative to the repository's root.
    fn results_directory(&self) -> String {
        format!("{}{}", self.directory, RESULTS_DIRECTORY)
    }
}

/// The generated text of a pipeline file.
pub struct Pipeline {
    /// The file's path, relative to the repository's root.
    pub file: String,
    /// The text at the start of a new file. It belongs to the user, and is never rewritten.
    pub preamble: &'static str,
    /// The text between the markers, which envgrid rewrites.
    pub managed: String,
}

/// The job of a pipeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The pipeline runs the cells for every change.
    Tests,
    /// The pipeline runs `envgrid bounds` once a week.
    Weekly,
}

/// Fills in the provider's template.
pub fn pipeline(
    jobs: &[Job<'_>],
    ci: &Ci,
    layout: &RepositoryLayout,
    provider: Provider,
    purpose: Purpose,
    report: &Reporter,
) -> Result<Pipeline> {
    let install = &install_command(ci, provider).map_or_else(
        || {
            let message = "`ci.install` is not set, so the jobs install envgrid's wheel from the directory \
                           `ci` or from PIP_FIND_LINKS";
            report.note(Note::new("default-install", message));
            default_install(provider)
        },
        str::to_owned,
    );
    note_missing_micromamba(jobs, ci, provider, report);
    let runner = ci.default_runner(provider);
    runners::check_labels(&runner, provider)?;
    runners::report_unusable_image(&runner, None, provider, report);
    let (file, template) = match (purpose, provider) {
        (Purpose::Tests, Provider::Github) => {
            (".github/workflows/envgrid.yml", include_str!("github.yml"))
        }
        (Purpose::Tests, Provider::Azure) => ("azure-pipelines.yml", include_str!("azure.yml")),
        (Purpose::Tests, Provider::Gitlab) => (stage::MAIN_FILE, include_str!("gitlab.yml")),
        (Purpose::Weekly, Provider::Github) => (
            ".github/workflows/envgrid-weekly.yml",
            include_str!("github-weekly.yml"),
        ),
        (Purpose::Weekly, Provider::Azure) => (
            "azure-pipelines-weekly.yml",
            include_str!("azure-weekly.yml"),
        ),
        (Purpose::Weekly, Provider::Gitlab) => (
            ".gitlab/envgrid-weekly.yml",
            include_str!("gitlab-weekly.yml"),
        ),
    };
    let own_file = ci.service(provider).file.as_deref();
    let file = own_file
        .filter(|_| purpose == Purpose::Tests)
        .unwrap_or(file);
    let stage = (provider == Provider::Gitlab)
        .then(|| stage::choose(&layout.repository, file, report))
        .flatten();
    // The manifest gives either a version of GitHub's own action, or a full `owner/name@version`.
    let action = |name: &str, configured: &Option<String>, default: &str| {
        let action = configured.as_deref().unwrap_or(default);
        if action.contains('/') {
            Some(yaml_string(action))
        } else {
            Some(yaml_string(&format!("actions/{name}@{action}")))
        }
    };
    let value = |name: &str| match name {
        "envgrid" => Some(layout.envgrid.clone()),
        "results" => Some(layout.results_directory()),
        "collected" => Some(RESULTS_DIRECTORY.to_owned()),
        "state" => Some(format!("{}{STATE_DIRECTORY}", layout.directory)),
        "bounds" => Some(format!("{}{BOUNDS_DIRECTORY}", layout.directory)),
        // This marks the lines that only a pipeline which opens pull requests has.
        "proposing" => ci.pull_request.then(String::new),
        "affected" => ci.affected.then(String::new),
        "allow-reused" => Some(if ci.affected { " --allow-reused" } else { "" }.to_owned()),
        "install" => Some(yaml_string(install)),
        "before" => ci.before.as_deref().map(yaml_string),
        "locked" => Some(if ci.locked { " --locked" } else { "" }.to_owned()),
        "image" => ci.image.as_deref().map(yaml_string),
        "stage" => stage.as_deref().map(yaml_string),
        "runner" => runner.first().map(|label| yaml_string(label)),
        "labels" => (!runner.is_empty()).then(|| matrix::escape_json(&json!(runner), |_| false)),
        // `act`, which runs workflows locally, sometimes skips a job whose labels are a list. A
        // list is therefore used only if a job has several labels.
        "runs-on" if jobs.iter().all(|job| job.runner.len() == 1) => {
            Some("matrix.runner".to_owned())
        }
        "runs-on" => Some("fromJSON(matrix.labels)".to_owned()),
        "checkout" => action(name, &ci.actions.checkout, "v7"),
        "cache" => action(name, &ci.actions.cache, CACHE_ACTION_VERSION),
        "save-caches" => save_cache_steps(ci),
        "upload-artifact" => action(name, &ci.actions.upload_artifact, "v7"),
        "download-artifact" => action(name, &ci.actions.download_artifact, "v8"),
        _ => unreachable!("the templates have no %{name}%"),
    };
    let (preamble, managed) = template.split_once("%managed%").unwrap_or(("", template));
    let lines = managed.lines().skip(1).filter_map(|line| fill(line, value));
    Ok(Pipeline {
        file: file.to_owned(),
        preamble,
        managed: text::join(lines, "\n"),
    })
}

/// Says so if a job's services need micromamba, and its runner may have neither that nor conda.
fn note_missing_micromamba(jobs: &[Job<'_>], ci: &Ci, provider: Provider, report: &Reporter) {
    let is_at_risk = |job: &&Job<'_>| {
        let mut sources = job.plan.services.iter().map(|service| &service.source);
        let has_conda = provider != Provider::Gitlab
            && job.plan.image.is_none()
            && job.runner.iter().all(|label| {
                let label = label.to_lowercase();
                label.starts_with("ubuntu-") || label.starts_with("windows-")
            });
        !has_conda && sources.any(|source| matches!(source, ServiceSource::CondaForge { .. }))
    };
    if let (None, Some(job)) = (&ci.before, jobs.iter().find(is_at_risk)) {
        let message = format!(
            "the services of {} need micromamba or conda: if its runner has neither, install one in `ci.before`",
            job.plan.cell.id
        );
        report.note(Note::new("micromamba", message));
    }
}

/// Returns the GitHub steps that save the caches of a cell whose tests failed, because the cache
/// action saves only after a job that passed. A cell that could not be prepared saves nothing, since
/// its incomplete entry could never be replaced.
///
/// Returns `None` for another owner's cache action, which may have no `save` part.
fn save_cache_steps(ci: &Ci) -> Option<String> {
    let action = ci.actions.cache.as_deref().unwrap_or(CACHE_ACTION_VERSION);
    let version = action.strip_prefix("actions/cache@").unwrap_or(action);
    if version.contains('/') {
        return None;
    }
    let step = |kind: &str| {
        text::join(include_str!("github-save.yml").lines(), "\n")
            .replace("%kind%", kind)
            .replace(
                "%save%",
                &yaml_string(&format!("actions/cache/save@{version}")),
            )
    };
    Some(text::join(["deps", "assets", "keep"].map(step), "\n"))
}

/// Returns the command that installs envgrid. The provider's own table overrides `ci.install`.
fn install_command(ci: &Ci, provider: Provider) -> Option<&str> {
    ci.service(provider)
        .install
        .as_deref()
        .or(ci.install.as_deref())
        .filter(|command| !command.trim().is_empty())
}

/// Returns the default for `ci.install`, which also puts envgrid on `PATH` for the rest of the job.
fn default_install(provider: Provider) -> String {
    let directory = format!("$HOME/{}", manifest::ci::DEFAULT_PROGRAMS);
    // On Windows, the provider needs the directory's Windows path.
    let native = format!("$(cd \"{directory}\" && {{ pwd -W 2>/dev/null || pwd; }})");
    let add_to_path = match provider {
        Provider::Github => format!("echo \"{native}\" >> \"$GITHUB_PATH\""),
        Provider::Azure => format!("echo \"##vso[task.prependpath]{native}\""),
        Provider::Gitlab => format!("export PATH=\"{directory}:$PATH\""),
    };
    format!("{}\n{add_to_path}", manifest::ci::default_install())
}

/// Replaces each `%name%` in a line. Returns `None`, to drop the line, if a name has no value.
fn fill(line: &str, value: impl Fn(&str) -> Option<String>) -> Option<String> {
    // Splitting at `%` gives literal text and names in turn.
    let expand = |(index, piece): (usize, &str)| {
        if index % 2 == 0 {
            Some(piece.to_owned())
        } else {
            value(piece)
        }
    };
    line.split('%').enumerate().map(expand).collect()
}

/// Quotes any text as a YAML string that fits on one line.
fn yaml_string(text: &str) -> String {
    matrix::escape_json(&text.into(), |_| false)
}
