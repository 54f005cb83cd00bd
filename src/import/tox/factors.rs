//! Handles tox's environment names: the lists that generate them, and the conditions on their
//! factors. A factor is a part of a name between hyphens.

use crate::base::diagnostic::Diagnostic;
use crate::manifest::matrix::expand::MAX_CELLS;

const MAX_NAME_LENGTH: usize = 255;
/// The oldest and the newest minor version of Python 3 that an open range reaches, as in tox 4.71.
const SUPPORTED_MINORS: (usize, usize) = (11, 15);

/// The reason why a list of environment names cannot be expanded.
#[derive(Debug, thiserror::Error)]
pub enum NameListError {
    #[error("it gives more than {MAX_CELLS} environments")]
    TooManyNames,
    #[error("it gives a name of more than {MAX_NAME_LENGTH} bytes")]
    NameTooLong,
    #[error("a `{{` is not closed, or contains another `{{`")]
    UnclosedBrace,
    #[error("a `}}` has no matching `{{`")]
    UnmatchedBrace,
}

impl Diagnostic for NameListError {}

/// Returns the names that a list such as `py3{9-11}-{a,b}, lint` generates, in tox's order.
pub fn expand(list: &str) -> Result<Vec<String>, NameListError> {
    let mut names = Vec::new();
    // The beginnings of the names that the current entry of the list generates.
    let mut prefixes = vec![String::new()];
    let mut rest = list;
    loop {
        let (text, after) = rest.split_at(rest.find(['{', '}', ',', '\n']).unwrap_or(rest.len()));
        for prefix in &mut prefixes {
            *prefix += text.trim();
            if prefix.len() > MAX_NAME_LENGTH {
                return Err(NameListError::NameTooLong);
            }
        }
        if let Some(after) = after.strip_prefix('{') {
            let (group, after) = after
                .split_once('}')
                .filter(|(group, _)| !group.contains('{'))
                .ok_or(NameListError::UnclosedBrace)?;
            let choices = expand_group(group)?;
            if names.len() + prefixes.len().saturating_mul(choices.len()) > MAX_CELLS {
                return Err(NameListError::TooManyNames);
            }
            prefixes = prefixes
                .iter()
                .flat_map(|prefix| {
                    choices
                        .iter()
                        .map(move |choice| format!("{prefix}{choice}"))
                })
                .collect();
            rest = after;
        } else if after.starts_with('}') {
            return Err(NameListError::UnmatchedBrace);
        } else {
            for name in std::mem::replace(&mut prefixes, vec![String::new()]) {
                let factors: Vec<&str> = name
                    .split('-')
                    .filter(|factor| !factor.is_empty())
                    .collect();
                if !factors.is_empty() {
                    names.push(factors.join("-"));
                }
            }
            let Some(after) = after.get(1..) else {
                return Ok(names);
            };
            rest = after;
        }
    }
}

/// Returns the choices in a group such as `a,b` or `9-11`, which is given without its braces.
fn expand_group(group: &str) -> Result<Vec<String>, NameListError> {
    let mut choices = Vec::new();
    for choice in group.split(',').map(str::trim) {
        let end = |text: &str| (!text.is_empty()).then(|| text.parse()).transpose().ok();
        let ends = choice.split_once('-');
        match ends.and_then(|(from, to)| range(end(from)?, end(to)?)) {
            Some(ends) => choices.extend(numbers(ends)?.iter().map(usize::to_string)),
            None if choice.len() > MAX_NAME_LENGTH => return Err(NameListError::NameTooLong),
            None => choices.push(choice.to_owned()),
        }
        if choices.len() > MAX_CELLS {
            return Err(NameListError::TooManyNames);
        }
    }
    Ok(choices)
}

/// Returns the ends of a range. An open end, as in `10-` or `-313`, is a supported Python version.
pub fn range(from: Option<usize>, to: Option<usize>) -> Option<(usize, usize)> {
    let bound = from.or(to)?;
    let offset = if (300..400).contains(&bound) { 300 } else { 0 };
    let (oldest, newest) = SUPPORTED_MINORS;
    Some((
        from.unwrap_or(bound.min(oldest + offset)),
        to.unwrap_or(bound.max(newest + offset)),
    ))
}

/// Returns the numbers of a range, which may count down.
pub fn numbers((from, to): (usize, usize)) -> Result<Vec<usize>, NameListError> {
    match from.abs_diff(to) {
        MAX_CELLS.. => Err(NameListError::TooManyNames),
        _ if from <= to => Ok((from..=to).collect()),
        _ => Ok((to..=from).rev().collect()),
    }
}

/// Splits a line such as `py39-!lint,docs: text` into the alternatives of its condition, and its
/// text. Returns `None` if the line has no condition.
pub fn condition(line: &str) -> Option<(Vec<String>, &str)> {
    let is_condition = |text: &str| {
        let is_spaced = text
            .split([',', '{', '}'])
            .any(|part| part.trim().contains(' '));
        !is_spaced
            && !text.starts_with('-')
            && text
                .chars()
                .all(|c| c.is_alphanumeric() || "_.-!{}, ".contains(c))
    };
    let (before, after) = line.split_once(':').filter(|(before, after)| {
        is_condition(before) && after.chars().next().is_none_or(char::is_whitespace)
    })?;
    Some((expand(before).ok()?, after.trim()))
}

/// Returns a line without its condition, or `None` if the factors that `has` accepts do not meet
/// the condition.
pub fn applicable(line: &str, has: impl Fn(&str) -> bool) -> Option<&str> {
    let Some((choices, rest)) = condition(line) else {
        return Some(line);
    };
    let holds = |factor: &str| {
        factor
            .strip_prefix('!')
            .map_or_else(|| has(factor), |factor| !has(factor))
    };
    choices
        .iter()
        .any(|choice| choice.split('-').all(holds))
        .then_some(rest)
}

/// Returns the Python version that an environment's name asks for, and the name's other factors.
pub fn split_python(name: &str) -> (Option<String>, Vec<&str>) {
    let mut factors: Vec<&str> = name.split('-').collect();
    let Some(position) = factors.iter().position(|factor| python(factor).is_some()) else {
        return (None, factors);
    };
    let mut found = factors.remove(position).to_owned();
    // In `pypy-3.10`, two factors name one interpreter.
    if found == "pypy" && (factors.get(position)).is_some_and(|next| next.starts_with("3.")) {
        found += factors.remove(position);
    }
    (python(&found), factors)
}

/// Returns the Python version that a factor names. `py310`, `3.10` and `python3.10` all give
/// `3.10`. Versions such as `3.13t` and `pypy3.10` are recognised in the same way.
pub fn python(factor: &str) -> Option<String> {
    let (name, version) = factor.split_at(
        factor
            .find(|c: char| c.is_ascii_digit())
            .unwrap_or(factor.len()),
    );
    let (version, suffix) = version
        .strip_suffix('t')
        .map_or((version, ""), |version| (version, "t"));
    if !version.chars().all(|c| c.is_ascii_digit() || c == '.')
        || !(version.starts_with(['2', '3']) || factor == "pypy")
    {
        return None;
    }
    let kind = match name {
        "py" | "python" | "cpython" => "",
        "" if version.matches('.').count() == 1 => "",
        "pypy" | "graalpy" => name,
        _ => return None,
    };
    Some(match version.len() {
        0 => "pypy3".to_owned(),
        2.. if !version.contains('.') => {
            format!("{kind}{}.{}{suffix}", &version[..1], &version[1..])
        }
        _ => format!("{kind}{version}{suffix}"),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{applicable, expand};

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn groups_multiply_with_the_last_changing_fastest(groups in prop::collection::vec(prop::collection::vec("[a-c][0-9.]{0,2}", 1..4), 1..4)) {
            let list = groups.iter().map(|group| format!("{{{}}}", group.join(", "))).collect::<Vec<_>>().join("-");
            let expected = groups[1..].iter().fold(groups[0].clone(), |names, group| {
                names.iter().flat_map(|name| group.iter().map(move |factor| format!("{name}-{factor}"))).collect()
            });
            let line = format!("{list}: x");
            prop_assert!(expected.iter().all(|env| applicable(&line, |factor| env.split('-').any(|own| own == factor)) == Some("x")));
            prop_assert_eq!(applicable(&line, |factor| factor == "z"), None);
            prop_assert_eq!(expand(&list).unwrap(), expected);
        }

        #[test]
        fn any_text_gives_plain_names_or_an_error(list in "[aé1{},\n -]{0,12}") {
            for name in expand(&list).unwrap_or_default() {
                prop_assert!(!name.is_empty() && !name.contains(['{', '}', ',']), "{:?}", name);
            }
        }
    }
}
