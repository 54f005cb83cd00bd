"""Records which modules import which, and makes the code that imports run an input of all tests.

Nothing here wraps an import, because some programs count the frames of an `ImportError`.
"""

import opcode
import sys
from typing import Any, Callable, Dict, Iterator, List, Optional, Set, Tuple

import _envgrid_effects as effects
import _envgrid_inputs as inputs
from _envgrid_calls import enter_scope, is_main_thread
from _envgrid_inputs import PROJECT, RUNNER, STANDARD_LIBRARY, get_frame, get_origin

BOOTSTRAP: Any = sys.modules["_frozen_importlib"]
IMPORT_NAME = opcode.opmap["IMPORT_NAME"]
IMPORT_FUNCTIONS = ("__import__", "import_module", "importorskip")

# The code objects that were seen to import a module, by their file, their line and its name.
observed_imports: Dict[Tuple[str, int, str], Any] = {}
# These are called after each import that was not caused by another.
listeners: List[Callable[[], None]] = []
is_collecting = False


def add_import(name: str) -> bool:
    """Records the import of `name`. Returns `False` if the runner itself has asked for it."""
    frame: Any = get_frame(1)
    while frame is not None and frame.f_code.co_name != "pytest_make_collect_report":
        code = frame.f_code
        if get_origin(code.co_filename) not in (STANDARD_LIBRARY, RUNNER):
            observed_imports[code.co_filename, code.co_firstlineno, name] = code
            return True
        frame = frame.f_back
    return False


class ImportLock(BOOTSTRAP._ModuleLockManager):  # type: ignore[misc]
    """The lock that importlib holds while it loads a module."""

    previous_scope: Optional[inputs.Scope] = None
    code_count: Optional[int] = None

    def __enter__(self) -> None:
        super().__enter__()
        # The import of a test module stays in the scope of its collection.
        is_test_module = not add_import(self._name) and is_collecting
        is_shared = inputs.current in (inputs.shared, inputs.late_imports)
        if is_test_module or is_shared or self._name in sys.modules:
            return
        if is_main_thread():
            self.previous_scope = enter_scope(
                inputs.shared if is_collecting else inputs.late_imports
            )
        else:
            self.code_count = len(inputs.project_code)

    def __exit__(self, *args: Any) -> None:
        super().__exit__(*args)
        if self.previous_scope is not None:
            enter_scope(self.previous_scope)
            for listener in listeners:
                listener()
        elif self.code_count not in (None, len(inputs.project_code)):
            # The calls of this thread cannot be told from those of the test.
            inputs.late_imports.parents.add(inputs.current)


def list_possible_imports(code: Any, package: str) -> Iterator[str]:
    """Yields the names of the modules that `code` may import. A repeated import raises no event."""
    names = code.co_names if IMPORT_NAME in code.co_code[::2] else ()
    if any(name in code.co_names for name in IMPORT_FUNCTIONS):
        names += tuple(value for value in code.co_consts if isinstance(value, str))
    yield from names
    parts = package.split(".") if package else []
    bases = [".".join(parts[: index + 1]) for index in range(len(parts))]
    bases += [
        f"{base}.{name}" for base in bases for name in names if f"{base}.{name}" in sys.modules
    ]
    for base in [*bases, *names] if get_origin(code.co_filename) is PROJECT else ():
        if base in sys.modules:
            yield from (f"{base}.{name}" for name in names if f"{base}.{name}" in sys.modules)


def get_module_index(path: Optional[str], name: str) -> int:
    """Returns the input that stands for the module `name` in the file `path`."""
    if path is not None and get_origin(path) is PROJECT:
        return inputs.get_index("importer", path)
    return inputs.get_index("package", name.partition(".")[0])


def list_dependencies() -> Set[Tuple[int, int]]:
    """Returns pairs of inputs, of which the first has imported the second."""
    modules = inputs.list_project_modules()
    imports = [(code, name) for (_, _, name), code in list(observed_imports.items())]
    for code in [*inputs.project_code.values(), *inputs.library_code.values()]:
        package = getattr(modules.get(code.co_filename), "__package__", None) or ""
        imports += [(code, name) for name in list_possible_imports(code, package)]
    pairs = set()
    for code, name in imports:
        if name.partition(".")[0] not in sys.modules:
            continue
        origin = get_origin(code.co_filename)
        is_test = origin is PROJECT and code.co_name.startswith("test")
        importer = (
            inputs.get_code_index(code) if is_test else get_module_index(code.co_filename, origin)
        )
        while name:
            if name in sys.modules:
                pairs.add(
                    (importer, get_module_index(inputs.get_module_file(sys.modules[name]), name))
                )
            name = name.rpartition(".")[0]
    return {(importer, imported) for importer, imported in pairs if importer != imported}


def start() -> None:
    """Starts all recording. pytest has not been imported yet."""
    # This code may have read any file or variable already.
    if inputs.list_project_modules():
        inputs.shared.inputs.add(inputs.get_index("opaque", ""))
    effects.replace(BOOTSTRAP, "_ModuleLockManager", ImportLock)
    # `import_module` calls this function first, also for a module that is already loaded.
    effects.observe(BOOTSTRAP, "_sanity_check", lambda _frame, name, *_: add_import(name))
    effects.start()
