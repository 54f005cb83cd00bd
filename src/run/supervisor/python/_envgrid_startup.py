"""Runs at the start of every Python process of a step, and waits for a test runner.

Every process pays for this module, so it imports only what the interpreter has already loaded.
"""

import _imp
import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Optional

CODE_DIRECTORY = os.path.dirname(os.path.abspath(__file__))
REPORT_DIRECTORY_VARIABLE = "ENVGRID_SUPERVISOR"
REPORT_DIRECTORY = os.environ.get(REPORT_DIRECTORY_VARIABLE, "")
AFFECTED_VARIABLE = "ENVGRID_SUPERVISOR_AFFECTED"
MACHINERY = sys.modules["_frozen_importlib_external"]
PATH_FINDER = MACHINERY.PathFinder


def is_code_directory(path: str) -> bool:
    return os.path.normcase(path) == os.path.normcase(CODE_DIRECTORY)


def import_original_sitecustomize() -> None:
    """Imports the `sitecustomize` module that envgrid's own has shadowed, if there is one."""
    if PATH_FINDER.find_spec("sitecustomize") is not None:
        del sys.modules["sitecustomize"]
        __import__("sitecustomize")


def hide_from_coverage(code: "Any") -> None:
    """Gives `code` the name of no real file, so that coverage.py leaves it out of its totals."""
    getattr(_imp, "_fix_co_filename", lambda *_: None)(code, "<envgrid>")


class Loader(MACHINERY.SourceFileLoader):  # type: ignore[name-defined,misc]
    def exec_module(self, module: "Any") -> None:
        code = self.get_code(module.__name__)
        hide_from_coverage(code)
        del module.__file__
        exec(code, vars(module))


class Finder:
    """Finds the supervisor's modules, and patches `unittest` when it is imported."""

    def find_spec(self, name: str, path: "Any" = None, _: "Any" = None) -> "Optional[ModuleSpec]":
        spec: "Any" = None
        if path is None and hasattr(sys.modules.get("_envgrid_job"), "intercept_import"):
            sys.modules["_envgrid_job"].intercept_import(name)
        if name.startswith("_envgrid_"):
            spec = PATH_FINDER.find_spec(name, [CODE_DIRECTORY])
            if spec is not None:
                spec.loader = Loader(name, spec.origin)
        elif name == "_pytest" and AFFECTED_VARIABLE in os.environ:
            start_recording()
        elif name == "unittest":
            spec = PATH_FINDER.find_spec(name, path)
            if spec is not None:
                patch_unittest_after_import(spec.loader)
        return spec  # type: ignore[no-any-return]

    def invalidate_caches(self) -> None:
        pass


def start_recording() -> None:
    """Records the inputs of the tests, unless another tool has the means for it in use."""
    if "_envgrid_imports" not in sys.modules:
        with __import__("contextlib").suppress(ImportError, ValueError):
            __import__("_envgrid_imports").start()


def patch_unittest_after_import(loader: "Any") -> None:
    def exec_module(module: "Any") -> None:
        del loader.exec_module
        loader.exec_module(module)
        __import__("_envgrid_unittest").patch(module)

    loader.exec_module = exec_module


def report_script() -> None:
    """Reports a process without a test runner, if it has imported a module of the project."""
    if "pip._internal.commands.install" in sys.modules:
        # pip forbids imports once it has started to install.
        return
    try:
        with open(os.path.join(REPORT_DIRECTORY, "modules.txt"), "rb") as file:
            modules = file.read().decode().split()
        if any(name in sys.modules for name in modules):
            __import__("_envgrid_runner").report_script()
    except (OSError, ImportError):
        # The process has outlived its step, or has changed its user or its import system.
        pass


hide_from_coverage(sys._getframe().f_code)
del __file__
sys.path[:] = [path for path in sys.path if not is_code_directory(path)]
if REPORT_DIRECTORY:
    sys.meta_path.insert(0, Finder())
    atexit.register(report_script)
    if "ENVGRID_SUPERVISOR_JOB" in os.environ:
        __import__("_envgrid_job").activate_pins()
    if "unittest" in sys.modules:
        __import__("_envgrid_unittest").patch(sys.modules["unittest"])
