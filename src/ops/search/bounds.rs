//! Combines the floors that each cell found into one lower bound for each requirement.

use std::collections::{BTreeMap, BTreeSet};

use super::floors::{CellFloors, FoundFloor, Kind, OtherPackage};
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Error, Exit};
use crate::base::event::{Event, Note, Reporter};
use crate::base::text;
use crate::deps::requirements::DeclaredRequirement;
use crate::deps::resolution::Reason;
use crate::deps::rewrite::Change;
use crate::manifest::matrix::CellId;
use crate::python::{Name, Version};

/// A requirement whose floor should change.
pub struct Bound<'a> {
    pub line: &'a DeclaredRequirement,
    /// The new floor. It is high enough for every cell that has the requirement.
    pub floor: Version,
    /// The cell that needs the new floor, and what its search found.
    pub cell: &'a CellId,
    pub found: &'a FoundFloor,
}

impl Bound<'_> {
    /// Returns whether the declared requirement allows a version with which the cell fails.
    pub fn is_raise(&self) -> bool {
        match declared_floor(self.line) {
            Some(declared) => *declared < self.floor,
            None => self.found.cause.is_some(),
        }
    }
}

fn declared_floor(line: &DeclaredRequirement) -> Option<&Version> {
    line.requirement.specifier.floor()
}

/// What the searches of all cells lead to.
pub struct Bounds<'a> {
    cells: &'a [CellFloors<'a>],
    pub changed: Vec<Bound<'a>>,
    /// The packages that the project needs a recent release of, and does not require. Each comes
    /// with its cell.
    pub undeclared: BTreeMap<&'a Name, (&'a CellFloors<'a>, &'a OtherPackage)>,
}

impl<'a> Bounds<'a> {
    /// Finds the requirements whose floors should change, and reports where the cells disagree.
    pub fn combine(cells: &'a [CellFloors<'a>], report: &Reporter) -> Self {
        let mut by_line = BTreeMap::<_, Vec<Bound<'a>>>::new();
        let mut undeclared = BTreeMap::<&Name, (&CellFloors<'_>, &OtherPackage)>::new();
        for cell in cells {
            for found in &cell.floors {
                let Some(needed) = found.proven() else {
                    continue;
                };
                // To raise a floor, the lines that set it have to change. To lower a floor, every
                // line with a higher floor has to change.
                let has_to_change = |line: &&DeclaredRequirement| {
                    declared_floor(line) == found.floor.declared.as_ref()
                        || declared_floor(line) > Some(needed)
                };
                for line in cell.lines[&found.floor.name].iter().filter(has_to_change) {
                    let (origin, range) = (&line.origin, line.requirement.specifier.to_string());
                    let key = (&origin.source.name, origin.range.start, line.name(), range);
                    by_line.entry(key).or_default().push(Bound {
                        line,
                        floor: needed.clone().without_local(),
                        cell: cell.id,
                        found,
                    });
                }
            }
            for other in cell
                .others
                .iter()
                .filter(|other| other.cause.kind != Kind::Tool)
            {
                let highest = undeclared.entry(&other.name).or_insert((cell, other));
                if other.found > highest.1.found {
                    *highest = (cell, other);
                }
            }
        }
        let changed = by_line
            .into_values()
            .filter_map(|by_cell| highest(by_cell, report));
        Self {
            cells,
            changed: changed.collect(),
            undeclared,
        }
    }

    /// Returns the changes to the user's files.
    pub fn changes(&self) -> Vec<(&'a DeclaredRequirement, Change)> {
        let floors = self
            .changed
            .iter()
            .map(|bound| (bound.line, Change::Floor(bound.floor.clone())));
        let additions = self.undeclared.values().filter_map(|(cell, other)| {
            let change = Change::Add(other.name.clone(), format!(">={}", other.found));
            Some((first_unconditional(&cell.runtime)?, change))
        });
        floors.chain(additions).collect()
    }

    /// Returns an error for each test tool that keeps a cell from passing at a floor. No change to
    /// the project's own requirements is right for those.
    pub fn tool_errors(&self) -> Vec<Error> {
        let mut errors = Vec::new();
        for cell in self.cells {
            let error = |why: &str| {
                Error::new(
                    Exit::Failed,
                    format!(
                        "a test tool needs more than the project does in {}",
                        cell.id
                    ),
                )
                .detail(why)
            };
            for other in cell
                .others
                .iter()
                .filter(|other| other.cause.kind == Kind::Tool)
            {
                let OtherPackage {
                    name, found, cause, ..
                } = other;
                errors.push(
                    error(&cause.why)
                        .hint(format!("add `{name}<={found}` to the tools of this cell")),
                );
            }
            for found in cell.floors.iter().filter(|found| found.is_for_tools()) {
                errors.push(error(&found.why().unwrap_or_default()).hint(format!(
                    "no older release of the tool helps, so add `{}=={}` to `deps.pin` for this cell",
                    found.floor.name, found.found
                )));
            }
        }
        errors
    }

    /// Reports each new floor without writing it. The check fails if any floor has to be raised.
    pub fn check(&self, report: &Reporter) -> Exit {
        let mut errors = Vec::new();
        for bound @ Bound {
            line, floor, found, ..
        } in &self.changed
        {
            if bound.is_raise() {
                let kind = if declared_floor(line).is_some() {
                    "false"
                } else {
                    "missing"
                };
                let message = format!(
                    "{kind} floor: {} needs to be at least {floor}",
                    line.requirement
                );
                let error = Error::new(Exit::Failed, message).at(&line.origin);
                errors.push(
                    error
                        .detail(found.why().unwrap_or_default())
                        .hint("pass --write to update the requirement"),
                );
            } else if declared_floor(line).is_some() {
                report.info(format!(
                    "{}: {} could go down to {floor}",
                    line.origin, line.requirement
                ));
            } else {
                report.info(format!(
                    "{}: {} could have the floor {floor}",
                    line.origin, line.requirement
                ));
            }
        }
        for (
            _,
            OtherPackage {
                name, found, cause, ..
            },
        ) in self.undeclared.values()
        {
            let message = format!(
                "missing floor: the project needs {name}>={found}, and does not require it"
            );
            errors.push(
                Error::new(Exit::Failed, message)
                    .detail(&cause.why)
                    .hint("pass --write to add the requirement"),
            );
        }
        errors
            .iter()
            .for_each(|error| report.emit(Event::Error(error)));
        errors.first().map_or(Exit::Success, Error::exit)
    }

    /// Suggests a floor for each requirement that has none, and that passed as it was tested.
    pub fn offer_floors(&self, report: &Reporter) {
        let mut tested = BTreeMap::<&Name, &Version>::new();
        for found in self.cells.iter().flat_map(|cell| &cell.floors) {
            let name = &found.floor.name;
            let is_changed = self
                .changed
                .iter()
                .any(|bound| bound.line.name() == Some(name));
            if found.floor.reason == Some(Reason::NoFloor) && !is_changed {
                let highest = tested.entry(name).or_insert(&found.found);
                *highest = Ord::max(*highest, &found.found);
            }
        }
        if !tested.is_empty() {
            let lines = tested
                .iter()
                .map(|(name, version)| format!("{name}>={version}"));
            report.info(format!(
                "for the requirements without a floor, these are known to pass: {}; `{}` looks for lower ones, and writes them",
                text::join(lines, ", "),
                CommandLine::new("floors --find --lower --write")
            ));
        }
    }
}

/// Returns the first of `lines` that applies on every platform and Python.
pub fn first_unconditional(lines: &[DeclaredRequirement]) -> Option<&DeclaredRequirement> {
    let unconditional = lines.iter().find(|line| line.conditions.0.is_empty());
    unconditional.or(lines.first())
}

/// Chooses the highest floor that any cell needs for one line. Returns `None` if the line already
/// has it.
fn highest<'a>(by_cell: Vec<Bound<'a>>, report: &Reporter) -> Option<Bound<'a>> {
    let distinct = BTreeSet::from_iter(by_cell.iter().map(|bound| &bound.floor)).len();
    let mut needs: Vec<_> = by_cell
        .iter()
        .map(|bound| format!("{} in {}", bound.floor, bound.cell))
        .collect();
    needs.dedup();
    let bound = by_cell
        .into_iter()
        .max_by_key(|bound| bound.floor.clone())?;
    if declared_floor(bound.line)
        .cloned()
        .map(Version::without_local)
        .as_ref()
        == Some(&bound.floor)
    {
        return None;
    }
    if distinct > 1 {
        let message = format!(
            "the cells need different floors for {}: {}; {} is high enough for all of them",
            bound.line.requirement,
            needs.join(", "),
            bound.floor
        );
        report.note(Note::new("floors-differ", message));
    }
    Some(bound)
}
