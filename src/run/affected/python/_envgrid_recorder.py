"""The part of the pytest plugin that divides a process's inputs among its tests and fixtures."""

import os
import sys
from typing import Any, Callable, Dict, FrozenSet, Generator, List, Optional, Set, Tuple

import _envgrid_effects as effects
import _envgrid_imports as imports
import _envgrid_inputs as inputs
import pytest
from _envgrid_caches import Caches, Holder
from _envgrid_calls import add_running_functions, check_tracer, enter_scope, tracer
from _envgrid_coverage import CoveredLines, find_measurement
from _envgrid_inputs import Scope

# With these options, the collected tests depend on earlier runs.
STATEFUL_OPTIONS = ("lf", "stepwise", "testmon")


def get_file(node: Any) -> str:
    return str(getattr(node, "path", None) or node.fspath)


def list_fixture_names(request: Any) -> List[str]:
    """Returns the fixtures that `request` has used, also through `getfixturevalue`."""
    return list(getattr(request, "_fixture_defs", ()))


class Recorder:
    def __init__(self) -> None:
        self.caches = Caches()
        self.lines: Optional[CoveredLines] = None
        self.plugins: List[str] = []
        # The name and the file of each collected test.
        self.collected: List[Tuple[str, str]] = []
        self.collected_modules: List[str] = []
        # The test files whose collection has called the project, and has imported a part of it.
        self.calling_files: Set[str] = set()
        self.importing_files: Set[str] = set()
        self.tests: Dict[str, Scope] = {}
        self.fixtures: Dict[str, Set[Scope]] = {}
        self.input_sets: Dict[FrozenSet[int], FrozenSet[int]] = {}
        tracer.start()
        check_tracer()

    def enter(self, scope: Scope) -> Scope:
        self.caches.add_cache_hits()
        if self.lines is not None:
            self.lines.move_to(inputs.current)
        return enter_scope(scope)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: Any) -> None:
        self.plugins = sorted({str(name).partition(".")[0] for name in list(sys.modules)})
        if any(session.config.getoption(name, False) for name in STATEFUL_OPTIONS):
            inputs.mark_untraced("pytest selects tests by its own cache")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        path, scope = get_file(collector), Scope()
        if not path.endswith(".py") or inputs.current is not inputs.shared:
            yield
            return
        known_count = len(inputs.indexes)
        imports.is_collecting = True
        enter_scope(scope)
        yield
        enter_scope(inputs.shared)
        imports.is_collecting = False
        inputs.shared.parents.add(scope)
        if any(inputs.get_code_file(index) not in (None, path) for index in scope.inputs):
            self.calling_files.add(path)
        new_indexes = range(known_count, len(inputs.indexes))
        if any(inputs.get_code_file(index) not in (None, path) for index in new_indexes):
            self.importing_files.add(path)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_collection_modifyitems(self, items: List[Any]) -> Generator[None, Any, None]:
        yield
        self.collected = [(item.nodeid, get_file(item)) for item in items]
        self.collected_modules = list(inputs.list_project_modules())

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        effects.has_started_tests = True
        measurement = find_measurement()
        if measurement is not None:
            self.lines = CoveredLines(measurement, session.config.getoption("cov_context", False))
        if session.items:
            self.watch_state(self.caches.watch_modules)
            imports.listeners.append(lambda: self.watch_state(self.caches.watch_modules))
        yield
        if self.lines is not None:
            self.lines.restore()

    def watch_state(self, watch: Callable[[], Any]) -> Any:
        # The objects belong to the project and its libraries, and may raise any exception.
        try:
            with tracer.paused():
                return watch()
        except Exception as error:
            inputs.mark_untraced(
                f"its state cannot be read ({type(error).__name__})", inputs.shared
            )

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        scope = Scope()
        if item.nodeid in self.tests:
            scope.parents.add(self.tests[item.nodeid])
        self.tests[item.nodeid] = scope
        self.enter(scope)
        scope.inputs.add(inputs.get_index("importer", get_file(item)))
        if not isinstance(item, pytest.Function):
            # A doctest, for example, is made from the text of its file.
            scope.inputs.add(inputs.get_index("file", get_file(item)))
        if getattr(item, "envgrid_is_skipped", False):
            inputs.mark_untraced("it needs a capability")
        effects.mark_inherited_resources()
        yield
        add_running_functions()
        self.enter(inputs.shared)
        # Many tests have the same inputs.
        frozen = frozenset(scope.inputs)
        scope.inputs = self.input_sets.setdefault(frozen, frozen)
        if self.caches.is_check_due():
            self.watch_state(self.caches.check_modules)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.outcome not in ("passed", "skipped") and inputs.current is not inputs.shared:
            inputs.mark_untraced("it failed or was flaky")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: Any) -> None:
        names = list_fixture_names(getattr(item, "_request", None))
        self.add_fixtures([*names, *getattr(item, "fixturenames", ())])

    def add_fixtures(self, names: List[str]) -> None:
        for name in names:
            inputs.current.parents.update(self.fixtures.get(name, ()))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, None]:
        if request.scope == "function":
            yield
            return
        scope, name = Scope(), fixturedef.argname
        holders: List[Holder] = []
        outer_scopes: List[Scope] = []

        def begin_teardown() -> None:
            self.watch_state(lambda: self.caches.check(holders))
            holders.clear()
            outer_scopes.append(self.enter(scope))

        def end_teardown() -> None:
            self.fixtures[name].remove(scope)
            self.enter(outer_scopes.pop())

        # Finalizers run in reverse order, so these two enclose those of the fixture.
        self.fixtures.setdefault(name, set()).add(scope)
        fixturedef.addfinalizer(end_teardown)
        inputs.current.parents.add(scope)
        # What a fixture stores in its test class is covered by the fixture's own scope.
        test_class = request.cls if request.scope == "class" else None
        self.caches.check_class(test_class)
        previous = self.enter(scope)
        outcome = yield
        self.caches.accept_class(test_class)
        if "request" in fixturedef.argnames:
            self.add_fixtures(list_fixture_names(request))
        self.enter(previous)
        fixturedef.addfinalizer(begin_teardown)
        if outcome.excinfo is None:
            value = outcome.get_result()
            holders += self.watch_state(lambda: self.caches.watch_fixture(name, value)) or ()

    def add_loaded_files(self, dependencies: Set[Tuple[int, int]]) -> None:
        """Adds the files whose code cannot be traced, which all tests therefore depend on."""
        for path in inputs.list_project_modules():
            # A native module raises no event, and cached bytecode may name another file.
            if ("code", (path, 0, True)) not in inputs.indexes:
                inputs.shared.inputs.add(inputs.get_index("file", path))
            if os.path.basename(path) == "conftest.py":
                inputs.shared.inputs.add(inputs.get_index("importer", path))
            if not path.endswith(".py"):
                dependencies.add(
                    (inputs.get_index("importer", path), inputs.get_index("opaque", ""))
                )
        for path in effects.list_native_libraries():
            inputs.shared.inputs.add(inputs.get_index("file", path))

    def finish(self) -> Dict[str, object]:
        """Stops recording, and returns the content of the trace."""
        self.watch_state(self.caches.check_modules)
        tracer.stop()
        effects.stop()
        dependencies = imports.list_dependencies()
        self.add_loaded_files(dependencies)
        for library, index in inputs.library_reads:
            dependencies.add((inputs.get_index("package", library), index))
        set_indexes: Dict[FrozenSet[int], int] = {}
        own_indexes: Dict[Scope, int] = {}

        def list_sets(scope: Scope) -> List[int]:
            scopes, pending = {scope}, [scope]
            while pending:
                parents = pending.pop().parents - scopes - {inputs.shared}
                scopes.update(parents)
                pending.extend(parents)
            for new in scopes.difference(own_indexes):
                own_indexes[new] = set_indexes.setdefault(frozenset(new.inputs), len(set_indexes))
            return [own_indexes[one] for one in scopes]

        return {
            "shared": list_sets(inputs.shared),
            "late_imports": list_sets(inputs.late_imports),
            "tests": [(name, list_sets(scope)) for name, scope in self.tests.items()],
            "sets": [list(one) for one in set_indexes],
            "inputs": [{kind: to_json(kind, value)} for kind, value in inputs.values],
            "calls": list(inputs.calls),
            "dependencies": list(dependencies),
            "caches": list(self.caches.changed),
            "outputs": [(path, path in effects.reports) for path in effects.writers],
            "plugins": self.plugins,
            "collected": self.collected,
            "collected_modules": self.collected_modules,
            "calling_files": list(self.calling_files),
            "importing_files": list(self.importing_files),
        }


def to_json(kind: str, value: Any) -> Any:
    return (value[0], sorted(value[1])) if kind == "lines" else value
