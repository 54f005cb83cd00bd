"""Writes a graph for each operator, or with `--results` what each graph makes of 0.5."""

import sys
from pathlib import Path

from opgraph.graph_pb2 import Graph, Node

import opgraph

CASES = Path("tests/cases")

suffix = ".result" if "--results" in sys.argv else ".pb"
for old in CASES.glob(f"*{suffix}"):
    old.unlink()
for name in opgraph.OPERATORS:
    graph = Graph(nodes=[Node(op=name)]).SerializeToString()
    content = graph if suffix == ".pb" else f"{opgraph.evaluate(graph, 0.5)!r}\n".encode()
    (CASES / f"{name.lower()}{suffix}").write_bytes(content)
