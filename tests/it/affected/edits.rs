//! Breaks one project in many ways, in a seeded order, and checks that `--affected` misses no failure.
//!
//! `AFFECTED_SEED` chooses another order.

use std::collections::BTreeSet;

use crate::support::{Package, Project, Pytest, need, tools};

const LIBRARY: &str = r#"
    import functools, json, os, threading
    LIMIT = 1
    REGISTRY, _results, _instance = {}, {}, None

    def register(function):
        REGISTRY[function.__name__] = function
        return function

    def plain(): return 'plain'
    def unused(): return 'unused'
    def for_lru(): return 'lru'
    def for_dict(): return 'dict'
    def for_global(): return 'global'
    def for_closure(): return 'closure'
    def for_attribute(): return 'attribute'
    def for_fixture(): return 'fixture'
    def for_teardown(): return 'teardown'
    def for_thread(): return 'thread'
    def for_child(): return 'child'
    def for_compiler(): return 'compiler'

    @functools.lru_cache()
    def cached(): return for_lru()

    def get_result():
        if 'key' not in _results:
            _results['key'] = for_dict()
        return _results['key']

    def get_instance():
        global _instance
        if _instance is None:
            _instance = globals()['for_' + 'global']()
        return _instance

    def memoize(function):
        memory = []
        def wrapper():
            if not memory:
                memory.append(function())
            return memory[0]
        return wrapper

    @memoize
    def memoized(): return for_closure()

    class Settings:
        _value = None
        def get_value(self):
            if self._value is None:
                with open('settings.txt') as file:
                    self._value = for_attribute() + file.read().strip()
            return self._value

    settings = Settings()
"#;

const TESTS: &str = r#"
    import os, subprocess, sys, threading, types
    import pytest
    import lib

    twice = pytest.mark.parametrize('attempt', [1, 2])

    def test_plain(): assert lib.plain() == 'plain'
    def test_constant(): assert lib.LIMIT == 1
    def test_registry(): assert list(lib.REGISTRY) == ['plugin']
    @twice
    def test_lru(attempt): assert getattr(lib, 'cach' + 'ed')() == 'lru'
    @twice
    def test_dict(attempt): assert lib.get_result() == 'dict'
    @twice
    def test_global(attempt): assert lib.get_instance() == 'global'
    @twice
    def test_closure(attempt): assert lib.memoized() == 'closure'
    @twice
    def test_attribute(attempt): assert lib.settings.get_value() == 'attribute!'
    @twice
    def test_fixture(attempt, shared): assert shared == 'fixture'
    def test_conftest(own): assert own == 'own'
    def test_data(): assert open('data/both.txt').read() == 'data\n'
    def test_listing(): assert len(os.listdir('data')) == 2
    def test_exists(): assert os.path.exists('data/marker')
    def test_variable(): assert 'SWITCH' not in os.environ
    def test_copied_variables(): assert 'SWITCH' not in dict(os.environ)
    def test_thread():
        results = []
        thread = threading.Thread(target=lambda: results.append(lib.for_thread()))
        thread.start(), thread.join()
        assert results == ['thread']
    def test_child():
        subprocess.check_call([sys.executable, '-Bc', 'import lib; assert lib.for_child() == "child"'])
    def test_compiler(): assert 'compiler' in lib.for_compiler.__code__.co_consts
    def test_import_error():
        with pytest.raises(ImportError) as caught:
            __import__('missing')
        assert caught.tb.tb_next is None
    @pytest.fixture(scope='class')
    def with_attribute(request): request.cls.lib = lib.for_fixture()
    @pytest.mark.usefixtures('with_attribute')
    class TestAttribute:
        def test_class_fixture(self): assert self.lib == 'fixture'
    def test_lazy():
        import lazy
        assert lazy.VALUE == 'lazy'
    def test_lazy_again():
        import lazy
        assert lazy.VALUE == 'lazy'
"#;

const CONFTEST: &str = "
    import pytest, lib, plugin

    @pytest.fixture(scope='session')
    def shared():
        return lib.for_fixture()

    @pytest.fixture
    def own():
        return 'own'
";

const NATIVE_TEST: &str = r"
    import ctypes, os

    def test_native():
        library = ctypes.cdll.msvcrt if os.name == 'nt' else ctypes.CDLL(None)
        buffer = ctypes.create_string_buffer(5)
        library.read(library.open(b'data/both.txt', 0), buffer, 4)
        assert buffer.value == b'data'
";

const TEARDOWN_TEST: &str = "
    import pytest, lib

    @pytest.fixture(scope='module')
    def resource():
        yield
        assert lib.for_teardown() == 'teardown'

    def test_teardown(resource): pass
";

enum Edit {
    /// Replaces the second string with the third, in the file that the first names.
    Replace(&'static str, &'static str, &'static str),
    Create(&'static str, &'static str),
    Delete(&'static str),
    SetVariable(&'static str),
    Upgrade,
}

#[derive(PartialEq)]
enum Reach {
    /// The result of an unrelated test is reused.
    Local,
    Global,
}

/// Each edit, with the tests that it breaks.
#[rustfmt::skip]
const EDITS: [(Edit, &str, Reach); 26] = {
    use {Edit::*, Reach::*};
    [
        (Replace("lib.py", "'plain'", "''"), "test_plain", Local),
        (Replace("lib.py", "LIMIT = 1", "LIMIT = 2"), "test_constant", Global),
        (Replace("lib.py", "function.__name__", "''"), "test_registry", Global),
        (Replace("plugin.py", "@register", ""), "test_registry", Global),
        (Replace("lib.py", "return 'unused'", "nonlocal missing"), "(no test ran)", Global),
        (Replace("lib.py", "'lru'", "''"), "test_lru[1] test_lru[2]", Local),
        (Replace("lib.py", "'dict'", "''"), "test_dict[1] test_dict[2]", Local),
        (Replace("lib.py", "return 'global'", "return ''"), "test_global[1] test_global[2]", Local),
        (Replace("lib.py", "'closure'", "''"), "test_closure[1] test_closure[2]", Local),
        (Replace("lib.py", "'attribute'", "''"), "test_attribute[1] test_attribute[2]", Local),
        (Replace("settings.txt", "!", "?"), "test_attribute[1] test_attribute[2]", Local),
        (Replace("lib.py", "'fixture'", "''"), "test_class_fixture test_fixture[1] test_fixture[2]", Local),
        (Replace("lib.py", "'teardown'", "''"), "test_teardown", Local),
        (Replace("lib.py", "'thread'", "''"), "test_thread", Local),
        (Replace("lib.py", "'child'", "''"), "test_child", Local),
        (Replace("lib.py", "'compiler'", "''"), "test_compiler", Local),
        (Replace("lazy.py", "return 'lazy'", "return ''"), "test_lazy test_lazy_again", Global),
        (Replace("conftest.py", "'own'", "''"), "test_conftest", Local),
        (Replace("test_lib.py", "[1, 2]", "[1, 2])\ndef test_new(): assert (0"), "test_new", Global),
        (Replace("data/both.txt", "data", "DATA"), "test_data test_native", Local),
        (Create("data/new", ""), "test_listing", Local),
        (Create("test_added.py", "def test_added(): assert 0"), "test_added", Local),
        (Create("test_added.py", "import lib\n@lib.register\ndef other(): pass"), "test_registry", Global),
        (Delete("data/marker"), "test_exists test_listing", Local),
        (SetVariable("SWITCH"), "test_copied_variables test_variable", Local),
        (Upgrade, "test_package test_package_again", Local),
    ]
};

fn write_manifest(project: &Project, python: &str, alpha: &str) {
    project.manifest(&format!(
        "cell.default = {{ python = '{python}', deps.tools = ['pytest', 'alpha=={alpha}'] }}
        step = [{{ name = 'tests', run = 'pytest -q --tb=line' }}]
        affected.ignore = ['envgrid.toml']"
    ));
}

fn create_project(project: &Project, python: &str) {
    for version in ["1", "2"] {
        let code = format!("VERSION = {version}");
        project
            .index
            .publish(Package::new("alpha", version).on_import(&code));
    }
    write_manifest(project, python, "1");
    project
        .write("lib.py", LIBRARY)
        .write(
            "plugin.py",
            "from lib import register\n@register\ndef plugin(): pass",
        )
        .write("lazy.py", "def compute(): return 'lazy'\nVALUE = compute()")
        .write("helper.py", "from alpha import VERSION")
        .write("conftest.py", CONFTEST)
        .write("test_lib.py", TESTS)
        .write("test_native.py", NATIVE_TEST)
        .write("test_teardown.py", TEARDOWN_TEST)
        .write(
            "test_package.py",
            "import helper\ndef test_package(): assert helper.VERSION == 1",
        )
        .write(
            "test_package_again.py",
            "import helper\ndef test_package_again(): assert helper.VERSION == 1",
        )
        .write(
            "test_unrelated.py",
            "import lib\ndef test_unrelated(): assert lib",
        )
        .write("settings.txt", "!")
        .write("data/both.txt", "data")
        .write("data/marker", "");
}

fn check_edits(python: &str) {
    need!(tools::python_version(python));
    let project = need!(Pytest::available());
    create_project(&project, python);
    project.envgrid("run --affected").assert_success();
    let seed = std::env::var("AFFECTED_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut edits = Vec::from_iter(EDITS.iter().enumerate());
    fastrand::Rng::with_seed(seed).shuffle(&mut edits);
    for (index, (edit, expected, reach)) in edits {
        let mut call = project.envgrid("run --affected --explain");
        let file = match edit {
            Edit::Replace(file, ..) | Edit::Create(file, _) | Edit::Delete(file) => file,
            Edit::SetVariable(_) | Edit::Upgrade => "envgrid.toml",
        };
        let original = std::fs::read(project.path(file)).ok();
        match edit {
            Edit::Replace(_, old, new) => {
                assert_eq!(project.read(file).matches(old).count(), 1, "{old}");
                project.write_bytes(file, project.read(file).replace(old, new));
            }
            Edit::Create(_, text) => drop(project.write(file, text)),
            Edit::Delete(_) => std::fs::remove_file(project.path(file)).unwrap(),
            Edit::SetVariable(name) => call = call.env(name, "1"),
            Edit::Upgrade => write_manifest(&project, python, "2"),
        }
        let output = call.assert_exit_code(1);
        let record = project.record("default");
        let results = record["results"].as_array().unwrap();
        let get_name = |test: &serde_json::Value| {
            test["name"]
                .as_str()
                .unwrap()
                .rsplit("::")
                .next()
                .unwrap()
                .to_owned()
        };
        let failed = results.iter().filter(|test| test["outcome"] == "failed");
        let failed = match results.is_empty() {
            true => "(no test ran)".to_owned(),
            false => Vec::from_iter(BTreeSet::from_iter(failed.map(get_name))).join(" "),
        };
        assert_eq!(failed, *expected, "edit {index}\n{output}");
        let is_reused = results
            .iter()
            .any(|test| get_name(test) == "test_unrelated" && test["reused"] == true);
        assert!(
            is_reused || *reach == Reach::Global,
            "edit {index} ran an unrelated test\n{output}"
        );

        match original {
            Some(content) => drop(project.write_bytes(file, content)),
            None => std::fs::remove_file(project.path(file)).unwrap(),
        }
        // A test that has failed runs anyway, so it must pass again before an edit breaks it again.
        if EDITS
            .iter()
            .filter(|(_, other, _)| other.contains(&expected[..8]))
            .count()
            > 1
            || *reach == Reach::Global
        {
            project.envgrid("run --affected").assert_success();
        }
    }
}

#[test]
fn no_edit_is_missed_with_the_profiler() {
    check_edits("3.11");
}

#[test]
fn no_edit_is_missed_with_sys_monitoring() {
    check_edits("3.13");
}
