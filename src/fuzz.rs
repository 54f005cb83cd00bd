//! Fuzz targets that pass arbitrary bytes to envgrid's own parsers. `scripts/check/fuzz` runs them
//! with libFuzzer.
//!
//! A parser may reject its input, as long as the error can be rendered. It must not panic, hang or
//! run out of memory.

use std::path::Path;
use std::sync::Arc;

use crate::base::diagnostic::{Result, Source};
use crate::base::event::Reporter;
use crate::base::host::Host;
use crate::base::text;
use crate::cache::context::Context;
use crate::cache::store::Store;
use crate::cell::script::quoting;
use crate::deps::requirements::{self, DepsEntries, FetchedInputs};
use crate::manifest::Manifest;
use crate::manifest::matrix::Selection;
use crate::manifest::template::{Part, Template, TemplateError};
use crate::net::http::Http;
use crate::plan::Planner;
use crate::python::Requirement;

use crate::record::{self, diff::Diff};
use crate::report::{html, junit, markdown, merge, summary};

/// A directory that does not exist, so that a relative path in an input never names a real file.
const MISSING_DIRECTORY: &str = "/nowhere/at/all";

#[cfg(feature = "fuzz")]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    static TARGET: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| std::env::var("FUZZ_TARGET").unwrap_or_default());
    run_target(&TARGET, bytes);
});

/// Runs one fuzz target, and returns whether it accepted the input.
fn run_target(target: &str, bytes: &[u8]) -> bool {
    let parser = match target {
        "import" => import,
        "manifest" => manifest,
        "record" => records,
        "requirements" => requirements,
        "selector" => selector,
        "template" => template,
        _ => panic!("there is no fuzz target `{target}`"),
    };
    let result = text::source(bytes, &Path::new(MISSING_DIRECTORY).join("input"), "input")
        .and_then(|source| parser(&source));
    result
        .map_err(|error| assert!(error.to_string().starts_with("error")))
        .is_ok()
}

fn import(source: &Arc<Source>) -> Result<()> {
    let mut host = Host::example();
    host.vars.set("ENVGRID_CACHE_DIR", MISSING_DIRECTORY);
    let context = Context {
        remote_health: Default::default(),
        store: Store::locate(&host)?,
        http: Http::new(&host.vars, true, Reporter::silent())?,
        report: Reporter::silent(),
        offline: true,
        refresh: false,
        install_system: false,
        link_mode: None,
        host,
    };
    crate::import::import(source, None, &context).map(drop)
}

fn manifest(source: &Arc<Source>) -> Result<()> {
    let host = Host::example();
    let manifest = Arc::new(Manifest::parse(source, &host)?);
    let mut planner = Planner::new(&manifest, &host, None);
    manifest.cells.iter().take(8).try_for_each(|cell| {
        planner
            .plan(cell, true)
            .map(|plan| drop(plan.describe(None)))
    })
}

fn records(source: &Arc<Source>) -> Result<()> {
    let records = record::read::from_text(&source.text, "input")?;
    records
        .windows(2)
        .for_each(|pair| drop(Diff::between(&pair[0], &pair[1]).rows()));
    let xml = junit::render(records.iter(), &[]).collect::<Result<String>>()?;
    let rows = merge::rows(records);
    let mut xml = quick_xml::Reader::from_str(&xml);
    while xml.read_event().expect("the JUnit file is well formed") != quick_xml::events::Event::Eof
    {
    }
    assert!(
        !html::render(&rows, &[]).contains("<script src"),
        "text from a record must be escaped in HTML"
    );
    drop((
        markdown::render(&rows, &[]),
        summary::render_rows(&rows, &[]),
        summary::grid(&rows),
    ));
    summary::timings(rows.iter().map(|row| &row.record));
    Ok(())
}

fn requirements(source: &Arc<Source>) -> Result<()> {
    const URL: &str = "https://example.org/requirements.txt";
    let fetched = FetchedInputs {
        remote: [(URL.to_owned(), Arc::clone(source))].into(),
        ..FetchedInputs::default()
    };
    let runtime = Some(vec![(format!("-r {URL}"), source.span(0..0))]);
    let entries = DepsEntries {
        runtime,
        tools: None,
        pins: Vec::new(),
        prune: Vec::new(),
    };
    let read = requirements::read(
        &entries,
        Path::new(MISSING_DIRECTORY),
        &Host::example().vars,
        &fetched,
    )?;
    // uv is given each requirement in this form, so the form must survive a round trip.
    for line in read
        .requirements
        .iter()
        .filter(|declared| declared.requirement.url.is_none())
        .map(|declared| declared.requirement.to_string())
    {
        assert_eq!(
            line.parse::<Requirement>()
                .map(|parsed| parsed.to_string())
                .as_ref(),
            Ok(&line)
        );
    }
    Ok(())
}

fn selector(source: &Arc<Source>) -> Result<()> {
    const CELLS: &str =
        "matrix = { os = ['macos-14'], python = ['3.9', 'pypy3.10'], a = [{ b = [1, true] }] }";
    let host = Host::example();
    let manifest = Manifest::parse(
        &Source::new("cells", MISSING_DIRECTORY, CELLS.to_owned()),
        &host,
    )?;
    let words: Vec<String> = source.text.lines().map(str::to_owned).collect();
    Selection::parse(&words)?
        .apply(&manifest.cells, &host.vars)
        .map(|cells| assert!(!cells.is_empty()))
}

fn template(source: &Arc<Source>) -> Result<()> {
    let template: Template = source
        .text
        .parse()
        .map_err(|error: TemplateError| source.span(0..0).error(error))?;
    let mut script = String::new();
    for part in template.parts().iter().take(64) {
        if let Part::Text(text) = part {
            script += text;
            quoting::at_end_of(&script);
        }
    }
    template
        .render(|variable| Ok(variable.to_string()))
        .map(drop)
}

#[cfg(test)]
mod tests {
    use super::run_target;
    use crate::base::{files, paths};

    /// `tests/fuzz/TARGET` holds the seed inputs, and every input that has exposed a bug.
    #[test]
    fn saved_inputs_are_accepted_or_refused_as_their_names_say() {
        let directories = files::list(&crate::testing::in_repository("tests/fuzz"));
        assert_eq!(directories.len(), 6);
        for directory in directories {
            for file in files::list(&directory) {
                let is_accepted = run_target(
                    &paths::file_name(&directory),
                    &std::fs::read(&file).unwrap(),
                );
                assert_eq!(
                    is_accepted,
                    !paths::file_name(&file).starts_with("refused-"),
                    "{}",
                    file.display()
                );
            }
        }
    }
}
