"""Collects the inputs of each test. protocol.rs has the format in which they are reported."""

import os
import sys
import threading
import time
from typing import Any, Dict, List, Optional, Set, Tuple

# The origins of code. Any other origin is the top-level module of a library.
PROJECT, STANDARD_LIBRARY, RUNNER = "<project>", "<standard library>", "<runner>"
RUNNER_MODULES = {"_pytest", "coverage", "execnet", "pluggy", "pytest", "pytest_cov", "xdist"}
# The modules through which editable installs find their files.
FINDER_PREFIXES = ("_envgrid_", "__editable__")
SITE_NAMES = ("site-packages", "dist-packages")
START_TIME, START_VARIABLES = time.time(), dict(os.environ)

# A test may replace these functions with mocks, which must not count envgrid's calls.
get_frame, getcwd, is_absolute = sys._getframe, os.getcwd, os.path.isabs


class Scope:
    """The inputs of one test, of one fixture that tests share, or of all tests."""

    def __init__(self) -> None:
        self.inputs: Any = set()
        # The scopes whose inputs this one has too.
        self.parents: "Set[Scope]" = set()


# Each input is a pair of its kind and its value. Other data refers to it by its index.
values: List[Tuple[str, Any]] = []
lock = threading.RLock()
indexes: Dict[Tuple[str, Any], int] = {}
shared = current = Scope()
# The imports that tests cause. Every later test may use their results.
late_imports = Scope()
shared.parents.add(late_imports)
# Pairs of inputs, of which the first has called or read the second.
calls: Set[Tuple[int, int]] = set()
# Pairs of a library and a file or a variable that it has read, and may therefore have cached.
library_reads: Set[Tuple[str, int]] = set()
# The directories that this process has created. Their content is not an input.
created_directories: Set[str] = set()
origins: Dict[str, str] = {}
# The code objects that have run: the project's by their indexes, and the others by their positions.
project_code: Dict[int, Any] = {}
library_code: Dict[Tuple[str, int, str], Any] = {}


def get_index(kind: str, value: Any) -> int:
    key = kind, value
    if key not in indexes:
        with lock:
            if key not in indexes:
                values.append(key)
                indexes[key] = len(values) - 1
    return indexes[key]


def get_code_file(index: int) -> Optional[str]:
    kind, value = values[index]
    return str(value[0]) if kind == "code" else None


def get_code_index(code: Any) -> int:
    # The code of a module has no line of its own. A lambda may be in the header of a function.
    line = 0 if code.co_name == "<module>" else code.co_firstlineno
    index = get_index("code", (code.co_filename, line, code.co_name.startswith("<")))
    project_code[index] = code
    return index


def mark_untraced(reason: str, scope: Optional[Scope] = None) -> None:
    """Makes the tests of `scope`, or of the current scope, run every time."""
    (scope or current).inputs.add(get_index("untraced", reason))


def make_absolute(path: str) -> str:
    return path if is_absolute(path) else getcwd() + os.sep + path


def is_in_created_directory(path: str) -> bool:
    while path and path not in created_directories:
        path = path.rpartition(os.sep)[0]
    return bool(path)


def list_site_directories() -> List[str]:
    pins = os.environ.get("ENVGRID_SUPERVISOR_PINS")
    return [path for path in sys.path if str(path).endswith(SITE_NAMES) or path == pins]


def list_local_files(site: str) -> Set[str]:
    """Returns the files in `site` that were copied from a local directory or wheel."""
    files: Set[str] = set()
    for name in os.listdir(site) if os.path.isdir(site) else ():
        try:
            with open(os.path.join(site, name, "direct_url.json"), "rb") as origin:
                source = origin.read().replace(b" ", b"")
            if b'"url":"file:' not in source or b'"editable":true' in source:
                continue
            with open(os.path.join(site, name, "RECORD"), encoding="utf-8") as record:
                paths = [line.rsplit(",", 2)[0].strip('"') for line in record]
        except OSError:
            continue
        files.update(os.path.normpath(os.path.join(site, path)) for path in paths)
    return files


SITE_DIRECTORIES = list_site_directories()
LOCAL_FILES = {path for site in SITE_DIRECTORIES for path in list_local_files(site)}
STANDARD_PREFIXES = (os.path.dirname(os.__file__) + os.sep, os.path.join(sys.base_prefix, "DLLs"))
SCRIPTS_PREFIX = os.path.dirname(sys.executable) + os.sep


def classify_path(path: str) -> str:
    if path.startswith("<") or not path:
        return STANDARD_LIBRARY
    if path in LOCAL_FILES:
        return PROJECT
    for site in SITE_DIRECTORIES:
        if path.startswith(site + os.sep):
            module = path[len(site) + 1 :].partition(os.sep)[0].partition(".")[0]
            is_runner = module in RUNNER_MODULES or module.startswith(FINDER_PREFIXES)
            return RUNNER if is_runner else module
    if path.startswith(STANDARD_PREFIXES) or is_in_created_directory(path):
        return STANDARD_LIBRARY
    return RUNNER if path.startswith(SCRIPTS_PREFIX) else PROJECT


def get_origin(path: str) -> str:
    """Returns the origin of the code in the file `path`."""
    origin = origins.get(path)
    if origin is None:
        origin = origins[path] = classify_path(path)
    return origin


def find_caller(frame: Any) -> Tuple[Any, str]:
    """Returns the innermost code of the project or the runner, and the innermost origin.

    The search starts at `frame`, and passes over the standard library.
    """
    innermost = ""
    while frame is not None:
        code = frame.f_code
        origin = origins.get(code.co_filename) or get_origin(code.co_filename)
        if origin is PROJECT or origin is RUNNER:
            return code, innermost or origin
        if origin is not STANDARD_LIBRARY:
            innermost = innermost or origin
        frame = frame.f_back
    return None, innermost or RUNNER


def add_input(kind: str, value: Any, code: Any, origin: str) -> None:
    """Adds an input to the current scope. `code` and `origin` come from `find_caller`."""
    index = get_index(kind, value)
    current.inputs.add(index)
    if code is not None and origins[code.co_filename] is PROJECT:
        calls.add((get_code_index(code), index))
    if origin is not PROJECT and origin is not RUNNER:
        library_reads.add((origin, index))


def get_module_file(module: Any) -> Optional[str]:
    # Any ordinary access to an attribute would make a lazy module load itself.
    if not issubclass(type(module), type(sys)):
        return None
    attributes = object.__getattribute__(module, "__dict__")
    path = attributes.get("__file__")
    # In an editable install, `__file__` may lead to the real file through a link.
    loader = attributes.get("__loader__")
    if type(loader).__module__.startswith(FINDER_PREFIXES) and hasattr(loader, "view_path"):
        path = loader.path
    return path if isinstance(path, str) else None


def list_project_modules() -> Dict[str, Any]:
    """Returns the imported modules of the project, by their files."""
    modules = {get_module_file(module): module for module in list(sys.modules.values())}
    return {path: one for path, one in modules.items() if path and get_origin(path) is PROJECT}
