//! Selects the tests of ctest by their executables and the shared libraries that those load.
//!
//! Native code is not traced. Every test therefore also depends on all data files, packages and
//! variables, and on each binary that is not known to belong to certain tests.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::explanation;
use super::file_states::FileStates;
use super::recording::RecordingFile;
use super::selector::Selector;
use super::snapshot::{Snapshot, is_native_binary};
use super::variables::is_session_variable;
use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::host::Vars;
use crate::base::process::Command;
use crate::base::walk::Walk;
use crate::base::{compare, files, paths};
use crate::cell::checkout;
use crate::python::venv;
use crate::record::results::TestResult;
use crate::run::test_events::Attempt;

/// The first bytes of the executables of Linux, Windows and macOS.
const MAGIC_NUMBERS: [&[u8]; 3] = [b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe"];

/// Digests by the names of inputs.
type Inputs = BTreeMap<String, Digest>;

/// How ctest runs one test.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TestCommand {
    pub words: Vec<String>,
    /// The test's properties, as JSON.
    pub properties: String,
}

#[derive(Default, Serialize, Deserialize)]
struct CtestRecording {
    shared: Inputs,
    tests: BTreeMap<String, (Inputs, Option<Attempt>)>,
}

pub struct CtestSelector {
    selector: Selector,
    vars: Vars,
    environment: PathBuf,
    build_directory: PathBuf,
    earlier: CtestRecording,
    current: CtestRecording,
    /// Why each test runs. A test without an entry can be reused.
    reasons: BTreeMap<String, String>,
}

fn is_executable(path: &Path) -> bool {
    let mut start = [0; 4];
    let has_start = path.is_file()
        && std::fs::File::open(path).is_ok_and(|mut file| file.read_exact(&mut start).is_ok());
    has_start && MAGIC_NUMBERS.iter().any(|magic| start.starts_with(magic))
}

/// Returns the shared libraries of `executable`, on a system that has `ldd`.
fn list_libraries(executable: &Path, vars: &Vars) -> Vec<PathBuf> {
    let output = Command::new("ldd", vars)
        .arg(executable)
        .stdout_if_successful();
    let find_path = |line: &str| {
        Some(PathBuf::from(
            line.split_once(" => ")?.1.rsplit_once(" (")?.0,
        ))
    };
    output
        .unwrap_or_default()
        .lines()
        .filter_map(find_path)
        .collect()
}

impl CtestSelector {
    pub fn new(
        selector: Selector,
        vars: &Vars,
        environment: PathBuf,
        build_directory: PathBuf,
    ) -> Self {
        let file = RecordingFile::read(&selector.store, selector.identity);
        Self {
            earlier: file.parse().next().unwrap_or_default(),
            selector,
            vars: vars.clone(),
            environment,
            build_directory,
            current: CtestRecording::default(),
            reasons: BTreeMap::new(),
        }
    }

    /// Compares the inputs of `tests` with the recorded ones. A test without a command always runs.
    pub fn select(&mut self, tests: &[(&str, Option<&TestCommand>)]) {
        let roots = &self.selector.roots;
        let mut states = FileStates::load(&self.selector.digests_file);
        let (mut shared, binaries) = self.read_shared_inputs(&mut states);
        let mut libraries = BTreeMap::new();
        let mut own_inputs = BTreeMap::new();
        for (name, command) in tests {
            let program = command.and_then(|command| command.words.first());
            let program = program.map(|program| files::real_path(Path::new(program)));
            // A script or a tool from outside the project may do anything.
            let (Some(command), Some(program)) =
                (command, program.filter(|path| binaries.contains(path)))
            else {
                continue;
            };
            let linked = libraries
                .entry(program.clone())
                .or_insert_with(|| list_libraries(&program, &self.vars));
            let words = Vec::from_iter(command.words.iter().map(|word| roots.replace_in(word)));
            let definition = Digest::of(&(words, roots.replace_in(&command.properties)));
            let mut inputs = Inputs::from([("its command".to_owned(), definition)]);
            let named = command
                .words
                .iter()
                .map(PathBuf::from)
                .filter(|path| path.is_absolute() && path.is_file());
            for file in named.chain(linked.iter().cloned()) {
                inputs.insert(roots.to_name(&file), states.hash_content(&file));
            }
            own_inputs.insert(*name, inputs);
        }
        let attributed = libraries
            .iter()
            .flat_map(|(program, linked)| linked.iter().chain([program]));
        let attributed = BTreeSet::from_iter(attributed.map(|path| files::real_path(path)));
        for binary in binaries.difference(&attributed) {
            shared.insert(roots.to_name(binary), states.hash_content(binary));
        }
        states.save();

        let describe = |old: &Inputs, new: &Inputs| {
            compare::changes(old, new)
                .next()
                .map(|(name, _)| format!("{name} changed"))
        };
        let shared_change = describe(&self.earlier.shared, &shared);
        for (name, _) in tests {
            let reason = match (own_inputs.get(name), self.earlier.tests.get(*name)) {
                (None, _) => Some(
                    "it needs a fixture, or a program that the project did not build".to_owned(),
                ),
                (Some(inputs), Some((earlier, Some(_))))
                    if !self.selector.failed.contains(*name) =>
                {
                    shared_change.clone().or_else(|| describe(earlier, inputs))
                }
                _ => Some("it has no earlier result that passed".to_owned()),
            };
            self.reasons
                .extend(reason.map(|reason| ((*name).to_owned(), reason)));
        }
        let own_inputs = own_inputs.into_iter();
        self.current = CtestRecording {
            shared,
            tests: own_inputs
                .map(|(name, inputs)| (name.to_owned(), (inputs, None)))
                .collect(),
        };
    }

    /// Returns the inputs that all tests have, and the binaries that the project has built.
    fn read_shared_inputs(&self, states: &mut FileStates) -> (Inputs, BTreeSet<PathBuf>) {
        let Selector { roots, ignored, .. } = &self.selector;
        let texts = self
            .vars
            .iter()
            .filter_map(|(name, value)| Some((name, value.to_str()?)));
        let variables = self.selector.hash_variables(texts, &self.environment);
        let snapshot = Snapshot::read(
            &[venv::site_packages(&self.environment)],
            variables,
            roots,
            states,
        );
        let in_build_directory = Walk::new(&self.build_directory)
            .files()
            .map(|file| roots.to_name(&file));
        let names = snapshot
            .files
            .keys()
            .chain(snapshot.ignored_files.keys())
            .cloned();
        let names = Vec::from_iter(names.chain(in_build_directory));
        let build_trees = Vec::from_iter(
            names
                .iter()
                .filter_map(|name| name.strip_suffix("CMakeCache.txt")),
        );
        let (mut shared, mut binaries) = (Inputs::new(), BTreeSet::new());
        for name in names
            .iter()
            .filter(|name| !name.contains("CMakeFiles/") && !ignored.matches(Path::new(name)))
        {
            let path = roots.to_path(name);
            let is_source = snapshot.files.contains_key(name);
            let is_built = build_trees
                .iter()
                .any(|tree| name.starts_with(tree) && !(tree.is_empty() && is_source));
            // A source of a compiler counts through the binaries that are built from it.
            let is_compiled = checkout::is_native(&path)
                && checkout::extension(&path) != "cmake"
                && paths::file_name(&path) != "CMakeLists.txt";
            if is_built && (is_native_binary(name) || is_executable(&path)) {
                binaries.insert(files::real_path(&path));
            } else if !is_built && !is_compiled {
                let digest = snapshot
                    .files
                    .get(name)
                    .or(snapshot.ignored_files.get(name));
                shared.extend(digest.map(|digest| (name.clone(), *digest)));
            }
        }
        for (name, package) in &snapshot.packages {
            shared.insert(format!("the package {name}"), package.content);
        }
        for (name, digest) in snapshot
            .variables
            .iter()
            .filter(|(name, _)| !is_session_variable(name))
        {
            shared.insert(format!("the variable {name}"), Digest::of(digest));
        }
        (shared, binaries)
    }

    fn find_earlier(&self, name: &str) -> Option<&Attempt> {
        let is_unaffected =
            self.current.tests.contains_key(name) && !self.reasons.contains_key(name);
        self.earlier
            .tests
            .get(name)
            .filter(|_| is_unaffected)?
            .1
            .as_ref()
    }

    /// Returns the earlier result of the test `name`, unless it has to run.
    pub fn find_reusable(&self, name: &str) -> Option<&Attempt> {
        self.find_earlier(name).filter(|_| !self.selector.is_audit)
    }

    /// Stores the `results`, and reports on them if the run has asked for that.
    pub fn finish(mut self, results: &mut [TestResult]) -> Result<()> {
        let Selector {
            step,
            report,
            store,
            identity,
            ..
        } = &self.selector;
        if self.selector.is_audit {
            explanation::report_audit(step, |name| self.find_earlier(name), results, report);
        } else if self.selector.explains {
            for result in results.iter_mut().filter(|result| result.was_selected()) {
                let reason = self
                    .reasons
                    .get(&result.name)
                    .map_or(explanation::REUSED, String::as_str);
                result.selection_reason = Some(reason.to_owned());
            }
            explanation::report_reasons(step, results, report);
        }
        for result in results.iter().filter(|result| result.was_executed()) {
            if let Some((_, attempt)) = self.current.tests.get_mut(&result.name) {
                *attempt = Attempt::for_reuse(result);
            }
        }
        RecordingFile::read(store, *identity).add(&self.current, store)
    }
}
