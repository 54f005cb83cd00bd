//! Reads what `setup.cfg` and `setup.py` say about tests, without running anything.

use std::path::Path;

use indexmap::IndexMap;

use crate::base::{ini, text};
use crate::python::Specifier;

/// The lines of each list are as they were written, and need not be valid requirements.
#[derive(Debug, Default)]
pub struct Setuptools {
    pub requires: Vec<String>,
    pub extras: IndexMap<String, Vec<String>>,
    pub tests_require: Vec<String>,
    pub requires_python: Option<Specifier>,
}

impl Setuptools {
    pub fn read(root: &Path) -> Self {
        let mut this = Self::default();
        if let Ok(file) = text::read(&root.join("setup.cfg"), "setup.cfg") {
            this.read_config(&file.text);
        }
        if let Ok(file) = text::read(&root.join("setup.py"), "setup.py") {
            this.read_script(&tokens(&file.text));
        }
        this
    }

    fn read_config(&mut self, text: &str) {
        let sections = ini::parse(text);
        let option = |key: &str| sections.get("options")?.get(key);
        let lines = |value: &String| Vec::from_iter(value.lines().map(str::to_owned));
        self.requires = option("install_requires").map(lines).unwrap_or_default();
        self.tests_require = option("tests_require").map(lines).unwrap_or_default();
        self.requires_python = option("python_requires").and_then(|range| range.parse().ok());
        let extras = sections.get("options.extras_require").into_iter().flatten();
        self.extras = extras
            .map(|(name, value)| (name.clone(), lines(value)))
            .collect();
    }

    fn read_script(&mut self, tokens: &[Token<'_>]) {
        let strings_of = |name| strings(last_value(tokens, name), tokens, 0);
        self.requires.extend(strings_of("install_requires"));
        self.tests_require.extend(strings_of("tests_require"));
        if let [range] = &strings_of("python_requires")[..] {
            self.requires_python = range.parse().ok();
        }
        let mut table = last_value(tokens, "extras_require");
        let mut variable = None;
        if let [Token::Name(name)] = table {
            variable = Some(*name);
            table = first_value(tokens, name);
        }
        // The table is written as `{"test": [...]}` or as `dict(test=[...])`.
        let mut rest = match table {
            [Token::Sign('{'), rest @ ..] | [Token::Name("dict"), _, rest @ ..] => rest,
            _ => &[],
        };
        while let [
            Token::Text(key) | Token::Name(key),
            Token::Sign(':' | '='),
            after @ ..,
        ] = rest
        {
            let value = expression(after);
            let lines = strings(value, tokens, 0);
            self.extras.insert((*key).to_owned(), lines);
            rest = after.get(value.len() + 1..).unwrap_or_default();
        }
        // More entries may be added with `extras["test"] = [...]`.
        for at in 0..tokens.len() {
            if let [
                Token::Name(name),
                Token::Sign('['),
                Token::Text(key),
                after @ ..,
            ] = &tokens[at..]
                && let [Token::Sign(']'), Token::Sign('='), after @ ..] = after
                && Some(*name) == variable
            {
                let lines = strings(expression(after), tokens, 0);
                self.extras.insert((*key).to_owned(), lines);
            }
        }
    }
}

#[derive(Debug, PartialEq)]
enum Token<'a> {
    Name(&'a str),
    /// A string, without its quotes.
    Text(&'a str),
    Sign(char),
}

/// Splits Python code into tokens. A line break outside of all brackets becomes `;`.
fn tokens(code: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut depth = 0_usize;
    let mut rest = code;
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        match first {
            '#' => length = rest.find('\n').unwrap_or(rest.len()),
            '\'' | '"' => {
                let is_triple = rest.starts_with("'''") || rest.starts_with("\"\"\"");
                let (quote, body) = rest.split_at(if is_triple { 3 } else { 1 });
                let mut is_escaped = false;
                let end = body.char_indices().find(|&(at, c)| {
                    let is_end = !is_escaped && body[at..].starts_with(quote);
                    is_escaped = !is_escaped && c == '\\';
                    is_end
                });
                let Some((end, _)) = end else { break };
                tokens.push(Token::Text(&body[..end]));
                length = end + 2 * quote.len();
            }
            '\n' if depth == 0 => tokens.push(Token::Sign(';')),
            _ if first.is_whitespace() => {}
            _ if is_in_name(first) => {
                length = rest.find(|c| !is_in_name(c)).unwrap_or(rest.len());
                tokens.push(Token::Name(&rest[..length]));
            }
            sign => {
                depth += usize::from("([{".contains(sign));
                depth = depth.saturating_sub(")]}".contains(sign).into());
                tokens.push(Token::Sign(sign));
            }
        }
        rest = &rest[length..];
    }
    tokens
}

/// Returns the tokens of the expression with which `tokens` starts.
fn expression<'t, 'a>(tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    let mut depth = 0;
    let end = tokens.iter().position(|token| {
        match token {
            Token::Sign('(' | '[' | '{') => depth += 1,
            Token::Sign(')' | ']' | '}') => depth -= 1,
            _ => {}
        }
        depth < 0 || depth == 0 && matches!(token, Token::Sign(',' | ';'))
    });
    &tokens[..end.unwrap_or(tokens.len())]
}

/// Returns the positions of the values that `name = ...` and `"name": ...` give.
fn assignments(tokens: &[Token<'_>], name: &str) -> impl DoubleEndedIterator<Item = usize> {
    let pairs = tokens.windows(2).enumerate();
    pairs.filter_map(move |(at, pair)| match pair {
        [Token::Name(key), Token::Sign('=')] | [Token::Text(key), Token::Sign(':')] => {
            (*key == name).then_some(at + 2)
        }
        _ => None,
    })
}

fn first_value<'t, 'a>(tokens: &'t [Token<'a>], name: &str) -> &'t [Token<'a>] {
    let at = assignments(tokens, name).next();
    at.map_or(&[], |at| expression(&tokens[at..]))
}

fn last_value<'t, 'a>(tokens: &'t [Token<'a>], name: &str) -> &'t [Token<'a>] {
    let at = assignments(tokens, name).next_back();
    at.map_or(&[], |at| expression(&tokens[at..]))
}

/// Returns the strings of an expression that is made of lists, variables and `+`. Any other
/// expression gives none, because its strings may be the names of files.
fn strings(value: &[Token<'_>], all: &[Token<'_>], depth: usize) -> Vec<String> {
    /// How many variables of one expression are looked up, and how many levels deep.
    const MAX_VARIABLES: usize = 8;
    const MAX_DEPTH: usize = 2;
    let is_computed = |pair: &[Token<'_>]| {
        matches!(
            pair,
            [
                Token::Name(_),
                Token::Sign('(' | '[' | '.') | Token::Text(_)
            ] | [
                Token::Text(_),
                Token::Sign('.' | '%') | Token::Name(_) | Token::Text(_)
            ]
        )
    };
    if value.windows(2).any(is_computed) {
        return Vec::new();
    }
    let mut found = Vec::new();
    let mut variables = 0;
    for token in value {
        match token {
            Token::Text(text) => found.extend(text.lines().map(|line| line.trim().to_owned())),
            Token::Name(name) if depth < MAX_DEPTH && variables < MAX_VARIABLES => {
                variables += 1;
                found.extend(strings(first_value(all, name), all, depth + 1));
            }
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(code: &str) -> Setuptools {
        let mut setuptools = Setuptools::default();
        setuptools.read_script(&tokens(code));
        setuptools
    }

    #[test]
    fn lists_are_found_behind_variables_but_not_behind_calls() {
        let setuptools = read(
            "'''It's tests_require = ['no'].'''\nbase = ['a', # 'no'\n 'b>=1']\n\
             extras_require = {'test': base + ['c'], 'doc': read('doc.txt'),}\n\
             extras_require['all'] = ['d']\n\
             setup(tests_require=base, extras_require=extras_require, python_requires='>=3.8')",
        );
        assert_eq!(setuptools.tests_require, ["a", "b>=1"]);
        assert_eq!(setuptools.extras["test"], ["a", "b>=1", "c"]);
        assert!(setuptools.extras["doc"].is_empty());
        assert_eq!(setuptools.extras["all"], ["d"]);
        assert_eq!(setuptools.requires_python.unwrap().to_string(), ">=3.8");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_line_comes_from_the_code(
            code in r#"(tests_require=|extras_require=|a|é|'''|[-'"\\#=:,(){}\[\]\n]){0,24}"#
        ) {
            let setuptools = read(&code);
            for line in setuptools.extras.values().flatten().chain(&setuptools.tests_require) {
                prop_assert!(code.contains(line));
            }
        }
    }
}
