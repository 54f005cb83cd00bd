"""Writes the two schemas. Lines of the template that end in `// ml` go into only one."""

from pathlib import Path

HEADER = "// Written by tools/write_schemas.py.\n"

lines = Path("schema/graph.proto.in").read_text().splitlines(keepends=True)
plain = [line for line in lines if not line.endswith("// ml\n")]
Path("schema/graph.proto").write_text(HEADER + "".join(plain))
Path("schema/graph-ml.proto").write_text(HEADER + "".join(lines))
