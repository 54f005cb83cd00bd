"""Runs at the start of every Python process of a CI job or a nox session.

It gives the tests the cell's pinned versions, and sends installers and uploaders to their shims. A
shim on PATH cannot do that alone, because `python -m pip` and each new environment bypass it.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List

SHIM_DIRECTORY = os.environ["ENVGRID_SUPERVISOR_JOB"]
# The shim sets this variable when it runs the real pip.
REAL_PIP_VARIABLE = "ENVGRID_SUPERVISOR_REAL_PIP"
# The subcommands for which each program goes to its shim. An empty tuple stands for every call.
INTERCEPTED = {
    "codecov": (),
    "coveralls": (),
    "flit": ("publish",),
    "hatch": ("publish",),
    "pdm": ("publish",),
    "pip": ("install", "uninstall"),
    "poetry": ("publish",),
    "twine": ("upload", "register"),
}
# These programs start installers and tests with only some of their own variables.
LAUNCHERS = ("hatch", "nox", "pipx", "tox")


def activate_pins() -> None:
    """Puts the pinned packages before the job's own, if this is the environment of its tests."""
    pins = os.environ.get("ENVGRID_SUPERVISOR_PINS")
    if not pins:
        return
    tested = os.environ["ENVGRID_SUPERVISOR_TESTED"].split(os.pathsep)
    is_tested = [os.path.realpath(path) in tested for path in sys.path]
    if not any(is_tested):
        return
    is_site = [path.endswith("site-packages") for path in sys.path]
    sys.path.insert(is_site.index(True), pins)
    __import__("site").addsitedir(pins)


def get_shim(program: str) -> str:
    return os.path.join(SHIM_DIRECTORY, program + (".exe" if os.name == "nt" else ""))


def is_main_program(name: str) -> bool:
    """Returns whether the module `name`, which is being imported, is what the process runs."""
    program: str = getattr(sys, "argv", [""])[0]
    return program == "-m" or os.path.basename(program).startswith(name)


def intercept_import(name: str) -> None:
    if name == "_pytest":
        # Only a pytest that has loaded the supervisor can import its plugin.
        plugins = [*os.environ.get("PYTEST_PLUGINS", "").split(","), "_envgrid_pytest"]
        os.environ["PYTEST_PLUGINS"] = ",".join(filter(None, dict.fromkeys(plugins)))
    if name in INTERCEPTED and is_main_program(name) and REAL_PIP_VARIABLE not in os.environ:
        subcommands = INTERCEPTED[name]
        if not subcommands or set(subcommands) & set(sys.argv[1:]):
            run_shim(name)
    if name in LAUNCHERS and is_main_program(name):
        supervise_children()


def run_shim(program: str) -> None:
    command = [get_shim("envgrid-python"), sys.executable, program, *sys.argv[1:]]
    if os.name == "nt":
        os._exit(__import__("subprocess").call(command))
    os.execv(command[0], command)


def supervise_children() -> None:
    """Gives each child process the supervisor's variables, and the shims in place of installers."""
    popen = __import__("subprocess").Popen
    initialize = popen.__init__
    supervision = {name: value for name, value in os.environ.items() if "ENVGRID_" in name}

    def initialize_supervised(self: "Any", args: "Any", *more: "Any", **options: "Any") -> None:
        if options.get("env") is not None:
            options["env"] = add_supervision(options["env"], supervision)
        if isinstance(args, (list, tuple)) and args:
            args = redirect_installer(list(args))
        initialize(self, args, *more, **options)

    popen.__init__ = initialize_supervised


def add_supervision(variables: "Dict[str, str]", supervision: "Dict[str, str]") -> "Dict[str, str]":
    code = supervision["ENVGRID_SUPERVISOR_CODE"]
    others = variables.get("PYTHONPATH", "").split(os.pathsep)
    paths = [code, *(path for path in others if path and path != code)]
    return {**variables, **supervision, "PYTHONPATH": os.pathsep.join(paths)}


def redirect_installer(command: "List[Any]") -> "List[Any]":
    if os.path.basename(str(command[0])) in ("uv", "uv.exe"):
        return [get_shim("uv"), *command[1:]]
    # With -I, Python ignores PYTHONPATH, and so would not load this module.
    if command[1:4] == ["-I", "-m", "pip"]:
        return [command[0], *command[2:]]
    return command
