"""Records the stderr of failing uv commands, for the tests of src/tools/uv/failure/.

It needs Linux and a C compiler. The package index is a server on the loopback interface.

Usage: python scripts/check/record_uv_errors.py UV OUTPUT_DIRECTORY
"""

import errno
import hashlib
import http.server
import io
import json
import os
import re
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import zipfile
from pathlib import Path
from typing import Optional

# Makes each write to a file called payload.py fail with the number in WRITE_ERRNO.
FAILING_WRITE = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t write(int descriptor, const void *buffer, size_t size) {
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "payload.py")) {
        errno = atoi(getenv("WRITE_ERRNO"));
        return -1;
    }
    return syscall(SYS_write, descriptor, buffer, size);
}
"""
CUTOFF = "--exclude-newer=2022-01-01T00:00:00Z"
ERROR_STATUSES = {"secret": 401, "forbidden": 403, "down": 503}
FILE_STATUSES = {"private": 401, "gone": 404}

FILES: dict[str, bytes] = {}
PAGES: dict[str, list[dict[str, object]]] = {}


def publish(filename: str, content: bytes, year: Optional[int] = 2021, **fields: object) -> None:
    FILES[filename] = content
    entry: dict[str, object] = {
        "filename": filename,
        "url": f"/files/{filename}",
        "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
        "size": len(content),
    }
    if year:
        entry["upload-time"] = f"{year}-01-01T00:00:00Z"
    PAGES.setdefault(filename.split("-")[0], []).append({**entry, **fields})


def build_wheel(name: str, version: str = "1.0", requires: str = "", omit: str = "") -> bytes:
    info = f"{name}-{version}.dist-info"
    requirement = f"Requires-Dist: {requires}\n" if requires else ""
    members = {
        f"{name}/payload.py": "# padding\n" * 100,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + requirement,
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    members.pop(f"{info}/{omit}", None)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in members.items():
            archive.writestr(path, text)
    return buffer.getvalue()


def build_source_tree(message: str, build_requires: str = "") -> dict[str, str]:
    return {
        "pyproject.toml": f"[build-system]\nrequires = {json.dumps(build_requires.split())}\n"
        'build-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": f"def get_requires_for_build_wheel(*_): raise SystemExit({message!r})\n",
    }


def build_sdist(name: str, message: str = "", build_requires: str = "") -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in build_source_tree(message, build_requires).items():
            member = tarfile.TarInfo(f"{name}-1.0/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def get_wheel_name(name: str, version: str = "1.0") -> str:
    return f"{name}-{version}-py3-none-any.whl"


def publish_packages() -> None:
    for name in ("beta", "private", "gone", "cut", "stalled", "partial"):
        publish(get_wheel_name(name), build_wheel(name))
    for name, requires in (("alpha", "beta>=2"), ("parent", "middle"), ("middle", "broken")):
        publish(get_wheel_name(name), build_wheel(name, requires=requires))
    publish(get_wheel_name("beta", "2.0"), build_wheel("beta", "2.0"))
    publish(get_wheel_name("fresh"), build_wheel("fresh"), 2024)
    publish(get_wheel_name("undated"), build_wheel("undated"), None)
    publish(get_wheel_name("invalid"), build_wheel("invalid", omit="WHEEL"))
    publish(get_wheel_name("corrupt"), b"not a zip file, although it is named like a wheel")
    publish(get_wheel_name("oversized"), build_wheel("oversized"), size=500)
    publish(get_wheel_name("undersized"), build_wheel("undersized"), size=50_000)
    publish(get_wheel_name("replaced"), build_wheel("replaced"), hashes={"sha256": "0" * 64})
    publish("bloated-1.0.tar.gz", build_sdist("bloated"), size=50)
    publish("garbled-1.0.tar.gz", b"<html>an error page</html>")
    for name, message in (
        ("broken", "the compiler is missing"),
        ("noisy", "Failed to fetch data: HTTP status 503\nerror: No solution found"),
        ("greedy", "error: <urlopen error [Errno 101] Network is unreachable>"),
        ("big", "[Errno 28] No space left on device"),
    ):
        publish(f"{name}-1.0.tar.gz", build_sdist(name, message))
    for name, tool in (
        ("lonely", "absent"),
        ("needy", "fresh"),
        ("vague", "undated"),
        ("remote", "down"),
        ("unlucky", "corrupt"),
    ):
        publish(f"{name}-1.0.tar.gz", build_sdist(name, build_requires=tool))


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, format: str, *arguments: object) -> None:
        pass

    def do_GET(self) -> None:
        kind, item = self.path.strip("/").split("/")
        name = item.split("-")[0]
        if kind == "simple":
            status = ERROR_STATUSES.get(name, 200 if name in PAGES else 404)
            page = {"meta": {"api-version": "1.1"}, "name": name, "files": PAGES.get(name)}
            body = json.dumps(page).encode()
        else:
            status, body = FILE_STATUSES.get(name, 200), FILES[item]
        if name == "slow":
            time.sleep(3)
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        is_truncated = name in ("cut", "stalled", "partial")
        self.wfile.write(body[: len(body) // 2] if is_truncated else body)
        if name == "stalled":
            time.sleep(3)

    def do_HEAD(self) -> None:
        self.send_error(405)


class Server(http.server.ThreadingHTTPServer):
    def handle_error(self, request: object, client_address: object) -> None:
        pass


class Recorder:
    def __init__(self, uv: str, output_directory: Path, scratch: Path, url: str) -> None:
        self.uv, self.output_directory, self.scratch, self.url = uv, output_directory, scratch, url

    def record(self, sample: str, arguments: list[str], **variables: str) -> None:
        defaults = {
            "UV_DEFAULT_INDEX": f"{self.url}/simple",
            "UV_CACHE_DIR": tempfile.mkdtemp(prefix="cache-", dir=self.scratch),
            "UV_HTTP_RETRIES": "1",
            "UV_HTTP_TIMEOUT": "1" if "stalled" in sample or "timeout" in sample else "30",
            "UV_NO_CONFIG": "1",
            "UV_NO_WRAP": "1",
            "PATH": os.environ["PATH"],
        }
        result = subprocess.run(
            [self.uv, "pip", *arguments, "--python=env", "--color=never", "--no-progress"],
            cwd=self.scratch,
            env={**defaults, **variables},
            capture_output=True,
            text=True,
        )
        if result.returncode == 0:
            raise SystemExit(f"the command for {sample} did not fail")
        text = re.sub(r"127\.0\.0\.1:\d+", "index.example", result.stderr)
        text = re.sub(re.escape(str(self.scratch)) + r"(/cache)?(-\w+)?", r"/scratch\1", text)
        (self.output_directory / f"{sample}.txt").write_text(text)

    def record_compile(self, sample: str, lines: str, *options: str, **variables: str) -> None:
        (self.scratch / "requirements.in").write_text(lines + "\n")
        self.record(sample, ["compile", "requirements.in", *options], **variables)

    def record_install(self, sample: str, name: str, *options: str, **variables: str) -> None:
        entry = PAGES[name][0]
        hashes = json.dumps(entry["hashes"]).replace(":", " =")
        file = f'{{ url = "{self.url}{entry["url"]}", size = {entry["size"]}, hashes = {hashes} }}'
        source = f"wheels = [{file}]" if ".whl" in file else f"sdist = {file}"
        (self.scratch / "pylock.toml").write_text(
            'lock-version = "1.0"\ncreated-by = "envgrid"\n'
            f'[[packages]]\nname = "{name}"\nversion = "1.0"\n{source}\n'
        )
        self.record(sample, ["install", "-r", "pylock.toml", *options], **variables)


def record_samples(recorder: Recorder) -> None:
    scratch, files = recorder.scratch, f"{recorder.url}/files"
    urls = (f"beta @ {files}/{get_wheel_name('beta', version)}" for version in ("1.0", "2.0"))
    for sample, lines, *options in (
        ("build-noisy", "noisy"),
        ("build-tool-missing", "lonely"),
        ("build-transitive", "parent"),
        ("changed-oversized-resolve", "bloated"),
        ("credentials-401", "secret"),
        ("credentials-403", "forbidden"),
        ("disk-full-in-build", "big"),
        ("download-build-tool", "unlucky"),
        ("download-corrupt-resolve", "corrupt"),
        ("download-in-backend", "greedy"),
        ("network-503", "down"),
        ("network-cut-page", "partial"),
        ("network-in-build", "remote"),
        ("network-timeout", "slow"),
        ("offline-resolve", "beta", "--offline"),
        ("other-bad-requirement", "beta>>1"),
        ("unsolvable-conflict", "alpha\nbeta<2"),
        ("unsolvable-missing", "absent"),
        ("unsolvable-too-new", "fresh", CUTOFF),
        ("unsolvable-undated", "undated", CUTOFF),
        ("unsolvable-urls", "\n".join(urls)),
    ):
        recorder.record_compile(sample, lines, *options)
    for sample, name, *options in (
        ("build-invalid-wheel", "invalid"),
        ("build-locked", "broken"),
        ("build-tool-too-new", "needy", CUTOFF),
        ("build-tool-undated", "vague", CUTOFF),
        ("changed-hash", "replaced"),
        ("changed-oversized", "oversized"),
        ("changed-oversized-sdist", "bloated"),
        ("changed-undersized", "undersized"),
        ("credentials-file-401", "private"),
        ("download-corrupt-sdist", "garbled"),
        ("download-corrupt-wheel", "corrupt"),
        ("network-cut-file", "cut"),
        ("network-file-404", "gone"),
        ("network-stalled-file", "stalled"),
        ("offline-install", "beta", "--offline"),
    ):
        recorder.record_install(sample, name, *options)

    # A socket that is bound and does not listen refuses every connection.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        index = f"http://127.0.0.1:{closed.getsockname()[1]}/simple"
        recorder.record_compile("network-refused", "beta", UV_DEFAULT_INDEX=index)

    (scratch / "project").mkdir()
    for path, text in build_source_tree("the compiler is missing").items():
        (scratch / "project" / path).write_text(text)
    recorder.record("build-project", ["install", "./project"])

    library = str(scratch / "failing_write.so")
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(compiler, input=FAILING_WRITE, text=True, check=True)
    for sample, number in (
        ("disk-full", errno.ENOSPC),
        ("disk-quota", errno.EDQUOT),
        ("disk-read-only", errno.EROFS),
        ("download-io-error", errno.EIO),
    ):
        recorder.record_install(sample, "beta", LD_PRELOAD=library, WRITE_ERRNO=str(number))


def main() -> None:
    uv, output_directory = os.path.abspath(sys.argv[1]), Path(sys.argv[2])
    output_directory.mkdir(parents=True, exist_ok=True)
    publish_packages()
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([uv, "venv", "-q", "-p", sys.executable, "env"], cwd=scratch, check=True)
        url = f"http://127.0.0.1:{server.server_port}"
        record_samples(Recorder(uv, output_directory, Path(scratch), url))


if __name__ == "__main__":
    main()
