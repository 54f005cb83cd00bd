"""Calls one hook of a project's build backend (PEP 517 and PEP 660).

It runs in the project's folder. Its one argument is a request as JSON, and it writes its answer
to `answer.json` in the request's output folder.
"""

import functools
import glob
import importlib
import json
import os
import sys
from typing import Any, Dict


def read_metadata(backend: Any, folder: str, settings: Any) -> str:
    if hasattr(backend, "prepare_metadata_for_build_wheel"):
        backend.prepare_metadata_for_build_wheel(folder, settings)
        path = glob.glob(glob.escape(folder) + "/*.dist-info/METADATA")[0]
        with open(path, encoding="utf-8") as file:
            return file.read()
    # This import is slow, and few backends need it.
    import zipfile

    with zipfile.ZipFile(os.path.join(folder, backend.build_wheel(folder, settings))) as wheel:
        name = next(
            name
            for name in wheel.namelist()
            if name.endswith(".dist-info/METADATA") and name.count("/") == 1
        )
        return wheel.read(name).decode("utf-8")


def call(backend: Any, hook: str, folder: str, settings: Any) -> Any:
    if hook == "metadata":
        return read_metadata(backend, folder, settings)
    if hook.startswith("get_requires_"):
        return list(getattr(backend, hook)(settings)) if hasattr(backend, hook) else []
    if not hasattr(backend, hook):
        sys.exit("The build backend has no `" + hook + "` hook.")
    return os.path.join(folder, getattr(backend, hook)(folder, settings))


def main(request: Dict[str, Any]) -> None:
    # The first entry is the folder of this script.
    sys.path[:1] = [os.path.abspath(path) for path in request["backend_path"]]
    del sys.argv[1:]
    module, _, attributes = request["backend"].partition(":")
    backend = functools.reduce(
        getattr, filter(None, attributes.split(".")), importlib.import_module(module)
    )
    folder = request["output"]
    answer = call(backend, request["hook"], folder, request["config_settings"] or None)
    with open(os.path.join(folder, "answer.json"), "w", encoding="utf-8") as file:
        json.dump(answer, file)


# A backend may start worker processes, which import this file again.
if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
