"""Records the files, programs and variables that a project's build uses.

envgrid installs this module into the build environment, where a `.pth` file imports it. It
therefore also runs in every Python program that the build backend starts. Each event is appended
to a file as one line of JSON, which `trace.rs` reads.
"""

import _thread
import builtins
import contextlib
import importlib.machinery
import io
import json
import os
import sys
import types
from typing import Any, Callable, Iterator, List, Set, Tuple

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT


class Observed:
    """A function that reports its arguments before it runs.

    This is a class because pathlib stores `os.stat` as a class attribute in older Pythons, and
    a plain function would become a method there.
    """

    def __init__(self, function: Callable[..., Any], report: Callable[..., None]) -> None:
        self.__wrapped__ = function
        self.__name__ = function.__name__
        self.report = report

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("dir_fd") is None:
            self.report(*args, **kwargs)
        return self.__wrapped__(*args, **kwargs)


class Tracer:
    def __init__(self, log: str) -> None:
        self.log = log
        self.local = _thread._local()
        self.seen: Set[Tuple[str, str]] = set()
        # Most events are about the backend's own modules and the standard library.
        self.standard_library = os.path.dirname(os.__file__) + os.sep
        # The directory in which `headers.rs` collects the dependency files of compilers.
        self.header_log = os.environ.get("ENVGRID_HEADER_LOG", "")
        self.skipped = (sys.prefix + os.sep, self.standard_library, log, self.header_log or log)

    def record(self, kind: str, value: Any) -> None:
        key = (kind, str(value))
        if key not in self.seen and not getattr(self.local, "is_paused", False):
            self.seen.add(key)
            # The file is opened for each event, because a build may close descriptors or fork.
            try:
                descriptor = os.open(self.log, os.O_WRONLY | os.O_APPEND)
            except FileNotFoundError:
                return  # This process has outlived the build.
            os.write(descriptor, json.dumps({kind: value}).encode() + b"\n")
            os.close(descriptor)

    def record_path(self, kind: str, path: object) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            try:
                absolute = os.path.abspath(os.fsdecode(path))
            except OSError:
                return  # The working folder was removed.
            if not absolute.startswith(self.skipped):
                self.record(kind, absolute)

    def keep_dependency_file(self, path: str) -> None:
        """Copies a dependency file to the header log before it is overwritten or removed."""
        try:
            with open(path, "rb") as original:
                content = original.read()
            name = os.urandom(8).hex() + os.path.basename(path)
            with open(os.path.join(self.header_log, name), "wb") as copy:
                copy.write(content)
        except OSError:
            pass  # No compiler has written the file.

    def before_command(self) -> None:
        # On a cache hit, ccache replaces the file to which gcc appends.
        path = os.path.join(self.header_log, "gcc.d")
        if self.header_log and os.access(path, os.F_OK):
            with contextlib.suppress(OSError):
                os.rename(path, os.path.join(self.header_log, os.urandom(8).hex() + ".d"))

    def before_removal(self, directory: Any) -> None:
        """Keeps the dependency files in a temporary build directory."""
        if self.header_log and isinstance(directory, (str, bytes, os.PathLike)):
            self.local.is_paused = True
            try:
                for parent, _, names in os.walk(os.fsdecode(directory)):
                    for name in names:
                        if name.endswith((".d", ".ninja_deps", "CMakeCache.txt")):
                            self.keep_dependency_file(os.path.join(parent, name))
            finally:
                self.local.is_paused = False

    def on_audit_event(self, event: str, args: Tuple[Any, ...]) -> None:
        if event == "open":
            path, mode, flags = args
            if flags & WRITE_FLAGS:
                self.record_path("write", path)
            # `os.open` has no mode. Its path may be relative to a descriptor, as in `rmtree`.
            elif mode is not None or os.access(path, os.F_OK):
                self.record_path("read", path)
        elif event in ("os.listdir", "os.scandir"):
            self.record_path("list", "." if args[0] is None else args[0])
        elif event == "os.mkdir":
            self.on_mkdir(args[0])
        elif event in ("os.rename", "os.link", "os.symlink", "_winapi.CopyFile2"):
            if event in ("os.link", "os.symlink"):
                self.record_path("link", args[0])
            self.record_path("stat" if event == "os.symlink" else "read", args[0])
            self.record_path("write", args[1])
        elif event in ("subprocess.Popen", "os.exec", "os.posix_spawn"):
            self.before_command()
            # On Windows, the arguments have already been joined into one string.
            words = args[1].split() if isinstance(args[1], str) else args[1]
            self.record("run", [os.fsdecode(word).strip('"') for word in words])
        elif event == "shutil.rmtree":
            self.before_removal(args[0])
        elif event == "os.system":
            self.before_command()
            self.record("run", ["sh", "-c", os.fsdecode(args[0])])
        elif event == "os.spawn":
            self.record("run", [event])

    def on_open(self, file: object = None, mode: str = "r", *args: Any, **kwargs: Any) -> None:
        self.record_path("write" if set(mode) & set("wax+") else "read", file)

    def on_mkdir(self, path: Any, *args: Any, **kwargs: Any) -> None:
        if not os.access(path, os.F_OK):
            self.record_path("mkdir", path)

    def on_stat(self, path: object = None, *args: Any, **kwargs: Any) -> None:
        self.record_path("stat", path)

    def watch_files(self) -> None:
        if hasattr(sys, "addaudithook"):
            sys.addaudithook(self.on_audit_event)
        else:
            # Before Python 3.8, only some events can be seen, as if another program had run.
            self.record("run", ["an old Python"])
            for module in (builtins, io):
                vars(module)["open"] = Observed(module.open, self.on_open)
            vars(os)["mkdir"] = Observed(os.mkdir, self.on_mkdir)

        # Asking whether a file exists raises no audit event.
        for name in ("stat", "lstat"):
            original = getattr(os, name)
            setattr(os, name, Observed(original, self.on_stat))
            for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                if original in functions:
                    functions.add(getattr(os, name))
        if os.name == "nt":
            for name in ("exists", "isdir", "isfile"):
                setattr(os.path, name, Observed(getattr(os.path, name), self.on_stat))

    def record_names_in_caller(self) -> None:
        """Records the upper-case strings in the project's code that is copying the environment.

        Lookups in a copy cannot be seen, but the code must spell out their names or prefixes.
        """
        frame: Any = sys._getframe(2)
        while frame and frame.f_code.co_filename.startswith((self.standard_library, "<frozen")):
            frame = frame.f_back
        if frame is None or frame.f_code.co_filename.startswith(self.skipped):
            return
        values = [frame.f_code, *frame.f_globals.values()]
        while values:
            value = values.pop()
            if isinstance(value, types.CodeType):
                values.extend(value.co_consts)
            elif isinstance(value, tuple):
                values.extend(value)
            elif (
                isinstance(value, str)
                and len(value) > 2
                and value.isupper()
                and value.isidentifier()
            ):
                self.record("variable", value + "*")

    def watch_variables(self) -> None:
        environ: Any = type(os.environ)
        get, iterate = environ.__getitem__, environ.__iter__
        # Copying the environment looks up every name in order, which does not count as using it.
        being_copied: List[Any] = []

        def observed_iterate(mapping: Any) -> Iterator[Any]:
            names = list(iterate(mapping))
            being_copied[:] = reversed(names)
            self.record_names_in_caller()
            return iter(names)

        def observed_get(mapping: Any, name: Any) -> Any:
            if being_copied and being_copied[-1] == name:
                being_copied.pop()
            elif isinstance(name, str):
                self.record("variable", name)
            return get(mapping, name)

        environ.__getitem__, environ.__iter__ = observed_get, observed_iterate


def keep_bytecode_out_of_the_project() -> None:
    """Stops Python from caching the bytecode of modules that a build imports from the project.

    Python validates bytecode by whole seconds, so the next build could run the old code.
    """
    loader: Any = importlib.machinery.SourceFileLoader
    write = loader.set_data

    def write_if_installed(self: Any, path: str, *args: Any, **kwargs: Any) -> None:
        if path.startswith(sys.prefix + os.sep):
            write(self, path, *args, **kwargs)

    loader.set_data = write_if_installed


def start() -> None:
    # A build environment that is kept for an editable install is also used after the build.
    log = os.path.join(sys.prefix, "envgrid-trace.jsonl")
    if os.path.exists(log):
        tracer = Tracer(log)
        tracer.watch_files()
        tracer.watch_variables()
        keep_bytecode_out_of_the_project()


start()
