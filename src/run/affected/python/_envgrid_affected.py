"""The part of the pytest plugin that leaves out reused tests. protocol.rs has the formats."""

import glob
import json
import os
import platform
import sys
import time
from typing import Any, Dict, Generator, List, Optional

import _envgrid_inputs as inputs
import pytest
from _envgrid_coverage import find_measurement
from _envgrid_pytest import NO_TESTS_COLLECTED, get_worker_input
from _envgrid_recorder import Recorder, get_file
from _envgrid_runner import EventLog, write_json

WORKER_KEY = "envgrid-affected"


def register(config: Any, directory: str, runner_id: str, events: Optional[EventLog]) -> None:
    """Registers the plugins. Only the main process has `events`."""
    recorder = Recorder()
    config.pluginmanager.register(recorder)
    config.pluginmanager.register(Reuser(config, recorder, directory, runner_id, events))


def describe_invocation(config: Any) -> Dict[str, object]:
    parameters = getattr(config, "invocation_params", None)
    has_coverage = find_measurement() is not None or config.pluginmanager.hasplugin("_cov")
    options = [sys.flags.optimize, sys.flags.bytes_warning, sys.warnoptions, sys._xoptions]
    return {
        "arguments": [str(word) for word in (parameters.args if parameters else sys.argv[1:])],
        "cwd": os.getcwd(),
        "interpreter": " ".join([sys.version, platform.machine(), repr(options)]),
        "prefix": sys.prefix,
        "executable": sys.executable,
        "sites": inputs.SITE_DIRECTORIES,
        "has_coverage": has_coverage,
        "file_patterns": config.getini("python_files"),
        "function_patterns": config.getini("python_functions"),
    }


class Reuser:
    def __init__(
        self,
        config: Any,
        recorder: Recorder,
        directory: str,
        runner_id: str,
        events: Optional[EventLog],
    ) -> None:
        self.recorder, self.directory, self.events = recorder, directory, events
        self.process_id, self.pid = runner_id, os.getpid()
        self.runner_id = (get_worker_input(config) or {}).get(WORKER_KEY, runner_id)
        self.exit_status: Optional[int] = None
        self.reused: List[str] = []
        question_path, answer_path = self.get_path("question"), self.get_path("selection")
        if events is not None:
            question = {"started": inputs.START_TIME, "variables": inputs.START_VARIABLES}
            write_json(question_path, dict(question, invocation=describe_invocation(config)))
        while not os.path.exists(answer_path) and os.path.exists(question_path):
            time.sleep(0.002)
        with open(answer_path, encoding="utf-8") as file:
            self.answer: Dict[str, Any] = json.load(file)
        if self.answer["skipped_files"]:
            config.pluginmanager.register(FileSkipper(self.answer["skipped_files"]))

    def get_path(self, kind: str, suffix: str = "") -> str:
        return os.path.join(self.directory, f"{kind}-{self.runner_id}{suffix}.json")

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        (get_worker_input(node) or {})[WORKER_KEY] = self.runner_id

    def has_new_import_effects(self) -> bool:
        """Returns whether a new or edited test module may have changed what other tests see."""
        guard, recorder = self.answer["guard"], self.recorder
        if guard is None:
            return False
        modules = set(recorder.collected_modules).difference(guard["files"])
        return modules != set(guard["modules"]) or bool(
            recorder.calling_files & set(guard["files"])
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: Any) -> None:
        reusable = {} if self.has_new_import_effects() else self.answer["reusable"]
        reused = [item for item in session.items if item.nodeid in reusable]
        self.reused = [item.nodeid for item in reused]
        write_json(self.get_path("reused", "-" + self.process_id), self.reused)
        if reused:
            session.config.hook.pytest_deselected(items=reused)
        failed = set(self.answer["failed"])
        remaining = [item for item in session.items if item.nodeid not in reusable]
        session.items[:] = sorted(remaining, key=lambda item: item.nodeid not in failed)

    def pytest_runtestloop(self) -> None:
        if self.recorder.lines is not None:
            reusable = self.answer["reusable"]
            for index in {index for name in self.reused for index in reusable[name]["lines"]}:
                self.recorder.lines.add(*self.answer["lines"][index])

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: Any) -> Generator[None, Any, None]:
        if self.events is not None:
            self.report_reused_tests(session, self.events)
        yield
        self.exit_status = int(session.exitstatus)
        if self.events is None:
            # The main process may end a worker as soon as it has heard of this hook.
            self.write_trace()

    def report_reused_tests(self, session: Any, events: EventLog) -> None:
        names = dict.fromkeys(self.answer["uncollected_tests"])
        for path in glob.glob(glob.escape(self.get_path("reused"))[: -len(".json")] + "-*.json"):
            with open(path, encoding="utf-8") as file:
                names.update(dict.fromkeys(json.load(file)))
        for name in names:
            events.add("result", [name, self.answer["reusable"][name]["attempt"]])
        if names and session.exitstatus == NO_TESTS_COLLECTED:
            session.exitstatus = 0

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        if self.events is not None and self.exit_status is not None:
            self.write_trace()

    def write_trace(self) -> None:
        # A test may fork, and the child may return through the runner.
        if os.getpid() != self.pid:
            return
        trace = self.recorder.finish()
        trace.update(exit_status=self.exit_status, is_main=self.events is not None)
        write_json(self.get_path("trace", "-" + self.process_id), trace)


class FileSkipper:
    """Keeps pytest from importing the test files in which every result is reused."""

    def __init__(self, files: List[str]) -> None:
        self.files = set(files)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        # `pytest_ignore_collect` is not called for a file on the command line.
        if isinstance(collector, pytest.File) and get_file(collector) in self.files:
            report = __import__("_pytest.reports").reports.CollectReport
            return report(collector.nodeid, "passed", None, [])
        return None
