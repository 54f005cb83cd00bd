//! Decides which releases of one package a minimal cell may get, and why it skips a lower one.

use crate::deps::resolution::Reason;
use crate::python::{Requirement, Specifier, Target, Version};
use crate::resolve::candidates::{Availability, Candidate};

/// What the project declares about the versions of one package.
pub struct VersionLimits<'a> {
    /// The specifiers of the direct runtime requirements.
    pub required: Vec<&'a Specifier>,
    pub constraints: Vec<&'a Requirement>,
}

impl VersionLimits<'_> {
    fn is_required(&self, release: &Candidate) -> bool {
        self.required.iter().all(|range| release.satisfies(range))
    }

    fn find_violated_constraint(&self, release: &Candidate) -> Option<&Requirement> {
        let mut constraints = self.constraints.iter().copied();
        constraints.find(|constraint| !release.satisfies(&constraint.specifier))
    }

    pub fn allows(&self, release: &Candidate) -> bool {
        self.is_required(release) && self.find_violated_constraint(release).is_none()
    }

    /// Returns the `releases` within these limits, including unusable ones. With `below_floor`, the
    /// floors of the requirements are ignored.
    ///
    /// Pre-releases are left out, unless the floor is one, or there is no other release.
    pub fn select_allowed(
        &self,
        mut releases: Vec<Candidate>,
        below_floor: bool,
    ) -> Vec<Candidate> {
        releases.retain(|release| self.find_violated_constraint(release).is_none());
        for &range in &self.required {
            let range = if below_floor {
                &range.without_floor()
            } else {
                range
            };
            releases.retain(|release| release.satisfies(range));
        }
        let floor = self.required.iter().filter_map(|range| range.floor()).max();
        let has_stable = releases.iter().any(|release| release.version.is_stable());
        if has_stable && !floor.is_some_and(Version::any_prerelease) {
            releases.retain(|release| release.version.is_stable());
        }
        releases
    }

    /// Returns the reason why `tested` is used, and not the lowest of `releases` that the requirements
    /// allow.
    pub fn explain_skipped(
        &self,
        releases: &[Candidate],
        tested: &Version,
        target: &Target,
    ) -> (Reason, String) {
        let tested = tested.clone().without_local();
        let is_skipped = |release: &&Candidate| {
            self.is_required(release) && release.version.is_stable() && release.version < tested
        };
        let Some(skipped) = releases.iter().find(is_skipped) else {
            return (
                Reason::NoRelease,
                "the lowest release that the bound allows".into(),
            );
        };
        if let Some(constraint) = self.find_violated_constraint(skipped) {
            return (Reason::Forced, format!("the constraint {constraint}"));
        }
        let version = &skipped.version;
        match skipped.availability {
            Availability::Unusable(Reason::Yanked) => {
                (Reason::Yanked, format!("{version} was yanked"))
            }
            Availability::Unusable(Reason::Python) => (
                Reason::Python,
                format!("{version} does not support Python 3.{}", target.minor()),
            ),
            _ => (
                Reason::NoWheel,
                format!("{version} has no wheel for {}", target.abi_tag()),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::host::{Arch, Platform};
    use crate::base::text;
    use crate::python::PythonRequest;

    fn create_releases() -> Vec<Candidate> {
        Vec::from_iter(["1", "2rc1", "2", "3", "4a1"].map(Candidate::example))
    }

    #[test]
    fn a_prerelease_is_allowed_only_by_a_prerelease_floor_or_if_there_is_no_other() {
        let constraint: Requirement = "alpha!=3".parse().unwrap();
        for (range, below_floor, expected) in [
            (">=1", false, "1 2"),
            (">=2", false, "2"),
            (">=2", true, "1 2"),
            (">=2rc1", false, "2rc1 2 4a1"),
            (">=3", false, "4a1"),
        ] {
            let range: Specifier = range.parse().unwrap();
            let limits = VersionLimits {
                required: vec![&range],
                constraints: vec![&constraint],
            };
            let allowed = limits.select_allowed(create_releases(), below_floor);
            assert_eq!(
                text::join(allowed.iter().map(|release| &release.version), " "),
                expected,
                "{range}"
            );
        }
    }

    #[test]
    fn the_reason_is_that_of_the_lowest_release_that_was_skipped() {
        let request: PythonRequest = "3.12".parse().unwrap();
        let target = request.assume_interpreter(
            request.version().unwrap(),
            Platform::Linux,
            &Arch::new("x86_64"),
        );
        let (range, constraint) = (">=1.5".parse().unwrap(), "alpha>=3".parse().unwrap());
        let mut limits = VersionLimits {
            required: vec![&range],
            constraints: Vec::new(),
        };
        let mut releases = create_releases();
        releases[2].availability = Availability::Unusable(Reason::Yanked);
        let get_reason = |limits: &VersionLimits<'_>, tested: &str| {
            limits
                .explain_skipped(&releases, &tested.parse().unwrap(), &target)
                .0
        };
        assert_eq!(get_reason(&limits, "2+cpu"), Reason::NoRelease);
        assert_eq!(get_reason(&limits, "3"), Reason::Yanked);
        limits.constraints.push(&constraint);
        assert_eq!(get_reason(&limits, "3"), Reason::Forced);
    }
}
