//! Compares a recording with the present, and finds the inputs that have changed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::observer::Observer;
use super::recording::{Input, Recording};
use super::roots::{self, ENVIRONMENT};
use super::snapshot::is_native_binary;
use super::variables::{is_runtime_variable, is_session_variable};
use crate::base::compare::{self, Change};
use crate::base::paths;
use crate::cell::checkout::Globs;
use crate::python::outline::Outline;

/// The modules of the standard library whose native code opens files.
const NATIVE_READERS: [&str; 6] = ["ctypes", "dbm", "shelve", "sqlite3", "ssl", "tkinter"];
/// The packages whose native code reads no input of a test.
const RUNNER_PACKAGES: [&str; 1] = ["coverage"];

/// A sentence that says why a test runs.
pub type Reason = Arc<str>;

/// The differences that affect only some tests.
#[derive(Default)]
pub struct Changes {
    /// The changed inputs, by their indexes.
    pub inputs: BTreeMap<usize, Reason>,
    /// The functions whose code is the same, and whose line numbers are not.
    pub moved: HashMap<usize, Reason>,
    pub edited_modules: BTreeSet<String>,
    /// The test files that are new, or whose imports, classes or constants have changed.
    pub restructured_tests: BTreeSet<String>,
    /// Whether pytest may collect other tests than before.
    pub must_collect: bool,
}

/// Returns the changes since `recording`, or the reason why every test has to run.
pub fn find_changes(
    recording: &Recording,
    observer: &mut Observer,
    ignored: &Globs,
) -> Result<Changes, Reason> {
    let mut comparison = Comparison {
        recording,
        used: recording.list_used_inputs(),
        test_files: recording.tests.values().map(|test| &*test.file).collect(),
        changes: Changes::default(),
    };
    comparison.compare_packages(observer)?;
    comparison.compare_variables(observer)?;
    comparison.compare_sources(observer, ignored)?;
    comparison.compare_ignored_files(observer, ignored)?;
    comparison.compare_paths(observer)?;
    comparison.propagate(observer);
    comparison.check_unchanged(&recording.shared)?;
    comparison.mark_cache_users();
    comparison.check_unchanged(&recording.late_imports)?;
    Ok(comparison.changes)
}

struct Comparison<'a> {
    recording: &'a Recording,
    used: BTreeSet<usize>,
    test_files: HashSet<&'a str>,
    changes: Changes,
}

impl Comparison<'_> {
    fn is_used(&self, input: &Input) -> bool {
        let index = self.recording.inputs.get_index_of(input);
        index.is_some_and(|index| self.used.contains(&index))
    }

    fn mark(&mut self, input: &Input, reason: &str) {
        if let Some(index) = self.recording.inputs.get_index_of(input) {
            self.changes
                .inputs
                .entry(index)
                .or_insert_with(|| reason.into());
        }
    }

    fn mark_native_code(&mut self, reason: &str) {
        self.mark(
            &Input::Opaque,
            &format!("{reason}, and native code may read it"),
        );
    }

    fn compare_packages(&mut self, observer: &Observer) -> Result<(), Reason> {
        let recording = self.recording;
        for (name, change) in
            compare::changes(&recording.snapshot.packages, &observer.snapshot.packages)
        {
            let reason = format!("the package {name} {}", describe(&change));
            let Change::Replaced(old, new) = change else {
                return Err(reason.into());
            };
            let modules = Vec::from_iter(old.modules.union(&new.modules));
            let inputs = Vec::from_iter(modules.iter().map(|name| Input::Package((*name).clone())));
            let is_imported = inputs.iter().any(|input| recording.inputs.contains(input));
            let is_plugin = modules.iter().any(|name| recording.plugins.contains(*name));
            // A package that nothing imports may hold a shared library of another.
            if is_plugin
                || old.runs_at_startup
                || new.runs_at_startup
                || new.is_native && !is_imported
            {
                return Err(reason.into());
            }
            inputs.iter().for_each(|input| self.mark(input, &reason));
            self.changes.must_collect = true;
        }
        Ok(())
    }

    fn compare_variables(&mut self, observer: &Observer) -> Result<(), Reason> {
        let variables = &observer.snapshot.variables;
        for (name, _) in compare::changes(&self.recording.snapshot.variables, variables) {
            let (input, reason) = (
                Input::Variable(name.clone()),
                format!("the variable {name} changed"),
            );
            self.mark(&input, &reason);
            if is_session_variable(name) {
                continue;
            } else if is_runtime_variable(name) || !self.is_used(&input) {
                return Err(reason.into());
            }
            self.mark(&Input::Variable("*".to_owned()), &reason);
            self.mark_native_code(&reason);
        }
        for (name, _) in variables.iter().filter(|(_, digest)| digest.is_none()) {
            self.mark(
                &Input::Variable(name.clone()),
                &format!("the secret {name} is read"),
            );
        }
        Ok(())
    }

    /// Checks that each changed source is known to be read. Its readers are found later.
    fn compare_sources(&mut self, observer: &Observer, ignored: &Globs) -> Result<(), Reason> {
        let recording = self.recording;
        let changes = Vec::from_iter(compare::changes(
            &recording.snapshot.files,
            &observer.snapshot.files,
        ));
        let get_edit = |name: &str, change: &Change<'_, _>| match change {
            Change::Replaced(old, new) => Some((paths::file_name(Path::new(name)), **old, **new)),
            _ => None,
        };
        let installed = changes
            .iter()
            .filter(|(name, _)| name.starts_with(ENVIRONMENT));
        let installed_edits: HashSet<_> = installed
            .filter_map(|(name, change)| get_edit(name, change))
            .collect();
        for (name, change) in &changes {
            // The tests use the installed copy of such a file, which has its own entry.
            let is_installed = roots::is_in_checkout(name)
                && get_edit(name, change).is_some_and(|edit| installed_edits.contains(&edit));
            if is_installed
                || recording.outputs.contains(*name)
                || recording.outlines.contains_key(*name)
                || ignored.matches(Path::new(name))
            {
                continue;
            }
            let reason = format!("{name} {}", describe(change));
            let is_added = matches!(change, Change::Added(_));
            let is_new_test = is_added && observer.is_test_file(name);
            if is_new_test
                && observer
                    .read_outline(name)
                    .is_some_and(|outline| !outline.has_effects)
            {
                self.changes.restructured_tests.insert((*name).clone());
                self.changes.must_collect = true;
                continue;
            }
            let parent = name.rsplit_once('/').map_or(".", |(parent, _)| parent);
            let is_listed = !matches!(change, Change::Replaced(..))
                && self.is_used(&Input::Listing(parent.to_owned()));
            let is_read = self.is_used(&Input::File((*name).clone()));
            if !(is_read || is_listed) || is_added && is_importable(name) {
                return Err(format!("{reason}, and no test is known to read it").into());
            }
            self.mark_native_code(&reason);
        }
        Ok(())
    }

    fn compare_ignored_files(
        &mut self,
        observer: &Observer,
        ignored: &Globs,
    ) -> Result<(), Reason> {
        let recording = self.recording;
        for (name, change) in compare::changes(
            &recording.snapshot.ignored_files,
            &observer.snapshot.ignored_files,
        ) {
            let is_known =
                recording.outputs.contains(name) || recording.outlines.contains_key(name);
            if is_known || ignored.matches(Path::new(name)) {
                continue;
            }
            let reason = format!("{name} {}", describe(&change));
            if matches!(change, Change::Added(_)) && is_importable(name) {
                return Err(reason.into());
            }
            self.mark_native_code(&reason);
        }
        Ok(())
    }

    fn compare_paths(&mut self, observer: &mut Observer) -> Result<(), Reason> {
        let recording = self.recording;
        for (index, recorded) in &recording.states {
            let input = &recording.inputs[*index];
            let path = observer.locate(input).unwrap_or_default();
            if *recorded == Some(observer.hash_state(input, &path)) {
                continue;
            }
            match input {
                Input::Module(name) => {
                    let outline = observer.read_outline(name);
                    let outline = outline.ok_or_else(|| format!("{name} changed"))?;
                    self.compare_module(name, &outline, observer.is_test_file(name))?;
                }
                Input::Collection(_) => self.changes.must_collect = true,
                Input::Listing(name) => self.mark(input, &format!("the files in {name} changed")),
                Input::Metadata(name, _) => {
                    self.mark(input, &format!("the metadata of {name} changed"))
                }
                _ => {
                    let name = observer.roots.to_name(&path);
                    self.mark(input, &format!("{name} changed"));
                    if !recording.outlines.contains_key(&name) {
                        self.mark_native_code(&format!("{name} changed"));
                    }
                }
            }
        }
        Ok(())
    }

    fn compare_module(
        &mut self,
        file: &str,
        new: &Outline,
        is_test_file: bool,
    ) -> Result<(), Reason> {
        let recording = self.recording;
        let old = &recording.outlines[file];
        self.changes.edited_modules.insert(file.to_owned());
        let is_restructured = old.import_code != new.import_code;
        if is_restructured || old.test_headers != new.test_headers {
            let importer = recording
                .inputs
                .get_index_of(&Input::Importer(file.to_owned()));
            let has_effects = old.has_effects
                || new.has_effects
                || recording.calling_files.contains(file)
                || (recording.dependencies.iter()).any(|(_, imported)| Some(*imported) == importer);
            if !is_test_file || !self.test_files.contains(file) || is_restructured && has_effects {
                return Err(format!("the code that {file} runs on import changed").into());
            }
            self.mark(
                &Input::Importer(file.to_owned()),
                &format!("{file} changed"),
            );
            self.changes.must_collect = true;
        }
        if is_restructured {
            self.changes.restructured_tests.insert(file.to_owned());
        }
        let mut has_moved_lines = old.layout != new.layout;
        for (name, function) in &old.functions {
            let input = Input::Function(file.to_owned(), name.clone());
            let counterpart = new.functions.get(name);
            let has_moved = counterpart.is_none_or(|new| new.definitions != function.definitions);
            has_moved_lines |= has_moved;
            if counterpart.is_none_or(|new| new.body != function.body) {
                let reason = format!("{name} in {file} changed");
                if function.has_decorator
                    && !self.test_files.contains(file)
                    && !self.is_used(&input)
                {
                    return Err(format!("{reason}, and no test is known to call it").into());
                }
                self.mark(&input, &reason);
            } else if has_moved && let Some(index) = recording.inputs.get_index_of(&input) {
                let reason = format!("line numbers in {file} changed");
                self.changes.moved.insert(index, reason.into());
            }
        }
        if has_moved_lines {
            let is_measured = |input: &&Input| matches!(input, Input::Lines(own, _) if own == file);
            let reason = format!("measured lines in {file} have moved");
            (recording.inputs.iter().filter(is_measured))
                .for_each(|input| self.mark(input, &reason));
        }
        Ok(())
    }

    /// Marks the inputs that always count as changed, and then all that depend on a changed one.
    fn propagate(&mut self, observer: &Observer) {
        let recording = self.recording;
        for input in &recording.inputs {
            if let Input::Untraced(reason) = input {
                self.mark(input, reason);
            }
        }
        let opaque = recording.inputs.get_index_of(&Input::Opaque);
        if let Some(reason) = opaque
            .and_then(|index| self.changes.inputs.get(&index))
            .cloned()
        {
            let packages = observer.snapshot.packages.iter();
            let native = packages
                .filter(|(name, package)| {
                    package.is_native && !RUNNER_PACKAGES.contains(&name.as_str())
                })
                .flat_map(|(_, package)| package.modules.iter().map(String::as_str));
            for module in native.chain(NATIVE_READERS) {
                self.mark(&Input::Package(module.to_owned()), &reason);
            }
        }
        let mut dependents = HashMap::<usize, Vec<usize>>::new();
        for (dependent, input) in &recording.dependencies {
            dependents.entry(*input).or_default().push(*dependent);
        }
        let changed = &mut self.changes.inputs;
        let mut pending = Vec::from_iter(changed.keys().copied());
        while let Some(index) = pending.pop() {
            let reason = changed[&index].clone();
            for dependent in dependents.remove(&index).unwrap_or_default() {
                changed.entry(dependent).or_insert_with(|| reason.clone());
                pending.push(dependent);
            }
        }
    }

    /// Marks the functions that may get a cached result which was computed from a changed input.
    fn mark_cache_users(&mut self) {
        let changed = &mut self.changes.inputs;
        let mut causes = changed.clone();
        let mut caches = Vec::from_iter(&self.recording.caches);
        // One cache may be filled from another.
        while let Some((position, cause)) =
            caches.iter().enumerate().find_map(|(position, cache)| {
                let cause = cache.sources.iter().find_map(|index| causes.get(index))?;
                Some((position, cause.clone()))
            })
        {
            let cache = caches.swap_remove(position);
            let reason = Reason::from(format!(
                "{cause}, and `{}` may hold a result of it",
                cache.names[0]
            ));
            for user in &cache.users {
                causes.entry(*user).or_insert_with(|| cause.clone());
                changed.entry(*user).or_insert_with(|| reason.clone());
            }
        }
    }

    /// Fails if one of `shared_inputs` has changed.
    fn check_unchanged(&self, shared_inputs: &BTreeSet<usize>) -> Result<(), Reason> {
        match shared_inputs
            .iter()
            .find_map(|index| self.changes.inputs.get(index))
        {
            Some(reason) => {
                Err(format!("{reason} (an input of an import, or of pytest itself)").into())
            }
            None => Ok(()),
        }
    }
}

fn describe<T>(change: &Change<'_, T>) -> &'static str {
    match change {
        Change::Added(_) => "is new",
        Change::Removed(_) => "was removed",
        Change::Replaced(..) => "changed",
    }
}

/// Returns whether the file `name` may hide another module, or satisfy an import that has failed.
fn is_importable(name: &str) -> bool {
    name.ends_with(".py") || is_native_binary(name)
}
