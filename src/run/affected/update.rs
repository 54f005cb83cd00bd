//! Combines the traces of a run with the results that it has reused, into a new recording.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::SystemTime;

use indexmap::IndexMap;

use super::caches::{CallGraph, Node, update_caches};
use super::observer::Observer;
use super::protocol::{Trace, TracedInput};
use super::recording::{Cache, Input, Recording, Test};
use super::roots;
use super::selection::Selection;
use super::trace_inputs::InputConverter;
use crate::record::results::TestResult;
use crate::run::test_events::Attempt;

/// One invocation of pytest that has ended.
pub struct FinishedRun<'a> {
    pub selection: &'a Selection,
    pub skipped_files: &'a BTreeSet<String>,
    pub started: SystemTime,
    pub traces: &'a [Trace],
    pub results: &'a [TestResult],
}

/// Returns `None` if a module has changed while the tests ran, because either version may have run.
pub fn create_recording(run: &FinishedRun<'_>, observer: &mut Observer) -> Option<Recording> {
    let base = &run.selection.base;
    let mut recording = Recording {
        snapshot: observer.snapshot.clone(),
        inputs: base.inputs.clone(),
        shared: base.shared.clone(),
        late_imports: base.late_imports.clone(),
        dependencies: base.dependencies.clone(),
        caches: base.caches.clone(),
        outputs: base.outputs.clone(),
        plugins: base.plugins.clone(),
        collected_modules: base.collected_modules.clone(),
        calling_files: base.calling_files.clone(),
        importing_files: base.importing_files.clone(),
        must_start: observer.invocation.has_coverage,
        ..Recording::default()
    };
    recording.inputs.insert(Input::Opaque);
    for trace in run.traces {
        add_process_facts(trace, observer, &mut recording);
    }

    let outputs = recording.outputs.clone();
    let mut converter = InputConverter {
        observer,
        outputs: &outputs,
        outlines: BTreeMap::new(),
    };
    let (mut graph, mut sets_by_test) = (CallGraph::new(), HashMap::new());
    for (trace_index, trace) in run.traces.iter().enumerate() {
        let indexes = add_inputs(trace, &mut converter, &mut recording);
        add_calls((trace_index, trace), &indexes, &mut graph);
        add_sets(trace, &indexes, &mut recording, &mut sets_by_test);
    }
    let new_sets = sets_by_test.values().flatten().copied().collect();
    add_tests(run, observer, sets_by_test, &mut recording);
    for file in base.outlines.keys() {
        converter.get_outline(file)?;
    }
    let outlines = converter.outlines.into_iter();
    recording.outlines = outlines
        .filter_map(|(file, outline)| Some((file, outline?)))
        .collect();
    for file in recording.outlines.keys() {
        let module = recording.inputs.insert_full(Input::Module(file.clone())).0;
        recording.shared.insert(module);
    }
    recording.caches = update_caches(&recording, &new_sets, graph);
    add_states(run.started, observer, &mut recording)?;
    Some(recording)
}

/// Adds what `trace` says about its process as a whole.
fn add_process_facts(trace: &Trace, observer: &Observer, recording: &mut Recording) {
    let to_names =
        |files: &[PathBuf]| Vec::from_iter(files.iter().map(|file| observer.roots.to_name(file)));
    recording
        .collected_modules
        .extend(to_names(&trace.collected_modules));
    recording
        .calling_files
        .extend(to_names(&trace.calling_files));
    recording
        .importing_files
        .extend(to_names(&trace.importing_files));
    recording.plugins.extend(trace.plugins.iter().cloned());
    for (file, is_report) in trace.outputs.iter().filter(|(file, _)| file.is_file()) {
        let name = observer.roots.to_name(file);
        recording
            .outputs
            .extend(roots::is_in_checkout(&name).then_some(name));
        recording.must_start |= is_report;
    }
    recording.must_start |= trace.is_main && trace.exit_status != 0;
    for (names, is_direct) in trace.caches.iter().filter(|(names, _)| !names.is_empty()) {
        let is_same = |cache: &Cache| cache.names == *names && cache.is_direct == *is_direct;
        if !recording.caches.iter().any(is_same) {
            recording.caches.push(Cache {
                names: names.clone(),
                is_direct: *is_direct,
                ..Cache::default()
            });
        }
    }
}

/// Adds the inputs of `trace` and their dependencies. Returns the index that each has in `recording`.
fn add_inputs(
    trace: &Trace,
    converter: &mut InputConverter<'_>,
    recording: &mut Recording,
) -> Vec<Option<usize>> {
    let add = |traced| Some(recording.inputs.insert_full(converter.convert(traced)?).0);
    let indexes = Vec::from_iter(trace.inputs.iter().map(add));
    let dependencies = trace.dependencies.iter();
    recording
        .dependencies
        .extend(dependencies.filter_map(|(a, b)| indexes[*a].zip(indexes[*b])));
    let list_inputs = |sets: &[usize]| {
        let traced = sets.iter().flat_map(|set| &trace.sets[*set]);
        // A package that reads its own files on import affects only its importers.
        let is_shared = |index: &usize| !matches!(recording.inputs[*index], Input::Package(_));
        Vec::from_iter(traced.filter_map(|index| indexes[*index]).filter(is_shared))
    };
    recording.shared.extend(list_inputs(&trace.shared));
    recording
        .late_imports
        .extend(list_inputs(&trace.late_imports));
    indexes
}

fn add_calls(
    (trace_index, trace): (usize, &Trace),
    indexes: &[Option<usize>],
    graph: &mut CallGraph<'_>,
) {
    let to_node = |index: usize| match trace.inputs[index] {
        TracedInput::Library(_) => Some(Node::Library(trace_index, index)),
        _ => indexes[index].map(Node::Input),
    };
    for (caller, callee) in trace
        .calls
        .iter()
        .filter_map(|(a, b)| to_node(*a).zip(to_node(*b)))
    {
        graph.entry(caller).or_default().push(callee);
    }
}

/// Adds the sets of inputs that the tests of `trace` have.
fn add_sets<'a>(
    trace: &'a Trace,
    indexes: &[Option<usize>],
    recording: &mut Recording,
    sets_by_test: &mut HashMap<&'a str, Vec<usize>>,
) {
    // Code depends on all that its file imports, because a call of native code leaves no trace.
    let mut add_importer = |index: usize| match &recording.inputs[index] {
        Input::Function(file, _) | Input::Module(file) => {
            let importer = Input::Importer(file.clone());
            Some(recording.inputs.insert_full(importer).0)
        }
        _ => None,
    };
    let importers = Vec::from_iter(indexes.iter().map(|index| add_importer((*index)?)));
    let mut set_indexes = HashMap::new();
    let mut add_set = |set: &usize| {
        *set_indexes.entry(*set).or_insert_with(|| {
            let inputs = trace.sets[*set]
                .iter()
                .flat_map(|index| [indexes[*index], importers[*index]]);
            let mut inputs = Vec::from_iter(inputs.flatten());
            inputs.sort_unstable();
            inputs.dedup();
            recording.sets.insert_full(inputs).0
        })
    };
    for (name, sets) in &trace.tests {
        sets_by_test
            .entry(name)
            .or_default()
            .extend(sets.iter().map(&mut add_set));
    }
}

fn add_tests(
    run: &FinishedRun<'_>,
    observer: &Observer,
    mut sets_by_test: HashMap<&str, Vec<usize>>,
    recording: &mut Recording,
) {
    let (selection, base) = (run.selection, &run.selection.base);
    let mut file_names = HashMap::new();
    let mut files = IndexMap::new();
    for (name, path) in run.traces.iter().flat_map(|trace| &trace.collected) {
        let file = file_names
            .entry(path)
            .or_insert_with(|| observer.roots.to_name(path));
        files.insert(name, file.clone());
    }
    let uncollected = base
        .tests
        .iter()
        .filter(|(_, test)| run.skipped_files.contains(&test.file));
    files.extend(uncollected.map(|(name, test)| (name, test.file.clone())));

    let results: HashMap<_, _> = run
        .results
        .iter()
        .map(|result| (&result.name, result))
        .collect();
    let mut carried_sets = HashMap::new();
    let mut carry_set = |set: &usize| {
        *(carried_sets.entry(*set))
            .or_insert_with(|| recording.sets.insert_full(base.sets[*set].clone()).0)
    };
    for (name, file) in files {
        let result = results.get(name).filter(|result| !result.not_reached);
        let (sets, attempt) = match (sets_by_test.remove(&**name), selection.find_reusable(name)) {
            (Some(sets), _) => (sets, result.and_then(|result| Attempt::for_reuse(result))),
            (None, Some(attempt)) if result.is_none_or(|result| result.reused) => {
                let sets = base.tests[name].sets.iter().map(&mut carry_set);
                (sets.collect(), Some(attempt.clone()))
            }
            (None, _) => (Vec::new(), None),
        };
        let has_failed = match result {
            Some(result) => result.has_failed_attempt(),
            None => selection.failed.contains(name),
        };
        if has_failed {
            recording.failed.insert(name.clone());
        }
        recording.tests.insert(
            name.clone(),
            Test {
                file,
                sets,
                attempt,
            },
        );
    }
    for result in run
        .results
        .iter()
        .filter(|result| !recording.tests.contains_key(&result.name))
    {
        let skipped = Attempt::for_reuse(result).map(|attempt| (result.name.clone(), attempt));
        recording.skipped_modules.extend(skipped);
    }
}

fn add_states(
    started: SystemTime,
    observer: &mut Observer,
    recording: &mut Recording,
) -> Option<()> {
    for index in recording.list_used_inputs() {
        let input = &recording.inputs[index];
        let Some(path) = observer.locate(input) else {
            continue;
        };
        let state = observer.hash_state(input, &path);
        let is_stale = match input {
            Input::Module(name) | Input::File(name) => {
                let metadata = path.metadata().ok().filter(|metadata| metadata.is_file());
                let modified = metadata.and_then(|metadata| metadata.modified().ok());
                modified.is_some_and(|time| (started..=SystemTime::now()).contains(&time))
                    || observer
                        .snapshot
                        .files
                        .get(name)
                        .is_some_and(|first| *first != state)
            }
            _ => false,
        };
        if is_stale && matches!(input, Input::Module(_)) {
            return None;
        }
        recording.states.insert(index, (!is_stale).then_some(state));
    }
    Some(())
}
