"""Prints the index of each bytecode file that is complete and matches its source and this Python.

The arguments are LIST_FILE and HEADER_SIZE. The file holds a JSON list. Each entry has the paths of
a source and its bytecode, and says whether the source may have changed while it was compiled.
"""

import importlib.util
import json
import marshal
import os
import sys


def is_valid(source: str, compiled: str, may_have_changed: bool, header_size: int) -> bool:
    with open(compiled, "rb") as file:
        data = file.read()
    body = data[header_size:]
    code = marshal.loads(body)
    return (
        data.startswith(importlib.util.MAGIC_NUMBER)
        and os.path.samefile(code.co_filename, source)
        and not has_trailing_bytes(body)
        and (not may_have_changed or code == compile_source(source))
    )


def compile_source(source: str) -> object:
    with open(source, "rb") as file:
        return compile(file.read(), source, "exec", dont_inherit=True)


def has_trailing_bytes(body: bytes) -> bool:
    try:
        marshal.loads(body[:-1])
    except (EOFError, ValueError):
        return False
    return True


def main(listing: str, header_size: str) -> None:
    with open(listing, encoding="utf-8") as file:
        pairs = json.load(file)
    for index, (source, compiled, may_have_changed) in enumerate(pairs):
        try:
            if is_valid(source, compiled, may_have_changed, int(header_size)):
                print(index)
        except Exception:
            continue


main(*sys.argv[1:])
