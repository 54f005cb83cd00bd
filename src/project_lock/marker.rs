//! Evaluates the markers of a lock, which can ask whether an extra or a group is selected.

use std::collections::BTreeSet;

use crate::python::marker::Environment;
use crate::python::{Marker, Name, ParseError};

/// The extras and dependency groups that are selected.
#[derive(Debug)]
pub enum Chosen {
    All,
    Only {
        extras: BTreeSet<Name>,
        groups: BTreeSet<Name>,
    },
}

/// Evaluates a marker that may contain `'x' in extras` and `'x' in dependency_groups` (PEP 751), or
/// `extra == 'x'`, which Poetry uses for the same purpose.
pub fn evaluate(
    text: &str,
    environment: &Environment,
    chosen: &Chosen,
) -> Result<bool, ParseError> {
    let tokens = tokens(text);
    let (mut rest, mut plain) = (tokens.as_slice(), Vec::new());
    while let Some(first) = rest.first() {
        let (name, set, wanted, length) = match *rest {
            [name, "in", set @ ("extras" | "dependency_groups"), ..] => (name, set, true, 3),
            [
                name,
                "not",
                "in",
                set @ ("extras" | "dependency_groups"),
                ..,
            ] => (name, set, false, 4),
            ["extra", operator @ ("==" | "!="), name, ..] => (name, "extras", operator == "==", 3),
            _ => {
                plain.push(*first);
                rest = &rest[1..];
                continue;
            }
        };
        let holds = match chosen {
            Chosen::All => true,
            Chosen::Only { extras, groups } => {
                let names = if set == "extras" { extras } else { groups };
                let name = name.trim_matches(['"', '\'']).parse();
                name.is_ok_and(|name: Name| names.contains(&name)) == wanted
            }
        };
        plain.push(if holds { "'a' == 'a'" } else { "'a' != 'a'" });
        rest = &rest[length..];
    }
    Ok(plain
        .join(" ")
        .parse::<Marker>()?
        .evaluate(environment, None))
}

/// Splits a marker into quoted strings, words, operators and brackets.
fn tokens(text: &str) -> Vec<&str> {
    let is_operator = |c: char| "=!<>~".contains(c);
    let (mut rest, mut tokens) = (text.trim(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' | '\'' => rest[1..].find(first).map(|end| end + 2),
            _ if is_operator(first) => rest.find(|c| !is_operator(c)),
            _ if Name::is_name_char(first) => rest.find(|c| !Name::is_name_char(c)),
            _ => Some(first.len_utf8()),
        };
        let (token, after) = rest.split_at(length.unwrap_or(rest.len()));
        tokens.push(token);
        rest = after.trim_start();
    }
    tokens
}

#[test]
fn extras_and_groups_are_sets() {
    let names = |names: &[&str]| names.iter().map(|name| name.parse().unwrap()).collect();
    let chosen = Chosen::Only {
        extras: names(&["a", "b-c"]),
        groups: names(&["dev"]),
    };
    let environment = [("os_name".into(), "posix".into())].into();
    for (marker, expected) in [
        ("extra == 'a' and extra==\"B_c\"", true),
        ("extra != 'a'", false),
        ("'dev' in extras", false),
        ("'dev' in dependency_groups and (os_name=='posix')", true),
        (
            "'dev' not in dependency_groups or os_name == \"'a' in extras\"",
            false,
        ),
    ] {
        assert_eq!(
            evaluate(marker, &environment, &chosen),
            Ok(expected),
            "{marker}"
        );
    }
}
