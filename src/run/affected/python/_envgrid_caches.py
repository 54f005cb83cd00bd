"""Finds the state that outlives a test, in which one test may cache a result for another.

A test that gets a cached result does not call the functions that computed it. This module copies
the containers that the project's modules hold, and reports the names of those that change.
"""

import _thread
import collections
import contextlib
import functools
import operator
import time
import types
from typing import Any, Dict, Iterable, List, Set, Tuple

import _envgrid_inputs as inputs
from _envgrid_inputs import PROJECT, get_origin

MAX_DEPTH, MAX_LIBRARY_DEPTH = 6, 2
# Only this many values of a container are searched for other containers.
MAX_VALUES = 200
# The state is compared between tests for at most this share of the time.
CHECK_SHARE = 0.01
ATOMS = {type(None), bool, int, float, str, bytes, types.BuiltinFunctionType, types.ModuleType}
IGNORED_MODULES = ("logging", "_pytest", "typing", "re", "_envgrid")
SEQUENCES = (list, set, collections.deque, tuple, frozenset)
WRAPPERS = {
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    types.MethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
}
LRU_CACHE = type(functools.lru_cache()(abs))
NATIVE_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)
# The start of the name of a parameter. outline.rs has the same constant.
PARAMETER_PREFIX = "$"
MISSING = object()

get_time = time.monotonic


def get_attributes(value: Any) -> Any:
    """Returns the attributes of `value`, without running any code of its class."""
    if issubclass(type(value), type):
        return vars(type)["__dict__"].__get__(value)
    if issubclass(type(value), _thread._local):
        return _thread._local.__getattribute__(value, "__dict__")
    attributes = {}
    for owner in type(value).__mro__:
        members = vars(owner)
        if isinstance(members.get("__dict__"), NATIVE_DESCRIPTORS):
            attributes.update(members["__dict__"].__get__(value))
        for name in members if "__slots__" in members else ():
            if isinstance(members[name], types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    attributes[name] = members[name].__get__(value)
    return attributes


def list_values(container: Any) -> List[Any]:
    kind = type(container)
    if issubclass(kind, dict):
        return list(dict.values(container))
    for sequence in SEQUENCES:
        if issubclass(kind, sequence):
            return list(sequence.__iter__(container))
    if kind.__name__ == "cell":
        with contextlib.suppress(ValueError):
            return [container.cell_contents]
        return []
    return list(get_attributes(container).values())


def is_state(name: object, value: object) -> bool:
    is_special = not isinstance(name, str) or name.endswith("__") or name == "pytestmark"
    return not is_special and type(value) is not types.ModuleType


def is_same(old: Any, new: Any) -> bool:
    """Returns whether two values are identical, or are lists of identical values."""
    if old is new or type(old) is not list or type(new) is not list:
        return old is new
    return len(old) == len(new) and all(map(operator.is_, old, new))


class Holder:
    """An object, with a copy of its content and the names by which code can reach it."""

    def __init__(self, value: Any, names: Set[str], is_namespace: bool, is_direct: bool) -> None:
        self.value, self.names, self.is_namespace = value, names, is_namespace
        # Whether no instance lies between the object and its module or fixture.
        self.is_direct = is_direct
        self.content: Any = dict(get_attributes(value)) if is_namespace else list_values(value)

    def find_changes(self) -> List[Set[str]]:
        """Returns the names of each part that has changed since the copy was made."""
        if self.is_namespace:
            now = dict(get_attributes(self.value))
            keys = [key for key in now if not is_same(self.content.get(key, MISSING), now[key])]
            return [{key} for key in keys if is_state(key, now[key])]
        return [] if is_same(self.content, list_values(self.value)) else [self.names]


class Caches:
    def __init__(self) -> None:
        self.module_names: Set[str] = set()
        self.module_files: Set[str] = set()
        self.holders: List[Holder] = []
        self.class_holders: Dict[int, Holder] = {}
        # For each visited object, the object itself and its names.
        self.visited: Dict[int, Tuple[Any, Set[str]]] = {}
        # Each function of `lru_cache`, with its input and its statistics after the last test.
        self.cached_functions: List[List[Any]] = []
        self.changed: Dict[Tuple[Tuple[str, ...], bool], None] = {}
        self.next_check = 0.0

    def watch_modules(self) -> None:
        """Starts to watch the project's modules that have been imported since the last call."""
        modules = inputs.list_project_modules()
        new = [modules[path] for path in modules if path not in self.module_files]
        self.module_files.update(modules)
        self.module_names.update(get_attributes(module).get("__name__") for module in new)
        for module in new:
            self.watch_namespace(module, set(), 0, True)

    def watch_fixture(self, name: str, value: Any) -> List[Holder]:
        """Returns the holders in a fixture's `value`, which must not outlive the fixture."""
        if not (self.is_project_class(type(value)) or type(value).__module__ == "builtins"):
            return []
        holders, visited = self.holders, self.visited
        self.holders, self.visited = [], collections.ChainMap({}, visited)  # type: ignore[assignment]
        self.watch(value, {PARAMETER_PREFIX + name}, 1, True)
        holders, self.holders, self.visited = self.holders, holders, visited
        return holders

    def check_class(self, owner: object) -> None:
        if id(owner) in self.class_holders:
            self.check([self.class_holders[id(owner)]])

    def accept_class(self, owner: object) -> None:
        """Takes the present attributes of the class `owner` as those that no test has set."""
        if id(owner) in self.class_holders:
            self.class_holders[id(owner)].content = dict(get_attributes(owner))

    def is_project_class(self, kind: type) -> bool:
        return any(vars(base).get("__module__") in self.module_names for base in kind.__mro__)

    def watch_namespace(self, value: Any, names: Set[str], depth: int, is_direct: bool) -> None:
        holder = Holder(value, names, True, is_direct)
        self.holders.append(holder)
        if issubclass(type(value), type):
            self.class_holders[id(value)] = holder
        for key, member in holder.content.items():
            if type(member) not in ATOMS and is_state(key, member):
                self.watch(member, {key, *list_names(names)}, depth + 1, is_direct)
            elif type(member) is LRU_CACHE:
                self.watch(member, {key}, depth + 1, is_direct)

    def watch(self, value: Any, names: Set[str], depth: int, is_direct: bool) -> None:
        kind = type(value)
        if kind in ATOMS or depth > MAX_DEPTH:
            return
        known = self.visited.setdefault(id(value), (value, names))[1]
        if known is not names:
            known.update(list_names(names))
        elif kind is types.FunctionType:
            self.watch_function(value, names, depth)
        elif kind is LRU_CACHE:
            self.watch_cached_function(value)
        elif kind in WRAPPERS:
            self.watch_all((getattr(value, name) for name in WRAPPERS[kind]), names, depth, False)
        elif issubclass(kind, type):
            if vars(value).get("__module__") in self.module_names:
                self.watch_namespace(value, set(), 0, True)
        elif issubclass(kind, (dict, *SEQUENCES)) or kind.__name__ == "cell":
            self.watch_container(value, names, depth, is_direct)
        elif self.is_project_class(kind):
            self.watch_namespace(value, names, depth, False)
        elif str(kind.__module__).partition(".")[0] not in IGNORED_MODULES:
            self.watch_container(value, names, max(depth, MAX_DEPTH - MAX_LIBRARY_DEPTH), False)

    def watch_all(
        self, values: Iterable[Any], names: Set[str], depth: int, is_direct: bool
    ) -> None:
        for value in values:
            if type(value) not in ATOMS:
                self.watch(value, Aliases(names), depth + 1, is_direct)

    def watch_container(self, value: Any, names: Set[str], depth: int, is_direct: bool) -> None:
        holder = Holder(value, names, False, is_direct)
        if type(value) not in (tuple, frozenset):
            self.holders.append(holder)
        self.watch_all(holder.content[:MAX_VALUES], names, depth, is_direct)

    def watch_function(self, function: Any, names: Set[str], depth: int) -> None:
        code = function.__code__
        is_own = get_origin(code.co_filename) is PROJECT
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if name != "__class__":
                self.watch(
                    cell,
                    {name, PARAMETER_PREFIX + name} if is_own else Aliases(names),
                    depth + 1,
                    False,
                )
        if is_own:
            defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
            self.watch_all(defaults, {code.co_name}, depth, False)
        if is_own or "__wrapped__" in vars(function):
            self.holders.append(Holder(function, names, True, False))
            attributes = [value for key, value in vars(function).items() if is_state(key, value)]
            self.watch_all(attributes, names, depth, False)

    def watch_cached_function(self, function: Any) -> None:
        code = getattr(function.__wrapped__, "__code__", None)
        if code is not None and get_origin(code.co_filename) is PROJECT:
            self.cached_functions.append([function, inputs.get_code_index(code), None])
            self.changed[(code.co_name, function.__name__), False] = None

    def add_cache_hits(self) -> None:
        """Counts each function of `lru_cache` as called if the current scope has used it."""
        for entry in self.cached_functions:
            statistics = entry[0].cache_info()
            if statistics != entry[2] and statistics.hits:
                inputs.current.inputs.add(entry[1])
            entry[2] = statistics

    def check(self, holders: List[Holder]) -> None:
        for holder in holders:
            # Another thread may change a container while it is copied.
            try:
                changes = holder.find_changes()
            except RuntimeError:
                changes = [holder.names]
            for names in changes:
                self.changed[tuple(sorted(list_names(names))), holder.is_direct] = None

    def is_check_due(self) -> bool:
        """Returns whether to check now, because a later test may clear a cache again."""
        return get_time() > self.next_check

    def check_modules(self) -> None:
        start = get_time()
        self.check(self.holders)
        self.next_check = start + (get_time() - start) / CHECK_SHARE


class Aliases(Set[str]):
    """The names of an object, which also has all present and future names of its `parent`."""

    def __init__(self, parent: Set[str]) -> None:
        super().__init__()
        self.parent = parent


def list_names(names: Set[str]) -> Set[str]:
    return names | list_names(names.parent) if isinstance(names, Aliases) else set(names)
