//! Chooses the conda packages of a replay, and compares the host's system packages with the record.

use std::collections::{BTreeMap, BTreeSet};

use super::ReplayPlanner;
use crate::base::diagnostic::{Exit, Result};
use crate::cell::inputs::CellInputs;
use crate::plan::Plan;
use crate::tools::conda::{self, Package};
use crate::tools::system::{Installed, Manager};

impl ReplayPlanner<'_> {
    /// Returns the exact conda packages to install, or `None` to use those of the manifest.
    pub(super) fn choose_conda_packages(&mut self, plan: &Plan) -> Result<Option<Vec<Package>>> {
        let (recorded, context) = (&self.record.system.conda, self.context);
        let mut specs = plan.settings.system.conda_specs();
        if recorded.is_empty() {
            if !specs.is_empty() {
                self.add_difference(
                    "the record has no packages from conda-forge, so the current ones are used",
                );
            }
            return Ok(None);
        }
        let period = plan.settings.cache.period.start(context.host.now);
        let declared = if specs.is_empty() {
            Vec::new()
        } else {
            conda::solve(&specs, period, context, &self.report)?
        };
        if !self.is_other_platform {
            let channels: BTreeSet<&str> = declared
                .iter()
                .filter_map(|package| channel(&package.url))
                .collect();
            for package in recorded {
                if !channel(&package.url).is_some_and(|channel| channels.contains(channel)) {
                    self.add_undeclared(format!(
                        "the conda package {} from {}",
                        package.name, package.url
                    ));
                }
            }
            return Ok(Some(recorded.clone()));
        }

        // The recorded files are for another platform, so only their versions can be requested. If
        // that fails, the replay uses the manifest's packages.
        let pins = recorded
            .iter()
            .filter(|package| is_safe_name(&package.version))
            .filter(|package| declared.iter().any(|other| other.name == package.name))
            .map(|package| format!("{}=={}", package.name, package.version));
        specs.extend(pins);
        let pinned =
            (!declared.is_empty()).then(|| conda::solve(&specs, period, context, &self.report));
        let chosen = match pinned {
            Some(Ok(packages)) => packages,
            Some(Err(error)) if error.exit() == Exit::Interrupted => return Err(error),
            _ => declared,
        };
        let versions = |packages: &[Package]| -> BTreeMap<String, String> {
            packages
                .iter()
                .map(|package| (format!("conda's {}", package.name), package.version.clone()))
                .collect()
        };
        self.compare_values(&versions(recorded), &versions(&chosen));
        Ok(Some(chosen))
    }

    /// Reports how the host's own packages differ from the record. A replay never changes them.
    pub(super) fn compare_native_packages(&mut self, cell: &CellInputs<'_>) {
        let versions = |packages: &[Installed]| -> BTreeMap<String, String> {
            packages
                .iter()
                .map(|package| {
                    (
                        format!("the system's {}", package.name),
                        package.version.clone(),
                    )
                })
                .collect()
        };
        let manager = Manager::for_platform(self.record.host.platform);
        let recorded = self.record.system.native.get(&manager);
        self.compare_values(
            &versions(recorded.map_or(&[], Vec::as_slice)),
            &versions(&cell.system.native),
        );
    }
}

/// Returns the channel of a URL of the form `CHANNEL/SUBDIR/FILE`. Returns `None` if the last two
/// parts could point outside the channel.
fn channel(url: &str) -> Option<&str> {
    let (rest, file) = url.rsplit_once('/')?;
    let (channel, subdir) = rest.rsplit_once('/')?;
    let file = file.replace("%21", "!").replace("%2B", "+");
    (is_safe_name(&file) && is_safe_name(subdir)).then_some(channel)
}

/// Returns whether `text` can safely be used as one part of a path, or as a version in a spec.
fn is_safe_name(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('.')
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.+!".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_cannot_leave_its_channel() {
        assert_eq!(
            channel("https://example.org/forge/noarch/a-1%212-0.conda"),
            Some("https://example.org/forge")
        );
        for tail in [
            "../a.conda",
            "%2e%2e/a.conda",
            "noarch/a.conda\nb.conda",
            "noarch/..\\a.conda",
        ] {
            assert_eq!(
                channel(&format!("https://example.org/forge/{tail}")),
                None,
                "{tail}"
            );
        }
    }
}
