//! Tests planning, which needs neither uv nor a Python.

use super::*;
use crate::base::diagnostic::Source;

/// Plans every cell of `manifest` on a Linux host, on Wednesday, 2026-03-18.
fn plan_cells(manifest: &str, as_of: Option<&str>, here: bool) -> Result<Vec<Plan>> {
    let directory = tempfile::tempdir()?;
    let host = Host {
        now: "2026-03-18T12:00:00Z".parse().unwrap(),
        ..Host::example()
    };
    let path = directory.path().join(manifest::FILE_NAME);
    let source = Source::new(manifest::FILE_NAME, path, manifest.to_owned());
    let manifest = Arc::new(Manifest::parse(&source, &host)?);
    let mut planner = Planner::new(&manifest, &host, as_of.map(|text| text.parse().unwrap()));
    manifest
        .cells
        .iter()
        .map(|cell| planner.plan(cell, here))
        .collect()
}

fn list_step_names(plan: &Plan) -> Vec<&str> {
    plan.steps.iter().map(|step| step.name.as_str()).collect()
}

#[test]
fn the_snapshot_follows_the_period_and_build_tools_are_never_older() {
    let manifest = "matrix.release = ['stable', 'pre']";
    let plans = plan_cells(manifest, None, false).unwrap();
    let snapshots = Vec::from_iter(plans.iter().map(|plan| time::show(plan.snapshot)));
    assert_eq!(snapshots, ["2026-03-16", "2026-03-18"]);
    let plan = &plan_cells(manifest, Some("2020-01-01"), false).unwrap()[0];
    assert_eq!(
        [plan.snapshot, plan.build_snapshot].map(time::show),
        ["2020-01-01", "2026-03-16"]
    );
}

#[test]
fn a_cell_for_another_platform_gets_its_own_steps_unless_it_is_moved_here() {
    let manifest = "matrix.os = ['windows-latest']
        step = [
            { name = 'dlls', run = 'dir', when = { platform = 'windows' } },
            { name = 'tests', run = 'pytest' },
        ]";
    let plan = &plan_cells(manifest, None, false).unwrap()[0];
    assert_eq!(list_step_names(plan), ["dlls", "tests"]);
    assert!(plan.host_mismatch(&Host::example()).is_some());
    let moved = &plan_cells(manifest, None, true).unwrap()[0];
    assert_eq!(list_step_names(moved), ["tests"]);
    assert_eq!(moved.host_mismatch(&Host::example()), None);
}

#[test]
fn cells_with_the_same_entries_share_their_requirements() {
    let manifest =
        "matrix = { alpha = [1, 2], n = [1, 2] }\ndeps.tools = ['alpha=={{ matrix.alpha }}']";
    let plans = plan_cells(manifest, None, false).unwrap();
    assert!(Arc::ptr_eq(&plans[0].inputs, &plans[1].inputs));
    assert_eq!(
        plans[2].inputs.requirements[0].requirement.to_string(),
        "alpha==2"
    );
}

#[test]
fn a_template_without_a_value_is_an_error_before_anything_is_installed() {
    for (template, expected) in [
        ("matrix.absent", "has no value for"),
        ("asset.absent", "has no asset `absent`"),
        ("service.absent.port", "has no service `absent`"),
    ] {
        let manifest = format!("step = [{{ name = 'a', run = 'echo {{{{ {template} }}}}' }}]");
        let error = plan_cells(&manifest, None, false).unwrap_err();
        assert!(error.message().contains(expected), "{error}");
    }
}
