//! Lists the releases of a package, and decides how each can be installed on one target.

use jiff::Timestamp;

use crate::deps::resolution::Reason;
use crate::python::{Specifier, Target, Version};
use crate::tools::index::{File, Releases};

/// The size in bytes below which an sdist is worth trying without a compiler. Such a build is
/// quick, and the package often has a pure Python fallback.
const SMALL_SDIST: u64 = 1 << 20;

/// The way in which a release can be installed on the target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Availability {
    /// The release has a compatible wheel.
    Wheel,
    /// The release has an sdist that is pure Python, or that is meant to be built.
    Source,
    /// The release has an sdist of a compiled package. Only a build can show whether it also works
    /// as pure Python.
    MaybePure,
    Unusable(Reason),
}

/// One release of a package, as it applies to one target.
#[derive(Debug, Clone)]
pub struct Candidate {
    /// The version without a local part such as `+cpu`. The resolver chooses the local part.
    pub version: Version,
    pub availability: Availability,
    /// The time when the first file for this target was uploaded.
    pub uploaded: Option<Timestamp>,
    /// All versions of this release, including their local parts.
    pub full_versions: Vec<Version>,
}

impl Candidate {
    /// Returns a release that has a wheel, and no upload time.
    #[cfg(test)]
    pub fn example(version: &str) -> Self {
        let version: Version = version.parse().unwrap();
        Self {
            full_versions: vec![version.clone()],
            version,
            availability: Availability::Wheel,
            uploaded: None,
        }
    }

    /// Returns whether the release is expected to install without a trial build.
    pub fn is_installable(&self) -> bool {
        matches!(
            self.availability,
            Availability::Wheel | Availability::Source
        )
    }

    /// Returns whether the release may install, even if only a trial build can show that.
    pub fn is_usable(&self) -> bool {
        !matches!(self.availability, Availability::Unusable(_))
    }

    pub fn satisfies(&self, specifier: &Specifier) -> bool {
        self.full_versions
            .iter()
            .any(|version| specifier.contains(version))
    }
}

/// Whether the sdist of a compiled package may be built.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BuildPolicy {
    /// The user's settings ask for the package to be built.
    Requested,
    /// A build can be tried on this machine.
    Possible,
    /// A build cannot be tried, or only wheels are allowed.
    Impossible,
}

/// Returns a candidate for each release, with the oldest first.
pub fn classify_releases(
    releases: &Releases,
    target: &Target,
    build_policy: BuildPolicy,
) -> Vec<Candidate> {
    let is_pure = |file: &File| {
        file.wheel
            .as_ref()
            .is_some_and(|wheel| wheel.platform == "any")
    };
    let has_any_pure_wheel = releases.values().flatten().any(is_pure);
    let versions: Vec<(&Version, &Vec<File>)> = releases.iter().collect();
    let mut candidates = Vec::new();
    // The loop starts at the newest release, because the later releases decide how an sdist is
    // classified.
    let (mut is_compiled, mut has_later_wheel) = (false, false);
    for group in versions
        .chunk_by(|a, b| a.0.clone().without_local() == b.0.clone().without_local())
        .rev()
    {
        let files = || group.iter().flat_map(|(_, files)| files.iter());
        if files().any(|file| file.wheel.is_some()) {
            is_compiled = !files().any(is_pure);
        }
        let not_yanked = || files().filter(|file| !file.listed.yanked);
        let for_this_python = || not_yanked().filter(|file| allows_python(file, target));
        let wheels = || {
            for_this_python().filter(|file| {
                file.wheel
                    .as_ref()
                    .is_some_and(|wheel| target.supports(wheel))
            })
        };
        let sdist = for_this_python().find(|file| file.wheel.is_none());
        let availability = match sdist {
            _ if not_yanked().next().is_none() => Availability::Unusable(Reason::Yanked),
            _ if for_this_python().next().is_none() => Availability::Unusable(Reason::Python),
            _ if wheels().next().is_some() => Availability::Wheel,
            // If no later release has a compatible wheel either, building is the only option.
            Some(_)
                if !is_compiled || !has_later_wheel || build_policy == BuildPolicy::Requested =>
            {
                Availability::Source
            }
            Some(file)
                if build_policy == BuildPolicy::Possible
                    && (has_any_pure_wheel
                        || file.listed.size.is_none_or(|size| size < SMALL_SDIST)) =>
            {
                Availability::MaybePure
            }
            _ => Availability::Unusable(Reason::NoWheel),
        };
        has_later_wheel |= availability == Availability::Wheel && group[0].0.is_stable();
        let first_upload = |files: &mut dyn Iterator<Item = &File>| {
            files.filter_map(|file| file.listed.uploaded).min()
        };
        candidates.push(Candidate {
            version: group[0].0.clone().without_local(),
            availability,
            uploaded: first_upload(&mut wheels())
                .or_else(|| sdist?.listed.uploaded)
                .or_else(|| first_upload(&mut files())),
            full_versions: group
                .iter()
                .map(|(version, _)| (*version).clone())
                .collect(),
        });
    }
    candidates.reverse();
    candidates
}

fn allows_python(file: &File, target: &Target) -> bool {
    let range = file
        .listed
        .requires_python
        .as_ref()
        .and_then(|range| range.parse::<Specifier>().ok());
    range.is_none_or(|range| range.contains(&target.version.only_release()))
}
