"""Compiles the installed modules that a project imports, directly or not, without running them.

The arguments are SITE_PACKAGES and PROJECT. The modules come in the opposite order to Python's own,
so that this process and the tests do different work until they meet.
"""

import dis
import importlib.machinery
import importlib.util
import itertools
import os
import re
import sys
import warnings
from types import CodeType
from typing import Any, Iterator, Optional, Set

MAX_PROJECT_FILES = 500
IMPORT = re.compile(rb"^(?:from|import) +(\w[\w.]*)", re.MULTILINE)


def project_files(project: str) -> Iterator[str]:
    for folder, folders, files in os.walk(project):
        is_environment = "pyvenv.cfg" in files
        folders[:] = [name for name in folders if not name.startswith(".") and not is_environment]
        yield from (os.path.join(folder, name) for name in files if name.endswith(".py"))


def project_imports(project: str) -> Iterator[str]:
    for path in itertools.islice(project_files(project), MAX_PROJECT_FILES):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                yield from (name.decode() for name in IMPORT.findall(file.read()))


def imports(code: CodeType, package: str) -> Iterator[str]:
    """Yields the modules that the top level of a module imports, apart from those for typing."""
    # Python loads the level and the names as constants, just before it imports.
    level: Any = 0
    names: Any = None
    resume = 0
    previous = None
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if previous == "TYPE_CHECKING" and "JUMP" in instruction.opname:
            resume = value
        if instruction.opname == "IMPORT_NAME" and instruction.offset >= resume:
            parent = importlib.util.resolve_name("." * level + value, package)
            yield parent
            yield from (f"{parent}.{name}" for name in names or ())
        elif instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            level, names = names, value
        if instruction.opname not in ("TO_BOOL", "EXTENDED_ARG"):
            previous = value


def find_source(site: str, module: str) -> Optional[str]:
    path = os.path.join(site, *module.split("."))
    candidates = (os.path.join(path, "__init__.py"), path + ".py")
    return next(filter(os.path.isfile, candidates), None)


def main(site: str, project: str) -> None:
    if hasattr(os, "nice"):
        os.nice(19)
    # A module that warns when compiled is left to the tests, which may treat that as an error.
    warnings.simplefilter("error")
    pending = ["pytest", *project_imports(project)]
    seen: Set[str] = set()
    while pending:
        module = pending.pop()
        if not module or module in seen:
            continue
        seen.add(module)
        parent = module.rpartition(".")[0]
        pending.append(parent)
        source = find_source(site, module)
        if source is None:
            continue
        try:
            # The loader writes the bytecode, or reads it if it is already there.
            code = importlib.machinery.SourceFileLoader(module, source).get_code(module)
            package = module if source.endswith("__init__.py") else parent
            pending.extend(imports(code, package) if code else ())
        except Exception:
            continue


main(*sys.argv[1:])
