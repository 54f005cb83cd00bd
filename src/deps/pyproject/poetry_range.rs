//! Converts Poetry's version ranges, such as `^1.2` and `~1.2 || >=2`, to standard ones.

use std::str::FromStr;

use crate::base::text;
use crate::python::{ParseError, Specifier, Version};

const OPERATOR_CHARACTERS: [char; 6] = ['<', '>', '=', '!', '~', '^'];

/// A union of standard ranges. It has at least one.
#[derive(Debug)]
pub struct Range(Vec<Specifier>);

impl FromStr for Range {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.replace("||", "|");
        text.split('|')
            .map(parse_intersection)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

/// Parses clauses that are separated by commas or spaces.
fn parse_intersection(text: &str) -> Result<Specifier, ParseError> {
    let mut clauses = Vec::new();
    let mut clause = String::new();
    for word in text.split([',', ' ']).filter(|word| !word.is_empty()) {
        clause += word;
        if !word.ends_with(OPERATOR_CHARACTERS) {
            clauses.push(standard_clause(&std::mem::take(&mut clause)));
        }
    }
    clauses.push(clause);
    clauses.join(",").parse()
}

/// Returns the standard form of a clause. An invalid clause stays invalid.
fn standard_clause(clause: &str) -> String {
    let version = clause.trim_start_matches(OPERATOR_CHARACTERS);
    let operator = &clause[..clause.len() - version.len()];
    let series = version.trim_end_matches(['*', 'x', 'X', '.']);
    let is_series = series.is_empty() || version[series.len()..].starts_with('.');
    let version = if is_series { series } else { version };
    let up_to_next = |position: fn(&[u64]) -> usize| {
        let parsed = version.parse::<Version>().ok()?;
        let mut next = parsed.release().to_vec();
        let position = position(&next).min(next.len() - 1);
        next[position] = next[position].checked_add(1)?;
        next[position + 1..].fill(0);
        Some(format!(
            ">={version},<{}",
            Version::new(next).with_epoch(parsed.epoch())
        ))
    };
    let wildcard = if is_series { ".*" } else { "" };
    match operator {
        _ if version.is_empty() => Some(String::new()),
        "^" => up_to_next(|release| release.iter().take_while(|part| **part == 0).count()),
        "~" => up_to_next(|_| 1),
        "" | "=" | "==" => Some(format!("=={version}{wildcard}")),
        "!=" | "<>" => Some(format!("!={version}{wildcard}")),
        _ => Some(format!("{operator}{version}")),
    }
    .unwrap_or_else(|| clause.to_owned())
}

/// Returns the operator and the version of each clause.
fn clauses(range: &Specifier) -> Vec<(String, String)> {
    let split = |clause: &str| {
        let version = clause.trim_start_matches(OPERATOR_CHARACTERS);
        (
            clause[..clause.len() - version.len()].to_owned(),
            version.to_owned(),
        )
    };
    range
        .to_string()
        .split(',')
        .filter(|clause| !clause.is_empty())
        .map(split)
        .collect()
}

/// Returns the upper bound of a range, and whether the range includes it.
pub fn ceiling(range: &Specifier) -> Option<(Version, bool)> {
    let bounds = clauses(&range.without_floor())
        .into_iter()
        .filter(|(operator, _)| operator != "!=");
    bounds
        .filter_map(|(operator, version)| Some((version.parse().ok()?, operator != "<")))
        .min()
}

impl Range {
    /// Returns the narrowest standard range that covers the union.
    pub fn hull(&self) -> Result<Specifier, ParseError> {
        if let [only] = self.0.as_slice() {
            return Ok(only.clone());
        }
        let floors: Option<Vec<_>> = self.0.iter().map(Specifier::floor).collect();
        let ceilings: Option<Vec<_>> = self.0.iter().map(ceiling).collect();
        let floor = floors
            .into_iter()
            .flatten()
            .min()
            .map(|version| format!(">={version}"));
        let ceiling = ceilings.into_iter().flatten().max();
        let ceiling = ceiling.map(|(version, is_included)| {
            format!("{}{version}", if is_included { "<=" } else { "<" })
        });
        text::join(floor.into_iter().chain(ceiling), ",").parse()
    }

    /// Returns the ranges of a real union, and nothing for a single range.
    pub fn alternatives(self) -> Vec<Specifier> {
        if self.0.len() > 1 { self.0 } else { Vec::new() }
    }

    /// Returns a marker that is true for these versions of Python, or `None` if all are included.
    pub fn python_marker(&self) -> Option<String> {
        let compare = |(operator, version): (String, String)| {
            let has_patch = version.trim_end_matches(".*").split('.').count() > 2;
            let is_full = has_patch || operator == ">" || operator == "<=";
            let variable = if is_full {
                "python_full_version"
            } else {
                "python_version"
            };
            format!("{variable} {operator} \"{version}\"")
        };
        let all = |range: &Specifier| {
            (!range.is_empty())
                .then(|| text::join(clauses(range).into_iter().map(compare), " and "))
        };
        Some(
            self.0
                .iter()
                .map(all)
                .collect::<Option<Vec<_>>>()?
                .join(" or "),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_becomes_a_standard_range() {
        for (written, standard) in [
            ("^1.2.3", ">=1.2.3,<2.0.0"),
            ("^0.2.3", ">=0.2.3,<0.3.0"),
            ("^0.0.3", ">=0.0.3,<0.0.4"),
            ("^0.0", ">=0.0,<0.1"),
            ("^0", ">=0,<1"),
            ("^2.0b1", ">=2.0b1,<3.0"),
            ("~1.2.3", ">=1.2.3,<1.3.0"),
            ("~1", ">=1,<2"),
            ("~=1.2", "~=1.2"),
            ("*", ""),
            ("1.2.x", "==1.2.*"),
            ("1.2", "==1.2"),
            (">= 1.2 < 2, != 1.5", ">=1.2,<2,!=1.5"),
            ("^1.2 || ^3", ">=1.2,<4"),
            ("1.0 | 1.4", ">=1.0,<=1.4"),
            ("<1 || >=2", ""),
        ] {
            let range: Range = written.parse().unwrap();
            assert_eq!(range.hull().unwrap().to_string(), standard, "{written}");
        }
        for invalid in ["^one", ">=", "latest"] {
            assert!(invalid.parse::<Range>().is_err(), "{invalid}");
        }
    }

    #[test]
    fn a_range_of_pythons_becomes_a_marker() {
        let marker = |text: &str| text.parse::<Range>().unwrap().python_marker();
        assert_eq!(
            marker("~3.8 || >=3.10.2").unwrap(),
            r#"python_version >= "3.8" and python_version < "3.9" or python_full_version >= "3.10.2""#
        );
        assert_eq!(marker("*"), None);
    }
}
