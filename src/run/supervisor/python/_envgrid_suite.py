"""The part of the pytest plugin that applies a suite's policy. envgrid makes every decision."""

import glob
import json
import os
import sys
import time
from typing import Any, Callable, Dict, Generator, List

import pytest
from _envgrid_pytest import NO_TESTS_COLLECTED, disable_coverage_threshold
from _envgrid_runner import write_json


def register(config: Any, directory: str, runner_id: str, is_main_process: bool) -> None:
    config.pluginmanager.register(Selector(directory, runner_id))
    config.pluginmanager.register(SharedFixtureMonitor())
    if is_main_process:
        config.pluginmanager.register(PassCombiner(directory))


def describe_layout(config: Any, items: List[Any]) -> Dict[str, object]:
    """Says where the tests are, so that envgrid can tell which of them a path means."""
    is_recent = hasattr(config, "rootpath")
    files = {
        (item.nodeid.split("::")[0], str(getattr(item, "path", None) or item.fspath))
        for item in items
    }
    return {
        "rootdir": str(config.rootpath if is_recent else config.rootdir),
        "cwd": str(config.invocation_params.dir if is_recent else config.invocation_dir),
        "files": sorted(files),
        "pyargs": bool(config.getoption("pyargs", False)),
    }


class Selector:
    """Asks envgrid which tests to run, in the main process or in every xdist worker."""

    def __init__(self, directory: str, runner_id: str) -> None:
        self.question_path = os.path.join(directory, f"ask-{runner_id}.json")
        self.answer_path = os.path.join(directory, f"answer-{runner_id}.json")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: Any, items: List[Any]
    ) -> Generator[None, Any, None]:
        yield
        tests = [
            {"name": item.nodeid, "labels": [mark.name for mark in item.iter_markers()]}
            for item in items
        ]
        write_json(self.question_path, {"tests": tests, "layout": describe_layout(config, items)})
        while not os.path.exists(self.answer_path) and os.path.exists(self.question_path):
            time.sleep(0.002)
        with open(self.answer_path, encoding="utf-8") as file:
            answer = json.load(file)
        selected = set(answer["run"])
        for index, reason in answer["skip"]:
            items[index].add_marker(pytest.mark.skip(reason=reason))
            items[index].envgrid_is_skipped = True
            selected.add(index)
        if len(selected) < len(items):
            config.hook.pytest_deselected(
                items=[item for index, item in enumerate(items) if index not in selected]
            )
            items[:] = [item for index, item in enumerate(items) if index in selected]


class SharedFixtureMonitor:
    """Marks a report in which the teardown of a fixture that several tests share has failed.

    pytest reports such an error for whichever test runs at that time. That test may not use the
    fixture, and a retry of it alone would not repeat what the other tests did.
    """

    def __init__(self) -> None:
        self.has_failed = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> None:
        if fixturedef.scope != "function" and "addfinalizer" not in vars(fixturedef):
            add_finalizer = fixturedef.addfinalizer
            fixturedef.addfinalizer = lambda finalizer: add_finalizer(self.monitor(finalizer))

    def monitor(self, finalizer: Callable[[], object]) -> Callable[[], None]:
        def call_finalizer() -> None:
            __tracebackhide__ = True
            try:
                finalizer()
            except BaseException:
                self.has_failed = True
                raise

        return call_finalizer

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        outcome = yield
        if self.has_failed:
            # xdist sends the attributes of a report to the main process.
            outcome.get_result().envgrid_is_shared_teardown = True
            self.has_failed = False


class PassCombiner:
    """Makes the last pass of a suite stand for all of them."""

    def __init__(self, directory: str) -> None:
        self.directory = directory

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        # This wrapper ends before that of pytest-cov, which saves and judges the data. The data
        # is not added earlier, because pytest-cov erases it whenever an xdist worker starts.
        yield
        self.add_previous_coverage()
        if os.path.exists(os.path.join(self.directory, "incomplete")):
            disable_coverage_threshold(session.config)

    def add_previous_coverage(self) -> None:
        """Adds the coverage.py data of the previous passes to the running measurement."""
        coverage: Any = sys.modules.get("coverage")
        get_current = getattr(getattr(coverage, "Coverage", None), "current", None)
        measurement = get_current and get_current()
        if measurement is None:
            return
        data = measurement.get_data()
        write_json(os.path.join(self.directory, "data-file.json"), data.base_filename())
        for path in glob.glob(os.path.join(glob.escape(self.directory), "coverage-*")):
            previous_data = coverage.CoverageData(path)
            previous_data.read()
            data.update(previous_data)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        # envgrid decides after all passes whether it is a failure that no test ran.
        if session.exitstatus == NO_TESTS_COLLECTED:
            session.exitstatus = 0
