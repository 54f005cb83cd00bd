"""An in-tree build backend (PEP 517 and 660) with no dependencies, so builds need no network.

It packs `src/` with the ready-made metadata in `wheel/`, after running `on_build.py`.
What that leaves in `build/lib/` is treated as setuptools treats an extension: a wheel holds it,
and an editable build copies it into `src/`.
"""

import runpy
import zipfile
from pathlib import Path


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    runpy.run_path("on_build.py")
    return pack(wheel_directory, {**contents("src"), **contents("build/lib")})


def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    runpy.run_path("on_build.py")
    for name, content in contents("build/lib").items():
        Path("src", name).write_bytes(content)
    return pack(wheel_directory, {f"{release()}.pth": bytes(Path("src").resolve())})


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def release():
    """The name and version, as in `alpha-1.0`."""
    return Path("wheel/release").read_text()


def pack(wheel_directory, files):
    info = f"{release()}.dist-info"
    for name in ("METADATA", "WHEEL"):
        files[f"{info}/{name}"] = Path("wheel", name).read_bytes()
    record = f"{info}/RECORD"
    files[record] = "".join(f"{name},,\n" for name in [*files, record])

    filename = f"{release()}-py3-none-any.whl"
    with zipfile.ZipFile(Path(wheel_directory, filename), "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return filename
