"""Fails if C++ under the given folder spells out the namespace that a build may rename."""

import re
import sys
from pathlib import Path

SPELT_OUT = re.compile(r"\bnamespace\s+opgraph\b|\bopgraph::")

sources = sorted(path for path in Path(sys.argv[1]).rglob("*") if path.suffix in (".cc", ".h"))
faults = [
    f"{path}:{number}: write OPGRAPH_NAMESPACE instead of opgraph"
    for path in sources
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if SPELT_OUT.search(line)
]
if not sources:
    sys.exit(f"no C++ under {sys.argv[1]}")
if faults:
    sys.exit("\n".join(faults))
