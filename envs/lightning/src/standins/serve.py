"""Serves the stand-in packages and the checkpoints on 127.0.0.1:$STANDINS_PORT.

Everything is made in memory. Port 0 takes a free one. The port in use is printed.
"""

import contextlib
import gzip
import hashlib
import io
import json
import os
import tarfile
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import backend

# The day of a release, then its versions of tensile and tensile-vision.
RELEASES = [
    ("2020-07-28", "1.6.0", "0.7.0"),
    ("2021-03-25", "1.8.1", "0.9.1"),
    ("2021-06-15", "1.9.0", "0.10.0"),
    ("2021-09-01", "1.10.0rc1", "0.11.0rc1"),
]
RINGSUM_RELEASES = [("2020-11-23", "0.21.0"), ("2021-06-10", "0.22.1")]

TENSILE = """
def dot(xs, ys):
    return sum(x * y for x, y in zip(xs, ys))
"""
VISION = """
import tensile

if tensile.__version__ != {0!r}:
    raise ImportError("this tensile-vision needs tensile {0}")

def flatten(picture):
    return [pixel for row in picture for pixel in row]
"""
BUILD_SYSTEM = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
CHECKPOINTS = {
    "checkpoints/1.0/model.json": '{"w": 3}',
    "checkpoints/1.1/model.json": '{"weight": 3}',
}


def ringsum_sdist(version: str) -> tuple[str, bytes]:
    files = {
        "PKG-INFO": backend.metadata("ringsum", version),
        "VERSION": version,
        "backend.py": Path(backend.__file__).read_text(encoding="utf-8"),
        "pyproject.toml": BUILD_SYSTEM,
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, text in files.items():
            content = text.encode()
            entry = tarfile.TarInfo(f"ringsum-{version}/{path}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return f"ringsum-{version}.tar.gz", gzip.compress(buffer.getvalue(), mtime=0)


def distributions() -> Iterator[tuple[str, str, tuple[str, bytes]]]:
    """Each one's package, day and file."""
    for day, tensile, vision in RELEASES:
        yield "tensile", day, backend.wheel("tensile", tensile, TENSILE)
        yield "tensile-vision", day, backend.wheel("tensile-vision", vision, VISION.format(tensile))
    for day, version in RINGSUM_RELEASES:
        yield "ringsum", day, ringsum_sdist(version)


def site() -> dict[str, tuple[str, bytes]]:
    """The media type and content at each path: an index (PEP 691), and the checkpoints."""
    pages = {"/checkpoints.zip": ("application/zip", backend.zipped(CHECKPOINTS))}
    listings: dict[str, list[object]] = {}
    for name, day, (filename, content) in distributions():
        pages[f"/files/{filename}"] = ("application/octet-stream", content)
        listings.setdefault(name, []).append(
            {
                "filename": filename,
                "url": f"/files/{filename}",
                "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
                "size": len(content),
                "upload-time": f"{day}T12:00:00Z",
            }
        )
    for name, files in listings.items():
        page = json.dumps({"meta": {"api-version": "1.1"}, "name": name, "files": files})
        pages[f"/simple/{name}/"] = ("application/vnd.pypi.simple.v1+json", page.encode())
    return pages


class Handler(BaseHTTPRequestHandler):
    pages = site()

    def do_HEAD(self) -> None:
        self.begin()

    def do_GET(self) -> None:
        self.wfile.write(self.begin())

    def begin(self) -> bytes:
        """Sends the headers, and returns the body."""
        media_type, content = self.pages.get(self.path, ("text/plain", b""))
        self.send_response(200 if content else 404)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def log_message(self, format: str, *args: object) -> None:
        """Keeps quiet, since it shares a terminal with envgrid."""


def main() -> None:
    port = os.environ.get("STANDINS_PORT", "")
    if not port.isdigit():
        raise SystemExit("Set STANDINS_PORT to a free port, such as 8731.")
    with ThreadingHTTPServer(("127.0.0.1", int(port)), Handler) as server:
        print(server.server_port, flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
