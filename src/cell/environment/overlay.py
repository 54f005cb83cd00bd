"""Adds the files that a cell's build wrote to an editable install.

The project's modules come from the checkout, but the build ran in a copy. This import hook finds
the modules that the build wrote, and prefers them to any file of the same name in the checkout.

A module may also look for built files beside its own `__file__`. Such a module gets a `__file__` in
the view: a tree of links that merges the checkout with the built files. Its code object still names
the checkout, and so do tracebacks and coverage.

envgrid appends a call of `install`, and a `.pth` file imports the module whenever Python starts. It
therefore imports only modules that are already loaded by then.
"""

import _frozen_importlib as bootstrap
import _frozen_importlib_external as external
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator, List, Optional, Sequence, Set

REPARSE_POINT = 0x400


def is_link(path: str) -> bool:
    """Returns whether `path` is a symbolic link or a Windows junction."""
    try:
        attributes = getattr(os.lstat(path), "st_file_attributes", 0)
    except OSError:
        return False
    return bool(attributes & REPARSE_POINT) or os.path.islink(path)


def remove_entry(path: str) -> None:
    try:
        if os.name == "nt" and os.path.isdir(path):
            os.rmdir(path)
        else:
            os.unlink(path)
    except OSError:
        pass  # Another process of the cell was first.


def list_names(directory: str) -> "List[str]":
    try:
        return os.listdir(directory)
    except OSError:
        return []


def list_parents(path: str) -> "Iterator[str]":
    while path:
        path = os.path.dirname(path)
        yield path


def copy_file(original: str, copy: str) -> None:
    """Replaces `copy` atomically, unless it is already a copy of the current `original`."""
    expected = os.stat(original)
    if os.path.isfile(copy) and not is_link(copy):
        actual = os.stat(copy)
        if (actual.st_size, actual.st_mtime_ns) == (expected.st_size, expected.st_mtime_ns):
            return
    temporary = copy + "." + os.urandom(6).hex()
    with open(original, "rb") as source, open(temporary, "wb") as target:
        target.write(source.read())
    os.utime(temporary, ns=(expected.st_atime_ns, expected.st_mtime_ns))
    os.replace(temporary, copy)


def link_entry(original: str, link: str) -> None:
    try:
        if os.name != "nt":
            os.symlink(original, link)
        elif os.path.isdir(original):
            __import__("_winapi").CreateJunction(original, link)
        else:
            copy_file(original, link)
    except OSError:
        pass  # Another process of the cell was first, or has the file open.


class SourceLoader(external.SourceFileLoader):
    """Loads a module from its real file, and its resources from the view."""

    view_path = ""

    def exec_module(self, module: "Any") -> None:
        # coverage.py locates each source file once, by the first `__file__` that it sees.
        exec(compile("", self.path, "exec"), {"__file__": self.path, "__name__": self.name})
        super().exec_module(module)

    def get_resource_reader(self, name: "Any" = None) -> "Any":
        loader: Any = external.SourceFileLoader(self.name, self.view_path)
        return loader.get_resource_reader(self.name)


class Overlay:
    """A meta path finder. Each `path` in this class is relative to `source`, `built` and `view`."""

    def __init__(self, settings: "Any", top_level_names: "List[str]") -> None:
        self.source: str = settings["source"]
        self.copy: str = settings["copy"]
        self.built: str = settings["built"]
        self.view: str = settings["view"]
        self.top_level_names = set(top_level_names)
        # Whether a package has built files that are not modules.
        self.has_data: bool = settings["has_data"]
        self.outputs: Set[str] = set(settings["outputs"])
        self.directories = {parent for path in self.outputs for parent in list_parents(path)}
        self.active_names: Set[str] = set()
        self.updated_directories: Set[str] = set()

    def invalidate_caches(self) -> None:
        self.updated_directories.clear()

    def find_spec(
        self, name: str, search_path: "Optional[Sequence[str]]" = None, target: "Any" = None
    ) -> "Any":
        if name.partition(".")[0] not in self.top_level_names or name in self.active_names:
            return None
        self.active_names.add(name)
        try:
            spec = self.ask_other_finders(name, search_path, target)
            built_spec = self.find_built_spec(name, search_path, spec)
            return self.adjust_spec(built_spec or self.skip_stale_extension(spec))
        finally:
            self.active_names.discard(name)

    def ask_other_finders(self, name: str, search_path: "Any", target: "Any") -> "Any":
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, search_path, target)
                if spec is not None:
                    return spec
        return None

    def to_relative(self, location: str) -> "Optional[str]":
        """Returns the path of a directory of the checkout or of the built files, or else `None`."""
        for candidate in (os.path.abspath(location), os.path.realpath(location)):
            for root in (self.built, self.view, self.copy, self.source):
                if os.path.normcase(candidate + os.sep).startswith(os.path.normcase(root + os.sep)):
                    return candidate[len(root) + 1 :]
        return None

    def find_built_spec(self, name: str, search_path: "Any", spec: "Any") -> "Any":
        """Returns the spec of the built module that takes the place of `spec`, if there is one."""
        tail = name.rpartition(".")[2]
        entries = sys.path if search_path is None else search_path
        locations = [entry for entry in entries if isinstance(entry, str)]
        directories = [self.to_relative(location) for location in locations]
        stems = [
            os.path.join(directory, tail) for directory in directories if directory is not None
        ]
        candidates = [path for stem in stems for path in (os.path.join(stem, "__init__"), stem)]
        if spec is not None and spec.has_location:
            directory = self.to_relative(os.path.dirname(spec.origin))
            if directory is None:
                return None  # The module is not one of the project's.
            if spec.submodule_search_locations is not None:
                candidates = [os.path.join(directory, "__init__")]
            else:
                candidates.insert(0, os.path.join(directory, tail))
        elif spec is not None and spec.submodule_search_locations is None:
            return None  # The module is built into Python.

        for candidate in candidates:
            for suffix in [*external.EXTENSION_SUFFIXES, ".py"]:
                if candidate + suffix in self.outputs:
                    return self.create_spec(name, candidate, suffix)
        namespaces = [stem for stem in stems if stem in self.directories]
        if not namespaces or (spec is not None and spec.has_location):
            return None
        locations = list(spec.submodule_search_locations) if spec is not None else []
        spec = bootstrap.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = locations + [
            os.path.join(self.built, stem) for stem in namespaces
        ]
        return spec

    def skip_stale_extension(self, spec: "Any") -> "Any":
        """Replaces an extension in the checkout with its Python source, if that is newer."""
        if spec is None or not isinstance(spec.loader, external.ExtensionFileLoader):
            return spec
        directory, name = os.path.split(spec.origin)
        source = os.path.join(directory, name.partition(".")[0] + ".py")
        if self.to_relative(directory) is None or not os.path.isfile(source):
            return spec
        if os.path.getmtime(source) <= os.path.getmtime(spec.origin):
            return spec
        return external.spec_from_file_location(spec.name, source)

    def create_spec(self, name: str, stem: str, suffix: str) -> "Any":
        location = os.path.join(self.built, stem + suffix)
        if suffix != ".py":
            # An extension finds its shared libraries relative to where it was built.
            location = os.path.realpath(location)
        spec: Any = external.spec_from_file_location(name, location)
        if os.path.basename(stem) == "__init__":
            spec.submodule_search_locations = [
                os.path.join(root, os.path.dirname(stem)) for root in (self.source, self.built)
            ]
        return spec

    def adjust_spec(self, spec: "Any") -> "Any":
        """Lets a Python module of the project see the built files around it."""
        if spec is None or type(spec.loader) is not external.SourceFileLoader:
            return spec
        directory = self.to_relative(os.path.dirname(spec.origin))
        if directory is None:
            return spec
        locations = spec.submodule_search_locations
        if locations is not None and directory in self.directories:
            expected = [os.path.join(root, directory) for root in (self.source, self.built)]
            # `pkgutil.iter_modules` lists these directories.
            locations.extend(entry for entry in expected if entry not in locations)
        # In a read-only cache, the module keeps its `__file__` in the checkout.
        if os.access(os.path.dirname(self.view), os.W_OK):
            self.move_to_view(spec, directory)
        return spec

    def move_to_view(self, spec: "Any", directory: str) -> None:
        names = {os.path.basename(path) for path in self.outputs}
        with open(spec.origin, encoding="latin-1") as file:
            code = file.read()
        uses_file = "__file__" in code
        may_need_output = any(not name.endswith((".py", ".pyi")) or name in code for name in names)
        if not (self.has_data or (uses_file and may_need_output)):
            return
        self.update_view("", {directory, *list_parents(directory)})
        location = os.path.join(self.view, directory, os.path.basename(spec.origin))
        if uses_file and ("resolve(" in code or "realpath(" in code):
            # A link would resolve to the checkout, which does not have the built files.
            copy_file(spec.origin, location)
        if os.path.exists(location):
            spec.loader = SourceLoader(spec.name, spec.origin)
            spec.loader.view_path = spec.origin = location

    def update_view(self, directory: str, required: "Set[str]") -> None:
        """Brings a directory of the view up to date, with the directories below it.

        A directory is a link to the checkout unless it is in `required`, or has built files or
        modules that may look for them.
        """
        view = os.path.join(self.view, directory)
        # Another process may create the link again between the two calls.
        for _ in range(10):
            if is_link(view):
                remove_entry(view)
            os.makedirs(view, exist_ok=True)
            if not is_link(view):
                break
        else:
            # Nothing may be written through a link, which leads into the checkout.
            raise FileExistsError(view)
        if directory in self.updated_directories:
            for path in required:
                if path and os.path.dirname(path) == directory:
                    self.update_view(path, required)
            return

        originals = {}
        for root in (self.source, self.built):
            for name in list_names(os.path.join(root, directory)):
                originals[name] = os.path.join(root, directory, name)
        originals.pop("__pycache__", None)
        present = set(list_names(view))
        for name in present.difference(originals):
            entry = os.path.join(view, name)
            if is_link(entry) or name.endswith(".py") or os.name == "nt":
                remove_entry(entry)
        is_package = "__init__.py" in originals
        for name, original in originals.items():
            path, entry = os.path.join(directory, name), os.path.join(view, name)
            if (
                path in required
                or path in self.directories
                or (is_package and os.path.isfile(os.path.join(original, "__init__.py")))
                or (os.path.isdir(entry) and not is_link(entry))
            ):
                self.update_view(path, required)
            elif name not in present:
                link_entry(original, entry)
            elif not is_link(entry) and os.path.isfile(original):
                refresh = link_entry if os.name == "nt" else copy_file
                refresh(original, entry)
        self.updated_directories.add(directory)


def install(settings: "Any", top_level_names: "List[str]") -> None:
    finder: Any = Overlay(settings, top_level_names)
    sys.meta_path.insert(0, finder)
