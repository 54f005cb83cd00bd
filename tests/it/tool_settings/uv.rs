//! Tests uv's sources, workspaces and resolver settings.

use std::process::Command;

use serde_json::json;

use super::{BOTH_CELLS, app};
use crate::support::{Index, Package, Project, need, tools};

#[test]
fn a_member_gets_its_siblings_and_the_settings_of_the_root() {
    let project = need!(Project::runnable());
    let private = Index::new();
    private.releases("alpha", &["1.0", "2.0", "3.0"]);
    project
        .index
        .releases("alpha", &["9.0"])
        .releases("lib", &["9.0"])
        .releases("core", &["9.0"]);
    project
        .index
        .publish(Package::new("plugin", "1.0").requires("core"));
    let root = format!(
        "[tool.uv]\nworkspace.members = ['packages/*']\nsources.lib.workspace = true\n\
         constraint-dependencies = ['alpha<3']\nindex = [{{ url = '{}' }}]",
        private.url()
    );
    project
        .write("pyproject.toml", &root)
        .source_in(
            "packages/app",
            app(&["lib", "plugin>=1"]),
            "[tool.uv]\npackage = true",
        )
        .source_in(
            "packages/lib",
            Package::new("lib", "1.0").requires("alpha>=1"),
            "",
        )
        .source_in("packages/core", Package::new("core", "1.0"), "")
        .write("packages/app/envgrid.toml", BOTH_CELLS);
    let check = |cell: &str, code: &str| {
        project
            .envgrid(&format!("-C packages/app exec {cell} -- python -c"))
            .arg(code)
            .assert_success()
    };

    check(
        "latest",
        "import alpha, lib; assert (alpha.__version__, lib.__version__) == ('2.0', '1.0')",
    );
    check(
        "minimal",
        "import alpha, core; assert (alpha.__version__, core.__version__) == ('1.0', '1.0')",
    );
    // Only the plugin needs this member, and the cell still has its current code.
    project.append("packages/core/src/core/__init__.py", "\nEDITED = True");
    check("latest", "from core import EDITED");

    project.manifest("");
    assert_eq!(
        project.installed(""),
        "alpha==2.0 app==1.0 core==1.0 lib==1.0 plugin==1.0"
    );
}

#[test]
fn a_source_applies_only_with_its_marker_extra_or_group() {
    let project = need!(Project::runnable());
    let other = Index::new();
    other.releases("alpha", &["1.0"]).releases("beta", &["1.0"]);
    project
        .index
        .releases("alpha", &["2.0"])
        .releases("beta", &["2.0"])
        .releases("lib", &["2.0"]);
    let settings = format!(
        r#"
        [dependency-groups]
        one = ["beta"]
        two = ["beta"]
        [tool.uv]
        index = [{{ name = "other", url = "{}", explicit = true }}]
        conflicts = [[{{ extra = "cpu" }}, {{ group = "two" }}]]
        [tool.uv.sources]
        alpha = {{ index = "other", extra = "cpu" }}
        beta = [{{ index = "other", group = "one" }}]
        lib = {{ path = "lib", marker = "sys_platform == 'win32'" }}
        "#,
        other.url()
    );
    project
        .source_in(".", app(&["lib"]).extra("cpu", "alpha").extra("gpu", "alpha"), &settings)
        .source_in("lib", Package::new("lib", "1.0"), "")
        .manifest(
            "cell.a = { platform = 'linux', python = '3.12', deps.tools = ['.[cpu]', '--group one'] }\n\
             cell.b = { platform = 'windows', python = '3.12', deps.tools = ['.[gpu]', '--group two'] }\n\
             cell.c = { deps.tools = ['.[cpu]', '--group two'] }",
        );

    assert_eq!(
        project.pins("a"),
        json!({ "alpha": "1.0", "app": "1.0", "beta": "1.0", "lib": "2.0" })
    );
    assert_eq!(
        project.pins("b"),
        json!({ "alpha": "2.0", "app": "1.0", "beta": "2.0", "lib": "1.0" })
    );
    project
        .envgrid("pins c")
        .assert_exit_code(2)
        .assert_stderr_contains("the extra `cpu` and the group `two` cannot be installed together");
}

#[test]
fn git_and_archive_sources_are_installed_unless_deps_names_another() {
    let project = need!(Project::runnable());
    let git = need!(tools::program("git"));
    project
        .source_in("../repository/inner", Package::new("alpha", "1.0"), "")
        .wheel("wheels", Package::new("beta", "1.0"))
        .source_in("fork", Package::new("beta", "5.0"), "");
    for words in [
        "init -q",
        "add .",
        "-c user.name=t -c user.email=t@example.org commit -qm one",
        "tag v1",
    ] {
        let status = Command::new(&git)
            .args(words.split(' '))
            .current_dir(project.path("../repository"))
            .status();
        assert!(status.unwrap().success());
    }
    let url = url::Url::from_file_path(project.outside("repository")).unwrap();
    let sources = format!(
        "[tool.uv.sources]\nalpha = {{ git = '{url}', tag = 'v1', subdirectory = 'inner' }}\n\
         beta.path = 'wheels/beta-1.0-py3-none-any.whl'"
    );
    project
        .source_in(".", app(&["alpha>=1", "beta"]), &sources)
        .manifest("");
    assert_eq!(project.installed(""), "alpha==1.0 app==1.0 beta==1.0");

    project.manifest("deps.runtime = ['-e .', './fork']");
    assert_eq!(project.pins("")["beta"], "5.0");
}

#[test]
fn a_source_that_points_nowhere_is_named() {
    let project = need!(Project::runnable());
    project
        .source_in("other", Package::new("other", "1.0"), "")
        .manifest("");
    for (source, problem) in [
        ("path = 'gone'", "points to `gone`, which does not exist"),
        (
            "path = 'other'",
            "points to `other`, which is the project other",
        ),
        (
            "path = 'wheel'",
            "points to `wheel`, which is not a Python project",
        ),
        ("workspace = true", "names a member that the workspace"),
        (
            "index = 'corp'",
            "names the index `corp`, which is not defined",
        ),
        ("hg = 'somewhere'", "has the key `hg`"),
    ] {
        project.source_in(
            ".",
            app(&["lib"]),
            &format!("[tool.uv.sources]\nlib = {{ {source} }}"),
        );
        project
            .envgrid("plan")
            .assert_exit_code(2)
            .assert_stderr_contains("pyproject.toml:")
            .assert_stderr_contains(&format!("`tool.uv.sources.lib` {problem}"));
    }
    let url = format!("{}/lib-1.0-py3-none-any.whl", project.index.url());
    project.source_in(
        ".",
        app(&["lib"]),
        &format!("[tool.uv.sources]\nlib.url = '{url}'"),
    );
    project
        .envgrid("pins")
        .assert_exit_code(3)
        .assert_stderr_contains("pyproject.toml:")
        .assert_stderr_contains("lib.url");
}

#[test]
fn overrides_replace_requirements_and_keep_their_index() {
    let project = need!(Project::runnable());
    let other = Index::new();
    other.releases("alpha", &["1.0", "1.5"]);
    project
        .index
        .releases("alpha", &["1.9", "3.0"])
        .releases("gamma", &["1.0"]);
    project.index.publish(
        Package::new("beta", "1.0")
            .requires("alpha>=3")
            .requires("gamma")
            .requires("absent"),
    );
    let settings = format!(
        "[tool.uv]\noverride-dependencies = ['alpha>=1,<2', 'gamma; os_name == \"never\"']\n\
         exclude-dependencies = ['absent']\nsources.alpha.index = 'other'\n\
         index = [{{ name = 'other', url = '{}', explicit = true }}]",
        other.url()
    );
    project
        .source_in(".", app(&["alpha>=3", "beta>=1"]), &settings)
        .manifest(BOTH_CELLS);

    assert_eq!(
        project.pins("latest"),
        json!({ "alpha": "1.5", "app": "1.0", "beta": "1.0" })
    );
    assert_eq!(project.pins("minimal")["alpha"], "1.0");
    project
        .envgrid("pins latest")
        .assert_success()
        .assert_stderr_contains("the override alpha>=1,<2 replaces")
        .assert_output_excludes("deps.prune");
}

#[test]
fn a_pin_replaces_an_override_and_keeps_its_index() {
    let project = need!(Project::runnable());
    let other = Index::new();
    other.releases("alpha", &["1.0", "2.0"]);
    project
        .index
        .publish(Package::new("alpha", "2.0").requires("unpublished"))
        .publish(Package::new("beta", "1.0").requires("alpha>=3"));
    project
        .source_in(
            ".",
            app(&["beta"]),
            "[tool.uv]\noverride-dependencies = ['alpha<2']",
        )
        .manifest(&format!(
            "deps.pin = ['alpha==2.0']\ndeps.index = [{{ url = '{}', packages = ['alpha'] }}]",
            other.url()
        ));

    assert_eq!(project.pins("")["alpha"], "2.0");
}

#[test]
fn settings_for_the_resolver_reach_it() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0", "2.0b1"]);
    project.index.publish(
        Package::new("beta", "1.0")
            .requires("alpha<1")
            .requires("absent"),
    );
    project
        .index
        .publish(Package::new("gamma", "1.0").requires("absent"));
    let settings = "[tool.uv]\nprerelease = 'allow'\ndependency-metadata = [{ name = 'gamma', version = '1.0' }]\n\
        override-dependencies = [{ package.name = 'beta', dependencies = ['alpha'] }]\n\
        exclude-dependencies = [{ package.name = 'beta', dependencies = ['absent'] }]";
    project
        .source_in(".", app(&["beta", "gamma"]), settings)
        .manifest("");

    assert_eq!(
        project.pins(""),
        json!({ "alpha": "2.0b1", "app": "1.0", "beta": "1.0", "gamma": "1.0" })
    );
}

#[test]
fn a_group_refuses_a_python_that_it_does_not_support() {
    let project = need!(Project::runnable());
    let settings =
        "[dependency-groups]\ndev = []\n[tool.uv]\ndependency-groups.dev.requires-python = '<3.5'";
    project.source_in(".", app(&[]), settings).manifest("");

    project
        .envgrid("pins")
        .assert_exit_code(2)
        .assert_stderr_contains("the group `dev` requires Python <3.5");
}

#[test]
fn exclude_newer_is_never_relaxed() {
    let project = need!(Project::runnable());
    for name in ["alpha", "beta"] {
        for (version, date) in [
            ("1.0", "2025-01-01"),
            ("2.0", "2026-02-01"),
            ("3.0", "2026-03-10"),
            ("4.0", "2026-03-17"),
        ] {
            project
                .index
                .publish(Package::new(name, version).uploaded(date));
        }
    }
    project.manifest(BOTH_CELLS);
    for (setting, expected) in [
        ("exclude-newer = 2026-02-01", ["2.0", "2.0"]),
        (
            "exclude-newer = '2026-02-01T00:00:00Z'\nexclude-newer-package.beta = false",
            ["1.0", "3.0"],
        ),
        ("exclude-newer-package.alpha = '2 weeks'", ["2.0", "3.0"]),
    ] {
        project.source_in(
            ".",
            app(&["alpha", "beta"]),
            &format!("[tool.uv]\n{setting}"),
        );
        let pins = project.pins("latest");
        assert_eq!([&pins["alpha"], &pins["beta"]], expected, "{setting}");
    }
    project.source_in(".", app(&["alpha>=3"]), "[tool.uv]\nexclude-newer = 'P30D'");
    project.envgrid("pins latest").assert_exit_code(3);
    project.envgrid("pins minimal").assert_exit_code(3);
}

#[test]
fn a_project_without_a_build_system_is_installed_only_if_pip_could() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0"]);
    let table = "[project]\nname = 'shop'\nversion = '1'\ndependencies = ['alpha']\n";
    project
        .write("pyproject.toml", table)
        .write("main.py", "")
        .write("views.py", "")
        .manifest("");
    assert_eq!(project.installed(""), "alpha==1.0");

    project.manifest("deps.runtime = ['-e .']");
    assert_eq!(project.pins(""), json!({ "alpha": "1.0" }));

    project.write("store/__init__.py", "").manifest("");
    assert_eq!(project.pins(""), json!({ "alpha": "1.0", "shop": "1" }));
    project.write("uv.lock", "").manifest("deps.tools = ['.']");
    assert_eq!(project.pins(""), json!({ "alpha": "1.0" }));

    project
        .write(
            "pyproject.toml",
            &format!("{table}requires-python = '<3.5'"),
        )
        .manifest("matrix.python = ['>=3.9']");
    project
        .envgrid("exec -- python -V")
        .assert_exit_code(3)
        .assert_stderr_contains("shop requires Python <3.5");
}
