"""Calls nox to list the sessions of a noxfile, or to run one. nox.rs has the formats."""

import importlib
import inspect
import json
import math
import os
import re
import sys
import traceback
from typing import Any, Dict, List

SKIPPED_EXIT_CODE = 75
# The plugins that a noxfile may import without declaring them.
PLUGINS = ("nox-poetry", "nox-uv")
PACKAGE_NAMES = {"yaml": "pyyaml"}


def import_nox(name: str) -> Any:
    return importlib.import_module(f"nox.{name}")


def normalize_name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def find_requirement(module: str) -> List[str]:
    """Returns the project's requirement that provides `module`, if it declares one."""
    pyproject = import_nox("project").load_toml("pyproject.toml", missing_ok=True)
    tables = [
        pyproject.get("dependency-groups", {}),
        pyproject.get("project", {}).get("optional-dependencies", {}),
    ]
    lines = [line for table in tables for lines in table.values() for line in lines]
    name = PACKAGE_NAMES.get(module, normalize_name(module))
    candidates = [line for line in [*lines, *PLUGINS] if isinstance(line, str)]
    return [line for line in candidates if normalize_name(line) == name][:1]


def limit_parameters(max_count: int) -> None:
    """Makes `nox.parametrize` fail before it builds more than `max_count` combinations."""
    module = import_nox("_parametrize")
    update = module.update_param_specs

    def update_within_limit(specs: Any, new_specs: Any) -> Any:
        if math.prod([len(specs or [0]), len(new_specs)]) > max_count:
            raise ValueError(f"a session has more than {max_count} combinations of parameters")
        return update(specs, new_specs)

    module.update_param_specs = update_within_limit


def describe_session(session: Any, is_default: bool, functions: List[str]) -> Dict[str, Any]:
    python = session.func.python
    function = inspect.unwrap(session.func)
    tags = [tag for tag in session.tags if tag not in functions]
    return {
        "name": session.friendly_name,
        "function": session.name,
        "labels": [session.name, *session.signatures, *tags],
        "python": python if isinstance(python, str) else None,
        "line": getattr(getattr(function, "__code__", None), "co_firstlineno", 1),
        "is_default": is_default,
    }


def list_sessions(noxfile: str, installed: List[str]) -> Dict[str, Any]:
    script = import_nox("project").load_toml(noxfile, missing_ok=True)
    missing = [line for line in script.get("dependencies", []) if line not in installed]
    if missing:
        return {"requirements": missing}
    sys.argv[1:] = ["--noxfile", noxfile, "--list"]
    tasks, config = import_nox("tasks"), import_nox("_options").options.parse_args()
    module = tasks.load_nox_module(config)
    if isinstance(module, int):
        sys.exit(module)
    manifest = tasks.discover_manifest(tasks.merge_noxfile_options(module, config), config)
    everything = [session for session, _ in manifest.list_all_sessions()]
    config.no_dependencies = True
    if everything and isinstance(tasks.filter_manifest(manifest, config), int):
        sys.exit(1)
    defaults = list(manifest)
    functions = [session.name for session in everything]
    ordered = defaults + [session for session in everything if session not in defaults]
    sessions = [describe_session(session, session in defaults, functions) for session in ordered]
    return {"sessions": [sessions, bool(config.error_on_missing_interpreters)]}


def describe_error(error: Exception, noxfile: str, installed: List[str]) -> Dict[str, Any]:
    message = f"{type(error).__name__}: {error}"
    if isinstance(error, ModuleNotFoundError):
        missing = find_requirement((error.name or "").partition(".")[0])
        if missing and missing[0] not in installed:
            return {"requirements": missing}
        message += "; list its package under `dependencies` in a `# /// script` block"
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == os.path.realpath(noxfile)]
    line = (lines or [getattr(error, "lineno", 1)])[-1]
    return {"error": f"{os.path.basename(noxfile)}:{line}: {message}"}


def run_sessions() -> None:
    sessions, tasks = import_nox("sessions"), import_nox("tasks")
    # The cell gets environments of its own, and leaves those of the user's nox alone.
    get_directory = sessions.EnvRunner.envdir.fget
    suffix = os.environ.get("ENVGRID_NOX_SUFFIX", "") + ".envgrid"
    sessions.EnvRunner.envdir = property(lambda runner: get_directory(runner) + suffix)
    reduce = tasks.final_reduce

    def final_reduce(results: List[Any], global_config: Any) -> Any:
        is_skipped = [result.status == sessions.Status.SKIPPED for result in results]
        return SKIPPED_EXIT_CODE if all(is_skipped) else reduce(results, global_config)

    tasks.final_reduce = final_reduce
    sys.argv[1:2] = ["--script-mode=none", "--reuse-venv=never"]
    import_nox("_cli").main()


def main() -> None:
    # Under nox, the working directory is not on the search path.
    del sys.path[0]
    sys.argv[0] = "nox"
    if sys.argv[1] == "run":
        run_sessions()
        return
    noxfile, answer_file, max_count, *installed = sys.argv[2:]
    limit_parameters(int(max_count))
    try:
        answer = list_sessions(noxfile, installed)
    except Exception as error:
        answer = describe_error(error, noxfile, installed)
    with open(answer_file, "w", encoding="utf-8") as file:
        json.dump(answer, file)


if __name__ == "__main__":
    main()
