//! Lists the settings that decide a cell's packages, for the digests that must change with them.

use indexmap::IndexMap;

use super::Plan;
use crate::deps::requirements::{DependencyInputs, PipOptions};
use crate::manifest::matrix::Release;
use crate::manifest::settings::PackageSettings;
use crate::python::{Name, NamePattern};

/// The settings, apart from the requirements themselves. The key of a resolution and that of a CI cache
/// both take this apart without `..`, so neither can miss a new field.
pub struct KeyInputs<'a> {
    pub release: Release,
    pub prune: &'a [NamePattern],
    pub fresh: &'a [NamePattern],
    pub pre: &'a [NamePattern],
    /// The indexes and the `--find-links` locations that the project's files name.
    pub locations: Vec<&'a String>,
    /// The `packages` of each entry of `deps.index`.
    pub index_packages: Vec<&'a Vec<Name>>,
    pub pip_options: &'a PipOptions,
    pub package_settings: &'a IndexMap<Name, PackageSettings>,
}

impl<'a> KeyInputs<'a> {
    pub fn new(plan: &'a Plan, inputs: &'a DependencyInputs) -> Self {
        let (deps, options) = (&plan.settings.deps, &inputs.options);
        let locations = plan
            .index_urls
            .iter()
            .chain(&options.index_url)
            .chain(&options.extra_index_urls)
            .chain(&options.find_links);
        Self {
            release: plan.cell.release,
            prune: &deps.prune,
            fresh: &deps.fresh,
            pre: &deps.pre,
            locations: locations.collect(),
            index_packages: deps.index.iter().map(|index| &index.packages).collect(),
            pip_options: options,
            package_settings: &deps.package,
        }
    }
}
