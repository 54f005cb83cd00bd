//! Searches an ordered list with as few tests as possible, because each test is expensive.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;

/// Returns the first index in `range` for which `predicate` is true, or the end of the range if
/// there is none. Once the predicate is true, it must be true for every later index.
pub fn bisect<E>(
    mut range: Range<usize>,
    mut predicate: impl FnMut(usize) -> Result<bool, E>,
) -> Result<usize, E> {
    while !range.is_empty() {
        let middle = range.start + (range.len() - 1) / 2;
        range = if predicate(middle)? {
            range.start..middle
        } else {
            middle + 1..range.end
        };
    }
    Ok(range.end)
}

/// Returns the first index below `len` for which `predicate` is true, by exponential search.
///
/// The search doubles its step until the predicate is true, and then bisects. It is fast if the
/// result is near the start, and the predicate does not have to be true at the end of the list.
pub fn gallop<E>(
    len: usize,
    mut predicate: impl FnMut(usize) -> Result<bool, E>,
) -> Result<Option<usize>, E> {
    let mut untried = 0;
    while untried < len {
        let next = (2 * untried).saturating_sub(1).min(len - 1);
        if predicate(next)? {
            return bisect(untried..next, predicate).map(Some);
        }
        untried = next + 1;
    }
    Ok(None)
}

/// One of the two ways to find the first index for which a predicate is true.
#[derive(Clone, Copy)]
pub enum Method {
    Gallop,
    /// The predicate is known to be true at the last index.
    Bisect,
}

impl Method {
    pub fn find<E>(
        self,
        len: usize,
        predicate: impl FnMut(usize) -> Result<bool, E>,
    ) -> Result<Option<usize>, E> {
        match (self, len.checked_sub(1)) {
            (Self::Bisect, Some(last)) => bisect(0..last, predicate).map(Some),
            _ => gallop(len, predicate),
        }
    }

    /// Returns the indexes that the search tests next if, after the `known` answers, every answer
    /// is false. These can be tested at the same time.
    pub fn upcoming(self, len: usize, known: &BTreeMap<usize, bool>) -> Vec<usize> {
        let mut upcoming = Vec::new();
        let Ok(_) = self.find(len, |index| {
            upcoming.extend((!known.contains_key(&index)).then_some(index));
            Ok::<_, Infallible>(known.get(&index) == Some(&true))
        });
        upcoming
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_upcoming_indexes_follow_from_the_known_answers() {
        assert_eq!(Method::Gallop.upcoming(6, &[(0, false)].into()), [1, 3, 5]);
        assert_eq!(Method::Bisect.upcoming(8, &[(3, true)].into()), [1, 2]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn galloping_finds_the_boundary_and_tests_no_index_twice(len in 0..200_usize, boundary in 0..220_usize) {
            let mut tested = Vec::new();
            let found = gallop(len, |index| {
                let is_new = index < len && !tested.contains(&index);
                tested.push(index);
                if is_new { Ok(index >= boundary) } else { Err(index) }
            });
            prop_assert_eq!(found, Ok((boundary < len).then_some(boundary)));
            prop_assert!(tested.len() <= 2 * (boundary + 1).ilog2() as usize + 2);
        }
    }
}
