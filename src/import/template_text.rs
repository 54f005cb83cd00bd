//! Text with placeholders, which an importer builds up and then writes as a manifest template.

use std::fmt;

use super::cellwise::is_word;
use super::draft::literal;
use crate::base::text;
use crate::manifest::template::Variable;

/// A sequence of literal text and placeholders.
///
/// Methods that search or split the text look only at its literal parts, so they never cut a
/// placeholder in two.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TemplateText {
    /// No literal part is empty, and no two literal parts are next to each other.
    parts: Vec<Part>,
    size: usize,
}

/// One part of a [`TemplateText`].
#[derive(Debug, Clone, PartialEq)]
pub enum Part {
    Literal(String),
    Placeholder(Placeholder),
}

/// A value that envgrid fills in for each cell. It displays as a template, such as `{{ args }}`.
#[derive(Debug, Clone, PartialEq)]
pub enum Placeholder {
    /// The cell's value for a key of the matrix.
    Matrix(String),
    /// One of the caller's environment variables, with the text to use if it is not set.
    EnvOr {
        name: String,
        default: TemplateText,
        /// Whether the value is split into words.
        is_split: bool,
    },
    /// A value with a fixed name, such as `{{ project.dir }}`.
    Fixed(Variable),
    /// The arguments after `--`, with the text to use if there are none.
    Args { default: TemplateText },
}

impl TemplateText {
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Returns the size to compare with a limit, in bytes. It includes placeholders and defaults.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Returns the text, or `None` if it contains a placeholder.
    pub fn as_literal(&self) -> Option<&str> {
        match self.parts.as_slice() {
            [] => Some(""),
            [Part::Literal(text)] => Some(text),
            _ => None,
        }
    }

    pub fn starts_with(&self, character: char) -> bool {
        matches!(self.parts.first(), Some(Part::Literal(text)) if text.starts_with(character))
    }

    /// Appends literal text. NUL is dropped, because no command or variable can contain it.
    pub fn push_str(&mut self, text: &str) {
        let text = text.replace('\0', "");
        self.size += text.len();
        match self.parts.last_mut() {
            Some(Part::Literal(last)) => last.push_str(&text),
            _ if text.is_empty() => {}
            _ => self.parts.push(Part::Literal(text)),
        }
    }

    pub fn push_placeholder(&mut self, placeholder: Placeholder) {
        self.size += placeholder.to_string().len();
        if let Placeholder::Args { default } | Placeholder::EnvOr { default, .. } = &placeholder {
            // A default counts twice, so that deeply nested defaults reach the size limit.
            self.size += 2 * default.size;
        }
        self.parts.push(Part::Placeholder(placeholder));
    }

    /// Joins texts, with `separator` between them.
    pub fn join(texts: impl IntoIterator<Item = Self>, separator: &str) -> Self {
        let mut joined = Self::default();
        for (index, text) in texts.into_iter().enumerate() {
            joined.push_str(if index == 0 { "" } else { separator });
            joined.append(&text);
        }
        joined
    }

    /// Returns the text as one word for a shell. It gets quotes only if a literal part needs them.
    pub fn quoted(&self) -> Self {
        let is_plain = |part: &Part| match part {
            Part::Literal(text) => is_word(text),
            Part::Placeholder(_) => true,
        };
        if !self.is_empty() && self.parts.iter().all(is_plain) {
            return self.clone();
        }
        let inner = Self::join(self.splitn(usize::MAX, '\''), r"'\''");
        Self::join(["'".into(), inner, "'".into()], "")
    }

    pub fn append(&mut self, other: &Self) {
        for part in &other.parts {
            self.push_part(part);
        }
    }

    fn push_part(&mut self, part: &Part) {
        match part {
            Part::Literal(text) => self.push_str(text),
            Part::Placeholder(placeholder) => self.push_placeholder(placeholder.clone()),
        }
    }

    /// Splits the text like [`str::splitn`].
    pub fn splitn(&self, limit: usize, separator: char) -> Vec<Self> {
        let mut pieces = Vec::new();
        let mut current = Self::default();
        for part in &self.parts {
            let Part::Literal(text) = part else {
                current.push_part(part);
                continue;
            };
            for (index, piece) in text.splitn(limit - pieces.len(), separator).enumerate() {
                if index > 0 {
                    pieces.push(std::mem::take(&mut current));
                }
                current.push_str(piece);
            }
        }
        pieces.push(current);
        pieces
    }

    /// Splits the text like [`str::split_terminator`], so that an empty last piece is left out.
    pub fn split_terminator(&self, separator: char) -> Vec<Self> {
        let mut pieces = self.splitn(usize::MAX, separator);
        pieces.pop_if(|last| last.is_empty());
        pieces
    }

    pub fn trim(&self) -> Self {
        self.trim_with(str::trim_start, str::trim_end)
    }

    pub fn trim_start_matches(&self, characters: &[char]) -> Self {
        self.trim_with(|text| text.trim_start_matches(characters), |text| text)
    }

    fn trim_with(&self, start: impl Fn(&str) -> &str, end: impl Fn(&str) -> &str) -> Self {
        let mut trimmed = Self::default();
        for (index, part) in self.parts.iter().enumerate() {
            let Part::Literal(text) = part else {
                trimmed.push_part(part);
                continue;
            };
            let is_last = index + 1 == self.parts.len();
            let text = if index == 0 { start(text) } else { text };
            trimmed.push_str(if is_last { end(text) } else { text });
        }
        trimmed
    }

    /// Returns the text with each [`Placeholder::Args`] replaced by its default.
    pub fn without_args(&self) -> Self {
        let mut text = Self::default();
        for part in &self.parts {
            match part {
                Part::Placeholder(Placeholder::Args { default }) => {
                    text.append(&default.without_args());
                }
                other => text.push_part(other),
            }
        }
        text
    }

    /// Returns the text as a template for the manifest.
    pub fn to_template(&self) -> String {
        self.to_template_with(str::to_owned)
    }

    /// Returns the text as a template for the manifest, with `escape` applied to each literal part.
    pub fn to_template_with(&self, escape: impl Fn(&str) -> String) -> String {
        self.write(|text| literal(&escape(text)))
    }

    /// Returns the template in which `write_literal` writes each literal part.
    fn write(&self, write_literal: impl Fn(&str) -> String) -> String {
        let mut template = String::new();
        for part in &self.parts {
            match part {
                Part::Literal(text) => template += &write_literal(text),
                Part::Placeholder(placeholder) => {
                    // These characters would change the meaning of the braces that follow them.
                    if let Some(last) = template.chars().last().filter(|c| "${".contains(*c)) {
                        template.pop();
                        template += &format!("{{{{ \"{last}\" }}}}");
                    }
                    template += &placeholder.to_string();
                }
            }
        }
        template
    }

    /// Returns the text as the default of a placeholder, which two closing braces would end.
    fn to_default(&self) -> String {
        self.write(|text| text::join(text.split("}}").map(literal), "{{ \"}}\" }}"))
    }
}

impl From<&str> for TemplateText {
    fn from(literal: &str) -> Self {
        let mut text = Self::default();
        text.push_str(literal);
        text
    }
}

impl From<Placeholder> for TemplateText {
    fn from(placeholder: Placeholder) -> Self {
        let mut text = Self::default();
        text.push_placeholder(placeholder);
        text
    }
}

/// Unlike [`TemplateText::to_template`], this does not escape `{{` in the literal parts.
impl fmt::Display for TemplateText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.iter().try_for_each(|part| match part {
            Part::Literal(text) => f.write_str(text),
            Part::Placeholder(placeholder) => placeholder.fmt(f),
        })
    }
}

impl fmt::Display for Placeholder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Matrix(key) => write!(f, "{{{{ matrix.{key} }}}}"),

            Self::EnvOr {
                name,
                default,
                is_split,
            } => {
                let split = if *is_split { "split " } else { "" };
                write!(f, "{{{{ {split}env.{name}:{} }}}}", default.to_default())
            }
            Self::Fixed(variable) => variable.fmt(f),
            Self::Args { default } if default.is_empty() => f.write_str("{{ args }}"),
            Self::Args { default } => write!(f, "{{{{ args:{} }}}}", default.trim().to_default()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splitting_and_trimming_leave_placeholders_whole() {
        let mut text = TemplateText::from(" A = {{ ");
        text.push_placeholder(Placeholder::Args {
            default: " x=y\n".into(),
        });
        text.push_str("=z \n");

        let [name, value] = &text.splitn(2, '=')[..] else {
            panic!("expected two pieces");
        };
        assert_eq!(name.trim().as_literal(), Some("A"));
        assert_eq!(value.trim().to_template(), r#"{{ "{{" }} {{ args:x=y }}=z"#);
        assert_eq!(text.split_terminator('\n').len(), 1);
        assert_eq!(value.without_args().as_literal(), Some(" {{  x=y\n=z \n"));
    }
}
