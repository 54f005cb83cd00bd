"""The pytest plugin that supervises a run, and reports each result.

PYTEST_DONT_REWRITE, because it has no assertions, and rewriting would slow down the start.
"""

import copy
import os
import re
import sys
from typing import Any, Dict, Generator, List, Optional

import pytest
from _envgrid_runner import SERIAL_VARIABLE, SUITE_VARIABLE, EventLog, Runner, truncate_output
from _envgrid_startup import AFFECTED_VARIABLE, REPORT_DIRECTORY

AFFECTED_DIRECTORY = os.environ.get(AFFECTED_VARIABLE, "")
PLUGIN_NAME = "envgrid-supervisor"
TESTS_FAILED, NO_TESTS_COLLECTED, TOO_MANY_WARNINGS = 1, 5, 6
# The other exit statuses mean an interruption, an internal error or a wrong option.
FINISHED_STATUSES = (0, TESTS_FAILED, NO_TESTS_COLLECTED, TOO_MANY_WARNINGS)


def find_doctest_message(text: str) -> Optional[str]:
    """Returns the exception or the example of a failed doctest, whose report starts with prose."""
    if text.endswith(": UnexpectedException"):
        return text.partition("UNEXPECTED EXCEPTION: ")[2]
    if text.endswith(": DocTestFailure"):
        examples = re.findall(r"^[\d?]+ +(>>> .*)", text, re.MULTILINE)
        return " ".join(["a doctest gave other output than it expects:", *examples[-1:]])
    return None


def describe_report(report: Any) -> Dict[str, Any]:
    """Returns one line on why a test failed or was skipped, and the output of a failure."""
    reason = report.longrepr
    if report.skipped and isinstance(reason, tuple):
        return {"message": str(reason[2])}
    if report.skipped:
        return {
            "message": getattr(report, "wasxfail", ""),
            "is_expected_failure": hasattr(report, "wasxfail"),
        }
    text = str(reason)
    errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    crash = getattr(getattr(reason, "reprcrash", None), "message", None)
    message = crash or find_doctest_message(text.rstrip()) or (errors or [text])[-1]
    text += "".join(f"\n--- {title}\n{content}" for title, content in report.sections)
    return {"message": message.strip().split("\n")[0], "output": truncate_output(text)}


def get_worker_input(config: Any) -> Optional[Dict[str, Any]]:
    return getattr(config, "workerinput", None) or getattr(config, "slaveinput", None)


class Supervisor:
    """Reports the state of the process, and selects its tests. An xdist worker has one too."""

    def __init__(self, kind: str) -> None:
        self.runner = Runner(kind)
        self.has_test_loop = False
        self.is_interrupted = False

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        # The workers of a pytest that a test starts lack this key.
        worker_input = node.workerinput if hasattr(node, "workerinput") else node.slaveinput
        worker_input[PLUGIN_NAME] = True

    def pytest_collectstart(self) -> None:
        # xdist's main process collects nothing, so its workers still get the variables.
        if not self.runner.hidden_variables:
            self.runner.hide_variables()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: List[Any]) -> None:
        selected = self.runner.select_tests([item.nodeid for item in items])
        if selected is not None:
            items[:] = [item for item in items if item.nodeid in selected]

    def pytest_collection_finish(self) -> None:
        # A test may still crash the process.
        self.runner.report.write("running")

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        self.has_test_loop = True
        yield
        is_subset = self.runner.request["rerun"] and (
            self.runner.report.fields["is_narrowed"]
            or session.config.pluginmanager.hasplugin("dsession")
        )
        if is_subset and disable_coverage_threshold(session.config):
            self.runner.report.fields["is_narrowed"] = True

    def pytest_keyboard_interrupt(self) -> None:
        # pytest also calls this hook for `pytest.exit`, whose exit status may be 0.
        self.is_interrupted = True

    def get_final_state(self, config: Any, exit_status: object) -> str:
        if not runs_tests(config):
            return "listed"
        if self.is_interrupted or exit_status not in FINISHED_STATUSES:
            return "aborted"
        return "finished" if self.has_test_loop else "listed"


class WorkerSupervisor(Supervisor):
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        # The main process may end a worker as soon as it has heard of this hook.
        self.runner.report.write("finished")


def runs_tests(config: Any) -> bool:
    return not any(config.getoption(name, False) for name in ("collectonly", "setuponly"))


def disable_coverage_threshold(config: Any) -> bool:
    """Keeps pytest-cov from judging a part of the tests. Returns whether it had a threshold."""
    options = getattr(config.pluginmanager.getplugin("_cov"), "options", None)
    if options is None or not options.cov_fail_under:
        return False
    options.cov_fail_under = 0
    return True


class FileFilter:
    """Keeps pytest from collecting the files that a search does not ask for."""

    def __init__(self, entries: List[str]) -> None:
        self.files = {os.path.basename(entry.split("::")[0]) for entry in entries}

    def is_unneeded(self, path: object) -> Optional[bool]:
        # Only names are compared, because an id need not start with the file's real path.
        is_needed = {"*", "", os.path.basename(str(path))} & self.files
        is_package = os.path.basename(str(path)) == "__init__.py"
        return True if os.path.isfile(str(path)) and not (is_needed or is_package) else None

    if hasattr(pytest, "version_tuple"):

        def pytest_ignore_collect(self, collection_path: object) -> Optional[bool]:
            return self.is_unneeded(collection_path)
    else:
        # Before pytest 7, the argument has another name.
        def pytest_ignore_collect(self, path: object) -> Optional[bool]:  # type: ignore[misc]
            return self.is_unneeded(path)


class Reporter:
    """Writes an event for each test that starts or ends. It runs only in the main process."""

    def __init__(self, events: EventLog, is_focused: bool) -> None:
        self.events = events
        self.is_focused = is_focused
        self.attempts: Dict[str, Dict[str, Any]] = {}
        self.has_failed = False

    def pytest_collectreport(self, report: Any) -> None:
        self.has_failed |= report.failed
        if report.failed or report.skipped:
            attempt = dict(describe_report(report), status=report.outcome, seconds=0)
            self.events.write("broken", [report.nodeid or "(collecting)", attempt])

    def pytest_collection_finish(self, session: Any) -> None:
        self.events.write("collected", [item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: List[str]) -> None:
        self.events.write("collected", list(ids))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.events.write("start", nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        attempt = self.attempts.setdefault(report.nodeid, {"status": "passed", "seconds": 0.0})
        attempt["seconds"] += getattr(report, "duration", 0.0)
        if report.outcome != "passed":
            self.add_outcome(attempt, report)
        # A test ends with its teardown, or with the extra phase that xdist reports after a crash.
        if report.when not in ("setup", "call"):
            self.events.add("result", [report.nodeid, self.attempts.pop(report.nodeid)])

    def add_outcome(self, attempt: Dict[str, Any], report: Any) -> None:
        self.has_failed |= report.failed
        if report.failed and getattr(report, "envgrid_is_shared_teardown", False):
            attempt["is_final"] = True
        is_subtest_skip = report.skipped and hasattr(report, "context")
        is_result = report.outcome in ("failed", "skipped") and not is_subtest_skip
        if is_result and attempt["status"] != "failed":
            attempt.update(describe_report(report), status=report.outcome)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        # Only the tests decide a trial, because a few of them cannot reach a coverage threshold.
        if self.is_focused and session.exitstatus in (TESTS_FAILED, NO_TESTS_COLLECTED):
            session.exitstatus = int(self.has_failed)
        max_failures = session.config.getoption("maxfail", 0)
        has_reached_limit = max_failures and session.testsfailed >= max_failures
        is_stopped = session.shouldfail or session.shouldstop or has_reached_limit
        self.events.write("done", bool(is_stopped))

    def pytest_unconfigure(self) -> None:
        self.events.flush()
        self.events.file.close()


def remove_test_paths(arguments: List[str], parser: Any) -> List[str]:
    """Returns `arguments` without those that name tests. The value of an option stays."""

    def list_paths(words: List[str]) -> List[str]:
        options = parser.parse_known_args(words)
        exists = [os.path.exists(word.split("::")[0]) for word in options.file_or_dir]
        return [
            word for word, is_path in zip(options.file_or_dir, exists) if is_path or options.pyargs
        ]

    paths = list_paths(arguments)
    for index in reversed(range(len(arguments))):
        if arguments[index] in paths:
            # An option that takes this argument as its value would also take another word.
            candidate = [*arguments[:index], "<path>", *arguments[index + 1 :]]
            if "<path>" in parser.parse_known_args(candidate).file_or_dir:
                arguments = arguments[:index] + arguments[index + 1 :]
    return arguments


def add_arguments(config: Any, parser: Any, arguments: List[str], added: List[str]) -> None:
    """Appends `added` to pytest's `arguments`, which start with those from `addopts`."""
    invocation = getattr(config, "invocation_params", None)
    own = [str(word) for word in (arguments if invocation is None else invocation.args)]
    start = len(arguments) - len(own)
    if remove_test_paths(added, parser) != added:
        own = remove_test_paths(own, parser)
    arguments[start:] = own + added
    if invocation is not None:
        # xdist starts its workers with these.
        object.__setattr__(invocation, "args", type(invocation.args)(own + added))
    namespace = parser.parse_known_args(arguments, namespace=copy.copy(config.option))
    namespace.confcutdir = config.known_args_namespace.confcutdir
    config.known_args_namespace = namespace


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: Any, parser: Any, args: List[str]
) -> Generator[None, Any, None]:
    # A conftest.py can already end the process.
    supervisor = None
    if Runner.is_outermost():
        supervisor = Supervisor("pytest")
        early_config.pluginmanager.register(supervisor, PLUGIN_NAME)
        if supervisor.runner.request["arguments"]:
            add_arguments(early_config, parser, args, supervisor.runner.request["arguments"])
    outcome = yield
    if supervisor is not None and outcome.excinfo is not None:
        supervisor.runner.end("aborted")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Generator[None, Any, None]:
    supervisor = config.pluginmanager.getplugin(PLUGIN_NAME)
    if supervisor is None:
        yield
        return
    # A serial pass turns xdist off, and a few tests are quicker without it.
    is_serial = SERIAL_VARIABLE in os.environ or supervisor.runner.request["focus"] is not None
    if is_serial and hasattr(config.option, "numprocesses"):
        config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []
    outcome = yield
    exit_status = None if outcome.excinfo else outcome.get_result()
    supervisor.runner.end(supervisor.get_final_state(config, exit_status))


def pytest_configure(config: Any) -> None:
    manager = config.pluginmanager
    worker_input = get_worker_input(config)
    supervisor = manager.getplugin(PLUGIN_NAME)
    if worker_input is not None and PLUGIN_NAME in worker_input:
        supervisor = WorkerSupervisor("worker")
        manager.register(supervisor)
    if supervisor is None:
        return

    request, runner_id = supervisor.runner.request, supervisor.runner.report.id
    if request["is_trial"]:
        config.option.maxfail = 0
        config.option.continue_on_collection_errors |= request["keep_going"]
    if request["focus"] is not None:
        manager.register(FileFilter(request["focus"]))
    if not runs_tests(config):
        return
    directory = REPORT_DIRECTORY
    if request["is_suite"] and SUITE_VARIABLE in os.environ:
        directory = os.environ[SUITE_VARIABLE]
        __import__("_envgrid_suite").register(config, directory, runner_id, worker_input is None)
    events = EventLog(directory, runner_id) if worker_input is None else None
    if events is not None:
        manager.register(Reporter(events, request["focus"] is not None))
    # Recording ends with the first runner of a process.
    if getattr(sys.modules.get("_envgrid_effects"), "is_active", False):
        __import__("_envgrid_affected").register(config, AFFECTED_DIRECTORY, runner_id, events)
