//! Asks Poetry or PDM whether a project's lock is up to date, and lets Poetry export an old lock.
//!
//! The machine's own tool is asked first. If there is none, or it cannot answer, a known release is
//! installed into the cache.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::event::Reporter;
use crate::base::host::Vars;
use crate::base::process::{Captured, Command, interrupt};
use crate::base::text;
use crate::cache::context::Context;
use crate::cache::store::Bucket;
use crate::python::{Name, PythonRequest, Version, venv};
use crate::tools::provision;
use crate::tools::uv::{Cutoff, Uv};

/// What a tool says about a lock.
pub enum LockStatus {
    /// The lock is up to date. The text is what the tool exported, if anything.
    Current(String),
    Stale,
    /// The tool could not tell. The text is its output.
    Failed(String),
}

/// The query for a tool.
pub enum LockQuery<'a> {
    CheckPdm,
    CheckPoetry,
    ExportPoetry {
        extras: &'a BTreeSet<Name>,
        groups: &'a BTreeSet<Name>,
    },
}

/// A tool, with the release that envgrid installs and that the tests run against.
struct Tool {
    name: &'static str,
    version: &'static str,
    plugin: Option<&'static str>,
}

const POETRY: Tool = Tool {
    name: "poetry",
    version: "2.5.4",
    plugin: Some("poetry-plugin-export==1.10.2"),
};
const PDM: Tool = Tool {
    name: "pdm",
    version: "2.30.1",
    plugin: None,
};

impl LockQuery<'_> {
    fn tool(&self) -> &'static Tool {
        match self {
            Self::CheckPdm => &PDM,
            Self::CheckPoetry | Self::ExportPoetry { .. } => &POETRY,
        }
    }

    fn arguments(&self) -> Vec<String> {
        let words = |text: &str| text.split(' ').map(String::from).collect::<Vec<_>>();
        match self {
            Self::CheckPdm => words("lock --check --lockfile pdm.lock"),
            Self::CheckPoetry => words("check --lock --no-ansi --no-interaction"),
            Self::ExportPoetry { extras, groups } => {
                let mut arguments = words("export --without-urls --no-ansi --no-interaction");
                arguments.extend(extras.iter().map(|extra| format!("--extras={extra}")));
                arguments.extend(groups.iter().map(|group| format!("--only={group}")));
                arguments
            }
        }
    }

    fn parse_status(&self, output: Captured, program: &Command) -> LockStatus {
        let all = format!("{}{}", output.stdout, output.stderr);
        let stale = [
            "changed significantly",
            "is not consistent with pyproject.toml",
            "Lockfile doesn't satisfy",
            "Lockfile hash doesn't match",
        ];
        // `poetry check` lists all its findings. Others, such as a missing README, do not matter.
        // A broken launcher may print such a line too, but it cannot print a version.
        let has_other_findings = matches!(self, Self::CheckPoetry)
            && all.lines().any(|line| line.starts_with("Error: "))
            && !all.contains("poetry.lock")
            && version(program).is_some();
        if stale.iter().any(|phrase| all.contains(phrase)) {
            LockStatus::Stale
        } else if output.termination.success() || has_other_findings {
            LockStatus::Current(output.stdout)
        } else {
            LockStatus::Failed(text::tail(all.trim(), 15).to_owned())
        }
    }
}

/// Runs Poetry or PDM in the directory of a project.
pub struct LockTool<'a> {
    pub context: &'a Context,
    pub uv: &'a Uv<'a>,
    pub project: &'a Path,
    pub report: &'a Reporter,
}

impl LockTool<'_> {
    pub fn run_query(&self, query: &LockQuery<'_>) -> Result<LockStatus> {
        let tool = query.tool();
        let mut first = None;
        if let Some(program) = self.context.host.vars.which(tool.name) {
            let own = Command::new(program, &self.vars());
            match self.run(&own, query)? {
                current @ LockStatus::Current(_) => return Ok(current),
                // An older tool takes a newer one's lock for stale, if the two hash other keys.
                LockStatus::Stale if version(&own) >= tool.version.parse().ok() => {
                    return Ok(LockStatus::Stale);
                }
                inconclusive => first = Some(inconclusive),
            }
        }
        let fetched = self.fetch(tool);
        interrupt::check()?;
        match (fetched, first) {
            (Ok(env), _) => {
                let _held = self
                    .context
                    .store
                    .lock_shared(&env, tool.name, self.report)?;
                let mut command = Command::new(venv::python(&env), &self.vars());
                command.args(["-I", "-m", tool.name]);
                self.run(&command, query)
            }
            (Err(_), Some(LockStatus::Stale)) => Ok(LockStatus::Stale),
            (Err(error), Some(LockStatus::Failed(output))) => Ok(LockStatus::Failed(format!(
                "{output}\n\n{}",
                error.message()
            ))),
            (Err(error), _) => Err(error),
        }
    }

    fn vars(&self) -> Vars {
        let mut vars = self.context.clean_vars();
        vars.retain(|name| !matches!(name, "PDM_LOCKFILE" | "FORCE_COLOR"));
        for (name, value) in [
            ("PDM_CHECK_UPDATE", "false"),
            ("POETRY_VIRTUALENVS_CREATE", "false"),
            ("PYTHONUTF8", "1"),
            ("NO_COLOR", "1"),
            ("COLUMNS", "1000"),
        ] {
            vars.set(name, value);
        }
        vars
    }

    fn run(&self, program: &Command, query: &LockQuery<'_>) -> Result<LockStatus> {
        let mut command = program.clone();
        command.args(query.arguments()).cwd(self.project);
        self.report.detail(format!("$ {command}"));
        match command.capture() {
            Ok(output) => {
                self.report.detail(output.stderr.trim_end());
                Ok(query.parse_status(output, program))
            }
            Err(error) => {
                interrupt::check()?;
                Ok(LockStatus::Failed(error.message().to_owned()))
            }
        }
    }

    /// Returns an environment in the cache that has the known release of the tool.
    fn fetch(&self, tool: &Tool) -> Result<PathBuf> {
        let Self {
            context,
            uv,
            report,
            ..
        } = self;
        let Tool {
            name,
            version,
            plugin,
        } = tool;
        let install = || {
            let request = PythonRequest::range(&">=3.10".parse().map_err(Error::setup)?);
            let python = provision::python(&request, self.project, context, report)?;
            let mut lines = vec![format!("{name}=={version}")];
            lines.extend(plugin.map(str::to_owned));
            let key = Digest::of_kind(
                "locker",
                &(&lines, &python.executable, &python.target.version),
            );
            context
                .store
                .get_or_create_directory(Bucket::Tools, &key, name, report, |env| {
                    report.progress(format!("fetching {name} {version}"));
                    uv.create_environment(env, &python.executable)?;
                    Ok::<_, Error>(uv.install_lines(env, &lines, &Cutoff::default())?)
                })
        };
        install().map_err(|error| {
            error
                .context(format!(
                    "cannot fetch {name} {version} to check the project's lock"
                ))
                .hint(format!("install {name}, and put it on PATH"))
        })
    }
}

fn version(program: &Command) -> Option<Version> {
    let output = program.clone().arg("--version").stdout_if_successful()?;
    output
        .split_whitespace()
        .last()?
        .trim_end_matches(')')
        .parse()
        .ok()
}
