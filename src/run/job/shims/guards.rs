//! Skips the commands that publish something, or that change the machine.

use super::call::Call;
use crate::base::diagnostic::Result;
use crate::base::files;
use crate::base::host::Platform;
use crate::base::process::Command;
use crate::manifest::system::{PackageName, System};
use crate::run::job::protocol::ShimEvent;
use crate::tools::system;

/// The programs that get a shim even if this machine lacks them.
pub const ALWAYS_PRESENT: [&str; 6] = [
    "add-apt-repository",
    "apt",
    "apt-get",
    "codecov",
    "coveralls",
    "sudo",
];
pub const GUARDED: [&str; 27] = [
    "anaconda",
    "apk",
    "apt-key",
    "aws",
    "brew",
    "cargo",
    "choco",
    "curl",
    "dnf",
    "doas",
    "docker",
    "dpkg",
    "gh",
    "git",
    "gsutil",
    "npm",
    "pacman",
    "podman",
    "rustup",
    "scp",
    "service",
    "snap",
    "systemctl",
    "twine",
    "wget",
    "winget",
    "yum",
];
/// Parts of the URLs of installers for the tools that envgrid provides.
const INSTALLER_URLS: [&str; 7] = [
    "astral.sh/uv",
    "install.python-poetry.org",
    "install-poetry.py",
    "get-poetry.py",
    "install-pdm.py",
    "pixi.sh/install",
    "just.systems/install",
];
const COVERAGE_HOSTS: [&str; 5] = [
    "codecov.io",
    "coveralls.io",
    "codacy.com",
    "codeclimate.com",
    "deepsource.io",
];
const UPLOAD_OPTIONS: [&str; 13] = [
    "-T",
    "--upload-file",
    "-F",
    "--form",
    "-d",
    "--data",
    "--data-binary",
    "--data-raw",
    "--json",
    "--post-file",
    "--post-data",
    "POST",
    "PUT",
];
/// The programs that run without privileges when a step puts `sudo` before them.
const UNPRIVILEGED: [&str; 9] = [
    "coverage", "docker", "nox", "pip", "pip3", "pytest", "python", "python3", "tox",
];
const PUBLISHES: &str = "it publishes";
const CHANGES_MACHINE: &str = "it changes this machine";

/// Handles the call and returns its exit code, if it must not run as it is.
pub fn intercept(call: &mut Call) -> Result<Option<u8>> {
    let positionals = call.list_positionals();
    let has_word = |words: &[&str]| positionals.iter().any(|word| words.contains(word));
    let starts_with = |words: &[&str]| positionals.first().is_some_and(|word| words.contains(word));
    let reason = match call.program.as_str() {
        "sudo" | "doas" => return intercept_sudo(call).map(Some),
        "apt" | "apt-get" | "brew" | "choco" if starts_with(&["install"]) => {
            return require_packages(call).map(Some);
        }
        "git" => find_git_reason(call),
        "curl" | "wget" => return intercept_transfer(call),
        "codecov" | "coveralls" => Some("it uploads a report"),
        "brew" if starts_with(&["config", "info", "list"]) || positionals.is_empty() => None,
        "brew" if call.has_argument(&["--prefix", "--cellar"]) => None,
        "dpkg"
            if !call.has_argument(&[
                "-i",
                "--install",
                "-r",
                "--remove",
                "-P",
                "--purge",
                "--add-architecture",
            ]) =>
        {
            None
        }
        "add-apt-repository" | "apk" | "apt" | "apt-get" | "apt-key" | "brew" | "choco" | "dnf"
        | "dpkg" | "pacman" | "service" | "snap" | "systemctl" | "winget" | "yum" => {
            Some(CHANGES_MACHINE)
        }
        "rustup" => (!starts_with(&["show", "which", "run"]) && !positionals.is_empty())
            .then_some(CHANGES_MACHINE),
        "gh" | "scp" => Some("it acts on another host"),
        "aws" | "gsutil" => {
            let is_upload = positionals
                .last()
                .is_some_and(|target| target.contains("://"));
            (has_word(&["cp", "mv", "rm", "rsync", "sync"]) && is_upload).then_some(PUBLISHES)
        }
        "docker" | "podman"
            if positionals
                .iter()
                .take(2)
                .any(|word| ["push", "login", "prune"].contains(word))
                || call.has_argument(&["--push"]) =>
        {
            Some("it publishes, or changes this machine")
        }
        "docker" | "podman" => {
            call.send(ShimEvent::ExternalState);
            None
        }
        "twine" | "anaconda" => has_word(&["upload", "register"]).then_some(PUBLISHES),
        "uv" if starts_with(&["self"]) && has_word(&["update"])
            || starts_with(&["cache"]) && has_word(&["clean", "prune"]) =>
        {
            Some("envgrid provides uv and its cache")
        }
        "cargo" | "flit" | "hatch" | "npm" | "pdm" | "poetry" | "uv" => {
            starts_with(&["publish"]).then_some(PUBLISHES)
        }
        _ => None,
    };
    Ok(reason.map(|reason| call.skip(reason)))
}

fn intercept_sudo(call: &mut Call) -> Result<u8> {
    let mut words = call.arguments.iter().peekable();
    while let Some(word) =
        words.next_if(|word| word.starts_with('-') || word.contains('=') || *word == "env")
    {
        if ["-u", "-g"].contains(&word.as_str()) {
            words.next();
        }
    }
    let words = Vec::from_iter(words.cloned());
    let program = words.first().map_or("", String::as_str);
    let is_guarded = ALWAYS_PRESENT.contains(&program) || GUARDED.contains(&program);
    if (is_guarded || UNPRIVILEGED.contains(&program)) && call.vars.which(program).is_some() {
        if !is_guarded {
            call.add_note(format!("`{}` runs without privileges", call.describe()));
        }
        return Err(Command::new(program, &call.vars).args(&words[1..]).exec());
    }
    if !is_guarded {
        call.send(ShimEvent::Skipped(call.describe()));
    }
    // The writer of a pipe would otherwise fail.
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).ok();
    Ok(call.skip(CHANGES_MACHINE))
}

/// Treats the packages of an `install` command as the manifest's `[system]` would.
fn require_packages(call: &Call) -> Result<u8> {
    let is_value = |index: usize| {
        index > 0 && ["-o", "-t", "--version"].contains(&&*call.arguments[index - 1])
    };
    let words = call.arguments.iter().enumerate();
    let words = words
        .filter(|(index, word)| !word.starts_with('-') && *word != "install" && !is_value(*index));
    let names =
        Vec::from_iter(words.filter_map(|(_, word)| PackageName::try_from(word.clone()).ok()));
    let mut required = System::default();
    match (call.program.as_str(), Platform::HOST) {
        ("apt" | "apt-get", Platform::Linux) => required.apt = names,
        ("brew", Platform::Macos) => required.brew = names,
        ("choco", Platform::Windows) => required.choco = names,
        _ => return Ok(call.skip("it is not this machine's package manager")),
    }
    let context = call.create_context()?;
    system::require(&required, &context, &context.report)?;
    let notes = context.report.notes();
    Ok(call.skip(
        notes
            .first()
            .map_or("this machine has its packages", |note| &note.message),
    ))
}

fn find_git_reason(call: &Call) -> Option<&'static str> {
    let mut words = call.arguments.iter().map(String::as_str);
    let subcommand = loop {
        match words.next()? {
            "-C" | "-c" | "--git-dir" | "--work-tree" => drop(words.next()),
            option if option.starts_with('-') => {}
            subcommand => break subcommand,
        }
    };
    let first_operand = words.find(|word| !word.starts_with('-') && word.parse::<u32>().is_err());
    let is_checkout = || {
        let repository = files::repository_root(&std::env::current_dir().ok()?)?.to_owned();
        Some(
            !call.has_argument(&["-C"]) && repository.join(".git/objects/info/alternates").exists(),
        )
    };
    match (subcommand, first_operand) {
        ("push" | "send-email", _) => Some(PUBLISHES),
        ("config", _) if call.has_argument(&["--system"]) => Some(CHANGES_MACHINE),
        ("config", _) if call.has_argument(&["--global"]) => {
            call.add_note("`git config --global` changes only the job's own home directory".into());
            None
        }
        ("fetch" | "pull", None | Some("origin")) if is_checkout().unwrap_or(true) => {
            Some("the job has your checkout's history")
        }
        ("submodule", Some("update" | "init" | "sync")) | ("lfs", Some("pull" | "fetch"))
            if is_checkout() == Some(true) =>
        {
            Some("the job has your checkout's files")
        }
        ("clone" | "fetch" | "pull", _) => {
            call.send(ShimEvent::ExternalState);
            None
        }
        _ => None,
    }
}

fn intercept_transfer(call: &mut Call) -> Result<Option<u8>> {
    let mentions = |parts: &[&str]| {
        (call.arguments.iter()).any(|word| parts.iter().any(|part| word.contains(part)))
    };
    let reason = if mentions(&INSTALLER_URLS) {
        "envgrid provides that tool"
    } else if mentions(&COVERAGE_HOSTS) {
        "it belongs to a coverage service"
    } else if call.has_argument(&UPLOAD_OPTIONS) && !mentions(&["localhost", "127.0.0.1", "[::1]"])
    {
        return Ok(Some(call.skip(PUBLISHES)));
    } else {
        call.send(ShimEvent::ExternalState);
        return Ok(None);
    };
    // The step goes on to run what it has downloaded, so it gets a script that does nothing.
    let output_option = if call.program == "curl" { "-o" } else { "-O" };
    let is_output_option = |word: &String| {
        word == "--output"
            || !word.starts_with("--")
                && word.starts_with('-')
                && word.ends_with(&output_option[1..])
    };
    let named = call
        .arguments
        .iter()
        .skip_while(|word| !is_output_option(word))
        .nth(1);
    let is_short_option = |word: &String| word.starts_with('-') && !word.starts_with("--");
    let has_capital_o =
        (call.arguments.iter()).any(|word| is_short_option(word) && word.contains('O'));
    let url = call.arguments.iter().find(|word| word.contains("://"));
    let remote_name = url
        .and_then(|url| url.rsplit('/').next())
        .filter(|_| has_capital_o == (call.program == "curl"));
    if let Some(file) = named
        .map(String::as_str)
        .or(remote_name)
        .filter(|file| !["", "-"].contains(file))
    {
        fs_err::write(file, "#!/bin/sh\n")?;
    }
    Ok(Some(call.skip(reason)))
}
