//! Tests the snapshot, which is the date at which `latest` is resolved. The clock is set to noon on
//! Wednesday, 2026-03-18.

use serde_json::json;

use crate::support::{Package, Project, need};

/// Publishes `alpha` and `beta`, each with a release before every snapshot date that the tests use.
fn publish_history(project: &Project) {
    for name in ["alpha", "beta"] {
        for (version, date) in [
            ("1.0", "2025-06-01"),
            ("2.0", "2026-02-20"),
            ("3.0", "2026-03-13"),
            ("4.0", "2026-03-17"),
            ("5.0", "2026-03-18"),
        ] {
            project
                .index
                .publish(Package::new(name, version).uploaded(date));
        }
    }
}

#[test]
fn latest_is_the_newest_release_at_the_snapshot() {
    let project = need!(Project::runnable());
    publish_history(&project);

    for (setting, version) in [
        ("", "3.0"),
        ("deps.as-of = 'monthly'", "2.0"),
        ("deps.as-of = 'daily'", "4.0"),
        ("deps.as-of = 'now'", "5.0"),
        ("cache.period = 'monthly'", "2.0"),
        ("deps.as-of = '2026-01-01'", "1.0"),
    ] {
        project.manifest(&format!("deps.runtime = ['alpha']\n{setting}"));
        assert_eq!(project.pins("")["alpha"], version, "{setting}");
    }
    assert_eq!(project.pins("--as-of 2026-03-01")["alpha"], "2.0");
}

#[test]
fn an_environment_is_stable_all_week_and_is_updated_on_monday() {
    let project = need!(Project::runnable());
    publish_history(&project);
    project.manifest("deps.runtime = ['alpha']\nstep = [{ name = 'tests', run = 'true' }]");

    for (now, snapshot, version) in [
        ("2026-03-16T00:00:00Z", "2026-03-16", "3.0"),
        ("2026-03-22T23:59:59Z", "2026-03-16", "3.0"),
        ("2026-03-23T00:00:00Z", "2026-03-23", "5.0"),
    ] {
        project
            .envgrid("run")
            .env("ENVGRID_NOW", now)
            .assert_success()
            .assert_stderr_contains(snapshot);
        assert_eq!(
            project.record("default")["packages"]["alpha"],
            version,
            "{now}"
        );
    }
}

#[test]
fn a_fresh_package_ignores_the_snapshot() {
    let project = need!(Project::runnable());
    publish_history(&project);
    project.manifest("[deps]\nruntime = ['alpha', 'beta']\nfresh = ['beta']");

    project
        .envgrid("sync")
        .assert_success()
        .assert_stderr_contains("beta");
    assert_eq!(project.installed(""), "alpha==3.0 beta==5.0");

    project
        .index
        .publish(Package::new("beta", "6.0").uploaded("2026-03-18"));
    assert_eq!(project.installed(""), "alpha==3.0 beta==6.0");
}

#[test]
fn a_floor_released_since_the_snapshot_is_met_and_reported() {
    let project = need!(Project::runnable());
    publish_history(&project);
    project.manifest("deps.runtime = ['alpha', 'beta>=4']");

    project
        .envgrid("sync")
        .assert_success()
        .assert_stderr_contains("beta")
        .assert_stderr_contains("snapshot");
    assert_eq!(project.installed(""), "alpha==3.0 beta==5.0");
}

#[test]
fn a_pre_cell_takes_pre_releases_up_to_this_morning() {
    let project = need!(Project::runnable());
    for name in ["alpha", "beta"] {
        project
            .index
            .releases(name, &["1.0"])
            .publish(Package::new(name, "2.0b1").uploaded("2026-03-13"))
            .publish(Package::new(name, "2.0rc1").uploaded("2026-03-17"))
            .publish(Package::new(name, "2.0rc2").uploaded("2026-03-18"));
    }
    project.manifest("matrix.release = ['stable', 'pre']\ndeps.runtime = ['alpha', 'beta']");
    assert_eq!(
        project.pins("stable"),
        json!({ "alpha": "1.0", "beta": "1.0" })
    );
    assert_eq!(
        project.pins("pre"),
        json!({ "alpha": "2.0rc1", "beta": "2.0rc1" })
    );

    project.append("envgrid.toml", "deps.pre = ['al*']");
    assert_eq!(
        project.pins("pre"),
        json!({ "alpha": "2.0rc1", "beta": "1.0" })
    );
}
