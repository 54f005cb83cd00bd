"""Builds the extension with CMake. Its options come from the environment."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


def switch(name: str) -> str:
    return "ON" if os.environ.get(name) == "1" else "OFF"


class BuildWithCMake(build_ext):
    def build_extension(self, extension: Extension) -> None:
        build = Path(os.environ.get("OPGRAPH_BUILD_DIR", self.build_temp))
        options = [
            f"-DPython3_EXECUTABLE={sys.executable}",
            f"-DCMAKE_BUILD_TYPE={'Debug' if switch('DEBUG') == 'ON' else 'Release'}",
            f"-DOPGRAPH_ML={switch('OPGRAPH_ML')}",
            f"-DOPGRAPH_BUILD_TESTS={switch('OPGRAPH_BUILD_TESTS')}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        subprocess.run(["cmake", "-G", "Ninja", "-S", ".", "-B", str(build), *options], check=True)
        subprocess.run(["cmake", "--build", str(build)], check=True)

        target = Path(self.get_ext_fullpath(extension.name))
        self.mkpath(str(target.parent))
        self.copy_file(str(build / "_core.so"), str(target))
        self.copy_file(str(build / "graph_pb2.py"), str(target.parent))


setup(ext_modules=[Extension("opgraph._core", [])], cmdclass={"build_ext": BuildWithCMake})
