//! Holds what one step's selection depends on, and decides about an invocation of pytest.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::file_states::FileStates;
use super::observer::Observer;
use super::protocol::Invocation;
use super::recording::RecordingFile;
use super::roots::Roots;
use super::selection::Selection;
use super::variables::{VariableDigests, hash_variables};
use super::{edited_modules, explanation};
use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::event::{Note, Reporter};
use crate::base::host::{self, Vars};
use crate::base::{paths, secret};
use crate::cache::store::Store;
use crate::cell::checkout::Globs;
use crate::cell::variables::{HASH_SEED, TemplateValues};
use crate::record::invocation::Reuse;
use crate::record::results::Shard;
use crate::run::history::History;
use crate::run::step_result::StepResult;

/// What the selection depends on, in a step's definition and on the command line.
pub struct StepFacts<'a> {
    pub name: &'a str,
    /// The directory of the sources that the step tests.
    pub workdir: &'a Path,
    /// Whether the step's suite decides about tests by more than their own inputs.
    pub needs_all_tests_listed: bool,
    pub shard: Option<Shard>,
    pub reuse: Option<Reuse>,
    pub explains: bool,
}

/// Selects the tests of one step.
pub struct Selector {
    pub(super) step: String,
    /// The digest of the project, the cell, the step and the operating system.
    pub(super) identity: Digest,
    pub(super) store: Store,
    pub(super) roots: Roots,
    pub(super) report: Reporter,
    pub(super) is_audit: bool,
    pub(super) explains: bool,
    pub(super) needs_all_tests_listed: bool,
    default_seed: Option<String>,
    pub(super) digests_file: PathBuf,
    pub(super) ignored: Globs,
    pub(super) failed: BTreeSet<String>,
    clean_vars: Vars,
}

/// The decision for one invocation of pytest.
pub(super) struct Decision {
    pub observer: Observer,
    pub selection: Selection,
    pub file: RecordingFile,
}

impl Selector {
    /// Returns `None` if the step runs all its tests, and records nothing.
    pub fn new(values: &TemplateValues<'_>, step: &StepFacts<'_>) -> Result<Option<Self>> {
        let (cell, plan) = (values.cell, values.cell.plan);
        let Some(reuse) = step.reuse else {
            return Ok(None);
        };
        if !plan.services.is_empty() {
            let message = "all tests run, because the cell has a service";
            cell.report.note(Note::new("affected", message));
            return Ok(None);
        }
        let (store, host) = (&cell.context.store, &cell.context.host);
        let projects = cell.inputs.projects(&cell.target).into_iter();
        let projects =
            Vec::from_iter(projects.filter_map(|local| Some(&local.metadata.as_ref()?.name)));
        let directory_name = projects.is_empty().then(|| paths::file_name(plan.root()));
        let identity = Digest::of(&(
            env!("CARGO_PKG_VERSION"),
            (
                projects,
                directory_name,
                &plan.cell.id,
                step.name,
                step.shard,
            ),
            host::os_release(&host.vars),
        ));
        let has_own_seed =
            host.vars.get(HASH_SEED).is_some() || plan.settings.env.contains_key(HASH_SEED);
        let mut failed = History::read(&plan.dir).failed;
        Ok(Some(Self {
            step: step.name.to_owned(),
            identity,
            store: store.clone(),
            roots: Roots::new(step.workdir, &plan.dir, store.root()),
            report: cell.report.clone(),
            is_audit: reuse == Reuse::Audit,
            explains: step.explains,
            needs_all_tests_listed: step.needs_all_tests_listed,
            default_seed: (!has_own_seed).then(|| values.choose_hash_seed().to_string()),
            digests_file: plan.dir.digests_file(),
            ignored: Globs::new(&plan.settings.affected.ignore, plan)?,
            failed: failed.remove(step.name).unwrap_or_default(),
            clean_vars: cell.context.clean_vars(),
        }))
    }

    pub(super) fn hash_variables<'v>(
        &self,
        variables: impl Iterator<Item = (&'v str, &'v str)>,
        environment: &Path,
    ) -> VariableDigests {
        let roots = self.roots.with_environment(environment);
        hash_variables(variables, self.default_seed.as_deref(), &roots)
    }

    pub(super) fn compute_key(&self, invocation: &Invocation) -> Digest {
        let roots = self.roots.with_environment(&invocation.prefix);
        let to_portable = |word: &String| secret::mask_data(&roots.replace_in(word)).into_owned();
        Digest::of(&(
            self.identity,
            Vec::from_iter(invocation.arguments.iter().map(to_portable)),
            roots.to_name(&invocation.cwd),
            (&invocation.interpreter, invocation.has_coverage),
        ))
    }

    pub(super) fn decide(&self, invocation: Invocation, variables: VariableDigests) -> Decision {
        let file = RecordingFile::read(&self.store, self.compute_key(&invocation));
        let states = FileStates::load(&self.digests_file);
        let mut observer = Observer::new(invocation, variables, &self.roots, states);
        let mut selection =
            Selection::choose(&file, self.failed.clone(), &mut observer, &self.ignored);
        let edited = selection.changes.edited_modules.iter();
        let edited = Vec::from_iter(edited.map(|name| observer.roots.to_path(name)));
        if !edited_modules::can_compile(&observer.invocation.executable, &edited, &self.clean_vars)
        {
            let reason = "an edited module does not compile without a warning";
            selection = Selection::of_all_tests(reason.into(), selection.failed);
        }
        observer.states.save();
        Decision {
            observer,
            selection,
            file,
        }
    }

    /// Gives each of the `results` the reason why it ran or was reused, and prints these.
    pub(super) fn explain(&self, selections: &[&Selection], result: &mut StepResult) {
        for test in result.results.iter_mut().filter(|test| test.was_selected()) {
            let mut knowing = selections
                .iter()
                .filter(|one| one.base.tests.contains_key(&test.name));
            let selection = knowing.next().or(selections.last());
            test.selection_reason =
                selection.map(|one| explanation::get_reason(one, test).to_owned());
        }
        explanation::report_reasons(&self.step, &result.results, &self.report);
    }
}
