//! Tests how the project itself is built: `[project]`, prebuilt wheels, and cells that share a
//! checkout.

mod editable;
mod isolation;

use std::collections::BTreeMap;
use std::fs;

use crate::support::{Package, Project, need, tools};

/// A fake compile step. Like make and CMake, it reuses whatever it finds in `build/`. The "binary"
/// that it writes contains the value of `FLAVOUR`.
const COMPILE: &str = r#"
import os, sys
from pathlib import Path
binary = Path("build/lib/app/native.so")
if not binary.exists():
    binary.parent.mkdir(parents=True, exist_ok=True)
    binary.write_text(os.environ.get("FLAVOUR") or "%d.%d" % sys.version_info[:2])
"#;

const PRINT_BINARY: &str = "import app, pathlib
print(pathlib.Path(app.__file__).with_name('native.so').read_text())";

/// Returns the content of each file in the checkout, except for those of git and envgrid.
pub fn read_checkout(project: &Project) -> BTreeMap<String, String> {
    let (root, mut contents) = (project.path(""), BTreeMap::new());
    let mut directories = vec![root.clone()];
    while let Some(directory) = directories.pop() {
        for path in fs::read_dir(directory)
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            let name = path
                .strip_prefix(&root)
                .unwrap()
                .to_str()
                .unwrap()
                .replace('\\', "/");
            if name == ".git" || name == ".envgrid" {
                continue;
            } else if path.is_dir() {
                directories.push(path);
            } else {
                contents.insert(
                    name,
                    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
                );
            }
        }
    }
    contents
}

/// Writes a project whose build runs `code` and counts how often it has run.
fn app(project: &Project, code: &str) {
    let count = format!(
        "with open({:?}, 'a') as tally: tally.write('.')\n",
        project.outside("builds")
    );
    project.source(Package::new("app", "1.0").on_build(&(count + code)));
}

/// Runs `sync`, and returns whether that built the project.
#[track_caller]
fn sync_builds_project(project: &Project) -> bool {
    let tally = || fs::read(project.outside("builds")).unwrap_or_default();
    let before = tally();
    project.envgrid("sync").assert_success();
    tally() != before
}

#[track_caller]
fn python(project: &Project, cell: &str, code: &str) -> String {
    project
        .envgrid(&format!("exec {cell} -- python -c"))
        .arg(code)
        .assert_success()
        .stdout
        .trim()
        .into()
}

/// Declares two cells with the same Python. Their step fails unless `read` returns the cell's own
/// flavour.
fn two_flavours(project: &Project, settings: &str, read: &str) {
    project
        .manifest("matrix.flavour = ['plain', 'fancy']")
        .set(settings);
    project.set("project.build-env.FLAVOUR = '{{ matrix.flavour }}'");
    project.tests(&format!(
        "import app, os, pathlib, time
for _ in range(10):
    found = {read}
    assert found == os.environ['ENVGRID_CELL'], found
    time.sleep(0.02)"
    ));
}

fn flavours_stay_apart(settings: &str) {
    for first in ["run", "run -j 2"] {
        let project = need!(Project::runnable());
        app(&project, COMPILE);
        two_flavours(
            &project,
            settings,
            "pathlib.Path(app.__file__).with_name('native.so').read_text()",
        );
        for command in [first, "run -j 2", "run"] {
            project.envgrid(command).assert_success();
        }
        for cell in ["plain", "fancy", "plain"] {
            assert_eq!(python(&project, cell, PRINT_BINARY), cell);
        }
    }
}

#[test]
fn editable_cells_never_test_each_others_binary() {
    flavours_stay_apart("deps.runtime = ['-e .']");
}

#[test]
fn installed_cells_never_test_each_others_binary() {
    flavours_stay_apart("deps.runtime = ['.']");
}

#[test]
fn copied_cells_never_test_each_others_binary() {
    flavours_stay_apart("project.workdir = 'copy'");
}

#[test]
fn a_real_extension_follows_its_cells_flags_and_its_source() {
    const SOURCE: &str = r#"
        #include <Python.h>
        static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "app", NULL, -1};
        PyMODINIT_FUNC PyInit_app(void) {
            PyObject *module = PyModule_Create(&definition);
            PyModule_AddStringConstant(module, "flavour", FLAVOUR);
            return module;
        }
        "#;
    let project = need!(Project::runnable());
    need!(tools::program("cc"));
    project.index.upload(&need!(tools::wheel("setuptools")));
    project.write("app.c", SOURCE).write(
        "setup.py",
        r#"
        import os
        from setuptools import Extension, setup

        macros = [("FLAVOUR", '"%s"' % os.environ["FLAVOUR"])]
        setup(name="app", version="1.0", py_modules=[], ext_modules=[Extension("app", ["app.c"], define_macros=macros)])
        "#,
    );
    two_flavours(&project, "deps.runtime = ['-e .']", "app.flavour");
    project.envgrid("run -j 2").assert_success();
    project.envgrid("run").assert_success();

    project.write("app.c", &SOURCE.replace("FLAVOUR", r#""very " FLAVOUR"#));
    for cell in ["plain", "fancy"] {
        assert_eq!(
            python(&project, cell, "import app; print(app.flavour)"),
            format!("very {cell}")
        );
    }
}

#[test]
fn two_pythons_that_build_at_once_each_get_their_own_tag() {
    let project = need!(Project::runnable());
    let [first, second] = need!(tools::two_pythons())
        .each_ref()
        .map(|python| python.version.as_str());
    app(&project, &format!("{COMPILE}import time; time.sleep(0.3)"));
    project.manifest(&format!(
        "matrix.python = ['{first}', '{second}']\ndeps.runtime = ['.']"
    ));

    project.envgrid("sync").assert_success();
    for version in [first, second] {
        assert_eq!(
            python(&project, &format!("python={version}"), PRINT_BINARY),
            version
        );
    }
}

#[test]
fn a_cmake_cache_of_another_python_is_not_reused() {
    const CONFIGURE: &str = r#"
import os, sys
from pathlib import Path
for directory in ["build", os.environ["BUILD_DIR"]]:
    cache = Path(directory, "CMakeCache.txt")
    assert not cache.exists() or cache.read_text() == sys.version, f"{cache} is another Python's"
    cache.parent.mkdir(exist_ok=True)
    cache.write_text(sys.version)
"#;
    let project = need!(Project::runnable());
    app(&project, CONFIGURE);
    for python in need!(tools::two_pythons()) {
        project.manifest(&format!("cell.native.python = '{}'", python.version));
        project.set(
            "cell.native.deps.runtime = ['-e .']\nproject.build-env.BUILD_DIR = '{{ cell.build }}'",
        );
        assert!(sync_builds_project(&project));
    }
}

#[test]
fn your_own_build_directory_is_neither_reused_nor_lost() {
    for runtime in ["-e .", "."] {
        let project = need!(Project::runnable());
        app(
            &project,
            &format!("{COMPILE}assert os.environ['FLAVOUR'] != 'broken'"),
        );
        project
            .write("build/lib/app/native.so", "mine")
            .write("build/notes.txt", "keep");

        for (flavour, code) in [("broken", 3), ("plain", 0)] {
            project.manifest(&format!(
                "deps.runtime = ['{runtime}']\nproject.build-env.FLAVOUR = '{flavour}'"
            ));
            project.envgrid("sync").assert_exit_code(code);
            assert_eq!(project.read("build/lib/app/native.so"), "mine\n");
            assert_eq!(project.read("build/notes.txt"), "keep\n");
        }
        assert_eq!(python(&project, "", PRINT_BINARY), "plain");
    }
}

#[test]
fn build_env_reaches_the_projects_build_and_nothing_else() {
    const UNSEEN: &str = "import os; assert 'FLAVOUR' not in os.environ";
    let project = need!(Project::runnable());
    project
        .index
        .publish(Package::new("alpha", "1.0").on_build(UNSEEN));
    app(
        &project,
        &format!("{COMPILE}assert 'FOR_STEPS' not in os.environ"),
    );

    for flavour in ["plain", "fancy", "plain"] {
        project
            .manifest("deps.tools = ['alpha']\nenv.FOR_STEPS = '1'")
            .tests(UNSEEN);
        project.set(&format!("project.build-env.FLAVOUR = '{flavour}'"));
        project.envgrid("run").assert_success();
        assert_eq!(python(&project, "", PRINT_BINARY), flavour);
        assert!(!sync_builds_project(&project));
    }
}

#[test]
fn before_build_runs_in_order_before_each_build_and_only_then() {
    for scripts in [
        "'echo a >> \"$TRACE\"; echo $WORD >> \"$TRACE\"'",
        "['echo a >> \"$TRACE\"', 'echo $WORD >> \"$TRACE\"']",
    ] {
        let project = need!(Project::runnable());
        app(
            &project,
            "import os; open(os.environ['TRACE'], 'a').write('build\\n')",
        );
        project.write(".gitignore", "trace");
        project.manifest(&format!(
            "project = {{ before-build = {scripts}, build-env = {{ WORD = 'b', TRACE = {:?} }} }}",
            project.path("trace")
        ));

        for source in ["int first;", "int second;"] {
            project
                .write("native.c", source)
                .envgrid("sync")
                .assert_success();
            assert_eq!(project.take_trace(), ["a", "b", "build"]);
        }
        project.envgrid("sync").assert_success();
        assert!(project.take_trace().is_empty());
    }
}

#[test]
fn a_failed_before_build_stops_the_cell_until_it_is_fixed() {
    let project = need!(Project::runnable());
    app(&project, "");
    project.manifest(
        "project.before-build = ['test -f ready || { echo not $((6 * 7)); exit 1; }', 'true']",
    );
    project.tests("import app");

    project
        .envgrid("run")
        .assert_exit_code(3)
        .assert_stderr_contains("before-build")
        .assert_stderr_contains("not 42");
    assert!(!project.outside("builds").exists());
    project.write("ready", "").envgrid("run").assert_success();
}

#[test]
fn native_sources_rebuild_and_python_does_not() {
    let project = need!(Project::runnable());
    app(&project, &format!("{COMPILE}os.system('exit 0')"));
    project.manifest("").write("cpp/core.cpp", "int first;");
    assert!(sync_builds_project(&project));
    assert!(!sync_builds_project(&project));

    assert!(!sync_builds_project(
        project.write("src/app/__init__.py", "edited = True")
    ));
    assert!(sync_builds_project(
        project.write("cpp/core.cpp", "int other;")
    ));
    assert!(sync_builds_project(
        project.write("CMakeLists.txt", "project(app)")
    ));
    fs::remove_file(project.path("cpp/core.cpp")).unwrap();
    assert!(sync_builds_project(&project));
}

#[test]
fn rebuild_on_replaces_the_native_sources() {
    let project = need!(Project::runnable());
    app(&project, "");
    project
        .manifest("project.rebuild-on = ['grammar/**/*.peg']")
        .write("grammar/top.peg", "a");
    assert!(sync_builds_project(&project));

    assert!(sync_builds_project(project.write("grammar/top.peg", "b")));
    assert!(sync_builds_project(
        project.write("grammar/deep/new.peg", "c")
    ));
    assert!(!sync_builds_project(
        project
            .write("other/top.peg", "d")
            .write("core.cpp", "int unused;")
    ));
}

#[test]
fn metadata_from_names_what_setup_py_reads_through_another_program() {
    let project = need!(Project::runnable());
    project
        .index
        .upload(&need!(tools::wheel("setuptools")))
        .releases("alpha", &["1.0", "2.0"]);
    project.write("app.py", "").write(
        "setup.py",
        r#"
        import subprocess, sys
        from setuptools import setup

        needs = subprocess.check_output([sys.executable, "-c", "print(open('meta/needs.cfg').read())"])
        setup(name="app", version="1.0", py_modules=["app"], install_requires=needs.decode().split())
        "#,
    );
    project.manifest("project.metadata-from = ['meta/*.cfg']");

    for version in ["1.0", "2.0"] {
        project.write("meta/needs.cfg", &format!("alpha=={version}"));
        assert_eq!(project.pins("")["alpha"], version);
    }
}

#[test]
fn a_copy_follows_the_checkout_and_leaves_it_clean() {
    let project = need!(Project::runnable());
    app(&project, COMPILE);
    project
        .manifest("project.workdir = 'copy'")
        .write("data/old.txt", "")
        .tests(
            r#"
        import app, os
        from pathlib import Path
        assert Path.cwd() in Path(app.__file__).resolve().parents, app.__file__
        assert Path("build/lib/app/native.so").exists()
        Path("litter").write_text("")
        print("version", app.__version__, "has", *os.listdir("data"), "only")
        "#,
        );
    project
        .envgrid("run")
        .assert_success()
        .assert_stderr_contains("version 1.0 has old.txt only");

    fs::rename(project.path("data/old.txt"), project.path("data/new.txt")).unwrap();
    project.write("src/app/__init__.py", "__version__ = 'edited'");
    assert!(!sync_builds_project(&project));
    project
        .envgrid("run")
        .assert_success()
        .assert_stderr_contains("version edited has new.txt only");

    assert!(project.path(".envgrid/default/src/litter").exists());
    for output in [
        "litter",
        "build",
        "src/app/native.so",
        "src/app/__pycache__",
    ] {
        assert!(
            !project.path(output).exists(),
            "{output} is in the checkout"
        );
    }
}

#[test]
fn each_python_takes_the_prebuilt_wheel_of_its_abi() {
    let project = need!(Project::runnable());
    let [first, second] = need!(tools::two_pythons())
        .each_ref()
        .map(|python| python.version.as_str());
    for version in [first, second] {
        let tag = format!("cp{}", version.replace('.', ""));
        let wheel = Package::new("app", "1.0").native_for(&format!("{tag}-{tag}"));
        project.wheel("dist", wheel.on_import(&format!("print('{version}')")));
    }
    project.manifest(&format!(
        "matrix.python = ['{first}', '{second}']\ndeps.runtime = ['dist/*.whl']"
    ));

    for version in [first, second] {
        assert_eq!(
            python(&project, &format!("python={version}"), "import app"),
            version
        );
    }
}

#[test]
fn a_glob_needs_exactly_one_wheel_and_a_replaced_one_is_reinstalled() {
    let project = need!(Project::runnable());
    project
        .manifest("deps.runtime = ['dist/*.whl']")
        .envgrid("sync")
        .assert_exit_code(3)
        .assert_stderr_contains("dist/*.whl");

    for word in ["first", "other"] {
        project.wheel(
            "dist",
            Package::new("app", "1.0").on_import(&format!("print('{word}')")),
        );
        assert_eq!(python(&project, "", "import app"), word);
    }

    project.wheel("dist", Package::new("app", "2.0"));
    project
        .envgrid("sync")
        .assert_exit_code(3)
        .assert_stderr_contains("app-1.0-py3-none-any.whl")
        .assert_stderr_contains("app-2.0-py3-none-any.whl");
}

#[test]
fn a_failed_build_shows_the_end_of_its_log_and_where_the_rest_is() {
    let project = need!(Project::runnable());
    app(
        &project,
        "for n in range(500): print(f'compiling unit {n}.')\nraise SystemExit('zlib.h: not found')",
    );
    project.manifest("").tests("import app");

    let output = project.envgrid("run").assert_exit_code(3);
    output
        .assert_stderr_contains("zlib.h: not found")
        .assert_output_excludes("compiling unit 0.");
    let logs = project.files_containing(".envgrid/default/logs", "compiling unit 0.");
    let [log] = &logs[..] else {
        panic!("not one log: {logs:?}")
    };
    output.assert_stderr_contains(
        log.strip_prefix(project.path(""))
            .unwrap()
            .to_str()
            .unwrap(),
    );
}

#[cfg(unix)]
#[test]
fn a_copy_follows_an_edit_that_keeps_the_files_size_and_time() {
    let project = need!(Project::runnable());
    project
        .manifest("project.workdir = 'copy'")
        .tests("print('first', 'run')");
    project
        .envgrid("run")
        .assert_success()
        .assert_stderr_contains("first run");
    let file = fs::File::open(project.path("tests.py")).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    project.write("tests.py", "print('other', 'run')");
    file.set_modified(modified).unwrap();
    project
        .envgrid("run")
        .assert_success()
        .assert_stderr_contains("other run");
}
