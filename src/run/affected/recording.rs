//! Defines what envgrid knows about each test after a run, and stores it in the cache.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::{IndexMap, IndexSet};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::snapshot::Snapshot;
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::secret;
use crate::cache::store::{Bucket, Store};
use crate::python::Name;
use crate::python::outline::Outline;
use crate::run::test_events::Attempt;

/// The number of recordings that are kept for one invocation, so that undoing an edit is cheap.
const MAX_RECORDINGS: usize = 4;

/// Something that a test's result depends on. Paths are names from `Roots`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Input {
    /// The body of a function, by its file and its qualified name.
    Function(String, String),
    /// The code that runs when a file is imported.
    Module(String),
    /// Everything that a file imports, directly or not.
    Importer(String),
    /// The packages that provide a top-level module.
    Package(String),
    File(String),
    Exists(String),
    Listing(String),
    /// A directory in which pytest looks for tests.
    Collection(String),
    /// A file in the metadata directory of a package.
    Metadata(Name, String),
    /// A variable. `*` stands for a copy of all variables.
    Variable(String),
    /// Whatever native code may read: any data file and any variable.
    Opaque,
    /// Something whose state is unknown. The text says what it is.
    Untraced(String),
    /// The lines of a file that coverage.py has measured, as JSON.
    Lines(String, String),
}

/// The state of one invocation of pytest. It refers to inputs and sets by their indexes.
#[derive(Default, Serialize, Deserialize)]
pub struct Recording {
    pub snapshot: Snapshot,
    pub inputs: IndexSet<Input>,
    /// The state of each path among the inputs, or `None` if it changed while the tests ran.
    pub states: BTreeMap<usize, Option<Digest>>,
    pub outlines: BTreeMap<String, Outline>,
    pub sets: IndexSet<Vec<usize>>,
    /// The inputs of all tests, such as the code that ran on import.
    pub shared: BTreeSet<usize>,
    /// The shared inputs of the imports that tests have caused, which may have read a test's cache.
    pub late_imports: BTreeSet<usize>,
    pub tests: IndexMap<String, Test>,
    /// The files that were skipped as a whole, each with its result.
    pub skipped_modules: Vec<(String, Attempt)>,
    pub failed: BTreeSet<String>,
    /// Pairs of which the first changes with the second.
    pub dependencies: BTreeSet<(usize, usize)>,
    pub caches: Vec<Cache>,
    pub outputs: BTreeSet<String>,
    pub plugins: BTreeSet<String>,
    pub collected_modules: BTreeSet<String>,
    pub calling_files: BTreeSet<String>,
    pub importing_files: BTreeSet<String>,
    /// Whether pytest failed or wrote a report, so that it has to start again.
    pub must_start: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Test {
    pub file: String,
    pub sets: Vec<usize>,
    /// The result, if it can be reused.
    pub attempt: Option<Attempt>,
}

/// State that outlives a test.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cache {
    pub names: Vec<String>,
    /// Whether tests may fill it themselves.
    pub is_direct: bool,
    /// The inputs from which its content may have been computed.
    pub sources: BTreeSet<usize>,
    /// The functions that may read it.
    pub users: BTreeSet<usize>,
}

impl Recording {
    /// Returns the inputs that a test has.
    pub fn list_used_inputs(&self) -> BTreeSet<usize> {
        let mut is_used = vec![false; self.inputs.len()];
        let sources = self.caches.iter().flat_map(|cache| &cache.sources);
        for index in self
            .sets
            .iter()
            .flatten()
            .chain(&self.shared)
            .chain(sources)
        {
            is_used[*index] = true;
        }
        (0..is_used.len()).filter(|index| is_used[*index]).collect()
    }
}

/// The cache entry of one invocation. Each line holds a digest and a recording, the newest first.
pub struct RecordingFile {
    key: Digest,
    lines: Vec<String>,
}

impl RecordingFile {
    pub fn read(store: &Store, key: Digest) -> Self {
        let bytes = store.read_bytes(Bucket::Results, &key).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.lines().map(str::to_owned).collect();
        Self { key, lines }
    }

    /// The digest covers the key, so that the data of another invocation does not pass for this one's.
    fn hash(&self, json: &str) -> Digest {
        Digest::of(&(self.key, Digest::of_bytes(json.as_bytes())))
    }

    /// Parses the recordings one at a time. It stops at a damaged one, because that may have named
    /// a failed test.
    pub fn parse<T: DeserializeOwned>(&self) -> impl Iterator<Item = T> {
        self.lines.iter().map_while(|line| {
            let (digest, json) = line.split_once(' ')?;
            (digest.parse() == Ok(self.hash(json))).then(|| serde_json::from_str(json).ok())?
        })
    }

    pub fn add(&self, recording: &impl Serialize, store: &Store) -> Result<()> {
        let json = serde_json::to_string(recording).map_err(Error::setup)?;
        let json = secret::mask_json_text(&json);
        let mut text = format!("{} {json}\n", self.hash(&json));
        for line in self.lines.iter().take(MAX_RECORDINGS - 1) {
            text.extend([line, "\n"]);
        }
        store.write_bytes(Bucket::Results, &self.key, text.as_bytes())
    }
}
