"""Imports the given modules, and writes a report about the first one that fails.

The arguments are REPORT_FILE MODULE... The report is rewritten before each import, so that it names
the module even if the interpreter crashes.
"""

import errno
import importlib
import json
import os
import re
import sys
import traceback
from typing import Any, Dict


def describe(error: BaseException) -> Dict[str, Any]:
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        files.append(error.filename)
    path = getattr(error, "path", "")
    # The message is stored in locks, which should not contain this machine's paths.
    text = str(error).replace(f" ({path})", "")
    text = text.replace(sys.prefix, "<env>").replace(sys.base_prefix, "<python>")
    lines = [line for line in text.splitlines() if line.strip()]
    named = re.findall(r"(?:module|from) '([\w.]+)'", str(error))
    if isinstance(error, ImportError) and error.name:
        named.insert(0, error.name)
    return {
        "message": ": ".join([type(error).__name__] + lines[:1]),
        "files": files,
        "named": named,
        "missing": error.name if isinstance(error, ModuleNotFoundError) else None,
        "disk_is_full": os.strerror(errno.ENOSPC) in text,
    }


def main(report: str, *modules: str) -> None:
    def write(**fields: Any) -> None:
        with open(report, "w", encoding="utf-8") as file:
            json.dump(fields, file)

    for module in modules:
        write(module=module)
        try:
            importlib.import_module(module)
        except BaseException as error:
            write(module=module, **describe(error))
            os._exit(1)
    os.remove(report)
    # Exit immediately, without waiting for threads or exit handlers that an import added.
    os._exit(0)


main(*sys.argv[1:])
