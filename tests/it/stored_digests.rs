//! Golden values of the digests that reach users' locks and records.
//!
//! If a test here fails, stored locks would become stale or records would name other cells. Add a
//! new version of the key, and leave the old one as it is.

use crate::support::tools::Missing;
use crate::support::{Project, need};

/// A Windows cell that uses every setting on which a lock depends.
fn create_windows_project() -> Result<Project, Missing> {
    let project = Project::runnable()?;
    for name in ["alpha", "beta", "gamma", "tool", "unwanted"] {
        project.index.releases(name, &["1.0", "2.0"]);
    }

    project.write_bytes(
        "pyproject.toml",
        "[project]\nname = 'app'\nversion = '1.0'\ndependencies = ['alpha>=1', 'unwanted']\n",
    );
    project.write("requirements.txt", "--only-binary gamma\nbeta>=1\n-c c.txt");
    project.write("c.txt", "beta<3");
    project.manifest(
        r#"
        matrix = { os = ["windows-2022"], python = ["3.11"], requires = ["minimal"] }
        system = { choco = ["ninja"] }

        [deps]
        runtime = ["-e .", "-r requirements.txt"]
        tools = ["tool", "gamma"]
        prune = ["unwanted*"]
        pin = ["gamma==1.0"]
        pre = ["beta"]
        fresh = ["tool"]
        index = [{ url = "{{ env.INDEX }}", packages = ["tool"] }]

        [deps.package.beta]
        build-env = { A = "{{ cell.id }}", B = false, C = { prepend = ["c"] } }
        build-with = ["alpha"]
        check = "true"
        follows = "alpha"
        versions = { "1.*" = "1.*" }
        import = false
        "#,
    );
    Ok(project)
}

#[test]
fn the_digests_in_a_lock() {
    let project = need!(create_windows_project());
    let index = project.index.url();
    project
        .envgrid("lock")
        .env("INDEX", &index)
        .assert_success();
    let lock = project.read("locks/windows-2022-py3.11-minimal/pylock.toml");
    let lock: toml::Table = lock.parse().unwrap();
    let [inputs, versions] =
        ["inputs", "versions"].map(|key| lock["tool"]["envgrid"][key].as_str().unwrap());
    assert_eq!(
        [inputs, versions],
        [
            "6a3a60cc86b950cdcac4bbcc1ed816ab863e191dee94acd7704d1e72f3e15eef",
            "e1753cce4200ee2bc610ddfa289fbba945211ed37db4eb28098193ef204348f2"
        ]
    );
}

#[test]
fn the_ids_of_cells_and_jobs() {
    let project = Project::new();
    let long = "a".repeat(120);
    project.manifest(&format!("matrix.name = ['é', '{long}', 'x.y', 'x-y']"));
    assert_eq!(
        project.ids("")[..2],
        [
            "cell-4a99557e".to_owned(),
            format!("{}-2f3d3354", &long[..91])
        ]
    );
    let legs = project
        .envgrid("ci matrix --format azure x.y x-y")
        .assert_success()
        .json();
    let legs: Vec<_> = legs.as_object().unwrap().keys().collect();
    assert_eq!(legs, ["x_y_e819eaf2", "x_y_79dd0e1b"]);
}
