//! What the command `hatch test` adds to the environment `hatch-test`.

use super::options::Options;
use crate::base::shell;
use crate::cache::context::Context;
use crate::import::draft::literal;
use crate::python::PythonRequest;
use crate::tools::interpreter;

/// Returns the options that `hatch test` passes to pytest, each with a space in front.
pub fn arguments(options: &Options) -> String {
    let mut words = options.words("extra-args");
    let mut add = |more: &[&str]| words.extend(more.iter().map(|word| (*word).to_owned()));
    if options.flag("randomize") != Some(true) {
        add(&["-p", "no:randomly"]);
    }
    if options.flag("parallel") == Some(true) {
        add(&["-n", "logical"]);
    }
    if let Some(retries) = options.text("retries") {
        add(&["-r", "aR", "--reruns", &retries.text]);
    }
    if let Some(delay) = options.text("retry-delay") {
        add(&["--reruns-delay", &delay.text]);
    }
    let words = words.iter().map(|word| literal(&shell::quote([word])));
    words.map(|word| format!(" {word}")).collect()
}

/// Returns the index of the one environment that `hatch test` would choose, given the Python of
/// each. That is the first one for this machine's preferred interpreter, or else for its next one.
pub fn choose(pythons: &[Option<PythonRequest>], context: &Context) -> usize {
    let mut found = interpreter::all(context).filter_map(|(_, probe)| probe.ok());
    let chosen = found.find_map(|found| {
        let fits = |request: &PythonRequest| request.check(&found.target).is_ok();
        pythons.iter().position(|one| one.as_ref().is_none_or(fits))
    });
    chosen.unwrap_or(0)
}
