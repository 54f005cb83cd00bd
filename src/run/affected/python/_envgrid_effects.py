"""Records the files, variables, child processes and connections that the tests use."""

import builtins
import io
import linecache
import os
import sys
import weakref
from typing import Any, Callable, Dict, Iterator, List, Optional, Set, Tuple

import _envgrid_inputs as inputs
from _envgrid_calls import tracer
from _envgrid_inputs import PROJECT, RUNNER, find_caller, get_frame, get_origin

CHILD_PROCESS, NETWORK = "it uses a child process", "it uses the network"
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT
CACHE_NAMES = ("__pycache__", ".pytest_cache", ".hypothesis")
# These modules of the standard library start programs only to describe the system.
SYSTEM_PROBES = ("platform", "ctypes.util", "uuid")
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "", None)

fsdecode, real_access = os.fsdecode, os.access
# The scope that last wrote each file.
writers: Dict[str, inputs.Scope] = {}
# The files that describe the whole run, and that a later step may need.
reports: Set[str] = set()
has_started_tests = False
# A connection or a child process can outlive its test, and serve later ones.
listeners: "weakref.WeakSet[Any]" = weakref.WeakSet()
connections: "weakref.WeakSet[Any]" = weakref.WeakSet()
children: "weakref.WeakSet[Any]" = weakref.WeakSet()
originals: List[Tuple[Any, str, Any]] = []
is_active = False


class Observed:
    """A function that reports its arguments before it runs.

    This is a class because a plain function would become a method as an attribute of a class.
    """

    def __init__(self, function: Any, handler: Callable[..., object]) -> None:
        self.__wrapped__, self.handler = function, handler
        self.__name__, self.__module__ = function.__name__, "os"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("dir_fd") is None:
            call_handler(self.handler, args)
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> str:
        return str(self.__name__)


def replace(owner: Any, name: str, replacement: Any) -> None:
    """Sets an attribute of `owner` until `stop` is called."""
    originals.append((owner, name, getattr(owner, name)))
    setattr(owner, name, replacement)


def observe(owner: Any, name: str, handler: Callable[..., object]) -> None:
    original = getattr(owner, name, None)
    if original is None:
        return
    replace(owner, name, Observed(original, handler))
    for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if original in functions:
            functions.add(getattr(owner, name))


def call_handler(handler: Callable[..., object], args: Tuple[Any, ...]) -> None:
    """Calls `handler` with the frame that caused an event, and with the event's `args`."""
    if not is_active:
        return
    try:
        handler(get_frame(1).f_back, *args)
    except Exception:
        inputs.mark_untraced("one of its inputs could not be recorded")


def to_path(value: object) -> Optional[str]:
    """Returns the absolute path that `value` stands for, unless it cannot be an input."""
    if not isinstance(value, (str, bytes, os.PathLike)):
        return None
    path = inputs.make_absolute(fsdecode(value))
    return None if any(name in path for name in CACHE_NAMES) else path


def add_path(kind: str, path: str, caller: Tuple[Any, str]) -> None:
    writer = writers.get(path)
    if writer is not None and writer is not inputs.current:
        inputs.current.parents.add(writer)
    if writer is None and not inputs.is_in_created_directory(path):
        inputs.add_input(kind, path, *caller)


def is_import_system(frame: Any) -> bool:
    return frame is not None and frame.f_code.co_filename.startswith("<frozen importlib")


def on_read(frame: Any, file: object = None, *_: object) -> None:
    path = to_path(file)
    if path is None:
        return
    caller = find_caller(frame)
    if path.endswith(".py"):
        # The calls into a module are recorded instead of its file.
        if is_import_system(frame) and frame.f_back.f_code.co_name == "get_code":
            return
        if caller[1] is RUNNER and not getattr(caller[0], "co_filename", "").endswith("tester.py"):
            return
    add_path("file", path, caller)


def on_write(frame: Any, file: object, is_log: bool = False) -> None:
    path = to_path(file)
    if path is not None and frame.f_code.co_filename != "<envgrid>":
        writers[path] = inputs.current
        is_outside_tests = inputs.current is inputs.shared and not is_log
        if is_outside_tests and (has_started_tests or find_caller(frame)[1] is not PROJECT):
            reports.add(path)


def on_open(frame: Any, file: object, _mode: Optional[str], flags: int) -> None:
    if isinstance(file, str) and file.endswith((".py", ".pyc")) and get_origin(file) is PROJECT:
        tracer.start()
    if not flags & (os.O_TRUNC | os.O_EXCL | os.O_WRONLY):
        on_read(frame, file)
    if flags & WRITE_FLAGS:
        on_write(frame, file, bool(flags & os.O_APPEND))


def on_builtin_open(frame: Any, file: object = None, *_: object) -> None:
    # The mode may be a keyword argument. A file that a test writes is then an input too.
    on_read(frame, file)


def on_rename(frame: Any, source: object, target: object, *_: object) -> None:
    on_read(frame, source)
    on_write(frame, target)


def on_database(frame: Any, file: Any) -> None:
    name = fsdecode(file)
    if "memory" not in name.partition("?")[2] and not name.endswith(":memory:"):
        on_read(frame, name[len("file:") :].partition("?")[0] if name.startswith("file:") else name)


def on_mkdir(_frame: Any, directory: object = None, *_: object) -> None:
    path = to_path(directory)
    if path is not None and not real_access(path, os.F_OK):
        inputs.created_directories.add(path)


def on_stat(frame: Any, file: object = None, *_: object) -> None:
    path = to_path(file)
    if path is not None:
        caller = find_caller(frame)
        add_path("exists" if caller[1] is RUNNER or path.endswith(".py") else "file", path, caller)


def on_listing(frame: Any, directory: object = None) -> None:
    path = to_path("." if directory is None else directory)
    if path is not None and not is_import_system(frame):
        caller = find_caller(frame)
        add_path("collection" if caller[1] is RUNNER else "listing", path, caller)


def on_source_lines(frame: Any, file: object = None, *_: object) -> None:
    if isinstance(file, str) and not file.startswith("<"):
        on_read(frame, file)


def on_attribute(frame: Any, owner: Any, name: str) -> None:
    """Counts a function as called if a library takes its code, as a compiler or a pickler does."""
    if name != "__code__" or frame is None or frame.f_code.co_filename.startswith("<envgrid"):
        return
    is_inspection = frame.f_globals.get("__name__") in ("inspect", "doctest", "typing", "types")
    if is_inspection or find_caller(frame)[1] is RUNNER:
        return
    if get_origin(owner.__code__.co_filename) is PROJECT:
        inputs.current.inputs.add(inputs.get_code_index(owner.__code__))


def on_child_process(frame: Any, *_: object) -> None:
    process = frame.f_locals.get("self") if frame.f_globals["__name__"] == "subprocess" else None
    while frame is not None and get_origin(frame.f_code.co_filename) is inputs.STANDARD_LIBRARY:
        if frame.f_globals.get("__name__") in SYSTEM_PROBES:
            return
        frame = frame.f_back
    if frame is not None and frame.f_globals.get("__name__", "").startswith("execnet."):
        return
    inputs.add_input("untraced", CHILD_PROCESS, find_caller(frame)[0], PROJECT)
    if process is not None:
        children.add(process)


def is_own_address(address: Any) -> bool:
    """Returns whether a socket of this process listens at `address`."""
    names = [listener.getsockname() for listener in list(listeners) if listener.fileno() != -1]
    if not isinstance(address, tuple):
        return address in names
    return address[0] in LOOPBACK_HOSTS and any(address[1:2] == name[1:2] for name in names)


def on_connect(frame: Any, connection: Any, address: Any = None, *_: object) -> None:
    if not is_own_address(address):
        inputs.add_input("untraced", NETWORK, find_caller(frame)[0], PROJECT)
        connections.add(connection)


def on_name_lookup(frame: Any, host: object, *_: object) -> None:
    if isinstance(host, bytes) or host not in LOOPBACK_HOSTS:
        inputs.add_input("untraced", NETWORK, find_caller(frame)[0], PROJECT)


def mark_inherited_resources() -> None:
    """Marks the current scope if a connection or a child process of an earlier one remains."""
    if any(connection.fileno() != -1 for connection in list(connections)):
        inputs.mark_untraced(NETWORK)
    workers = getattr(sys.modules.get("multiprocessing.process"), "_children", ())
    if any(worker.exitcode is None for worker in list(workers)) or any(
        child.returncode is None and child.pid for child in list(children)
    ):
        inputs.mark_untraced(CHILD_PROCESS)


HANDLERS: Dict[str, Callable[..., object]] = {
    "open": on_open,
    "object.__getattr__": on_attribute,
    "os.listdir": on_listing,
    "os.scandir": on_listing,
    "os.mkdir": on_mkdir,
    "os.rename": on_rename,
    "os.link": on_read,
    "_winapi.CopyFile2": on_rename,
    "sqlite3.connect": on_database,
    "socket.bind": lambda _, listener, __: listeners.add(listener),
    "socket.connect": on_connect,
    "socket.sendto": on_connect,
    "socket.getaddrinfo": on_name_lookup,
    "socket.gethostbyname": on_name_lookup,
    "subprocess.Popen": on_child_process,
    "_winapi.CreateProcess": on_child_process,
}
PROCESS_FUNCTIONS = ("fork", "forkpty", "posix_spawn", "spawn", "startfile", "system")
HANDLERS.update(("os." + name, on_child_process) for name in PROCESS_FUNCTIONS)


def on_audit_event(event: str, args: Tuple[Any, ...], handlers: Any = HANDLERS) -> None:
    # An audit hook cannot be removed, and it outlives the variables of its module.
    if event in handlers and (event != "object.__getattr__" or args[1] == "__code__"):
        call_handler(handlers[event], args)


def emulate_audit_events() -> None:
    """Wraps the functions whose calls Python reports by itself since version 3.8."""
    for module in (builtins, io, os):
        observe(module, "open", on_builtin_open)
    for name in ("listdir", "scandir", "mkdir", *PROCESS_FUNCTIONS):
        observe(os, name, HANDLERS["os." + name])
    observe(sys.modules.get("_winapi"), "CreateProcess", on_child_process)
    socket = __import__("socket")
    observe(socket, "getaddrinfo", on_name_lookup)

    def observe_method(name: str) -> None:
        observed = Observed(getattr(socket.socket, name), on_connect)
        replace(socket.socket, name, lambda *args: observed(*args))

    for name in ("connect", "connect_ex", "sendto"):
        observe_method(name)
    tracer.start()


def on_variable(frame: Any, name: str) -> None:
    code, origin = find_caller(frame)
    if origin is not RUNNER:
        inputs.add_input("variable", name, code, origin)
    elif name != "*":
        inputs.shared.inputs.add(inputs.get_index("setting", name))


def watch_variables() -> None:
    environ: Any = type(os.environ)
    get, iterate = environ.__getitem__, environ.__iter__
    # A copy looks up every name in order. It counts as one input, which is named `*`.
    being_copied: List[Any] = []

    def observed_iterate(mapping: Any) -> Iterator[Any]:
        names = list(iterate(mapping))
        being_copied[:] = reversed(names)
        call_handler(on_variable, ("*",))
        return iter(names)

    def observed_get(mapping: Any, name: Any) -> Any:
        if being_copied and being_copied[-1] == name:
            being_copied.pop()
        elif isinstance(name, (str, bytes)):
            call_handler(on_variable, (fsdecode(name),))
        return get(mapping, name)

    replace(environ, "__getitem__", observed_get)
    replace(environ, "__iter__", observed_iterate)


def list_native_libraries() -> Set[str]:
    """Returns the shared libraries in this process, on a system that lists them."""
    try:
        with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
            regions = [line.split(None, 5) for line in maps]
    except OSError:
        return set()
    paths = {region[-1].rstrip("\n") for region in regions if "x" in region[1]}
    return {path for path in paths if path.startswith("/") and get_origin(path) is PROJECT}


def start() -> None:
    global is_active
    # These functions raise no audit event.
    for name in ("stat", "lstat", "access", "readlink"):
        observe(os, name, on_stat)
    if os.name == "nt":
        for name in ("exists", "lexists", "isdir", "isfile"):
            observe(os.path, name, on_stat)
    else:
        observe(__import__("_posixsubprocess"), "fork_exec", on_child_process)
    # Before Python 3.11, pathlib keeps the functions that it found when it was imported.
    accessor: Any = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
    if accessor is not None:
        accessor.stat = os.stat
    observe(linecache, "getlines", on_source_lines)
    watch_variables()
    if hasattr(sys, "addaudithook"):
        sys.addaudithook(on_audit_event)
    else:
        emulate_audit_events()
    is_active = True


def stop() -> None:
    global is_active
    is_active = False
    HANDLERS.clear()
    for owner, name, original in reversed(originals):
        setattr(owner, name, original)
