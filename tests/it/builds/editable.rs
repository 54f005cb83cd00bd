//! An editable install imports its sources from the checkout, and what its build wrote from the cell.

use std::fs;

use super::{app, python, sync_builds_project};
use crate::support::{Project, need, tools};

const EXTENSION: &str = r#"
    #include <Python.h>
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native", NULL, -1};
    PyMODINIT_FUNC PyInit_native(void) {
        PyObject *module = PyModule_Create(&definition);
        PyModule_AddStringConstant(module, "WORD", "built");
        return module;
    }
    "#;

#[test]
fn a_built_extension_wins_over_any_file_in_a_flat_checkout() {
    let mut project = need!(Project::runnable());
    need!(tools::program("cc"));
    project.move_to("the user's prôject");
    project.index.upload(&need!(tools::wheel("setuptools")));
    project.manifest("").write("native.c", EXTENSION).write("app/__init__.py", "").write(
        "setup.py",
        r#"
        from setuptools import Extension, setup
        extensions = [Extension(name, ["native.c"], py_limited_api=True) for name in ("app.native", "native")]
        setup(name="app", version="1.0", packages=["app"], ext_modules=extensions)
        "#,
    );
    let list_suffixes = "import importlib.machinery as m; print(*m.all_suffixes())";
    for suffix in python(&project, "", list_suffixes).split(' ') {
        for module in ["app/native", "native"] {
            project.write(&format!("{module}{suffix}"), "stale");
        }
    }
    project.write("app/added.py", "WORD = 'live'");
    let code = "import app.native, app.added, native; print(app.native.WORD, native.WORD, app.added.WORD, app.__file__)";
    let expected = format!(
        "built built live {}",
        project
            .path("app/__init__.py")
            .canonicalize()
            .unwrap()
            .display()
    );
    // With `-I`, the checkout is not on `sys.path`.
    for flags in ["-B", "-I"] {
        let call = project.envgrid(&format!("exec -- python {flags} -c"));
        assert_eq!(call.arg(code).assert_success().stdout.trim(), expected);
    }
}

#[test]
fn generated_modules_and_packages_join_the_live_sources() {
    const GENERATE: &str = "import os
os.makedirs('src/app/messages/v1')
for name in ('_version', 'messages/v1/order'):
    open('src/app/%s.py' % name, 'w').write('WORD = \"built\"')";
    let project = need!(Project::runnable());
    app(&project, GENERATE);
    project.manifest("").write(".gitignore", "_version.py");
    project
        .write("src/app/_version.py", "WORD = 'stale'")
        .write("src/app/old.py", "");
    assert!(sync_builds_project(&project));

    fs::rename(
        project.path("src/app/old.py"),
        project.path("src/app/new.py"),
    )
    .unwrap();
    let code = "import app._version, app.messages.v1.order, pkgutil
print(app._version.WORD, app.messages.v1.order.WORD, *sorted(m.name for m in pkgutil.iter_modules(app.__path__)))";
    assert_eq!(python(&project, "", code), "built built _version new");
}

#[test]
fn a_module_finds_built_and_live_files_beside_its_own_path() {
    let project = need!(Project::runnable());
    app(&project, "open('src/app/table.dat', 'w').write('built')");
    project
        .manifest("")
        .write("src/app/inner/__init__.py", "")
        .write(
            "src/app/inner/reader.py",
            r#"
        from pathlib import Path
        def read(name):
            return (Path(__file__).resolve().parent / ".." / name).read_text().strip()
        "#,
        );
    let code = "import importlib.resources, app.inner.reader as reader
print(reader.read('table.dat'), reader.read('live.txt'), importlib.resources.files('app').joinpath('table.dat').read_text())
print(reader.read.__code__.co_filename)";
    for word in ["first", "other"] {
        project.write("src/app/live.txt", word);
        let source = project
            .path("src/app/inner/reader.py")
            .canonicalize()
            .unwrap();
        assert_eq!(
            python(&project, "", code),
            format!("built {word} built\n{}", source.display())
        );
    }
    assert!(!project.path("src/app/table.dat").exists());
}

#[test]
fn coverage_measures_the_checkout_of_a_package_with_built_data() {
    let project = need!(Project::runnable());
    project.index.upload(&need!(tools::wheel("coverage")));
    app(&project, "open('src/app/table.dat', 'w').write('built')");
    project.manifest("deps.tools = ['coverage']").write("use.py", "import app.reader").write(
        "src/app/reader.py",
        "import os\nassert 'table.dat' in os.listdir(os.path.dirname(os.path.realpath(__file__)))",
    );
    for source in ["app", "src"] {
        project
            .envgrid(&format!("exec -- coverage run --source={source} use.py"))
            .assert_success();
        let output = project
            .envgrid("exec -- coverage report --fail-under=100")
            .assert_success();
        output
            .assert_stdout_contains("src/app/reader.py")
            .assert_output_excludes("overlay");
    }
}

#[test]
fn a_source_that_the_build_rewrote_follows_edits_to_its_original() {
    let project = need!(Project::runnable());
    app(
        &project,
        "open('src/app/core.py', 'a').write('WORD += \" patched\"')",
    );
    project.manifest("");
    for word in ["first", "other"] {
        project.write("src/app/core.py", &format!("WORD = '{word}'"));
        assert_eq!(
            python(&project, "", "from app.core import *; print(WORD)"),
            format!("{word} patched")
        );
    }
}

#[test]
fn an_output_that_is_removed_from_the_cell_is_built_again() {
    let project = need!(Project::runnable());
    app(&project, "open('src/app/generated.py', 'w')");
    assert!(sync_builds_project(project.manifest("")));
    fs::remove_file(project.path(".envgrid/default/env/projects/app/src/app/generated.py"))
        .unwrap();
    assert!(sync_builds_project(&project));
    assert!(!sync_builds_project(&project));
}

#[test]
fn a_build_that_wrote_nothing_installs_no_import_hook() {
    let project = need!(Project::runnable());
    app(&project, "");
    project.manifest("");
    let code = "import app, sys; print([name for name in sys.modules if 'overlay' in name])";
    assert_eq!(python(&project, "", code), "[]");
}

#[cfg(unix)]
#[test]
fn the_users_compiled_module_does_not_hide_a_later_edit_to_its_source() {
    let project = need!(Project::runnable());
    app(&project, "");
    project.manifest("").write("src/app/core.abi3.so", "stale");
    let stale = fs::File::open(project.path("src/app/core.abi3.so")).unwrap();
    stale.set_modified(std::time::UNIX_EPOCH).unwrap();
    project.write("src/app/core.py", "WORD = 'live'");
    assert_eq!(
        python(&project, "", "from app.core import *; print(WORD)"),
        "live"
    );
}

#[test]
fn a_module_that_is_built_outside_the_manifests_directory_is_found_from_a_copy() {
    let project = need!(Project::runnable());
    need!(tools::program("git"));
    project.index.upload(&need!(tools::wheel("setuptools")));
    project
        .write("src/app/__init__.py", "")
        .write("bindings/envgrid.toml", "project.workdir = 'copy'")
        .write(
            "bindings/setup.py",
            r#"
        from setuptools import setup
        open("../src/app/generated.py", "w").write("WORD = 'built'")
        setup(name="app", version="1.0", packages=["app"], package_dir={"app": "../src/app"})
        "#,
        );
    project.call("git", "init -q").assert_success();
    let call = project.envgrid("-C bindings exec -- python -c");
    let output = call
        .arg("from app.generated import *; print(WORD)")
        .assert_success();
    assert_eq!(output.stdout.trim(), "built");
    assert!(!project.path("src/app/generated.py").exists());
}
