//! Finds the version specifier of a requirement in its file, and gives it a new lower bound.

use std::ops::Range;

use pep440_rs::VersionSpecifier;

use super::cannot_change;
use crate::base::diagnostic::{Result, Span};
use crate::deps::requirements::DeclaredRequirement;
use crate::python::{Specifier, Version};

/// The text of a requirement in its file, from its name to the end of its version specifier.
pub struct RequirementText<'a> {
    declared: &'a DeclaredRequirement,
    pub range: Range<usize>,
    clauses: Vec<Clause<'a>>,
}

/// One comma-separated part of a version specifier, such as `>= 1.2`.
struct Clause<'a> {
    /// The position of the clause in the file, in bytes.
    range: Range<usize>,
    operator: &'a str,
    /// The whitespace between the operator and the version.
    gap: &'a str,
    version: &'a str,
}

impl<'a> RequirementText<'a> {
    /// Finds the text of `declared` in its file. Fails if the text is not there, or if it cannot be
    /// edited safely.
    pub fn find(declared: &'a DeclaredRequirement) -> Result<Self> {
        let DeclaredRequirement {
            origin,
            requirement,
            ..
        } = declared;
        let (Some(name), None) = (&requirement.name, &requirement.url) else {
            return Err(cannot_change(declared, "it comes from a URL or a path"));
        };
        let not_found = || cannot_change(declared, "it is not written here");
        let (file, text) = (origin.source.text.as_str(), origin.text());
        let is_opening = |c| is_blank(c) || is_quote(c);
        let found = name
            .find_in(text)
            .next()
            .filter(|found| text[..found.start].chars().all(is_opening));
        let found = found.ok_or_else(not_found)?;

        let mut rest = &text[found.end..];
        if let Some(extras) = rest.trim_start_matches(is_blank).strip_prefix('[') {
            rest = extras.split_once(']').ok_or_else(not_found)?.1;
        }
        let end_of_name = origin.range.end - rest.len();
        let rest = rest.trim_start_matches(|c| is_blank(c) || c == '(');
        let ends_specifier = |&(at, c): &(usize, char)| {
            is_quote(c) || ";)#".contains(c) || (c == '-' && rest[..at].ends_with(is_blank))
        };
        let specifier_end = rest.char_indices().find(ends_specifier);
        let specifier = &rest[..specifier_end.map_or(rest.len(), |(at, _)| at)];
        let mut start = origin.range.end - rest.len();
        let mut clauses = Vec::new();
        for piece in specifier.split(',') {
            clauses.extend(Clause::new(piece, start));
            start += piece.len() + 1;
        }

        if clauses
            .iter()
            .any(|clause| clause.is_variable() && !clause.operator.starts_with(['<', '!']))
        {
            return Err(cannot_change(
                declared,
                "its bound comes from a variable or a template",
            ));
        }
        let end = clauses
            .last()
            .map_or(end_of_name, |clause| clause.range.end);
        let written = Self {
            declared,
            range: origin.range.start + found.start..end,
            clauses,
        };
        // In `setup.py`, a bare name can also be a key of `extras_require`.
        let is_key = file[end..]
            .strip_prefix(is_quote)
            .is_some_and(|after| after.trim_start().starts_with(':'));
        if is_key || !written.matches_declared() {
            return Err(not_found());
        }
        Ok(written)
    }

    pub fn origin(&self) -> &'a Span {
        &self.declared.origin
    }

    /// Returns whether the clauses in the file match the requirement that was read. They are
    /// compared one by one, because built metadata can reorder and normalize them.
    fn matches_declared(&self) -> bool {
        let declared = self.declared.requirement.specifier.to_string();
        let declared: Vec<&str> = declared.split_terminator(',').collect();
        let is_in_declared = |clause: &Clause<'_>| {
            let text = clause.text();
            let parsed = text.parse::<VersionSpecifier>().ok();
            declared
                .iter()
                .any(|other| *other == text || (parsed.is_some() && other.parse().ok() == parsed))
        };
        self.clauses.len() >= declared.len()
            && self
                .clauses
                .iter()
                .all(|clause| clause.is_variable() || is_in_declared(clause))
    }

    /// Returns the requirement's text with `version` as its floor.
    pub fn with_floor(&self, version: &Version) -> Result<String> {
        let version = &version.clone().without_local();
        if self
            .clauses
            .iter()
            .any(|clause| clause.operator.starts_with("==") && clause.floor().is_none())
        {
            return Err(cannot_change(self.declared, "it is an exact pin"));
        }
        let mut text = self.origin().source.text[self.range.clone()].to_owned();
        let comma = if text.contains(", ") { ", " } else { "," };
        let mut replace = |range: &Range<usize>, new: &str| {
            text.replace_range(
                range.start - self.range.start..range.end - self.range.start,
                new,
            );
        };
        let mut new_clauses = Vec::new();
        let bounds = self
            .clauses
            .iter()
            .filter(|clause| clause.floor().is_some());
        let highest =
            bounds.max_by_key(|clause| (clause.floor(), clause.operator.starts_with('>')));
        for clause in self
            .clauses
            .iter()
            .rev()
            .filter(|clause| !clause.is_variable())
        {
            let is_highest = highest.is_some_and(|highest| highest.range == clause.range);
            let allows = allows(&clause.text(), version);
            match clause.floor() {
                Some(floor) if !allows || (is_highest && floor != *version) => {
                    let raised = clause.with_floor(&floor, version, comma);
                    replace(&clause.range, &raised);
                    new_clauses.push(raised.replace(is_blank, ""));
                }
                _ => new_clauses.push(clause.text()),
            }
        }
        match (highest, self.clauses.first()) {
            (Some(_), _) => {}
            (None, Some(Clause { range, gap, .. })) => {
                replace(
                    &(range.start..range.start),
                    &format!(">={gap}{version}{comma}"),
                );
            }
            (None, None) => replace(&(self.range.end..self.range.end), &format!(">={version}")),
        }
        if !allows(&new_clauses.join(","), version) {
            return Err(cannot_change(
                self.declared,
                &format!("the rest of its range rules out {version}"),
            ));
        }
        Ok(text)
    }
}

impl<'a> Clause<'a> {
    /// Parses `piece`, which starts at byte `start` of the file. Returns `None` if it is blank.
    fn new(piece: &'a str, start: usize) -> Option<Self> {
        let text = piece.trim_matches(is_blank);
        let start = start + piece.len() - piece.trim_start_matches(is_blank).len();
        let (operator, rest) =
            text.split_at(text.find(|c| !"<>=!~".contains(c)).unwrap_or(text.len()));
        let (gap, version) = rest.split_at(rest.find(|c| !is_blank(c)).unwrap_or(rest.len()));
        (!text.is_empty()).then_some(Self {
            range: start..start + text.len(),
            operator,
            gap,
            version,
        })
    }

    fn text(&self) -> String {
        format!("{}{}", self.operator, self.version)
    }

    fn is_variable(&self) -> bool {
        self.version.contains(['$', '{', '%'])
    }

    /// Returns the lower bound that the clause sets, if it sets one.
    fn floor(&self) -> Option<Version> {
        match self.operator {
            ">=" | ">" | "~=" => self.version.parse().ok(),
            "==" => self.version.strip_suffix(".*")?.parse().ok(),
            _ => None,
        }
    }

    /// Returns the clause with `new` as its floor instead of `old`. The upper bound that `~=` or
    /// `==1.*` implies is kept.
    fn with_floor(&self, old: &Version, new: &Version, comma: &str) -> String {
        let (gap, length) = (self.gap, old.release().len());
        let series = match self.operator {
            "~=" => &old.release()[..length - 1],
            "==" => old.release(),
            _ => &[],
        };
        let Some((last, start)) = series.split_last() else {
            return format!(">={gap}{new}");
        };
        // The number of components after `~=` decides the upper bound, so it must stay the same.
        let numbers = new
            .release()
            .iter()
            .copied()
            .chain(std::iter::repeat(0))
            .take(length);
        let same_length = new.clone().with_release(numbers);
        if self.operator == "~="
            && same_length == *new
            && new.epoch() == old.epoch()
            && same_length.release().starts_with(series)
        {
            return format!("~={gap}{same_length}");
        }
        let upper_bound =
            Version::new(start.iter().copied().chain([last + 1])).with_epoch(old.epoch());
        format!(">={gap}{new}{comma}<{gap}{upper_bound}")
    }
}

fn allows(range: &str, version: &Version) -> bool {
    range
        .parse::<Specifier>()
        .is_ok_and(|range| range.contains(version))
}

/// Returns whether `c` is whitespace, or a backslash that continues a line.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\\'
}

fn is_quote(c: char) -> bool {
    matches!(c, '"' | '\'')
}
