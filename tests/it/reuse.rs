//! Tests that cells and checkouts reuse each other's cached work, and still stay correct and
//! isolated.

use std::path::Path;
use std::process::Command;

use crate::support::tools::{
    Missing, {self},
};
use crate::support::{Call, Package, Project, Pytest, need};

const PYPROJECT: &str = r#"
    build-system = { requires = ["setuptools"], build-backend = "setuptools.build_meta" }
    project = { name = "app", version = "1.0", dependencies = ["alpha"], scripts.app = "app:main" }
"#;

/// Python code that prints which modules were compiled instead of loaded from bytecode.
const IMPORT_ALPHA: &str = "
    import sys
    sys.addaudithook(lambda event, args: event == 'compile' and 'alpha' in str(args[1]) and print('compiled'))
    import alpha
    print('word:', alpha.WORD)
";

/// Creates a cache and an index with `alpha`, which the checkouts in the directories `one`, `two` and
/// so on share.
fn machine() -> Result<Project, Missing> {
    let project = Project::runnable()?;
    project.index.upload(&tools::wheel("setuptools")?);
    project
        .index
        .publish(Package::new("alpha", "1.0").on_import("WORD = 'clean'\ndef fail(): 1 / 0"));
    Ok(project)
}

/// Creates a checkout that needs `alpha`, and whose step runs `code`.
fn check_out(machine: &Project, name: &str, code: &str) {
    let step = "step = [{ name = 'tests', run = ['python', 'tests.py'] }]";
    machine.write(
        &format!("{name}/envgrid.toml"),
        &format!("deps.tools = ['alpha']\n{step}"),
    );
    machine.write(&format!("{name}/tests.py"), code);
}

/// Adds a project to a checkout. Its module is in the directory `inside`, and prints the name of the
/// checkout.
fn add_app(machine: &Project, name: &str, inside: &str) {
    let module = format!("import sys\ndef main():\n    print('code of {name} in', sys.prefix)");
    machine.write(&format!("{name}/pyproject.toml"), PYPROJECT);
    machine.write(&format!("{name}/{inside}app/__init__.py"), &module);
}

fn inside(machine: &Project, name: &str, arguments: &str) -> Call {
    machine.envgrid(arguments).current_dir(machine.path(name))
}

fn needs_no_uv(call: Call) -> Call {
    call.env("ENVGRID_UV", "there-is-none")
}

fn real(path: &Path) -> std::path::PathBuf {
    path.canonicalize().unwrap()
}

fn env_of(name: &str) -> String {
    Path::new(name)
        .join(".envgrid")
        .join("default")
        .join("env")
        .display()
        .to_string()
}

#[test]
fn a_new_checkout_is_ready_without_uv_the_index_or_compiling() {
    let machine = need!(machine());
    for name in ["one", "two"] {
        check_out(&machine, name, IMPORT_ALPHA);
    }
    inside(&machine, "one", "sync").assert_success();
    inside(&machine, "one", "run")
        .assert_success()
        .assert_stderr_contains("compiled");
    let requests = machine.index.requests().len();

    needs_no_uv(inside(&machine, "two", "run"))
        .assert_success()
        .assert_stderr_contains("word: clean")
        .assert_output_excludes("compiled");
    assert_eq!(machine.index.requests().len(), requests);
}

#[test]
fn a_reused_project_is_this_checkouts_code_in_this_cells_python() {
    // setuptools installs the first layout with a `.pth` file, and the second with a finder module.
    for layout in ["src/", ""] {
        let machine = need!(machine());
        for name in ["one", "two", "with space"] {
            check_out(&machine, name, "");
            add_app(&machine, name, layout);
        }
        inside(&machine, "one", "sync")
            .assert_success()
            .assert_stderr_contains("building app");

        for name in ["two", "with space"] {
            let output = needs_no_uv(inside(&machine, name, "exec -- app")).assert_success();
            let (_, prefix) = output
                .stdout
                .split_once(&format!("code of {name} in "))
                .unwrap();
            assert_eq!(
                real(Path::new(prefix.trim())),
                real(&machine.path(&env_of(name)))
            );
        }
        assert!(
            machine
                .files_containing(env_of("two") + "/", &env_of("one"))
                .is_empty()
        );
        inside(&machine, "two", "exec -- pip uninstall --yes app")
            .assert_success()
            .assert_stdout_contains("uninstalled app-1.0");
        inside(&machine, "one", "exec -- app")
            .assert_success()
            .assert_stdout_contains("code of one");
    }
}

#[test]
#[cfg(unix)]
fn a_packages_own_script_keeps_its_docstring_at_the_top() {
    let project = need!(Project::runnable());
    let script =
        "#!python\n# coding: utf-8\n'It runs.'\nfrom __future__ import annotations\nprint(__doc__)";
    project
        .index
        .publish(Package::new("alpha", "1.0").file("alpha-1.0.data/scripts/alpha.py", script));
    project
        .manifest("deps.tools = ['alpha']")
        .envgrid("exec -- alpha.py")
        .assert_success()
        .assert_stdout_contains("It runs.");
}

#[test]
fn a_pure_project_is_built_once_for_all_cells_and_again_when_it_differs() {
    let (machine, [first, second]) = (need!(machine()), need!(tools::two_pythons()));
    add_app(&machine, ".", "src/");
    let matrix = format!(
        "matrix.python = ['{}', '{}']",
        first.version, second.version
    );
    let builds = || {
        machine
            .envgrid("sync")
            .assert_success()
            .stderr
            .matches("building app")
            .count()
    };
    let says = |text: &str| {
        machine
            .envgrid(&format!("exec py{} -- app", second.version))
            .assert_success()
            .assert_stdout_contains(text);
    };
    machine.manifest(&matrix);
    assert_eq!(builds(), 1);
    machine.write("pyproject.toml", &PYPROJECT.replace("app:main", "sys:exit"));
    assert_eq!(builds(), 1);

    machine
        .write("pyproject.toml", PYPROJECT)
        .manifest(&format!("{matrix}\ndeps.runtime = ['.']"));
    assert_eq!(builds(), 1);
    machine.write("src/app/__init__.py", "def main(): print('edited')");
    assert_eq!(builds(), 1);
    says("edited");

    // A `setup.py` can build something different for each cell, so its build is not shared.
    machine.write("setup.py", "import setuptools; setuptools.setup()");
    assert_eq!(builds(), 2);
}

#[test]
fn a_version_from_a_git_ignored_file_is_not_shared_between_checkouts() {
    let machine = need!(machine());
    let dynamic = PYPROJECT.replace(r#"version = "1.0""#, "dynamic = ['version']");
    for (name, version) in [("one", "1.0"), ("two", "2.0")] {
        check_out(&machine, name, "");
        add_app(&machine, name, "src/");
        let setting = "    tool.setuptools.dynamic.version.file = '.version'";
        machine.write(
            &format!("{name}/pyproject.toml"),
            &format!("{dynamic}{setting}"),
        );
        machine.write(&format!("{name}/.version"), version);
        assert_eq!(
            inside(&machine, name, "sync --json")
                .assert_success()
                .json()[0]["packages"]["app"],
            version
        );
    }
}

#[test]
fn tracebacks_and_coverage_name_this_checkouts_files() {
    let project = need!(Pytest::with(&["coverage", "alpha"]));
    project
        .index
        .publish(Package::new("alpha", "1.0").on_import("def fail(): 1 / 0"));
    project.write("tests.py", "import alpha; alpha.fail()");
    project.step(
        "run = 'coverage run --include=*/alpha/* tests.py || coverage report; exit 1'",
        "",
    );
    let manifest = project.read("envgrid.toml");
    project
        .write("two/envgrid.toml", &manifest)
        .write("two/tests.py", &project.read("tests.py"));
    project.envgrid("run").assert_exit_code(1);

    let output = needs_no_uv(inside(&project, "two", "run")).assert_exit_code(1);
    let lines = |word: &'static str| {
        output
            .stderr
            .lines()
            .filter(move |line| line.contains(word))
    };
    let env = real(&project.path(&env_of("two")));
    let directory = env.parent().unwrap().file_name().unwrap().to_str().unwrap();
    for word in [", in fail", "100%"] {
        assert!(lines(word).any(|line| line.contains(directory)), "{output}");
    }
}

#[test]
fn a_write_in_one_cell_shows_in_no_other_and_not_in_the_cache() {
    const TAMPER: &str = "
        import os, pathlib, py_compile, sys, alpha
        source = pathlib.Path(alpha.__file__)
        was, text = source.stat(), source.read_text()
        # The same size and time, so that its bytecode stays valid once it is put back.
        for text in (text.replace('clean', 'dirty'), text):
            source.write_text(text)
            os.utime(source, ns=(was.st_atime_ns, was.st_mtime_ns))
            if 'dirty' in text:
                py_compile.compile(source)
        for path in pathlib.Path(sys.prefix).rglob('*'):
            if path.is_file() and not path.is_symlink() and path.suffix not in ('.pyc', '.exe', '.cfg', '.pth'):
                with path.open('a') as file:
                    file.write('# dirty' * (path != source))
    ";
    let machine = need!(machine());
    check_out(&machine, "one", TAMPER);
    inside(&machine, "one", "sync").assert_success();
    for name in ["two", "three"] {
        check_out(&machine, name, IMPORT_ALPHA);
    }
    inside(&machine, "two", "sync").assert_success();
    inside(&machine, "one", "run").assert_success();

    let own = real(&machine.path(&env_of("one")));
    for directory in ["cache", "uv-cache"] {
        let mut dirty = machine.files_containing(machine.outside(directory), "# dirty");
        dirty.retain(|file| !real(file).starts_with(&own));
        assert_eq!(dirty, Vec::<&Path>::new());
    }
    for name in ["three", "two"] {
        inside(&machine, name, "run")
            .assert_success()
            .assert_stderr_contains("word: clean");
    }
}

#[test]
fn bytecode_that_was_cut_off_is_not_kept() {
    let machine = need!(machine());
    check_out(
        &machine,
        "one",
        "import os, alpha; os.truncate(alpha.__spec__.cached, 40)",
    );
    check_out(&machine, "two", IMPORT_ALPHA);
    inside(&machine, "one", "run").assert_success();
    inside(&machine, "two", "run")
        .assert_success()
        .assert_stderr_contains("word: clean");
}

#[test]
fn a_damaged_cache_is_repaired() {
    let machine = need!(machine());
    for name in ["one", "two"] {
        check_out(&machine, name, IMPORT_ALPHA);
    }
    inside(&machine, "one", "run").assert_success();
    let mut damaged = machine.files_containing(machine.outside("cache"), "clean");
    damaged.retain(|file| !file.starts_with(machine.outside("cache/cells-v1")));
    assert_eq!(damaged.len(), 2, "a source and its bytecode: {damaged:?}");
    for file in damaged {
        std::fs::remove_file(&file).unwrap();
        std::fs::write(file, "cut").unwrap();
    }
    inside(&machine, "two", "run")
        .assert_success()
        .assert_stderr_contains("word: clean");
}

#[test]
fn the_cache_works_after_being_archived_and_restored_elsewhere() {
    let (machine, tar) = (need!(machine()), need!(tools::program("tar")));
    for name in ["one", "two"] {
        check_out(
            &machine,
            name,
            &format!("{IMPORT_ALPHA}    import app; app.main()"),
        );
        add_app(&machine, name, "src/");
    }
    inside(&machine, "one", "run").assert_success();

    // Like a CI cache, this keeps only the key's paths, and restores files with new timestamps.
    let keys = inside(&machine, "one", "key --json")
        .assert_success()
        .json();
    let paths = keys[0]["keys"]["deps"]["paths"]
        .as_array()
        .unwrap()
        .iter()
        .map(|path| path.as_str().unwrap());
    let kept = paths.map(Path::new).filter(|path| path.exists());
    let kept = kept.filter_map(|path| path.strip_prefix(machine.outside("cache")).ok());
    let tar = |directory: &Path, mode: &str, members: Vec<&Path>| {
        let mut tar = Command::new(&tar);
        assert!(
            tar.current_dir(directory)
                .args([mode, "../cache.tar"])
                .args(members)
                .status()
                .unwrap()
                .success()
        );
    };
    let restored = machine.outside("restored");
    std::fs::create_dir(&restored).unwrap();
    tar(&machine.outside("cache"), "cf", kept.collect());
    tar(&restored, "xmf", Vec::new());
    for gone in [
        machine.outside("cache"),
        machine.outside("uv-cache"),
        machine.path("one"),
    ] {
        std::fs::remove_dir_all(gone).unwrap();
    }

    let output = needs_no_uv(inside(&machine, "two", "run"))
        .env("ENVGRID_CACHE_DIR", restored)
        .assert_success();
    output
        .assert_stderr_contains("word: clean")
        .assert_stderr_contains("code of two")
        .assert_output_excludes("compiled");
}

#[test]
#[cfg(unix)]
fn hard_links_are_used_when_asked_for_and_where_they_can_be() {
    use std::os::unix::fs::MetadataExt;

    let machine = need!(machine());
    let inode = |name: &str, mode: &str, cache: &Path| {
        check_out(
            &machine,
            name,
            "import os, alpha; open('inode', 'w').write(str(os.stat(alpha.__file__).st_ino))",
        );
        inside(&machine, name, "run")
            .env("ENVGRID_LINK_MODE", mode)
            .env("ENVGRID_CACHE_DIR", cache)
            .assert_success();
        machine.read(&format!("{name}/inode"))
    };
    let cache = machine.outside("cache");
    assert_eq!(
        inode("one", "hardlink", &cache),
        inode("two", "hardlink", &cache)
    );
    assert_ne!(inode("one", "copy", &cache), inode("three", "copy", &cache));
    machine
        .envgrid("list")
        .env("ENVGRID_LINK_MODE", "soft")
        .assert_exit_code(2)
        .assert_stderr_contains("copy or hardlink");

    if cfg!(target_os = "macos") {
        return; // This machine has only one writable file system.
    }
    let far = need!(tools::other_file_system(cache.metadata().unwrap().dev()));
    assert_ne!(
        inode("four", "hardlink", far.path()),
        inode("five", "copy", far.path())
    );
}

#[test]
fn a_ci_job_saves_only_the_environment_that_it_used() {
    let mut project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0", "2.0"]);
    project
        .manifest("matrix.v = ['1.0', '2.0']\ndeps.tools = ['alpha=={{ matrix.v }}']")
        .tests("import alpha");
    let entries = |project: &Project| {
        project
            .outside("cache/environments-v2")
            .read_dir()
            .unwrap()
            .count()
    };
    project.envgrid("run v=1.0").assert_success();
    project.now = "";
    project.envgrid("run v=2.0").assert_success();
    project.envgrid("ci collect v=2.0").assert_success();
    assert_eq!(entries(&project), 2);
    project
        .envgrid("ci collect v=2.0")
        .env("RUNNER_ENVIRONMENT", "github-hosted")
        .assert_success();
    assert_eq!(entries(&project), 1);
}
