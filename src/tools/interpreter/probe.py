"""Prints a JSON description of the interpreter that runs this script.

The script must run on Python 3.6. envgrid takes a SyntaxError to mean that an interpreter is older.
"""

import glob
import importlib
import json
import os
import platform
import struct
import sys
import sysconfig
from typing import Any, Dict, Optional, Tuple

# These sysconfig variables help envgrid to find the interpreter's library.
CONFIG_VARIABLES = (
    "LIBDIR",
    "LIBPL",
    "LDLIBRARY",
    "INSTSONAME",
    "LIBRARY",
    "LDVERSION",
    "MULTIARCH",
    "PYTHONFRAMEWORKPREFIX",
)


def abi() -> str:
    """Returns the ABI field of this interpreter's wheel tags, such as `cp313t`."""
    if sys.implementation.name == "cpython":
        flags = getattr(sys, "abiflags", None)
        if flags is None:
            # Python on Windows may not have `sys.abiflags`.
            if sysconfig.get_config_var("Py_GIL_DISABLED"):
                flags = "t"
            elif sys.version_info < (3, 8):
                flags = "m"
            else:
                flags = ""
        return f"cp{sys.version_info[0]}{sys.version_info[1]}{flags}"
    fields = str(sysconfig.get_config_var("EXT_SUFFIX")).split(".")[1].split("-")
    return "_".join(fields[: 2 if sys.implementation.name == "pypy" else 3])


def architecture() -> str:
    """Returns the architecture of the interpreter, which may differ from that of the machine."""
    if sys.platform == "win32":
        return {"win32": "x86"}.get(sysconfig.get_platform(), sysconfig.get_platform()[4:])
    machine = platform.machine()
    is_32_bit = struct.calcsize("P") == 4
    if is_32_bit:
        return {"x86_64": "i686", "aarch64": "armv7l"}.get(machine, machine)
    return machine


def system() -> Optional[Tuple[str, int, int]]:
    """Returns the C library or the macOS release, which decides which wheels are compatible."""
    if sys.platform == "win32":
        return None
    try:
        if sys.platform == "darwin":
            name, version = "macos", platform.mac_ver()[0] + ".0"
        else:
            name, version = str(os.confstr("CS_GNU_LIBC_VERSION")).split()
        major, minor = version.split(".")[:2]
        # macOS 11 and later report version 10.16 to programs that were built for older releases.
        return ("macos", 11, 0) if version.startswith("10.16") else (name, int(major), int(minor))
    except (OSError, ValueError):
        return ("musl", 1, 2)


def markers() -> Dict[str, str]:
    """Returns the values of the environment markers (PEP 508)."""
    return {
        "implementation_name": sys.implementation.name,
        "implementation_version": "{}.{}.{}".format(*sys.implementation.version),
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": platform.release(),
        "platform_system": platform.system(),
        "platform_version": platform.version(),
        "python_full_version": platform.python_version(),
        "python_version": "{}.{}".format(*sys.version_info),
        "sys_platform": sys.platform,
    }


def bundled_pip() -> Optional[str]:
    """Returns the path of the pip wheel that comes with the interpreter, if there is one."""
    folders = [
        sysconfig.get_config_var("WHEEL_PKG_DIR"),
        os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled"),
    ]
    wheels = (
        wheel
        for folder in folders
        if folder
        for wheel in glob.glob(glob.escape(folder) + "/pip-*.whl")
    )
    return next(wheels, None)


def require_distutils() -> None:
    """Exits if uv could not use this interpreter, as when Debian's distutils is not installed."""
    if sys.version_info[:2] < (3, 10):
        try:
            importlib.import_module("distutils.dist")
        except ImportError:
            sys.exit("it lacks distutils, which uv needs; install the package python3-distutils")


def describe() -> Dict[str, Any]:
    in_venv = sys.prefix != sys.base_prefix
    return {
        "executable": getattr(sys, "_base_executable", sys.executable)
        if in_venv
        else sys.executable,
        "prefix": sys.base_prefix,
        "include": sysconfig.get_path("include"),
        "config": {name: str(sysconfig.get_config_var(name) or "") for name in CONFIG_VARIABLES},
        "bundled_pip": bundled_pip(),
        "target": {
            "implementation": sys.implementation.name,
            "version": platform.python_version().rstrip("+"),
            "abi": abi(),
            "platform": {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux"),
            "arch": architecture(),
            "system": system(),
            "markers": markers(),
        },
    }


require_distutils()
print(json.dumps(describe()))
