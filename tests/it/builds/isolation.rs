//! A build runs in the cell's copy of the sources. It sees what it would see in the checkout, and
//! changes nothing there.

use std::fs;

use super::{COMPILE, app, python, read_checkout, sync_builds_project};
use crate::support::{Project, need, tools};

/// Files of the user that have the names of build output.
const USER_FILES: [&str; 6] = [
    "build/notes.txt",
    "build/lib/app/native.so",
    "src/app/native.so",
    "src/app.egg-info/SOURCES.txt",
    "samples/mesh.obj",
    "samples/protein.pdb",
];

fn run_git(project: &Project, arguments: &str) -> String {
    let arguments = format!("-c user.name=A -c user.email=a@example.org {arguments}");
    project.call("git", &arguments).assert_success().stdout
}

fn commit_all(project: &Project) {
    for arguments in ["init -q", "add .", "commit -qm first"] {
        run_git(project, arguments);
    }
}

#[test]
fn a_build_that_rewrites_and_deletes_files_leaves_the_checkout_unchanged() {
    const DESTROY: &str = "import shutil
shutil.rmtree('samples')
Path('notes.txt').write_text('rewritten')
Path('generated.txt').write_text('new')";
    for settings in [
        "deps.runtime = ['-e .']",
        "deps.runtime = ['.']",
        "project.before-build = 'echo again > notes.txt'",
    ] {
        let project = need!(Project::runnable());
        app(&project, &format!("{COMPILE}{DESTROY}"));
        project.manifest(settings).write("notes.txt", "mine");
        for name in USER_FILES {
            project.write(name, "mine");
        }
        let expected = read_checkout(&project);
        assert!(sync_builds_project(&project));
        assert!(!sync_builds_project(&project));
        assert_eq!(read_checkout(&project), expected);
    }
}

#[test]
fn the_metadata_query_leaves_the_checkout_unchanged() {
    let project = need!(Project::runnable());
    project.index.upload(&need!(tools::wheel("setuptools")));
    project.manifest("").write("app.py", "").write(
        "setup.py",
        "open('app.py', 'w').write('rewritten = True')\n\
         import setuptools; setuptools.setup(name='app', version='1.0', py_modules=['app'])",
    );
    let expected = read_checkout(&project);
    project.envgrid("pins").assert_success();
    assert_eq!(read_checkout(&project), expected);
}

#[cfg(unix)]
#[test]
fn files_that_are_saved_during_a_build_survive_it_and_a_kill() {
    for is_killed in [false, true] {
        let project = need!(Project::runnable());
        let (started, resumed) = (project.outside("started"), project.outside("resumed"));
        let wait = format!(
            "import time\nPath({started:?}).touch()\nwhile not os.path.exists({resumed:?}): time.sleep(0.01)"
        );
        app(&project, &format!("{COMPILE}{wait}"));
        project.manifest("deps.runtime = ['.']");
        let mut running = project.envgrid("sync").spawn();
        running.wait_for_file(&started);
        for name in USER_FILES.into_iter().chain(["src/app/later.py"]) {
            project.write(name, "WORD = 'mine'");
        }
        let expected = read_checkout(&project);
        if is_killed {
            running.signal(libc::SIGKILL);
        }
        fs::write(&resumed, "").unwrap();
        running.finish();

        assert_eq!(
            python(&project, "", "from app.later import *; print(WORD)"),
            "mine"
        );
        assert_eq!(read_checkout(&project), expected);
    }
}

#[test]
fn native_cells_run_their_steps_at_the_same_time() {
    let project = need!(Project::runnable());
    app(&project, COMPILE);
    project.manifest("matrix.flavour = ['plain', 'fancy']");
    project
        .set("project.build-env.FLAVOUR = '{{ matrix.flavour }}'")
        .tests(
            r#"
        import os, pathlib, time
        pathlib.Path(os.environ["ENVGRID_CELL"] + ".started").touch()
        deadline = time.time() + 60
        while not (os.path.exists("plain.started") and os.path.exists("fancy.started")):
            assert time.time() < deadline
            time.sleep(0.01)
        "#,
        );
    project.envgrid("run -j 2").assert_success();
}

#[test]
fn a_cpp_fixture_does_not_make_a_project_native() {
    let project = need!(Project::runnable());
    project.index.upload(&need!(tools::wheel("flit_core")));
    project.manifest("matrix.n = [1, 2]").write("app.py", "");
    project.write("tests/fixture.cpp", "int first;").write(
        "pyproject.toml",
        r#"
        build-system = { requires = ["flit-core"], build-backend = "flit_core.buildapi" }
        project = { name = "app", version = "1.0", description = "x" }
        "#,
    );
    let count_builds = || {
        project
            .envgrid("sync")
            .assert_success()
            .stderr
            .matches("building app")
            .count()
    };
    assert_eq!(count_builds(), 1);
    project.write("tests/fixture.cpp", "int other;");
    assert_eq!(count_builds(), 0);
}

#[test]
fn a_project_in_a_subdirectory_sees_its_repository_and_cannot_change_it() {
    const QUERY: &str = "import subprocess
from pathlib import Path
def git(*arguments): return subprocess.check_output(['git', *arguments]).decode().strip()
assert git('status', '--porcelain') == '' and git('diff-index', 'HEAD') == ''
Path('src/app/about.py').write_text('ABOUT = %r' % (git('describe', '--tags') + ' ' + Path('../README').read_text()))
Path('../README').write_text('rewritten')
git('add', '..')
git('tag', 'from-the-build')";
    for workdir in ["checkout", "copy"] {
        let project = need!(Project::runnable());
        need!(tools::program("git"));
        let package = crate::support::Package::new("app", "1.0").on_build(QUERY);
        project
            .source_in("bindings", package, "")
            .write("README", "first");
        project.write(
            "bindings/envgrid.toml",
            &format!("project.workdir = '{workdir}'"),
        );
        commit_all(&project);
        run_git(&project, "tag v2.0");
        let index = fs::read(project.path(".git/index")).unwrap();

        let call = project.envgrid("-C bindings exec -- python -B -c");
        call.arg("from app.about import *; print(ABOUT)")
            .assert_success()
            .assert_stdout_contains("v2.0 first");
        assert_eq!(fs::read(project.path(".git/index")).unwrap(), index);
        assert_eq!(run_git(&project, "tag"), "v2.0\n");
        assert_eq!(run_git(&project, "status --porcelain"), "");
    }
}

#[test]
fn large_ignored_data_is_copied_only_if_the_build_needs_it() {
    let project = need!(Project::runnable());
    let code = "import os
size = os.path.getsize('tables/large.bin') if os.path.exists('tables/large.bin') else 0
open('src/app/size.py', 'w').write('SIZE = %d' % size)";
    app(&project, code);
    project
        .manifest("")
        .write(".gitignore", "tables\ndatasets\nsmall.cfg");
    project.write("small.cfg", "").write(".venv/pyvenv.cfg", "");
    for name in ["tables/large.bin", "datasets/large.bin"] {
        project.write(name, "");
        let file = fs::File::options().write(true).open(project.path(name));
        file.unwrap().set_len(20_000_000).unwrap();
    }
    assert_eq!(
        python(&project, "", "from app.size import *; print(SIZE)"),
        "20000000"
    );
    let copy = project.path(".envgrid/default/env/projects/app");
    assert!(copy.join("small.cfg").exists());
    assert!(!copy.join("datasets/large.bin").exists() && !copy.join(".venv").exists());
}

#[test]
fn an_ignored_file_of_an_earlier_build_is_generated_again() {
    // Like Cython and make, this trusts an output that is newer than its source.
    const GENERATE: &str = "import os, shutil
source, output = 'table.in', 'src/app/table.py'
if not os.path.exists(output) or os.path.getmtime(output) < os.path.getmtime(source):
    shutil.copyfile(source, output)";
    let project = need!(Project::runnable());
    app(&project, GENERATE);
    project.manifest("").write(".gitignore", "table.py");
    for word in ["first", "other"] {
        project.write("table.in", &format!("WORD = '{word}'"));
        project.write("src/app/table.py", "WORD = 'stale'");
        assert_eq!(
            python(&project, "", "from app.table import *; print(WORD)"),
            word
        );
    }
}

#[test]
fn before_build_can_prepare_the_checkout_through_its_template_variable() {
    let project = need!(Project::runnable());
    app(
        &project,
        "assert open('fetched.txt').read().strip() == 'ready'",
    );
    project.manifest("project.before-build = 'cd {{ project.dir }} && echo ready > fetched.txt'");
    assert!(sync_builds_project(&project));
    assert!(!sync_builds_project(&project));
    assert_eq!(project.read("fetched.txt"), "ready\n");
}

#[test]
fn a_build_that_writes_beside_sources_in_a_parent_directory_leaves_those_unchanged() {
    let project = need!(Project::runnable());
    app(&project, "open('../core/table.c', 'w').write('generated')");
    project
        .manifest("")
        .write("CMakeLists.txt", "add_subdirectory(../core core)");
    assert!(sync_builds_project(
        project.write("../core/table.c", "mine")
    ));
    assert_eq!(project.read("../core/table.c"), "mine\n");
}

#[test]
fn the_users_extension_is_not_installed_beside_the_cells_build_of_the_same_module() {
    let project = need!(Project::runnable());
    app(&project, COMPILE);
    project.manifest("deps.runtime = ['.']");
    project
        .write("src/app/native.abi3.so", "stale")
        .write("src/app/prebuilt.so", "");
    let code = "import app, os; print(*sorted(n for n in os.listdir(app.__path__[0]) if n.endswith('.so')))";
    assert_eq!(python(&project, "", code), "native.so prebuilt.so");
}
