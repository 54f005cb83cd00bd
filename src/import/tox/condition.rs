//! Evaluates the `condition` of `{ replace = "if" }` in tox's TOML, which is a Python expression
//! with `and`, `or`, `not`, `==` and `!=`.

use std::iter::Peekable;
use std::vec::IntoIter;

/// The most tokens in a condition. It also limits how deeply the parser calls itself.
const MAX_TOKENS: usize = 200;

#[derive(Debug, PartialEq)]
enum Token<'a> {
    Text(&'a str),
    /// A name, a keyword or an operator.
    Word(&'a str),
}

/// Returns whether the condition holds, or `None` if it is not understood. `lookup` gives the value
/// of a name such as `env.CI`. As in Python, the empty text is false.
pub fn evaluate(condition: &str, lookup: &dyn Fn(&str) -> Option<String>) -> Option<bool> {
    let tokens = tokens(condition)?.into_iter().peekable();
    let mut parser = Parser { tokens, lookup };
    let value = parser.any()?;
    parser.tokens.next().is_none().then_some(!value.is_empty())
}

fn tokens(mut rest: &str) -> Option<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    rest = rest.trim();
    while let Some(first) = rest.chars().next().filter(|_| tokens.len() < MAX_TOKENS) {
        let is_in_name = |c: char| c.is_alphanumeric() || "_.".contains(c);
        let length = match first {
            '\'' | '"' => rest[1..].find(first)? + 2,
            '=' | '!' => rest.get(..2)?.len(),
            _ if is_in_name(first) => rest.find(|c| !is_in_name(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        tokens.push(match first {
            '\'' | '"' => Token::Text(&rest[1..length - 1]),
            _ => Token::Word(&rest[..length]),
        });
        rest = rest[length..].trim_start();
    }
    rest.is_empty().then_some(tokens)
}

struct Parser<'a> {
    tokens: Peekable<IntoIter<Token<'a>>>,
    lookup: &'a dyn Fn(&str) -> Option<String>,
}

pub fn truth(holds: bool) -> String {
    if holds { "True" } else { "" }.to_owned()
}

impl<'a> Parser<'a> {
    fn take(&mut self, word: &'a str) -> bool {
        self.tokens.next_if_eq(&Token::Word(word)).is_some()
    }

    fn any(&mut self) -> Option<String> {
        let mut value = self.all()?;
        while self.take("or") {
            value = truth(!self.all()?.is_empty() || !value.is_empty());
        }
        Some(value)
    }

    fn all(&mut self) -> Option<String> {
        let mut value = self.comparison()?;
        while self.take("and") {
            value = truth(!self.comparison()?.is_empty() && !value.is_empty());
        }
        Some(value)
    }

    fn comparison(&mut self) -> Option<String> {
        if self.take("not") {
            return Some(truth(self.comparison()?.is_empty()));
        }
        let left = self.operand()?;
        Some(match (self.take("=="), self.take("!=")) {
            (false, false) => left,
            (wants_equal, _) => truth((left == self.operand()?) == wants_equal),
        })
    }

    fn operand(&mut self) -> Option<String> {
        match self.tokens.next()? {
            Token::Text(text) => Some(text.to_owned()),
            Token::Word("(") => self.any().filter(|_| self.take(")")),
            Token::Word(table) if self.take("[") => {
                let key = self.operand().filter(|_| self.take("]"))?;
                (self.lookup)(&format!("{table}.{key}"))
            }
            Token::Word(name) => (self.lookup)(name),
        }
    }
}

#[test]
fn operators_bind_as_in_python() {
    let lookup = |name: &str| name.starts_with("env.").then(|| truth(name == "env.A"));
    for (condition, expected) in [
        ("env.A or env.B and env.B", Some(true)),
        ("(env.A or env.B) and env['B']", Some(false)),
        ("not env.B == 'x'", Some(true)),
        ("env.A != \"True\"", Some(false)),
        ("env.A in 'x'", None),
        ("other", None),
    ] {
        assert_eq!(evaluate(condition, &lookup), expected, "{condition}");
    }
}
