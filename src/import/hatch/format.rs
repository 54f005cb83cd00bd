//! Turns hatch's context formatting, such as `{args:tests}` and `{root}`, into templates.

use indexmap::IndexMap;

use crate::base::glob;
use crate::base::host::Platform;
use crate::import::MAX_VALUE;
use crate::import::draft::literal;

/// How many levels deep hatch lets fields be nested.
const MAX_DEPTH: usize = 10;

/// The reason why a string cannot be turned into a template.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FormatError {
    #[error("a brace has no partner; write `{{{{` or `}}}}` for a literal brace")]
    UnmatchedBrace,
    #[error("the context field `{{{0}}}` is not supported")]
    UnknownField(String),
    #[error("the matrix has no variable `{0}`")]
    UnknownVariable(String),
    #[error("the variable `{0}` is filtered out, and has no default")]
    HiddenVariable(String),
    #[error("the default of `{{{0}}}` cannot be carried over")]
    Default(String),
    #[error("the context fields are nested too deeply, or give too much text")]
    TooLarge,
}

/// What a string is used as.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Usage {
    Command,
    /// The value of an environment variable.
    Variable,
    Requirement,
}

/// The values that the fields of one environment refer to.
pub struct Formatter<'a> {
    pub environment: &'a str,
    pub matrix: &'a IndexMap<String, String>,
    pub platform: Platform,
    /// The variables that the environment sets. The values are templates.
    pub variables: IndexMap<String, String>,
    /// The globs of `env-include` and `env-exclude`.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// The default for an `{args}` that has none, as a template.
    pub default_args: Option<String>,
}

enum Piece<'a> {
    Text(String),
    /// The text between a pair of braces.
    Field(&'a str),
}

impl Formatter<'_> {
    /// Returns the template for `text`.
    pub fn template(&self, text: &str, usage: Usage) -> Result<String, FormatError> {
        let mut shell_default = None;
        let template = self.nested(text, usage, 0, &mut shell_default)?;
        // The shell has to read this default, because it has a glob or a variable.
        Ok(match shell_default {
            Some(default) => {
                format!("set -- {{{{ args }}}}; [ $# -gt 0 ] || set -- {default}; {template}")
            }
            None => template,
        })
    }

    fn nested(
        &self,
        text: &str,
        usage: Usage,
        depth: usize,
        shell_default: &mut Option<String>,
    ) -> Result<String, FormatError> {
        let pieces = pieces(text)?;
        let mut template = String::new();
        for (index, piece) in pieces.iter().enumerate() {
            if depth > MAX_DEPTH || template.len() > MAX_VALUE {
                return Err(FormatError::TooLarge);
            }
            let field = match piece {
                Piece::Text(text) => {
                    template += &literal(text);
                    continue;
                }
                Piece::Field(field) => *field,
            };
            let starts_word = template.is_empty() || template.ends_with(char::is_whitespace);
            let ends_word = pieces.get(index + 1).is_none_or(
                |next| matches!(next, Piece::Text(text) if text.starts_with(char::is_whitespace)),
            );
            let is_word = usage == Usage::Command && starts_word && ends_word;
            let value = self.field(field, usage, is_word, depth, shell_default)?;
            // `${{` is GitHub's syntax, and `{{{` would be read from the left.
            if value.starts_with('{') && template.ends_with(['$', '{']) {
                return Err(FormatError::UnknownField(field.to_owned()));
            }
            template += &value;
        }
        Ok(template)
    }

    /// Returns the template for one field. `is_word` says that it stands alone in a command, where
    /// the shell would split its value into words.
    fn field(
        &self,
        field: &str,
        usage: Usage,
        is_word: bool,
        depth: usize,
        shell_default: &mut Option<String>,
    ) -> Result<String, FormatError> {
        let unknown = || FormatError::UnknownField(field.to_owned());
        let (name, data) = field.split_once(':').unwrap_or((field, ""));
        let (key, default) = match data.split_once(':') {
            Some((key, default)) => (key, Some(default)),
            None => (data, None),
        };
        let mut nested = |text| self.nested(text, usage, depth + 1, shell_default);
        // A literal brace in a default could be taken for the end of the template.
        let checked = |default: &str, template: String| {
            let has_brace = pieces(default)?
                .iter()
                .any(|piece| matches!(piece, Piece::Text(text) if text.contains(['{', '}'])));
            match has_brace {
                true => Err(FormatError::Default(field.to_owned())),
                false => Ok(template),
            }
        };
        match name {
            "args" if usage != Usage::Command => nested(data),
            "args" => {
                let default = match &self.default_args {
                    Some(default) => return Ok(format!("{{{{ args:{default} }}}}")),
                    None if data.trim().is_empty() => return Ok("{{ args }}".to_owned()),
                    None => nested(data)?,
                };
                if !data.contains(['*', '?', '[', '$', '`', '~']) {
                    return checked(data, format!("{{{{ args:{default} }}}}"));
                }
                if !is_word || *shell_default.get_or_insert(default.clone()) != default {
                    return Err(FormatError::Default(field.to_owned()));
                }
                Ok("\"$@\"".to_owned())
            }
            "env" if key.is_empty() || key.contains(['{', '}', ' ']) => Err(unknown()),
            "env" if self.variables.contains_key(key) => Ok(self.variables[key].clone()),
            "env" if self.is_hidden(key) => {
                nested(default.ok_or_else(|| FormatError::HiddenVariable(key.to_owned()))?)
            }
            "env" => {
                let split = if is_word { "split " } else { "" };
                let Some(default) = default else {
                    return Ok(format!("{{{{ {split}env.{key} }}}}"));
                };
                let plain = self.nested(default, usage.as_value(), depth + 1, &mut None)?;
                checked(default, format!("{{{{ {split}env.{key}:{plain} }}}}"))
            }
            "matrix" => match (self.matrix.get(key), default) {
                (Some(value), _) => Ok(literal(value)),
                (None, Some(default)) => nested(default),
                (None, None) => Err(FormatError::UnknownVariable(key.to_owned())),
            },
            "root" if usage == Usage::Requirement => {
                let path = self.path(".", &data.replace("uri", "real"));
                path.map(|path| path.replacen("./..", "..", 1))
                    .ok_or_else(unknown)
            }
            "root" => self.path("{{ project.dir }}", data).ok_or_else(unknown),
            "home" => match self.platform {
                Platform::Windows => self.path("{{ env.USERPROFILE }}", data),
                _ => self.path("{{ env.HOME }}", data),
            }
            .ok_or_else(unknown),
            "/" => Ok("/".to_owned()),
            ";" => Ok("{{ path.separator }}".to_owned()),
            "env_name" => Ok(literal(self.environment)),
            "env_type" => Ok("virtual".to_owned()),
            "verbosity" if data.is_empty() => Ok("0".to_owned()),
            "verbosity" if key == "flag" => {
                let level: i8 = default.unwrap_or("0").parse().map_err(|_| unknown())?;
                let letters = if level > 0 { "v" } else { "q" };
                let letters = letters.repeat(level.unsigned_abs().min(3).into());
                Ok(format!("{}{letters}", if level == 0 { "" } else { "-" }))
            }
            _ => Err(unknown()),
        }
    }

    /// Applies modifiers such as `parent:uri` to a directory. Returns `None` for an unknown one.
    fn path(&self, directory: &str, modifiers: &str) -> Option<String> {
        let mut path = directory.to_owned();
        for modifier in modifiers.split(':') {
            match modifier {
                "" | "real" => {}
                "parent" => path += "/..",
                "uri" if self.platform == Platform::Windows => path.insert_str(0, "file:///"),
                "uri" => path.insert_str(0, "file://"),
                _ => return None,
            }
        }
        Some(path)
    }

    /// Returns whether the environment's commands do not get the caller's variable `name`.
    fn is_hidden(&self, name: &str) -> bool {
        let matches = |globs: &[String]| globs.iter().any(|glob| glob::matches_name(glob, name));
        matches(&self.exclude) || !self.include.is_empty() && !matches(&self.include)
    }
}

impl Usage {
    /// Returns the usage of text that becomes a single value inside of a string with this usage.
    fn as_value(self) -> Self {
        match self {
            Self::Command => Self::Variable,
            other => other,
        }
    }
}

/// Splits a string in the way that Python's `str.format` does.
fn pieces(text: &str) -> Result<Vec<Piece<'_>>, FormatError> {
    let mut pieces = Vec::new();
    let mut plain = String::new();
    let mut rest = text;
    while let Some(at) = rest.find(['{', '}']) {
        plain += &rest[..at];
        rest = &rest[at..];
        if rest.starts_with("{{") || rest.starts_with("}}") {
            plain += &rest[..1];
            rest = &rest[2..];
            continue;
        }
        let mut depth = 0;
        let end = rest.find(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            depth <= 0
        });
        let end = end.filter(|end| *end > 0);
        let end = end.ok_or(FormatError::UnmatchedBrace)?;
        if !plain.is_empty() {
            pieces.push(Piece::Text(std::mem::take(&mut plain)));
        }
        pieces.push(Piece::Field(&rest[1..end]));
        rest = &rest[end + 1..];
    }
    plain += rest;
    pieces.extend((!plain.is_empty()).then_some(Piece::Text(plain)));
    Ok(pieces)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::manifest::template::Template;

    fn format(text: &str, usage: Usage, platform: Platform) -> Result<String, FormatError> {
        let formatter = Formatter {
            environment: "test.py3.12",
            matrix: &[("python".to_owned(), "3.12".to_owned())].into(),
            platform,
            variables: [("OWN".to_owned(), "-x -q".to_owned())].into(),
            include: Vec::new(),
            exclude: vec!["SECRET_*".to_owned()],
            default_args: None,
        };
        formatter.template(text, usage)
    }

    #[test]
    fn each_field_becomes_a_template_or_its_value() {
        for (text, expected) in [
            ("a {args:{root}/b}", "a {{ args:{{ project.dir }}/b }}"),
            ("a {env:X:} b{env:Y}", "a {{ split env.X: }} b{{ env.Y }}"),
            ("{env:OWN} {env:SECRET_A:none}", "-x -q none"),
            ("{matrix:python} {matrix:db:{env_name}}", "3.12 test.py3.12"),
            ("a{verbosity:flag} {verbosity:flag:-2} {{b}}", "a -qq {b}"),
            ("{home:parent:uri}", "file://{{ env.HOME }}/.."),
        ] {
            let template = format(text, Usage::Command, Platform::Linux);
            assert_eq!(template.as_deref(), Ok(expected));
        }
        let on_windows = |text, usage| format(text, usage, Platform::Windows).unwrap();
        assert_eq!(
            on_windows("{home:uri}", Usage::Variable),
            "file:///{{ env.USERPROFILE }}"
        );
        assert_eq!(
            on_windows("a @ {root:parent:uri}/a", Usage::Requirement),
            "a @ ../a"
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_result_is_an_error_or_a_valid_template(
            text in r#"(\{|\}|\{\{|\}\}|\{args:?|\{env:X:?|\{root\}|\{env_name\}|[ *$é"]){0,10}"#
        ) {
            if let Ok(template) = format(&text, Usage::Command, Platform::Linux) {
                prop_assert!(template.parse::<Template>().is_ok(), "{template}");
            }
        }

        #[test]
        fn escaped_text_stays_text(text in r#"[{}$" a]{0,12}"#) {
            let escaped = text.replace('{', "{{").replace('}', "}}");
            let template = format(&escaped, Usage::Command, Platform::Linux).unwrap();
            let template: Template = template.parse().unwrap();
            prop_assert_eq!(template.render(|_| unreachable!()).unwrap(), text);
        }
    }
}
