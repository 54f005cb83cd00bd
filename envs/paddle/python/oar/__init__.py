"""A very small tensor library."""

import json

Matrix = list[list[int]]


def concat(top: Matrix, bottom: Matrix) -> Matrix:
    rows = top + bottom
    if len({len(row) for row in rows}) > 1:
        raise ValueError("the rows differ in length")
    return rows


def dumps(matrix: Matrix) -> str:
    return json.dumps({"rows": matrix})


def loads(text: str) -> Matrix:
    rows: Matrix = json.loads(text)["rows"]
    return rows
