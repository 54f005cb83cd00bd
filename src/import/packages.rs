//! Turns the arguments of `pip install` into the entries of `[deps]`.

use std::path::Path;

use super::draft::literal;
use crate::base::{paths, shell};
use crate::deps::requirements::is_tool_extra;
use crate::python::Requirement;

/// The options that change nothing about which packages end up installed.
const NO_EFFECT: &str = "-q -qq -qqq --quiet -v -vv -vvv --verbose -U --upgrade --user --system \
    --no-cache-dir --no-cache --disable-pip-version-check --no-input --compile --no-compile \
    --no-warn-script-location --force-reinstall --reinstall -I --ignore-installed --use-pep517 \
    --no-python-version-warning --break-system-packages --no-color --compile-bytecode \
    --require-hashes --prefer-binary --no-progress --strict";
/// The options that change nothing either, but that take a value.
const NO_EFFECT_WITH_VALUE: &str = "--upgrade-strategy --progress-bar --timeout --default-timeout \
    --retries --cache-dir --exists-action --root-user-action --log --link-mode";
/// The options that a requirements file accepts too, and that take a value.
const FILE_OPTIONS: &str = "-i --index-url --extra-index-url -f --find-links --trusted-host \
    --no-binary --only-binary --group";

/// The packages of one cell. Each entry is a template for a line of a requirements file.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Packages {
    pub runtime: Vec<String>,
    pub tools: Vec<String>,
    pub pins: Vec<String>,
}

/// An option of `pip install` or `uv pip install` that `[deps]` cannot express.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the installer's option `{0}` is not supported")]
pub struct UnsupportedOption(pub String);

impl Packages {
    /// Adds the project in `directory`, which is relative to the manifest. Its extras that hold tools
    /// become a separate entry, because a minimal cell must not lower them.
    pub fn add_project(&mut self, directory: &str, extras: &[String], editable: bool) {
        let (tools, extras): (Vec<&str>, Vec<&str>) = extras
            .iter()
            .map(String::as_str)
            .partition(|extra| is_tool_extra(extra));
        let with = |extras: &[&str]| match extras {
            [] => literal(directory),
            _ => literal(&format!("{directory}[{}]", extras.join(","))),
        };
        // A project is installed once, so the way in which it was first asked for stays.
        let is_project = |entry: &str| entry.split('[').next() == Some(&literal(directory));
        let earlier = self
            .runtime
            .iter()
            .find_map(|entry| match entry.strip_prefix("-e ") {
                Some(target) => is_project(target).then_some(true),
                None => is_project(entry).then_some(false),
            });
        let prefix = if earlier.unwrap_or(editable) {
            "-e "
        } else {
            ""
        };
        push_once(&mut self.runtime, format!("{prefix}{}", with(&extras)));
        if !tools.is_empty() {
            push_once(&mut self.tools, with(&tools));
        }
    }

    /// Adds a line of a requirements file, which is given as a template.
    pub fn add_line(&mut self, line: &str) {
        let (editable, target) = ["-e", "--editable=", "--editable"]
            .iter()
            .find_map(|option| line.strip_prefix(option))
            .map_or((false, line), |target| (true, target.trim()));
        let (directory, extras) = target
            .strip_suffix(']')
            .and_then(|target| target.split_once('['))
            .unwrap_or((target, ""));
        if matches!(directory.trim(), "." | "./" | "./.") {
            let extras = extras.split(',').map(str::trim);
            let extras: Vec<String> = extras.filter(|e| !e.is_empty()).map(Into::into).collect();
            self.add_project(".", &extras, editable);
        } else {
            push_once(&mut self.tools, line.to_owned());
        }
    }

    /// Makes the tools that have a floor runtime requirements, because uv's `lowest` resolutions
    /// lower every direct requirement.
    pub fn lower_tools(&mut self) {
        let has_floor = |line: &mut String| {
            let requirement = line.parse::<Requirement>();
            line.starts_with("-r")
                || requirement.is_ok_and(|parsed| parsed.specifier.floor().is_some())
        };
        self.runtime.extend(self.tools.extract_if(.., has_floor));
    }

    /// Adds what one `pip install` asks for. `args` are its arguments as plain text, and `cwd` is
    /// its working directory, relative to the manifest. Nothing is added if it fails.
    ///
    /// A later installation replaces the versions of an earlier one, so an exact version in it
    /// becomes a pin.
    pub fn add_install(&mut self, args: &[String], cwd: &str) -> Result<(), UnsupportedOption> {
        let is_later = !self.runtime.is_empty() || !self.tools.is_empty();
        for line in lines(args, cwd)? {
            let is_exact = line.parse::<Requirement>().is_ok_and(|requirement| {
                requirement.name.is_some() && line.contains("==") && !line.contains([';', '[', '*'])
            });
            if is_later && is_exact {
                push_once(&mut self.pins, literal(&line));
            }
            self.add_line(&literal(&line));
        }
        Ok(())
    }
}

impl Packages {
    /// Works like [`Self::add_install`], unless installing everything together could give other
    /// packages than this command does after the earlier ones. Returns whether it added them.
    pub fn add_exact_install(&mut self, args: &[String], cwd: &str) -> bool {
        let is_installer = |line: &String| ["pip", "setuptools", "wheel"].contains(&line.as_str());
        let Ok(new_lines) = lines(args, cwd) else {
            return false;
        };
        let is_option = |line: &String| line.starts_with("--") && !line.starts_with("--group");
        let earlier = || {
            self.runtime
                .iter()
                .chain(&self.tools)
                .filter(|line| !is_installer(line))
        };
        let may_replace =
            |line: &String| line.contains(['<', '>', '~', '!']) && !line.contains("==");
        let upgrades = args
            .iter()
            .any(|word| ["-U", "--upgrade", "--force-reinstall"].contains(&word.as_str()))
            && !new_lines.iter().all(is_installer);
        let may_hold_back = |line: &String| {
            line.contains(['=', '<']) || line.starts_with("-r") || line.starts_with("-c")
        };
        let is_order_relevant = earlier().any(is_option)
            || earlier().any(may_hold_back) && (upgrades || new_lines.iter().any(may_replace))
            || earlier().next().is_some() && new_lines.iter().any(is_option);
        if is_order_relevant
            || new_lines
                .iter()
                .any(|line| line.ends_with(".whl") || line.ends_with(".tar.gz"))
        {
            return false;
        }
        let is_later = earlier().next().is_some();
        for line in new_lines.iter().filter(|line| *line != "pip") {
            let (is_editable, target) = (line.starts_with("-e "), line.trim_prefix("-e "));
            let (directory, extras) = target
                .trim_suffix("]")
                .split_once('[')
                .unwrap_or((target, ""));
            if directory.starts_with('.') {
                let extras = Vec::from_iter(
                    extras
                        .split_terminator(',')
                        .map(|extra| extra.trim().to_owned()),
                );
                self.add_project(
                    if directory == "./" { "." } else { directory },
                    &extras,
                    is_editable,
                );
            } else if line.starts_with("-r ") && !is_tool_extra(line.trim_suffix(".txt")) {
                push_once(&mut self.runtime, line.clone());
            } else {
                if is_later && line.contains("==") && !line.contains([';', '[', '*']) {
                    push_once(&mut self.pins, line.clone());
                }
                push_once(&mut self.tools, line.clone());
            }
        }
        true
    }
}

/// Returns the arguments after `install` if a command is one of the ways to call `pip install`.
pub fn install_args<S: AsRef<str>>(command: &[S]) -> Option<&[S]> {
    let position = command.iter().position(|word| word.as_ref() == "install")?;
    let program: Vec<&str> = command[..position].iter().map(AsRef::as_ref).collect();
    let is_pip = match program[..] {
        ["uv", "pip"] => true,
        [pip] => pip.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == "pip",
        [python, ref options @ .., "-m" | "-Im", "pip"] => {
            python.starts_with("python") && options.iter().all(|option| option.starts_with('-'))
        }
        _ => false,
    };
    is_pip.then_some(&command[position + 1..])
}

/// Converts the arguments of `pip install` to the lines of a requirements file.
fn lines(args: &[String], cwd: &str) -> Result<Vec<String>, UnsupportedOption> {
    let is_among = |list: &str, option: &str| list.split_whitespace().any(|known| known == option);
    let mut lines = Vec::new();
    let mut args = args.iter();
    while let Some(arg) = args.next() {
        if !arg.starts_with('-') {
            lines.push(located(arg, cwd));
            continue;
        }
        if is_among(NO_EFFECT, arg) {
            continue;
        }
        if matches!(arg.as_str(), "--pre" | "--no-index") {
            lines.push(arg.clone());
            continue;
        }
        let (option, attached) = match arg.split_once('=') {
            Some((option, value)) if arg.starts_with("--") => (option, value),
            _ if arg.starts_with("--") => (arg.as_str(), ""),
            _ => arg.split_at_checked(2).unwrap_or((arg, "")),
        };
        let unsupported = || UnsupportedOption(option.to_owned());
        let mut value = || match attached.trim() {
            "" => args.next().cloned().ok_or_else(unsupported),
            attached => Ok(attached.to_owned()),
        };
        let in_cwd = |file: String| shell::quote([in_directory(&file, cwd)]);
        match option {
            "-r" | "--requirement" | "--requirements" => {
                lines.push(format!("-r {}", in_cwd(value()?)))
            }
            "-c" | "--constraint" | "--constraints" => {
                lines.push(format!("-c {}", in_cwd(value()?)))
            }
            "-e" | "--editable" => lines.push(format!("-e {}", located(&value()?, cwd))),
            _ if is_among(FILE_OPTIONS, option) => {
                lines.push(format!("{option} {}", shell::quote([value()?])));
            }
            _ if is_among(NO_EFFECT_WITH_VALUE, option) => drop(value()?),
            _ => return Err(unsupported()),
        }
    }
    Ok(lines)
}

/// Returns a requirement with its path, if it is one, made relative to the manifest.
fn located(requirement: &str, cwd: &str) -> String {
    if !requirement.starts_with('.') {
        return requirement.to_owned();
    }
    let (path, extras) = requirement.split_at(requirement.find('[').unwrap_or(requirement.len()));
    match in_directory(path, cwd) {
        path if path.starts_with('.') => format!("{path}{extras}"),
        path => format!("./{path}{extras}"),
    }
}

fn in_directory(path: &str, directory: &str) -> String {
    if path.contains("://") || matches!(directory, "" | ".") {
        return path.to_owned();
    }
    match paths::text(&paths::normalize(&Path::new(directory).join(path))) {
        path if path.is_empty() => ".".to_owned(),
        path => path.replace('\\', "/"),
    }
}

fn push_once(list: &mut Vec<String>, entry: String) {
    if !list.contains(&entry) {
        list.push(entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn install(packages: &mut Packages, command: &str, cwd: &str) -> Result<(), UnsupportedOption> {
        let words = shlex::split(command).unwrap();
        packages.add_install(install_args(&words).unwrap(), cwd)
    }

    #[test]
    fn the_project_is_lowered_but_its_tools_are_not() {
        let mut packages = Packages::default();
        install(
            &mut packages,
            "pip3 install -qq -e..[cli,tests] -r dev.txt a==1",
            "docs",
        )
        .unwrap();
        install(&mut packages, "uv pip install --timeout 5 b==2 'c<3'", ".").unwrap();
        assert_eq!(packages.runtime, ["-e .[cli]"]);
        assert_eq!(
            packages.tools,
            [".[tests]", "-r docs/dev.txt", "a==1", "b==2", "c<3"]
        );
        assert_eq!(packages.pins, ["b==2"]);
    }

    #[test]
    fn an_unknown_option_adds_nothing() {
        let mut packages = Packages::default();
        let result = install(&mut packages, "python -m pip install a --target=lib", ".");
        assert_eq!(result, Err(UnsupportedOption("--target".into())));
        assert_eq!(packages, Packages::default());
    }
}
