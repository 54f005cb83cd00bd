"""Writes everything that a test could notice about the installed project to `seen.json`."""

import hashlib
import importlib
import json
import os
import pkgutil
import platform
import subprocess
import sys
from importlib import metadata
from pathlib import Path

# These files name the installer's own paths or times.
UNSTABLE = ("RECORD", "direct_url.json", "uv_cache.json", "uv_build.json", ".cyclonedx.json")
# The only argument is the cell's directory.
PLACES = {
    str(Path(sys.argv[1], "env", "projects", "shop").resolve()): "<build>",
    sys.prefix: "<env>",
    str(Path(sys.prefix).resolve().parent): "<cell>",
    os.getcwd(): "<checkout>",
}


def digest(path):
    content = Path(path).read_bytes()
    if b"\0" in content:
        return "a binary"
    for place, name in PLACES.items():
        content = content.replace(place.encode(), name.encode())
    return hashlib.sha256(content).hexdigest()[:12]


def attempt(function):
    try:
        return function()
    except Exception as error:
        return type(error).__name__


def word(module):
    return attempt(lambda: importlib.import_module(module).WORD)


def modules():
    found = pkgutil.walk_packages(importlib.import_module("shop").__path__, "shop.")
    return {module.name: word(module.name) for module in found}


def data():
    from importlib import resources

    files = resources.files("shop").iterdir()
    return {file.name: file.read_text() for file in files if file.name.endswith(".txt")}


seen = {
    "interpreter": {
        "implementation": sys.implementation.name,
        "version": platform.python_version(),
        "is_cells_own": Path(sys.prefix).samefile(Path(sys.argv[1], "env")),
    },
    "versions": {one.name: one.version for one in metadata.distributions()},
    "packages": sorted(f"{one.name} {one.version}" for one in metadata.distributions()),
    "files": {
        str(file): digest(file.locate())
        for distribution in metadata.distributions()
        for file in distribution.files
        if not file.name.endswith(UNSTABLE)
    },
    "modules": attempt(modules),
    "data": attempt(data),
    "copied": word("shop_copied"),
    "version file": attempt(lambda: importlib.import_module("shop._version").version),
    "program": attempt(lambda: subprocess.check_output(["shop-program"], text=True)),
}
Path(os.environ["SEEN"]).write_text(json.dumps(seen, sort_keys=True))
sys.exit(str(word("shop.core")).endswith("0"))
