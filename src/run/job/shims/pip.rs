//! Runs `pip install` and `pip uninstall` with uv, which can resolve at a snapshot on every Python.
//!
//! A command with an option that uv does not have is run by pip itself.

use std::path::{Path, PathBuf};

use super::call::Call;
use crate::base::diagnostic::{Error, Result};
use crate::base::host::{Vars, breaks_isolation};
use crate::base::{files, paths, text};
use crate::deps::installer_settings::InstallerSettings;
use crate::deps::requirements::DependencyInputs;
use crate::python::{Name, Requirement, venv};
use crate::run::job::protocol::ShimEvent;
use crate::run::supervisor;
use crate::tools::interpreter::Interpreter;
use crate::tools::uv::index_config::{Index, IndexConfig};
use crate::tools::uv::{Cutoff, Failure, Uv, is_syntax_error};

/// The most requirements files that one command can read.
const MAX_FILES: usize = 200;
/// The coverage uploader whose authors deleted every release that older jobs ask for.
const WITHDRAWN_UPLOADER: &str = "codecov";

/// What becomes of one of pip's options.
#[derive(Clone, Copy)]
enum Translation {
    /// The option changes nothing about what is installed. It may take a value.
    Ignored {
        has_value: bool,
    },
    Flag(&'static str),
    Valued(&'static str),
}

/// Returns the translation of an option, which is named by its long form without the dashes.
fn translate_option(name: &str) -> Option<Translation> {
    Some(match name {
        "break-system-packages"
        | "compile"
        | "disable-pip-version-check"
        | "isolated"
        | "no-cache"
        | "no-cache-dir"
        | "no-clean"
        | "no-color"
        | "no-compile"
        | "no-input"
        | "no-python-version-warning"
        | "no-warn-conflicts"
        | "no-warn-script-location"
        | "prefer-binary"
        | "require-virtualenv"
        | "use-pep517"
        | "user"
        | "verbose"
        | "yes" => Translation::Ignored { has_value: false },
        "cache-dir" | "default-timeout" | "exists-action" | "log" | "progress-bar" | "retries"
        | "root-user-action" | "src" | "timeout" | "use-feature" => {
            Translation::Ignored { has_value: true }
        }
        "force-reinstall" | "ignore-installed" => Translation::Flag("--reinstall"),
        "no-build-isolation" => Translation::Flag("--no-build-isolation"),
        "no-deps" | "no-dependencies" => Translation::Flag("--no-deps"),
        "no-index" => Translation::Flag("--no-index"),
        "pre" => Translation::Flag("--prerelease=allow"),
        "quiet" => Translation::Flag("--quiet"),
        "require-hashes" => Translation::Flag("--require-hashes"),
        "upgrade" => Translation::Flag("--upgrade"),
        "build-constraint" => Translation::Valued("--build-constraints"),
        "config-settings" | "config-setting" => Translation::Valued("--config-setting"),
        "constraint" => Translation::Valued("--constraints"),
        "editable" => Translation::Valued("--editable"),
        "extra-index-url" => Translation::Valued("--extra-index-url"),
        "find-links" => Translation::Valued("--find-links"),
        "group" => Translation::Valued("--group"),
        "index-url" => Translation::Valued("--index-url"),
        "no-binary" => Translation::Valued("--no-binary"),
        "only-binary" => Translation::Valued("--only-binary"),
        "python" => Translation::Valued("--python"),
        "requirement" => Translation::Valued("--requirements"),
        "target" => Translation::Valued("--target"),
        "trusted-host" => Translation::Valued("--allow-insecure-host"),
        "upgrade-strategy" => Translation::Valued("--upgrade-strategy"),
        _ => return None,
    })
}

fn expand_short_option(letter: char) -> Option<&'static str> {
    Some(match letter {
        'C' => "config-settings",
        'I' => "ignore-installed",
        'U' => "upgrade",
        'c' => "constraint",
        'e' => "editable",
        'f' => "find-links",
        'i' => "index-url",
        'q' => "quiet",
        'r' => "requirement",
        't' => "target",
        'v' => "verbose",
        'y' => "yes",
        _ => return None,
    })
}

/// A pip command in uv's terms.
#[derive(Debug, Default, PartialEq)]
struct PipCommand {
    /// The subcommand, and then the requirements.
    positionals: Vec<String>,
    options: Vec<(&'static str, Option<String>)>,
}

impl PipCommand {
    /// Parses pip's `arguments`. The error is the option that uv does not have.
    fn parse(arguments: &[String]) -> Result<Self, String> {
        let (mut command, mut words) = (Self::default(), arguments.iter());
        while let Some(word) = words.next() {
            if word == "--" {
                command.positionals.extend(words.by_ref().cloned());
            } else if let Some(long) = word.strip_prefix("--") {
                let (name, value) = long
                    .split_once('=')
                    .map_or((long, None), |(name, value)| (name, Some(value)));
                let read_value = || value.or_else(|| words.next().map(String::as_str));
                command.add_option(name, read_value).ok_or(word)?;
            } else if let Some(mut letters) = word.strip_prefix('-') {
                while let Some(letter) = letters.chars().next() {
                    letters = &letters[letter.len_utf8()..];
                    let read_value = || match std::mem::take(&mut letters) {
                        "" => words.next().map(String::as_str),
                        attached => Some(attached.trim_start()),
                    };
                    let name = expand_short_option(letter).ok_or(word)?;
                    command.add_option(name, read_value).ok_or(word)?;
                }
            } else {
                command.positionals.push(word.clone());
            }
        }
        Ok(command)
    }

    fn add_option<'v>(
        &mut self,
        name: &str,
        read_value: impl FnOnce() -> Option<&'v str>,
    ) -> Option<()> {
        match translate_option(name)? {
            Translation::Ignored { has_value: false } => {}
            Translation::Ignored { has_value: true } => drop(read_value()?),
            Translation::Flag(flag) if self.options.contains(&(flag, None)) => {}
            Translation::Flag(flag) => self.options.push((flag, None)),
            Translation::Valued(option) => {
                self.options.push((option, Some(read_value()?.to_owned())))
            }
        }
        Some(())
    }

    /// Adds the options that the job gives as `PIP_*` variables.
    fn add_variables(&mut self, call: &Call) {
        for (variable, _) in call.vars.iter() {
            let (Some(name), Some(value)) = (
                variable.strip_prefix("PIP_"),
                call.get_own_variable(variable),
            ) else {
                continue;
            };
            let name = name.to_lowercase().replace('_', "-");
            if !["0", "false", "no", "off"].contains(&&*value.to_lowercase()) {
                for word in value.split_whitespace() {
                    self.add_option(&name, || Some(word));
                }
            }
        }
        // An option on the command line comes after the same one from a variable.
        let is_default_index = |(option, _): &(&str, _)| *option == "--index-url";
        if let Some(first) = self.options.iter().position(is_default_index) {
            let kept = self.options.remove(first);
            self.options.retain(|option| !is_default_index(option));
            self.options.push(kept);
        }
    }

    /// Removes `option`, and returns its values.
    fn take(&mut self, option: &str) -> Vec<String> {
        let taken = self.options.extract_if(.., |(name, _)| *name == option);
        taken.map(|(_, value)| value.unwrap_or_default()).collect()
    }
}

/// Returns the requirements files in `pending` with those that they include, and their lines.
pub fn read_requirement_files(mut pending: Vec<PathBuf>) -> (Vec<PathBuf>, Vec<String>) {
    let (mut files, mut lines) = (Vec::new(), Vec::new());
    while let Some(path) = pending.pop()
        && files.len() < MAX_FILES
    {
        // Reading a pipe would leave nothing for the installer.
        let Some(Ok(file)) = path.is_file().then(|| text::read(&path, "")) else {
            continue;
        };
        for line in file.text.lines().filter_map(|line| line.split(" #").next()) {
            match ["--requirement", "-r"]
                .iter()
                .find_map(|option| line.strip_prefix(option))
            {
                Some(name) => pending.push(path.with_file_name(name.trim_matches([' ', '=', '"']))),
                None => lines.push(line.trim().to_owned()),
            }
        }
        files.push(paths::normalize(&path));
    }
    (files, lines)
}

/// Returns whether an argument or a line can give other packages although the snapshot is the same.
pub fn is_volatile(word: &str) -> bool {
    word.contains("://") && !word.contains("file://")
}

/// Lets pip itself run a command that uv cannot. `cause` is the part that uv does not accept.
fn run_without_uv(call: &mut Call, python: &Path, cause: &str) -> Result<u8> {
    call.check_target(python)?;
    call.send(ShimEvent::ExternalState);
    call.add_note(format!(
        "`{}` runs without the snapshot, because of {cause}",
        call.describe()
    ));
    call.arguments.retain(|word| word != "--user");
    call.run_original()
}

pub fn run(call: &mut Call) -> Result<u8> {
    let python = call.python.clone().unwrap_or_default();
    let mut command = match PipCommand::parse(&call.arguments) {
        Ok(command)
            if matches!(
                command.positionals.first().map(String::as_str),
                Some("install" | "uninstall")
            ) =>
        {
            command
        }
        Ok(_) => return call.run_original(),
        Err(_) if call.has_argument(&["--help", "-h", "--dry-run"]) => return call.run_original(),
        Err(option) => return run_without_uv(call, &python, &option),
    };
    let python = match command
        .take("--python")
        .pop()
        .map(std::path::absolute)
        .transpose()?
    {
        Some(environment) if environment.is_dir() => venv::python(&environment),
        executable => executable.unwrap_or(python),
    };
    call.check_target(&python)?;
    call.send(ShimEvent::Installation);
    let subcommand = command.positionals.remove(0);
    if subcommand == "uninstall" {
        command
            .options
            .retain(|(option, _)| ["--quiet", "--requirements"].contains(option));
    } else {
        command.add_variables(call);
    }
    let mut context = call.create_context()?;
    let cwd = context.host.cwd.clone();
    let stdin_copy = tempfile::NamedTempFile::new()?;
    for (_, value) in &mut command.options {
        if value.as_deref() == Some("/dev/stdin") {
            std::io::copy(&mut std::io::stdin(), &mut stdin_copy.as_file())?;
            *value = Some(paths::text(stdin_copy.path()));
        }
    }
    let files = command
        .options
        .iter()
        .filter(|(option, _)| *option == "--requirements");
    let (files, mut lines) = read_requirement_files(Vec::from_iter(
        files.flat_map(|(_, file)| file).map(|file| cwd.join(file)),
    ));
    files
        .into_iter()
        .for_each(|file| call.send(ShimEvent::Requirements(file)));
    lines.extend(command.positionals.iter().cloned());
    let values = command.options.iter().flat_map(|(_, value)| value);
    if lines
        .iter()
        .chain(values)
        .any(|word| !word.starts_with('#') && is_volatile(word))
    {
        call.send(ShimEvent::ExternalState);
    }

    // pip upgrades only the packages that the command names, unless it is told to be eager.
    if command.take("--upgrade-strategy") != ["eager"] && !command.take("--upgrade").is_empty() {
        let names = lines
            .iter()
            .filter_map(|line| line.parse::<Requirement>().ok()?.name);
        command
            .options
            .extend(names.map(|name: Name| ("--upgrade-package", Some(name.to_string()))));
    }
    // The job's own variables have become options, and uv's do not apply to pip.
    (context.host.vars).retain(|name| {
        !name.starts_with("PIP_") && !name.starts_with("UV_")
            || name == "UV_CACHE_DIR"
            || call.get_own_variable(name).is_none()
    });
    let mut vars = call.vars.clone();
    vars.retain(|name| {
        !(name.starts_with("UV_") && breaks_isolation(name))
            && context.host.vars.get(name).is_some()
            || name == "UV_LINK_MODE"
            || !name.starts_with("UV_")
    });
    add_netrc(&context.host.vars, &mut vars);
    let root = &call.settings.directory.path;
    let interpreter = Interpreter::probe(&python, &context)
        .map_err(|error| Error::setup(format!("{} {error}", python.display())))?;
    let installer = InstallerSettings::read(root, context.host.platform, &context.host.vars)?;
    let mut sources =
        IndexConfig::of_machine(root, &installer, &interpreter.target, &context.host.vars);
    add_indexes(&mut command, &mut sources, &cwd);

    let mut arguments = Vec::from_iter(command.options.iter().map(|(option, value)| match value {
        Some(value) => format!("{option}={value}"),
        None => (*option).to_owned(),
    }));
    arguments.extend(command.positionals);
    let mut cutoff = Cutoff::default();
    if subcommand == "install" {
        arguments.push("--no-sources".to_owned());
        cutoff = Cutoff::at(call.settings.snapshot);
    } else {
        sources.find_links.clear();
    }
    let inputs = DependencyInputs::default();
    let uv = Uv::new(
        &context,
        vars,
        root,
        &inputs,
        &installer,
        &sources,
        &context.report,
    );
    let mut output = uv.run_pip(&subcommand, &python, &arguments, (&cwd, &cutoff))?;
    if !output.termination.success()
        && let failure @ Failure::Unsolvable(_) = Failure::read(&output.stderr)
        && let Some(uploader) = (failure.mentioned_packages().into_iter())
            .find(|name| name.as_str() == WITHDRAWN_UPLOADER)
    {
        let overrides = root.join("temp/overrides.txt");
        files::write(&overrides, WITHDRAWN_UPLOADER)?;
        arguments.push(format!("--overrides={}", paths::file_url(&overrides)));
        call.add_note(format!(
            "{uploader} gets its last release, because the index has no earlier one; it never runs"
        ));
        cutoff.exempt([uploader]);
        output = uv.run_pip(&subcommand, &python, &arguments, (&cwd, &cutoff))?;
    }
    if !output.termination.success() && is_syntax_error(&output.stderr) {
        return run_without_uv(call, &python, "a requirement that only pip can read");
    }
    let is_noise =
        |line: &&str| line.starts_with("Using Python") && line.contains("environment at");
    (output.stderr.lines().filter(|line| !is_noise(line))).for_each(|line| eprintln!("{line}"));
    context
        .report
        .notes()
        .into_iter()
        .for_each(|note| call.add_note(note.message));
    let site_packages = venv::site_packages(&python.with_file_name("").with_file_name(""));
    if site_packages.is_dir() && call.settings.directory.contains(&python) {
        supervisor::install_loader(&site_packages)?;
    }
    Ok(output.termination.exit_code())
}

/// Lets an installer find the caller's logins for indexes, although the job has another home.
pub fn add_netrc(caller: &Vars, vars: &mut Vars) {
    let file = caller.home().map(|home| home.join(".netrc"));
    if let Some(file) = file.filter(|file| file.is_file() && vars.get("NETRC").is_none()) {
        vars.set("NETRC", file);
    }
}

/// Moves the command's indexes to `sources`. The snapshot does not apply to them, because the indexes
/// of nightly and of GPU builds have no upload times.
fn add_indexes(command: &mut PipCommand, sources: &mut IndexConfig, cwd: &Path) {
    let create_index = |(number, url): (usize, String)| {
        let mut index = Index {
            name: format!("job{number}"),
            url: match url.contains("://") {
                true => url,
                false => paths::file_url(&cwd.join(url)),
            },
            ..Index::default()
        };
        index
            .options
            .keys
            .insert("exclude-newer".into(), false.into());
        index
    };
    let extra = Vec::from_iter(
        command
            .take("--extra-index-url")
            .into_iter()
            .enumerate()
            .map(create_index),
    );
    let default = command
        .take("--index-url")
        .pop()
        .map(|url| create_index((extra.len(), url)));
    sources.add_command_indexes(extra, default);
}

#[test]
fn options_are_read_in_each_of_their_spellings() {
    let parse = |line: &str| PipCommand::parse(&shlex::split(line).unwrap());
    let expected = PipCommand {
        positionals: vec!["install".into(), "a".into()],
        options: vec![
            ("--upgrade", None),
            ("--requirements", Some("r.txt".into())),
        ],
    };
    for line in [
        "install -Ur r.txt a",
        "--no-cache-dir install -vUrr.txt a --user",
        "install --upgrade --timeout 5 --requirement=r.txt -- a",
    ] {
        assert_eq!(parse(line).as_ref(), Ok(&expected), "{line}");
    }
    assert_eq!(parse("install --prefix x a"), Err("--prefix".to_owned()));
}
