//! Tests cells with `requires = "locked"`, which install what the project's own lock says.

mod differential;
mod manager;

use serde_json::json;

use self::manager::{Managed, Manager};
use crate::support::tools::Missing;
use crate::support::{Index, Package, Project, need, sha256};

/// Returns a project that locked alpha, beta and checker at 1.0, before they all got a 2.0.
fn locked_with(manager: Manager) -> Result<Managed, Missing> {
    let managed = Managed::new(manager)?;
    for name in ["alpha", "beta", "checker"] {
        managed.index.releases(name, &["1.0"]);
    }
    let app = Package::new("app", "1.0").requires_python(">=3.9");
    managed
        .source(app.requires("alpha").requires("beta"))
        .append("pyproject.toml", "[dependency-groups]\ndev = ['checker']");
    managed
        .use_index(&managed.index.url())
        .tool("lock")
        .assert_success();
    for name in ["alpha", "beta", "checker"] {
        managed.index.releases(name, &["2.0"]);
    }
    Ok(managed)
}

fn refuses_a_bad_lock(manager: Manager, version: [&str; 2], key: &str, command: &str) {
    let mut managed = need!(locked_with(manager));
    let name = managed.lock_file();
    let lock = managed.read(name);
    std::fs::remove_file(managed.path(".pdm-python")).ok();
    managed.with_tool("sync locked").assert_success();
    assert!(!managed.path(".pdm-python").exists() && !managed.path(".venv").exists());

    // Neither the tool nor the index is needed again, even at a later snapshot.
    managed.project.now = "2031-01-01T00:00:00Z";
    let requests = managed.index.requests().len();
    let warm = managed
        .envgrid("exec locked -v -- python -V")
        .env("PATH", "")
        .assert_success();
    warm.assert_output_excludes("--check")
        .assert_output_excludes("--lock");
    assert_eq!(managed.index.requests().len(), requests);
    assert_eq!(
        managed.installed("locked --offline"),
        "alpha==1.0 app==1.0 beta==1.0 checker==1.0"
    );

    managed.replace("pyproject.toml", "\"alpha\"", "\"alpha>=2\"");
    let stale = managed.with_tool("sync locked").assert_exit_code(3);
    stale
        .assert_stderr_contains(&format!("{name} is out of date"))
        .assert_stderr_contains(command);
    assert_eq!(managed.read(name), lock);

    managed.replace(name, version[0], version[1]);
    let newer = managed.with_tool("pins locked").assert_exit_code(2);
    newer
        .assert_stderr_contains(&format!("{name} has a newer format"))
        .assert_stderr_contains(key);

    std::fs::remove_file(managed.path(name)).unwrap();
    let missing = managed.with_tool("sync locked").assert_exit_code(3);
    missing
        .assert_stderr_contains(&format!("{name} is missing"))
        .assert_stderr_contains(command);
    assert!(!managed.path(name).exists());
}

#[test]
fn a_stale_newer_or_missing_uv_lock_is_refused() {
    refuses_a_bad_lock(
        Manager::Uv,
        ["version = 1\n", "version = 2\n"],
        "`version`",
        "`uv lock`",
    );
}

#[test]
fn a_stale_newer_or_missing_poetry_lock_is_refused() {
    let version = ["lock-version = \"2", "lock-version = \"3"];
    refuses_a_bad_lock(
        Manager::Poetry,
        version,
        "`metadata.lock-version`",
        "`poetry lock`",
    );
}

#[test]
fn a_stale_newer_or_missing_pdm_lock_is_refused() {
    let version = ["lock_version = \"4", "lock_version = \"5"];
    refuses_a_bad_lock(
        Manager::Pdm,
        version,
        "`metadata.lock_version`",
        "`pdm lock",
    );
}

#[test]
fn poetry_exports_a_lock_that_has_no_groups() {
    let managed = need!(locked_with(Manager::Poetry));
    managed.replace(
        "poetry.lock",
        "lock-version = \"2.1\"",
        "lock-version = \"2.0\"",
    );
    let lock = managed.read("poetry.lock");
    let lines = lock.lines().filter(|line| !line.starts_with("groups = "));
    managed.write_bytes("poetry.lock", lines.collect::<Vec<_>>().join("\n"));
    managed.set("deps.runtime = ['-e .']");
    let pins = managed
        .with_tool("pins locked --json")
        .assert_success()
        .json();
    assert_eq!(
        pins[0]["packages"],
        json!({ "alpha": "1.0", "beta": "1.0", "app": "1.0" })
    );
}

#[test]
fn poetry_takes_each_platforms_package_from_its_own_source() {
    let managed = need!(Managed::new(Manager::Poetry));
    let other = Index::new();
    other.releases("alpha", &["2.0"]);
    managed.index.releases("alpha", &["1.0"]);
    // `poetry check` also reports the missing README, which says nothing about the lock.
    managed.write(
        "pyproject.toml",
        &format!(
            "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = ['alpha']\n\
             readme = 'absent.md'\n\
             [tool.poetry]\npackage-mode = false\n\
             dependencies.alpha = [{{ platform = 'win32', source = 'other' }}, \
             {{ markers = \"sys_platform != 'win32'\", source = 'our-own' }}]\n\
             [[tool.poetry.source]]\nname = 'other'\npriority = 'explicit'\nurl = '{}'",
            other.url()
        ),
    );
    managed
        .use_index(&managed.index.url())
        .tool("lock")
        .assert_success();
    managed.manifest("matrix = { platform = ['linux', 'windows'], requires = ['locked'] }");
    let pins = managed.with_tool("pins --json").assert_success().json();
    assert_eq!(pins[0]["packages"], json!({ "alpha": "1.0" }));
    assert_eq!(pins[1]["packages"], json!({ "alpha": "2.0" }));
}

#[cfg(unix)]
#[test]
fn a_broken_poetry_does_not_vouch_for_a_lock() {
    let project = need!(Project::runnable());
    project
        .manifest("matrix.requires = ['locked']")
        .write("poetry.lock", "metadata.lock-version = '2.1'");
    project.script(
        "bin/poetry",
        "#!/bin/sh\necho 'Error: no version is set' >&2; exit 1",
    );
    let output = project
        .envgrid("sync")
        .env("PATH", project.path("bin"))
        .assert_exit_code(3);
    output
        .assert_stderr_contains("cannot check poetry.lock")
        .assert_stderr_contains("no version is set")
        .assert_stderr_contains("cannot fetch poetry");
}

#[test]
fn other_entries_are_resolved_around_the_lock() {
    let managed = need!(locked_with(Manager::Uv));
    let plugin = |version, alpha| {
        Package::new("plugin", version)
            .requires(alpha)
            .requires("checker")
    };
    managed
        .index
        .publish(plugin("1.0", "alpha"))
        .publish(plugin("2.0", "alpha>=2"));
    let with_deps = |deps: &str| {
        managed.manifest(&format!(
            "matrix.requires = ['locked']\ndeps = {{ {deps} }}"
        ))
    };

    // A tool from a group that is not selected still has its locked version.
    let checker = with_deps("tools = ['checker']").pins("--locked");
    assert_eq!(checker["checker"], "1.0");

    with_deps("tools = ['plugin']")
        .envgrid("pins")
        .assert_success()
        .assert_stderr_contains("not in uv.lock")
        .assert_stderr_contains("plugin 1.0");
    assert_eq!(
        managed.installed(""),
        "alpha==1.0 app==1.0 beta==1.0 checker==1.0 plugin==1.0"
    );
    // With `--locked`, the packages that the project's lock lacks need a lock of the cell.
    managed
        .envgrid("sync --locked")
        .assert_exit_code(3)
        .assert_stderr_contains("envgrid lock");
    managed.envgrid("lock").assert_success();
    managed.index.publish(plugin("1.1", "alpha"));
    assert_eq!(managed.pins("--locked --refresh")["plugin"], "1.0");

    with_deps("tools = ['checker>=2']")
        .envgrid("pins")
        .assert_exit_code(3)
        .assert_stderr_contains("uv.lock has checker 1.0");
    with_deps("tools = ['plugin>=2']")
        .envgrid("pins")
        .assert_exit_code(3)
        .assert_stderr_contains("the versions in uv.lock");
    let forced = with_deps("pin = ['alpha==2.0'], prune = ['beta']")
        .envgrid("pins")
        .assert_success();
    forced
        .assert_stderr_contains("alpha is 2.0 (deps.pin), not 1.0 as in uv.lock")
        .assert_stderr_contains("beta is left out");
    assert_eq!(managed.installed(""), "alpha==2.0 app==1.0 checker==1.0");
}

#[test]
fn commands_follow_the_projects_lock() {
    let managed = need!(locked_with(Manager::Uv));
    assert_eq!(managed.plan("locked")["project_lock"], "uv.lock");
    assert_eq!(managed.pins("locked --as-of 2001-01-01")["alpha"], "1.0");
    let rows = managed
        .envgrid("lock locked --json")
        .assert_success()
        .json();
    assert_eq!(
        rows,
        json!([{ "id": "locked", "path": "uv.lock", "status": "current" }])
    );
    assert!(!managed.path("locks").exists());
    managed
        .tests("")
        .envgrid("run locked --locked")
        .assert_success();
    let replay = "replay .envgrid/locked/record.json";
    managed.envgrid(replay).assert_success();

    let keys = || {
        ["locked", "latest"].map(|id| {
            managed
                .envgrid(&format!("key {id}"))
                .assert_success()
                .stdout
        })
    };
    let before = keys();
    managed
        .tool("lock --upgrade-package alpha")
        .assert_success();
    let after = keys();
    assert!(before[0] != after[0] && before[1] == after[1]);
    assert_eq!(
        managed.installed("locked"),
        "alpha==2.0 app==1.0 beta==1.0 checker==1.0"
    );
    managed.envgrid(replay).assert_success();
    assert_eq!(managed.record(".replay/locked")["packages"]["alpha"], "1.0");

    managed.replace("pyproject.toml", "\"beta\"", "\"beta>=2\"");
    let rows = managed
        .envgrid("lock locked --check --json")
        .assert_exit_code(1)
        .json();
    assert_eq!(rows[0]["status"], "stale");
}

#[test]
fn a_red_latest_cell_leads_to_the_upgrade_since_the_lock() {
    let managed = need!(locked_with(Manager::Uv));
    managed.index.releases("beta", &["1.5", "3.0"]);
    managed.tests("import beta; assert beta.__version__ < '2'");
    managed
        .envgrid("run")
        .assert_exit_code(1)
        .assert_stderr_contains("envgrid bisect latest --good locked");
    managed
        .envgrid("report")
        .assert_exit_code(1)
        .assert_stdout_contains("envgrid bisect latest --good locked");
    let found = managed
        .envgrid("bisect --json --good locked")
        .assert_success()
        .json();
    let culprit = &found["culprits"][0];
    assert_eq!(
        [&culprit["name"], &culprit["good"], &culprit["bad"]],
        ["beta", "1.5", "2.0"]
    );

    // The value also works if the manifest has no locked cell.
    for matrix in ["matrix.requires = ['locked', 'latest']", ""] {
        let diff = managed
            .manifest(matrix)
            .envgrid("diff locked latest --json")
            .assert_success()
            .json();
        assert_eq!(
            diff["packages"][1],
            json!({ "name": "beta", "a": "1.0", "b": "3.0" })
        );
    }
}

#[test]
fn a_member_uses_the_lock_of_its_workspace() {
    let managed = need!(Managed::new(Manager::Uv));
    managed
        .index
        .releases("alpha", &["1.0"])
        .releases("beta", &["1.0"])
        .releases("core", &["9.0"]);
    managed.write(
        "pyproject.toml",
        "[tool.uv]\nworkspace.members = ['libs/*']\nsources.core.workspace = true",
    );
    for (name, requirement) in [("app", "core"), ("core", "alpha"), ("other", "beta")] {
        let member = Project::new();
        member.source(
            Package::new(name, "1.0")
                .requires(requirement)
                .requires_python(">=3.9"),
        );
        for file in member.files_containing("", "") {
            let inside = file
                .strip_prefix(member.path(""))
                .unwrap()
                .to_str()
                .unwrap();
            managed.write_bytes(&format!("libs/{name}/{inside}"), member.read(inside));
        }
    }
    managed.write("libs/app/envgrid.toml", "matrix.requires = ['locked']");
    managed.tool("lock").assert_success();
    managed.index.releases("alpha", &["2.0"]);
    assert_eq!(
        managed.installed("-C libs/app"),
        "alpha==1.0 app==1.0 core==1.0"
    );
    assert_eq!(
        managed.installed("locked"),
        "alpha==1.0 app==1.0 beta==1.0 core==1.0 other==1.0"
    );

    managed.write(
        "libs/new/pyproject.toml",
        "project = { name = 'new', version = '1' }",
    );
    managed
        .envgrid("sync -C libs/app")
        .assert_exit_code(3)
        .assert_stderr_contains("../../uv.lock is out of date");
}

#[test]
fn a_pylock_is_installed_with_its_markers_and_hashes() {
    let project = need!(Project::runnable());
    let mut lock =
        "lock-version = '1.0'\nextras = ['fast']\ndependency-groups = ['docs']\n".to_owned();
    let markers = [
        ("alpha", "os_name != 'java'"),
        ("beta", "'fast' in extras"),
        ("gamma", "'docs' in dependency_groups"),
    ];
    for (name, marker) in markers {
        project.wheel("wheels", Package::new(name, "1.0"));
        let path = format!("wheels/{name}-1.0-py3-none-any.whl");
        let hash = sha256(&std::fs::read(project.path(&path)).unwrap());
        lock += &format!(
            "[[packages]]\nname = '{name}'\nversion = '1.0'\nmarker = \"{marker}\"\n\
             wheels = [{{ path = '{path}', hashes.sha256 = '{hash}' }}]\n"
        );
    }
    let app = |alpha| {
        Package::new("app", "1.0")
            .requires(alpha)
            .extra("fast", "beta")
    };
    project
        .source(app("alpha"))
        .write("pylock.toml", &lock)
        .manifest("matrix.requires = ['locked']");
    assert_eq!(project.installed(""), "alpha==1.0 app==1.0");

    project.set("deps.runtime = ['-e .[fast]']").wheel(
        "wheels",
        Package::new("beta", "1.0").on_import("changed = 1"),
    );
    project
        .envgrid("sync")
        .assert_exit_code(3)
        .assert_stderr_contains("Hash mismatch");
    project.wheel("wheels", Package::new("beta", "1.0"));
    assert_eq!(project.installed(""), "alpha==1.0 app==1.0 beta==1.0");

    project
        .source(app("alpha>=2"))
        .envgrid("sync")
        .assert_exit_code(3)
        .assert_stderr_contains("pylock.toml is out of date: it has alpha 1.0");
    project.write("pylock.toml", &format!("requires-python = '<3'\n{lock}"));
    project
        .envgrid("sync")
        .assert_exit_code(3)
        .assert_stderr_contains("pylock.toml was not made for Python");
}

fn logs_in(manager: Manager, settings: &str, variables: [&str; 2]) {
    let managed = need!(Managed::new(manager));
    let private = Index::new().with_login("me:p@ss/walnut");
    private.releases("alpha", &["1.0"]);
    managed
        .index
        .publish(Package::new("alpha", "1.0").on_import("raise SystemExit('public')"));
    managed
        .source(
            Package::new("app", "1.0")
                .requires_python(">=3.9")
                .requires("alpha"),
        )
        .tests("import alpha");
    managed
        .use_index(&private.url())
        .append("pyproject.toml", &settings.replace("URL", &private.url()));
    let login = |call: crate::support::Call| {
        call.env(variables[0], "me")
            .env(variables[1], "p@ss/walnut")
    };
    // PDM uses stored credentials only for the URL that is stored with them.
    login(managed.tool("lock"))
        .env("PDM_PYPI_URL", private.url())
        .assert_success();
    std::fs::remove_dir_all(managed.outside("uv-cache")).unwrap();

    managed
        .with_tool("run locked")
        .assert_exit_code(3)
        .assert_stderr_contains("credentials")
        .assert_stderr_contains(managed.lock_file())
        .assert_stderr_contains("`tool.");
    login(managed.with_tool("run locked -v"))
        .assert_success()
        .assert_output_excludes("walnut");
    for directory in [managed.path(""), managed.outside("cache")] {
        assert_eq!(
            managed.files_containing(directory, "walnut"),
            [] as [&std::path::Path; 0]
        );
    }
    if manager != Manager::Uv {
        let lock = managed.read(managed.lock_file());
        let hash = &lock.rsplit_once("\"sha256:").unwrap().1[..64];
        managed.replace(managed.lock_file(), hash, &"0".repeat(64));
        login(managed.with_tool("sync locked"))
            .assert_exit_code(3)
            .assert_stderr_contains("name and hash");
    }
}

#[test]
fn uvs_private_index_gets_its_login() {
    let settings = "[tool.uv]\nsources.alpha.index = 'own'\nindex = [{ name = 'own', url = 'URL', explicit = true }]";
    logs_in(
        Manager::Uv,
        settings,
        ["UV_INDEX_OWN_USERNAME", "UV_INDEX_OWN_PASSWORD"],
    );
}

#[test]
fn poetrys_private_index_gets_its_login() {
    logs_in(
        Manager::Poetry,
        "",
        [
            "POETRY_HTTP_BASIC_OUR_OWN_USERNAME",
            "POETRY_HTTP_BASIC_OUR_OWN_PASSWORD",
        ],
    );
}

#[test]
fn pdms_private_index_gets_its_login() {
    logs_in(Manager::Pdm, "", ["PDM_PYPI_USERNAME", "PDM_PYPI_PASSWORD"]);
}

#[test]
fn init_adds_locked_cells_for_the_first_of_the_projects_locks() {
    let project = Project::new();
    project
        .source(Package::new("app", "1.0"))
        .write("pylock.toml", "")
        .write("pdm.lock", "");
    project.envgrid("init").assert_success();
    let plans = project
        .envgrid("plan --json requires=locked")
        .assert_success()
        .json();
    assert_eq!(plans[0]["project_lock"], "pdm.lock");
}

#[test]
fn a_manifest_keeps_its_own_meaning_of_locked() {
    let project = need!(Project::runnable());
    project
        .index
        .releases_with("alpha", &["1.0", "2.0"], |alpha| alpha.requires("beta"))
        .releases("beta", &["1.0", "2.0"]);
    project.write("frozen.txt", "alpha==1.0\nbeta==1.0");
    let manifest = |axis: &str| {
        project.manifest(&format!(
            "matrix = {{ size = ['big'], {axis} = ['locked', 'latest'] }}\ndeps.runtime = ['alpha']\n\
             override = [{{ when.{axis} = 'locked', deps.runtime = ['-r frozen.txt'] }}]"
        ))
    };
    for axis in ["versions", "requires"] {
        assert_eq!(
            manifest(axis).pins("big-locked"),
            json!({ "alpha": "1.0", "beta": "1.0" })
        );
        let diff = project
            .envgrid("diff locked latest big-latest --json")
            .assert_success()
            .json();
        assert_eq!(
            diff["packages"][0],
            json!({ "name": "alpha", "a": "1.0", "b": "2.0" })
        );
    }
    project.write("frozen.txt", "alpha==1.0");
    project
        .envgrid("pins big-locked")
        .assert_exit_code(3)
        .assert_stderr_contains("uv.lock is missing")
        .assert_stderr_contains("versions of beta");
}
