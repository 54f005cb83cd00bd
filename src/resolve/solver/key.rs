//! Computes the digests of a resolution's inputs.
//!
//! The digest of [`DeclaredKeyV1`] is stored in users' locks. Any change to what it covers makes
//! all of those locks stale.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde_tuple::Serialize_tuple;

use super::Solver;
use crate::base::digest::Digest;
use crate::base::host::{Arch, Platform};
use crate::base::{paths, secret};
use crate::cell::inputs::CellInputs;
use crate::deps::pylock::ResolvedPackages;
use crate::deps::pyproject::BUILD_FILES;
use crate::deps::requirements::{DeclaredRequirement, Role};
use crate::manifest::matrix::{Release, Requires};
use crate::manifest::settings::PackageSettingsV1;
use crate::plan::KeyInputs;
use crate::python::requirement::has_scheme;
use crate::python::{Name, NamePattern, Version};
use crate::tools::uv::index_config::IndexConfigKey;

/// All inputs of a resolution except the snapshot. It contains no secret and no path of the
/// checkout.
#[derive(Serialize_tuple)]
pub struct InputsKey<'a> {
    declared: Digest,
    python_version: &'a Version,
    system: Option<&'a (String, u64, u64)>,
    sources: IndexConfigKey,
    preferred: Option<BTreeMap<Name, Version>>,
}

/// The part of [`InputsKey`] that depends on the project's files, and not on the machine.
#[derive(Serialize_tuple)]
struct DeclaredKeyV1<'a> {
    /// The first list has the requirements and constraints, and the second has `deps.pin`.
    lines: [Vec<LineKeyV1<'a>>; 2],
    selection: SelectionKeyV1<'a>,
    pip_options: PipOptionsKeyV1<'a>,
    target: TargetKeyV1<'a>,
    sources: DeclaredSourcesKeyV1<'a>,
}

#[derive(Serialize_tuple)]
struct LineKeyV1<'a> {
    requirement: String,
    role: Role,
    is_constraint: bool,
    hashes: &'a [String],
    /// The digest of the local file that the requirement names, if it names one.
    file: Option<Digest>,
}

#[derive(Serialize_tuple)]
struct SelectionKeyV1<'a> {
    local_projects: BTreeSet<Name>,
    pruned: &'a BTreeSet<Name>,
    prune: &'a [NamePattern],
    fresh: &'a [NamePattern],
    pre: &'a [NamePattern],
    release: Release,
}

#[derive(Serialize_tuple)]
struct PipOptionsKeyV1<'a> {
    pre: bool,
    no_binary: &'a [String],
    only_binary: &'a [String],
}

#[derive(Serialize_tuple)]
struct TargetKeyV1<'a> {
    abi_tag: String,
    platform: Platform,
    arch: &'a Arch,
}

#[derive(Serialize_tuple)]
struct DeclaredSourcesKeyV1<'a> {
    indexes: Vec<String>,
    index_packages: Vec<&'a Vec<Name>>,
    no_index: bool,
    package_settings: IndexMap<&'a Name, PackageSettingsV1<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    index_options: Vec<(String, BTreeMap<String, String>)>,
}

impl<'a> Solver<'a> {
    /// Returns the inputs of the resolution, for use in a cache key.
    pub fn inputs_key(&self) -> InputsKey<'a> {
        let CellInputs {
            plan,
            target,
            sources,
            ..
        } = self.cell;
        InputsKey {
            declared: self.with_local_metadata(self.declared_digest()),
            python_version: &target.version,
            system: target.system.as_ref(),
            sources: sources.identity(plan.root()),
            preferred: self.prefer.map(ResolvedPackages::versions),
        }
    }

    /// Returns the digest of what the project's files say about the cell's packages.
    pub fn declared_digest(&self) -> Digest {
        let CellInputs {
            plan,
            inputs,
            target,
            ..
        } = self.cell;
        let KeyInputs {
            release,
            prune,
            fresh,
            pre,
            locations,
            index_packages,
            pip_options: options,
            package_settings,
        } = KeyInputs::new(plan, inputs);
        let line = |declared: &'a DeclaredRequirement| {
            let url = declared.requirement.url.as_deref();
            let file =
                url.map(|url| paths::from_file_url(url).unwrap_or_else(|| plan.root().join(url)));
            let requirement = secret::without_credentials(&declared.requirement.to_string());
            // A promotion changes the versions of a minimal cell only, so other locks stay current.
            let role = if declared.is_promoted && plan.cell.requires != Requires::Minimal {
                Role::Tools
            } else {
                declared.role
            };
            LineKeyV1 {
                requirement: secret::mask_data(&requirement).into_owned(),
                role,
                is_constraint: declared.constraint,
                hashes: &declared.hashes,
                file: file.and_then(|file| Digest::of_file(&file).ok()),
            }
        };
        let portable =
            |url: &String| match secret::without_credentials(&inputs.variables.conceal(url)) {
                url if has_scheme(&url) => url,
                path => paths::relative(&plan.root().join(path), plan.root()),
            };
        let declared = Digest::of(&DeclaredKeyV1 {
            lines: [
                self.active().map(line).collect(),
                self.pins().map(line).collect(),
            ],
            selection: SelectionKeyV1 {
                local_projects: self.local_project_names(),
                pruned: &inputs.pruned,
                prune,
                fresh,
                pre,
                release,
            },
            pip_options: PipOptionsKeyV1 {
                pre: options.pre,
                no_binary: &options.no_binary,
                only_binary: &options.only_binary,
            },
            target: TargetKeyV1 {
                abi_tag: target.abi_tag(),
                platform: target.platform,
                arch: &target.arch,
            },
            sources: DeclaredSourcesKeyV1 {
                indexes: locations.into_iter().map(portable).collect(),
                index_packages,
                no_index: options.no_index,
                package_settings: package_settings
                    .iter()
                    .map(|(name, settings)| (name, settings.key_v1()))
                    .collect(),
                index_options: self.cell.installer.index_options_key(),
            },
        });
        match inputs.tool.digest(portable) {
            Some(settings) => Digest::of(&(declared, settings)),
            None => declared,
        }
    }

    /// Adds the files from which uv may read the requirements of an indirect, local dependency.
    fn with_local_metadata(&self, digest: Digest) -> Digest {
        let paths = self
            .overrides()
            .chain(self.locations())
            .filter_map(|line| line.requirement.url.as_deref());
        let paths = paths
            .filter(|url| !has_scheme(url))
            .map(|path| self.cell.plan.root().join(path));
        let files = paths.flat_map(|path| {
            BUILD_FILES
                .map(|name| path.join(name))
                .into_iter()
                .chain([path])
        });
        let digests: Vec<Digest> = files
            .filter_map(|file| Digest::of_file(&file).ok())
            .collect();
        if digests.is_empty() {
            digest
        } else {
            Digest::of(&(digest, digests))
        }
    }
}
