//! Holds everything that is known about a cell once it has an interpreter and all its requirements.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::diagnostic::Result;
use crate::base::event::Reporter;
use crate::base::paths;
use crate::cache::context::Context;
use crate::cell::compiler::Compiler;
use crate::cell::directory_lock::CellDirectoryLock;
use crate::deps::installer_settings::InstallerSettings;
use crate::deps::requirements::{DependencyInputs, with_absolute_url};
use crate::plan::Plan;
use crate::project_lock::{LockedPackages, Refusal};
use crate::python::{Name, Target, Version};
use crate::tools::activation::Activation;
use crate::tools::conda::{self, Prefix};
use crate::tools::interpreter::Interpreter;
use crate::tools::system::Installed;
use crate::tools::uv::index_config::IndexConfig;
use crate::tools::uv::{BuildSettings, Cutoff, Uv};

/// The build variable that holds a digest of the project's own rules for a build. Through it, the
/// rules become part of the keys of built wheels, both in uv's cache and in envgrid's.
pub const BUILD_RULES_VARIABLE: &str = "ENVGRID_BUILD_RULES";

/// The packages that `[system]` asks for. This is empty for a cell that is only resolved.
#[derive(Default)]
pub struct SystemPackages {
    pub conda: Option<Prefix>,
    /// The packages from the host's own package manager.
    pub native: Vec<Installed>,
}

/// What a cell holds until its last stage ends.
#[derive(Clone, Default)]
pub struct CellResources {
    /// This comes before the lock, so that it stops before the lock is released.
    pub compiler: Arc<Compiler>,
    pub directory_lock: CellDirectoryLock,
}

/// The inputs of every stage after planning. `load` creates them, and nothing changes them afterwards.
#[derive(Clone)]
pub struct CellInputs<'a> {
    pub context: &'a Context,
    pub plan: &'a Plan,
    pub report: Reporter,
    /// The cell's interpreter. If [`Self::has_assumed_interpreter`] is true, this is another
    /// interpreter, which only runs uv and build backends.
    pub python: Interpreter,
    /// The interpreter and platform that the cell's versions are resolved for.
    pub target: Target,
    pub inputs: Arc<DependencyInputs>,
    pub sources: IndexConfig,
    pub system: Arc<SystemPackages>,
    pub installer: InstallerSettings,
    /// The rendered `deps.package.NAME.build-env` of each package.
    pub build_variables: BTreeMap<Name, BTreeMap<String, String>>,
    pub resources: CellResources,
    /// What the project's own lock gives a locked cell, or why it cannot be used.
    pub project_lock: Option<Result<Arc<LockedPackages>, Refusal>>,
}

impl CellInputs<'_> {
    /// Returns whether the cell's interpreter is not on this machine, so that `target` is assumed.
    pub fn has_assumed_interpreter(&self) -> bool {
        self.target != self.python.target
    }

    /// Locks the cell's directory for as long as this context lives.
    pub fn lock_directory(&self) -> Result<()> {
        self.resources
            .directory_lock
            .acquire(self.plan, &self.report)
    }

    /// Returns the settings for building packages from source when the cell has these `versions`.
    ///
    /// The packages in `without_compiler` are built with `CC` and `CXX` set to `false`.
    pub fn builds(
        &self,
        versions: &BTreeMap<Name, Version>,
        without_compiler: &BTreeSet<Name>,
    ) -> BuildSettings {
        let no_compiler = || {
            ["CC", "CXX"]
                .map(|name| (name.to_owned(), "false".to_owned()))
                .into()
        };
        let mut variables = self.build_variables.clone();
        variables.extend(
            without_compiler
                .iter()
                .map(|name| (name.clone(), no_compiler())),
        );
        let packages = self
            .plan
            .settings
            .deps
            .package
            .iter()
            .filter(|(_, settings)| !settings.build_with.is_empty());
        let built_with = packages.map(|(name, settings)| {
            let others = settings.build_with.iter();
            let pinned = others.map(|other| (other.clone(), versions.get(other).cloned()));
            (name.clone(), pinned.collect())
        });
        let prefix = self
            .system
            .conda
            .as_ref()
            .map(|prefix| paths::text(&prefix.path));
        if let Some(prefix) = &prefix {
            // The prefix's path identifies its exact packages. As a build variable, the path
            // becomes part of the keys of built wheels, both in uv's cache and in envgrid's.
            for name in versions.keys() {
                variables
                    .entry(name.clone())
                    .or_default()
                    .insert(conda::PREFIX_VARIABLE.into(), prefix.clone());
            }
        }
        let mut builds = BuildSettings {
            variables,
            extra_dependencies: built_with.collect(),
            prefix,
            ..BuildSettings::default()
        };
        self.add_build_rules(&mut builds, versions);
        builds
    }

    /// Adds what the settings of the project's tool say about builds. The manifest takes precedence.
    fn add_build_rules(&self, builds: &mut BuildSettings, versions: &BTreeMap<Name, Version>) {
        let rules = &self.inputs.tool.builds;
        for (name, build) in &rules.packages {
            for (key, value) in &build.variables {
                builds
                    .variables
                    .entry(name.clone())
                    .or_default()
                    .entry(key.clone())
                    .or_insert_with(|| value.clone());
            }
            for other in &build.match_runtime {
                builds
                    .extra_dependencies
                    .entry(name.clone())
                    .or_default()
                    .push((other.clone(), versions.get(other).cloned()));
            }
            let lines = build
                .requirements
                .iter()
                .map(|line| with_absolute_url(line, self.plan.root()).to_string());
            builds
                .extra_requirements
                .insert(name.clone(), lines.collect());
        }
        for name in versions.keys() {
            if let Some(digest) = rules.digest(name, versions) {
                builds
                    .variables
                    .entry(name.clone())
                    .or_default()
                    .insert(BUILD_RULES_VARIABLE.into(), digest.to_string());
            }
            builds
                .without_isolation
                .extend(rules.is_without_isolation(name).then(|| name.clone()));
        }
    }

    /// Moves the dates of `cutoff` back to the project's own `exclude-newer`, where that is earlier.
    pub fn restrict(&self, cutoff: &Cutoff) -> Cutoff {
        self.inputs
            .tool
            .exclude_newer
            .restrict(cutoff, self.plan.snapshot, self.context.host.now)
    }

    /// Returns the cutoff for the tools that build the local projects.
    pub fn build_cutoff(&self) -> Cutoff {
        let snapshot = self.plan.build_snapshot;
        self.inputs.tool.exclude_newer.restrict(
            &Cutoff::at(snapshot),
            snapshot,
            self.context.host.now,
        )
    }

    /// Returns the caller's variables, with the cell's packages from conda-forge added to the
    /// search paths.
    pub fn activation(&self) -> Activation {
        let mut activation = Activation::new(self.context);
        activation.set(conda::PREFIX_VARIABLE, None::<&str>);
        if let Some(prefix) = &self.system.conda {
            prefix.activate(self.context.host.platform, &mut activation);
        }
        activation
    }

    pub fn uv(&self) -> Uv<'_> {
        let Self {
            context,
            plan,
            inputs,
            installer,
            sources,
            report,
            ..
        } = self;
        Uv::new(
            context,
            self.activation().vars,
            plan.root(),
            inputs,
            installer,
            sources,
            report,
        )
    }
}
