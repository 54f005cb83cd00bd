//! Offers the patch that `bounds` left as a pull request, through the provider's own tool.
//!
//! The commit is made without touching the checkout, its index or its branches.

use std::path::Path;

use crate::base::diagnostic::{Error, Result};
use crate::base::host::{Provider, Vars};
use crate::base::process::Command;
use crate::base::{files, paths, text};
use crate::cache::context::Context;

pub const PATCH_FILE: &str = "bounds.patch";
pub const ACCOUNT_FILE: &str = "bounds.md";
/// The branch of the pull request. Each proposal replaces what it holds.
const BRANCH: &str = "envgrid/bounds";
const TITLE: &str = "Correct the bounds of the dependencies";
/// Azure refuses a description with more characters than this.
const MAX_AZURE_DESCRIPTION: usize = 4000;

/// Pushes the patch in `directory` to a branch, and opens a pull request or updates the open one.
/// Returns `false` if there is no patch.
pub fn propose(directory: &Path, provider: Provider, context: &Context) -> Result<bool> {
    let patch = directory.join(PATCH_FILE);
    if !patch.exists() {
        return Ok(false);
    }
    let account = text::read(&directory.join(ACCOUNT_FILE), ACCOUNT_FILE)?;
    let repository = files::repository_root(directory).ok_or_else(|| {
        Error::usage("cannot open a pull request, because this is not a git repository")
    })?;
    let tools = Tools {
        repository,
        vars: &context.host.vars,
    };
    // Asking first shows a missing tool or login before anything is pushed.
    let open = tools.find_open(provider)?;
    let commit = tools.commit(&patch, &context.store.temp_dir()?.path().join("index"))?;
    tools.run(&[
        "git",
        "push",
        "--force",
        "origin",
        &format!("{commit}:refs/heads/{BRANCH}"),
    ])?;
    let base = tools.run(&["git", "symbolic-ref", "--short", "HEAD"]).ok();
    let request = Request {
        open: open.as_deref(),
        base: base.as_deref(),
        account: &account.text,
        account_file: &paths::text(&account.path),
    };
    let command = request.command(provider);
    let answer = tools.run(&Vec::from_iter(command.iter().map(String::as_str)))?;
    let verb = if open.is_some() { "updated" } else { "opened" };
    let address = answer
        .split_whitespace()
        .find(|word| word.starts_with("http"));
    let address = address
        .filter(|_| provider != Provider::Azure)
        .map(|address| format!(": {address}"));
    context.report.info(format!(
        "{verb} the pull request for the branch {BRANCH}{}",
        address.unwrap_or_default()
    ));
    Ok(true)
}

/// Runs git and the provider's tool in one repository.
struct Tools<'a> {
    repository: &'a Path,
    vars: &'a Vars,
}

impl Tools<'_> {
    /// Runs a command, and returns what it printed.
    fn run(&self, words: &[&str]) -> Result<String> {
        let output = Command::new(words[0], self.vars)
            .args(&words[1..])
            .cwd(self.repository)
            .capture();
        let output = output.map_err(|error| {
            error.hint(format!(
                "a pull request needs `{}` on PATH, and logged in",
                words[0]
            ))
        })?;
        if !output.termination.success() {
            let message = format!(
                "`{} {}` failed ({})",
                words[0], words[1], output.termination
            );
            return Err(Error::setup(message).detail(output.stderr));
        }
        Ok(output.stdout.trim().to_owned())
    }

    /// Commits the patch on top of `HEAD` through the new index file `index`, and returns the commit.
    fn commit(&self, patch: &Path, index: &Path) -> Result<String> {
        let mut vars = self.vars.clone();
        vars.set("GIT_INDEX_FILE", index);
        // A CI machine usually has no identity.
        if self.run(&["git", "var", "GIT_COMMITTER_IDENT"]).is_err() {
            for role in ["AUTHOR", "COMMITTER"] {
                vars.set(&format!("GIT_{role}_NAME"), "envgrid");
                vars.set(&format!("GIT_{role}_EMAIL"), "envgrid@example.invalid");
            }
        }
        let git = Tools {
            vars: &vars,
            ..*self
        };
        git.run(&["git", "read-tree", "HEAD"])?;
        git.run(&[
            "git",
            "apply",
            "--cached",
            "--ignore-whitespace",
            &paths::text(patch),
        ])?;
        let tree = git.run(&["git", "write-tree"])?;
        git.run(&["git", "commit-tree", &tree, "-p", "HEAD", "-m", TITLE])
    }

    /// Returns the number of the open pull request from envgrid's branch.
    fn find_open(&self, provider: Provider) -> Result<Option<String>> {
        let (command, key) = match provider {
            Provider::Github => (
                format!("gh pr list --json number,isCrossRepository --head {BRANCH}"),
                "number",
            ),
            Provider::Gitlab => (
                format!("glab mr list --output json --source-branch {BRANCH}"),
                "iid",
            ),
            Provider::Azure => (
                format!("az repos pr list --output json --source-branch {BRANCH}"),
                "pullRequestId",
            ),
        };
        let answer = self.run(&Vec::from_iter(command.split(' ')))?;
        let requests: Vec<serde_json::Value> = serde_json::from_str(&answer).map_err(|error| {
            Error::setup(format!("cannot read the output of `{command}`: {error}"))
        })?;
        // Anyone can open a pull request from a branch of the same name in a fork.
        let is_own = |request: &&serde_json::Value| {
            request["isCrossRepository"] != true
                && request["source_project_id"] == request["target_project_id"]
                && request["forkSource"].is_null()
        };
        Ok(requests
            .iter()
            .filter(is_own)
            .find_map(|request| Some(request[key].as_u64()?.to_string())))
    }
}

/// The pull request to open or to update.
struct Request<'a> {
    /// The number of the one that is already open.
    open: Option<&'a str>,
    /// The branch to merge into, or `None` for the repository's default branch.
    base: Option<&'a str>,
    account: &'a str,
    account_file: &'a str,
}

impl Request<'_> {
    fn command(&self, provider: Provider) -> Vec<String> {
        let (tool, update, source, target) = match provider {
            Provider::Github => ("gh pr", "edit", "--head", "--base"),
            Provider::Gitlab => ("glab mr", "update", "--source-branch", "--target-branch"),
            Provider::Azure => (
                "az repos pr",
                "update --id",
                "--source-branch",
                "--target-branch",
            ),
        };
        let words = match self.open {
            Some(number) => format!("{tool} {update} {number}"),
            None if provider == Provider::Gitlab => {
                format!("{tool} create --yes {source} {BRANCH}")
            }
            None => format!("{tool} create {source} {BRANCH}"),
        };
        let mut command: Vec<String> = words.split(' ').map(str::to_owned).collect();
        if self.open.is_none() {
            command.push(format!("--title={TITLE}"));
            command.extend(self.base.map(|base| format!("{target}={base}")));
        }
        command.push(match provider {
            Provider::Github => format!("--body-file={}", self.account_file),
            Provider::Gitlab => format!("--description={}", self.account),
            Provider::Azure => format!(
                "--description={}",
                String::from_iter(self.account.chars().take(MAX_AZURE_DESCRIPTION))
            ),
        });
        command
    }
}

#[test]
fn each_provider_has_its_own_commands() {
    let command = |provider, open| {
        let request = Request {
            open,
            base: Some("main"),
            account: "- a",
            account_file: "a.md",
        };
        request
            .command(provider)
            .join(" ")
            .replace(TITLE, "T")
            .replace(BRANCH, "B")
    };
    assert_eq!(
        command(Provider::Github, Some("7")),
        "gh pr edit 7 --body-file=a.md"
    );
    assert_eq!(
        command(Provider::Azure, Some("7")),
        "az repos pr update --id 7 --description=- a"
    );
    assert_eq!(
        command(Provider::Gitlab, None),
        "glab mr create --yes --source-branch B --title=T --target-branch=main --description=- a"
    );
}
