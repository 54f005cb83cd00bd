//! Saves the finished trials of a search until it ends, so that an interrupted search can resume.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::oracle::TrialResult;
use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::fingerprint::Fingerprint;
use crate::base::{files, text};
use crate::cell::checkout;
use crate::cell::inputs::CellInputs;
use crate::resolve;

/// Earlier trials are discarded when native code or a file with one of these extensions changes.
/// Other files are ignored, because steps write many of them as they run.
const SOURCE_EXTENSIONS: &str = "py toml cfg ini sh";

/// The contents of a journal's JSON file.
#[derive(Serialize, Deserialize)]
struct JournalFile {
    /// The digest of the search's [`SearchKey`].
    search_key: Digest,
    /// The result of each trial, by the digest of what was tried.
    trials: BTreeMap<Digest, TrialResult>,
}

/// Everything that the results of a search's trials depend on.
#[derive(serde_tuple::Serialize_tuple)]
struct SearchKey<'a> {
    question: serde_json::Value,
    code: Fingerprint,
    steps: Vec<&'a str>,
    inputs: Digest,
    interpreter: Digest,
}

/// The finished trials of one search.
pub struct Journal {
    path: PathBuf,
    contents: JournalFile,
}

impl Journal {
    /// Opens the journal of an interrupted search with the same key, or starts an empty one.
    ///
    /// `kind` names the command. `question` holds the other inputs that identify the search, such
    /// as the good and bad versions.
    pub fn open(kind: &str, question: &impl Serialize, cell: &CellInputs<'_>) -> Self {
        let plan = cell.plan;
        let sources = checkout::sources(plan.root())
            .without_hidden()
            .files()
            .filter(|file| {
                checkout::is_native(file)
                    || checkout::is_one_of(&checkout::extension(file), SOURCE_EXTENSIONS)
            });
        let search_key = Digest::of(&SearchKey {
            question: serde_json::json!(question),
            code: Fingerprint::of_contents(plan.root(), sources),
            steps: plan.steps.iter().map(|step| step.name.as_str()).collect(),
            inputs: resolve::inputs_digest(cell),
            interpreter: cell.python.fingerprint(),
        });
        let path = plan.dir.join(format!("{kind}-v3.json"));
        let earlier = files::read_json::<JournalFile>(&path)
            .filter(|contents| contents.search_key == search_key);
        if let Some(earlier) = &earlier {
            cell.report.info(format!(
                "resuming after {}",
                text::count(earlier.trials.len(), "trial")
            ));
        }
        Self {
            path,
            contents: earlier.unwrap_or(JournalFile {
                search_key,
                trials: BTreeMap::new(),
            }),
        }
    }

    /// Returns an empty journal in `directory`.
    #[cfg(test)]
    pub fn example(directory: &std::path::Path) -> Self {
        Self {
            path: directory.join("journal.json"),
            contents: JournalFile {
                search_key: Digest::of(&()),
                trials: BTreeMap::new(),
            },
        }
    }

    /// Returns the result of `trial`, if it has already finished.
    pub fn get(&self, trial: &impl Serialize) -> Option<TrialResult> {
        self.contents.trials.get(&Digest::of(trial)).cloned()
    }

    /// Adds the result of `trial`, and writes the journal to disk.
    pub fn save(&mut self, trial: &impl Serialize, result: &TrialResult) -> Result<()> {
        self.contents
            .trials
            .insert(Digest::of(trial), result.clone());
        Ok(files::write_json(&self.path, &self.contents)?)
    }

    /// Deletes the journal's file, so that the next search starts from the beginning.
    pub fn delete(&self) -> Result<()> {
        Ok(files::remove(&self.path)?)
    }
}
