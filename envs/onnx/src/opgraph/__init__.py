"""Chains of operators, stored as protocol buffers and evaluated in C++."""

from . import _core
from ._core import evaluate

__all__ = ["BUILD_TYPE", "ML_OPERATORS", "OPERATORS", "evaluate"]

BUILD_TYPE = _core.build_type()
OPERATORS = [name for name in _core.operators().split() if not name.startswith("ml.")]
ML_OPERATORS = [name for name in _core.operators().split() if name.startswith("ml.")]
