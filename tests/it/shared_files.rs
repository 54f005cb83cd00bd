//! Tests that cells which share their files through hard links still cannot change each other.

use crate::support::tools::Missing;
use crate::support::{Call, Package, Project, need};

/// The start of the script that both cells run. Only the cell `writer` goes on after it.
const PRELUDE: &str = "
import importlib.util, os, pathlib, sys, time
source = pathlib.Path(importlib.util.find_spec('alpha').origin)
def wait_for(name):
    while not os.path.exists(name): time.sleep(0.01)
def edit():
    was = source.stat()
    source.write_text(source.read_text().replace('clean', 'dirty'))
    return was
def read():
    with open('trace', 'a') as trace: trace.write('read\\n')
    return source.read_text()
";

/// Creates the cells `writer` and `reader`, which have the same packages and run this code.
fn cells(writer: &str, reader: &str) -> Result<Project, Missing> {
    let project = Project::runnable()?;
    let alpha = Package::new("alpha", "1.0").on_import("WORD = 'clean'");
    project.index.publish(alpha);
    project
        .manifest(
            "
            matrix.role = ['writer', 'reader']
            deps.tools = ['alpha']
            step = [{ name = 'tests', run = ['python', '{{ matrix.role }}.py'] }]
            ",
        )
        .write_bytes("writer.py", format!("{PRELUDE}{writer}"))
        .write_bytes("reader.py", format!("{PRELUDE}{reader}"));
    Ok(project)
}

fn linked(project: &Project, arguments: &str) -> Call {
    let call = project.envgrid(arguments);
    call.env("ENVGRID_LINK_MODE", "hardlink")
        .without_env("UV_CACHE_DIR")
}

const IS_CLEAN: &str = "assert 'clean' in read()";

#[test]
fn no_kind_of_write_reaches_a_later_cell_or_run() {
    for writer in [
        "edit()",
        "was = edit(); os.utime(source, ns=(was.st_atime_ns, was.st_mtime_ns))",
        "edit(); source.unlink()",
        "source.unlink(); source.write_text('dirty')",
        "source.unlink()",
    ] {
        let project = need!(cells(writer, IS_CLEAN));
        for _ in 0..2 {
            linked(&project, "run").assert_success();
            assert_eq!(project.take_trace(), ["read"], "{writer}");
        }
        let dirty = project.files_containing(project.outside("cache/uv-v1"), "dirty");
        assert!(dirty.is_empty(), "{writer}: {dirty:?}");
    }
}

#[test]
fn a_write_is_reported_and_undone_in_every_cell_and_the_writer_then_gets_copies() {
    let project = need!(cells("edit()", IS_CLEAN));
    linked(&project, "sync").assert_success();
    linked(&project, "run writer")
        .assert_success()
        .assert_stderr_contains("a step wrote to alpha/__init__.py")
        .assert_stderr_contains("restored alpha/__init__.py");
    linked(&project, "exec reader -- python reader.py").assert_success();

    let requests = project.index.requests().len();
    linked(&project, "run").assert_success();
    assert!(project.list_note_kinds("reader").is_empty());
    assert_eq!(project.index.requests().len(), requests);
}

#[test]
fn a_cell_that_ran_during_a_write_runs_again() {
    let project = need!(cells(
        "wait_for('started'); edit(); open('written', 'w'); wait_for('seen'); assert 'dirty' in source.read_text() or source.stat().st_nlink > 1",
        "open('started', 'w'); wait_for('written'); text = read(); open('seen', 'w'); assert 'clean' in text"
    ));
    linked(&project, "run -j 2")
        .assert_success()
        .assert_stderr_contains("the steps run again on copies");
    assert_eq!(project.take_trace(), ["read", "read"]);
}

#[test]
fn a_write_from_outside_a_run_is_undone_before_the_next_one() {
    let project = need!(cells("edit()", IS_CLEAN));
    linked(&project, "sync").assert_success();
    linked(&project, "exec writer -- python writer.py").assert_success();
    linked(&project, "run reader --offline")
        .assert_exit_code(3)
        .assert_stderr_contains("alpha/__init__.py has to be downloaded again");
    linked(&project, "run reader")
        .assert_success()
        .assert_stderr_contains("restored");
}

/// Returns a call that uses envgrid's own uv cache, and the link mode that suits the file system.
fn use_defaults(project: &Project, arguments: &str) -> Call {
    project.envgrid(arguments).without_env("UV_CACHE_DIR")
}

#[test]
fn a_cell_shares_no_inode_with_the_users_uv_cache() {
    let project = need!(cells("edit()", IS_CLEAN));
    let call = project.envgrid("exec writer -- python writer.py");
    call.env("ENVGRID_LINK_MODE", "hardlink").assert_success();
    let uv_cache = project.outside("uv-cache");
    assert_eq!(project.files_containing(&uv_cache, "dirty").len(), 0);
    assert_eq!(project.files_containing(&uv_cache, "'clean'").len(), 1);
}

#[test]
fn identical_files_of_two_packages_have_two_inodes() {
    let project = need!(Project::runnable());
    let content = format!("{}\nWORD = 'clean'", "#".repeat(2000));
    for name in ["alpha", "beta"] {
        let package = Package::new(name, "1.0").file(&format!("{name}/table.py"), &content);
        project.index.publish(package);
    }
    project.manifest("deps.tools = ['alpha', 'beta']").tests(
        "import os, alpha.table, beta.table\n\
         assert not os.path.samefile(alpha.table.__file__, beta.table.__file__)",
    );
    linked(&project, "run").assert_success();
}

#[test]
fn changed_permissions_do_not_reach_another_cell() {
    let project = need!(cells(
        "source.chmod(0o600)",
        "assert source.stat().st_mode & 0o044"
    ));
    let output = linked(&project, "run").assert_success();
    output.assert_stderr_contains("changed the permissions of alpha/__init__.py");
}

#[test]
fn a_command_outside_a_run_neither_sees_nor_causes_an_edit_of_another_cell() {
    let project = need!(cells("edit()", IS_CLEAN));
    use_defaults(&project, "sync").assert_success();
    let environment = project.path(".envgrid/writer/env").canonicalize().unwrap();
    let [source] = &project.files_containing(environment, "WORD = 'clean'")[..] else {
        panic!("the cell does not have one copy of alpha")
    };
    std::fs::write(source, "WORD = 'dirty'").unwrap();
    use_defaults(&project, "exec reader -- python reader.py").assert_success();

    use_defaults(&project, "exec reader -- python writer.py").assert_success();
    use_defaults(&project, "exec writer --offline -- python reader.py").assert_success();
}

#[test]
fn a_wheel_whose_record_is_wrong_is_not_taken_for_damage() {
    let project = need!(Project::runnable());
    let record = crate::support::zipped([
        ("odd.py", "WORD = 'shipped'"),
        (
            "odd-1.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: odd\nVersion: 1.0",
        ),
        (
            "odd-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        ),
        (
            "odd-1.0.dist-info/RECORD",
            &format!("odd.py,sha256={},16\n", "A".repeat(43)),
        ),
    ]);
    project.write_bytes("odd-1.0-py3-none-any.whl", record);
    project
        .index
        .upload(&project.path("odd-1.0-py3-none-any.whl"));
    project
        .manifest("matrix.n = [1, 2]\ndeps.tools = ['odd']")
        .tests("import odd");
    linked(&project, "run").assert_success();
    for id in project.ids("") {
        assert!(project.list_note_kinds(&id).is_empty());
    }
    project.assert_no_update(linked(&project, "run"));
}
