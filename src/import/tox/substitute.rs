//! Fills in tox's `{substitutions}`, or turns them into placeholders of the manifest.

use super::config::{CORE, Written, normalize};
use super::env::{Env, Stage, sys_platform};
use super::factors;
use crate::base::diagnostic::{Error, Result};
use crate::base::paths;
use crate::import::MAX_VALUE;
use crate::import::template_text::{Placeholder, TemplateText};
use crate::manifest::template::Variable;

/// The deepest nesting of substitutions. It stops settings that refer to each other in a circle.
const MAX_DEPTH: usize = 30;
/// The most substitutions in one environment. It stops settings that multiply each other.
const MAX_SUBSTITUTIONS: usize = 5_000;

fn fixed(variable: Variable) -> TemplateText {
    Placeholder::Fixed(variable).into()
}

/// Returns whether a default spans lines. Each line may be a command, and a template cannot choose
/// between commands, so the choice is made while the file is read.
fn has_several_lines(default: &TemplateText) -> bool {
    default.splitn(2, '\n').len() > 1
}

impl Env<'_> {
    /// Counts one substitution, and fails if there are too many or if they are nested too deeply.
    pub(super) fn count(&mut self, what: &str, depth: usize) -> Result<()> {
        self.substitutions += 1;
        if depth > MAX_DEPTH || self.substitutions > MAX_SUBSTITUTIONS {
            return Err(Error::usage(format!(
                "`{what}` is defined by itself, or by too many other settings"
            )));
        }
        Ok(())
    }

    /// Replaces each substitution in `text` by its value.
    pub(super) fn substitute(&mut self, text: &str, depth: usize) -> Result<TemplateText> {
        let mut output = TemplateText::default();
        let mut rest = text;
        while let Some(start) = rest.find(['{', '\\', '[']) {
            output.push_str(&rest[..start]);
            rest = &rest[start..];
            let consumed = if rest.starts_with("\\\\") {
                output.push_str(&rest[..2]);
                2
            } else if rest.starts_with('\\') && rest[1..].starts_with(['{', '}', ':', '[', ']']) {
                output.push_str(&rest[1..2]);
                2
            } else if rest.starts_with("[]") {
                output.append(&self.arguments(TemplateText::default()));
                2
            } else if let Some(end) = closing_brace(rest) {
                self.count(&rest[..=end], depth)?;
                output.append(&self.expression(&rest[1..end], depth + 1)?);
                end + 1
            } else {
                // An unclosed brace counts towards the limit, since the search for its end is slow.
                self.substitutions += usize::from(rest.starts_with('{'));
                output.push_str(&rest[..1]);
                1
            };
            if output.size() > MAX_VALUE || self.substitutions > MAX_SUBSTITUTIONS {
                return Err(Error::usage(format!(
                    "a setting has more than {MAX_SUBSTITUTIONS} braces, or is longer than {} KiB \
                     once they are filled in",
                    MAX_VALUE >> 10
                )));
            }
            rest = &rest[consumed..];
        }
        output.push_str(rest);
        Ok(output)
    }

    /// Fills in the references in a list of names. Its other braces generate names, and stay.
    pub(super) fn substitute_in_names(&mut self, list: &str, depth: usize) -> Result<String> {
        let (mut output, mut rest) = (String::new(), list);
        while let Some(start) = rest.find('{') {
            output += &rest[..start];
            rest = &rest[start..];
            let Some(end) = closing_brace(rest) else {
                break;
            };
            let (written, inside) = (&rest[..=end], &rest[1..end]);
            let (title, key) = inside
                .trim_start_matches('[')
                .split_once(']')
                .unwrap_or((CORE, inside));
            match self.config.get(title, key).map(|entry| &entry.value) {
                Some(Written::Ini(text)) => {
                    self.count(written, depth)?;
                    output += self
                        .substitute_in_names(&self.applicable(text), depth + 1)?
                        .trim();
                }
                _ if inside.starts_with("env:") => {
                    output += &self.substitute(written, depth)?.to_string();
                }
                _ if inside.contains([':', '[']) => {
                    return Err(Error::usage(format!(
                        "the substitution `{written}` is not known"
                    )));
                }
                _ => output += written,
            }
            if output.len() > MAX_VALUE {
                return Err(Error::usage(format!(
                    "it is longer than {} KiB",
                    MAX_VALUE >> 10
                )));
            }
            rest = &rest[end + 1..];
        }
        Ok(output + rest)
    }

    /// Returns the value of `{inside}`.
    fn expression(&mut self, inside: &str, depth: usize) -> Result<TemplateText> {
        let (name, argument) = split_argument(inside);
        let default = argument.unwrap_or_default();
        Ok(match name {
            "" if argument == Some("") => match self.stage {
                Stage::Running => fixed(Variable::PathSeparator),
                _ => self.host.platform.path_separator().into(),
            },
            "/" => "/".into(),
            "posargs" => {
                let default = self.substitute(default, depth)?;
                self.arguments(default)
            }
            "env" if !default.is_empty() => {
                let (name, default) = split_argument(default);
                let name = self.text_now(name, depth)?;
                let default = self.substitute(default.unwrap_or_default(), depth)?;
                self.variable(&name, default, depth)?
            }
            // A step's output goes through a pipe, so it never has a terminal.
            "tty" => self.substitute(split_argument(default).1.unwrap_or_default(), depth)?,
            "glob" | "factor" if argument.is_some() => self.unknown(inside),
            _ => {
                let name = self.text_now(name, depth)?;
                match (self.reference(&name, depth)?, is_reference(&name), argument) {
                    (Some(value), ..) => value,
                    (None, true, Some(default)) => self.substitute(default, depth)?,
                    (None, true, None) => self.unknown(inside),
                    // Braces around anything else, such as a Python dict, are plain text.
                    (None, false, _) => {
                        let inside = self.substitute(inside, depth)?;
                        TemplateText::join(["{".into(), inside, "}".into()], "")
                    }
                }
            }
        })
    }

    fn unknown(&mut self, inside: &str) -> TemplateText {
        let written = format!("{{{inside}}}");
        self.refuse(
            &written,
            format!("the substitution `{written}` is not known"),
        );
        written.as_str().into()
    }

    /// Fills in text that is needed while the file is read, such as the name of a variable.
    pub(super) fn text_now(&mut self, text: &str, depth: usize) -> Result<String> {
        if !text.contains('{') {
            return Ok(text.to_owned());
        }
        let stage = std::mem::replace(&mut self.stage, Stage::Reading);
        let name = self.substitute(text, depth);
        self.stage = stage;
        Ok(name?.to_string())
    }

    /// Returns the value of `{posargs}`.
    pub(super) fn arguments(&mut self, default: TemplateText) -> TemplateText {
        match self.stage {
            Stage::Running if has_several_lines(&default) && !self.config.has_args => {
                if self.config.is_for_keeping {
                    let message = "the default of `{posargs}` holds several commands, so the \
                                   manifest always runs those, and takes no arguments there";
                    self.warn("{posargs", message);
                }
                default
            }
            Stage::Running if has_several_lines(&default) => Placeholder::Args {
                default: TemplateText::default(),
            }
            .into(),
            Stage::Running => Placeholder::Args { default }.into(),
            _ => default,
        }
    }

    /// Returns the value of `{env:NAME:DEFAULT}`. `set_env` comes before the caller's variables.
    pub(super) fn variable(
        &mut self,
        name: &str,
        default: TemplateText,
        depth: usize,
    ) -> Result<TemplateText> {
        if let Some(value) = self.assigned(name, depth)? {
            return Ok(value);
        }
        let set_by_tox = match name {
            "TOX_ENV_NAME" => "envname",
            "TOX_ENV_DIR" | "VIRTUAL_ENV" => "envdir",
            "TOX_WORK_DIR" => "workdir",
            _ => "",
        };
        if let Some(value) = self.built_in(set_by_tox) {
            return Ok(value);
        }
        if name.is_empty() || name.contains(|c: char| c.is_whitespace() || "{}:".contains(c)) {
            return Ok(default);
        }
        Ok(match self.stage {
            Stage::Reading => self.host.vars.get(name).map_or(default, Into::into),
            _ if has_several_lines(&default) && self.host.vars.get(name).is_none() => default,
            _ => Placeholder::EnvOr {
                name: name.to_owned(),
                default,
                is_split: false,
            }
            .into(),
        })
    }

    /// Returns the value of `{key}` or `{[section]key}`, if there is such a setting.
    fn reference(&mut self, name: &str, depth: usize) -> Result<Option<TemplateText>> {
        let config = self.config;
        let entry = match name.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((title, key)) => match (config.get(title, key), environment_of(title)) {
                (None, Some(other)) => return self.of_other(other, key, depth),
                (None, None) if title == CORE => return Ok(self.built_in(key)),
                (entry, _) => entry,
            },
            None => match self.built_in(name) {
                Some(value) => return Ok(Some(value)),
                None => (config.get(CORE, name)).or_else(|| self.entry(&normalize(name))),
            },
        };
        let value = entry.map(|entry| self.evaluate(entry, depth)).transpose()?;
        Ok(value.map(|value| value.to_text()))
    }

    /// Returns a setting that another environment inherits, or gets from a generated section.
    fn of_other(&mut self, name: &str, key: &str, depth: usize) -> Result<Option<TemplateText>> {
        let other = Env::new(name, self.config, self.host)?;
        let Some(entry) = other.entry(&normalize(key)) else {
            let is_list = [
                "deps",
                "extras",
                "commands",
                "setenv",
                "passenv",
                "dependencygroups",
            ];
            let exists = self.config.env_sections.contains_key(name);
            return Ok((exists && is_list.contains(&&*normalize(key))).then(TemplateText::default));
        };
        let mut other = Env {
            stage: self.stage,
            substitutions: self.substitutions,
            ..other
        };
        let value = other.evaluate(entry, depth)?;
        self.substitutions = other.substitutions;
        self.unsupported.extend(other.unsupported);
        Ok(Some(value.to_text()))
    }

    /// Returns one of the values that tox works out by itself.
    fn built_in(&mut self, name: &str) -> Option<TemplateText> {
        let is_running = self.stage == Stage::Running;
        let root = || match is_running {
            true => fixed(Variable::ProjectDir),
            false => ".".into(),
        };
        let python = factors::split_python(self.name).0;
        let key = normalize(name);
        let variable = match key.as_str() {
            "toxinidir" | "toxroot" => return Some(root()),
            "packageroot" | "setupdir" | "changedir" if self.entry(&key).is_none() => {
                return self.config.get(CORE, &key).is_none().then(root);
            }
            "toxworkdir" | "workdir" | "tempdir" | "distdir" => {
                let directory = match key.as_str() {
                    "tempdir" => ".tox/.tmp",
                    "distdir" => ".tox/dist",
                    _ => ".tox",
                };
                self.shared_directories
                    .extend(is_running.then_some(directory));
                return Some(TemplateText::join([root(), directory.into()], "/"));
            }
            "toxrootname" => {
                let directory = self.config.source.path.parent()?;
                return Some(paths::file_name(directory).as_str().into());
            }
            "onplatform" => return Some(sys_platform(self.host.platform).into()),
            "home" | "homedir" => {
                let name = ["HOME", "USERPROFILE"][usize::from(cfg!(windows))];
                return self.variable(name, TemplateText::default(), 0).ok();
            }
            "envname" if is_running => return Some(Placeholder::Matrix("name".into()).into()),
            "envname" => return Some(self.name.into()),
            "pydotver" if !is_running => {
                return Some(python?.trim_matches(char::is_alphabetic).into());
            }
            "pyimpl" if !is_running => {
                let is_pypy = python.is_some_and(|python| python.starts_with("pypy"));
                return Some(if is_pypy { "pypy" } else { "cpython" }.into());
            }
            // These two are the places in `install_command` for what tox installs.
            "opts" | "packages" if !is_running => return Some(TemplateText::default()),
            "envpython" if !is_running => return Some("python".into()),
            "basepython" if is_running => Variable::PythonExecutable,
            "envpython" => Variable::PythonExecutable,
            "envdir" => Variable::CellEnv,
            "envbindir" => Variable::PythonScripts,
            "envtmpdir" | "envlogdir" => Variable::CellTmp,
            "envsitepackagesdir" | "envsitepackagesdirplat" => Variable::PythonSitePackages,
            "pydotver" => Variable::PythonVersion,
            "pyimpl" => Variable::PythonImplementation,
            _ => return None,
        };
        is_running.then(|| fixed(variable))
    }
}

/// Returns the environment that a section's title names.
fn environment_of(title: &str) -> Option<&str> {
    let prefixes = ["testenv:", "env.", "tool.tox.env."];
    prefixes
        .iter()
        .find_map(|prefix| title.strip_prefix(prefix))
}

/// Returns whether text in braces has the form of a reference to a setting.
fn is_reference(name: &str) -> bool {
    let in_section = name.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    let key = in_section.map_or(name, |(_, key)| key);
    key.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && key
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

/// Splits `name:argument` at the first colon that is not escaped, or inside brackets or braces.
fn split_argument(text: &str) -> (&str, Option<&str>) {
    let mut depth = 0usize;
    for (at, character) in text.char_indices() {
        match character {
            _ if text[..at].ends_with('\\') => {}
            '{' | '[' => depth += 1,
            '}' | ']' => depth = depth.saturating_sub(1),
            ':' if depth == 0 => return (&text[..at], Some(&text[at + 1..])),
            _ => {}
        }
    }
    (text, None)
}

/// Returns the position of the `}` that closes the `{` at the start of `text`.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0usize;
    let braces = text.strip_prefix('{')?.match_indices(['{', '}']);
    for (offset, brace) in braces.filter(|(offset, _)| !text[..=*offset].ends_with('\\')) {
        match (brace, depth) {
            ("}", 0) => return Some(offset + 1),
            ("}", _) => depth -= 1,
            _ => depth += 1,
        }
    }
    None
}
