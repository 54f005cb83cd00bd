//! Finds a dependency in Poetry's tables, and changes its range in Poetry's own syntax.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Replacement, cannot_change};
use crate::base::diagnostic::Result;
use crate::deps::pyproject::poetry_range::{self, Range};
use crate::deps::requirements::DeclaredRequirement;
use crate::python::{Specifier, Version};

/// The entry of one dependency in a table of Poetry.
pub struct Entry<'a> {
    declared: &'a DeclaredRequirement,
    /// The places of the ranges that the requirement may come from, without their quotes.
    ranges: Vec<std::ops::Range<usize>>,
}

impl<'a> Entry<'a> {
    /// Returns `None` if `declared` does not come from a table of Poetry.
    pub fn find(declared: &'a DeclaredRequirement) -> Option<Self> {
        let origin = &declared.origin;
        let text = &origin.source.text;
        let document = DeTable::parse(text).ok()?;
        let poetry = document.get_ref().get("tool")?.get_ref().get("poetry")?;
        let groups = poetry
            .get_ref()
            .get("group")
            .and_then(|groups| groups.get_ref().as_table());
        let owners =
            std::iter::once(poetry).chain(groups.into_iter().flat_map(|groups| groups.values()));
        let value = owners
            .flat_map(|owner| {
                ["dependencies", "dev-dependencies"].map(|key| owner.get_ref().get(key))
            })
            .filter_map(|table| table?.get_ref().as_table())
            .flat_map(|table| table.values())
            .find(|value| value.span().start == origin.range.start)?;
        let constraints: Vec<&Spanned<DeValue<'_>>> = match value.get_ref().as_array() {
            Some(array) => array.iter().collect(),
            None => vec![value],
        };
        let place = |constraint: &Spanned<DeValue<'_>>| {
            let version = constraint.get_ref().get("version").unwrap_or(constraint);
            let written = version.get_ref().as_str()?;
            let place = version.span().start + 1..version.span().end - 1;
            let hull = written.parse::<Range>().ok()?.hull().ok()?;
            let is_declared = hull.to_string() == declared.requirement.specifier.to_string();
            (is_declared && text.get(place.clone()) == Some(written)).then_some(place)
        };
        Some(Self {
            declared,
            ranges: constraints.into_iter().filter_map(place).collect(),
        })
    }

    /// Gives the range a new floor and further clauses.
    pub(super) fn replace(&self, floor: Option<&Version>, clauses: &[&str]) -> Result<Replacement> {
        let [place] = self.ranges.as_slice() else {
            return Err(cannot_change(
                self.declared,
                "its range is not written exactly once here",
            ));
        };
        let old = &self.declared.origin.source.text[place.clone()];
        let separator = [" || ", "||", " | "]
            .into_iter()
            .find(|bar| old.contains(bar))
            .unwrap_or("|");
        let mut alternatives: Vec<String> = old.split(separator).map(str::to_owned).collect();
        if let Some(floor) = floor {
            // The alternatives that end below the floor are removed.
            let raised = |(index, text): (usize, &String)| Some((index, with_floor(text, floor)?));
            let lowest = |(_, text): &(usize, &String)| {
                standard(text).and_then(|range| range.floor().cloned())
            };
            let mut by_floor: Vec<_> = alternatives.iter().enumerate().collect();
            by_floor.sort_by_key(lowest);
            let Some((index, new)) = by_floor.into_iter().find_map(raised) else {
                return Err(cannot_change(
                    self.declared,
                    &format!("its range rules out {floor}"),
                ));
            };
            alternatives[index] = new;
            alternatives
                .retain(|text| standard(text).is_some_and(|range| range.floor() >= Some(floor)));
        }
        for alternative in alternatives.iter_mut().filter(|_| !clauses.is_empty()) {
            let own = Some(alternative.as_str()).filter(|text| text.trim() != "*");
            *alternative = Vec::from_iter(own.into_iter().chain(clauses.iter().copied())).join(",");
        }
        let text = alternatives.join(separator);
        let name = crate::base::text::join(self.declared.name(), "");
        Ok(Replacement {
            range: place.clone(),
            before: format!("{name} {old}"),
            after: format!("{name} {text}"),
            text,
        })
    }
}

fn standard(text: &str) -> Option<Specifier> {
    text.parse::<Range>().ok()?.hull().ok()
}

/// Returns a range with another floor and the same upper bound, or `None` if that bound is too low.
/// It keeps the operator if it can, so that `^1.0` becomes `^1.5`.
fn with_floor(text: &str, floor: &Version) -> Option<String> {
    let old = standard(text)?;
    let rest = Some(old.without_floor()).filter(|rest| rest.contains(floor))?;
    let is_right = |new: &String| {
        standard(new).is_some_and(|new| {
            new.floor() == Some(floor)
                && new.contains(floor)
                && poetry_range::ceiling(&new) == poetry_range::ceiling(&old)
                && new.to_string().matches("!=").count() == old.to_string().matches("!=").count()
        })
    };
    let inclusive = if text.contains(">=") {
        text.to_owned()
    } else {
        text.replacen('>', ">=", 1)
    };
    let written = old.floor().map(ToString::to_string).unwrap_or_default();
    let places = inclusive
        .match_indices(&written)
        .filter(|_| !written.is_empty());
    let mut candidates = places.map(|(at, _)| {
        format!(
            "{}{floor}{}",
            &inclusive[..at],
            &inclusive[at + written.len()..]
        )
    });
    let comma = if rest.is_empty() { "" } else { "," };
    Some(
        candidates
            .find(is_right)
            .unwrap_or_else(|| format!(">={floor}{comma}{rest}")),
    )
}
