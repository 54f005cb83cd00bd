//! Narrows a change of many packages down to the smallest change that has the same effect.

use std::collections::BTreeMap;

use crate::base::bisection::bisect;
use crate::base::diagnostic::Result;
use crate::python::Name;

/// A set of versions, as the number of releases that each package has moved from the start of the
/// search. A package that has not moved has no entry.
pub type Point = BTreeMap<Name, usize>;

/// Returns a copy of `point` in which the package `name` has moved by `offset` releases.
pub fn with_offset(point: &Point, name: &Name, offset: usize) -> Point {
    let mut point = point.clone();
    point.insert(name.clone(), offset);
    point
}

/// Returns the fewest packages of `point` that keep `predicate` true, each moved as little as possible.
///
/// `predicate` must be true at `point`, and false when no package has moved. `order` lists the most
/// likely packages first. Finding one culprit among `n` packages takes about log2(n) calls to
/// `predicate`. If several packages only have an effect together, the result has all of them.
pub fn shrink(
    point: &Point,
    order: &[Name],
    mut predicate: impl FnMut(&Point) -> Result<bool>,
) -> Result<Point> {
    let mut candidates: Vec<&Name> = order
        .iter()
        .filter(|name| point.contains_key(name))
        .collect();
    let mut needed = Point::new();
    while !candidates.is_empty() && (needed.is_empty() || !predicate(&needed)?) {
        // Find the shortest prefix of the candidates that is enough. Its last package is needed.
        let last = bisect(0..candidates.len() - 1, |last| {
            let mut trial = needed.clone();
            for &name in &candidates[..=last] {
                trial.insert(name.clone(), point[name]);
            }
            predicate(&trial)
        })?;
        needed.insert(candidates[last].clone(), point[candidates[last]]);
        candidates.truncate(last);
    }
    // Moving one package back can let another package move back too, so this repeats until nothing
    // changes.
    loop {
        let before = needed.clone();
        for name in before.keys() {
            let smallest = bisect(1..needed[name], |offset| {
                predicate(&with_offset(&needed, name, offset))
            })?;
            needed.insert(name.clone(), smallest);
        }
        if needed == before || needed.len() == 1 {
            return Ok(needed);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn shrink_finds_exactly_the_culprits(
            culprits in prop::collection::btree_map(0..64_usize, 1..=8_usize, 1..4),
        ) {
            let names: Vec<Name> = (0..64)
                .map(|number| format!("p{number}").parse().unwrap())
                .collect();
            let expected: Point = culprits
                .iter()
                .map(|(&index, &offset)| (names[index].clone(), offset))
                .collect();
            let everything = names.iter().map(|name| (name.clone(), 8)).collect();
            let mut calls = 0;
            let found = shrink(&everything, &names, |point| {
                calls += 1;
                Ok(expected.iter().all(|(name, offset)| point.get(name) >= Some(offset)))
            });
            prop_assert_eq!(&found.unwrap(), &expected);
            prop_assert!(expected.len() > 1 || calls <= 6 + 1 + 3);
        }
    }
}
