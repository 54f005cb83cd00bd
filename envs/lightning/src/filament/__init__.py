"""Fits `y = weight * x`, and reads the checkpoints of every release so far."""

import json
from pathlib import Path
from typing import Sequence

import tensile  # type: ignore[import-not-found]


def fit(xs: Sequence[float], ys: Sequence[float]) -> float:
    """The weight with the least squared error."""
    return float(tensile.dot(xs, ys) / tensile.dot(xs, xs))


def load(checkpoint: Path) -> float:
    """The weight in a checkpoint. Before 1.1 it was called `w`."""
    state = json.loads(checkpoint.read_text(encoding="utf-8"))
    return float(state["weight"] if "weight" in state else state["w"])
