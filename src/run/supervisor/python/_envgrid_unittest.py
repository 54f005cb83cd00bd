"""Supervises unittest, whether `unittest.main`, a runner or a bare suite starts the tests.

A test is reported as `module::Class::method`, so that its name has the same parts as in pytest.
"""

import functools
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, Iterator, List, Optional, Set

# unittest leaves the frames of such a module out of its tracebacks.
__unittest = True

NO_TESTS_EXIT_CODE = 5
RESULT_METHODS = (
    "startTest",
    "stopTest",
    "addError",
    "addFailure",
    "addSubTest",
    "addSkip",
    "addExpectedFailure",
    "addUnexpectedSuccess",
)

current_run: "Optional[Run]" = None


def patch(unittest: "Any") -> None:
    """Wraps the entry points of the `unittest` package, unless a project has shadowed it."""
    if not hasattr(unittest, "TestProgram"):
        return
    start_program = unittest.TestProgram.__init__
    run_with_runner = unittest.TextTestRunner.run
    run_suite = unittest.TestSuite.run

    @functools.wraps(start_program)
    def supervise_program(self: "Any", *args: "Any", **kwargs: "Any") -> "Any":
        def start() -> "Any":
            if current_run is not None and not current_run.is_observing:
                current_run.monitor_loading(self)
            return start_program(self, *args, **kwargs)

        return supervise(start)

    @functools.wraps(run_with_runner)
    def supervise_runner(self: "Any", test: "Any") -> "Any":
        # The runner does nothing with a test but call it with the result.
        return supervise(lambda: run_with_runner(self, lambda result: observe(test, result, test)))

    @functools.wraps(run_suite)
    def supervise_suite(self: "Any", result: "Any", *args: "Any", **kwargs: "Any") -> "Any":
        if current_run is not None and current_run.is_observing:
            return run_suite(self, result, *args, **kwargs)
        return supervise(
            lambda: observe(self, result, lambda _: run_suite(self, result, *args, **kwargs)),
            is_bare_suite=True,
        )

    unittest.TestProgram.__init__ = supervise_program
    unittest.TextTestRunner.run = supervise_runner
    unittest.TestSuite.run = supervise_suite


def supervise(function: "Callable[[], Any]", is_bare_suite: bool = False) -> "Any":
    """Calls `function` as one run, unless it is part of a run that has already started."""
    global current_run
    from _envgrid_runner import Runner

    if not Runner.is_outermost():
        return function()
    run = current_run = Run()
    try:
        return function()
    except SystemExit as error:
        # A trial may ask for no test at all, only to see that the modules are imported.
        if error.code == NO_TESTS_EXIT_CODE and run.runner.request["focus"] is not None:
            raise SystemExit(0) from None
        raise
    finally:
        current_run = None
        run.end(is_bare_suite)


def observe(test: "Any", result: "Any", run_tests: "Callable[[Any], Any]") -> "Any":
    """Calls `run_tests` with `result`, and reports what happens to the tests in `test`."""
    run = current_run
    if run is None or run.is_observing or not hasattr(result, "__dict__"):
        return run_tests(result)
    run.begin_tests(test, result)
    try:
        value = run_tests(result)
        run.state = "finished"
        return value
    finally:
        run.end_tests(result)


def get_name(test: "Any") -> str:
    test = getattr(test, "test_case", test)
    kind = type(test).__name__
    if kind in ("_FailedTest", "ModuleSkipped"):
        return str(test._testMethodName)
    if kind == "_ErrorHolder":
        fixture, _, parent = str(test.description).rstrip(")").partition(" (")
        parts = parent.rsplit(".", 1) if fixture.endswith("Class") else [parent]
        return "::".join([*parts, fixture])
    name = str(test.id())
    module = type(test).__module__
    if name.startswith(module + "."):
        return "::".join([module, *name[len(module) + 1 :].split(".", 1)])
    return "::".join(name.rsplit(".", 1))


def get_children(test: "Any") -> "Optional[List[Any]]":
    """Returns the list inside a suite. Iterating would consume a suite that loads lazily."""
    children = getattr(test, "__dict__", {}).get("_tests")
    return children if isinstance(children, list) else None


def iterate_tests(test: "Any") -> "Iterator[Any]":
    children = get_children(test)
    if children is None and hasattr(test, "id"):
        yield test
    for child in children or ():
        yield from iterate_tests(child)


def retain_tests(suite: "Any", names: "Set[str]") -> None:
    children = get_children(suite) or []
    children[:] = [
        child for child in children if not hasattr(child, "id") or get_name(child) in names
    ]
    for child in children:
        retain_tests(child, names)


def describe_error(error: "Any") -> "Dict[str, str]":
    import traceback

    from _envgrid_runner import truncate_output

    if not isinstance(error, tuple):
        return {"message": repr(error)}
    kind, value, frames = error
    while frames is not None and "__unittest" in frames.tb_frame.f_globals:
        frames = frames.tb_next
    summary = [line for line in traceback.format_exception_only(kind, value) if line[:1] != " "]
    lines = "".join(summary).strip().split("\n")
    # The loader puts the traceback of a failed import into the text of its own error.
    message = lines[-1] if "Failed to import test module" in lines[0] else lines[0]
    output = "".join(traceback.format_exception(kind, value, frames))
    return {"message": message, "output": truncate_output(output)}


class Run:
    """One run of unittest. The methods named in RESULT_METHODS follow those of `TestResult`."""

    def __init__(self) -> None:
        from _envgrid_runner import EventLog, Runner
        from _envgrid_startup import REPORT_DIRECTORY

        self.runner = Runner("unittest")
        self.runner.hide_variables()
        self.events = EventLog(REPORT_DIRECTORY, self.runner.report.id)
        self.is_observing = False
        # The state to report if the run ends now.
        self.state = "listed"
        self.has_executed_test = False
        self.attempts: "Dict[str, Dict[str, Any]]" = {}
        self.start_time = 0.0
        # A test may replace the attribute of the module.
        self.read_clock = time.perf_counter

    def monitor_loading(self, program: "Any") -> None:
        """Counts the run as aborted until `program` has loaded its tests.

        A subclass may go on to run them in a way that cannot be observed, which is no failure.
        """

        def run_tests() -> "Any":
            del program.runTests
            self.state = "listed"
            return program.runTests()

        if {"-h", "--help"}.isdisjoint(sys.argv):
            self.state = "aborted"
        program.runTests = run_tests

    def begin_tests(self, test: "Any", result: "Any") -> None:
        self.is_observing, self.state = True, "aborted"
        request = self.runner.request
        tests = list(iterate_tests(test))
        names = [get_name(test) for test in tests]
        selected = self.runner.select_tests(names)
        if selected is not None:
            if "*" in (request["focus"] or ()):
                selected.update(name for name in names if "::" not in name)
            retain_tests(test, selected)
            names = [name for name in names if name in selected]
        if request["is_trial"]:
            result.failfast = False
        self.events.write("collected", names)
        self.runner.report.write("running")
        for name in RESULT_METHODS:
            if hasattr(result, name):
                setattr(result, name, self.chain(getattr(result, name), getattr(self, name)))

    @staticmethod
    def chain(original: "Any", observer: "Any") -> "Any":
        def call_both(*args: "Any", **kwargs: "Any") -> "Any":
            value = original(*args, **kwargs)
            observer(*args, *kwargs.values())
            return value

        return call_both

    def end_tests(self, result: "Any") -> None:
        for name in RESULT_METHODS:
            vars(result).pop(name, None)
        self.is_observing = False
        if self.state == "finished":
            self.events.write("done", bool(getattr(result, "shouldStop", False)))

    def end(self, is_bare_suite: bool) -> None:
        self.events.flush()
        self.events.file.close()
        # Another runner, such as trial, may run an empty suite among tests that are not observed.
        is_empty_part = is_bare_suite and self.state == "finished" and not self.has_executed_test
        self.runner.end("listed" if is_empty_part else self.state)

    def set_status(self, test: "Any", status: str, **fields: "Any") -> None:
        name = get_name(test)
        attempt = self.attempts.get(name)
        if attempt is None:
            # A fixture has no start, and neither has a skipped test in Python 3.12.1.
            self.events.write("result", [name, dict(fields, status=status, seconds=0)])
        elif attempt["status"] != "failed":
            attempt.update(fields, status=status)

    def startTest(self, test: "Any") -> None:
        name = get_name(test)
        self.attempts[name] = {"status": "passed"}
        self.events.write("start", name)
        self.start_time = self.read_clock()

    def stopTest(self, test: "Any") -> None:
        name = get_name(test)
        attempt = self.attempts.pop(name, None)
        if attempt is not None:
            self.has_executed_test |= attempt["status"] != "skipped"
            attempt["seconds"] = max(self.read_clock() - self.start_time, 0)
            self.events.add("result", [name, attempt])

    def addError(self, test: "Any", error: "Any", *_: "Any") -> None:
        self.set_status(test, "failed", **describe_error(error))

    addFailure = addError

    def addSubTest(self, test: "Any", _: "Any", error: "Any") -> None:
        if error is not None:
            self.addError(test, error)

    def addSkip(self, test: "Any", reason: "Any" = "", *_: "Any") -> None:
        if not hasattr(test, "test_case"):
            self.set_status(test, "skipped", message=str(reason))

    def addExpectedFailure(self, test: "Any", *_: "Any") -> None:
        self.set_status(test, "skipped", message="expected failure", is_expected_failure=True)

    def addUnexpectedSuccess(self, test: "Any", *_: "Any") -> None:
        self.set_status(test, "failed", message="unexpected success")
