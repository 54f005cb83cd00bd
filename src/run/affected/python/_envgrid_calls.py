"""Records which functions of the project run, without the trace function that coverage.py needs."""

import contextlib
import sys
import threading
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

import _envgrid_inputs as inputs
from _envgrid_inputs import (
    PROJECT,
    RUNNER,
    STANDARD_LIBRARY,
    get_code_index,
    get_frame,
    get_origin,
    origins,
)

# The identifiers of `sys.monitoring` that no kind of tool has reserved.
DISCOVERY_TOOL, PROJECT_TOOL = 3, 4
DISPLACED = "it uses a profiler"


def add_call(code: Any, caller_frame: Any) -> None:
    index = get_code_index(code)
    inputs.current.inputs.add(index)
    caller = inputs.find_caller(caller_frame)[0]
    if caller is not None and origins[caller.co_filename] is PROJECT:
        inputs.calls.add((get_code_index(caller), index))


class Monitor:
    """Uses `sys.monitoring`. A function of the project reports only its first call in a scope."""

    def __init__(self, monitoring: Any) -> None:
        self.monitoring = monitoring
        self.events = monitoring.events.PY_START | monitoring.events.PY_RESUME
        self.disabled: List[Any] = []
        self.is_started = False
        for tool in (DISCOVERY_TOOL, PROJECT_TOOL):
            monitoring.use_tool_id(tool, "envgrid")
            monitoring.register_callback(tool, monitoring.events.PY_START, self.on_start)
        monitoring.register_callback(PROJECT_TOOL, monitoring.events.PY_RESUME, self.on_start)

    def start(self) -> None:
        if not self.is_started:
            self.is_started = True
            self.monitoring.set_events(DISCOVERY_TOOL, self.monitoring.events.PY_START)

    def on_start(self, code: Any, _offset: int) -> object:
        try:
            origin = get_origin(code.co_filename)
            if origin is PROJECT:
                add_call(code, get_frame(1).f_back)
                self.disabled.append(code)
            elif origin is not RUNNER and origin is not STANDARD_LIBRARY:
                inputs.library_code[code.co_filename, code.co_firstlineno, code.co_name] = code
        except RecursionError:
            return None
        return self.monitoring.DISABLE

    def flush(self) -> None:
        # `restart_events` would also enable the events of pytest's and coverage.py's functions.
        set_local_events = self.monitoring.set_local_events
        while self.disabled:
            code = self.disabled.pop()
            set_local_events(PROJECT_TOOL, code, 0)
            set_local_events(PROJECT_TOOL, code, self.events)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        yield

    def stop(self) -> None:
        self.monitoring.set_events(DISCOVERY_TOOL, 0)
        for event in (self.monitoring.events.PY_START, self.monitoring.events.PY_RESUME):
            self.monitoring.register_callback(PROJECT_TOOL, event, None)


class Profiler:
    """Uses the profiler of `cProfile`, because a profile function in Python is much slower."""

    def __init__(self) -> None:
        class Restorable(__import__("_lsprof").Profiler):  # type: ignore[misc]
            def __call__(self, *_: Any) -> None:
                # A test has passed the result of `sys.getprofile` to `sys.setprofile`.
                inputs.mark_untraced(DISPLACED)
                sys.setprofile(None)

        self.profiler = Restorable()
        self.is_started = False
        self.indexes: Dict[Tuple[str, int, str], int] = {}

    def start(self) -> None:
        if not self.is_started:
            self.is_started = True
            threading.setprofile(self.on_thread_event)
            self.enable()

    def is_enabled(self) -> bool:
        return sys.getprofile() is self.profiler

    def enable(self) -> None:
        if sys.getprofile() is None:
            self.profiler.enable(builtins=False)

    def on_thread_event(self, frame: Any, event: str, _: object) -> None:
        if event == "call" and get_origin(frame.f_code.co_filename) is PROJECT:
            add_call(frame.f_code, frame.f_back)

    def get_index(self, code: Any, origin: str) -> int:
        key = code.co_filename, code.co_firstlineno, code.co_name
        index = self.indexes.get(key)
        if index is None:
            index = get_code_index(code) if origin is PROJECT else inputs.get_index("library", key)
            self.indexes[key] = index
        return index

    def flush(self) -> None:
        if not self.is_started:
            return
        if not self.is_enabled():
            inputs.mark_untraced(DISPLACED)
            self.enable()
            return
        self.profiler.disable()
        callers: Dict[Any, Any] = {}
        pending: List[Any] = []
        for entry in self.profiler.getstats():
            path = getattr(entry.code, "co_filename", "")
            origin = origins.get(path) or get_origin(path)
            if origin is PROJECT:
                pending.append((self.get_index(entry.code, origin), entry.calls))
            elif origin is not RUNNER and path:
                key = path, entry.code.co_firstlineno, entry.code.co_name
                if entry.calls:
                    callers[key] = entry.calls
                if origin is not STANDARD_LIBRARY:
                    inputs.library_code[key] = entry.code
        inputs.current.inputs.update(index for index, _ in pending)
        self.add_calls(pending, callers)
        self.profiler.clear()
        self.enable()

    def add_calls(self, pending: List[Tuple[int, Any]], callers: Dict[Any, Any]) -> None:
        """Adds the calls of the `pending` functions, and of the `callers` that they lead to."""
        while pending:
            index, callees = pending.pop()
            for callee in callees or ():
                code = callee.code
                key = code.co_filename, code.co_firstlineno, code.co_name
                origin = origins[key[0]]
                if origin is PROJECT or key in callers:
                    inputs.calls.add((index, self.get_index(code, origin)))
                if key in callers and callers[key] is not None:
                    pending.append((self.indexes[key], callers[key]))
                    callers[key] = None

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        if not self.is_enabled():
            yield
            return
        self.profiler.disable()
        try:
            yield
        finally:
            self.enable()

    def stop(self) -> None:
        self.flush()
        self.is_started = False
        threading.setprofile(None)
        if self.is_enabled():
            self.profiler.disable()


def create_tracer() -> Any:
    monitoring: Optional[Any] = getattr(sys, "monitoring", None)
    return Profiler() if monitoring is None else Monitor(monitoring)


tracer = create_tracer()
MAIN_THREAD = threading.get_ident()


def is_main_thread() -> bool:
    return threading.get_ident() == MAIN_THREAD


def enter_scope(scope: inputs.Scope) -> inputs.Scope:
    """Makes `scope` get all further inputs, and returns the scope that got them until now."""
    tracer.flush()
    previous, inputs.current = inputs.current, scope
    return previous


def add_running_functions() -> None:
    """Adds the functions that other threads have entered before the current scope."""
    if threading.active_count() == 1:
        return
    codes: Set[Any] = set()
    for thread, innermost in sys._current_frames().items():
        frame: Any = None if thread == MAIN_THREAD else innermost
        while frame is not None:
            if get_origin(frame.f_code.co_filename) is PROJECT:
                codes.add(frame.f_code)
            frame = frame.f_back
    inputs.current.inputs.update(map(get_code_index, codes))


def check_tracer() -> None:
    """Makes all tests run every time if this interpreter does not report calls."""
    path, scope = "<envgrid probe>", inputs.Scope()
    origins[path] = PROJECT
    previous = enter_scope(scope)
    exec(compile("", path, "exec"))
    enter_scope(previous)
    if inputs.get_index("code", (path, 0, True)) not in scope.inputs:
        inputs.mark_untraced("this interpreter does not report calls", inputs.shared)
