//! Parses and fills in `{{ name }}` templates.
//!
//! Templates have no conditions or loops, because selectors do that job.

use std::fmt;
use std::str::FromStr;

use crate::base::diagnostic::{Diagnostic, Error, Result, suggestion};
use crate::base::serde_text::serde_as_text;
use crate::base::words::{self, Token};

/// The deepest nesting of defaults.
const MAX_DEPTH: usize = 32;

/// Text that may contain `{{ name }}` placeholders. It prints as it was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Template {
    text: String,
    parts: Vec<Part>,
}
serde_as_text!(Template);

/// A piece of a template, which is either literal text or a placeholder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Part {
    Text(String),
    Variable(Variable),
}

/// The value that a placeholder refers to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Variable {
    Matrix(String),
    Env(String),
    /// One of the caller's variables, with the text to use if it is not set.
    EnvOr(String, Template),
    /// The words of one of the caller's variables, split as a shell would split them.
    Split(Box<Variable>),
    Asset(String),
    /// The name of a service, and one of its values.
    Service(String, ServiceValue),
    ProjectDir,
    CellEnv,
    CellTmp,
    PythonScripts,
    PythonSitePackages,
    PythonVersion,
    PythonTag,
    PythonImplementation,
    PathSeparator,
    CellId,
    CellPlatform,
    CellDir,
    CellBuild,
    PythonExecutable,
    PythonInclude,
    PythonLibrary,
    PythonAbi,
    Args,
    /// The arguments after `--`, with the words to use if there are none.
    ArgsOr(Template),
    Jobs,
}

/// A value that steps need in order to reach a service.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ServiceValue {
    Host,
    Port,
    User,
    Password,
    Database,
    Url,
    /// The directory for the service's data.
    Dir,
}

impl ServiceValue {
    const ALL: [Self; 7] = [
        Self::Host,
        Self::Port,
        Self::User,
        Self::Password,
        Self::Database,
        Self::Url,
        Self::Dir,
    ];

    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// The variables with a fixed name, unlike `matrix.KEY`, `env.NAME` and `asset.NAME`.
const FIXED_VARIABLES: [(&str, Variable); 19] = [
    ("project.dir", Variable::ProjectDir),
    ("cell.id", Variable::CellId),
    ("cell.platform", Variable::CellPlatform),
    ("cell.dir", Variable::CellDir),
    ("cell.build", Variable::CellBuild),
    ("cell.env", Variable::CellEnv),
    ("cell.tmp", Variable::CellTmp),
    ("python.executable", Variable::PythonExecutable),
    ("python.scripts", Variable::PythonScripts),
    ("python.site-packages", Variable::PythonSitePackages),
    ("python.version", Variable::PythonVersion),
    ("python.tag", Variable::PythonTag),
    ("python.implementation", Variable::PythonImplementation),
    ("python.include", Variable::PythonInclude),
    ("python.library", Variable::PythonLibrary),
    ("python.abi", Variable::PythonAbi),
    ("path.separator", Variable::PathSeparator),
    ("args", Variable::Args),
    ("jobs", Variable::Jobs),
];

/// The reason why a template is not valid.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TemplateError {
    #[error("`{{{{` is not closed")]
    Unclosed,
    #[error("`${{{{ {0} }}}}` is GitHub's syntax")]
    GithubSyntax(String),
    #[error("unknown template value `{0}`")]
    UnknownValue(String),
    #[error("defaults are nested more than {MAX_DEPTH} deep")]
    TooDeep,
}

impl Diagnostic for TemplateError {
    fn hints(&self) -> Vec<String> {
        let escape_hint = r#"for two literal braces, write {{ "{{" }}"#.to_owned();
        match self {
            Self::Unclosed => vec![escape_hint],
            Self::TooDeep => Vec::new(),
            Self::GithubSyntax(_) => vec!["remove the `$`".into()],
            Self::UnknownValue(name) if name.starts_with("service.") => {
                let values = ServiceValue::ALL.map(ServiceValue::name).join(", ");
                vec![format!("write `service.NAME.` and then one of: {values}")]
            }
            Self::UnknownValue(name) => {
                let fixed = FIXED_VARIABLES.map(|(known, _)| known).into_iter();
                let known = fixed.chain(["matrix.KEY", "env.NAME", "asset.NAME"]);
                suggestion(name, known)
                    .into_iter()
                    .chain([escape_hint])
                    .collect()
            }
        }
    }
}

impl Template {
    /// Creates a template from text in which braces have no special meaning.
    pub fn literal(text: &str) -> Self {
        let text = text.replace("\r\n", "\n");
        Self {
            parts: vec![Part::Text(text.clone())],
            text,
        }
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// Returns the placeholders, each followed by those that it contains.
    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.parts.iter().flat_map(|part| match part {
            Part::Variable(variable) => variable.with_contained(),
            Part::Text(_) => Vec::new(),
        })
    }

    /// Returns the placeholder, if the template is nothing else.
    pub fn as_variable(&self) -> Option<&Variable> {
        match &self.parts[..] {
            [Part::Variable(variable)] => Some(variable),
            _ => None,
        }
    }

    /// Splits the template into words as a shell would, and fills in each word. A value stays in
    /// its word even if it contains spaces, unless `words` gives several for it.
    pub fn render_words(
        &self,
        mut words: impl FnMut(&Variable) -> Result<Vec<String>>,
    ) -> Result<Vec<String>> {
        let mut tokens = Vec::new();
        for part in &self.parts {
            match part {
                Part::Text(text) => tokens.extend(text.chars().map(Token::Char)),
                Part::Variable(variable) => tokens.push(Token::Placeholder(variable)),
            }
        }
        let split = words::split(tokens)
            .ok_or_else(|| Error::usage(format!("a quote is not closed in `{self}`")))?;
        let mut rendered = Vec::new();
        for word in split {
            if let [Token::Placeholder(variable)] = word[..] {
                rendered.extend(words(variable)?);
                continue;
            }
            let mut text = String::new();
            for token in word {
                match token {
                    Token::Char(character) => text.push(character),
                    Token::Placeholder(variable) => text += &words(variable)?.join(" "),
                }
            }
            rendered.push(text);
        }
        Ok(rendered)
    }

    /// Replaces each placeholder with the text that `value` returns for it.
    pub fn render(&self, mut value: impl FnMut(&Variable) -> Result<String>) -> Result<String> {
        let parts = self.parts.iter().map(|part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Variable(variable) => value(variable),
        });
        parts.collect()
    }
}

impl FromStr for Template {
    type Err = TemplateError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // The line endings in a multi-line string depend on how git checked the file out, so they
        // are normalized.
        parse(&text.replace("\r\n", "\n"), 0).map(|(template, _)| template)
    }
}

/// Parses a template, and returns it with the text that follows it. At a `depth` above zero the
/// template is a default, which ends at the `}}` of its own placeholder.
fn parse(text: &str, depth: usize) -> Result<(Template, &str), TemplateError> {
    if depth > MAX_DEPTH {
        return Err(TemplateError::TooDeep);
    }
    let mut parts = Vec::new();
    let mut literal = String::new();
    let mut rest = text;
    let is_own_end = |before: &str| depth > 0 && before.contains("}}");
    while let Some((before, inside)) = rest.split_once("{{").filter(|(s, _)| !is_own_end(s)) {
        literal += before;
        let inside = inside.trim_start();
        if let Some((quoted, after)) = quoted_text(inside) {
            literal += quoted;
            rest = after;
            continue;
        }
        let (name, after) = inside.split_once("}}").ok_or(TemplateError::Unclosed)?;
        if before.ends_with('$') {
            return Err(TemplateError::GithubSyntax(name.trim().to_owned()));
        }
        let variable;
        (variable, rest) = match with_default(inside, depth)? {
            Some(parsed) => parsed,
            None => (name.trim().parse()?, after),
        };
        parts.push(Part::Text(std::mem::take(&mut literal)));
        parts.push(Part::Variable(variable));
    }
    let (last, after, length) = if depth == 0 {
        (rest, "", text.len())
    } else {
        let (last, after) = rest.split_once("}}").ok_or(TemplateError::Unclosed)?;
        let last = last.trim_end();
        (last, after, text.len() - rest.len() + last.len())
    };
    parts.push(Part::Text(literal + last));
    parts.retain(|part| *part != Part::Text(String::new()));
    let text = text[..length].to_owned();
    Ok((Template { text, parts }, after))
}

/// Reads `"text" }}`, which stands for the text itself. Returns the text and what follows.
fn quoted_text(inside: &str) -> Option<(&str, &str)> {
    let quote = inside.chars().next().filter(|c| matches!(c, '"' | '\''))?;
    let (quoted, after) = inside[1..].split_once(quote)?;
    Some((quoted, after.trim_start().strip_prefix("}}")?))
}

/// Reads the rest of a placeholder that has a default, such as `env.NAME:text }}`. Returns `None`
/// if the placeholder has none.
fn with_default(inside: &str, depth: usize) -> Result<Option<(Variable, &str)>, TemplateError> {
    let (name, rest) = inside.split_at(inside.find([':', '}']).unwrap_or(inside.len()));
    let Some(rest) = rest.strip_prefix(':') else {
        return Ok(None);
    };
    let variable = match name.parse() {
        Ok(variable @ (Variable::Args | Variable::Env(_) | Variable::Split(_))) => variable,
        _ => return Ok(None),
    };
    let (default, after) = parse(rest.trim_start(), depth + 1)?;
    Ok(Some((variable.with_default(default), after)))
}

impl Variable {
    /// Returns whether the value is the arguments after `--`, if there are any.
    pub fn takes_args(&self) -> bool {
        matches!(self, Self::Args | Self::ArgsOr(_))
    }

    /// Returns whether the value comes from one of the caller's variables, and so may be a secret.
    pub fn is_from_caller(&self) -> bool {
        matches!(self, Self::Env(_) | Self::EnvOr(..) | Self::Split(_))
    }

    fn with_default(self, default: Template) -> Self {
        match self {
            Self::Env(name) => Self::EnvOr(name, default),
            Self::Split(inner) => Self::Split(Box::new(inner.with_default(default))),
            _ => Self::ArgsOr(default),
        }
    }

    /// Returns the placeholder itself, followed by those that it contains.
    pub fn with_contained(&self) -> Vec<&Self> {
        let mut variables = vec![self];
        match self {
            Self::EnvOr(_, default) | Self::ArgsOr(default) => {
                variables.extend(default.variables());
            }
            Self::Split(inner) => variables.extend(inner.with_contained()),
            _ => {}
        }
        variables
    }

    /// Returns the placeholder as it is written, with `show_default` writing its default.
    pub fn show_with(&self, show_default: impl Fn(&Template) -> String) -> String {
        format!("{{{{ {} }}}}", self.name(&show_default))
    }

    /// Returns the text between the braces.
    fn name(&self, show_default: &dyn Fn(&Template) -> String) -> String {
        match self {
            Self::Matrix(key) => format!("matrix.{key}"),
            Self::Asset(name) => format!("asset.{name}"),
            Self::Service(name, value) => format!("service.{name}.{}", value.name()),
            Self::Env(name) => format!("env.{name}"),
            Self::EnvOr(name, default) => format!("env.{name}:{}", show_default(default)),
            Self::ArgsOr(default) => format!("args:{}", show_default(default)),
            Self::Split(inner) => format!("split {}", inner.name(show_default)),
            fixed => FIXED_VARIABLES
                .iter()
                .filter(|(_, known)| known == fixed)
                .map(|(name, _)| *name)
                .collect(),
        }
    }
}

impl FromStr for Variable {
    type Err = TemplateError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let is_key = |key: &str| !key.is_empty() && !key.contains(char::is_whitespace);
        match name.split_once('.').filter(|(_, key)| is_key(key)) {
            Some(("matrix", key)) => Ok(Self::Matrix(key.to_owned())),
            Some(("asset", key)) => Ok(Self::Asset(key.to_owned())),
            Some(("service", key)) => {
                let (service, wanted) = key.split_once('.').unwrap_or_default();
                let value = ServiceValue::ALL
                    .into_iter()
                    .find(|value| value.name() == wanted);
                value
                    .map(|value| Self::Service(service.to_owned(), value))
                    .ok_or_else(|| TemplateError::UnknownValue(name.to_owned()))
            }
            Some(("env", key)) => Ok(Self::Env(key.to_owned())),
            Some(("split env", key)) => Ok(Self::Split(Box::new(Self::Env(key.to_owned())))),
            _ => FIXED_VARIABLES
                .into_iter()
                .find(|(known, _)| *known == name)
                .map(|(_, variable)| variable)
                .ok_or_else(|| TemplateError::UnknownValue(name.to_owned())),
        }
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.show_with(Template::to_string))
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_value_is_never_read_as_a_template(value in "[{} a-z.]{0,12}", around in "[a-z }é]{0,5}") {
            let template: Template = format!("{around}{{{{args}}}}{around}").parse().unwrap();
            prop_assert_eq!(template.render(|_| Ok(value.clone())).unwrap(), format!("{around}{value}{around}"));
        }

        #[test]
        fn a_default_ends_at_its_own_braces(default in "[a:/{][a: }]?[a/]", after in "[} a]{0,4}") {
            let text = format!("{{{{ env.A:{{{{ args:{default} }}}}/b }}}}");
            let template: Template = format!("{text}{after}").parse().unwrap();
            let shown: Vec<String> = template.variables().map(Variable::to_string).collect();
            prop_assert_eq!(shown, [text, format!("{{{{ args:{default} }}}}")]);
            prop_assert_eq!(template.render(|_| Ok(String::new())).unwrap(), after);
        }

        #[test]
        fn any_text_can_be_escaped(text in "[{}$\" a]{0,12}") {
            let template: Template = text.replace("{{", r#"{{ "{{" }}"#).parse().unwrap();
            prop_assert_eq!(template.render(|_| unreachable!()).unwrap(), text);
        }
    }
}
