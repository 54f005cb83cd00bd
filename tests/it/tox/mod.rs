//! Tests projects that have a tox setup and no manifest.

mod names;
mod packages;
mod running;
mod substitutions;

use crate::support::Project;

/// A program that appends its arguments to `trace`, separated by `|`.
const SHOW: &str = "import os, sys
with open(os.path.join(os.path.dirname(__file__), 'trace'), 'a') as trace:
    print('|'.join(sys.argv[1:]), file=trace)
sys.exit('fail' in sys.argv)
";

/// Writes a tox file, and `show.py` for its commands to run.
fn tox<'p>(project: &'p Project, file: &str, text: &str) -> &'p Project {
    project.write("show.py", SHOW).write(file, text)
}
