import os
from pathlib import Path

import google.protobuf
import pytest
from opgraph.graph_pb2 import Graph, Node

import opgraph

CASES = Path(__file__).with_name("cases")


def test_the_build_has_the_flags_of_its_cell():
    ml = os.environ["EXPECT_ML"] == "1"
    assert os.environ["EXPECT_BUILD"] == opgraph.BUILD_TYPE
    assert bool(opgraph.ML_OPERATORS) == ml
    assert ("threshold" in Node.DESCRIPTOR.fields_by_name) == ml


def test_protobuf_is_pinned():
    assert google.protobuf.__version__ == "3.20.2"


@pytest.mark.parametrize("name", opgraph.OPERATORS)
def test_stored_case(name):
    case = CASES / name.lower()
    expected = float(case.with_suffix(".result").read_text())
    assert opgraph.evaluate(case.with_suffix(".pb").read_bytes(), 0.5) == pytest.approx(expected)


@pytest.mark.skipif(not opgraph.ML_OPERATORS, reason="built without OPGRAPH_ML")
def test_binarize():
    graph = Graph(nodes=[Node(op="Neg"), Node(op="ml.Binarize", threshold=2)]).SerializeToString()
    assert [opgraph.evaluate(graph, value) for value in (-3, -1)] == [1, 0]


def test_an_unknown_operator_is_named():
    with pytest.raises(ValueError, match="Tan"):
        opgraph.evaluate(Graph(nodes=[Node(op="Tan")]).SerializeToString(), 0)
