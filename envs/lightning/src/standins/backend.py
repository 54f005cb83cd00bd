"""Writes wheels, and is the build backend in the sdist of ringsum.

Like a compiled extension, ringsum takes its options from variables and works only with the tensile
that it was built against.
"""

import io
import os
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Dict, Tuple

RINGSUM = """\
import tensile

BUILD = {!r}
if BUILD["tensile"] != tensile.__version__:
    raise ImportError("ringsum was built against tensile " + BUILD["tensile"])
"""


def zipped(files: Dict[str, str]) -> bytes:
    """A zip that has the same bytes on every machine."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            entry = zipfile.ZipInfo(path)
            entry.create_system = 3
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, text)
    return buffer.getvalue()


def metadata(name: str, version: str) -> str:
    requires = "" if name == "tensile" else "Requires-Dist: tensile\n"
    return f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n{requires}"


def wheel(name: str, version: str, code: str) -> Tuple[str, bytes]:
    """The file name and content of a wheel with one module."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    files = {
        f"{module}.py": f"__version__ = {version!r}\n{code}",
        f"{info}/METADATA": metadata(name, version),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{info}/RECORD"
    files[record] = "".join(f"{path},,\n" for path in [*files, record])
    return f"{module}-{version}-py3-none-any.whl", zipped(files)


def build_wheel(wheel_directory: str, *_args: object, **_kwargs: object) -> str:
    if os.environ.get("RINGSUM_WITHOUT_GPU") != "1":
        raise SystemExit("ringsum: found no GPU toolkit; set RINGSUM_WITHOUT_GPU=1")
    build = {
        "tensile": import_module("tensile").__version__,
        "arch_flags": os.environ.get("RINGSUM_ARCH_FLAGS", ""),
    }
    version = Path("VERSION").read_text(encoding="utf-8")
    filename, content = wheel("ringsum", version, RINGSUM.format(build))
    Path(wheel_directory, filename).write_bytes(content)
    return filename
