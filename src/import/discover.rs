//! Finds what describes a project's cells: a manifest, or else the project's own setup.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::definitions::define_setup;
use super::jobs::{self, JobFile};
use super::tool::Tool;
use super::{Request, init};
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Error, Result, Source};
use crate::base::{files, paths, text};
use crate::cache::context::Context;
use crate::manifest::{self, Manifest};

const WORKFLOW_DIRECTORY: &str = ".github/workflows";
/// The files that show a directory to be the root of a Python project.
const PROJECT_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];

/// What a project has instead of a manifest.
pub enum OwnSetup {
    Tool(Tool, Arc<Source>),
    /// The project has no tool, so `init` guesses from its files. This is the path of the main one.
    Project(PathBuf),
}

impl OwnSetup {
    /// Looks in `start`, and then in each parent directory up to the root of the repository.
    pub fn find(start: &Path) -> Result<Option<Self>> {
        let repository = files::repository_root(start);
        for directory in start.ancestors() {
            if let Some((tool, source)) = Tool::find(directory)? {
                return Ok(Some(Self::Tool(tool, source)));
            }
            // A directory such as `docs` often has requirements, but is not a project of its own.
            let is_root = directory == repository.unwrap_or(start);
            let names = PROJECT_FILES.into_iter();
            let names = names.chain(is_root.then_some("requirements.txt"));
            if let Some(file) = names.map(|name| directory.join(name)).find(|f| f.is_file()) {
                return Ok(Some(Self::Project(file)));
            }
            if Some(directory) == repository {
                break;
            }
        }
        Ok(None)
    }
}

/// A manifest, with the things to tell the user about how it was found.
pub struct Loaded {
    pub manifest: Manifest,
    /// The line that says what was read, if the project has no manifest of its own.
    pub summary: Option<String>,
    pub warnings: Vec<String>,
}

/// Reads the manifest, or makes one from the project's own setup. `config` can name either.
pub fn load(config: Option<&Path>, request: Request<'_>, context: &Context) -> Result<Loaded> {
    let host = &context.host;
    let setup = match Manifest::find(config, host)? {
        Some(source) => match config.and_then(|_| tool_named_by_config(&source)) {
            Some(tool) => Some(OwnSetup::Tool(tool, source)),
            None if is_yaml(&source.path) => {
                let root = find_job_root(&source.path, &host.cwd);
                let file = JobFile::parse(&Source::new(
                    paths::relative(&source.path, root),
                    &source.path,
                    source.text.clone(),
                ))?;
                let loaded = load_jobs(&[file], (root, true), request, context)?;
                return loaded.ok_or_else(|| Error::usage(format!("{} has no jobs", source.name)));
            }
            None => {
                return Ok(Loaded {
                    manifest: Manifest::parse(&source, host)?,
                    summary: None,
                    warnings: Vec::new(),
                });
            }
        },
        None => OwnSetup::find(&host.cwd)?,
    };
    let root = match &setup {
        Some(OwnSetup::Tool(Tool::Conda, source)) if config.is_none() => source.path.parent(),
        Some(OwnSetup::Tool(..)) => None,
        Some(OwnSetup::Project(file)) => file.parent(),
        None => files::repository_root(&host.cwd).or(Some(&host.cwd)),
    };
    let mut warnings = Vec::new();
    if let Some(root) = root
        && let workflows = read_workflows(root, &mut warnings)
        && let Some(loaded) = load_jobs(&workflows, (root, false), request, context)?
    {
        return Ok(Loaded { warnings, ..loaded });
    }
    let (manifest, file, how) = match setup.ok_or_else(|| nothing_found(&host.cwd))? {
        OwnSetup::Tool(tool, source) => {
            let mut setup = tool.read(&source, request, context)?;
            warnings.append(&mut setup.warnings);
            let cells = define_setup(setup, request, &source);
            if cells.is_empty() {
                return Err(Error::usage(format!(
                    "the matrix in {} has no cells",
                    source.name
                )));
            }
            let root = source.path.parent().unwrap_or(&host.cwd);
            let manifest = Manifest::define(&source, root, cells, host)?;
            (
                manifest,
                source.path.clone(),
                format!("using the {tool} setup in"),
            )
        }
        OwnSetup::Project(file) => {
            let name = paths::file_name(&file);
            let text = init::manifest(&file.with_file_name(""), request, context)?;
            let path = file.with_file_name(manifest::FILE_NAME);
            let source = Source::new(format!("the manifest made from {name}"), path, text);
            let mut manifest = Manifest::parse(&source, host)?;
            manifest.made_from = Some(name);
            let how = format!("using what `{}` would write for", CommandLine::new("init"));
            (manifest, file, how)
        }
    };
    Ok(Loaded {
        manifest,
        summary: Some(format!("{how} {}", paths::relative(&file, &host.cwd))),
        warnings,
    })
}

fn load_jobs(
    files: &[JobFile],
    place: (&Path, bool),
    request: Request<'_>,
    context: &Context,
) -> Result<Option<Loaded>> {
    let loaded = jobs::cells::load(files, place, request, context)?;
    Ok(loaded.map(|(manifest, summary)| Loaded {
        manifest,
        summary: Some(format!("using {summary}")),
        warnings: Vec::new(),
    }))
}

fn is_yaml(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("yml") || extension.eq_ignore_ascii_case("yaml")
}

/// Returns the directory that the jobs in `file` check out. For a file outside any repository, or in
/// another one than `cwd`, that is the project in which the user is.
fn find_job_root<'p>(file: &'p Path, cwd: &'p Path) -> &'p Path {
    let github = file
        .ancestors()
        .find(|directory| directory.ends_with(".github"));
    let root = github
        .and_then(Path::parent)
        .or(files::repository_root(cwd));
    root.unwrap_or(cwd)
}

/// Returns the workflows of the repository in `root`. One that cannot be read adds a warning.
fn read_workflows(root: &Path, warnings: &mut Vec<String>) -> Vec<JobFile> {
    let mut workflows = Vec::new();
    for path in files::list(&root.join(WORKFLOW_DIRECTORY))
        .iter()
        .filter(|path| is_yaml(path))
    {
        let name = format!("{WORKFLOW_DIRECTORY}/{}", paths::file_name(path));
        match text::read(path, &name).and_then(|source| JobFile::parse(&source)) {
            Ok(workflow) if workflow.is_only_called() => {}
            Ok(workflow) => workflows.push(workflow),
            Err(error) => warnings.push(format!(
                "{name} is left out: {}",
                error.describe_in_one_line()
            )),
        }
    }
    workflows
}

/// Returns the tool whose file `--config` names. A file that is also a manifest is read as one.
fn tool_named_by_config(source: &Source) -> Option<Tool> {
    let is_toml = source.name.to_lowercase().ends_with(".toml");
    let is_tools = !is_toml || ["tox.toml", "hatch.toml"].contains(&source.name.as_str());
    let has_no_table = source.name == "pyproject.toml" && !source.text.contains("tool.envgrid");
    Tool::of_file(source).filter(|_| is_tools || has_no_table)
}

pub fn nothing_found(directory: &Path) -> Error {
    Error::usage(format!(
        "no manifest was found in {} or its parent directories: there is no {}, \
         no tox, nox or hatch setup, no workflow with a test job, and no Python project",
        directory.display(),
        manifest::FILE_NAME
    ))
    .hint(format!(
        "change to a project's directory, or run `{}` to create a manifest",
        CommandLine::new("init")
    ))
}
