//! Recognises the tests whose ids differ between two passes, for example because a parameter is
//! random or comes from a set.
//!
//! Nothing says which of a function's new cases is which of its old ones. So if one old case has to
//! run again, all the new cases run, and it passes only if they all do.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::patterns::function_of;
use crate::run::test_events::{Attempt, Status};

/// Some known tests that are gone, and the new tests that have taken their place.
#[derive(Debug, PartialEq)]
pub struct Renamed {
    pub old: Vec<String>,
    pub new: Vec<String>,
}

/// A known test that no runner has listed in this pass.
pub struct Absent<'a> {
    pub name: &'a str,
    /// The number of the list that first had the test. A step may start several runners.
    pub list: usize,
}

/// Groups the `new` tests of one list with the `absent` ones that they replace.
pub fn find(new: &[&str], absent: &[Absent<'_>]) -> Vec<Renamed> {
    fn file_of(name: &str) -> &str {
        name.split_once("::").map_or("", |(file, _)| file)
    }

    let mut found = Vec::new();
    let mut used = HashSet::<&str>::new();
    // A function's cases may change in number. Tests that share only a file must not, or a test
    // that is really new could be taken for an old one.
    for (family_of, needs_same_count) in [(function_of as fn(&str) -> &str, false), (file_of, true)]
    {
        let mut families = IndexMap::<&str, (Vec<&str>, Vec<&Absent<'_>>)>::new();
        for name in new.iter().filter(|name| !used.contains(*name)) {
            families.entry(family_of(name)).or_default().0.push(name);
        }
        for test in absent.iter().filter(|test| !used.contains(test.name)) {
            if let Some((_, old)) = families.get_mut(family_of(test.name)) {
                // The tests of a later runner are absent only because it has not started yet.
                if old.first().is_none_or(|first| first.list == test.list) {
                    old.push(test);
                }
            }
        }
        for (new, old) in families.into_values() {
            if !old.is_empty() && (!needs_same_count || old.len() == new.len()) {
                used.extend(old.iter().map(|test| test.name).chain(new.iter().copied()));
                found.push(Renamed {
                    old: old.iter().map(|test| test.name.to_owned()).collect(),
                    new: new.into_iter().map(str::to_owned).collect(),
                });
            }
        }
    }
    found
}

impl Renamed {
    /// Moves the results of the new tests to the old ones.
    pub fn move_results(&self, results: &mut IndexMap<String, Attempt>) {
        let attempts: Vec<Attempt> = self
            .new
            .iter()
            .filter_map(|name| results.swap_remove(name))
            .collect();
        let is_complete = attempts.len() == self.new.len();
        if is_complete && self.old.len() == self.new.len() {
            return results.extend(self.old.iter().cloned().zip(attempts));
        }
        let with_status = |status| attempts.iter().find(|attempt| attempt.status == status);
        let worst = with_status(Status::Failed).or(with_status(Status::Skipped)
            .or(attempts.first())
            .filter(|_| is_complete));
        if let Some(worst) = worst {
            results.extend(self.old.iter().map(|name| (name.clone(), worst.clone())));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_tests_replace_only_absent_tests_of_their_own_family() {
        let absent = [
            ("a::x[1]", 0),
            ("a::x[slow]", 1),
            ("b::gen_1", 0),
            ("c::gone", 0),
        ]
        .map(|(name, list)| Absent { name, list });
        let found = find(&["a::x[2]", "b::gen_2", "c::one", "c::two"], &absent);
        let pairs: Vec<_> = found
            .iter()
            .map(|found| [found.old.join(" "), found.new.join(" ")])
            .collect();
        assert_eq!(pairs, [["a::x[1]", "a::x[2]"], ["b::gen_1", "b::gen_2"]]);
    }
}
