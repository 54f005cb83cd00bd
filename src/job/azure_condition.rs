//! Evaluates Azure's `condition` expressions with the variables of one matrix leg.

const MAX_DEPTH: usize = 32;

/// Looks up a variable by name, and returns `None` if its value is unknown.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Returns whether a step with this condition runs, given whether the earlier steps `succeeded`.
/// Returns `None` if the condition is invalid, or depends on values that only a real run has.
pub fn evaluate(text: &str, succeeded: bool, variables: Variables) -> Option<bool> {
    let mut parser = Parser {
        rest: text,
        succeeded,
        variables,
    };
    let term = parser.term(0)?;
    term.truth().filter(|_| parser.rest.trim().is_empty())
}

/// The value of an expression.
enum Term {
    /// A string. It is kept in lower case, because all comparisons ignore case.
    Text(String),
    Boolean(bool),
    Unknown,
}

impl Term {
    fn truth(&self) -> Option<bool> {
        match self {
            Self::Text(text) => Some(!text.is_empty()),
            Self::Boolean(value) => Some(*value),
            Self::Unknown => None,
        }
    }

    fn text(&self) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.clone()),
            Self::Boolean(value) => Some(value.to_string()),
            Self::Unknown => None,
        }
    }

    /// Compares two values. As in Azure, the right one is converted to the type of the left one.
    fn equals(&self, other: &Self) -> Option<bool> {
        match self {
            Self::Boolean(value) => Some(*value == other.truth()?),
            _ => Some(self.text()? == other.text()?),
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    succeeded: bool,
    variables: Variables<'a>,
}

impl Parser<'_> {
    /// Consumes `symbol` if it comes next after any whitespace, and returns whether it did.
    fn take(&mut self, symbol: char) -> bool {
        self.rest
            .trim_start()
            .strip_prefix(symbol)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    /// Parses and evaluates one expression. Returns `None` for a syntax error.
    fn term(&mut self, depth: usize) -> Option<Term> {
        if depth > MAX_DEPTH {
            return None;
        }
        if self.take('\'') {
            let mut text = String::new();
            loop {
                let (piece, rest) = self.rest.split_once('\'')?;
                text += piece;
                self.rest = rest.strip_prefix('\'').unwrap_or(rest);
                if !rest.starts_with('\'') {
                    return Some(Term::Text(text.to_lowercase()));
                }
                text.push('\'');
            }
        }
        let rest = self.rest.trim_start();
        let end = rest
            .find(|c: char| !c.is_alphanumeric() && !"._-".contains(c))
            .unwrap_or(rest.len());
        let word = rest[..end].to_lowercase();
        self.rest = &rest[end..];
        if self.take('(') {
            let mut arguments = Vec::new();
            while !self.take(')') {
                arguments.push(self.term(depth + 1)?);
                self.take(',');
            }
            return Some(
                self.call(&word, &arguments)
                    .map_or(Term::Unknown, Term::Boolean),
            );
        }
        let variable = if self.take('[') {
            let name = self.term(depth + 1)?.text();
            self.take(']')
                .then_some(name.filter(|_| word == "variables"))?
        } else {
            match word.as_str() {
                "" => return None,
                "true" | "false" => return Some(Term::Boolean(word == "true")),
                _ if word.starts_with(|c: char| c.is_ascii_digit()) => {
                    return Some(Term::Text(word));
                }
                _ => word.strip_prefix("variables.").map(str::to_owned),
            }
        };
        let value = variable.and_then(|name| (self.variables)(&name));
        Some(value.map_or(Term::Unknown, |value| Term::Text(value.to_lowercase())))
    }

    fn call(&self, function: &str, arguments: &[Term]) -> Option<bool> {
        match (function, arguments) {
            ("always" | "succeededorfailed", []) => Some(true),
            ("succeeded", []) => Some(self.succeeded),
            ("failed", []) => Some(!self.succeeded),
            ("canceled", []) => Some(false),
            ("not", [term]) => term.truth().map(|value| !value),
            ("or", _) => any(arguments.iter().map(Term::truth)),
            ("and", _) => any(arguments
                .iter()
                .map(|term| term.truth().map(|value| !value)))
            .map(|value| !value),
            ("eq" | "in", [left, others @ ..]) => {
                any(others.iter().map(|other| left.equals(other)))
            }
            ("ne" | "notin", _) => self.call("in", arguments).map(|value| !value),
            ("startswith", [text, part]) => Some(text.text()?.starts_with(&part.text()?)),
            ("endswith", [text, part]) => Some(text.text()?.ends_with(&part.text()?)),
            ("contains", [text, part]) => Some(text.text()?.contains(&part.text()?)),
            _ => None,
        }
    }
}

/// Returns true if any value is true, even if others are unknown. Otherwise, one unknown value
/// makes the result unknown.
fn any(values: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let values: Vec<_> = values.collect();
    if values.contains(&Some(true)) {
        Some(true)
    } else {
        (!values.contains(&None)).then_some(false)
    }
}
