"""What the supervision of pytest and of unittest share. protocol.rs has the formats."""

import json
import os
import sys
import time
from typing import Any, Dict, Iterable, List, Optional, Set, Tuple

from _envgrid_startup import (
    AFFECTED_VARIABLE,
    REPORT_DIRECTORY,
    REPORT_DIRECTORY_VARIABLE,
    is_code_directory,
)

PYTEST_PLUGIN = "_envgrid_pytest"
SUITE_VARIABLE = "ENVGRID_SUITE"
SERIAL_VARIABLE = "ENVGRID_SUITE_SERIAL"
# A runner sets this variable, so that a runner in a child process knows that it is nested.
OWNER_VARIABLE = "ENVGRID_SUPERVISOR_OWNER"
SHIM_VARIABLE = "ENVGRID_SUPERVISOR_JOB"
PINS_VARIABLE = "ENVGRID_SUPERVISOR_PINS"
PRIVATE_VARIABLES = (
    AFFECTED_VARIABLE,
    SHIM_VARIABLE,
    PINS_VARIABLE,
    "ENVGRID_SUPERVISOR_TESTED",
    REPORT_DIRECTORY_VARIABLE,
    "ENVGRID_SUPERVISOR_CODE",
    SUITE_VARIABLE,
    SERIAL_VARIABLE,
    OWNER_VARIABLE,
)
MAX_OUTPUT_LENGTH = 64 * 1024
# The last part of the name under which a failed fixture of unittest is reported.
UNITTEST_FIXTURES = ("setUpModule", "tearDownModule", "setUpClass", "tearDownClass")

encode_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
# Whether a runner is active in this process, and whether one has ever been.
is_runner_active = False
has_had_runner = False


def encode(value: object) -> bytes:
    # A lone surrogate, as in an undecodable file name, would not be valid JSON.
    return encode_json(value).encode("utf-8", "replace")


def write_json(path: str, value: object) -> None:
    with open(path + ".part", "wb") as draft:
        draft.write(encode(value))
    os.replace(path + ".part", path)


def truncate_output(text: str) -> str:
    if len(text) <= MAX_OUTPUT_LENGTH:
        return text
    # Only whole lines are kept, because half of a secret could not be masked.
    head, tail = text[: MAX_OUTPUT_LENGTH // 2], text[-MAX_OUTPUT_LENGTH // 2 :]
    return head.rsplit("\n", 1)[0] + "\n...\n" + tail.split("\n", 1)[-1]


def find_installed_versions() -> Dict[str, str]:
    """Returns the version of each distribution, from its first metadata on `sys.path`."""
    versions: Dict[str, str] = {}
    for path in sys.path:
        try:
            names = os.listdir(path or ".")
        except (OSError, TypeError):
            continue
        for name in names:
            stem, _, extension = name.rpartition(".")
            if extension in ("dist-info", "egg-info") and "-" in stem:
                package, version = stem.split("-")[:2]
                versions.setdefault(package.lower().replace(".", "_"), version)
    return versions


def find_imports(top_level_names: Set[str]) -> Iterable[Tuple[str, str]]:
    """Yields each imported top-level module among these, with its file or directory."""
    for name, module in list(sys.modules.items()):
        top_level = str(name).partition(".")[0]
        # Any ordinary access to an attribute would make a lazy module load itself.
        if top_level not in top_level_names or not issubclass(type(module), type(sys)):
            continue
        attributes = object.__getattribute__(module, "__dict__")
        path = attributes.get("__file__")
        # A module may also be registered under a name that is not its own.
        if isinstance(path, str) and attributes.get("__name__") == name:
            is_package = os.path.basename(path).startswith("__init__.")
            for _ in range(name.count(".") + is_package):
                path = os.path.dirname(path)
            yield top_level, os.path.abspath(path)


class ProcessReport:
    """The file in which one runner, worker or script describes its interpreter and its state."""

    def __init__(self, kind: str) -> None:
        self.id = f"{time.time():020.6f}-{os.getpid()}"
        self.pid = os.getpid()
        with open(os.path.join(REPORT_DIRECTORY, "modules.txt"), encoding="utf-8") as file:
            self.modules = set(file.read().split())
        self.imports: Set[Tuple[str, str]] = set()
        configuration = os.path.join(sys.prefix, "pyvenv.cfg")
        script = getattr(sys.modules.get("__main__"), "__file__", None) or (sys.argv or [""])[0]
        self.fields: Dict[str, Any] = {
            "kind": kind,
            "executable": sys.executable,
            "prefix": sys.prefix,
            "base_prefix": sys.base_prefix,
            "created": os.path.getmtime(configuration) if os.path.exists(configuration) else None,
            "version": sys.version.split()[0],
            "script": os.path.abspath(script) if os.path.isfile(script) else None,
            "search_path": [path for path in sys.path if isinstance(path, str)],
            "is_narrowed": False,
        }

    def write(self, state: str) -> None:
        # A test may fork, and the child may return through the runner.
        if os.getpid() != self.pid:
            return
        self.imports.update(find_imports(self.modules))
        self.fields.update(
            state=state, imports=sorted(self.imports), packages=find_installed_versions()
        )
        write_json(os.path.join(REPORT_DIRECTORY, f"process-{self.id}.json"), self.fields)


def report_script() -> None:
    if not has_had_runner and OWNER_VARIABLE not in os.environ:
        ProcessReport("script").write("finished")


class EventLog:
    """The file with one line for each event of a runner."""

    def __init__(self, directory: str, runner_id: str) -> None:
        path = os.path.join(directory, f"events-{runner_id}.jsonl")
        self.file = open(path, "ab", buffering=0)  # noqa: SIM115
        self.pending = bytearray()

    def add(self, kind: str, value: object) -> None:
        self.pending += encode({kind: value}) + b"\n"

    def write(self, kind: str, value: object) -> None:
        """Adds an event, and writes all pending ones, so that a crash cannot lose them."""
        self.add(kind, value)
        self.flush()

    def flush(self) -> None:
        pending, self.pending = self.pending, bytearray()
        self.file.write(pending)


class Runner:
    """One run of pytest or unittest, from the time that it takes control of the process."""

    def __init__(self, kind: str) -> None:
        global is_runner_active, has_had_runner
        is_runner_active = has_had_runner = True
        with open(os.path.join(REPORT_DIRECTORY, "request.json"), encoding="utf-8") as file:
            self.request: Dict[str, Any] = json.load(file)
        self.hidden_variables: Dict[str, str] = {}
        self.report = ProcessReport(kind)
        if self.request["is_probe"]:
            self.hide_variables()
            self.report.fields["variables"] = dict(os.environ)
            self.report.write("listed")
            os._exit(1)
        self.report.write("running")
        os.environ.setdefault(OWNER_VARIABLE, self.report.id)

    @staticmethod
    def is_outermost() -> bool:
        """Returns whether a runner that starts now was started by the step, and not by a test."""
        if is_runner_active or OWNER_VARIABLE in os.environ:
            return False
        # A process of another user cannot report anything.
        return os.access(REPORT_DIRECTORY, os.W_OK)

    def hide_variables(self) -> None:
        """Gives the tests, and the processes that they start, the variables of a bare runner."""
        shims, pins = os.environ.get(SHIM_VARIABLE), os.environ.get(PINS_VARIABLE, "")
        if shims:
            paths = os.environ.get("PATH", "").split(os.pathsep)
            self.replace_variable("PATH", os.pathsep.join(path for path in paths if path != shims))
        for name in PRIVATE_VARIABLES:
            self.replace_variable(name, "")
        plugins = os.environ.get("PYTEST_PLUGINS", "").split(",")
        self.replace_variable(
            "PYTEST_PLUGINS", ",".join(name for name in plugins if name != PYTEST_PLUGIN)
        )
        paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        if pins and pins in sys.path:
            paths = [*filter(None, paths), pins]
        self.replace_variable(
            "PYTHONPATH", os.pathsep.join(path for path in paths if not is_code_directory(path))
        )

    def replace_variable(self, name: str, value: str) -> None:
        if name in os.environ:
            self.hidden_variables.setdefault(name, os.environ.pop(name))
        if value:
            os.environ[name] = value

    def end(self, state: str) -> None:
        """Reports the final state, and lets the process start another runner."""
        global is_runner_active
        self.report.write(state)
        os.environ.update(self.hidden_variables)
        os.environ.pop(OWNER_VARIABLE, None)
        is_runner_active = False

    def select_tests(self, names: List[str]) -> Optional[Set[str]]:
        """Returns the tests to run among `names`, or None if all of them run."""
        focus, rerun = self.request["focus"], self.request["rerun"]
        if focus is not None:
            return match_tests(focus, names, ())
        # A runner that has none of the failed tests may not have started last time.
        selected = match_tests(rerun or [], names, ("::", "/"))
        if not selected or selected == set(names):
            return None
        self.report.fields["is_narrowed"] = True
        return selected


def match_tests(entries: List[str], names: List[str], separators: Tuple[str, ...]) -> Set[str]:
    """Returns the `names` that the entries stand for.

    An entry that is not the name of a test stands for all cases of its function, because the id of
    a parameter may change. It also stands for the names that continue it with one of `separators`.
    """
    listed = set(entries)
    absent = listed.difference(names)
    functions = {entry.split("[")[0] for entry in absent}
    prefixes = [entry + separator for entry in absent for separator in separators]
    for entry in absent:
        parent, separator, last_part = entry.rpartition("::")
        if separator and last_part in ("", *UNITTEST_FIXTURES):
            prefixes.append(parent + separator)
    starts = tuple(prefixes)
    return {
        name
        for name in names
        if name in listed or name.split("[")[0] in functions or name.startswith(starts)
    }
