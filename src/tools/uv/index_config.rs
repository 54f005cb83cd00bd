//! Collects the indexes and `--find-links` locations of a cell. In order of priority, they come
//! from the manifest, the requirements files, uv's settings and pip's settings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::base::event::Note;
use crate::base::files::Stamp;
use crate::base::host::Vars;
use crate::base::variables::Variables;
use crate::base::walk::Walk;
use crate::base::{files, paths, secret};
use crate::deps::index_access::{Declarations, IndexOptions, IndexStrategy};
use crate::deps::installer_settings::{IndexSetting, InstallerSettings};
use crate::deps::requirements::DependencyInputs;
use crate::plan::Plan;
use crate::python::requirement::has_scheme;
use crate::python::{Name, Target};

/// The start of the name that an index gets if the user gave it none.
pub(super) const UNNAMED: &str = "envgrid";

/// A package index that a cell uses.
#[derive(Debug, Clone, Default)]
pub struct Index {
    /// The name of the index. uv looks for credentials in `UV_INDEX_<NAME>_USERNAME` and
    /// `UV_INDEX_<NAME>_PASSWORD`.
    pub name: String,
    /// The URL, including any credentials.
    pub url: String,
    /// Whether one page or directory lists the files of all packages.
    pub flat: bool,
    /// The only packages that come from this index. If the list is empty, any package may.
    pub packages: Vec<Name>,
    pub options: IndexOptions,
}

/// All the places that a cell's packages can come from.
#[derive(Debug, Clone)]
pub struct IndexConfig {
    pub indexes: Vec<Index>,
    /// Whether uv's built-in default index comes after `indexes`. It is not in that list, because
    /// envgrid has to run uv to learn its URL.
    pub builtin_default: bool,
    /// The number of `indexes`, counted from the end, that come after the built-in default instead.
    pub after_default: usize,
    pub find_links: Vec<String>,
    /// Whether the best version from all indexes is chosen, as pip does. Otherwise a package comes
    /// from the first index that has it.
    pub best_match: bool,
    /// The strategy in uv's settings, which takes precedence over `best_match`.
    pub configured_strategy: Option<IndexStrategy>,
    pub declarations: Declarations,
    pub trusted_hosts: Vec<String>,
    pub variables: Variables,
}

/// The indexes that one file or tool names.
#[derive(Default)]
struct IndexLayer {
    /// The indexes before the default one, each with the only packages that it has, if any.
    listed: Vec<(IndexSetting, Vec<Name>)>,
    default: Option<IndexSetting>,
}

impl IndexLayer {
    fn new(extra: impl IntoIterator<Item = IndexSetting>, default: Option<IndexSetting>) -> Self {
        Self {
            listed: extra
                .into_iter()
                .map(|setting| (setting, Vec::new()))
                .collect(),
            default,
        }
    }

    fn of_manifest(
        plan: &Plan,
        vars: &Vars,
        variables: &mut Variables,
        declarations: &mut Declarations,
    ) -> Self {
        let mut layer = Self::default();
        for (index, url) in plan.settings.deps.index.iter().zip(&plan.index_urls) {
            let setting = IndexSetting {
                url: variables.expand(url, vars),
                flat: index.flat,
                ..IndexSetting::default()
            };
            let line = plan.manifest.source.span(index.url.range.clone());
            declarations.add(&setting.url, format!("`deps.index` at {line}"));
            secret::register_urls(&setting.url);
            if index.default && index.packages.is_empty() && layer.default.is_none() {
                layer.default = Some(setting);
            } else {
                layer.listed.push((setting, index.packages.clone()));
            }
        }
        layer
    }

    /// Returns the indexes that the project assigns to packages. One can be a general index too, but uv
    /// needs a different name for each use. The name in another letter case still leads to the same
    /// variables for the credentials.
    fn of_assignments(
        assigned: impl IntoIterator<Item = (IndexSetting, Vec<Name>)>,
        manifest: &Self,
        inputs: &DependencyInputs,
        installer: &InstallerSettings,
    ) -> Self {
        let (uv, project) = (&installer.uv, &inputs.tool.indexes);
        let general = uv
            .extra
            .iter()
            .chain(&uv.default)
            .chain(&project.before)
            .chain(&project.after);
        let general = general.chain(manifest.listed.iter().map(|(setting, _)| setting));
        let mut used_names = Vec::from_iter(general.map(|setting| setting.name.clone()));
        let mut layer = Self::default();
        for (mut setting, packages) in assigned {
            if used_names.contains(&setting.name) {
                setting.name = setting.name.and_then(|name| {
                    [name.to_uppercase(), name.to_lowercase()]
                        .into_iter()
                        .find(|other| *other != name)
                });
            }
            used_names.push(setting.name.clone());
            layer.listed.push((setting, packages));
        }
        layer
    }

    /// Adds a layer of lower priority.
    fn merge(mut self, lower: Self) -> Self {
        self.listed.extend(lower.listed);
        self.default = self.default.or(lower.default);
        self
    }
}

impl IndexConfig {
    pub fn new(
        plan: &Plan,
        inputs: &DependencyInputs,
        installer: &InstallerSettings,
        target: &Target,
        vars: &Vars,
    ) -> Self {
        Self::read(plan.root(), Some(plan), inputs, installer, target, vars)
    }

    /// Returns the sources for packages that belong to no cell, from uv's and pip's settings.
    pub fn of_machine(
        root: &Path,
        installer: &InstallerSettings,
        target: &Target,
        vars: &Vars,
    ) -> Self {
        let inputs = DependencyInputs::default();
        Self::read(root, None, &inputs, installer, target, vars)
    }

    fn read(
        root: &Path,
        plan: Option<&Plan>,
        inputs: &DependencyInputs,
        installer: &InstallerSettings,
        target: &Target,
        vars: &Vars,
    ) -> Self {
        let (options, project) = (&inputs.options, &inputs.tool.indexes);
        let InstallerSettings { uv, pip, .. } = installer;
        let mut variables = inputs.variables.clone();
        let mut declarations = Declarations::default();
        let manifest = plan.map_or_default(|plan| {
            IndexLayer::of_manifest(plan, vars, &mut variables, &mut declarations)
        });
        declarations.extend(&inputs.declarations);
        declarations.extend(&installer.declarations);
        let has_priorities = manifest
            .listed
            .iter()
            .any(|(_, packages)| packages.is_empty())
            || !uv.extra.is_empty();

        let no_index = options.no_index || uv.no_index || pip.no_index;
        let assigned =
            IndexLayer::of_assignments(project.assigned_on(target), &manifest, inputs, installer);
        let from_url = |url: &String| IndexSetting {
            url: url.clone(),
            ..IndexSetting::default()
        };
        let mut layers = vec![manifest, assigned];
        if !no_index {
            let allows_default = !uv.no_default;
            layers.extend([
                IndexLayer::new(
                    options.extra_index_urls.iter().map(from_url),
                    options.index_url.as_ref().map(from_url),
                ),
                IndexLayer::new(project.before.clone(), None),
                IndexLayer::new(
                    uv.extra.clone(),
                    uv.default.clone().filter(|_| allows_default),
                ),
                IndexLayer::new(
                    pip.extra.clone(),
                    pip.default.clone().filter(|_| allows_default),
                ),
            ]);
        }
        let IndexLayer {
            mut listed,
            mut default,
        } = layers
            .into_iter()
            .fold(IndexLayer::default(), IndexLayer::merge);

        if project.without_default && (default == uv.default || default == pip.default) {
            default = None;
        }
        let builtin_default =
            default.is_none() && !no_index && !project.without_default && !uv.no_default;
        let after = if no_index {
            &[]
        } else {
            project.after.as_slice()
        };
        listed.extend(
            default
                .into_iter()
                .chain(after.iter().cloned())
                .map(|setting| (setting, Vec::new())),
        );
        // As in uv, an index hides the later ones of the same name.
        let mut names = BTreeSet::new();
        listed.retain(|(setting, _)| setting.name.clone().is_none_or(|name| names.insert(name)));

        let to_file_url = |path: &str| paths::file_url(&paths::normalize(&root.join(path)));
        let indexes = listed
            .into_iter()
            .enumerate()
            .map(|(number, (setting, packages))| Index {
                name: setting.name.unwrap_or_else(|| format!("{UNNAMED}{number}")),
                url: match has_scheme(&setting.url) {
                    true => setting.url.trim_end_matches('/').to_owned(),
                    false => to_file_url(&setting.url),
                },
                flat: setting.flat,
                packages,
                options: setting.options,
            });
        let links = options
            .find_links
            .iter()
            .chain(&uv.find_links)
            .chain(&pip.find_links);
        let links = links.map(|link| {
            if has_scheme(link) {
                link.clone()
            } else {
                to_file_url(link)
            }
        });
        let has_only_pip_extras = project.before.is_empty()
            && after.is_empty()
            && (!options.extra_index_urls.is_empty() || !pip.extra.is_empty());
        // uv reports a value that is not valid.
        let strategy = vars.non_empty("UV_INDEX_STRATEGY").map(toml::Value::from);
        let strategy = strategy.or_else(|| installer.passthrough.get("index-strategy").cloned());
        Self {
            indexes: indexes.collect(),
            builtin_default,
            after_default: after.len(),
            find_links: links.collect(),
            best_match: !has_priorities && (project.best_match || has_only_pip_extras),
            configured_strategy: strategy.and_then(|strategy| strategy.try_into().ok()),
            declarations,
            trusted_hosts: [
                options.trusted_hosts.as_slice(),
                &installer.trusted_hosts,
                &project.trusted_hosts,
            ]
            .concat(),
            variables,
        }
    }

    /// Adds the indexes of one installer command, which take precedence over all others. As with pip, the
    /// best version of all indexes is chosen.
    pub fn add_command_indexes(&mut self, extra: Vec<Index>, default: Option<Index>) {
        if let Some(default) = default {
            (self.indexes, self.builtin_default, self.after_default) = (vec![default], false, 0);
        }
        self.indexes.splice(..0, extra);
        self.best_match = true;
    }

    pub fn strategy(&self) -> IndexStrategy {
        self.configured_strategy.unwrap_or(if self.best_match {
            IndexStrategy::UnsafeBestMatch
        } else {
            IndexStrategy::FirstIndex
        })
    }

    /// Returns a note for each index to which the snapshot does not apply.
    pub fn cutoff_notes(&self) -> impl Iterator<Item = Note> {
        let indexes = self.indexes.iter();
        indexes
            .filter(|index| index.options.has_cutoff())
            .map(|index| {
                let url = secret::without_credentials(&index.url);
                let message = format!(
                    "the index {url} has its own `exclude-newer`, which replaces the snapshot"
                );
                Note::new("index-cutoff", secret::mask_data(&message))
            })
    }

    /// Returns the part of a resolution's key that describes the sources. It has no credentials,
    /// and it is the same in every checkout.
    pub fn identity(&self, root: &Path) -> IndexConfigKey {
        let index = |index: &Index| IndexKey {
            location: LocationKey::new(&index.url, root),
            flat: index.flat,
            packages: index.packages.clone(),
            options: index.options.selection_key(),
        };
        IndexConfigKey {
            indexes: self.indexes.iter().map(index).collect(),
            find_links: self
                .find_links
                .iter()
                .map(|link| LocationKey::new(link, root))
                .collect(),
            builtin_default: self.builtin_default,
            best_match: self.best_match,
            strategy: self.configured_strategy,
        }
    }
}

/// The sources, as they appear in the key of a resolution.
#[derive(serde_tuple::Serialize_tuple)]
pub struct IndexConfigKey {
    indexes: Vec<IndexKey>,
    find_links: Vec<LocationKey>,
    builtin_default: bool,
    best_match: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    strategy: Option<IndexStrategy>,
}

#[derive(serde_tuple::Serialize_tuple)]
struct IndexKey {
    location: LocationKey,
    flat: bool,
    packages: Vec<Name>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    options: BTreeMap<String, String>,
}

#[derive(serde_tuple::Serialize_tuple)]
struct LocationKey {
    url_or_directory: String,
    /// The files, if the location is a directory. They are part of the key because they have no upload
    /// times, so a snapshot cannot hide new ones.
    files: Vec<(String, Stamp, SystemTime)>,
}

impl LocationKey {
    fn new(url: &str, root: &Path) -> Self {
        let Some(directory) = paths::from_file_url(url) else {
            let url_or_directory =
                secret::mask_data(&secret::without_credentials(url)).into_owned();
            return Self {
                url_or_directory,
                files: Vec::new(),
            };
        };
        let name_and_stamp = |file: PathBuf| {
            let metadata = file.metadata().ok()?;
            let name = paths::relative(&file, &directory);
            Some((name, files::stamp(&metadata), files::last_change(&metadata)))
        };
        let files = Walk::new(&directory)
            .max_depth(2)
            .files()
            .filter_map(name_and_stamp)
            .collect();
        Self {
            url_or_directory: paths::relative(&directory, root),
            files,
        }
    }
}
