//! Reads the earlier passing runs of a checkout, to show what has changed since then.

use std::path::{Path, PathBuf};

use super::table;
use crate::base::{files, paths};
use crate::plan::{Plan, STATE_DIRECTORY};
use crate::record::diff::Diff;
use crate::record::{self, Outcome, Record, read};

const MAX_ROWS: usize = 20;

/// Returns the last passing run of each cell that is not among `records`. Returns nothing if none of
/// those failed.
pub fn other_green_cells(plan: &Plan, records: &[Record]) -> Vec<Record> {
    if records
        .iter()
        .all(|record| record.outcome != Outcome::Failed)
    {
        return Vec::new();
    }
    let directories = files::list(&plan.root().join(STATE_DIRECTORY)).into_iter();
    let has_run = |directory: &PathBuf| {
        records
            .iter()
            .any(|record| directory.ends_with(record.id.as_str()))
    };
    directories
        .filter(|directory| !has_run(directory))
        .filter_map(|directory| read::all(&directory.join(record::LAST_GREEN)).ok()?.pop())
        .collect()
}

/// Describes how `record` differs from the cell's last passing run, with paths relative to `cwd`.
/// Returns `None` if the cell did not fail, has never passed, or has no differences.
pub fn since_last_green(plan: &Plan, record: &Record, cwd: &Path) -> Option<String> {
    if record.outcome != Outcome::Failed {
        return None;
    }
    let path = plan.dir.join(record::LAST_GREEN);
    let green = read::all(&path).ok()?.pop()?;
    let diff = Diff {
        tests: Vec::new(),
        ..Diff::between(&green, record)
    };
    let mut rows = diff.rows();
    if rows.is_empty() {
        return None;
    }
    if rows.len() > MAX_ROWS {
        let more = rows.len() - MAX_ROWS;
        rows.truncate(MAX_ROWS);
        rows.push(vec![format!("and {more} more")]);
    }
    let mut text = format!(
        "\nsince {} last passed\n  {}",
        record.id,
        table::render(&rows).replace('\n', "\n  ")
    );
    if diff
        .packages
        .iter()
        .any(|change| change.a.is_some() && change.b.is_some())
    {
        let command = record.bisect_command(
            &paths::relative(&path, cwd),
            &paths::relative(&plan.dir.join(record::FILE_NAME), cwd),
        );
        text += &format!("\n  `{command}` finds the upgrade that broke the cell");
    }
    Some(text)
}
